"""Any Minari dataset with discrete observations and actions, as a log. No stored code is run."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Ints
from bisim_gym._utils.errors import DataError
from bisim_gym.data.declarations import merge_declarations
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.identity import slice_ids
from bisim_gym.data.log import Log
from bisim_gym.data.masks import ActionMaskObserver
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.data.setting import VALIDATORS, Setting
from bisim_gym.io.minari.chunks import ChunkReader
from bisim_gym.io.minari.emissions import attach_observations
from bisim_gym.io.minari.entry import ENTRY_KEY, remove_appended_episodes
from bisim_gym.io.minari.layout import (
    ACTION_MASKS,
    DATA_DIRECTORY,
    GROUND_STATES,
    METADATA_FILE,
    StoredDataset,
)
from bisim_gym.io.minari.lineage import resolve_provenance
from bisim_gym.io.minari.provenance import Provenance
from bisim_gym.io.minari.segments import assemble_arrays
from bisim_gym.io.minari.store import convert_read_errors, get_dataset_directory


def open_dataset(source: Any, *, with_observations: bool = False) -> Log:
    """Return the log of a dataset id, a dataset's directory, or a `minari.MinariDataset`."""
    selection = None
    if hasattr(source, "storage"):
        directory, selection = Path(source.storage.data_path), np.asarray(source.episode_indices)
    elif not ((directory := Path(source) / DATA_DIRECTORY) / METADATA_FILE).is_file():
        directory = get_dataset_directory(str(source)) / DATA_DIRECTORY
    if not directory.is_dir():
        raise FileNotFoundError(
            f"There is no dataset {source!r} at {directory.parent}. Check the id, and the "
            "environment variable MINARI_DATASETS_PATH."
        )
    with convert_read_errors(directory):
        dataset = StoredDataset.open(directory)
        reader = _create_reader(dataset, selection)
    indices, provenance = reader.indices, reader.provenance
    if ENTRY_KEY in dataset.metadata and not (reader.is_complete and provenance.is_ours):
        _verify_recorded_steps(dataset)
    n_steps = dataset.n_steps if reader.is_complete else _count_steps(reader)
    log = Log(reader.iterate_chunks, n_steps, len(indices), reader.setting)
    if with_observations and dataset.has_emissions:
        return attach_observations(log, dataset, indices, provenance.observation_checksums)
    return log


def _verify_recorded_steps(dataset: StoredDataset) -> None:
    """Read exactly the episodes that the checksum covers, which raises an error if it differs."""
    with convert_read_errors(dataset.directory):
        reader = _create_reader(remove_appended_episodes(dataset), None)
    _count_steps(reader)


def _count_steps(reader: ChunkReader) -> int:
    return sum(chunk.n_steps for chunk in reader.iterate_chunks())


def _create_reader(dataset: StoredDataset, selection: Ints | None) -> ChunkReader:
    provenance = resolve_provenance(dataset)
    indices: Sequence[int] = range(dataset.n_episodes)
    if selection is not None and not np.array_equal(selection, np.arange(dataset.n_episodes)):
        if not (indices := selection.tolist()):
            raise DataError("no episode is selected")
        if not 0 <= min(indices) <= max(indices) < dataset.n_episodes:
            raise DataError(f"episode_indices must lie from 0 to {dataset.n_episodes - 1:,}")
        provenance = provenance.add_declarations("inferred", collection="selected")
        provenance = replace(provenance, is_in_collection_order=False)
    is_ours, is_complete = provenance.is_ours, isinstance(indices, range)
    setting = _resolve_setting(dataset, provenance, indices[:1] if is_ours else indices)
    is_saved = any(isinstance(run, np.ndarray) for run in provenance.episode_ids)
    has_seeds = not is_ours or is_saved or (not is_complete and len(set(indices)) < len(indices))
    seeds = _derive_seeds(provenance, indices) if has_seeds else None
    reader = ChunkReader(dataset, indices, setting, provenance, seeds)
    if not is_ours and dataset.has_column(ACTION_MASKS, indices):
        return replace(reader, setting=_infer_action_mask(reader))
    return reader


def _resolve_setting(
    dataset: StoredDataset, provenance: Provenance, indices: Sequence[int]
) -> Setting:
    """The log holds ground states if each episode in `indices` stores them beside its blocks."""
    observations, abstraction = dataset.observations, provenance.declarations.get("abstraction")
    schema = DatasetSchema(observations, dataset.actions, holds_blocks=provenance.emits_blocks)
    if abstraction and not provenance.schema:
        states = provenance.ground_states or SpaceEncoder.from_size(abstraction.n_states)
        if (abstraction.n_states, abstraction.n_blocks) != (states.size, observations.size):
            raise DataError(f"its spaces do not match its abstraction, {abstraction}")
        holds_blocks = provenance.is_binned or not dataset.has_column(GROUND_STATES, indices)
        schema = DatasetSchema(states, dataset.actions, observations, holds_blocks)
    if provenance.schema:  # The declarations were merged before the episodes were saved.
        declarations = {n: VALIDATORS[n](n, value) for n, value in provenance.declarations.items()}
        setting = Setting(provenance.schema, **declarations)
    else:
        setting = Setting(schema, abstraction=abstraction)
        setting = merge_declarations(setting, provenance.declarations)
    sources = {name: provenance.sources.get(name, "inferred") for name in setting.declarations}
    return replace(
        setting,
        sources=sources,
        is_in_collection_order=provenance.is_in_collection_order,
        has_tabular_propensities=provenance.has_tabular_propensities,
    )


def _infer_action_mask(reader: ChunkReader) -> Setting:
    """Return the reader's setting, with the mask in the infos unless that is advisory."""
    observer, dataset = ActionMaskObserver(reader.setting), reader.dataset
    columns, encoder = reader.get_state_columns()
    segments = dataset.iterate_segments(reader.indices, [ACTION_MASKS, *columns])
    with closing(segments):  # type: ignore[type-var]
        for segment in segments:
            masks, *arrays = segment.arrays
            if len(masks) != len(arrays[0]):  # It is unknown to which states they belong.
                observer.is_active = False
            if not observer.is_active:
                break
            steps = [segment._replace(arrays=arrays)]
            values = assemble_arrays(steps, encoder, len(columns), dataset.actions)[1]
            observer.add_steps(values["path"][:-1], values["actions"], np.asarray(masks)[:-1])
    return observer.build_setting()


def _derive_seeds(provenance: Provenance, indices: Sequence[int]) -> Ints:
    """Return a substitute for each episode's reset seed, equal for copies; −1 if there is none."""
    ids = slice_ids(provenance.episode_ids)
    ids = ids if isinstance(indices, range) else ids[indices]
    _, inverse, counts = np.unique(ids, return_inverse=True, return_counts=True)
    return np.where(ids >= 0, ids, np.where(counts[inverse] > 1, ~ids, -1))
