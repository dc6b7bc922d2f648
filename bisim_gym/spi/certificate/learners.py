"""The learners with a `gain_bound` at any amount of data, and the certificate of a given policy."""

from dataclasses import replace

from numpy.typing import ArrayLike

from bisim_gym._utils.validation import validate_distributions, validate_integer
from bisim_gym.data.alignment import align_log
from bisim_gym.data.log import Log
from bisim_gym.ope.aggregation import AggregatedPolicy
from bisim_gym.ope.confidence_sets import RectangularUncertaintySet, SetShape
from bisim_gym.ope.context import EvaluationContext
from bisim_gym.ope.policy_bounds import SumBound, bound_baseline, bound_given_gain
from bisim_gym.ope.value_bounds import evaluate_pessimistically
from bisim_gym.spi.certificate.acceptance import accept_or_keep
from bisim_gym.spi.certificate.candidates import bound_candidates, bound_robust_policy
from bisim_gym.spi.certificate.exploration import ExplorationConstraint
from bisim_gym.spi.certificate.report import CertificateResult
from bisim_gym.spi.certificate.sensitivity import validate_sensitivity
from bisim_gym.spi.decision import Decision, restore_decision
from bisim_gym.spi.inputs import PolicyInputs
from bisim_gym.spi.options import DEFAULT_DELTA
from bisim_gym.stats.splits import choose_split


def certified(
    log: Log,
    *,
    delta: float = DEFAULT_DELTA,
    zeta: float = 0,
    seed: int = 0,
    min_probability: float = 0,
    sensitivity: bool = False,
) -> Decision:
    """Return a policy whose gain over the baseline is proven to exceed −`zeta`, or the baseline."""
    validate_sensitivity(log.setting, sensitivity)
    result = bound_certified_candidates(log, delta, seed, min_probability)
    return accept_or_keep("certified", result, zeta, sensitivity=sensitivity)


def bound_certified_candidates(
    log: Log, delta: float, seed: int, min_probability: float
) -> CertificateResult:
    """Return the bounds among which `certified` chooses."""
    context = EvaluationContext.build(log, choose_split(log, validate_integer("seed", seed)))
    constraint = ExplorationConstraint.build(log, min_probability)
    shares = context.allocate_delta(delta)
    baseline = bound_baseline(context, "upper", shares.baseline_upper)
    bounds = bound_candidates(context, shares, baseline, constraint)
    return CertificateResult(context, delta, bounds, baseline, shares.baseline_lower, constraint)


def certify_policy(
    log: Log,
    policy: ArrayLike,
    *,
    held_out: bool = False,
    delta: float = DEFAULT_DELTA,
    zeta: float = 0,
    sensitivity: bool = False,
) -> Decision:
    """Return `policy` if its gain is proven to exceed −`zeta`, and else the baseline."""
    validate_sensitivity(log.setting, sensitivity)
    table = validate_distributions("policy", policy, log.schema.policy_shape)
    table = log.setting.align_table(log.setting.require_allowed_policy(table))
    ground_log, log = log, align_log(log)
    context = EvaluationContext.build(
        log, choose_split(log, 0, is_policy_fixed=True) if held_out else None
    )
    shares = context.allocate_delta(delta)
    baseline = bound_baseline(context, "upper", shares.baseline_upper)
    bounds = bound_given_gain(context, table, shares, baseline, held_out=held_out)
    result = CertificateResult(
        context, delta, bounds, baseline, shares.baseline_lower, held_out=held_out
    )
    decision = accept_or_keep("certify", result, zeta, sensitivity=sensitivity)
    decision = restore_decision(ground_log, decision)
    if decision.policy is None or not decision.improved:
        return decision
    inputs = PolicyInputs.from_log(ground_log, decision.policy, is_given=True)
    return replace(decision, inputs=inputs)


def interval(
    log: Log, *, delta: float = DEFAULT_DELTA, zeta: float = 0, min_probability: float = 0
) -> Decision:
    """Return the policy of best worst-case value, with an interval around every probability."""
    return _solve_robustly(log, "interval", delta, zeta, min_probability)


def robust(
    log: Log, *, delta: float = DEFAULT_DELTA, zeta: float = 0, min_probability: float = 0
) -> Decision:
    """Return the policy of best worst-case value, with an L1 ball around every transition row."""
    return _solve_robustly(log, "robust", delta, zeta, min_probability)


def _solve_robustly(
    log: Log, shape: SetShape, delta: float, zeta: float, min_probability: float
) -> Decision:
    """One uncertainty set for each aggregation bounds both the policy and the baseline."""
    context = EvaluationContext.build(log, None, with_cycles=False)
    constraint = ExplorationConstraint.build(log, min_probability)
    policies, baselines = [], []
    for aggregation in context.aggregations:
        statistics = context.get_statistics(aggregation)
        level = delta * context.get_delta_share(aggregation)
        policies.append(bound_robust_policy(statistics, level, constraint, shape))
        negated = RectangularUncertaintySet.build(statistics.negated, level, shape)
        baselines.append(
            evaluate_pessimistically(
                AggregatedPolicy.from_table(aggregation, log.setting.baseline), negated
            )
        )
    baseline = min(baselines, key=lambda bound: bound.value, default=None)
    bounds = [SumBound.from_pairwise(bound, baseline) for bound in policies]
    return accept_or_keep(
        shape, CertificateResult(context, delta, bounds, baseline, constraint=constraint), zeta
    )
