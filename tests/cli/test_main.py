import functools
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import bisim_gym as bg
from bisim_gym.cli.main import COMMANDS, main

RECORD_COMMAND = [sys.executable, "-m", "bisim_gym", "record", "Garnet-v0", "a-v0", "--episodes"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return run_command


def test_record_inspect_improve(run):
    recorded = run(
        "record Garnet-v0 ab/c-v0 --set n_blocks=4 --abstraction planted "
        "--policy 0.5 --seed 1 --json"
    )
    assert (recorded["steps"], recorded["blocks"], recorded["eta"]) == (20_000, 4, 0)
    assert (
        run("inspect ab/c-v0 --json")["pairs_visited"]
        == (bg.prepare("ab/c-v0").counts.visits > 0).sum()
    )
    assert "20,000" in run("inspect ab/c-v0")
    assert run("improve ab/c-v0 --json")["gain_bound"] == bg.improve("ab/c-v0").gain_bound > 0
    assert "New policy (certified)" in run("improve ab/c-v0 --save d.json --export p.csv")
    assert np.array_equal(
        bg.load_decision("d.json").policy, bg.load_policy("p.csv", bg.load("ab/c-v0"))
    )
    assert "d.json exists" in run("improve ab/c-v0 --save d.json", 2)
    assert run("improve ab/c-v0 --policy p.csv --json")["method"] == "certify"
    assert "N_λ" in run("improve ab/c-v0 --method n-lambda --zeta 1 --option bound=sharp")
    assert run("record Garnet-v0 ab/c-v1 --set n_blocks=4 --policy p.csv --json")["has_baseline"]


def test_table_with_custom_columns_and_control_characters(run):
    run("record Garnet-v0 c-v0 --set n_states=3 --episodes 300 --seed 0")
    frame = pd.DataFrame(bg.load("c-v0").columns())
    names = np.array(["=1+1", "[red]", "\x1b[2J"])
    frame.assign(state=names[frame.state], next_state=names[frame.next_state]).rename(
        columns={"action": "dose"}
    ).to_csv("log.csv", index=False)
    report = run("improve log.csv --columns action=dose --discount 0.9 --reward-range 0 1")
    assert "New policy" in report
    assert all(text in report for text in ("'=1+1'", "'[red]'"))
    assert "\x1b" not in report


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("improve missing-v0", "no dataset 'missing-v0'"),
        ("inspect missing.csv", "missing.csv"),
        ("record Garnet-v0 eps0.1-v0", "malformed"),
        ("record Garnett-v0 a-v0", "Did you mean"),
        ("record CartPole-v1 a-v0", "must be Discrete"),
        ("record Garnet-v0 a-v0 --set n_states=-1", "n_states"),
        ("record FrozenLake-v1 a-v0 --policy baseline", "neither a baseline"),
    ],
)
def test_errors_are_one_message(run, line, message):
    error = run(line, 2)
    assert message in error
    assert "Traceback" not in error


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("improve a.csv --reward-range 0,1", "expected 2 arguments"),
        ("improve --columns state=ward a.csv", "put it first"),
        ("improve a.csv --bins 40,65", "COLUMN=40,65"),
        ("improv a.csv", "maybe you meant 'improve'"),
    ],
)
def test_usage_errors_take_two_lines(line, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    error, hint = capsys.readouterr().err.splitlines()
    assert message in error and "--help" in hint


def test_errors_and_results_name_the_flags_of_their_keywords(run, capsys):
    drifting = {"discount": 5, "action": np.arange(400) // 200, "reward": np.arange(400) % 2}
    pd.DataFrame(drifting | {"ward": "icu"}).to_csv("log.csv", index=False)
    assert run("inspect log.csv", 2).endswith("use --columns state=...\n")
    line = "improve log.csv --horizon 1 --columns state=discount,ward"
    assert run(line, 2).endswith("use --reward-range LOW HIGH\n")
    assert main(f"{line} --reward-range 0 1".split()) == 0
    out, err = capsys.readouterr()
    assert "drift test failed" in out and "discount=5" in out
    assert err.endswith("use --baseline, --no-on-policy, --collection\n")


def test_warnings_show_no_source_line_or_color_code():
    command = [sys.executable, "-m", "bisim_gym", "abstract", "FrozenLake", "--discount", "1"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr.startswith("bisim-gym: warning: WARN: Using the latest versioned")
    assert "logger.warn" not in result.stderr and "x1b" not in result.stderr


def test_demo_keeps_the_baseline_on_little_data_and_improves_on_enough(run, tmp_path, minari_root):
    result = run("demo --json --plot demo.png")
    assert [decision["improved"] for decision in result["decisions"]] == [False, True, False, True]
    for decision in result["decisions"]:
        assert decision["true_value"] - result["baseline_value"] >= decision["gain_bound"]
    for name, gains in result["true_gain"].items():
        assert (np.array(gains) >= result["certified_gain"][name]).all()
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert not minari_root.exists()


def test_demo_ends_with_a_summary_of_its_table(run):
    sections = run("demo").strip().split("\n\n")
    (table,) = (section for section in sections if section.startswith("transitions"))
    header, *rows = (re.split(r" {2,}", line.strip()) for line in table.splitlines())
    first_sizes = [
        next((row[0] for row in rows if row[index] != "-"), "none")
        for index in range(1, len(header))
    ]
    policy_count = sum(cell != "-" for row in rows for cell in row[1:])
    summary = sections[-1].splitlines()
    assert len(summary) == 7
    assert [size for line in summary[2:5] for size in line.split()[1:]] == first_sizes
    assert f"{policy_count} of {policy_count} " in summary[5]


def test_help_imports_no_heavy_dependency():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bisim_gym", "--help"],
        capture_output=True,
        text=True,
    )
    assert all(command in result.stdout for command in COMMANDS)
    assert not any(
        f" {name}\n" in result.stderr for name in ("numba", "scipy", "minari", "pyarrow")
    )


def test_ctrl_c_leaves_no_partial_dataset(minari_root):
    command = [*RECORD_COMMAND, "100000"]
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore) as writer:
        while not [file for file in minari_root.glob(".*/**/*.hdf5") if file.stat().st_size > 1e6]:
            assert writer.poll() is None
            time.sleep(0.02)
        writer.send_signal(signal.SIGINT)
        assert writer.communicate(timeout=60)[1].endswith("interrupted.\n")
    assert writer.returncode == 130
    assert not list(minari_root.iterdir())


def test_failed_write_names_the_cause_and_leaves_no_partial_dataset(minari_root):
    command = [*RECORD_COMMAND, "2000"]
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (2 * 10**6,) * 2)
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert result.returncode == 2
    assert "File too large. Nothing was stored" in result.stderr
    assert not list(minari_root.iterdir())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep RiverSwim-v0 --sizes 1 --journal kept.csv --output ./kept.csv", "same file"),
        ("sweep RiverSwim-v0 --sizes 1 --journal new.db --output new.db", "same file"),
        ("sweep RiverSwim-v0 --sizes 1 --journal kept.csv --output link.csv", "same file"),
        ("sweep RiverSwim-v0 --sizes 1 --output a.png --plot a.png", "same file"),
        ("sweep RiverSwim-v0 --sizes 1 --journal new.db --output .", "is a directory"),
        ("sweep RiverSwim-v0 --sizes 1 --journal new.db --plot a.txt", "image format"),
        ("improve kept.csv --save a.csv --export a.csv", "same file"),
        ("improve kept.csv --export kept.csv", "same file"),
        ("improve a-v0 --baseline kept.csv --save kept.csv", "same file"),
        ("improve a-v0 --action-mask kept.csv --export kept.csv", "--action-mask kept.csv are"),
        ("plan a-v0 --action-mask kept.csv --export kept.csv", "same file"),
        ("plan a-v0 --baseline kept.csv --export kept.csv", "same file"),
        ("report kept.csv --output kept.csv", "and decision kept.csv are"),
        ("improve a-v0 --export a.txt", "must end in .csv or .parquet"),
        ("improve a-v0 --report a.txt", "must end in .html or .htm"),
        ("plan a-v0 --export a.txt", "must end in .csv or .parquet"),
        ("abstract Garnet-v0 --save a.png --plot a.png", "same file"),
        ("abstract Garnet-v0 --save a.json --plot a.txt", "image format"),
        ("demo --plot absent/a.png", "absent is missing"),
    ],
)
def test_invalid_output_paths_are_rejected_before_any_work(run, tmp_path, line, message):
    (tmp_path / "kept.csv").write_text("contents")
    (tmp_path / "link.csv").symlink_to("kept.csv")
    assert message in run(f"{line} --overwrite", 2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["contents"] * 2


def test_export_may_replace_the_baseline_file(run):
    run("record Garnet-v0 a-v0 --set n_states=3 --seed 0")
    run("improve a-v0 --method basic --export policy.csv")
    output = run(
        "improve a-v0 --method spibb --baseline policy.csv --export policy.csv --overwrite"
    )
    assert "Exported" in output


@pytest.mark.parametrize("line", ["--help", "abstract Garnet-v0 --set n_states=3"])
def test_closed_pipe_is_not_an_error(line, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end) as pipe:
        command = [sys.executable, "-m", "bisim_gym", *line.split()]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 0
    assert "Broken" not in result.stderr


@pytest.mark.parametrize(
    ("module", "status", "message"),
    [
        ("gymnasium", -signal.SIGINT, ""),
        ("bisim_gym.cli.sweep", 130, "bisim-gym: interrupted.\n"),
        ("numba", 130, "bisim-gym: interrupted.\n"),
    ],
)
def test_ctrl_c_during_an_import_prints_no_traceback(module, status, message):
    script = f"""
import signal, sys, _bisim_gym_launcher
class InterruptingFinder:
    def find_spec(name, *_):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, InterruptingFinder)
sys.exit(_bisim_gym_launcher.main())
"""
    command = [sys.executable, "-c", script, "abstract", "Garnet-v0"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (status, message)
