"""Compare methods over problems, data sizes and seeds."""

import argparse
from typing import Any

import bisim_gym as bg
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.text import format_table
from bisim_gym._utils.validation import validate_choice
from bisim_gym.cli.arguments import add_outputs, add_pairs, parse_keyword
from bisim_gym.cli.output import Output
from bisim_gym.cli.paths import validate_output_paths

DEFAULT_METHODS = ("basic", "spibb", "soft-spibb-lower", "certified")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problems", nargs="+", help="ids, such as RandomMDP-v0 or FrozenLake-v1")
    add_pairs(parser, "--set", "the problems' keywords, such as n_states=100 or baseline=uniform")
    parser.add_argument("--sizes", type=int, nargs="+", required=True, help="the data sizes")
    parser.add_argument(
        "--methods",
        nargs="+",
        action="extend",
        metavar="METHOD",
        help="names, each followed by its options: basic spibb n_wedge=[3,7] "
        "abstraction=learned; a list is a grid axis "
        f"(default: {' '.join(DEFAULT_METHODS)})",
    )
    parser.add_argument("--seeds", type=int, default=100, help="trials of each (default: 100)")
    parser.add_argument(
        "--unit",
        choices=("episodes", "steps"),
        default="episodes",
        help="of the sizes; steps form one trajectory",
    )
    parser.add_argument("--max-steps", type=int, help="of an episode (default: the problem's)")
    parser.add_argument("--journal", help="a checkpoint file of finished rows, to resume from")
    parser.add_argument("--workers", type=int, help="local processes (default: one for each core)")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler to run on")
    parser.add_argument(
        "--heatmap",
        metavar="AXIS",
        help="make --plot a heat map over the sizes and this option column, method or problem",
    )
    add_outputs(parser, output="write the rows as CSV", plot="draw the plots, such as sweep.png")


def run(arguments: argparse.Namespace) -> Output:
    from bisim_gym.experiments.scores import DEFAULT_LEVEL, describe_undersampled_cvar
    from bisim_gym.experiments.sweeps import expand_specs

    validate_output_paths(arguments)
    problems = [(problem, dict(arguments.set)) for problem in arguments.problems]
    methods = _parse_methods(arguments.methods or list(DEFAULT_METHODS))
    if arguments.heatmap:  # checked before the trials run
        if not arguments.plot:
            raise ValidationError("--heatmap needs a file. Pass --plot, such as --plot sweep.png.")
        *_, columns = expand_specs(problems, methods, {})
        validate_choice("--heatmap", arguments.heatmap, ("method", "problem", *columns.names))
    options = ("seeds", "unit", "max_steps", "journal", "workers", "scheduler")
    result = bg.sweep(
        problems, arguments.sizes, methods, **{name: getattr(arguments, name) for name in options}
    )
    if arguments.output:
        result.save(arguments.output, overwrite=arguments.overwrite)
    if arguments.heatmap:
        bg.plot_heatmap(result, arguments.plot, y=arguments.heatmap, overwrite=arguments.overwrite)
    elif arguments.plot:
        bg.plot_sweep(result, arguments.plot, overwrite=arguments.overwrite)
    summaries = result.summary()
    header = (
        "Problem",
        arguments.unit.capitalize(),
        "Method",
        "Mean score",
        "1%-CVaR",
        "Harm",
        "New policy",
    )
    lines = [
        (
            entry.problem,
            f"{entry.size:,}",
            entry.method,
            _format_estimate(entry.mean, entry.mean_high),
            _format_estimate(entry.cvar, entry.cvar_high) + "*" * entry.is_cvar_undersampled,
            f"{entry.harm:.1%}",
            f"{entry.improved:.1%}",
        )
        for entry in summaries
    ]
    text = format_table([header, *lines])
    if any(entry.is_cvar_undersampled for entry in summaries):
        text += f"\n* {describe_undersampled_cvar(DEFAULT_LEVEL)}"
    return Output(text, {"summary": [entry._asdict() for entry in summaries]})


def _parse_methods(tokens: list[str]) -> list[tuple[str, dict[str, Any]]]:
    """Assign each NAME=VALUE to the method before it."""
    methods: list[tuple[str, dict[str, Any]]] = []
    for token in tokens:
        if "=" in token and methods:
            methods[-1][1].update([parse_keyword(token)])
        else:
            methods.append((token, {}))
    return methods


def _format_estimate(value: float | None, high: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if high is None else f"{value:.3f} ± {high - value:.3f}"
