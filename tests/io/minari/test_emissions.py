"""Datasets whose observations are arrays, beside their ground states."""

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest

import bisim_gym as bg

UNIFORM = np.full((6, 3), 1 / 3)


def make_env(emission="linear"):
    ground = gym.make("Garnet-v0", n_states=6, discount=0.6, max_episode_steps=50)
    if emission == "flatten":
        return gym.wrappers.FlattenObservation(ground)
    return bg.RichObservation(ground, emission, noise=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("emission", ["linear", "image", "flatten", lambda state: [state, 1]])
def test_one_dataset_serves_minari_load_and_the_certificate(emission):
    env = make_env(emission)
    expected = bg.rollout(env, UNIFORM, episodes=60, seed=0)
    bg.record(env, UNIFORM, "rich-v0", episodes=60, seed=0)
    stock = minari.load_dataset("rich-v0")
    assert stock.observation_space == stock.recover_environment().observation_space
    stored = (
        np.vstack([e.observations for e in stock]),
        np.hstack([e.infos["state"] for e in stock]),
    )
    np.testing.assert_equal(stored, [expected.observations, expected.path])
    loaded = bg.load("rich-v0")
    np.testing.assert_array_equal(loaded.observations, expected.observations, strict=True)
    np.testing.assert_array_equal(loaded.between(2, 3).observations, stock[2].observations)
    decision, mdp = bg.improve("rich-v0"), env.unwrapped.mdp
    assert decision.gain_bound == bg.improve(expected).gain_bound
    assert 0 < decision.gain_bound <= bg.performance(mdp, decision) - bg.performance(mdp, UNIFORM)


def test_view_loads_its_own_observations():
    dataset = bg.record(make_env(), UNIFORM, "rich-v0", episodes=5, seed=0)
    view = dataset.filter_episodes(lambda episode: episode.id == 3)
    np.testing.assert_array_equal(bg.load(view).observations, dataset[3].observations)


def test_abstracted_episodes_have_no_observations():
    bg.record(make_env(), UNIFORM, "rich-v0", episodes=2, seed=0)
    episodes = bg.load("rich-v0", abstraction=np.arange(6) % 2)
    assert episodes.observations.shape == (102, 32)
    assert episodes.abstracted().observations is None


def test_random_function_is_recorded_without_a_spec():
    with pytest.warns(UserWarning, match="without an env spec"):
        bg.record(make_env(lambda state, rng: rng.normal(state)), UNIFORM, "rich-v0", episodes=2)
    assert bg.load("rich-v0").observations.shape == (102, 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("record_infos", [True, False])
def test_stock_collector_needs_its_infos(record_infos):
    collector = minari.DataCollector(make_env("image"), record_infos=record_infos)
    states = [collector.reset(seed=0)[1]["state"]]
    states += [collector.step(0)[-1]["state"] for _ in range(50)]
    dataset = collector.create_dataset("stock-v0")
    if record_infos:
        episodes = bg.load("stock-v0")
        assert episodes.path.tolist() == states
        np.testing.assert_array_equal(episodes.observations, dataset[0].observations)
    else:
        with pytest.raises(bg.DataError, match="record_infos=True"):
            bg.load("stock-v0")


def test_misshapen_observations_are_rejected():
    dataset = bg.record(make_env(), UNIFORM, "rich-v0", episodes=2, seed=0)
    with h5py.File(dataset.storage.data_path / "main_data.hdf5", "r+") as file:
        del file["episode_1/observations"]
        file["episode_1/observations"] = np.zeros((1, 32), np.float32)
    with pytest.raises(bg.DataError, match="episode 1 has observations of shape"):
        bg.load("rich-v0")


def test_changed_observations_fail_the_checksum():
    dataset = bg.record(make_env(), UNIFORM, "rich-v0", episodes=3, seed=0)
    with h5py.File(dataset.storage.data_path / "main_data.hdf5", "r+") as file:
        file["episode_1/observations"][50, 31] += 0.001
    for source in (dataset, dataset.filter_episodes(lambda episode: episode.id > 0)):
        with pytest.raises(bg.DataError, match="observations of episode 1 have changed"):
            bg.load(source)


def test_observations_of_an_episode_longer_than_a_chunk_pass_the_checksum(build_episode):
    zeros = np.zeros(2**20 + 6, int)
    observations = np.arange(len(zeros), dtype=np.float32)[:, None]
    episodes = build_episode(1, 1, zeros, zeros[1:], zeros[1:])
    dataset = bg.save_dataset(episodes.replace_arrays(observations=observations), "long-v0")
    np.testing.assert_array_equal(bg.load(dataset).observations, observations)


def test_combined_dataset_names_the_merge_that_works():
    parents = [bg.record(make_env(), UNIFORM, f"rich-v{i}", episodes=2, seed=i) for i in (0, 1)]
    with pytest.raises(bg.DataError, match=r"\['rich-v0', 'rich-v1'\] to concatenate_episodes"):
        bg.load(minari.combine_datasets(parents, "combined-v0"))
    assert bg.concatenate_episodes(["rich-v0", "rich-v1"]).observations.shape == (204, 32)
