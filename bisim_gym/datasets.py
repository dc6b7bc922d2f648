"""The calls that merge logs and store them; see docs/merging.md."""

from collections.abc import Iterable, Mapping
from typing import Unpack

from bisim_gym._utils.arrays import Floats
from bisim_gym._utils.errors import DataError, ValidationError
from bisim_gym._utils.keywords import expose_keywords
from bisim_gym.api import MinariDataset, load
from bisim_gym.data.concatenation import merge_episodes
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.log import Log
from bisim_gym.data.setting import Range
from bisim_gym.io.keywords import Data, DataKeywords
from bisim_gym.mdp.reference_scores import validate_reference_scores
from bisim_gym.ope.assumptions.results import run_assumption_tests
from bisim_gym.ope.behavior import get_behavior_table

BASELINE_TESTS = ("baseline", "baseline_drift", "baseline_memory", "bins")


@expose_keywords()
def concatenate_episodes(parts: Iterable[Data], **keywords: Unpack[DataKeywords]) -> Episodes:
    """Merge logs of one system, keeping exactly the assumptions that still hold.

    Parts that different policies collected keep their propensities, and need `baseline=` for a
    guarantee. Episodes that occur twice, or share a seed, withhold every guarantee.

    Args:
        parts: Anything that `load` reads, each with the given keywords. If one part's policy was
            learned from another part, give them in that order.

    Returns:
        The episodes of all parts, in order.

    Raises:
        ValidationError: `parts` is empty or a single log, the parts differ in their spaces,
            horizons, `initial` or relabeled `rewards`, or only some have logged propensities.
        DataError: A part is malformed, or contradicts the baseline declared to have collected it.

    >>> import gymnasium as gym
    >>> from bisim_gym import rollout
    >>> env = gym.make("Garnet-v0")
    >>> parts = [rollout(env, env.unwrapped.baseline, episodes=2, seed=seed) for seed in (0, 1)]
    >>> concatenate_episodes(parts)
    <Episodes 800 steps in 4 episodes, 30 states, 3 actions>
    """
    if isinstance(parts, str | Mapping) or not isinstance(parts, Iterable) or _is_table(parts):
        raise ValidationError(f"parts must be a list of logs, not one {type(parts).__name__}.")
    if not (loaded := [load(part, **keywords) for part in parts]):
        raise ValidationError("parts is empty. Give at least one log.")
    merged = merge_episodes(loaded, [get_behavior_table(part.setting) for part in loaded])
    if not merged.setting.is_on_policy:
        for index, part in enumerate(loaded):
            _validate_behavior_table(index, part, get_behavior_table(part.setting))
    return merged


@expose_keywords()
def save_dataset(
    episodes: Data,
    dataset_id: str,
    *,
    reference_scores: Range | None = None,
    description: str | None = None,
    progress: bool | None = None,
    **keywords: Unpack[DataKeywords],
) -> MinariDataset:
    """Store episodes as a new Minari dataset, with their names, propensities and declarations.

    Args:
        episodes: Anything that `load` reads.
        dataset_id: `[namespace/]name-vN`, not yet taken.
        reference_scores: The undiscounted returns that `minari.get_normalized_score` maps to 0
            and 1.
        description: Minari's description of the dataset.
        progress: Whether to show a progress bar. By default, on a terminal after a second.

    Returns:
        The dataset. If the call fails, nothing is stored.

    Raises:
        ValidationError: `dataset_id`, `reference_scores` or a keyword is malformed.
        DataError: The table or dataset is malformed.
        FileExistsError: `dataset_id` is taken.
        OSError: The disk is full, or a write fails.
    """
    from bisim_gym.io.minari.saving import write_episodes
    from bisim_gym.io.minari.store import validate_new_id

    validate_new_id(dataset_id)
    if reference_scores is not None:
        reference_scores = validate_reference_scores(reference_scores)
    return write_episodes(
        load(episodes, **keywords),
        dataset_id,
        reference_scores=reference_scores,
        description=description,
        progress=progress,
    )


def _is_table(parts: object) -> bool:
    return hasattr(parts, "columns") or hasattr(type(parts), "storage")


def _validate_behavior_table(index: int, part: Episodes, table: Floats | None) -> None:
    """The merged log has no baseline to test, so a declared one is tested on its own part."""
    if table is None or part.setting.sources.get("baseline") == "measured":
        return
    log = Log.from_episodes(part)
    if part.setting.discount is None:  # Only the tests of outcomes use it.
        log = log.add_declarations(discount=0.0)
    for name in BASELINE_TESTS:
        if failure := run_assumption_tests(log).get_failure(name):
            raise DataError(f"parts[{index}]: {failure.message}")
