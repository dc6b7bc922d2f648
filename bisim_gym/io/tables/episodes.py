"""The arrays of `Episodes`, from a table with one row for each step.

Without `next_state`, a *closing row* has a state but no action or reward, and holds its episode's
final observation.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Bools, Ints
from bisim_gym._utils.errors import MissingDeclarationError
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.episodes import shorten_episodes
from bisim_gym.io.tables import ordering, panels
from bisim_gym.io.tables.columns import Column
from bisim_gym.io.tables.labels import encode_column
from bisim_gym.io.tables.ordering import RowOrder
from bisim_gym.io.tables.table import Table

# What the user says about the order of the rows: nothing, `collection=`, or `episode: None`.
type OrderDeclaration = Literal["unknown", "ordered", "unordered"]


class EpisodeArrays(NamedTuple):
    """The `starts` and `arrays` of `Episodes`, and the `is_ordered` of their schema."""

    starts: Ints
    arrays: dict[str, NDArray[Any]]
    is_ordered: bool


MISSING_ORDER = (
    "has no column 'next_state', 'episode' or 'step', so only the order of its rows could give the "
    "next states. Add or map one of these columns, or declare collection= if the rows are in their "
    "original order."
)


def split_closing_rows(table: Table) -> tuple[Bools, dict[str, Column]]:
    """Return which rows are closing rows, and the per-step columns without those rows."""
    columns = {role: table[role] for role in ("action", "reward", "propensity") if role in table}
    if "next_state" in table or not table["action"].is_missing.any():
        return np.zeros(len(table["state"]), bool), columns
    is_closing = table["action"].is_missing & table["reward"].is_missing
    if is_closing.all():
        raise table["action"].build_error(0)
    return is_closing, {role: column.select_rows(~is_closing) for role, column in columns.items()}


def parse_step_arrays(
    columns: Mapping[str, Column], actions: SpaceEncoder
) -> dict[str, NDArray[Any]]:
    """Return the per-step arrays, in the table's order."""
    arrays: dict[str, NDArray[Any]] = {
        "actions": encode_column("action", actions, columns["action"]),
        "rewards": columns["reward"].parse_numbers(),
    }
    if "propensity" in columns:
        values = arrays["propensities"] = columns["propensity"].parse_numbers(allow_percent=True)
        rule = "but must be the probability of the logged action, in (0, 1]"
        columns["propensity"].validate_rows((values > 0) & (values <= 1), rule)
    return arrays


def assemble_one_step_episodes(
    table: Table, encoder: SpaceEncoder, step_arrays: Mapping[str, NDArray[Any]]
) -> EpisodeArrays:
    """Make each row a terminated episode, whose final observation repeats its state."""
    states = encode_column("state", encoder, table["state"])
    arrays = {"path": states.repeat(2), "terminated": np.ones(len(states), bool), **step_arrays}
    return EpisodeArrays(np.arange(len(states) + 1), arrays, True)


def assemble_episodes(
    table: Table,
    states: SpaceEncoder,
    step_arrays: Mapping[str, NDArray[Any]],
    is_closing: Bools,
    declaration: OrderDeclaration,
    horizon: float,
) -> EpisodeArrays:
    """Group and sort the rows into episodes, or keep them as unordered transitions."""
    order, arrays, is_ordered = _build_paths(table, states, is_closing, declaration, horizon)
    lengths = np.diff(np.flatnonzero(order.is_last), prepend=-1)
    if is_closing.any():
        lengths -= order.sort_column(is_closing)[order.is_last]
    if order.rows is not None:
        steps = (np.cumsum(~is_closing) - 1)[order.rows[~order.sort_column(is_closing)]]
        step_arrays = {name: array[steps] for name, array in step_arrays.items()}
    starts, arrays = np.append(0, np.cumsum(lengths)), {**arrays, **step_arrays}
    if (is_final := arrays.pop("is_final", None)) is not None:
        starts, arrays = shorten_episodes(starts, arrays, lengths - is_final)
    return EpisodeArrays(starts, arrays, is_ordered)


def _build_paths(
    table: Table,
    encoder: SpaceEncoder,
    is_closing: Bools,
    declaration: OrderDeclaration,
    horizon: float,
) -> tuple[RowOrder, dict[str, NDArray[Any]], bool]:
    """Return the row order, `path` with the per-episode flags, and whether order is known."""
    states, times = encode_column("state", encoder, table["state"]), panels.parse_steps(table)
    steps = None if times is None else times.counts
    flags = {r: table[r].parse_flags(is_closing) for r in ("terminated", "truncated") if r in table}
    if "episode" in table:
        order = ordering.group_by_episode(table, steps)
    elif steps is not None:
        order = RowOrder(np.append(steps[1:] == steps.min(), True))
    else:
        is_end = np.logical_or.reduce([is_closing, *flags.values()])
        order = RowOrder(np.append(is_end[:-1] & ~is_closing[1:], True))
    states, is_closing = order.sort_column(states), order.sort_column(is_closing)
    flags = {role: order.sort_column(flag) for role, flag in flags.items()}
    terminated = flags.get("terminated", np.zeros(len(states), bool))
    # Sorted rows can form a chain by accident, so a chain alone is no evidence of order.
    has_order = "episode" in table or "step" in table or declaration == "ordered"

    error = None if steps is None else ordering.find_step_error(table, order, steps)
    for role, flag in flags.items():
        is_end = flag & ~np.roll(is_closing, -1)
        error = error or ordering.find_flag_error(table, order, role, is_end)
    if "next_state" not in table:
        if not (has_order or (terminated | is_closing).all()):
            raise MissingDeclarationError(f"{table.name} {MISSING_ORDER}")
        if error:
            raise error
        flags["terminated"] = terminated
        return order, _close_paths(table, order, times, states, is_closing, flags, horizon), True

    next_states = order.sort_column(encode_column("state", encoder, table["next_state"]))
    if "episode" in table:
        if error := error or ordering.find_chain_error(table, order, states, next_states):
            raise error
    elif (
        error
        or declaration == "unordered"
        or not (
            (has_order and _is_chain(order, states, next_states, has_steps=steps is not None))
            or np.logical_or.reduce([terminated, *flags.values()]).all()
        )
    ):
        path = np.column_stack([states, next_states]).ravel()
        arrays = {"path": path, "terminated": terminated, **flags}
        return RowOrder(np.ones(len(states), bool)), arrays, False
    last = np.flatnonzero(order.is_last)
    path = np.insert(states, last + 1, next_states[last])
    return order, {"path": path, "terminated": terminated[last]}, True


def _is_chain(order: RowOrder, states: Ints, next_states: Ints, *, has_steps: bool) -> bool:
    """Return whether the chain is unbroken. Without steps, a constant one proves nothing."""
    if order.find_chain_breaks(states, next_states).any():
        return False
    return bool(has_steps or order.is_last.all() or order.find_chain_breaks(states, states).any())


def _close_paths(
    table: Table,
    order: RowOrder,
    steps: panels.Steps | None,
    states: Ints,
    is_closing: Bools,
    flags: Mapping[str, Bools],
    horizon: float,
) -> dict[str, NDArray[Any]]:
    """Return `path` and `terminated`, where each next state is the following row's state.

    `is_final`, if present, marks the episodes whose last row only serves as an observation.
    """
    terminated = flags["terminated"]
    is_first = np.roll(order.is_last, 1)
    if (is_misplaced := is_closing & (is_first | ~order.is_last)).any():
        raise table["action"].build_error(order.get_row(int(is_misplaced.argmax())))
    last = np.flatnonzero(order.is_last)
    has_terminated = terminated[last] | (is_closing[last] & terminated[last - 1])
    # No estimate reads the state after termination or the horizon, so the last one substitutes.
    unclosed = last[~is_closing[last]]
    arrays: dict[str, NDArray[Any]] = {
        "path": np.insert(states, unclosed + 1, states[unclosed]),
        "terminated": has_terminated,
    }
    is_open = ~is_closing[last] & (np.diff(last, prepend=-1) < horizon)
    if (is_unfinished := is_open & ~has_terminated).any():
        # Dropping a censored step only where it did not terminate would overstate termination.
        is_censored = flags.get("truncated", terminated)[last] & ~has_terminated.any()
        is_final = panels.find_final_observations(table, order, steps, is_unfinished, is_censored)
        arrays["is_final"] = is_final & is_open
        arrays["terminated"] = has_terminated & ~arrays["is_final"]
    return arrays
