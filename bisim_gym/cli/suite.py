"""Record random, medium, expert and mixed datasets of an env that carries a model."""

import argparse

import numpy as np

import bisim_gym as bg
from bisim_gym.cli.arguments import add_env, add_rollout_options, make_env
from bisim_gym.cli.output import Output

QUALITIES = {"random": 0.0, "medium": 0.5, "expert": 1.0}
REFERENCE_BUDGET = 10**11  # visits to outcomes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("namespace", help="the ids are NAMESPACE/random-v0, and so on")
    add_rollout_options(parser)


def run(arguments: argparse.Namespace) -> Output:
    from bisim_gym._utils.validation import validate_integer
    from bisim_gym.envs.rollouts import plan_rollout
    from bisim_gym.io.minari.saving import write_episodes
    from bisim_gym.io.minari.store import stage_datasets, validate_new_id
    from bisim_gym.mdp.reference_scores import compute_reference_scores
    from bisim_gym.simulation.rollout import MAX_UNLIMITED_STEPS

    ids = {name: f"{arguments.namespace}/{name}-v0" for name in (*QUALITIES, "mixed")}
    for dataset_id in ids.values():
        validate_new_id(dataset_id)
    n_episodes = validate_integer("episodes", arguments.episodes, minimum=len(QUALITIES))
    seed = None if arguments.seed is None else validate_integer("seed", arguments.seed)
    seeds = iter(np.random.default_rng(seed).integers(2**63, size=2 * len(QUALITIES)).tolist())
    env = make_env(arguments)
    mdp = bg.from_env(env, discount=arguments.discount)
    policies = {name: bg.baseline_policy(mdp, quality) for name, quality in QUALITIES.items()}
    declarations = {
        "discount": arguments.discount,
        "reward_range": arguments.reward_range
        or (None if isinstance(env.unwrapped, bg.TabularEnv) else mdp.reward_range),
        "return_range": arguments.return_range,
    }
    sizes = np.bincount(np.arange(n_episodes) % len(policies)).tolist()
    plans = [
        plan_rollout(env, policy, size, arguments.max_steps, next(seeds), **declarations)
        for policy, size in zip(policies.values(), sizes, strict=True)
    ]
    time_limit = plans[0].time_limit or MAX_UNLIMITED_STEPS
    scores = compute_reference_scores(mdp, time_limit, REFERENCE_BUDGET)
    datasets = {}
    with stage_datasets(ids.values()):
        for name, policy in policies.items():
            datasets[name] = bg.record(
                env,
                policy,
                ids[name],
                episodes=n_episodes,
                max_steps=arguments.max_steps,
                seed=next(seeds),
                reference_scores=scores,
                **declarations,
            )
        mixed = bg.concatenate_episodes([plan.load_episodes() for plan in plans])
        env_spec = datasets["expert"].storage.metadata.get("env_spec")
        datasets["mixed"] = write_episodes(
            mixed, ids["mixed"], reference_scores=scores, env_spec=env_spec
        )
        steps = {ids[name]: int(dataset.total_steps) for name, dataset in datasets.items()}
    lines = [f"Recorded {name}: {n_episodes:,} episodes, {n:,} steps" for name, n in steps.items()]
    if scores:
        lines.append(f"Reference returns: {scores[0]:.4g} (uniform), {scores[1]:.4g} (best)")
    return Output("\n".join(lines), {"steps": steps, "reference_scores": scores})
