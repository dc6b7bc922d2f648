"""The registry of problems. Each entry becomes a Gymnasium id."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from bisim_gym._utils.validation import validate_choice, validate_integer
from bisim_gym.mdp.model import MDP
from bisim_gym.problems.problem import Problem, attach_default_baseline

# id: (the builder within this package, the limit on an episode's steps)
PROBLEMS: dict[str, tuple[str, int]] = {
    "CombinationLock-v0": ("combination_lock:build_combination_lock", 200),
    "FourRooms-v0": ("four_rooms:build_four_rooms", 200),
    "Garnet-v0": ("garnet:garnet", 200),
    "Gridworld-v0": ("gridworld:build_gridworld", 50),
    "RandomMDP-v0": ("random_mdp:build_random_mdp", 50),
    "RiverSwim-v0": ("river_swim:build_river_swim", 200),
    "TercanOzayFigure1-v0": ("papers:tercan_ozay_figure_1", 200),
    "WetChicken-v0": ("wet_chicken:build_wet_chicken", 200),
    "ZhuangFigure3-v0": ("papers:zhuang_figure_3", 200),
}
_get_signature = functools.cache(inspect.signature)  # It would take a seventh of `gym.make`.


def get_problem_parameters(problem_id: str) -> dict[str, Any]:
    """Return the problem's keywords with their defaults. A builder's `seed` is named `mdp_seed`."""
    parameters = _get_signature(_import_builder(problem_id)).parameters
    return {"mdp_seed" if name == "seed" else name: p.default for name, p in parameters.items()}


def build_problem(problem_id: str, **parameters: object) -> Problem:
    """Build a registered problem. Its builder returns a `Problem` or an `MDP`."""
    defaults = get_problem_parameters(problem_id)
    for name in parameters:
        validate_choice(f"{problem_id}'s parameter", name, defaults)
    if "mdp_seed" in parameters:
        parameters["seed"] = validate_integer("mdp_seed", parameters.pop("mdp_seed"))
    built = _import_builder(problem_id)(**parameters)
    return built if isinstance(built, Problem) else attach_default_baseline(built)


def _import_builder(problem_id: str) -> Callable[..., Problem | MDP]:
    module, name = PROBLEMS[validate_choice("problem", problem_id, PROBLEMS)][0].split(":")
    builder: Callable[..., Problem | MDP] = getattr(
        importlib.import_module(f"{__package__}.{module}"), name
    )
    return builder
