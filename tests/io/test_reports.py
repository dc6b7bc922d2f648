"""The HTML report, parsed and compared with counts that pandas takes from the log."""

import copy
import math
import pickle
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import stats

import bisim_gym as bg
from bisim_gym.cli.main import main
from bisim_gym.ope.diagnostics import AssumptionTest, LimitingPair, Pair
from bisim_gym.spi.report.gain import GainView

ONE_STEP = {"horizon": 1, "reward_range": (0, 1), "collection": "independent"}
MARKUP = "\"'></td></style><script>alert(1)</script><img src=x>&amp;{{ 7 * 7 }}"


def simulate_trial(row_count, effect=0.4):
    """Treatment is better in the ward "icu", and worse in the others."""
    rng = np.random.default_rng(0)
    wards = rng.choice(["icu", "day", "home"], row_count, p=[0.5, 0.3, 0.2])
    actions = rng.choice(["treat", "wait"], row_count, p=[0.3, 0.7])
    rewards = rng.random(row_count) < 0.3 + effect * ((actions == "treat") == (wards == "icu"))
    return pd.DataFrame({"state": wards, "action": actions, "reward": rewards.astype(int)})


@pytest.fixture
def render(tmp_path):
    """Return a function that parses a report, and checks that saving leaves it unchanged."""

    def render_report(decision):
        bg.save_decision(decision, tmp_path / "decision.json", overwrite=True)
        pages = []
        for value in (decision, bg.load_decision(tmp_path / "decision.json")):
            bg.export_report(value, tmp_path / "report.html", overwrite=True)
            pages.append((tmp_path / "report.html").read_text(encoding="utf-8"))
        assert pages[0] == pages[1]
        return BeautifulSoup(pages[0], "html.parser")

    return render_report


def get_text(page, selector):
    return " ".join(page.select_one(selector).get_text(" ").split())


def read_rows(page, selector):
    return [
        [" ".join(cell.get_text(" ").split()).replace(" :", ":") for cell in row.select("td")]
        for row in page.select(f"{selector} tbody tr")
    ]


def test_changes_match_independent_counts(render):
    trial = simulate_trial(5000)
    page = render(bg.improve(trial, **ONE_STEP))
    counts = pd.crosstab(trial.state, trial.action)
    expected = []
    for ward, best in [("icu", "treat"), ("day", "wait"), ("home", "wait")]:
        total, samples = counts.loc[ward].sum(), counts.loc[ward, best]
        logged = " ".join(f"{name}: {n / total:.0%}" for name, n in counts.loc[ward].items())
        numbers = [f"{count:,}" for count in (total, total - samples, samples)]
        expected.append([ward, logged, f"{best}: 100%", *numbers])
    assert read_rows(page, "#changes") == expected
    changed_count = ((trial.action == "treat") != (trial.state == "icu")).sum()
    assert f"About {changed_count:,} of the 5,000 logged cases" in get_text(page, "#changes")
    assert "No baseline was declared" in get_text(page, "#changes")


def test_gain_is_printed_and_plotted_to_scale(render):
    decision = bg.improve(simulate_trial(5000), delta=0.01, **ONE_STEP)
    page, estimate = render(decision), decision.figures["estimated_gain"]
    low, high = stats.norm.interval(
        0.95, estimate, decision.figures["standard_error_of_the_estimate"]
    )
    assert get_text(page, "h1") == "New policy, with a proven gain"
    assert f"{decision.gain_bound:.4g} with probability 99%" in get_text(page, "#totals")
    assert f"{low:.4g} to {high:.4g} (asymptotic 95%)" in get_text(page, "#totals")
    ticks = [(float(tick.text), float(tick["x"][:-1])) for tick in page.select("#gain .tick")]
    scale = np.polynomial.Polynomial.fit(*zip(*ticks, strict=True), 1)
    for selector, attribute, value in [
        ("rect.bound", "x", decision.gain_bound),
        ("rect.estimate", "x", low),
        ("circle", "cx", estimate),
    ]:
        position = float(page.select_one(f"#gain {selector}")[attribute][:-1])
        assert position == pytest.approx(scale(value), abs=0.05)
    assert [item.text for item in page.select("#assumptions li")] == list(decision.assumptions)
    assert len(read_rows(page, "#tests")) == len(decision.assumption_tests)


@pytest.mark.parametrize("bound", [0.0, -1e-200, 3e-7, -40.0, 1e200])
def test_axis_has_ticks_around_any_bound(bound):
    gain = GainView(bound, None, None)
    assert 0 in gain.ticks and 2 <= len(gain.ticks) <= 6
    assert 0 < gain.compute_position(bound) < 1


def test_declared_baseline_replaces_logged_frequencies(render):
    trial = simulate_trial(5000)
    page = render(bg.improve(trial, baseline="wait", **ONE_STEP))
    icu = trial[trial.state == "icu"]
    counts = [f"{count:,}" for count in (len(icu), len(icu), (icu.action == "treat").sum())]
    assert read_rows(page, "#changes") == [["icu", "wait: 100%", "treat: 100%", *counts]]
    assert "changes in 1 of 3 states" in get_text(page, "#changes")


@pytest.mark.parametrize("baseline", [None, "wait"])
def test_kept_baseline_claims_no_gain(render, baseline):
    trial = simulate_trial(600, effect=0.02)
    decision = bg.improve(trial, baseline=baseline, **ONE_STEP)
    page = render(decision)
    assert (decision.policy is None) == (baseline is None)
    assert get_text(page, "h1") == "Baseline kept"
    assert "Proven gain" not in page.text and "New policy" not in page.text
    assert {row[0]: int(row[2]) for row in read_rows(page, "#changes")} == dict(
        trial.state.value_counts()
    )
    pair_counts = np.histogram(pd.crosstab(trial.state, trial.action), [0, 1, 10, 100, 1000])[0]
    assert [int(row[2]) for row in read_rows(page, "#histogram")] == pair_counts.tolist()


def test_masked_pairs_do_not_count_as_unvisited(render):
    trial = simulate_trial(30).query("state != 'icu' or action == 'treat'")
    allowed = trial[["state", "action"]].drop_duplicates()
    page = render(bg.improve(trial, action_mask=allowed, **ONE_STEP))
    pair_counts = [int(row[2]) for row in read_rows(page, "#histogram")]
    assert pair_counts[0] == 0 and sum(pair_counts) == len(allowed) < 6


def test_shortfall_and_forecast_are_shown(render):
    decision = bg.improve(simulate_trial(80), **ONE_STEP)
    page, figures = render(decision), decision.figures
    assert f"gains at least {figures['best_bound']:.4g}" in decision.reason
    assert f"lower bound {figures['best_bound']:.4g}" in get_text(page, "#totals")
    assert f"{figures['more_episodes_for_planning']:,} more cases" in get_text(page, "#data-needed")


def test_failed_and_overridden_tests_are_prominent(render):
    mdp = bg.garnet(8, 2, 2, discount=0.9)
    steps = bg.rollout(
        bg.TabularEnv(mdp), bg.uniform_policy(mdp), episodes=100, max_steps=100, seed=0
    )
    aliased = steps.columns() | {"state": steps.states % 4, "next_state": steps.next_states % 4}
    data = bg.load(aliased, discount=0.9, reward_range=(0, 1), can_terminate=False)
    page = render(bg.improve(data))
    test, verdict, *_ = read_rows(page, "#tests")[0]
    assert test.startswith("markov") and "history_length" in test and verdict == "failed"
    assert "resolve the failed test markov" in get_text(page, "#data-needed")
    page = render(bg.improve(data, assume_markov=True, zeta=10))
    assert "failed and was overridden" in get_text(page, "#verdict")


def test_negative_bound_is_not_called_a_gain(render):
    page = render(bg.Decision("n-lambda", np.eye(2), True, "", gain_bound=-0.5, delta=0.05))
    assert "at most 0.5 below the baseline's" in get_text(page, "#verdict")


def test_largest_odds_ratio_is_shown(render):
    decision = bg.improve(simulate_trial(5000), baseline="wait", sensitivity=True, **ONE_STEP)
    odds_ratio = decision.figures["largest_odds_ratio"]
    assert f"up to {odds_ratio:g} " in get_text(render(decision), "#sensitivity")


def test_heuristic_on_10_000_states_gives_a_small_page_with_exact_totals(render):
    rng = np.random.default_rng(0)
    states, actions = (rng.random(50_000) ** 3 * 10_000).astype(int), rng.integers(12, size=50_000)
    log = pd.DataFrame({"state": states, "action": actions, "reward": rng.random(50_000)})
    decision = bg.improve(log, method="basic", n_states=10_000, **ONE_STEP)
    page = render(decision)
    assert len(str(page)) < 200_000
    assert get_text(page, "h1") == "New policy, without a guarantee" and not page.select("#gain")
    is_same = pd.Series(decision.policy.argmax(axis=1)[states] == actions)
    by_state = is_same.groupby(states).agg(["sum", "size"]).query("sum < size")
    changed_counts = by_state["size"] - by_state["sum"]
    assert f"changes in {len(by_state):,} of 10,000 states" in get_text(page, "#changes")
    assert f"omits {len(by_state) - 100:,} others" in get_text(page, "#changes")
    listed = [int(row[4].replace(",", "")) for row in read_rows(page, "#changes")]
    assert listed == changed_counts.nlargest(100).tolist()
    is_sparse = by_state["sum"].between(1, 9)
    expected = ["1–9", "", f"{is_sparse.sum():,}", f"{changed_counts[is_sparse].sum():,}"]
    assert read_rows(page, "#histogram")[1] == expected
    assert f"no data for {10_000 - log.state.nunique():,} states" in get_text(page, "#unvisited")


@pytest.mark.parametrize("holds_blocks", [False, True])
def test_blocks_pool_their_samples(render, holds_blocks):
    mdp = bg.garnet(6, 2, 3, discount=0.9)
    labels, baseline = np.array([0, 0, 1, 1, 1, 2]), bg.uniform_policy(mdp)
    episodes = bg.rollout(bg.TabularEnv(mdp), baseline, episodes=20, max_steps=30, seed=0)
    counts = pd.crosstab(labels[episodes.states], episodes.actions)
    data = bg.load(episodes, abstraction=bg.Abstraction(labels))
    decision = bg.improve(
        data.abstracted() if holds_blocks else data, method=lambda log: np.eye(2)[[1] * 6]
    )
    rows = read_rows(render(decision), "#changes")
    if holds_blocks:
        assert {int(row[0]): (int(row[3]), int(row[5])) for row in rows} == {
            block: (row.sum(), row[1]) for block, row in counts.iterrows()
        }
    else:
        assert [int(row[1]) for row in sorted(rows)] == labels.tolist()
        assert all(row[6].endswith(f" {counts[1][int(row[1])]} in the block") for row in rows)


@pytest.mark.parametrize("row_count", [30, 5000])
def test_original_columns_are_restored(render, row_count):
    trial = simulate_trial(row_count).rename(columns={"state": "ward"})
    trial["age"] = np.random.default_rng(1).uniform(20, 90, row_count)
    columns = {"state": ["ward", "age"]}
    decision = bg.improve(trial, columns=columns, bins={"age": [65]}, **ONE_STEP)
    page = render(decision)
    assert decision.improved == (row_count == 5000)
    assert [header.text for header in page.select("#changes th")[:2]] == ["ward", "age"]
    expected = trial.groupby(["ward", np.where(trial.age < 65, "[-inf, 65)", "[65, inf)")]).size()
    index = 4 if decision.improved else 3
    actual = {
        tuple(row[:2]): int(row[index].replace(",", "")) for row in read_rows(page, "#changes")
    }
    assert actual == expected.to_dict()


def test_step_and_history_get_their_own_columns(render):
    log = {"episode": [0, 0], "state": ["ill", "well"], "action": ["treat", "wait"]}
    log |= {"reward": [0, 1], "terminated": [False, True]}
    decision = bg.improve(log, horizon=2, history_length=2, discount=1, reward_range=(0, 1))
    rows = read_rows(render(decision), "#changes")
    assert [row[:3] for row in rows] == [["0", "", "ill"], ["1", "ill > treat", "well"]]


def test_all_user_text_is_escaped_and_nothing_is_loaded(render):
    trial = simulate_trial(5000).replace({"icu": MARKUP, "treat": MARKUP})
    decision = copy.replace(
        bg.improve(trial.rename(columns={"state": MARKUP}), columns={"state": MARKUP}, **ONE_STEP),
        method=MARKUP,
        reason=MARKUP,
        assumptions=[MARKUP],
        figures={MARKUP: [MARKUP], "estimated_gain": math.inf, "absent": None},
        assumption_tests=[AssumptionTest(MARKUP, "failed", math.inf, 1.0, MARKUP)],
        limiting_pairs=[LimitingPair(Pair(MARKUP, MARKUP), 1, 0.5)],
    )
    page = render(decision)
    assert not page.select("script, img, link, [src], [href]")
    assert not re.search(r"url\(|@import", page.style.text)
    assert page.select_one("#changes td")["data-label"] == MARKUP
    for selector in (
        "#verdict b",
        "#changes td",
        "bdi",
        "li",
        "#tests small",
        "#limiting-pairs td",
    ):
        assert page.select_one(selector).text == MARKUP
    assert [row[1] for row in read_rows(page, "#figures")] == [MARKUP, "inf"]


def test_notebook_shows_the_same_page_in_a_sandbox(render):
    decision = bg.improve(simulate_trial(500).replace({"icu": MARKUP}), **ONE_STEP)
    cell = BeautifulSoup(decision._repr_html_(), "html.parser")
    assert [tag.name for tag in cell.find_all()] == ["div", "iframe"]
    assert not cell.iframe["sandbox"]
    assert BeautifulSoup(cell.iframe["srcdoc"], "html.parser") == render(decision)


def test_pickled_decision_keeps_read_only_counts():
    decision = bg.improve(simulate_trial(500), **ONE_STEP)
    restored = pickle.loads(pickle.dumps(decision))
    assert restored._repr_html_() == decision._repr_html_()
    assert not (
        restored.coverage.visits.flags.writeable or decision.coverage.visits.flags.writeable
    )


def test_version_1_decision_gives_a_reduced_report(render):
    decision = bg.load_decision(Path(__file__).parents[1] / "data" / "format_1" / "decision.json")
    page = render(decision)
    assert "at least 0.1955" in get_text(page, "#verdict")
    assert len(read_rows(page, "#changes")) == len(decision.policy) and "=act" in page.text
    assert not page.select("#coverage")
    assert get_text(render(bg.Decision("spibb", None, False, "")), "h1") == "Baseline kept"


def test_invalid_arguments_are_rejected(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("original")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        bg.export_report(bg.Decision("basic", np.eye(2), True, ""), path)
    with pytest.raises(bg.ValidationError, match="decision must be a Decision, not a ndarray"):
        bg.export_report(np.eye(2), path, overwrite=True)
    assert path.read_text() == "original"


@pytest.mark.parametrize("flags", ["", "--policy policy.csv --held-out"])
def test_commands_write_the_same_report(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    simulate_trial(2000).to_csv("trial.csv")
    Path("policy.csv").write_text("state,action\nicu,treat\nday,wait\nhome,wait\n")
    improve = f"improve trial.csv --horizon 1 --reward-range 0 1 --save saved.json {flags}".split()
    assert main([*improve, "--report", "saved.json"]) == 2
    assert "same file" in capsys.readouterr().err
    assert main([*improve, "--report", "first.html"]) == 0
    assert main(["report", "saved.json", "--output", "saved.json", "--overwrite"]) == 2
    assert main(["report", "saved.json", "--output", "second.html"]) == 0
    assert Path("first.html").read_bytes() == Path("second.html").read_bytes()
    assert b"with a proven gain" in Path("first.html").read_bytes()


@pytest.mark.parametrize("holds_blocks", [False, True])
def test_homomorphism_counts_and_names_match_the_logged_actions(render, holds_blocks):
    env = gym.make("FourRooms-v0", grid=["S..", "...", "..G"])
    mdp = env.unwrapped.mdp
    symmetry, policy = bg.compute_homomorphism(mdp), np.tile([0.1, 0.2, 0.3, 0.4], (9, 1))
    data = bg.rollout(bg.AbstractObservation(env, symmetry), policy, episodes=300, seed=0)
    counts = pd.crosstab(symmetry.labels[data.states], data.abstract_actions)
    to_ground = symmetry.action_permutation.to_ground
    data = data.abstracted() if holds_blocks else data
    optimal = np.eye(4)[to_ground[range(9), np.array([1, 2, 2, 1, 2, 0])[symmetry.labels]]]
    rows = read_rows(render(bg.improve(data, method=lambda log: optimal)), "#changes")
    for row in rows[:-1]:  # The last is the goal, which has no step.
        block = int(row[0 if holds_blocks else 1])
        action = [1, 2, 2, 1, 2][block]
        if holds_blocks:
            assert (row[2], row[5]) == (f"abstract {action}: 100%", f"{counts[action][block]:,}")
        else:
            assert row[3] == f"action={to_ground[int(row[0]), action]}: 100%"
            assert row[6].endswith(f" {counts[action][block]:,} in the block")
    assert len(rows) == (6 if holds_blocks else 9)

    pairs = [LimitingPair(Pair(1, "abstract 0", is_block=True), 1, 0.1)]
    pairs += [LimitingPair(Pair(3, "abstract 0"), 1, 0.1)]
    page = render(copy.replace(bg.basic(data), limiting_pairs=tuple(pairs)))
    expected = ["abstract 0"] * 2 if holds_blocks else ["action=0 in state 1", "action=3"]
    assert [row[1] for row in read_rows(page, "#limiting-pairs")] == expected
