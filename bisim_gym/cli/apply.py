"""Draw a saved decision's action for each row of a table."""

import argparse

import bisim_gym as bg
from bisim_gym.cli.arguments import add_outputs, add_table_format
from bisim_gym.cli.output import Output
from bisim_gym.cli.paths import validate_output_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("decision", help="a file written by improve --save")
    parser.add_argument("data", help="a table with the log's state columns")
    add_table_format(parser)
    parser.add_argument(
        "--keep", nargs="+", default=[], metavar="COLUMN", help="copy these columns to the output"
    )
    parser.add_argument("--seed", type=int, help="seeds a stochastic policy; default: random")
    parser.add_argument("--output", required=True, metavar="FILE", help="a CSV or Parquet file")
    add_outputs(parser)


def run(arguments: argparse.Namespace) -> Output:
    from bisim_gym.io.exports import write_table

    validate_output_paths(arguments)
    actions = bg.apply_policy(
        bg.load_decision(arguments.decision),
        arguments.data,
        columns=dict(arguments.columns),
        keep=arguments.keep,
        seed=arguments.seed,
        encoding=arguments.encoding,
    )
    write_table(
        {header: actions[header] for header in actions.columns},
        arguments.output,
        overwrite=arguments.overwrite,
    )
    row_count, fallback_count = len(actions), int(actions["fallback"].sum())
    text = (
        f"Wrote the actions of {row_count:,} rows to {arguments.output}. "
        f"Rows that took the fallback: {fallback_count:,}"
    )
    return Output(text, {"row_count": row_count, "fallback_count": fallback_count})
