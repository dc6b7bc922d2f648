"""Problems × data sizes × methods × seeds, on this machine's cores or on a Dask cluster."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from itertools import chain, islice, product
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.files import PathLike
from bisim_gym._utils.interrupts import start_parent_monitor
from bisim_gym._utils.progress import create_progress_bar
from bisim_gym._utils.validation import import_optional, validate_choice, validate_integer
from bisim_gym.experiments.checkpoint import open_checkpoint_file
from bisim_gym.experiments.configurations import (
    Configuration,
    Options,
    count_grid_points,
    split_spec,
)
from bisim_gym.experiments.method_specs import MethodSpec, expand_method
from bisim_gym.experiments.option_columns import OptionColumns, create_option_columns
from bisim_gym.experiments.problem_specs import PolicySpec, ProblemSpec, expand_problem
from bisim_gym.experiments.scores import Sweep, SweepSummary
from bisim_gym.experiments.trials import CheckpointKey, SweepRow, Trial, TrialResult, run_trial

if TYPE_CHECKING:
    import distributed

type Scheduler = str | distributed.Client  # Evaluated lazily, since Dask is optional.
type Problems = ProblemSpec | Iterable[ProblemSpec] | Mapping[str, ProblemSpec]
type Methods = MethodSpec | Iterable[MethodSpec]
type PolicyGrid = PolicySpec | list[PolicySpec] | dict[str, PolicySpec]

MAX_ROWS = 10**7


def sweep(
    problems: Problems,
    sizes: int | Iterable[int],
    methods: Methods,
    *,
    seeds: int | Iterable[int] = 100,
    behavior_policy: PolicyGrid | None = None,
    baseline: PolicyGrid | None = None,
    unit: Literal["episodes", "steps"] = "episodes",
    max_steps: int | None = None,
    journal: PathLike | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Collect logs of each problem, run each method, and score its policy in the true model.

    An option whose value is a list, a range or a dict of named values is a grid axis: every
    combination is run, and the rows get a column for it. docs/sweeps.md has every form.

    Args:
        problems: A list, or a dict by name, of Gymnasium ids, `MDP`s, envs or functions that return
            either; or of pairs (one of these, parameters). An env must carry a model. Each seed
            draws a new model if the problem has a parameter `mdp_seed` or `seed` that is not given.
        sizes: The data sizes, in `unit`. All methods share the log of each size and seed.
        methods: A list of names or functions, or of pairs (either, options). A function takes a
            `Log` and returns a `Decision` or an (S, A) policy. The options may include any data
            keyword, as a value or a function of the model, and also baseline="estimated",
            rewards="known", and abstraction="ground", "exact", "epsilon:0.1", "homomorphism",
            "planted" or "learned".
        seeds: The number of seeds, counted from 0, or a list of seeds.
        behavior_policy: Collects the logs: "standard", "uniform", "half-optimal", "optimal", the
            quality of a `baseline_policy`, an (S, A) array, or a function from the model to one.
            By default, `baseline`. A problem's option of this name takes precedence.
        baseline: The policy to improve on, in the same forms. By default, `behavior_policy` or
            else the problem's standard baseline.
        unit: Whether sizes count "episodes", or the "steps" of one trajectory.
        max_steps: The time limit of an episode. By default, the problem's own, or else 200.
        journal: A checkpoint file of finished rows. A row is reused if its labels, model,
            policies and option values match.
        workers: The number of local processes. By default, one for each core.
        scheduler: The address of a Dask scheduler, or a client, to use instead of `workers`.
        progress: Whether to show a progress bar. By default, on a terminal only.

    Returns:
        A `Sweep` with one row for each problem, size, method and seed, in that order.

    Raises:
        ValidationError: If a name or option is unknown, a label repeats, a list is empty, there
            would be more than 10⁷ rows, or a function returns neither a decision nor a policy.
        MissingDeclarationError: If an env has no discount, and its options give none.
        DataError: If `journal` is corrupt, unwritable or not a checkpoint file.
        ModuleNotFoundError: If the extra `sweep`, or `dask` for `scheduler`, is not installed.

    >>> sweep("RiverSwim-v0", 10, ["basic", ("spibb", {"n_wedge": [3, 5]})], seeds=3, workers=1)
    <Sweep of 9 rows>
    """
    validate_choice("unit", unit, ("episodes", "steps"))
    if max_steps is not None:
        max_steps = validate_integer("max_steps", max_steps, minimum=1)
        if unit == "steps":
            raise ValidationError('max_steps truncates episodes, so it requires unit="episodes".')
    if workers is not None:
        validate_integer("workers", workers, minimum=1, maximum=1024)
        if scheduler is not None:
            raise ValidationError(
                "Pass workers or scheduler, not both: a cluster has its own workers."
            )
    policies = {"behavior_policy": behavior_policy, "baseline": baseline}
    defaults = {name: policy for name, policy in policies.items() if policy is not None}
    unique_sizes = list(_validate_integers("size", sizes, minimum=1))
    if isinstance(seeds, Integral):
        seeds = range(validate_integer("seeds", seeds, minimum=1, maximum=MAX_ROWS))
    unique_seeds = _validate_integers("seed", seeds, minimum=0)
    problem_list, method_list, columns = expand_specs(
        problems, methods, defaults, n_logs=len(unique_sizes) * len(unique_seeds)
    )
    by_label = {problem.label: problem for problem in problem_list}
    n_trials = len(by_label) * len(unique_seeds)

    with open_checkpoint_file(journal) as checkpoint:
        finished = defaultdict[tuple[str, int], dict[CheckpointKey, SweepRow]](dict)
        for key, row in checkpoint.read_rows().items():
            finished[row.problem, row.seed][key] = row

        def create_trial(label: str, seed: int) -> Trial:
            problem, finished_rows = by_label[label], finished.get((label, seed), {})
            return Trial(problem, seed, unit, max_steps, unique_sizes, method_list, finished_rows)

        rows = {
            (label, seed): found
            for label, seed in finished
            if label in by_label
            and seed in unique_seeds
            and (found := create_trial(label, seed).find_finished_rows())
        }
        # A generator, so that a large sweep holds only the trials that are running.
        pending = (create_trial(*key) for key in product(by_label, unique_seeds) if key not in rows)
        results = (
            _run_locally(pending, n_trials - len(rows), workers)
            if scheduler is None
            else _run_on_cluster(list(pending), scheduler)
        )
        with (
            create_progress_bar("Sweep", n_trials, "trials", enabled=progress) as bar,
            contextlib.closing(results),
        ):
            bar.update(len(rows))
            for trial_rows, new_rows in results:
                checkpoint.add_rows(new_rows)
                rows[trial_rows[0].problem, trial_rows[0].seed] = trial_rows
                bar.update()
    ordered_rows = (
        rows[label, seed][index]
        for label in by_label
        for index in range(len(unique_sizes) * len(method_list))
        for seed in unique_seeds
    )
    return Sweep(tuple(map(columns.extend_record, ordered_rows)), columns)


def expand_specs(
    problems: Problems, methods: Methods, defaults: Options, n_logs: int = 1
) -> tuple[list[Configuration], list[Configuration], OptionColumns]:
    """Return the validated grids of the problems, which take `defaults`, and of the methods.

    Each pair of a problem and a method gives `n_logs` rows, which are counted before any expansion.
    """
    named_problems = (
        [(str(name), problems[name]) for name in _to_list("problems", problems)]
        if isinstance(problems, Mapping)
        else [(None, spec) for spec in _to_list("problems", problems)]
    )
    method_specs = _to_list("methods", methods)
    n_problems = sum(count_grid_points({**defaults, **split_spec(s)[1]}) for _, s in named_problems)
    n_methods = sum(count_grid_points(split_spec(spec)[1]) for spec in method_specs)
    validate_integer("The number of rows", n_problems * n_methods * n_logs, maximum=MAX_ROWS)
    problem_list = _require_unique_labels(
        "problems", (expand_problem(spec, name, defaults) for name, spec in named_problems)
    )
    method_list = _require_unique_labels("methods", map(expand_method, method_specs))
    columns = create_option_columns(
        {"problem": problem_list, "method": method_list}, SweepRow._fields + SweepSummary._fields
    )
    return problem_list, method_list, columns


def _validate_integers(name: str, values: int | Iterable[int], minimum: int) -> dict[int, None]:
    """Return the distinct `values` as an ordered set."""
    return {validate_integer(name, x, minimum=minimum): None for x in _to_list(f"{name}s", values)}


def _to_list(name: str, items: Any) -> list[Any]:
    """Return `items` as a list. A single item becomes a list of one."""
    is_scalar = isinstance(items, str) or not isinstance(items, Iterable)
    is_pair = isinstance(items, tuple) and len(items) == 2 and isinstance(items[1], dict)
    if not (result := [items] if is_scalar or is_pair else list(islice(items, MAX_ROWS + 1))):
        raise ValidationError(f"{name} is empty. Pass at least one.")
    if len(result) > MAX_ROWS:
        raise ValidationError(f"{name} has over {MAX_ROWS:,} entries, the row limit. Pass fewer.")
    return result


def _require_unique_labels(name: str, grids: Iterable[list[Configuration]]) -> list[Configuration]:
    by_label: dict[str, Configuration] = {}
    for item in chain.from_iterable(grids):
        if by_label.setdefault(item.label, item) is not item:
            raise ValidationError(
                f"{name} has {item.label} twice. Labels must be unique: remove one, or pass a "
                "dict that names the problems or the values of an option."
            )
    return list(by_label.values())


def _run_locally(
    trials: Iterable[Trial], n_trials: int, workers: int | None
) -> Generator[TrialResult]:
    """Yield each trial's rows as it finishes. The workers exit if this process is killed."""
    joblib = import_optional("joblib", "sweep")
    n_jobs = max(1, min(workers or joblib.cpu_count(), n_trials))
    parallel = joblib.Parallel(
        n_jobs,
        backend="loky",
        max_nbytes=None,  # Compiled kernels take plain arrays, not memory maps.
        return_as="generator_unordered",
        initializer=start_parent_monitor,
        initargs=(os.getpid(),),
    )
    yield from parallel(map(joblib.delayed(run_trial), trials))


def _run_on_cluster(trials: Sequence[Trial], scheduler: Scheduler) -> Generator[TrialResult]:
    """Yield each trial's rows as it finishes. Dask reschedules the trials of a lost worker."""
    distributed = import_optional("distributed", "dask")
    with contextlib.ExitStack() as stack:
        if not isinstance(client := scheduler, distributed.Client):
            client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        pending = distributed.as_completed(
            client.map(run_trial, trials, pure=False), loop=client.loop
        )
        stack.callback(pending.clear)  # Dropping the futures cancels what has not run.
        for batch in pending.batches():
            yield from client.gather(batch)
