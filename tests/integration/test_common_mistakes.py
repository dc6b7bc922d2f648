"""What a new user is likely to try: each call works, or its error names the remedy."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bisim_gym as bg

KEYWORDS = {
    "columns": {"state": "tier", "action": "offer"},
    "discount": 0.9,
    "reward_range": (0, 1),
}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "episode": np.arange(100).repeat(2),
            "tier": rng.choice(["trial", "active"], 200),
            "offer": rng.choice(["none", "discount"], 200),
            "reward": rng.random(200),
            "terminated": np.tile([False, True], 100),
        }
    )


def test_declared_tables_may_use_the_headers_of_the_log(table):
    policy = pd.DataFrame({"tier": ["trial", "active"], "offer": ["none", "discount"]})
    table["offer"] = table["offer"].where(table["tier"] == "trial", "discount")
    data = bg.load(table, action_mask=table[["tier", "offer"]].drop_duplicates(), **KEYWORDS)
    assert data.setting.action_mask.tolist() == [[True, False], [True, True]]
    standard = policy.set_axis(["state", "action"], axis=1)
    assert bg.load_policy(policy, data).tolist() == [[1, 0], [0, 1]]
    assert bg.load_policy(standard, data).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda t: bg.improve(t, state="tier"), r"Did you mean columns=\{'state'"),
        (lambda t: bg.improve(t, gamma=0.9), "Did you mean 'discount'"),
        (lambda t: bg.improve([t, t]), "data must be Episodes.*not a list"),
        (lambda t: bg.certify({"trial": "none", "active": "none"}, t, **KEYWORDS), "pass a table"),
        (lambda t: bg.certify(lambda _: 0, t, **KEYWORDS), "tabulate_agent"),
        (lambda _: bg.performance(bg.garnet(), bg.solve(bg.garnet())), "attribute policy"),
        (lambda t: bg.load(t.assign(reward=np.nan), **KEYWORDS), "drop incomplete episodes"),
        (lambda t: bg.export_report(bg.basic(t, **KEYWORDS), "report.pdf"), "suffix '.pdf'"),
        (
            lambda t: bg.apply_policy(bg.basic(t, horizon=2, **KEYWORDS), t[["tier"]]),
            r"no column 'episode'\. .*columns=\{'episode'",
        ),
    ],
)
def test_error_names_the_remedy(table, call, expected):
    with pytest.raises(ValueError, match=expected):
        call(table)


def test_warning_points_to_the_calling_code(table):
    with pytest.warns(UserWarning, match="'Trial'") as warnings:
        bg.load(table.replace({"tier": {"active": "Trial"}}), **KEYWORDS)
    assert {warning.filename for warning in warnings} == {__file__}


def test_figure_renders_itself_in_a_notebook(table):
    comparison = bg.compare_policies({"constant": "none"}, table, **KEYWORDS)
    assert bg.plot_comparison(comparison)._repr_png_().startswith(b"\x89PNG")


def test_progress_bar_starts_no_process():
    code = """
from multiprocessing import resource_tracker
from bisim_gym._utils.progress import create_progress_bar
create_progress_bar("", 1, "").close()
print(resource_tracker._resource_tracker._pid)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "None"
