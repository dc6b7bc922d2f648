"""The largest odds ratio of confounding at which an accepted policy still has a proven gain."""

from collections.abc import Iterator

from bisim_gym._utils.arrays import Floats
from bisim_gym.data.setting import Setting, validate_flag
from bisim_gym.ope.aggregation import validate_confounding
from bisim_gym.ope.context import EvaluationContext
from bisim_gym.ope.joint.terms import Term
from bisim_gym.ope.policy_bounds import (
    SumBound,
    bound_baseline,
    bound_given_gain,
    bound_jointly,
    build_baseline_term,
    compute_rounding_margin,
    forecast_terms,
)
from bisim_gym.spi.certificate.candidates import IMPORTANCE_CANDIDATE_COUNT, bound_trained_policy
from bisim_gym.spi.certificate.report import CertificateResult

ODDS_RATIOS = (1.01, 1.02, 1.05, 1.1, 1.2, 1.3, 1.4, 1.5, 1.75, 2, 2.5, 3, 4, 5, 7, 10, 15, 20)
# The fractions of δ for each kind of candidate, any of which might have been the accepted one.
JOINT_SHARE, TRAINED_SHARE, UNTRAINED_SHARE = 0.6, 0.3, 0.1


def validate_sensitivity(setting: Setting, sensitivity: object) -> None:
    """Check the option `sensitivity`, before any bound is computed."""
    if validate_flag("sensitivity", sensitivity):
        validate_confounding(setting, "sensitivity=True")


def find_largest_odds_ratio(result: CertificateResult, accepted: SumBound, zeta: float) -> float:
    """Return the last of the ascending `ODDS_RATIOS` before one at which the proof fails.

    If the true ratio is at most the result, the gain exceeds −`zeta` with probability 1 − δ. A
    fixed sequence of tests needs no union bound: a false claim must pass its first true ratio.
    """
    log, split = result.context.log, result.context.split
    largest, delta = log.setting.odds_ratio, result.delta * _get_delta_share(result, accepted)
    if not accepted.is_held_out:
        split = None
    for odds_ratio in (ratio for ratio in ODDS_RATIOS if ratio > log.setting.odds_ratio):
        context = EvaluationContext.build(log.add_declarations(max_odds_ratio=odds_ratio), split)
        if not context.aggregations:
            break
        threshold = compute_rounding_margin(context.value_range) - zeta
        gains = _iterate_gain_bounds(context, accepted.policy, delta, result.held_out)
        if not any(gain > threshold for gain in gains):
            break
        largest = float(odds_ratio)
    return largest


def _get_delta_share(result: CertificateResult, accepted: SumBound) -> float:
    """The shares of all the candidates that the training set can propose sum to at most 1."""
    context = result.context
    if result.held_out is not None or context.split is None:
        return 1
    if not accepted.is_held_out:
        return UNTRAINED_SHARE
    training, aggregations = context.statistics.training, context.declared_aggregations
    share = training and result.constraint.compute_delta_share(context.log.logged_counts, training)
    if accepted.method == "joint":
        return (share or 0) * JOINT_SHARE / len({each.uses_blocks for each in aggregations})
    return (share or 0) * TRAINED_SHARE / (2 * len(aggregations) + IMPORTANCE_CANDIDATE_COUNT)


def _iterate_gain_bounds(
    context: EvaluationContext, policy: Floats, delta: float, held_out: bool | None
) -> Iterator[float]:
    """Yield bounds that hold together. A policy from the training set is tested on the rest."""
    shares, split = context.allocate_delta(delta), context.split
    baseline = bound_baseline(context, "upper", shares.baseline_upper)
    if held_out or split is None:
        bounds = bound_given_gain(context, policy, shares, baseline, held_out=bool(held_out))
        yield from (bound.value for bound in bounds)
        return
    (aggregation,) = context.aggregations
    if (model := context.get_training_model(aggregation)) is None:
        return
    if context.supports_model(model):
        terms = [Term(model.evaluate_policy(policy), 1), build_baseline_term(model, -1)]
        forecast = forecast_terms(context, model, terms, shares.joint)
        yield bound_jointly(context, forecast, shares.joint, baseline).value
    bound = bound_trained_policy(context, model.statistics, policy, shares.given_policy)
    yield SumBound.from_pairwise(bound, baseline).value
