"""Our entry in Minari's metadata, and the archive of arrays that goes with it."""

import io
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from bisim_gym._utils.errors import DataError
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.identity import IdRuns, create_stream_ids
from bisim_gym.data.setting import Setting
from bisim_gym.io.minari.layout import METADATA_FILE, StoredDataset
from bisim_gym.io.minari.provenance import Provenance, create_anonymous_ids
from bisim_gym.io.minari.stored_schema import deserialize_schema, serialize_schema

ENTRY_KEY, FORMAT_VERSION, ARRAYS_FILE = "bisim_gym", 2, "bisim_gym.npz"
PROVENANCE_ARRAYS = ("truncated", "raw_values", "starts", "observation_checksums")
ARCHIVE_ERRORS = (OSError, ValueError, EOFError, MemoryError, NotImplementedError, BadZipFile)
# Version 1 stores no sources. `record` could only have measured these.
MEASURED_IN_VERSION_1 = (
    *("baseline", "on_policy", "collection"),
    *("initial", "starts_from_initial", "can_terminate"),
)


def write_entry(
    directory: Path,
    metadata: Mapping[str, Any],
    setting: Setting,
    episode_arrays: Mapping[str, Any],
    observation_checksums: Sequence[int],
    **fields: Any,
) -> dict[str, Any]:
    """Write the arrays of `setting`, and return our entry for `metadata`, with `fields`.

    Saved episodes have `episode_arrays`, and a rollout has none.
    """
    scalars, sources = setting.declarations, dict(setting.sources)
    # An inferred abstraction is the identity on bins, which `emits_blocks` implies.
    abstraction = scalars.pop("abstraction", None)
    if abstraction and (episode_arrays or sources["abstraction"] != "inferred"):
        scalars |= {"labels": abstraction.labels, "gaps": abstraction.gaps}
        if abstraction.action_labels is not None:
            scalars["action_labels"] = abstraction.action_labels
    if episode_arrays:
        scalars |= episode_arrays
        fields["schema"] = serialize_schema(setting)
        fields["is_in_collection_order"] = setting.is_in_collection_order
        fields["has_tabular_propensities"] = setting.has_tabular_propensities
    if observation_checksums:
        scalars["observation_checksums"] = np.array(observation_checksums, np.uint32)
    if scalars.get("horizon") == math.inf:
        scalars["horizon"] = "inf"  # JSON has no infinite number.
    names = [name for name, value in scalars.items() if isinstance(value, np.ndarray)]
    np.savez(directory / ARRAYS_FILE, **{name: scalars.pop(name) for name in names})
    totals = {name: metadata[name] for name in ("total_episodes", "total_steps")}
    entry = {"format_version": FORMAT_VERSION, **fields, **totals}
    entry |= {"setting": scalars, "sources": sources}
    archive = (directory / ARRAYS_FILE).read_bytes()
    return entry | {"metadata_checksum": _compute_metadata_checksum(metadata, entry, archive)}


def read_entry(dataset: StoredDataset) -> Provenance:
    """Return the provenance that `write_entry` stored, less what appended episodes invalidate."""
    entry, declarations = _load_entry(dataset)
    ids = declarations.pop("ids", None)
    columns = {name: declarations.pop(name, None) for name in PROVENANCE_ARRAYS}
    if "gaps" in declarations:
        labels, gaps = declarations.pop("labels"), declarations.pop("gaps")
        declarations["abstraction"] = Abstraction(
            labels, action_labels=declarations.pop("action_labels", None), **gaps
        )
    if declarations.get("horizon") == "inf":
        declarations["horizon"] = math.inf
    sources = entry.get("sources") or {
        name: "measured" if name in MEASURED_IN_VERSION_1 else "declared" for name in declarations
    }
    n_recorded = entry["total_episodes"]
    is_compiled = {"baseline", "initial"} <= declarations.keys() and not dataset.has_emissions
    id_runs: IdRuns = (
        create_stream_ids(entry["seed"], n_recorded, is_compiled=is_compiled)
        if ids is None
        else [ids]
    )
    provenance = Provenance(
        declarations,
        sources,
        entry["emits_blocks"],
        episode_ids=(*id_runs, create_anonymous_ids(dataset, n_recorded)),
        schema=deserialize_schema(entry["schema"]) if entry.get("schema") else None,
        has_propensities=entry.get("has_propensities", False),
        has_tabular_propensities=entry.get("has_tabular_propensities", False),
        is_in_collection_order=entry.get("is_in_collection_order", True),
        **columns,
    )
    if dataset.n_episodes > n_recorded:
        return _account_for_appended_episodes(provenance)
    checksum, file_checksums = tuple(entry["checksum"]), entry.get("file_checksums")
    return replace(provenance, checksum=checksum, file_checksums=file_checksums)


def remove_appended_episodes(dataset: StoredDataset) -> StoredDataset:
    """Return `dataset` with the totals that its entry has."""
    entry = dataset.metadata[ENTRY_KEY]
    return replace(dataset, n_episodes=entry["total_episodes"], n_steps=entry["total_steps"])


def _load_entry(dataset: StoredDataset) -> tuple[dict[str, Any], dict[str, Any]]:
    """Verify and return the entry, and its scalar declarations with the archive's arrays."""
    entry = dict(dataset.metadata[ENTRY_KEY])
    if (version := entry["format_version"]) not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"it has format version {version!r}, and this release reads versions up to "
            f"{FORMAT_VERSION}. Upgrade bisim_gym"
        )
    try:
        archive = (dataset.directory / ARRAYS_FILE).read_bytes()
        with np.load(io.BytesIO(archive)) as arrays:
            declarations: dict[str, Any] = {**entry["setting"], **arrays}
    except ARCHIVE_ERRORS as error:
        raise DataError(f"{ARRAYS_FILE} is missing or corrupt ({error})") from None
    if version > 1 or "metadata_checksum" in entry:
        expected = entry.pop("metadata_checksum")
        if expected != _compute_metadata_checksum(dataset.metadata, entry, archive):
            raise DataError(
                f"its declarations, spaces or {ARRAYS_FILE} have changed since they were recorded "
                "(checksum). Restore them, and pass a keyword such as discount= to override one"
            )
    elif len(entry["checksum"]) != 3:
        raise DataError(f"checksum={entry['checksum']!r} must have 3 entries in format version 1")
    n_episodes, n_steps = entry["total_episodes"], entry["total_steps"]
    added_episodes, added_steps = dataset.n_episodes - n_episodes, dataset.n_steps - n_steps
    if not (added_episodes == added_steps == 0 or 0 < added_episodes <= added_steps):
        raise DataError(
            f"it claims {dataset.n_steps:,} steps in {dataset.n_episodes:,} episodes, but was "
            f"recorded with {n_steps:,} in {n_episodes:,}. Restore {METADATA_FILE}"
        )
    return entry, declarations


def _account_for_appended_episodes(provenance: Provenance) -> Provenance:
    """Return `provenance` without what may not hold for episodes that Minari appended."""
    if provenance.raw_values is not None:
        raise DataError(
            "episodes were appended to a table with bins=, and lack the unbinned values that the "
            "bin test needs. Merge the tables with concatenate_episodes, and save the result"
        )
    if provenance.truncated is not None:
        raise DataError(
            "episodes were appended to unordered transitions, and lack their column truncated. "
            "Merge the tables with concatenate_episodes, and save the result"
        )
    if provenance.sources.get("action_mask") == "inferred":
        provenance = provenance.add_declarations("inferred", action_mask=None)
    if provenance.has_tabular_propensities:  # Unlike logged ones, they show no confounding.
        provenance = replace(provenance, has_propensities=False, has_tabular_propensities=False)
    collection = "selected" if provenance.declarations.get("collection") == "selected" else None
    return provenance.add_declarations(
        "inferred", on_policy=False, collection=collection, starts_from_initial=None
    )


def _compute_metadata_checksum(
    metadata: Mapping[str, Any], entry: Mapping[str, Any], archive: bytes
) -> int:
    fields = [entry, metadata["observation_space"], metadata["action_space"]]
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode(), zlib.crc32(archive))
