"""A decision's actions for new rows of raw data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bisim_gym._utils.arrays import Ints
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import import_optional
from bisim_gym.data.augmentation import find_windows
from bisim_gym.io.exports import decode_columns, require_policy
from bisim_gym.io.keywords import TableLike
from bisim_gym.io.tables import ordering
from bisim_gym.io.tables.columns import Column, import_arrow
from bisim_gym.io.tables.composite import combine_columns
from bisim_gym.io.tables.labels import find_indices
from bisim_gym.io.tables.panels import parse_steps
from bisim_gym.io.tables.table import ColumnMapping, Table, list_headers, open_table
from bisim_gym.io.tables.text import normalize_number
from bisim_gym.spi.decision import Decision
from bisim_gym.spi.inputs import mark_fallback_rows

if TYPE_CHECKING:
    import pandas as pd

type PandasFrame = pd.DataFrame  # Evaluated lazily, since pandas is optional.


def apply_policy(
    decision: Decision,
    rows: TableLike,
    *,
    columns: ColumnMapping | None = None,
    keep: Sequence[str] = (),
    seed: int | None = None,
    encoding: str | None = None,
) -> PandasFrame:
    """Draw an action for each row of new data, which is binned and combined as the log was.

    Args:
        decision: The result of a learner or of `load_decision`.
        rows: A table with the log's state columns. Under a `horizon` above 1 or a
            `history_length`, it holds each episode so far, with the column episode. A history also
            needs the action columns, which may be empty in an episode's last row.
        columns: Maps state, action, episode or step to other headers than the log had.
        keep: Headers of `rows` to copy to the result, such as an identifier.
        seed: Seeds the draws from a stochastic policy. By default, random.
        encoding: The encoding of a text file. The default is UTF-8.

    Returns:
        One row for each of `rows`, in order: the columns of `keep`, the log's action columns,
        `propensity`, and `fallback`, which is true where the log had no data on the state.

    Raises:
        ValidationError: `decision` has no policy, or `columns` does not fit it.
        DataError: `rows` is malformed, lacks a column, or has an episode beyond the horizon.
    """
    policy, inputs = require_policy(decision), decision.inputs
    table = _open_rows(decision, rows, columns or {}, encoding)
    indices = _find_policy_rows(decision, table)
    probabilities = inputs.extend_policy(policy)
    cumulative = probabilities.cumsum(axis=1)
    draws = np.random.default_rng(seed).random(len(indices)) * cumulative[indices, -1]
    actions = (cumulative[indices] <= draws[:, None]).sum(axis=1)
    names = decode_columns(inputs.layout.action, decision.action_names, np.arange(policy.shape[1]))
    result = {header: _restore_numbers(cells).take(actions) for header, cells in names.items()} | {
        "propensity": probabilities[indices, actions],
        "fallback": mark_fallback_rows(indices, len(policy), decision.fallback_states),
    }
    if clashes := result.keys() & (kept := list_headers(keep)):
        raise ValidationError(f"keep has {min(clashes)!r}, a column of the result. Omit it.")
    copies = {name: open_table(rows, [name], encoding=encoding)[name].cells for name in kept}
    pandas = import_optional("pandas", "tables")
    frame: pd.DataFrame = import_arrow().table(copies | result).to_pandas()
    return frame.set_index(rows.index) if isinstance(rows, pandas.DataFrame) else frame


def _restore_numbers(labels: Any) -> Any:
    """Return labels that are all numbers, such as doses, as a numeric array."""
    if isinstance(labels, np.ndarray) or not all(map(normalize_number, labels.to_pylist())):
        return labels
    return import_optional("pandas", "tables").to_numeric(labels.to_pylist())


def _open_rows(
    decision: Decision, rows: Any, columns: ColumnMapping, encoding: str | None
) -> Table:
    layout, augmentation = decision.inputs.layout, decision.inputs.augmentation
    roles = ["state"] * bool(layout.state.headers)
    if augmentation and augmentation.history_length > 1:
        roles.append("action")
    mapping: dict[str, Any] = {role: layout.get_columns(role).headers for role in roles}
    for role, headers in mapping.items():
        if len(list_headers(columns.get(role) or headers)) != len(headers):
            raise ValidationError(f"columns[{role!r}] must have one header for each of {headers}.")
    required, optional = ([*roles, "episode"], ["step"]) if augmentation else (roles, [])
    table = open_table(rows, required, optional, mapping | dict(columns), encoding=encoding)
    return combine_columns(table, layout, list({"state", *roles}))


def _find_policy_rows(decision: Decision, table: Table) -> Ints:
    """Return each row's index in `PolicyInputs.extend_policy`."""
    n_states, n_actions = require_policy(decision).shape
    if (augmentation := decision.inputs.augmentation) is None:
        return _find_members(decision.state_names, n_states, table["state"])
    base = augmentation.observations
    observations = _find_members(base.names, base.size, table["state"])
    steps = parse_steps(table)
    order = ordering.group_by_episode(table, steps and steps.counts)
    if steps and (error := ordering.find_step_error(table, order, steps.counts)):
        raise error
    rows = order.sort_column(np.arange(len(observations)))
    positions = np.arange(len(rows))
    ages = positions - np.maximum.accumulate(positions * np.roll(order.is_last, 1))
    if is_late := np.flatnonzero(ages >= (augmentation.horizon or len(ages))).tolist():
        rule = f"which has more rows than horizon={augmentation.horizon}"
        raise table["episode"].build_error(rows[is_late[0]], rule)
    actions = np.zeros(len(rows), np.int64)
    if "action" in table:
        logged = table["action"].take_rows(rows[~order.is_last])
        actions[~order.is_last] = _find_members(decision.action_names, n_actions, logged)
    windows, codes = find_windows(
        observations[rows], np.roll(actions, 1), ages, augmentation.history_length
    )
    step_count = augmentation.horizon or 1
    keys, codes = np.unique(codes * step_count + ages % step_count, return_inverse=True)
    found = [decision.inputs.find_row(windows[key // step_count], key % step_count) for key in keys]
    return np.array(found, np.int64)[codes][np.argsort(rows)]


def _find_members(names: Sequence[str] | None, size: int, column: Column) -> Ints:
    """Return each cell's index, or −1 for one that the log did not have."""
    column.validate_rows(~column.is_missing)
    return find_indices(tuple(map(str, names or range(size))), column)
