"""Episodes as flat arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bisim_gym._utils.arrays import (
    Bools,
    Floats,
    FrozenValue,
    Ints,
    compute_row_starts,
    freeze_array,
    set_fields,
)
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import (
    validate_finite_array,
    validate_indices,
    validate_integer,
    validate_number,
)
from bisim_gym.data.identity import create_content_ids, hash_episodes
from bisim_gym.data.setting import MAX_REWARD, SchemaProperties, Setting, Source

CHUNK_STEPS = 2**20  # Logs stream in chunks of at most this many steps.


class ColumnType(NamedTuple):
    """An array has one entry per step (N), per episode (E), or per observation (N + E)."""

    axis: Literal["observation", "step", "episode"]
    dtype: type | None  # None keeps the array's own.


# Slicing and concatenation follow this table. The first four columns are required.
COLUMN_TYPES = {
    "path": ColumnType("observation", np.int32),  # each episode's states, the final one included
    "actions": ColumnType("step", np.int32),
    "rewards": ColumnType("step", np.float64),
    "terminated": ColumnType("episode", np.bool_),
    "observations": ColumnType("observation", None),  # the arrays that an env emitted for `path`
    "propensities": ColumnType("step", np.float64),  # of the logged action
    "raw_values": ColumnType("step", np.float64),  # of the binned state columns, shape (N, K)
    "truncated": ColumnType("episode", np.bool_),  # as flagged among unordered transitions
    "seeds": ColumnType("episode", np.int64),  # of the env's reset; −1 where none was stored
    "ids": ColumnType("episode", np.int64),  # see `Episodes.episode_ids`
}


@dataclass(frozen=True, eq=False, repr=False)
class Episodes(SchemaProperties, FrozenValue):
    """N steps in E episodes, held in memory. `load` and `rollout` build one.

    Attributes:
        setting: The schema and the declarations.
        starts: Episode e has the steps from `starts[e]` up to `starts[e + 1]`; shape (E + 1,).
        arrays: The columns of `COLUMN_TYPES`. They are made read-only, not copied.
        resumed: Whether this chunk continues the last episode of the previous chunk.
    """

    setting: Setting
    starts: Ints
    arrays: Mapping[str, NDArray[Any]]
    resumed: bool = False

    def __post_init__(self) -> None:
        sizes = {"path": self.n_states, "actions": self.n_actions}
        arrays = {
            name: _convert_column(name, a, sizes.get(name)) for name, a in self.arrays.items()
        }
        starts = freeze_array(np.ascontiguousarray(self.starts, np.int64))
        set_fields(self, arrays=arrays, starts=starts)
        rewards = self.rewards
        if not -MAX_REWARD <= rewards.min(initial=0) <= rewards.max(initial=0) <= MAX_REWARD:
            magnitude = np.abs(validate_finite_array("rewards", rewards)).max()
            validate_number("The largest logged reward's size", float(magnitude), 0, MAX_REWARD)
        n_steps, n_episodes = int(starts[-1]), self.n_episodes
        lengths = {"observation": n_steps + n_episodes, "step": n_steps, "episode": n_episodes}
        for name, array in arrays.items():
            if len(array) != (expected := lengths[COLUMN_TYPES[name].axis]) or starts[0]:
                raise ValidationError(
                    f"{name} has {len(array)} entries, but {n_episodes} episodes from step "
                    f"{starts[0]} to step {n_steps} need {expected}, and must start at step 0."
                )
        if self.lengths.min(initial=1) < 1:
            raise ValidationError(f"Episode {self.lengths.argmin()} has no steps.")

    @property
    def n_steps(self) -> int:
        return len(self.actions)

    @property
    def n_episodes(self) -> int:
        return len(self.starts) - 1

    @property
    def path(self) -> Ints:
        """Each episode's states, the final one included; shape (N + E,)."""
        return self.arrays["path"]

    @property
    def observations(self) -> NDArray[Any] | None:
        """The array that the env emitted for each entry of `path`, shape (N + E, ...), or None."""
        return self.arrays.get("observations")

    @property
    def actions(self) -> Ints:
        return self.arrays["actions"]

    @property
    def rewards(self) -> Floats:
        return self.arrays["rewards"]

    @property
    def terminated(self) -> Bools:
        """Whether each episode terminated, as opposed to being truncated; shape (E,)."""
        return self.arrays["terminated"]

    @property
    def lengths(self) -> Ints:
        """The step count of each episode, shape (E,)."""
        return np.diff(self.starts)

    @property
    def path_starts(self) -> Ints:
        """The index in `path` at which each episode begins, shape (E + 1,)."""
        return self.starts + np.arange(self.n_episodes + 1)

    @cached_property
    def states(self) -> Ints:
        """The state of each step, shape (N,)."""
        return freeze_array(np.delete(self.path, self.path_starts[1:] - 1))

    @cached_property
    def next_states(self) -> Ints:
        """The state after each step, shape (N,)."""
        return freeze_array(np.delete(self.path, self.path_starts[:-1]))

    @property
    def abstract_actions(self) -> Ints:
        """`actions` as a homomorphism relabels them, shape (N,)."""
        if (permutation := self.setting.action_permutation) is None or self.schema.holds_blocks:
            return self.actions
        return permutation.to_abstract[self.states, self.actions]

    @property
    def terminations(self) -> Bools:
        """Whether each step terminated, shape (N,)."""
        flags = np.zeros(self.n_steps, bool)
        flags[self.starts[1:] - 1] = self.terminated
        return flags

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return one entry for each step, under the column names that `load` reads."""
        columns = {
            "episode": np.repeat(np.arange(self.n_episodes), self.lengths) if self.whole else None,
            "state": self.states,
            "action": self.actions,
            "reward": self.rewards,
            "next_state": self.next_states,
            "terminated": self.terminations,
            "truncated": self.arrays.get("truncated"),
            "propensity": self.arrays.get("propensities"),
        }
        return {name: column for name, column in columns.items() if column is not None}

    def replace_arrays(self, **arrays: NDArray[Any]) -> Episodes:
        """Return these episodes with some columns added or replaced."""
        return replace(self, arrays={**self.arrays, **arrays})

    def abstracted(self) -> Episodes:
        """Return what an observer of φ(s) alone would have logged.

        Under a homomorphism, its actions are the abstract ones.

        Raises:
            ValidationError: The episodes have no abstraction.
        """
        if self.setting.abstraction is None:
            raise ValidationError(
                "These episodes have no abstraction. Load them with abstraction=."
            )
        if (labels := self.setting.logged_to_block) is None:
            return self
        setting = replace(self.setting, schema=replace(self.schema, holds_blocks=True))
        arrays = {name: array for name, array in self.arrays.items() if name != "observations"}
        arrays |= {"path": labels[self.path], "actions": self.abstract_actions}
        return replace(self, setting=setting, arrays=arrays)

    def between(self, first: int, stop: int) -> Episodes:
        """Return `self[first:stop]`, which shares these arrays."""
        validate_integer("first", first, maximum=self.n_episodes - 1)
        validate_integer("stop", stop, minimum=first + 1, maximum=self.n_episodes)
        return self[first:stop]

    def __getitem__(self, indices: int | slice | ArrayLike) -> Episodes:
        """Return a subset, with the assumptions that still hold; see docs/merging.md.

        A list or a mask may have been chosen by outcome, as may a slice of a log that may be
        sorted. The result then has `collection="selected"`, which supports no guarantee.

        Args:
            indices: An episode index, a slice, a list of indices, or a mask of shape (E,).

        Returns:
            The episodes at `indices`, in that order.

        Raises:
            IndexError: An index is out of range, or `indices` has another type or shape.
            ValidationError: No episode is selected.
        """
        if isinstance(indices, int | np.integer):
            first = range(self.n_episodes)[indices]
            indices = slice(first, first + 1)
        key: Any = indices if isinstance(indices, slice) else np.asarray(indices)
        selected = range(self.n_episodes)[key] if isinstance(key, slice) else key
        if not isinstance(key, slice) and key.size:
            selected = np.arange(self.n_episodes)[key]
            if key.ndim != 1:
                raise IndexError(f"indices has shape {key.shape}, but must have one dimension.")
        if not len(selected):
            raise ValidationError(f"indices selects none of the {self.n_episodes:,} episodes.")
        if len(selected) == self.n_episodes and (np.diff(selected) == 1).all():
            return self
        setting, is_forward = self.setting, isinstance(selected, range) and selected.step > 0
        if setting.may_be_sorted or not is_forward:
            sources: dict[str, Source] = {**setting.sources, "collection": "inferred"}
            setting = replace(
                setting, collection="selected", sources=sources, is_in_collection_order=False
            )
        extra = {"ids": self.episode_ids[key]}
        if isinstance(selected, range) and selected.step == 1:
            subset = self.view_range(selected.start, selected.stop)
        else:
            subset = self._gather(np.asarray(selected))
            extra["seeds"] = self.stream_ids[key]  # so that a repeated index fails the seed test
        return replace(subset, setting=setting, arrays={**subset.arrays, **extra})

    @cached_property
    def content_hashes(self) -> NDArray[np.uint64]:
        """A hash of each episode's steps, shape (E,)."""
        columns = self.states, self.actions, self.rewards, self.next_states
        return freeze_array(hash_episodes(self.starts, columns))

    @cached_property
    def episode_ids(self) -> Ints:
        """Each episode's source log and its index there, as one number; shape (E,)."""
        ids = self.arrays.get("ids")
        return freeze_array(create_content_ids(self.content_hashes)) if ids is None else ids

    @property
    def stream_ids(self) -> Ints:
        """Equal for episodes that are copies or share their random numbers; shape (E,)."""
        seeds = self.arrays.get("seeds", np.array(-1))
        return np.where(seeds == -1, self.episode_ids, seeds)

    def view_range(self, first: int, stop: int) -> Episodes:
        """Return a chunk of this log, whose `setting` still describes the whole log."""
        return self._slice(first, stop, 0, int(self.starts[stop] - self.starts[first]))

    def _gather(self, indices: Ints) -> Episodes:
        starts = compute_row_starts(lengths := self.lengths[indices])

        def list_entries(origins: Ints, sizes: Ints) -> Ints:
            offsets = np.repeat(origins - compute_row_starts(sizes)[:-1], sizes)
            return offsets + np.arange(len(offsets))

        entries = {
            "observation": list_entries(self.path_starts[indices], lengths + 1),
            "step": list_entries(self.starts[indices], lengths),
            "episode": indices,
        }
        arrays = {name: a[entries[COLUMN_TYPES[name].axis]] for name, a in self.arrays.items()}
        return Episodes(self.setting, starts, arrays)

    def iterate_chunks(self) -> Iterator[Episodes]:
        """Yield the same steps, in order, in chunks of at most `CHUNK_STEPS`."""
        if self.n_steps <= CHUNK_STEPS:
            yield self
        else:
            yield from (self._slice(*chunk) for chunk in plan_chunks(self.lengths))

    def _slice(self, first: int, stop: int, begin: int, end: int) -> Episodes:
        """Episodes `first` to `stop`, cut to the steps `begin` to `end` after the first's start."""
        low, high = self.starts[first] + begin, self.starts[first] + end
        slices = {
            "observation": slice(low + first, high + stop),
            "step": slice(low, high),
            "episode": slice(first, stop),
        }
        arrays = {name: a[slices[COLUMN_TYPES[name].axis]] for name, a in self.arrays.items()}
        if high < self.starts[stop]:
            arrays["terminated"] = np.zeros(1, bool)
        starts = np.clip(self.starts[first : stop + 1], low, high) - low
        return Episodes(self.setting, starts, arrays, begin > 0 or (self.resumed and first == 0))

    def __repr__(self) -> str:
        amount = f"{self.n_steps:,} unordered transitions"
        if self.whole:
            amount = f"{self.n_steps:,} steps in {self.n_episodes:,} episodes"
        kind = "blocks" if self.schema.holds_blocks else "states"
        return f"<Episodes {amount}, {self.n_states:,} {kind}, {self.n_actions:,} actions>"


def restore_ground_actions(chunk: Episodes) -> Episodes:
    """Return `chunk`, which has the actions that `AbstractObservation` took, as a log has them."""
    if (permutation := chunk.setting.action_permutation) is None or chunk.schema.holds_blocks:
        return chunk
    return chunk.replace_arrays(actions=permutation.to_ground[chunk.states, chunk.actions])


def plan_chunks(lengths: Ints, size: int = CHUNK_STEPS) -> Iterator[tuple[int, int, int, int]]:
    """Group episodes into chunks of at most `size` steps. A longer episode is split on its own.

    Yields the range of episodes, and the range of steps counted from the first one's start.
    """
    starts, first = compute_row_starts(lengths), 0
    while first < len(lengths):
        stop = max(first + 1, int(np.searchsorted(starts, starts[first] + size, "right")) - 1)
        n_steps = int(starts[stop] - starts[first])
        for begin in range(0, n_steps, size):
            yield first, stop, begin, min(begin + size, n_steps)
        first = stop


def shorten_episodes(
    starts: Ints, arrays: Mapping[str, NDArray[Any]], lengths: Ints
) -> tuple[Ints, dict[str, NDArray[Any]]]:
    """Return the `starts` and `arrays` of each episode's first `lengths` steps; 0 removes it."""
    counts, is_kept = np.diff(starts), lengths > 0
    if (counts == lengths).all():
        return starts, dict(arrays)

    def select_prefixes(sizes: Ints, limits: Ints) -> Bools:
        return np.arange(sizes.sum()) < np.repeat(compute_row_starts(sizes)[:-1] + limits, sizes)

    masks = {
        "observation": select_prefixes(counts + 1, lengths + is_kept),
        "step": select_prefixes(counts, lengths),
        "episode": is_kept,
    }
    selected = {name: array[masks[COLUMN_TYPES[name].axis]] for name, array in arrays.items()}
    return compute_row_starts(lengths[is_kept]), selected


def concatenate_chunks(chunks: Sequence[Episodes]) -> Episodes:
    """Join consecutive chunks of one log."""
    if len(chunks) == 1:
        return chunks[0]
    is_new = np.concatenate([np.arange(chunk.n_episodes) >= chunk.resumed for chunk in chunks])
    starts = compute_row_starts(np.concatenate([chunk.lengths for chunk in chunks]))

    def concatenate_column(name: str) -> NDArray[Any]:
        axis = COLUMN_TYPES[name].axis
        # A resumed chunk repeats one observation, and supersedes one episode's entry.
        parts = [c.arrays[name][int(c.resumed and axis == "observation") :] for c in chunks]
        column = np.concatenate(parts)
        return column[np.append(is_new[1:], True)] if axis == "episode" else column

    arrays = {name: concatenate_column(name) for name in chunks[0].arrays}
    return replace(chunks[0], starts=starts[np.append(is_new, True)], arrays=arrays)


def _convert_column(name: str, value: NDArray[Any], index_limit: int | None) -> NDArray[Any]:
    if index_limit is None:
        return freeze_array(np.ascontiguousarray(value, COLUMN_TYPES[name].dtype))
    array = np.ascontiguousarray(value)
    is_int32 = array.dtype == np.int32 and array.ndim == 1
    if not is_int32 or array.view(np.uint32).max(initial=0) >= index_limit:
        array = validate_indices(name, array, index_limit)
    return freeze_array(array)
