"""Which rows of a table form which episode, and in what order.

A *row* indexes the table as given. A *position* indexes it after sorting by episode and step.
"""

from dataclasses import dataclass

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym._utils.errors import DataError
from bisim_gym.io.tables.labels import encode_identifiers, warn_of_similar_names
from bisim_gym.io.tables.table import Table

UNORDERED_HINT = "To load unordered transitions, give next_state and columns={'episode': None}"
MISSING_BEGINNING = "but its episode has no step {:g}, so its beginning is missing"


@dataclass(frozen=True, eq=False)
class RowOrder:
    """The rows, episode by episode.

    Attributes:
        is_last: Whether each position ends an episode.
        rows: The row at each position, or None if the table is already in order.
    """

    is_last: Bools
    rows: Ints | None = None

    def sort_column[Array: np.ndarray](self, array: Array) -> Array:
        """Return a column by position."""
        return array if self.rows is None else array[self.rows]  # type: ignore[return-value]

    def find_chain_breaks(self, states: Ints, next_states: Ints) -> Bools:
        """Return the positions whose next state is not the state of the episode's next row."""
        return np.asarray((next_states[:-1] != states[1:]) & ~self.is_last[:-1])

    def get_row(self, position: int) -> int:
        return int(position if self.rows is None else self.rows[position])


def group_by_episode(table: Table, steps: Floats | None) -> RowOrder:
    """Order episodes by first appearance, and each one's rows by `steps` if they are given."""
    ids = encode_identifiers(column := table["episode"])
    if steps is None and column.is_text:  # Steps would show an episode that two spellings split.
        warn_of_similar_names("episodes", [column], column.categories.texts, "add a step column")
    is_last = np.append(ids[1:] != ids[:-1], True)
    run_ends = np.flatnonzero(is_last)
    _, first_runs, episode_of_run = np.unique(ids[run_ends], return_index=True, return_inverse=True)
    is_contiguous = len(first_runs) == len(run_ends)
    if is_contiguous and (steps is None or ((steps[1:] > steps[:-1]) | is_last[:-1]).all()):
        return RowOrder(is_last)
    ranks = first_runs[episode_of_run]
    if steps is None and "next_state" not in table:
        resumed_run = int((ranks != np.arange(len(ranks))).argmax())
        raise column.build_error(
            run_ends[resumed_run - 1] + 1,
            "which resumes after another episode. Add a step column, which says how to order it",
        )
    ranks = np.repeat(ranks, np.diff(run_ends, prepend=-1))
    offsets = np.arange(len(ids)) if steps is None else np.minimum(steps, len(ids) + 1)
    rows = np.argsort(ranks * (len(ids) + 2) + offsets.astype(np.int64))
    return RowOrder(np.append(np.diff(ranks[rows]) != 0, True), rows)


def find_step_error(table: Table, order: RowOrder, steps: Floats) -> DataError | None:
    """Return an error unless all episodes count their steps one by one from 0, or all from 1."""
    steps, origin = order.sort_column(steps), min(steps.min(), 1)
    is_first, is_invalid = np.roll(order.is_last, 1), np.append(False, np.diff(steps) != 1)
    is_invalid[is_first] = steps[is_first] != origin
    if not is_invalid.any():
        return None
    position, column = int(is_invalid.argmax()), table["step"]
    if is_first[position]:
        rule = MISSING_BEGINNING.format(origin)
    elif steps[position] != steps[position - 1]:
        rule = f"but step {steps[position - 1] + 1:.0f} of its episode does not come before it"
    else:
        previous = column.describe_row(order.get_row(position - 1))
        rule = f"as in {previous}. An episode has each step once"
        return column.build_error(order.get_row(position), rule)
    return column.build_error(order.get_row(position), f"{rule}. {UNORDERED_HINT}")


def find_flag_error(table: Table, order: RowOrder, role: str, is_end: Bools) -> DataError | None:
    """Return an error if an episode continues after a position where `is_end` is true."""
    if not (is_early := is_end & ~order.is_last).any():
        return None
    position = int(is_early.argmax())
    following = table[role].describe_row(order.get_row(position + 1))
    rule = f"but the episode continues in {following}"
    return table[role].build_error(order.get_row(position), rule)


def find_chain_error(
    table: Table, order: RowOrder, states: Ints, next_states: Ints
) -> DataError | None:
    """Return an error unless each state, by position, is the previous step's next state."""
    if not (is_broken := order.find_chain_breaks(states, next_states)).any():
        return None
    position = int(is_broken.argmax())
    previous = order.get_row(position)
    return table["state"].build_error(
        order.get_row(position + 1),
        f"but the step before it ({table['state'].describe_row(previous)}) led to "
        f"{table['next_state'].describe_cell(previous)}, so the chain of states is broken. A row "
        f"may be missing or out of order. {UNORDERED_HINT}",
    )
