"""The array observations of a dataset, which only `load` reads."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
from minari.dataset.minari_storage import MinariStorage

from bisim_gym._utils.arrays import Ints
from bisim_gym._utils.errors import DataError
from bisim_gym._utils.validation import require_memory
from bisim_gym.data.log import Log
from bisim_gym.io.minari.layout import StoredDataset
from bisim_gym.io.minari.store import convert_read_errors


def attach_observations(
    log: Log, dataset: StoredDataset, indices: Sequence[int], checksums: Ints | None
) -> Log:
    """Return `log` in memory, with the observations of the episodes at `indices`.

    Minari's reader decodes any JPEG images. It runs no stored code, as both spaces are stored.
    """
    with convert_read_errors(dataset.directory):
        storage = MinariStorage.read(dataset.directory)
    space = storage.observation_space
    shape = (log.n_steps + log.n_episodes, *space.shape)
    hint = "Select fewer episodes with filter_episodes, or pass the id to improve instead."
    require_memory("These observations", 2 * math.prod(shape) * space.dtype.itemsize, hint)
    episodes, observations = log.load_episodes(), np.empty(shape, space.dtype)
    starts, expected = episodes.path_starts, {} if checksums is None else dict(enumerate(checksums))
    with convert_read_errors(dataset.directory):
        for position, episode in enumerate(storage.get_episodes(indices)):
            index = indices[position]
            rows = observations[starts[position] : starts[position + 1]]
            if (stored_shape := np.shape(episode["observations"])) != rows.shape:
                raise DataError(
                    f"episode {index} has observations of shape {stored_shape}, not {rows.shape}"
                )
            rows[:] = episode["observations"]
            if index in expected and expected[index] != zlib.crc32(rows.data):
                raise DataError(
                    f"the observations of episode {index} have changed since they were recorded "
                    "(checksum)"
                )
    return Log.from_episodes(episodes.replace_arrays(observations=observations))
