"""Groups of table rows, within which no column varies by more than a limit."""

from collections.abc import Callable

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints, compute_group_extremes, compute_row_starts
from bisim_gym.abstraction.indexing import renumber_blocks
from bisim_gym.abstraction.linkage import cluster_complete_linkage

MAX_LINKAGE_ROWS = 10_000  # Linkage is quadratic, so more distinct rows are bisected first.
MAX_PART_ROWS = 256  # Bisection stops at this many rows.
MAX_TOTAL_PAIRS = 5 * 10**8  # If linkage of all groups compares more, they are bisected too.


def cluster_rows(table: Floats, limit: float, labels: Ints) -> Ints:
    """Split the groups `labels` until no column of `table` varies by more than `limit` in one."""
    from scipy.spatial.distance import pdist

    def split(members: Ints) -> Ints:
        rows, inverse = np.unique(table[members], axis=0, return_inverse=True)
        if len(rows) > max_rows:
            return cluster_rows(rows, limit, bisect_rows(rows, limit))[inverse.ravel()]
        distances = np.asarray(pdist(rows, "chebyshev"), np.float64)
        return cluster_complete_linkage(distances, limit)[inverse.ravel()]

    labels = cut_at_gaps(table, limit, labels)
    low, high = compute_group_extremes(labels, table, int(labels.max()) + 1)
    too_wide = (high - low).max(axis=1) > limit
    is_split = too_wide[labels]
    signatures = (table[is_split] * np.sqrt(np.arange(2, table.shape[1] + 2))).sum(axis=1)
    max_rows = choose_max_rows(labels[is_split], signatures)
    return split_groups(labels, too_wide, split)


def choose_max_rows(labels: Ints, signatures: Floats) -> int:
    """Return the most distinct rows that a group may have for complete linkage to split it.

    `labels` and `signatures` give the group and a hash of each row that is to be split.
    """
    if len(labels) * MAX_LINKAGE_ROWS <= 2 * MAX_TOTAL_PAIRS:
        return MAX_LINKAGE_ROWS
    sizes = np.bincount(labels[np.unique(signatures, return_index=True)[1]])
    sizes = sizes[sizes <= MAX_LINKAGE_ROWS]
    return MAX_PART_ROWS if sizes @ sizes > 2 * MAX_TOTAL_PAIRS else MAX_LINKAGE_ROWS


def cut_at_gaps(table: Floats, limit: float, labels: Ints) -> Ints:
    """Cut the groups wherever consecutive values of a column differ by more than `limit`.

    No valid group spans such a gap, so these cuts lose nothing.
    """
    labels = labels.astype(np.int64)
    for column in table.T:
        order = np.lexsort((column, labels))
        cuts = (np.diff(labels[order]) > 0) | (np.diff(column[order]) > limit)
        labels[order] = compute_row_starts(cuts.astype(np.int64))
    return labels


def bisect_rows(table: Floats, limit: float, max_rows: int = MAX_PART_ROWS) -> Ints:
    """Cut the rows in two, repeatedly, until each part is within `limit` or has `max_rows` rows.

    A cut takes the widest gap in the middle half of the widest column, so it avoids clusters.
    """
    labels, pending = np.zeros(len(table), np.int64), [np.arange(len(table))]
    n_parts = 1
    while pending:
        members = pending.pop()
        if len(members) <= max_rows or (widths := np.ptp(table[members], axis=0)).max() <= limit:
            continue
        column = table[members, widths.argmax()]
        values = np.sort(column)
        gaps = np.diff(((values - values[0]) / widths.max()).clip(0.25, 0.75))
        is_above = column > values[gaps.argmax()]
        labels[members[is_above]], n_parts = n_parts, n_parts + 1
        pending += [members[is_above], members[~is_above]]
    return labels


def split_groups(labels: Ints, is_selected: Bools, split: Callable[[Ints], Ints]) -> Ints:
    """Replace each selected group by the parts that `split` makes of its members."""
    members, firsts = np.argsort(labels, kind="stable"), compute_row_starts(np.bincount(labels))
    refined = firsts[labels]
    for group in np.flatnonzero(is_selected):
        rows = members[firsts[group] : firsts[group + 1]]
        refined[rows] += split(rows)
    return renumber_blocks(refined)
