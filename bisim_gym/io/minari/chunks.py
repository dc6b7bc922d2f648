"""A dataset's episodes as validated chunks, from its flat columns or from Minari's files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.errors import DataError
from bisim_gym._utils.progress import create_progress_bar
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.episodes import Episodes, restore_ground_actions
from bisim_gym.data.identity import encode_seed, slice_ids
from bisim_gym.data.setting import Setting
from bisim_gym.io.minari import flat_columns
from bisim_gym.io.minari.checksums import Checksum, extend_checksum
from bisim_gym.io.minari.layout import (
    GROUND_STATES,
    PROPENSITIES,
    StoredDataset,
)
from bisim_gym.io.minari.provenance import Provenance
from bisim_gym.io.minari.segments import assemble_arrays, batch_segments
from bisim_gym.io.minari.store import convert_read_errors


@dataclass(frozen=True, eq=False)
class ChunkReader:
    """Reads and validates episodes. It can be pickled.

    Attributes:
        indices: A range for the whole dataset, and a list for a view.
        derived_seeds: For the episodes that store no seed. None omits the column `seeds`.
    """

    dataset: StoredDataset
    indices: Sequence[int]
    setting: Setting
    provenance: Provenance
    derived_seeds: Ints | None

    @property
    def is_complete(self) -> bool:
        """False for a view."""
        return isinstance(self.indices, range)

    def get_state_columns(self) -> tuple[list[str], SpaceEncoder]:
        """Return the columns that hold the logged states, and their encoder."""
        schema = self.setting.schema
        if schema.blocks and not schema.holds_blocks and not self.provenance.schema:
            return [GROUND_STATES], SpaceEncoder.from_size(schema.states.size)
        return self.dataset.observation_columns, self.dataset.observations

    def iterate_chunks(self) -> Iterator[Episodes]:
        """Yield the chunks. The total and the checksum are verified after the last one."""
        dataset = self.dataset
        expected_steps = dataset.n_steps if self.is_complete else None
        raw_values = self._select_raw_values()
        with (
            convert_read_errors(dataset.directory),
            create_progress_bar("Reading", expected_steps, "steps") as bar,
        ):
            expected_checksum = self._get_expected_checksum()
            n_steps, n_episodes, checksum = 0, 0, (0,) * len(expected_checksum or ())
            for starts, arrays, is_resumed in self._iterate_batches():
                first = n_episodes - is_resumed
                n_episodes = first + len(starts) - 1
                arrays |= self._get_episode_columns(first, n_episodes)
                if raw_values is not None:
                    arrays["raw_values"] = raw_values[n_steps : n_steps + starts[-1]]
                if self.derived_seeds is not None:
                    seeds, derived = arrays.get("seeds", -1), self.derived_seeds[first:n_episodes]
                    arrays["seeds"] = np.where(seeds < 0, derived, seeds)
                yield (chunk := Episodes(self.setting, starts, arrays, is_resumed))
                n_steps, checksum = n_steps + chunk.n_steps, extend_checksum(checksum, chunk)
                bar.update(chunk.n_steps)
            if expected_steps not in (None, n_steps):
                raise DataError(f"it claims {expected_steps:,} steps, but holds {n_steps:,}")
            if expected_checksum not in (None, checksum):
                raise DataError("its steps have changed since they were recorded (checksum)")

    def _get_expected_checksum(self) -> Checksum | None:
        """Format version 1 has a checksum of `infos/state`, even where that holds bins."""
        if not (self.is_complete and self.provenance.is_ours):
            return None
        is_outdated = self.provenance.is_binned and self.dataset.has_column(GROUND_STATES, [0])
        return None if is_outdated else self.provenance.checksum

    def _select_raw_values(self) -> Floats | None:
        """Return the stored `raw_values` of the episodes in `indices`, in that order."""
        values, starts = self.provenance.raw_values, self.provenance.starts
        if values is None or starts is None or self.is_complete:
            return values
        return np.concatenate([values[starts[index] : starts[index + 1]] for index in self.indices])

    def _get_episode_columns(self, first: int, stop: int) -> dict[str, NDArray[Any]]:
        """Return the columns that the provenance holds, for `indices[first:stop]`."""
        indices, columns = self.indices[first:stop], {}
        if self.provenance.is_ours:
            runs = self.provenance.episode_ids
            columns["ids"] = (
                slice_ids(runs, first, stop) if self.is_complete else slice_ids(runs)[indices]
            )
        if (truncated := self.provenance.truncated) is not None:
            columns["truncated"] = truncated[np.asarray(indices)]
        return columns

    def _iterate_batches(self) -> Iterator[tuple[Ints, dict[str, NDArray[Any]], bool]]:
        """Yield the `starts`, `arrays` and `resumed` of each chunk."""
        dataset, is_ours = self.dataset, self.provenance.is_ours
        checksums = self.provenance.file_checksums
        if self.is_complete and checksums and flat_columns.is_current(dataset.directory, checksums):
            for starts, arrays in flat_columns.iterate_batches(dataset.directory):
                yield starts, arrays, False
            return
        columns, encoder = self.get_state_columns()
        extra = [PROPENSITIES] * self.provenance.has_propensities
        segments = dataset.iterate_segments(self.indices, extra + columns, is_ours=is_ours)
        for batch in batch_segments(segments):
            propensities = [segment.arrays.pop(0)[1:] for segment in batch if extra]
            starts, arrays = assemble_arrays(batch, encoder, len(columns), dataset.actions)
            if extra:
                arrays["propensities"] = np.concatenate(propensities)
            if self.setting.action_permutation is not None:
                arrays = dict(restore_ground_actions(Episodes(self.setting, starts, arrays)).arrays)
            if not is_ours:
                arrays["seeds"] = np.array([encode_seed(segment.seed) for segment in batch])
            yield starts, arrays, batch[0].first_step > 0
