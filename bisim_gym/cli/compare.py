"""Compare policies, with limits that hold for all of them at once."""

import argparse

import bisim_gym as bg
from bisim_gym.cli.arguments import (
    add_data,
    add_delta,
    add_held_out,
    add_outputs,
    get_data_keywords,
)
from bisim_gym.cli.output import Output
from bisim_gym.cli.paths import validate_output_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument(
        "--policies",
        metavar="FILE",
        nargs="+",
        required=True,
        help="each is a table, as improve --export writes, or one action",
    )
    add_held_out(parser)
    add_delta(parser)
    add_outputs(parser, plot="draw the intervals to this image")


def run(arguments: argparse.Namespace) -> Output:
    validate_output_paths(arguments)
    comparison = bg.compare_policies(
        {path: path for path in arguments.policies},
        arguments.data,
        held_out=arguments.held_out,
        delta=arguments.delta,
        **get_data_keywords(arguments),
    )
    text = str(comparison)
    if arguments.plot:
        bg.plot_comparison(comparison, arguments.plot, overwrite=arguments.overwrite)
        text += f"\nSaved the plot to {arguments.plot}"
    return Output(text, comparison.summary())
