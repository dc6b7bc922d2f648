"""Declarations from tables, and policies written as tables."""

import csv

import numpy as np
import pandas as pd
import pytest

import bisim_gym as bg
from bisim_gym._utils.errors import BisimGymError, DataError, ValidationError
from bisim_gym.io.tables.declarations import resolve_tables

LOG = {
    "state": ["ill", "ill"],
    "action": ["wait", "treat"],
    "reward": [0, 1],
    "next_state": ["ill", "well"],
    "terminated": [False, True],
}
NUMBERED = LOG | {"state": [0, 0], "action": [1, 0], "next_state": [0, 1]}
BASELINE = {
    "state": ["ill", "ill", "well", "critical"],
    "action": ["wait", "treat", "wait", "operate"],
    "probability": [0.75, 0.25, 1, 1],
}


def test_tables_add_unvisited_states_and_actions():
    states, actions = ["well", "ill", "critical"], ["wait", "treat", "operate"]
    pairs = pd.MultiIndex.from_product([states, actions], names=["state", "action"])
    data = bg.load(
        LOG,
        baseline=BASELINE,
        abstraction={"State": states, "Block": ["good", "bad", "bad"]},
        rewards=pd.DataFrame({"reward": range(9)}, pairs),
        initial={"state": ["ill"], "probability": [1]},
        discount=0.9,
        on_policy=True,
    )
    setting = data.setting
    assert setting.state_names == ("critical", "ill", "well")
    assert setting.action_names == ("operate", "treat", "wait")
    assert setting.baseline.tolist() == [[1, 0, 0], [0, 0.25, 0.75], [0, 0, 1]]
    assert (setting.abstraction.labels.tolist(), setting.abstraction.eta) == ([0, 0, 1], None)
    assert setting.schema.blocks.names == ("bad", "good")
    assert setting.rewards.tolist() == [[8, 7, 6], [5, 4, 3], [2, 1, 0]]
    assert setting.initial.tolist() == [0, 1, 0]
    assert (setting.discount, setting.on_policy, setting.collection) == (0.9, True, None)
    assert (data.next_states.tolist(), data.actions.tolist()) == ([1, 2], [2, 1])


def test_sizes_follow_the_declarations():
    data = bg.load(NUMBERED, baseline={"state": [2, 1, 0], "action": [3, 0, 1]})
    assert data.setting.baseline.argmax(axis=1).tolist() == [1, 0, 3]
    assert not data.setting.is_on_policy
    data = bg.load(NUMBERED, baseline=np.full((5, 4), 0.25))
    assert (data.n_states, data.n_actions) == (5, 4)
    assert bg.load(NUMBERED, abstraction=[0, 1, 1]).n_states == 3
    with pytest.raises(BisimGymError, match="baseline has shape"):
        bg.load(NUMBERED, baseline=np.full((5, 4), 0.25), n_states=3)


def test_an_array_is_not_matched_to_names_by_chance():
    with pytest.raises(BisimGymError, match="Pass action_names"):
        bg.load(LOG, baseline=[[0.9, 0.1]] * 2)
    data = bg.load(LOG, baseline=[[0.9, 0.1]] * 2, action_names=["wait", "treat"])
    assert data.actions.tolist() == [0, 1]
    assert bg.load(LOG, baseline=np.full((2, 2), 0.5)).n_actions == 2


def test_tables_are_resolved_for_loaded_data(tmp_path):
    data, array = bg.load(LOG), np.eye(2)
    bg.save_abstraction(bg.Abstraction([0, 0], eta=0.5), tmp_path / "a.json")
    declarations = {
        "baseline": {"state": ["well", "ill"], "action": ["treat", "wait"]},
        "abstraction": tmp_path / "a.json",
        "rewards": array,
        "state_names": data.setting.state_names,
        "action_names": data.setting.action_names,
        "initial": None,
        "collection": "sequential",
    }
    resolved = resolve_tables(declarations, data.schema)
    assert resolved["baseline"].tolist() == [[0, 1], [1, 0]]
    assert resolved["abstraction"].eta == 0.5 and resolved["rewards"] is array
    assert (resolved["initial"], resolved["collection"]) == (None, "sequential")
    with pytest.raises(BisimGymError, match="'critical', which is not among the 2 known states"):
        bg.load_policy(BASELINE, data)
    table = {"state": ["well", "ill"], "block": [9, 10]}
    setting = bg.load(data, abstraction=table, eta=0.1).setting
    assert (setting.abstraction.labels.tolist(), setting.abstraction.eta) == ([1, 0], 0.1)
    assert setting.schema.blocks.names == ("9", "10")


def test_labels_are_never_matched_by_position(build_log):
    data = bg.load(build_log(state=[94110, 10001], action=["mail", "wait"]))
    with pytest.raises(ValidationError, match=r"Pass state_names .* n_states"):
        bg.load(data, initial=[0.9, 0.1])
    with pytest.raises(DataError, match="'action' is 0, which is not among"):
        bg.load_policy({"state": [94110, 10001], "action": [0, 1]}, data)
    with pytest.raises(ValidationError, match="Pass state_names"):
        bg.load(data, baseline=bg.Decision("basic", np.eye(2), True, ""))
    decision = bg.Decision("basic", np.eye(2), True, "", state_names=("10001", "94110"))
    with pytest.raises(ValidationError, match="other state_names"):
        bg.load(build_log(state=[0, 1], action=[0, 1]), baseline=decision)


@pytest.mark.parametrize(
    "probabilities",
    [
        [0.3333, 0.3333, 0.3333, 1],
        [0.33, 0.33, 0.33, 1],
        [33.3, 33.3, 33.3, 100],
        [33, 33, 33, 100],
        ["33.33%", "33.33 %", "33.33%", "100%"],
    ],
)
def test_rounded_and_percent_probabilities_are_normalized(build_log, probabilities):
    table = {"state": [0, 0, 0, 1], "action": [0, 1, 2, 0], "probability": probabilities}
    baseline = bg.load(build_log(state=[0, 1]), baseline=table).setting.baseline
    np.testing.assert_allclose(baseline, [[1 / 3] * 3, [1, 0, 0]], rtol=1e-14)


@pytest.mark.parametrize(
    "probabilities",
    [[0.3, 0.3, 0.3, 1], [0.3333, 0.3333, 0.3233, 1], [30, 30, 30, 100], [25, 25, 50, 1]],
)
def test_sums_beyond_rounding_are_rejected(build_log, probabilities):
    table = {"state": [0, 0, 0, 1], "action": [0, 1, 2, 0], "probability": probabilities}
    with pytest.raises(DataError, match="but must sum to"):
        bg.load(build_log(state=[0, 1]), baseline=table)


@pytest.mark.parametrize(
    ("keyword", "text", "header"),
    [
        ("baseline", "state,action,prob\na,mail,0.2", "prob"),
        ("baseline", "state,action,\na,mail,0.2", ""),
        ("baseline", "state,step,action,probability\na,3,mail,1", "step"),
        ("rewards", "state,action,next_state,reward\na,mail,a,1", "next_state"),
        ("rewards", "state,action,reward,probability\na,mail,1,0.1", "probability"),
        ("initial", "state,action,probability\na,mail,1", "action"),
    ],
)
def test_columns_that_could_change_the_meaning_are_rejected(
    build_log, tmp_path, keyword, text, header
):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(DataError, match=f"has the column '{header}'"):
        bg.load(build_log(state=["a"], action=["mail"]), **{keyword: tmp_path / "a.csv"})


@pytest.mark.parametrize(
    "text",
    [
        "state,action,probability,fallback,count\na,mail,1,true,5",
        ",state,action,fallback,notes,\n0,a,mail,false,as usual,",
    ],
)
def test_annotations_of_a_policy_are_ignored(build_log, tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    data = bg.load(build_log(state=["a", "a"], action=["mail", "wait"]))
    assert bg.load_policy(tmp_path / "a.csv", data).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("declarations", "cause"),
    [
        ({"baseline": BASELINE | {"probability": [0.5, 0.25, 1, 1]}}, "'ill' sum to 0.75"),
        ({"baseline": BASELINE | {"probability": [1.5, -0.5, 1, 1]}}, "row 1 .* from 0 to 1"),
        ({"baseline": BASELINE | {"action": ["wait", "wait", "treat", "a"]}}, "row 1 .* already"),
        ({"baseline": BASELINE | {"action": ["wait", "Treat", "wait", "a"]}}, "'Treat'.*'treat'"),
        ({"baseline": BASELINE | {"action": [0, 1, 0, 1]}}, "none of the log's actions"),
        ({"baseline": {"state": ["ill"], "action": ["wait"]}}, "no row for state 'well'"),
        ({"baseline": {"state": ["ill"] * 2, "action": ["wait", "treat"]}}, "'probability'"),
        ({"abstraction": {"state": ["ill"], "block": [0]}}, "no row for state 'well'"),
        ({"abstraction": {"state": ["ill", "well"], "block": ["a", None]}}, "row 1 .* missing"),
        ({"rewards": {"state": ["ill"], "action": ["treat"], "reward": [1]}}, "action 'wait'"),
        ({"initial": {"state": ["ill"], "probability": [0.5]}}, "sum to 0.5"),
        ({"initial": {"state": ["ill"]}}, "initial table has no column 'probability'"),
        ({"basline": BASELINE}, "Did you mean 'baseline'"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*look alike")
def test_invalid_tables_are_rejected(declarations, cause):
    with pytest.raises(BisimGymError, match=cause):
        bg.load(LOG, **declarations)


NAMES = ["=1+1", "'=1+1", "+1", "-1+1", "@a", " =2", "'tis", "[red]", 'a,"b"', "x\ny", "007", "NA"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("names", [None, NAMES, [str(5 - n) for n in range(12)]])
def test_exported_policies_load_bit_identically(tmp_path, suffix, names):
    policy = np.random.default_rng(0).dirichlet(np.ones(12), 12)
    sizes = {"n_states": 12, "n_actions": 12, "state_names": names, "action_names": names}
    first = [names[0] if names else 0] * 2
    log = LOG | {"state": first, "action": first, "next_state": first}
    decision = bg.Decision("basic", policy, True, "", state_names=names, action_names=names)
    bg.export_policy(decision, path := tmp_path / f"policy{suffix}")
    np.testing.assert_array_equal(bg.load_policy(path, bg.load(log, **sizes)), policy)
    assert bg.load(log, baseline=path).n_states == 12


def test_formulas_stay_text(tmp_path):
    decision = bg.Decision("basic", np.ones((12, 1)), True, "", state_names=NAMES)
    bg.export_policy(decision, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        states = [row["state"] for row in csv.DictReader(file)]
    assert states == [f"'{name}" for name in NAMES[:6]] + NAMES[6:]
    bg.export_policy(decision, tmp_path / "a.parquet")
    assert pd.read_parquet(tmp_path / "a.parquet").state.tolist() == NAMES


def test_failed_export_changes_no_file(tmp_path):
    decision, path = bg.Decision("basic", np.eye(2), True, ""), tmp_path / "a.csv"
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        bg.export_policy(decision, path)
    with pytest.raises(BisimGymError, match="never given"):
        bg.export_policy(bg.Decision("certified", None, False, ""), path, overwrite=True)
    with pytest.raises(BisimGymError, match="must end in"):
        bg.export_policy(decision, tmp_path / "a.xlsx")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    bg.export_policy(decision, path, overwrite=True)
    assert pd.read_csv(path).probability.tolist() == [1, 0, 0, 1]


@pytest.mark.filterwarnings("ignore:.*look alike")
@pytest.mark.parametrize(("kind", "name"), [("state", "ILL"), ("action", "ｔreat")])
def test_mask_that_respells_a_logged_label_is_rejected(build_log, kind, name):
    log = build_log(state=["ill"], action=["treat"])
    mask = {"state": ["ill", "ill"], "action": ["treat", "treat"]}
    mask[kind][1] = name
    with pytest.raises(DataError, match=f"has the {kind} '{name}', and the log has .*{kind}_names"):
        bg.load(log, action_mask=mask)
    data = bg.load(log, action_mask=mask, **{f"{kind}_names": mask[kind]})
    assert data.n_states * data.n_actions == 2
