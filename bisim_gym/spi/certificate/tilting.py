"""The policy that the joint bound is forecast to favor: the baseline, tilted by its advantages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats
from bisim_gym._utils.compilation import compile_kernel
from bisim_gym.mdp.iteration import compute_greedy_policy
from bisim_gym.ope.advantages import estimate_advantages
from bisim_gym.ope.context import EvaluationContext
from bisim_gym.ope.joint.confounding import estimate_confounding_costs
from bisim_gym.ope.joint.forecast import BetForecast
from bisim_gym.ope.joint.terms import Term
from bisim_gym.ope.policy_bounds import build_baseline_term, forecast_terms
from bisim_gym.ope.smoothed_model import PolicyEstimate, SmoothedModel

MAX_GREEDY_ROUNDS = 10
TILTED_ROUNDS, MAX_DECLINES = 10, 2
SCALE_STEP = 1.7  # between the bets for which successive policies are tuned
SAFE_GAIN_RATIO = 3  # of the forecast gain to the forecast width
CAPACITY_USE = 0.8  # of the largest possible bet, leaving room for the mixture
MIN_WEIGHT_CAP = 1.25


@dataclass(frozen=True, eq=False)
class Proposal:
    """A policy's bets and forecast gain, and the greedy policy from which it was derived."""

    forecast: BetForecast
    delta: float  # for which the bets are tuned
    gain: float
    greedy_policy: Floats  # over blocks
    greedy_gain: float
    greedy_pairwise_width: float

    @property
    def score(self) -> tuple[float, float]:
        """Prefer the likeliest proof of some gain, and among safe ones the largest bound."""
        width = max(self.forecast.width, 1e-300)
        return min(self.gain / width, SAFE_GAIN_RATIO), self.gain - width


def propose_tilted_policy(
    context: EvaluationContext,
    model: SmoothedModel,
    constrain: Callable[[Floats], Floats],
    delta: float,
) -> Proposal:
    """Return the best of a path of policies from the greedy one towards the behavior policy."""
    return max(_iterate_proposals(context, model, constrain, delta), key=lambda each: each.score)


def _iterate_proposals(
    context: EvaluationContext,
    model: SmoothedModel,
    constrain: Callable[[Floats], Floats],
    delta: float,
) -> Iterator[Proposal]:
    counts, behavior = model.counts, model.behavior
    allowed = behavior > 0 if model.has_known_behavior else counts.visits > 0
    baseline = build_baseline_term(model, -1)
    reference = baseline.estimate if baseline else model.evaluate_policy(behavior)
    estimate = _iterate_greedy_policy(model, allowed, reference)
    greedy, scale, best_score, decline_count = estimate.policy, 0.0, (-np.inf, -np.inf), 0

    def finish_policy(policy: Floats) -> Floats:
        """An unlisted state keeps the baseline, as does one that the whole log never shows."""
        is_free = model.is_listed | (not model.has_known_behavior)
        return constrain(np.where(is_free[:, None], policy, behavior))

    if not np.array_equal(constrained := finish_policy(greedy), greedy):
        estimate = model.evaluate_policy(constrained)
    greedy_forecast = None
    for _ in range(TILTED_ROUNDS + 1):
        forecast = forecast_terms(context, model, [Term(estimate, 1), baseline], delta)
        gain = estimate.value - reference.value
        greedy_forecast = greedy_forecast or (gain, forecast.pairwise_width)
        yield (proposal := Proposal(forecast, delta, gain, greedy, *greedy_forecast))
        decline_count = 0 if proposal.score > best_score else decline_count + 1
        best_score, scale = max(best_score, proposal.score), max(forecast.scale, SCALE_STEP * scale)
        if decline_count == MAX_DECLINES:
            return
        estimate = model.evaluate_policy(finish_policy(_improve_at_scale(forecast, allowed, scale)))


def _iterate_greedy_policy(
    model: SmoothedModel, allowed: Bools, estimate: PolicyEstimate
) -> PolicyEstimate:
    """Policy iteration on the shrunk advantages, until a round adds under 1% to the gain."""
    initial_value = estimate.value
    for _ in range(MAX_GREEDY_ROUNDS):
        advantages = estimate_advantages(
            model.counts, model.compute_targets(estimate.values), model.prior
        )[0] - estimate_confounding_costs(model, Term(estimate, 1))
        policy = compute_greedy_policy(np.where(allowed, advantages, -np.inf)) * allowed
        previous, estimate = estimate, model.evaluate_policy(policy)
        if estimate.value - previous.value <= 0.01 * (estimate.value - initial_value):
            break
    return estimate


def _improve_at_scale(forecast: BetForecast, allowed: Bools, scale: float) -> Floats:
    """Maximize each state's advantage minus its cost in variance, for bets of the given `scale`."""
    model, estimate = forecast.model, forecast.terms[0].estimate
    advantages, variances = estimate_advantages(
        model.counts, model.compute_targets(estimate.values), model.prior
    )
    advantages -= penalty.costs if (penalty := forecast.penalties[0]) else 0
    visits = forecast.growth * (model.state_visits + 0.5)
    occupancy = model.smooth_occupancy(estimate)
    heights = np.maximum(estimate.values[:-1] - forecast.origins[0], 1e-300)
    capacity = CAPACITY_USE * visits / scale
    for term, origin in zip(forecast.terms[1:], forecast.origins[1:], strict=True):
        capacity -= term.estimate.occupancy * (term.sign * term.estimate.values[:-1] - origin)
    caps = capacity / (occupancy * heights).clip(1e-150)  # the largest weights that bets can carry
    penalties = (scale * occupancy / visits * variances).clip(1e-200)[:, None]
    if model.has_known_behavior:
        return _tilt_rows(model.behavior, advantages / penalties, caps.clip(MIN_WEIGHT_CAP, 1e6))
    overflows = np.clip(1 - caps[:, None] * model.behavior, 0, None)
    scores = (
        advantages - penalties / (2 * model.behavior.clip(1e-30)) - heights[:, None] * overflows
    )
    return compute_greedy_policy(np.where(allowed, scores, -np.inf)) * allowed


@compile_kernel
def _tilt_rows(behavior: Floats, scores: Floats, caps: Floats) -> Floats:
    """Return π = b·clip(offset + score, 0, cap), with each row's offset found by bisection."""
    n_states, n_actions = behavior.shape
    policy, row = np.empty(behavior.shape), np.empty(n_actions)
    for state in range(n_states):
        top = -np.inf
        for action in range(n_actions):
            top = max(top, scores[state, action]) if behavior[state, action] else top
        for action in range(n_actions):
            row[action] = max(scores[state, action] - top, -1e7)
        low, high, total = 0.0, 1 + 1e7, 1.0
        for iteration in range(41):
            offset, total = high if iteration == 40 else (low + high) / 2, 0.0
            for action in range(n_actions):
                weight = min(max(offset + row[action], 0.0), caps[state])
                policy[state, action] = behavior[state, action] * weight
                total += policy[state, action]
            low, high = (low, offset) if total >= 1 else (offset, high)
        for action in range(n_actions):
            policy[state, action] /= total
    return policy
