"""How a policy table is applied to raw observations, including those that the log never showed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym.data.augmentation import StateAugmentation, Window
from bisim_gym.data.layout import TableLayout
from bisim_gym.data.log import Log


@dataclass(frozen=True)
class PolicyInputs:
    """What a `Decision` needs besides its table to act on new data.

    Attributes:
        layout: The columns and bins of the log's table.
        augmentation: The step and the history in the state, if it holds either.
        fallback_policy: The action probabilities for an observation that is not in the table.
        window_fallbacks: Those for a window that is not in the table, by its latest observation.
    """

    layout: TableLayout = field(default_factory=TableLayout)
    augmentation: StateAugmentation | None = None
    fallback_policy: tuple[float, ...] = ()
    window_fallbacks: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def from_log(cls, log: Log, policy: Floats, *, is_given: bool = False) -> PolicyInputs:
        """A fallback is the baseline where that is known, and else the most frequent action.

        A policy that `is_given` by the user comes before the baseline.
        """
        augmentation = log.schema.augmentation
        baseline = log.setting.baseline
        tables = ([] if baseline is None else [baseline]) + [policy] * is_given
        visits = log.logged_counts.visits
        fallback = np.arange(log.n_actions) == visits.sum(axis=0).argmax()
        for table in tables:
            fallback = table[0] if (table == table[0]).all() else fallback
        rows: Floats = np.empty(0)
        if augmentation and augmentation.history_length > 1:
            count = augmentation.observations.size
            observations = augmentation.last_observations
            visits = np.column_stack([np.bincount(observations, column) for column in visits.T])
            most_frequent = np.arange(log.n_actions) == visits.argmax(axis=1, keepdims=True)
            rows = np.where(visits.any(axis=1, keepdims=True), most_frequent, policy[:count])
            rows = tables[-1][:count] if tables else rows
        window_fallbacks = tuple(tuple(map(float, row)) for row in rows)
        return cls(log.schema.layout, augmentation, tuple(map(float, fallback)), window_fallbacks)

    def extend_policy(self, policy: Floats) -> Floats:
        """Append the rows of `window_fallbacks` and then of `fallback_policy`, which is row −1."""
        fallback = self.fallback_policy or np.arange(policy.shape[1]) == policy.sum(0).argmax()
        return np.vstack([policy, *self.window_fallbacks, fallback])

    def find_row(self, window: Window, step: int) -> int:
        """Return the row of `extend_policy` for a window, in which an unknown index is negative."""
        assert self.augmentation is not None
        if (index := self.augmentation.window_indices.get(window)) is not None:
            return index + step * self.augmentation.window_count * bool(self.augmentation.horizon)
        is_known = 0 <= window[-1] < self.augmentation.observations.size
        return self.augmentation.size + window[-1] if is_known else -1


def mark_fallback_rows(rows: Ints, n_states: int, fallback_states: Sequence[int]) -> Bools:
    """Return which `rows` of `extend_policy` are fallbacks."""
    return np.asarray((rows < 0) | (rows >= n_states) | np.isin(rows, fallback_states))
