"""The entry point: parses arguments, runs one command, and prints its result or its error."""

import argparse
import importlib
import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from bisim_gym import __version__
from bisim_gym.cli.output import Output, escape_control_characters, format_flag_hint

# Each is a module of this package with `add_arguments(parser)` and `run(arguments) -> Output`.
# Public names load on first use, and `run` imports the rest, so --help loads no heavy dependency.
COMMANDS = (
    "demo",
    "record",
    "suite",
    "inspect",
    "check",
    "improve",
    "report",
    "evaluate",
    "compare",
    "plan",
    "apply",
    "abstract",
    "sweep",
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run `bisim-gym`. The exit status is 0 for a result, 2 for an error, 130 for Ctrl-C."""
    arguments = argparse.Namespace(traceback=False)
    try:
        try:
            arguments = build_parser().parse_args(argv)
        finally:
            _write_stdout("")  # Flushes --help and --version, which raise SystemExit.
        output: Output = arguments.run(arguments)
        if arguments.json:
            _write_stdout(json.dumps(output.data, allow_nan=False) + "\n")
        else:
            _write_stdout(escape_control_characters(output.text) + "\n")
            _write_flag_hint(output.text, arguments)
    except (KeyboardInterrupt, Exception) as error:
        if _is_interrupt(error):
            print("bisim-gym: interrupted.", file=sys.stderr)
            return 130
        if arguments.traceback:
            raise
        message = escape_control_characters(str(error) or type(error).__name__)
        print(f"bisim-gym: error: {message}", file=sys.stderr)
        _write_flag_hint(message, arguments)
        return 2
    return 0


def _write_stdout(text: str) -> None:
    """Write and flush `text`. A pipe that its reader closed, as `head` does, is no error."""
    try:
        print(text, end="", flush=True)
    except OSError as error:
        with open(os.devnull, "w") as null:  # Python would retry the flush at exit.
            os.dup2(null.fileno(), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise OSError(f"Cannot write to standard output: {error}") from error


def _write_flag_hint(text: str, arguments: argparse.Namespace) -> None:
    if hint := format_flag_hint(text, vars(arguments)):
        print(f"bisim-gym: {hint}", file=sys.stderr)


def _is_interrupt(error: BaseException | None) -> bool:
    """Return whether Ctrl-C caused `error`. Numba and h5py wrap it in errors of their own."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__context__)
    )


class _Parser(argparse.ArgumentParser):
    """A parser whose errors omit the usage, which takes up to 30 lines."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\nRun {self.prog} --help for the usage.\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command. The manual generates its reference from it."""
    parser = _Parser(
        prog="bisim-gym",
        description="State abstraction and safe offline reinforcement learning.",
        suggest_on_error=True,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"bisim_gym.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.add_argument(
            "--traceback", action="store_true", help="show the traceback of an error"
        )
        command.set_defaults(run=module.run)
    return parser
