"""Declarations for a log whose states hold the step or the history."""

from dataclasses import replace
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Floats
from bisim_gym._utils.errors import DataError, ValidationError
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.augmented_log import lift_declaration
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.io.tables.alignment import ARRAY_KEYWORDS
from bisim_gym.io.tables.arrays import read_arrays
from bisim_gym.io.tables.columns import Column
from bisim_gym.io.tables.labels import encode_column
from bisim_gym.io.tables.table import Table
from bisim_gym.spi.decision import Decision


def list_augmented_roles(horizon: float | None, history_length: int | None) -> tuple[str, ...]:
    """Return the columns that identify an augmented state, besides those of its observation."""
    return ("step",) * (1 < (horizon or 1) < np.inf) + ("history",) * ((history_length or 1) > 1)


def read_augmented_arrays(
    opened: dict[str, Any], schema: DatasetSchema, roles: tuple[str, ...]
) -> dict[str, Any]:
    """Return `read_arrays` of declarations over observations or over augmented states."""
    augmentation = schema.augmentation
    assert augmentation is not None
    base = augmentation.observations
    if opened.get("n_states") == base.size or tuple(opened.get("state_names", [0])) == base.names:
        opened.pop("state_names", None)  # Both describe the observations, which windows extend.
        opened["n_states"] = augmentation.size if augmentation.history_length == 1 else None
    over_observations, resolved = {}, {}
    for name, value in opened.items():
        if isinstance(value, Decision) and value.inputs.augmentation:
            resolved[name] = _align_decision(name, value, schema)
        elif isinstance(value, Table) and value.get_columns(*roles):
            indexed = replace(schema, ground_states=SpaceEncoder.from_size(augmentation.size))
            resolved |= read_arrays({name: _index_augmented_states(value, schema, roles)}, indexed)
        elif name in ARRAY_KEYWORDS and _count_rows(value) != augmentation.size:
            if _count_rows(value) not in (None, base.size):
                raise ValidationError(
                    f"{name} has {_count_rows(value)} rows, but must have one for each of the "
                    f"{base.size} observations or {augmentation.size} augmented states. Load the "
                    "data with n_states if some observations never occur."
                )
            over_observations[name] = value
        else:
            resolved |= read_arrays({name: value}, schema)
    base_schema = DatasetSchema(base, schema.actions)
    arrays = read_arrays(over_observations, base_schema)
    return resolved | {n: lift_declaration(n, arrays[n], augmentation) for n in over_observations}


def _count_rows(value: Any) -> int | None:
    """Return the length of a declared array, or None for a table."""
    if isinstance(value, Table):
        return None
    return len(np.atleast_1d(value.labels if isinstance(value, Abstraction) else value))


def _index_augmented_states(table: Table, schema: DatasetSchema, roles: tuple[str, ...]) -> Table:
    """Return `table` with each row's augmented state in its column `state`."""
    augmentation = schema.augmentation
    assert augmentation is not None
    if not all(role in table for role in roles):
        raise DataError(f"{table.name} must have both of the columns {roles}, or neither.")
    states = encode_column("state", augmentation.observations, table["state"])
    if "history" in table:
        windows = {
            (augmentation.describe_history(window, schema.actions), window[-1]): index
            for index, window in enumerate(augmentation.windows)
        }
        texts, codes = table["history"].categories
        histories = np.where(table["history"].is_missing, "", np.array(texts, object)[codes])
        states = np.array([windows.get(key, -1) for key in zip(histories, states, strict=True)])
        rule = "a window that the log does not show. Use the saved decision instead of its table"
        table["history"].validate_rows(states >= 0, rule)
    if step_count := augmentation.horizon:
        steps = table["step"].parse_numbers()
        rule = f"but must be an integer from 0 to {step_count - 1}"
        table["step"].validate_rows(np.isin(steps, np.arange(step_count)), rule)
        states = states + steps.astype(np.int64) * augmentation.window_count
    column = Column(table["state"].header, states, table["state"].describe_row)
    return table.replace_columns({"state": column})


def _align_decision(name: str, decision: Decision, schema: DatasetSchema) -> Floats:
    """Return the policy of an augmented `decision` over the states of another augmented log."""
    own, other, policy = decision.inputs.augmentation, schema.augmentation, np.asarray(decision)
    assert own is not None
    expected = (own.horizon, own.history_length, own.observations.size, own.observations.names)
    if (
        other is None
        or expected
        != (other.horizon, other.history_length, other.observations.size, other.observations.names)
        or tuple(decision.action_names or ()) != (schema.actions.names or ())
    ):
        raise ValidationError(
            f"{name} was learned with horizon={own.horizon}, history_length={own.history_length} "
            f"and {own.observations.size:,} observations. Load these data with the same values, "
            f"and with its action_names and the names of {name}.inputs.augmentation.observations."
        )
    steps = range(other.horizon or 1)
    rows = [decision.inputs.find_row(window, step) for step in steps for window in other.windows]
    return decision.inputs.extend_policy(policy)[rows]
