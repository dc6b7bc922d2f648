"""A log that can be read repeatedly in chunks, wherever it is stored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import set_fields
from bisim_gym._utils.errors import DataError
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.counts import Counts, count_transitions
from bisim_gym.data.declarations import merge_declarations
from bisim_gym.data.episodes import Episodes, concatenate_chunks
from bisim_gym.data.setting import SchemaProperties, Setting

MAX_RETAINED_STEPS = 2**23


class ChunkOffset(NamedTuple):
    """The steps before a chunk, and the index of the episode that its first step belongs to."""

    steps: int = 0
    episodes: int = 0


# A statistic of one chunk. The statistic of the whole log is the sum over its chunks.
type Summary[T] = Callable[[Log, Episodes, ChunkOffset], T]


@dataclass(frozen=True, eq=False, repr=False)
class Log(SchemaProperties):
    """What every learner takes: the data, and what is known about them. `prepare` builds one.

    Statistics are cached, so that several learners share one pass over the data.

    Attributes:
        read: Yields the chunks in order, with their rewards as logged.
        n_steps: The total step count.
        n_episodes: The total episode count.
        setting: The schema and the declarations.
    """

    read: Callable[[], Iterator[Episodes]]
    n_steps: int
    n_episodes: int
    setting: Setting
    _cache: dict[object, Any] = field(default_factory=dict, init=False)
    _shared_cache: dict[object, Any] = field(default_factory=dict, init=False)

    @classmethod
    def from_episodes(cls, episodes: Episodes) -> Log:
        """Return the log of episodes in memory."""
        return cls(episodes.iterate_chunks, episodes.n_steps, episodes.n_episodes, episodes.setting)

    @property
    def discount(self) -> float:
        return self.setting.require_discount()

    @property
    def logged_counts(self) -> Counts:
        """The counts over the logged states, with the rewards as logged."""
        return self.summarize(count_chunk)

    @cached_property
    def counts(self) -> Counts:
        """The counts over the logged states. Known mean rewards replace the logged ones."""
        if (table := self._logged_reward_table) is None:
            return self.logged_counts
        return self.logged_counts.replace_rewards(table)

    @cached_property
    def block_counts(self) -> Counts:
        """`counts` of the poolable pairs of blocks, or of states where there is no abstraction."""
        labels = self.setting.logged_to_block
        counts = self.counts if labels is None else self.counts.aggregate_states(labels)
        return counts.select_pairs(self.setting.poolable_actions)

    def lift(self, array: NDArray[Any]) -> NDArray[Any]:
        """Turn an array over the states of `block_counts` into one over ground states."""
        abstraction = self.setting.abstraction
        if abstraction is not None and abstraction.action_labels is not None:
            abstraction = Abstraction(abstraction.labels)  # The columns stay as they are.
        return array if abstraction is None else abstraction.lift(array)

    def add_declarations(self, **declarations: Any) -> Log:
        """Return this log with further declarations; see `merge_declarations`."""
        setting = merge_declarations(self.setting, declarations)
        if setting is self.setting:
            return self
        log = replace(self, setting=setting)
        changes_labels = self.schema.holds_blocks or setting.action_permutation is not None
        if declarations.keys() <= {"abstraction", "max_odds_ratio"} and not changes_labels:
            set_fields(log, _shared_cache=self._shared_cache)
        return log

    def load_episodes(self) -> Episodes:
        """Return the whole log in memory, with its rewards as logged."""
        return replace(concatenate_chunks(list(self.read())), setting=self.setting)

    def iterate_chunks(self) -> Iterator[tuple[Episodes, ChunkOffset]]:
        """Yield each chunk, with its rewards as logged, and its position."""
        n_steps = n_episodes = 0
        for chunk in self._cache.get(retain_chunk) or self.read():
            n_episodes -= chunk.resumed
            yield chunk, ChunkOffset(n_steps, n_episodes)
            n_steps, n_episodes = n_steps + chunk.n_steps, n_episodes + chunk.n_episodes

    def substitute_rewards(self, chunk: Episodes) -> Episodes:
        """Return `chunk` with known mean rewards in place of the logged ones, as in `counts`."""
        if (table := self._logged_reward_table) is None:
            return chunk
        return chunk.replace_arrays(rewards=table[chunk.states, chunk.actions])

    def scan(
        self, summaries: Sequence[Summary[Any]], prefetch: Iterable[Summary[Any]] = ()
    ) -> list[Any]:
        """Compute `summaries` in one pass, which also fills the cache for those in `prefetch`."""
        missing = [summary for summary in prefetch if summary not in self._cache]
        functions = [*summaries, *missing]
        totals: list[Any] = []
        for chunk, offset in self.iterate_chunks() if functions else ():
            parts = [function(self, chunk, offset) for function in functions]
            totals = [a + b for a, b in zip(totals, parts, strict=True)] if totals else parts
        self._cache.update(zip(missing, totals[len(summaries) :], strict=True))
        return totals[: len(summaries)]

    def summarize[T](self, summary: Summary[T]) -> T:
        """Return the cached total of `summary`."""
        self.scan([], [summary])
        return cast(T, self._cache[summary])

    def get_cached[T](self, function: Callable[[Log], T], *, is_shared: bool = False) -> T:
        """Return `function(self)`, which is computed once for this log.

        A result that `is_shared` must depend neither on `max_odds_ratio` nor on an abstraction of
        the logged states. It then serves the logs that differ from this one by those alone.
        """
        cache = self._shared_cache if is_shared else self._cache
        if function not in cache:
            cache[function] = function(self)
        return cast(T, cache[function])

    @property
    def _logged_reward_table(self) -> NDArray[Any] | None:
        return None if self.schema.holds_blocks else self.setting.rewards

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies start with an empty cache."""
        return type(self), (self.read, self.n_steps, self.n_episodes, self.setting)

    def __repr__(self) -> str:
        return f"<Log of {self.n_steps:,} steps, {self.setting}>"


def retain_chunk(log: Log, chunk: Episodes, _: ChunkOffset) -> list[Episodes]:
    """A `Summary` that keeps a small log in memory, so that later passes need not read it again."""
    return [chunk] if log.n_steps <= MAX_RETAINED_STEPS else []


def count_chunk(log: Log, chunk: Episodes, _: ChunkOffset) -> Counts:
    """The `Summary` behind `Log.logged_counts`. It rejects a step that takes a masked action."""
    counts = count_transitions(chunk)
    if (mask := log.setting.action_mask) is not None:
        is_allowed = np.zeros(counts.visits.shape, bool)  # in any member of a logged block
        mask = log.setting.align_table(mask) if log.schema.holds_blocks else mask
        np.logical_or.at(is_allowed, log.setting.ground_to_logged, mask)
        if (rows := counts.rows[~is_allowed.ravel()[counts.rows]]).size:
            state, action = divmod(int(rows[0]), log.n_actions)
            raise DataError(
                f"The log takes action {log.schema.actions.get_label(action)!r} in state "
                f"{log.schema.states.get_label(state)!r}, but action_mask masks that pair. Correct "
                "the mask or the log: removing those steps would bias every estimate. A mask's "
                "table lists every allowed pair, of every state."
            )
    return counts
