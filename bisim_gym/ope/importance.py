"""Doubly robust importance sampling over whole episodes, which needs no Markov property.

docs/joint-bound.md has the proof.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints, sum_by_group
from bisim_gym._utils.compilation import compile_kernel
from bisim_gym._utils.grouping import GroupedStatistics
from bisim_gym.data.counts import Counts
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.log import Log
from bisim_gym.data.returns import compute_returns_to_go
from bisim_gym.data.setting import Range
from bisim_gym.ope.advantages import estimate_advantages, fit_advantage_prior
from bisim_gym.ope.assumptions.declarations import collect_propensities
from bisim_gym.ope.assumptions.results import (
    run_assumption_tests,
    starts_from_evaluated_distribution,
)
from bisim_gym.ope.behavior import get_behavior_table, get_return_bounds, restrict_to_logged_states
from bisim_gym.stats.confidence import compute_tuned_lower_bound
from bisim_gym.stats.splits import Split, StepMask

MAX_WEIGHT = 1e12  # Capping an importance weight only lowers the bound.
CONTROL_BUDGET = 2  # The control variates may subtract this many times their largest step.

type SignedPolicy = tuple[Floats | None, int]  # None is the behavior policy


class EpisodeBound(NamedTuple):
    """A lower bound on a signed sum of values, and the mean of the samples behind it."""

    value: float
    estimate: float
    standard_error: float


def has_propensities(log: Log) -> bool:
    """Whether the probability of each logged action is known."""
    return get_behavior_table(log.setting) is not None or bool(log.summarize(collect_propensities))


def find_importance_obstacle(log: Log) -> str | None:
    """Return why importance sampling proves nothing on `log`, if it does not."""
    setting = log.setting
    if setting.is_confounded:
        return f"Importance sampling needs max_odds_ratio=1, not {setting.odds_ratio:g}."
    if not (log.whole and has_propensities(log)) or (
        setting.baseline is None and not setting.is_on_policy
    ):
        return (
            "Importance sampling needs whole episodes with known propensities: a baseline= that "
            "acts on the logged states, with on_policy=True, or a column 'propensity'."
        )
    bounds, substitutes_rewards = get_return_bounds(setting)
    if bounds is None:
        return "Importance sampling needs a range of the logged rewards or returns."
    ignored = {"gaps", "propensities"}
    if setting.is_relabeled or not substitutes_rewards:
        ignored.add("markov")  # Mean rewards stand in for the logged ones only in Markov states.
    if get_behavior_table(setting) is None:
        ignored.add("baseline_memory")  # A logged propensity may depend on the history.
        if run_assumption_tests(log).get_failure("propensities"):
            ignored.add("bins")  # Propensities that vary within a bin explain that dependence.
    if violation := run_assumption_tests(log).find_violation(ignored):
        return violation.message
    if not starts_from_evaluated_distribution(log):
        return "The episodes must begin as initial= says. If so, pass starts_from_initial=True."
    return None


@dataclass(frozen=True, eq=False)
class ImportanceSampler:
    """Samples, one for each episode, whose mean is at most a signed sum of values.

    Attributes:
        log: The data.
        split: The training set tunes the control variates and the bets.
        return_range: Covers every return.
        substitutes_rewards: Whether known mean rewards replace the logged ones.
        behavior: The behavior policy by logged state; None if propensities were logged instead.
    """

    log: Log
    split: Split
    return_range: Range
    substitutes_rewards: bool
    behavior: Floats | None

    @classmethod
    def build(cls, log: Log, split: Split) -> ImportanceSampler:
        """`log` must pass `find_importance_obstacle`."""
        bounds, substitutes_rewards = get_return_bounds(log.setting)
        assert bounds is not None
        return cls(log, split, bounds, substitutes_rewards, get_behavior_table(log.setting))

    @cached_property
    def training_returns(self) -> Counts:
        """One cell for each pair of the training set, with its propensity-weighted mean return."""
        log, size = self.log, self.log.n_states * self.log.n_actions
        sums = np.zeros((6, size))
        for chunk, offset in log.iterate_chunks():
            if not (steps := self.split.training(chunk, offset)).any():
                continue
            # A return stops where the training set does.
            chunk = self._get_rewards(chunk)
            returns = compute_returns_to_go(
                chunk.replace_arrays(rewards=chunk.rewards * steps), log.discount
            )[steps]
            pairs = (chunk.states * log.n_actions + chunk.actions)[steps]
            weights = (
                1 / chunk.arrays["propensities"][steps].clip(1e-6)
                if self.behavior is None
                else 0 * returns + 1
            )
            moments = (
                0 * weights + 1,
                weights,
                weights * returns,
                weights**2,
                weights**2 * returns,
                (weights * returns) ** 2,
            )
            sums += [sum_by_group(pairs, moment, size) for moment in moments]
        pairs = np.flatnonzero(sums[0])
        visits, mass, total, square_mass, cross, square = sums[:, pairs]
        means = total / mass
        squares = (
            np.maximum(square - 2 * means * cross + means**2 * square_mass, 0)
            * (visits / mass) ** 2
        )
        cells = GroupedStatistics(
            pairs * (log.n_states + 1), visits.astype(np.int64), means, squares, means, means
        )
        return Counts(log.n_states, log.n_actions, cells, np.zeros(log.n_states, np.int64))

    @cached_property
    def reference_policy(self) -> Floats:
        """The behavior policy, or its estimate, which is 0 in a state without training data."""
        if self.behavior is not None:
            return self.behavior
        visits = self.training_returns.visits
        return np.asarray(visits / visits.sum(axis=1, keepdims=True).clip(1))

    @cached_property
    def advantages(self) -> Floats:
        """The behavior policy's advantages, from the training set's returns."""
        counts = self.training_returns
        prior = fit_advantage_prior(counts, counts.cells.means, self.reference_policy)
        return estimate_advantages(counts, counts.cells.means, prior)[0]

    def bound_sums(
        self, sums: Sequence[Sequence[SignedPolicy]], delta: float, max_count: int = 1
    ) -> list[EpisodeBound | None]:
        """Bound each sum of one or two signed values, for policies fixed by the training set.

        Only the `max_count` sums of best forecast are bounded, and they share `delta`.
        """
        bounds: list[EpisodeBound | None] = [None] * len(sums)
        tables = {
            index: rows for index, terms in enumerate(sums) if (rows := self._tabulate(terms))
        }
        if not tables or not len(self.training_returns.rows):
            return bounds
        level = delta / min(max_count, len(tables))
        training = dict(
            zip(
                tables,
                self.compute_samples(list(tables.values()), [self.split.training])[0],
                strict=True,
            )
        )
        if not len(next(iter(training.values()))):
            return bounds

        def forecast(index: int) -> float:
            samples = training[index]
            error = samples.std() * math.sqrt(
                -2 * math.log(level) / (self.split.growth * len(samples))
            )
            return float(samples.mean() - error)

        chosen = sorted(tables, key=forecast, reverse=True)[:max_count]
        tests = self.compute_samples(
            [tables[index] for index in chosen], [test.select for test in self.split.tests]
        )
        for position, index in enumerate(chosen):
            value = min(
                compute_tuned_lower_bound(
                    samples[position],
                    tables[index].minimum,
                    level * test.delta_share,
                    training[index],
                    self.split.growth,
                )
                for samples, test in zip(tests, self.split.tests, strict=True)
            )
            samples = tests[0][position] if tests[0].size else np.array([value])
            bounds[index] = EpisodeBound(
                value, float(samples.mean()), float(samples.std()) / len(samples) ** 0.5
            )
        return bounds

    def compute_samples(
        self, tables: Sequence[SumTables], masks: Sequence[StepMask]
    ) -> list[Floats]:
        """Return, for each mask, the samples of the episodes that begin in it.

        Each array has shape (sums, episodes). An episode is truncated where it leaves the mask.
        """
        log, parts = self.log, [[] for _ in masks]  # type: ignore[var-annotated]
        carries = np.zeros((len(masks), len(tables), 8))
        is_open = [False] * len(masks)
        for chunk, offset in log.iterate_chunks():
            chunk = self._get_rewards(chunk)
            if self.behavior is None:
                propensities = chunk.arrays["propensities"]
            else:
                propensities = self.behavior[chunk.states, chunk.actions]
            for index, select in enumerate(masks):
                steps = select(chunk, offset)
                is_used = steps[chunk.starts[:-1]]
                is_used[0] &= is_open[index] or not chunk.resumed
                is_open[index] = bool(is_used[-1] and steps[-1])
                columns = (chunk.states, chunk.actions, chunk.rewards, propensities, steps)
                episodes = (chunk.starts, chunk.terminated, np.flatnonzero(is_used))
                samples = np.empty((len(tables), is_used.sum()))
                for table, carry, row in zip(tables, carries[index], samples, strict=True):
                    _sample_episodes(
                        columns, episodes, bool(chunk.resumed), log.discount, *table, carry, row
                    )
                if chunk.resumed and is_used[0]:
                    parts[index][-1] = parts[index][-1][:, :-1]
                parts[index].append(samples)
        return [np.concatenate(samples, axis=1) for samples in parts]

    def _get_rewards(self, chunk: Episodes) -> Episodes:
        return self.log.substitute_rewards(chunk) if self.substitutes_rewards else chunk

    @cached_property
    def _action_values(self) -> Floats:
        counts = self.training_returns
        visits, totals = (
            counts.visits.sum(axis=1),
            (counts.visits * counts.mean_rewards).sum(axis=1),
        )
        values = (totals + 2 * totals.sum() / visits.sum().clip(1)) / (visits + 2)
        return np.asarray((values[:, None] + self.advantages).clip(*self.return_range))

    def _tabulate(self, terms: Sequence[SignedPolicy]) -> SumTables | None:
        controls = (
            self._action_values
            if self.behavior is not None and len(self.training_returns.rows)
            else None
        )
        return tabulate_sum(self, terms, controls)


class SumTables(NamedTuple):
    """One or two signed policies over the logged states, as the kernel takes them."""

    policies: Floats  # (J, S, A)
    signs: Floats  # (J,)
    is_behavior: Bools  # (J,)
    lows: Floats  # (J,): the least signed return
    controls: Floats  # (J, S, A): each of mean 0 under the behavior policy
    budget: float  # the most that the control variates may subtract from a sample

    @property
    def minimum(self) -> float:
        """The least possible sample."""
        return float(self.lows.sum() - self.budget)


def tabulate_sum(
    sampler: ImportanceSampler, terms: Sequence[SignedPolicy], action_values: Floats | None = None
) -> SumTables | None:
    """Return the tables of a sum; None if a policy depends on more than the logged state.

    `action_values` give control variates. These need the whole behavior table: a logged propensity
    does not show whether the actions that were not taken were possible.
    """
    setting, behavior = sampler.log.setting, sampler.behavior
    shape = (len(terms), sampler.log.n_states, sampler.log.n_actions)
    policies, controls = np.zeros(shape), np.zeros(shape)
    signs = np.array([float(sign) for _, sign in terms])
    is_behavior = np.array([policy is None for policy, _ in terms])
    lows = np.where(signs > 0, sampler.return_range[0], -sampler.return_range[1]).astype(np.float64)
    for index, (policy, sign) in enumerate(terms):
        if policy is not None:
            if (table := restrict_to_logged_states(setting, policy)) is None:
                return None
            policies[index] = table
        if action_values is not None and behavior is not None:
            weights = np.divide(policies[index], behavior, out=0 * behavior, where=behavior > 0)
            heights = (1 if policy is None else weights.clip(0, MAX_WEIGHT)) * (
                sign * action_values - lows[index]
            )
            controls[index] = (heights - (behavior * heights).sum(axis=1, keepdims=True)) * (
                behavior > 0
            )
    budget = 0.0
    if action_values is not None:
        visits = sampler.training_returns.visits.sum(axis=1)
        budget = CONTROL_BUDGET * float(
            np.average(controls.sum(axis=0).max(axis=1), weights=visits)
        )
    return SumTables(policies, signs, is_behavior, lows, controls, max(budget, 0.0))


@compile_kernel
def _sample_episodes(
    columns: tuple[Ints, Ints, Floats, Floats, Bools],
    episodes: tuple[Ints, Bools, Ints],
    resumed: bool,
    discount: float,
    policies: Floats,
    signs: Floats,
    is_behavior: Bools,
    lows: Floats,
    controls: Floats,
    budget: float,
    carry: Floats,
    samples: Floats,
) -> None:
    """Weigh each increase of the return's running lower bound, and subtract the control variates.

    `carry` holds an unfinished episode for the next chunk.
    """
    states, actions, rewards, propensities, is_selected = columns
    starts, terminated, indices = episodes
    earned, step_discount, total, subtracted = carry[0], carry[1], carry[2], carry[3]
    weights, secured, last = carry[4:6], carry[6:8], len(signs) - 1
    for position, episode in enumerate(indices):
        if episode or not resumed:
            earned, step_discount, total, subtracted = 0.0, 1.0, lows.sum(), 0.0
            weights[0], weights[1], secured[0], secured[last] = 1.0, 1.0, lows[0], lows[last]
        for step in range(starts[episode], starts[episode + 1]):
            if not is_selected[step]:
                break
            state, action = states[step], actions[step]
            if budget > 0:
                first, second = weights[0] * step_discount, last * weights[1] * step_discount
                largest = 0.0
                for other in range(controls.shape[2]):
                    largest = max(
                        largest,
                        first * controls[0, state, other] + second * controls[last, state, other],
                    )
                control = (
                    first * controls[0, state, action] + second * controls[last, state, action]
                )
                room = max(budget - subtracted, 0.0)
                subtracted += control if largest <= room else control * (room / largest)
            earned += step_discount * rewards[step]
            step_discount *= (
                0 if terminated[episode] and step + 1 == starts[episode + 1] else discount
            )
            for term in range(last + 1):
                if not is_behavior[term]:
                    ratio = policies[term, state, action] / propensities[step]
                    weights[term] = min(weights[term] * ratio, MAX_WEIGHT)
                increase = max(
                    signs[term] * earned + step_discount * lows[term] - secured[term], 0.0
                )
                secured[term] += increase
                total += weights[term] * increase
        samples[position] = total - subtracted
    carry[0], carry[1], carry[2], carry[3] = earned, step_discount, total, subtracted
