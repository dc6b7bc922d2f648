"""What a storage backend yields, and its grouping into validated batches."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Ints, compute_row_starts
from bisim_gym._utils.errors import DataError
from bisim_gym._utils.interrupts import defer_interrupts
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.episodes import CHUNK_STEPS

MAX_BATCH_SEGMENTS = 2**13


class Segment(NamedTuple):
    """An episode as stored, or consecutive steps of a long one. The last array is the rewards."""

    episode: int
    first_step: int
    arrays: list[NDArray[Any]]
    seed: object  # of the env's reset, as stored; None if there is none


def batch_segments(segments: Iterator[Segment]) -> Iterator[list[Segment]]:
    """Yield lists of about `CHUNK_STEPS` steps at most."""
    while True:
        batch, n_steps = [], 0
        with defer_interrupts():
            for segment in segments:
                batch.append(segment)
                n_steps += len(segment.arrays[-1])
                if n_steps >= CHUNK_STEPS or len(batch) == MAX_BATCH_SEGMENTS:
                    break
        if not batch:
            return
        yield batch


def assemble_arrays(
    batch: list[Segment], states: SpaceEncoder, n_state_columns: int, actions: SpaceEncoder
) -> tuple[Ints, dict[str, NDArray[Any]]]:
    """Validate `batch`, and return the `starts` and `arrays` of its `Episodes`."""
    columns = list(zip(*(segment.arrays for segment in batch), strict=True))
    sizes = np.array([list(map(len, column)) for column in columns])
    sizes[:n_state_columns] -= 1
    if (invalid := np.flatnonzero((sizes != sizes[-1]).any(axis=0) | (sizes[-1] == 0))).size:
        n_states, n_steps = sizes[0, invalid[0]] + 1, sizes[-1, invalid[0]]
        cause = "lacks its last observation" if n_states == n_steps else "has ragged or no steps"
        raise DataError(
            f"episode {batch[invalid[0]].episode} {cause}: {n_states} observations, "
            f"{n_steps} rewards"
        )
    *components, terminations, rewards = concatenated = list(map(np.concatenate, columns))
    if dtypes := [array.dtype for array in concatenated if array.dtype.kind not in "biuf"]:
        raise DataError(f"an array holds {dtypes[0]}, not numbers")
    path = _encode_components(states, components[:n_state_columns])
    action_indices = _encode_components(actions, components[n_state_columns:])
    starts, rewards = compute_row_starts(sizes[-1]), rewards.ravel()
    terminations = terminations.astype(bool).ravel()
    terminated = terminations[starts[1:] - 1]
    terminations[starts[1:] - 1] = False
    checks = {
        "an observation outside its space": (path < 0, starts + np.arange(len(starts))),
        "an action outside its space": (action_indices < 0, starts),
        "a reward that is NaN or infinite": (~np.isfinite(rewards), starts),
        "a termination before its last step": (terminations, starts),
    }
    for cause, (is_invalid, offsets) in checks.items():
        if is_invalid.any():
            position = int(np.searchsorted(offsets, is_invalid.argmax(), "right")) - 1
            step = batch[position].first_step + is_invalid.argmax() - offsets[position]
            raise DataError(f"episode {batch[position].episode} has {cause}, at step {step}")
    arrays = {"path": path, "actions": action_indices, "rewards": rewards, "terminated": terminated}
    return starts, arrays


def _encode_components(encoder: SpaceEncoder, components: list[NDArray[Any]]) -> Ints:
    return encoder.encode_batch(
        tuple(components) if encoder.container == "tuple" else components[0]
    )
