"""The interface that every table format implements, and the search for a header row."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bisim_gym._utils.errors import DataError

MAX_TITLE_ROWS = 50


@dataclass(frozen=True)
class TableSource:
    """A table whose header has been read, and whose columns are read on demand.

    Attributes:
        name: The table's name in messages.
        headers: The header of each column.
        read_columns: Returns the columns at the given indices.
        describe_row: Names a data row as the user sees it.
        delimiter: None unless the source is a CSV file.
    """

    name: str
    headers: Sequence[str]
    read_columns: Callable[[list[int]], Sequence[Any]]
    describe_row: Callable[[int], str]
    delimiter: str | None = None


def normalize_header(header: str) -> str:
    """Return `header` without case, whitespace, hyphens and underscores."""
    return "".join(header.casefold().split()).replace("_", "").replace("-", "")


def count_matches(cells: Sequence[str], required_headers: Collection[str]) -> int:
    """Count the `required_headers` that are among `cells`."""
    return len({*map(normalize_header, cells)} & {*map(normalize_header, required_headers)})


def find_header_row(
    name: str, rows: Iterable[Sequence[str]], required_headers: Collection[str]
) -> int:
    """Return the index of the first non-blank row that has the most `required_headers`.

    The rows above it are titles. One that is as wide as the header may be data, and is rejected.
    """
    widths, header_index, best_count = [], None, -1
    for index, row in enumerate(rows):
        widths.append(sum(bool(cell.strip()) for cell in row))
        if widths[index] and (count := count_matches(row, required_headers)) > best_count:
            header_index, best_count = index, count
        if best_count == len(required_headers):
            break
    if header_index is None:
        raise DataError(f"{name} is empty. It needs a header, and then one row for each entry.")
    if max(widths[:header_index], default=0) >= widths[header_index]:
        raise DataError(
            f"{name}, row {header_index + 1} is the header, but a row above it has as many "
            "values, and may be data. Move the header to the top."
        )
    return header_index
