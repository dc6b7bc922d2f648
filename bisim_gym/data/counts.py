"""How often each transition occurred, and with what rewards."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, FrozenValue, Ints, sum_by_group
from bisim_gym._utils.compilation import compile_kernel
from bisim_gym._utils.grouping import GroupedStatistics, aggregate_by_key
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.setting import Range


@dataclass(frozen=True, eq=False, repr=False)
class Counts(FrozenValue):
    """One cell for each (state, action, successor) that occurred, in that order.

    The successor `n_states` stands for termination, whichever state was entered.
    """

    BIN_COUNT: ClassVar[int] = 1

    n_states: int
    n_actions: int
    cells: GroupedStatistics  # of rewards, under the key (s·A + a)·(S + 1) + successor
    first: Ints  # (S,): how many episodes began in each state

    @cached_property
    def rows(self) -> Ints:
        """The pair s·A + a of each cell."""
        return self.cells.keys // ((self.n_states + 1) * self.BIN_COUNT)

    @cached_property
    def successors(self) -> Ints:
        """The successor of each cell."""
        return self.cells.keys // self.BIN_COUNT - self.rows * (self.n_states + 1)

    @cached_property
    def starts(self) -> Ints:
        """The index of each pair's first cell, shape (S·A + 1,)."""
        return np.searchsorted(self.rows, np.arange(self.n_states * self.n_actions + 1))

    @cached_property
    def visits(self) -> Ints:
        """N(s, a), shape (S, A)."""
        return self.sum_by_pair(self.cells.visits).astype(np.int64)

    @cached_property
    def probabilities(self) -> Floats:
        """N(s, a, successor) / N(s, a) for each cell."""
        return np.asarray(self.cells.visits / self.visits.ravel()[self.rows])

    @cached_property
    def mean_rewards(self) -> Floats:
        """The mean reward of each pair, 0 where unvisited, shape (S, A)."""
        return self.sum_by_pair(self.probabilities * self.cells.means)

    @property
    def unbinned(self) -> Counts:
        """These counts with one cell for each transition."""
        return self

    @property
    def n_terminations(self) -> int:
        """How many steps terminated their episode."""
        return int(self.cells.visits[self.successors == self.n_states].sum())

    def sum_by_pair(self, cell_values: Floats | Ints) -> Floats:
        """Sum one number for each cell over each pair, to shape (S, A)."""
        shape = (self.n_states, self.n_actions)
        return sum_by_group(self.rows, cell_values, shape[0] * shape[1]).reshape(shape)

    def aggregate_states(self, labels: Ints) -> Self:
        """Return the counts between blocks, for `labels` that number them from 0."""
        n_blocks = int(labels.max()) + 1
        blocks = np.append(labels, n_blocks).astype(np.int64)
        states, actions = np.divmod(self.rows, self.n_actions)
        pairs = blocks[states] * self.n_actions + actions
        keys = pairs * (n_blocks + 1) + blocks[self.successors]
        cells = self.cells.regroup(keys * self.BIN_COUNT + self.cells.keys % self.BIN_COUNT)
        first = sum_by_group(labels, self.first, n_blocks).astype(np.int64)
        return type(self)(n_blocks, self.n_actions, cells, first)

    def select_pairs(self, mask: Bools | None) -> Self:
        """Return the counts of the pairs that the (S, A) `mask` selects, or of all for None."""
        return self if mask is None else replace(self, cells=self.cells[mask.ravel()[self.rows]])

    def replace_rewards(self, table: Floats) -> Self:
        """Return these counts with each pair's reward set to its entry in the (S, A) `table`."""
        rewards, cells = table.ravel()[self.rows], self.cells
        constant = GroupedStatistics(
            cells.keys, cells.visits, rewards, 0 * rewards, rewards, rewards
        )
        return replace(self, cells=constant)

    def marginalize_actions(self) -> Counts:
        """Return the counts of the behavior policy's chain, as if it had one action."""
        keys = self.rows // self.n_actions * (self.n_states + 1) + self.successors
        return Counts(self.n_states, 1, self.cells.regroup(keys), self.first)

    def __add__(self, other: Self) -> Self:
        return replace(self, cells=self.cells + other.cells, first=self.first + other.first)

    def __neg__(self) -> Self:
        """Negate every reward."""
        return replace(self, cells=-self.cells)

    def __repr__(self) -> str:
        return f"<Counts of {self.cells.visits.sum():,} steps in {len(self.rows):,} cells>"


class BinnedCounts(Counts):
    """Counts whose cells are divided further by reward. Keys end in the reward's bin."""

    BIN_COUNT = 32

    @cached_property
    def unbinned(self) -> Counts:
        cells = self.cells.regroup(self.cells.keys // self.BIN_COUNT)
        return Counts(self.n_states, self.n_actions, cells, self.first)


def count_transitions(episodes: Episodes, steps: Bools | None = None) -> Counts:
    """Count all steps, or those that the mask `steps` selects."""
    return _count_cells(Counts, episodes, steps, 0)


def count_binned_transitions(episodes: Episodes, steps: Bools, reward_range: Range) -> BinnedCounts:
    """Count the selected `steps`, in bins of equal width over `reward_range`."""
    low, high = reward_range
    bins = (episodes.rewards[steps] - low) * (BinnedCounts.BIN_COUNT / ((high - low) or 1))
    return _count_cells(
        BinnedCounts, episodes, steps, bins.clip(0, BinnedCounts.BIN_COUNT - 1).astype(np.int64)
    )


def _count_cells[C: Counts](
    kind: type[C], episodes: Episodes, steps: Bools | None, bins: Ints | int
) -> C:
    n_states, n_actions = episodes.n_states, episodes.n_actions
    keys = _compute_keys(
        episodes.path, episodes.actions, episodes.starts, episodes.terminated, n_states, n_actions
    )
    rewards = episodes.rewards
    is_start = (np.arange(episodes.n_episodes) >= episodes.resumed) & episodes.whole
    if steps is not None:
        keys, rewards = keys[steps] * kind.BIN_COUNT + bins, rewards[steps]
        is_start &= steps[episodes.starts[:-1]]
    first = np.bincount(episodes.path[episodes.path_starts[:-1][is_start]], minlength=n_states)
    cells = aggregate_by_key(keys, rewards, n_states * n_actions * (n_states + 1) * kind.BIN_COUNT)
    return kind(n_states, n_actions, cells, first)


@compile_kernel
def _compute_keys(
    path: Ints, actions: Ints, starts: Ints, terminated: Bools, n_states: int, n_actions: int
) -> Ints:
    keys = np.empty(len(actions), np.int64)
    for episode in range(len(terminated)):
        for step in range(starts[episode], starts[episode + 1]):
            pair = path[step + episode] * n_actions + actions[step]
            ends = terminated[episode] and step + 1 == starts[episode + 1]
            keys[step] = pair * (n_states + 1) + (n_states if ends else path[step + episode + 1])
    return keys
