"""Minari's HDF5 layout, through h5py's low-level API, which minimizes the cost per episode."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5f, h5g, h5o, h5p, h5s, h5t
from numpy.typing import NDArray

from bisim_gym._utils.errors import DataError
from bisim_gym.data.episodes import CHUNK_STEPS, Episodes
from bisim_gym.io.minari.segments import Segment

FILE_NAME = "main_data.hdf5"
MAX_COMPACT_BYTES = 8192  # An array up to this size is stored in its header, which saves a write.
CACHE_BYTES = 2**20  # HDF5's metadata cache takes many times its nominal size in memory.

type Columns = dict[str, NDArray[Any]]  # by path within an episode's group


def open_for_reading(directory: Path) -> Any:
    return _limit_metadata_cache(h5py.File(directory / FILE_NAME, "r"))


@contextlib.contextmanager
def create_writer(directory: Path) -> Iterator[Writer]:
    """Create the file. A failed write raises an `OSError` with the system's `errno`."""
    access, creation = h5p.create(h5p.FILE_ACCESS), h5p.create(h5p.FILE_CREATE)
    access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_V18)
    creation.set_obj_track_times(False)
    # HDF5 crashes if it cannot flush an array's buffers when closing it, so writes are unbuffered.
    access.set_cache(0, 0, 0, 0)
    access.set_sieve_buf_size(0)
    try:
        file_id = h5f.create(os.fsencode(directory / FILE_NAME), h5f.ACC_EXCL, creation, access)
        with _limit_metadata_cache(h5py.File(file_id)) as file:
            yield Writer(file)
    except (OSError, ValueError, RuntimeError) as error:
        # HDF5 reports the system's error inside a long message, under several types.
        if not (match := re.search(r"errno = (\d+)", str(error))):
            raise
        raise OSError(int(match[1]), os.strerror(int(match[1]))) from None


class Writer:
    """Appends episodes to an open file."""

    def __init__(self, file: Any) -> None:
        self._file, self.n_episodes = file, 0
        self._scalar, self._links = h5s.create(h5s.SCALAR), h5p.create(h5p.LINK_CREATE)
        self._links.set_create_intermediate_group(True)
        self._groups = h5p.create(h5p.GROUP_CREATE)
        self._layouts = [h5p.create(h5p.DATASET_CREATE) for _ in range(2)]
        self._layouts[True].set_layout(h5d.COMPACT)
        for properties in (self._groups, *self._layouts):
            properties.set_obj_track_times(False)  # One seed gives the same bytes.
        self._flag_datasets: dict[tuple[int, bool], Any] = {}  # kept open, to save a path lookup

    def append_chunk(
        self, chunk: Episodes, state_columns: Columns, step_columns: Columns, segment_steps: int
    ) -> None:
        """Write the episodes of `chunk`, from columns aligned with its path and with its steps.

        An episode of `segment_steps` may be resumed by the next chunk.
        """
        if chunk.resumed or chunk.lengths[0] >= segment_steps:
            self._append_segment(chunk, state_columns, step_columns)
            return
        columns = [
            (path.encode(), array, _get_type(array.dtype), path in state_columns)
            for path, array in (state_columns | step_columns).items()
        ]
        starts = chunk.starts.tolist()
        for offset, terminated in enumerate(chunk.terminated.tolist()):
            begin, end, name = starts[offset], starts[offset + 1], b"episode_%d" % self.n_episodes
            group = h5g.create(self._file.id, name, gcpl=self._groups)
            for key, value in ((b"id", self.n_episodes), (b"total_steps", end - begin)):
                attribute = h5a.create(group, key, h5t.NATIVE_INT64, self._scalar)
                attribute.write(np.array(value, np.int64), mtype=h5t.NATIVE_INT64)
            for path, array, type_id, is_state in columns:
                part = array[begin + offset : end + offset + 1] if is_state else array[begin:end]
                self._write_array(group, path, part, type_id)
            self._write_flags(group, b"terminations", end - begin, terminated)
            self._write_flags(group, b"truncations", end - begin, not terminated)
            self.n_episodes += 1

    def _write_array(self, group: Any, path: bytes, array: NDArray[Any], type_id: Any) -> Any:
        layout, space = self._layouts[array.nbytes <= MAX_COMPACT_BYTES], _get_space(array.shape)
        dataset = h5d.create(group, path, type_id, space, dcpl=layout, lcpl=self._links)
        dataset.write(h5s.ALL, h5s.ALL, array, mtype=type_id)
        return dataset

    def _write_flags(self, group: Any, path: bytes, length: int, last: bool) -> None:
        """Write an array of flags, or a hard link to an equal one of an earlier episode."""
        if (dataset := self._flag_datasets.get((length, last))) is not None:
            h5o.link(dataset, group, path)
            return
        flags = _create_flags(length, last)
        dataset = self._write_array(group, path, flags, _get_type(flags.dtype))
        self._flag_datasets[length, last] = dataset

    def _append_segment(
        self, chunk: Episodes, state_columns: Columns, step_columns: Columns
    ) -> None:
        """Write a segment of one long episode, into resizable arrays."""
        self.n_episodes += not chunk.resumed
        group = self._file.require_group(f"episode_{self.n_episodes - 1}")
        if chunk.resumed:
            group["truncations"][-1] = False
        flags = {
            "terminations": _create_flags(chunk.n_steps, chunk.terminated[0]),
            "truncations": _create_flags(chunk.n_steps, not chunk.terminated[0]),
        }
        for path, array in (state_columns | step_columns | flags).items():
            if not chunk.resumed:
                shape, n_rows = array.shape[1:], math.ceil(2**19 / max(array[0].nbytes, 8))
                group.create_dataset(
                    path, data=array, chunks=(n_rows, *shape), maxshape=(None, *shape)
                )
                continue
            new_rows, dataset = array[int(path in state_columns) :], group[path]
            dataset.resize(len(dataset) + len(new_rows), axis=0)
            dataset[-len(new_rows) :] = new_rows
        group.attrs.update(id=self.n_episodes - 1, total_steps=len(group["rewards"]))


def iterate_segments(
    directory: Path,
    indices: Iterable[int],
    state_columns: list[str],
    step_columns: list[str],
    *,
    is_ours: bool,
) -> Iterator[Segment]:
    """Yield each episode, in several segments if it is long. The last column is the rewards."""
    paths = [path.encode() for path in state_columns + step_columns]
    with open_for_reading(directory) as file:
        formats, file_id = None, file.id
        for index in indices:
            group_name = b"episode_%d/" % index  # Opening the group would cost more than it saves.
            try:
                datasets = [h5d.open(file_id, group_name + path) for path in paths]
            except KeyError as error:
                raise DataError(f"episode {index} is missing or incomplete: {error}") from None
            formats = formats or [
                _choose_format(dataset, position < len(state_columns), is_ours)
                for position, dataset in enumerate(datasets)
            ]
            seed = None if is_ours else _read_seed(file_id, group_name)
            length = datasets[-1].get_space().get_simple_extent_dims()[0]
            if length > CHUNK_STEPS:
                for begin in range(0, length, CHUNK_STEPS):
                    arrays = _read_slices(datasets, len(state_columns), begin, length)
                    yield Segment(index, begin, arrays, seed)
                continue
            arrays = []
            for dataset, (extra_rows, shape, dtype, type_id) in zip(datasets, formats, strict=True):
                arrays.append(array := np.empty((length + extra_rows, *shape), dtype))
                try:  # HDF5 rejects a buffer of the wrong size, or of an inconvertible type.
                    dataset.read(_get_space(array.shape), h5s.ALL, array, mtype=type_id)
                except OSError, TypeError:
                    arrays[-1] = h5py.Dataset(dataset)[()]  # The caller reports the mismatch.
            yield Segment(index, 0, arrays, seed)


def has_column(directory: Path, path: str, indices: Iterable[int]) -> bool:
    """Return whether every episode in `indices` has an array at `path`."""
    with open_for_reading(directory) as file:
        try:
            for index in indices:
                h5d.open(file.id, f"episode_{index}/{path}".encode())
        except KeyError:
            return False
    return True


def _read_seed(file_id: Any, group_name: bytes) -> object:
    try:
        attribute = h5a.open(file_id, b"seed", obj_name=group_name)
    except KeyError:
        return None
    seed = np.empty((), np.uint64)
    if attribute.get_storage_size() > seed.nbytes:  # a string or an array
        return None
    attribute.read(seed, mtype=h5t.NATIVE_UINT64)
    return seed.item()


def _read_slices(
    datasets: list[Any], n_state_columns: int, begin: int, length: int
) -> list[NDArray[Any]]:
    """Read `CHUNK_STEPS` steps from `begin`. The last slice includes any surplus rows."""
    end = begin + CHUNK_STEPS
    return [
        h5py.Dataset(dataset)[begin : end + (position < n_state_columns) if end < length else None]
        for position, dataset in enumerate(datasets)
    ]


def _choose_format(dataset: Any, is_state: bool, is_ours: bool) -> tuple[int, Any, Any, Any]:
    """Return the extra row count, row shape, dtype and HDF5 type of a column's read buffers.

    Minari infers a dtype for each episode. float64 holds them all without clipping or rounding.
    """
    dtype = dataset.dtype if is_ours else np.dtype(np.float64)
    return int(is_state), dataset.shape[1:], dtype, _get_type(dtype)


def _limit_metadata_cache(file: Any) -> Any:
    """Keep the cache from growing with the episode count, and return `file`."""
    cache = file.id.get_mdc_config()
    cache.set_initial_size, cache.min_size = True, CACHE_BYTES
    cache.initial_size = cache.max_size = 2 * CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file


def _create_flags(length: int, last: bool) -> NDArray[np.bool_]:
    flags = np.zeros(length, bool)
    flags[-1] = last
    return flags


def _get_type(dtype: np.dtype[Any]) -> Any:
    return h5t.py_create(dtype, logical=True)


@functools.lru_cache(maxsize=1024)
def _get_space(shape: tuple[int, ...]) -> Any:
    return h5s.create_simple(shape)
