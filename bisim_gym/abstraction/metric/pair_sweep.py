"""The metric's operator F, applied to every pair of states.

Distances are in units of the reward span, so they lie in [0, 1]. The point at which F is applied is
stored as integer multiples of 1/`resolution`, which makes each transport problem exact.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.compilation import (
    compile_borrowing_helper,
    compile_borrowing_kernel,
    get_csr_arrays,
    index,
    map_parallel,
    partition_range,
    signed,
)
from bisim_gym._utils.validation import require_memory, validate_integer
from bisim_gym.abstraction.metric import pair_chain
from bisim_gym.abstraction.metric.pair_chain import PairChain, Singles
from bisim_gym.abstraction.metric.transport import (
    MassRows,
    Nodes,
    Tree,
    create_tree,
    load_rows,
    solve_transport,
)
from bisim_gym.mdp.outcomes import Sparse

MASS_BITS = 62
MAX_STATES = 2**16 - 1


class SweepState(NamedTuple):
    """The state that is carried between sweeps."""

    costs: Ints  # (S, S): the point d.
    image: Floats  # F(d), by pair.
    best_actions: Ints  # The action that attains it.
    runner_up_bounds: Singles  # An upper bound on the value of every other action.
    bases: Ints  # One tree for each pair and action.
    action_sets: Ints  # States with different labels are at distance 1.


class SweepSettings(NamedTuple):
    """The scalars of one sweep."""

    reward_weight: float
    discount: float
    resolution: float
    max_increase: float  # of any distance since the last sweep
    can_switch: bool


class PairSweeper:
    """Holds a point d and applies F to it, starting from the last actions and couplings."""

    def __init__(
        self, matrix: Sparse, rewards: Floats, discount: float, span: float, action_sets: Ints
    ) -> None:
        n_states = len(rewards)
        lengths = np.diff(matrix.indptr).reshape(rewards.shape).astype(np.int64)
        self.n_pairs, max_row_length = n_states * (n_states - 1) // 2, int(lengths.max())
        self._n_nodes = min(2 * max_row_length, n_states)
        node_type = np.dtype(np.uint8 if self._n_nodes <= 256 else np.uint16)
        # A tree has one edge fewer than it has nodes.
        edges, max_edges = self._count_stored_edges(lengths), lengths.max(axis=1) - 0.5
        require_memory(
            f"The metric on {n_states:,} states",
            (n_states - 1) * (2 * node_type.itemsize * edges.sum() + 8 * max_edges.sum())
            + self.n_pairs * (34 + pair_chain.BYTES_PER_PAIR),
            "It grows with the square of the states. Merge equal states first: "
            "abstract_mdp(mdp, bisimulation(mdp)).",
        )
        validate_integer("The number of states", n_states, maximum=MAX_STATES)

        work = (n_states - 1) * float((lengths * (lengths + 5.0)).sum())
        work *= self._count_transports(rewards.shape[1])
        first_pairs = np.array(
            [0, *(stop for _, stop in partition_range(self.n_pairs, work, chunk_cost=1e5))]
        )
        self._first_edges = _compute_offsets(first_pairs, edges)
        first_entries = _compute_offsets(first_pairs, max_edges)
        self.chain = PairChain(
            first_pairs,
            first_entries,
            lengths=np.empty(self.n_pairs, np.uint16),
            next_pairs=np.empty(first_entries[-1], np.uint32),
            weights=np.empty(first_entries[-1], np.float32),
            gains=np.zeros(self.n_pairs, np.float32),
        )
        self._state = SweepState(
            costs=np.zeros((n_states, n_states), np.int64),
            image=np.empty(self.n_pairs),
            best_actions=np.empty(self.n_pairs, np.uint32),
            runner_up_bounds=np.full(self.n_pairs, np.inf, np.float32),
            bases=np.zeros(2 * self._first_edges[-1], node_type),
            action_sets=action_sets,
        )
        self._rows, mass_error = _quantize_masses(matrix, max_row_length)
        # A potential is a sum of fewer costs than there are nodes, and must not overflow.
        self.resolution = 2.0 ** min(52, 61 - self._n_nodes.bit_length())
        self.rounding = mass_error + (self._n_nodes + 8) * 2.0**-52 + 1 / self.resolution
        self._rewards, self._reward_weight = np.array(rewards), (1 - discount) / span
        self.discount, self._max_increase = discount, 0.0
        # The unshared mass is estimated as that of random rows of this length.
        moved = discount * (1 - 0.85 * float(lengths.mean()) / n_states)
        self.move_to(self._initialize(matrix, moved))

    @property
    def image(self) -> Floats:
        """F(d) by pair, as of the last sweep."""
        return self._state.image

    def move_to(self, point: Floats) -> None:
        """Set d, given by pair."""
        self._max_increase += _update_costs(
            self._state.costs, self.resolution, point, self.chain.gains, False
        )

    def move_by(self, change: Singles) -> None:
        """Add `change` to d."""
        self._max_increase += _update_costs(
            self._state.costs, self.resolution, self.image, change, True
        )

    def sweep(
        self, *, can_switch: bool, on_progress: Callable[[int], object]
    ) -> tuple[float, float]:
        """Apply F, and return the minimum and the maximum of F(d) − d.

        Args:
            can_switch: Whether other actions may replace the best ones.
            on_progress: Called with the number of pairs in each finished chunk.
        """
        settings = SweepSettings(
            self._reward_weight,
            self.discount,
            self.resolution,
            self._max_increase,
            can_switch,
        )

        def sweep_chunk(chunk: int) -> tuple[float, float]:
            tree = create_tree(self._n_nodes, len(self._rewards))
            extent = self._run_kernel(tree, settings, chunk)
            on_progress(self.chain.first_pairs[chunk + 1] - self.chain.first_pairs[chunk])
            return extent

        lows, highs = zip(
            *map_parallel(sweep_chunk, range(len(self._first_edges) - 1)), strict=True
        )
        self._max_increase = 0.0
        return min(lows), max(highs)

    @staticmethod
    def _count_stored_edges(lengths: Ints) -> Floats:
        """Return each state's share of the edges that are stored for a pair of states."""
        return np.asarray(lengths.sum(axis=1) - lengths.shape[1] / 2)

    @staticmethod
    def _count_transports(n_actions: int) -> int:
        """Return the most transport problems that one action adds to a pair of states."""
        return 1

    def _initialize(self, matrix: Sparse, moved: float) -> Floats:
        """Store F(0), and return the first point. `moved` is γ times a typical unshared mass."""
        state = self._state
        _compute_initial_image(self._rewards, self._reward_weight, state.image, state.best_actions)
        return np.asarray(self.image + self.image.mean() * moved / (1 - moved))

    def _run_kernel(self, tree: Tree, settings: SweepSettings, chunk: int) -> tuple[float, float]:
        arrays = (self._rows, self._rewards, self._state, self.chain, tree)
        return _sweep_chunk(*arrays, settings, chunk, self._first_edges[chunk])


def _compute_offsets(pairs: Ints, sizes: NDArray[np.floating]) -> Ints:
    """Return the total size of the preceding pairs, where (s, t) has `sizes[s] + sizes[t]`."""
    sums = np.concatenate([[0], sizes.cumsum()])
    states = np.array([(1 + math.isqrt(1 + 8 * pair)) // 2 for pair in pairs.tolist()])
    others = pairs - states * (states - 1) // 2
    own = sizes[np.minimum(states, len(sizes) - 1)]
    return np.asarray((states - 1) * sums[states] + others * own + sums[others], np.int64)


def _quantize_masses(matrix: Sparse, max_row_length: int) -> tuple[MassRows, float]:
    """Return integer rows that sum to 2^MASS_BITS, and the error that adds to a cost in [0, 1]."""
    starts, columns, probabilities = get_csr_arrays(matrix)
    quantum_bits = max_row_length.bit_length()
    total = 2 ** (MASS_BITS - quantum_bits)
    quanta = (probabilities * total).astype(np.int64)
    row_starts = matrix.indptr[:-1]
    missing = total - np.add.reduceat(quanta, row_starts)
    largest = quanta == np.repeat(np.maximum.reduceat(quanta, row_starts), np.diff(matrix.indptr))
    largest_indices = np.flatnonzero(largest)
    quanta[largest_indices[np.searchsorted(largest_indices, row_starts)]] += missing
    error = 4 * (int(np.abs(missing).max()) + 2 * max_row_length) / total
    return (starts, columns, quanta << quantum_bits), error


@compile_borrowing_kernel
def _compute_initial_image(
    rewards: Floats, reward_weight: float, image: Floats, best_actions: Ints
) -> None:
    """Compute F(0), which needs no transport."""
    pair = 0
    for state in range(len(rewards)):
        for other in range(state):
            best, best_action = 0.0, 0
            for action in range(rewards.shape[1]):
                gap = abs(rewards[state, action] - rewards[other, action])
                if gap > best:
                    best, best_action = gap, action
            image[pair], best_actions[pair] = reward_weight * best, best_action
            pair += 1


@compile_borrowing_kernel
def _update_costs(
    costs: Ints, resolution: float, point: Floats, change: Singles, relative: bool
) -> float:
    """Write `point`, or add `change`, within [0, 1]. Return the largest increase."""
    max_increase, n_states = 0, len(costs)
    for tile_start in range(0, n_states, 64):  # Tiles keep the transposed entries in cache.
        for state in range(tile_start, n_states):
            before = state * (state - 1) // 2
            for other in range(index(tile_start), index(min(tile_start + 64, state))):
                old, pair = costs[index(state), other], index(before) + other
                updated = old + resolution * change[pair] if relative else resolution * point[pair]
                new = int(min(updated, resolution)) if updated > 0 else 0
                costs[index(state), other] = costs[other, index(state)] = new
                max_increase = max(max_increase, new - old)
    return max_increase / resolution


@compile_borrowing_kernel
def _sweep_chunk(
    rows: MassRows,
    rewards: Floats,
    sweep_state: SweepState,
    chain: PairChain,
    tree: Tree,
    settings: SweepSettings,
    chunk: int,
    edge: int,
) -> tuple[float, float]:
    """Apply F to one chunk of the pairs, and write their rows of the chain."""
    reward_weight, discount, resolution, max_increase, can_switch = settings
    starts, n_actions, action_sets = rows[0], rewards.shape[1], sweep_state.action_sets
    mass_weight = discount * 2.0**-MASS_BITS
    cost_weight, per_cost = mass_weight / resolution, resolution / max(mass_weight, 1e-100)
    first, entry = chain.first_pairs[chunk], chain.first_entries[chunk]
    state, other = decode_pair(first)
    low, high = np.inf, -np.inf
    for pair in range(index(first), index(chain.first_pairs[chunk + 1])):
        row, other_row = state * n_actions, other * n_actions
        before = _count_preceding_edges(starts, row, other_row, 0)
        action = best_action = signed(sweep_state.best_actions[pair])
        old_runner_up = sweep_state.runner_up_bounds[pair] + discount * max_increase
        best, runner_up, n_written, self_weight = -1.0, 0.0, 0, 0.0
        is_comparable = action_sets[index(state)] == action_sets[index(other)]
        if not is_comparable:  # A constant, whose row of the chain has one entry of weight 0.
            best, n_written, chain.next_pairs[entry], chain.weights[entry] = 1.0, 1, 0, 0
        for n_tried in range(n_actions if is_comparable else 0):
            if n_tried == 1 and (old_runner_up <= best or not can_switch):
                runner_up = old_runner_up
                break
            own_edge = edge + _count_preceding_edges(starts, row, other_row, action) - before
            basis = sweep_state.bases[index(2 * own_edge) :]
            gap = rewards[index(state), index(action)] - rewards[index(other), index(action)]
            value = reward_weight * abs(gap)
            n_sources, n_nodes = load_rows(tree, rows, row + action, other_row + action)
            cost_cutoff = (best - value) * per_cost
            cost = solve_transport(tree, n_sources, n_nodes, sweep_state.costs, basis, cost_cutoff)
            value += cost_weight * cost
            if cost > cost_cutoff and value > best:
                best, value, best_action = value, best, action
                n_written, self_weight = write_row(
                    chain, entry, pair, tree.nodes, n_nodes, basis, mass_weight
                )
            runner_up = max(runner_up, value)
            action = action + 1 if action + 1 < n_actions else 0
        change = best - sweep_state.costs[index(state), index(other)] / resolution
        low, high = min(low, change), max(high, change)
        store_result(sweep_state, pair, best, best_action, runner_up)
        finish_row(chain, entry, pair, n_written, self_weight, change)
        entry += n_written
        edge += _count_preceding_edges(starts, row, other_row, n_actions) - before
        state, other = (state, other + 1) if other + 1 < state else (state + 1, 0)
    return low, high


@compile_borrowing_helper
def decode_pair(pair: int) -> tuple[int, int]:
    """Return the states (s, t), with t < s, of the pair with index s(s − 1)/2 + t."""
    state = int((1 + math.sqrt(1 + 8 * pair)) / 2)
    return state, pair - state * (state - 1) // 2


@compile_borrowing_helper
def store_result(
    sweep_state: SweepState, pair: int, best: float, best_action: int, runner_up: float
) -> None:
    """Record F(d) for `pair`, its action, and an upper bound for the other actions."""
    sweep_state.image[pair], sweep_state.best_actions[pair] = best, best_action
    sweep_state.runner_up_bounds[pair] = runner_up * (1 + 2.0**-22) + 1e-30  # Rounds up.


@compile_borrowing_helper
def finish_row(
    chain: PairChain, entry: int, pair: int, n_written: int, self_weight: float, change: float
) -> None:
    """Complete the row that `write_row` wrote, by solving for the pair's self-loop."""
    chain.lengths[pair], chain.gains[pair] = n_written, change
    if self_weight:
        chain.gains[pair] = change / (1 - self_weight)
        for written in range(entry, entry + n_written):
            chain.weights[written] /= 1 - self_weight


@compile_borrowing_helper
def _count_preceding_edges(starts: Ints, row: int, other_row: int, action: int) -> int:
    """Return an offset that grows, with each action, by the maximum edge count of its tree."""
    return int(signed(starts[index(row + action)] + starts[index(other_row + action)]) - action)


@compile_borrowing_helper
def write_row(
    chain: PairChain, entry: int, pair: int, nodes: Nodes, n_nodes: int, basis: Ints, weight: float
) -> tuple[int, float]:
    """Write γ times the coupling, without its self-loop. Return the length and that weight."""
    chain.next_pairs[index(entry)], chain.weights[index(entry)] = 0, 0
    self_weight = 0.0
    for edge in range(n_nodes - 1):
        node = nodes[basis[index(2 * edge)]]
        one, other = index(node.state), index(nodes[basis[index(2 * edge + 1)]].state)
        later = max(one, other)
        next_pair = ((later * later - later) >> index(1)) + min(one, other)
        probability = weight * abs(node.excess)
        if next_pair == pair:
            self_weight, probability = probability, 0.0
        chain.next_pairs[index(entry + edge)], chain.weights[index(entry + edge)] = (
            next_pair,
            probability,
        )
    return max(n_nodes - 1, 1), self_weight
