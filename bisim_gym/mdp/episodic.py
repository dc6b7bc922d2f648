"""Optimal values at discount 1, with a proven error. docs/envs.md has the proof.

A policy that stays forever among pairs of mean reward 0 earns 0 from then on. The solver models
this as a stop row: an extra action that terminates with reward 0.
"""

import contextlib

import numpy as np
from scipy import sparse

from bisim_gym._utils.arrays import (
    Bools,
    Floats,
    Ints,
    compute_group_extremes,
    compute_row_indices,
)
from bisim_gym._utils.errors import ValidationError
from bisim_gym.mdp.end_components import find_end_components
from bisim_gym.mdp.evaluation import compute_backups
from bisim_gym.mdp.masks import fill_masked_entries
from bisim_gym.mdp.model import MDP
from bisim_gym.mdp.reachability import label_strong_components, relabel_columns
from bisim_gym.mdp.shortest_path import (
    RewardedCycleError,
    ShortestPathProblem,
    build_problem,
    solve_problem,
)
from bisim_gym.mdp.termination import LONG_EPISODES_MESSAGE, build_transient_chain

# Both are relative to the largest value.
PLATEAU_TOLERANCES = (1e-11, 1e-10, 1e-9)  # Values this close may be aggregated.
ACCEPTED_ERROR = 1e-7  # A larger bound is recomputed with the next tolerance.
SMALLEST_MARGIN = 1e-320  # Covers underflow.


def solve_episodic(mdp: MDP) -> tuple[Floats, float, Ints]:
    """Return Q*, a bound on the error of V*, and the actions of a policy that attains V*."""
    states = np.arange(mdp.n_states)
    all_actions = np.broadcast_to(np.arange(mdp.n_actions), mdp.rewards.shape)
    allowed_actions = fill_masked_entries(all_actions, mdp.action_mask)
    if not mdp.rewards.any():  # Every policy is optimal, so choose one that terminates.
        zeros = np.zeros(len(states))
        problem = _build_aggregate_problem(mdp, states, mdp.rewards.ravel(), zeros > 0, zeros)
        pairs = problem.pairs[problem.proper_policy[problem.positions]]
        return np.zeros(mdp.rewards.shape), 0.0, allowed_actions.flat[pairs]
    components, is_member = find_end_components(mdp, mdp.rewards == 0, states)
    can_stop = is_member.any(axis=1)
    try:
        problem = _build_aggregate_problem(
            mdp, states, mdp.rewards.ravel(), can_stop, np.zeros(len(states))
        )
        lowest_value = -mdp.n_states * float(np.abs(mdp.rewards).max())
        rows, values, steps = solve_problem(problem, lowest_value)
        pairs, values = problem.pairs[rows[problem.positions]], values[problem.positions]
        steps = None if steps is None else steps[problem.positions]
        # Where one state stops, its whole component does, by taking the component's own pairs.
        stops = np.isin(components, components[pairs < 0])
        actions = np.where(stops, is_member.argmax(axis=1), pairs % mdp.n_actions)
        values = np.where(stops, 0, values)
        lower_error = _bound_policy_shortfall(mdp, values, actions, steps)
        upper_error = _bound_optimum_excess(mdp, values, components, is_member)
    except RewardedCycleError as error:
        state, action = error.args[0] // mdp.n_actions, allowed_actions.flat[error.args[0]]
        raise ValidationError(
            f"At discount=1, a policy that never terminates can repeat action {action} in state "
            f"{state}, in a cycle of nonzero rewards whose mean is positive, or zero up to "
            "rounding. Its return is infinite or does not converge. Use a discount below 1, or "
            "make the cycle's mean reward negative."
        ) from None
    rounding = 3 * mdp.backup_rounding * np.abs(values).max()
    value_error = max(lower_error, upper_error) + float(rounding)
    return compute_backups(mdp, values), value_error, allowed_actions[states, actions]


def _compute_advantages(mdp: MDP, values: Floats) -> tuple[Floats, Floats]:
    """Return r + PV − V, shape (S, A), and a bound on the rounding of each entry."""
    magnitudes = np.abs(mdp.rewards) + 2 * np.abs(values).max()
    return compute_backups(mdp, values) - values[:, None], mdp.backup_rounding * magnitudes


def _bound_policy_shortfall(mdp: MDP, values: Floats, actions: Ints, steps: Floats | None) -> float:
    """Bound max(V − V^π) by the Bellman residual times the expected number of steps."""
    policy = actions[:, None] == np.arange(mdp.n_actions)
    chain, max_steps = build_transient_chain(mdp, policy.astype(np.float64), guess=steps)
    rewards = mdp.rewards[policy]
    rounding = mdp.backup_rounding * (np.abs(rewards).max() + 2 * np.abs(values).max())
    residual = np.abs(rewards + chain @ values - values).max()
    return float((residual + rounding + SMALLEST_MARGIN) * max_steps)


def _bound_optimum_excess(mdp: MDP, values: Floats, components: Ints, is_member: Bools) -> float:
    """Bound max(V* − V), with the plateaus of V as blocks, or else with the end components.

    On a plateau, tied actions can delay termination for so long that rounding has no finite bound.
    Aggregation removes those actions, but can close a cycle that the model does not have.
    """
    can_stop, scale, bounds = is_member.any(axis=1), np.abs(values).max(), []
    for tolerance in PLATEAU_TOLERANCES:
        plateaus = _label_plateaus(mdp, values, is_member, tolerance * scale)
        if plateaus.max() >= components.max():
            break
        with contextlib.suppress(ValidationError):
            bounds.append(_verify_upper_bound(mdp, values, plateaus, can_stop))
            if bounds[-1] <= ACCEPTED_ERROR * scale:
                break
    return min(bounds) if bounds else _verify_upper_bound(mdp, values, components, can_stop)


def _label_plateaus(mdp: MDP, values: Floats, is_member: Bools, tolerance: float) -> Ints:
    """Label the states that reach each other at nearly no cost and with nearly equal values.

    Plateaus are merged further where their pairs form an end component, in which no margin fits.
    """
    matrix = mdp.continuation
    is_free = (-tolerance <= mdp.rewards) & (mdp.rewards <= 0)
    if not is_free.any():
        return np.arange(mdp.n_states)
    rows = compute_row_indices(matrix.indptr)
    sources, targets = rows // mdp.n_actions, matrix.indices
    is_level = np.abs(values[sources] - values[targets]) <= tolerance
    is_edge = is_free.ravel()[rows] & is_level | is_member.ravel()[rows]
    plateaus = label_strong_components(sources[is_edge], targets[is_edge], mdp.n_states)
    return find_end_components(mdp, is_free, plateaus.astype(np.int64))[0]


def _verify_upper_bound(mdp: MDP, values: Floats, labels: Ints, can_stop: Bools) -> float:
    """Find U ≥ V* that is constant on each block of `labels`, and return max(U − V).

    U is the largest value of each block plus a correction, which solves the model whose rewards
    are the advantages plus a margin. The margin makes U > r + PU hold despite rounding.
    """
    block_values = compute_group_extremes(labels, values, int(labels.max()) + 1)[1]
    advantages, rounding = _compute_advantages(mdp, block_values[labels])
    margin = mdp.backup_rounding * np.abs(values).max() + SMALLEST_MARGIN
    margin += 1e-3 * max(advantages.max(), 0)
    rewards = (advantages + 2 * rounding).ravel() + margin
    problem = _build_aggregate_problem(mdp, labels, rewards, can_stop, margin - block_values)
    correction = solve_problem(problem, 0.0, tol=margin / 4).values
    residuals = problem.rewards + problem.matrix @ correction
    residuals -= correction[compute_row_indices(problem.row_starts)]
    if not residuals.max() + 3 * mdp.backup_rounding * np.abs(correction).max() < margin:
        raise ValidationError(LONG_EPISODES_MESSAGE)
    return float((block_values[labels] - values + correction[problem.positions[labels]]).max())


def _build_aggregate_problem(
    mdp: MDP, labels: Ints, rewards: Floats, can_stop: Bools, stop_rewards: Floats
) -> ShortestPathProblem:
    """Let each block take the pairs of all its states, and a stop row if one of them `can_stop`.

    A pair that surely stays in its block is omitted, unless its reward in `mdp` is positive.
    """
    ground, n_blocks = mdp.continuation, len(stop_rewards)
    blocks, next_blocks = np.repeat(labels, mdp.n_actions), labels[ground.indices]
    leaves_block = next_blocks != np.repeat(blocks, np.diff(ground.indptr))
    can_leave = np.logical_or.reduceat(np.append(leaves_block, False), ground.indptr[:-1])
    can_terminate = mdp.termination.ravel() > 0
    pairs = np.flatnonzero(can_leave | can_terminate | (mdp.rewards.ravel() > 0))
    stop_blocks = np.unique(labels[can_stop])
    matrix = relabel_columns(ground, labels, n_blocks)[pairs]
    stop_rows = sparse.csr_array((len(stop_blocks), n_blocks))
    return build_problem(
        sparse.csr_array(sparse.vstack([matrix, stop_rows], format="csr")),
        np.append(rewards[pairs], stop_rewards[stop_blocks]),
        np.append(can_terminate[pairs], np.ones(len(stop_blocks), np.bool_)),
        np.append(blocks[pairs], stop_blocks),
        np.append(pairs, np.full(len(stop_blocks), -1)),
    )
