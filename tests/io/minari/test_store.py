import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import minari
import numpy as np
import pytest

import bisim_gym as bg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
UNIFORM = np.full((30, 2), 0.5)


@pytest.mark.parametrize(
    "dataset_id",
    [
        "eps0.1-v0",
        "name",
        "a/b-v0",
        "data/b-v0",
        "ab/data/b-v0",
        "../b-v0",
        "/b-v0",
        "b-v01",
        "ab//b-v0",
        "",
    ],
)
def test_malformed_ids_are_rejected_before_writing(planted, minari_root, dataset_id):
    with pytest.raises(ValueError, match="dataset id"):
        bg.record(planted, UNIFORM, dataset_id, episodes=1)
    assert not list(minari_root.glob("*"))


def test_taken_ids_are_rejected_and_one_concurrent_writer_succeeds(assert_same_steps, planted):
    def write(seed):
        try:
            return bg.record(planted, UNIFORM, "ab/race-v0", episodes=300, seed=seed) and seed
        except FileExistsError:
            return None

    with ThreadPoolExecutor(3) as pool:
        (winner,) = [seed for seed in pool.map(write, [1, 2, 3]) if seed]
    assert write(4) is None
    with pytest.raises(ValueError, match="inside"):
        bg.record(planted, UNIFORM, "ab/race-v0/inner-v0", episodes=1)
    assert_same_steps(
        bg.load("ab/race-v0"), bg.rollout(planted, UNIFORM, episodes=300, seed=winner)
    )


def test_killed_writer_leaves_no_dataset_and_its_directory_is_removed(planted, minari_root):
    command = [sys.executable, "-m", "bisim_gym", "record", "Garnet-v0", "big-v0", "--episodes"]
    with subprocess.Popen([*command, "100000"]) as writer:
        try:
            while not (temporary_files := list(minari_root.glob(".*/*/data/*.hdf5"))):
                assert writer.poll() is None
                time.sleep(0.02)
            bg.record(planted, UNIFORM, "other-v0", episodes=1)
            assert temporary_files[0].exists()
        finally:
            writer.kill()
    assert list(minari.list_local_datasets()) == ["other-v0"]
    bg.record(planted, UNIFORM, "big-v0", episodes=1)
    assert sorted(path.name for path in minari_root.iterdir()) == ["big-v0", "other-v0"]
