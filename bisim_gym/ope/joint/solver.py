"""The least value that the joint test does not reject, bounded from below by weak duality."""

import contextlib
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from bisim_gym._utils.arrays import Floats
from bisim_gym.data.counts import BinnedCounts
from bisim_gym.ope.aggregation import AggregatedStatistics
from bisim_gym.ope.joint.forecast import BetForecast
from bisim_gym.ope.joint.wealth import LogWealth
from bisim_gym.ope.sensitivity import bound_weights, compute_delta_shares

MAX_EVALUATIONS = 1000
MIN_CORRECTIONS, MAX_CORRECTIONS = 5, 50  # of L-BFGS-B. More of them save evaluations.
TARGET_GAP = 0.01  # The duality gap, as a fraction of the forecast width.
PENALTY_CURVATURE = 0.05  # per nat


class JointBound(NamedTuple):
    """A lower bound on the sum of the terms. An unconverged bound is valid, but may be loose."""

    value: float
    converged: bool


class Linearization(NamedTuple):
    """The objective and the log-wealth at one point, with their gradients."""

    objective: float
    objective_gradient: Floats
    log_wealth: float
    wealth_gradient: Floats


@dataclass(frozen=True, eq=False)
class JointProgramme:
    """min objective(x) subject to log-wealth(x) ≤ ln(1/δ), over a box. Both functions are convex.

    x holds ln(V − m) for each term and group, and last ln of the sum's height G. That is an
    unknown of its own if the start is sampled, and is otherwise unused.
    """

    forecast: BetForecast
    wealth: LogWealth

    @property
    def box(self) -> tuple[Floats, Floats]:
        ranges, n_groups = self.wealth.height_ranges, self.forecast.grouping.size
        total = ranges[: len(self.forecast.terms)].sum(axis=0)
        lower, upper = np.log(np.vstack([ranges.repeat(n_groups, axis=0), total])).T
        return lower, upper

    def linearize(self, x: Floats) -> Linearization:
        wealth, start = self.wealth, self.forecast.model.known_start
        heights, total = np.exp(x[:-1]).reshape(2, -1), math.exp(x[-1])
        state_heights = wealth.compute_state_heights(heights)
        log_wealth, slopes, state_slopes = wealth.evaluate(heights, state_heights)
        sums, shares = state_heights.sum(axis=0), wealth.coefficients * heights
        objective_gradient, total_slope = np.zeros(len(x)), 0.0
        if start is None:
            bet = self.forecast.start_bet
            factors = 1 + bet * (sums / total - 1)
            log_wealth += float(wealth.first @ np.log(factors))
            start_slopes = wealth.first * bet / (factors * total)
            state_slopes, total_slope = state_slopes + start_slopes, -float(start_slopes @ sums)
            objective = objective_gradient[-1] = total
        else:
            objective = float(start @ sums)
            objective_gradient[:-1] = (shares * start[wealth.states]).ravel()
        gradient = np.append(slopes + shares * state_slopes[:, wealth.states], total_slope)
        return Linearization(objective, objective_gradient, log_wealth, gradient)

    def guess_solution(self) -> Floats:
        """Return the training set's values."""
        forecast = self.forecast
        heights = np.ones((2, forecast.grouping.size))
        for index, term in enumerate(forecast.terms):
            heights[index] = (
                term.sign * term.estimate.values[self.wealth.states] - forecast.origins[index]
            )
        total = (
            sum(term.sign * term.estimate.value for term in forecast.terms) - forecast.origins.sum()
        )
        return np.asarray(np.clip(np.log(np.append(heights, total).clip(1e-300)), *self.box))

    def estimate_curvatures(self) -> Floats:
        """Return roughly the diagonal of the Hessian, by which the search scales its variables."""
        forecast, samples = self.forecast, self.wealth.samples
        curvatures = np.zeros((2, forecast.grouping.size))
        groups = np.repeat(np.arange(forecast.grouping.size), np.diff(samples.starts))
        for index, (bets, spreads) in enumerate(zip(forecast.bets, forecast.spreads, strict=True)):
            flows = bets * np.bincount(
                groups, samples.counts * samples.terms[:, index, 0], len(bets)
            )
            curvatures[index] = flows + (spreads * flows) ** 2 / (1 + spreads * flows / 30)
        return np.asarray(np.append(curvatures, forecast.start_bet * self.wealth.first.sum()) + 0.1)


def solve_joint_bound(
    forecast: BetForecast, test: BinnedCounts, log_threshold: float
) -> JointBound:
    """Bound the programme's minimum from below.

    The search minimizes a smooth penalty function. Every point that it visits gives a valid bound:
    the minimum over the box of the Lagrangian's tangent plane, with the penalty's slope as the
    multiplier. The result is the best of these, so the search cannot overstate it.
    """
    limits, aggregation = None, forecast.model.aggregation
    if any(forecast.penalties):
        share = compute_delta_shares(aggregation.setting.odds_ratio)[0]
        log_level = math.log(share / test.visits.size) - log_threshold
        limits = bound_weights(AggregatedStatistics(aggregation, test), log_level)
        log_threshold -= math.log1p(-share)
    programme = JointProgramme(forecast, LogWealth.build(forecast, test, limits))
    (lower, upper), scales = programme.box, np.sqrt(programme.estimate_curvatures())
    best, converged, scale = math.exp(lower[-1]), False, forecast.scale
    tolerance = TARGET_GAP * max(scale * forecast.width, log_threshold)

    def evaluate_penalty(scaled: Floats) -> tuple[float, Floats]:
        nonlocal best, converged
        x = np.clip(scaled / scales, lower, upper)
        objective, objective_gradient, log_wealth, wealth_gradient = programme.linearize(x)
        excess = log_wealth - log_threshold
        u = PENALTY_CURVATURE * excess
        penalty, slope = (math.exp(u), math.exp(u)) if u < 0 else (1 + u + u * u / 2, 1 + u)
        gradient = scale * objective_gradient + slope * wealth_gradient
        gap = -float(np.minimum(gradient * (lower - x), gradient * (upper - x)).sum())
        if math.isfinite(bound := objective + (slope * excess - gap) / scale):
            best = max(best, bound)
        if converged := gap < tolerance * max(slope, 0.1):
            raise StopIteration
        return scale * objective + penalty / PENALTY_CURVATURE, gradient / scales

    # The search's own time and memory stay in proportion to those of an evaluation.
    correction_count = (3 * len(programme.wealth.samples.counts) + 10**5) // len(scales)
    correction_count = min(max(correction_count, MIN_CORRECTIONS), MAX_CORRECTIONS)
    with contextlib.suppress(StopIteration):
        minimize(
            evaluate_penalty,
            programme.guess_solution() * scales,
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(lower * scales, upper * scales),
            options={"maxfun": MAX_EVALUATIONS, "maxcor": correction_count, "ftol": 0, "gtol": 0},
        )
    return JointBound(best + float(forecast.origins.sum()), converged)
