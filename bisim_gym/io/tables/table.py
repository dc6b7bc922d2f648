"""The columns of a table, matched to their roles: state, action, reward and so on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bisim_gym._utils.errors import DataError, ValidationError
from bisim_gym._utils.validation import validate_choice
from bisim_gym.io.tables.columns import Column, convert_cells, get_category_order
from bisim_gym.io.tables.formats import open_source
from bisim_gym.io.tables.source import TableSource, normalize_header

MAX_LISTED_HEADERS = 12
COMPOSITE_ROLES = ("state", "next_state", "action")  # Each may have several columns.

type ColumnMapping = Mapping[str, str | Sequence[str] | None]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length, at least 1, by role.

    Attributes:
        source: Where the columns were read.
        columns: The column of each role that was found.
        parts: The source's own columns for each role, of which a composite role has several.
        unused_headers: The header of each column without a role, by its index in `source`.
    """

    source: TableSource
    columns: Mapping[str, Column]
    parts: Mapping[str, Sequence[Column]]
    unused_headers: Mapping[int, str]

    def __getitem__(self, role: str) -> Column:
        return self.columns[role]

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    @property
    def name(self) -> str:
        return self.source.name

    def replace_columns(self, columns: Mapping[str, Column]) -> Table:
        """Return this table with the `columns` of some roles added or replaced."""
        return replace(self, columns={**self.columns, **columns})

    def get_parts(self, role: str) -> Sequence[Column]:
        """Return the source's columns for `role`, before any are combined."""
        return self.parts.get(role, ())

    def get_columns(self, *roles: str) -> list[Column]:
        """Return the columns of those `roles` that the table has."""
        return [self[role] for role in roles if role in self]


def open_table(
    source: Any,
    required: Sequence[str],
    optional: Sequence[str] = (),
    mapping: ColumnMapping | None = None,
    *,
    name: str = "The table",
    encoding: str | None = None,
    substitutes: Mapping[str, str] | None = None,
) -> Table:
    """Read the columns of the `required` and `optional` roles.

    `mapping` gives a role's header, or None to omit an optional role. A state or an action may
    have a list of headers, whose columns `combine_columns` joins. `substitutes` gives a
    header to use for a required role, if the table has that one and lacks the role's own.
    """
    keys = _expand_mapping({} if mapping is None else mapping, [*required, *optional])
    headers = {key: header for role_keys in keys.values() for key, header in role_keys.items()}
    required = [*required, *(key for key in headers if key not in keys)]
    opened = open_source(source, name, [str(headers.get(key, key)) for key in required], encoding)
    present = set(map(normalize_header, opened.headers))
    substituted = {
        role: header
        for role, header in (substitutes or {}).items()
        if role in required and role not in present and normalize_header(header) in present
    }
    indices = _match_headers(opened, required, optional, substituted | headers)
    if not (required or indices):  # Any column gives the row count.
        indices = dict.fromkeys(["row"][: len(opened.headers)], 0)
    columns = dict(zip(indices, read_columns(opened, [*indices.values()]), strict=True))
    lengths = {key: len(column) for key, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"{opened.name} has columns of different lengths: {lengths}.")
    if not any(lengths.values()):
        raise DataError(f"{opened.name} has no rows.")
    roles = [key for key in columns if key in keys or key not in headers]
    parts = {role: [columns[key] for key in keys.get(role, [role])] for role in roles}
    used = set(indices.values())
    unused = {index: header for index, header in enumerate(opened.headers) if index not in used}
    return Table(opened, {role: columns[role] for role in roles}, parts, unused)


def _expand_mapping(mapping: ColumnMapping, roles: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return each role's headers, under the keys "state", "state[1]" and so on."""
    if not isinstance(mapping, Mapping):
        raise ValidationError(
            f"columns must map roles to headers, such as {{'state': 's'}}, not be {mapping!r}."
        )
    keys: dict[str, dict[str, Any]] = {}
    for role, value in mapping.items():
        validate_choice("In columns, the key", role, roles)
        if not isinstance(value, list | tuple):
            keys[role] = {role: value}
        elif value and role in COMPOSITE_ROLES:
            keys[role] = {f"{role}[{i}]" if i else role: header for i, header in enumerate(value)}
        else:
            raise ValidationError(
                f"columns[{role!r}] is {value!r}. Only state, next_state and action take a list "
                "of headers, and it must not be empty."
            )
    return keys


def list_headers(headers: str | Sequence[str]) -> list[str]:
    """Return one header, or several, as a list."""
    return list(map(str, headers if isinstance(headers, list | tuple) else [headers]))


def read_columns(source: TableSource, indices: list[int]) -> list[Column]:
    """Read the columns of `source` at `indices`."""
    headers = [repr(source.headers[index].strip()) for index in indices]
    return [
        Column(
            header,
            convert_cells(header, values),
            source.describe_row,
            source.delimiter == ";",
            get_category_order(values),
        )
        for header, values in zip(headers, source.read_columns(indices), strict=True)
    ]


def _match_headers(
    source: TableSource,
    required: Sequence[str],
    optional: Sequence[str],
    mapping: Mapping[str, str | None],
) -> dict[str, int]:
    """Return each role's column index. A mapped column does not also fill its header's role."""
    headers, keys = source.headers, list(map(normalize_header, source.headers))
    roles: dict[int, str] = {}
    for role in dict.fromkeys([*mapping, *required, *optional]):
        if (expected := mapping.get(role, role)) is None and role not in required:
            continue
        expected_key = normalize_header(str(expected))
        matches = [i for i, key in enumerate(keys) if key == expected_key]
        free = [i for i in matches if i not in roles]
        found = [i for i in free if role in mapping and headers[i] == str(expected)] or free
        if len(found) > 1:
            raise DataError(
                f"{source.name} has {len(found)} columns that could be {role}: "
                f"{[headers[i] for i in found]}. Rename all but one."
            )
        if found:
            roles[found[0]] = role
        elif matches and (role in required or role in mapping):
            raise DataError(
                f"columns= maps {roles[matches[0]]} to {headers[matches[0]]!r}, which leaves no "
                f"column to read as {role}. Each role needs a column of its own."
            )
        elif role in required or role in mapping:
            listed = ", ".join(repr(header[:40]) for header in headers[:MAX_LISTED_HEADERS])
            names = ", ".join(str(mapping.get(key) or key) for key in required)
            own_role = role.partition("[")[0]
            raise DataError(
                f"{source.name} has no column {expected!r}"
                + f" to read as {own_role}" * (expected != own_role)
                + f". Its header is: {listed}{', ...' * (len(headers) > MAX_LISTED_HEADERS)}. "
                f"The header must name {names}."
                + f" Map other names with columns={{{own_role!r}: ...}}."
                * ("episode" in (*required, *optional))
            )
    return {role: index for index, role in roles.items()}
