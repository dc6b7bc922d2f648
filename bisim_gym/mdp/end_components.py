"""End components: sets of pairs in which a policy can remain without ever terminating."""

import numpy as np

from bisim_gym._utils.arrays import Bools, Ints, compute_row_indices
from bisim_gym._utils.compilation import Rows, compile_kernel, get_csr_arrays
from bisim_gym.mdp.model import MDP
from bisim_gym.mdp.reachability import label_strong_components, relabel_columns


def find_end_components(mdp: MDP, is_candidate: Bools, blocks: Ints) -> tuple[Ints, Bools]:
    """Find the maximal end components of the model in which each block has all its states' pairs.

    Args:
        mdp: The model.
        is_candidate: The pairs that a component may use unless they can terminate, shape (S, A).
        blocks: The block of each state, numbered from 0.

    Returns:
        A label for each state, shared exactly by the states of one block or component, and the
        (S, A) mask of the pairs that belong to a component.
    """
    is_member = (is_candidate & (mdp.termination == 0)).ravel()
    if not is_member.any():
        return blocks, is_member.reshape(is_candidate.shape)
    matrix, n_blocks = mdp.continuation, int(blocks.max()) + 1
    rows, row_blocks = compute_row_indices(matrix.indptr), np.repeat(blocks, mdp.n_actions)
    sources, targets = row_blocks[rows], blocks[matrix.indices]
    leaves_block = np.bincount(rows[sources != targets], minlength=len(is_member)) > 0
    predecessors = get_csr_arrays(relabel_columns(matrix, blocks, n_blocks).T.tocsr())
    while True:
        n_moves = np.bincount(row_blocks[is_member & leaves_block], minlength=n_blocks)
        _prune_pairs(predecessors, row_blocks, n_moves, is_member)
        is_edge = is_member[rows]
        labels = label_strong_components(sources[is_edge], targets[is_edge], n_blocks)
        leaving_rows = rows[is_edge & (labels[sources] != labels[targets])]
        if not leaving_rows.size:
            return labels[blocks].astype(np.int64), is_member.reshape(is_candidate.shape)
        is_member[leaving_rows] = False


@compile_kernel
def _prune_pairs(predecessors: Rows, row_blocks: Ints, n_moves: Ints, is_member: Bools) -> None:
    """Remove, transitively, the pairs that can enter a block that no member pair leaves.

    `n_moves` counts the member pairs that can leave each block. Without this step, a path would
    need one search for components per block.
    """
    starts, rows, _ = predecessors
    stack, size = np.empty(len(n_moves), np.int64), 0
    for block in range(len(n_moves)):
        if not n_moves[block]:
            stack[size] = block
            size += 1
    while size:
        size -= 1
        block = stack[size]
        for row in rows[starts[block] : starts[block + 1]]:
            source = row_blocks[row]
            if is_member[row] and source != block:
                is_member[row] = False
                n_moves[source] -= 1
                if not n_moves[source]:
                    stack[size] = source
                    size += 1
