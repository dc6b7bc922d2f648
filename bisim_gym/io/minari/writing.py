"""Streaming chunks of episodes into a new dataset."""

import errno
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium.spaces import Box, Space
from minari.serialization import serialize_space
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Ints
from bisim_gym._utils.interrupts import defer_interrupts
from bisim_gym._utils.progress import create_progress_bar
from bisim_gym.data.declarations import merge_declarations
from bisim_gym.data.episodes import CHUNK_STEPS, Episodes
from bisim_gym.data.setting import Setting
from bisim_gym.envs.spaces import get_components, require_encoder
from bisim_gym.io.minari import hdf5
from bisim_gym.io.minari.checksums import (
    EMPTY_CHECKSUM,
    append_observation_checksums,
    extend_checksum,
)
from bisim_gym.io.minari.entry import ENTRY_KEY, write_entry
from bisim_gym.io.minari.flat_columns import FlatWriter
from bisim_gym.io.minari.layout import GROUND_STATES, PROPENSITIES, list_columns, write_metadata
from bisim_gym.io.minari.store import create_dataset_directory

MAX_WRITE_EPISODES = 2048  # between updates of the progress bar
STEP_BYTES, EPISODE_BYTES, RESERVE_BYTES = 24, 1000, 2**21  # for the check of free disk space


@dataclass(frozen=True, kw_only=True)
class DatasetMetadata:
    """Everything that a new dataset stores besides its steps.

    Attributes:
        setting: That of the chunks. A rollout's blocks, if any, are stored as the observations.
        observation_space: The space of the stored observations.
        n_episodes: With `min_step_count`, the expected size, for the check of free disk space.
        segment_steps: The step count after which a long episode continues in the next chunk.
        seed: The seed of the rollout; None for saved episodes.
        env_spec: As JSON.
        reference_scores: Minari's `ref_min_score` and `ref_max_score`.
        episode_arrays: The `ids` of saved episodes, any `truncated` flags, and any `raw_values`
            with their `starts`.
    """

    setting: Setting
    observation_space: Space[Any]
    action_space: Space[Any]
    n_episodes: int
    min_step_count: int
    segment_steps: int = CHUNK_STEPS
    seed: int | None
    algorithm_name: str
    env_spec: str | None = None
    description: str | None = None
    reference_scores: tuple[float, float] | None = None
    episode_arrays: Mapping[str, Any] = field(default_factory=dict)

    @property
    def emits_blocks(self) -> bool:
        """Whether the stored observations are blocks. Saved episodes store their logged states."""
        if self.episode_arrays:
            return self.setting.schema.holds_blocks
        return self.setting.abstraction is not None


def write_dataset(
    dataset_id: str,
    chunks: Iterable[Episodes],
    metadata: DatasetMetadata,
    *,
    progress: bool | None = None,
) -> Any:
    """Store `chunks` atomically under `dataset_id`, and return the `minari.MinariDataset`."""
    with create_dataset_directory(dataset_id) as directory:
        _require_disk_space(directory, metadata.min_step_count, metadata.n_episodes)
        n_steps, checksum, observation_checksums = 0, EMPTY_CHECKSUM, list[int]()
        flat_writer, dtype = FlatWriter(directory), metadata.observation_space.dtype
        bar = create_progress_bar("Recording", metadata.n_episodes, "episodes", enabled=progress)
        with bar, hdf5.create_writer(directory) as writer:
            for chunk in chunks:
                for part in _split_chunk(chunk):
                    _require_disk_space(
                        directory, 2 * part.n_steps, 3 * part.n_episodes, part.observations
                    )
                    columns = _create_columns(part, metadata)
                    with defer_interrupts():
                        writer.append_chunk(part, *columns, metadata.segment_steps)
                    bar.update(writer.n_episodes - bar.n)
                n_steps, checksum = n_steps + chunk.n_steps, extend_checksum(checksum, chunk)
                append_observation_checksums(observation_checksums, chunk, dtype)
                flat_writer.append_chunk(chunk)
        setting = metadata.setting
        if chunk.setting.has_inferred_mask:  # Only the last chunk has that of the whole rollout.
            mask = {"action_mask": chunk.setting.action_mask}
            setting = merge_declarations(setting, mask, "inferred")
        fields = {
            "total_episodes": writer.n_episodes,
            "total_steps": n_steps,
            "dataset_id": dataset_id,
            "dataset_size": round((directory / hdf5.FILE_NAME).stat().st_size / 1e6, 1),
            **_serialize_metadata(metadata),
        }
        fields[ENTRY_KEY] = write_entry(
            directory,
            fields,
            setting,
            metadata.episode_arrays,
            observation_checksums,
            seed=metadata.seed,
            emits_blocks=metadata.emits_blocks,
            has_propensities="propensities" in chunk.arrays,
            checksum=checksum,
            file_checksums=flat_writer.finish_file(),
        )
        write_metadata(directory, fields)
    return minari.load_dataset(dataset_id)


def _serialize_metadata(metadata: DatasetMetadata) -> dict[str, Any]:
    """Return those of Minari's keys that do not depend on the steps."""
    min_score, max_score = metadata.reference_scores or (None, None)
    return {
        "data_format": "hdf5",
        "minari_version": minari.__version__,
        "observation_space": serialize_space(metadata.observation_space),
        "action_space": serialize_space(metadata.action_space),
        "jpeg_encoding": False if isinstance(metadata.observation_space, Box) else None,
        "algorithm_name": metadata.algorithm_name,
        "env_spec": metadata.env_spec,
        "description": metadata.description or None,
        "ref_min_score": min_score,
        "ref_max_score": max_score,
    }


def _split_chunk(chunk: Episodes) -> list[Episodes]:
    """Split into ranges of episodes. A last one that the next chunk may resume is separate."""
    boundaries = {*range(0, chunk.n_episodes, MAX_WRITE_EPISODES), chunk.n_episodes}
    if chunk.lengths[-1] >= CHUNK_STEPS:
        boundaries.add(chunk.n_episodes - 1)
    return [chunk.view_range(first, stop) for first, stop in pairwise(sorted(boundaries))]


def _create_columns(
    chunk: Episodes, metadata: DatasetMetadata
) -> tuple[hdf5.Columns, hdf5.Columns]:
    """Return the columns with an entry per observation, and those with an entry per step."""
    space = metadata.observation_space
    if (arrays := chunk.observations) is not None:
        columns = {"observations": arrays, GROUND_STATES: chunk.path.astype(np.int64)}
    elif metadata.emits_blocks and (labels := metadata.setting.logged_to_block) is not None:
        columns = _decode_columns("observations", space, labels[chunk.path])
        columns[GROUND_STATES] = chunk.path.astype(np.int64)
    else:
        columns = _decode_columns("observations", space, chunk.path)
    if (propensities := chunk.arrays.get("propensities")) is not None:
        columns[PROPENSITIES] = np.insert(propensities, chunk.starts[:-1], np.nan)
    actions = _decode_columns("actions", metadata.action_space, chunk.abstract_actions)
    return columns, actions | {"rewards": chunk.rewards}


def _decode_columns(name: Any, space: Space[Any], indices: Ints) -> hdf5.Columns:
    """Return the members of `space` at `indices`, each component in its space's dtype."""
    encoder = require_encoder(space, name)
    members = encoder.decode_batch(indices)
    arrays = members if isinstance(members, tuple) else (members,)
    columns = zip(list_columns(name, encoder), arrays, get_components(space), strict=True)
    return {path: np.ascontiguousarray(array, part.dtype) for path, array, part in columns}


def _require_disk_space(
    directory: Path, n_steps: int, n_episodes: int, observations: NDArray[Any] | None = None
) -> None:
    n_bytes = STEP_BYTES * n_steps + EPISODE_BYTES * n_episodes + RESERVE_BYTES
    n_bytes += 0 if observations is None else observations.nbytes
    if n_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise OSError(
            errno.ENOSPC,
            f"Not enough disk space ({n_bytes / 1e6:,.0f} MB are needed, and "
            f"{free_bytes / 1e6:,.0f} MB are free)",
        )
