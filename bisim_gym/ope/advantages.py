"""Empirical Bayes estimates of advantages, for proposing policies. No bound rests on them."""

from typing import NamedTuple

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym.data.counts import Counts

VARIANCE_PRIOR_COUNT = 10  # A state's variance is shrunk to the log's by this many samples.
MIN_PRIOR_COUNT, MAX_PRIOR_COUNT = 0.02, 3000


class AdvantagePrior(NamedTuple):
    """Each pair's advantage is believed to be `means`, with the weight of `weight` samples."""

    means: Floats
    weight: float


def fit_advantage_prior(counts: Counts, targets: Floats, behavior: Floats) -> AdvantagePrior:
    """Fit the prior to the cells' mean `targets`.

    Its mean has an effect for each action, shared by all states, and an effect of the behavior
    policy's probability, since a sensible baseline favors good actions.
    """
    visits = counts.visits
    advantages, variances = _compute_raw_advantages(counts, targets)
    deviations = np.sqrt(variances)[:, None]
    scores = advantages / deviations
    frequencies = visits / visits.sum(axis=1, keepdims=True).clip(1)

    def center(table: Floats) -> Floats:
        return np.asarray(table - (frequencies * table).sum(axis=1, keepdims=True))

    means, count = np.zeros(visits.shape), 1.0
    for _ in range(2):
        count = _estimate_prior_count(visits, scores - means)
        weights = visits * count / (visits + count)  # the precision of a score, in units of noise
        feature = center(np.sqrt(behavior))
        slope = _shrink_effects(
            (weights * feature * scores).sum(keepdims=True),
            (weights * feature**2).sum(keepdims=True),
        )
        residuals = scores - slope * feature
        effects = _shrink_effects(
            (weights * residuals).sum(axis=0), (weights * (1 - frequencies)).sum(axis=0)
        )
        means = slope * feature + center(effects * np.ones(visits.shape))
    return AdvantagePrior(means * deviations, _estimate_prior_count(visits, scores - means))


def estimate_advantages(
    counts: Counts, targets: Floats, prior: AdvantagePrior
) -> tuple[Floats, Floats]:
    """Return the posterior mean advantages, (Z, A), and each state's noise, shrunk halfway."""
    advantages, variances = _compute_raw_advantages(counts, targets)
    reliability = counts.visits / (counts.visits + prior.weight)
    variances = (variances + np.average(variances, weights=counts.visits.sum(axis=1))) / 2
    return reliability * advantages + (1 - reliability) * prior.means, variances


def _compute_raw_advantages(counts: Counts, targets: Floats) -> tuple[Floats, Floats]:
    visits, cells = counts.visits, counts.cells
    means = counts.sum_by_pair(counts.probabilities * targets)
    state_means = (visits * means).sum(axis=1, keepdims=True) / visits.sum(
        axis=1, keepdims=True
    ).clip(1)
    advantages = (means - state_means) * (visits > 0)
    residuals = targets - means.ravel()[counts.rows]
    squares = counts.sum_by_pair(cells.squares + cells.visits * residuals**2).sum(axis=1)
    freedom = np.maximum(visits - 1, 0).sum(axis=1)
    total = (visits * advantages**2).sum() / visits.sum()
    pooled = (squares.sum() + total) / (freedom.sum() + 1) + 1e-4 * total + 1e-200
    return advantages, (squares + VARIANCE_PRIOR_COUNT * pooled) / (freedom + VARIANCE_PRIOR_COUNT)


def _estimate_prior_count(visits: Ints, scores: Floats) -> float:
    """One over the variance of the true scores, by the method of moments. Noise has variance 1."""
    frequencies = visits / visits.sum(axis=1, keepdims=True).clip(1)
    freedom = np.count_nonzero(visits) - np.count_nonzero(visits.any(axis=1))
    excess = max((visits * scores**2).sum() - freedom, np.sqrt(freedom / 2))
    return float(
        np.clip(
            (visits * (1 - frequencies)).sum() / max(excess, 1e-300),
            MIN_PRIOR_COUNT,
            MAX_PRIOR_COUNT,
        )
    )


def _shrink_effects(sums: Floats, precisions: Floats) -> Floats:
    """Return posterior means of effects with estimates `sums`/`precisions`, around 0."""
    measured_count, precisions = np.count_nonzero(precisions), precisions.clip(1e-12)
    variance = max(((sums**2 / precisions).sum() - measured_count) / precisions.sum(), 0)
    return np.asarray(sums * variance / (1 + variance * precisions))
