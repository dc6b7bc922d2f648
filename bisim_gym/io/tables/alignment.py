"""Checks that arrays are matched to a log's labels only in an order that the user declared."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import validate_finite_array
from bisim_gym.abstraction.partition import Abstraction, as_abstraction
from bisim_gym.data.augmented_log import STATE_ARRAYS
from bisim_gym.data.declarations import split_masked_rewards
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.io.tables.labels import Kind
from bisim_gym.io.tables.table import Table
from bisim_gym.io.tables.text import normalize_number
from bisim_gym.spi.decision import Decision

ARRAY_KEYWORDS = ("policy", *STATE_ARRAYS)
AXES: tuple[Kind, Kind] = ("state", "action")


def get_array_size(declarations: Mapping[str, Any], axis: int) -> int:
    """Return the greatest length on `axis` of the declared arrays that carry no names, or 0."""
    arrays = _collect_unnamed_arrays(declarations, axis).values()
    return max((array.shape[axis] for array in arrays), default=0)


def validate_alignment(declarations: Mapping[str, Any], schema: DatasetSchema) -> None:
    """Reject an array whose entries might belong to other labels than those of `schema`."""
    for axis, encoder in enumerate((schema.ground_states, schema.actions)):
        kind, keyword = AXES[axis], f"{AXES[axis]}_names"
        for name, value in declarations.items():
            names = getattr(value, keyword) if isinstance(value, Decision) else None
            if names is not None and not _names_match(tuple(map(str, names)), encoder.names):
                raise ValidationError(
                    f"These data were loaded with other {keyword} than {name} has, or in another "
                    f"order. Load them again with {keyword}={name}.{keyword}."
                )
        if encoder.has_declared_order or declarations.get(keyword) is not None:
            continue
        for name, array in _collect_unnamed_arrays(declarations, axis).items():
            value = declarations.get(name)
            if isinstance(value, Abstraction) and all(g is None for g in value.gaps.values()):
                continue  # A learned abstraction, on which no guarantee rests.
            if np.diff(array, axis=axis).any():
                is_numeric = all(map(normalize_number, encoder.names or ()))
                raise ValidationError(
                    f"The log's {kind}s are labels, and {name} does not say which entry is whose. "
                    f"Pass {keyword} in its order, or give {name} as a table."
                    + f" If they are indices, load the log with n_{kind}s."
                    * is_numeric
                )


def _names_match(names: tuple[str, ...], log_names: tuple[str, ...] | None) -> bool:
    """A log of indices matches any names, unless those are other numbers."""
    if log_names is not None:
        return names == log_names
    return not all(map(normalize_number, names)) or names == tuple(map(str, range(len(names))))


def _collect_unnamed_arrays(declarations: Mapping[str, Any], axis: int) -> dict[str, Any]:
    """Return the declared arrays that have `axis`, and no names for it."""
    arrays: dict[str, Any] = {}
    for name in ARRAY_KEYWORDS:
        value = declarations.get(name)
        has_names = isinstance(value, Decision) and getattr(value, f"{AXES[axis]}_names")
        if value is None or isinstance(value, Table) or has_names:
            continue
        if name == "rewards":
            value, mask = split_masked_rewards(value)
            arrays |= {} if mask is None else {"the mask in rewards": mask}
        array = None
        if name == "abstraction":
            blocks = as_abstraction(value)
            array = blocks.labels
            arrays |= (
                {} if blocks.action_labels is None else {"action_labels": blocks.action_labels}
            )
        arrays[name] = validate_finite_array(name, value) if array is None else array
    return {name: array for name, array in arrays.items() if array.ndim > axis}
