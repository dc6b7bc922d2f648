"""Saved decisions and abstractions."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym.io import serialization
from bisim_gym.ope.diagnostics import AssumptionTest, LimitingPair, Pair

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "data" / "format_1"
DECISION = bg.Decision(
    "certified",
    np.array([[1 / 3, 2 / 3], [1, 0]]),
    True,
    "Gain ≥ 0.25.",
    gain_bound=0.25,
    delta=0.05,
    assumptions=["the system is Markov"],
    figures={"steps": 10, "pairs": ["a", "b"], "missing": None, "bound": np.float64(0.5)},
    state_names=("inf", "7"),
    assumption_tests=[
        AssumptionTest("markov", "failed", math.inf, 4.5, "Remedy.", Pair((1, 2), "inf", True)),
        AssumptionTest("initial", "untestable"),
    ],
    limiting_pairs=[LimitingPair(Pair("7", None), 3, 0.125), LimitingPair(Pair(7, (0,)), 0, 1.0)],
    fallback_states=[1],
)
ABSTRACTION = bg.Abstraction([0, 1, 0], eta=0.25, reward_gap=0)
every_kind = pytest.mark.parametrize(
    ("value", "save", "load"),
    [
        (DECISION, bg.save_decision, bg.load_decision),
        (ABSTRACTION, bg.save_abstraction, bg.load_abstraction),
    ],
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.json"


def test_decision_round_trips_with_its_typed_diagnostics(path):
    bg.save_decision(DECISION, path)
    json.loads(path.read_text(), parse_constant=pytest.fail)  # Infinity is not JSON.
    loaded = bg.load_decision(path)
    assert np.array_equal(loaded.policy, DECISION.policy)
    for name in {field.name for field in fields(DECISION)} - {"policy"}:
        assert getattr(loaded, name) == getattr(DECISION, name)


def test_summary_is_strict_json():
    summary = DECISION.summary()
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert summary["assumption_tests"][0]["statistic"] == "inf"
    assert summary["limiting_pairs"][1]["pair"] == {"state": 7, "action": [0], "is_block": False}


def test_printed_decision_omits_figures_that_are_none():
    assert "Steps: 10" in str(DECISION)
    assert "Missing" not in str(DECISION) and "None" not in str(DECISION)


def test_decision_without_a_policy_round_trips(path):
    bg.save_decision(bg.Decision("spibb", None, False, "No data.", 0.0, 0), path)
    assert repr(bg.load_decision(path).policy) == "None"


def test_any_frozen_dataclass_round_trips():
    @dataclass(frozen=True)
    class Interval:
        limits: tuple[float, float]
        pairs: Mapping[str, Pair | None]

    value = Interval((-math.inf, 1.5), {"low": Pair((0, 1), 2), "high": None})
    encoded = json.loads(json.dumps(serialization.encode_json_value(value), allow_nan=False))
    assert serialization._decode_value("value", encoded, Interval) == value


def test_abstraction_round_trips_even_if_reformatted(path):
    bg.save_abstraction(ABSTRACTION, path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2))
    loaded = bg.load_abstraction(path)
    assert (loaded.labels.tolist(), loaded.gaps) == ([0, 1, 0], ABSTRACTION.gaps)


def test_version_1_files_load():
    decision = bg.load_decision(VERSION_1_DIRECTORY / "decision.json")
    assert (decision.gain_bound, decision.action_names) == (0.19549513254549405, ("wait", "=act"))
    assert decision.assumption_tests == decision.fallback_states == ()
    abstraction = bg.load_abstraction(VERSION_1_DIRECTORY / "abstraction.json")
    assert (abstraction.labels.tolist(), abstraction.eta) == ([0, 1, 1, 0], 0)


@every_kind
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (": 0.25", ": 0.35", "checksum"),
        ('"checksum"', '"checksun"', "checksum"),
        ('"version": 2', '"version": 1', "damaged"),
        ('"version": 2', '"version": 3', "Upgrade"),
        ('"bisim_gym.', '"other.', "is not a bisim_gym"),
        ("}", "", "damaged"),
    ],
)
def test_changed_file_is_rejected(value, save, load, path, old, new, message):
    save(value, path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(bg.DataError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("name", "value"),
    [("improved", "yes"), ("policy", [[2]]), ("gain_bound", "inf"), ("state_names", [1]), ("x", 0)],
)
def test_invalid_field_in_a_version_1_file_is_named(path, name, value):
    document = json.loads((VERSION_1_DIRECTORY / "decision.json").read_text())
    path.write_text(json.dumps(document | {name: value}))
    with pytest.raises(bg.DataError, match=rf"damaged: .*\b{name}\b"):
        bg.load_decision(path)


@every_kind
def test_saving_another_type_is_rejected(value, save, load, path):
    with pytest.raises(bg.ValidationError, match=f"{type(value).__name__}, not a list"):
        save([0, 1], path)
    assert not path.exists()
