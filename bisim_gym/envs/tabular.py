"""The env that simulates any `MDP`."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from math import trunc
from operator import index
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Floats, freeze_array
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import validate_choice
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.envs import specs
from bisim_gym.envs.registration import ENTRY_POINT, VECTOR_ENTRY_POINT
from bisim_gym.envs.rendering import RENDER_MODES, render_state
from bisim_gym.mdp.model import MDP
from bisim_gym.problems.catalogue import build_problem
from bisim_gym.problems.problem import attach_default_baseline

if TYPE_CHECKING:
    from bisim_gym.simulation import sampler

type AliasTable = sampler.AliasTable  # Evaluated lazily, since the sampler imports Numba.

UNIFORM_BATCH_SIZE = 512


class TabularEnv(gym.Env[int, SupportsIndex]):
    """A Gymnasium env that simulates a finite MDP. It has no time limit of its own.

    If the model has an action mask, `info["action_mask"]` holds that of the new state, and `step`
    rejects a masked action.

    Args:
        mdp: The model, or the keywords of `MDP.from_outcomes`.
        problem: Instead of `mdp`, the id of a registered problem, such as "Garnet-v0".
        render_mode: What `render` returns: text, an image, or None.
        **parameters: The parameters of `problem`.

    Attributes:
        mdp: The model.
        layout: The walls, cells and goals of a grid problem, for `render`; otherwise None.
        state: The current state; None before the first reset.

    Raises:
        ValidationError: Neither `mdp` nor `problem` is given, or a parameter is invalid.

    >>> from bisim_gym import garnet
    >>> TabularEnv(garnet()).reset(seed=0)
    (0, {})
    """

    # What `step` reads. CPython does not specialize loads from a materialized `__dict__`.
    __slots__ = ("_action_mask", "_n_actions", "_noise", "_sampler", "_uniforms", "state")

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        mdp: MDP | Mapping[str, Any] | None = None,
        *,
        problem: str | None = None,
        render_mode: Literal["ansi", "rgb_array"] | None = None,
        **parameters: object,
    ) -> None:
        if isinstance(mdp, Mapping):
            mdp = MDP.from_outcomes(**mdp)
        if mdp is None and problem is not None:
            built = build_problem(problem, **parameters)
        elif isinstance(mdp, MDP) and not parameters:
            built = attach_default_baseline(mdp)
        else:
            raise ValidationError(
                "TabularEnv takes either an MDP, or a problem with its parameters. Got mdp of "
                f"type {type(mdp).__name__}, problem={problem!r} and parameters {list(parameters)}."
            )
        if render_mode is not None:
            validate_choice("render_mode", render_mode, RENDER_MODES)
        self.mdp, self._baseline, self.render_mode = built.mdp, built.baseline, render_mode
        self.layout = built.layout
        self._problem_kwargs = {"problem": problem, **parameters} if mdp is None else None
        self._spec: EnvSpec | None = None
        self.observation_space: gym.Space[Any] = gym.spaces.Discrete(self.mdp.n_states)
        self.action_space: gym.Space[Any] = gym.spaces.Discrete(self.mdp.n_actions)
        self._n_actions, self._noise = self.mdp.n_actions, self.mdp.reward_noise
        mask = self.mdp.action_mask  # `Discrete.sample` takes a mask of int8.
        self._action_mask = None if mask is None else mask.astype(np.int8)
        self.state: int | None = None
        self._uniforms: list[float] = []
        self._sampler: tuple[Callable[..., int], Any, Any, int, int] | None = None

    @cached_property
    def baseline(self) -> Floats:
        """The problem's standard baseline policy."""
        return freeze_array(self._baseline())

    @cached_property
    def abstraction(self) -> Abstraction:
        """The blocks that the model was built around, with their measured gaps."""
        from bisim_gym.abstraction.gaps import measure_abstraction

        if self.mdp.labels is None:
            raise ValidationError(
                "This model has no blocks of its own. Plant some with n_blocks, or find some "
                "with bisimulation(mdp, epsilon)."
            )
        return measure_abstraction(self.mdp, self.mdp.labels)

    @cached_property
    def alias_table(self) -> AliasTable:
        """The model's alias table, for sampling."""
        from bisim_gym.simulation.sampler import build_model_table

        return build_model_table(self.mdp)

    @property
    def spec(self) -> EnvSpec | None:
        """A JSON-serializable spec of this env. None for a very large user-defined model."""
        if (
            self._problem_kwargs is None
            and len(self.mdp.outcomes.next_states) > specs.MAX_SPEC_OUTCOMES
        ):
            return None
        spec = copy.copy(self._spec) or EnvSpec(
            "Tabular-v0", ENTRY_POINT, vector_entry_point=VECTOR_ENTRY_POINT, order_enforce=False
        )
        spec.kwargs = specs.convert_to_builtin(self._problem_kwargs) or {
            "mdp": specs.serialize_model(self.mdp)
        }
        if self.render_mode is not None:
            spec.kwargs["render_mode"] = self.render_mode
        return spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec

    @property
    def np_random(self) -> np.random.Generator:
        """The generator. Assigning one discards the numbers buffered from the previous one."""
        return super().np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed, self._uniforms = generator, -1, []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Draw a state from the start distribution."""
        super().reset(seed=seed)
        if seed is not None:
            self._uniforms = []
        draw_slot, starts, slots, result_offset, _ = self._sampler or self._load_sampler()
        uniform = (self._uniforms or self._refill_uniforms()).pop()
        self.state = int(slots[draw_slot(starts, slots, len(starts) - 2, uniform) + result_offset])
        return self.state, {} if self._action_mask is None else self._create_info()

    def step(self, action: SupportsIndex) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take `action`. Time limits are left to Gymnasium's `TimeLimit`."""
        try:
            action = index(action)
            row = self.state * self._n_actions + action  # type: ignore[operator]
        except TypeError:
            raise self._create_step_error(action) from None
        if not 0 <= action < self._n_actions:
            raise self._create_step_error(action)
        if (mask := self._action_mask) is not None and not mask.item(row):
            raise create_masked_action_error("action", action, row // self._n_actions, mask)
        draw_slot, starts, slots, result_offset, reward_offset = (
            self._sampler or self._load_sampler()
        )
        slot = draw_slot(starts, slots, row, (self._uniforms or self._refill_uniforms()).pop())
        state, reward = trunc(slots[slot + result_offset]), slots[slot + reward_offset]
        if self._noise:
            reward += self._noise * (2 * (self._uniforms or self._refill_uniforms()).pop() - 1)
        if state < 0:
            self.state = -1 - state
            return self.state, reward, True, False, {} if mask is None else self._create_info()
        self.state = state
        return state, reward, False, False, {} if mask is None else self._create_info()

    def render(self) -> Any:
        """Return text for "ansi", and an image for "rgb_array"."""
        if self.render_mode is None:
            return None
        if self.state is None:
            raise gym.error.ResetNeeded("Call reset before render.")
        return render_state(self.mdp, self.layout, self.state, self.render_mode)

    def __getstate__(self) -> dict[str, Any]:
        slots = {name: getattr(self, name) for name in TabularEnv.__slots__}
        return vars(self) | slots | {"_sampler": None}  # Memory views cannot be copied.

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def _create_info(self) -> dict[str, Any]:
        assert self._action_mask is not None
        return {"action_mask": self._action_mask[self.state].copy()}

    def _load_sampler(self) -> tuple[Callable[..., int], Any, Any, int, int]:
        from bisim_gym.simulation.sampler import RESULT, REWARD, draw_slot

        self._sampler = (draw_slot, *self.alias_table.convert_for_python(), RESULT, REWARD)
        return self._sampler

    def _refill_uniforms(self) -> list[float]:
        self._uniforms.extend(self.np_random.random(UNIFORM_BATCH_SIZE).tolist())
        return self._uniforms

    def _create_step_error(self, action: object) -> Exception:
        if self.state is None:
            return gym.error.ResetNeeded("Call reset before step.")
        return ValidationError(
            f"action must be an integer from 0 to {self._n_actions - 1}, not {action!r}."
        )


def create_masked_action_error(
    name: str, action: int, state: int, action_mask: NDArray[np.int8]
) -> ValidationError:
    """Return the error for the parameter `name`, whose value `action` is masked in `state`."""
    return ValidationError(
        f"{name}={action} is masked in state {state}, which allows the actions "
        f"{np.flatnonzero(action_mask[state]).tolist()}. Choose by info['action_mask']."
    )
