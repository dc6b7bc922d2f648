"""`plan_collection`, and the forecast in a report."""

import json

import gymnasium as gym
import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym.ope.joint.estimate import PointEstimate
from bisim_gym.ope.policy_bounds import SumBound
from bisim_gym.spi.collection import forecast_episode_count


def collect_episodes(env, count, seed=0, policy=None):
    policy = env.unwrapped.baseline if policy is None else policy
    return bg.rollout(env, policy, episodes=count, max_steps=200, seed=seed)


def count_certificates(logs, **keywords):
    return sum(bg.improve(log, **keywords).improved for log in logs)


def test_forecast_is_within_a_factor_of_two_of_the_need():
    env = gym.make("Garnet-v0", n_states=60, discount=0.9)
    pilot = collect_episodes(env, 10)
    plan = bg.plan_collection(pilot)
    assert plan.n_episodes == bg.improve(pilot).figures["more_episodes_for_planning"]
    fewer, more = (
        count_certificates(collect_episodes(env, 10 + count, seed) for seed in range(5))
        for count in (plan.n_episodes // 2, plan.n_episodes * 2)
    )
    assert fewer < 3 <= more
    assert not plan.is_off_policy and np.array_equal(plan.behavior_policy, env.unwrapped.baseline)
    assert bg.plan_collection(collect_episodes(env, 200)).n_episodes == 0


def test_behavior_policy_needs_fewer_episodes_than_a_baseline_that_rarely_explores():
    env = gym.make("WetChicken-v0", exploration=0.02)
    plan, baseline = bg.plan_collection(collect_episodes(env, 30)), env.unwrapped.baseline
    exploring = (collect_episodes(env, 150, seed, plan.behavior_policy) for seed in range(5))
    assert count_certificates(exploring, baseline=baseline, on_policy=False) >= 4
    assert count_certificates(collect_episodes(env, 150, seed) for seed in range(5)) <= 1
    assert json.loads(json.dumps(plan.summary()))["is_off_policy"] is True


def test_behavior_policy_takes_no_action_that_the_baseline_never_does():
    env, baseline = gym.make("Garnet-v0"), np.tile([0.99, 0.01, 0], (30, 1))
    plan = bg.plan_collection(collect_episodes(env, 2, policy=baseline))
    assert plan.behavior_policy[0] == pytest.approx([0.794, 0.206, 0])


def test_unknown_baseline_has_no_behavior_policy():
    table = collect_episodes(gym.make("Garnet-v0"), 2).columns()
    plan = bg.plan_collection(table, discount=0.95, reward_range=(0, 1))
    assert plan.behavior_policy is None and "cannot tell" in str(plan)


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (None, "no held-out estimate"),
        (PointEstimate(0.2, 0.1), "within the noise"),
        (PointEstimate(-0.5, 0.1), "worse"),
        (PointEstimate(0.01, 0.001), "101 times as wide"),
    ],
)
def test_unclear_gain_gives_no_forecast(estimate, expected):
    log = bg.prepare(collect_episodes(gym.make("Garnet-v0"), 1))
    count, text = forecast_episode_count(log, SumBound(np.ones((1, 1)), -1, "joint"), estimate, 0)
    assert count is None and expected in text


def test_horizon_beyond_every_episode_has_no_estimate_or_forecast():
    env = gym.make("Garnet-v0", n_states=3, branching=2)
    episodes = bg.rollout(env, env.unwrapped.baseline, episodes=2000, max_steps=5, seed=0)
    covered, uncovered = (bg.improve(episodes, horizon=horizon).figures for horizon in (5, 8))
    assert covered["estimated_gain"] > 0
    assert uncovered["estimated_gain"] is uncovered["more_episodes_for_planning"] is None
