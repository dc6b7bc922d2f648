"""The bounds under confounding, against a linear programme over confounded models."""

import numpy as np
import pytest
from calibrate_confounding import ConfoundedProblem
from scipy.optimize import linprog
from scipy.special import betaln

import bisim_gym as bg
from bisim_gym.ope import confounded_sets
from bisim_gym.ope.confounded_sets import build_pairwise_set, build_rectangular_set
from bisim_gym.ope.context import EvaluationContext
from bisim_gym.ope.policy_bounds import bound_directly, bound_pairwise
from bisim_gym.ope.sensitivity import WeightLimits, bound_weights, choose_thresholds
from bisim_gym.stats.splits import choose_split

BASELINE = np.array([[0.7, 0.3], [0.4, 0.6], [0.5, 0.5]])
POLICY = np.array([[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]])
# The probabilities of (next state 0, 1, 2, termination), and the reward of each transition.
TRANSITIONS = np.random.default_rng(0).dirichlet([3, 3, 3, 9], (3, 2))
REWARDS = np.random.default_rng(1).uniform(-1, 1, (3, 2, 4))
DISCOUNT = 0.7


def solve_worst_mean(outcomes, probabilities, propensity, odds_ratio):
    """Minimize the forced mean over P(U, outcome), where each U has its own propensity."""
    odds = propensity / (1 - propensity) * odds_ratio ** np.linspace(-1, 1, 5)
    logged = np.kron(odds / (1 + odds), np.eye(len(outcomes)))
    return linprog(
        np.tile(outcomes, len(odds)),
        A_eq=np.vstack([logged, np.ones(logged.shape[1])]),
        b_eq=[*propensity * probabilities, 1],
    ).fun


def solve_worst_value(odds_ratio, sign, propensities):
    """Return the least signed value of POLICY over the models that generate the same logs."""
    values = np.zeros(4)
    for _ in range(16):
        values[:3] = [
            solve_worst_mean(
                sign * REWARDS[state, action] + DISCOUNT * values,
                TRANSITIONS[state, action],
                propensities[state, action],
                odds_ratio,
            )
            for state, action in enumerate(POLICY.argmax(axis=1))
        ]
    return values[:3].mean()


def sample_log(n_episodes):
    generator, parts = np.random.default_rng(2), []
    episodes, states = np.arange(n_episodes), generator.integers(3, size=n_episodes)
    while len(episodes):
        actions = (generator.random(len(states)) < BASELINE[states, 1]).astype(int)
        draws = generator.random((len(states), 1))
        successors = (draws > TRANSITIONS[states, actions].cumsum(axis=1)[:, :3]).sum(axis=1)
        rewards, terminated = REWARDS[states, actions, successors], successors == 3
        parts.append((episodes, states, actions, rewards, successors % 3, terminated))
        episodes, states = episodes[~terminated], successors[~terminated]
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    names = ("episode", "state", "action", "reward", "next_state", "terminated")
    return bg.prepare(
        {name: column[order] for name, column in zip(names, columns, strict=True)},
        n_states=3,
        discount=DISCOUNT,
        reward_range=(-1, 1),
        initial=np.full(3, 1 / 3),
        collection="independent",
    )


@pytest.fixture(scope="module")
def large_log():
    return sample_log(500_000)


def compute_bounds(log, policy, side, delta=0.05):
    """Return the best bound on the signed value by each method."""
    bounds = {}
    for held_out in (False, True):
        split = choose_split(log, 0, is_policy_fixed=True) if held_out else None
        context = EvaluationContext.build(log, split)
        shares = context.allocate_delta(delta)
        found = bound_pairwise(context, policy, side, shares, held_out=held_out)
        found += bound_directly(context, policy, side, shares, is_gain=False) if held_out else []
        names = ("pairwise", "joint") if held_out else ("rectangular", "union")
        bounds |= dict(zip(names, (bound.value for bound in found), strict=True))
    return bounds


@pytest.mark.parametrize("seed", range(20))
def test_penalized_mean_is_the_worst_mean_at_the_best_threshold(seed):
    generator = np.random.default_rng(seed)
    outcomes, probabilities = generator.normal(size=6), generator.dirichlet(np.ones(6))
    propensity, odds_ratio = generator.uniform(0.02, 0.98), 1 + generator.exponential(2)
    expected = solve_worst_mean(outcomes, probabilities, propensity, odds_ratio)
    limits = WeightLimits.from_propensities(np.array(propensity), odds_ratio)
    thresholds = np.append(outcomes, np.linspace(-4, 4, 50))
    means = limits.penalize(outcomes, thresholds[:, None]) @ probabilities
    assert means.max() == pytest.approx(expected, abs=1e-7)
    chosen = choose_thresholds(np.array([0, 6]), 1e12 * probabilities, outcomes, odds_ratio)
    assert limits.penalize(outcomes, chosen) @ probabilities == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("odds_ratio", [1.1, 2.5])
@pytest.mark.parametrize(("side", "sign"), [("lower", 1), ("upper", -1)])
@pytest.mark.parametrize("collector", ["unknown", "known", "off-policy"])
def test_bounds_approach_the_worst_value_from_below(large_log, collector, side, sign, odds_ratio):
    log = large_log.add_declarations(max_odds_ratio=odds_ratio)
    if collector != "unknown":
        log = log.add_declarations(baseline=BASELINE, on_policy=collector == "known")
    # An off-policy collector may have had any propensities, of which the smallest are the worst.
    propensities = BASELINE * 1e-3 if collector == "off-policy" else BASELINE
    worst = solve_worst_value(odds_ratio, sign, propensities)
    bounds = compute_bounds(log, POLICY, side)
    assert max(bounds.values()) <= worst
    assert min(bounds["pairwise"], bounds["union"]) > worst - 0.04
    assert min(bounds.values()) > worst - 0.1 - 2 * (odds_ratio - 1)


@pytest.mark.parametrize("known", [{}, {"baseline": [[0.6, 0.4]], "on_policy": True}])
def test_one_step_bounds_have_their_coverage_and_are_tight(known):
    """Rewards are continuous, so the threshold and the reward bins matter."""
    odds_ratio, delta, n_rows, results = 2, 0.5, 3000, []
    quantiles = (np.arange(400) + 0.5) / 400
    worst = solve_worst_mean(quantiles, np.full(400, 1 / 400), 0.4, odds_ratio)
    for seed in range(40):
        actions, rewards = np.random.default_rng(seed).random((2, n_rows))
        zeros = np.zeros(n_rows, int)
        table = {"state": zeros, "action": 1 * (actions < 0.4), "reward": rewards}
        log = bg.prepare(
            table | {"next_state": zeros, "terminated": zeros == 0},
            n_states=1,
            discount=0,
            reward_range=(0, 1),
            initial=[1],
            collection="independent",
            max_odds_ratio=odds_ratio,
            **known,
        )
        results.append(compute_bounds(log, np.array([[0.0, 1.0]]), "lower", delta))
    for method in ("pairwise", "joint", "union"):
        bounds = np.array([result[method] for result in results])
        assert (bounds > worst).mean() <= 0.1
        assert bounds.mean() > worst - 0.06


def test_bounds_fall_continuously_from_those_without_confounding():
    log = sample_log(3000)
    ratios = (1, 1.0001, 1.01, 1.05, 1.2, 2)
    rows = [compute_bounds(log.add_declarations(max_odds_ratio=r), POLICY, "lower") for r in ratios]
    for method in rows[0]:
        steps = np.diff([row[method] for row in rows])
        assert abs(steps[0]) < 2e-3
        assert (steps[1:] < 0).all()


def test_rectangular_set_allows_for_confounded_transitions(large_log):
    context = EvaluationContext.build(large_log.add_declarations(max_odds_ratio=2), None)
    sets = build_rectangular_set(context.get_statistics(context.aggregations[0]), 0.05).transitions
    values = np.array([1.0, -1.0, 0.5, 0.0])
    bounds = sets.compute_worst_means(values).reshape(3, 3)
    for pair in np.ndindex(3, 2):
        worst = solve_worst_mean(values, TRANSITIONS[pair], BASELINE[pair], 2)
        assert worst - 0.04 < bounds[pair] <= worst


def test_estimated_weight_limits_contain_the_true_ones():
    problem, failure_count = ConfoundedProblem(0, 2), 0
    expected = WeightLimits.from_propensities(problem.baseline.ravel(), 2)
    for seed in range(20):
        log = bg.prepare(problem.sample_log(4000, seed), max_odds_ratio=2)
        context = EvaluationContext.build(log, None)
        limits = bound_weights(context.get_statistics(context.aggregations[0]), np.log(0.05))
        failure_count += ((limits.low > expected.low) | (limits.high < expected.high)).sum()
        np.testing.assert_allclose(limits, expected, atol=0.12)
    assert failure_count <= 0.05 * 20 * 8


@pytest.mark.parametrize("initial", [None, [0.25] * 4])
def test_pairwise_bounds_spend_exactly_delta(initial, monkeypatch):
    def record_levels(statistics, log_deltas):
        propensity_levels.extend(log_deltas)
        return bound_weights(statistics, log_deltas)

    def invert_radius(counts, radii):
        return np.log(np.pi) - betaln(counts + 0.5, 0.5) - counts * radii

    propensity_levels = []
    monkeypatch.setattr(confounded_sets, "bound_weights", record_levels)
    log = bg.prepare(ConfoundedProblem(0, 2).sample_log(200, 0), max_odds_ratio=2, initial=initial)
    context = EvaluationContext.build(log, None)
    weights = np.tile([1 / 8, 1 / 8, 0], (4, 1))
    bound = build_pairwise_set(context.get_statistics(*context.aggregations), weights, np.log(0.05))
    visits = log.logged_counts.visits.ravel()
    levels = [
        *propensity_levels,
        *np.log(2 * visits + 1) - visits * bound.radii,
        *invert_radius(visits, bound.observed.radii[weights.ravel() > 0]),
        *(invert_radius(200, bound.observed.start_radius) if initial is None else ()),
    ]
    assert np.exp(levels).sum() == pytest.approx(0.05)
