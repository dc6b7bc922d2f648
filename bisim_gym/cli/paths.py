"""Validation of a command's output paths, before it starts its work."""

import argparse
from collections.abc import Container

from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.files import is_same_file, require_writable

POSITIONAL_INPUTS = ("data", "decision")
INPUTS = (
    *POSITIONAL_INPUTS,
    *("policy", "baseline", "action_mask", "abstraction", "rewards", "initial", "journal"),
)
OUTPUTS = ("save", "export", "report", "output", "plot")
SUFFIXES = {"export": (".csv", ".parquet"), "report": (".html", ".htm")}


def validate_output_paths(arguments: argparse.Namespace, replaceable: Container[str] = ()) -> None:
    """Raise an error unless each output is writable, and is no other output and no input.

    `--export` may replace the inputs whose names are in `replaceable`.
    """
    paths = {name: path for name in (*OUTPUTS, *INPUTS) if (path := vars(arguments).get(name))}
    for name in filter(paths.__contains__, OUTPUTS):
        path = paths[name]
        for other_name, other_path in paths.items():
            is_exempt = other_name == name or (name == "export" and other_name in replaceable)
            if not is_exempt and is_same_file(path, other_path):
                prefix = "" if other_name in POSITIONAL_INPUTS else "--"
                raise ValidationError(
                    f"--{name} {path} and {prefix}{other_name.replace('_', '-')} {other_path} are "
                    f"the same file. Choose another path for --{name}."
                )
        require_writable(path, overwrite=arguments.overwrite)
        if name in SUFFIXES and not path.lower().endswith(SUFFIXES[name]):
            raise ValidationError(f"--{name} {path} must end in {' or '.join(SUFFIXES[name])}.")
        if name == "plot":
            from bisim_gym.experiments.figures import resolve_image_format

            resolve_image_format(path)
