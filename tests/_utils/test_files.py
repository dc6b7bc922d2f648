import errno
import os
import resource
import stat
from unittest.mock import Mock

import gymnasium as gym
import pytest

import bisim_gym as bg
from bisim_gym._utils.files import write_atomically


def write_text(path, text="new", *, overwrite=False):
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text)


@pytest.fixture(scope="module")
def writers():
    """Every public function that writes a file, by a file name that it accepts."""
    env = gym.make("Garnet-v0", n_states=4).unwrapped
    episodes = bg.rollout(env, env.baseline, episodes=2, max_steps=5, seed=0)
    decision = bg.improve(episodes, method="basic")
    result = bg.sweep("RiverSwim-v0", 1, "basic", seeds=1, workers=1)
    return {
        "decision.json": (bg.save_decision, decision),
        "policy.csv": (bg.export_policy, decision),
        "policy.parquet": (bg.export_policy, decision),
        "report.html": (bg.export_report, decision),
        "blocks.json": (bg.save_abstraction, bg.bisimulation(env.mdp)),
        "rows.csv": (type(result).save, result),
        "sweep.svg": (bg.plot_sweep, result),
    }


@pytest.mark.parametrize(
    "name", ["decision.json", "policy.csv", "blocks.json", "rows.csv", "sweep.svg"]
)
def test_overwrite_preserves_mode_and_symlink(writers, name, tmp_path):
    target, link = tmp_path / "target", tmp_path / name
    target.touch(0o600)
    link.symlink_to("target")
    write, value = writers[name]
    write(value, link, overwrite=True)
    assert link.is_symlink()
    assert target.stat().st_size > 0
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert set(tmp_path.iterdir()) == {target, link}


@pytest.mark.parametrize(
    "name", ["decision.json", "policy.csv", "policy.parquet", "report.html", "blocks.json"]
)
def test_file_size_limit_names_the_file_and_keeps_its_contents(writers, name, tmp_path):
    (write, value), path = writers[name], tmp_path / name
    write(value, path)
    expected, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(expected) - 1, limits[1]))
    try:
        with pytest.raises(OSError, match=f"File too large.*{name}"):
            write(value, path, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [expected]


def test_new_file_has_the_default_mode_and_is_private_until_complete(tmp_path):
    (tmp_path / "reference").touch()
    with write_atomically(tmp_path / "new") as temporary_path:
        temporary_path.write_text("secret")
        assert stat.S_IMODE(temporary_path.parent.stat().st_mode) & 0o077 == 0
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "reference").stat().st_mode


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "Disk full"), OSError("Disk full")])
def test_failed_write_names_the_file_and_keeps_its_contents(tmp_path, error):
    path = tmp_path / "rows.csv"
    path.write_text("old")
    with (
        pytest.raises(OSError, match="Disk full") as raised,
        write_atomically(path, overwrite=True),
    ):
        raise error
    assert str(path) in str(raised.value)
    assert raised.value.errno == error.errno
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_second_of_two_concurrent_writers_fails(tmp_path, monkeypatch, has_hard_links):
    if not has_hard_links:
        monkeypatch.setattr(os, "link", Mock(side_effect=OSError(errno.EPERM, "Not permitted")))
    path = tmp_path / "file"
    with pytest.raises(FileExistsError), write_atomically(path) as temporary_path:
        temporary_path.write_text("second")
        write_text(path, "first")
    assert path.read_text() == "first"


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (os.mkdir, "is a directory"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to(path), "not a regular file"),
        (lambda path: path.symlink_to("absent/file"), "absent is missing"),
    ],
)
def test_special_files_are_not_replaced(tmp_path, create, message):
    create(tmp_path / "output")
    with pytest.raises(OSError, match=message):
        write_text(tmp_path / "output", overwrite=True)
