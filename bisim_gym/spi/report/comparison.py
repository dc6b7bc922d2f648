"""How a decision's policy differs from the baseline, and the sample counts behind that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym.spi.coverage import LogCoverage

ROUNDING = 1e-12  # A smaller difference between two probabilities is no change.


@dataclass(frozen=True, eq=False)
class BaselineComparison:
    """Arrays with a row for each logged state. A block's row is the mean over its members.

    The columns are the logged actions, which are abstract for the blocks of a homomorphism.

    Attributes:
        visits: N(s, a).
        block_visits: N(φ(s), a), if the log records ground states and has an abstraction.
        before: The baseline, or else the logged frequencies, which are 0 in a row without data.
        after: The returned policy, or `before` if the baseline is kept.
        increases: max(after − before, 0), or 0 where `before` is unknown.
        is_allowed: False for a pair that is masked in every member.
        is_baseline_known: Whether `before` is the declared baseline.
    """

    visits: Ints
    block_visits: Ints | None
    before: Floats
    after: Floats
    increases: Floats
    is_allowed: Bools
    is_baseline_known: bool

    @cached_property
    def step_counts(self) -> Ints:
        return np.asarray(self.visits.sum(axis=1))

    @cached_property
    def is_changed(self) -> Bools:
        return np.asarray(self.increases.any(axis=1))

    @cached_property
    def changed_step_counts(self) -> Floats:
        """Each row's step count times the total variation distance between the two policies."""
        return np.asarray(self.step_counts * self.increases.sum(axis=1))

    @cached_property
    def favored_actions(self) -> Ints:
        """The action whose probability increases most in each row."""
        return np.asarray(self.increases.argmax(axis=1))

    @cached_property
    def favored_sample_counts(self) -> Ints:
        return np.asarray(self.visits[np.arange(len(self.visits)), self.favored_actions])


def compare_with_baseline(
    coverage: LogCoverage, policy: Floats | None, *, improved: bool
) -> BaselineComparison:
    """Compare the `policy` of a decision, which is the baseline unless it `improved`."""
    visits, labels = coverage.visits, coverage.block_labels
    rows = labels if coverage.holds_blocks and labels is not None else np.arange(len(visits))
    baseline, mask = coverage.baseline if improved else policy, coverage.action_mask
    if coverage.holds_blocks and (permutation := coverage.action_permutation):
        policy, baseline, mask = (
            None if table is None else permutation.align_table(table)
            for table in (policy, baseline, mask)
        )
    frequencies = visits / visits.sum(axis=1, keepdims=True).clip(1)
    before = frequencies[rows] if baseline is None else baseline
    after = before if policy is None else policy
    is_increase = (after - before > ROUNDING) & before.any(axis=1, keepdims=True)

    def average_members(table: Floats) -> Floats:
        totals = np.zeros(visits.shape)
        np.add.at(totals, rows, table)
        return np.asarray(totals / np.bincount(rows, minlength=len(visits)).clip(1)[:, None])

    return BaselineComparison(
        visits,
        _count_block_visits(coverage),
        average_members(before),
        average_members(after),
        average_members((after - before) * is_increase),
        is_allowed=average_members(np.ones(before.shape) * (1 if mask is None else mask)) > 0,
        is_baseline_known=baseline is not None,
    )


def _count_block_visits(coverage: LogCoverage) -> Ints | None:
    """Return the sample count that each ground pair shares with its block."""
    visits, labels = coverage.visits, coverage.block_labels
    permutation = coverage.action_permutation
    if labels is None or coverage.holds_blocks:
        return None
    totals = np.zeros_like(visits)
    np.add.at(totals, labels, permutation.align_table(visits) if permutation else visits)
    return permutation.restore_table(totals[labels]) if permutation else totals[labels]
