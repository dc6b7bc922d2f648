"""Wrappers that emit an array instead of the state, and so make a block MDP."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from bisim_gym._utils.arrays import Bools, Floats
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import validate_indices
from bisim_gym.envs.emissions import Emission, Observations, create_emitter, create_noise_generator
from bisim_gym.envs.layers import is_many_to_one, iterate_layers
from bisim_gym.envs.spaces import require_encoder
from bisim_gym.envs.wrappers import AbstractObservation, VectorAbstractObservation


class RichObservation[ObsType, ActType](
    gym.Wrapper[Observations, ActType, ObsType, ActType], gym.utils.RecordConstructorArgs
):
    """Emit an array drawn from the ground state, whose index is in `info["state"]`.

    The noise has its own random stream, seeded by `reset`, so it does not change the transitions.

    Args:
        env: Has discrete observations, which are its ground states.
        emission: "one-hot"; "linear", a random vector of 32 numbers in (−1, 1) for each state;
            "image", a grid in RGB with the state's cell highlighted; an array with a row for each
            state; or a function from a state's index to an array. A random function must draw
            from its parameter `rng`. uint8 stays uint8, and any other dtype becomes float32.
        noise: The standard deviation of Gaussian noise on each entry; for uint8, a fraction of 255.
        seed: Determines the vectors of "linear". One seed gives the same ones in every release.

    Attributes:
        emitter: Draws the observations.
        state: The index of the latest ground state, or None.

    Raises:
        ValidationError: `env` is a vector env or does not emit ground states, or another argument
            is invalid.
        MemoryError: The table of observations does not fit in memory.

    >>> RichObservation(gym.make("ZhuangFigure3-v0"), "one-hot").reset(seed=0)
    (array([1., 0., 0., 0.], dtype=float32), {'state': 0})
    """

    def __init__(
        self, env: gym.Env[ObsType, ActType], emission: Emission, *, noise: float = 0, seed: int = 0
    ) -> None:
        import bisim_gym.envs.block_space  # noqa: F401  # Registers the space with Minari.

        if isinstance(env, VectorEnv):
            raise ValidationError("env is a vector env. Wrap it in VectorRichObservation.")
        encoder = require_encoder(env.observation_space, "observations")
        has_blocks = any(isinstance(layer, AbstractObservation) for layer in iterate_layers(env))
        if has_blocks or is_many_to_one(env):
            raise ValidationError(
                "env emits blocks, but RichObservation needs ground states. Wrap the ground env. "
                "To hide states within blocks, pass emission=abstraction.lift(table)."
            )
        self._encode = encoder.encode
        self.emitter = emitter = create_emitter(emission, encoder.size, noise, seed)
        self._rng = create_noise_generator(None)
        self.state: int | None = None
        kwargs = {"emission": emitter.spec_emission, "noise": emitter.noise, "seed": int(seed)}
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **kwargs)
        super().__init__(env)  # type: ignore[arg-type]  # Gymnasium gives it the outer types.
        self.observation_space = emitter.space

    def sample_observations(self, states: ArrayLike, *, seed: int | None = None) -> Observations:
        """Draw an observation of each of `states`, without changing the env.

        Args:
            states: Indices of ground states, shape (N,).
            seed: Seeds the noise. By default, random.

        Returns:
            Shape (N, *observation_space.shape).

        Raises:
            ValidationError: An index is out of range.
            MemoryError: The observations do not fit in memory.
        """
        indices = validate_indices("states", states, self.emitter.space.n_states)
        return self.emitter.sample_observations(indices, np.random.default_rng(seed))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        """Reset the env, and return the first observation and the info."""
        state, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = create_noise_generator([seed])
        return self._emit_observation(state, info)

    def step(
        self, action: ActType
    ) -> tuple[Observations, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env, and return its result with an observation of the next state."""
        state, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._emit_observation(state, info)
        return observation, reward, terminated, truncated, info

    def _emit_observation(
        self, state: object, info: dict[str, Any]
    ) -> tuple[Observations, dict[str, Any]]:
        self.state = self._encode(state)
        observations = self.emitter.sample_observations(np.array([self.state]), self._rng)
        return observations[0], {**info, "state": self.state}


class VectorRichObservation(VectorWrapper):
    """`RichObservation` for a vector env with discrete observations.

    The ground states are in `infos["state"]`. Under same-step autoreset, an episode's last
    observation is in `infos["final_obs"]`, and its last state in `infos["final_info"]["state"]`.

    Args:
        env: The vector env.
        emission: As for `RichObservation`.
        noise: Likewise. All sub-environments draw from one stream, which `reset` seeds.
        seed: Likewise.

    Raises:
        ValidationError: `env` is no vector env or is not discrete, or as for `RichObservation`.
        MemoryError: One batch of observations does not fit in memory.
    """

    def __init__(
        self, env: VectorEnv[Any, Any, Any], emission: Emission, *, noise: float = 0, seed: int = 0
    ) -> None:
        if not isinstance(env, VectorEnv):
            raise ValidationError("env is not a vector env. Wrap it in RichObservation.")
        n_states = require_encoder(env.single_observation_space, "observations").size
        # The identity abstraction encodes the states, and adds them to the infos.
        super().__init__(VectorAbstractObservation(env, np.arange(n_states)))
        self._emitter = create_emitter(emission, n_states, noise, seed)
        self._rng = create_noise_generator(None)
        self.single_observation_space = self._emitter.space
        # A Box stores, and while it is built copies, two bounds and two flags for each entry.
        self._emitter.require_batch_memory(env.num_envs, 4 * self._emitter.space.low.itemsize + 2)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        """Reset the sub-environments, and return their first observations and the infos."""
        states, infos = self.env.reset(seed=seed, options=options)  # type: ignore[arg-type]
        if seeds := [int(item) for item in np.array(seed, object).flat if item is not None]:
            self._rng = create_noise_generator(seeds)
        return self._emitter.sample_observations(states, self._rng), infos

    def step(self, actions: ArrayLike) -> tuple[Observations, Floats, Bools, Bools, dict[str, Any]]:
        """Step the sub-environments, and return their results with arrays as observations."""
        states, rewards, terminated, truncated, infos = self.env.step(actions)
        if "final_obs" in infos:
            indices = np.flatnonzero(infos["_final_obs"])
            final_states = infos["final_info"]["state"][indices]
            infos["final_obs"] = np.full(self.num_envs, None, object)
            observations = self._emitter.sample_observations(final_states, self._rng)
            for index, observation in zip(indices, observations, strict=True):
                infos["final_obs"][index] = observation
        observations = self._emitter.sample_observations(states, self._rng)
        return observations, rewards, terminated, truncated, infos
