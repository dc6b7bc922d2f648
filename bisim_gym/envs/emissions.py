"""Maps from ground states to array observations, with their noise."""

import contextlib
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bisim_gym._utils.arrays import Ints, freeze_array
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import (
    require_memory,
    validate_choice,
    validate_finite_array,
    validate_integer,
    validate_number,
)
from bisim_gym.envs.spaces import EmissionSpace
from bisim_gym.problems.random_stream import RandomStream

type EmissionName = Literal["one-hot", "linear", "image"]
# A mapping is a table as a spec stores it, with the keys "table" and "dtype".
type Emission = EmissionName | ArrayLike | Callable[..., ArrayLike] | Mapping[str, Any]
type Observations = NDArray[Any]  # float32, or uint8 for images
type Renderer = Callable[[Ints, np.random.Generator], Observations]

LINEAR_DIMENSION = 32
MIN_IMAGE_SIDE = 36  # in pixels; the least that the standard Atari network accepts
BACKGROUND_COLOR, STATE_COLOR = (59, 66, 82), (255, 160, 0)
NOISE_LIMIT = 6  # in standard deviations. Clipping the noise there keeps the space bounded.
MAX_NOISE = 1e6
MAX_UNCHECKED_ENTRIES = 10**7  # Smaller arrays skip the memory check, which is a system call.
MAX_SPEC_ENTRIES = 10**6  # A larger table is not written into a spec.


@dataclass(frozen=True, eq=False)
class Emitter:
    """Draws an observation of each state, independently of all earlier ones.

    Attributes:
        space: The space of one observation.
        render: Returns the observations before `noise` is added, as a new array.
        noise: The standard deviation of the Gaussian noise, as a fraction of 255 for images.
        spec_emission: The `emission` from which a spec rebuilds this.
    """

    space: EmissionSpace
    render: Renderer
    noise: float
    spec_emission: object

    def require_batch_memory(self, n_observations: int, bytes_per_entry: int) -> None:
        """Raise a `MemoryError` if a batch of `n_observations` does not fit."""
        if (n_entries := n_observations * self.space.low.size) > MAX_UNCHECKED_ENTRIES:
            require_memory(
                f"{n_observations:,} observations of shape {self.space.shape}",
                n_entries * bytes_per_entry,
                "Draw fewer at once, or use a smaller emission, such as 'linear'.",
            )

    def sample_observations(self, states: Ints, rng: np.random.Generator) -> Observations:
        """Return shape (len(states), *space.shape)."""
        self.require_batch_memory(len(states), bytes_per_entry=8 if self.noise else 4)
        observations = self.render(states, rng)
        if not self.noise:
            return observations
        is_image = observations.dtype == np.uint8
        noisy = rng.standard_normal(observations.shape, np.float32)
        noisy.clip(-NOISE_LIMIT, NOISE_LIMIT, out=noisy)
        noisy *= 255 * self.noise if is_image else self.noise
        noisy += observations
        if is_image:
            return np.rint(noisy, out=noisy).clip(0, 255, out=noisy).astype(np.uint8)
        return noisy


def create_emitter(emission: Emission, n_states: int, noise: float, seed: int) -> Emitter:
    """Validate the arguments of `RichObservation`, and return their emitter."""
    noise = validate_number("noise", noise, 0, MAX_NOISE)
    stream = RandomStream(validate_integer("seed", seed))
    spec_emission: object = emission
    render: Renderer
    if isinstance(emission, str):
        validate_choice("emission", emission, get_args(EmissionName.__value__))
        low, high = -1.0 if emission == "linear" else 0.0, 1.0
        if emission == "one-hot":
            render = partial(_render_one_hot, n_states)
        elif emission == "image":
            render = partial(_render_images, n_states)
        else:
            weights = 2 * stream.sample_uniform(n_states, LINEAR_DIMENSION) - 1
            render = partial(_select_rows, freeze_array(weights.astype(np.float32)))
    elif callable(emission) and _takes_generator(emission):
        first = _convert_observations([emission(0, rng=np.random.default_rng(0))])
        render, low, high = partial(_call_emission, emission, first), -math.inf, math.inf
    else:
        table = _create_table(emission, n_states)
        render, low, high = partial(_select_rows, table), float(table.min()), float(table.max())
        if table.size <= MAX_SPEC_ENTRIES:
            spec_emission = {"table": table.tolist(), "dtype": table.dtype.name}
    (sample,) = render(np.zeros(1, np.int64), np.random.default_rng(0))
    margin = (NOISE_LIMIT + 1) * noise  # One more deviation covers rounding.
    limits = (0, 255) if sample.dtype == np.uint8 else (low - margin, high + margin)
    low, high = np.array(limits, sample.dtype).tolist()
    space = EmissionSpace(low, high, sample.shape, sample.dtype, n_states=n_states)
    return Emitter(space, render, noise, spec_emission)


def create_noise_generator(seeds: list[int] | None) -> np.random.Generator:
    """Return a stream that is independent of those of an env and an `Agent` with these seeds."""
    return np.random.default_rng(np.random.SeedSequence(seeds, spawn_key=(2,)))


def _takes_generator(function: Callable[..., object]) -> bool:
    with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
        return "rng" in inspect.signature(function).parameters
    return False


def _create_table(emission: Any, n_states: int) -> Observations:
    """Return the observation of each state, shape (S, ...)."""
    if isinstance(emission, Mapping):
        emission = np.array(emission["table"], emission["dtype"])
    if callable(emission):
        n_bytes = 40 * n_states * np.size(emission(0))
        require_memory("A table of emissions", n_bytes, "Give emission a parameter rng.")
        table, repeated = (
            _convert_observations([np.array(emission(state)) for state in range(n_states)])
            for _ in range(2)
        )
        if not np.array_equal(table, repeated):
            raise ValidationError(
                "emission returned two different observations of one state. Give a random "
                "emission a parameter rng, and draw from that generator."
            )
        return freeze_array(table)
    if len(table := _convert_observations(emission)) != n_states:
        raise ValidationError(
            f"emission has {len(table)} rows, but the env has {n_states} states. Pass one "
            "observation for each state."
        )
    return freeze_array(table)


def _convert_observations(observations: Any) -> Observations:
    """Return a new array with a row for each observation: uint8 if they are, and else float32."""
    with contextlib.suppress(ValueError):  # `validate_finite_array` reports ragged rows.
        observations = np.asarray(observations)
    is_image = getattr(observations, "dtype", None) == np.uint8
    if getattr(observations, "size", 0) > MAX_UNCHECKED_ENTRIES:
        require_memory(
            f"Copying emissions of shape {observations.shape}",
            observations.size * (1 if is_image else 13),
            "Use smaller observations, or a function with a parameter rng instead of a table.",
        )
    array = observations if is_image else validate_finite_array("emission", observations)
    limit = np.finfo(np.float32).max / 2
    if not array.ndim or not array.size or not -limit <= array.min() <= array.max() <= limit:
        raise ValidationError(
            "emission must be a name, a function or an array that gives each state at least one "
            f"number within the range of float32, but it gave an array of shape {array.shape}."
        )
    rows = array[:, None] if array.ndim == 1 else array
    return rows.astype(np.uint8 if is_image else np.float32, order="C")


def _select_rows(table: Observations, states: Ints, _: np.random.Generator) -> Observations:
    return table[states]


def _call_emission(
    function: Callable[..., ArrayLike], first: Observations, states: Ints, rng: np.random.Generator
) -> Observations:
    observations = _convert_observations([np.array(function(s, rng=rng)) for s in states.tolist()])
    if (observations.shape[1:], observations.dtype) != (first.shape[1:], first.dtype):
        raise ValidationError(
            f"emission returned {observations.dtype} of shape {observations.shape[1:]}, after "
            f"{first.dtype} of shape {first.shape[1:]}. Return one dtype and shape."
        )
    return observations


def _render_one_hot(n_states: int, states: Ints, _: np.random.Generator) -> Observations:
    observations = np.zeros((len(states), n_states), np.float32)
    observations[np.arange(len(states)), states] = 1
    return observations


def _render_images(n_states: int, states: Ints, _: np.random.Generator) -> Observations:
    """Draw a square grid in row-major order, with the state's cell highlighted."""
    side = math.isqrt(n_states - 1) + 1
    cells = np.full((len(states), side, side, 3), BACKGROUND_COLOR, np.uint8)
    cells[np.arange(len(states)), states // side, states % side] = STATE_COLOR
    scale = math.ceil(MIN_IMAGE_SIDE / side)
    return cells.repeat(scale, axis=2).repeat(scale, axis=1) if scale > 1 else cells
