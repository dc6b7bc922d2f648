"""CSV and TSV files.

PyArrow parses every cell, as text. It accepts malformed quoting and does not number rows, so
regular expressions check the quotes and locate rows.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from bisim_gym._utils.errors import DataError
from bisim_gym._utils.validation import import_optional
from bisim_gym.io.tables.columns import find_blank_cells, import_arrow
from bisim_gym.io.tables.source import MAX_TITLE_ROWS, TableSource, count_matches, find_header_row

DELIMITERS = ",;\t|"
QUOTED_CELL = r'"(?:[^"]++|"")*+"'
# PyArrow parses blocks in parallel, and rejects a row that spans more than two.
MIN_BLOCK_BYTES, MAX_BLOCK_BYTES = 2**16, 2**22
RE2_MIN_BYTES = 4096  # Python matches a shorter text before PyArrow has compiled the pattern.


def open_delimited(name: str, data: bytes, required_headers: Collection[str]) -> TableSource:
    """Return the table in the UTF-8 text `data`, skipping title rows and blank rows."""
    directive = re.match(rb'"?sep=([^\w"\r\n\x80-\xff])"?[,;\t]*[\r\n]', data, re.IGNORECASE)
    delimiters = directive[1].decode() if directive else DELIMITERS
    records = list(islice(_iterate_records(data, delimiters), MAX_TITLE_ROWS + 1))
    texts = [record[1].decode().replace('"', "") for record in records]
    rows = map(re.compile(f"[{re.escape(delimiters)}]").split, texts)
    index = find_header_row(name, rows, required_headers)
    delimiter = max(
        delimiters,
        key=lambda d: (
            count_matches(texts[index].split(d), required_headers),
            texts[index].count(d),
        ),
    )
    data = _validate_quotes(name, data[records[index].start() :], delimiter, index + 1)
    header = next(_iterate_records(data, delimiter))[1]
    headers = _split_header(header.decode(), delimiter)
    iterate_rows = partial(_iterate_filled_rows, data, delimiter, index + 1)

    def read_columns(indices: list[int]) -> list[Any]:
        parse_cells = partial(_parse_cells, delimiter, len(headers), indices)
        # After a blank, ragged or very long row, the slower scan below finds the cause.
        with suppress(import_arrow().ArrowInvalid):
            block_bytes = min(max(len(data) // 4, MIN_BLOCK_BYTES), MAX_BLOCK_BYTES)
            columns = parse_cells(data, len(header), block_bytes)
            if not all(find_blank_cells(column).any() for column in columns):
                return columns
        rows = list(_validate_widths(name, iterate_rows(), delimiter, len(headers)))
        block_bytes = max(MAX_BLOCK_BYTES, max(map(len, rows), default=0) + 2)
        return parse_cells(b"\n".join([b"", *rows[1:], b""]), 0, block_bytes)

    def describe_row(row: int) -> str:
        return f"{name}, row {next(islice(iterate_rows(), row + 1, None))[0]}"

    return TableSource(name, headers, read_columns, describe_row, delimiter)


def _split_header(header: str, delimiter: str) -> list[str]:
    """Return the cells of a row whose quotes are valid."""
    d = re.escape(delimiter)
    cells = re.findall(f"({QUOTED_CELL}|[^{d}]*){d}", header + delimiter)
    return [cell[1:-1].replace('""', '"') if cell.startswith('"') else cell for cell in cells]


def _parse_cells(
    delimiter: str, width: int, indices: list[int], data: bytes, offset: int, block_bytes: int
) -> list[Any]:
    """Return the columns at `indices` of the rows of `width` cells in `data[offset:]`."""
    pa, csv = import_arrow(), import_optional("pyarrow.csv", "tables")
    names, has_quotes = list(map(str, range(width))), data.find(b'"', offset) >= 0
    if has_quotes and b"\r\n" in data:  # A block boundary within a quoted CRLF would drop its LF.
        block_bytes = min(len(data) + 1, 2**31 - 1)
    # PyArrow's threads get a copy: releasing Python's memory at exit would abort the process.
    buffer = pa.allocate_buffer(len(data) - offset)
    np.frombuffer(buffer, np.uint8)[:] = memoryview(data)[offset:]
    table = csv.read_csv(
        pa.BufferReader(buffer),
        csv.ReadOptions(column_names=names, block_size=block_bytes),
        csv.ParseOptions(
            delimiter=delimiter, quote_char=has_quotes and '"', newlines_in_values=has_quotes
        ),
        csv.ConvertOptions(
            default_column_type=pa.string(),
            include_columns=[names[index] for index in indices],
            check_utf8=False,
        ),
    )
    return list(table.columns)


def _iterate_records(data: bytes, delimiters: str) -> Iterator[re.Match[bytes]]:
    """Yield a match for each row, whose group 1 excludes the line ending."""
    d = re.escape(delimiters)
    pattern = rf"((?: *{QUOTED_CELL}|[^{d}\r\n]++|[{d}])*+)(?:\r\n?|\n|\Z)"
    return re.finditer(pattern.encode(), data)


def _iterate_filled_rows(
    data: bytes, delimiter: str, first_number: int
) -> Iterator[tuple[int, bytes]]:
    """Yield the spreadsheet row number and the text of each row that is not blank."""
    blank_characters = f' \t"{delimiter}'.encode()
    for number, record in enumerate(_iterate_records(data, delimiter), first_number):
        if record[1].strip(blank_characters):
            yield number, record[1]


def _validate_widths(
    name: str, rows: Iterator[tuple[int, bytes]], delimiter: str, width: int
) -> Iterator[bytes]:
    """Yield each row, which must have `width` cells apart from empty ones at its end."""
    separator = delimiter.encode()
    quoted_cell = re.compile(rf"(?<![^{re.escape(delimiter)}]){QUOTED_CELL}".encode())
    for number, row in rows:
        unquoted = quoted_cell.sub(b"x", row) if b'"' in row else row
        excess = unquoted.count(separator) + 1 - width
        if excess < 0 or not row.endswith(separator * excess):
            raise DataError(
                f"{name}, row {number}: it has {'fewer' if excess < 0 else 'more'} values than "
                f"the header ({width + excess}, not {width})."
                + f" Quote any value that contains {delimiter!r}."
                * (excess > 0)
            )
        yield row[: len(row) - excess]


def _validate_quotes(name: str, data: bytes, delimiter: str, first_number: int) -> bytes:
    """Return `data` without padding around quoted cells, or reject malformed quoting."""
    pa, end = import_arrow(), re.escape(delimiter).replace("\\\t", "\t") + r"\r\n"
    padding = "".join({" ", "\t"} - {delimiter})
    cell = rf'(?:"(?:[^"]|"")*"|[{padding}]*(?:[^"{padding}{end}][^{end}]*)?)'
    length, valid_text = min(data.rfind(b'"') + 2, len(data)), f"^(?:{cell}[{end}])*{cell}$"
    if length < RE2_MIN_BYTES:
        is_valid = re.fullmatch(valid_text.encode(), data[:length])
    else:  # One value that shares the memory of `data`.
        buffers = [None, pa.py_buffer(np.array([0, length], np.int64)), pa.py_buffer(data)]
        texts = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
        is_valid = pa.compute.match_substring_regex(texts, valid_text)[0].as_py()
    if is_valid:
        return data

    def strip_padding(match: re.Match[bytes]) -> bytes:
        if match[1] is None:
            records = enumerate(_iterate_records(data, delimiter), first_number)
            number = next(number for number, record in records if record.end() > match.start())
            raise DataError(
                f"{name}, row {number}: a quote is not closed, or is followed by more text. "
                'Write a quote inside a quoted value as "".'
            )
        return match[1]

    pattern = rf'(?<![^{end}])[{padding}]*(?:({QUOTED_CELL})[{padding}]*(?![^{end}])|")'
    return re.sub(pattern.encode(), strip_padding, data)
