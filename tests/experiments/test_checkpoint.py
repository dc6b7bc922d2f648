import shutil
import sqlite3
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym._utils.errors import DataError
from bisim_gym.experiments.checkpoint import open_checkpoint_file

FIXTURES = Path(__file__).parents[1] / "data" / "format_1"


def read_rows(path):
    with open_checkpoint_file(path) as checkpoint:
        return list(checkpoint.read_rows().items())


def test_killed_sweep_resumes_without_repeating_work(tmp_path):
    script = """
        import os, sys, bisim_gym as bg
        from bisim_gym.experiments import checkpoint
        checkpoint.COMMIT_INTERVAL_SECONDS, calls = 0, []
        def count_calls(log):
            calls.append(log)
            if len(calls) > 3:
                os.kill(os.getpid(), 9)
            return bg.basic(log)
        bg.sweep("RandomMDP-v0", 10, count_calls, seeds=8, workers=1, journal=sys.argv[1])
    """
    path, calls = tmp_path / "sweep.db", []
    assert subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), path], timeout=300
    ).returncode

    def count_calls(log):
        calls.append(log)
        return bg.basic(log)

    resumed = bg.sweep("RandomMDP-v0", 10, count_calls, seeds=8, workers=1, journal=path)
    assert len(calls) == 5
    extended = bg.sweep(
        "RandomMDP-v0", 10, [count_calls, "spibb"], seeds=9, workers=1, journal=path
    )
    assert (len(calls), len(extended.rows)) == (6, 18)
    assert resumed == bg.sweep("RandomMDP-v0", 10, count_calls, seeds=8, workers=1)


def test_interrupted_sweep_keeps_every_finished_trial(tmp_path):
    calls = []

    def interrupt_fourth_call(log):
        calls.append(log)
        if len(calls) > 3:
            raise KeyboardInterrupt
        return bg.basic(log)

    with pytest.raises(KeyboardInterrupt):
        bg.sweep("RiverSwim-v0", 1, interrupt_fourth_call, workers=1, journal=tmp_path / "sweep.db")
    assert len(read_rows(tmp_path / "sweep.db")) == 3


def test_foreign_files_are_rejected_unchanged(tmp_path):
    (tmp_path / "notes").write_text("my notes, which are no database")
    database = sqlite3.connect(tmp_path / "other")
    database.execute("CREATE TABLE mine (x)")
    database.close()
    for path in tmp_path.iterdir():
        before = path.read_bytes()
        with pytest.raises(ValueError, match="as a journal"):
            bg.sweep("RiverSwim-v0", 1, "basic", journal=path)
        assert path.read_bytes() == before


def test_checkpoint_without_checksums_is_reused_whole(tmp_path, monkeypatch):
    """Version 0.1.0 wrote both fixtures, in one sweep."""
    path = shutil.copy(FIXTURES / "journal.db", tmp_path)
    problems = ["RandomMDP-v0", ("Garnet-v0", {"n_actions": 1})]
    methods = ["basic", ("spibb", {"n_wedge": 3})]
    with monkeypatch.context() as patch:
        patch.setattr("bisim_gym.experiments.sweeps.run_trial", pytest.fail)
        result = bg.sweep(problems, [5, 20], methods, seeds=6, workers=1, journal=path)
    result.save(tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text() == (FIXTURES / "journal.csv").read_text()
    bg.sweep(problems, [5, 20], methods, seeds=7, workers=1, journal=path)
    assert len(read_rows(path)) == 56


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_flipped_bit_never_changes_the_rows(tmp_path, is_upgraded):
    path = tmp_path / "journal.db"
    if is_upgraded:
        shutil.copy(FIXTURES / "journal.db", path)
    else:
        bg.sweep("RiverSwim-v0", 1, "basic", seeds=3, workers=1, journal=path)
    expected, contents = read_rows(path), path.read_bytes()
    random, n_detected = np.random.default_rng(0), 0
    for offset in random.choice(np.flatnonzero(np.frombuffer(contents, np.uint8)), 300):
        corrupted = bytearray(contents)
        corrupted[offset] ^= 1 << int(random.integers(8))
        path.write_bytes(corrupted)
        try:
            assert read_rows(path) == expected  # The bit was unused.
        except DataError:
            n_detected += 1
    assert n_detected > 200


def create_variants(index):
    """Return arguments of `sweep` whose labels do not depend on `index`, but whose rows do."""
    mdp, labels = bg.garnet(seed=index), np.arange(30) % (2 + index)
    policy = bg.baseline_policy(bg.garnet(), 0.5 * index)

    def create_model():
        return mdp

    def create_policy(_):
        return policy

    return {
        "named model": {"problems": {"Garnet-v0": mdp}},
        "named id": {"problems": {"Garnet-v0": ["Garnet-v0", "RiverSwim-v0"][index]}},
        "factory": {"problems": create_model},
        "named parameter": {"problems": ("Garnet-v0", {"n_states": {"few": 5 + index}})},
        "baseline": {"baseline": create_policy, "behavior_policy": "uniform"},
        "behavior policy": {"behavior_policy": create_policy, "baseline": "uniform"},
        "named option": {"methods": ("spibb", {"n_wedge": {"low": 1 + 50 * index}})},
        "abstraction": {"methods": ("spibb", {"abstraction": lambda _: labels})},
    }


@pytest.mark.parametrize("variant", create_variants(0))
def test_equal_labels_with_other_contents_are_distinct(tmp_path, variant):
    defaults = {"problems": "Garnet-v0", "sizes": 2, "methods": "spibb", "seeds": 1, "workers": 1}
    calls, path = [defaults | create_variants(index)[variant] for index in (0, 1)], tmp_path / "db"
    first, second = expected = [bg.sweep(**arguments) for arguments in calls]
    assert first.rows[0][:6] == second.rows[0][:6]
    assert first.rows != second.rows
    assert [bg.sweep(**arguments, journal=path) for arguments in calls * 2] == expected * 2
    assert len(read_rows(path)) == 2


def test_rows_of_a_given_model_are_reused(tmp_path):
    logs = []

    def record_log(log):
        logs.append(log)
        return bg.basic(log)

    for seeds in (2, 3):
        bg.sweep(bg.garnet(), 2, record_log, seeds=seeds, workers=1, journal=tmp_path / "db")
    assert len(logs) == 3


def test_empty_path_is_rejected():
    with pytest.raises(bg.DataError, match="as a journal"):
        bg.sweep("RiverSwim-v0", 5, "basic", seeds=1, workers=1, journal="")
