"""Partitions within given limits on rewards, next blocks or Q*.

Splitting a block changes the next-block distributions of other states. So blocks are measured
and split, by complete linkage, until none is too wide. A limit is met up to rounding.
"""

import functools

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym._utils.progress import create_progress_bar
from bisim_gym._utils.validation import validate_number
from bisim_gym.abstraction.exact import TOLERANCE, compute_coarsest_bisimulation
from bisim_gym.abstraction.gaps import attach_gaps, compute_block_gaps, measure_abstraction
from bisim_gym.abstraction.indexing import build_state_rows, label_columns, renumber_blocks
from bisim_gym.abstraction.linkage import cluster_complete_linkage
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.abstraction.row_clustering import (
    bisect_rows,
    choose_max_rows,
    cluster_rows,
    cut_at_gaps,
    split_groups,
)
from bisim_gym.abstraction.row_distances import Norm, compute_row_distances
from bisim_gym.mdp.masks import fill_masked_entries, label_action_sets
from bisim_gym.mdp.model import MDP, require_model
from bisim_gym.mdp.outcomes import Sparse
from bisim_gym.mdp.planning import solve
from bisim_gym.mdp.reachability import relabel_columns
from bisim_gym.mdp.reward_scale import compress_rewards, compute_reward_scale

N_PROJECTIONS = 4  # for each action


def model_irrelevance(mdp: MDP, reward_gap: float, l1_gap: float) -> Abstraction:
    """Build an (ε_R, ε_P) model-irrelevance abstraction.

    Args:
        mdp: The model.
        reward_gap: Under each action, members of a block differ by at most this in mean reward.
        l1_gap: And by at most this, in [0, 2], in L1 distance over next blocks.

    Returns:
        The blocks, with their measured gaps. They need not be the fewest possible.

    Raises:
        ValidationError: A gap is out of range.
        MemoryError: A block to split has too many distinct states.

    References:
        Tercan and Ozay, On the Relation of Bisimulation, Model Irrelevance, and Corresponding
        Policy Performance Bounds, Definition 4.
    """
    return _refine_to_limits(mdp, reward_gap, validate_number("l1_gap", l1_gap, 0, 2), "cityblock")


def eta_abstraction(mdp: MDP, eta: float, reward_gap: float = 0) -> Abstraction:
    """Build an η-abstraction, which limits the gap in the probability of each next block.

    Args:
        mdp: The model.
        eta: That limit, in [0, 1].
        reward_gap: The limit on the gap in mean reward. The paper has none, but its theorem needs
            equal rewards.

    Returns:
        The blocks, with their measured gaps. They need not be the fewest possible.

    Raises:
        ValidationError: A gap is out of range.
        MemoryError: A block to split has too many distinct states.

    References:
        Zhuang, Safe Policy Improvement Based on ε-Bisimulation, Definition 1.

    >>> from bisim_gym import zhuang_figure_3
    >>> eta_abstraction(zhuang_figure_3(), eta=0.3).labels.tolist()
    [0, 1, 0, 2]
    """
    return _refine_to_limits(mdp, reward_gap, validate_number("eta", eta, 0, 1), "chebyshev")


def q_irrelevance(mdp: MDP, epsilon: float = 0) -> Abstraction:
    """Build blocks whose members' Q* differ by at most `epsilon` under each action.

    Args:
        mdp: The model.
        epsilon: The limit. Below four times the error of `solve`, values within that error count
            as equal.

    Returns:
        The blocks, with their measured gaps, which may be large.

    Raises:
        ValidationError: `epsilon` is negative, or as in `solve`.

    References:
        Abel, Hershkowitz and Littman, Near Optimal Behavior via Approximate State Abstraction,
        arXiv:1701.04113.
    """
    epsilon, solution = validate_number("epsilon", epsilon), solve(mdp)
    limit = max(epsilon - 2 * solution.value_error, 2 * solution.value_error)
    q = fill_masked_entries(solution.q, mdp.action_mask)
    action_sets = label_action_sets(mdp.action_mask, mdp.n_states)
    return measure_abstraction(mdp, cluster_rows(q, limit, action_sets))


def _refine_to_limits(mdp: MDP, reward_gap: float, limit: float, norm: Norm) -> Abstraction:
    require_model(mdp)
    if not validate_number("reward_gap", reward_gap) and not limit:
        return compute_coarsest_bisimulation(mdp)
    return refine_by_next_blocks(mdp, cluster_rewards(mdp, reward_gap), limit, norm)


def cluster_rewards(mdp: MDP, reward_gap: float) -> Ints:
    """Group the states that allow the same actions, and whose rewards are within `reward_gap`."""
    rewards, scale = mdp.rewards, compute_reward_scale(mdp.rewards)
    if not reward_gap:
        rewards, scale = compress_rewards(rewards)
    action_sets = label_action_sets(mdp.action_mask, mdp.n_states)
    return cluster_rows(rewards, reward_gap + TOLERANCE * scale, action_sets)


def refine_by_next_blocks(mdp: MDP, labels: Ints, limit: float, norm: Norm) -> Abstraction:
    """Split the blocks `labels` until their gaps over next blocks are within `limit` in `norm`."""
    matrix, rng, exact = build_state_rows(mdp), np.random.default_rng(0), False
    with create_progress_bar("splitting", None, "rounds") as bar:
        while True:
            blocks = Abstraction(labels)
            gaps = compute_block_gaps(mdp, blocks, exact=exact)
            too_wide = gaps[1 if norm == "chebyshev" else 2] > limit + 2 * TOLERANCE
            if not too_wide.any():
                return attach_gaps(blocks, gaps)
            # The L1 gap of a large block may be overstated, by up to twice.
            if norm == "cityblock" and not exact and gaps[2].max() <= 2 * (limit + 2 * TOLERANCE):
                exact = True
                continue
            block_masses = relabel_columns(matrix, label_columns(mdp, blocks), blocks.n_blocks + 1)
            labels = _split_by_next_blocks(
                labels, too_wide, block_masses, norm, limit + TOLERANCE, rng, exact=exact
            )
            # If nothing was split, the L1 bound was too loose.
            exact = exact or int(labels.max()) < blocks.n_blocks
            bar.update()


def _split_by_next_blocks(
    labels: Ints,
    too_wide: Bools,
    block_masses: Sparse,
    norm: Norm,
    limit: float,
    rng: np.random.Generator,
    *,
    exact: bool,
) -> Ints:
    """Split the blocks that are `too_wide`, which is certain only if `exact`.

    `block_masses` has shape (S·A, Z + 1). Too many distinct states for complete linkage are split
    by random projections, and the next round measures the parts.
    """
    n_actions = block_masses.shape[0] // len(labels)
    hashed = np.asarray(block_masses @ rng.random(block_masses.shape[1])).reshape(-1, n_actions)
    signatures = (hashed * rng.random(n_actions)).sum(axis=1).round(13)
    states = np.flatnonzero(too_wide[labels])
    max_rows = choose_max_rows(labels[states], signatures[states])
    if len(states) > max_rows and len(np.unique(signatures[states])) > max_rows:
        projections = _project_rows(block_masses, norm, rng).reshape(len(labels), -1)
        parts = cut_at_gaps(projections[states], limit, labels[states])
        if _count_pairs(parts) < 0.75 * _count_pairs(labels[states]):  # Worth another round.
            refined = labels.astype(np.int64)
            refined[states] = len(too_wide) + parts
            return renumber_blocks(refined)

    def split(members: Ints) -> Ints:
        _, firsts, inverse = np.unique(signatures[members], return_index=True, return_inverse=True)
        if len(firsts) > max_rows:
            parts = bisect_rows(projections[members[firsts]], limit)
            if exact and not parts.any():  # The projections miss the gap, so force one cut.
                parts = bisect_rows(projections[members[firsts]], 0, len(firsts) - 1)
            return parts[inverse]
        rows = members[firsts] * n_actions
        by_action = (compute_row_distances(block_masses[rows + a], norm) for a in range(n_actions))
        distances = functools.reduce(np.maximum, by_action)
        return cluster_complete_linkage(distances, limit)[inverse]

    return split_groups(labels, too_wide, split)


def _count_pairs(labels: Ints) -> int:
    sizes = np.bincount(labels)
    return int(sizes @ (sizes - 1)) // 2


def _project_rows(rows: Sparse, norm: Norm, rng: np.random.Generator) -> Floats:
    """Return random projections, none of which differs by more than two rows do in `norm`."""
    # With keys in [0, 1], the difference is at most the mass that one row has in excess.
    max_entries = min(int(np.diff(rows.indptr).max()), rows.shape[1] - 1)
    weight = 2 if norm == "cityblock" else 1 / max_entries
    return np.asarray(rows @ (weight * rng.random((rows.shape[1], N_PROJECTIONS))))
