"""Summarize a log: its size, coverage and declarations, and the tests of its assumptions."""

import argparse

import bisim_gym as bg
from bisim_gym._utils.text import format_table
from bisim_gym.cli.arguments import add_data, get_data_keywords
from bisim_gym.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)


def run(arguments: argparse.Namespace) -> Output:
    from bisim_gym.ope.diagnostics import Pair

    log = bg.prepare(arguments.data, **get_data_keywords(arguments))
    counts = log.counts
    state, action = divmod(int(counts.visits.argmin()), log.n_actions)
    output = describe_log(
        log,
        terminations=counts.n_terminations,
        rewards_seen=[float(counts.cells.lows.min()), float(counts.cells.highs.max())],
        mean_reward=float(counts.cells.visits @ counts.cells.means / log.n_steps),
        pairs_visited=int((counts.visits > 0).sum()),
        rarest_pair=str(Pair.from_indices(log.schema, state, action)),
        samples_of_the_rarest_pair=int(counts.visits.min()),
    )
    report = bg.check_assumptions(log)
    return Output(f"{output.text}\n\n{report}", {**output.data, **report.summary()})


def describe_log(log: bg.Log, **statistics: object) -> Output:
    """Return the metadata of `log`, followed by `statistics`."""
    setting, abstraction = log.setting, log.setting.abstraction
    fields = {
        "steps": log.n_steps,
        "episodes": log.n_episodes if log.whole else None,
        "states": log.schema.ground_states.size,
        "actions": log.n_actions,
        "holds": "blocks" if log.schema.holds_blocks else "ground states",
        **({"blocks": abstraction.n_blocks} if abstraction else {}),
        **{name: getattr(abstraction, name) for name in ("eta", "reward_gap") if abstraction},
        "discount": setting.discount,
        "reward_range": setting.reward_range,
        "can_terminate": setting.can_terminate,
        "collection": setting.collection,
        "has_baseline": setting.baseline is not None,
        "has_start_distribution": setting.initial is not None,
        **statistics,
    }
    return Output(
        format_table(
            [(name.replace("_", " "), _format_value(value)) for name, value in fields.items()]
        ),
        fields,
    )


def _format_value(value: object) -> str:
    match value:
        case list() | tuple():
            return " to ".join(map(_format_value, value))
        case None:
            return "unknown"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.6g}"
    return str(value)
