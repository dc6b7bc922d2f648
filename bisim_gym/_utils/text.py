"""Tables and paragraphs for printed reports."""

import textwrap
from collections.abc import Sequence
from typing import Any


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Align rows into columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells)


def format_number(value: float | None) -> str:
    """Return four significant digits, or a dash for None."""
    return "-" if value is None else f"{value:.4g}"


def wrap_text(text: str, prefix: str = "") -> list[str]:
    """Return the lines of `text`, with `prefix` before the first and the others aligned to it."""
    return textwrap.wrap(text, 96, initial_indent=prefix, subsequent_indent=" " * len(prefix))


def display_text(value: object, printer: Any, _: bool) -> None:
    """A `_repr_pretty_` method, with which a notebook shows what `print` would."""
    printer.text(str(value))
