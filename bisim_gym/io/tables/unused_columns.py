"""Columns without a role, which are rejected where ignoring them could change a result."""

import difflib
import re
from collections.abc import Sequence

from bisim_gym._utils.errors import DataError
from bisim_gym.io.tables.source import normalize_header
from bisim_gym.io.tables.table import ColumnMapping, Table, read_columns

# Normalized headers that commonly stand for a role.
SYNONYMS = {
    "propensity": re.compile(
        r"propensit|^(pscore|ipw|iptw|ips$)|^(prob(s|abilit(y|ies))?|logp|logprobs?)$"
        r"|(action|arm|assignment|behaviou?r|logged|logging|policy|selection|treatment)(log)?prob"
        r"|^(p|prob|probability)(of)?(action|arm|assignment|treat)"
    ),
    "truncated": re.compile(r"truncat|^timeouts?$"),
}
# Normalized headers of columns that only annotate a table, and of those that would condition it.
ANNOTATION_HEADER = re.compile(r"fallback|notes?|comments?|remarks?|description|indexlevel\d+")
ROW_INDEX_HEADER = re.compile(r"|index|unnamed:0")
CONDITION_HEADER = re.compile(r"action|nextstate|episode|(time)?step|time|t")


def reject_synonyms(table: Table, columns: ColumnMapping, role: str) -> None:
    """Reject an unmapped header that commonly stands for `role`."""
    for header in table.unused_headers.values():
        if SYNONYMS[role].search(normalize_header(header)):
            _require_mapping(table, columns, role, header)


def reject_similar_headers(table: Table, columns: ColumnMapping, roles: Sequence[str]) -> None:
    """Reject an unmapped header that resembles one of the missing `roles`."""
    headers = {normalize_header(header): header for header in table.unused_headers.values()}
    for role in roles:
        for key in difflib.get_close_matches(normalize_header(role), headers, 1, 0.65):
            _require_mapping(table, columns, role, headers[key])


def validate_declaration_columns(name: str, table: Table) -> None:
    """Reject a column that could change the table's meaning.

    Probabilities are checked by their sums. In any other table, a column might be a weight.
    """
    for index, header in table.unused_headers.items():
        key = normalize_header(header)
        if (
            ANNOTATION_HEADER.fullmatch(key)
            or (index == 0 and ROW_INDEX_HEADER.fullmatch(key))
            or ("probability" in table and not CONDITION_HEADER.fullmatch(key))
            or read_columns(table.source, [index])[0].is_missing.all()
        ):
            continue
        may_be_probability = name in ("policy", "baseline") and "probability" not in table
        raise DataError(
            f"{table.name} has the column {header!r}, which could change its meaning, but {name} "
            f"is read from {', '.join(table.columns)} alone. Remove that column"
            + (", or rename it to 'probability'." if may_be_probability else ".")
        )


def _require_mapping(table: Table, columns: ColumnMapping, role: str, header: str) -> None:
    if role not in table and role not in columns:
        raise DataError(
            f"{table.name} has no column {role!r}, but has {header!r}. Say whether that is it, "
            f"with columns={{{role!r}: {header!r}}} or columns={{{role!r}: None}}."
        )
