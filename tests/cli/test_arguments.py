"""The data flags that the commands share."""

import argparse
import math

import pytest

from bisim_gym.cli import improve, inspect
from bisim_gym.cli.arguments import get_data_keywords, parse_keyword


@pytest.mark.parametrize("command", [improve, inspect])
def test_data_flags_become_data_keywords(command):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    line = "log.csv --horizon inf --relabel-rewards --assume-markov --no-on-policy --rewards r.csv"
    keywords = get_data_keywords(parser.parse_args([*line.split(), "--columns", "episode="]))
    assert {name: value for name, value in keywords.items() if value is not None} == {
        "horizon": math.inf,
        "relabel_rewards": True,
        "assume_markov": True,
        "on_policy": False,
        "rewards": "r.csv",
        "columns": {"episode": None},
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (".9", 0.9),
        ("[.5,.9]", [0.5, 0.9]),
        ("(0,1)", (0, 1)),
        ("true", True),
        ("False", False),
        ("null", None),
        ("8x8", "8x8"),
        ("half-optimal", "half-optimal"),
        ("epsilon:0.1", "epsilon:0.1"),
        ("", ""),
    ],
)
def test_keyword_values_are_json_python_literals_or_strings(text, expected):
    assert parse_keyword(f"name={text}") == ("name", expected)
