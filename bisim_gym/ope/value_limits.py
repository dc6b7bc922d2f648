"""Two-sided limits on the values and gains of given policies. docs/evaluation.md divides δ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bisim_gym._utils.arrays import Floats
from bisim_gym.data.alignment import align_log
from bisim_gym.data.log import Log
from bisim_gym.data.setting import Range
from bisim_gym.ope.allocation import DeltaAllocation
from bisim_gym.ope.assumptions.results import list_schema_assumptions
from bisim_gym.ope.behavior import get_behavior_table
from bisim_gym.ope.context import EvaluationContext
from bisim_gym.ope.estimators.suite import EstimatorSuite, choose_point_estimate
from bisim_gym.ope.importance import find_importance_obstacle
from bisim_gym.ope.policy_bounds import (
    bound_baseline,
    bound_directly,
    bound_pairwise,
    compute_rounding_margin,
)
from bisim_gym.ope.sensitivity import CONFOUNDED_ESTIMATES
from bisim_gym.ope.value_bounds import Side, ValueBound
from bisim_gym.ope.value_estimate import Interval, ValueEstimate
from bisim_gym.stats.splits import choose_split

SIDES: tuple[Side, Side] = ("lower", "upper")
UNKNOWN_BASELINE = (
    "The baseline is unknown and the log is not its own, so the limits of the gain allow for any "
    "baseline. Give baseline=."
)


def estimate_values(
    log: Log, policies: Mapping[str, Floats], *, held_out: bool, delta: float
) -> dict[str, ValueEstimate]:
    """Return an estimate for each of `policies`. All limits hold together at level `delta`."""
    policies = {name: log.setting.align_table(policy) for name, policy in policies.items()}
    log = align_log(log)
    setting = log.setting
    has_baseline = setting.baseline is not None or setting.is_on_policy
    if not has_baseline:  # No bound on a value depends on this placeholder.
        allowed = setting.allowed_actions
        allowed = np.ones(log.schema.policy_shape, bool) if allowed is None else allowed
        uniform = allowed / allowed.sum(axis=1, keepdims=True)
        log = log.add_declarations(baseline=uniform, on_policy=False)
    context = EvaluationContext.build(
        log, choose_split(log, 0, is_policy_fixed=True) if held_out else None
    )
    limits = ValueLimits.build(context, len(policies), held_out, has_baseline, delta)
    suite, baseline_estimate = EstimatorSuite.build(context, delta), None
    if has_baseline:
        table = get_behavior_table(setting)
        is_behavior = setting.is_on_policy and table is None
        baseline_estimate = choose_point_estimate(
            suite.estimate(None if is_behavior else setting.baseline)
        )

    assumptions = []
    if context.aggregations or context.sampler:
        assumptions = context.list_assumptions(is_markov=bool(context.aggregations))
        assumptions += list_schema_assumptions(setting) if context.aggregations else []
        if context.sampler and context.aggregations and context.sampler.behavior is None:
            assumptions.append("the logged propensities are true")
        if held_out:
            assumptions.append("each policy was chosen independently of these data")

    def estimate_policy(policy: Floats) -> ValueEstimate:
        value_limits, gain_limits, remarks = limits.bound_policy(policy)
        estimators = suite.estimate(policy)
        value = choose_point_estimate(estimators)
        gain = None if value is None or baseline_estimate is None else value - baseline_estimate
        return ValueEstimate(
            _build_interval(value, value_limits),
            _build_interval(gain, gain_limits),
            delta,
            estimators,
            " ".join([*_list_remarks(context, has_baseline), *remarks]),
            tuple(assumptions),
            context.results.tests,
        )

    return {name: estimate_policy(policy) for name, policy in policies.items()}


@dataclass(frozen=True, eq=False)
class ValueLimits:
    """What the limits of all policies share.

    Attributes:
        context: The log and its tests.
        shares: The δ of each bound on one side of one policy.
        baselines: The lower and the upper bound on the baseline, where they exist.
        held_out: Whether the policies are independent of the log.
        has_baseline: False if the baseline in `context` is a placeholder.
    """

    context: EvaluationContext
    shares: DeltaAllocation
    baselines: tuple[ValueBound | None, ValueBound | None]
    held_out: bool
    has_baseline: bool

    @classmethod
    def build(
        cls,
        context: EvaluationContext,
        policy_count: int,
        held_out: bool,
        has_baseline: bool,
        delta: float,
    ) -> ValueLimits:
        """Give each side half of `delta`, and bound the baseline."""
        shares = context.allocate_delta(delta / 2)
        baseline_delta = shares.baseline_upper + shares.baseline_lower
        lower, upper = (
            bound_baseline(context, side, baseline_delta) if has_baseline else None
            for side in SIDES
        )
        scale = 1.0 if has_baseline else delta / (delta - 2 * baseline_delta)
        if held_out:  # Otherwise each bound holds for all policies at once.
            scale /= policy_count
        shares *= scale
        if has_baseline:  # These bound the value and the gain by separate tests.
            halves = shares.joint / 2, shares.importance_sampling / 2
            shares = replace(shares, joint=halves[0], importance_sampling=halves[1])
        return cls(context, shares, (lower, upper), held_out, has_baseline)

    def bound_policy(self, policy: Floats) -> tuple[Range, Range, list[str]]:
        """Return the limits of the value, those of the gain, and remarks on them."""
        low, high = self.context.value_range
        trivial = np.array([[low, -high], [low - high] * 2])
        # Each row holds lower bounds on a quantity and on its negation.
        (value, gain), baseline = trivial.copy(), trivial[0].copy()
        converged = all(bound.converged for bound in self.baselines if bound)
        for index, side in enumerate(SIDES):
            if own := self.baselines[index]:
                baseline[index] = max(baseline[index], (-1) ** index * own.value)
            arguments = (self.context, policy, side, self.shares)
            value_bounds, gain_bounds = bound_pairwise(*arguments, held_out=self.held_out), []
            if self.held_out:
                value_bounds += bound_directly(*arguments, is_gain=False)
            if self.held_out and self.has_baseline:
                opposite = self.baselines[1 - index]
                gain_bounds = bound_directly(*arguments, is_gain=True, baseline=opposite)
            value[index] = max([value[index], *(bound.value for bound in value_bounds)])
            gain[index] = max([gain[index], *(bound.value for bound in gain_bounds)])
            converged &= all(bound.converged for bound in value_bounds + gain_bounds)
        rounding = compute_rounding_margin((low, high))
        value, gain, baseline = value - rounding, gain - rounding, baseline - rounding
        setting = self.context.log.setting
        is_table = self.has_baseline and not (setting.is_confounded and setting.is_on_policy)
        if is_table and np.array_equal(policy, setting.baseline):  # type: ignore[arg-type]
            gain = np.zeros(2)
        value, gain = np.maximum(
            trivial, [np.maximum(value, gain + baseline), np.maximum(gain, value + baseline[::-1])]
        )
        remarks = ["An iteration reached its cap, so the limits may be loose."] * (not converged)
        if max(value.sum(), gain.sum()) > 0:
            value, gain = trivial
            remarks = [
                "A lower limit exceeds an upper one, which suggests that a declaration is false. "
                "The limits shown are those of the declared range."
            ]
        return _convert_limits(value), _convert_limits(gain), remarks


def _convert_limits(signed: Floats) -> Range:
    return float(signed[0]), 0.0 - float(signed[1])


def _build_interval(estimate: float | None, limits: Range) -> Interval:
    return Interval(None if estimate is None else min(max(estimate, limits[0]), limits[1]), *limits)


def _list_remarks(context: EvaluationContext, has_baseline: bool) -> list[str]:
    results = context.results
    remarks = [test.message for name in ("gaps", "initial") if (test := results.get_failure(name))]
    if (obstacle := context.markov_obstacle) and context.sampler:
        remarks.append(f"Only importance sampling applies. {obstacle}")
    elif obstacle:
        remarks.append(
            f"No bound applies, so the limits are those of the declared range. {obstacle}"
        )
        if not find_importance_obstacle(context.log):
            remarks.append(
                "For a policy that was chosen independently of these data, held_out=True gives "
                "limits by importance sampling."
            )
    if context.log.setting.is_confounded:
        remarks.append(CONFOUNDED_ESTIMATES)
    return remarks if has_baseline else [*remarks, UNKNOWN_BASELINE]
