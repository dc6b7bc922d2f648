"""Text and image renderings of a state."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bisim_gym.mdp.model import MDP
from bisim_gym.problems.grids import GridLayout, render_grid

RENDER_MODES = ("ansi", "rgb_array")
IMAGE_SIDE = 320
MAX_LISTED_OUTCOMES = 4
ORANGE, GRAY, BLUE = np.array([[230, 97, 1], [236, 239, 244], [33, 102, 172]])


def render_state(mdp: MDP, layout: GridLayout | None, state: int, mode: str) -> str | NDArray[Any]:
    """Return the grid of `layout` with the agent at `state`; or else `state` and its successors."""
    if layout is not None:
        return render_grid(layout, state, mode)
    return _render_text(mdp, state) if mode == "ansi" else _render_image(mdp, state)


def _render_text(mdp: MDP, state: int) -> str:
    outcomes = mdp.outcomes
    block = "" if mdp.labels is None else f", block {mdp.labels[state]}"
    lines = [f"state {state} of {mdp.n_states}{block}"]
    for action in range(mdp.n_actions):
        if mdp.action_mask is not None and not mdp.action_mask[state, action]:
            lines.append(f"  action {action}: masked")
            continue
        first, stop = outcomes.starts[state * mdp.n_actions + action :][:2]
        listed = first + np.argsort(-outcomes.probabilities[first:stop])[:MAX_LISTED_OUTCOMES]
        successors = [
            f"{outcomes.next_states[i]} ({outcomes.probabilities[i]:.0%})" for i in listed
        ]
        ellipsis = ", ..." if stop - first > MAX_LISTED_OUTCOMES else ""
        reward = mdp.rewards[state, action]
        lines.append(
            f"  action {action}: reward {reward:.3g}, next {', '.join(successors)}{ellipsis}"
        )
    return "\n".join(lines) + "\n"


def _render_image(mdp: MDP, state: int) -> NDArray[Any]:
    """Draw the states on a row-major grid: `state` in orange, and its successors in blue."""
    outcomes, side = mdp.outcomes, math.isqrt(mdp.n_states - 1) + 1
    outcome_slice = slice(*outcomes.starts[[state * mdp.n_actions, (state + 1) * mdp.n_actions]])
    mass = np.bincount(
        outcomes.next_states[outcome_slice], outcomes.probabilities[outcome_slice], mdp.n_states
    )
    colors = np.full((side * side, 3), 255, np.uint8)
    colors[: mdp.n_states] = GRAY + np.sqrt(mass / mass.max())[:, None] * (BLUE - GRAY)
    colors[state] = ORANGE
    scale = max(1, IMAGE_SIDE // side)
    image = colors.reshape(side, side, 3).repeat(scale, axis=0).repeat(scale, axis=1)
    if scale > 4:
        image[::scale], image[:, ::scale] = 255, 255
    return image
