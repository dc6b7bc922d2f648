"""`solve` and `evaluate` at discount 1, against closed forms and linear programmes."""

from collections import Counter
from fractions import Fraction
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import sparse
from scipy.optimize import linprog

import bisim_gym as bg
from bisim_gym.mdp import shortest_path

REWARD_CHOICES = {
    "zero": ([0], [0, 1, 2]),
    "zero, costly exits": ([0], [-2, -1, 1]),
    "negative": ([-1, -0.3], [-1, 5]),
    "zero and negative": ([0, 0, -1], [-2, 0, 3]),
    "mixed": ([0, 0, -1, -2.3, -3.1, 0.7], [-2, 0, 3]),
}


def build_looping_model(kind, seed):
    """Return a model whose rewards come from `REWARD_CHOICES[kind]`: (continuing, terminating)."""
    rng = np.random.default_rng(seed)
    n_states, n_actions = int(rng.integers(2, 14)), int(rng.integers(2, 4))
    weights = np.zeros((n_states, n_actions, n_states + 1))
    for state, action in np.ndindex(n_states, n_actions):
        next_states = rng.integers(n_states, size=rng.integers(1, 3))
        weights[state, action, next_states] = rng.integers(1, 4, len(next_states))
        weights[state, action, -1] = rng.random() < 0.1
    for state in range(n_states):  # State 0 can move to the last column, which is termination.
        weights[state, rng.integers(n_actions), state - 1] += 1
    continuing, terminating = (
        rng.choice(choices, (n_states, n_actions)) for choices in REWARD_CHOICES[kind]
    )
    rewards = np.where(weights[..., -1] > 0, terminating, continuing)
    states, actions, columns = np.nonzero(weights)
    return bg.MDP.from_outcomes(
        (n_states, n_actions),
        state=states,
        action=actions,
        next_state=columns % n_states,
        probability=(weights / weights.sum(axis=2, keepdims=True))[states, actions, columns],
        reward=rewards[states, actions],
        terminated=columns == n_states,
        discount=1,
    )


def build_flow_matrix(mdp):
    """Return the matrix that maps V to PV − V, with one row for each pair."""
    return mdp.continuation.toarray() - np.repeat(np.eye(mdp.n_states), mdp.n_actions, axis=0)


def compute_best_cycle_reward(mdp):
    """Return the largest reward per rewarded step over stationary flows that never terminate."""
    rewards = mdp.rewards.ravel()
    constraints = np.vstack([build_flow_matrix(mdp).T, rewards != 0])
    result = linprog(-rewards, A_eq=constraints, b_eq=np.eye(len(constraints))[-1])
    return -result.fun if result.success else -np.inf


def solve_linear_programme(mdp):
    """Return the least V ≥ r + PV that is at least 0 wherever a policy can earn 0 forever."""
    support = mdp.continuation.toarray().reshape(*mdp.rewards.shape, -1) > 0
    is_free = (mdp.rewards == 0) & (mdp.termination == 0)
    can_idle = np.ones(mdp.n_states, bool)
    for _ in range(mdp.n_states):
        can_idle = (is_free & ~(support & ~can_idle).any(axis=2)).any(axis=1)
    bounds = [(0 if flag else None, None) for flag in can_idle]
    return linprog(
        np.ones(mdp.n_states), build_flow_matrix(mdp), -mdp.rewards.ravel(), bounds=bounds
    ).x


def sum_rewards(mdp, policy, n_doublings=24):
    """Return the expected reward of the first 2²⁴ steps, without solving a linear system."""
    transitions = mdp.continuation.toarray().reshape(*policy.shape, -1)
    chain, total = np.einsum("sa,sax->sx", policy, transitions), (policy * mdp.rewards).sum(axis=1)
    for _ in range(n_doublings):
        chain, total = chain @ chain, total + chain @ total
    return total


def build_deterministic_model(next_states, rewards):
    """Return a model at discount 1 in which the next state −1 terminates."""
    next_states = np.array(next_states)
    states, actions = np.indices(next_states.shape).reshape(2, -1)
    return bg.MDP.from_outcomes(
        next_states.shape,
        state=states,
        action=actions,
        next_state=next_states.ravel().clip(0),
        probability=np.ones(next_states.size),
        reward=np.ravel(rewards),
        terminated=next_states.ravel() < 0,
        discount=1,
    )


def build_grid(size, step_reward, goal_reward, discount=1):
    """Return a grid whose moves succeed with probability 0.8, and slip sideways otherwise."""
    states, actions, turns = np.indices((size**2, 4, 3)).reshape(3, -1)
    moves = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])[(actions + turns - 1) % 4]
    next_states = (np.stack(np.divmod(states, size), axis=1) + moves).clip(0, size - 1) @ [size, 1]
    is_goal = next_states == size**2 - 1
    return bg.MDP.from_outcomes(
        (size**2, 4),
        state=states,
        action=actions,
        next_state=next_states,
        probability=np.array([0.1, 0.8, 0.1])[turns],
        reward=np.where(is_goal, goal_reward, step_reward),
        terminated=is_goal,
        discount=discount,
    )


def assert_solved(mdp, expected, max_error=1e-6):
    solution = bg.solve(mdp)
    assert abs(Fraction(solution.values[0]) - expected) <= solution.error < max_error
    assert bg.performance(mdp, solution.policy) == pytest.approx(float(expected), rel=1e-11)
    assert bg.evaluate(mdp, solution.policy) == pytest.approx(solution.values, abs=solution.error)


@pytest.mark.parametrize("n_states", [30, 3000])
def test_path_with_restarts(n_states):
    next_states = np.stack([np.zeros(n_states, int), np.arange(1, n_states + 1)], axis=1)
    next_states[-1, 1] = -1
    assert_solved(build_deterministic_model(next_states, -np.ones((n_states, 2))), -n_states)


@pytest.mark.parametrize(
    ("loop_reward", "exit_reward", "expected"),
    [(-1, 1e6, 10**6), (-1e-9, 1e6, 10**6), (0, 1, 1), (0, 0, 0), (0, -1, 0), (-1, -5, -5)],
)
def test_loop_beside_an_exit(loop_reward, exit_reward, expected):
    assert_solved(build_deterministic_model([[0, -1]], [[loop_reward, exit_reward]]), expected)


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [("FrozenLake-v1", Fraction(14, 17)), ("FrozenLake8x8-v1", 1), ("CliffWalking-v1", -14)],
)
def test_toy_text_models(env_id, expected):
    mdp = bg.from_env(gym.make(env_id), discount=1)
    solution = bg.solve(mdp)
    assert abs(solution.values[0] - expected) <= solution.error < 1e-9
    assert sum_rewards(mdp, solution.policy) == pytest.approx(solution.values, abs=1e-9)
    assert bg.evaluate(mdp, solution.policy) == pytest.approx(solution.values, abs=1e-9)


@pytest.mark.parametrize("kind", REWARD_CHOICES)
def test_random_models_match_the_linear_programme(kind):
    counts = Counter()
    for seed in range(60):
        mdp = build_looping_model(kind, seed)
        if compute_best_cycle_reward(mdp) > -1e-9:
            counts["rejected"] += 1
            with pytest.raises(ValueError, match="cycle of nonzero rewards"):
                bg.solve(mdp)
            continue
        counts["solved"] += 1
        solution, expected = bg.solve(mdp), solve_linear_programme(mdp)
        assert solution.error < 1e-7
        assert solution.values == pytest.approx(expected, abs=solution.error + 1e-9)
        assert sum_rewards(mdp, solution.policy) == pytest.approx(expected, abs=1e-7)
        assert bg.evaluate(mdp, solution.policy) == pytest.approx(expected, abs=1e-7)
    assert counts["solved"] >= 15
    assert (counts["rejected"] > 0) == (kind == "mixed")


def test_error_covers_a_search_that_stops_early(monkeypatch):
    mdp = build_deterministic_model([[-1, 1], [-1, -1]], [[1, 0], [3, 3]])
    solve_problem = shortest_path.solve_problem

    def return_first_policy(problem, initial_value, tol=0):
        if tol:
            return solve_problem(problem, initial_value, tol)
        return shortest_path.ShortestPathSolution(problem.row_starts[:-1], np.array([1.0, 3.0]))

    monkeypatch.setattr("bisim_gym.mdp.episodic.solve_problem", return_first_policy)
    solution = bg.solve(mdp)
    assert 2 <= solution.error < 2.1


@pytest.mark.parametrize("rewards", [(1, 0), (3, -1), (1, -1), (1e-12, 0)])
def test_cycles_without_a_negative_mean_are_rejected(rewards):
    mdp = build_deterministic_model([[1, -1], [0, -1]], [[rewards[0], 5], [rewards[1], 5]])
    with pytest.raises(ValueError, match="action 0 in state 0, in a cycle of nonzero rewards"):
        bg.solve(mdp)


def test_cycle_with_a_positive_reward_and_a_negative_mean_is_solved():
    assert_solved(build_deterministic_model([[1, -1], [0, -1]], [[1, 5], [-1.5, 5]]), 6)


@pytest.mark.parametrize(("step_reward", "goal_reward"), [(0, 1), (-1, -1)])
def test_slippery_grid(step_reward, goal_reward):
    mdp = build_grid(20, step_reward, goal_reward)
    solution = bg.solve(mdp)
    assert solution.error < 1e-9
    assert solution.values == pytest.approx(solve_linear_programme(mdp), abs=1e-5)
    assert sum_rewards(mdp, solution.policy) == pytest.approx(solution.values, abs=1e-9)


@pytest.mark.parametrize(("size", "seed"), [(30, 0), (30, 7), (45, 12)])
def test_frozen_lake_whose_plateaus_delay_termination(size, seed):
    env = gym.make("FrozenLake-v1", desc=generate_random_map(size, 0.9, seed))
    mdp = bg.from_env(env, discount=1)
    solution, values = bg.solve(mdp), np.zeros(mdp.n_states)
    for _ in range(20_000):  # Value iteration converges to V* from below.
        values = (mdp.rewards + (mdp.continuation @ values).reshape(-1, 4)).max(axis=1)
    assert solution.error < 1e-8
    assert solution.values == pytest.approx(values, abs=solution.error + 1e-11)


@pytest.mark.parametrize(("step_reward", "goal_reward"), [(-1, -1), (0, 1), (0, 0)])
def test_grid_needs_no_factorization(monkeypatch, step_reward, goal_reward):
    factorize = Mock(wraps=sparse.linalg.splu)
    monkeypatch.setattr("scipy.sparse.linalg.splu", factorize)
    assert bg.solve(build_grid(100, step_reward, goal_reward)).error < 1e-8
    factorize.assert_not_called()


def test_zero_rewards_give_a_policy_that_terminates():
    mdp = build_deterministic_model([[0, 1], [0, -1]], np.zeros((2, 2)))
    solution = bg.solve(mdp)
    assert (solution.q.tolist(), solution.error) == ([[0, 0], [0, 0]], 0)
    assert solution.policy.tolist() == [[0, 1], [0, 1]]


def test_zero_reward_loops_add_nothing_to_a_policy_value():
    mdp = build_deterministic_model([[1, -1], [1, -1]], [[2, 10], [0, 7]])
    policy = [[0.5, 0.5], [1, 0]]
    assert bg.evaluate(mdp, policy).tolist() == [6, 0]
    with pytest.raises(ValueError, match=r"occupancy .* is infinite"):
        bg.occupancy(mdp, policy)
    assert bg.occupancy(mdp, [[0, 1], [1, 0]]).tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize("reward", [-1, 1])
def test_a_policy_that_repeats_a_nonzero_reward_has_no_value(reward):
    mdp = build_deterministic_model([[0, -1]], [[reward, 0]])
    with pytest.raises(ValueError, match="never terminates from state 0"):
        bg.evaluate(mdp, [[1, 0]])


@pytest.mark.parametrize(("n_states", "up"), [(290, 0.5625), (60, 0.75), (400, 0.75)])
def test_episodes_too_long_for_float64_are_rejected(n_states, up):
    rows = up * np.eye(n_states, k=1) + (1 - up) * np.eye(n_states, k=-1)
    rows[0], rows[-1, -1] = np.eye(n_states)[0], up
    mdp = bg.MDP(sparse.csr_array(rows), -np.ones((n_states, 1)), 1, terminal=[0])
    with pytest.raises(ValueError, match="too long"):
        bg.solve(mdp)
    with pytest.raises(ValueError, match="too long"):
        bg.evaluate(mdp, np.ones((n_states, 1)))
