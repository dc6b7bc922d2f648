"""What is known about a dataset besides its steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bisim_gym._utils.arrays import Bools, Floats, Ints
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.identity import IdRuns, hash_key
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.data.setting import Source
from bisim_gym.io.minari.checksums import Checksum, FileChecksums
from bisim_gym.io.minari.layout import StoredDataset


@dataclass(frozen=True, eq=False)
class Provenance:
    """How to interpret a dataset's observations, and what may be assumed about its episodes.

    Attributes:
        declarations: Keywords of `load`.
        sources: The source of each declaration.
        emits_blocks: Whether the observations are blocks.
        is_binned: Whether even `infos/state` would hold blocks, and not ground states.
        ground_states: The space that the abstraction partitions, if it is known.
        policy_names: The `algorithm_name`s of the behavior policies.
        episode_ids: Consecutive ranges with an id for each episode, equal for copies of one
            episode. An id of 0 or more identifies a random stream, as a reset seed does.
        checksum: Of the steps, if `write_dataset` wrote them all.
        observation_checksums: Of the array observations of each episode that it wrote.
        file_checksums: Of the HDF5 file and of the flat columns, if those hold all the steps.
        schema: That of saved episodes, where the spaces do not imply it.
        truncated: The column of that name, of saved unordered transitions.
        raw_values: The column of that name, of a saved table with bins.
        starts: The first row of each episode in `raw_values`, and then the row count.
        has_propensities: Whether the episodes store their propensities.
        has_tabular_propensities: As in `Setting`.
        is_in_collection_order: As in `Setting`.
    """

    declarations: Mapping[str, Any] = field(default_factory=dict)
    sources: Mapping[str, Source] = field(default_factory=dict)
    emits_blocks: bool = False
    is_binned: bool = False
    ground_states: SpaceEncoder | None = None
    policy_names: frozenset[str] = frozenset()
    episode_ids: IdRuns = ()
    checksum: Checksum | None = None
    observation_checksums: Ints | None = None
    file_checksums: FileChecksums | None = None
    schema: DatasetSchema | None = None
    truncated: Bools | None = None
    raw_values: Floats | None = None
    starts: Ints | None = None
    has_propensities: bool = False
    has_tabular_propensities: bool = False
    is_in_collection_order: bool = True

    @property
    def is_ours(self) -> bool:
        """Whether `write_dataset` wrote every episode."""
        return self.checksum is not None

    def add_declarations(self, source: Source, /, **declarations: Any) -> Provenance:
        """Return this with `declarations` replacing earlier ones. None removes one."""
        merged = {**self.declarations, **declarations}
        return replace(
            self,
            declarations={name: value for name, value in merged.items() if value is not None},
            sources={**self.sources, **dict.fromkeys(declarations, source)},
        )


def create_anonymous_ids(dataset: StoredDataset, first: int = 0) -> range:
    """Return negative ids for the episodes from index `first` on, whose streams are unknown."""
    base = ~hash_key(dataset.directory)
    return range(base - first, base - dataset.n_episodes, -1)
