"""The adapter for Minari's on-disk layout, with `hdf5` and `arrow` as its storage backends.

Minari's own reader costs several times as much per episode, and may run code that a dataset names.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from minari.serialization import deserialize_space

from bisim_gym._utils.errors import DataError
from bisim_gym._utils.validation import validate_choice, validate_integer
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.envs.block_space import STATE_COUNT_KEY
from bisim_gym.envs.spaces import require_encoder
from bisim_gym.io.minari import arrow, hdf5
from bisim_gym.io.minari.segments import Segment

DATA_DIRECTORY, METADATA_FILE = "data", "metadata.json"
GROUND_STATES, ACTION_MASKS = "infos/state", "infos/action_mask"
PROPENSITIES = "infos/propensity"  # The entry of the reset is NaN.
BACKENDS = {"hdf5": hdf5, "arrow": arrow, "parquet": arrow}


def list_columns(name: str, encoder: SpaceEncoder) -> list[str]:
    """Return the paths, within an episode, of the arrays that hold `name`."""
    if encoder.container != "tuple":
        return [name]
    return [f"{name}/_index_{component}" for component in range(len(encoder.shape))]


def write_metadata(directory: Path, metadata: dict[str, Any]) -> None:
    """Write the entries of `metadata` that are not None, as strict JSON."""
    entries = {key: value for key, value in metadata.items() if value is not None}
    (directory / METADATA_FILE).write_text(json.dumps(entries, allow_nan=False), encoding="utf-8")


@dataclass(frozen=True, eq=False)
class StoredDataset:
    """A dataset's `data` directory, with its validated metadata. It holds no open file.

    With `has_emissions`, the stored observations are arrays. `observations` and
    `observation_columns` then describe the ground states behind them.
    """

    directory: Path
    metadata: dict[str, Any]
    n_episodes: int
    n_steps: int
    observations: SpaceEncoder
    actions: SpaceEncoder
    has_emissions: bool = False

    @classmethod
    def open(cls, directory: Path) -> Self:
        try:
            metadata = json.loads((directory / METADATA_FILE).read_bytes())
        except ValueError as error:
            raise DataError(f"{METADATA_FILE} is corrupt ({error})") from None
        validate_choice("data_format", metadata["data_format"], BACKENDS)
        total = validate_integer(
            "total_episodes", metadata["total_episodes"], minimum=1, maximum=10**12
        )
        space_fields = json.loads(space := metadata["observation_space"])
        n_states = space_fields.get(STATE_COUNT_KEY)
        if (
            "combined_datasets" in metadata
            and space_fields["type"] == "Box"
            and BACKENDS[metadata["data_format"]].has_column(directory, GROUND_STATES, [0])
        ):
            raise DataError(
                "it combines datasets of array observations, whose number of ground states "
                "minari.combine_datasets does not preserve. Pass the parents "
                f"{metadata['combined_datasets']} to concatenate_episodes"
            )
        dataset = cls(
            directory.absolute(),
            metadata,
            total,
            validate_integer("total_steps", metadata["total_steps"], minimum=total),
            require_encoder(deserialize_space(space), "observations")
            if n_states is None
            else SpaceEncoder.from_size(validate_integer(STATE_COUNT_KEY, n_states, minimum=1)),
            require_encoder(deserialize_space(metadata["action_space"]), "actions"),
            n_states is not None,
        )
        if dataset.has_emissions and not dataset.has_column(GROUND_STATES, [0]):
            raise DataError(f"it has no {GROUND_STATES}. Collect it with record_infos=True")
        if not dataset.has_column("rewards", [total - 1]):
            raise DataError(f"it claims {total:,} episodes, but episode {total - 1} is missing")
        return dataset

    @property
    def observation_columns(self) -> list[str]:
        if self.has_emissions:
            return [GROUND_STATES]
        return list_columns("observations", self.observations)

    @property
    def step_columns(self) -> list[str]:
        return [*list_columns("actions", self.actions), "terminations", "rewards"]

    def has_column(self, path: str, indices: Iterable[int]) -> bool:
        """Return whether every episode in `indices` has an array at `path`."""
        backend = BACKENDS[self.metadata["data_format"]]
        return bool(backend.has_column(self.directory, path, indices))

    def iterate_segments(
        self, indices: Iterable[int], state_columns: list[str], *, is_ours: bool = False
    ) -> Iterator[Segment]:
        """Yield the episodes in `indices`, with `state_columns` and then `step_columns`.

        `is_ours` says that `write_dataset` wrote them all, so that they have known dtypes and no
        stored seeds.
        """
        backend = BACKENDS[self.metadata["data_format"]]
        columns = state_columns, self.step_columns
        for segment in backend.iterate_segments(self.directory, indices, *columns, is_ours=is_ours):
            if segment.first_step >= self.n_steps:  # An HDF5 array can declare any length.
                raise DataError(
                    f"it claims {self.n_steps:,} steps, but episode {segment.episode} has more"
                )
            yield segment
