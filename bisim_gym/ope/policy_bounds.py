"""Bounds on the values of given policies, by each method that a log allows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bisim_gym._utils.arrays import Floats, compute_group_extremes
from bisim_gym.data.setting import Range
from bisim_gym.ope.aggregation import AggregatedPolicy, AggregatedStatistics, StateAggregation
from bisim_gym.ope.allocation import DeltaAllocation
from bisim_gym.ope.assumptions.results import starts_from_evaluated_distribution
from bisim_gym.ope.confounded_sets import build_rectangular_set
from bisim_gym.ope.context import EvaluationContext
from bisim_gym.ope.estimators.result import MAX_UNOBSERVED_MASS
from bisim_gym.ope.importance import EpisodeBound, SignedPolicy
from bisim_gym.ope.joint.estimate import PointEstimate, estimate_sum
from bisim_gym.ope.joint.forecast import BetForecast, forecast_bets
from bisim_gym.ope.joint.solver import solve_joint_bound
from bisim_gym.ope.joint.terms import Term
from bisim_gym.ope.regeneration import bound_by_cycles, find_regeneration_state
from bisim_gym.ope.smoothed_model import SmoothedModel
from bisim_gym.ope.value_bounds import (
    Side,
    ValueBound,
    compute_value_bound,
    evaluate_pessimistically,
)

type BoundMethod = Literal["pairwise", "joint", "importance sampling"]

RETURNS_SHARE = 0.55  # of the δ for a bound on the baseline, where it has regeneration cycles
ROUNDING = 1e-9  # of the largest value


@dataclass(frozen=True, eq=False)
class SumBound:
    """A lower bound on ±ρ(π), or on ±(ρ(π) − ρ(b)).

    Attributes:
        policy: π over ground states. A row of zeros is unspecified.
        value: The bound.
        method: How it was proven.
        policy_bound: The bound on ±ρ(π) alone, where `value` is the difference of two bounds.
        pairwise: The details of a pairwise bound.
        forecast: The bets of a joint bound.
        estimate: The mean of the samples of an importance-sampling bound.
        is_held_out: Whether π is independent of the test set.
        converged: False if an iteration reached its cap. The bound is then valid, but loose.
    """

    policy: Floats
    value: float
    method: BoundMethod
    policy_bound: float | None = None
    pairwise: ValueBound | None = None
    forecast: BetForecast | None = None
    estimate: PointEstimate | None = None
    is_held_out: bool = True
    converged: bool = True

    @property
    def aggregation(self) -> StateAggregation | None:
        """The states whose Markov property the bound rests on, if it does."""
        if self.pairwise:
            return self.pairwise.confidence_set.statistics.aggregation
        return self.forecast.model.aggregation if self.forecast else None

    @classmethod
    def from_pairwise(
        cls, bound: ValueBound, baseline: ValueBound | None, is_held_out: bool = False
    ) -> SumBound:
        """Subtract the opposite bound on the `baseline` from `bound`."""
        assert bound.policy.table is not None
        signed = bound.signed_value
        return cls(
            bound.policy.table,
            signed + _get_baseline_term(baseline),
            "pairwise",
            signed,
            bound,
            is_held_out=is_held_out,
            converged=bound.converged,
        )

    @classmethod
    def from_episodes(cls, policy: Floats, bound: EpisodeBound) -> SumBound:
        estimate = PointEstimate(bound.estimate, bound.standard_error)
        return cls(policy, bound.value, "importance sampling", estimate=estimate)


def compute_rounding_margin(value_range: Range) -> float:
    """Return the positive number that is subtracted from each final bound."""
    return ROUNDING * max(-value_range[0], value_range[1], 1e-100)


def bound_baseline(context: EvaluationContext, side: Side, delta: float) -> ValueBound | None:
    """Bound the baseline's value on the whole log; None if `context` has no aggregation."""
    sign = 1 if side == "lower" else -1

    def bound_with(aggregation: StateAggregation) -> ValueBound:
        level = delta * context.get_delta_share(aggregation)
        signed = aggregation if sign > 0 else aggregation.negated
        cycles = context.statistics.cycles.get(signed)
        share = 1 if cycles is None else 1 - RETURNS_SHARE
        # A lower bound only serves the report, so it reads the baseline action alone if it can.
        is_sampled = (
            sign > 0 and context.log.setting.is_on_policy and aggregation.has_uniform_baseline.all()
        )
        table = None if is_sampled else context.log.setting.baseline
        statistics = context.get_statistics(aggregation)
        statistics = statistics.observed if context.log.setting.is_on_policy else statistics
        bound = compute_value_bound(table, statistics, side, share * level)
        if cycles is None or not (
            starts_from_evaluated_distribution(context.log)
            or find_regeneration_state(signed) is not None
        ):
            return bound
        value = bound_by_cycles(signed, cycles, bound.state_values, RETURNS_SHARE * level)
        return replace(bound, value=sign * max(sign * bound.value, value))

    bounds = map(bound_with, context.aggregations)
    return max(bounds, key=lambda bound: sign * bound.value, default=None)


def bound_given_gain(
    context: EvaluationContext,
    policy: Floats,
    shares: DeltaAllocation,
    baseline: ValueBound | None,
    *,
    held_out: bool,
) -> list[SumBound]:
    """Return every lower bound on the gain of `policy`, given the upper bound on the `baseline`."""
    bounds = bound_pairwise(context, policy, "lower", shares, held_out=held_out, baseline=baseline)
    if held_out:
        bounds += bound_directly(context, policy, "lower", shares, is_gain=True, baseline=baseline)
    return bounds


def bound_pairwise(
    context: EvaluationContext,
    policy: Floats,
    side: Side,
    shares: DeltaAllocation,
    *,
    held_out: bool,
    baseline: ValueBound | None = None,
) -> list[SumBound]:
    """Return lower bounds on the value of `policy`, negated for the upper `side`.

    With `baseline`, the opposite bound on the baseline, they are bounds on the gain.
    """
    return [
        SumBound.from_pairwise(bound, baseline, held_out)
        for aggregation in context.aggregations
        for bound in _iterate_pairwise_bounds(
            context.get_statistics(aggregation),
            policy,
            side,
            shares.given_policy * context.get_delta_share(aggregation),
            held_out,
        )
    ]


def bound_directly(
    context: EvaluationContext,
    policy: Floats,
    side: Side,
    shares: DeltaAllocation,
    *,
    is_gain: bool,
    baseline: ValueBound | None = None,
) -> list[SumBound]:
    """Return joint and importance-sampling bounds on the value or gain of a held-out `policy`.

    A gain needs `baseline` as for `bound_pairwise`, wherever `context` has an aggregation.
    """
    sign = 1 if side == "lower" else -1
    bounds: list[SumBound] = []
    for models, level in list_training_models(context, shares.joint):
        forecasts = []
        for model in models:
            if (rows := model.aggregation.restrict_policy(policy)) is not None:
                terms = [
                    Term(model.evaluate_policy(rows), sign),
                    *([build_baseline_term(model, -sign)] if is_gain else []),
                ]
                forecasts.append(forecast_terms(context, model, terms, level))
        best = min(forecasts, key=lambda forecast: forecast.width, default=None)
        if best and context.supports_model(best.model):
            bounds.append(bound_jointly(context, best, level, baseline))
    if context.sampler:
        signed_policies = [
            (policy, sign),
            *([get_signed_baseline(context, -sign)] if is_gain else []),
        ]
        episodes = context.sampler.bound_sums([signed_policies], shares.importance_sampling)
        bounds += [SumBound.from_episodes(policy, bound) for bound in episodes if bound]
    return bounds


def get_signed_baseline(context: EvaluationContext, sign: int) -> SignedPolicy:
    setting = context.log.setting
    return None if setting.is_on_policy else setting.baseline, sign


def list_training_models(
    context: EvaluationContext, delta: float
) -> Iterator[tuple[list[SmoothedModel], float]]:
    """Yield the ground models and then the block models, each with its equal share of `delta`.

    One model of each list may be tested, chosen by the training set.
    """
    views = sorted({each.uses_blocks for each in context.declared_aggregations})
    for uses_blocks in views:
        models = (
            context.get_training_model(each)
            for each in context.declared_aggregations
            if each.uses_blocks == uses_blocks
        )
        yield list(filter(None, models)), delta / len(views)


def build_baseline_term(model: SmoothedModel, sign: int) -> Term | None:
    """Return the baseline's term; None where the baseline may differ within a block."""
    aggregation, baseline = model.aggregation, model.aggregation.setting.baseline
    if not aggregation.has_uniform_baseline.all():
        return None
    sees_confounder = aggregation.setting.is_confounded and aggregation.setting.is_on_policy
    return Term(model.baseline_estimate, sign, baseline is None or sees_confounder)


def forecast_terms(
    context: EvaluationContext, model: SmoothedModel, terms: Sequence[Term | None], delta: float
) -> BetForecast:
    """Tune the bets for all `terms` if they can be tested together, and else for the first."""
    assert context.split is not None
    log_threshold = -math.log(delta * min(test.delta_share for test in context.split.tests))
    present = list(filter(None, terms))
    forecast = forecast_bets(model, present, context.split.growth, log_threshold)
    forecast = forecast or forecast_bets(model, present[:1], context.split.growth, log_threshold)
    assert forecast is not None
    return forecast


def bound_jointly(
    context: EvaluationContext, forecast: BetForecast, delta: float, baseline: ValueBound | None
) -> SumBound:
    """Run the joint test. A forecast without the baseline's term subtracts the bound `baseline`."""
    assert context.split is not None
    model, tests = forecast.model, context.statistics.tests
    results = [
        solve_joint_bound(forecast, counts, -math.log(delta * test.delta_share))
        for counts, test in zip(tests, context.split.tests, strict=True)
    ]
    value, is_single = min(result.value for result in results), len(forecast.terms) == 1
    return SumBound(
        forecast.terms[0].estimate.policy[model.aggregation.labels],
        value + _get_baseline_term(baseline) * is_single,
        "joint",
        policy_bound=value if is_single else None,
        forecast=forecast,
        converged=all(result.converged for result in results),
    )


def estimate_gain(context: EvaluationContext, bound: SumBound) -> PointEstimate | None:
    """Estimate the gain of `bound.policy` on the test set. It is optimistic unless held out."""
    if bound.estimate or not (aggregation := bound.aggregation):
        return bound.estimate
    model = context.get_training_model(aggregation)
    if model is None or (rows := aggregation.restrict_policy(bound.policy)) is None:
        return None
    terms = list(bound.forecast.terms) if bound.forecast else [Term(model.evaluate_policy(rows), 1)]
    if len(terms) == 1:
        if (
            not (baseline := build_baseline_term(model, -1))
            and not context.log.setting.is_on_policy
        ):
            return None
        terms.append(baseline or Term(model.evaluate_policy(model.behavior), -1, is_behavior=True))
    test = context.statistics.tests[0].unbinned
    is_unobserved = ~context.get_statistics(aggregation).action_counts.visits.any(axis=1)
    unobserved_mass = max(term.estimate.occupancy @ is_unobserved for term in terms)
    if not len(test.rows) or unobserved_mass > MAX_UNOBSERVED_MASS:
        return None
    return estimate_sum(model, terms, test)


def compute_log_policy_count(aggregation: StateAggregation) -> float:
    """Return ln of the number of policies with one action, or the baseline's, in each block."""
    return aggregation.size * math.log(
        aggregation.n_actions + (aggregation.setting.baseline is not None)
    )


def _get_baseline_term(baseline: ValueBound | None) -> float:
    return baseline.signed_value if baseline else 0


def _iterate_pairwise_bounds(
    statistics: AggregatedStatistics, policy: Floats, side: Side, delta: float, held_out: bool
) -> Iterator[ValueBound]:
    if held_out:
        yield compute_value_bound(policy, statistics, side, delta)
        return
    aggregation = statistics.aggregation
    uncertainty_set = build_rectangular_set(
        statistics if side == "lower" else statistics.negated, delta / 2
    )
    yield evaluate_pessimistically(
        AggregatedPolicy.from_table(aggregation, policy), uncertainty_set
    )
    least = compute_group_extremes(aggregation.labels, policy, aggregation.size)[0]
    if ((least.max(axis=1) == 1) | aggregation.find_baseline_blocks(policy)).all():
        log_count = compute_log_policy_count(aggregation)
        yield compute_value_bound(policy, statistics, side, delta / 2, log_policy_count=log_count)
