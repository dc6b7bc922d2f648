"""RiverSwim (Strehl and Littman): a small reward near the start, and a large one upstream."""

import numpy as np

from bisim_gym._utils.validation import validate_integer
from bisim_gym.mdp.model import MDP
from bisim_gym.problems.problem import Problem, attach_default_baseline

DOWN, UP = range(2)
# The action, its move and its probability. In the last state, the move 0 becomes −1.
OUTCOMES = ((DOWN, -1, 1.0), (UP, -1, 0.1), (UP, 0, 0.6), (UP, 1, 0.3))


def build_river_swim(n_states: int = 6, *, discount: float = 0.95) -> Problem:
    """Build a chain with reward 5 for staying in state 0, and 10,000 for staying in the last.

    The start is state 1 or 2. Swimming down always succeeds. Swimming up advances with probability
    0.3 and moves back with 0.1. In the last state it stays with 0.3, and otherwise moves back.

    >>> build_river_swim().mdp
    <MDP 6 states, 2 actions, 24 outcomes, discount 0.95>
    """
    last_state = validate_integer("n_states", n_states, minimum=3, maximum=10**7) - 1
    state = np.repeat(np.arange(n_states), len(OUTCOMES))
    action, move, probability = np.tile(OUTCOMES, (n_states, 1)).T
    move[(state == last_state) & (move == 0)] = -1
    mdp = MDP.from_outcomes(
        (n_states, 2),
        state=state,
        action=action,
        next_state=np.clip(state + move, 0, last_state),
        probability=probability,
        reward=5 * ((state == 0) & (action == DOWN)) + 10_000 * (state + move > last_state),
        discount=discount,
        initial=np.isin(np.arange(n_states), (1, 2)) / 2,
    )
    return attach_default_baseline(mdp)
