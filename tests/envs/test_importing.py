import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import bisim_gym as bg


def compute_optimal_value(mdp):
    return bg.performance(mdp, bg.solve(mdp).policy)


def make_sepsis_env(**options):
    pytest.importorskip("icu_sepsis")
    return gym.make("Sepsis/ICU-Sepsis-v2", **options)


@pytest.mark.parametrize(
    ("env_id", "shape", "value"),
    [
        ("FrozenLake-v1", (16, 4), 0.5420),
        ("CliffWalking-v1", (48, 4), -12.2479),
        ("Taxi-v4", (500, 6), 6.3275),
    ],
)
def test_toy_text_optima(env_id, shape, value):
    mdp = bg.from_env(gym.make(env_id), 0.99)
    assert mdp.rewards.shape == shape
    assert compute_optimal_value(mdp) == pytest.approx(value, abs=5e-5)


def test_one_next_state_keeps_both_its_rewards():
    env = gym.make("CliffWalkingSlippery-v1")
    mdp, table = bg.from_env(env, 0.9), env.unwrapped.P
    means = [[sum(p * r for p, _, r, _ in table[s][a]) for a in range(4)] for s in range(48)]
    np.testing.assert_allclose(mdp.rewards, means)
    assert mdp.reward_range == (-100, -1)


def test_sepsis_values():
    env = make_sepsis_env()
    mdp = bg.from_env(env)
    clinicians = env.unwrapped.expert_policy.copy()
    clinicians[713:] = 1 / 25
    assert (mdp.rewards.shape, mdp.discount) == ((716, 25), 1)
    assert bg.performance(mdp, bg.uniform_policy(mdp)) == pytest.approx(0.78007, abs=1e-5)
    assert bg.performance(mdp, clinicians) == pytest.approx(0.78184, abs=1e-5)
    assert compute_optimal_value(mdp) == pytest.approx(0.87514, abs=1e-5)


def test_our_envs_return_their_model():
    env = gym.make("Garnet-v0", reward_noise=0.1)
    mdp = env.unwrapped.mdp
    assert bg.from_env(env) is mdp
    assert bg.from_env(bg.AbstractObservation(env, np.arange(30) % 4)) is mdp
    assert bg.from_env(wrappers.RecordEpisodeStatistics(env)) is mdp
    other = bg.from_env(env, 0.5)
    assert (other.discount, other.reward_range, other.reward_noise) == (0.5, mdp.reward_range, 0.1)
    np.testing.assert_array_equal(other.rewards, mdp.rewards)


class ScaledReward(gym.Wrapper):
    def step(self, action):
        state, reward, *rest = self.env.step(action)
        return state, 1.5 * reward, *rest


class ReducedSlip(gym.Wrapper):
    """Slips less often than its table says, to states that the table allows."""

    def step(self, action):
        base = self.unwrapped
        if base.np_random.random() < 0.7:
            return self.env.step(action)
        outcomes = base.P[base.s][action]
        _, base.s, reward, terminated = outcomes[len(outcomes) // 2]
        return base.s, reward, terminated, False, {}


def make_env_with_shifted_start():
    env = gym.make("FrozenLake-v1")

    class ShiftedStart(gym.Wrapper):
        def reset(self, **options):
            self.env.reset(**options)
            self.unwrapped.s = 1
            return 1, {}

    return ShiftedStart(env)


@pytest.mark.parametrize(
    ("make_env", "cause"),
    [
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "rules out"),
        (lambda: gym.make("Taxi-v4", fickle_passenger=True, fickle_probability=0.02), "rules out"),
        (lambda: make_sepsis_env(inadmissible_action_strategy="terminate"), "disagrees"),
        (lambda: make_sepsis_env(inadmissible_action_strategy="raise_exception"), "Inadmissible"),
        (lambda: wrappers.TransformReward(gym.make("Garnet-v0"), abs), "changes the rewards"),
        (lambda: wrappers.NormalizeReward(gym.make("Garnet-v0")), "rules out"),
        (lambda: ScaledReward(gym.make("FrozenLake8x8-v1")), "reward 1.5"),
        (lambda: ReducedSlip(gym.make("FrozenLake-v1")), "frequencies"),
        (make_env_with_shifted_start, "began in state 1"),
        (lambda: gym.make("Blackjack-v1"), "carries no model"),
        (lambda: gym.make("CartPole-v1"), "carries no model"),
        (lambda: "FrozenLake-v1", "gym.make"),
    ],
)
def test_envs_without_a_matching_table_are_rejected(make_env, cause):
    with pytest.raises(ValueError, match=cause):
        bg.from_env(make_env(), 0.9)


def test_toy_text_needs_a_discount_and_a_complete_table():
    env = gym.make("FrozenLake-v1")
    with pytest.raises(ValueError, match="no discount"):
        bg.from_env(env)
    del env.unwrapped.P[3][2]
    with pytest.raises(ValueError, match="every state and action"):
        bg.from_env(env, 0.9)


def test_env_is_neither_stepped_nor_reseeded():
    env = gym.make("FrozenLake-v1")
    env.reset(seed=3)
    env_copy = copy.deepcopy(env)
    bg.from_env(env, 0.9)
    assert [env.step(1) for _ in range(3)] == [env_copy.step(1) for _ in range(3)]
    assert env.unwrapped.np_random.random() == env_copy.unwrapped.np_random.random()


def test_masked_model_is_imported_through_an_unknown_wrapper():
    mdp = bg.MDP(np.full((2, 2, 2), 0.5), [[0, -np.inf], [1, 2]], 0.9)
    imported = bg.from_env(gym.wrappers.RecordEpisodeStatistics(bg.TabularEnv(mdp)))
    assert imported.action_mask.tolist() == [[True, False], [True, True]]
