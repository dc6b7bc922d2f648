"""Record a Minari dataset."""

import argparse

import numpy as np

import bisim_gym as bg
from bisim_gym._utils.errors import ValidationError
from bisim_gym.cli.arguments import add_env, add_rollout_options, make_env
from bisim_gym.cli.inspect import describe_log
from bisim_gym.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("dataset_id", help="[namespace/]name-vN, such as garnet/uniform-v0")
    parser.add_argument(
        "--policy",
        default="uniform",
        help="uniform (the default), baseline, optimal, a quality from 0 to 1, or a table file",
    )
    parser.add_argument(
        "--abstraction",
        help="observe blocks: 'planted' for the model's own, or a JSON or table file",
    )
    add_rollout_options(parser)


def run(arguments: argparse.Namespace) -> Output:
    from bisim_gym.envs.description import describe_env
    from bisim_gym.io.tables.declarations import resolve_tables

    env = make_env(arguments)
    description = describe_env(env)
    shape = (description.n_states, description.actions.size)
    policy, abstraction = arguments.policy, arguments.abstraction
    if policy == "baseline" or abstraction == "planted":
        if (tabular := description.tabular) is None:
            raise ValidationError(
                f"{arguments.env} has neither a baseline nor planted blocks of its own. "
                "Give --policy or --abstraction a file."
            )
        policy = tabular.baseline if policy == "baseline" else policy
        abstraction = tabular.abstraction if abstraction == "planted" else abstraction
    if arguments.policy == "uniform":
        policy = np.full(shape, 1 / shape[1])
    elif arguments.policy == "optimal" or arguments.policy.replace(".", "", 1).isdigit():
        quality = 1 if policy == "optimal" else float(policy)
        policy = bg.baseline_policy(bg.from_env(env, discount=arguments.discount), quality)
    resolved = resolve_tables(
        {"policy": policy, "abstraction": abstraction}, description.setting.schema
    )
    dataset = bg.record(
        env if abstraction is None else bg.AbstractObservation(env, resolved["abstraction"]),
        resolved["policy"],
        arguments.dataset_id,
        episodes=arguments.episodes,
        max_steps=arguments.max_steps,
        seed=arguments.seed,
        discount=arguments.discount,
        reward_range=arguments.reward_range,
        return_range=arguments.return_range,
    )
    directory = str(dataset.storage.data_path.parent)
    summary = describe_log(bg.prepare(dataset))
    return Output(
        f"Recorded {arguments.dataset_id} at {directory}\n{summary.text}",
        {"dataset_id": arguments.dataset_id, "path": directory, **summary.data},
    )
