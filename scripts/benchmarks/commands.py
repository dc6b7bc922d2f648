"""Whole processes: start-up and each command, warm, and cold with nothing compiled."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile

import gymnasium as gym
import pandas as pd
from harness import Case, measure_seconds

import bisim_gym as bg

VERSIONS = itertools.count()
# {scale} is 1 or 10, so that "{scale}00" is a size, and "input-v{scale}" an input of that size.
DATASET = "benchmark/input-v{scale}"
TABLE = "log-{scale}.csv --discount 0.95 --reward-range 0 1"
COMMANDS = {
    "record": "record Garnet-v0 benchmark/output-v{version} --episodes {scale}00 --policy baseline",
    "suite": "suite Garnet-v0 suite-{version} --episodes {scale}00",
    "inspect": f"inspect {DATASET}",
    "improve": f"improve {DATASET}",
    "improve on a CSV file": f"improve {TABLE}",
    "check": f"check {DATASET}",
    "plan": f"plan {DATASET}",
    "evaluate": f"evaluate {DATASET} --policy policy.csv --held-out",
    "compare": f"compare {DATASET} --policies policy.csv baseline.csv --held-out",
    "report": "report decision.json --output report.html --overwrite",
    "apply": "apply decision.json log-{scale}.csv --output actions.csv --overwrite",
    "abstract": "abstract Garnet-v0 --epsilon 0.07 --set n_states={scale}00",
    "sweep": "sweep RandomMDP-v0 --sizes 50 --methods basic spibb --seeds {scale}0 --workers 1",
    "demo": "demo",
}


def run_python(*arguments, cold=False):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | ({"NUMBA_CACHE_DIR": cache} if cold else {})
        subprocess.run(
            [sys.executable, *arguments], check=True, capture_output=True, env=environment
        )


def run_command(command_line, scale=1, cold=False):
    arguments = command_line.format(version=next(VERSIONS), scale=scale).split()
    run_python("-m", "bisim_gym", *arguments, cold=cold)


def write_inputs():
    env = gym.make("Garnet-v0")
    for scale in (1, 10):
        dataset_id = DATASET.format(scale=scale)
        bg.record(env, env.unwrapped.baseline, dataset_id, episodes=100 * scale, seed=scale)
        pd.DataFrame(bg.load(dataset_id).columns()).to_csv(f"log-{scale}.csv", index=False)
    data = bg.rollout(env, env.unwrapped.baseline, episodes=100, seed=0)
    bg.save_decision(decision := bg.improve(data), "decision.json", overwrite=True)
    bg.export_policy(decision, "policy.csv", overwrite=True)
    bg.export_policy(bg.improve(data[:1]), "baseline.csv", overwrite=True)


def generate_cases():
    write_inputs()
    gymnasium_seconds = measure_seconds(lambda: run_python("-c", "import gymnasium"))
    yield Case(
        "import bisim_gym",
        lambda: run_python("-c", "import bisim_gym"),
        "import gymnasium",
        lambda: gymnasium_seconds,
        max_seconds=gymnasium_seconds + 0.1,
    )
    yield Case("bisim-gym --help", lambda: run_command("--help"), max_seconds=0.5)
    for name, command_line in COMMANDS.items():
        job, scaled_job = (functools.partial(run_command, command_line, k) for k in (1, 10))
        yield Case(
            f"bisim-gym {name}", job, scaled_job=scaled_job if "{scale}" in command_line else None
        )
        cold = functools.partial(run_command, command_line, cold=True)
        yield Case(f"bisim-gym {name}, compiling", cold, max_seconds=60 if name == "demo" else None)
