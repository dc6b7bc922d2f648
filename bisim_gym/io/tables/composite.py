"""States and actions that several columns, or binned ones, make together."""

import operator
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.grouping import index_distinct_rows
from bisim_gym._utils.validation import validate_finite_array
from bisim_gym.data.layout import ColumnLayout, TableLayout
from bisim_gym.io.tables.columns import Categories, Column
from bisim_gym.io.tables.labels import Kind, collect_labels, find_indices
from bisim_gym.io.tables.source import normalize_header
from bisim_gym.io.tables.table import COMPOSITE_ROLES, ColumnMapping, Table, list_headers
from bisim_gym.io.tables.text import compute_sort_key, normalize_number

BOOLEANS = {"false": "0", "true": "1"}  # A DataFrame's booleans are read as these numbers.


class CombinedColumn(Column):
    """A column whose `cells` are `Categories`, so that each long name is stored once."""

    def __len__(self) -> int:
        return len(self.cells.codes)

    @cached_property
    def categories(self) -> Categories:
        return Categories(*self.cells).merge_equivalents()

    @cached_property
    def is_missing(self) -> Bools:
        return self.expand_to_rows(np.array([not text for text in self.categories.texts]))

    def take_rows(self, rows: Ints) -> Column:
        used, codes = np.unique(self.cells.codes[rows], return_inverse=True)
        cells = Categories([self.cells.texts[code] for code in used], codes)
        return replace(self, cells=cells, describe_row=lambda row: self.describe_row(rows[row]))

    def get_text(self, row: int) -> str:
        return str(self.cells.texts[self.cells.codes[row]])


def build_layout(table: Table, mapping: ColumnMapping, bins: Any) -> TableLayout:
    """Return the layout that `columns=` and `bins=` declare for a log's `table`."""
    headers = {
        role: list_headers(mapping.get(role) or role) if table.get_parts(role) else []
        for role in COMPOSITE_ROLES
    }
    if len(headers["next_state"]) not in (0, len(headers["state"])):
        raise ValidationError(
            f"columns= has {len(headers['state'])} state columns, but next_state has "
            f"{headers['next_state']}. List one for each, in the same order."
        )
    if not isinstance(bins := {} if bins is None else bins, Mapping):
        raise ValidationError(
            f"bins must map state columns to inner edges, such as {{'age': [40, 65]}}, "
            f"not be {bins!r}."
        )
    edges = dict.fromkeys(map(normalize_header, headers["state"]), tuple[float, ...]())
    for header, value in bins.items():
        if (key := normalize_header(str(header))) not in edges:
            raise ValidationError(
                f"bins has the key {header!r}, but the state columns are {headers['state']}. "
                f"Add it with columns={{'state': [..., {header!r}]}}."
            )
        array = np.atleast_1d(validate_finite_array(f"bins[{header!r}]", value))
        if array.ndim != 1 or not array.size or (np.diff(array) <= 0).any() or np.ndim(value) == 0:
            raise ValidationError(
                f"bins[{header!r}] is {reprlib.repr(value)}, but must be a list of increasing "
                "inner edges."
            )
        edges[key] = tuple(array.tolist())
    state_edges = tuple(edges[normalize_header(header)] for header in headers["state"])
    return TableLayout(
        ColumnLayout(tuple(headers["state"]), state_edges),
        ColumnLayout(tuple(headers["action"]), ((),) * len(headers["action"])),
    )


def combine_columns(
    table: Table, layout: TableLayout, roles: Sequence[str] = COMPOSITE_ROLES
) -> Table:
    """Return `table` with one column of member names for each of `roles` that is composite."""
    combined = {
        role: _combine_parts(table, role, layout.get_columns(role))
        for role in roles
        if layout.get_columns(role).is_composite and (role == "state" or table.get_parts(role))
    }
    return table.replace_columns(combined)


def validate_parts(table: Table, kind: Kind, layout: ColumnLayout) -> None:
    """Apply the rules for labels to each unbinned column of a composite state or action."""
    for index, edges in enumerate(layout.edges):
        if layout.is_composite and not edges:
            roles = (role for role in (kind, f"next_{kind}") if role in table)
            parts = [table.get_parts(role)[index] for role in roles]
            collect_labels(kind, [part.select_rows(~part.is_missing) for part in parts])


def read_raw_values(table: Table, layout: ColumnLayout) -> Floats:
    """Return the binned state columns before binning, shape (rows, binned columns)."""
    parts = zip(table.get_parts("state"), layout.edges, strict=True)
    return np.column_stack([part.parse_numbers() for part, edges in parts if edges])


def _combine_parts(table: Table, role: str, layout: ColumnLayout) -> Column:
    parts, reference = table.get_parts(role), next(iter(table.columns.values()))
    is_absent = np.all([part.is_missing for part in parts], axis=0)
    for part in parts:  # A closing row has no action at all.
        part.validate_rows(~part.is_missing | (is_absent & (role == "action")))
    categories = [
        _bin_column(part, layout, index) if layout.edges[index] else _normalize_column(part)
        for index, part in enumerate(parts)
    ]
    rows, codes = index_distinct_rows(
        [codes for _, codes in categories] or [np.zeros(len(reference), np.int64)]
    )
    values = [np.array(texts, object)[codes[rows]] for texts, codes in categories]
    names = [layout.format_name(member) for member in zip(*values, strict=True)]
    if not parts:
        names = [layout.format_name([])]
    elif is_absent.any():
        names[codes[is_absent.argmax()]] = ""
    header = ", ".join(part.header for part in parts) or repr(role)
    value_keys = [cache(partial(_compute_value_key, part.sort_key)) for part in parts]
    return CombinedColumn(
        header,
        Categories(names, codes),
        reference.describe_row,
        sort_key=lambda name: [
            *map(operator.call, value_keys, layout.parse_name(name), strict=True)
        ],
    )


def _normalize_column(column: Column) -> Categories:
    """Spell numbers and booleans alike in every file format."""
    texts, codes = column.categories
    return Categories([normalize_number(t) or BOOLEANS.get(t.lower(), t) for t in texts], codes)


def _bin_column(column: Column, layout: ColumnLayout, index: int) -> Categories:
    """A cell is a number, or the name of a bin, as in an exported policy."""
    names = layout.list_bin_names(index)
    if column.get_text(0).startswith("["):
        bins = find_indices(names, column)
        column.validate_rows(bins >= 0, f"but must be one of the bins {reprlib.repr(names)}")
        return Categories(names, bins)
    values, edges = column.parse_numbers(), np.array(layout.edges[index])
    if not column.is_text and column.cells.dtype.kind == "f":
        edges = edges.astype(column.cells.dtype)  # float32(0.7) is below 0.7, but means 0.7.
    return Categories(names, np.searchsorted(edges, values, side="right"))


def _compute_value_key(category_key: Callable[[str], Any] | None, value: str) -> Any:
    """Return the sort key of one column's `value`: by its ordered category, or as a label."""
    if category_key:
        return category_key(value)
    return (float(value), "") if normalize_number(value) else compute_sort_key(value)
