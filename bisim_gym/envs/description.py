"""The schema and the declarations that follow from an env's stack of wrappers."""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from bisim_gym._utils.errors import ValidationError
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.declarations import measure_declarations, merge_declarations
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.data.setting import Setting, Source
from bisim_gym.envs.emissions import Emitter
from bisim_gym.envs.layers import AnyEnv, is_many_to_one, iterate_layers
from bisim_gym.envs.rich_observations import RichObservation
from bisim_gym.envs.spaces import EmissionSpace, require_encoder
from bisim_gym.envs.tabular import TabularEnv
from bisim_gym.envs.wrappers import AbstractObservation

# These exact classes change neither rewards nor dynamics. A subclass might.
KNOWN_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker, AbstractObservation)

type StateSource = TabularEnv | RichObservation[Any, Any] | AbstractObservation[Any, Any]


@dataclass(frozen=True, eq=False)
class EnvDescription:
    """An env with discrete states and actions, as a source of episodes.

    Attributes:
        observations: The encoder of what the env emits, or of the states behind its arrays.
        tabular: The base env, if its model alone determines the states and rewards.
        block_wrapper: The wrapper whose blocks the env emits, if it knows their ground states.
        setting: The schema and the declarations of any log of the env.
        state_source: If the env emits arrays, the layer that holds the latest ground state.
        emitter: What draws those arrays, where a compiled rollout of `tabular` can use it.
    """

    observations: SpaceEncoder
    tabular: TabularEnv | None
    block_wrapper: AbstractObservation[Any, Any] | None
    setting: Setting
    state_source: StateSource | None = None
    emitter: Emitter | None = None

    @property
    def actions(self) -> SpaceEncoder:
        return self.setting.schema.actions

    @property
    def n_states(self) -> int:
        """The row count of a policy table for this env."""
        return self.setting.schema.ground_states.size

    def get_ground_state(self, observation: Any) -> int:
        """Return the policy table's row for the env's latest observation."""
        if self.state_source is not None:
            if (state := self.state_source.state) is None:
                raise gym.error.ResetNeeded("Call reset on the env before the agent acts.")
            return state
        if (wrapper := self.block_wrapper) is None or wrapper.abstraction is None:
            return self.observations.encode(observation)
        if wrapper.state is None or wrapper.abstraction.labels.item(wrapper.state) != observation:
            raise ValidationError(
                f"{observation!r} is not the block that AbstractObservation emitted last. Pass "
                "the latest observation. If a wrapper changes the blocks, put AbstractObservation "
                "outside it."
            )
        return wrapper.state


def describe_env(env: AnyEnv) -> EnvDescription:
    """Return the description of `env`, which is not stepped."""
    if not isinstance(env, gym.Env):
        raise ValidationError(
            f"env must be a single Gymnasium env, not a {type(env).__name__}. Build one with "
            "gym.make(id) or TabularEnv(mdp)."
        )
    if isinstance(env.observation_space, gym.spaces.Box) and (source := _find_state_source(env)):
        return _describe_array_env(env, source)
    observations = require_encoder(env.observation_space, "observations")
    actions = require_encoder(env.action_space, "actions")
    *wrappers, base = iterate_layers(env)
    is_known = [type(layer) in KNOWN_WRAPPERS for layer in wrappers]
    wrapper = next((layer for layer in wrappers if isinstance(layer, AbstractObservation)), None)
    if wrapper and wrapper.abstraction and wrapper.observation_space == env.observation_space:
        ground_states = require_encoder(wrapper.env.observation_space, "observations")
        schema = DatasetSchema(ground_states, actions, observations, is_many_to_one(wrapper.env))
        # An outer wrapper may have changed the rewards on which the gaps were measured.
        has_gaps = all(is_known[: wrappers.index(wrapper)])
        abstraction = wrapper.abstraction if has_gaps else Abstraction(wrapper.abstraction)
        setting = Setting(schema, abstraction=abstraction, sources={"abstraction": "declared"})
    else:
        holds_blocks = wrapper is not None or is_many_to_one(env)
        sources: dict[str, Source] = {"abstraction": "inferred"} if holds_blocks else {}
        schema, wrapper = DatasetSchema(observations, actions, holds_blocks=holds_blocks), None
        setting = Setting(schema, sources=sources)
    tabular = None
    if type(base) is TabularEnv and all(is_known) and not schema.holds_blocks:
        tabular = base
        setting = merge_declarations(setting, measure_declarations(base.mdp), "measured")
    elif isinstance(base, TabularEnv):
        setting = merge_declarations(setting, {"discount": base.mdp.discount}, "measured")
    return EnvDescription(observations, tabular, wrapper, setting)


def get_stored_space(env: AnyEnv, description: EnvDescription) -> gym.Space[Any]:
    """Return the observation space of a dataset of `env`, with its marker of blocks or states."""
    space = (description.block_wrapper or env).observation_space
    if not isinstance(space, gym.spaces.Box):
        return space
    bounds = space.low, space.high
    return EmissionSpace(*bounds, space.shape, space.dtype, n_states=description.n_states)


def _find_state_source(env: AnyEnv) -> StateSource | None:
    for layer in iterate_layers(env):
        if isinstance(layer, RichObservation | TabularEnv) or _is_plain_partition(layer):
            return layer  # type: ignore[return-value]
    return None


def _is_plain_partition(layer: AnyEnv) -> bool:
    """Return whether `layer` emits the blocks of known ground states, and keeps their actions."""
    abstraction = layer.abstraction if type(layer) is AbstractObservation else None
    return abstraction is not None and abstraction.action_labels is None


def _changes_only_observations(layer: AnyEnv) -> bool:
    if isinstance(layer, AbstractObservation):
        return _is_plain_partition(layer)
    kind, base = type(layer), gym.ObservationWrapper
    has_base_methods = (kind.step, kind.reset) == (base.step, base.reset)
    return has_base_methods or kind in (*KNOWN_WRAPPERS, RichObservation)


def _describe_array_env(env: AnyEnv, source: StateSource) -> EnvDescription:
    """Describe the ground states behind the arrays of `env`.

    What is known about the ground env holds only if no wrapper around it can change the task.
    """
    ground_env = source if isinstance(source, TabularEnv) else source.env
    ground = describe_env(ground_env)
    if ground.setting.schema.holds_blocks:
        raise ValidationError(
            "env emits arrays of blocks whose ground states are unknown. Pass it without the "
            "wrapper that makes the arrays."
        )
    setting = ground.setting
    if type(env) is RichObservation and ground.tabular:
        return replace(ground, block_wrapper=None, state_source=source, emitter=env.emitter)
    wrappers = takewhile(lambda layer: layer is not ground_env, iterate_layers(env))
    if not all(map(_changes_only_observations, wrappers)):
        schema = replace(setting.schema, actions=require_encoder(env.action_space, "actions"))
        setting = merge_declarations(Setting(schema), {"discount": setting.discount}, "measured")
    return EnvDescription(ground.observations, None, None, setting, state_source=source)
