"""The marginal sensitivity model: how far confounding can move the outcomes of an action.

An unlogged variable changes the odds of each action by at most Λ. The likelihood ratio of an
action's outcome when it is forced, to its outcome when it is logged, then lies in [α, β], with
α = b + (1 − b)/Λ and β = b + (1 − b)·Λ for the propensity b. docs/confounding.md has the proofs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bisim_gym._utils.arrays import Floats, Ints, compute_group_extremes
from bisim_gym._utils.compilation import compile_kernel
from bisim_gym._utils.grouping import GroupedStatistics
from bisim_gym.ope.aggregation import AggregatedStatistics, StateAggregation
from bisim_gym.stats.confidence import bound_frequencies, compute_radius

PROPENSITY_SHARE, THRESHOLD_SHARE = 0.1, 0.7  # of a bound's δ, at a large odds ratio
SHARE_EXPONENT = 10  # Both shares grow from 0 as 1 − Λ^−SHARE_EXPONENT.
CONFOUNDED_ESTIMATES = "The bounds allow for confounding, but the point estimates assume none."


class WeightLimits(NamedTuple):
    """α and β, the limits of the likelihood ratio."""

    low: Floats
    high: Floats

    @classmethod
    def from_propensities(cls, propensities: Floats, odds_ratio: float) -> WeightLimits:
        """A lower limit on a propensity gives wider limits, which remain valid."""
        others = 1 - propensities
        return cls(propensities + others / odds_ratio, propensities + others * odds_ratio)

    def select(self, indices: Ints) -> WeightLimits:
        return WeightLimits(self.low[indices], self.high[indices])

    def penalize(self, outcomes: Floats | float, thresholds: Floats) -> Floats:
        """Return ψₜ(x) = t + min(α·(x − t), β·(x − t)).

        For any t, its mean over the logged outcomes is at most the mean when the action is forced.
        """
        excess = outcomes - thresholds
        return np.asarray(thresholds + np.minimum(self.low * excess, self.high * excess))


def compute_delta_shares(odds_ratio: float) -> tuple[float, float]:
    """Return the fractions of a bound's δ for the propensities and for the best threshold."""
    scale = -np.expm1(-SHARE_EXPONENT * np.log(odds_ratio))
    return PROPENSITY_SHARE * scale, THRESHOLD_SHARE * scale


def get_declared_propensities(aggregation: StateAggregation) -> Floats:
    """Return the lower limits on the propensities that need no samples, shape (Z, A)."""
    setting = aggregation.setting
    if setting.baseline is None or not setting.is_on_policy:
        return np.zeros((aggregation.size, aggregation.n_actions))
    return compute_group_extremes(aggregation.labels, setting.baseline, aggregation.size)[0]


def bound_weights(statistics: AggregatedStatistics, log_deltas: ArrayLike) -> WeightLimits:
    """Return limits of shape (Z·A,), each of which fails with probability exp(`log_deltas`).

    An off-policy collector may have adapted, so its frequencies do not bound its propensities.
    """
    aggregation, visits = statistics.aggregation, statistics.action_counts.visits
    setting, propensities = aggregation.setting, get_declared_propensities(aggregation).ravel()
    if setting.baseline is None and setting.is_on_policy:
        trials = visits.sum(axis=1).repeat(aggregation.n_actions)
        frequencies = visits.ravel() / trials.clip(1)
        propensities = bound_frequencies(frequencies, compute_radius(trials, log_deltas))
    return WeightLimits.from_propensities(propensities, setting.odds_ratio)


def spread_to_extremes(cells: GroupedStatistics) -> tuple[Ints, Floats, Floats]:
    """Move each cell's rewards to its two extremes, keeping their mean.

    This lowers the sum of any concave function of the reward.

    Returns:
        The cell, the count and the reward of each point.
    """
    widths = cells.highs - cells.lows
    fractions = np.divide(cells.means - cells.lows, widths, out=0 * widths, where=widths > 0).clip(
        0, 1
    )
    counts = np.column_stack([1 - fractions, fractions]) * cells.visits[:, None]
    kept = np.flatnonzero(counts)
    return kept // 2, counts.ravel()[kept], np.column_stack([cells.lows, cells.highs]).ravel()[kept]


@compile_kernel
def choose_thresholds(starts: Ints, counts: Floats, outcomes: Floats, odds_ratio: float) -> Floats:
    """Return about each row's quantile at 1/(1 + Λ), which maximizes its mean of ψₜ; −∞ if empty.

    The mean of the quantiles within a standard error of that level is continuous in `outcomes`,
    so that an iteration on them converges. Any threshold is valid.
    """
    thresholds = np.full(len(starts) - 1, -np.inf)
    for row in range(len(thresholds)):
        begin, end = starts[row], starts[row + 1]
        if begin == end:
            continue
        rank = np.sum(counts[begin:end]) / (1 + odds_ratio)
        low, high = max(rank - 1.5 * np.sqrt(rank), 0.0), rank + 0.5 * min(np.sqrt(rank), rank)
        cumulative = total = 0.0
        for point in begin + np.argsort(outcomes[begin:end]):
            overlap = min(cumulative + counts[point], high) - max(cumulative, low)
            total += max(overlap, 0.0) * outcomes[point]
            cumulative += counts[point]
        thresholds[row] = total / (high - low)
    return thresholds
