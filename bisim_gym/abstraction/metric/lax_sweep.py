"""The lax metric's operator: the Hausdorff distance between the action sets of two states.

A pair of states has 2A queries, one for each action of either state. A query's value is the least
cost of matching its action with an action of the other state, and F(d) is the largest value. Each
query keeps its last match and that match's tree, which give an upper bound at little cost.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import override

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.compilation import (
    compile_borrowing_helper,
    compile_borrowing_kernel,
    index,
    map_parallel,
    signed,
)
from bisim_gym._utils.validation import validate_integer
from bisim_gym.abstraction.metric.pair_chain import PairChain
from bisim_gym.abstraction.metric.pair_sweep import (
    MASS_BITS,
    PairSweeper,
    SweepSettings,
    SweepState,
    decode_pair,
    finish_row,
    store_result,
    write_row,
)
from bisim_gym.abstraction.metric.transport import MassRows, Tree, load_rows, solve_transport
from bisim_gym.mdp.model import MDP
from bisim_gym.mdp.outcomes import Sparse
from bisim_gym.mdp.planning import solve

MAX_ACTIONS = 10**4  # One pair of states costs A² comparisons, and cannot be interrupted.
PADDING = 64  # Keeps the buffers of two threads in different cache lines.


class LaxPairSweeper(PairSweeper):
    """A `PairSweeper` whose `best_actions` are queries: a for state s, or A + a for state t.

    Newton steps can oscillate between the maximizing and the minimizing actions. So their chain is
    damped by 1 − 1/h, where the horizon h falls whenever the steps grow.
    """

    _horizon = _previous_norm = np.inf

    @override
    def sweep(
        self, *, can_switch: bool, on_progress: Callable[[int], object]
    ) -> tuple[float, float]:
        if not can_switch:  # Strategy iteration needs no damping.
            self._horizon = np.inf
        extent = super().sweep(can_switch=can_switch, on_progress=on_progress)
        norm = float(np.sqrt(np.square(self.chain.gains).sum()))
        if norm >= self._previous_norm:
            self._horizon = max(2, min(self._horizon, 1 / (1 - self.discount)) / 10)
        elif norm:
            self._horizon *= 2 * self._previous_norm / norm
        self._previous_norm = norm
        return extent

    @staticmethod
    @override
    def _count_stored_edges(lengths: Ints) -> Floats:
        return np.asarray(2 * lengths.shape[1] * (lengths.max(axis=1) - 0.5))

    @staticmethod
    @override
    def _count_transports(n_actions: int) -> int:
        return validate_integer("With lax=True, n_actions", n_actions, maximum=MAX_ACTIONS)

    @override
    def _initialize(self, matrix: Sparse, moved: float) -> Floats:
        n_states, n_actions = self._rewards.shape
        lengths = np.diff(self._rows[0]).reshape(n_states, n_actions)
        self._max_lengths = lengths.max(axis=1).astype(np.int64)
        self._matches = np.empty((self.n_pairs, 2 * n_actions), np.min_scalar_type(n_actions))
        arrays = (self._rewards, self._reward_weight, self._state, self._matches)
        map_parallel(partial(_match_rewards, *arrays), list(pairwise(self.chain.first_pairs)))
        # The gaps in V* are a lower bound, which is nearly attained where rewards are sparse.
        rewards = (self._rewards - self._rewards.min()) * self._reward_weight
        values = solve(MDP(matrix, rewards, self.discount)).values
        value_gaps = np.abs(values[:, None] - values)[np.tri(n_states, k=-1, dtype=bool)]
        guess = self.image + np.median(self.image) * moved / (1 - moved)
        return np.asarray(np.maximum(value_gaps, guess))

    @override
    def _run_kernel(self, tree: Tree, settings: SweepSettings, chunk: int) -> tuple[float, float]:
        return _sweep_chunk(
            self._rows, self._rewards, self._state, self.chain, tree, self._matches,
            self._max_lengths, np.zeros(2 * self._n_nodes + PADDING, self._state.bases.dtype),
            np.empty(self._matches.shape[1] + PADDING), settings, 1 - 1 / self._horizon, chunk,
            self._first_edges[chunk],
        )  # fmt: skip


@compile_borrowing_helper
def _get_actions(query: int, match: int, n_actions: int) -> tuple[int, int]:
    """Return the actions of s and of t."""
    return (query, match) if query < n_actions else (match, query - n_actions)


@compile_borrowing_helper
def _compute_cost(
    tree: Tree, rows: MassRows, row: int, other: int, costs: Ints, basis: Ints, cost_cutoff: float
) -> tuple[float, int]:
    """Return the result of `solve_transport`, and the number of nodes that `basis` then spans."""
    starts, columns, _ = rows
    first, other_first = starts[index(row)], starts[index(other)]
    if starts[index(row + 1)] - first == starts[index(other + 1)] - other_first == 1:
        return 2.0**MASS_BITS * costs[columns[first], columns[other_first]], 0
    n_sources, n_nodes = load_rows(tree, rows, row, other)
    return solve_transport(tree, n_sources, n_nodes, costs, basis, cost_cutoff), n_nodes


@compile_borrowing_kernel
def _match_rewards(
    rewards: Floats,
    reward_weight: float,
    sweep_state: SweepState,
    matches: Ints,
    part: tuple[int, int],
) -> None:
    """Compute F(0), which needs no transport, for the pairs of `part`. Ties keep the action."""
    n_actions = rewards.shape[1]
    for pair in range(part[0], part[1]):
        state, other = decode_pair(pair)
        best, best_query = 0.0, 0
        for query in range(2 * n_actions):
            least_gap, match = np.inf, query if query < n_actions else query - n_actions
            for _ in range(n_actions):
                action, other_action = _get_actions(query, match, n_actions)
                gap = abs(rewards[state, index(action)] - rewards[other, index(other_action)])
                if gap < least_gap:
                    least_gap, matches[pair, query] = gap, match
                match = match + 1 if match + 1 < n_actions else 0
            if least_gap > best:
                best, best_query = least_gap, query
        store_result(sweep_state, pair, reward_weight * best, best_query, np.inf)


@compile_borrowing_kernel
def _sweep_chunk(
    rows: MassRows,
    rewards: Floats,
    sweep_state: SweepState,
    chain: PairChain,
    tree: Tree,
    matches: Ints,
    max_lengths: Ints,
    trial_basis: Ints,
    upper_bounds: Floats,
    settings: SweepSettings,
    damping: float,
    chunk: int,
    edge: int,
) -> tuple[float, float]:
    """Apply F to one chunk of the pairs, and write their rows of the chain."""
    reward_weight, discount, resolution, max_increase, can_switch = settings
    n_actions, n_queries, costs = rewards.shape[1], matches.shape[1], sweep_state.costs
    mass_weight = discount * 2.0**-MASS_BITS
    cost_weight, per_cost = mass_weight / resolution, resolution / max(mass_weight, 1e-100)
    first, entry = chain.first_pairs[chunk], chain.first_entries[chunk]
    state, other = decode_pair(first)
    low, high = np.inf, -np.inf
    for pair in range(index(first), index(chain.first_pairs[chunk + 1])):
        row, other_row = state * n_actions, other * n_actions
        max_edges = max_lengths[index(state)] + max_lengths[index(other)] - 1
        query = best_query = signed(sweep_state.best_actions[pair])
        old_runner_up = sweep_state.runner_up_bounds[pair] + discount * max_increase
        best, runner_up = -1.0, 0.0
        for slot in range(n_queries):
            upper_bounds[slot] = np.inf
        for n_tried in range(n_queries):
            if n_tried == 1 and (old_runner_up <= best or not can_switch):
                runner_up = old_runner_up
                break
            basis = sweep_state.bases[index(2 * (edge + query * max_edges)) :]
            match, value = signed(matches[pair, index(query)]), np.inf
            is_dominated = upper_bounds[index(query)] <= best
            for n_matched in range(0 if is_dominated else n_actions):
                action, other_action = _get_actions(query, match, n_actions)
                gap = reward_weight * abs(
                    rewards[index(state), index(action)]
                    - rewards[index(other), index(other_action)]
                )
                if gap < value:
                    trial_basis[0] = trial_basis[1] = 0
                    cost_cutoff = (best - gap) * per_cost
                    cost, n_nodes = _compute_cost(
                        tree, rows, row + action, other_row + other_action, costs,
                        trial_basis if n_matched else basis, cost_cutoff,
                    )  # fmt: skip
                    candidate = gap + cost_weight * cost
                    for bounded in (index(action), index(n_actions + other_action)):
                        upper_bounds[bounded] = min(upper_bounds[bounded], candidate)
                    if candidate < value:
                        value, matches[pair, index(query)] = candidate, match
                        for slot in range(2 * max(n_nodes - 1, 1) if n_matched else 0):
                            basis[slot] = trial_basis[slot]
                    if cost <= cost_cutoff or value <= best:
                        is_dominated = True
                        break
                match = match + 1 if match + 1 < n_actions else 0
            if is_dominated:
                runner_up = max(runner_up, upper_bounds[index(query)])
            else:
                best, best_query, runner_up = value, query, max(runner_up, best)
            query = query + 1 if query + 1 < n_queries else 0
        # Restore the flows of the best query's match.
        basis = sweep_state.bases[index(2 * (edge + best_query * max_edges)) :]
        match = signed(matches[pair, index(best_query)])
        action, other_action = _get_actions(best_query, match, n_actions)
        n_sources, n_nodes = load_rows(tree, rows, row + action, other_row + other_action)
        solve_transport(tree, n_sources, n_nodes, costs, basis, np.inf)
        n_written, self_weight = write_row(
            chain, entry, pair, tree.nodes, n_nodes, basis, damping * mass_weight
        )
        change = best - costs[index(state), index(other)] / resolution
        low, high = min(low, change), max(high, change)
        store_result(sweep_state, pair, best, best_query, runner_up)
        finish_row(chain, entry, pair, n_written, self_weight, change)
        entry, edge = entry + n_written, edge + n_queries * max_edges
        state, other = (state, other + 1) if other + 1 < state else (state + 1, 0)
    return low, high
