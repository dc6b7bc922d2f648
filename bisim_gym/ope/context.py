"""One pass over a log, and the bounds that its declarations and tests leave available."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bisim_gym._utils.grouping import GroupedStatistics
from bisim_gym.data.counts import BinnedCounts, Counts, count_binned_transitions, count_transitions
from bisim_gym.data.log import Log, Summary, retain_chunk
from bisim_gym.data.setting import Range
from bisim_gym.ope.aggregation import AggregatedStatistics, StateAggregation, list_aggregations
from bisim_gym.ope.allocation import DeltaAllocation, allocate_delta
from bisim_gym.ope.assumptions.results import (
    MARKOV_TESTS,
    OPTIONAL_TESTS,
    SUMMARIES,
    AssumptionResults,
    list_assumptions,
    run_assumption_tests,
    starts_from_evaluated_distribution,
)
from bisim_gym.ope.behavior import get_behavior_table
from bisim_gym.ope.importance import (
    ImportanceSampler,
    find_importance_obstacle,
    has_propensities,
)
from bisim_gym.ope.regeneration import aggregate_cycles, has_regeneration_cycles
from bisim_gym.ope.smoothed_model import SmoothedModel
from bisim_gym.stats.splits import Split, StepMask

KNOWN_REWARDS_WEIGHT = 4  # against 1 for the same states with the logged rewards
MISSING_GAPS = (
    "The data hold blocks alone, and a bound that pools their steps needs declared gaps between "
    "the members of a block: give abstraction=Abstraction(labels, eta=..., reward_gap=...)."
)


@dataclass(frozen=True, eq=False)
class SplitStatistics:
    """The counts of a split, and the baseline's regeneration cycles by signed aggregation."""

    training: Counts | None
    tests: Sequence[BinnedCounts]
    cycles: dict[StateAggregation, GroupedStatistics]


@dataclass(frozen=True, eq=False)
class EvaluationContext:
    """What all bounds on one log share.

    Attributes:
        log: The data.
        split: The training and test sets, if the log has an order.
        declared_aggregations: Those that the declarations allow. δ is divided among all of them.
        statistics: The counts.
    """

    log: Log
    split: Split | None
    declared_aggregations: Sequence[StateAggregation]
    statistics: SplitStatistics

    @classmethod
    def build(cls, log: Log, split: Split | None, *, with_cycles: bool = True) -> EvaluationContext:
        """Read `log` once."""
        setting = log.setting
        assert setting.action_permutation is None, "The caller must apply align_log."
        setting.require_discount()
        aggregations = list_aggregations(setting)
        if aggregations and (setting.baseline is not None or setting.is_on_policy):
            setting.require_value_bounds()
        else:
            aggregations = []
        counters: list[Summary[Any]] = []
        if split and aggregations:
            counters = [
                (_count_bins if setting.is_confounded else _count_steps)(split.training),
                *(_count_bins(test.select) for test in split.tests),
            ]
        regenerative = [
            each for each in aggregations if with_cycles and has_regeneration_cycles(each)
        ]
        regenerative += [each.negated for each in regenerative]
        prefetch = (*SUMMARIES, retain_chunk) if split else SUMMARIES
        totals = log.scan([*counters, *map(_collect_cycles, regenerative)], prefetch)
        parts, cycles = (
            totals[: len(counters)],
            dict(zip(regenerative, totals[len(counters) :], strict=True)),
        )
        return cls(
            log,
            split,
            aggregations,
            SplitStatistics(parts[0] if parts else None, parts[1:], cycles),
        )

    @property
    def results(self) -> AssumptionResults:
        return run_assumption_tests(self.log)

    @cached_property
    def markov_obstacle(self) -> str | None:
        """Why no bound that needs the Markov property is available, if none is."""
        if self.log.setting.baseline is None and not self.log.setting.is_on_policy:
            return "The baseline is unknown and the log is not its own. Give baseline=."
        if not self.declared_aggregations:
            violation = self.results.find_violation((*OPTIONAL_TESTS, *MARKOV_TESTS))
            return MISSING_GAPS + (f" {violation.message}" if violation else "")
        violation = self.results.find_violation()
        return violation.message if violation else None

    @cached_property
    def aggregations(self) -> list[StateAggregation]:
        """The declared aggregations that no test refutes."""
        if self.markov_obstacle:
            return []
        has_refuted_gaps = self.results.get_failure("gaps") is not None
        return [
            each
            for each in self.declared_aggregations
            if not (each.uses_blocks and has_refuted_gaps)
        ]

    @cached_property
    def sampler(self) -> ImportanceSampler | None:
        """The importance sampler, if it is valid on this log."""
        if self.split is None or find_importance_obstacle(self.log):
            return None
        return ImportanceSampler.build(self.log, self.split)

    @property
    def value_range(self) -> Range:
        """Bounds on every value. Some bound must be available."""
        return (
            self.sampler.return_range
            if self.sampler and not self.aggregations
            else self.log.setting.require_value_bounds()
        )

    def supports_model(self, model: SmoothedModel) -> bool:
        """Whether no test refutes what a joint bound on `model` rests on."""
        has_valid_start = model.known_start is not None or starts_from_evaluated_distribution(
            self.log
        )
        return has_valid_start and model.aggregation in self.aggregations

    def list_assumptions(self, *, is_markov: bool) -> list[str]:
        """Return what a bound rests on. Each line completes "assuming that"."""
        setting, lines = self.log.setting, list_assumptions(self.log, is_markov=is_markov)
        if setting.initial is not None:
            lines.append("episodes start as `initial` says")
        if self.log.whole and (setting.initial is None or setting.starts_from_initial):
            lines.append("each logged episode began with a fresh draw from the start distribution")
        if not is_markov and get_behavior_table(setting) is None:
            lines.append("the logged propensities are the true probabilities of the logged actions")
        elif setting.is_on_policy:
            inputs = "and that variable" if setting.is_confounded else "alone"
            lines.append(f"the baseline collected the log, choosing by the state {inputs}")
        for aggregation in self.aggregations:
            if aggregation.uses_blocks and is_markov:
                gaps = f"{2 * aggregation.tau:.3g} in L1 over next blocks"
                if aggregation.known_rewards is None:
                    gaps += f" and {aggregation.reward_gap:.3g} in mean reward"
                lines.append(f"members of a block differ by at most {gaps}")
        return [*lines, self.split.assumption] if self.split else lines

    def allocate_delta(self, delta: float) -> DeltaAllocation:
        return allocate_delta(
            delta,
            has_split=self.split is not None,
            has_propensities=has_propensities(self.log) and not self.log.setting.is_confounded,
            has_aggregation=bool(self.declared_aggregations),
        )

    def get_delta_share(self, aggregation: StateAggregation) -> float:
        """Return the fraction of each pairwise bound's δ that goes to `aggregation`."""
        weights = {
            each: KNOWN_REWARDS_WEIGHT if each.known_rewards is not None else 1
            for each in self.declared_aggregations
        }
        return weights[aggregation] / sum(weights.values())

    def get_statistics(self, aggregation: StateAggregation) -> AggregatedStatistics:
        """Return the statistics of the whole log."""
        return self._statistics[aggregation]

    def get_training_model(self, aggregation: StateAggregation) -> SmoothedModel | None:
        """Return the model of the training set, if there is one."""
        return self._training_models.get(aggregation)

    @cached_property
    def _statistics(self) -> dict[StateAggregation, AggregatedStatistics]:
        log = self.log  # A quantile needs more of the rewards than their mean and variance.
        counts = log.summarize(_count_all_bins) if log.setting.is_confounded else log.logged_counts
        return {each: AggregatedStatistics(each, counts) for each in self.aggregations}

    @cached_property
    def _training_models(self) -> dict[StateAggregation, SmoothedModel]:
        if (training := self.statistics.training) is None or not len(training.rows):
            return {}
        return {
            each: SmoothedModel.fit(AggregatedStatistics(each, training))
            for each in self.declared_aggregations
        }


def _count_steps(select: StepMask) -> Summary[Any]:
    return lambda _, chunk, offset: count_transitions(chunk, select(chunk, offset))


def _count_bins(select: StepMask) -> Summary[Any]:
    return lambda log, chunk, offset: count_binned_transitions(
        chunk, select(chunk, offset), log.setting.sample_reward_bounds or (0, 0)
    )


_count_all_bins = _count_bins(lambda chunk, _: np.ones(chunk.n_steps, bool))


def _collect_cycles(aggregation: StateAggregation) -> Summary[Any]:
    return lambda _, chunk, __: aggregate_cycles(aggregation, chunk)
