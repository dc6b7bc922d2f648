"""Blocks by limits on gaps or on Q*."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy.cluster import hierarchy

import bisim_gym as bg
from bisim_gym._utils.arrays import compute_group_extremes
from bisim_gym.abstraction import gaps, row_clustering


def compute_diameter(distances, labels):
    return distances[labels[:, None] == labels].max()


@pytest.mark.parametrize("seed", range(12))
def test_irrelevance_abstractions_keep_their_limits(seed):
    base, rng = bg.garnet(40, 2, 30, seed=seed), np.random.default_rng(seed)
    mdp = bg.MDP(base.transitions, base.rewards, 0.9, terminal=rng.random(40) < seed % 2 / 8)
    reward_gap, l1_gap, eta = rng.uniform([0.3, 0.4, 0.15], [1, 1.2, 0.4])
    blocks = bg.measure_abstraction(mdp, bg.model_irrelevance(mdp, reward_gap, l1_gap).labels)
    assert blocks.reward_gap <= reward_gap and blocks.l1_gap <= l1_gap
    blocks = bg.eta_abstraction(mdp, eta, reward_gap)
    assert blocks.gaps == bg.measure_abstraction(mdp, blocks.labels).gaps
    assert blocks.reward_gap <= reward_gap and blocks.eta <= eta and blocks.n_blocks < 40
    labels, q = bg.q_irrelevance(mdp, 0.4).labels, bg.solve(mdp).q
    assert compute_diameter(np.abs(q[:, None] - q).max(axis=2), labels) <= 0.4 and labels.max() < 39


def test_perturbed_planted_blocks_are_recovered():
    mdp = bg.garnet(600, 3, 4, n_blocks=8, eta=0.02)
    perturbed_rewards = (
        np.random.default_rng(0).uniform(0, 0.01, mdp.rewards.shape) + mdp.labels[:, None] % 2
    )
    hidden = bg.MDP(mdp.transitions, perturbed_rewards, 0.9)
    for blocks in bg.eta_abstraction(mdp, 0.02), bg.model_irrelevance(hidden, 0.01, 0.04):
        assert len(set(zip(blocks.labels, mdp.labels, strict=True))) == blocks.n_blocks == 8
    exact = bg.garnet(60, n_blocks=6)
    assert bg.q_irrelevance(exact).n_blocks == bg.eta_abstraction(exact, 0).n_blocks == 6


def test_a_loose_l1_bound_splits_nothing(monkeypatch):
    mdp = bg.garnet(1500, 1, 12, n_blocks=12, eta=0.2)
    exact_values = bg.measure_abstraction(mdp, mdp.labels).l1_gap
    monkeypatch.setattr(gaps, "PAIRWISE_WORK", 0)
    monkeypatch.setattr(gaps, "MIN_PIVOTS", 1)
    assert bg.measure_abstraction(mdp, mdp.labels).l1_gap > exact_values
    blocks = bg.model_irrelevance(mdp, 0, exact_values)
    assert (blocks.n_blocks, blocks.l1_gap) == (12, pytest.approx(exact_values))


@pytest.mark.parametrize("penalty", [-1e9, -1e30])
@pytest.mark.parametrize(
    "build",
    [
        bg.bisimulation,
        bg.q_irrelevance,
        lambda mdp: bg.eta_abstraction(mdp, 0.1),
        lambda mdp: bg.model_irrelevance(mdp, 1e-5, 0.1),
    ],
)
def test_a_penalty_does_not_merge_distinct_rewards(build, penalty):
    rewards = [[0.3, penalty], [0.1 + 0.2, penalty], [0.3001, penalty], [0.3, 2 * penalty]]
    mdp = bg.MDP(np.full((4, 2, 4), 0.25), rewards, 0.9)
    assert build(mdp).labels.tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("n_actions", [1, 4])
def test_large_unstructured_model_meets_its_limits(n_actions):
    mdp = bg.garnet(100_000, n_actions, 5)
    assert bg.model_irrelevance(mdp, 0.001, 0.001).n_blocks == 100_000
    q, blocks = bg.solve(mdp).q, bg.q_irrelevance(mdp, 0.05)
    low, high = compute_group_extremes(blocks.labels, q, blocks.n_blocks)
    assert (high - low).max() <= 0.05
    assert blocks.n_blocks < (100 if n_actions == 1 else 60_000)


def test_large_planted_blocks_are_found_from_transitions_alone():
    planted = bg.garnet(30_000, 4, 5, n_blocks=50, eta=0.001)
    mdp = bg.MDP(planted.transitions, np.repeat(planted.labels[:, None] % 2, 4, axis=1), 0.9)
    for blocks in bg.model_irrelevance(mdp, 0, 0.002), bg.eta_abstraction(mdp, 0.001):
        assert blocks.n_blocks == len(np.unique(50 * blocks.labels + planted.labels)) == 50


@pytest.mark.parametrize("seed", range(4))
def test_projection_and_bisection_meet_every_limit(seed, monkeypatch):
    monkeypatch.setattr(row_clustering, "MAX_LINKAGE_ROWS", 300)
    mdp = bg.garnet(1500, 1 + seed % 2, 6, n_blocks=3 + 2 * seed, eta=0.5, seed=seed)
    for limit in 0.05, 0.3, 0.45:
        assert bg.eta_abstraction(mdp, limit).eta <= limit + 1e-10
        assert bg.model_irrelevance(mdp, 0.3, 2 * limit).l1_gap <= 2 * limit + 1e-10


def test_many_large_blocks_are_bisected_before_linkage(monkeypatch):
    monkeypatch.setattr(row_clustering, "MAX_TOTAL_PAIRS", 10**5)
    linkage = Mock(wraps=hierarchy.linkage)
    monkeypatch.setattr(hierarchy, "linkage", linkage)
    mdp = bg.garnet(3000, 2, 6)
    blocks = bg.model_irrelevance(mdp, 0.6, 1)
    assert blocks.reward_gap <= 0.6 and blocks.l1_gap <= 1 + 1e-10
    assert max(len(call.args[0]) for call in linkage.call_args_list) <= 256 * 255 // 2
