"""The Random MDPs of Laroche et al., with the second goal of Nadjahi et al."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import require_memory, validate_integer, validate_number
from bisim_gym.mdp.model import MDP
from bisim_gym.problems.garnet import garnet
from bisim_gym.problems.problem import Problem
from bisim_gym.problems.random_stream import RandomStream

HORIZON = 50  # A goal's value must exceed that of a reward this many steps away.
MAX_STATES = 2000  # Every state is tried as the goal.
MAX_PERTURBATIONS = 2**20


def build_random_mdp(
    n_states: int = 50,
    n_actions: int = 4,
    branching: int = 4,
    *,
    n_goals: int = 2,
    quality: float = 0.9,
    discount: float = 0.95,
    seed: int = 0,
) -> Problem:
    """Build a Garnet in which entering the hardest state to reach gives reward 1 and terminates.

    Args:
        n_goals: Goals after the first are sampled at random, and the baseline ignores them.
        quality: The baseline's value with one goal, from 0 (uniform) to 1 (optimal).

    >>> build_random_mdp().mdp
    <MDP 50 states, 4 actions, 800 outcomes, discount 0.95>
    """
    validate_integer("n_states", n_states, minimum=2, maximum=MAX_STATES)
    validate_integer("n_goals", n_goals, minimum=1, maximum=n_states - 1)
    validate_number("discount", discount, 0, 1, brackets="()")
    require_memory(
        f"Selecting the goal for n_states={n_states:,} and n_actions={n_actions}",
        8 * n_states**2 * (validate_integer("n_actions", n_actions, minimum=1) + 5),
        "Use fewer states or actions.",
    )
    stream = RandomStream(seed)
    model_seed, baseline_seed = stream.sample_integers(2**31 - 1, 2).tolist()
    base = garnet(n_states, n_actions, branching, discount=discount, seed=model_seed)
    hardest, order = _find_hardest_goal(base), stream.sample_permutation(n_states)
    goals = np.append(hardest, order[(order != 0) & (order != hardest)])[:n_goals]
    quality = validate_number("quality", quality, 0, 1)
    baseline = partial(_compute_baseline, _add_goals(base, goals[:1]), quality, baseline_seed)
    return Problem(_add_goals(base, goals), baseline)


def _add_goals(base: MDP, goals: Ints) -> MDP:
    is_goal = np.isin(base.outcomes.next_states, goals)
    outcomes = replace(base.outcomes, rewards=is_goal.astype(float), terminal=is_goal)
    return MDP(outcomes, None, base.discount, reward_range=(0, 1))


def _find_hardest_goal(base: MDP) -> int:
    """Run value iteration for all goals at once. Column g holds γV, and 1 at the goal itself."""
    goal_values, change = np.eye(base.n_states), 1.0
    while change > 1e-6:
        best = (
            np.asarray(base.transitions @ goal_values).reshape(*base.rewards.shape, -1).max(axis=1)
        )
        previous, goal_values = goal_values, base.discount * best
        np.fill_diagonal(goal_values, 1)
        change = (goal_values - previous).max()
    values = goal_values[0, 1:] / base.discount
    if not (is_reachable := values > base.discount**HORIZON).any():
        raise ValidationError(
            "No goal is within reach of state 0. Use another seed or more branching."
        )
    return 1 + int(np.where(is_reachable, values, np.inf).argmin())


def _compute_baseline(mdp: MDP, quality: float, seed: int) -> Floats:
    """Raise the softmax temperature halfway to `quality`, then perturb random states."""
    from scipy.special import softmax

    from bisim_gym.mdp.evaluation import performance
    from bisim_gym.mdp.planning import solve
    from bisim_gym.mdp.policies import uniform_policy

    solution = solve(mdp)
    low, high = performance(mdp, uniform_policy(mdp)), performance(mdp, solution.policy)

    def find_first_below(target_quality: float, build_policy: Callable[[int], Floats]) -> Floats:
        def is_below(n_steps: int) -> bool:
            return (
                performance(mdp, build_policy(n_steps))
                <= low + target_quality * (high - low) + 1e-12
            )

        stop = 128
        while not is_below(stop):
            if (stop := 2 * stop) > MAX_PERTURBATIONS:
                raise ValidationError(
                    f"No baseline of this model reaches quality={quality}. "
                    "Use a higher quality or another seed."
                )
        return build_policy(bisect_left(range(stop), True, lo=1, key=is_below))

    softmax_policy = find_first_below(
        (1 + quality) / 2, lambda n: softmax(2e6 * 0.9**n * solution.q, axis=1)
    )

    def perturb_policy(n_steps: int) -> Floats:
        counts = np.bincount(
            RandomStream(seed).sample_integers(mdp.n_states, n_steps), minlength=mdp.n_states
        )
        weights = softmax_policy * np.maximum(0.9 ** (counts[:, None] * solution.policy), 1e-300)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    return find_first_below(quality, perturb_policy)
