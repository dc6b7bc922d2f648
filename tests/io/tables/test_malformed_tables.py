"""Valid tables load, and any other table loads faithfully or raises one of our errors."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bisim_gym as bg
from bisim_gym._utils.errors import BisimGymError, DataError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

VALID = {
    "episode": [0, 0, 1, 1],
    "step": [0, 1, 0, 1],
    "state": [0, 1, 0, 2],
    "action": [0, 1, 1, 0],
    "reward": [0.5, 1, 0, 2],
    "next_state": [1, 2, 2, 1],
    "terminated": [0, 1, 0, 1],
    "truncated": [0, 0, 0, 0],
}
CELLS = st.sampled_from(
    [
        *(None, np.nan, np.inf, -1, 0, 1, 2, 0.5, 1e300, 10**12, 2**63, 10**30, True, 1j),
        *("", " ", "a", "NA", "1.0", "1.0e+999", "9" * 5000, "٣", '"', "\x00", "\ud800", b"\xff"),
        *([1], (1, 2), {"a": 1}, pd.NA, decimal.Decimal(1), datetime.date(2020, 1, 1)),
    ]
)
ROLES = st.sampled_from(list(VALID))


def limit_examples(count):
    return settings(max_examples=count, deadline=None, derandomize=True, database=None)


def try_load(source, *, is_valid, **declarations):
    """Return the log, or None if an input that may be invalid raised one of our errors."""
    try:
        return bg.load(source, **declarations)
    except BisimGymError:
        if is_valid:
            raise
        return None


def is_valid_log(columns):
    """Whether `columns` are those of `VALID`, with at least one of episode and step."""
    is_unchanged = all(repr(cells) == repr(VALID[role]) for role, cells in columns.items())
    return is_unchanged and not columns.keys().isdisjoint(["episode", "step"])


@st.composite
def mutate_log(draw):
    columns = {role: list(cells) for role, cells in VALID.items()}
    for role, row, cell in draw(st.lists(st.tuples(ROLES, st.integers(0, 4), CELLS), max_size=2)):
        columns[role] = [cell if row in (i, 4) else old for i, old in enumerate(columns[role])]
    for row in draw(st.sets(st.integers(0, 3), max_size=4)) if draw(st.booleans()) else ():
        columns["action"][row] = columns["reward"][row] = None
    rows = draw(st.just(range(4)) | st.lists(st.integers(0, 3), max_size=5))
    dropped = draw(st.sets(st.sampled_from(["episode", "step", "next_state", "truncated"])))
    return {role: [columns[role][row] for row in rows] for role in VALID if role not in dropped}


@limit_examples(600)
@given(mutate_log(), st.booleans())
@example(VALID, False)
@example(VALID, True)
def test_arbitrary_cells_in_a_log(columns, as_frame):
    source = pd.DataFrame(columns, dtype=object) if as_frame else columns
    if (data := try_load(source, is_valid=is_valid_log(columns))) is not None:
        cells = [cell for cell in columns["reward"] if not pd.isna(cell) and str(cell).strip()]
        assert sorted(data.rewards) == sorted(map(float, cells))


DECLARATIONS = {
    "baseline": {"state": [0, 1, 2], "action": [0, 1, 0], "probability": [1, 1, 1]},
    "abstraction": {"state": [0, 1, 2], "block": [0, 0, 1]},
    "rewards": {"state": [0, 0, 1, 1, 2, 2], "action": [0, 1] * 3, "reward": [0.5] * 6},
    "initial": {"state": [0, 1, 2], "probability": [0.5, 0.5, 0]},
}


@pytest.mark.parametrize("keyword", DECLARATIONS)
@limit_examples(80)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), CELLS), max_size=2))
@example([])
def test_arbitrary_cells_in_a_declaration(keyword, edits):
    table = {role: list(cells) for role, cells in DECLARATIONS[keyword].items()}
    for column, row, cell in edits:
        list(table.values())[column % len(table)][row] = cell
    data = try_load(VALID, is_valid=not edits, **{keyword: table})
    assert data is None or keyword in data.setting.declarations


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
@limit_examples(50)
@given(
    st.floats(0, 1),
    st.integers(0, 3),
    st.sampled_from([b"", *(bytes([c]) for c in b'\0\xff\n\r",; 1')]),
    st.booleans(),
)
@example(0, 0, b"", False)
def test_arbitrary_corruption(tmp_path_factory, name, fraction, n_removed, inserted, is_truncated):
    path, frame = tmp_path_factory.getbasetemp() / name, pd.DataFrame(VALID)
    (frame.to_parquet if name == "a.parquet" else frame.to_csv)(path, index=False)
    original = path.read_bytes()
    offset = int(fraction * len(original))
    corrupted = original[:offset] + (
        b"" if is_truncated else inserted + original[offset + n_removed :]
    )
    path.write_bytes(corrupted)
    data = try_load(path, is_valid=corrupted == original)
    assert data is None or data.n_steps == 4 or (is_truncated and name == "a.csv")


def test_corrupt_string_offset_in_an_arrow_file_is_rejected(tmp_path):
    path = tmp_path / "log.arrow"
    frame = pd.DataFrame({"state": ["ill", "well", "worse"], "action": 0, "reward": 1})
    frame.astype({"state": "large_string[pyarrow]"}).to_feather(path, compression="uncompressed")
    valid, corrupt = (np.array([0, end, 7, 12], np.int64).tobytes() for end in (3, 2**40))
    path.write_bytes(path.read_bytes().replace(valid, corrupt))
    with pytest.raises(DataError, match=r"damaged.*offset"):
        bg.load(path, horizon=1)


def test_parquet_page_checksums_are_verified(tmp_path):
    path, frame = tmp_path / "log.parquet", pd.DataFrame({"action": 0, "reward": [0.3, 0.7, 0.9]})
    frame.to_parquet(path, compression=None, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(*(np.float64(x).tobytes() for x in (0.7, 0.6))))
    with pytest.raises(DataError, match=r"damaged.*checksum"):
        bg.load(path, horizon=1)


def test_corrupt_buffer_length_names_the_file(tmp_path):
    path = tmp_path / "log.feather"
    pd.DataFrame({"action": np.zeros(1234, np.int8), "reward": 0.5}).to_feather(path)
    valid, corrupt = (np.int64(length).tobytes() for length in (8 * 1234, 2**60))
    path.write_bytes(path.read_bytes().replace(valid, corrupt))
    with pytest.raises(MemoryError, match=r"log\.feather .* corrupt length"):
        bg.load(path, horizon=1)
