"""A policy table that acts in an env, and the validation of policies and actions."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from bisim_gym._utils.arrays import Floats
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import validate_distributions, validate_integer
from bisim_gym.data.augmentation import StateAugmentation, Window
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.envs.description import EnvDescription, describe_env
from bisim_gym.simulation.sampler import RESULT, build_policy_table, draw_slot
from bisim_gym.spi.decision import Decision
from bisim_gym.spi.inputs import PolicyInputs


def validate_policy(description: EnvDescription, policy: ArrayLike) -> Floats:
    """Return `policy` as a table over the env's ground states."""
    if policy is None:
        raise ValidationError(
            "policy is None. decision.policy is None when improved=False and baseline was "
            "omitted. Pass baseline= to improve."
        )
    if isinstance(policy, Decision) and policy.inputs.augmentation:
        raise ValidationError(
            "policy acts on the step or the history, so it is no table over the env's states. "
            "Pass Agent(env, policy)."
        )
    table = validate_distributions("policy", policy)
    if table.shape != (shape := description.setting.schema.policy_shape):
        hint = " Turn a table over blocks into one with abstraction.lift()."
        raise ValidationError(
            f"policy has shape {table.shape}, but must have shape {shape}: one row for each "
            f"ground state.{hint if description.block_wrapper else ''}"
        )
    return description.setting.require_allowed_policy(table)


def encode_action(actions: SpaceEncoder, action: object, observation: object) -> int:
    """Return the index of the `action` that an agent returned for `observation`."""
    try:
        return actions.encode(action)
    except TypeError, ValueError:
        raise ValidationError(
            f"At {observation!r} the agent returned {action!r}, which is not one of the env's "
            f"{actions.size} actions. It must return the action alone."
        ) from None


class Agent[ObsType, ActType]:
    """A function from an observation of `env` to an action, drawn from the table `policy`.

    In an env that emits blocks, it acts on the ground state behind the latest observation. Under a
    `horizon` or a `history_length`, it keeps the step and the window: call `reset` before each
    episode, as `rollout` and `record` do.

    Args:
        env: Has discrete observations and actions.
        policy: Action probabilities over ground states, shape (S, A); or a `Decision`, which
            carries its horizon and history length.
        horizon: For an array over the states of `add_horizon`, shape (horizon · S, A).
        seed: Seeds the draws, independently of an env with the same seed. By default, random.

    Raises:
        ValidationError: `env` is not discrete, or `policy` is not a table of that shape.

    >>> env = gym.make("Garnet-v0")
    >>> Agent(env, np.eye(3)[[2] * 30])(env.reset(seed=0)[0])
    2
    """

    def __init__(
        self,
        env: gym.Env[ObsType, ActType],
        policy: ArrayLike,
        *,
        horizon: int | None = None,
        seed: int | None = None,
    ) -> None:
        description = describe_env(env)
        self._get_state: Callable[[ObsType], int] = description.get_ground_state
        self._decode = description.actions.decode
        self._permutation = description.setting.action_permutation
        self._inputs = policy.inputs if isinstance(policy, Decision) else PolicyInputs()
        if horizon is not None and not self._inputs.augmentation:
            states = description.setting.schema.ground_states
            horizon = validate_integer("horizon", horizon, minimum=1)
            self._inputs = PolicyInputs(augmentation=StateAugmentation(states, horizon))
        if augmentation := self._inputs.augmentation:
            if augmentation.observes_blocks:
                self._get_state = description.observations.encode
            table = self._inputs.extend_policy(
                _validate_augmented(description, policy, augmentation)
            )
        else:
            table = validate_policy(description, policy)
        self._starts, self._slots = build_policy_table(table).convert_for_python()
        self._random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,))).random
        self.reset()

    def reset(self) -> None:
        """Start a new episode, at step 0 and with no history."""
        self._step = 0
        self._history: Window = ()

    def __call__(self, observation: ObsType) -> ActType:
        """Return an action for `observation`, which must be the env's latest if it is a block."""
        row = state = self._get_state(observation)
        if augmentation := self._inputs.augmentation:
            if self._step == augmentation.horizon:
                raise ValidationError(
                    f"The agent has taken all horizon={self._step} steps. End the episode there, "
                    "and call agent.reset() before the next."
                )
            row = self._inputs.find_row((*self._history, state), self._step)
        slot = draw_slot(self._starts, self._slots, row, self._random())
        index = int(self._slots[slot + RESULT])
        if augmentation:
            history = (*self._history, state, index)
            self._history = (
                history[2:] if len(history) == 2 * augmentation.history_length else history
            )
            self._step += 1
        if self._permutation is not None:
            index = self._permutation.to_abstract.item(state, index)
        action: ActType = self._decode(index)
        return action


def _validate_augmented(
    description: EnvDescription, policy: ArrayLike, augmentation: StateAugmentation
) -> Floats:
    """Return `policy` as a table over the augmented states, whose observations are the env's."""
    count = description.observations.size if augmentation.observes_blocks else description.n_states
    if augmentation.observations.size != count:
        raise ValidationError(
            f"policy was learned on {augmentation.observations.size} observations, but the env has "
            f"{count}. Load the log with n_states={count}."
        )
    return validate_distributions("policy", policy, (augmentation.size, description.actions.size))
