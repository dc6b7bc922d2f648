"""The universal betting bound on a mean. It holds at every count at once, in any order.

Let X₁, X₂, … be at least `minimum`, each with a mean of at most m given those before it. With
probability 1 − δ, for every n and every a ≤ minimum,

    m ≥ a + exp(mean of ln(Xᵢ − a) − radius),     radius = (ln(1/δ) + regret(n)) / n.

This is Lemma 1 of docs/certificate.md.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.compilation import compile_kernel, map_parallel, partition_range
from bisim_gym._utils.grouping import GroupedStatistics

NEWTON_STEPS = 30  # Any step gives a valid bound; more steps only tighten it.
TUNED_BETS = {1: 0.7, 0.4: 0.2, 2.5: 0.1}  # multiples of the tuned bet, with their shares of δ
MAX_BET, MAX_PILOT_SAMPLES = 0.95, 20_000


def compute_radius(n: ArrayLike, log_delta: ArrayLike) -> Floats:
    """The radius for `n` samples at level δ = exp(`log_delta`); ∞ for none."""
    counts = np.asarray(n, np.float64)
    log_beta = betaln(counts + 0.5, 0.5, out=np.zeros(counts.shape), where=counts > 0)
    regret = math.log(math.pi) - log_beta  # of Cover's universal portfolio
    with np.errstate(divide="ignore"):
        return np.asarray((regret - np.asarray(log_delta)) / counts)


@dataclass(frozen=True, eq=False)
class DiscreteDistributions:
    """Rows of weighted points that stand in for samples, and never give a higher bound."""

    starts: Ints  # (rows + 1,)
    cells: Ints  # the cell of the statistics that each point stands for
    weights: Floats  # summing to 1 in each row that has any
    values: Floats

    @classmethod
    def from_cells(cls, cells: GroupedStatistics, rows: Ints, n_rows: int) -> DiscreteDistributions:
        """Each cell as two points with its mean and variance, one of them at its least value."""
        shares = cells.visits / np.bincount(rows, cells.visits, n_rows)[rows]
        rise, variance = cells.means - cells.lows, cells.squares / cells.visits
        spread = rise * rise > 0
        with np.errstate(invalid="ignore", divide="ignore"):
            upper_share = np.where(spread, rise * rise / (rise * rise + variance), 0)
            upper_value = np.where(spread, cells.lows + rise / upper_share, cells.lows)
        weights = np.stack([shares * (1 - upper_share), shares * upper_share], axis=1).ravel()
        kept = np.flatnonzero(weights)
        values = np.stack([cells.lows, upper_value], axis=1).ravel()[kept]
        starts = np.searchsorted(rows[kept // 2], np.arange(n_rows + 1))
        return cls(starts, kept // 2, weights[kept], values)

    def compute_lower_bounds(
        self, radii: Floats, minimums: Floats, shifts: Floats | float = 0
    ) -> Floats:
        """Bound each row, with `shifts` added to the points. An empty row gets its minimum."""
        bounds = np.empty(len(radii))
        arrays = (self.starts, self.weights, self.values + shifts, radii, minimums, bounds)
        map_parallel(
            lambda part: _bound_rows(*arrays, *part),
            partition_range(len(radii), 30 * len(self.values)),
        )
        return bounds


def compute_mean_lower_bound(samples: Floats, minimum: float, delta: float) -> float:
    """A lower bound, at level `delta`, on the mean of `samples` that cannot be below `minimum`.

    >>> round(compute_mean_lower_bound(np.tile([0.0, 1.0], 500), 0, 0.05), 2)
    0.44
    """
    n = len(samples)
    points = DiscreteDistributions(
        np.array([0, n]), np.arange(n), np.ones(n) / n, np.asarray(samples, np.float64)
    )
    return float(
        points.compute_lower_bounds(
            compute_radius([n], math.log(delta)), np.array([float(minimum)])
        )[0]
    )


def compute_tuned_lower_bound(
    samples: Floats, minimum: float, delta: float, pilot: Floats, growth: float
) -> float:
    """Return a lower bound on the mean of `samples`, with three bets that `pilot` tunes.

    Fixed bets avoid the universal bound's regret. `pilot` must precede `samples`, of which
    `growth` times as many are expected.
    """
    if not len(samples):
        return minimum
    height = max(float(pilot.mean()) - minimum, 1e-9 * abs(minimum), 1e-200)

    def bound_mean(values: Floats, bet: float, radius: float) -> float:
        margin = height * (1 / bet - 1)  # a = minimum − margin
        growth_rate = np.log1p(
            (np.maximum(values - minimum, 0) - height) / (height + margin)
        ).mean()
        return minimum + height + (height + margin) * math.expm1(growth_rate - radius)

    radius, pilot = (
        -math.log(TUNED_BETS[1] * delta) / (growth * len(pilot)),
        pilot[:MAX_PILOT_SAMPLES],
    )
    best = max(
        MAX_BET * 2.0 ** -np.arange(0, 14, 0.5), key=lambda bet: bound_mean(pilot, bet, radius)
    )
    return max(
        minimum,
        *(
            bound_mean(
                samples, min(best * multiplier, MAX_BET), -math.log(share * delta) / len(samples)
            )
            for multiplier, share in TUNED_BETS.items()
        ),
    )


def compute_group_lower_bounds(
    groups: GroupedStatistics, n_groups: int, minimum: float, delta: float
) -> Floats:
    """Return a lower bound on the mean under each key in range(`n_groups`), each at level δ."""
    counts = np.bincount(groups.keys, groups.visits, n_groups)
    return DiscreteDistributions.from_cells(groups, groups.keys, n_groups).compute_lower_bounds(
        compute_radius(counts, math.log(delta)), np.full(n_groups, float(minimum))
    )


def bound_frequencies(frequencies: Floats, radii: Floats) -> Floats:
    """Return a lower bound on the mean of each indicator, from its frequency and its radius."""
    weights = np.column_stack([1 - frequencies, frequencies]).ravel()
    kept = np.flatnonzero(weights)
    starts = np.searchsorted(kept // 2, np.arange(len(radii) + 1))
    points = DiscreteDistributions(starts, kept // 2, weights[kept], (kept % 2).astype(np.float64))
    return points.compute_lower_bounds(radii, np.zeros(len(radii)))


def compute_probability_limits(hits: Ints, trials: Ints, delta: float) -> tuple[Floats, Floats]:
    """Lower and upper limits on probabilities, each of which fails with probability `delta`."""
    # Few (hits, trials) are distinct, even in a large log.
    both = np.concatenate([hits, trials - hits]) + 1j * np.tile(trials, 2)
    distinct, inverse = np.unique(both, return_inverse=True)
    frequencies = distinct.real / np.maximum(distinct.imag, 1)
    lower = bound_frequencies(frequencies, compute_radius(distinct.imag, math.log(delta)))[inverse]
    return lower[: len(hits)], 1 - lower[len(hits) :]


@compile_kernel
def _bound_rows(
    starts: Ints,
    weights: Floats,
    values: Floats,
    radii: Floats,
    minimums: Floats,
    bounds: Floats,
    first: int,
    stop: int,
) -> None:
    """Maximise over the bet λ = 1/(mean − a), by Newton's method on ln λ within a bracket."""
    for row in range(first, stop):
        begin, end, size = starts[row], starts[row + 1], radii[row]
        minimum, mean, variance = minimums[row], 0.0, 0.0
        for point in range(begin, end):
            minimum, mean = min(minimum, values[point]), mean + weights[point] * values[point]
        bounds[row] = minimum
        if begin == end or mean <= minimum or size == np.inf:
            continue
        for point in range(begin, end):
            variance += weights[point] * (values[point] - mean) ** 2
        low, high = 0.0, (1 - 1e-9) / (mean - minimum)
        bet = min(high, math.sqrt(2 * size / variance))
        high_tried = False
        for _ in range(NEWTON_STEPS):
            growth = inverse = inverse_square = 0.0
            for point in range(begin, end):
                change = bet * (values[point] - mean)
                loss = change / (1 + change)  # 1 − 1/(1 + change), which does not cancel
                growth += weights[point] * math.log1p(change)
                inverse += weights[point] * loss
                inverse_square += weights[point] * loss * loss
            bounds[row] = max(bounds[row], mean + math.expm1(growth - size) / bet)
            divergence = growth + math.log1p(-inverse)  # The best bet makes this the radius.
            if abs(divergence - size) < 1e-4 * size or (bet == high and divergence < size):
                break
            if divergence < size:
                low = bet
            else:
                high, high_tried = bet, True
            slope = (inverse_square - inverse * inverse) / (1 - inverse)
            bet *= math.exp(math.log(size / divergence) * divergence / slope)
            if not low < bet < high or slope > 50 * divergence:
                bet = (low + high) / 2 if high_tried else high
