"""The problems and methods of a sweep as labeled configurations, one for each point of a grid."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from bisim_gym._utils.errors import ValidationError
from bisim_gym.experiments.digests import compute_digest

type Scalar = str | int | float | None
type Options = Mapping[str, object]

AXIS_TYPES = (list, range, dict)  # An option of these types lists its values; a dict names them.
MAX_GRID_POINTS = 10**6
LABEL_DIGEST_LENGTH = 8


@dataclass(frozen=True, eq=False)
class Configuration:
    """A problem or a method, with one value for each option.

    Attributes:
        name: The label without the options.
        target: The id, model or function that the options apply to.
        options: The values, sorted by name.
        option_labels: Each value as it appears in the label and in its column.
        grid_options: The options that were given as grid axes.
    """

    name: str
    target: Any
    options: Mapping[str, Any]
    option_labels: Mapping[str, Scalar]
    grid_options: tuple[str, ...]

    @property
    def label(self) -> str:
        """Such as "spibb(n_wedge=7)"."""
        return self.format_label()

    @property
    def has_literal_options(self) -> bool:
        """Whether the label shows every option's value in full."""
        return all(
            isinstance(value, str | int | float | None) and value == self.option_labels[name]
            for name, value in self.options.items()
        )

    def format_label(self, omitted_options: Container[str] = ()) -> str:
        """Return the name, followed by the options that are not in `omitted_options`."""
        shown = (f"{k}={v}" for k, v in self.option_labels.items() if k not in omitted_options)
        return f"{self.name}({options})" if (options := ", ".join(shown)) else self.name


def split_spec(spec: object) -> tuple[Any, Options]:
    """Return the target and the options of `spec`, which is a target or a pair of both."""
    target, options = spec if isinstance(spec, tuple) and len(spec) == 2 else (spec, {})
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise ValidationError(
            f"{spec!r} must be a pair (name, dict of options). Pass several entries as a list."
        )
    return target, options


def count_grid_points(options: Options) -> int:
    """Return the size of the grid of `options`, without listing it."""
    n_points = 1
    for key, values in options.items():
        if isinstance(values, AXIS_TYPES):
            # The length of a whole range may overflow.
            n_points *= len(values[: MAX_GRID_POINTS + 1] if isinstance(values, range) else values)
            if not 0 < n_points <= MAX_GRID_POINTS:
                raise ValidationError(
                    f"The option {key} gives its grid {'too many' if n_points else 'no'} points. "
                    f"A grid must have from 1 to {MAX_GRID_POINTS:,}."
                )
    return n_points


def expand_grid(name: str, target: object, options: Options) -> list[Configuration]:
    """Return a configuration for each combination of the values of `options`."""
    axes = {key: _list_labeled_values(options[key]) for key in sorted(options)}
    grid_options = tuple(key for key in axes if isinstance(options[key], AXIS_TYPES))
    return [
        Configuration(
            name,
            target,
            {key: value for key, (_, value) in zip(axes, point, strict=True)},
            {key: label for key, (label, _) in zip(axes, point, strict=True)},
            grid_options,
        )
        for point in product(*axes.values())
    ]


def format_value(value: object) -> Scalar:
    """Return a scalar as it is, a function's name, or else the type and a short digest."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, partial):
        arguments = [str(format_value(argument)) for argument in value.args]
        arguments += [f"{key}={format_value(item)}" for key, item in value.keywords.items()]
        return f"{format_value(value.func)}({', '.join(arguments)})"
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    if isinstance(value, tuple | list) and len(value) == 2 and all(map(np.isscalar, value)):
        return str(tuple(value))
    return f"{type(value).__name__}-{compute_digest(value)[:LABEL_DIGEST_LENGTH]}"


def evaluate_option[T](value: T | Callable[..., T], *arguments: object) -> Any:
    """Return `value(*arguments)` if `value` is a function, and else `value`."""
    return value(*arguments) if callable(value) else value


def _list_labeled_values(values: object) -> list[tuple[Scalar, Any]]:
    if not isinstance(values, AXIS_TYPES):
        values = [values]
    if isinstance(values, dict):
        return [(str(label), _convert_scalar(value)) for label, value in values.items()]
    return [(format_value(value), value) for value in map(_convert_scalar, values)]


def _convert_scalar(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value
