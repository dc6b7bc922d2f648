"""From a table with text labels to a report and new actions, and envs with array observations."""

import functools

import gymnasium as gym
import numpy as np
import pandas as pd
from envs import make_step_loop, make_vector_loop, time_frozen_lake
from harness import Case

import bisim_gym as bg
from datasets import IDS

ROW_COUNT, PERIOD_COUNT = 10**5, 10
KEYWORDS = {
    "columns": {"state": ["region", "tier"], "action": "offer", "episode": "customer"},
    "discount": 0.9,
    "reward_range": (0, 1),
}


@functools.cache
def build_panel(scale):
    """Return a Markov panel of 30 states. The number of states grows with `scale` too."""
    mdp = bg.garnet(30 * scale, 3, 5, discount=0.9)
    episodes = ROW_COUNT * scale // PERIOD_COUNT
    env, policy = bg.TabularEnv(mdp), bg.uniform_policy(mdp)
    steps = bg.rollout(env, policy, episodes=episodes, max_steps=PERIOD_COUNT, seed=0).columns()
    regions, tiers = np.divmod(steps["state"], 3)
    columns = {
        "customer": steps["episode"],
        "region": np.char.add("region ", regions.astype(str)),
        "tier": np.array(["trial", "basic", "plus"])[tiers],
        "offer": np.array(["none", "discount", "call"])[steps["action"]],
        "reward": steps["reward"],
        "terminated": np.arange(len(tiers)) % PERIOD_COUNT == PERIOD_COUNT - 1,
    }
    return pd.DataFrame(columns)


@functools.cache
def get_decision(scale):
    return bg.improve(build_panel(scale), horizon=PERIOD_COUNT, **KEYWORDS)


def improve_panel(scale, **keywords):
    return bg.improve(build_panel(scale), horizon=PERIOD_COUNT, **KEYWORDS, **keywords)


@functools.cache
def build_mask(scale):
    return build_panel(scale)[["region", "tier", "offer"]].drop_duplicates()


@functools.cache
def build_rich_env(emission, scale):
    return bg.RichObservation(gym.make("Garnet-v0", n_states=30 * scale), emission, noise=0.1)


def collect_rich_episodes(emission, scale):
    env = build_rich_env(emission, 1)
    return bg.rollout(env, env.unwrapped.baseline, episodes=50 * scale, seed=0)


def generate_cases():
    jobs = {
        "load": lambda k: bg.load(build_panel(k), **KEYWORDS),
        "improve": improve_panel,
        "improve with action_mask": lambda k: improve_panel(k, action_mask=build_mask(k)),
        "improve with min_probability": lambda k: improve_panel(k, min_probability=0.05),
        "improve with sensitivity": lambda k: improve_panel(k, sensitivity=True),
        "apply_policy": lambda k: bg.apply_policy(
            get_decision(k), build_panel(k), columns={"episode": "customer"}, seed=0
        ),
        "export_report": lambda k: bg.export_report(get_decision(k), "report.html", overwrite=True),
        "save_dataset": lambda k: bg.save_dataset(build_panel(k), next(IDS), **KEYWORDS),
    }
    for name, job in jobs.items():
        base_job, scaled_job = (functools.partial(job, scale) for scale in (1, 10))
        yield Case(f"{name}, a panel of 10⁵ rows", base_job, scaled_job=scaled_job)
    for emission in ("one-hot", "linear", "image"):
        job, scaled_job = (make_step_loop(build_rich_env(emission, k), 2000) for k in (1, 10))
        peer = functools.partial(time_frozen_lake, 2000)
        yield Case(f"2,000 × step, {emission}", job, "FrozenLake-v1", peer, scaled_job=scaled_job)
        job, scaled_job = (functools.partial(collect_rich_episodes, emission, k) for k in (1, 10))
        yield Case(f"rollout of 10⁴ steps, {emission}", job, scaled_job=scaled_job)
        job, scaled_job = (
            make_vector_loop(bg.VectorRichObservation(gym.make_vec("Garnet-v0", n), emission), 20)
            for n in (64, 640)
        )
        yield Case(f"20 × vector step, 64 copies, {emission}", job, scaled_job=scaled_job)
