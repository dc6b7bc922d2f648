"""Declarations that the log refutes, beside true ones."""

import math

import calibration_cases as cases
import numpy as np
import pytest

import bisim_gym as bg

METHODS = ["certified", "interval", "robust", "hcpi", "n-lambda"]


@pytest.mark.parametrize("method", METHODS)
def test_refuted_rewards_withhold_the_claim_unless_they_relabel(method):
    mdp, _ = cases.build_bandit(discount=0)
    data = cases.collect_episodes(mdp, [[0.5, 0.5]], 0, 200_000, 1)
    options = {"method": method, "zeta": 0.01}
    refuted = bg.improve(data, rewards=[[0.1, 0.9]], **options)
    assert not refuted.improved
    assert "relabel_rewards=True" in refuted.reason
    relabeled = bg.improve(data, rewards=[[0.1, 0.9]], relabel_rewards=True, **options)
    assert relabeled.policy[0, 1] > 0.5
    assert relabeled.gain_bound <= 0.4
    assert bg.improve(data, rewards=mdp.rewards, **options).policy[0, 0] > 0.5


@pytest.mark.parametrize("method", METHODS[:-1])
def test_truncation_at_discount_one_needs_a_horizon(method):
    mdp, baseline = cases.build_absorbing_ties()[0], np.full((4, 3), 1 / 3)
    options = {"method": method, "zeta": 10, "return_range": (0, 1)}
    truncated = cases.collect_episodes(mdp, baseline, 0, 200_000, 2)
    assert "horizon=" in bg.improve(truncated, **options).reason
    assert not bg.improve(truncated, **options).improved
    assert bg.improve(truncated, horizon=math.inf, **options).improved
    assert bg.improve(cases.collect_episodes(mdp, baseline, 0, 200_000, 100), **options).improved


def test_the_report_says_that_a_time_limit_is_ignored():
    mdp, baseline = cases.build_near_ties()
    decision = bg.improve(cases.collect_episodes(mdp, baseline, 0, 50, 4))
    assert any("truncation of episodes is ignored" in line for line in decision.assumptions)


def test_a_refuted_start_is_not_sampled():
    mdp = bg.MDP(np.stack([np.eye(2)] * 2, axis=1), [[0, 0.1], [0, 1]], 0, [0.05, 0.95])
    columns = cases.collect_episodes(mdp, np.full((2, 2), 0.5), 0, 4000, 1).columns()
    data = cases.load_as_table(columns, mdp, initial=[0.95, 0.05], collection="independent")
    decision = bg.improve(data)
    assert [test.name for test in decision.assumption_tests if test.failed] == ["initial"]
    assert 0 < decision.gain_bound <= (0.95 * 0.1 + 0.05) / 2 + 0.01


def test_pair_count_beyond_the_memory_is_rejected_before_any_test(monkeypatch):
    monkeypatch.setattr("bisim_gym._utils.validation._get_available_memory", lambda: 1e9)
    table = {"state": range(3000), "action": range(3000), "reward": [0] * 3000}
    with pytest.raises(MemoryError, match=r"3,000 states × 3,000 actions.*identifier"):
        bg.improve(table, horizon=1, reward_range=(0, 1))
