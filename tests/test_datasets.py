import json
import subprocess
import sys
from dataclasses import asdict

import gymnasium as gym
import minari
import numpy as np
import pytest

import bisim_gym as bg
from bisim_gym.cli.main import main
from bisim_gym.io.minari import flat_columns, saving

TABLE_KEYWORDS = {"discount": 0.1, "reward_range": (0, 1), "n_states": 2, "n_actions": 2}
SAFE, MIXED = np.array([[0.8, 0.2], [0.5, 0.5]]), np.array([[0.3, 0.7], [0.5, 0.5]])


@pytest.fixture(scope="module")
def bandit():
    """One step. Action 0 has reward 0.6; action 1 has reward 1 with probability 0.2, else 0."""
    mdp = bg.MDP.from_outcomes(
        (2, 2),
        state=[0, 0, 0, 1, 1],
        action=[0, 1, 1, 0, 1],
        next_state=[1] * 5,
        probability=[1, 0.2, 0.8, 1, 1],
        reward=[0.6, 1, 0, 0, 0],
        terminated=[1] * 5,
        discount=0.1,
    )
    return bg.TabularEnv(mdp)


@pytest.fixture(params=["in memory", "saved"])
def store(request):
    """Return the identity, or a function that saves episodes and loads them again."""
    ids = (f"stored-v{version}" for version in range(100))

    def save_and_load(episodes):
        return bg.load(bg.save_dataset(episodes, next(ids)))

    return save_and_load if request.param == "saved" else lambda episodes: episodes


def collect(env, seed, policy=MIXED, episodes=600):
    return bg.rollout(env, policy, episodes=episodes, seed=seed)


def list_failures(data, **keywords):
    return [test.name for test in bg.check_assumptions(data, **keywords).tests if test.failed]


def assert_valid_certificate(mdp, data, behavior, **keywords):
    decision = bg.improve(data, **keywords)
    assert decision.improved, decision.reason
    gain = bg.performance(mdp, decision.policy) - bg.performance(mdp, behavior)
    assert 0 < decision.gain_bound <= gain


def test_indexing_matches_a_list_of_episodes():
    env = gym.make("Gridworld-v0")
    data = bg.rollout(env, bg.half_optimal_policy(env.unwrapped.mdp), episodes=9, seed=0)

    def split_episodes(log):
        columns = log.columns()
        episodes = columns.pop("episode")
        rows = np.column_stack(list(columns.values()))
        return np.array([repr(rows[episodes == e].tolist()) for e in range(log.n_episodes)])

    for key in (
        slice(2, 5),
        slice(None, None, -2),
        slice(1, 99, 3),
        [3, -1, 3],
        np.arange(9) < 2,
        4,
    ):
        expected = np.atleast_1d(split_episodes(data)[key])
        assert split_episodes(data[key]).tolist() == expected.tolist()
    for key in (9, [9], [0.5], [True], [[0, 1]], "state"):
        with pytest.raises(IndexError):
            data[key]
    for key in ([], slice(3, 3), np.zeros(9, bool)):
        with pytest.raises(bg.ValidationError, match="none"):
            data[key]


def test_repeated_episodes_withhold_the_guarantee(bandit, store):
    data = store(collect(bandit, 0))
    rows = data.columns()
    tables = [{n: c[s] for n, c in rows.items()} for s in (slice(400), slice(300, None))]
    recorded = bg.record(bandit, MIXED, "recorded-v0", episodes=100, seed=0)
    stepped = [bg.rollout(bandit, lambda _: 1, episodes=n, seed=3) for n in (30, 40)]
    for merged in (
        bg.concatenate_episodes([data, data]),
        bg.concatenate_episodes([data[:301], store(data[300:])]),
        bg.concatenate_episodes([data, collect(bandit, 0, SAFE)]),
        bg.concatenate_episodes([recorded, data[99:]]),
        bg.concatenate_episodes(stepped),
        bg.concatenate_episodes([rows, rows], **TABLE_KEYWORDS),
        bg.concatenate_episodes(tables, **TABLE_KEYWORDS),
        bg.concatenate_episodes(tables[::-1], **TABLE_KEYWORDS),
        bg.concatenate_episodes([data, bg.load(tables[1], **TABLE_KEYWORDS)]),
        data[[*range(600), 0]],
    ):
        keywords = {"collection": "independent", "baseline": MIXED}
        decision = bg.improve(store(merged), **keywords)
        assert not decision.improved and "seed test" in decision.reason


def test_selection_by_outcome_withholds_a_false_guarantee(bandit, store):
    data = store(collect(bandit, 0, MIXED, 1500))
    is_good = data.rewards > 0
    ordered = store(bg.load(data[np.argsort(-data.rewards)], collection="independent"))
    runs = np.flatnonzero(np.diff(is_good, prepend=False, append=False)).reshape(-1, 2)
    false = bg.improve(data[is_good].columns(), **TABLE_KEYWORDS)
    assert false.gain_bound > 0 > bg.performance(bandit.mdp, false.policy) - 0.32
    for subset in (
        data[is_good],
        data[np.flatnonzero(is_good).tolist()],
        ordered[: is_good.sum()],
        ordered.between(0, is_good.sum()),
        bg.load(ordered.columns(), **TABLE_KEYWORDS)[: is_good.sum()],
        bg.concatenate_episodes(data[first:stop] for first, stop in runs),
        bg.concatenate_episodes([data[is_good], collect(bandit, 1, MIXED, 5)]),
        data[is_good][1:],
    ):
        decision = bg.improve(store(subset))
        assert not decision.improved and "selected" in decision.reason


def test_blind_subsets_and_merges_stay_certifiable(bandit, store):
    data = store(collect(bandit, 0, episodes=1200))
    tables = [collect(bandit, seed).columns() for seed in (1, 2)]
    for episodes in (
        data[100:900],
        data.between(0, 800),
        data[::2],
        bg.concatenate_episodes([data[:400], data[800:]]),
        bg.concatenate_episodes([data[1::2], data[::2]]),
        bg.concatenate_episodes(collect(bandit, seed, episodes=100) for seed in range(8)),
        store(bg.concatenate_episodes([data[:500], collect(bandit, 1)]))[50:],
        bg.concatenate_episodes(tables, **TABLE_KEYWORDS),
        bg.load(data[np.random.default_rng(0).random(1200) < 0.7], collection="independent"),
    ):
        assert_valid_certificate(bandit.mdp, store(episodes), MIXED)


def test_reordered_parts_of_a_sequential_log_are_selected(bandit):
    data = bg.rollout(bandit, lambda _: 1, episodes=40, seed=0)
    assert bg.concatenate_episodes([data[:9], data[20:]]).setting.collection is None
    assert bg.concatenate_episodes([data[20:], data[:9]]).setting.collection == "selected"


def test_merge_of_two_policies_is_usable_off_policy(store):
    env = gym.make("Garnet-v0", n_states=8, discount=0.8)
    mdp = env.unwrapped.mdp
    policies = [bg.baseline_policy(mdp, quality) for quality in (0, 0.6)]
    parts = [bg.rollout(env, p, episodes=100, seed=seed) for seed, p in enumerate(policies)]
    merged = store(bg.concatenate_episodes(parts))
    expected = [p[part.states, part.actions] for p, part in zip(policies, parts, strict=True)]
    np.testing.assert_array_equal(merged.columns()["propensity"], np.concatenate(expected))
    assert merged.setting.baseline is None and not merged.setting.is_on_policy
    assert list_failures(merged) == []
    for policy in policies:
        assert_valid_certificate(mdp, merged, policy, baseline=policy)
        assert "baseline" in list_failures(merged, baseline=policy, on_policy=True)


def test_bounds_on_merged_policies_are_calibrated(bandit):
    improved_count = 0
    for seed in range(0, 60, 2):
        parts = [collect(bandit, seed, SAFE, 300), collect(bandit, seed + 1, MIXED, 500)]
        decision = bg.improve(bg.concatenate_episodes(parts), baseline=MIXED)
        gain = bg.performance(bandit.mdp, decision.policy) - bg.performance(bandit.mdp, MIXED)
        assert not decision.improved or decision.gain_bound <= gain
        improved_count += decision.improved
    assert improved_count >= 20


def test_parts_from_different_systems_fail_the_stationarity_test(bandit):
    other = bg.TabularEnv(bg.MDP([[[0, 1]] * 2] * 2, [[0.1, 0], [0, 0]], 0.1, terminal=[1]))
    merged = bg.concatenate_episodes([collect(bandit, 0, MIXED), collect(other, 1, SAFE)])
    assert "stationarity" in list_failures(merged)


def test_merge_of_two_unknown_policies_fails_the_drift_test(bandit, store):
    tables = [collect(bandit, 0, SAFE).columns(), collect(bandit, 1, MIXED).columns()]
    merged = bg.concatenate_episodes(tables, **TABLE_KEYWORDS, collection="independent")
    assert list_failures(store(merged))[0] == "baseline_drift"


def test_merge_keeps_the_strictest_mask_and_the_widest_ranges(bandit, store):
    mask = [[True, True], [True, False]]
    first = bg.load(collect(bandit, 0).columns(), **TABLE_KEYWORDS, action_mask=mask)
    second = bg.load(collect(bandit, 1).columns(), **TABLE_KEYWORDS)
    second = bg.load(second, reward_range=(-1, 1), max_odds_ratio=2, discount=0.5)
    setting = store(bg.concatenate_episodes([first, second])).setting
    assert setting.action_mask.tolist() == mask
    assert (setting.reward_range, setting.max_odds_ratio, setting.discount) == ((-1, 1), 2, None)


RELABELED = {"rewards": [[0, 1], [0, 0]], "relabel_rewards": True}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (RELABELED, {}, "relabeled rewards"),
        (RELABELED, RELABELED | {"rewards": np.eye(2)}, "relabeled rewards"),
        (RELABELED, RELABELED | {"relabel_rewards": False}, "relabeled rewards"),
        ({"initial": [0.5, 0.5]}, {}, "differ in initial"),
        ({"initial": [0.5, 0.5]}, {"initial": [0.1, 0.9]}, "differ in initial"),
        (*({"initial": p, "starts_from_initial": True} for p in np.eye(2)), "differ in initial"),
    ],
)
def test_parts_that_define_different_tasks_are_rejected(bandit, first, second, message):
    parts = [
        bg.load(collect(bandit, seed, episodes=4).columns(), **TABLE_KEYWORDS, **keywords)
        for seed, keywords in enumerate((first, second))
    ]
    with pytest.raises(bg.ValidationError, match=message):
        bg.concatenate_episodes(parts)
    datasets = [bg.save_dataset(part, f"part-v{index}") for index, part in enumerate(parts)]
    with pytest.raises(bg.DataError, match=message):
        bg.load(minari.combine_datasets(datasets, "combined-v0"))
    merged = bg.concatenate_episodes(parts, **first).setting.declarations
    np.testing.assert_equal({name: merged[name] for name in first}, first)


def test_part_that_starts_from_its_initial_merges_with_an_undeclared_part(bandit):
    table = bg.load(collect(bandit, 1).columns(), **TABLE_KEYWORDS)
    assert bg.concatenate_episodes([collect(bandit, 0), table]).setting.initial is None


def test_combined_views_keep_the_declared_task(bandit):
    task = RELABELED | {"initial": [0.5, 0.5], "action_mask": [[True, True], [True, False]]}
    table = collect(bandit, 0, episodes=4).columns()
    dataset = bg.save_dataset(table, "part-v0", **TABLE_KEYWORDS, **task)
    view = dataset.filter_episodes(lambda episode: episode.id < 2)
    combined = bg.load(minari.combine_datasets([view], "combined-v0"))
    np.testing.assert_equal(combined.setting.declarations, task | {"collection": "selected"})


def test_failed_suite_removes_its_datasets(monkeypatch, capsys):
    def raise_disk_full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(saving, "write_episodes", raise_disk_full)
    assert main(["suite", "Garnet-v0", "ours", "--episodes", "3"]) == 2
    assert "No space" in capsys.readouterr().err
    assert minari.list_local_datasets() == {}


def test_killed_suite_can_be_repeated_beside_other_datasets(bandit, minari_root):
    arguments = ["suite", "Garnet-v0", "ours", "--episodes", "3"]
    program = f"""if True:
        import signal, bisim_gym.cli.main, bisim_gym.io.minari.saving as saving
        saving.write_episodes = lambda *_, **__: signal.raise_signal(signal.SIGKILL)
        bisim_gym.cli.main.main({arguments})
    """
    bg.record(bandit, MIXED, "ours/earlier-v0", episodes=1)
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -9
    assert list(minari.list_local_datasets()) == ["ours/earlier-v0"]
    assert main(arguments) == 0
    assert len(minari.list_local_datasets()) == 5
    assert not list(minari_root.rglob(".*"))


def test_invalid_parts_are_rejected(bandit):
    data = collect(bandit, 0)
    mislabeled = bg.load(data.columns(), **TABLE_KEYWORDS, baseline=SAFE, on_policy=True)
    with pytest.raises(bg.DataError, match=r"parts\[1\].*contradict"):
        bg.concatenate_episodes([collect(bandit, 1), mislabeled])
    logged = data.columns() | {"propensity": np.full(600, 0.5)}
    garnet = gym.make("Garnet-v0")
    for parts, message in (
        ([], "empty"),
        (data, "list of logs"),
        ([logged, collect(bandit, 1).columns()], "logged propensities"),
        ([data, bg.rollout(garnet, garnet.unwrapped.baseline, episodes=1)], "state spaces"),
        ([data, bg.load(collect(bandit, 1), horizon=1)], "horizon|augmentation"),
    ):
        with pytest.raises(bg.ValidationError, match=message):
            bg.concatenate_episodes(parts)


def create_table(states, propensity):
    return {
        "episode": [0, 0, 1],
        "state": states,
        "action": ["wait", "treat", "treat"],
        "reward": [0, 0.5, 1],
        "next_state": [states[1], "home", "home"],
        "terminated": [False, True, False],
        "propensity": [propensity] * 3,
    }


def test_tables_are_aligned_by_name_and_their_policies_compared():
    tables = create_table(["ward", "icu", "icu"], 0.5), create_table(["er", "ward", "icu"], 0.25)
    merged = bg.concatenate_episodes(tables, discount=0.9)
    names = [merged.setting.state_names[state] for state in merged.states]
    assert names == tables[0]["state"] + tables[1]["state"]
    assert merged.setting.has_unseen_states and not merged.setting.is_on_policy


@pytest.mark.parametrize("has_flat_columns", [True, False])
@pytest.mark.parametrize(
    "keywords",
    [
        {"discount": 0.9, "reward_range": (0, 1)},
        {"horizon": 2, "history_length": 2, "discount": 1},
        {"columns": {"episode": None}, "collection": "independent"},
        {"abstraction": {"state": ["ward", "icu", "home"], "block": ["a", "a", "b"]}, "eta": 0.1},
    ],
)
def test_saved_table_keeps_its_schema_and_declarations(keywords, has_flat_columns, monkeypatch):
    monkeypatch.setattr(flat_columns, "MAX_SIZE_RATIO", 100 * has_flat_columns)
    table = create_table(["ward", "icu", "icu"], 0.5) | {"truncated": [False, False, True]}
    original = bg.load(table, **keywords)
    bg.save_dataset(original, "clinic/table-v0", reference_scores=(1, 3))
    loaded, stock = bg.load("clinic/table-v0"), minari.load_dataset("clinic/table-v0")
    np.testing.assert_equal(loaded.columns(), original.columns())
    assert asdict(loaded.schema) == asdict(original.schema)
    assert repr(loaded.setting.declarations) == repr(original.setting.declarations)
    assert loaded.setting.sources == original.setting.sources
    episodes = list(stock.iterate_episodes())
    assert np.concatenate([episode.rewards for episode in episodes]).tolist() == [0, 0.5, 1]
    assert episodes[-1].infos["propensity"][1:].tolist() == [0.5]
    assert minari.get_normalized_score(stock, 2.5) == 0.75
    with pytest.raises(bg.DataError, match="concatenate_episodes"):
        bg.load(minari.combine_datasets([minari.combine_datasets([stock], "a-v0")], "b-v0"))


def test_saved_blocks_stay_blocks():
    env = gym.make("Garnet-v0", n_blocks=3)
    wrapped = bg.AbstractObservation(env, env.unwrapped.abstraction)
    data = bg.rollout(wrapped, env.unwrapped.baseline, episodes=3, seed=0)
    for version, original in enumerate((data, data.abstracted())):
        loaded = bg.load(bg.save_dataset(original, f"blocks-v{version}"))
        assert loaded.schema == original.schema
        assert loaded.setting.abstraction.gaps == original.setting.abstraction.gaps
        np.testing.assert_equal(loaded.columns(), original.columns())


@pytest.mark.parametrize("emission", ["linear", "image"])
def test_saved_subset_keeps_its_emitted_arrays(emission):
    env = gym.make("Garnet-v0", max_episode_steps=3)
    data = bg.rollout(bg.RichObservation(env, emission), env.unwrapped.baseline, episodes=4, seed=0)
    loaded = bg.load(bg.save_dataset(bg.concatenate_episodes([data[3], data[[0]]]), "rich-v0"))
    np.testing.assert_array_equal(
        loaded.observations, data.observations[[*range(12, 16), *range(4)]]
    )
    np.testing.assert_array_equal(loaded.path[:4], data.path[12:])


def test_appending_keeps_a_saved_subset_selected(bandit):
    dataset = bg.save_dataset(collect(bandit, 0)[[1, 5]], "subset-v0")
    minari_episode = minari.data_collector.EpisodeBuffer(
        observations=[0, 1], actions=[0], rewards=[0.6], terminations=[True], truncations=[False]
    )
    dataset.update_dataset_from_buffer([minari_episode])
    loaded = bg.load("subset-v0")
    assert (loaded.n_episodes, loaded.setting.collection) == (3, "selected")


def test_appending_to_unordered_transitions_is_rejected():
    table = create_table(["ward", "icu", "icu"], 0.5) | {"truncated": [False, False, True]}
    dataset = bg.save_dataset(table, "rows-v0", columns={"episode": None, "propensity": None})
    episode = minari.data_collector.EpisodeBuffer(
        observations=[0, 1], actions=[0], rewards=[0.6], terminations=[True], truncations=[False]
    )
    dataset.update_dataset_from_buffer([episode])
    with pytest.raises(bg.DataError, match="appended to unordered transitions"):
        bg.load("rows-v0")


@pytest.mark.parametrize(("env_id", "max_steps"), [("Garnet-v0", 300), ("Gridworld-v0", 12)])
def test_reference_scores_match_dense_backward_induction(env_id, max_steps):
    env = gym.make(env_id)
    mdp = env.unwrapped.mdp
    dataset = bg.record(env, bg.uniform_policy(mdp), "a-v0", episodes=1, max_steps=max_steps)
    matrix = mdp.continuation.toarray().reshape(*mdp.rewards.shape, -1)
    for reduce_actions, expected in ((np.mean, 0), (np.max, 1)):
        values = np.zeros(mdp.n_states)
        for _ in range(max_steps):
            values = reduce_actions(mdp.rewards + matrix @ values, axis=1)
        score = minari.get_normalized_score(dataset, mdp.initial @ values)
        assert score == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("env", [["Garnet-v0"], ["FrozenLake-v1", "--discount", "0.99"]])
def test_suite_command_records_four_scored_datasets(env, capsys):
    assert main(["suite", env[0], "ours", *env[1:], "--seed", "0", "--json"]) == 0
    scores = {}
    for dataset_id in json.loads(capsys.readouterr().out)["steps"]:
        dataset = minari.load_dataset(dataset_id)
        assert dataset.recover_environment().spec.id == env[0] and dataset.total_episodes == 100
        returns = np.array([episode.rewards.sum() for episode in dataset])
        scores[dataset_id] = minari.get_normalized_score(dataset, returns).mean()
    assert list(scores.values()) == pytest.approx([0, 0.5, 1, 0.5], abs=0.2)
    assert list_failures("ours/mixed-v0") == []
    assert main(["suite", env[0], "ours", *env[1:]]) == 2


def create_confounded_table(seed, least_propensity=0.1, episode_length=1, row_count=4000):
    """Action 1 lowers the mean reward by 0.08. Its propensity and the reward rise with `state`."""
    generator = np.random.default_rng(seed)
    position = generator.random(row_count)
    actions = 1 * (generator.random(row_count) < least_propensity + 0.7 * position)
    return {
        "episode": np.arange(row_count) // episode_length,
        "state": position,
        "action": actions,
        "reward": 1 * (generator.random(row_count) < 0.1 + 0.8 * position - 0.08 * actions),
        "terminated": np.arange(row_count) % episode_length == episode_length - 1,
    }


def create_binned_baseline(propensity):
    return {"state": [0, 0], "action": [0, 1], "probability": [1 - propensity, propensity]}


def test_saved_bins_still_fail_the_bin_test(store):
    data = bg.load(create_confounded_table(0), bins={"state": [2]}, horizon=1, reward_range=(0, 1))
    decision = bg.improve(store(data))
    assert not decision.improved and "bin test failed" in decision.reason


def test_saved_raw_values_follow_views_and_reject_appended_episodes():
    table = create_confounded_table(0, episode_length=2, row_count=8)
    dataset = bg.save_dataset(table, "binned-v0", bins={"state": [0.5]})
    assert bg.load(dataset).arrays["raw_values"].ravel().tolist() == table["state"].tolist()
    view = minari.MinariDataset(dataset.storage, np.array([3, 1]))
    expected = table["state"][[6, 7, 2, 3]]
    assert bg.load(view).arrays["raw_values"].ravel().tolist() == expected.tolist()

    episode = minari.data_collector.EpisodeBuffer(
        observations=[0, 0], actions=[0], rewards=[0.0], terminations=[True], truncations=[False]
    )
    dataset.update_dataset_from_buffer([episode])
    with pytest.raises(bg.DataError, match="appended to a table with bins="):
        bg.load("binned-v0")


def test_merge_rejects_a_baseline_that_fails_the_bin_test():
    parts = [
        bg.load(
            create_confounded_table(seed, least_propensity, episode_length=2),
            bins={"state": [2]},
            baseline=create_binned_baseline(least_propensity + 0.35),
            on_policy=True,
            discount=0.1,
            reward_range=(0, 1),
        )
        for seed, least_propensity in enumerate((0.1, 0.2))
    ]
    with pytest.raises(bg.DataError, match=r"parts\[0\]: The bin test failed"):
        bg.concatenate_episodes(parts)


def test_every_merge_keeps_the_largest_odds_ratio(bandit, store):
    parts = [
        bg.load(collect(bandit, seed, episodes=4), max_odds_ratio=odds_ratio)
        for seed, odds_ratio in enumerate((2, 3, None))
    ]
    assert store(bg.concatenate_episodes(parts)[:10]).setting.max_odds_ratio == 3

    datasets = [bg.save_dataset(part, f"part-v{index}") for index, part in enumerate(parts)]
    views = [each.filter_episodes(lambda episode: episode.id < 2) for each in datasets]
    for name, parents in {"whole-v0": datasets, "filtered-v0": views}.items():
        assert bg.load(minari.combine_datasets(parents, name)).setting.max_odds_ratio == 3
