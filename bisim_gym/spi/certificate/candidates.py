"""The policies that `certified` tries, each with a lower bound on its gain."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints, compute_group_extremes
from bisim_gym.data.counts import Counts
from bisim_gym.data.declarations import merge_declarations
from bisim_gym.data.setting import Setting
from bisim_gym.mdp.iteration import compute_greedy_policy
from bisim_gym.ope.aggregation import (
    AggregatedPolicy,
    AggregatedStatistics,
    StateAggregation,
    build_block_aggregation,
)
from bisim_gym.ope.allocation import DeltaAllocation
from bisim_gym.ope.confidence_sets import SetShape
from bisim_gym.ope.confounded_sets import build_rectangular_set
from bisim_gym.ope.context import EvaluationContext
from bisim_gym.ope.importance import ImportanceSampler
from bisim_gym.ope.policy_bounds import (
    SumBound,
    bound_jointly,
    compute_log_policy_count,
    get_signed_baseline,
    list_training_models,
)
from bisim_gym.ope.smoothed_model import SmoothedModel
from bisim_gym.ope.value_bounds import ValueBound, compute_value_bound, evaluate_pessimistically
from bisim_gym.spi.certificate.exploration import ExplorationConstraint
from bisim_gym.spi.certificate.pessimism import (
    allocate_block_weights,
    maximize_lower_bound,
    propose_pessimistic_policy,
)
from bisim_gym.spi.certificate.tilting import Proposal, propose_tilted_policy
from bisim_gym.spi.merging import cluster_similar_states
from bisim_gym.spi.support import count_block_visits, find_allowed_actions

MAX_LOG_POLICY_COUNT = 150  # The union bound over deterministic policies is tried up to here.
DOMINANCE_RATIO = 1.3  # of the forecast widths, from which a bound is skipped
MIN_DELTA_SHARE = 1e-100
GREEDY_WEIGHTS = (1, 0.5, 0.2)  # in the mixtures with the behavior policy
IMPORTANCE_CANDIDATE_COUNT = 3
# Beside the Markov bounds, importance sampling is run only where it can compete and is cheap.
MAX_IMPORTANCE_HORIZON, MAX_IMPORTANCE_STEPS = 15, 2**23


def bound_candidates(
    context: EvaluationContext,
    shares: DeltaAllocation,
    baseline: ValueBound | None,
    constraint: ExplorationConstraint,
) -> list[SumBound]:
    """Return every candidate. `baseline` is the upper bound on the baseline, if there is one."""
    log = context.log
    training = context.statistics.training or (context.sampler and context.sampler.training_returns)
    share = constraint.compute_delta_share(log.logged_counts, training) if training else 0
    is_trained = share >= MIN_DELTA_SHARE and bool(context.aggregations or context.sampler)
    # The proposals ignore the tests of assumptions, which have read the test set.
    groups = list_training_models(context, share * shares.joint) if is_trained else ()
    proposals = [
        _propose_joint(context, models, constraint, level) for models, level in groups if models
    ]
    bounds, dominated = _bound_proposals(context, proposals, baseline)
    for aggregation in (each for each in context.aggregations if each.uses_blocks not in dominated):
        pairwise_shares = shares * context.get_delta_share(aggregation)
        untrained = _bound_untrained(
            context.get_statistics(aggregation), pairwise_shares, constraint
        )
        bounds += [SumBound.from_pairwise(bound, baseline) for bound in untrained]
        trained = (
            _bound_trained(context, aggregation, pairwise_shares, share, constraint)
            if is_trained
            else ()
        )
        bounds += [SumBound.from_pairwise(bound, baseline, True) for bound in trained]

    if is_trained and context.sampler and (not context.aggregations or _has_short_horizon(context)):
        level = share * shares.importance_sampling
        bounds += _bound_by_importance(context, context.sampler, proposals, constraint, level)
    return [
        bound
        for bound in bounds
        if np.allclose(constraint.apply(bound.policy), bound.policy, 0, 1e-12)
    ]


def _propose_joint(
    context: EvaluationContext,
    models: list[SmoothedModel],
    constraint: ExplorationConstraint,
    delta: float,
) -> Proposal:
    """Return the best proposal over `models`, which differ in their rewards."""
    proposals = (
        propose_tilted_policy(
            context, model, partial(_constrain_blocks, constraint, model.aggregation), delta
        )
        for model in models
    )
    return max(proposals, key=lambda each: each.score)


def _bound_proposals(
    context: EvaluationContext, proposals: list[Proposal], baseline: ValueBound | None
) -> tuple[list[SumBound], set[bool]]:
    """Return the joint bounds, and `uses_blocks` of the aggregations that need no pairwise ones."""
    bounds: dict[Proposal, SumBound] = {}

    def is_dominated(gain: float, gain_width: float, width: float) -> bool:
        """Whether a proven gain is forecast to rank higher, by bound plus gain, and be tighter."""
        return any(
            bound.value > max(2 * gain - gain_width - winner.gain, 0)
            and width > DOMINANCE_RATIO * winner.forecast.width
            for winner, bound in bounds.items()
        )

    supported = [each for each in proposals if context.supports_model(each.forecast.model)]
    for each in sorted(supported, key=lambda each: each.forecast.width):
        if not is_dominated(each.gain, each.forecast.width, each.forecast.width):
            bounds[each] = bound_jointly(context, each.forecast, each.delta, baseline)
    dominated = {
        aggregation.uses_blocks
        for each in supported
        if not (aggregation := each.forecast.model.aggregation).target_gap
        > 1e-6 * each.forecast.width
        # The greedy policy may gain far more than the proposed one.
        and is_dominated(each.greedy_gain, each.greedy_pairwise_width, each.forecast.pairwise_width)
    }
    return list(bounds.values()), dominated


def bound_robust_policy(
    statistics: AggregatedStatistics,
    delta: float,
    constraint: ExplorationConstraint,
    shape: SetShape = "interval",
) -> ValueBound:
    """Bound the policy of best worst-case value over a rectangular uncertainty set."""
    uncertainty_set = build_rectangular_set(statistics, delta, shape)
    allowed = find_allowed_actions(statistics.aggregation.setting, statistics.logged)
    policy = constraint.apply(maximize_lower_bound(uncertainty_set, allowed))
    return evaluate_pessimistically(
        AggregatedPolicy.from_table(statistics.aggregation, policy), uncertainty_set
    )


def _bound_untrained(
    statistics: AggregatedStatistics, shares: DeltaAllocation, constraint: ExplorationConstraint
) -> Iterator[ValueBound]:
    """The bounds that hold for many policies at once, on the whole log."""
    yield bound_robust_policy(statistics, shares.rectangular_set, constraint)
    log_count = compute_log_policy_count(statistics.aggregation)
    level = shares.deterministic_policies
    if log_count <= MAX_LOG_POLICY_COUNT and not constraint.depends_on_data:
        allowed = find_allowed_actions(statistics.aggregation.setting, statistics.logged)
        policy = propose_pessimistic_policy(statistics, allowed, math.log(level) - log_count)
        yield compute_value_bound(
            constraint.apply(policy), statistics, "lower", level, log_policy_count=log_count
        )


def _bound_trained(
    context: EvaluationContext,
    aggregation: StateAggregation,
    shares: DeltaAllocation,
    share: float,
    constraint: ExplorationConstraint,
) -> Iterator[ValueBound]:
    """The pairwise bounds on the test set, for pessimistic policies from the training set."""
    model, split = context.get_training_model(aggregation), context.split
    if model is None or split is None:
        return
    for policy, level in _propose_pessimistic_policies(model.statistics, split.growth, shares):
        yield bound_trained_policy(
            context, model.statistics, constraint.apply(policy), share * level
        )


def bound_trained_policy(
    context: EvaluationContext, training: AggregatedStatistics, policy: Floats, delta: float
) -> ValueBound:
    """Return the least pairwise bound over the test sets, for a `policy` that `training` fixes."""
    assert context.split is not None
    aggregation, weights = training.aggregation, allocate_block_weights(training, policy)
    bounds = []
    for counts, test in zip(context.statistics.tests, context.split.tests, strict=True):
        cells = counts if aggregation.setting.is_confounded else counts.unbinned
        statistics, level = AggregatedStatistics(aggregation, cells), delta * test.delta_share
        bounds.append(
            compute_value_bound(policy, statistics, "lower", level, block_weights=weights)
        )
    return min(bounds, key=lambda bound: bound.value)


def _propose_pessimistic_policies(
    training: AggregatedStatistics, growth: float, shares: DeltaAllocation
) -> Iterator[tuple[Floats, float]]:
    """On ground states, a second policy comes from pooling states that are, or seem, alike."""
    aggregation, setting = training.aggregation, training.aggregation.setting
    allowed = _find_logged_actions(setting, training.logged) > 0
    log_delta = math.log(shares.trained_policy)
    policy = propose_pessimistic_policy(training, allowed, log_delta, growth)
    yield policy, shares.trained_policy
    if aggregation.uses_blocks:
        return
    blocks = build_block_aggregation(setting) and setting.abstraction
    blocks = blocks or cluster_similar_states(training.logged.unbinned)
    if blocks.n_blocks < aggregation.size:
        pooled = StateAggregation(merge_declarations(setting, {"abstraction": blocks}), True)
        pooled_policy = propose_pessimistic_policy(
            AggregatedStatistics(pooled, training.logged), allowed, log_delta, growth
        )
        if not np.array_equal(pooled_policy, policy):
            yield pooled_policy, shares.pooled_policy


def _find_logged_actions(setting: Setting, counts: Counts) -> Ints:
    """An abstraction without gaps may have been learned from the test set, so it is ignored."""
    return (
        count_block_visits(setting, counts) if build_block_aggregation(setting) else counts.visits
    )


def _constrain_blocks(
    constraint: ExplorationConstraint, aggregation: StateAggregation, policy: Floats
) -> Floats:
    """Apply to each block the greatest of its members' limits."""
    if constraint.minimums is None:
        return policy
    minimums = compute_group_extremes(aggregation.labels, constraint.minimums, aggregation.size)[1]
    minimums /= minimums.sum(axis=1, keepdims=True).clip(1)
    return replace(constraint, minimums=minimums).apply(policy)


def _has_short_horizon(context: EvaluationContext) -> bool:
    log = context.log
    horizon = min(
        log.n_steps / log.n_episodes, 1 / (1 - log.discount) if log.discount < 1 else math.inf
    )
    return horizon <= MAX_IMPORTANCE_HORIZON and log.n_steps <= MAX_IMPORTANCE_STEPS


def _bound_by_importance(
    context: EvaluationContext,
    sampler: ImportanceSampler,
    proposals: list[Proposal],
    constraint: ExplorationConstraint,
    delta: float,
) -> list[SumBound]:
    if not len(sampler.training_returns.rows):
        return []
    reference, labels = sampler.reference_policy, context.log.setting.ground_to_logged
    allowed: Bools = reference > 0
    targets = [
        (compute_greedy_policy(np.where(allowed, sampler.advantages, -np.inf)) * allowed)[labels]
    ]
    policies = []
    for proposal in proposals[:1]:
        blocks = proposal.forecast.model.aggregation.labels
        targets.append(proposal.greedy_policy[blocks])
        policies.append(proposal.forecast.terms[0].estimate.policy[blocks])
    is_listed = sampler.training_returns.visits.any(axis=1) | context.log.schema.has_fixed_states
    policies += [
        weight * target + (1 - weight) * reference[labels]
        for target in targets
        for weight in np.multiply.outer(GREEDY_WEIGHTS, is_listed[labels, None])
    ]
    policies = list(map(constraint.apply, policies))
    sums = [[(policy, 1), get_signed_baseline(context, -1)] for policy in policies]
    bounds = sampler.bound_sums(sums, delta, IMPORTANCE_CANDIDATE_COUNT)
    return [
        SumBound.from_episodes(policy, bound)
        for policy, bound in zip(policies, bounds, strict=True)
        if bound
    ]
