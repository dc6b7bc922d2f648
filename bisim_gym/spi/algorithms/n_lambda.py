"""Zhuang's N_λ constraint, made sound. docs/n-lambda.md has the theorems and their proofs."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import bisect

from bisim_gym._utils.arrays import Bools, compute_group_extremes
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import validate_choice
from bisim_gym.data.log import Log
from bisim_gym.mdp.planning import solve
from bisim_gym.ope.assumptions.results import (
    list_assumptions,
    list_schema_assumptions,
    run_assumption_tests,
)
from bisim_gym.ope.diagnostics import Pair
from bisim_gym.ope.estimation import estimated_model
from bisim_gym.spi.decision import Decision, keep_baseline, new_policy
from bisim_gym.spi.options import DEFAULT_DELTA, ThresholdBound
from bisim_gym.spi.support import complete_policy
from bisim_gym.spi.thresholds import BOUNDS, sample_threshold

METHOD = "n-lambda"
MIN_ZETA = 1e-30


@dataclass(frozen=True)
class SampleRequirement:
    """What one theorem requires of this log."""

    assumptions: list[str]
    abstraction_loss: float  # the part of ζ that the abstraction uses up
    count_samples: Callable[[float], int]  # N, for the rest of ζ
    rarest_pair: tuple[int, int]  # among the pairs that need N samples
    min_visits: int

    def compute_threshold(self, zeta: float) -> float:
        """Return N_λ; ∞ if the abstraction uses up all of `zeta`."""
        remainder = zeta - self.abstraction_loss
        return max(1, self.count_samples(remainder)) if remainder > MIN_ZETA else math.inf

    def find_smallest_zeta(self) -> float:
        """Return the least ζ that `min_visits` samples support, to a relative 10⁻⁶."""

        def count_missing(log_zeta: float) -> float:
            return self.count_samples(math.exp(log_zeta)) - self.min_visits - 0.5

        low, high = math.log(MIN_ZETA), math.log(1e130)
        log_zeta = bisect(count_missing, low, high, xtol=5e-7) if count_missing(low) > 0 else low
        return self.abstraction_loss + math.exp(log_zeta + 5e-7)


def n_lambda(
    log: Log, *, delta: float = DEFAULT_DELTA, zeta: float = 0, bound: ThresholdBound = "azuma"
) -> Decision:
    """Return the empirical model's optimal policy if each pair has N_λ samples, or the baseline."""
    validate_choice("bound", bound, BOUNDS)
    if log.discount == 1:
        raise ValidationError(
            'n-lambda needs a discount below 1. Use method="certified" at discount 1.'
        )
    requirements = [*_require_by_gaps(log, delta, bound), *_require_by_diameter(log, delta)]
    if reason := _find_obstacle(log, requirements):
        return keep_baseline(log, METHOD, reason, delta=delta)
    results = run_assumption_tests(log)
    # The theorems hold for any collector, start and baseline.
    if violation := results.find_violation(ignored=("initial", "baseline_drift")):
        return keep_baseline(
            log, METHOD, violation.message, delta=delta, assumption_tests=results.tests
        )

    # The choice depends on declarations alone, so that one theorem has all of δ.
    chosen = min(
        requirements, key=lambda each: (each.compute_threshold(zeta), each.abstraction_loss)
    )
    required, visits = chosen.compute_threshold(zeta), chosen.min_visits
    is_block = log.setting.abstraction is not None
    rarest = Pair.from_indices(log.schema, *chosen.rarest_pair, is_block=is_block)
    is_short = 0 < visits < required < math.inf
    zetas = (each.find_smallest_zeta() for each in requirements if each.min_visits)
    figures = {
        "steps": log.n_steps,
        "samples_needed_for_each_pair": required if required < math.inf else None,
        "rarest_pair": str(rarest),
        "samples_of_the_rarest_pair": visits,
        "zeta_used_up_by_the_abstraction": chosen.abstraction_loss,
        "smallest_zeta_for_planning": min(zetas, default=None),
        "more_steps_for_planning": log.n_steps * (required - visits) // visits
        if is_short
        else None,
    }
    if visits >= required:
        # The bound holds for any action in a block that needs no samples.
        has_data = log.block_counts.visits.any(axis=1, keepdims=True)
        model = estimated_model(log)
        if (poolable := log.setting.poolable_actions) is not None:
            model = copy.replace(model, action_mask=poolable)  # type: ignore[call-arg]
        policy = solve(model).policy * has_data
        return new_policy(
            log,
            METHOD,
            complete_policy(log, log.lift(policy)),
            f"Every pair has N_λ = {required:,} samples, so the policy is within ζ of optimal.",
            gain_bound=-zeta,
            delta=delta,
            figures=figures,
            assumptions=[
                *list_assumptions(log),
                *list_schema_assumptions(log.setting),
                *chosen.assumptions,
            ],
            assumption_tests=results.tests,
        )
    if required < math.inf:
        reason = (
            f"N_λ = {required:,}, but {rarest} has {visits:,} samples: {required - visits:,} short."
        )
    else:
        reason = (
            f"No amount of data can help: ζ = {zeta:g} must exceed {chosen.abstraction_loss:.4g}"
        )
        reason += ", which the abstraction uses up." if chosen.abstraction_loss else ". Give zeta."
    return keep_baseline(
        log, METHOD, reason, delta=delta, figures=figures, assumption_tests=results.tests
    )


def _find_obstacle(log: Log, requirements: list[SampleRequirement]) -> str | None:
    """The missing declaration, if there is one."""
    is_missing, blocks = _find_unpooled_pairs(log), log.setting.abstraction
    if blocks is not None and (labels := blocks.action_labels) is not None:
        # A further action with some label is covered by the pooled action of that label.
        is_pooled = log.lift(np.asarray(log.setting.poolable_actions))
        is_missing &= ~np.take_along_axis(is_pooled, labels, axis=1) | (labels < 0)
    if is_missing.any():
        return (
            "The optimal action might be one that action_mask allows in only some members of a "
            "block. Give an abstraction whose blocks each have one mask."
        )
    if not requirements:
        return (
            "A guarantee needs declared gaps between the members of a block: give abstraction="
            "Abstraction(labels, eta=..., reward_gap=...), or a diameter at this discount."
        )
    if log.setting.has_unseen_states and log.setting.initial is None:
        return "An episode might start in a state that the data do not show. Give n_states."
    if not log.schema.actions.is_closed:
        return "The optimal action might be one that the data do not show. Give n_actions."
    return None


def _find_unpooled_pairs(log: Log) -> Bools:
    """The allowed ground pairs that the model over blocks lacks."""
    allowed, poolable = log.setting.allowed_actions, log.setting.poolable_actions
    if poolable is None:
        return np.zeros(log.schema.policy_shape, bool)
    return np.asarray(~log.lift(poolable) & (True if allowed is None else allowed))


def _require_by_gaps(log: Log, delta: float, bound: ThresholdBound) -> list[SampleRequirement]:
    """Theorem A."""
    setting, assumptions = log.setting, []
    l1_gap: float | None = 0.0
    reward_gap: float | None = 0.0
    if abstraction := setting.abstraction:
        l1_gap = abstraction.compute_l1_bound(can_terminate=setting.may_terminate)
        reward_gap = abstraction.reward_gap
        if setting.rewards is not None:
            is_poolable = True if setting.poolable_actions is None else setting.poolable_actions
            low, high = compute_group_extremes(
                abstraction.labels, setting.rewards, abstraction.n_blocks
            )
            reward_gap = float(np.max(high - low, initial=0, where=is_poolable))
            if (labels := abstraction.action_labels) is not None:  # Compare an action's duplicates.
                representatives = np.take_along_axis(setting.rewards, labels, axis=1)
                differences = np.abs(setting.rewards - representatives)
                reward_gap += float(np.max(differences, initial=0, where=_find_unpooled_pairs(log)))
    if l1_gap is None or reward_gap is None:
        return []
    span, discount = _compute_reward_span(log), log.discount

    def count_samples(zeta: float) -> int:
        return max(
            sample_threshold(
                log.block_counts.n_states + setting.has_unseen_states,
                log.n_actions,
                discount=discount,
                zeta=zeta,
                delta=delta,
                reward_span=span,
                bound=name,
                can_terminate=setting.may_terminate,
            )
            for name in (bound, "sharp")
        )

    if abstraction:
        assumptions.append(
            f"members of a block differ by at most {l1_gap:.3g} in L1 over next blocks and "
            f"{reward_gap:.3g} in mean reward"
        )
    loss = (2 * reward_gap + discount * l1_gap * span / (1 - discount)) / (1 - discount)
    rarest = _find_rarest_pair(log, _find_reached_blocks(log))
    return [SampleRequirement(assumptions, loss, count_samples, *rarest)]


def _require_by_diameter(log: Log, delta: float) -> list[SampleRequirement]:
    """Theorem B, which needs every block, and the rewards of the visited ground states."""
    abstraction, discount = log.setting.abstraction, log.discount
    if abstraction is None or abstraction.diameter is None or _find_unpooled_pairs(log).any():
        return []
    has_averaged_rewards = log.schema.holds_blocks and log.setting.rewards is not None
    if has_averaged_rewards or abstraction.discount not in (None, discount):
        return []
    span, scale = _compute_reward_span(log), 2 / (1 - discount) ** 3
    logarithm = math.log(2 * abstraction.n_blocks * log.n_actions / delta)
    return [
        SampleRequirement(
            [f"every block has a diameter of at most {abstraction.diameter:.3g}"],
            scale * abstraction.diameter,
            lambda zeta: math.ceil((scale * span / zeta) ** 2 * logarithm / 2),
            *_find_rarest_pair(log, np.ones(abstraction.n_blocks, bool)),
        )
    ]


def _compute_reward_span(log: Log) -> float:
    """Δ: the length of the reward range, which includes 0 if episodes can terminate."""
    log.setting.require_value_bounds()
    assert log.setting.reward_bounds is not None
    ends = (*log.setting.reward_bounds, *[0] * log.setting.may_terminate)
    return max(ends) - min(ends)


def _find_reached_blocks(log: Log) -> Bools:
    """The blocks that a known start supports or the log leaves or enters. Without a start, all."""
    counts, initial = log.block_counts, log.setting.initial
    is_reached = np.append(counts.visits.any(axis=1) | (initial is None), False)
    is_reached[counts.successors] = True
    if initial is not None:
        is_reached[log.lift(np.arange(counts.n_states))[initial > 0]] = True
    return is_reached[:-1]


def _find_rarest_pair(log: Log, blocks: Bools) -> tuple[tuple[int, int], int]:
    visits = log.block_counts.visits[blocks]
    if (poolable := log.setting.poolable_actions) is not None:
        visits = np.where(poolable[blocks], visits, visits.max() + 1)
    row, action = divmod(int(visits.argmin()), log.n_actions)
    return (int(np.flatnonzero(blocks)[row]), action), int(visits.min())
