"""One reader for each kind of source: files by suffix, DataFrames and dicts."""

import codecs
import contextlib
import gzip
import io
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bisim_gym._utils.errors import BisimGymError, DataError, ValidationError
from bisim_gym._utils.validation import import_optional
from bisim_gym.io.tables.columns import import_arrow
from bisim_gym.io.tables.delimited import open_delimited
from bisim_gym.io.tables.source import MAX_TITLE_ROWS, TableSource, count_matches, find_header_row
from bisim_gym.io.tables.text import compute_sort_key, format_cell

FORMATS = {
    "delimited": (".csv", ".tsv", ".csv.gz", ".tsv.gz"),
    "parquet": (".parquet", ".pq"),
    "feather": (".feather", ".arrow"),
    "json_lines": (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz"),
    "excel": (".xlsx",),
    "stata": (".dta",),
}


def is_table(source: object) -> bool:
    """Return whether `source` is a path, a dict or a DataFrame, as opposed to an array."""
    return (
        isinstance(source, str | os.PathLike | Mapping)
        or _is_polars_frame(source)
        or (hasattr(source, "columns") and hasattr(source, "__arrow_c_stream__"))
    )


def has_table_name(path: Path) -> bool:
    """Return whether `path` has a table's suffix, or is a directory of Parquet files."""
    return path.name.lower().endswith(sum(FORMATS.values(), ())) or (
        bool(path.name) and is_parquet_directory(path)
    )


def is_parquet_directory(path: Path) -> bool:
    """Return whether `path` holds Parquet files, directly or in `column=value` partitions."""
    return path.is_dir() and any(
        entry.suffix.lower() in FORMATS["parquet"]
        or ("=" in entry.name and is_parquet_directory(entry))
        for entry in path.iterdir()
    )


def open_source(
    source: Any, name: str, required_headers: Collection[str], encoding: str | None
) -> TableSource:
    """Read the header of `source`. `required_headers` locate it below any title rows."""
    if not is_table(source):
        raise ValidationError(
            f"{name} must be a path, a DataFrame or a dict of columns, not a "
            f"{type(source).__name__}."
        )
    if not isinstance(source, str | os.PathLike):
        return _open_frame(name, source)
    path = Path(source)
    file_format = "parquet" if is_parquet_directory(path) else _get_format(path)
    with _translate_errors(path):
        table = _open_file(path, file_format, required_headers, encoding or "utf-8")
    return replace(table, read_columns=_translate_errors(path)(table.read_columns))


def _get_format(path: Path) -> str:
    for file_format, suffixes in FORMATS.items():
        if path.name.lower().endswith(suffixes):
            if not path.is_file():
                raise FileNotFoundError(f"There is no file {path}. Give one local file.")
            return file_format
    raise DataError(
        f"{path} is not a table. It must be a directory of Parquet files, or its name must end "
        f"in one of: {', '.join(suffix for group in FORMATS.values() for suffix in group)}."
    )


def _open_file(
    path: Path, file_format: str, required_headers: Collection[str], encoding: str
) -> TableSource:
    name = str(path)
    match file_format:
        case "delimited":
            return open_delimited(name, _read_as_utf8(path, encoding), required_headers)
        case "parquet":
            return _open_parquet(path)
        case "excel":
            return _open_excel(path, required_headers)
        case "feather":
            table = import_arrow().ipc.open_file(path.read_bytes()).read_all()
            return _open_frame(name, _validate_buffers(table))
        case "stata":
            pandas = import_optional("pandas", "tables")
            return _open_frame(name, pandas.read_stata(path, order_categoricals=False))
    frame = import_optional("pandas", "tables").read_json(
        io.BytesIO(_read_as_utf8(path, encoding)),
        lines=True,
        dtype=False,
        precise_float=True,
    )
    return _open_frame(name, frame)


@contextlib.contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Raise `DataError` for a corrupt file, for which readers raise many exception classes."""
    try:
        yield
    except BisimGymError, ImportError, PermissionError:
        raise
    except MemoryError as error:
        raise MemoryError(f"{path} does not fit in memory, or has a corrupt length.") from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(
            f"{path} is damaged, or is not in the format that its name says: {cause}"
        ) from error


def _read_as_utf8(path: Path, encoding: str) -> bytes:
    data = path.read_bytes()
    if path.suffix.lower() == ".gz":
        data = gzip.decompress(data)
    hint = 'Pass its encoding, such as encoding="cp1252" or encoding="utf-16", or save it as UTF-8.'
    try:
        if encoding != "utf-8" or not data.isascii():
            data = data.decode(encoding).encode()
    except UnicodeError as error:
        raise DataError(f"{path} is not {encoding} text ({error}). {hint}") from None
    except LookupError, TypeError:
        raise ValidationError(f"encoding={encoding!r} is not a text encoding. {hint}") from None
    if b"\0" in data[:4]:  # UTF-16 without a byte-order mark
        raise DataError(f"{path} is not {encoding} text: it has NUL characters. {hint}")
    return data.removeprefix(codecs.BOM_UTF8)


def _open_parquet(path: Path) -> TableSource:
    dataset_module = import_optional("pyarrow.dataset", "tables")
    local_path = str(path.absolute())  # An absolute path is never taken for a URL.
    if path.is_dir():
        found = dataset_module.dataset(local_path, partitioning="hive")
        schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
        dataset = dataset_module.dataset(
            sorted(found.files, key=compute_sort_key),
            import_arrow().unify_schemas(schemas, promote_options="permissive"),
            partitioning="hive",
            partition_base_dir=local_path,
        )
    else:
        dataset = dataset_module.dataset(local_path)
    headers = dataset.schema.names
    options = dataset_module.ParquetFragmentScanOptions(page_checksum_verification=True)

    def read_columns(indices: list[int]) -> Any:
        selected = [headers[index] for index in indices]
        return _validate_buffers(dataset.to_table(selected, fragment_scan_options=options)).columns

    return TableSource(
        str(path), headers, read_columns, lambda row: f"{path}, row {row} (counting from 0)"
    )


def _validate_buffers(table: Any) -> Any:
    """Return an Arrow `table` from a file. Arrow's kernels crash on corrupt offsets."""
    table.validate(full=True)
    return table


def _open_excel(path: Path, required_headers: Collection[str]) -> TableSource:
    """Open the one sheet that has the most `required_headers`."""
    with import_optional("python_calamine", "tables").load_workbook(path) as workbook:
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in workbook.sheet_names
        }
    top_rows = {
        name: [list(map(format_cell, row)) for row in rows[: MAX_TITLE_ROWS + 1]]
        for name, rows in sheets.items()
    }
    scores = {
        name: max((count_matches(row, required_headers) for row in rows), default=-1)
        for name, rows in top_rows.items()
    }
    sheet, *others = (name for name in scores if scores[name] == max(scores.values()))
    if others and scores[sheet] == len(required_headers):
        raise DataError(
            f"{path} has several sheets with the required columns: {[sheet, *others]}. Keep one, "
            "or pass pandas.read_excel(path, sheet_name=...)."
        )
    name = f"{path}, sheet {sheet!r}"
    index = find_header_row(name, top_rows[sheet], required_headers)
    rows = [
        (number, row)
        for number, row in enumerate(sheets[sheet][index + 1 :], index + 2)
        if any(str(cell).strip() for cell in row)
    ]
    return TableSource(
        name,
        top_rows[sheet][index],
        lambda indices: [[format_cell(row[i]) for _, row in rows] for i in indices],
        lambda row: f"{name}, row {rows[row][0]}",
    )


def _is_polars_frame(source: object) -> bool:
    return hasattr(type(source), "collect_schema")


def _open_frame(name: str, frame: Any) -> TableSource:
    """Open a dict, an Arrow table, or a pandas or Polars frame."""
    index = getattr(frame, "index", None)

    def describe_row(row: int) -> str:
        label = row if index is None else index[row : row + 1].tolist()[0]
        suffix = "" if str(label) == str(row) else f"; index {label!r}"
        return f"{name}, row {row} (counting from 0{suffix})"

    if _is_polars_frame(frame):
        headers = frame.collect_schema().names()

        def collect_columns(indices: list[int]) -> Any:
            selected = frame.lazy().select([headers[i] for i in indices]).collect()
            return selected.to_arrow().columns

        return TableSource(name, headers, collect_columns, describe_row)
    if hasattr(frame, "items"):
        pairs = list(frame.items())
    else:
        table = import_arrow().table(frame)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    for level, header in enumerate(getattr(index, "names", ())):
        if index is not None and header is not None and header not in frame:
            pairs.append((header, index.get_level_values(level)))
    headers = [str(header) for header, _ in pairs]
    return TableSource(name, headers, lambda indices: [pairs[i][1] for i in indices], describe_row)
