"""One column of a user's table, read as numbers, flags or labels."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym._utils.errors import DataError
from bisim_gym._utils.validation import import_optional
from bisim_gym.io.tables.text import PLAIN_NUMBER, canonicalize_text, compute_sort_key, format_cell

FLAGS = dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), 0) | dict.fromkeys(
    ("true", "t", "yes", "y", "1", "1.0"), 1
)
MISSING_HINT = "Correct it, or drop incomplete episodes if that is independent of their outcomes"
GROUP_SEPARATORS = " '’\u00a0\u202f"  # These separate thousands under either decimal mark.
# The numbers that can be written with each decimal mark. The other mark may separate thousands.
NUMBER_PATTERNS = {
    mark: (
        rf"^[+-]?((\d+|[1-9]\d{{0,2}}(([{other}]\d{{3}})+|([{GROUP_SEPARATORS}]\d{{3}})+))"
        rf"([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    )
    for mark, other in (".,", ",.")
}


@cache
def import_arrow() -> Any:
    """Return PyArrow, with its compute functions loaded."""
    import_optional("pyarrow.compute", "tables")
    return import_optional("pyarrow", "tables")


class Categories(NamedTuple):
    """The distinct cells of a column as canonical text, and each row's index into them."""

    texts: list[str]
    codes: Ints

    def merge_equivalents(self) -> Categories:
        """Canonicalize the texts, and give those that are then equal one code."""
        if (joined := "".join(self.texts)).isascii() and joined.isalnum():
            return self
        merged: dict[str, int] = {}
        codes = [merged.setdefault(canonicalize_text(text), len(merged)) for text in self.texts]
        is_distinct = len(merged) == len(codes)
        return Categories(list(merged), self.codes if is_distinct else np.take(codes, self.codes))


@dataclass(frozen=True, eq=False)
class Column:
    """The cells of one column.

    Attributes:
        header: The user's header, quoted.
        cells: Numbers in a NumPy array, or text in an Arrow one. A missing cell is NaN or blank.
        describe_row: Names a row as the user sees it.
        has_ambiguous_point: Whether 1.250 may mean 1250, as in files delimited by semicolons.
        sort_key: Orders the cells, if their type declares an order.
    """

    header: str
    cells: Any
    describe_row: Callable[[int], str]
    has_ambiguous_point: bool = False
    sort_key: Callable[[str], Any] | None = None

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def is_text(self) -> bool:
        return not isinstance(self.cells, np.ndarray)

    @cached_property
    def is_missing(self) -> Bools:
        if self.is_text:
            return find_blank_cells(self.cells)
        return np.isnan(self.cells) if self.cells.dtype.kind == "f" else np.zeros(len(self), bool)

    @cached_property
    def categories(self) -> Categories:
        if not self.is_text:
            values, codes = np.unique(self.cells, return_inverse=True)
            return Categories(list(map(format_cell, values)), codes)
        encoded = self.cells.dictionary_encode().combine_chunks()
        categories = Categories(encoded.dictionary.to_pylist(), np.asarray(encoded.indices))
        return categories.merge_equivalents()

    @cached_property
    def label_values(self) -> NDArray[Any]:
        """A numeric column's cells, or the number in each category of text, with NaN for names."""
        if not self.is_text:
            return np.asarray(self.cells)
        texts = self.categories.texts
        return np.array([float(text) if PLAIN_NUMBER.fullmatch(text) else np.nan for text in texts])

    def expand_to_rows[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """Turn an array that is aligned with `label_values` into one entry for each row."""
        return values.take(self.categories.codes) if self.is_text else values

    def select_rows(self, is_selected: Bools) -> Column:
        """Return these rows alone. Messages keep their original row numbers."""
        return self if is_selected.all() else self.take_rows(np.flatnonzero(is_selected))

    def take_rows(self, rows: Ints) -> Column:
        """Return the `rows` in that order. Messages keep their original row numbers."""
        cells = self.cells.take(rows)
        return replace(self, cells=cells, describe_row=lambda row: self.describe_row(rows[row]))

    def get_text(self, row: int) -> str:
        """Return one cell as text, without surrounding whitespace."""
        cell = self.cells[int(row)]
        return format_cell(cell.as_py() if self.is_text else cell).strip()

    def describe_cell(self, row: int) -> str:
        """Return one cell as a message shows it."""
        text = self.get_text(row)[:80]
        return repr(text) if self.is_text else text

    def build_error(self, row: int, rule: str = "") -> DataError:
        """Return the error for a cell that is missing or violates `rule`."""
        if self.is_missing[row]:
            problem = f"is missing{'' if self.is_text else ' or NaN'}. {MISSING_HINT}"
        else:
            problem = f"is {self.describe_cell(row)}, {rule}"
        return DataError(f"{self.describe_row(int(row))}: {self.header} {problem}.")

    def validate_rows(self, is_valid: NDArray[Any], rule: str = "") -> None:
        """Raise for the first row where `is_valid` is false."""
        if not is_valid.all():
            raise self.build_error(int(is_valid.argmin()), rule)

    def parse_numbers(
        self, *, allow_percent: bool = False, allow_negative_infinity: bool = False
    ) -> Floats:
        """Return the cells as a new array of finite numbers."""
        values = np.array(self._parse_text(allow_percent) if self.is_text else self.cells, float)
        is_valid = np.isfinite(values)
        if allow_negative_infinity:
            is_valid |= values == -np.inf
        self.validate_rows(is_valid, "but must be a finite number")
        return values

    def parse_flags(self, may_be_missing: Bools) -> Bools:
        """Return the cells as booleans. A missing one is false where `may_be_missing` is true."""
        values = self.cells
        if self.is_text:
            texts, codes = self.categories
            values = np.array([FLAGS.get(text.lower(), -1) for text in texts], np.int8).take(codes)
        is_true: Bools = values == 1
        if not (is_valid := is_true | (values == 0)).all():
            rule = "but must be true or false, yes or no, 1 or 0"
            self.validate_rows(is_valid | (may_be_missing & self.is_missing), rule)
        return is_true

    def _parse_text(self, allow_percent: bool) -> Any:
        pa = import_arrow()
        if not self.has_ambiguous_point:
            with contextlib.suppress(pa.ArrowInvalid):
                return self.cells.cast(pa.float64())
        if len(self) and self.get_text(0).lower() in ("true", "false"):  # a saved boolean column
            return self.parse_flags(np.zeros(len(self), bool))
        compute, divisors = pa.compute, np.ones(())
        cells = compute.replace_substring(compute.utf8_trim_whitespace(self.cells), "−", "-")
        if allow_percent:
            divisors = np.where(compute.ends_with(cells, "%"), 100, 1)
            cells = compute.replace_substring_regex(cells, r"[\s\p{Zs}]*%$", "")
        mark = self._infer_decimal_mark(cells)
        separators = GROUP_SEPARATORS + ".,".replace(mark, "")
        cells = compute.replace_substring_regex(cells, f"[{separators}]", "")
        return np.asarray(compute.replace_substring(cells, ",", ".").cast(pa.float64())) / divisors

    def _infer_decimal_mark(self, cells: Any) -> str:
        """Return the one decimal mark under which every cell is a number."""

        def match_cells(pattern: str) -> Bools:
            return np.asarray(import_arrow().compute.match_substring_regex(cells, pattern))

        fits_point, fits_comma = map(match_cells, NUMBER_PATTERNS.values())
        rule = "but must be a finite number such as -1234.5, without units"
        self.validate_rows(fits_point | fits_comma, rule)
        if fits_point.all() and fits_comma.all():
            self.validate_rows(
                ~match_cells("[.,]" if self.has_ambiguous_point else ","),
                "whose mark may separate either thousands or decimals. Remove the thousands "
                "separators, or add a fourth decimal to this value",
            )
        mark, fits = ".", fits_point
        if fits_comma.sum() > fits_point.sum():
            mark, fits = ",", fits_comma
        self.validate_rows(fits, f"but other rows have the decimal mark {mark!r}. Use one mark")
        return mark


def find_blank_cells(cells: Any) -> Bools:
    """Return which cells of an Arrow text array are empty or hold only whitespace."""
    compute = import_arrow().compute
    return np.asarray(compute.utf8_is_space(cells)) | (np.asarray(compute.binary_length(cells)) < 1)


def convert_cells(header: str, values: Any) -> Any:
    """Convert a list, an array or a series to one of the two forms of `Column.cells`."""
    try:
        is_plain = isinstance(values, list | tuple | range) or (
            isinstance(dtype := getattr(values, "dtype", None), np.dtype) and dtype.kind in "biuf"
        )
        is_text_list = isinstance(values, list) and values and isinstance(values[0], str)
        if is_plain and not is_text_list and not np.ma.is_masked(values):
            array = np.asarray(values)
            if array.ndim != 1:
                raise DataError(f"it has shape {array.shape}")
            if array.dtype.kind in "biuf":
                return array.view(np.uint8) if array.dtype == bool else array
        if isinstance(values, str | bytes | dict | set):
            raise DataError(f"it is a {type(values).__name__}")
        return _convert_with_arrow(values)
    except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
        raise DataError(
            f"The column {header} must hold one number or one name in each row: {error}"
        ) from None


def get_category_order(values: Any) -> Callable[[str], Any] | None:
    """Return the sort key of an ordered pandas or Arrow categorical. Other names sort last."""
    if getattr(dtype := getattr(values, "dtype", None), "ordered", False):
        categories = list(dtype.categories)  # type: ignore[union-attr]
    elif getattr(getattr(values, "type", None), "ordered", False):
        categories = import_arrow().chunked_array(values).combine_chunks().dictionary.to_pylist()
    else:
        return None
    ranks = {canonicalize_text(format_cell(value)): rank for rank, value in enumerate(categories)}
    return lambda name: (ranks.get(name, len(ranks)), compute_sort_key(name))


def _mixes_text_and_numbers(values: Any) -> bool:
    types = set(map(type, values))
    return {str} < types <= {str, int, float, type(None)}


def _convert_with_arrow(values: Any) -> Any:
    pa = import_arrow()
    dtype = getattr(values, "dtype", None)
    categories = getattr(dtype, "categories", None)
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        values = values.astype(object)  # Arrow would cut each string at its first NUL.
    elif str(dtype).startswith("period"):
        values = import_optional("pandas", "tables").PeriodIndex(values).to_timestamp()
    elif str(dtype).startswith("interval") or (
        hasattr(categories, "inferred_type") and categories.dtype.kind == "O"  # type: ignore[union-attr]
    ):  # pandas intervals, or categories of mixed types
        values = values.astype("category").map(format_cell, na_action="ignore")
    elif (isinstance(values, list) or str(dtype) == "object") and _mixes_text_and_numbers(values):
        values = [None if cell is None or cell != cell else format_cell(cell) for cell in values]
    cells = values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
    cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if getattr(cells.type, "extension_name", None) == "pandas.interval":  # stored in a file
        return _convert_with_arrow(cells.to_pandas())
    if pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.uint8())
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return cells.to_numpy()
    if not pa.types.is_string(cells.type):
        cells = cells.cast(pa.large_string())
    return cells.fill_null("") if cells.null_count else cells
