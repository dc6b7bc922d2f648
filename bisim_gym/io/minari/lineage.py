"""The provenance of any dataset, following `minari.combine_datasets` back to the parents.

That function keeps the steps and the parents' ids. It drops our declarations, and does not record
whether it was given whole parents or filtered views of them.
"""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from bisim_gym._utils.errors import DataError
from bisim_gym.data.intersection import describe_task_conflict, intersect_declarations, is_unanimous
from bisim_gym.io.minari.entry import ARRAYS_FILE, ENTRY_KEY, read_entry
from bisim_gym.io.minari.inference import add_block_evidence, infer_provenance
from bisim_gym.io.minari.layout import DATA_DIRECTORY, StoredDataset
from bisim_gym.io.minari.provenance import Provenance
from bisim_gym.io.minari.segments import batch_segments
from bisim_gym.io.minari.store import DATASET_ID, convert_read_errors

# Without them, a selection would stand for another task, or claim that there is no confounding.
KEPT_IN_SELECTIONS = ("rewards", "relabel_rewards", "initial", "action_mask", "max_odds_ratio")


class UnsupportedCombinationError(DataError):
    """Unlike an unreadable parent, this makes every descendant unreadable too."""


def resolve_provenance(dataset: StoredDataset, descendants: tuple[Path, ...] = ()) -> Provenance:
    """Return the provenance of `dataset`, an ancestor of those in the directories `descendants`."""
    if "combined_datasets" in dataset.metadata:
        return _resolve_combination(dataset, (*descendants, dataset.directory))
    if ENTRY_KEY in dataset.metadata:
        provenance = add_block_evidence(read_entry(dataset), dataset)
    elif (dataset.directory / ARRAYS_FILE).exists():
        raise DataError(f"it has {ARRAYS_FILE}, but its metadata lack the key {ENTRY_KEY!r}")
    else:
        provenance = infer_provenance(dataset)
    name = dataset.metadata.get("algorithm_name")
    return replace(provenance, policy_names=frozenset([str(name)] if name else []))


def _resolve_combination(dataset: StoredDataset, descendants: tuple[Path, ...]) -> Provenance:
    parent_ids = dataset.metadata["combined_datasets"]
    opened = [_open_parent(dataset, parent_id, descendants) for parent_id in parent_ids]
    parents = [provenance for _, provenance in filter(None, opened)]
    _require_compatible_parents(parents)
    if all(opened) and _is_concatenation(dataset, [parent for parent, _ in filter(None, opened)]):
        provenance = _intersect_provenances(parents)
    else:
        provenance = _resolve_selection(dataset, parents)
    provenance = replace(
        provenance,
        emits_blocks=any(each.emits_blocks for each in (provenance, *parents)),
        is_binned=any(each.is_binned for each in (provenance, *parents)),
        policy_names=frozenset().union(*(parent.policy_names for parent in parents)),
    )
    tables = [p.declarations["baseline"] for p in parents if "baseline" in p.declarations]
    if (
        len(provenance.policy_names) > 1
        or any(parent.declarations.get("on_policy") is False for parent in parents)
        or not is_unanimous(tables)
    ):
        return provenance.add_declarations("inferred", on_policy=False)
    return provenance


def _resolve_selection(dataset: StoredDataset, parents: Sequence[Provenance]) -> Provenance:
    """Return the provenance of a combination that may hold views of `parents`."""
    common, sources = intersect_declarations(parents)
    kept = {n: common[n] for n in KEPT_IN_SELECTIONS if n in common and sources[n] == "declared"}
    if "initial" in kept:
        kept["starts_from_initial"] = None
    provenance = infer_provenance(dataset).add_declarations("declared", **kept)
    provenance = provenance.add_declarations("inferred", collection="selected")
    return replace(provenance, is_in_collection_order=False)


def _open_parent(
    child: StoredDataset, parent_id: str, descendants: tuple[Path, ...]
) -> tuple[StoredDataset, Provenance] | None:
    """Return the parent in the child's Minari root; None if it is missing or unreadable."""
    try:
        with convert_read_errors(child.directory):
            root = child.directory.parents[1 + child.metadata["dataset_id"].count("/")]
            directory = root / parent_id / DATA_DIRECTORY
            if not DATASET_ID.fullmatch(parent_id) or directory in descendants:
                return None
            parent = StoredDataset.open(directory)
            return parent, resolve_provenance(parent, descendants)
    except DataError as error:
        if isinstance(error.__cause__, UnsupportedCombinationError):
            raise error.__cause__ from None
        return None


def _is_concatenation(dataset: StoredDataset, parents: Sequence[StoredDataset]) -> bool:
    """Return whether `dataset` holds exactly the parents' steps. Equal totals do not prove it."""
    if dataset.n_steps != sum(parent.n_steps for parent in parents):
        return False
    expected = _hash_steps([dataset])
    try:
        with convert_read_errors(dataset.directory):
            return _hash_steps(parents) == expected
    except DataError:
        return False


def _hash_steps(datasets: Sequence[StoredDataset]) -> dict[int, int]:
    """Return a CRC-32 of each column, whatever the storage format and the dtypes."""
    checksums: dict[int, int] = {}
    for dataset in datasets:
        state_columns = dataset.observation_columns
        segments = dataset.iterate_segments(range(dataset.n_episodes), state_columns)
        for segment in chain.from_iterable(batch_segments(segments)):
            for position, array in enumerate(segment.arrays):
                overlap = int(segment.first_step > 0 and position < len(state_columns))
                values = np.ascontiguousarray(array[overlap:], np.float64)
                checksums[position] = zlib.crc32(values.data, checksums.get(position, 0))
    return checksums


def _intersect_provenances(parents: Sequence[Provenance]) -> Provenance:
    """Return what holds for the concatenation of `parents`."""
    common, sources = intersect_declarations(parents)
    if "abstraction" not in common and any("abstraction" in p.declarations for p in parents):
        # The ground states are lost, and so are the arrays over them.
        common = {n: value for n, value in common.items() if not isinstance(value, np.ndarray)}
    return Provenance(
        common,
        sources,
        ground_states=parents[0].ground_states,
        episode_ids=tuple(ids for parent in parents for ids in parent.episode_ids),
        is_in_collection_order=all(parent.is_in_collection_order for parent in parents),
    )


def _require_compatible_parents(parents: Sequence[Provenance]) -> None:
    """Minari neither aligns names, nor keeps what `save_dataset` stores beside its columns."""
    if any(p.schema or (p.has_propensities and not p.has_tabular_propensities) for p in parents):
        raise UnsupportedCombinationError(
            "it combines saved episodes that have their own schema or logged propensities, which "
            "minari.combine_datasets does not preserve. Pass the parents to concatenate_episodes"
        )
    if conflict := describe_task_conflict(parents):
        raise UnsupportedCombinationError(f"it combines datasets that {conflict}")
