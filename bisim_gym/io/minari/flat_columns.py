"""A redundant copy of a dataset's steps as flat columns, which has no cost per episode to read.

The copy is read only while both it and the HDF5 file have the checksums that were stored with
them. Modification times would not survive a copy or a checkout of the dataset.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Ints, compute_row_starts
from bisim_gym.data.episodes import CHUNK_STEPS, Episodes, concatenate_chunks
from bisim_gym.io.minari import hdf5
from bisim_gym.io.minari.checksums import FileChecksums, compute_file_checksum
from bisim_gym.io.minari.segments import MAX_BATCH_SEGMENTS

FILE_NAME = "bisim_gym_columns.bin"
COLUMNS = ("path", "actions", "rewards", "terminated", "propensities")
MAX_SIZE_RATIO = 0.14  # of this file to the HDF5 file
MAX_MEAN_LENGTH = 512  # HDF5 reads longer episodes about as fast as it is checksummed.
MAX_DICTIONARY_SIZE = 2**16


class FlatWriter:
    """Appends chunks to the file, in the batches of `batch_segments`.

    Equal batches give equal rounding errors, so results do not depend on which file was read.
    """

    def __init__(self, directory: Path) -> None:
        self._path, self._is_enabled = directory / FILE_NAME, True
        self._pending: list[Episodes] = []

    def append_chunk(self, chunk: Episodes) -> None:
        if chunk.resumed or chunk.n_steps > MAX_MEAN_LENGTH * chunk.n_episodes + CHUNK_STEPS // 64:
            self._is_enabled, self._pending = False, []
        if not self._is_enabled:
            return
        arrays = {name: array for name, array in chunk.arrays.items() if name in COLUMNS}
        self._pending.append(Episodes(chunk.setting, chunk.starts, arrays))
        while (
            sum(part.n_steps for part in self._pending) >= CHUNK_STEPS
            or sum(part.n_episodes for part in self._pending) >= MAX_BATCH_SEGMENTS
        ):
            self._write_batch()

    def finish_file(self) -> FileChecksums | None:
        """Return the checksums, or remove the file if it is too large. Close HDF5's file first."""
        while self._pending:
            self._write_batch()
        paths = self._path, self._path.with_name(hdf5.FILE_NAME)
        if self._is_enabled and paths[0].stat().st_size <= MAX_SIZE_RATIO * paths[1].stat().st_size:
            return {path.name: compute_file_checksum(path) for path in paths}
        self._path.unlink(missing_ok=True)
        return None

    def _write_batch(self) -> None:
        pending = concatenate_chunks(self._pending)
        total = pending.n_episodes
        stop = min(total, MAX_BATCH_SEGMENTS, int(np.searchsorted(pending.starts, CHUNK_STEPS)))
        batch = pending.view_range(0, stop)
        self._pending = [pending.view_range(stop, total)] if stop < total else []
        with self._path.open("ab") as file:
            for column in (batch.lengths, *map(batch.arrays.get, COLUMNS)):
                for array in _encode_column(np.empty(0) if column is None else column):
                    np.save(file, array)


def is_current(directory: Path, checksums: FileChecksums) -> bool:
    """Return whether the flat columns and the HDF5 file are both as they were written."""
    paths = [directory / name for name in (FILE_NAME, hdf5.FILE_NAME)]
    return all(
        path.is_file() and path.stat().st_size == checksums[path.name][0] for path in paths
    ) and all(compute_file_checksum(path) == checksums[path.name] for path in paths)


def iterate_batches(directory: Path) -> Iterator[tuple[Ints, dict[str, NDArray[Any]]]]:
    """Yield the `starts` and `arrays` of consecutive `Episodes`."""
    with (directory / FILE_NAME).open("rb") as file:
        while file.peek(1):
            lengths, *columns = (
                _decode_column(np.load(file), np.load(file)) for _ in range(1 + len(COLUMNS))
            )
            arrays = {name: a for name, a in zip(COLUMNS, columns, strict=True) if len(a)}
            yield compute_row_starts(lengths.astype(np.int64)), arrays


def _encode_column(column: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return narrow indices and the float dictionary that they index; or values and no entries."""
    if column.dtype.kind != "f":
        return column.astype(np.min_scalar_type(int(column.max()))), np.empty(0)
    bits, indices = np.unique(column.view(np.uint64), return_inverse=True)  # keeps −0.0
    if len(bits) > min(MAX_DICTIONARY_SIZE, len(column) / 2):
        return column, np.empty(0)
    return indices.astype(np.min_scalar_type(len(bits))), bits.view(np.float64)


def _decode_column(values: NDArray[Any], dictionary: NDArray[Any]) -> NDArray[Any]:
    return dictionary[values] if len(dictionary) else values
