"""The slippery maze of Laroche, Trichelair and Tachet des Combes."""

from functools import partial

import numpy as np

from bisim_gym._utils.arrays import Floats
from bisim_gym._utils.validation import validate_number
from bisim_gym.mdp.model import MDP
from bisim_gym.problems.grids import GridLayout
from bisim_gym.problems.problem import Problem

SIZE = 5
GOAL = SIZE**2 - 1
MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))
SLIPS = (0.75, 0.1, 0.05, 0.1)  # by quarter turns from the intended move
WALLS = ({2, 3}, {7, 8}, {12, 13}, {13, 14}, {18, 19})  # between these states


def build_gridworld(*, sharpness: float = 25, discount: float = 0.95) -> Problem:
    """Build a 5 × 5 maze with state x + 5y. Entering state 24 gives reward 1 and terminates.

    The baseline is proportional to exp(`sharpness` · Q*).

    >>> build_gridworld().mdp.n_states
    25
    """
    transitions = np.zeros((SIZE**2, len(MOVES), SIZE**2))
    for state, action, turns in np.ndindex(GOAL, len(MOVES), len(SLIPS)):
        next_state = _apply_move(state, (action + turns) % len(MOVES))
        transitions[state, action, next_state] += SLIPS[turns]
    transitions[GOAL, :, GOAL] = 1
    rewards = np.zeros(transitions.shape)
    rewards[:GOAL, :, GOAL] = 1
    mdp = MDP(transitions, rewards, discount, terminal=[GOAL])
    return Problem(
        mdp,
        partial(_compute_softmax_baseline, mdp, validate_number("sharpness", sharpness)),
        _build_layout(),
    )


def _build_layout() -> GridLayout:
    """Cells have odd coordinates, and the walls lie between them. y points up."""
    y, x = np.divmod(np.arange(SIZE**2), SIZE)
    cells = 2 * np.column_stack([SIZE - 1 - y, x]) + 1
    walls = np.pad(np.zeros((2 * SIZE - 1, 2 * SIZE - 1), np.bool_), 1, constant_values=True)
    for states in WALLS:
        row, column = cells[list(states)].sum(axis=0) // 2
        walls[row - 1 : row + 2, column] = True  # Every wall separates two cells of one row.
    return GridLayout(walls, cells, np.array([GOAL]))


def _apply_move(state: int, move: int) -> int:
    x, y = state % SIZE + MOVES[move][0], state // SIZE + MOVES[move][1]
    is_open = 0 <= x < SIZE and 0 <= y < SIZE and {state, x + SIZE * y} not in WALLS
    return x + SIZE * y if is_open else state


def _compute_softmax_baseline(mdp: MDP, sharpness: float) -> Floats:
    from scipy.special import softmax

    from bisim_gym.mdp.planning import solve

    return softmax(sharpness * solve(mdp).q, axis=1)
