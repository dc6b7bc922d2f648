"""One trial of a sweep: a problem and a seed, at several data sizes, by several methods."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import import_optional
from bisim_gym.data.log import Log
from bisim_gym.envs.rollouts import rollout
from bisim_gym.experiments.configurations import Configuration
from bisim_gym.experiments.digests import compute_digest
from bisim_gym.experiments.method_specs import declare_log, resolve_method, split_options
from bisim_gym.experiments.problem_specs import (
    ProblemInstance,
    create_instance,
    is_identified_by_label,
)
from bisim_gym.mdp.evaluation import performance
from bisim_gym.problems.catalogue import PROBLEMS
from bisim_gym.spi.learners import learn

type RowKey = tuple[str, str, int, int, str, int]
# With a digest of the inputs that the labels do not determine. It is empty if there are none.
type CheckpointKey = tuple[RowKey, str]

RELATIVE_TOLERANCE = 1e-9  # For comparing policy values.


class SweepRow(NamedTuple):
    """One method's result on one log. The first six fields identify it within a sweep."""

    problem: str
    unit: str  # of `size`
    max_steps: int  # of an episode
    size: int
    method: str
    seed: int
    n_steps: int
    value: float  # of the returned policy, in the true model
    baseline_value: float
    optimal_value: float
    score: float | None  # the gain as a fraction of the best possible; None where none is possible
    improved: bool
    harmed: bool
    gain_bound: float | None


@dataclass(frozen=True, eq=False)
class Trial:
    """The methods to run at each size. Those of one size share one log.

    Attributes:
        finished_rows: The checkpointed rows with this problem label and seed.
    """

    problem: Configuration
    seed: int
    unit: str
    max_steps: int | None
    sizes: Sequence[int]
    methods: Sequence[Configuration]
    finished_rows: Mapping[CheckpointKey, SweepRow]

    def get_row_key(self, size: int, method: Configuration, default_max_steps: int) -> RowKey:
        """Return the key of the row for `size` and `method`."""
        max_steps = size if self.unit == "steps" else self.max_steps or default_max_steps
        return self.problem.label, self.unit, max_steps, size, method.label, self.seed

    def find_finished_rows(self) -> list[SweepRow] | None:
        """Return the rows if labels alone show that all are finished, and else None."""
        if not (self.finished_rows and is_identified_by_label(self.problem)):
            return None
        keys = [
            (self.get_row_key(size, method, PROBLEMS[self.problem.name][1]), "")
            for size in self.sizes
            for method in self.methods
        ]
        has_literal_options = all(method.has_literal_options for method in self.methods)
        is_finished = has_literal_options and all(key in self.finished_rows for key in keys)
        return [self.finished_rows[key] for key in keys] if is_finished else None


class TrialResult(NamedTuple):
    rows: list[SweepRow]  # by size, and then by method
    new_rows: dict[CheckpointKey, SweepRow]


def run_trial(trial: Trial) -> TrialResult:
    """Return the rows of `trial`. BLAS uses one thread, as rounding depends on the count."""
    with _get_thread_controller().limit(limits=1, user_api="blas"):
        with _annotate_errors(f"the problem {trial.problem.label}, with seed {trial.seed}"):
            instance = create_instance(trial.problem, trial.seed)
            methods = [resolve_method(method, instance.context) for method in trial.methods]
        result = TrialResult([], {})
        for size in trial.sizes:
            logs: dict[str, Log] = {}  # by the digest of their declarations
            for method, digest in methods:
                row_key = trial.get_row_key(size, method, instance.context.max_steps)
                key = row_key, instance.digest + digest
                if key not in trial.finished_rows:
                    with _annotate_errors(f"the row {row_key}"):
                        row = _run_method(row_key, method, instance, logs)
                    result.new_rows[key] = row
                result.rows.append(result.new_rows.get(key) or trial.finished_rows[key])
        return result


@cache
def _get_thread_controller() -> Any:
    return import_optional("threadpoolctl", "sweep").ThreadpoolController()


@contextlib.contextmanager
def _annotate_errors(location: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"The sweep failed at {location}.")
        raise


def _collect_log(row_key: RowKey, instance: ProblemInstance) -> Log:
    problem, unit, max_steps, size, _, seed = row_key
    env, is_single_trajectory = instance.context.env, unit == "steps"
    if is_single_trajectory and env.mdp.can_terminate:
        raise ValidationError(f'{problem} can terminate, so use unit="episodes".')
    episodes = rollout(
        env,
        instance.behavior_policy,
        episodes=1 if is_single_trajectory else size,
        max_steps=max_steps,
        seed=seed,
    )
    return Log.from_episodes(episodes).add_declarations(
        collection="sequential" if is_single_trajectory else None,
        **({} if instance.is_on_policy else {"baseline": instance.baseline, "on_policy": False}),
    )


def _run_method(
    row_key: RowKey,
    method: Configuration,
    instance: ProblemInstance,
    logs: dict[str, Log],
) -> SweepRow:
    """Return one row. `logs` caches the log of this size under each set of declarations."""
    declarations, options = split_options(method)
    if not logs:
        logs[""] = _collect_log(row_key, instance)
    if (digest := compute_digest(declarations) if declarations else "") not in logs:
        logs[digest] = declare_log(logs[""], instance, declarations)
    log, mdp = logs[digest], instance.context.env.mdp
    decision = learn(log, method.target, **options)
    baseline_value, optimal_value = instance.baseline_value, instance.context.optimal_value
    value = performance(mdp, decision) if decision.improved else baseline_value
    tolerance = RELATIVE_TOLERANCE * max(abs(baseline_value), abs(optimal_value))
    max_gain = optimal_value - baseline_value
    return SweepRow(
        *row_key,
        n_steps=log.n_steps,
        value=value,
        baseline_value=baseline_value,
        optimal_value=optimal_value,
        score=(value - baseline_value) / max_gain if max_gain > tolerance else None,
        improved=bool(decision.improved),
        harmed=value < baseline_value - tolerance,
        gain_bound=None if decision.gain_bound is None else float(decision.gain_bound),
    )
