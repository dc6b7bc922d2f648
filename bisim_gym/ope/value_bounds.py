"""One-sided bounds on a policy's value from one confidence bound for each pair."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bisim_gym._utils.arrays import Floats
from bisim_gym.ope.aggregation import AggregatedPolicy, AggregatedStatistics
from bisim_gym.ope.confidence_sets import ConfidenceSet
from bisim_gym.ope.confounded_sets import build_pairwise_set
from bisim_gym.ope.fixed_points import bound_fixed_point

type Side = Literal["lower", "upper"]


@dataclass(frozen=True, eq=False)
class ValueBound:
    """A bound on ρ(policy) that holds whenever `confidence_set` does."""

    policy: AggregatedPolicy
    confidence_set: ConfidenceSet
    state_values: Floats  # lower bounds by block; on the negated values for an upper bound
    value: float
    converged: bool

    @property
    def signed_value(self) -> float:
        """A lower bound: on ρ(policy), or on −ρ(policy) if this is an upper bound."""
        return self.confidence_set.statistics.aggregation.sign * self.value


def compute_value_bound(
    policy: Floats | None,
    statistics: AggregatedStatistics,
    side: Side,
    delta: float,
    *,
    log_policy_count: float = 0,
    block_weights: Floats | None = None,
) -> ValueBound:
    """Bound the value of a `policy` that does not depend on `statistics`, at level `delta`.

    Args:
        policy: An (S, A) table, or None for the unknown baseline.
        statistics: The samples.
        side: Which bound to compute.
        delta: The probability that the bound fails.
        log_policy_count: For a union bound, the logarithm of the number of policies.
        block_weights: Each block's fraction of `delta`; equal by default.
    """
    statistics = statistics if side == "lower" else statistics.negated
    aggregated = AggregatedPolicy.from_table(statistics.aggregation, policy)
    shares = 1 / statistics.aggregation.size if block_weights is None else block_weights[:, None]
    log_delta = math.log(delta) - log_policy_count
    confidence_set = build_pairwise_set(statistics, aggregated.action_weights * shares, log_delta)
    return evaluate_pessimistically(aggregated, confidence_set)


def evaluate_pessimistically(policy: AggregatedPolicy, confidence_set: ConfidenceSet) -> ValueBound:
    """Return the bound on `policy` that `confidence_set` implies."""
    aggregation = confidence_set.statistics.aggregation
    values, converged = bound_fixed_point(
        lambda values: policy.compute_values(confidence_set.bound_action_values(values)),
        aggregation.size,
        aggregation.discount,
        aggregation.value_range,
    )
    if aggregation.initial is None:
        value = confidence_set.bound_start_value(values)
    else:
        value = float(np.dot(aggregation.initial, values))
    return ValueBound(policy, confidence_set, values, aggregation.sign * value, converged)
