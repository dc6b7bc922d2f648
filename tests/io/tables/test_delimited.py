"""CSV syntax."""

import csv
import io
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bisim_gym as bg
from bisim_gym._utils.errors import DataError
from bisim_gym.io.tables.delimited import MAX_BLOCK_BYTES, RE2_MIN_BYTES, open_delimited

SPELLINGS = {
    "plain": lambda text: text,
    "upper case": str.upper,
    "spaced header": lambda text: text.replace("next_state", "Next State"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "quotes and pipes": lambda text: text.replace(",", "|").replace("false", '"false"'),
    "quotes and tabs": lambda text: text.replace(",", "\t").replace("false", ' "false"'),
    "padding": lambda text: text.replace(",", " , "),
    "padded quotes": lambda text: text.replace("7,1,12,", '7,1,  "12"\t,'),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "mixed line endings": lambda text: text.replace("\n", "\r\n", 2).replace("false\n", "false\r"),
    "empty column": lambda text: text.replace("\n", ",\n"),
    "trailing delimiters": lambda text: text.replace("e\n", "e,,\n"),
    "no final newline": str.rstrip,
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank rows": lambda text: "\n,,,,,,\n" + text.replace("\n", "\n\n  \n,,,,,,\n,,\n"),
    "full-width blank row": lambda text: text + ",,,,,,\n",
    "titles": lambda text: 'State; action; 5" disks\n"Reward,\nin EUR",,,,,,\n\n' + text,
    "sep directive": lambda text: "sep=:\n" + text.replace(",", ":"),
    "line break in header": lambda text: text.replace("\n", ",x\r\n").replace("x\r", '"a\nb"\r', 1),
    "other flags": lambda text: text.replace("true", "yes").replace("false", "0"),
    "floats": lambda text: text.replace("7,1,12,0", "7.0,1.0,12.0,0.0"),
    "exponents": lambda text: text.replace("7,1,12,", '"7","1","1.2000000e+01",'),
    "signs": lambda text: text.replace("0.5", "+5e-1").replace("-1.25", "−1.25"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_same_log(load_csv, clean_csv, clean_arrays, list_arrays, spelling):
    data = load_csv(SPELLINGS[spelling](clean_csv))
    assert list_arrays(data) == clean_arrays
    assert (data.n_states, data.n_actions, data.whole) == (13, 2, True)
    assert data.setting.declarations == {}


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(*[st.text('a"\n\r,;\t|é', max_size=5)] * 2), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_cells_round_trip_through_the_standard_writer(pairs, delimiter, quoting, has_blank_row):
    rows, file = [(first, "x", last) for first, last in pairs], io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(["uvw", *rows])
    source = open_delimited("a.csv", (file.getvalue() + " \n" * has_blank_row).encode(), "uvw")
    columns = [column.to_pylist() for column in source.read_columns([0, 1, 2])]
    assert list(zip(*columns, strict=True)) == rows
    assert source.describe_row(len(rows) - 1) == f"a.csv, row {len(rows) + 1}"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3,1,1,1,,1,false", "'reward' is missing"),
        ("3,1,1,1,NaN,1,false", "'reward' is 'NaN'"),
        ("3,1,1,1,1e999,1,false", "finite"),
        ('3,1,1,1,"1,5",1,false', "'reward' is '1,5'"),
        ("3,1,,1,2,1,false", "'state' is missing"),
        ("3,1,NA,1,2,1,false", "'state' is 'NA'"),
        ("NA,1,1,1,2,1,false", "missing value"),
        ("3,1,1,l,2,1,false", "all other actions are numbers"),
        ("3,1,2,1,2,1,false", r"\(.*row 6\) led to '1', so the chain of states is broken"),
        ("3,1,1,1,2,1,maybe", "true or false"),
        ("3,1,1,1,2,1,", "'terminated' is missing"),
        ("3,1,1,1,2,1,true", "continues in .*row 9"),
        ("3,0,1,1,2,1,false", "each step once"),
        ("7,5,1,1,2,1,false", "step 2 of its episode"),
        ("3,1,1,1,2,1", "fewer values"),
        ("3,1,1,1,2,5,1,false", "more values"),
        ('3,1,"1"x,1,2,1,false', "quote is not closed"),
        ('3,1,1,1,2,1,"false', "quote is not closed"),
    ],
)
def test_errors_name_the_spreadsheet_row(load_csv, clean_csv, row, cause):
    lines = clean_csv.splitlines()
    with pytest.raises(DataError, match=rf"log\.csv, row 8: .*{cause}"):
        load_csv("\n".join(["Title", *lines[:3], ",,,,,,", lines[3], "", row, lines[5]]))


def test_data_above_the_header_are_not_skipped_as_titles(load_csv, clean_csv):
    header, first, *others = clean_csv.splitlines()
    with pytest.raises(DataError, match="row 2 is the header"):
        load_csv("\n".join([first, header, *others]))


def test_row_with_only_an_unused_cell_is_not_blank(load_csv):
    with pytest.raises(DataError, match="row 3: 'state' is missing"):
        load_csv("id,state,action,reward,terminated\n1,a,x,1,1\n2,,,,\n")


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes on Linux")
def test_unused_columns_cost_little_memory(tmp_path, clean_csv):
    header, *rows = clean_csv.splitlines()
    header += "".join(f",extra{index}" for index in range(20_000))
    (tmp_path / "wide.csv").write_text("\n".join([header, *(row + ",1" * 20_000 for row in rows)]))
    (tmp_path / "narrow.csv").write_text(clean_csv)
    script = """if True:
        import resource, sys, bisim_gym as bg
        for name in ("narrow", "wide"):
            bg.load(f"{sys.argv[1]}/{name}.csv")
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path])
    narrow_kilobytes, wide_kilobytes = map(int, output.split())
    assert wide_kilobytes - narrow_kilobytes < 200_000
    assert bg.load(tmp_path / "wide.csv").n_steps == 5


@pytest.mark.parametrize("cells", [("True", "False"), ("TRUE", "FALSE")])
def test_saved_boolean_rewards_are_numbers(tmp_path, cells):
    path = tmp_path / "trial.csv"
    path.write_text("action,reward\nmail,{}\nnone,{}\n".format(*cells))
    assert bg.load(path, horizon=1).rewards.tolist() == [1, 0]


def test_row_may_exceed_the_block_size(load_csv):
    name = "x" * 3 * MAX_BLOCK_BYTES
    data = load_csv(f"state,action,reward\na,0,1\n{name},0,2\nb,0,3\n", horizon=1)
    assert data.setting.state_names == ("a", "b", name) and data.rewards.tolist() == [1, 2, 3]


@pytest.mark.parametrize("row_count", [1, RE2_MIN_BYTES])
def test_quotes_are_checked_in_short_and_long_files(load_csv, row_count):
    text = "state,action,reward\n" + '"a",0,1\n' * row_count
    assert load_csv(text, horizon=1).n_steps == row_count
    with pytest.raises(DataError, match=f"row {row_count + 2}: a quote is not closed"):
        load_csv(text + '"a"b,0,1\n', horizon=1)


def test_quoted_crlf_survives_every_block_boundary():
    for padding in range(10):
        data = b"state,x\r\nc," + b"0" * padding + b"\r\n" + b'"a\r\nb",1\r\n' * 8000
        (column,) = open_delimited("log", data, ["state"]).read_columns([0])
        assert column.unique().to_pylist() == ["c", "a\r\nb"]
