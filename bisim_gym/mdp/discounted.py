"""Modified policy iteration below discount 1, stopped by MacQueen's bounds."""

import itertools
from functools import partial

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.compilation import (
    Rows,
    compile_borrowing_helper,
    compile_borrowing_kernel,
    get_csr_arrays,
    index,
    map_parallel,
    partition_range,
    prefetch,
)
from bisim_gym.mdp.evaluation import evaluate
from bisim_gym.mdp.iteration import compute_greedy_policy
from bisim_gym.mdp.masks import mask_action_values
from bisim_gym.mdp.model import MDP

MAX_SWEEPS = 30  # of one policy, before it is improved
MAX_EXTRAPOLATIONS = 100  # After these, plain sweeps remain, which are known to converge.
ROUNDS_BETWEEN_SOLVES = 200
MAX_SMALL_STATES = 5000  # Up to this size, every evaluation has the same relative accuracy.
PREFETCH_DISTANCE = 16  # Rows are prefetched this many states before they are copied.


def solve_discounted(mdp: MDP, tol: float, reward_scale: float) -> tuple[Floats, float]:
    """Return Q* and a bound on the error of V*: at most `tol`, or as small as rounding allows.

    A reward beyond `reward_scale` affects the start and the bound only if its action may be best.
    """
    matrix, discount, n_states = mdp.continuation, mdp.discount, mdp.n_states
    rows, parts = get_csr_arrays(matrix), partition_range(n_states, matrix.nnz)
    q, best, actions = np.empty(mdp.rewards.shape), np.empty(n_states), np.zeros(n_states, np.int64)
    capacity = min(matrix.nnz, n_states * mdp.max_row_length)  # of any policy's chain
    chain = (np.zeros(n_states + 1, np.uint32), np.empty(capacity, np.uint32), np.empty(capacity))
    policy_rewards, buffers = np.empty(n_states), np.full((2, n_states), -1, np.int32)
    has_outliers, lowest_reward = np.abs(mdp.rewards).max() > reward_scale, mdp.rewards.min()
    if has_outliers:
        lowest_reward = mdp.rewards.max(axis=1).min()
    values = np.full(n_states, 0.0 if mdp.can_terminate else lowest_reward / (1 - discount))
    relative_rounding, tail_weight = mdp.backup_rounding / (1 - discount), discount / (1 - discount)
    n_extrapolations, previous_half_width, is_large = 0, np.inf, n_states > MAX_SMALL_STATES
    for round_number in itertools.count(1):
        improve = partial(_improve_policy, rows, mdp.rewards, discount, values, q, best, actions)
        low, high = _merge_ranges(map_parallel(improve, parts), mdp.can_terminate)
        largest_value = np.abs(values).max()
        largest_reward = np.abs(best).max() + largest_value if has_outliers else reward_scale
        rounding = relative_rounding * (
            largest_reward + largest_value + np.finfo(float).smallest_normal
        )
        half_width = tail_weight * (high - low) / 2
        # Outliers inflate `rounding`, so the other states can still gain accuracy below it.
        is_improving = has_outliers and tol < half_width < 0.9 * previous_half_width
        if half_width + rounding <= tol or (half_width <= rounding and not is_improving):
            break
        previous_half_width = half_width
        if round_number % ROUNDS_BETWEEN_SOLVES == 0:  # Sweeps alone need 1/(1 − γ) rounds.
            values = evaluate(mdp, compute_greedy_policy(mask_action_values(q, mdp.action_mask)))
            continue
        n_switches = _update_policy_rows(rows, mdp.rewards, actions, chain, policy_rewards, buffers)
        # The more actions still switch, the less an accurate evaluation of this policy helps.
        reduction = min(0.2, 0.002 + (n_switches / n_states) ** 0.5) if is_large else 0.02
        target = max(reduction * (high - low), 0.25 * tol / tail_weight)
        iterates = _sweep_policy(mdp, chain, policy_rewards, best, target)
        values = iterates[-1]
        if (
            mdp.can_terminate
            and n_extrapolations < MAX_EXTRAPOLATIONS
            and (correction := _extrapolate_changes(iterates, discount)) is not None
        ):
            values, n_extrapolations = values + correction, n_extrapolations + 1
    return q + tail_weight * (high + low) / 2, float(half_width + rounding)


def _sweep_policy(
    mdp: MDP, chain: Rows, rewards: Floats, values: Floats, target: float
) -> list[Floats]:
    """Sweep one policy's chain until the change spans `target`. Return the last three iterates."""
    parts = partition_range(len(values), int(chain[0][-1]))
    iterates = [np.empty_like(values), values.copy(), values.copy()]
    for _ in range(MAX_SWEEPS):
        iterates = [iterates[1], iterates[2], iterates[0]]
        step = partial(_apply_jacobi_sweep, chain, rewards, mdp.discount, iterates[1], iterates[2])
        low, high = _merge_ranges(map_parallel(step, parts), mdp.can_terminate)
        if high - low <= target:
            break
    return iterates


def _extrapolate_changes(iterates: list[Floats], discount: float) -> Floats | None:
    """Return the sum of all further changes, if they shrink geometrically (Aitken).

    MacQueen's bounds sum that series only where nothing terminates.
    """
    before, last = iterates[1] - iterates[0], iterates[2] - iterates[1]
    if not before.any():
        return None
    ratio = min(np.abs(last).sum() / np.abs(before).sum(), discount)
    geometric = np.abs(last - ratio * before).max() < 0.5 * (1 - ratio) * np.abs(last).max()
    return last * (ratio / (1 - ratio)) if geometric else None


def _merge_ranges(ranges: list[tuple[float, float]], with_zero: bool) -> tuple[float, float]:
    """Merge the (low, high) ranges of a change. Termination adds a change of 0."""
    lows, highs = zip(*ranges, *[(0.0, 0.0)] * with_zero, strict=True)
    return min(lows), max(highs)


@compile_borrowing_helper
def _compute_expectation(rows: Rows, row: int, values: Floats) -> float:
    starts, next_states, probabilities = rows
    total = 0.0
    for entry in range(index(starts[index(row)]), index(starts[index(row + 1)])):
        total += probabilities[entry] * values[next_states[entry]]
    return total


@compile_borrowing_kernel
def _improve_policy(
    rows: Rows,
    rewards: Floats,
    discount: float,
    values: Floats,
    q: Floats,
    best: Floats,
    actions: Ints,
    part: tuple[int, int],
) -> tuple[float, float]:
    """Back up the states of `part`; return the extremes of TV − V there."""
    n_actions = rewards.shape[1]
    low, high = np.inf, -np.inf
    for state in range(part[0], part[1]):
        best_value, best_action, state_index = -np.inf, 0, index(state)
        for action in range(n_actions):
            next_value = _compute_expectation(rows, state * n_actions + action, values)
            q[state_index, action] = value = rewards[state_index, action] + discount * next_value
            if value > best_value:
                best_value, best_action = value, action
        best[state_index], actions[state_index] = best_value, best_action
        low, high = (
            min(low, best_value - values[state_index]),
            max(high, best_value - values[state_index]),
        )
    return low, high


@compile_borrowing_kernel
def _update_policy_rows(
    rows: Rows, rewards: Floats, actions: Ints, chain: Rows, policy_rewards: Floats, buffers: Ints
) -> int:
    """Copy the chosen rows together, so that sweeps read memory in order. Count the switches.

    `buffers[0]` holds the row last copied for each state, which is skipped if its offset is equal.
    """
    (starts, next_states, probabilities), (new_starts, new_states, new_probabilities) = rows, chain
    copied_rows, stale_states = buffers[0], buffers[1]
    (n_states, n_actions), n_switches, n_stale, old_start = rewards.shape, 0, 0, new_starts[0]
    for state in range(n_states):
        row = state * n_actions + actions[state]
        stale_states[n_stale] = state
        n_switches += row != copied_rows[state]
        n_stale += row != copied_rows[state] or old_start != new_starts[state]
        copied_rows[state], policy_rewards[state] = row, rewards[state, actions[state]]
        old_start = new_starts[state + 1]
        new_starts[state + 1] = new_starts[state] + (starts[row + 1] - starts[row])
    for position in range(n_stale):
        upcoming_state = stale_states[min(position + PREFETCH_DISTANCE, n_stale - 1)]
        prefetch_index = starts[copied_rows[upcoming_state]]
        prefetch(next_states, prefetch_index)
        prefetch(probabilities, prefetch_index)
        prefetch(probabilities, prefetch_index + 8)
        state = stale_states[position]
        source, destination = index(starts[copied_rows[state]]), index(new_starts[state])
        for offset in range(index(new_starts[state + 1]) - destination):
            new_states[destination + offset] = next_states[source + offset]
            new_probabilities[destination + offset] = probabilities[source + offset]
    return n_switches


@compile_borrowing_kernel
def _apply_jacobi_sweep(
    chain: Rows,
    rewards: Floats,
    discount: float,
    values: Floats,
    out: Floats,
    part: tuple[int, int],
) -> tuple[float, float]:
    """Back up the states of `part` into `out`; return the extremes of the change there."""
    starts, next_states, probabilities = chain
    low, high, entry = np.inf, -np.inf, index(starts[part[0]])
    for state in range(index(part[0]), index(part[1])):
        total, stop = 0.0, index(starts[state + index(1)])
        while entry < stop:  # On short rows this is faster than `_compute_expectation`.
            total += probabilities[entry] * values[next_states[entry]]
            entry += index(1)
        out[state] = value = rewards[state] + discount * total
        change = value - values[state]
        low, high = change if change < low else low, change if change > high else high
    return low, high
