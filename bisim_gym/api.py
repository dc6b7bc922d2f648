"""The calls that span layers, streaming chunks from one to the next."""

from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING, Unpack

import gymnasium as gym
import numpy as np

from bisim_gym._utils.keywords import expose_keywords, get_keyword_defaults
from bisim_gym._utils.validation import require_memory
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.setting import Range
from bisim_gym.envs.description import get_stored_space
from bisim_gym.envs.recovery import create_spec, serialize_spec
from bisim_gym.envs.rollouts import BehaviorPolicy, plan_rollout
from bisim_gym.io.keywords import ArrayOrTable, Data, DataKeywords, split_keywords
from bisim_gym.io.sources import open_log
from bisim_gym.io.tables.declarations import resolve_tables
from bisim_gym.mdp.masks import label_action_sets
from bisim_gym.mdp.reference_scores import compute_reference_scores, validate_reference_scores
from bisim_gym.simulation.rollout import MAX_UNLIMITED_STEPS
from bisim_gym.spi.decision import Decision
from bisim_gym.spi.learners import (
    Learner,
    Method,
    learn,
    validate_guarantee_options,
    validate_options,
)
from bisim_gym.spi.merging import cluster_similar_states
from bisim_gym.spi.options import DEFAULT_DELTA, LearnerOptions, MergingOptions, SensitivityOptions

if TYPE_CHECKING:
    import minari

# Evaluated lazily, so that `inspect.signature` works without importing Minari.
type MinariDataset = minari.MinariDataset

GUARANTEE_DEFAULTS = {"delta": DEFAULT_DELTA, "zeta": 0, "sensitivity": False}
REFERENCE_BUDGET = 10**8  # visits to outcomes, which take less than a second


class ImproveKeywords(LearnerOptions, DataKeywords): ...


class GuaranteeKeywords(SensitivityOptions, DataKeywords): ...


class MergingKeywords(MergingOptions, DataKeywords): ...


def record[ObsType, ActType](
    env: gym.Env[ObsType, ActType],
    policy: BehaviorPolicy[ObsType, ActType],
    dataset_id: str,
    *,
    episodes: int,
    max_steps: int | None = None,
    seed: int | None = None,
    discount: float | None = None,
    horizon: float | None = None,
    reward_range: Range | None = None,
    return_range: Range | None = None,
    reference_scores: Range | None = None,
    description: str | None = None,
    progress: bool | None = None,
) -> MinariDataset:
    """Stream a `rollout` into a new Minari dataset, which carries all that `improve` needs.

    Args:
        env: Any env that `rollout` takes. Arrays are stored with their ground states.
        policy: An (S, A) table over ground states, or a function from observation to action.
        dataset_id: `[namespace/]name-vN`, not yet taken.
        episodes: The episode count.
        max_steps: Truncates each episode, instead of the env's own time limit.
        seed: Determines the episodes. By default, random.
        discount: The discount to store, if not the env's own.
        horizon: `math.inf` stores that truncation is no part of the task.
        reward_range: Bounds on every reward that can occur, to store.
        return_range: Bounds on the return from any state under any policy, to store.
        reference_scores: The undiscounted returns that `minari.get_normalized_score` maps to 0
            and 1. For our envs, by default, those of the uniform and the best policy.
        description: Minari's description of the dataset.
        progress: Whether to show a progress bar. By default, on a terminal after a second.

    Returns:
        The dataset. If the call fails, nothing is stored.

    Raises:
        ValidationError: `dataset_id` or a declaration is malformed, or as for `rollout`.
        FileExistsError: `dataset_id` is taken.
        OSError: The disk is full, or a write fails.
    """
    from bisim_gym.io.minari.store import validate_new_id
    from bisim_gym.io.minari.writing import DatasetMetadata, write_dataset

    ranges = {"reward_range": reward_range, "return_range": return_range}
    plan = plan_rollout(
        env, policy, episodes, max_steps, seed, discount=discount, horizon=horizon, **ranges
    )
    validate_new_id(dataset_id)
    if reference_scores is not None:
        reference_scores = validate_reference_scores(reference_scores)
    elif tabular := plan.description.tabular:
        time_limit = plan.time_limit or MAX_UNLIMITED_STEPS
        reference_scores = compute_reference_scores(tabular.mdp, time_limit, REFERENCE_BUDGET)
    spec = create_spec(plan)
    with closing(plan.iterate_chunks()) as chunks:
        first_chunk = next(chunks)
        metadata = DatasetMetadata(
            setting=plan.setting,
            observation_space=get_stored_space(env, plan.description),
            action_space=env.action_space,
            n_episodes=plan.n_episodes,
            min_step_count=plan.min_step_count,
            segment_steps=plan.segment_steps,
            seed=plan.seed,
            algorithm_name="agent" if plan.agent else "policy table",
            env_spec=serialize_spec(spec, plan, first_chunk),
            description=description,
            reference_scores=reference_scores,
        )
        return write_dataset(dataset_id, chain([first_chunk], chunks), metadata, progress=progress)


@expose_keywords()
def load(source: Data, **keywords: Unpack[DataKeywords]) -> Episodes:
    """Read episodes into memory.

    Args:
        source: `Episodes` or a `Log`; a Minari id, dataset or directory; or a table with the
            columns episode, state, action, reward, next_state and terminated, as a path, a
            DataFrame or a dict; see docs/tables.md.

    Returns:
        The episodes, which carry the declarations as `.setting`, and any arrays that the env
        emitted as `.observations`.

    Raises:
        ValidationError: A keyword is unknown or invalid, or does not fit the data.
        DataError: The table or dataset is malformed.
        MemoryError: The episodes do not fit in memory.
    """
    log = open_log(source, keywords, with_observations=True)
    require_memory("These episodes", 32 * log.n_steps, "Pass the id to improve instead.")
    return log.load_episodes()


@expose_keywords(GUARANTEE_DEFAULTS)
def improve(
    data: Data, *, method: Method | Learner = "certified", **keywords: Unpack[ImproveKeywords]
) -> Decision:
    """Return a better policy than the baseline, or the baseline with the reason.

    Declarations that the data carry need not be repeated. Every method accepts `delta` and `zeta`,
    and all but "n-lambda" accept `min_probability`. The other options from `seed` to `prior` belong
    to particular methods, whose own functions, such as `spibb`, give their defaults and references.

    Args:
        data: Anything that `load` reads.
        method: The learner. "certified", "interval", "robust", "n-lambda" and "hcpi" give a
            guarantee; docs/learners.md compares them with the heuristics. Or a function from a
            `Log` and options to a `Decision`, or to an (S, A) policy, which gets no guarantee.

    Returns:
        The decision. With too little data it keeps the baseline.

    Raises:
        ValidationError: A keyword is unknown or invalid, or is no option of `method`.
        MissingDeclarationError: The method needs a discount or a range that was not declared.
        DataError: The table or dataset is malformed.

    >>> import gymnasium as gym
    >>> from bisim_gym import rollout
    >>> env = gym.make("Garnet-v0")
    >>> improve(rollout(env, env.unwrapped.baseline, episodes=100, seed=0)).improved
    True
    """
    data_keywords, options = split_keywords(keywords)
    validate_options(method, options)  # before any data are read
    return learn(open_log(data, data_keywords), method, **options)


@expose_keywords(GUARANTEE_DEFAULTS)
def certify(
    policy: ArrayOrTable,
    data: Data,
    *,
    held_out: bool = False,
    **keywords: Unpack[GuaranteeKeywords],
) -> Decision:
    """Return `policy` with a proven gain over the baseline, or else the baseline.

    Args:
        policy: An (S, A) array over ground states, a `Decision`, or a table as for `load_policy`.
        data: Anything that `load` reads.
        held_out: Declares that `policy` was chosen independently of `data`, for a bound that
            needs many times fewer samples. Never set it for a policy trained on `data`.

    Returns:
        The decision, whose `gain_bound` holds with probability 1 − `delta`.

    Raises:
        ValidationError: A keyword is unknown or invalid, or `policy` does not fit the data.
        MissingDeclarationError: The discount or a range was not declared.
        DataError: A table or dataset is malformed.
    """
    from bisim_gym.spi.certificate.learners import certify_policy

    data_keywords, options = split_keywords(keywords)
    validate_guarantee_options(options)
    log = open_log(data, data_keywords, policy)
    table = resolve_tables({"policy": policy}, log.schema, keywords.get("encoding"))["policy"]
    return certify_policy(log, table, held_out=held_out, **options)


@expose_keywords(get_keyword_defaults(cluster_similar_states))
def learn_abstraction(data: Data, **keywords: Unpack[MergingKeywords]) -> Abstraction:
    """Merge the states that `data` cannot distinguish. Rarely visited states stay unmerged.

    Args:
        data: Anything that `load` reads.

    Returns:
        An abstraction of the ground states. Its gaps are unknown, so it pools evidence for the
        heuristics and never for a guarantee.

    Raises:
        ValidationError: A keyword is unknown or invalid.
        DataError: The table or dataset is malformed.
    """
    data_keywords, options = split_keywords(keywords)
    log = open_log(data, data_keywords)
    merged = cluster_similar_states(log.counts, **options)
    if not log.schema.holds_blocks and (allowed := log.setting.allowed_actions) is not None:
        action_sets = label_action_sets(allowed, log.n_states)
        keys = merged.labels.astype(np.int64) * log.n_states + action_sets
        return Abstraction(np.unique(keys, return_inverse=True)[1])
    return Abstraction(log.lift(merged.labels)) if log.schema.holds_blocks else merged
