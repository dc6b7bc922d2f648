import copy

import gymnasium as gym
import minari
import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym.abstraction.action_permutation import build_action_permutation
from bisim_gym.envs.vector import TabularVectorEnv
from bisim_gym.spi.learners import LEARNERS


def build_shuffled_model(seed, *, has_duplicates=False, is_masked=False):
    """Four copies of each of three blocks, each with its own order of the abstract actions."""
    rng, labels = np.random.default_rng(seed), np.arange(12) % 3
    extra = rng.integers(3, size=(12, int(has_duplicates or is_masked)))
    actions = rng.permuted(np.c_[np.tile(np.arange(3), (12, 1)), extra - 9 * is_masked], axis=1)
    actions = actions.clip(-1)
    rows = rng.dirichlet(np.ones(3), (3, 3))[labels[:, None], actions]
    shares = rng.dirichlet(np.ones(4), (*actions.shape, 3)).swapaxes(2, 3)
    mdp = bg.MDP(
        (shares * rows[:, :, None]).reshape(12, -1, 12),
        rng.random((3, 3))[labels[:, None], actions],
        0.6,
        reward_noise=0.2,
        action_mask=actions >= 0,
    )
    return mdp, bg.measure_abstraction(mdp, bg.Abstraction(labels, action_labels=actions))


def collect_log(mdp, blocks, episodes, seed=0, baseline=None):
    baseline = bg.uniform_policy(mdp) if baseline is None else baseline
    env = bg.AbstractObservation(bg.TabularEnv(mdp), blocks)
    return bg.rollout(env, baseline, episodes=episodes, max_steps=30, seed=seed)


def compute_gain(mdp, policy, baseline):
    return bg.performance(mdp, policy) - bg.performance(mdp, baseline)


def test_permutation_matches_labels_and_is_idempotent():
    labels = np.random.default_rng(0).integers(-1, 5, (300, 5))
    permutation = build_action_permutation(labels)
    assert (np.sort(permutation.to_ground) == np.arange(5)).all()
    aligned = permutation.align_table(labels)
    assert all(row[label] == label for row in aligned for label in row if label >= 0)
    assert np.array_equal(permutation.restore_table(aligned), labels)
    assert build_action_permutation(aligned) is None


@pytest.mark.parametrize("method", LEARNERS)
@pytest.mark.parametrize("variant", [{}, {"has_duplicates": True}, {"is_masked": True}])
def test_every_method_improves_in_ground_actions(method, variant):
    mdp, blocks = build_shuffled_model(1, **variant)
    data = collect_log(mdp, blocks, 3000)
    decision = bg.improve(data, method=method, zeta=1 if method == "n-lambda" else 0)
    gain = compute_gain(mdp, decision, data.setting.baseline)
    assert decision.improved or method == "hcpi"
    assert gain > 0 or not decision.improved
    assert decision.gain_bound is None or decision.gain_bound <= gain
    assert decision.action_names is None


@pytest.mark.parametrize("method", ["certified", "interval", "basic"])
def test_blocks_alone_give_a_near_optimal_ground_policy(method):
    mdp, blocks = build_shuffled_model(1)
    data = collect_log(mdp, blocks, 3000)
    hidden = data.abstracted()
    assert np.array_equal(hidden.actions, blocks.action_labels[data.states, data.actions])
    decision = bg.improve(hidden, method=method, rewards=mdp.rewards)
    best_gain = compute_gain(mdp, bg.solve(mdp).policy, data.setting.baseline)
    assert compute_gain(mdp, decision, data.setting.baseline) > 0.8 * best_gain


@pytest.mark.parametrize("has_duplicates", [False, True])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_bounds_on_the_quotient_cover_exact_gains(has_duplicates, is_symmetric):
    positive_count = 0
    for seed in range(6):
        mdp, blocks = build_shuffled_model(seed, has_duplicates=has_duplicates)
        baseline = bg.uniform_policy(mdp)
        if not is_symmetric:
            baseline = np.random.default_rng(seed).dirichlet(np.full(mdp.n_actions, 5), 12)
        log = bg.prepare(collect_log(mdp, blocks, 400, seed, baseline).abstracted())
        optimal = bg.solve(mdp).policy
        for decision in (bg.improve(log), bg.certify(optimal, log, held_out=True)):
            assert decision.gain_bound <= compute_gain(mdp, decision, baseline)
            positive_count += decision.improved
        estimate = bg.estimate_value(optimal, log, held_out=True)
        assert estimate.value.low <= bg.performance(mdp, optimal) <= estimate.value.high
    assert positive_count or has_duplicates


def test_gap_test_compares_equal_labels():
    mdp, blocks = build_shuffled_model(1, has_duplicates=True)
    data = collect_log(mdp, blocks, 1000)
    assert not bg.check_assumptions(data)["gaps"].failed
    swapped = blocks.action_labels.copy()
    swapped[0] = (swapped[0] + 1) % 3
    for labels in (None, swapped):
        wrong = bg.Abstraction(blocks.labels, **blocks.gaps, action_labels=labels)
        assert bg.check_assumptions(data, abstraction=wrong)["gaps"].failed


def test_wrappers_take_abstract_actions():
    mdp, blocks = build_shuffled_model(2, is_masked=True)
    mdp = copy.replace(mdp, reward_noise=0)
    rewards = bg.abstract_mdp(mdp, blocks).rewards
    env = gym.make(bg.AbstractObservation(bg.TabularEnv(mdp), blocks).spec)
    envs = bg.VectorAbstractObservation(TabularVectorEnv(3, mdp=mdp), blocks)
    (block, info), (observations, infos) = env.reset(seed=0), envs.reset(seed=0)
    for step in range(30):
        assert info["action_mask"].tolist() == [1, 1, 1, 0]
        assert infos["action_mask"].tolist() == [[1, 1, 1, 0]] * 3
        expected, expected_batch = rewards[block, step % 3], rewards[observations, range(3)]
        block, reward, *_, info = env.step(step % 3)
        observations, batch, *_, infos = envs.step(np.arange(3))
        assert np.allclose([reward, *batch], [expected, *expected_batch])
    with pytest.raises(ValueError, match="actions must be"):
        envs.step([0, 1, -1])
    table = bg.tabulate_agent(lambda block: block, env)
    assert np.array_equal(table, blocks.action_labels == blocks.labels[:, None])


@pytest.mark.parametrize("is_stepped", [False, True])
def test_datasets_store_abstract_actions_and_load_ground_ones(is_stepped):
    mdp, blocks = build_shuffled_model(3)
    mdp = copy.replace(mdp, reward_noise=0)
    env = bg.AbstractObservation(bg.TabularEnv(mdp), blocks)
    policy = np.eye(3)[np.arange(12) // 4]
    agent = bg.Agent(env, policy) if is_stepped else policy
    dataset = bg.record(env, agent, "symmetric-v0", episodes=4, max_steps=20, seed=0)
    episode = dataset[0]
    states = episode.infos["state"][:-1]
    assert np.array_equal(episode.actions, blocks.action_labels[states, states // 4])
    combined = minari.combine_datasets([dataset], "combined-v0")
    for data in map(bg.load, (dataset, dataset.filter_episodes(lambda e: e.id), combined)):
        assert data.setting.abstraction.keywords == blocks.keywords
        assert np.array_equal(data.actions, data.states // 4)
        assert np.allclose(data.rewards, mdp.rewards[data.states, data.actions])
    assert dataset.recover_environment().abstraction.keywords == blocks.keywords


@pytest.mark.parametrize("holds_blocks", [False, True])
def test_merged_and_saved_logs_keep_their_actions(holds_blocks):
    mdp, blocks = build_shuffled_model(1)
    baselines = [None, np.random.default_rng(0).dirichlet(np.ones(3), 3)]
    parts = [
        collect_log(mdp, blocks, 5, seed, None if table is None else blocks.lift(table))
        for seed, table in enumerate(baselines)
    ]
    expected = np.concatenate([part.setting.baseline[part.states, part.actions] for part in parts])
    merged = bg.concatenate_episodes(
        [each.abstracted() if holds_blocks else each for each in parts]
    )
    assert np.allclose(merged.arrays["propensities"], expected)
    bg.save_dataset(merged, "merged-v0")
    loaded = bg.load("merged-v0")
    assert np.array_equal(loaded.actions, merged.actions)
    assert loaded.setting.abstraction.keywords == blocks.keywords


def test_blocks_alone_reject_other_action_labels():
    mdp, blocks = build_shuffled_model(1)
    hidden = collect_log(mdp, blocks, 2).abstracted()
    with pytest.raises(ValueError, match="another abstraction"):
        bg.prepare(hidden, abstraction=blocks.labels)
    with pytest.raises(ValueError, match="history_length"):
        bg.prepare(hidden, history_length=2)


def test_saved_homomorphism_serves_a_table_with_a_horizon(tmp_path):
    mdp, blocks = build_shuffled_model(1)
    bg.save_abstraction(blocks, path := tmp_path / "blocks.json")
    columns = collect_log(mdp, blocks, 2000).columns()
    decision = bg.basic(columns, abstraction=path, discount=0.6, horizon=2)
    assert np.array_equal(decision.policy[12:].argmax(axis=1), mdp.rewards.argmax(axis=1))


def test_grid_envs_render_walls_goal_and_agent():
    env = gym.make("FourRooms-v0", grid=["S.#", "..G"], render_mode="ansi")
    env.reset(seed=0)
    assert env.render() == "A.#\n..G\n"
    envs = gym.make_vec("FourRooms-v0", 2, grid=["S.#", "..G"], render_mode="ansi")
    envs.reset(seed=0)
    assert envs.render() == ("A.#\n..G\n",) * 2


def test_report_of_a_decision_under_a_homomorphism(tmp_path):
    mdp, blocks = build_shuffled_model(1)
    bg.export_report(bg.improve(collect_log(mdp, blocks, 200)), path := tmp_path / "report.html")
    assert "equal action_labels" in path.read_text()


@pytest.mark.parametrize("variant", [{}, {"is_masked": True}])
def test_odds_ratio_gives_the_bound_of_the_ground_log_within_the_mask(variant):
    """Confounding rules out pooling, so a homomorphism only renames the actions."""
    mdp, blocks = build_shuffled_model(1, **variant)
    baseline, keywords = bg.uniform_policy(mdp), {"episodes": 3000, "max_steps": 30, "seed": 0}
    ground = bg.rollout(bg.TabularEnv(mdp), baseline, **keywords)
    optimal = bg.solve(mdp).policy
    expected, actual = (
        bg.certify(optimal, ground, held_out=True, max_odds_ratio=1.2, **extra).gain_bound
        for extra in ({}, {"abstraction": blocks})
    )
    assert actual == pytest.approx(expected, rel=0.02)
    assert 0 < actual < bg.certify(optimal, ground, held_out=True).gain_bound
    decision = bg.improve(ground, abstraction=blocks, max_odds_ratio=1.2)
    assert 0 < decision.gain_bound <= compute_gain(mdp, decision, baseline)
