"""A log under a finite `horizon` or a `history_length`, and its declarations."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Ints, compute_group_extremes, sum_by_group
from bisim_gym._utils.errors import ValidationError
from bisim_gym.abstraction.partition import Abstraction, as_abstraction
from bisim_gym.data.augmentation import (
    StateAugmentation,
    Window,
    find_windows,
    validate_window_total,
)
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.episodes import Episodes, shorten_episodes
from bisim_gym.data.log import MAX_RETAINED_STEPS, Log
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.data.setting import Range, Setting

# The fields of `Setting` that have a row for each state.
STATE_ARRAYS = ("baseline", "rewards", "initial", "abstraction", "action_mask")

type Reader = Callable[[], Iterator[Episodes]]
type CutReader = Callable[[], Iterator[tuple[Episodes, int]]]  # See `_iterate_cut_chunks`.
# A horizon may give the larger of these numbers of states.
MAX_SPARSE_STATES, STATES_PER_STEP = 200_000, 10


def augment_log(log: Log, horizon: float | None, history_length: int | None) -> Log:
    """Return `log` cut at a finite `horizon`, with the step and the history in its states.

    None keeps what `log` has.
    """
    setting, current = log.setting, log.schema.augmentation
    step_limit = None if horizon is None or horizon == math.inf else int(horizon)
    current_length = current.history_length if current else 1
    if step_limit in (None, setting.finite_horizon) and history_length in (None, current_length):
        return log
    if current or setting.finite_horizon:
        raise ValidationError(
            f"These data were loaded with horizon={setting.horizon} and history_length="
            f"{current_length}, which cannot be changed. Load the original data again."
        )
    if not log.whole:
        raise ValidationError(
            "A finite horizon= or a history_length= needs whole episodes, but these data are "
            "unordered transitions. Add or map the column 'episode'."
        )
    history_length = history_length or 1
    if history_length > 1 and log.schema.holds_blocks:
        setting = _restrict_to_blocks(setting)
    read_cut = partial(_iterate_cut_chunks, log.read, step_limit and min(step_limit, 2**62))
    n_steps, windows = _collect_windows(read_cut, history_length)
    augmentation = StateAugmentation(
        setting.schema.ground_states,
        None if step_limit == 1 else step_limit,
        history_length,
        windows,
        observes_blocks=history_length > 1 and log.schema.holds_blocks,
    )
    if augmentation.horizon and augmentation.size > max(
        MAX_SPARSE_STATES, STATES_PER_STEP * n_steps
    ):
        raise ValidationError(
            f"horizon={step_limit:,} gives {augmentation.size:,} states, nearly all of which these "
            f"{n_steps:,} steps never visit. Pass a shorter horizon, or horizon=math.inf."
        )
    setting = _augment_setting(setting, augmentation, step_limit)
    read: Reader = partial(_iterate_augmented_chunks, read_cut, setting, augmentation)
    if n_steps <= MAX_RETAINED_STEPS:
        read = list(read()).__iter__
    return Log(read, n_steps, log.n_episodes, setting)


def lift_declaration(name: str, value: Any, augmentation: StateAugmentation) -> Any:
    """Turn the keyword `name`, declared over observations, into one over augmented states."""
    if name == "initial":  # Episodes start at step 0, in the windows of one observation.
        return np.pad(np.asarray(value), (0, augmentation.size - len(value)))
    if name != "abstraction":
        return np.asarray(value)[augmentation.last_observations]
    blocks = as_abstraction(value)
    labels = augmentation.lift_labels(blocks.labels)
    if augmentation.history_length > 1:  # Gaps between observations do not bound those of windows.
        return Abstraction(labels)
    actions = blocks.action_labels
    return Abstraction(
        labels,
        eta=blocks.eta,
        reward_gap=blocks.reward_gap,
        l1_gap=blocks.l1_gap,
        action_labels=None if actions is None else actions[augmentation.last_observations],
    )


def _augment_setting(
    setting: Setting, augmentation: StateAugmentation, horizon: int | None
) -> Setting:
    updates: dict[str, Any] = {}
    if horizon:
        updates = {"horizon": horizon, "can_terminate": True}
        updates["return_range"] = _bound_partial_returns(setting)
        if horizon == 1 and setting.discount is None:
            updates["discount"] = 0.0  # No later reward exists, so every discount is equivalent.
    sources = {**setting.sources, **{n: "inferred" for n, v in updates.items() if v is not None}}
    updates["sources"] = sources | ({"horizon": "declared"} if horizon else {})
    for name in STATE_ARRAYS:
        if (value := getattr(setting, name)) is not None:
            updates[name] = lift_declaration(name, value, augmentation)
    if augmentation.horizon or augmentation.history_length > 1:
        updates["schema"] = _augment_schema(setting, augmentation, updates.get("abstraction"))
    return replace(setting, **updates)


def _augment_schema(
    setting: Setting, augmentation: StateAugmentation, abstraction: Abstraction | None
) -> DatasetSchema:
    schema = setting.schema
    states = augmentation.build_encoder(schema.actions)
    blocks = SpaceEncoder.from_size(abstraction.n_blocks) if abstraction else None
    if augmentation.observes_blocks:
        blocks = states
    elif schema.blocks and augmentation.history_length == 1:
        blocks = replace(augmentation, observations=schema.blocks).build_encoder(schema.actions)
    return replace(schema, ground_states=states, blocks=blocks, augmentation=augmentation)


def _bound_partial_returns(setting: Setting) -> Range | None:
    """A return that stops early is one whole return minus a later one, discounted."""
    if setting.return_range is None:
        return None
    low, high = setting.return_range
    least, most = setting.reward_range or (-1, 1)
    if setting.is_relabeled or least < 0 < most:
        return low - high, high - low
    return (0.0, high) if least >= 0 else (low, 0.0)


def _restrict_to_blocks(setting: Setting) -> Setting:
    """Return the setting whose ground states are the logged blocks, with unknown gaps."""
    if setting.action_permutation is not None:
        raise ValidationError(
            "history_length= cannot apply to the blocks and abstract actions of a homomorphism "
            "alone. Pass the log of the ground states."
        )
    labels, blocks = setting.ground_to_logged, setting.schema.states
    updates: dict[str, Any] = {"abstraction": None}
    if setting.initial is not None:
        updates["initial"] = sum_by_group(labels, setting.initial, blocks.size)
    for name in STATE_ARRAYS:
        if name not in ("initial", "abstraction") and (table := getattr(setting, name)) is not None:
            low, high = compute_group_extremes(labels, table.astype(float), blocks.size)
            if (high - low).max() > 1e-12:
                raise ValidationError(
                    f"history_length= builds windows of the logged blocks, but {name} differs "
                    f"between the members of a block. Give one that depends on the block alone."
                )
            updates[name] = low.astype(table.dtype)
    return replace(setting, schema=replace(setting.schema, ground_states=blocks), **updates)


def _iterate_cut_chunks(read: Reader, horizon: int | None) -> Iterator[tuple[Episodes, int]]:
    """Yield each chunk without its steps past `horizon`, and the age of its first step."""
    next_age = 0
    for chunk in read():
        first_age, ends = next_age * chunk.resumed, chunk.lengths
        ends[0] += first_age
        next_age = int(ends[-1])
        if horizon is None:
            yield chunk, first_age
            continue
        lengths = (chunk.lengths - (ends - horizon).clip(0)).clip(0)
        if lengths.any():
            terminated = np.where(ends >= horizon, True, chunk.terminated)
            cut = shorten_episodes(
                chunk.starts, {**chunk.arrays, "terminated": terminated}, lengths
            )
            resumed = bool(chunk.resumed and lengths[0])
            yield Episodes(chunk.setting, *cut, resumed), first_age * resumed


def _collect_windows(read_cut: CutReader, history_length: int) -> tuple[int, tuple[Window, ...]]:
    """Return the step count, and the distinct windows of several observations in index order."""
    n_steps, windows = 0, set[Window]()
    for chunk, _, found, _ in _iterate_windows(read_cut, history_length):
        n_steps += chunk.n_steps
        windows.update(window for window in found if len(window) > 1)
        validate_window_total(history_length, (sum(map(len, windows)) + len(windows)) // 2)
    return n_steps, tuple(sorted(windows, key=lambda window: (len(window), window)))


def _iterate_windows(
    read_cut: CutReader, history_length: int
) -> Iterator[tuple[Episodes, Ints, Sequence[Window], Ints]]:
    """Yield each chunk, the age of each entry of its path, and the result of `find_windows`."""
    last_window: Window = ()
    for chunk, first_age in read_cut():
        ages = np.arange(len(chunk.path)) - np.repeat(chunk.path_starts[:-1], chunk.lengths + 1)
        ages[: chunk.path_starts[1]] += first_age
        if history_length == 1:
            yield chunk, ages, (), chunk.path
            continue
        prefix = np.array(last_window[:-1] if chunk.resumed else (), np.int64)
        count = len(prefix) // 2
        previous_actions = np.insert(chunk.actions, chunk.starts[:-1], 0)[1:]
        window_ages = np.append(np.arange(count), ages)
        # No estimate reads the state after termination, so it needs no window of its own.
        window_ages[count + chunk.path_starts[1:][chunk.terminated] - 1] = 0
        windows, codes = find_windows(
            np.append(prefix[::2], chunk.path),
            np.concatenate([[0], prefix[1::2], previous_actions]),
            window_ages,
            history_length,
        )
        used, codes = np.unique(codes[count:], return_inverse=True)
        windows = [windows[index] for index in used]
        last_window = windows[codes[-1]]
        yield chunk, ages, windows, codes


def _iterate_augmented_chunks(
    read_cut: CutReader,
    setting: Setting,
    augmentation: StateAugmentation,
) -> Iterator[Episodes]:
    step_count = augmentation.horizon or 1
    for chunk, ages, windows, path in _iterate_windows(read_cut, augmentation.history_length):
        if windows:
            path = np.array([augmentation.window_indices[window] for window in windows])[path]
        offsets = np.minimum(ages, step_count - 1) * (setting.schema.states.size // step_count)
        yield replace(chunk, setting=setting, arrays={**chunk.arrays, "path": offsets + path})
