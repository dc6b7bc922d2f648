"""The env spec to store with a dataset, if another process can rebuild the env from it."""

from contextlib import closing
from dataclasses import replace

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit

from bisim_gym._utils.errors import DataError, warn_caller
from bisim_gym.data.episodes import Episodes
from bisim_gym.envs.layers import AnyEnv, iterate_layers
from bisim_gym.envs.rollouts import RolloutPlan, plan_rollout
from bisim_gym.envs.time_limits import has_single_steps

REPLAYED_STEPS = 2000


def create_spec(plan: RolloutPlan) -> EnvSpec | None:
    """Return the env's spec with the rollout's time limit. Call this before the rollout starts.

    Wrappers cache their spec, which must not capture a time limit that is being overridden.
    """
    if (spec := plan.env.spec) is None:
        return None
    if has_single_steps(plan.env):
        return replace(spec, max_episode_steps=plan.time_limit)
    if plan.max_steps is None:
        return spec
    # `gym.make` applies `max_episode_steps` inside the wrappers, where steps may be repeated.
    wrappers = (*spec.additional_wrappers, TimeLimit.wrapper_spec(max_episode_steps=plan.max_steps))
    return replace(spec, max_episode_steps=None, additional_wrappers=wrappers)


def serialize_spec(spec: EnvSpec | None, plan: RolloutPlan, first_chunk: Episodes) -> str | None:
    """Return `spec` as JSON; or None, with a warning, if it does not reproduce `first_chunk`."""
    try:
        if spec is None:
            raise DataError("it has no spec")
        text = spec.to_json()
        if "__main__:" in text or any(w.kwargs is None for w in spec.additional_wrappers):
            raise DataError("its spec names a class that another process cannot construct")
        if plan.description.tabular is None:
            with closing(gym.make(EnvSpec.from_json(text))) as env_copy:
                is_same = _get_structure(env_copy) == _get_structure(plan.env)
                if not (is_same and _is_reproduced(env_copy, plan, first_chunk)):
                    raise DataError("a copy made from its spec behaves differently")
    except Exception as error:  # Rebuilding runs the env's own code, which may raise anything.
        warn_caller(
            f"The dataset is recorded without an env spec, so recover_environment() will not "
            f"work. The env cannot be rebuilt: {error}"
        )
        return None
    return text


def _get_structure(env: AnyEnv) -> tuple[list[type], object]:
    """Return the layers' types, except time limits, and any toy-text transition table."""
    types = [type(layer) for layer in iterate_layers(env) if type(layer) is not TimeLimit]
    table = getattr(env.unwrapped, "P", None)
    return types, table if isinstance(table, dict) else None


def _is_reproduced(env_copy: AnyEnv, plan: RolloutPlan, chunk: Episodes) -> bool:
    """Return whether the same seed and actions give the same first episodes in `env_copy`."""
    n_episodes = min(int(np.searchsorted(chunk.starts, REPLAYED_STEPS)), chunk.n_episodes)
    recorded, decode = chunk.view_range(0, n_episodes), plan.description.actions.decode
    actions = iter(recorded.abstract_actions.tolist())
    replay = plan_rollout(env_copy, lambda _: decode(next(actions, 0)), n_episodes, None, plan.seed)
    replayed = next(replay.iterate_chunks())
    names = {"path", "rewards", "observations"} & recorded.arrays.keys()
    return all(np.array_equal(replayed.arrays[name], recorded.arrays[name]) for name in names)
