"""Encoders for states, actions and blocks, which tables give as indices or as labels."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Bools, Ints
from bisim_gym._utils.errors import DataError, ValidationError, warn_caller
from bisim_gym._utils.validation import validate_integer
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.schema import MAX_PAIRS
from bisim_gym.io.tables.columns import NUMBER_PATTERNS, Column
from bisim_gym.io.tables.text import (
    canonicalize_text,
    compute_sort_key,
    normalize_label,
    normalize_number,
)

type Kind = Literal["state", "action", "block"]

MISSING_NAMES = frozenset({"", "nan", "#n/a", "<na>"})
MISSING_NUMBERS = MISSING_NAMES | {"na", "n/a", "null", "none", "inf", "-inf", "?", "-", "\\n"}
# (factor, margin): n distinct integers are indices if all are below factor · n + margin.
# A short log misses many states, but few actions.
DENSITY_LIMITS = {"state": (10, 16), "action": (2, 2), "block": (1, 0)}
MAX_RARE_FRACTIONS = 100  # More non-integers that occur once each indicate a continuous variable.


def build_encoder(
    kind: Kind,
    columns: Sequence[Column],
    *,
    size: int | None = None,
    names: Sequence[object] | None = None,
    array_size: int = 0,
) -> SpaceEncoder:
    """Return the encoder of the declared members, or else of those in `columns`.

    Args:
        kind: What the columns hold.
        columns: Every column that mentions a member.
        size: The declared member count. It closes the space, as `names` does.
        names: The declared members, in order.
        array_size: The length of the longest array that is declared over this space.
    """
    if size is not None:
        size = validate_integer(f"n_{kind}s", size, minimum=1, maximum=MAX_PAIRS)
    if names is not None:
        labels = _validate_names(kind, names)
    elif _holds_numbers(columns) and (count := size or _count_indices(kind, columns, array_size)):
        return SpaceEncoder((count,), is_closed=size is not None)
    else:
        labels = collect_labels(kind, columns)
    if size not in (None, len(labels)):
        raise DataError(
            f"n_{kind}s is {size:,}, but there are {len(labels):,} {kind} names, such as "
            f"{labels[-1]!r}. List every {kind} in {kind}_names, or correct that name."
        )
    return SpaceEncoder(
        (len(labels),),
        names=labels,
        is_closed=size is not None or names is not None,
        has_declared_order=names is not None,
    )


def encode_column(kind: Kind, encoder: SpaceEncoder, column: Column) -> Ints:
    """Return the index of each row's member, as a new array."""
    if encoder.names is None:
        return _parse_indices(kind, column, encoder.size)
    numbers = (normalize_number(canonicalize_text(name)) for name in encoder.names)
    if encoder.has_declared_order and _holds_numbers([column]) and not any(numbers):
        return _parse_indices(kind, column, encoder.size)
    indices = find_indices(encoder.names, column)
    rule = f"which is not among the {encoder.size:,} known {kind}s. Add it to {kind}_names"
    column.validate_rows(indices >= 0, rule)
    return indices


def find_indices(names: Sequence[str], column: Column) -> Ints:
    """Return the index in `names` of each cell, or −1. Warn if such a cell resembles a name."""
    by_name = {canonicalize_text(name): index for index, name in enumerate(names)}
    texts, codes = column.categories
    indices = [by_name.get(text, -1) for text in texts]
    if -1 in indices:
        by_number = {n: index for name, index in by_name.items() if (n := normalize_number(name))}
        indices = [by_name.get(text, by_number.get(normalize_number(text), -1)) for text in texts]
    if unknown := [text for text, index in zip(texts, indices, strict=True) if index < 0]:
        spellings = {normalize_label(name): name for name in names}
        if text := next((text for text in unknown if normalize_label(text) in spellings), None):
            warn_caller(
                f"{_describe_first_use([column], text)} and {spellings[normalize_label(text)]!a} "
                "look alike, but only the second is known. Write them alike if they are one."
            )
    return np.array(indices, np.int32).take(codes)


def collect_labels(kind: Kind, columns: Sequence[Column]) -> tuple[str, ...]:
    """Return the sorted labels in `columns`. Reject missing values, and a continuous column."""
    return (_collect_numbers if _holds_numbers(columns) else _collect_names)(kind, columns)


def encode_identifiers(column: Column) -> NDArray[Any]:
    """Return an array whose entries are equal exactly where the rows hold the same identifier."""
    if not column.is_text:
        column.validate_rows(~column.is_missing)
        return np.asarray(column.cells)
    texts, codes = column.categories
    if all(map(str.isdecimal, texts)):
        return codes
    holds_numbers = _holds_numbers([column])
    _validate_present(column, MISSING_NUMBERS if holds_numbers else MISSING_NAMES)
    if holds_numbers and any("." in text for text in texts):
        return np.unique(list(map(normalize_number, texts)), return_inverse=True)[1][codes]
    return codes


def warn_of_similar_names(
    noun: str, columns: Sequence[Column], names: Sequence[str], remedy: str
) -> None:
    """Warn if two of the distinct `names` in `columns` are equal after `normalize_label`."""
    keys = normalize_label("\0".join(names)).split("\0")
    if (variant_count := len(keys) - len(set(keys))) == 0:
        return
    repeated = Counter(keys).most_common(1)[0][0]
    similar = (name for name, key in zip(names, keys, strict=True) if key == repeated)
    first, second = (_describe_first_use(columns, name) for name in islice(similar, 2))
    warn_caller(
        f"{first} and {second} look alike, and are read as two {noun}. Spelling variants account "
        f"for {variant_count:,} of {len(names):,} values. Write them alike if they are one, or "
        f"{remedy} if they differ."
    )


def _holds_numbers(columns: Sequence[Column]) -> bool:
    """Return whether there are numbers, and besides them only markers of missing values."""
    has_number = False
    for column in columns:
        is_name = np.isnan(column.label_values) if column.is_text else np.zeros(1, bool)
        names = (column.categories.texts[code] for code in np.flatnonzero(is_name))
        if any(name.lower() not in MISSING_NUMBERS for name in names):
            return False
        has_number |= not is_name.all()
    return has_number


def _is_index(values: NDArray[Any], size: int) -> Bools:
    if values.dtype.kind != "f":
        return (values >= 0) & (values < size)
    values = values.astype(np.float64, copy=False)
    is_index: Bools = (values >= 0) & (values < size) & (values == np.floor(values))
    return is_index


def _count_indices(kind: Kind, columns: Sequence[Column], array_size: int) -> int | None:
    """Return the size of the space if the numbers in `columns` are indices, and None if labels."""
    factor, margin = DENSITY_LIMITS[kind]
    arrays = [column.label_values for column in columns]
    limit = max(array_size, factor * sum(map(len, arrays)) + margin)
    if not all(_is_index(values, limit).all() for values in arrays):
        return None
    size = 1 + max(int(values.max(initial=0)) for values in arrays)
    if size <= max(array_size, margin):
        return max(size, array_size)
    occurs = np.zeros(size, bool)
    for values in arrays:
        occurs[values.astype(np.intp, copy=False)] = True
    return size if size <= factor * occurs.sum() + margin else None


def _parse_indices(kind: Kind, column: Column, size: int) -> Ints:
    values = column.label_values
    if not (is_index := _is_index(values, size)).all():
        column.validate_rows(
            column.expand_to_rows(is_index),
            f"but {kind}s are integers from 0 to {size - 1:,}. If such values are labels, load "
            f"the log with all of them in {kind}_names",
        )
    return column.expand_to_rows(values.astype(np.int32))


def _validate_names(kind: Kind, names: Sequence[object]) -> tuple[str, ...]:
    if isinstance(names, str | bytes | set) or not np.iterable(names):
        raise ValidationError(f"{kind}_names must be a list of names in order, not {names!r}.")
    texts = tuple(map(str, names))
    counts = Counter(map(canonicalize_text, texts))
    if not texts or "" in counts:
        raise ValidationError(f"{kind}_names is empty, or holds an empty name.")
    if len(counts) < len(texts):
        raise ValidationError(f"{kind}_names holds {counts.most_common(1)[0][0]!r} more than once.")
    return texts


def _collect_numbers(kind: Kind, columns: Sequence[Column]) -> tuple[str, ...]:
    """Return the numbers in `columns` as labels, in ascending order."""
    for column in columns:
        is_finite = column.expand_to_rows(np.isfinite(column.label_values))
        column.validate_rows(is_finite, f"but the other {kind}s are finite numbers")
    texts, codes = columns[0].categories
    is_rare = np.array(["." in normalize_number(t) for t in texts], bool) & (np.bincount(codes) < 2)
    if kind != "block" and is_rare.sum() > max(MAX_RARE_FRACTIONS, len(texts) / 2):
        columns[0].validate_rows(
            ~is_rare[codes],
            f"one of {is_rare.sum():,} non-integers that occur once each, but {kind}s must be "
            f"discrete. Bin the column with bins=, or list its values in {kind}_names",
        )
    labels = {normalize_number(text) for column in columns for text in column.categories.texts}
    return tuple(sorted(labels, key=lambda label: (float(label), label)))


def _collect_names(kind: Kind, columns: Sequence[Column]) -> tuple[str, ...]:
    """Return the names in `columns`, in the first one's order, or by `compute_sort_key`."""
    for column in columns:
        _validate_present(column, MISSING_NAMES, f". If it is a name, list it in {kind}_names")
    names = sorted({text for column in columns for text in column.categories.texts})
    words = list(islice((name for name in names if not re.match(NUMBER_PATTERNS["."], name)), 2))
    if len(words) == 1 < len(names) and kind != "block":
        _reject_single_word(kind, columns, words[0])
    warn_of_similar_names(f"{kind}s", columns, names, f"list every {kind} in {kind}_names")
    return tuple(sorted(names, key=columns[0].sort_key or compute_sort_key))


def _reject_single_word(kind: Kind, columns: Sequence[Column], word: str) -> None:
    """One cell of text among numbers is a typo, and must not turn them all into names."""
    cells = []
    for column in columns:
        texts, codes = column.categories
        if word in texts:
            cells += [(column, int(row)) for row in np.flatnonzero(codes == texts.index(word))[:2]]
    if len(cells) == 1:
        column, row = cells[0]
        rule = f"but all other {kind}s are numbers. If they are names, list them in {kind}_names"
        raise column.build_error(row, rule)


def _describe_first_use(columns: Sequence[Column], name: str) -> str:
    """Return `name`, with the first cell of `columns` that holds it."""
    column = next(column for column in columns if name in column.categories.texts)
    texts, codes = column.categories
    row = int((codes == texts.index(name)).argmax())
    return f"{name[:80]!a} ({column.describe_row(row)}, {column.header[:80]})"


def _validate_present(column: Column, markers: frozenset[str], hint: str = "") -> None:
    """Reject the `markers` of missing values, and NUL characters."""
    texts, codes = column.categories
    if not markers.isdisjoint(map(str.lower, texts)):
        is_present = np.array([text.lower() not in markers for text in texts])
        column.validate_rows(is_present[codes], f"which marks a missing value{hint}")
    if "\0" in "".join(texts):
        has_nul = np.array(["\0" in text for text in texts])
        column.validate_rows(~has_nul[codes], "which contains a NUL character. Remove it")
