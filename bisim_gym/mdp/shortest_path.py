"""Stochastic shortest paths, solved by policy iteration with Gauss-Seidel improvement.

Nothing here is part of a proof: `episodic.py` verifies the results.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import dijkstra

from bisim_gym._utils.arrays import Bools, Floats, Ints, compute_row_starts
from bisim_gym._utils.compilation import Rows, compile_borrowing_kernel, get_csr_arrays, index
from bisim_gym._utils.errors import ValidationError
from bisim_gym.mdp.chains import DENSE_STATES, solve_chain_values
from bisim_gym.mdp.iteration import iterate_policy
from bisim_gym.mdp.outcomes import Sparse
from bisim_gym.mdp.reachability import (
    build_predecessor_graph,
    find_recurrent_states,
    relabel_columns,
)
from bisim_gym.mdp.termination import LONG_EPISODES_MESSAGE

MAX_SWEEPS = 300  # between two policy evaluations
SWITCH_MARGIN = 2e-14  # A row replaces the current one if it is better by this relative amount.


class ShortestPathProblem(NamedTuple):
    """An undiscounted model with any number of rows per state. A policy is one row per state.

    States are numbered by their distance from termination, which is the order of the sweeps.
    """

    matrix: Sparse  # (rows, states): the probabilities of continuing
    rewards: Floats
    can_terminate: Bools
    row_starts: Ints  # The rows of state s are `row_starts[s]` to `row_starts[s + 1]`.
    pairs: Ints  # The index s·A + a of each row in the ground model, or −1 for a stop row.
    positions: Ints  # The number that each of the caller's states has here.
    proper_policy: Ints  # Terminates from every state.


class ShortestPathSolution(NamedTuple):
    """A policy as one row per state, its values, and an estimate of its episode lengths, if any."""

    rows: Ints
    values: Floats
    steps: Floats | None = None


def build_problem(
    matrix: Sparse, rewards: Floats, can_terminate: Bools, states: Ints, pairs: Ints
) -> ShortestPathProblem:
    """Renumber the states and sort the rows. Termination must be reachable without a stop row."""
    reverse_graph = build_predecessor_graph(matrix, states)
    exit_states = np.unique(states[can_terminate & (pairs >= 0)])
    distances = 1 + dijkstra(reverse_graph, indices=exit_states, unweighted=True, min_only=True)
    positions = np.argsort(np.argsort(distances, kind="stable")).astype(np.int32)
    distances.sort()
    order = np.argsort(positions[states], kind="stable")
    matrix = relabel_columns(matrix, positions, len(positions))[order]
    states, pairs, can_terminate = positions[states[order]], pairs[order], can_terminate[order]
    row_starts, is_exit = compute_row_starts(np.bincount(states)), can_terminate & (pairs >= 0)
    # Among the rows that can reduce the distance, take the one with the least expected distance.
    next_distances = np.append(distances[matrix.indices], np.inf)
    next_distances = np.minimum.reduceat(next_distances, matrix.indptr[:-1])
    can_advance = is_exit | (~can_terminate & (next_distances < distances[states]))
    costs = np.where(can_advance, matrix @ distances, np.inf)
    best_rows = np.flatnonzero(costs == np.minimum.reduceat(costs, row_starts[:-1])[states])
    return ShortestPathProblem(
        matrix,
        rewards[order],
        can_terminate,
        row_starts,
        pairs,
        positions,
        proper_policy=best_rows[np.searchsorted(best_rows, row_starts[:-1])],
    )


def solve_problem(
    problem: ShortestPathProblem, initial_value: float, tol: float = 0
) -> ShortestPathSolution:
    """Return a policy and its values, which are optimal up to rounding among proper policies.

    Args:
        problem: The model.
        initial_value: The start of the first sweeps. A low one favours short episodes.
        tol: If positive, return as soon as a sweep changes no value by more than this.

    Raises:
        ValidationError: A cycle with a positive reward has a mean reward of at least 0, or a
            policy's linear system is singular in float64, or policy iteration does not converge.
    """
    values, policy = np.full(len(problem.positions), initial_value), problem.proper_policy.copy()
    if _run_sweeps(problem, values, policy, margin=0.0, tol=tol) < tol:
        return ShortestPathSolution(policy, values)
    is_converged = len(values) > DENSE_STATES and _sweep_to_convergence(problem, values, policy)
    # The sweeps may not have started from a lower bound, so these cycles prove nothing.
    while (is_recurrent := _find_cycles(problem, policy)).any():
        policy[is_recurrent] = problem.proper_policy[is_recurrent]
    previous_values = np.full(len(values), -np.inf)

    def evaluate_policy(policy: Ints) -> Floats:
        try:
            exact = solve_chain_values(problem.matrix[policy], problem.rewards[policy], 1, values)
        except np.linalg.LinAlgError, RuntimeError:
            raise ValidationError(LONG_EPISODES_MESSAGE) from None
        if not np.isfinite(exact).all():
            raise ValidationError(LONG_EPISODES_MESSAGE)
        return exact

    def improve_policy(policy_values: Floats, policy: Ints, _: int) -> Ints:
        if not (policy_values - previous_values).sum() > 0:  # The last switches were rounding.
            return policy
        previous_values[:] = values[:] = policy_values
        residuals = problem.rewards[policy] + problem.matrix[policy] @ values - values
        improved = policy.copy()
        _run_sweeps(problem, values, improved, margin=4 * np.abs(residuals).max(), tol=0)
        while (is_recurrent := _find_cycles(problem, improved)).any():
            # Strict improvements close a cycle only if its mean reward is not negative.
            _reject_rewarded_cycle(problem, improved[is_recurrent])
            improved[is_recurrent] = policy[is_recurrent]
        return improved

    policy, policy_values, converged = iterate_policy(
        evaluate_policy, improve_policy, policy, tol=0
    )
    if not converged:
        raise ValidationError(
            "Policy iteration did not converge at discount=1. Use a discount below 1."
        )
    steps = _estimate_steps(problem, policy) if is_converged else None
    return ShortestPathSolution(policy, policy_values, steps)


def _sweep_to_convergence(problem: ShortestPathProblem, values: Floats, policy: Ints) -> bool:
    """Sweep while the change shrinks rapidly, and return whether it fell to rounding.

    It does where the policy drifts towards termination, which then needs no factorization.
    """
    arrays = (get_csr_arrays(problem.matrix), problem.rewards, problem.row_starts)
    previous_change = np.inf
    while (change := _sweep_states(*arrays, 0.0, values, policy)[0]) < 0.9 * previous_change:
        if change <= SWITCH_MARGIN * np.abs(values).max():
            return True
        previous_change = change
    return False


def _estimate_steps(problem: ShortestPathProblem, policy: Ints) -> Floats:
    """Estimate the expected number of steps from each state, by sweeps over the policy's rows."""
    steps, rows = np.zeros(len(policy)), np.arange(len(policy) + 1)
    chain = problem._replace(matrix=problem.matrix[policy], rewards=steps + 1, row_starts=rows)
    _run_sweeps(chain, steps, rows[:-1].copy(), margin=0.0, tol=1e-7)
    return steps


def _find_cycles(problem: ShortestPathProblem, policy: Ints) -> Bools:
    return find_recurrent_states(problem.matrix[policy], problem.can_terminate[policy])


def _reject_rewarded_cycle(problem: ShortestPathProblem, rows: Ints) -> None:
    if (rewarded_rows := rows[problem.rewards[rows] > 0]).size:
        raise RewardedCycleError(int(problem.pairs[rewarded_rows[0]]))


class RewardedCycleError(ValidationError):
    """A cycle through the pair with index `args[0]` has nonzero rewards and no negative mean."""


def _run_sweeps(
    problem: ShortestPathProblem, values: Floats, policy: Ints, *, margin: float, tol: float
) -> float:
    """Improve `values` and `policy` in place, and return the largest change of the last sweep.

    Stops at a change below `tol` if that is positive, and otherwise when the policy is stable.
    """
    arrays = (get_csr_arrays(problem.matrix), problem.rewards, problem.row_starts)
    for _ in range(MAX_SWEEPS):
        change, n_switches = _sweep_states(*arrays, margin, values, policy)
        if change < tol if tol else not n_switches:
            break
    return change


@compile_borrowing_kernel
def _sweep_states(
    rows: Rows,
    rewards: Floats,
    row_starts: Ints,
    margin: float,
    values: Floats,
    policy: Ints,
) -> tuple[float, int]:
    """Back up each state in turn. Return the largest change and the number of switches."""
    starts, next_states, probabilities = rows
    change, n_switches = 0.0, 0
    for state in range(len(values)):
        current, best, best_row = 0.0, -np.inf, 0
        for row in range(row_starts[state], row_starts[state + 1]):
            value = rewards[index(row)]
            for entry in range(index(starts[index(row)]), index(starts[index(row + 1)])):
                value += probabilities[entry] * values[next_states[entry]]
            if row == policy[state]:
                current = value
            if value > best:
                best, best_row = value, row
        if best > current + margin + SWITCH_MARGIN * abs(current):
            current, policy[state] = best, best_row
            n_switches += 1
        change = max(change, abs(current - values[state]))
        values[state] = current
    return change, n_switches
