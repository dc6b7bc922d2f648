"""Argument validation. Each error names the parameter, the value and the rule."""

import difflib
import importlib
import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.errors import ValidationError

ROW_SUM_TOLERANCE = 1e-5  # Admits float32 rows, which are then renormalized.


def validate_integer(
    name: str, value: object, *, minimum: int = 0, maximum: float = math.inf
) -> int:
    """Return `value` as an int within the given limits."""
    if (
        isinstance(value, Integral)
        and not isinstance(value, bool)
        and minimum <= int(value) <= maximum
    ):
        return int(value)
    limits = (
        f"of at least {minimum:,}"
        if maximum == math.inf
        else f"from {minimum:,} to {int(maximum):,}"
    )
    raise ValidationError(f"{name} must be an integer {limits}, not {value!r}.")


def validate_number(
    name: str, value: object, low: float = 0, high: float = math.inf, *, brackets: str = "[]"
) -> float:
    """Return `value` as a finite float in the interval with those `brackets`."""
    if isinstance(value, Real) and math.isfinite(result := float(value)):
        above = result >= low if brackets[0] == "[" else result > low
        below = result <= high if brackets[1] == "]" else result < high
        if above and below:
            return result
    interval = f"{brackets[0]}{low:g}, {high:g}{')' if high == math.inf else brackets[1]}"
    raise ValidationError(f"{name} must be a finite number in {interval}, not {value!r}.")


def validate_range(name: str, value: ArrayLike) -> tuple[float, float]:
    """Return `value` as a pair (low, high)."""
    limits = validate_finite_array(name, value)
    if limits.shape != (2,) or limits[0] > limits[1]:
        raise ValidationError(f"{name} must be a pair (low, high) with low ≤ high, not {value!r}.")
    return float(limits[0]), float(limits[1])


def validate_choice(
    name: str, value: str, choices: Collection[str], *, suggestion: str | None = None
) -> str:
    """Return `value`, if it is among `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    matches = difflib.get_close_matches(str(value), choices, n=1)
    suggestion = suggestion or next(map(repr, matches), None)
    hint = f" Did you mean {suggestion}?" if suggestion else ""
    raise ValidationError(f"{name} {value!r} is unknown.{hint} Choose from: {', '.join(choices)}.")


def require_type(name: str, value: object, expected: type, hint: str) -> None:
    """Raise a `ValidationError` that ends with `hint` unless `value` is an `expected`."""
    if not isinstance(value, expected):
        article = "an" if expected.__name__[0] in "AEIOU" else "a"
        raise ValidationError(
            f"{name} must be {article} {expected.__name__}, not a {type(value).__name__}. {hint}"
        )


def validate_float_array(
    name: str, value: ArrayLike, shape: tuple[int, ...] | None = None
) -> Floats:
    """Return `value` as a new float array."""
    try:
        if getattr(getattr(value, "dtype", None), "kind", "") == "c":
            raise TypeError("it is complex.")  # NumPy would drop the imaginary parts.
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        cause = str(error)
        if hasattr(value, "policy") and not hasattr(value, "__array__"):
            cause = f"pass the attribute policy of this {type(value).__name__}."
        elif callable(value):
            cause = "it is a function. tabulate_agent turns an agent into a policy."
        raise ValidationError(f"{name} must be a rectangular array of numbers: {cause}") from None
    if shape is not None and array.shape != shape:
        raise ValidationError(f"{name} has shape {array.shape}, but must have shape {shape}.")
    return array


def validate_finite_array(
    name: str, value: ArrayLike, shape: tuple[int, ...] | None = None
) -> Floats:
    """Return `value` as a new float array without NaN or infinities."""
    array = validate_float_array(name, value, shape)
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0]
        raise ValidationError(
            f"{name}{index.tolist() or ''} is {array[tuple(index)]}. Every entry must be finite, "
            "and not NaN or missing."
        )
    return array


def validate_indices(name: str, value: ArrayLike, size: int = 2**31 - 1) -> Ints:
    """Return `value` as a new 1-D array of integers in [0, size)."""
    array = np.asarray(value)
    if array.ndim != 1:
        raise ValidationError(f"{name} must be one-dimensional, but has shape {array.shape}.")
    if array.dtype.kind not in "iu":
        array = validate_finite_array(name, array)
    if array.size and (array.dtype.kind == "f" or array.min() < 0 or array.max() >= size):
        invalid = np.flatnonzero((array < 0) | (array >= size) | (array % 1 != 0))
        if invalid.size:
            raise ValidationError(
                f"{name}[{invalid[0]}] is {array[invalid[0]]}, but must be an integer "
                f"from 0 to {size - 1:,}."
            )
    return array.astype(np.int32)


def validate_distributions(
    name: str, value: ArrayLike, shape: tuple[int, ...] | None = None
) -> Floats:
    """Return `value` as a new array whose last axis holds probabilities that sum to 1."""
    array = validate_finite_array(name, value, shape)
    if (array < 0).any():
        index = np.argwhere(array < 0)[0]
        raise ValidationError(
            f"{name}{index.tolist()} is {array[tuple(index)]}. A probability cannot be negative."
        )
    sums = np.einsum("...a->...", np.atleast_2d(array))  # Faster than `sum` on short rows.
    error = np.abs(sums - 1)
    if error.max(initial=0) > ROW_SUM_TOLERANCE:
        row = int(error.argmax())
        subject = f"Row {row} of {name}" if array.ndim > 1 else name
        hint = " Give a terminal state any row that does." * (array.ndim > 1 and not sums.flat[row])
        raise ValidationError(
            f"{subject} sums to {sums.flat[row]:.6g}. Probabilities must sum to 1.{hint}"
        )
    # Rows that sum to 1 up to rounding are unchanged, so that validation is idempotent.
    if (is_inexact := error > 1e-14).any():
        array /= np.where(is_inexact, sums, 1).reshape(*array.shape[:-1], 1)
    return array


def require_memory(operation: str, n_bytes: float, hint: str) -> None:
    """Raise `MemoryError` if `operation` needs more additional memory than the process can get."""
    if n_bytes > (available := _get_available_memory()):
        raise MemoryError(
            f"{operation} would need {'over ' if n_bytes > 1e30 else ''}"
            f"{min(n_bytes, 1e30) / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB are available. {hint}"
        )


def _get_available_memory() -> float:
    """Return the physical memory or, if less, the unused part of RLIMIT_AS, in bytes."""
    if not hasattr(os, "sysconf"):  # Windows reports neither.
        return math.inf
    import resource

    page_size = os.sysconf("SC_PAGE_SIZE")
    physical = page_size * os.sysconf("SC_PHYS_PAGES")
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return physical
    statm = Path("/proc/self/statm")  # Linux only. Its first field is the mapped page count.
    mapped = page_size * int(statm.read_text().split()[0]) if statm.exists() else 0
    return min(physical, max(limit - mapped, 0))


def import_optional(module: str, extra: str) -> Any:
    """Import `module`, or raise an error that names the `extra` that installs it."""
    try:
        imported: ModuleType = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which comes with the extra {extra!r}. In a clone of "
            f'bisim_gym, run: pip install ".[{extra}]"'
        ) from error
    return imported
