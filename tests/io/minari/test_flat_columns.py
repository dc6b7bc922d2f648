import errno
import os
import shutil

import gymnasium as gym
import h5py
import minari
import pytest

import bisim_gym as bg
from bisim_gym.io.minari import flat_columns, hdf5


@pytest.fixture
def recorded():
    """Return the data directory of a dataset of short episodes, and the same episodes in memory."""
    env = gym.make("Garnet-v0", max_episode_steps=5)
    dataset = bg.record(env, env.unwrapped.baseline, "short-v0", episodes=300, seed=0)
    return dataset.storage.data_path, bg.rollout(env, env.unwrapped.baseline, episodes=300, seed=0)


def test_copied_dataset_is_read_without_hdf5_groups(
    recorded, tmp_path, monkeypatch, assert_same_steps
):
    directory, expected = recorded
    assert len(list(minari.load_dataset("short-v0").iterate_episodes())) == 300
    copy = shutil.copytree(directory.parent, tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.delattr(hdf5, "iterate_segments")
    assert_same_steps(bg.load(copy), expected)


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "flipped"])
def test_damaged_flat_file_falls_back_to_hdf5(recorded, damage, assert_same_steps):
    directory, expected = recorded
    content = bytearray((path := directory / flat_columns.FILE_NAME).read_bytes())
    content[len(content) // 2] ^= damage == "flipped"
    path.write_bytes(content[: {"empty": 0, "truncated": 1000}.get(damage)])
    if damage == "missing":
        path.unlink()
    assert_same_steps(bg.load("short-v0"), expected)


def test_edit_with_equal_size_and_modification_time_is_detected(recorded):
    path, log = recorded[0] / hdf5.FILE_NAME, bg.prepare("short-v0")
    before = path.stat()
    with h5py.File(path, "r+") as file:
        file["episode_150/rewards"][2] = 0.123
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    for source in (log, "short-v0"):
        with pytest.raises(bg.DataError, match="checksum"):
            bg.load(source)


def test_failed_write_of_flat_file_stores_nothing(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(flat_columns.np, "save", raise_disk_full)
    env = gym.make("Garnet-v0", max_episode_steps=5)
    with pytest.raises(OSError, match=r"Cannot write 'full-v0' in .*No space"):
        bg.record(env, env.unwrapped.baseline, "full-v0", episodes=3)
    assert os.listdir(minari.storage.get_dataset_path()) == []


def test_appended_episodes_are_read(recorded, collect_dataset, assert_same_steps):
    env = gym.make("Garnet-v0", max_episode_steps=5)
    collect_dataset(env, [7, 8], append_to=minari.load_dataset("short-v0"))
    loaded = bg.load("short-v0")
    assert loaded.n_episodes == 302
    assert_same_steps(loaded.between(0, 300), recorded[1])


def test_both_files_give_equal_chunks_and_decisions():
    env = gym.make("Gridworld-v0", max_episode_steps=4)
    policy = bg.uniform_policy(env.unwrapped.mdp)
    directory = bg.record(env, policy, "grid-v0", episodes=8200, seed=0).storage.data_path
    results = []
    for _ in range(2):
        sizes = [chunk.n_episodes for chunk in bg.prepare("grid-v0").read()]
        results.append((sizes, bg.improve("grid-v0", method="basic").policy.tolist()))
        assert (directory / flat_columns.FILE_NAME).exists() == (len(results) == 1)
        (directory / flat_columns.FILE_NAME).unlink(missing_ok=True)
    assert results[0] == results[1]


@pytest.mark.parametrize("max_steps", [1, 20, 200, 5000])
@pytest.mark.parametrize("reward_noise", [0, 0.1])
def test_extra_files_add_at_most_15_percent(max_steps, reward_noise):
    env = gym.make("Garnet-v0", max_episode_steps=max_steps, reward_noise=reward_noise)
    dataset = bg.record(env, env.unwrapped.baseline, "sized-v0", episodes=400, seed=0)
    sizes = {path.name: path.stat().st_size for path in dataset.storage.data_path.iterdir()}
    assert sum(sizes.values()) <= 1.15 * sizes[hdf5.FILE_NAME]
