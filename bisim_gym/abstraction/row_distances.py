"""Pairwise distances between the rows of a sparse matrix of probabilities."""

from typing import Literal

import numpy as np
from scipy import sparse

from bisim_gym._utils.arrays import Floats
from bisim_gym._utils.compilation import Rows, compile_kernel, get_csr_arrays, index
from bisim_gym._utils.validation import require_memory
from bisim_gym.mdp.outcomes import Sparse

type Norm = Literal["chebyshev", "cityblock"]

# SciPy's dense loop is faster up to this many columns, or from this fraction of nonzero entries.
MAX_DENSE_COLUMNS, MIN_DENSITY = 100, 1 / 8


def compute_row_distances(rows: Sparse, norm: Norm) -> Floats:
    """Return the condensed distances between `rows`, each of which sums to 1."""
    from scipy.spatial.distance import pdist

    used, columns = np.unique(rows.indices, return_inverse=True)
    shape = n_rows, n_columns = rows.shape[0], len(used)
    is_dense = n_columns <= MAX_DENSE_COLUMNS or rows.nnz >= MIN_DENSITY * n_rows * n_columns
    require_memory(
        f"Splitting a block of {n_rows:,} distinct states",
        n_rows * (16 * n_rows + 8 * n_columns * is_dense),
        "Pass a smaller reward_gap or epsilon, which splits the block at less cost.",
    )
    table = sparse.csr_array((rows.data.copy(), columns, rows.indptr.copy()), shape=shape)
    if is_dense:
        return np.asarray(pdist(table.toarray(), norm), np.float64)
    table.sum_duplicates()
    return _compare_sparse_rows(get_csr_arrays(table), n_columns, norm == "cityblock")


@compile_kernel
def _compare_sparse_rows(rows: Rows, n_columns: int, is_l1: bool) -> Floats:
    """Read each distance from what one row has in excess of the other, in its own columns.

    The L1 distance is twice the total excess of either row. The maximum norm needs both rows'.
    """
    starts, columns, masses = rows
    n_rows = len(starts) - 1
    distances, dense_row = np.zeros(n_rows * (n_rows - 1) // 2), np.zeros(n_columns)
    for row in range(n_rows):
        for entry in range(starts[row], starts[row + 1]):
            dense_row[columns[entry]] = masses[entry]
        for other in range(row + 1 if is_l1 else 0, n_rows):
            distance = 0.0
            for entry in range(index(starts[other]), index(starts[other + 1])):
                excess = max(0.0, masses[entry] - dense_row[columns[entry]])
                distance = distance + 2 * excess if is_l1 else max(distance, excess)
            if other != row:
                low, high = min(row, other), max(row, other)
                pair = low * (2 * n_rows - low - 1) // 2 + high - low - 1
                distances[pair] = max(distances[pair], distance)
        for entry in range(starts[row], starts[row + 1]):
            dense_row[columns[entry]] = 0
    return distances
