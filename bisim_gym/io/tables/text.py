"""The text of one cell: its canonical spelling, its sort order and its escaping in CSV."""

import math
import re
import unicodedata

import numpy as np

# 12, -1, 12.0, 0.5, NumPy's 1.2e+01 and R's 1e+05 are numbers. 007 and 1e5 are names.
PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][+-][0-9]+)?")
INTERVAL_START = re.compile(r"[(\[](-inf|-?[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?), ")
FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)['\s]*[=+\-@]")


def canonicalize_text(text: str) -> str:
    """Return `text` without surrounding whitespace, in Unicode's composed form."""
    return unicodedata.normalize("NFC", text.strip())


def format_cell(value: object) -> str:
    """Return a cell as text. A float gets its shortest exact form, without an exponent."""
    if isinstance(value, float | np.floating):
        return np.format_float_positional(value, trim="-")
    return str(value)


def normalize_label(name: str) -> str:
    """Return `name` without differences of case, spacing, Unicode form and a final point.

    Several names may be joined by NUL characters, which is faster than a call for each.
    """
    folded = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return folded.replace(".\0", "\0").removesuffix(".")


def normalize_number(text: str) -> str:
    """Return the canonical spelling of a finite number, or "" for any other text."""
    if not PLAIN_NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        return ""
    if "e" in text.lower() or value == 0:
        return format_cell(value + 0)  # Adding 0 turns −0 into 0.
    return (text.rstrip("0").rstrip(".") if "." in text else text).removeprefix("+")


def compute_sort_key(name: str) -> tuple[float, str]:
    """Return a key that sorts s2 before s10, and intervals by their lower edge."""
    edge = float(match[1]) if (match := INTERVAL_START.match(name)) else math.inf
    return edge, re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def escape_formula(name: str) -> str:
    """Prefix `name` with an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{name}" if FORMULA.match(name) else name


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text.removeprefix("'").strip() if FORMULA.match(text) else text
