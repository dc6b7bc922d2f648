"""The abstract MDP, and two ways to turn its solution into a ground policy (Tercan and Ozay)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bisim_gym._utils.arrays import Floats, sum_by_group
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import validate_finite_array
from bisim_gym.abstraction.indexing import label_pairs, validate_abstraction
from bisim_gym.abstraction.partition import Abstraction, find_first_states
from bisim_gym.mdp.evaluation import action_values
from bisim_gym.mdp.iteration import compute_greedy_policy
from bisim_gym.mdp.model import MDP
from bisim_gym.mdp.outcomes import build_outcomes
from bisim_gym.mdp.planning import Solution, solve


def abstract_mdp(
    mdp: MDP, abstraction: Abstraction | ArrayLike, weights: ArrayLike | None = None
) -> MDP:
    """Build the model on blocks, whose transitions and mean rewards average over the members.

    Args:
        mdp: The ground model.
        abstraction: An `Abstraction`, or the block of each state.
        weights: Each member's weight, of shape (S,) or (S, A), such as an occupancy. They are
            normalized within each block. By default they are equal.

    Returns:
        A model of Z states. It keeps the termination, initial distribution, discount, action mask
        and reward range, but not the reward noise. With `action_labels` its actions are the A′
        abstract actions, each of which averages over its ground pairs.

    Raises:
        ValidationError: `abstraction` or `weights` has the wrong shape, members of a block allow
            different actions, a weight is negative, or a block's weights are all zero.

    References:
        Tercan and Ozay, On the Relation of Bisimulation, Model Irrelevance, and Corresponding
        Policy Performance Bounds, Eq. 1.

    >>> from bisim_gym import zhuang_figure_3
    >>> abstract_mdp(zhuang_figure_3(), [0, 1, 0, 2]).transitions.toarray()[0]
    array([0. , 0.5, 0.5])
    """
    blocks, outcomes = validate_abstraction(mdp, abstraction), mdp.outcomes
    block_rows, n_actions = label_pairs(mdp, blocks)
    shape = n_blocks, _ = blocks.n_blocks, n_actions
    row_weights, mask = _validate_weights(mdp, weights), blocks.abstract_action_mask
    if mdp.action_mask is not None:
        row_weights = row_weights * mdp.action_mask.ravel()
        mask = mdp.action_mask[find_first_states(blocks.labels)] if mask is None else mask
    sums = sum_by_group(block_rows, row_weights, n_blocks * n_actions)
    if mask is not None:
        sums[~mask.ravel()] = np.inf
    if not sums.all():
        block, action = divmod(int(sums.argmin()), n_actions)
        raise ValidationError(
            f"weights are all zero in block {block} under action {action}. Give some member of "
            "each block a positive weight, for example by adding a small constant."
        )
    row_weights = row_weights / sums[block_rows]
    rows, columns = outcomes.rows, blocks.labels[outcomes.next_states].astype(np.int64)
    if outcomes.terminal is not None:
        columns += n_blocks * outcomes.terminal
    entries = (row_weights[rows] * outcomes.probabilities, (block_rows[rows], columns))
    pooled = sparse.csr_array(entries, shape=(len(sums), 2 * n_blocks)).tocoo()
    is_terminal, next_blocks = np.divmod(pooled.col, n_blocks)
    rewards = sum_by_group(block_rows, row_weights * mdp.rewards.ravel(), len(sums)).reshape(shape)
    return MDP(
        build_outcomes(shape, pooled.row, next_blocks, pooled.data, None, is_terminal == 1, mask),
        rewards.clip(*mdp.reward_range),
        mdp.discount,
        sum_by_group(blocks.labels, mdp.initial, n_blocks),
        reward_range=mdp.reward_range,
    )


def naive_refinement(
    mdp: MDP, abstraction: Abstraction | ArrayLike, weights: ArrayLike | None = None
) -> Floats:
    """Return the policy that takes the abstract MDP's optimal action for each state's block.

    Args:
        mdp: The ground model.
        abstraction: An `Abstraction`, or the block of each state.
        weights: As in `abstract_mdp`.

    Returns:
        A deterministic policy, shape (S, A).

    Raises:
        ValidationError: As in `abstract_mdp` and `solve`.

    References:
        Tercan and Ozay, On the Relation of Bisimulation, Model Irrelevance, and Corresponding
        Policy Performance Bounds, Eq. 10.
    """
    return compute_refinements(mdp, abstraction, weights)[1]["naive"]


def smart_refinement(
    mdp: MDP, abstraction: Abstraction | ArrayLike, weights: ArrayLike | None = None
) -> Floats:
    """Return the policy that is greedy for r + γPW, where W is the lifted abstract V*.

    At discount 1, ties go to the action of `naive_refinement`.

    Args:
        mdp: The ground model.
        abstraction: An `Abstraction`, or the block of each state.
        weights: As in `abstract_mdp`.

    Returns:
        A deterministic policy, shape (S, A).

    Raises:
        ValidationError: As in `abstract_mdp` and `solve`.

    References:
        Tercan and Ozay, On the Relation of Bisimulation, Model Irrelevance, and Corresponding
        Policy Performance Bounds, Eq. 11.
    """
    return compute_refinements(mdp, abstraction, weights)[1]["smart"]


def compute_refinements(
    mdp: MDP, abstraction: Abstraction | ArrayLike, weights: ArrayLike | None = None
) -> tuple[Solution, dict[str, Floats]]:
    """Return the abstract MDP's solution, and both ground policies by name."""
    blocks = validate_abstraction(mdp, abstraction)
    solution = solve(abstract_mdp(mdp, blocks, weights))
    q = action_values(mdp, blocks.lift(solution.values))
    naive, smart = compute_greedy_policy(blocks.lift(solution.policy)), compute_greedy_policy(q)
    if mdp.discount == 1:  # Another tied action could close a cycle that never terminates.
        is_tied = q[naive > 0] >= q.max(axis=1) - 4 * solution.value_error
        smart[is_tied] = naive[is_tied]
    return solution, {"naive": naive, "smart": smart}


def _validate_weights(mdp: MDP, weights: ArrayLike | None) -> Floats:
    """Return one weight for each row s·A + a."""
    if weights is None:
        return np.ones(mdp.rewards.size)
    table = validate_finite_array("weights", weights)
    if table.shape not in ((mdp.n_states,), mdp.rewards.shape):
        raise ValidationError(
            f"weights has shape {table.shape}, but must have shape {(mdp.n_states,)} or "
            f"{mdp.rewards.shape}."
        )
    if table.min() < 0:
        raise ValidationError(f"weights contains {table.min():g}. No weight may be negative.")
    return np.broadcast_to(table.reshape(mdp.n_states, -1), mdp.rewards.shape).ravel()
