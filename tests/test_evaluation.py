"""`check_assumptions`, `estimate_value` and `compare_policies`."""

import json
import pickle
from collections import defaultdict
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym.ope import policy_bounds, value_limits


@pytest.fixture(scope="module")
def env():
    return gym.make("Garnet-v0", n_states=8, discount=0.8).unwrapped


@pytest.fixture(scope="module")
def data(env):
    return bg.rollout(env, env.baseline, episodes=400, max_steps=50, seed=0)


@pytest.fixture(scope="module")
def policies(env):
    solution = bg.solve(env.mdp)
    worst = np.eye(3)[solution.q.argmin(axis=1)]
    return {"worst": worst, "baseline": env.baseline, "optimal": solution.policy}


@pytest.fixture(scope="module")
def aliased():
    """The first action decides the reward of the second step, whose state does not show it."""
    rng, count = np.random.default_rng(0), 2000
    actions = rng.integers(2, size=(count, 2))
    table = {
        "episode": np.repeat(np.arange(count), 2),
        "state": np.tile([0, 1], count),
        "action": actions.ravel(),
        "reward": (actions[:, :1] * [0, 1]).ravel(),
        "next_state": np.ones(2 * count, int),
        "terminated": np.tile([False, True], count),
    }
    return bg.load(
        table, baseline=np.full((2, 2), 0.5), on_policy=True, n_states=2, collection="independent"
    )


def assert_covers(estimate, mdp, policy, baseline):
    value = bg.performance(mdp, policy)
    assert estimate.value.low <= value <= estimate.value.high
    assert estimate.gain.low <= value - bg.performance(mdp, baseline) <= estimate.gain.high


def test_check_assumptions_needs_no_discount_and_names_the_failure(aliased, data):
    report = bg.check_assumptions(aliased)
    assert report.failures == (report["markov"],)
    assert report["markov"].statistic > report["markov"].threshold
    assert "assume_markov=True" in str(report)
    assert bg.check_assumptions(aliased, assume_markov=True)["markov"].verdict == "overridden"
    assert tuple(bg.check_assumptions(data)) == bg.improve(data).assumption_tests
    assert "markov" in report and "seeds" not in report


@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_limits_cover_the_truth_on_random_models(random_model, seed, held_out):
    mdp, rng = (
        random_model(seed, discount=0.7, terminating=seed % 3 == 0),
        np.random.default_rng(seed),
    )
    behavior, other, policy = rng.dirichlet(np.full(3, 4), (3, 6))
    baseline = other if seed > 3 else behavior
    data = bg.rollout(bg.TabularEnv(mdp), behavior, episodes=1000, max_steps=30, seed=seed)
    estimate = bg.estimate_value(policy, data, held_out=held_out, baseline=baseline)
    assert_covers(estimate, mdp, policy, baseline)
    assert estimate.value.high - estimate.value.low < np.ptp(mdp.reward_range) / 0.3 / 4
    assert estimate.value.estimate == pytest.approx(bg.performance(mdp, policy), abs=0.06)


def test_limits_are_about_as_tight_as_a_certificate_on_both_sides(env, data, policies):
    estimate = bg.estimate_value(policies["optimal"], data, held_out=True)
    certified = bg.certify(policies["optimal"], data, held_out=True).gain_bound
    tolerance = 0.15 * (estimate.gain.high - estimate.gain.low)
    assert estimate.gain.low == pytest.approx(certified, abs=tolerance)
    negated = bg.prepare(data.replace_arrays(rewards=-data.rewards), reward_range=(-1, 0))
    certified = bg.certify(policies["optimal"], negated, held_out=True, zeta=10).gain_bound
    assert estimate.gain.high == pytest.approx(-certified, abs=tolerance)


@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize("has_baseline", [False, True])
def test_failure_probabilities_sum_to_delta(monkeypatch, data, policies, held_out, has_baseline):
    events = defaultdict(float)

    def record_baseline(context, side, delta):
        events[side] += delta
        return policy_bounds.bound_baseline(context, side, delta)

    def record_pairwise(context, policy, side, shares, **keywords):
        events["pairwise", side, held_out and policy.tobytes()] = shares.given_policy
        return policy_bounds.bound_pairwise(context, policy, side, shares, **keywords)

    def record_direct(context, policy, side, shares, **keywords):
        events["direct"] += shares.joint + shares.importance_sampling
        return policy_bounds.bound_directly(context, policy, side, shares, **keywords)

    monkeypatch.setattr(value_limits, "bound_baseline", record_baseline)
    monkeypatch.setattr(value_limits, "bound_pairwise", record_pairwise)
    monkeypatch.setattr(value_limits, "bound_directly", record_direct)
    keywords = {"discount": 0.8, "reward_range": (0, 1), "on_policy": has_baseline}
    bg.compare_policies(policies, data.columns(), held_out=held_out, delta=0.3, **keywords)
    assert sum(events.values()) == pytest.approx(0.3)


def test_comparison_tells_worse_from_better(env, data, policies):
    comparison = bg.compare_policies(policies, data, held_out=True)
    assert [each.verdict for each in comparison.values()] == ["worse", "undecided", "better"]
    assert comparison.best == "optimal"
    for name, policy in policies.items():
        assert_covers(comparison[name], env.mdp, policy, env.baseline)
    assert (comparison["baseline"].gain.low, comparison["baseline"].gain.high) == (0, 0)
    assert json.loads(json.dumps(comparison.summary(), allow_nan=False))["best"] == "optimal"
    assert pickle.loads(pickle.dumps(comparison)) == comparison
    assert bg.compare_policies(policies, data.between(0, 1)).best is None


def test_failed_markov_test_leaves_importance_sampling_or_the_declared_range(aliased):
    keywords, policy = {"discount": 1, "return_range": (0, 1)}, [[0, 1], [0.5, 0.5]]
    trivial = bg.estimate_value(policy, aliased, **keywords)
    assert (trivial.value.low, trivial.value.high) == (0, 1)
    assert (trivial.gain.low, trivial.gain.high) == (-1, 1)
    assert "Markov test failed" in trivial.reason and "held_out=True" in trivial.reason
    assert "Markov test failed" in trivial.estimators["direct"].reason
    sampled = bg.estimate_value(policy, aliased, held_out=True, **keywords)
    assert 0.8 < sampled.value.low < sampled.value.high == 1
    assert 0.3 < sampled.gain.low < 0.5 < sampled.gain.high < 0.7


def test_value_is_estimated_when_the_baseline_is_unknown_and_off_policy(env, data, policies):
    keywords = {"discount": 0.8, "reward_range": (0, 1), "n_states": 8, "can_terminate": False}
    estimate = bg.estimate_value(
        policies["optimal"], data.columns(), held_out=True, on_policy=False, **keywords
    )
    assert_covers(estimate, env.mdp, policies["optimal"], policies["worst"])
    assert estimate.value.high - estimate.value.low < 1
    assert estimate.gain.estimate is None and "baseline=" in estimate.reason


def test_limits_cover_the_truth_on_a_log_of_blocks(planted):
    env = planted.unwrapped
    baseline, policy = bg.uniform_policy(env.mdp), bg.solve(env.mdp).policy
    data = bg.rollout(planted, baseline, episodes=300, max_steps=20, seed=0).abstracted()
    estimate = bg.estimate_value(policy, data, held_out=True)
    assert_covers(estimate, env.mdp, policy, baseline)
    assert estimate.verdict == "better"
    assert estimate.value.estimate == pytest.approx(bg.performance(env.mdp, policy), abs=0.03)


@pytest.mark.parametrize("held_out", [False, True])
def test_single_step_gives_a_report(env, held_out):
    data = bg.rollout(env, env.baseline, episodes=1, max_steps=1, seed=0)
    estimate = bg.estimate_value(bg.uniform_policy(env.mdp), data, held_out=held_out)
    assert_covers(estimate, env.mdp, bg.uniform_policy(env.mdp), env.baseline)
    assert "No estimate" in str(estimate)


def test_invalid_input_is_rejected(data, policies):
    for invalid in ({}, [policies["worst"]], {1: policies["worst"]}):
        with pytest.raises(bg.ValidationError, match="policies must map"):
            bg.compare_policies(invalid, data)
    with pytest.raises(bg.ValidationError, match=r"policies\['short'\]"):
        bg.compare_policies(policies | {"short": [[1, 0, 0]]}, data)
    with pytest.raises(bg.ValidationError, match="delta must be"):
        bg.estimate_value(policies["worst"], "missing.csv", delta=1)
    with pytest.raises(bg.MissingDeclarationError, match="reward_range"):
        bg.estimate_value(policies["worst"], data.columns(), discount=0.8)


def test_notebook_shows_the_printed_report(data, policies):
    comparison = bg.compare_policies(policies, data)
    reports = [
        comparison,
        comparison["optimal"],
        bg.check_assumptions(data),
        bg.plan_collection(data),
    ]
    for report in reports:
        lines = []
        report._repr_pretty_(SimpleNamespace(text=lines.append), False)
        assert lines == [str(report)]
