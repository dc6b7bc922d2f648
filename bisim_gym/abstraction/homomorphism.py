"""The coarsest MDP homomorphism, by splitting pairs and states in turn on random signatures.

Pairs are split by reward and by their mass into the blocks of states. States are split by the set
of classes that their pairs are in. As in `exact.py`, the result is measured before it is accepted.
"""

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.compilation import Rows, compile_borrowing_kernel, get_csr_arrays, signed
from bisim_gym.abstraction.bounds import attach_diameter_bound
from bisim_gym.abstraction.exact import TOLERANCE, compute_max_gap
from bisim_gym.abstraction.gaps import attach_gaps, compute_block_gaps
from bisim_gym.abstraction.indexing import label_pairs, renumber_blocks
from bisim_gym.abstraction.partition import Abstraction, find_first_states
from bisim_gym.abstraction.signatures import (
    WORK_PER_CALL,
    RefinementState,
    add_predecessor_masses,
    create_single_block,
    split_blocks,
    split_blocks_inline,
)
from bisim_gym.mdp.model import MDP, require_model
from bisim_gym.mdp.reward_scale import compress_rewards

HASH_RANGE = 2**40  # Multiples of its reciprocal differ by more than a signature's rounding.


def compute_homomorphism(mdp: MDP) -> Abstraction:
    """Build the fewest blocks whose members are bisimilar once their actions are relabeled.

    Two states share a block if each allowed action of one has a match in the other, with the same
    mean reward and the same distribution over blocks. So every symmetry of the model is merged.
    Numbers that differ only by rounding count as equal.

    Args:
        mdp: The model, at any discount.

    Returns:
        An `Abstraction` with `action_labels` and every gap measured. An abstract action has the
        number of the first matching action of its block's first state. `lift` turns a policy of
        `abstract_mdp(mdp, result)` into a ground policy of the same value.

    Raises:
        TypeError: `mdp` is not an `MDP`.

    References:
        Ravindran and Barto, Model Minimization in Hierarchical Reinforcement Learning,
        doi:10.1007/3-540-45622-8_15.

    >>> mirrored = MDP(np.full((2, 2, 2), 0.5), [[0, 1], [1, 0]], 0.9)
    >>> homomorphism = compute_homomorphism(mirrored)
    >>> homomorphism.labels.tolist(), homomorphism.action_labels.tolist()
    ([0, 0], [[0, 1], [1, 0]])
    """
    require_model(mdp)
    (n_states, n_actions), n_pairs = mdp.rewards.shape, mdp.rewards.size
    rewards, reward_unit = compress_rewards(mdp.rewards)
    states, pairs = create_single_block(n_states), create_single_block(n_pairs)
    predecessors, is_seen = get_csr_arrays(mdp.continuation.T.tocsr()), np.zeros(n_pairs, np.uint8)
    n_blocks = n_classes = 1
    rng = np.random.default_rng(0)  # The keys affect the run time, not the result.
    while True:
        keys = np.asarray(rng.uniform(1, 2, n_states))
        class_keys = rng.integers(HASH_RANGE, size=n_pairs)
        pairs.signatures[:] = 2 + rng.uniform(0.5, 1) / reward_unit * rewards.ravel()
        pairs.signatures[:] += mdp.continuation @ keys[states.labels]
        pairs.touched[:] = np.arange(n_pairs)
        n_classes, _ = split_blocks(pairs, n_pairs, n_classes)
        pairs.moved[:], n_moved = np.arange(n_pairs), n_pairs
        while n_moved:
            n_blocks, n_classes, n_moved = _propagate_splits(
                states, pairs, predecessors, keys, class_keys, is_seen, n_blocks, n_classes, n_moved
            )
        blocks = _label_actions(mdp, renumber_blocks(states.labels), pairs.labels)
        if blocks is not None:
            gaps = compute_block_gaps(mdp, blocks)
            reward_gap = compute_max_gap(label_pairs(mdp, blocks)[0], rewards.ravel()) / reward_unit
            if max(gaps[1].max(), reward_gap) <= TOLERANCE * n_actions:
                return attach_diameter_bound(mdp, attach_gaps(blocks, gaps))


def _label_actions(mdp: MDP, labels: Ints, pair_classes: Ints) -> Abstraction | None:
    """Number the classes of pairs within each block. Return None if a split was missed."""
    is_allowed = np.ones(mdp.rewards.shape, bool) if mdp.action_mask is None else mdp.action_mask
    states, actions = np.nonzero(is_allowed)
    keys = labels[states].astype(np.int64) * len(pair_classes) + pair_classes[is_allowed.ravel()]
    _, first_pairs, groups = np.unique(keys, return_index=True, return_inverse=True)
    representatives = find_first_states(labels)[labels]
    action_labels = np.full(is_allowed.shape, -1)
    action_labels[is_allowed] = actions[first_pairs][groups]
    has_action = np.zeros(is_allowed.shape, bool)
    has_action[states, action_labels[is_allowed]] = True
    is_consistent = np.array_equal(states[first_pairs][groups], representatives[states])
    if not is_consistent or not np.array_equal(has_action, has_action[representatives]):
        return None
    return Abstraction(labels, action_labels=action_labels)


@compile_borrowing_kernel
def _propagate_splits(
    states: RefinementState,
    pairs: RefinementState,
    predecessors: Rows,
    keys: Floats,
    class_keys: Ints,
    is_seen: Ints,
    n_blocks: int,
    n_classes: int,
    n_moved: int,
) -> tuple[int, int, int]:
    """Split the states of the moved pairs, then the pairs that enter the moved states, and repeat.

    Returns:
        The numbers of blocks, of classes and of moved pairs, after about `WORK_PER_CALL` entries.
    """
    n_actions, work = len(pairs.labels) // len(states.labels), 0
    while n_moved and work < WORK_PER_CALL:
        n_touched = 0
        for pair in pairs.moved[:n_moved]:
            state = signed(pair) // n_actions
            if not states.signatures[state]:
                classes, total = pairs.labels[state * n_actions : (state + 1) * n_actions], 0
                for pair_class in classes:  # A class counts once, however many actions it has.
                    if not is_seen[pair_class]:
                        is_seen[pair_class], total = 1, total + class_keys[pair_class]
                for pair_class in classes:
                    is_seen[pair_class] = 0
                states.signatures[state] = 1 + total % HASH_RANGE / HASH_RANGE
                states.touched[n_touched] = state
                n_touched += 1
        work += n_touched * n_actions
        n_blocks, n_moved = split_blocks_inline(states, n_touched, n_blocks)
        n_touched, n_entries = add_predecessor_masses(pairs, predecessors, states, keys, n_moved)
        work += n_entries
        n_classes, n_moved = split_blocks_inline(pairs, n_touched, n_classes)
    return n_blocks, n_classes, n_moved
