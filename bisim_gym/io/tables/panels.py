"""Panels: a column `step` of dates or evenly spaced times, and units whose follow-up ends."""

import calendar
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym._utils.errors import DataError, warn_caller
from bisim_gym.io.tables.columns import Column
from bisim_gym.io.tables.labels import encode_identifiers
from bisim_gym.io.tables.ordering import MISSING_BEGINNING, UNORDERED_HINT, RowOrder
from bisim_gym.io.tables.table import Table

MIN_CALENDAR_NUMBER = 1000  # Years and timestamps are no smaller; a count starts lower.
RELATIVE_TOLERANCE = 1e-6  # of the interval between steps
MAX_LISTED_UNITS = 5


class Steps(NamedTuple):
    """Each row's step count, and for calendar times whether it is in the table's last period."""

    counts: Floats
    is_last_period: Bools | None = None


def parse_steps(table: Table) -> Steps | None:
    """Return the column `step`, if there is one. Times become counts within each episode."""
    if "step" not in table:
        return None
    column = table["step"]
    if "episode" in table and _holds_dates(column):
        return _count_periods(table, list(_iterate_clocks(table)), is_calendar=True)
    times = column.parse_numbers()
    is_count = (times >= 0) & (times == np.floor(times))
    first = float(times.min())
    is_consecutive = first <= 1 and (times.max() == first or (times == first + 1).any())
    if "episode" in table and first >= 0 and not (is_count.all() and is_consecutive):
        return _count_periods(table, [times], is_calendar=first >= MIN_CALENDAR_NUMBER)
    column.validate_rows(is_count, "but must count the steps of its episode from 0 or 1")
    return Steps(times)


def find_final_observations(
    table: Table, order: RowOrder, steps: Steps | None, is_unfinished: Bools, is_censored: Bools
) -> Bools:
    """Return the episodes whose last row is in the last period, and so is a final observation.

    That includes terminated ones: keeping the steps of a period only where they terminated would
    overstate termination.

    Args:
        table: A log without `next_state`.
        order: Its rows by episode.
        steps: Its column `step`.
        is_unfinished: The episodes whose last row has no successor and does not terminate.
        is_censored: Those declared to stop for a reason other than their outcome.
    """
    last = np.flatnonzero(order.is_last)
    lengths = np.diff(last, prepend=-1)
    is_complete = lengths == lengths.max()
    if steps and steps.is_last_period is not None:
        is_last_period = order.sort_column(steps.is_last_period)[last]
        # Under staggered entry, follow-up ends either on one date or after one duration.
        if not (is_complete | is_censored | ~is_unfinished).all():
            is_complete = is_last_period
    if len(early := np.flatnonzero(is_unfinished & ~is_complete & ~is_censored)):
        rows = [order.get_row(position) for position in last[early[:MAX_LISTED_UNITS]]]
        units = ""
        if "episode" in table:
            units = ", ".join(table["episode"].describe_cell(row) for row in rows)
            units = f" ({units}{', ...' * (len(early) > MAX_LISTED_UNITS)})"
        raise DataError(
            f"{table['state'].describe_row(rows[0])}: the episode stops before the others without "
            f"terminating, and its last observation is missing. {len(early):,} episodes do"
            f"{units}, and may have ended because of their outcome. If so, mark the last row as "
            "terminated. Otherwise add a next_state column, or close the episode with a row that "
            "has a state but no action and no reward."
        )
    is_final: Bools = is_complete | is_unfinished
    if (lengths[is_final] == 1).all() and is_final.all():
        raise DataError(
            f"{table.name} has one row for each episode, without termination, so every last "
            "observation is missing. Add a next_state column, or pass horizon=1."
        )
    warn_caller(
        f"{table.name}: {is_unfinished.sum():,} episodes end in a row without a successor. Each "
        "episode's row in the last period serves as its final observation, and its action and "
        "reward are not used."
    )
    return is_final


def _holds_dates(column: Column) -> bool:
    text = column.get_text(0)
    return text[:4].isdigit() and text[4:5] == "-"


def _iterate_clocks(table: Table) -> Iterator[Floats]:
    """Yield each row's time in local seconds, in UTC seconds and, where exact, in months."""
    column = table["step"]
    texts, codes = column.categories
    parsed = list(map(_parse_date, texts))
    is_date = np.array([date is not None for date in parsed])
    column.validate_rows(is_date[codes], "but must be an ISO date such as 2024-01-31 or 2024-01")
    dates = [date for date in parsed if date]
    yield np.array([date.replace(tzinfo=UTC).timestamp() for date in dates])[codes]
    yield np.array([date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates])[codes]
    fields = [
        (d.year * 12 + d.month, d.day, calendar.monthrange(d.year, d.month)[1]) for d in dates
    ]
    months, days, month_lengths = np.array(fields)[codes].T
    units = np.unique(encode_identifiers(table["episode"]), return_inverse=True)[1]
    due_days = np.zeros(units.max() + 1, np.int64)
    np.maximum.at(due_days, units, days)
    # A row on another day than its episode's lies between months, which makes its gaps uneven.
    yield months + (days - np.minimum(due_days[units], month_lengths)) / 32


def _parse_date(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(f"{text}-01" if len(text) == len("2024-01") else text)
    except ValueError:
        return None


def _count_periods(table: Table, clocks: list[Floats], *, is_calendar: bool) -> Steps:
    """Count each episode's rows in time order. One of `clocks` must space all of them evenly."""
    column, units = table["step"], encode_identifiers(table["episode"])
    candidates = []
    for times in clocks:
        rows = np.lexsort((times, units))
        is_linked = units[rows][1:] == units[rows][:-1]
        gaps = np.diff(times[rows])
        values, frequencies = np.unique(gaps[is_linked & (gaps > 0)], return_counts=True)
        interval = values[frequencies.argmax()] if len(values) else np.inf
        is_uneven = is_linked & ~np.isclose(gaps, interval, RELATIVE_TOLERANCE, 0)
        candidates.append((times, rows, is_linked, is_uneven, interval))
    times, rows, is_linked, is_uneven, interval = min(candidates, key=lambda c: c[3].sum())
    if is_uneven.any():
        previous, row = rows[is_uneven.argmax() :][:2]
        rule = (
            f"but the previous one of episode {table['episode'].describe_cell(row)} is "
            f"{column.describe_cell(previous)} ({column.describe_row(previous)}), which is not "
            f"the usual interval. Steps must be evenly spaced, and {is_uneven.sum():,} gaps are "
            "uneven. Add the missing rows, or give a step column that counts the decisions"
        )
        raise column.build_error(row, rule)
    first_positions: Ints = np.flatnonzero(np.append(True, ~is_linked))
    if not is_calendar:  # Only a calendar allows staggered entry.
        origin = times.min() if times.min() <= interval * (1 + RELATIVE_TOLERANCE) else 0
        if len(late := rows[first_positions][times[rows[first_positions]] != origin]):
            raise column.build_error(
                late.min(), f"{MISSING_BEGINNING.format(origin)}. {UNORDERED_HINT}"
            )
    counts = np.empty(len(rows))
    counts[rows] = np.arange(len(rows)) - np.repeat(
        first_positions, np.diff(first_positions, append=len(rows))
    )
    return Steps(counts, times > times.max() - interval * (1 - RELATIVE_TOLERANCE))
