"""What a certificate proved, on what assumptions, and what limits it, as text and as data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym.mdp.iteration import compute_greedy_policy
from bisim_gym.ope.aggregation import AggregatedStatistics
from bisim_gym.ope.assumptions.results import list_fallback_assumptions, list_schema_assumptions
from bisim_gym.ope.context import EvaluationContext
from bisim_gym.ope.diagnostics import LimitingPair, Pair
from bisim_gym.ope.joint.estimate import PointEstimate
from bisim_gym.ope.joint.forecast import BetForecast
from bisim_gym.ope.policy_bounds import SumBound
from bisim_gym.ope.sensitivity import CONFOUNDED_ESTIMATES
from bisim_gym.ope.value_bounds import ValueBound
from bisim_gym.spi.certificate.exploration import ExplorationConstraint
from bisim_gym.spi.certificate.pessimism import estimate_occupancy

LISTED_PAIR_COUNT = 3


@dataclass(frozen=True, eq=False)
class CertificateResult:
    """Bounds that hold together with probability 1 − `delta`.

    Attributes:
        context: The log and its tests.
        delta: The probability that some bound fails.
        bounds: A lower bound on the gain of each candidate.
        baseline: The upper bound on the baseline's value; None without the Markov property.
        baseline_lower_delta: The part of `delta` that is reserved for a lower bound on it.
        constraint: The least probabilities of a returned policy.
        held_out: For a user's policy, whether it was chosen independently of the log; else None.
    """

    context: EvaluationContext
    delta: float
    bounds: list[SumBound]
    baseline: ValueBound | None
    baseline_lower_delta: float = 0
    constraint: ExplorationConstraint = field(default_factory=ExplorationConstraint)
    held_out: bool | None = None


def describe_bound(result: CertificateResult, bound: SumBound) -> str:
    """Complete a sentence whose subject is the policy."""
    if (aggregation := bound.aggregation) is None:
        return f"gains at least {bound.value:.4g}, by importance sampling"
    evidence = f"by {bound.method} evidence on the {aggregation.name}"
    if bound.policy_bound is None or result.baseline is None:
        return f"gains at least {bound.value:.4g}, {evidence}"
    return (
        f"is worth at least {bound.policy_bound:.5g}, {evidence}, "
        f"and the baseline at most {result.baseline.value:.5g}"
    )


def describe_details(
    result: CertificateResult,
    bound: SumBound,
    policy_value: float | None,
    estimate: PointEstimate | None,
    largest_odds_ratio: float | None,
) -> dict[str, Any]:
    """Return the fields of the `Decision` that describe `bound`."""
    context, pairs = result.context, _find_limiting_pairs(result, bound)
    is_markov = bound.aggregation is not None
    baseline = result.baseline if is_markov else None  # Its bounds need the Markov property.
    sensitivity = {"largest_odds_ratio": largest_odds_ratio} if largest_odds_ratio else {}
    return {
        "delta": result.delta,
        "assumptions": _list_assumptions(result, bound, has_sensitivity=bool(sensitivity)),
        "assumption_tests": context.results.tests,
        "limiting_pairs": pairs,
        "figures": {
            "steps": context.log.n_steps,
            "estimated_gain": estimate and estimate.value,
            "standard_error_of_the_estimate": estimate and estimate.standard_error,
            "policy_value_at_least": policy_value if is_markov else None,
            "baseline_value_at_most": baseline and baseline.value,
            "pairs_that_limit_the_bound": list(map(str, pairs)),
            **sensitivity,
        },
    }


def list_remarks(result: CertificateResult, bound: SumBound, is_accepted: bool) -> list[str]:
    """Return what kept some bounds from being used, or from being tight."""
    context, setting = result.context, result.context.log.setting
    remarks = [
        test.message for name in ("gaps", "initial") if (test := context.results.get_failure(name))
    ]
    if context.markov_obstacle:
        remarks.append(f"No other bound applies. {context.markov_obstacle}")
    elif setting.is_confounded:
        remarks.append(CONFOUNDED_ESTIMATES)
    elif setting.abstraction and not any(
        each.uses_blocks for each in context.declared_aggregations
    ):
        remarks.append(
            "The abstraction pooled no samples, because its eta= or reward_gap= is unknown."
        )
    if result.held_out is not None and setting.baseline is None and is_accepted:
        visits = context.log.logged_counts.visits[setting.ground_to_logged]
        if count := int(
            (((bound.policy > 0) & (visits == 0)).any(axis=1) & visits.any(axis=1)).sum()
        ):
            remarks.append(
                f"In {count:,} logged states it takes an action that the log never shows there."
            )
    if not is_accepted and (missing := _list_missing_declarations(result)):
        remarks.append(f"Less data would do if you can declare {', '.join(missing)}.")
    if not bound.converged or (
        bound.policy_bound is not None and result.baseline and not result.baseline.converged
    ):
        remarks.append("An iteration reached its cap, so the bound is valid but may be loose.")
    return remarks


def _list_assumptions(
    result: CertificateResult, bound: SumBound, *, has_sensitivity: bool
) -> list[str]:
    """A line that begins with "for" does not apply to `gain_bound`."""
    setting, is_markov = result.context.log.setting, bound.aggregation is not None
    lines = result.context.list_assumptions(is_markov=is_markov)
    if result.held_out:
        lines.append("the policy was chosen independently of these data")
    if has_sensitivity and not is_markov:
        lines.append("for the largest odds ratio, the system is Markov")
    # A trained policy, whose bound is not the difference of two bounds on values.
    is_direct = result.held_out is None and bound.policy_bound is None
    if not is_direct or setting.is_confounded or result.constraint.depends_on_data:
        return lines + list_schema_assumptions(setting)
    lines += list_fallback_assumptions(setting)
    if is_markov or has_sensitivity:
        lines += [
            f"for the figures other than the gain, {line}"
            for line in list_schema_assumptions(setting)
        ]
    return lines


def _list_missing_declarations(result: CertificateResult) -> list[str]:
    log, setting = result.context.log, result.context.log.setting
    terminates = log.discount == 1 or log.logged_counts.n_terminations > 0
    is_missing = {
        "n_states=": setting.has_unseen_states,
        "can_terminate=False": setting.can_terminate is None and not terminates,
        "collection=": setting.collection is None and log.whole,
        "initial=": setting.initial is None and not terminates,
        "held_out=True": result.held_out is False,
    }
    return [name for name, missing in is_missing.items() if missing]


def _find_limiting_pairs(result: CertificateResult, bound: SumBound) -> list[LimitingPair]:
    """The pairs whose sampling error lowers the bound most."""
    if (aggregation := bound.aggregation) is None:
        return []
    if bound.forecast:
        costs, visits = _attribute_joint_costs(result.context, bound.forecast)
    else:
        assert bound.pairwise is not None
        costs, visits = _attribute_pairwise_costs(bound.pairwise)
    pairs = []
    for index in np.argsort(-costs.ravel(), kind="stable")[:LISTED_PAIR_COUNT].tolist():
        state, column = divmod(index, costs.shape[1])
        if costs[state, column] > 0.01 * costs.max():
            action = column if column < aggregation.n_actions else None
            pair = Pair.from_indices(
                aggregation.setting.schema, state, action, is_block=aggregation.uses_blocks
            )
            pairs.append(
                LimitingPair(pair, int(visits[state, column]), float(costs[state, column]))
            )
    return pairs


def _attribute_pairwise_costs(bound: ValueBound) -> tuple[Floats, Ints]:
    """Each pair's uncertainty times its estimated occupancy, and its sample count."""
    statistics, values = bound.confidence_set.statistics, bound.state_values
    counts = statistics.counts
    next_values = counts.sum_by_pair(counts.probabilities * np.append(values, 0)[counts.successors])
    expected = counts.mean_rewards + statistics.aggregation.discount * next_values
    errors = np.where(
        counts.visits > 0, expected, values.max()
    ) - bound.confidence_set.bound_action_values(values)
    return estimate_occupancy(statistics, bound.policy) * errors, counts.visits


def _attribute_joint_costs(
    context: EvaluationContext, forecast: BetForecast
) -> tuple[Floats, Ints]:
    """Each state's forecast cost, assigned to its action of largest importance weight."""
    model, policy = forecast.model, forecast.terms[0].estimate.policy
    costs = np.bincount(forecast.grouping.states, forecast.group_costs, len(policy))
    weights = np.divide(policy**2, model.behavior, out=policy * 1e9, where=model.behavior > 0)
    test = AggregatedStatistics(model.aggregation, context.statistics.tests[0].unbinned)
    return costs[:, None] * compute_greedy_policy(weights), test.action_counts.visits
