"""The concatenation of several logs, with the assumptions that still hold; see docs/merging.md."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Floats, Ints, compute_group_extremes, compute_row_starts
from bisim_gym._utils.errors import ValidationError
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.identity import find_overlaps, inspect_sources
from bisim_gym.data.intersection import describe_task_conflict, intersect_declarations, is_unanimous
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.data.setting import Setting

PROPENSITY_TOLERANCE = 1e-6


def merge_episodes(parts: Sequence[Episodes], behavior_tables: Sequence[Floats | None]) -> Episodes:
    """Concatenate `parts`, given each one's behavior policy over logged states, where known."""
    schema = _merge_schemas(parts)
    parts = [_convert_indices(part, schema) for part in parts]
    settings = [part.setting for part in parts]
    declarations, sources = intersect_declarations(settings)
    if schema.holds_blocks and "abstraction" not in declarations:
        raise ValidationError("parts were observed through different abstractions. Use one.")
    if "abstraction" not in declarations:
        schema = replace(schema, blocks=None)
    if any(setting.finite_horizon for setting in settings) and "horizon" not in declarations:
        raise ValidationError("parts have different values of horizon. Load them with one.")
    if conflict := describe_task_conflict(settings):
        raise ValidationError(f"parts {conflict}.")

    is_one_policy = _has_one_policy(parts)
    propensities = _collect_propensities(parts, behavior_tables, is_one_policy=is_one_policy)
    arrays = _concatenate_columns(parts, propensities)

    part_indices = np.repeat(np.arange(len(parts)), [part.n_episodes for part in parts])
    has_gaps, is_reordered = inspect_sources(arrays["ids"], part_indices)
    collection = _merge_collections(settings, declarations.get("collection"), is_reordered)
    inferred: dict[str, Any] = {"collection": "selected" if has_gaps else collection}
    if not is_one_policy:
        inferred["on_policy"] = False
    inferred = {name: value for name, value in inferred.items() if declarations.get(name) != value}
    declarations = {n: value for n, value in (declarations | inferred).items() if value is not None}
    setting = Setting(
        schema,
        **declarations,
        sources={name: "inferred" if name in inferred else sources[name] for name in declarations},
        is_in_collection_order=not is_reordered and not any(s.may_be_sorted for s in settings),
        has_tabular_propensities=propensities is not None
        and schema.is_ordered
        and all(
            table is not None or setting.has_tabular_propensities
            for table, setting in zip(behavior_tables, settings, strict=True)
        ),
    )
    return Episodes(setting, compute_row_starts(np.concatenate([p.lengths for p in parts])), arrays)


def _merge_schemas(parts: Sequence[Episodes]) -> DatasetSchema:
    """Spaces that were read from tables become their union, unless an array is over them."""
    first, *others = schemas = [part.schema for part in parts]
    for field in ("is_ordered", "holds_blocks", "augmentation"):
        if any(getattr(schema, field) != getattr(first, field) for schema in others):
            raise ValidationError(
                f"parts differ in schema.{field}. Load them alike, and give horizon= or "
                "history_length= after concatenating."
            )
    if any(schema.layout.for_policies != first.layout.for_policies for schema in others):
        raise ValidationError("parts have different columns= or bins=. Load them alike.")
    has_arrays = first.augmentation is not None or any(
        isinstance(value, np.ndarray | Abstraction)
        for part in parts
        for value in part.setting.declarations.values()
    )
    return replace(
        first,
        ground_states=_merge_encoders("state", [s.ground_states for s in schemas], has_arrays),
        actions=_merge_encoders("action", [s.actions for s in schemas], has_arrays),
    )


def _merge_encoders(kind: str, encoders: Sequence[SpaceEncoder], has_arrays: bool) -> SpaceEncoder:
    first = encoders[0]
    if len({(each.shape, each.offsets, each.container, each.names) for each in encoders}) == 1:
        return replace(
            first,
            is_closed=all(each.is_closed for each in encoders),
            has_declared_order=all(each.has_declared_order for each in encoders),
        )
    if not has_arrays and not any(each.is_closed for each in encoders):
        if all(each.names for each in encoders):
            names = tuple(sorted({name for each in encoders for name in each.names or ()}))
            return replace(first, shape=(len(names),), names=names, has_declared_order=False)
        if all(each.is_identity and not each.names for each in encoders):
            return max(encoders, key=lambda each: each.size)
    raise ValidationError(
        f"parts have different {kind} spaces, of sizes {[each.size for each in encoders]}. Load "
        f"them all with the same n_{kind}s= or {kind}_names=."
    )


def _convert_indices(part: Episodes, schema: DatasetSchema) -> Episodes:
    """Return `part` with its ids, and with the indices of `schema`."""
    arrays = {**part.arrays, "ids": part.episode_ids}
    spaces = {
        "path": (part.schema.ground_states, schema.ground_states),
        "actions": (part.schema.actions, schema.actions),
    }
    for column, (old, new) in spaces.items():
        if old.names and new.names and old.names != new.names:
            indices = {name: index for index, name in enumerate(new.names)}
            arrays[column] = np.array([indices[name] for name in old.names])[arrays[column]]
    converted = replace(part.schema, ground_states=schema.ground_states, actions=schema.actions)
    return Episodes(replace(part.setting, schema=converted), part.starts, arrays)


def _concatenate_columns(
    parts: Sequence[Episodes], propensities: Floats | None
) -> dict[str, NDArray[Any]]:
    """Return the columns that all `parts` have, with `seeds`, `truncated` and `propensities`."""
    arrays = {}
    for name in (name for name in parts[0].arrays if all(name in part.arrays for part in parts)):
        if len(shapes := {part.arrays[name].shape[1:] for part in parts}) > 1:
            raise ValidationError(f"parts have {name} of the shapes {sorted(shapes)}. Use one.")
        arrays[name] = np.concatenate([part.arrays[name] for part in parts])
    if propensities is not None:
        arrays["propensities"] = propensities
    if any("truncated" in part.arrays for part in parts):
        flags = [part.arrays.get("truncated", np.zeros(part.n_episodes, bool)) for part in parts]
        arrays["truncated"] = np.concatenate(flags)
    return arrays | {"seeds": _merge_seeds(parts)}


def _has_one_policy(parts: Sequence[Episodes]) -> bool:
    """Return False if the declarations or the propensities show several behavior policies."""
    if not all(part.setting.is_on_policy for part in parts):
        return False
    if not is_unanimous([part.setting.baseline for part in parts]):
        return False
    highest_low, lowest_high = np.array(-np.inf), np.array(np.inf)
    for part in parts:
        if (logged := part.arrays.get("propensities")) is not None:
            pairs = part.states.astype(np.int64) * part.n_actions + part.actions
            low, high = compute_group_extremes(pairs, logged, part.n_states * part.n_actions)
            highest_low = np.maximum(highest_low, np.where(low <= high, low, -np.inf))
            lowest_high = np.minimum(lowest_high, np.where(low <= high, high, np.inf))
    return not (highest_low > lowest_high + PROPENSITY_TOLERANCE).any()


def _collect_propensities(
    parts: Sequence[Episodes], tables: Sequence[Floats | None], *, is_one_policy: bool
) -> Floats | None:
    """Return every step's propensity; None if some are unknown, or the baseline gives them all."""
    if is_one_policy and not any("propensities" in part.arrays for part in parts):
        return None
    columns, unknown = [], []
    for index, (part, table) in enumerate(zip(parts, tables, strict=True)):
        if "propensities" in part.arrays:
            columns.append(part.arrays["propensities"])
        elif table is not None:
            columns.append(table[part.states, part.actions])
        else:
            unknown.append(index)
    if not unknown:
        return np.concatenate(columns)
    for index, (part, table) in enumerate(zip(parts, tables, strict=True)):
        is_tabular = table is not None or part.setting.has_tabular_propensities
        if "propensities" in part.arrays and not is_tabular:
            raise ValidationError(
                f"parts[{index}] has logged propensities, and parts[{unknown[0]}] has none. "
                "Dropping them could hide confounding. Give that part its baseline= with "
                "on_policy=True, or load the other with columns={'propensity': None}."
            )
    return None


def _merge_seeds(parts: Sequence[Episodes]) -> Ints:
    """Return the column `seeds`, in which copies of one episode have equal entries."""
    seeds = np.concatenate([part.stream_ids for part in parts])
    hashes = np.concatenate([part.content_hashes for part in parts])
    part_starts = compute_row_starts(np.array([part.n_episodes for part in parts]))
    for first, other, length in find_overlaps(hashes, part_starts):
        seeds[first : first + length] = seeds[other : other + length]
    return seeds


def _merge_collections(settings: Sequence[Setting], common: str | None, is_reordered: bool) -> Any:
    """Return `collection`. None admits both time order and independence, and tests for drift."""
    if common in ("selected", "independent"):
        return common
    collections = {setting.collection for setting in settings}
    is_out_of_order = is_reordered or any(
        setting.collection == "independent" and setting.may_be_sorted for setting in settings
    )
    if is_out_of_order and "sequential" in collections:
        return "selected"
    return "selected" if is_reordered and None in collections else common
