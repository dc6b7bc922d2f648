"""Estimate a policy's value and its gain over the baseline, with two-sided limits."""

import argparse

import bisim_gym as bg
from bisim_gym.cli.arguments import add_data, add_delta, add_held_out, get_data_keywords
from bisim_gym.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument(
        "--policy",
        metavar="FILE",
        required=True,
        help="a table, as improve --export writes, or one action",
    )
    add_held_out(parser)
    add_delta(parser)


def run(arguments: argparse.Namespace) -> Output:
    estimate = bg.estimate_value(
        arguments.policy,
        arguments.data,
        held_out=arguments.held_out,
        delta=arguments.delta,
        **get_data_keywords(arguments),
    )
    return Output(str(estimate), estimate.summary())
