"""The bisimulation metric, against POT, the paper's linear programme and closed forms."""

import copy
import itertools
import tracemalloc

import gymnasium as gym
import numpy as np
import ot
import pytest
from scipy import sparse
from scipy.optimize import linprog

import bisim_gym as bg
from bisim_gym._utils import compilation
from bisim_gym.abstraction.metric import fixed_point, pair_sweep

KINDS = ("sparse", "dense", "deterministic", "ties", "uneven", "tiny masses")


def build_edge_case_model(kind, seed, discount=0.9, n_states=8):
    """Every third model can terminate."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    shape = (n_states, int(rng.integers(1, 4)), n_states)
    one = np.eye(n_states)[rng.integers(n_states, size=shape[:2])]
    masses = one + {
        "sparse": rng.random(shape) * (rng.random(shape) < 2 / n_states),
        "dense": 9 * rng.random(shape),
        "deterministic": 0,
        "ties": (rng.random(shape) < 0.4) * (1 - one),
        "uneven": rng.random(shape) * (rng.random((*shape[:2], 1)) < 0.3),
        "tiny masses": 10.0 ** rng.integers(-25, 0, shape),
    }[kind]  # fmt: skip
    rewards = rng.normal(size=shape[:2])
    is_terminal = rng.random(shape) < 0.15 * (seed % 3 == 0)
    rows = masses / masses.sum(axis=2, keepdims=True)
    return bg.MDP(
        rows, rewards.round() if kind == "ties" else rewards, discount, terminal=is_terminal
    )


def add_absorbing_state(mdp):
    n_states, n_actions = mdp.rewards.shape
    rows = np.zeros((n_states + 1, n_actions, n_states + 1))
    rows[:-1, :, :-1] = mdp.continuation.toarray().reshape(n_states, n_actions, -1)
    rows[:-1, :, -1], rows[-1, :, -1] = mdp.termination, 1
    return bg.MDP(rows, np.vstack([mdp.rewards, np.zeros(n_actions)]), mdp.discount)


def solve_transport_with_pot(p, q, distances):
    return ot.emd2(p, q, distances.copy())


def solve_transport_dual(p, q, distances):
    """Tercan and Ozay's Eq. 4."""
    unit = np.eye(len(p))
    differences = (unit[:, None] - unit).reshape(-1, len(p))
    return -linprog(q - p, differences, distances.ravel(), bounds=(0, 1)).fun


def apply_operator(mdp, distances, transport=solve_transport_with_pot):
    rows = mdp.transitions.toarray().reshape(*mdp.rewards.shape, -1)
    image = np.zeros_like(distances)
    for s, t in itertools.combinations(range(mdp.n_states), 2):
        image[s, t] = image[t, s] = max(
            (1 - mdp.discount) * abs(mdp.rewards[s, a] - mdp.rewards[t, a])
            + mdp.discount * transport(rows[s, a], rows[t, a], distances)
            for a in range(mdp.n_actions)
        )
    return image


@pytest.mark.parametrize("discount", [0, 0.5, 0.95, 0.999])
@pytest.mark.parametrize("kind", KINDS)
def test_is_the_fixed_point_by_pot(kind, discount):
    for seed in range(3):
        mdp = build_edge_case_model(kind, seed, discount)
        reference = add_absorbing_state(mdp)
        metric = bg.bisimulation_metric(reference, tol=1e-8)
        residual = np.abs(apply_operator(reference, metric.distances) - metric.distances).max()
        assert metric.error <= 1e-8
        assert residual <= (1 - discount) * metric.error + 1e-13
        terminating_metric = bg.bisimulation_metric(mdp)
        assert (
            np.abs(terminating_metric.distances - metric.distances[:-1, :-1]).max()
            <= terminating_metric.error + 1e-8
        )


def test_is_the_fixed_point_by_the_papers_linear_programme():
    mdp = bg.garnet(9, 2, 4, seed=3)
    distances = bg.bisimulation_metric(mdp, tol=1e-9).distances
    assert apply_operator(mdp, distances, solve_transport_dual) == pytest.approx(
        distances, abs=1e-8
    )


def test_rows_with_more_than_256_successors():
    rng = np.random.default_rng(0)
    rows = np.eye(300)
    rows[:3] = rng.dirichlet(np.ones(300), 3)
    rewards = rng.random(300)
    d = bg.bisimulation_metric(bg.MDP(rows[:, None], rewards[:, None], 0.5), 1e-9).distances
    for s, t in [(0, 1), (1, 2), (0, 299)]:
        expected = (
            abs(rewards[s] - rewards[t]) + solve_transport_with_pot(rows[s], rows[t], d)
        ) / 2
        assert d[s, t] == pytest.approx(expected, abs=1e-9)


def test_figure_1():
    distances = bg.bisimulation_metric(bg.tercan_ozay_figure_1(), tol=1e-10).distances
    printed = distances[[1, 1, 2, 0, 0, 0], [3, 2, 3, 1, 2, 3]]
    assert printed == pytest.approx([0.005, 0.01, 0.015, 0.0145, 0.0045, 0.0195], abs=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_is_a_pseudometric_that_bounds_values(kind):
    for seed in range(12):
        mdp = build_edge_case_model(
            kind, seed, (0.7, 0.99, 0.999, 0.9)[seed % 4], n_states=3 + 2 * seed
        )
        metric, solution = bg.bisimulation_metric(mdp), bg.solve(mdp)
        d, values = metric.distances, solution.values
        assert metric.error <= 1e-6
        assert np.array_equal(d, d.T) and not d.diagonal().any() and d.min() >= 0
        assert (d[:, None] <= d[:, :, None] + d + 3 * metric.error).all()
        gaps = np.abs(values[:, None] - values) - 2 * solution.error
        assert ((1 - mdp.discount) * gaps <= d + metric.error).all()


def test_metric_error_bound_is_valid_and_tight():
    ratios = []
    for kind, seed, tol in itertools.product(KINDS, range(4), (0.3, 1e-2, 1e-4)):
        mdp = build_edge_case_model(kind, seed, 0.8)
        coarse, fine = bg.bisimulation_metric(mdp, tol), bg.bisimulation_metric(mdp, 1e-11)
        assert coarse.error <= tol
        ratios.append((np.abs(coarse.distances - fine.distances).max() - 1e-11) / coarse.error)
    assert 0.6 < max(ratios) <= 1


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e9, 1e200])
def test_rewards_of_any_scale(scale):
    unit = bg.garnet(12, 2, 3, discount=0.999)
    metric = bg.bisimulation_metric(bg.MDP(unit.transitions, scale * unit.rewards, 0.999))
    assert metric.error <= 1e-6 * scale
    expected = bg.bisimulation_metric(unit).distances
    assert metric.distances / scale == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("linear_solver_works", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_fallback_converges_whatever_the_linear_solver_does(kind, linear_solver_works, monkeypatch):
    mdp = build_edge_case_model(kind, 1, 0.99 if linear_solver_works else 0.7)
    expected = bg.bisimulation_metric(mdp)
    monkeypatch.setattr(fixed_point, "MAX_STALLED_ITERATIONS", 0)
    if not linear_solver_works:
        noise = np.random.default_rng(0).standard_normal
        monkeypatch.setattr(
            fixed_point,
            "solve_approximately",
            lambda chain, *_: noise(len(chain.gains), np.float32),
        )
    metric = bg.bisimulation_metric(mdp)
    assert metric.error <= 1e-6
    assert metric.distances == pytest.approx(expected.distances, abs=2e-6)


def test_slow_ring_has_its_closed_form():
    # On a deterministic cycle, each state reaches the one rewarded state once per period.
    n_states, discount = 60, 0.999
    states = np.arange(n_states)
    mdp = bg.MDP(np.eye(n_states)[states - 1, None], states[:, None] == 0, discount)
    discounted_rewards = (1 - discount) * discount**states / (1 - discount**n_states)
    expected = (discounted_rewards[:, None] + discounted_rewards) * (1 - np.eye(n_states))
    assert bg.bisimulation_metric(mdp).distances == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("lax", [False, True])
def test_result_does_not_depend_on_the_chunking(lax, monkeypatch):
    mdp = build_edge_case_model("uneven", 0, n_states=40)
    assert mdp.n_actions > 1
    reference = bg.bisimulation_metric(mdp, lax=lax)
    monkeypatch.setattr(compilation, "N_THREADS", 7)
    monkeypatch.setattr(
        pair_sweep, "partition_range", lambda n, cost, **_: compilation.partition_range(n, 1e8)
    )
    assert np.array_equal(bg.bisimulation_metric(mdp, lax=lax).distances, reference.distances)


def test_work_and_memory_stay_small():
    mdp = bg.garnet(300, 4, 5)
    bg.bisimulation_metric(bg.garnet())
    tracemalloc.start()
    metric = bg.bisimulation_metric(mdp)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert metric.n_sweeps <= 10
    assert peak <= 120 * 300**2


@pytest.mark.parametrize("seed", range(6))
def test_on_policy_metric_is_that_of_the_chain_and_bounds_its_values(seed):
    mdp = build_edge_case_model("sparse", seed)
    policy = np.random.default_rng(seed).dirichlet(np.ones(mdp.n_actions), mdp.n_states)
    metric, values = bg.on_policy_metric(mdp, policy), bg.evaluate(mdp, policy)
    assert (0.1 * np.abs(values[:, None] - values) <= metric.distances + metric.error + 1e-12).all()
    reference, table = add_absorbing_state(mdp), np.vstack([policy, policy[0]])
    rows = np.einsum("sa,sax->sx", table, reference.transitions.toarray().reshape(*table.shape, -1))
    chain = bg.MDP(rows[:, None], (table * reference.rewards).sum(axis=1, keepdims=True), 0.9)
    expected = bg.bisimulation_metric(chain).distances[:-1, :-1]
    assert metric.distances == pytest.approx(expected, abs=2e-6)


def test_constant_rewards_give_zero_distances():
    assert bg.bisimulation_metric(bg.MDP([[[1.0]]], [[3.0]], 0.9)).distances.tolist() == [[0]]
    flat = bg.MDP(bg.garnet().transitions, np.ones((30, 3)), 0.9)
    assert not bg.bisimulation_metric(flat).distances.any()


def test_progress_bar(capsys):
    bg.bisimulation_metric(bg.garnet(), progress=True)
    assert "metric" in capsys.readouterr().err


def test_invalid_arguments_are_rejected():
    huge = bg.MDP(sparse.eye_array(10**6), np.arange(10**6)[:, None], 0.9)
    with pytest.raises(MemoryError, match=r"1,000,000 states would need [\d,.]+ GB"):
        bg.bisimulation_metric(huge)
    with pytest.raises(ValueError, match="needs a discount of at most"):
        bg.bisimulation_metric(bg.MDP([[[1.0]]], [[1.0]], 1, terminal=[True]))
    with pytest.raises(ValueError, match="finer than floats allow"):
        bg.bisimulation_metric(bg.garnet(), tol=1e-16)
    with pytest.raises(ValueError, match="tol must be"):
        bg.bisimulation_metric(bg.garnet(), tol=0)


@pytest.mark.parametrize("reward", [1e-300, 1e-310, 5e-324])
def test_subnormal_rewards(reward):
    mdp = bg.MDP(np.eye(2)[:, None], [[0], [reward]], 0.9)
    for metric in bg.bisimulation_metric(mdp), bg.on_policy_metric(mdp, np.ones((2, 1))):
        assert abs(metric.distances[0, 1] - reward) <= metric.error <= 1e-6 * reward + 1e-322


def test_a_penalty_limits_the_error_only_through_rounding():
    base = bg.garnet(12, 2, 3)
    rewards = base.rewards.copy()
    rewards[:, 0] = 0
    expected = bg.bisimulation_metric(bg.MDP(base.transitions, rewards, 0.95)).distances
    rewards[:, 0] = -1e9
    metric = bg.bisimulation_metric(bg.MDP(base.transitions, rewards, 0.95))
    assert metric.error <= 1e-6 and metric.distances == pytest.approx(expected, abs=2e-6)
    rewards[0, 0] = 0
    assert bg.bisimulation_metric(bg.MDP(base.transitions, rewards, 0.95)).error < 1e-11 * 1e9


def apply_lax_operator(mdp, distances, mask):
    rows = mdp.transitions.toarray().reshape(*mdp.rewards.shape, -1)
    image = np.zeros_like(distances)
    for s, t in itertools.combinations(range(mdp.n_states), 2):
        costs = np.array(
            [
                [
                    (1 - mdp.discount) * abs(mdp.rewards[s, a] - mdp.rewards[t, b])
                    + mdp.discount * solve_transport_with_pot(rows[s, a], rows[t, b], distances)
                    for b in np.flatnonzero(mask[t])
                ]
                for a in np.flatnonzero(mask[s])
            ]
        )
        image[s, t] = image[t, s] = max(costs.min(axis=0).max(), costs.min(axis=1).max())
    return image


@pytest.mark.parametrize("discount", [0, 0.5, 0.95, 0.999])
@pytest.mark.parametrize("kind", KINDS)
def test_lax_metric_is_the_fixed_point_by_pot(kind, discount):
    for seed in range(3):
        mdp = build_edge_case_model(kind, seed, discount)
        reference = add_absorbing_state(mdp)
        mask = np.random.default_rng(seed).random(reference.rewards.shape) < (1, 1, 0.6)[seed]
        mask[:, -1] |= ~mask.any(axis=1)
        metric = bg.bisimulation_metric(copy.replace(reference, action_mask=mask), 1e-8, lax=True)
        image = apply_lax_operator(reference, metric.distances, mask)
        assert metric.error <= 1e-8
        assert np.abs(image - metric.distances).max() <= (1 - discount) * metric.error + 1e-13
        terminating = bg.bisimulation_metric(copy.replace(mdp, action_mask=mask[:-1]), lax=True)
        difference = terminating.distances - metric.distances[:-1, :-1]
        assert np.abs(difference).max() <= terminating.error + 1e-8


@pytest.mark.parametrize("kind", KINDS)
def test_lax_error_bound_holds_at_any_tolerance_and_in_the_fallback(kind, monkeypatch):
    models = [build_edge_case_model(kind, seed, 0.98, n_states=20) for seed in range(4)]
    references = [bg.bisimulation_metric(mdp, 1e-9, lax=True).distances for mdp in models]
    for max_stalled, tol in itertools.product((50, 0), (0.1, 1e-3, 1e-6)):
        monkeypatch.setattr(fixed_point, "MAX_STALLED_ITERATIONS", max_stalled)
        for mdp, expected in zip(models, references, strict=True):
            metric = bg.bisimulation_metric(mdp, tol, lax=True)
            assert np.abs(metric.distances - expected).max() - 1e-9 <= metric.error <= tol


def test_lax_metric_lies_between_the_value_gaps_and_the_plain_metric():
    mdp = gym.make("FourRooms-v0").unwrapped.mdp
    metric, values = bg.bisimulation_metric(mdp, 1e-10, lax=True), bg.solve(mdp).values
    assert (0.05 * np.abs(values[:, None] - values) <= metric.distances + 1e-8).all()
    assert (metric.distances <= bg.bisimulation_metric(mdp).distances + 2e-6).all()
    labels = bg.compute_homomorphism(mdp).labels
    assert np.array_equal(metric.distances <= metric.error, labels[:, None] == labels)
    assert metric.n_sweeps <= 20
    with pytest.raises(bg.ValidationError, match="metric is a lax metric"):
        bg.bisimulation(mdp, 0.1, metric=metric)


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e200])
def test_lax_metric_with_rewards_of_any_scale(scale):
    unit = bg.garnet(12, 3, 3)
    metric = bg.bisimulation_metric(bg.MDP(unit.transitions, scale * unit.rewards, 0.95), lax=True)
    expected = bg.bisimulation_metric(unit, lax=True).distances
    assert metric.distances / scale == pytest.approx(expected, abs=2e-6)


def test_lax_metric_rejects_too_many_actions():
    with pytest.raises(bg.ValidationError, match=r"lax=True, n_actions .* to 10,000, not 10001"):
        bg.bisimulation_metric(bg.garnet(2, 10_001, 1), lax=True)
