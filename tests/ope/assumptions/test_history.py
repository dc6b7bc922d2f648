"""The tests of dependence, on logs that violate them and on logs that do not."""

import itertools

import calibration_cases as cases
import gymnasium as gym
import numpy as np
import pytest

import bisim_gym as bg

METHODS = ["certified", "interval", "robust", "n-lambda"]


def list_failures(data, **keywords):
    tests = bg.improve(data, method="interval", **keywords).assumption_tests
    return [test.name for test in tests if test.failed]


@pytest.mark.parametrize("step_count", [10**3, 10**4])
@pytest.mark.parametrize("baseline", [bg.uniform_policy, bg.half_optimal_policy])
def test_aliased_states_fail_and_markov_states_pass(step_count, baseline):
    for seed in range(10):
        assert "markov" in list_failures(cases.create_aliased_case(step_count, baseline)(seed).data)
        assert not list_failures(cases.create_aliased_case(step_count, baseline, 8)(seed).data)


@pytest.mark.parametrize("method", METHODS)
def test_a_failure_withholds_the_claim_unless_it_is_overridden(method):
    log = cases.create_aliased_case(10**5, bg.uniform_policy)(0).data
    options = {"method": method, "zeta": 1e3, "n_actions": 2}
    withheld, assumed = bg.improve(log, **options), bg.improve(log, assume_markov=True, **options)
    assert (withheld.improved, assumed.improved) == (False, True)
    assert "assume_markov=True" in withheld.reason
    assert any("the test 'markov' failed" in line for line in assumed.assumptions)


def test_memory_in_the_rewards_alone_fails():
    actions = np.random.default_rng(0).integers(2, size=3000)
    columns = {"episode": np.arange(3000) // 30, "state": 0 * actions, "action": actions}
    columns |= {"next_state": 0 * actions, "terminated": actions < 0}
    known = {"discount": 0.9, "reward_range": (0, 1)}
    assert list_failures(columns | {"reward": np.roll(actions, 1)}, **known) == ["markov"]
    assert not list_failures(columns | {"reward": actions}, **known)


def test_sparse_counts_have_power():
    """Each of 2,000 states hides a bit that is fixed for the episode and sets the reward."""
    rng, episodes = np.random.default_rng(0), np.arange(5000) // 10
    path = rng.integers(2000, size=(500, 11))
    columns = {"episode": episodes, "state": path[:, :-1].ravel(), "action": 0 * episodes}
    columns |= {"next_state": path[:, 1:].ravel(), "terminated": episodes < 0}
    known = {"discount": 0.9, "reward_range": (0, 1)}
    assert "markov" in list_failures(columns | {"reward": rng.random(500)[episodes]}, **known)
    assert not list_failures(columns | {"reward": rng.random(5000)}, **known)


def test_blocks_may_depend_on_their_history_within_their_gaps():
    mdp = bg.zhuang_figure_3()
    data = cases.collect_episodes(mdp, bg.uniform_policy(mdp), 0, 20_000, 20)
    measured = bg.measure_abstraction(mdp, mdp.labels)
    exact = bg.Abstraction(mdp.labels, eta=0, reward_gap=0)
    assert not list_failures(bg.load(data, abstraction=measured).abstracted())
    assert "markov" in list_failures(bg.load(data, abstraction=exact).abstracted())


def test_importance_sampling_certifies_aliased_states():
    mdp, labels = bg.garnet(8, 2, 2, discount=0.5, seed=1), np.arange(8) % 4
    columns = cases.collect_episodes(mdp, bg.uniform_policy(mdp), 0, 5000, 12).columns()
    columns |= {name: labels[columns[name]] for name in ("state", "next_state")}
    known = {"discount": 0.5, "reward_range": (0, 1), "collection": "independent"}
    decision = bg.improve(columns, baseline=np.full((4, 2), 0.5), on_policy=True, **known)
    trial = cases.Trial(mdp, bg.uniform_policy(mdp), columns, labels)
    assert "importance sampling" in decision.reason
    assert 0 < decision.gain_bound <= trial.compute_gain(decision)
    assert not any("Markov" in line for line in decision.assumptions)


@pytest.mark.parametrize(
    ("is_random", "expected"),
    [
        (lambda step: step < 10_000, "baseline_drift"),
        (lambda step: step % 200 >= 20, "baseline_memory"),
        (lambda step: True, None),
    ],
)
def test_an_agent_that_depends_on_time_is_no_baseline(is_random, expected):
    rng, clock = np.random.default_rng(0), itertools.count()
    data = bg.rollout(
        gym.make("Garnet-v0"),
        lambda _: rng.integers(3) if is_random(next(clock)) else 0,
        episodes=100,
        seed=0,
    )
    decision = bg.improve(data)
    assert decision.improved == (expected is None)
    assert decision.improved or expected in list_failures(data)


def test_drift_is_tested_unless_the_episodes_are_declared_independent():
    mdp = bg.garnet(5, 2, 3, discount=0.8)
    parts = [
        cases.collect_episodes(mdp, np.tile([share, 1 - share], (5, 1)), seed, 2000, 1).columns()
        for seed, share in enumerate([0.2, 0.8])
    ]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    data = cases.load_as_table(columns | {"episode": np.arange(4000)}, mdp)
    assert list_failures(data) == ["baseline_drift"]
    assert "baseline_drift" in list_failures(data, collection="sequential")
    assert not list_failures(data, collection="independent")


def test_logs_share_history_tests_unless_a_declaration_changes_them():
    env = gym.make("Garnet-v0", n_blocks=3)
    episodes = bg.rollout(env, env.unwrapped.baseline, episodes=20, seed=0)
    log, keywords = (
        bg.prepare(episodes),
        {"abstraction": env.unwrapped.abstraction, "max_odds_ratio": 2},
    )
    shared = bg.check_assumptions(log, **keywords)["markov"]
    assert shared is bg.check_assumptions(log)["markov"]
    assert shared == bg.check_assumptions(episodes)["markov"]
    assert shared is not bg.check_assumptions(log, discount=0.5)["markov"]
