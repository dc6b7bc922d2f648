"""States and actions from several columns, bins, ordered categoricals and one-step tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bisim_gym as bg
from bisim_gym._utils.errors import DataError, MissingDeclarationError, ValidationError

COLUMNS = {"state": ["region", "age"], "action": ["channel", "dose"]}
KEYWORDS = {"columns": COLUMNS, "bins": {"age": [40, 65]}, "horizon": 1}


@pytest.fixture
def campaign():
    return pd.DataFrame(
        {
            "region": ["north", "north", 'a, age="b"', "=south", "north"],
            "age": [39.9, 40, 70, 65, 20],
            "channel": ["mail", "none", "mail", "none", "none"],
            "dose": [10, 0, 2.5, 0, 0],
            "reward": [1, 0, 1, 0, 0],
        }
    )


def test_only_occurring_combinations_are_indexed_in_column_order(campaign):
    data = bg.load(campaign, **KEYWORDS)
    assert data.setting.state_names == (
        'region="=south", age=[65, inf)',
        'region="a, age=\\"b\\"", age=[65, inf)',
        "region=north, age=[-inf, 40)",
        "region=north, age=[40, 65)",
    )
    actions = ("channel=mail, dose=2.5", "channel=mail, dose=10", "channel=none, dose=0")
    assert data.setting.action_names == actions
    assert (data.states.tolist(), data.actions.tolist()) == ([2, 3, 1, 0, 2], [1, 2, 0, 2, 2])
    assert data.arrays["raw_values"].ravel().tolist() == campaign.age.tolist()
    assert data.terminated.all() and data.setting.has_unseen_states


def test_cost_follows_occurring_combinations():
    columns = {f"c{index}": np.arange(500) * (index + 1) for index in range(12)}
    table = columns | {"action": [0] * 500, "reward": [0] * 500}
    assert bg.load(table, columns={"state": list(columns)}, horizon=1).n_states == 500


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_export_has_the_original_columns_and_reads_back(campaign, tmp_path, suffix):
    data = bg.load(campaign, reward_range=(0, 1), **KEYWORDS)
    decision, path = bg.improve(data, method="basic"), tmp_path / f"policy{suffix}"
    bg.export_policy(decision, path)
    exported = pd.read_csv(path) if suffix == ".csv" else pd.read_parquet(path)
    assert list(exported) == ["region", "age", "channel", "dose", "probability"]
    assert 'a, age="b"' in set(exported.region) and "[40, 65)" in set(exported.age)
    assert (bg.load_policy(path, data) == decision.policy).all()
    assert (bg.load(campaign, baseline=path, **KEYWORDS).setting.baseline == decision.policy).all()


def test_baseline_table_may_give_a_raw_value_for_its_bin(campaign):
    baseline = campaign.drop(columns="reward").head(4)
    setting = bg.load(campaign, baseline=baseline, **KEYWORDS).setting
    assert setting.baseline.argmax(axis=1).tolist() == [2, 0, 1, 2]


def test_baseline_may_be_one_action(campaign):
    data = bg.load(campaign, baseline={"channel": "none", "dose": 0}, **KEYWORDS)
    assert data.setting.baseline.tolist() == [[0, 0, 1]] * 4
    keywords = {"columns": {"state": "region", "action": "channel"}, "horizon": 1}
    assert bg.load(campaign, baseline="none", **keywords).setting.baseline.tolist() == [[0, 1]] * 3
    indexed = bg.load({"action": [0, 1], "reward": [0, 1]}, horizon=1)
    assert bg.load(indexed, baseline=1).setting.baseline.tolist() == [[0, 1]]
    with pytest.raises(ValidationError, match=r"'nothing', which is neither the path.*'mail'"):
        bg.load(campaign, baseline="nothing", **keywords)


def test_one_step_table_without_a_state_is_certified_against_one_action():
    rng = np.random.default_rng(0)
    arms = rng.choice(["mail", "none"], 4000)
    table = {"action": arms, "reward": rng.random(4000) < np.where(arms == "mail", 0.6, 0.3)}
    decision = bg.improve(table, horizon=1, reward_range=(0, 1), baseline="none")
    assert decision.policy.tolist() == [[1, 0]] and 0.15 < decision.gain_bound <= 0.3


def test_bins_over_several_steps_are_blocks_with_unknown_gaps():
    rng = np.random.default_rng(0)
    values, actions = rng.random(2001), rng.integers(2, size=2000)
    table = {"x": values[:-1], "y": values[1:], "action": actions, "reward": actions}
    keywords = {"discount": 0.5, "reward_range": (0, 1), "can_terminate": False}
    columns = {"state": "x", "next_state": "y"}
    data = bg.load(table, columns=columns, bins={"x": [0.5]}, collection="sequential", **keywords)
    assert data.schema.holds_blocks and "needs declared gaps" in bg.improve(data).reason
    assert 0 < bg.improve(data, eta=0, reward_gap=0, baseline=0).gain_bound <= 2


def test_closing_row_has_no_composite_action():
    table = {"episode": [0, 0], "a": [1, 2], "b": ["x", "y"], "c": [1, None], "d": ["u", None]}
    columns = {"state": ["a", "b"], "action": ["c", "d"]}
    data = bg.load(table | {"reward": [1, None]}, columns=columns, can_terminate=False)
    assert (data.path.tolist(), data.setting.action_names) == ([0, 1], ("c=1, d=u",))


def test_float32_value_on_an_edge_is_in_the_upper_bin():
    table = {"state": np.float32([0.7, 0]), "action": [0, 0], "reward": [0, 0]}
    assert bg.load(table, bins={"state": [0.7]}, horizon=1).states.tolist() == [1, 0]


def test_ordered_categoricals_keep_their_order():
    levels, cells = ["low", "medium", "unused", "high"], ["high", "low", "medium"]
    others = {"action": [0] * 3, "reward": [0] * 3}
    for frame in (
        pd.DataFrame(others | {"state": pd.Categorical(cells, levels, ordered=True)}),
        pl.DataFrame(others | {"state": pl.Series(cells, dtype=pl.Enum(levels))}),
    ):
        assert bg.load(frame, horizon=1).setting.state_names == ("low", "medium", "high")
    frame = pd.DataFrame(others | {"a": pd.Categorical(cells, levels, ordered=True), "b": 1})
    assert bg.load(frame, columns={"state": ["a", "b"]}, horizon=1).states.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bins": {"dose": [1]}}, "the state columns are"),
        ({"bins": {"age": [65, 40]}}, "increasing inner edges"),
        ({"bins": {"age": 4}}, "increasing inner edges"),
        ({"bins": [40]}, "bins must map"),
        ({"bins": {"region": [1]}}, "must be a finite number"),
        ({"columns": COLUMNS | {"reward": ["reward"]}}, "Only state, next_state and action"),
        ({"columns": COLUMNS | {"state": ["region", "town"]}}, "no column 'town'"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": 2.5}, "horizon"),
    ],
)
def test_invalid_keywords_are_rejected(campaign, keywords, message):
    with pytest.raises((ValidationError, DataError), match=message):
        bg.load(campaign, **KEYWORDS | keywords)


def test_missing_part_names_its_row_and_column(campaign):
    campaign.loc[3, "dose"] = np.nan
    with pytest.raises(DataError, match=r"row 3.*'dose' is missing"):
        bg.load(campaign, **KEYWORDS)


def test_missing_declarations_are_listed_together():
    table = {"state": [0], "action": [0], "reward": [0]}
    pattern = r"can_terminate=False.*collection=.*horizon=1.*discount=.*reward_range="
    with pytest.raises(MissingDeclarationError, match=pattern):
        bg.improve(table)
    with pytest.raises(MissingDeclarationError, match=r"discount=.*reward_range="):
        bg.improve(table | {"terminated": [True]})


def test_only_the_logged_combinations_of_many_columns_are_states():
    members = np.random.default_rng(0).integers(1000, size=(50, 60))
    rows = np.tile(members, (3, 1))
    frame = pd.DataFrame(rows).add_prefix("x")
    data = bg.load(frame.assign(action=0, reward=1), columns={"state": list(frame)}, horizon=1)
    expected = np.unique(rows, axis=0, return_inverse=True)[1]
    assert data.n_states == 50 and data.states.tolist() == expected.tolist()


def test_missing_value_in_a_next_state_column_is_rejected(build_log):
    log = build_log(a=["x", "y"], b=["u", "v"], next_a=["y", "NaN"], next_b=["v", "u"])
    with pytest.raises(DataError, match="'next_a' is 'NaN', which marks a missing value"):
        bg.load(log, columns={"state": ["a", "b"], "next_state": ["next_a", "next_b"]})


def test_many_bins_round_trip_and_keep_messages_short(tmp_path):
    log = {"state": np.arange(300) * 7.0, "action": np.arange(300) % 2, "reward": np.ones(300)}
    data = bg.load(log, bins={"state": np.arange(10_000)}, horizon=1, baseline=0)
    decision = bg.improve(data, method="basic")
    bg.export_policy(decision, tmp_path / "policy.csv")
    assert (bg.load_policy(tmp_path / "policy.csv", data) == decision.policy).all()
    with pytest.raises(DataError, match="must be one of the bins") as error:
        bg.load_policy({"state": ["[0, 2)"], "action": [0]}, data)
    assert len(str(error.value)) < 300
