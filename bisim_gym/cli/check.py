"""Test a log against its declarations and the standing assumptions."""

import argparse

import bisim_gym as bg
from bisim_gym.cli.arguments import add_data, get_data_keywords
from bisim_gym.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)


def run(arguments: argparse.Namespace) -> Output:
    report = bg.check_assumptions(arguments.data, **get_data_keywords(arguments))
    return Output(str(report), report.summary())
