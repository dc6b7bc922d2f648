"""The CRC-32s of a dataset's steps, array observations and files."""

import zlib
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bisim_gym.data.episodes import Episodes

type Checksum = tuple[int, ...]
type FileChecksums = Mapping[str, list[int]]  # the size and the CRC-32, by file name

EMPTY_CHECKSUM: Checksum = (0, 0, 0, 0)
READ_BYTES = 2**18  # stays in the CPU cache


def extend_checksum(checksum: Checksum, chunk: Episodes) -> Checksum:
    """Extend the CRCs of the states, actions, rewards (with propensities) and terminations."""
    columns = (chunk.path[int(chunk.resumed) :], chunk.actions, chunk.rewards, chunk.terminations)
    if (propensities := chunk.arrays.get("propensities")) is not None:
        columns = (*columns[:2], np.column_stack([chunk.rewards, propensities]), columns[3])
    return tuple(
        zlib.crc32(column.data, crc) for column, crc in zip(columns, checksum, strict=False)
    )


def append_observation_checksums(
    checksums: list[int], chunk: Episodes, dtype: np.dtype[Any] | None
) -> None:
    """Append a CRC of each episode's array observations, if `chunk` has any, stored as `dtype`."""
    if chunk.observations is None:
        return
    for index, (begin, end) in enumerate(pairwise(chunk.path_starts.tolist())):
        is_resumed = chunk.resumed and index == 0
        rows = chunk.observations[begin + is_resumed : end].astype(dtype, copy=False)
        checksums.append(zlib.crc32(rows.data, checksums.pop() if is_resumed else 0))


def compute_file_checksum(path: Path) -> list[int]:
    """Return the size and the CRC of a file."""
    size = checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(READ_BYTES):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
    return [size, checksum]
