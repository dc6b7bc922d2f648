"""Importance-sampling estimators over whole episodes, which need no Markov property.

With wₜ the product of π/b up to step t, the sample of an episode of T steps is

    ordinary, weighted:  w_T · (Σₜ γᵗ rₜ + γᵀ V(s_T))
    per-decision:        Σₜ γᵗ wₜ rₜ + γᵀ w_T V(s_T)
    doubly robust:       V(s₀) + Σₜ γᵗ wₜ (rₜ + γ V(sₜ₊₁) − Q(sₜ, aₜ))

V is 0 after termination. Q and V come from the fold that the episode is not in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym._utils.compilation import compile_kernel
from bisim_gym.data.counts import Counts
from bisim_gym.data.log import Log
from bisim_gym.data.setting import Range
from bisim_gym.ope.behavior import get_behavior_table, get_return_bounds
from bisim_gym.ope.estimators.model_based import EmpiricalEvaluation, compute_action_frequencies
from bisim_gym.ope.estimators.result import MAX_UNOBSERVED_MASS, AsymptoticEstimate, build_estimate
from bisim_gym.ope.importance import MAX_WEIGHT

NAMES = (
    "ordinary importance sampling",
    "weighted importance sampling",
    "per-decision importance sampling",
    "doubly robust",
)
# The columns of an episode's row. MASS is the weight averaged over discounted time, TAIL is γᵀ·w_T
# after truncation, and LEAK is the discounted weight of actions that b never takes.
ONE, WEIGHT, MASS, TAIL, TAIL_VALUE, LEAK, ORDINARY, PER_DECISION, DOUBLY_ROBUST = range(9)
COLUMN_COUNT = 9
MEAN_WEIGHT_Z_SCORE = 3  # Weights have mean 1. A larger deficit shows that the log misses episodes.


@dataclass(frozen=True, eq=False)
class TrajectoryEstimators:
    """The estimators on a log that passes `find_importance_obstacle`.

    Attributes:
        log: The data.
        folds: The counts of two halves. With enough episodes, the even and the odd ones.
        delta: One minus the nominal coverage.
    """

    log: Log
    folds: Sequence[Counts]
    delta: float

    def estimate(self, policy: Floats | None) -> dict[str, AsymptoticEstimate]:
        """Return the estimates for a `policy` over logged states; None is the behavior policy."""
        moments = sum(rows.T @ rows for rows in self._iterate_rows(policy))
        assert isinstance(moments, np.ndarray)
        columns = (ORDINARY, ORDINARY, PER_DECISION, DOUBLY_ROBUST)
        normalizers, weights = (ONE, WEIGHT, ONE, ONE), (WEIGHT, WEIGHT, MASS, MASS)
        return {
            name: self._estimate_ratio(moments, *indices)
            for name, *indices in zip(NAMES, columns, normalizers, weights, strict=True)
        }

    def _estimate_ratio(
        self, moments: Floats, column: int, normalizer: int, weight: int
    ) -> AsymptoticEstimate:
        """Divide the sum of `column` by that of `normalizer`. `moments` is XᵀX of the rows X."""
        sums, count = moments[ONE], moments[ONE, ONE]
        mean_weight = sums[weight] / count
        weight_variance = max(moments[weight, weight] / count - mean_weight**2, 0) / count
        if sums[LEAK] > 0:
            return AsymptoticEstimate(
                reason="No overlap: the policy takes an action that the behavior policy never does."
            )
        if mean_weight + MEAN_WEIGHT_Z_SCORE * weight_variance**0.5 < 0.99 or not mean_weight:
            return AsymptoticEstimate(
                reason=f"Too little overlap: the importance weights average {mean_weight:.2g}, "
                "where 1 is expected."
            )
        estimate, tail, tail_value = sums[[column, TAIL, TAIL_VALUE]] / sums[normalizer]
        if tail > MAX_UNOBSERVED_MASS:
            return AsymptoticEstimate(
                reason=f"The episodes are truncated too early: {tail:.0%} of the discounted "
                "weight lies after their last step."
            )
        indices, coefficients = [column, normalizer], np.array([1, -estimate])
        squares = max(coefficients @ moments[np.ix_(indices, indices)] @ coefficients, 0)
        error = np.sqrt(squares * count / max(count - 1, 1)) / sums[normalizer]
        size, (low, high) = sums[weight] ** 2 / moments[weight, weight], self._return_range
        bias_limits = (tail_value - tail * low, tail * high - tail_value)
        return build_estimate(estimate, error, size, self.delta, tail, bias_limits)

    @property
    def _return_range(self) -> Range:
        bounds = get_return_bounds(self.log.setting)[0]
        assert bounds is not None
        return bounds

    def _fit_action_values(self, counts: Counts, policy: Floats) -> Floats:
        """Q of the empirical model, with one pseudo-sample of its state's mean for each pair."""
        if get_return_bounds(self.log.setting)[1] and self.log.setting.rewards is not None:
            counts = counts.replace_rewards(self.log.setting.rewards)
        evaluation = EmpiricalEvaluation.compute(counts, policy, self.log.discount)
        totals = counts.visits * evaluation.action_values.clip(*self._return_range)
        means = (totals.sum(axis=1) + evaluation.imputed_value) / (counts.visits.sum(axis=1) + 1)
        return np.asarray(
            ((totals + means[:, None]) / (counts.visits + 1)).clip(*self._return_range)
        )

    def _iterate_rows(self, policy: Floats | None) -> Iterator[Floats]:
        """Yield one row for each episode, a chunk at a time."""
        log, behavior = self.log, get_behavior_table(self.log.setting)
        table = compute_action_frequencies(log.logged_counts) if policy is None else policy
        q = np.array([self._fit_action_values(fold, table) for fold in reversed(self.folds)])
        values = (table * q).sum(axis=2)
        leaks = np.zeros(len(table))
        if behavior is not None and policy is not None:
            leaks = (policy * (behavior == 0)).sum(axis=1)
        carry, last_row = np.zeros(3), np.zeros((0, COLUMN_COUNT))
        for chunk, offset in log.iterate_chunks():
            if get_return_bounds(log.setting)[1]:
                chunk = log.substitute_rewards(chunk)
            pairs = (chunk.states, chunk.actions)
            propensities = chunk.arrays["propensities"] if behavior is None else behavior[pairs]
            ratios = np.ones(chunk.n_steps) if policy is None else policy[pairs] / propensities
            rows = np.zeros((chunk.n_episodes, COLUMN_COUNT))
            if chunk.resumed:
                rows[:1] = last_row
            else:
                yield last_row
            steps = (chunk.states, chunk.actions, chunk.rewards, chunk.next_states, ratios)
            episodes = (chunk.starts, chunk.terminated, offset.episodes)
            _accumulate_rows(steps, episodes, (q, values, leaks), log.discount, carry, rows)
            yield rows[:-1]
            last_row = rows[-1:]
        yield last_row


@compile_kernel
def _accumulate_rows(
    steps: tuple[Ints, Ints, Floats, Ints, Floats],
    episodes: tuple[Ints, Bools, int],
    tables: tuple[Floats, Floats, Floats],
    discount: float,
    carry: Floats,
    rows: Floats,
) -> None:
    """Fill `rows`. A first row that is not zero is continued, with the state in `carry`."""
    states, actions, rewards, next_states, ratios = steps
    (starts, terminated, first_index), (q, values, leaks) = episodes, tables
    step_discount, earned, weighted = carry[0], carry[1], carry[2]
    for episode in range(len(rows)):
        row, fold, next_value = rows[episode], (first_index + episode) % 2, 0.0
        if not row[ONE]:
            step_discount, earned, weighted = 1.0, 0.0, 0.0
            row[ONE] = row[WEIGHT] = row[MASS] = 1.0
            row[DOUBLY_ROBUST] = values[fold, states[starts[episode]]]
        for step in range(starts[episode], starts[episode + 1]):
            state, reward = states[step], rewards[step]
            terminates = terminated[episode] and step + 1 == starts[episode + 1]
            next_value = 0.0 if terminates else values[fold, next_states[step]]
            weight = min(row[WEIGHT] * ratios[step], MAX_WEIGHT)
            row[LEAK] += step_discount * row[WEIGHT] * leaks[state]
            row[MASS] += step_discount * (weight - row[WEIGHT])
            row[WEIGHT] = weight
            error = reward + discount * next_value - q[fold, state, actions[step]]
            row[DOUBLY_ROBUST] += step_discount * weight * error
            earned += step_discount * reward
            weighted += step_discount * weight * reward
            step_discount *= 0.0 if terminates else discount
        row[TAIL] = step_discount * row[WEIGHT]
        row[TAIL_VALUE] = row[TAIL] * next_value
        row[ORDINARY] = row[WEIGHT] * earned + row[TAIL_VALUE]
        row[PER_DECISION] = weighted + row[TAIL_VALUE]
    carry[0], carry[1], carry[2] = step_discount, earned, weighted
