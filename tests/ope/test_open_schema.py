"""The direct bounds on a gain ignore the members that only the test set adds to an open schema."""

from dataclasses import replace

import calibration_cases as cases
import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.spi.certificate.learners import bound_certified_candidates
from bisim_gym.stats.splits import choose_split

STATE_COUNT, ACTION_COUNT = 40, 3
VARIANTS = {
    "known baseline": {"on_policy": True},
    "known start": {"on_policy": True, "initial": np.eye(STATE_COUNT)[0]},
    "off policy": {"on_policy": False},
    "unknown baseline": {"baseline": None},
    "undeclared collection": {"on_policy": True, "collection": None},
}


def build_log(variant, extra_states, extra_actions):
    """Return one log, in a schema with further members that it never shows."""
    mdp = bg.garnet(STATE_COUNT, ACTION_COUNT, 3, discount=0.8, seed=1)
    rng = np.random.default_rng(0)
    baseline = rng.dirichlet(np.full(ACTION_COUNT, 3), STATE_COUNT + extra_states)
    episodes = cases.collect_episodes(mdp, baseline[:STATE_COUNT], 0, 300, 5)
    declarations = {"baseline": baseline, "collection": "independent"} | VARIANTS[variant]
    if declarations["baseline"] is not None:
        declarations["baseline"] = np.pad(baseline, ((0, 0), (0, extra_actions)))
    if "initial" in declarations:
        declarations["initial"] = np.pad(declarations["initial"], (0, extra_states))
    schema = DatasetSchema(
        SpaceEncoder((STATE_COUNT + extra_states,), is_closed=False),
        SpaceEncoder((ACTION_COUNT + extra_actions,), is_closed=False),
    )
    setting = bg.Setting(schema, discount=0.8, reward_range=(0, 1), **declarations)
    return bg.prepare(replace(episodes, setting=setting))


def list_direct_bounds(log):
    bounds = bound_certified_candidates(log, 0.05, 0, 0).bounds
    return [bound for bound in bounds if bound.policy_bound is None]


@pytest.mark.parametrize("variant", VARIANTS)
def test_unvisited_members_change_no_policy_bet_or_bound(variant):
    """The tolerances cover rounding, which the rounds of policy tuning amplify."""
    small, large = (list_direct_bounds(build_log(variant, *size)) for size in ((2, 0), (60, 2)))
    assert small[0].method == "joint"
    for expected, actual in zip(small, large, strict=True):
        tolerance = 0.01 * expected.forecast.width if expected.forecast else 1e-4  # duality gap
        assert actual.value == pytest.approx(expected.value, abs=tolerance)
        shown = actual.policy[: len(expected.policy), :ACTION_COUNT]
        np.testing.assert_allclose(shown, expected.policy, atol=1e-4)
    expected, actual = small[0].forecast, large[0].forecast
    for name in ("bets", "spreads"):
        shown = getattr(actual, name)[:, : expected.grouping.size]
        np.testing.assert_allclose(shown, getattr(expected, name), rtol=1e-4)
    np.testing.assert_allclose(actual.origins, expected.origins, rtol=1e-4)
    assert actual.start_bet == pytest.approx(expected.start_bet, rel=1e-4)


def test_unvisited_states_keep_a_known_baseline():
    log = build_log("known baseline", 60, 0)
    bounds = list_direct_bounds(log)
    assert {bound.method for bound in bounds} == {"joint", "importance sampling"}
    for bound in bounds:
        np.testing.assert_allclose(bound.policy[STATE_COUNT:], log.setting.baseline[STATE_COUNT:])


@pytest.mark.parametrize(
    ("options", "prefix"),
    [
        ({}, "for the figures other than the gain, the data"),
        ({"method": "interval"}, "the data"),
        ({"min_probability": 0.05}, "the data"),
        ({"max_odds_ratio": 1.01}, "the data"),
    ],
)
def test_report_lists_a_complete_schema_where_a_bound_needs_it(options, prefix):
    decision = bg.improve(build_log("unknown baseline", 0, 0), zeta=10, **options)
    (line,) = (line for line in decision.assumptions if "show every state and action" in line)
    assert line.startswith(prefix)


@pytest.mark.parametrize("method", ["certified", "hcpi"])
def test_report_requires_a_varying_baseline_in_unseen_states(method):
    decision = bg.improve(build_log("known baseline", 0, 0), method=method, zeta=10)
    assert "the baseline is kept in every state that the data do not show" in decision.assumptions


def test_last_bin_changes_no_bet_when_only_the_test_set_shows_it():
    rng = np.random.default_rng(0)
    actions, noise = rng.integers(2, size=500), rng.random(500)
    table = {"state": rng.random(500), "action": actions, "reward": noise < 0.2 + 0.6 * actions}
    keywords = {"horizon": 1, "reward_range": (0, 1), "collection": "independent"}
    log = bg.prepare(table, bins={"state": [0.5, 1]}, **keywords)
    is_training = choose_split(log, 0).training(*next(log.iterate_chunks()))
    table["state"][is_training.argmin()] = 2
    closed_log = bg.prepare(table, bins={"state": [0.5, 1]}, **keywords)
    assert log.setting.has_unseen_states and not closed_log.setting.has_unseen_states
    expected, actual = (list_direct_bounds(each)[0].forecast for each in (log, closed_log))
    np.testing.assert_allclose(actual.bets[:, :2], expected.bets, rtol=1e-6)


def test_given_policy_is_its_own_fallback_and_needs_a_complete_schema():
    log = build_log("known baseline", 0, 0)
    decision = bg.certify(np.eye(ACTION_COUNT)[[2] * STATE_COUNT], log, held_out=True, zeta=10)
    assert "the data show every state" in decision.assumptions
    actions = bg.apply_policy(decision, {"state": np.full(20, STATE_COUNT + 1)})
    assert set(actions["action"]) == {2}


def test_given_policy_acts_in_unseen_windows():
    rng = np.random.default_rng(0)
    table = {
        "episode": np.arange(200).repeat(2),
        "state": np.tile([0, 1], 200),
        "action": (rng.random(400) < 0.1).astype(int),
        "reward": rng.random(400),
        "terminated": np.tile([False, True], 200),
    }
    keywords = {"history_length": 2, "discount": 0.9, "reward_range": (0, 1), "zeta": 100}
    decision = bg.certify({"state": [0, 1], "action": [1, 0]}, table, held_out=True, **keywords)
    actions = bg.apply_policy(decision, {"episode": [0, 0], "state": [1, 0], "action": [0, 0]})
    assert actions["action"].tolist() == [0, 1]
    assert actions["fallback"].tolist()[1]
