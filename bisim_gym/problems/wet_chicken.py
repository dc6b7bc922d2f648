"""Wet Chicken: paddle as near to a waterfall as the turbulence allows."""

from functools import partial

import numpy as np

from bisim_gym._utils.arrays import Floats
from bisim_gym._utils.validation import validate_number
from bisim_gym.mdp.model import MDP
from bisim_gym.problems.problem import Problem

SIZE = 5
PADDLE_BACK, LEFT, RIGHT = 2, 3, 4  # Action 0 drifts and action 1 holds against the current.
MOVES = np.array([(0, 0), (-1, 0), (-2, 0), (0, -1), (0, 1)])


def build_wet_chicken(*, exploration: float = 0.1, discount: float = 0.95) -> Problem:
    """Build a 5 × 5 river with state 5x + y and reward x. Past x = 4 the canoe resets to state 0.

    The current is 0.6y, and the turbulence is uniform on ±(3.5 − 0.6y). The baseline heads for the
    middle of the river, and acts uniformly with probability `exploration`.

    >>> build_wet_chicken().mdp
    <MDP 25 states, 5 actions, 482 outcomes, discount 0.95>
    """
    exploration = validate_number("exploration", exploration, 0, 1)
    states, actions = np.indices((SIZE**2, len(MOVES)))
    x, y = np.divmod(states, SIZE)
    # In tenths of a cell, so that a cell that is just out of reach gets exactly no mass.
    center, turbulence = 10 * (x + MOVES[actions, 0]) + 6 * y, 35 - 6 * y
    upper_edges = 10 * np.arange(SIZE)[:, None, None] + 5
    cumulative = np.clip((upper_edges - center + turbulence) / (2 * turbulence), 0, 1)
    next_y = np.clip(y + MOVES[actions, 1], 0, SIZE - 1)
    transitions = np.zeros((*states.shape, SIZE**2))
    for next_x, mass in enumerate(np.diff(cumulative, axis=0, prepend=0)):
        transitions[states, actions, SIZE * next_x + next_y] = mass
    transitions[:, :, 0] += 1 - cumulative[-1]
    rewards = np.broadcast_to(np.arange(SIZE**2) // SIZE, transitions.shape)
    return Problem(
        MDP(transitions, rewards, discount), partial(_build_heuristic_baseline, exploration)
    )


def _build_heuristic_baseline(exploration: float) -> Floats:
    x, y = np.divmod(np.arange(SIZE**2), SIZE)
    actions = np.select([x > 2, y < 2, y > 2], [PADDLE_BACK, RIGHT, LEFT], default=x)
    return np.asarray((1 - exploration) * np.eye(len(MOVES))[actions] + exploration / len(MOVES))
