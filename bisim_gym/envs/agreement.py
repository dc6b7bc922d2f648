"""A test that an env's simulator follows its table. docs/agents.md proves its level."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.errors import ValidationError
from bisim_gym.data.episodes import Episodes, concatenate_chunks
from bisim_gym.envs.layers import AnyEnv
from bisim_gym.envs.rollouts import plan_rollout
from bisim_gym.mdp.model import MDP
from bisim_gym.mdp.planning import solve
from bisim_gym.mdp.policies import uniform_policy

TEST_LEVEL = 1e-9  # The probability of rejecting an env that follows its table.
EXPLORATION_RATES = (1.0, 0.1)  # The fraction of uniform actions in each run; others are optimal.
MAX_EPISODES, MAX_STEPS = 1000, 200  # A run also ends with its first chunk.
PRIOR_DRAWS = 10  # The weight of the table in the alternative hypothesis's prior.
REWARD_TOLERANCE = 1e-6  # Relative. Admits rewards that are float32.


def require_agreement(env: AnyEnv, mdp: MDP) -> None:
    """Raise an error if a copy of `env` generates data that `mdp` makes very unlikely."""
    log_ratios = dict(_iterate_log_ratios(_sample_episodes(_copy_env(env), mdp), mdp))
    # Each pair and the start have a test, and one more pools them all.
    threshold = math.log((mdp.rewards.size + 2) / TEST_LEVEL)
    worst = max(log_ratios, key=log_ratios.__getitem__)
    if max(log_ratios[worst], sum(log_ratios.values())) > threshold:
        raise _create_mismatch_error(
            f"its frequencies are not the table's probabilities, most of all {worst}"
        )


def _copy_env(env: AnyEnv) -> AnyEnv:
    """Return a copy that shares only the tables, and does not render."""
    base: Any = env.unwrapped
    tables = [getattr(base, name, None) for name in ("mdp", "P")]
    dynamics = getattr(base, "dynamics", None)
    tables += list(dynamics.values()) if isinstance(dynamics, dict) else []
    try:
        env_copy = copy.deepcopy(env, {id(table): table for table in tables})
    except Exception as error:
        raise ValidationError(
            f"The env cannot be copied, so its table cannot be checked: {error}. Pass a new env, "
            "without wrappers that hold files or windows."
        ) from error
    env_copy.unwrapped.render_mode = None
    return env_copy


def _sample_episodes(env: AnyEnv, mdp: MDP) -> Episodes:
    optimal, uniform, runs = solve(mdp).policy, uniform_policy(mdp), []
    for seed, rate in enumerate(EXPLORATION_RATES):
        policy = rate * uniform + (1 - rate) * optimal
        try:
            runs.append(
                next(plan_rollout(env, policy, MAX_EPISODES, MAX_STEPS, seed).iterate_chunks())
            )
        except Exception as error:
            raise _create_mismatch_error(
                f"it raised {error!r} on a transition that the table allows"
            ) from error
    return concatenate_chunks(runs)


def _iterate_log_ratios(episodes: Episodes, mdp: MDP) -> Iterator[tuple[str, float]]:
    """Yield the log-likelihood ratio of the start distribution, and of each visited pair."""
    first = episodes.path[episodes.path_starts[:-1]]
    if not (probabilities := mdp.initial[first]).all():
        raise _create_mismatch_error(
            f"it began in state {first[probabilities.argmin()]}, which is not a start"
        )
    yield "at the start", _compute_log_ratio(first, probabilities)

    table, terminations = mdp.outcomes, episodes.terminations
    terminal = np.zeros(len(table.next_states), bool) if table.terminal is None else table.terminal
    rows = episodes.states * mdp.n_actions + episodes.actions
    order = np.argsort(rows, kind="stable")
    for steps in np.split(order, np.flatnonzero(np.diff(rows[order])) + 1):
        row = rows[steps[0]]
        outcome_slice = slice(table.starts[row], table.starts[row + 1])
        location = f"in state {row // mdp.n_actions} under action {row % mdp.n_actions}"
        is_same_transition = episodes.next_states[steps, None] == table.next_states[outcome_slice]
        is_same_transition &= terminations[steps, None] == terminal[outcome_slice]
        rewards = mdp.outcome_rewards[outcome_slice]
        tolerance = mdp.reward_noise + REWARD_TOLERANCE * np.abs(rewards)
        is_match = is_same_transition & (
            np.abs(episodes.rewards[steps, None] - rewards) <= tolerance
        )
        if not (possible := is_match.any(axis=1)).all():
            step = steps[possible.argmin()]
            raise _create_mismatch_error(
                f"{location} it gave next state {episodes.next_states[step]}, reward "
                f"{episodes.rewards[step]:g} and terminated={terminations[step]}, which the table "
                "rules out"
            )
        # Noisy rewards do not distinguish outcomes.
        is_equivalent = is_same_transition if mdp.reward_noise else is_match
        yield (
            location,
            _compute_log_ratio(
                is_equivalent.argmax(axis=1), is_equivalent @ table.probabilities[outcome_slice]
            ),
        )


def _compute_log_ratio(outcomes: Ints, probabilities: NDArray[Any]) -> float:
    """Return the log-likelihood ratio of a Dirichlet mixture centered on the table to the table."""
    from scipy.special import gammaln

    _, first, counts = np.unique(outcomes, return_index=True, return_counts=True)
    expected: Floats = probabilities[first]
    prior = PRIOR_DRAWS * expected
    ratios = gammaln(prior + counts) - gammaln(prior) - counts * np.log(expected)
    return float(ratios.sum() + gammaln(PRIOR_DRAWS) - gammaln(PRIOR_DRAWS + len(outcomes)))


def _create_mismatch_error(cause: str) -> ValidationError:
    return ValidationError(
        f"The env's table disagrees with its simulator: {cause}. Build the env without the option "
        "or wrapper that changes its transitions, or learn from a rollout of it."
    )
