"""States that hold the step within the episode, a window of the history, or both."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import cycle

import numpy as np

from bisim_gym._utils.arrays import Ints
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.grouping import index_distinct_rows
from bisim_gym._utils.validation import require_memory
from bisim_gym.data.encoders import SpaceEncoder

type Window = tuple[int, ...]  # indices (observation, action, …, observation), the oldest first

MAX_WINDOW_OBSERVATIONS = 2 * 10**7  # summed over the distinct windows


@dataclass(frozen=True)
class StateAugmentation:
    """The state index is step · W + window, for W windows. Window s is observation s alone.

    Attributes:
        observations: The states of the log before augmentation.
        horizon: The number of steps, or None if the state does not hold the step.
        history_length: The most observations in a window.
        longer_windows: The windows of several observations that occur in the log.
        observes_blocks: Whether `observations` are the blocks of an abstraction.
    """

    observations: SpaceEncoder
    horizon: int | None = None
    history_length: int = 1
    longer_windows: tuple[Window, ...] = ()
    observes_blocks: bool = False

    @property
    def window_count(self) -> int:
        return self.observations.size + len(self.longer_windows)

    @property
    def size(self) -> int:
        return (self.horizon or 1) * self.window_count

    @cached_property
    def windows(self) -> list[Window]:
        return [*((state,) for state in range(self.observations.size)), *self.longer_windows]

    @cached_property
    def window_indices(self) -> dict[Window, int]:
        return {window: index for index, window in enumerate(self.windows)}

    @cached_property
    def last_observations(self) -> Ints:
        """The latest observation of each state."""
        return np.tile([window[-1] for window in self.windows], self.horizon or 1)

    def describe_history(self, window: Window, actions: SpaceEncoder) -> str:
        """Return the labels of `window` before its latest observation, as "ill > treat"."""
        getters = [partial(_format_label, space) for space in (self.observations, actions)]
        return _join_labels(getters, window[:-1])

    def build_encoder(self, actions: SpaceEncoder) -> SpaceEncoder:
        """Return the encoder of the augmented states. Windows leave the state set open."""
        base, has_history = self.observations, self.history_length > 1
        encoder = SpaceEncoder(
            (self.size,),
            is_closed=base.is_closed and not has_history,
            has_declared_order=base.has_declared_order and not has_history,
        )
        if base.names is None and base.is_identity and not has_history:
            return encoder
        label_bytes = np.mean([len(name) for name in base.names or ("",)])
        observation_count = (sum(map(len, self.windows)) + self.window_count) // 2
        name_bytes = label_bytes * observation_count * (self.horizon or 1)
        hint = "Use shorter state labels, or a shorter horizon or history_length."
        require_memory("The names of the augmented states", float(name_bytes), hint)
        getters = [cache(partial(_format_label, space)) for space in (base, actions)]
        names = [_join_labels(getters, window) for window in self.windows]
        if self.horizon:
            names = [f"{name}, step={step}" for step in range(self.horizon) for name in names]
        return replace(encoder, names=tuple(names))

    def lift_labels(self, labels: Ints) -> Ints:
        """Return each state's block: its step and its window, with blocks for observations."""
        blocks = {(block,): block for block in range(int(labels.max()) + 1)}
        window_labels = labels.tolist()
        for window in self.longer_windows:
            key = tuple(index if i % 2 else window_labels[index] for i, index in enumerate(window))
            window_labels.append(blocks.setdefault(key, len(blocks)))  # type: ignore[arg-type]
        offsets = np.arange(self.horizon or 1)[:, None] * len(blocks)
        return np.asarray(offsets + window_labels).ravel()


def _format_label(encoder: SpaceEncoder, index: int) -> str:
    return str(encoder.get_label(index))


def _join_labels(getters: Sequence[Callable[[int], str]], window: Window) -> str:
    """Return "ill > treat > well". `getters` give the label of an observation and of an action."""
    return " > ".join(map(operator.call, cycle(getters), window, strict=False))


def find_windows(
    observations: Ints, previous_actions: Ints, ages: Ints, history_length: int
) -> tuple[Sequence[Window], Ints]:
    """Return the distinct windows, and the index among them of the one that ends at each position.

    Args:
        observations: The observation at each position.
        previous_actions: The action that led to each position; ignored where `ages` is 0.
        ages: How many of the preceding positions belong to the same episode.
        history_length: The most observations in a window.
    """
    lags = np.minimum(ages, min(history_length - 1, len(ages)))
    steps = np.column_stack([previous_actions, observations]).astype(np.int64)
    positions, codes = index_distinct_rows([_encode_histories(steps, lags), steps[:, 1] + 1])
    validate_window_total(history_length, int((lags[positions] + 1).sum()))
    sequence, ends = steps.ravel(), 2 * positions + 2
    spans = zip((ends - 2 * lags[positions] - 1).tolist(), ends.tolist(), strict=True)
    return [tuple(sequence[start:end].tolist()) for start, end in spans], codes


def validate_window_total(history_length: int, observation_count: int) -> None:
    """Reject distinct windows that hold more than `MAX_WINDOW_OBSERVATIONS` in total."""
    if observation_count > MAX_WINDOW_OBSERVATIONS:
        raise ValidationError(
            f"history_length={history_length:,} gives distinct windows with at least "
            f"{observation_count:,} observations in total, and the limit is "
            f"{MAX_WINDOW_OBSERVATIONS:,}. Pass a shorter history_length."
        )


def _encode_histories(steps: Ints, lags: Ints) -> Ints:
    """Return keys that are equal where the `lags` preceding observations and actions are.

    `steps` holds (previous action, observation), each at least −1. Each pass doubles the span that
    a key covers, as in suffix sorting, so N positions take O(N) memory at any history length.
    """
    actions, observations = steps.T + 2
    keys = np.where(lags > 0, np.roll(observations, 1) * (actions.max() + 1) + actions, 0)
    span, max_lag = 1, int(lags.max())
    while shift := max(min(span, max_lag - span), 0):
        if keys.max() >= 2**31:
            keys = np.unique(keys, return_inverse=True)[1] + 1
        keys = keys * (keys.max() + 1) + np.where(lags > shift, np.roll(keys, shift), 0)
        span += shift
    return keys
