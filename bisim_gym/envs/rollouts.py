"""Episodes from an env and a policy."""

import math
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from bisim_gym._utils.validation import require_memory, validate_integer
from bisim_gym.data.declarations import merge_declarations
from bisim_gym.data.episodes import CHUNK_STEPS, Episodes, concatenate_chunks
from bisim_gym.data.identity import create_stream_ids, hash_key, slice_ids
from bisim_gym.data.setting import Setting
from bisim_gym.envs.agent import Agent, validate_policy
from bisim_gym.envs.description import EnvDescription, describe_env
from bisim_gym.envs.emissions import Emitter, create_noise_generator
from bisim_gym.envs.layers import AnyEnv
from bisim_gym.envs.stepping import iterate_stepped_chunks
from bisim_gym.envs.time_limits import get_time_limit
from bisim_gym.simulation.rollout import Simulation, require_rollout_memory

type BehaviorPolicy[ObsType, ActType] = ArrayLike | Callable[[ObsType], ActType]
CHUNK_ENTRIES = 2**23  # of the array observations that are drawn at once
MAX_COUNT = 10**12  # of episodes, and of steps in one


@dataclass(frozen=True, eq=False)
class RolloutPlan:
    """The validated arguments of `rollout`, and the `setting` of its log.

    Attributes:
        agent: None where the behavior policy is the table `setting.baseline`.
        max_steps: None where the env's own time limit applies.
    """

    env: AnyEnv
    description: EnvDescription
    agent: Callable[[Any], Any] | None
    n_episodes: int
    max_steps: int | None
    seed: int
    setting: Setting

    @property
    def time_limit(self) -> int | None:
        return self.max_steps or get_time_limit(self.env)

    @property
    def min_step_count(self) -> int:
        """A lower bound on the total step count."""
        tabular = self.description.tabular
        has_fixed_length = tabular and not tabular.mdp.can_terminate
        return self.n_episodes * ((self.time_limit or 1) if has_fixed_length else 1)

    @property
    def segment_steps(self) -> int:
        """The step count after which a long episode continues in the next chunk."""
        if self.agent or (emitter := self.description.emitter) is None:
            return CHUNK_STEPS
        return min(CHUNK_STEPS, math.ceil(CHUNK_ENTRIES / emitter.space.low.size))

    def iterate_chunks(self, size: int = CHUNK_STEPS) -> Generator[Episodes]:
        """Run the episodes. `size` is the most steps in a chunk of a compiled rollout."""
        if simulation := self._create_simulation():
            chunks = simulation.iterate_chunks(self.n_episodes, min(size, self.segment_steps))
            emitter = self.description.emitter
            return _attach_observations(chunks, emitter, self.seed) if emitter else chunks
        agent = self.agent or Agent(self.env, np.asarray(self.setting.baseline), seed=self.seed)
        limits = self.n_episodes, self.max_steps
        return iterate_stepped_chunks(
            self.env, self.description, agent, *limits, self.seed, self.setting
        )

    def load_episodes(self) -> Episodes:
        """Run the episodes, and return them in memory."""
        if self.description.emitter is None and (simulation := self._create_simulation()):
            require_rollout_memory(self.min_step_count, self.n_episodes)
            return simulation.run_episodes(self.n_episodes)
        # The chunks and their concatenation are in memory at once.
        require_rollout_memory(2 * self.min_step_count, self.n_episodes)
        chunks, n_steps, n_episodes, observation_bytes = [], 0, 0, 0
        with closing(self.iterate_chunks()) as stream:
            for chunk in stream:
                chunks.append(chunk)
                n_steps, n_episodes = n_steps + chunk.n_steps, n_episodes + chunk.n_episodes
                require_rollout_memory(2 * n_steps, n_episodes)
                if chunk.observations is not None:
                    observation_bytes += chunk.observations.nbytes
                    require_memory("The observations", 2 * observation_bytes, "Use record instead.")
        chunks[0] = replace(chunks[0], setting=chunks[-1].setting)
        ids = slice_ids(create_stream_ids(self.seed, self.n_episodes, is_compiled=False))
        return concatenate_chunks(chunks).replace_arrays(ids=ids)

    def _create_simulation(self) -> Simulation | None:
        """A rollout is compiled where the model and the policy are both tables."""
        tabular, policy = self.description.tabular, self.setting.baseline
        if tabular is None or policy is None:
            return None
        # Episodes with arrays have the ids of stepped ones, so they must not copy compiled ones.
        seed = hash_key(self.seed, "arrays") if self.description.emitter else self.seed
        return Simulation(
            tabular.mdp, tabular.alias_table, policy, self.time_limit, seed, self.setting
        )


def _attach_observations(
    chunks: Iterable[Episodes], emitter: Emitter, seed: int
) -> Generator[Episodes]:
    """A resumed chunk begins with the last observation of the previous one."""
    rng, last = create_noise_generator([seed]), np.empty(0)
    for chunk in chunks:
        observations = emitter.sample_observations(chunk.path, rng)
        if chunk.resumed:
            observations[0] = last
        last = observations[-1].copy()
        yield chunk.replace_arrays(observations=observations)


def plan_rollout(
    env: AnyEnv,
    policy: BehaviorPolicy[Any, Any],
    episodes: int,
    max_steps: int | None,
    seed: int | None,
    **declarations: Any,
) -> RolloutPlan:
    """Validate the arguments of `rollout`, and resolve the setting with the user's declarations."""
    description = describe_env(env)
    measured: dict[str, Any] = {"collection": "sequential"}  # An agent may learn between episodes.
    if not callable(policy):
        table = validate_policy(description, policy)
        measured = {"baseline": table, "on_policy": True, "collection": "independent"}
    setting = merge_declarations(description.setting, measured, "measured")
    setting = replace(setting, is_in_collection_order=True)
    if max_steps is not None:
        max_steps = validate_integer("max_steps", max_steps, minimum=1, maximum=MAX_COUNT)
    return RolloutPlan(
        env,
        description,
        policy if callable(policy) else None,
        validate_integer("episodes", episodes, minimum=1, maximum=MAX_COUNT),
        max_steps,
        validate_integer("seed", np.random.default_rng().integers(2**63) if seed is None else seed),
        merge_declarations(setting, declarations),
    )


def rollout[ObsType, ActType](
    env: gym.Env[ObsType, ActType],
    policy: BehaviorPolicy[ObsType, ActType],
    *,
    episodes: int,
    max_steps: int | None = None,
    seed: int | None = None,
) -> Episodes:
    """Run `policy` in `env`, and return the episodes in memory.

    Args:
        env: Any Gymnasium env with discrete observations and actions. Or one that emits arrays,
            through `RichObservation` or another observation wrapper around a `TabularEnv`.
        policy: An (S, A) table over ground states, or a function from observation to action.
        episodes: The episode count.
        max_steps: Truncates each episode after this many calls of `env.step`, instead of at the
            env's own time limit.
        seed: Determines the episodes. By default, random.

    Returns:
        The episodes, with the declarations that follow from `env` and `policy`. Arrays are in
        `.observations`, beside the ground states.

    Raises:
        ValidationError: An argument is invalid, the agent returns an invalid action, or there is
            no time limit and an episode may never end.
        MemoryError: The episodes would not fit in memory.

    >>> rollout(gym.make("Garnet-v0"), np.full((30, 3), 1 / 3), episodes=5, seed=0)
    <Episodes 1,000 steps in 5 episodes, 30 states, 3 actions>
    """
    return plan_rollout(env, policy, episodes, max_steps, seed).load_episodes()
