"""Forecast how many more episodes a certificate needs, and suggest a policy to collect them."""

import argparse

import bisim_gym as bg
from bisim_gym.cli.arguments import (
    add_data,
    add_improvement_options,
    add_outputs,
    get_data_keywords,
    get_improvement_options,
)
from bisim_gym.cli.output import Output
from bisim_gym.cli.paths import validate_output_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    add_improvement_options(parser)
    add_outputs(parser, export="write the behavior policy as CSV or Parquet")


def run(arguments: argparse.Namespace) -> Output:
    from bisim_gym.spi.decision import new_policy

    validate_output_paths(arguments)
    log = bg.prepare(arguments.data, **get_data_keywords(arguments))
    plan = bg.plan_collection(log, **get_improvement_options(arguments))
    text = str(plan)
    if arguments.export and plan.behavior_policy is not None:
        decision = new_policy(log, "plan", plan.behavior_policy, plan.reason)
        bg.export_policy(decision, arguments.export, overwrite=arguments.overwrite)
        text += f"\nExported the behavior policy to {arguments.export}"
    elif arguments.export:
        text += f"\nNothing was written to {arguments.export}: the baseline's table is unknown."
    return Output(text, plan.summary())
