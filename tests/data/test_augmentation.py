"""Windows of the history, against slices of each episode."""

import tracemalloc

import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym._utils.errors import ValidationError
from bisim_gym.data.augmentation import find_windows


def build_episode(states):
    zeros = np.zeros(len(states), int)
    terminated = np.arange(len(states)) == len(states) - 1
    return dict(episode=zeros, state=states, action=zeros, reward=zeros, terminated=terminated)


@pytest.mark.parametrize("history_length", [1, 2, 3, 4, 7, 33, 10**30])
@pytest.mark.parametrize("values", [(0, 1), (0, 0, 0, 0, 0, 0, 0, -1, 10**7)])
def test_windows_are_the_distinct_suffixes(history_length, values):
    rng = np.random.default_rng(0)
    ages = np.concatenate([np.arange(length) for length in rng.integers(1, 60, 30)])
    observations, actions = rng.choice(values, len(ages)), rng.choice([0, 0, 0, -1, 1], len(ages))
    expected, history = [], ()
    for observation, action, age in zip(observations, actions, ages, strict=True):
        history = (*history, action, observation) if age else (observation,)
        expected.append(history[1 - 2 * history_length :])
    windows, codes = find_windows(observations, actions, ages, history_length)
    assert [windows[code] for code in codes] == expected and len(windows) == len(set(expected))


def test_long_history_costs_only_its_distinct_windows():
    log = build_episode(np.arange(20_000) % 2)
    tracemalloc.start()
    data = bg.load(log, history_length=300)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.n_states == 2 + 298 + 2 and peak_bytes < 20e6  # A column for each lag takes 200 MB.


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"history_length": 10**9}, "history_length=1,000,000,000 .* limit is 20,000,000"),
        ({"horizon": 10**30}, "nearly all of which these 10,000 steps never visit"),
    ],
)
def test_sizes_beyond_the_limits_are_rejected(keywords, cause):
    with pytest.raises(ValidationError, match=cause):
        bg.load(build_episode(np.arange(10_000) % 2), **keywords)
