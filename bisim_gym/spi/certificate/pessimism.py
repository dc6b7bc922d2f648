"""Policies that maximize a lower bound which is computed pair by pair."""

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats
from bisim_gym.mdp.evaluation import occupancy
from bisim_gym.mdp.iteration import compute_greedy_policy
from bisim_gym.ope.aggregation import AggregatedPolicy, AggregatedStatistics
from bisim_gym.ope.confidence_sets import ConfidenceSet
from bisim_gym.ope.confounded_sets import build_pairwise_set
from bisim_gym.ope.estimation import build_empirical_model
from bisim_gym.ope.fixed_points import estimate_fixed_point

UNIFORM_SHARE = 0.2  # of a trained policy's δ is divided equally among the blocks.


def maximize_lower_bound(confidence_set: ConfidenceSet, allowed: Bools | None) -> Floats:
    """Return the ground policy of best pessimistic value.

    Args:
        confidence_set: Gives the pessimistic action values.
        allowed: For an unknown baseline, the (S, A) actions to choose from. A state without any
            is left unspecified. A known baseline is kept wherever no action beats it.
    """
    aggregation = confidence_set.statistics.aggregation
    baseline = aggregation.setting.baseline
    n_columns = aggregation.n_actions + (baseline is not None)
    poolable = aggregation.poolable_actions

    def bound_action_values(values: Floats) -> Floats:
        q = confidence_set.bound_action_values(values)
        if poolable is None:
            return q
        # A known reward can raise the bound of a pair without samples.
        is_usable = np.column_stack([poolable, np.ones(len(q), bool)])
        return np.where(is_usable, q, q.min(axis=1, keepdims=True))

    values = estimate_fixed_point(
        lambda values: bound_action_values(values)[:, :n_columns].max(axis=1),
        aggregation.size,
        aggregation.discount,
        aggregation.value_range,
    )
    q = bound_action_values(values)[aggregation.labels]
    if baseline is None:
        assert allowed is not None
        return compute_greedy_policy(np.where(allowed, q[:, :-1], -np.inf)) * allowed
    keeps_baseline = q[:, -1] >= q[:, :-1].max(axis=1)
    return np.where(keeps_baseline[:, None], baseline, compute_greedy_policy(q[:, :-1]))


def propose_pessimistic_policy(
    statistics: AggregatedStatistics, allowed: Bools | None, log_delta: float, growth: float = 1
) -> Floats:
    """Return the policy whose bound is forecast to be best on `growth` times as much data."""
    weights = np.full(statistics.counts.visits.shape, 1 / statistics.aggregation.size)
    forecast = build_pairwise_set(statistics, weights, log_delta, growth)
    return maximize_lower_bound(forecast, allowed)


def estimate_occupancy(statistics: AggregatedStatistics, policy: AggregatedPolicy) -> Floats:
    """Return the policy's discounted use of each column in the empirical model."""
    aggregation, counts, weights = statistics.aggregation, statistics.counts, policy.action_weights
    weights[policy.is_baseline | ~weights.any(axis=1)] = np.eye(
        1, weights.shape[1], aggregation.n_actions
    )
    start = (
        counts.first.astype(np.float64) + 1e-9
        if aggregation.initial is None
        else aggregation.initial
    )
    model = build_empirical_model(counts, 0 * weights, min(aggregation.discount, 0.999), 0, start)
    return occupancy(model, weights)


def allocate_block_weights(training: AggregatedStatistics, policy: Floats) -> Floats:
    """Return each block's share of δ: large where the policy goes often and samples are few."""
    aggregation = training.aggregation
    visits = estimate_occupancy(training, AggregatedPolicy.from_table(aggregation, policy))
    importance = (visits / np.sqrt(training.counts.visits + 1)).sum(axis=1)
    uniform = UNIFORM_SHARE / aggregation.size
    return np.asarray(uniform + (1 - UNIFORM_SHARE) * importance / importance.sum())
