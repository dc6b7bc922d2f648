"""The count of each key, and the mean, variance and extremes of the values that occur with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym._utils.compilation import compile_kernel


@dataclass(frozen=True, eq=False)
class GroupedStatistics:
    """One cell for each distinct key, in ascending order."""

    keys: Ints
    visits: Ints
    means: Floats
    squares: Floats  # the sum of squared deviations from the mean
    lows: Floats
    highs: Floats

    def __getitem__(self, cells: Bools | Ints) -> GroupedStatistics:
        return GroupedStatistics(*(column[cells] for column in vars(self).values()))

    def __neg__(self) -> GroupedStatistics:
        return GroupedStatistics(
            self.keys, self.visits, -self.means, self.squares, -self.highs, -self.lows
        )

    def __add__(self, other: GroupedStatistics) -> GroupedStatistics:
        return merge_statistics([self, other])

    def regroup(self, keys: Ints) -> GroupedStatistics:
        """Give each cell a new key, and merge the cells that then share one."""
        columns = (self.visits, self.means, self.squares, self.lows, self.highs)
        return GroupedStatistics(
            *_merge_sorted_cells(np.argsort(keys, kind="stable"), keys, *columns)
        )


def aggregate_by_key(keys: Ints, values: Floats, n_keys: int) -> GroupedStatistics:
    """Count int64 `keys` from range(n_keys), each with its value."""
    distinct_keys, stats = _accumulate_cells(
        keys, np.require(values, requirements="W"), min(len(keys), n_keys)
    )
    order = np.argsort(distinct_keys)
    visits, origins, sums, squares, lows, highs = stats.take(order, axis=0).T
    squares = np.maximum(squares - sums * sums / visits, 0)
    means = origins + sums / visits
    return GroupedStatistics(
        distinct_keys[order], visits.astype(np.int64), means, squares, lows.copy(), highs.copy()
    )


def merge_statistics(parts: Sequence[GroupedStatistics]) -> GroupedStatistics:
    """Return the statistics of all the samples in `parts`."""
    if len(parts) == 1:
        return parts[0]
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    stacked = GroupedStatistics(*(np.concatenate(column) for column in columns))
    return stacked.regroup(stacked.keys)


@compile_kernel
def _accumulate_cells(keys: Ints, values: Floats, max_cells: int) -> tuple[Ints, Floats]:
    """Hash the keys. Sums are taken about each cell's first value, so that they do not cancel."""
    bits = 2
    while (1 << bits) < 2 * max_cells:
        bits += 1
    slots = np.full(1 << bits, -1, np.int32)
    distinct_keys, stats, n_cells = np.empty(max_cells, np.int64), np.empty((max_cells, 6)), 0
    for step in range(len(keys)):
        key, value = keys[step], values[step]
        slot = np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
        while slots[slot] >= 0 and distinct_keys[slots[slot]] != key:
            slot = (slot + 1) & (len(slots) - 1)
        cell = slots[slot]
        if cell < 0:
            slots[slot], distinct_keys[n_cells] = n_cells, key
            stats[n_cells, 0], stats[n_cells, 2], stats[n_cells, 3] = 1, 0, 0
            stats[n_cells, 1] = stats[n_cells, 4] = stats[n_cells, 5] = value
            n_cells += 1
            continue
        deviation = value - stats[cell, 1]
        stats[cell, 0] += 1
        stats[cell, 2] += deviation
        stats[cell, 3] += deviation * deviation
        stats[cell, 4], stats[cell, 5] = min(stats[cell, 4], value), max(stats[cell, 5], value)
    return distinct_keys[:n_cells], stats[:n_cells]


@compile_kernel
def _merge_sorted_cells(
    order: Ints,
    keys: Ints,
    visits: Ints,
    means: Floats,
    squares: Floats,
    lows: Floats,
    highs: Floats,
) -> tuple[Ints, Ints, Floats, Floats, Floats, Floats]:
    """Take the cells in `order`, and pool neighbours with one key by the formulas of Chan et al."""
    integers, stats, last = np.empty((2, len(order)), np.int64), np.empty((4, len(order))), -1
    key, n, mean, square, low, high = (
        integers[0],
        integers[1],
        stats[0],
        stats[1],
        stats[2],
        stats[3],
    )
    for cell in order:
        if last < 0 or key[last] != keys[cell]:
            last += 1
            key[last], n[last], mean[last] = keys[cell], visits[cell], means[cell]
            square[last], low[last], high[last] = squares[cell], lows[cell], highs[cell]
            continue
        shift, share = means[cell] - mean[last], visits[cell] / (n[last] + visits[cell])
        square[last] += squares[cell] + shift * shift * share * n[last]
        mean[last] += shift * share
        n[last] += visits[cell]
        low[last], high[last] = min(low[last], lows[cell]), max(high[last], highs[cell])
    end = last + 1
    return key[:end], n[:end], mean[:end], square[:end], low[:end], high[:end]


def index_distinct_rows(columns: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Return one position of each distinct row of non-negative `columns`, and each row's rank."""
    keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        radix = int(column.max()) + 1
        if (int(keys.max()) + 1) * radix >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * radix + column
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
