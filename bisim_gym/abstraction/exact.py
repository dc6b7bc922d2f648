"""The coarsest exact bisimulation, by splitting blocks on random signatures.

A state's signature is its mass into each block, times a random key of that block. States whose
signatures differ are not bisimilar, so every split is valid. Measuring the result shows whether a
split was missed, and if so refinement continues with new keys.
"""

import functools

import numpy as np
from scipy import sparse

from bisim_gym._utils.arrays import Floats, Ints, compute_group_extremes
from bisim_gym._utils.compilation import (
    Rows,
    compile_borrowing_kernel,
    get_csr_arrays,
    index,
    map_parallel,
    partition_range,
    signed,
)
from bisim_gym.abstraction.gaps import attach_gaps, compute_block_gaps
from bisim_gym.abstraction.indexing import renumber_blocks
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.abstraction.signatures import (
    WORK_PER_CALL,
    RefinementState,
    add_predecessor_masses,
    create_single_block,
    split_blocks,
    split_blocks_inline,
)
from bisim_gym.mdp.masks import label_action_sets
from bisim_gym.mdp.model import MDP
from bisim_gym.mdp.reward_scale import compress_rewards

TOLERANCE = 1e-11  # The widest gap that is accepted, for each action.


def compute_coarsest_bisimulation(mdp: MDP) -> Abstraction:
    """Return the fewest blocks whose members agree in masks, rewards and next blocks."""
    n_states, n_actions = mdp.rewards.shape
    rewards, reward_unit = compress_rewards(mdp.rewards)
    refiner, n_blocks = create_single_block(n_states), 1
    if mdp.action_mask is not None:
        refiner.signatures[:] = 1 + label_action_sets(mdp.action_mask, n_states) / n_states
        refiner.touched[:] = np.arange(n_states)
        n_blocks, _ = split_blocks(refiner, n_states, n_blocks)
    rows = get_csr_arrays(mdp.continuation)
    rng = np.random.default_rng(0)  # The keys affect the run time, not the result.
    while True:
        keys = np.asarray(rng.uniform(1, 2, n_states))
        weights, reward_weights = rng.uniform(0.5, 1, (2, n_actions)) / n_actions
        reward_weights /= reward_unit
        n_moved = n_states
        while n_moved > n_states // 8 and n_blocks < n_states:
            # While there is one block, transitions distinguish states only by termination.
            move_weights = weights * (n_blocks > 1 or mdp.can_terminate)
            compute_part = functools.partial(
                _compute_signatures,
                refiner,
                rows,
                rewards,
                keys.take(refiner.labels),
                move_weights,
                reward_weights,
            )
            map_parallel(compute_part, partition_range(n_states, len(rows[2])))
            n_blocks, n_moved = split_blocks(refiner, n_states, n_blocks)
        if n_moved and n_blocks < n_states:
            predecessors = _build_predecessor_rows(mdp, weights)
            while n_moved:
                n_blocks, n_moved = _propagate_splits(
                    refiner, predecessors, keys, n_blocks, n_moved
                )
        blocks = Abstraction(renumber_blocks(refiner.labels))
        gaps = compute_block_gaps(mdp, blocks)
        reward_gap = (
            gaps[0].max() if rewards is mdp.rewards else compute_max_gap(blocks.labels, rewards)
        )
        if max(gaps[1].max(), reward_gap / reward_unit) <= TOLERANCE * n_actions:
            return attach_gaps(blocks, gaps)


def compute_max_gap(labels: Ints, table: Floats) -> float:
    """Return the largest difference in one column of `table` between rows that share a label."""
    low, high = compute_group_extremes(labels, table, int(labels.max()) + 1)
    return float((high - low).max())


def _build_predecessor_rows(mdp: MDP, weights: Floats) -> Rows:
    """Return each state's predecessors, with their probability times the action's weight."""
    matrix = mdp.continuation
    masses = matrix.data * np.repeat(np.tile(weights, mdp.n_states), np.diff(matrix.indptr))
    by_state = (masses, matrix.indices, matrix.indptr[:: mdp.n_actions].copy())
    return get_csr_arrays(sparse.csc_array(by_state, shape=(mdp.n_states, mdp.n_states)).tocsr())


@compile_borrowing_kernel
def _compute_signatures(
    refiner: RefinementState,
    rows: Rows,
    rewards: Floats,
    keys: Floats,
    weights: Floats,
    reward_weights: Floats,
    part: tuple[int, int],
) -> None:
    """Hash the rewards and the expected next key of each state in `part`, and mark it touched."""
    starts, columns, masses = rows
    for state in range(index(part[0]), index(part[1])):
        signature = 2.0
        for action in range(len(weights)):
            row, next_key = signed(state) * len(weights) + action, 0.0
            if weights[action]:
                for entry in range(index(starts[index(row)]), index(starts[index(row + 1)])):
                    next_key += masses[entry] * keys[columns[entry]]
            signature += (
                weights[action] * next_key + reward_weights[action] * rewards[state, action]
            )
        refiner.signatures[state], refiner.touched[state] = signature, state


@compile_borrowing_kernel
def _propagate_splits(
    refiner: RefinementState, predecessors: Rows, keys: Floats, n_blocks: int, n_moved: int
) -> tuple[int, int]:
    """Split by the mass into the newest blocks alone, for about `WORK_PER_CALL` entries.

    Members of a block agreed on the parent blocks, so they also agree on the remainders.
    """
    work = 0
    while n_moved and work < WORK_PER_CALL:
        n_touched, n_entries = add_predecessor_masses(refiner, predecessors, refiner, keys, n_moved)
        work += n_entries
        n_blocks, n_moved = split_blocks_inline(refiner, n_touched, n_blocks)
    return n_blocks, n_moved
