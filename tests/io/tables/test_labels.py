"""States and actions as indices and as labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bisim_gym as bg
from bisim_gym._utils.errors import DataError, ValidationError


def test_names_are_neither_merged_nor_retyped(load_csv):
    names = ["007", "7", "1e5", "100000", "NA", "true", "s10", "s2", "a,b", "[red]", "é"]
    rows = [f'"{name}",{name == "7"},1,"{name}",yes' for name in names]
    header = "state,action,reward,next_state,terminated"
    data, reversed_data = (load_csv("\n".join([header, *order])) for order in (rows, rows[::-1]))
    found = data.setting.state_names
    assert [found[state] for state in data.states] == names
    assert found == reversed_data.setting.state_names and found.index("s2") < found.index("s10")
    assert data.setting.action_names == ("False", "True")


@pytest.mark.parametrize("name", ["Café noir", "ｃafé noir", "café\xa0noir", "café noir."])
def test_similar_names_stay_distinct_with_a_warning(build_log, name):
    with pytest.warns(UserWarning, match="look alike"):
        assert bg.load(build_log(action=["café noir", name])).n_actions == 2


def test_canonically_equivalent_names_are_one(build_log):
    log = build_log(action=["cafe\u0301", "tea", "caf\xe9 "])
    assert bg.load(log).setting.action_names == ("caf\xe9", "tea")
    assert bg.load(log, action_names=["tea", "cafe\u0301"]).actions.tolist() == [1, 0, 1]


@pytest.mark.parametrize("convert", [list, np.array, pd.Series])
def test_nul_in_a_name_is_rejected(build_log, convert):
    with pytest.raises(DataError, match=r"row 1 .* NUL"):
        bg.load(build_log(state=convert(["ill", "ill\0x"])))


def test_declared_names_fix_the_order(load_csv, clean_csv):
    data = load_csv(clean_csv, state_names=[12, 2, 1, 0, 99], action_names=["wait", "treat", "x"])
    assert (data.path.tolist(), data.actions.tolist()) == ([3, 0, 1, 3, 2, 2, 3], [1, 0, 0, 1, 0])
    assert (data.n_states, data.n_actions) == (5, 3)
    with pytest.raises(DataError, match="row 3: 'state' is '12', which is not among"):
        load_csv(clean_csv, state_names=[0, 1, 2])
    with pytest.raises(ValidationError, match="'a' more than once"):
        load_csv(clean_csv, action_names=["a", "a "])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("role", "values", "expected_names"),
    [
        ("state", [10**7, 0], ("0", "10000000")),
        ("state", [94110, 10001, 94110], ("10001", "94110")),
        ("state", [2**62 + 1, 2**62], (str(2**62), str(2**62 + 1))),
        ("state", [1, -1, -10, 0], ("-10", "-1", "0", "1")),
        ("action", [10, 0, 5], ("0", "5", "10")),
        ("action", [0.5, 10.0, 2.0, 1e-5], ("0.00001", "0.5", "2", "10")),
    ],
)
def test_sparse_numbers_are_labels(build_log, role, values, expected_names, as_text):
    data = bg.load(build_log(**{role: list(map(str, values)) if as_text else values}))
    assert getattr(data.setting, f"{role}_names") == expected_names
    assert getattr(data, f"{role}s").tolist() == [sorted(set(values)).index(v) for v in values]


def test_spellings_of_a_number_are_one_label(build_log):
    data = bg.load(build_log(action=["0.50", "0.5", "5.0e-01", "-0", "0", "1e+05", "100000"]))
    assert data.setting.action_names == ("0", "0.5", "100000")
    assert data.actions.tolist() == [1, 1, 1, 0, 0, 2, 2]


@pytest.mark.parametrize(
    ("states", "declarations", "expected_size"),
    [
        ([1, 2, 12], {}, 13),
        (range(0, 1000, 5), {}, 996),
        ([3, 400], {"n_states": 500}, 500),
        ([3, 400], {"baseline": np.ones((500, 1))}, 500),
        ([3, 400], {"abstraction": np.arange(500) % 2}, 500),
    ],
)
def test_dense_or_sized_integers_are_indices(build_log, states, declarations, expected_size):
    data = bg.load(build_log(state=states), **declarations)
    assert (data.n_states, data.setting.state_names) == (expected_size, None)
    assert data.states.tolist() == list(states)


def test_invalid_indices_and_continuous_values_are_rejected(build_log):
    for state in (4, -1, 0.5):
        with pytest.raises(DataError, match=r"row 1 .* integers from 0 to 3"):
            bg.load(build_log(state=[0, state]), n_states=4)
    with pytest.raises(ValidationError, match="exceed the limit"):
        bg.load(build_log(action=[0, 1]), n_states=10**8)
    with pytest.raises(DataError, match="must be discrete"):
        bg.load(build_log(state=np.random.default_rng(0).random(200)))


def test_categoricals_and_intervals_are_labels(build_log, tmp_path):
    intervals = pd.cut([70, -30, 5, -3], [-50, -5, 0, 40, 100])
    names = ("(-50, -5]", "(-5, 0]", "(0, 40]", "(40, 100]")
    texts = [names[index] for index in (3, 0, 2, 1)]
    pd.DataFrame(build_log(state=intervals)).to_csv(tmp_path / "a.csv")
    pd.DataFrame(build_log(state=pd.IntervalIndex(intervals))).to_parquet(tmp_path / "a.parquet")
    for source in [
        *tmp_path.iterdir(),
        build_log(state=intervals),
        pd.DataFrame(build_log(state=intervals)).set_index("state"),
        pd.DataFrame(build_log(state=list(intervals))),
        pd.DataFrame(build_log(state=pd.Categorical(texts))),
        pl.DataFrame(build_log(state=pl.Series(texts, dtype=pl.Categorical))),
        pl.DataFrame(build_log(state=pl.Series(texts, dtype=pl.Enum(names)))),
        build_log(state=pl.Series(texts, dtype=pl.Categorical)),
    ]:
        data = bg.load(source)
        assert (data.setting.state_names, data.states.tolist()) == (names, [3, 0, 2, 1])
    mixed = bg.load(build_log(state=pd.Categorical([1, "none", "all", 2.5])))
    assert mixed.setting.state_names == ("1", "2.5", "all", "none")
    with pytest.raises(DataError, match=r"row 1 .*'state' is missing"):
        bg.load(build_log(state=pd.cut([1, 99], [0, 10])))


def test_warning_of_similar_names_locates_both_spellings(load_csv):
    text = "state,action,reward\nlow,0,1\nhigh,0,1\nLow,0,1\n"
    with pytest.warns(UserWarning, match=r"'Low' \(.*row 4.*'low' \(.*row 2.*in state_names"):
        assert load_csv(text, horizon=1).n_states == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("template", ["{}", "allele={}, site=1"])
def test_declared_names_may_differ_only_in_case(template):
    log = {"allele": ["a", "A"], "site": [1, 1], "action": [0, 0], "reward": [0, 1]}
    columns = {"state": "allele" if template == "{}" else ["allele", "site"]}
    names = [template.format(allele) for allele in "Aa"]
    assert bg.load(log, columns=columns, state_names=names, horizon=1).states.tolist() == [1, 0]


def test_similar_episode_identifiers_get_a_warning(build_log):
    with pytest.warns(UserWarning, match="'p1' .* 'P1' .* two episodes"):
        assert bg.load(build_log(episode=["p1", "P1"])).n_episodes == 2


def test_new_row_that_resembles_a_known_state_gets_a_warning(build_log):
    log = build_log(state=["low", "high"])
    decision = bg.improve(log, method="basic", discount=0.9, baseline=0)
    with pytest.warns(UserWarning, match="'Low' .*row 1.* and 'low' look alike"):
        actions = bg.apply_policy(decision, {"state": ["low", "Low"]})
    assert actions.fallback.tolist() == [False, True]
