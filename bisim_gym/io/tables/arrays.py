"""Declared tables as arrays: policies, abstractions, rewards, masks and start distributions."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym._utils.errors import DataError, ValidationError
from bisim_gym._utils.validation import ROW_SUM_TOLERANCE, validate_distributions
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.io.tables.alignment import validate_alignment
from bisim_gym.io.tables.labels import (
    Kind,
    build_encoder,
    encode_column,
    find_indices,
)
from bisim_gym.io.tables.table import Table

type Encoders = Mapping[Kind, SpaceEncoder]  # one for each axis of an array

MAX_ROUNDING_ERROR = 0.02  # of a distribution's sum, as in 6 × 0.17


def read_arrays(opened: Mapping[str, Any], schema: DatasetSchema) -> dict[str, Any]:
    """Return the declarations `opened`, with each `Table` as an array over `schema`."""
    resolved = dict(opened)
    validate_alignment(resolved, schema)
    if isinstance(table := resolved.get("action_mask"), Table):
        resolved["action_mask"] = _read_action_mask(table, schema)
    for name, table in list(resolved.items()):
        if not isinstance(table, Table):
            continue
        if name == "abstraction":
            resolved |= _read_abstraction(table, schema, resolved.get("block_names"))
        elif name == "rewards":
            resolved[name] = _read_rewards(table, schema, resolved.get("action_mask"))
        elif name == "initial":
            resolved[name] = _read_distributions(table, {"state": schema.ground_states})
        else:
            resolved[name] = _read_policy(table, schema)
    return resolved


def _get_pair_encoders(schema: DatasetSchema) -> Encoders:
    return {"state": schema.ground_states, "action": schema.actions}


def _get_shape(encoders: Encoders) -> list[int]:
    return [encoder.size for encoder in encoders.values()]


def _encode_entries(table: Table, encoders: Encoders) -> tuple[Ints, ...]:
    """Return each row's index on each axis of an array over `encoders`."""
    return tuple(encode_column(kind, encoder, table[kind]) for kind, encoder in encoders.items())


def _read_action_mask(table: Table, schema: DatasetSchema) -> Bools:
    mask = np.zeros(schema.policy_shape, bool)
    mask[_encode_entries(table, _get_pair_encoders(schema))] = True
    return mask


def _read_rewards(table: Table, schema: DatasetSchema, action_mask: Any) -> Floats:
    """A pair that `action_mask` masks needs no row."""
    rewards, defaults = table["reward"].parse_numbers(allow_negative_infinity=True), np.nan
    if np.shape(action_mask) == schema.policy_shape:
        defaults = np.where(action_mask, np.nan, -np.inf).ravel()  # type: ignore[assignment]
    return _build_complete_array(table, rewards, _get_pair_encoders(schema), defaults=defaults)


def _read_policy(table: Table, schema: DatasetSchema) -> Floats:
    if "state" not in table:
        names = schema.actions.names or tuple(map(str, range(schema.actions.size)))
        if (action := find_indices(names, table["action"])[0]) < 0:
            raise ValidationError(
                f"{table.name} is {table['action'].describe_cell(0)}, which is neither the path "
                f"of a table nor one of the log's actions: {reprlib.repr(names)}."
            )
        return np.tile(np.eye(1, len(names), action), (schema.ground_states.size, 1))
    if "probability" in table:
        return _read_distributions(table, _get_pair_encoders(schema))
    actions = encode_column("action", schema.actions, table["action"])
    hint = ", or add a column 'probability'"
    chosen = _build_complete_array(table, actions, {"state": schema.ground_states}, hint)
    return np.asarray(chosen[:, None] == np.arange(schema.actions.size), np.float64)


def _read_abstraction(table: Table, schema: DatasetSchema, names: Any) -> dict[str, Any]:
    blocks = build_encoder("block", [table["block"]], names=names)
    indices = encode_column("block", blocks, table["block"])
    labels = _build_complete_array(table, indices, {"state": schema.ground_states})
    return {"abstraction": Abstraction(labels.astype(np.int64)), "block_names": blocks.names}


def _read_distributions(table: Table, encoders: Encoders) -> Floats:
    """Return the array over `encoders` whose last axis sums to 1. An absent row gives 0."""
    column = table["probability"]
    values = column.parse_numbers(allow_percent=True)
    column.validate_rows((values >= 0) & (values <= 100), "but must be from 0 to 1")
    array = np.zeros(_get_shape(encoders))
    indices = _compute_flat_indices(table, encoders)
    array.flat[indices] = values
    sums = array.sum(axis=-1, keepdims=True)
    scale = 100 if np.median(sums[sums > 0] if sums.any() else 0) > 50 else 1
    column.validate_rows(values <= scale * (1 + ROW_SUM_TOLERANCE), "but must be from 0 to 1")
    row_counts = np.bincount(indices // array.shape[-1], minlength=sums.size).reshape(sums.shape)
    tolerances = np.minimum(row_counts * _find_precision(values / scale) / 2, MAX_ROUNDING_ERROR)
    errors = np.abs(sums / scale - 1)
    if (is_invalid := errors > tolerances + ROW_SUM_TOLERANCE).any():
        index = int(is_invalid.argmax())
        problem = f"sum to {sums.flat[index]:.6g}, but must sum to {scale}."
        if "action" in encoders:
            problem = (
                f"of state {encoders['state'].get_label(index)!r} {problem} Every state needs "
                "rows, even one in which episodes end."
            )
        raise DataError(f"{table.name}: the probabilities {problem}")
    divisors = np.where(errors > ROW_SUM_TOLERANCE, sums, scale)
    return validate_distributions(table.name, array / divisors)


def _find_precision(probabilities: Floats) -> float:
    """Return the unit, at most 0.01, to which all `probabilities` may have been rounded; or 0."""
    for decimals in range(2, 7):
        if np.allclose(probabilities.round(decimals), probabilities, rtol=2e-7, atol=0):
            return 10.0**-decimals
    return 0


def _compute_flat_indices(table: Table, encoders: Encoders, hint: str = "") -> Ints:
    """Return each row's index in a flat array over `encoders`. No two rows may share one."""
    indices = np.ravel_multi_index(_encode_entries(table, encoders), _get_shape(encoders))
    if (is_repeated := np.bincount(indices)[indices] > 1).any():
        first, second = np.flatnonzero(indices == indices[is_repeated.argmax()])[:2]
        describe_row = table["state"].describe_row
        raise DataError(
            f"{describe_row(second)}: {_describe_entry(indices[first], encoders)} is already in "
            f"{describe_row(first)}. Give it once{hint}."
        )
    return indices


def _build_complete_array(
    table: Table,
    values: Floats | Ints,
    encoders: Encoders,
    hint: str = "",
    defaults: Floats | float = np.nan,
) -> Floats:
    """Return the array over `encoders`. An entry whose default is NaN must have one row."""
    shape = _get_shape(encoders)
    array = np.full(math.prod(shape), defaults)
    array[_compute_flat_indices(table, encoders, hint)] = values
    if (is_absent := np.isnan(array)).any():
        raise DataError(
            f"{table.name} has no row for {_describe_entry(int(is_absent.argmax()), encoders)}. "
            "Every state is needed, even one in which episodes end."
        )
    return array.reshape(shape)


def _describe_entry(flat_index: int, encoders: Encoders) -> str:
    indices = np.unravel_index(flat_index, _get_shape(encoders))
    return ", ".join(
        f"{kind} {encoder.get_label(int(index))!r}"
        for (kind, encoder), index in zip(encoders.items(), indices, strict=True)
    )
