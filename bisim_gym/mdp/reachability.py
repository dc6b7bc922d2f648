"""Graph searches on sparse transition matrices. SciPy is imported on first use."""

import numpy as np

from bisim_gym._utils.arrays import Bools, Ints, compute_row_indices
from bisim_gym.mdp.outcomes import Sparse


def find_reachable_states(graph: Sparse, sources: Bools) -> Bools:
    """Return the mask of the states that `graph` reaches from `sources`, in zero or more steps."""
    from scipy.sparse.csgraph import dijkstra

    if not sources.any():
        return sources
    steps = dijkstra(graph, indices=np.flatnonzero(sources), unweighted=True, min_only=True)
    return np.isfinite(steps)


def build_predecessor_graph(matrix: Sparse, row_states: Ints) -> Sparse:
    """Return the (S, S) graph with an edge from each column of `matrix` to its row's state."""
    from scipy.sparse import csr_array

    edges = (matrix.indices, np.repeat(row_states.astype(np.int32), np.diff(matrix.indptr)))
    return csr_array((matrix.data, edges), shape=(matrix.shape[1], matrix.shape[1]))


def relabel_columns(matrix: Sparse, labels: Ints, n_labels: int) -> Sparse:
    """Return `matrix` with column x moved to `labels[x]`. Duplicate entries are not summed."""
    from scipy.sparse import csr_array

    entries = (matrix.data, labels.astype(np.int32, copy=False)[matrix.indices], matrix.indptr)
    return csr_array(entries, shape=(matrix.shape[0], n_labels))


def label_strong_components(sources: Ints, targets: Ints, n_states: int) -> Ints:
    """Return the strongly connected component of each state, given the edges."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    graph = csr_array((np.ones(len(sources)), (sources, targets)), shape=(n_states, n_states))
    return connected_components(graph, connection="strong")[1]


def find_recurrent_states(chain: Sparse, can_terminate: Bools) -> Bools:
    """Return the mask of the states in closed classes of `chain`, which never terminate."""
    sources, targets = compute_row_indices(chain.indptr), chain.indices
    labels = label_strong_components(sources, targets, len(can_terminate))
    is_closed = np.ones(len(labels), np.bool_)
    is_closed[labels[can_terminate]] = False
    is_closed[labels[sources[labels[sources] != labels[targets]]]] = False
    return is_closed[labels]
