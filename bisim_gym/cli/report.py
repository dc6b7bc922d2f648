"""Write the HTML report of a saved decision."""

import argparse

import bisim_gym as bg
from bisim_gym.cli.arguments import add_outputs
from bisim_gym.cli.output import Output
from bisim_gym.cli.paths import validate_output_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("decision", help="a file written by improve --save")
    parser.add_argument("--output", required=True, metavar="FILE", help="an HTML file")
    add_outputs(parser)


def run(arguments: argparse.Namespace) -> Output:
    validate_output_paths(arguments)
    decision = bg.load_decision(arguments.decision)
    bg.export_report(decision, arguments.output, overwrite=arguments.overwrite)
    return Output(f"Wrote the report to {arguments.output}", {"output": arguments.output})
