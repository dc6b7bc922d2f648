"""The rows of a sweep, locally and on a cluster."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import bisim_gym as bg

GRID = (
    ["RandomMDP-v0", ("Garnet-v0", {"n_states": 150})],
    [5, 20],
    ["basic", ("spibb", {"n_wedge": 3})],
)


@pytest.fixture(scope="module")
def result():
    return bg.sweep(*GRID, seeds=4, workers=1)


def test_row_matches_direct_calls(result):
    frame = pd.DataFrame(result.rows).set_index(["problem", "size", "method", "seed"])
    assert frame.index.is_unique
    assert len(frame) == 32
    row = frame.loc["RandomMDP-v0", 20, "spibb(n_wedge=3)", 2]
    env = gym.make("RandomMDP-v0", mdp_seed=2)
    mdp, baseline = env.unwrapped.mdp, env.unwrapped.baseline
    data = bg.rollout(env, baseline, episodes=20, seed=2)
    policy = bg.improve(data, method="spibb", n_wedge=3).policy
    value, low, high = (bg.performance(mdp, p) for p in (policy, baseline, bg.solve(mdp).policy))
    assert row.score == pytest.approx((value - low) / (high - low))
    assert (row.n_steps, row.harmed) == (data.n_steps, value < low)


def test_rows_are_independent_of_worker_count(result):
    assert bg.sweep(*GRID, seeds=4, workers=2) == result


def test_options_add_and_remove_declarations():
    calls = []

    def record_call(log, *, note):
        calls.append((note, log.n_episodes, log.n_steps, *log.setting.declarations))
        return bg.basic(log)

    options = {"note": 2, "abstraction": "planted", "baseline": "estimated", "rewards": "known"}
    problem = ("Garnet-v0", {"n_blocks": 3})
    bg.sweep(
        problem,
        700,
        [(record_call, {"note": 1}), (record_call, options)],
        seeds=[9],
        unit="steps",
        workers=1,
    )
    assert [entry[:3] for entry in calls] == [(1, 1, 700), (2, 1, 700)]
    assert set(calls[0][3:]) ^ set(calls[1][3:]) == {"abstraction", "baseline", "rewards"}


def test_learner_may_return_a_policy_array():
    def return_array(log):
        return bg.basic(log).policy

    def return_baseline(log):
        return log.setting.baseline.tolist()

    methods = ["basic", return_array, return_baseline]
    expected, actual, kept = bg.sweep("RandomMDP-v0", 20, methods, seeds=1, workers=1).rows
    assert expected.improved
    assert actual == expected._replace(method="return_array")
    assert (kept.improved, kept.score, kept.gain_bound) == (False, 0, None)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_with_their_parent(signal_number):
    script = """
        import os, time, bisim_gym as bg
        def block(log):
            os.write(1, b"started\\n")
            time.sleep(600)
        bg.sweep("RiverSwim-v0", 1, block, seeds=2, workers=2)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as parent:
        try:
            assert [parent.stdout.readline() for _ in range(2)] == [b"started\n"] * 2
            parent.send_signal(signal_number)
            parent.communicate(timeout=20)  # The pipe stays open while any worker is alive.
        except BaseException:
            os.killpg(parent.pid, signal.SIGKILL)
            raise
    assert parent.returncode == -signal_number


def test_dask_reschedules_trials_of_a_killed_worker(tmp_path):
    import distributed

    counters, release = tmp_path / "counters", tmp_path / "release"
    counters.mkdir()

    def block_third_trial(log):
        """Each worker stalls in its third trial, so that the kill comes midway."""
        counter_file = counters / str(os.getpid())
        with counter_file.open("a") as file:
            file.write("x")
        deadline = time.monotonic() + 120
        while (
            counter_file.stat().st_size > 2 and not release.exists() and time.monotonic() < deadline
        ):
            time.sleep(0.02)
        return bg.basic(log)

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        ThreadPoolExecutor(1) as thread,
        distributed.LocalCluster(
            0, protocol="tcp", scheduler_kwargs={"dashboard": False}, **loopback
        ) as cluster,
    ):
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        command += ["--nthreads=1", "--no-dashboard", "--host=127.0.0.1", "--death-timeout=60"]
        command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path}"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            running = thread.submit(
                bg.sweep, "RandomMDP-v0", 10, block_third_trial, seeds=20, scheduler=address
            )
            counter_file, deadline = counters / str(workers[0].pid), time.monotonic() + 120
            while not counter_file.exists() or counter_file.stat().st_size < 3:
                assert time.monotonic() < deadline
                assert not running.done(), running.result()
                time.sleep(0.02)
            workers[0].kill()
            workers[0].wait()
            release.touch()
            actual = running.result(timeout=120)
        finally:
            release.touch()
            for worker in workers:
                worker.kill()
                worker.wait()
    assert sum(path.stat().st_size for path in counters.iterdir()) > 20  # The lost trial ran again.
    assert actual == bg.sweep("RandomMDP-v0", 10, block_third_trial, seeds=20, workers=1)


def return_none(log):
    return None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"problems": ["Gridworld"]}, "Did you mean 'Gridworld-v0'"),
        ({"problems": [("Gridworld-v0", {"size": 3})]}, "parameter 'size'"),
        ({"methods": ["spib"]}, "Did you mean 'spibb'"),
        ({"methods": [("spibb", {"kappa": 1})]}, "option 'kappa'"),
        ({"methods": [("spibb", {"abstraction": "true"})]}, "planted, learned"),
        ({"methods": [("spibb", {"abstraction": "epsilon:-1"})]}, "number of at least 0"),
        ({"methods": [("spibb", {"abstraction": [0, 1]})]}, "a list is a grid axis"),
        ({"methods": [("spibb", {"n_wedge": []})]}, "n_wedge gives its grid no points"),
        ({"methods": [("spibb", {"n_wedge": [1, 1]})]}, "twice"),
        ({"methods": [("spibb", {"baseline": np.ones((25, 4)) / 4})]}, "baseline= of sweep"),
        ({"methods": [(return_none, {"kappa": 1})]}, "no parameter 'kappa'"),
        ({"methods": ("basic", {"horizon": 5})}, "sweep add_horizon"),
        ({"methods": ("basic", {"history_length": 2})}, "extends the states"),
        ({"problems": [3]}, "not a int"),
        ({"problems": ["FrozenLake-v1"]}, "no discount"),
        ({"problems": ["CartPole-v1"]}, "carries no model"),
        ({"problems": [(bg.garnet, {"states": 3})]}, "Did you mean 'n_states'"),
        ({"problems": [(bg.garnet(), {"n_states": 3})]}, "parameter 'n_states'"),
        ({"problems": [lambda: None]}, "must return an MDP"),
        ({"baseline": "best"}, "baseline 'best' is unknown"),
        ({"behavior_policy": 2}, "As a quality, behavior_policy"),
        ({"behavior_policy": np.eye(4)}, "behavior_policy has shape"),
        (
            {
                "behavior_policy": "uniform",
                "baseline": "standard",
                "methods": ("spibb", {"baseline": "estimated"}),
            },
            "estimates the behavior policy",
        ),
        ({"methods": ["basic", "basic"]}, "twice"),
        ({"methods": [lambda log: None]}, "needs a name"),
        ({"methods": [return_none]}, "return_none must return a Decision or an"),
        ({"sizes": []}, "sizes is empty"),
        ({"sizes": [0.5]}, "an integer"),
        ({"seeds": 10**9}, "seeds"),
        ({"methods": ("spibb", {"n_wedge": range(10**30)})}, "n_wedge gives its grid too many"),
        (
            {
                "problems": ("Garnet-v0", {"mdp_seed": range(10**6)}),
                "methods": ("spibb", {"n_wedge": range(10**6)}),
            },
            "number of rows",
        ),
        ({"unit": "steps"}, "can terminate"),
        ({"scheduler": "unused"}, "not both"),
    ],
)
def test_invalid_arguments_are_rejected(change, message):
    arguments = {"problems": ["Gridworld-v0"], "sizes": [1], "methods": ["basic"], "workers": 1}
    with pytest.raises(ValueError, match=message):
        bg.sweep(**arguments | change)
