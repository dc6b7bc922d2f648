"""A writer is signalled at each line of the code that publishes its output, and then retried."""

import itertools
import os
import shutil
import signal
import sys

import gymnasium as gym
import minari
import pytest

import bisim_gym as bg

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
    pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT]),
]
TRACED_FILES = ("_utils/files.py", "minari/store.py")


def iterate_interruptions(write, signal_number):
    """Run `write` in child processes, and yield after each. Child n is signalled at line n."""
    for line_count in itertools.count(1):
        if not (pid := os.fork()):
            run_until_line(write, line_count, signal_number)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if exit_code == 0:
            assert line_count > 10
            return
        assert exit_code == -signal_number
        yield


def run_until_line(write, line_count, signal_number):
    lines = set()

    def trace_line(frame, event, _):
        if not frame.f_code.co_filename.endswith(TRACED_FILES):
            return None
        if event == "line":
            lines.add((frame.f_code, frame.f_lineno))
            if len(lines) == line_count:
                signal.raise_signal(signal_number)
        return trace_line

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sys.settrace(trace_line)
        write()
        os._exit(int(len(lines) >= line_count))
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    finally:
        os._exit(1)


@pytest.mark.parametrize("overwrite", [False, True])
def test_file_is_complete_or_unchanged(tmp_path, signal_number, overwrite):
    path, abstraction = tmp_path / "blocks.json", bg.Abstraction([0, 0, 1])
    bg.save_abstraction(abstraction, path)
    expected, previous = path.read_text(), "old" if overwrite else None

    def write_file():
        bg.save_abstraction(abstraction, path, overwrite=overwrite)

    def restore_file():
        path.write_text(previous) if overwrite else path.unlink()

    restore_file()
    for _ in iterate_interruptions(write_file, signal_number):
        assert (path.read_text() if path.exists() else None) in (expected, previous)
        bg.save_abstraction(abstraction, path, overwrite=path.exists())
        assert list(tmp_path.iterdir()) == [path]
        restore_file()


def test_dataset_is_complete_or_absent(minari_root, signal_number):
    env = gym.make("Garnet-v0", n_states=4, max_episode_steps=2)
    episodes = bg.rollout(env, env.unwrapped.baseline, episodes=3, seed=0)
    bg.save_dataset(episodes, "earlier-v0")
    for _ in iterate_interruptions(lambda: bg.save_dataset(episodes, "ns/new-v0"), signal_number):
        is_complete = "ns/new-v0" in minari.list_local_datasets()
        bg.save_dataset(episodes, "ns/other-v0" if is_complete else "ns/new-v0")
        for dataset_id in ("earlier-v0", "ns/new-v0"):
            assert bg.load(dataset_id).rewards.tolist() == episodes.rewards.tolist()
        assert minari.namespace.get_namespace_metadata("ns") == {}
        assert not list(minari_root.rglob(".*"))
        shutil.rmtree(minari_root / "ns")
