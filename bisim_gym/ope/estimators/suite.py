"""Every estimator on one log, each with its estimate or the reason why it has none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bisim_gym._utils.arrays import Floats
from bisim_gym.data.counts import Counts, count_transitions
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.log import ChunkOffset, Log, Summary
from bisim_gym.ope.behavior import restrict_to_logged_states
from bisim_gym.ope.context import EvaluationContext
from bisim_gym.ope.estimators.model_based import ModelEstimators
from bisim_gym.ope.estimators.result import MIN_EFFECTIVE_SIZE, AsymptoticEstimate
from bisim_gym.ope.estimators.trajectories import NAMES, TrajectoryEstimators
from bisim_gym.ope.importance import find_importance_obstacle

# In increasing order of typical error.
PREFERRED_ESTIMATORS = ("direct", "doubly robust", "weighted importance sampling")
VARIES_WITHIN_BLOCK = "The data hold blocks alone, and the policy differs within a block."


@dataclass(frozen=True, eq=False)
class EstimatorSuite:
    """The estimators' shared statistics: two folds, for cross-fitting."""

    context: EvaluationContext
    models: Sequence[ModelEstimators]
    trajectories: TrajectoryEstimators

    @classmethod
    def build(cls, context: EvaluationContext, delta: float) -> EstimatorSuite:
        folds = context.log.scan([_count_fold(0), _count_fold(1)])
        models = [
            ModelEstimators(context.get_statistics(each), folds, delta)
            for each in context.aggregations
        ]
        return cls(context, models, TrajectoryEstimators(context.log, folds, delta))

    def estimate(self, policy: Floats | None) -> dict[str, AsymptoticEstimate]:
        """Return each estimate for a ground `policy`; None is the behavior policy."""
        direct, marginalized = self._estimate_by_model(policy)
        return {
            "direct": direct,
            **self._estimate_by_episodes(policy),
            "marginalized": marginalized,
        }

    def _estimate_by_model(
        self, policy: Floats | None
    ) -> tuple[AsymptoticEstimate, AsymptoticEstimate]:
        """Use the first aggregation that gives an estimate, so the ground states before blocks."""
        missing = AsymptoticEstimate(reason=self.context.markov_obstacle or VARIES_WITHIN_BLOCK)
        estimates = (missing, missing)
        for model in self.models:
            rows = None if policy is None else model.statistics.aggregation.restrict_policy(policy)
            if estimates[0].estimate is None and (policy is None or rows is not None):
                estimates = model.estimate(rows)
        return estimates

    def _estimate_by_episodes(self, policy: Floats | None) -> dict[str, AsymptoticEstimate]:
        log = self.context.log
        rows = None if policy is None else restrict_to_logged_states(log.setting, policy)
        if obstacle := find_importance_obstacle(log):
            return dict.fromkeys(NAMES, AsymptoticEstimate(reason=obstacle))
        if policy is not None and rows is None:
            return dict.fromkeys(NAMES, AsymptoticEstimate(reason=VARIES_WITHIN_BLOCK))
        return self.trajectories.estimate(rows)


def choose_point_estimate(estimates: Mapping[str, AsymptoticEstimate]) -> float | None:
    """Return the estimate of the first preferred estimator that has one."""
    values = (estimates[name].estimate for name in PREFERRED_ESTIMATORS)
    return next((value for value in values if value is not None), None)


def _count_fold(parity: int) -> Summary[Counts]:
    """Folds alternate by episode, or by step if there are too few for importance sampling."""

    def count_chunk(log: Log, chunk: Episodes, offset: ChunkOffset) -> Counts:
        indices = np.repeat(offset.episodes + np.arange(chunk.n_episodes), chunk.lengths)
        if log.n_episodes < MIN_EFFECTIVE_SIZE:
            indices = offset.steps + np.arange(chunk.n_steps)
        return count_transitions(chunk, indices % 2 == parity)

    return count_chunk
