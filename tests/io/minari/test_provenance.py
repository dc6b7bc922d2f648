import json
import math
import shutil
import zipfile
from pathlib import Path

import build_datasets
import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import wrappers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bisim_gym as bg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
UNIFORM = np.full((30, 2), 0.5)
REFERENCE = Path(__file__).parents[3] / "datasets"
VERSION_1 = Path(__file__).parents[2] / "data" / "format_1" / "datasets"


FUZZING = dict(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


def test_reference_datasets_are_small_and_match_their_script(assert_same_steps):
    build_datasets.build_datasets()
    assert sum(file.stat().st_size for file in REFERENCE.rglob("*")) < 2e6
    for dataset_id in build_datasets.DATASETS:
        assert_same_steps(bg.load(REFERENCE / dataset_id), bg.load(dataset_id))


def edit_metadata(directory, old, new):
    path = directory / "metadata.json"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture
def directory(planted):
    return bg.record(planted, UNIFORM, "edit-v0", episodes=2, seed=0).storage.data_path


@pytest.mark.parametrize(
    ("path", "index", "value"), [("rewards", 3, 0.123), ("terminations", -1, True)]
)
def test_changed_steps_fail_the_checksum(directory, path, index, value):
    with h5py.File(directory / "main_data.hdf5", "r+") as file:
        file["episode_1"][path][index] = value
    with pytest.raises(bg.DataError, match="steps have changed"):
        bg.load("edit-v0")


@pytest.mark.parametrize("case", ["view", "appended"])
def test_changed_steps_fail_the_checksum_of_a_view_or_after_appending(
    directory, planted, collect_dataset, case
):
    dataset = minari.load_dataset("edit-v0")
    if case == "view":
        dataset = dataset.filter_episodes(lambda episode: episode.id == 1)
    else:
        collect_dataset(planted, [5], append_to=dataset)
    assert bg.load(dataset).n_episodes == {"view": 1, "appended": 3}[case]
    with h5py.File(directory / "main_data.hdf5", "r+") as file:
        file["episode_1/rewards"][3] = 0.123
    with pytest.raises(bg.DataError, match="steps have changed"):
        bg.load(dataset)


def test_absurd_array_lengths_are_rejected(directory):
    with h5py.File(directory / "main_data.hdf5", "r+") as file:
        for path in ("infos/state", "actions", "rewards", "terminations"):
            dtype, shape = file["episode_0"].pop(path).dtype, (10**11 + (path == "infos/state"),)
            file["episode_0"].create_dataset(path, shape, dtype, chunks=(2**16,))
    with pytest.raises(bg.DataError, match="claims 400 steps, but episode 0 has more"):
        bg.load("edit-v0")

    with (
        zipfile.ZipFile(directory / "bisim_gym.npz", "w") as zipped,
        zipped.open("a.npy", "w") as file,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**17,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(bg.DataError, match="npz is missing or corrupt"):
        bg.load("edit-v0")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"discount": 0.5', '"discount": 0.4', "checksum"),
        ('"total_steps": 400', '"total_steps": 4000000000000000', "recorded with 400 in 2"),
        ('"total_episodes": 2', '"total_episodes": 1', "recorded with 400 in 2"),
        ('"eta": 0.0', '"eta": 0.1', "checksum"),
        ('"measured"', '"declared"', "checksum"),
        (r"\"n\": 2", r"\"n\": 3", "checksum"),
        ('"format_version": 2', '"format_version": 1', "checksum"),
        ('"format_version": 2', '"format_version": 3', "Upgrade"),
        ('"metadata_checksum"', '"other"', "metadata_checksum"),
        ('"bisim_gym": {', '"other": {', "lack the key"),
    ],
)
def test_changed_metadata_is_rejected(directory, old, new, message):
    edit_metadata(directory, old, new)
    with pytest.raises(bg.DataError, match=message):
        bg.prepare("edit-v0")


def test_changed_arrays_fail_the_checksum(directory):
    with np.load(directory / "bisim_gym.npz") as archive:
        arrays = {**archive, "baseline": np.tile([0.4, 0.6], (30, 1))}
    np.savez(directory / "bisim_gym.npz", **arrays)
    with pytest.raises(bg.DataError, match="checksum"):
        bg.prepare("edit-v0")


def test_stock_metadata_updates_keep_the_checksum_valid(directory):
    minari.load_dataset("edit-v0").storage.update_metadata({"author": {"A"}, "description": "B"})
    assert bg.load("edit-v0").setting.discount == 0.5


def test_sources_and_infinite_horizon_are_stored_as_strict_json(planted):
    declared = {"horizon": math.inf, "return_range": (0, 2)}
    dataset = bg.record(planted, UNIFORM, "sources-v0", episodes=1, **declared)
    json.loads(
        (dataset.storage.data_path / "metadata.json").read_text(), parse_constant=pytest.fail
    )
    setting = bg.prepare(dataset).setting
    assert (setting.horizon, setting.return_range) == (math.inf, (0, 2))
    names = {name for name, source in setting.sources.items() if source != "measured"}
    assert {setting.sources[name] for name in names} == {"declared"}
    assert names == {"abstraction", *declared}
    assert setting.sources.keys() == setting.declarations.keys()


def load_edited_copy(tmp_path, edit):
    """Load a reference dataset of format version 1, which has no metadata checksum."""
    source = REFERENCE / "zhuang" / "figure-3-v0"
    directory = shutil.copytree(source, tmp_path / "copy", dirs_exist_ok=True)
    edit(metadata := json.loads((source / "data" / "metadata.json").read_text()))
    (directory / "data" / "metadata.json").write_text(json.dumps(metadata))
    return bg.load(directory)


@settings(max_examples=15, **FUZZING)
@given(JSON)
def test_irrelevant_metadata_may_hold_any_value(tmp_path, value):
    keys = ("description", "dataset_size", "dataset_id", "algorithm_name", "minari_version", "new")
    data = load_edited_copy(tmp_path, lambda metadata: metadata.update(dict.fromkeys(keys, value)))
    assert (data.n_steps, data.setting.discount) == (800, 0.9)


@settings(max_examples=100, **FUZZING)
@given(st.data(), JSON)
def test_malformed_metadata_loads_or_raises_a_data_error(tmp_path, data, value):
    def replace_value(metadata):
        entry = metadata["bisim_gym"]
        parts = [metadata, entry, entry["setting"], entry["setting"]["gaps"]]
        part = parts[data.draw(st.integers(0, 3))]
        part[data.draw(st.sampled_from(sorted(part)))] = value

    assert load_edited_copy(tmp_path, lambda _: None).n_steps == 800
    try:
        assert load_edited_copy(tmp_path, replace_value).n_steps == 800
    except bg.DataError as error:
        assert "Cannot read the dataset" in str(error)


def test_version_1_reference_datasets_keep_their_declarations():
    build_datasets.build_datasets()
    for dataset_id in build_datasets.DATASETS:
        old, new = (bg.prepare(source).setting for source in (REFERENCE / dataset_id, dataset_id))
        assert old.schema == new.schema
        for setting in (old, new):
            assert setting.sources["baseline"] == "measured"
        old_values, new_values = (
            {name: getattr(value, "gaps", value) for name, value in setting.declarations.items()}
            for setting in (old, new)
        )
        np.testing.assert_equal(old_values, new_values)


def test_version_1_tuples_load_with_their_labels(assert_same_steps):
    env = bg.AbstractObservation(gym.make("Blackjack-v1"), lambda hand: int(hand[0] > 16))
    expected = bg.rollout(env, np.full((704, 2), 0.5), episodes=2, max_steps=3, seed=0)
    assert_same_steps(data := bg.load(VERSION_1 / "tuples-v0"), expected)
    assert data.schema == expected.schema
    assert (data.setting.discount, data.setting.return_range) == (1, (-1, 1))


@pytest.mark.parametrize("name", ["bins-v0", "merged-bins-v0"])
def test_version_1_bins_load_as_blocks(assert_same_steps, name):
    env = wrappers.DiscretizeObservation(gym.make("MountainCar-v0"), 3)
    env = env if name == "bins-v0" else bg.AbstractObservation(env, np.arange(9) % 2)
    expected = bg.rollout(env, lambda _: 2, episodes=2, max_steps=3, seed=0)
    assert_same_steps(data := bg.load(VERSION_1 / name), expected)
    assert data.schema == expected.schema and data.schema.holds_blocks
