"""Arguments that several commands share."""

import argparse
import ast
import contextlib
import csv
import json
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym


def parse_keyword(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE. A value that is neither JSON nor a Python literal is a string."""
    name, value = _split_pair(text, "NAME=VALUE")
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            return name, parse(value)
    return name, value


def add_pairs(
    parser: argparse.ArgumentParser,
    flag: str,
    description: str,
    parse: Callable[[str], tuple[str, object]] = parse_keyword,
    metavar: str = "NAME=VALUE",
) -> None:
    """Add a repeatable flag that collects the pairs that `parse` returns."""
    parser.add_argument(
        flag, type=parse, action="extend", nargs="+", default=[], metavar=metavar, help=description
    )


def add_outputs(parser: argparse.ArgumentParser, **descriptions: str) -> None:
    """Add a flag for each optional output file, and `--overwrite`."""
    for name, description in descriptions.items():
        parser.add_argument(f"--{name}", metavar="FILE", help=description)
    parser.add_argument("--overwrite", action="store_true", help="replace existing output files")


def add_env(parser: argparse.ArgumentParser) -> None:
    """Add the env id and `--set`, for `make_env`."""
    parser.add_argument("env", help="a Gymnasium id, such as Garnet-v0 or FrozenLake-v1")
    add_pairs(parser, "--set", "the env's keywords, such as n_states=100")


def make_env(arguments: argparse.Namespace) -> gym.Env[Any, Any]:
    """Make the env that `add_env`'s arguments name."""
    return gym.make(arguments.env, **dict(arguments.set))


def add_rollout_options(parser: argparse.ArgumentParser) -> None:
    """Add the size, the seed and the declarations of a recorded dataset."""
    parser.add_argument("--episodes", type=int, default=100, help="per dataset (default: 100)")
    parser.add_argument("--max-steps", type=int, help="overrides the env's time limit")
    parser.add_argument("--seed", type=int, help="default: random")
    _add_ranges(parser)


def _add_ranges(parser: argparse._ActionsContainer) -> None:
    """Add the discount and the ranges that a guarantee needs."""
    parser.add_argument("--discount", type=float, help="from 0 to 1")
    for name, scope in (("reward", "every reward"), ("return", "every return; for discount 1")):
        parser.add_argument(
            f"--{name}-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help=f"covers {scope}"
        )


def add_delta(parser: argparse.ArgumentParser) -> None:
    """Add the failure probability of a guarantee."""
    parser.add_argument(
        "--delta", type=float, default=0.05, help="failure probability (default: 0.05)"
    )


def add_held_out(parser: argparse.ArgumentParser) -> None:
    """Add the declaration that the given policies do not depend on the data."""
    parser.add_argument(
        "--held-out",
        action="store_true",
        help="each given policy was chosen independently of the data",
    )


def add_improvement_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `get_improvement_options` reads."""
    add_delta(parser)
    parser.add_argument("--zeta", type=float, default=0, help="tolerated loss (default: 0)")
    parser.add_argument(
        "--min-probability",
        type=float,
        help="the least probability that each action of the baseline keeps (default: 0)",
    )


def get_improvement_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return `delta`, `zeta` and, if it was given, `min_probability`."""
    values = {name: getattr(arguments, name) for name in ("delta", "zeta", "min_probability")}
    return {name: value for name, value in values.items() if value is not None}


def add_table_format(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a table."""
    add_pairs(
        parser,
        "--columns",
        "the table's header for each role, such as state=ward,age action=dose reward=outcome; "
        "episode= ignores that column",
        _parse_column,
        "ROLE=HEADER",
    )
    parser.add_argument("--encoding", help="of text files, such as cp1252; default: UTF-8")


def add_data(parser: argparse.ArgumentParser) -> None:
    """Add the source of the data, and a flag for each of the `DataKeywords`."""
    parser.add_argument(
        "data", help="a table (CSV, Parquet, xlsx, ...), or a Minari id or directory"
    )
    add_table_format(parser)
    add_pairs(
        parser,
        "--bins",
        "inner edges of numeric state columns, such as age=40,65",
        _parse_bins,
        "COLUMN=EDGES",
    )
    group = parser.add_argument_group("declarations, where the data do not carry them")
    for kind in ("state", "action"):
        group.add_argument(f"--n-{kind}s", type=int, help=f"no other {kind} exists")
    for kind in ("state", "action", "block"):
        group.add_argument(
            f"--{kind}-names", nargs="+", metavar="NAME", help=f"every {kind}, in order"
        )
    _add_ranges(group)
    group.add_argument(
        "--horizon",
        type=_parse_horizon,
        help="the task's step count; inf declares that truncation is no part of the task",
    )
    group.add_argument("--history-length", type=int, help="observations in a state (default: 1)")
    for flag, description in {
        "--max-odds-ratio": "the most by which an unlogged variable changed an action's odds",
        "--eta": "the abstraction's gap in any one probability",
        "--reward-gap": "the abstraction's gap in mean reward",
        "--l1-gap": "the abstraction's L1 gap over next blocks",
    }.items():
        group.add_argument(flag, type=float, help=description)
    for flag, description in {
        "--baseline": "the baseline policy, as a table; or its one action",
        "--action-mask": "the allowed pairs, as a table",
        "--abstraction": "blocks, as JSON or a table",
        "--rewards": "the mean rewards, as a table",
        "--initial": "the start distribution, as a table",
    }.items():
        group.add_argument(flag, metavar="FILE", help=description)
    for flag, description in {
        "--can-terminate": "episodes can terminate",
        "--on-policy": "the baseline collected the log",
        "--starts-from-initial": "the logged episodes started from --initial",
        "--relabel-rewards": "--rewards differs from the logged rewards on purpose",
        "--assume-markov": "override a failed Markov test",
    }.items():
        group.add_argument(flag, action=argparse.BooleanOptionalAction, help=description)
    group.add_argument(
        "--collection", choices=("independent", "sequential"), help="how the log was collected"
    )


def get_data_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the `DataKeywords` that `add_data`'s arguments give."""
    from bisim_gym.io.keywords import DATA_KEYWORDS

    keywords = {name: getattr(arguments, name) for name in DATA_KEYWORDS}
    return keywords | {
        "columns": dict(arguments.columns) or None,
        "bins": dict(arguments.bins) or None,
    }


def _split_pair(text: str, form: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not of the form {form}. If it is a positional argument, put it first."
        )
    return name, value


def _parse_column(text: str) -> tuple[str, str | list[str] | None]:
    role, header = _split_pair(text, "ROLE=HEADER")
    if "," in header and role in ("state", "next_state", "action"):
        return role, next(csv.reader([header]))  # Double quotes protect a comma within a header.
    return role, header or None


def _parse_bins(text: str) -> tuple[str, list[float]]:
    _split_pair(text, "COLUMN=40,65")
    header, _, edges = text.rpartition("=")  # A header may contain "=".
    try:
        return header, [float(edge) for edge in edges.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form COLUMN=40,65") from None


def _parse_horizon(text: str) -> float:
    if text.isdecimal() or text.lower() in ("inf", "infinity"):
        return int(text) if text.isdecimal() else math.inf
    raise argparse.ArgumentTypeError(f"{text!r} is neither a step count nor inf")
