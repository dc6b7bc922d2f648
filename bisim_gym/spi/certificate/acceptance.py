"""The choice among proven candidates, and the decision that follows."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from bisim_gym.ope.joint.estimate import PointEstimate
from bisim_gym.ope.policy_bounds import (
    SumBound,
    bound_baseline,
    compute_rounding_margin,
    estimate_gain,
)
from bisim_gym.ope.value_bounds import ValueBound
from bisim_gym.spi.certificate.report import (
    CertificateResult,
    describe_bound,
    describe_details,
    list_remarks,
)
from bisim_gym.spi.certificate.sensitivity import find_largest_odds_ratio
from bisim_gym.spi.collection import forecast_episode_count
from bisim_gym.spi.decision import Decision, keep_baseline, new_policy
from bisim_gym.spi.support import complete_policy

type GainEstimator = Callable[[SumBound], PointEstimate | None]


def accept_or_keep(
    method: str, result: CertificateResult, zeta: float, *, sensitivity: bool = False
) -> Decision:
    """Accept a candidate if its proven gain exceeds −`zeta`, and else keep the baseline."""
    context, log, baseline_lower = result.context, result.context.log, None
    if result.baseline and result.baseline_lower_delta:
        baseline_lower = bound_baseline(context, "lower", result.baseline_lower_delta)
    # Candidates ignore an inferred mask, which depends on the test set.
    allowed = [
        each for each in result.bounds if not log.setting.describe_masked_action(each.policy)
    ]
    if obstacle := _find_obstacle(result, allowed, baseline_lower):
        return keep_baseline(
            log, method, obstacle, delta=result.delta, assumption_tests=context.results.tests
        )
    changed = [each for each in allowed if not np.array_equal(each.policy, log.setting.baseline)]  # type: ignore[arg-type]
    estimator = cache(partial(estimate_gain, context))
    best = _choose_candidate(result, changed or allowed, zeta, estimator)
    gain = best.value - compute_rounding_margin(context.value_range)
    is_accepted = bool(changed) and gain > -zeta

    estimate = estimator(best) if best.is_held_out else None
    details = describe_details(
        result,
        best,
        _bound_policy_value(result, best, baseline_lower),
        estimate,
        find_largest_odds_ratio(result, best, zeta) if is_accepted and sensitivity else None,
    )
    if is_accepted:
        reason = f"The new policy {describe_bound(result, best)}."
    elif not changed:
        reason = "No policy tried differs from the baseline."
    else:
        episode_count, forecast = forecast_episode_count(log, best, estimate, zeta)
        details["figures"] |= {"best_bound": gain, "more_episodes_for_planning": episode_count}
        reason = (
            f"The proof falls short by {-zeta - gain:.4g}: "
            f"the best policy tried {describe_bound(result, best)}. {forecast}"
        )
    reason = " ".join([reason, *list_remarks(result, best, is_accepted)])
    if not is_accepted:
        return keep_baseline(log, method, reason, **details)
    if result.held_out is not None:  # The user's policy is complete.
        details["fallback_states"] = ()
    policy = result.constraint.apply(complete_policy(log, best.policy))
    return new_policy(log, method, policy, reason, gain_bound=gain, **details)


def _choose_candidate(
    result: CertificateResult, bounds: list[SumBound], zeta: float, estimator: GainEstimator
) -> SumBound:
    """Choose among bounds that all hold together, so that any rule keeps the guarantee."""
    best = max(bounds, key=lambda bound: bound.value)
    if result.held_out is not None or result.context.log.setting.is_confounded:
        return best

    def get_gain(bound: SumBound) -> float:
        estimate = estimator(bound)
        return max(estimate.value, bound.value) if estimate else bound.value

    def compute_proven_fraction(bound: SumBound) -> tuple[float, float]:
        gain = get_gain(bound)
        return max(gain + zeta, 0) / max(gain - bound.value, 1e-300), bound.value

    margin = compute_rounding_margin(result.context.value_range)
    if len(proven := [bound for bound in bounds if bound.value > margin]) > 1:
        # A policy near the baseline can have a slightly better bound and a far smaller gain.
        return max(proven, key=lambda bound: bound.value + get_gain(bound))
    if best.value > -zeta:
        return best
    # The bound of such a policy is always near 0, which says nothing of the data needed.
    held_out = [bound for bound in bounds if bound.is_held_out]
    return max(held_out or bounds, key=compute_proven_fraction)


def _bound_policy_value(
    result: CertificateResult, best: SumBound, baseline_lower: ValueBound | None
) -> float | None:
    """The best lower bound on the value of `best.policy` that the proven bounds imply."""
    values = [
        bound.policy_bound
        for bound in result.bounds
        if bound.policy_bound is not None and np.array_equal(bound.policy, best.policy)
    ]
    if baseline_lower:  # ρ(π) is the gain plus ρ(b).
        values.append(max(best.value + baseline_lower.value, result.context.value_range[0]))
    return max(values, default=None)


def _find_obstacle(
    result: CertificateResult, allowed: list[SumBound], baseline_lower: ValueBound | None
) -> str | None:
    """Why none of the `allowed` candidates can be accepted, whatever its bound."""
    context = result.context
    if not result.bounds:
        return context.markov_obstacle or "No policy tried satisfies min_probability."
    if not allowed:
        return f"The policy {context.log.setting.describe_masked_action(result.bounds[0].policy)}"
    if result.baseline is None:
        return None
    low, high = context.value_range
    lower_bounds = filter(None, [baseline_lower, *(bound.pairwise for bound in allowed)])
    highest = max((bound.state_values.max() for bound in lower_bounds), default=high)
    if max(highest - high, low - result.baseline.value) > 1e-6 * max(-low, high):
        return f"The data contradict the declared ranges: values lie outside [{low:g}, {high:g}]."
    return None
