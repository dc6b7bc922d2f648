import itertools

import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym.data.declarations import merge_declarations
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.schema import DatasetSchema

DECLARATIONS = {
    "discount": 0.9,
    "return_range": (0, 5),
    "baseline": [[1, 0], [0.5, 0.5]],
    "on_policy": True,
    "initial": [1, 0],
    "starts_from_initial": True,
}
EMPTY = bg.Setting(DatasetSchema(SpaceEncoder.from_size(2), SpaceEncoder.from_size(2)))


def test_declarations_of_different_things_commute():
    expected = merge_declarations(EMPTY, DECLARATIONS).declarations
    for names in itertools.islice(itertools.permutations(DECLARATIONS), 0, None, 7):
        setting = EMPTY
        for name in names:
            setting = merge_declarations(setting, {name: DECLARATIONS[name]})
        np.testing.assert_equal(setting.declarations, expected)


@pytest.mark.parametrize(
    ("update", "discarded"),
    [
        ({"discount": 0.99}, "return_range"),
        ({"rewards": np.eye(2), "relabel_rewards": True}, "return_range"),
        ({"initial": [0.5, 0.5]}, "starts_from_initial"),
        ({"baseline": np.eye(2)}, "on_policy"),
    ],
)
def test_a_changed_task_discards_what_described_the_previous_one(update, discarded):
    setting = merge_declarations(EMPTY, DECLARATIONS)
    assert getattr(merge_declarations(setting, update), discarded) is None
    repeated = merge_declarations(setting, update | {discarded: DECLARATIONS[discarded]})
    assert getattr(repeated, discarded) == DECLARATIONS[discarded]


def test_a_baseline_in_single_precision_is_the_same_baseline():
    baseline = np.array([[0.1, 0.9], [0.3, 0.7]])
    setting = merge_declarations(EMPTY, {"baseline": baseline, "on_policy": True})
    assert merge_declarations(setting, {"baseline": baseline.astype(np.float32)}).on_policy


def test_each_declaration_keeps_its_source():
    measured = merge_declarations(EMPTY, {"discount": 0.9}, "measured")
    setting = merge_declarations(measured, {"reward_range": (0, 1)})
    assert dict(setting.sources) == {"discount": "measured", "reward_range": "declared"}
