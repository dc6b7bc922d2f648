"""The log-wealth of the joint test on a test set, as a convex function of x = ln(V − m)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints, sum_by_group
from bisim_gym._utils.compilation import compile_kernel, map_parallel
from bisim_gym.data.counts import BinnedCounts
from bisim_gym.ope.aggregation import StateAggregation
from bisim_gym.ope.joint.forecast import MAX_LOAD, BetForecast
from bisim_gym.ope.sensitivity import WeightLimits, spread_to_extremes

TAIL_PRIOR = 0.005  # of the large bet, which rejects values that are far from the data
MAX_MULTIPLIED_COUNT = 255  # Up to here, repeated squaring is quicker than a logarithm.
MAX_PRODUCT_NATS = 300  # Two products of this size cannot overflow.


class Samples(NamedTuple):
    """C weighted samples, sorted by group. For each term, X − m ≥ base + coefficient·y^power.

    Here y is the next state's height Y = V − m over the least possible height.
    """

    starts: Ints  # (G + 1,)
    successors: Ints  # (C,)
    counts: Floats  # (C,)
    terms: Floats  # (C, 2, 4): weight, base, coefficient, power; zeros for an absent second term


class BetMixture(NamedTuple):
    """Each group's prior over K pairs of bets."""

    bets: Floats  # (G, 2, K)
    priors: Floats  # (G, K)


@dataclass(frozen=True, eq=False)
class LogWealth:
    """ln of the product over groups of their mixture martingales.

    Attributes:
        samples: The test set.
        mixture: The bets.
        states: The state of each group.
        coefficients: Each unknown's coefficient in the height Y = V − m of its state, (2, G).
        constants: The height of an unspecified state, and 0 elsewhere; shape (2, Z).
        height_ranges: The least and the greatest height for each term, shape (2, 2).
        first: The test episodes that began in each state.
    """

    samples: Samples
    mixture: BetMixture
    states: Ints
    coefficients: Floats
    constants: Floats
    height_ranges: Floats
    first: Ints

    @classmethod
    def build(
        cls, forecast: BetForecast, test: BinnedCounts, limits: WeightLimits | None = None
    ) -> LogWealth:
        """`limits` are needed if the log is confounded."""
        aggregation = forecast.model.aggregation
        if aggregation.logged_labels is not None:
            test = test.aggregate_states(aggregation.logged_labels)
        test = test.select_pairs(aggregation.poolable_actions)
        grouping, n_terms = forecast.grouping, len(forecast.terms)
        signed = [term.get_aggregation(forecast.model) for term in forecast.terms]
        height_ranges = np.ones((2, 2))
        height_ranges[:n_terms] = (
            np.array([each.value_range for each in signed]) - forecast.origins[:, None]
        )
        coefficients, constants = np.zeros((2, grouping.size)), np.zeros((2, aggregation.size))
        coefficients[:n_terms] = grouping.mixtures
        for index in range(n_terms):
            is_unspecified = (
                sum_by_group(grouping.states, coefficients[index], aggregation.size) == 0
            )
            constants[index] = is_unspecified * height_ranges[index, 0]
        samples = _build_samples(forecast, signed, test, height_ranges, limits)
        return cls(
            samples,
            _build_mixture(forecast),
            grouping.states,
            coefficients,
            constants,
            height_ranges,
            test.first,
        )

    def compute_state_heights(self, heights: Floats) -> Floats:
        """Return each state's height, shape (2, Z), from the groups' `heights`, shape (2, G)."""
        size = self.constants.shape[1]
        sums = [sum_by_group(self.states, row, size) for row in self.coefficients * heights]
        return np.asarray(self.constants + sums)

    def evaluate(self, heights: Floats, state_heights: Floats) -> tuple[float, Floats, Floats]:
        """Return the log-wealth, its derivatives in ln `heights`, and those in `state_heights`."""
        slopes, units = np.empty(heights.shape), self.height_ranges[:, :1]
        relative_heights = state_heights / units

        def evaluate_part(part: tuple[int, int]) -> tuple[float, Floats]:
            return _evaluate_groups(
                *self.samples, *self.mixture, heights, relative_heights, slopes, *part
            )

        cost = len(self.samples.counts) * self.mixture.priors.shape[1]
        parts = map_parallel(evaluate_part, _partition_groups(self.samples.starts, cost))
        return (
            sum(total for total, _ in parts),
            slopes,
            np.sum([each for _, each in parts], axis=0) / units,
        )


def _partition_groups(starts: Ints, cost: int) -> list[tuple[int, int]]:
    """The parts depend on the data alone, so that the sum does not depend on the thread count."""
    if cost < 2e5:
        return [(0, len(starts) - 1)]
    cuts = np.searchsorted(starts, np.linspace(0, starts[-1], 5)[1:-1]).tolist()
    return list(zip([0, *cuts], [*cuts, len(starts) - 1], strict=True))


def _build_mixture(forecast: BetForecast) -> BetMixture:
    """For each term, multipliers with mean about 1 and the forecast spread, and one large one."""
    grouping, spreads = forecast.grouping, forecast.spreads.clip(1e-3)
    below = np.minimum(np.sqrt(2) * spreads, 1)
    above = 2 * spreads**2 / below
    multipliers = np.stack([1 - below, 1 + 0 * below, 1 + above, 1 + 4 * above], axis=-1)
    outer = spreads**2 / (below + above)
    priors = np.stack(
        [outer / below, 0.5 + 0 * outer, outer / above, TAIL_PRIOR + 0 * outer], axis=-1
    )
    priors /= priors.sum(axis=-1, keepdims=True)
    candidates = forecast.bets[..., None] * multipliers
    bets, prior = candidates, priors[0]
    if len(candidates) == 2:
        first, second = np.indices((4, 4)).reshape(2, -1)
        bets = np.array([candidates[0][:, first], candidates[1][:, second]])
        prior = priors[0][:, first] * priors[1][:, second]
    padded = np.zeros((grouping.size, 2, prior.shape[1]))
    bets = bets * (MAX_LOAD / grouping.compute_loads(bets).clip(MAX_LOAD))
    padded[:, : len(bets)] = bets.swapaxes(0, 1)
    return BetMixture(padded, np.ascontiguousarray(prior))


def _build_samples(
    forecast: BetForecast,
    aggregations: list[StateAggregation],
    test: BinnedCounts,
    height_ranges: Floats,
    limits: WeightLimits | None,
) -> Samples:
    grouping, first = forecast.grouping, aggregations[0]
    is_used = grouping.pair_groups[test.rows] >= 0
    cells, pairs, successors = test.cells[is_used], test.rows[is_used], test.successors[is_used]
    counts, rewards = cells.visits.astype(np.float64), cells.means
    if first.known_rewards is None:
        indices, counts, rewards = spread_to_extremes(cells)
        pairs, successors = pairs[indices], successors[indices]
    terminates, terms = successors == first.size, np.zeros((len(pairs), 2, 4))
    terms[:, :, 3] = 1
    for index, (aggregation, origin) in enumerate(zip(aggregations, forecast.origins, strict=True)):
        known = aggregation.known_rewards
        signed_rewards = aggregation.sign * rewards if known is None else known.ravel()[pairs]
        coefficients = np.where(terminates, 0, aggregation.discount)
        if penalty := forecast.penalties[index]:
            assert limits is not None
            signed_rewards, coefficients = penalty.compute_chords(
                limits, pairs, signed_rewards, terminates
            )
        bases = signed_rewards - aggregation.target_gap - (1 - coefficients) * origin
        terms[:, index, 0] = grouping.weights[index, pairs]
        terms[:, index, 1:] = _bound_by_posynomial(bases, coefficients, height_ranges[index])
    starts = np.searchsorted(grouping.pair_groups[pairs], np.arange(grouping.size + 1))
    return Samples(starts, np.where(terminates, 0, successors), counts, terms)


def _bound_by_posynomial(bases: Floats, coefficients: Floats, height_range: Floats) -> Floats:
    """Return (base, coefficient, power) ≥ 0 for a lower bound on max(0, base + coefficient·Y).

    With a negative base, ln(base + coefficient·Y) is concave in ln Y, so it lies above its chord.
    """
    result = np.column_stack([bases, coefficients, np.ones(len(bases))])
    negative = np.flatnonzero(bases < 0)
    ends = bases[negative, None] + coefficients[negative, None] * height_range
    has_chord = ends[:, 0] > 1e-3 * height_range[0]
    ends = np.where(has_chord[:, None], ends, 1)
    log_span = max(math.log(height_range[1] / height_range[0]), 1e-300)
    powers = np.log(ends[:, 1] / ends[:, 0]) / log_span
    result[negative] = np.column_stack([0 * powers, has_chord * ends[:, 0], powers])
    result[bases >= 0, 1] *= height_range[0]
    return result


@partial(compile_kernel, fastmath={"reassoc"})  # Sums over the bets can then be vectorized.
def _evaluate_groups(
    starts: Ints,
    successors: Ints,
    counts: Floats,
    terms: Floats,
    bets: Floats,
    priors: Floats,
    heights: Floats,
    state_heights: Floats,
    slopes: Floats,
    first: int,
    stop: int,
) -> tuple[float, Floats]:
    """`state_heights` are in units of their least value."""
    n_bets, longest = priors.shape[1], 1
    for group in range(first, stop):
        longest = max(longest, starts[group + 1] - starts[group])
    total, state_slopes = 0.0, np.zeros(state_heights.shape)
    factors, ratios = np.empty((longest, n_bets)), np.empty((longest, 2, 2))
    logs, products, posterior_bets = np.empty(n_bets), np.empty(n_bets), np.empty((2, n_bets))
    squares = np.empty(n_bets)
    for group in range(first, stop):
        begin, size, pending = starts[group], starts[group + 1] - starts[group], 0.0
        largest_0, largest_1, has_logs = 0.0, 0.0, False
        inverse_heights = (1 / heights[0, group], 1 / heights[1, group])
        for bet in range(n_bets):
            logs[bet], products[bet] = 0.0, priors[group, bet]
            largest_0, largest_1 = (
                max(largest_0, bets[group, 0, bet]),
                max(largest_1, bets[group, 1, bet]),
            )
        for offset in range(size):
            sample = begin + offset
            for term in range(2):
                future, power = state_heights[term, successors[sample]], terms[sample, term, 3]
                derivative = terms[sample, term, 2] * inverse_heights[term]
                if power != 1:
                    derivative *= future ** (power - 1)
                ratios[offset, term, 0] = (
                    terms[sample, term, 1] * inverse_heights[term] + derivative * future
                )
                ratios[offset, term, 1] = derivative * power
            gain_0 = terms[sample, 0, 0] * (ratios[offset, 0, 0] - 1)
            gain_1 = terms[sample, 1, 0] * (ratios[offset, 1, 0] - 1)
            for bet in range(n_bets):
                factors[offset, bet] = (
                    1 + bets[group, 0, bet] * gain_0 + bets[group, 1, bet] * gain_1
                )
            count, change = counts[sample], largest_0 * abs(gain_0) + largest_1 * abs(gain_1)
            nats = count * (2 * change if change < 0.5 else max(change, 5.0))  # ≥ |count·ln factor|
            if count > MAX_MULTIPLIED_COUNT or count != int(count) or nats > MAX_PRODUCT_NATS:
                for bet in range(n_bets):
                    logs[bet] += count * math.log(factors[offset, bet])
                has_logs = True
                continue
            exponent, pending = int(count), pending + nats
            for bet in range(n_bets):
                squares[bet] = factors[offset, bet]
            while exponent > 1:
                for bet in range(n_bets):
                    products[bet] *= squares[bet] if exponent & 1 else 1.0
                    squares[bet] *= squares[bet]
                exponent >>= 1
            for bet in range(n_bets):
                products[bet] *= squares[bet]
            if pending > MAX_PRODUCT_NATS:
                for bet in range(n_bets):
                    logs[bet], products[bet] = logs[bet] + math.log(products[bet]), 1.0
                pending, has_logs = 0.0, True
        largest, normalizer = -np.inf if has_logs else 0.0, 0.0
        for bet in range(n_bets if has_logs else 0):
            logs[bet] += math.log(products[bet])
            largest = max(largest, logs[bet])
        for bet in range(n_bets if has_logs else 0):
            products[bet] = math.exp(logs[bet] - largest)
        for bet in range(n_bets):
            normalizer += products[bet]
        total += largest + math.log(normalizer)
        for bet in range(n_bets):
            for term in range(2):
                posterior_bets[term, bet] = products[bet] / normalizer * bets[group, term, bet]
        slopes[0, group] = slopes[1, group] = 0.0
        for offset in range(size):
            sample, stake_0, stake_1 = begin + offset, 0.0, 0.0
            for bet in range(n_bets):
                inverse = 1 / factors[offset, bet]
                stake_0 += posterior_bets[0, bet] * inverse
                stake_1 += posterior_bets[1, bet] * inverse
            for term, stake in enumerate((stake_0, stake_1)):
                stake *= counts[sample] * terms[sample, term, 0]
                slopes[term, group] -= stake * ratios[offset, term, 0]
                state_slopes[term, successors[sample]] += stake * ratios[offset, term, 1]
    return total, state_slopes
