"""The keywords that take a table: which columns each has, and how its value is opened."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Floats
from bisim_gym._utils.errors import ValidationError
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.layout import TableLayout
from bisim_gym.data.log import Log
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.io.serialization import load_abstraction
from bisim_gym.io.tables.arrays import read_arrays
from bisim_gym.io.tables.augmented import (
    list_augmented_roles,
    read_augmented_arrays,
)
from bisim_gym.io.tables.columns import Column, convert_cells
from bisim_gym.io.tables.composite import combine_columns
from bisim_gym.io.tables.formats import has_table_name, is_table
from bisim_gym.io.tables.table import Table, open_table
from bisim_gym.io.tables.text import unescape_formula
from bisim_gym.io.tables.unused_columns import validate_declaration_columns

# The required and the optional roles of each keyword's table.
ROLES = {
    "policy": (("state", "action"), ("probability",)),
    "baseline": (("state", "action"), ("probability",)),
    "abstraction": (("state", "block"), ()),
    "rewards": (("state", "action", "reward"), ()),
    "initial": (("state", "probability"), ()),
    "action_mask": (("state", "action"), ()),
}


def load_policy(source: Any, data: Episodes | Log, *, encoding: str | None = None) -> Floats:
    """Read a policy from a table, such as `export_policy` writes.

    Args:
        source: A path, a DataFrame or a dict, with the columns state, action and probability.
            A pair without a row has probability 0. Without the last column, each state has one
            row, which gives its action. Probabilities may be rounded, or in percent.
        data: The log whose states and actions the table refers to, by name where it has names.
        encoding: The encoding of a text file. The default is UTF-8.

    Returns:
        The action probabilities of each ground state, shape (S, A).

    Raises:
        DataError: The table is malformed, has an unknown state or action, omits a state, or has
            another column that could change its meaning.
        ValidationError: `source` is not a table, or `data` is not a log.
    """
    if not isinstance(data, Episodes | Log):
        raise ValidationError(f"data must be what load returns, not a {type(data).__name__}.")
    if not is_table(source):
        raise ValidationError(
            "The policy table must be a path, a DataFrame or a dict of columns, not a "
            f"{type(source).__name__}."
        )
    policy: Floats = resolve_tables({"policy": source}, data.schema, encoding)["policy"]
    return policy


def open_declarations(
    declarations: Mapping[str, Any],
    encoding: str | None,
    layout: TableLayout,
    augmented_roles: tuple[str, ...],
) -> dict[str, Any]:
    """Return `declarations` with each table as a `Table`, and a saved abstraction loaded.

    A policy that is one action becomes a `Table` of one row, without a state.
    """
    opened = dict(declarations)
    for name, value in declarations.items():
        is_json = isinstance(value, str | os.PathLike) and Path(value).suffix.lower() == ".json"
        if name == "abstraction" and is_json:
            opened[name] = load_abstraction(value)
        elif name in ("policy", "baseline") and _is_single_action(value):
            opened[name] = _open_single_action(name, value, layout.for_policies)
        elif name in ROLES and is_table(value):
            opened[name] = _open_declaration(name, value, encoding, layout, augmented_roles)
    return opened


def resolve_tables(
    declarations: Mapping[str, Any], schema: DatasetSchema, encoding: str | None = None
) -> dict[str, Any]:
    """Return `declarations` with each table read as an array over `schema`.

    An abstraction's table also gives `block_names`. Other values are passed through.
    """
    roles: tuple[str, ...] = ()
    if augmentation := schema.augmentation:
        roles = list_augmented_roles(augmentation.horizon, augmentation.history_length)
    opened = open_declarations(declarations, encoding, schema.layout, roles)
    return (
        read_augmented_arrays(opened, schema, roles)
        if augmentation
        else read_arrays(opened, schema)
    )


def _open_declaration(
    name: str,
    source: Any,
    encoding: str | None,
    log_layout: TableLayout,
    extra_roles: tuple[str, ...],
) -> Table:
    (required, optional), layout = ROLES[name], log_layout.for_policies
    kinds = [kind for kind in ("state", "action") if kind in required]
    mapping: dict[str, tuple[str, ...]] = {kind: layout.get_columns(kind).headers for kind in kinds}
    table = open_table(
        source,
        [role for role in required if mapping.get(role, True)],
        (*optional, *extra_roles),
        {kind: headers for kind, headers in mapping.items() if headers not in ((), (kind,))},
        name=f"The {name} table",
        encoding=encoding,
        substitutes={
            kind: header for kind in kinds for header in log_layout.get_columns(kind).headers[:1]
        },
    )
    if name != "abstraction":
        validate_declaration_columns(name, table)
    if name in ("policy", "baseline") and table.source.delimiter:
        roles = [role for role in (*kinds, "history") if role in table]
        parts = {role: list(map(_unescape_column, table.get_parts(role))) for role in roles}
        table = replace(table, parts={**table.parts, **parts})
        table = table.replace_columns({role: parts[role][0] for role in roles})
    return combine_columns(table, layout, kinds)


def _is_single_action(value: object) -> bool:
    """An action is a number, a name that is no table's path, or a dict of such by column."""
    if isinstance(value, Mapping):
        return bool(value) and all(map(np.isscalar, value.values()))
    return not has_table_name(Path(value)) if isinstance(value, str) else np.isscalar(value)


def _open_single_action(name: str, value: Any, layout: TableLayout) -> Table:
    headers = layout.action.headers
    cells = value if isinstance(value, Mapping) else {headers[0]: value}
    if len(cells) != len(headers):
        raise ValidationError(
            f"{name} is {value!r}, but one action is a dict with a value for each of {headers}. "
            "For one action in each state, pass a table such as {'state': [...], 'action': [...]}."
        )
    columns = {header: [cell] for header, cell in cells.items()}
    table = open_table(columns, ["action"], mapping={"action": headers}, name=name)
    return combine_columns(table, layout, ["action"])


def _unescape_column(column: Column) -> Column:
    texts, codes = column.categories
    if (names := list(map(unescape_formula, texts))) == texts:
        return column
    return replace(column, cells=convert_cells(column.header, names).take(codes))
