import gymnasium as gym
import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.schema import DatasetSchema


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    """No test touches the user's own datasets."""
    root = tmp_path / "minari"
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root))
    monkeypatch.setenv("MPLBACKEND", "agg")
    return root


@pytest.fixture
def planted():
    """A small Garnet in three exact blocks, observed through them."""
    env = gym.make("Garnet-v0", n_blocks=3, n_actions=2, discount=0.5)
    return bg.AbstractObservation(env, env.unwrapped.abstraction)


@pytest.fixture
def random_model():
    """Builds a small model with signed, noisy rewards by outcome, which may terminate."""

    def build(seed, *, discount=0.9, terminating=False, n_states=6, n_actions=3):
        random = np.random.default_rng(seed)
        rows = random.dirichlet(np.full(n_states, 0.5), size=(n_states, n_actions))
        return bg.MDP(
            rows,
            random.uniform(-1, 1, (n_states, n_actions, 1)) + random.uniform(0, 0.2, rows.shape),
            discount,
            random.dirichlet(np.ones(n_states)) if seed % 2 else None,
            [n_states - 1] if terminating else None,
            reward_noise=0.1,
        )

    return build


@pytest.fixture
def build_episode():
    """Builds `Episodes` that hold one episode, with no declarations."""

    def build(n_states, n_actions, path, actions, rewards, *, terminated=False):
        arrays = {"path": path, "actions": actions, "rewards": rewards, "terminated": [terminated]}
        setting = bg.Setting(DatasetSchema(*map(SpaceEncoder.from_size, (n_states, n_actions))))
        return bg.Episodes(setting, [0, len(actions)], arrays)

    return build
