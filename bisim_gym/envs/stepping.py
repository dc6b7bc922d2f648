"""Rollouts by calling `step`, for envs and agents that cannot be compiled."""

import math
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from bisim_gym._utils.validation import require_memory
from bisim_gym.data.episodes import CHUNK_STEPS, Episodes, restore_ground_actions
from bisim_gym.data.masks import ActionMaskObserver
from bisim_gym.data.setting import Setting
from bisim_gym.envs.agent import Agent, encode_action
from bisim_gym.envs.description import EnvDescription
from bisim_gym.envs.layers import AnyEnv
from bisim_gym.envs.time_limits import get_time_limit, override_time_limits
from bisim_gym.simulation.rollout import MAX_UNLIMITED_STEPS, create_step_limit_error

FLUSH_STEPS = 2**14  # Stepping is slow, so small chunks keep the progress bar current.
FLUSH_BYTES = 2**26  # Array observations end a chunk sooner, once they have this size.


def iterate_stepped_chunks(
    env: AnyEnv,
    description: EnvDescription,
    agent: Callable[[Any], Any],
    n_episodes: int,
    max_steps: int | None,
    seed: int,
    setting: Setting,
) -> Generator[Episodes]:
    """Run `agent` in `env`, which is seeded at its first reset only.

    `max_steps` replaces the env's time limits, unless it is None. Each chunk's setting has the
    action mask that the infos have shown so far.
    """
    path: list[int] = []
    actions: list[int] = []
    rewards: list[float] = []
    starts, terminations, masks = [0], list[bool](), ActionMaskObserver(setting)
    observations: list[Any] = []  # Filled only if the env emits arrays.

    def flush_chunk(resumed: bool) -> Episodes:
        columns = {"path": path, "actions": actions, "rewards": rewards, "terminated": terminations}
        arrays = {name: np.array(column) for name, column in columns.items()}
        if observations:
            arrays["observations"] = np.array(observations)
        chunk = Episodes(masks.build_setting(), np.array(starts), arrays, resumed)
        for column in (path, actions, rewards, starts, terminations, observations):
            column.clear()
        starts.append(0)
        return restore_ground_actions(chunk)

    encoder, is_unlimited = description.actions, not (max_steps or get_time_limit(env))
    logs_observations = setting.schema.holds_blocks or description.block_wrapper is None
    get_state: Callable[[Any], int] = (
        description.observations.encode if logs_observations else description.get_ground_state
    )
    flush_steps = FLUSH_STEPS
    if description.state_source is not None:
        shape, dtype = env.observation_space.shape or (), np.dtype(env.observation_space.dtype)
        observation_bytes = math.prod(shape) * dtype.itemsize
        flush_steps = min(FLUSH_STEPS, math.ceil(FLUSH_BYTES / observation_bytes))

        def get_state(observation: Any) -> int:
            observations.append(np.array(observation, dtype))
            if len(observations) % flush_steps == 0:  # An episode is buffered, and then copied.
                require_memory(
                    f"Copying {len(observations):,} observations of shape {shape}",
                    2 * len(observations) * observation_bytes,
                    "Pass a smaller max_steps, or use a smaller emission.",
                )
            return description.get_ground_state(observation)

    with override_time_limits(env, max_steps):
        for episode in range(n_episodes):
            observation, info = env.reset(seed=None if episode else seed)
            if isinstance(agent, Agent):
                agent.reset()
            path.append(get_state(observation))
            step_count, is_done = 0, False
            while not is_done:
                actions.append(action := encode_action(encoder, agent(observation), observation))
                if masks.is_active:
                    masks.add_steps(path[-1], action, info.get("action_mask"))
                observation, reward, terminated, truncated, info = env.step(encoder.decode(action))
                path.append(get_state(observation))
                rewards.append(float(reward))
                step_count += 1
                is_done = terminated or truncated or step_count == max_steps
                if is_unlimited and step_count == MAX_UNLIMITED_STEPS and not is_done:
                    raise create_step_limit_error()
                if is_done or step_count % CHUNK_STEPS == 0:
                    starts.append(len(actions))
                    terminations.append(bool(terminated))
                    if len(actions) >= flush_steps or step_count > CHUNK_STEPS:
                        yield flush_chunk(resumed=step_count > CHUNK_STEPS)
                        path.extend([] if is_done else [get_state(observation)])
    if actions:
        yield flush_chunk(resumed=False)
