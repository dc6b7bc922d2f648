"""Run the whole pipeline on a Garnet with planted blocks."""

import argparse
from collections.abc import Iterable, Mapping

from bisim_gym._utils.text import format_table
from bisim_gym.cli.arguments import add_outputs
from bisim_gym.cli.output import Output
from bisim_gym.cli.paths import validate_output_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_outputs(parser, plot="draw gain against data size, as PNG or SVG")


def run(arguments: argparse.Namespace) -> Output:
    from bisim_gym.experiments.demo import TITLE, ZETA, run_demo
    from bisim_gym.experiments.figures import save_figure
    from bisim_gym.experiments.gain_curves import plot_gain_curves

    validate_output_paths(arguments)
    demo = run_demo()
    curves = demo.curves
    rows = [["transitions", *curves.true_gains]]
    for index, n_steps in enumerate(curves.n_steps):
        cells = [
            _format_gain(gains[index], curves.gain_bounds[name][index])
            for name, gains in curves.true_gains.items()
        ]
        rows.append([f"{n_steps:,.0f}", *cells])
    plot_note = "Add --plot FILE to draw gain against data size."
    if arguments.plot:
        save_figure(plot_gain_curves(curves, TITLE), arguments.plot, overwrite=arguments.overwrite)
        plot_note = f"Gain against data size is drawn in {arguments.plot}"
    sections = [
        f"{TITLE}.\nThe baseline's value is {curves.baseline_value:.3f}, and the optimal value is "
        f"{curves.optimal_value:.3f}.",
        "True gain (certified gain), learning on the blocks or on the states. A dash means that "
        f"the baseline is kept.\nn-lambda tolerates a loss of ζ = {ZETA}, and the others none.",
        format_table(rows),
        "Four decisions in full, each from a Minari dataset recorded through AbstractObservation:",
        *(
            f"{decision}\n  => True value {value:.3f}, against the baseline's "
            f"{curves.baseline_value:.3f}"
            for decision, value in demo.runs
        ),
        f"{_format_summary(curves.n_steps, curves.true_gains, curves.gain_bounds)}\n{plot_note}",
    ]
    data = {
        "baseline_value": curves.baseline_value,
        "optimal_value": curves.optimal_value,
        "steps": curves.n_steps.tolist(),
        "true_gain": {name: gains.tolist() for name, gains in curves.true_gains.items()},
        "certified_gain": {name: gains.tolist() for name, gains in curves.gain_bounds.items()},
        "decisions": [{**decision.summary(), "true_value": value} for decision, value in demo.runs],
    }
    return Output("\n\n".join(sections), data)


def _format_gain(gain: float, bound: float) -> str:
    return f"{gain:.2f} ({bound:.2f})" if gain or bound else "-"


def _format_summary(
    step_counts: Iterable[float],
    true_gains: Mapping[str, Iterable[float]],
    gain_bounds: Mapping[str, Iterable[float]],
) -> str:
    """Report the least data on which each variant accepts a policy, and count the false bounds."""
    rows = [["method", "on the blocks", "on the states"]]
    for method in dict.fromkeys(name.partition(",")[0] for name in gain_bounds):
        cells = []
        for level in ("blocks", "states"):
            bounds = zip(step_counts, gain_bounds[f"{method}, {level}"], strict=True)
            cells.append(next((f"{count:,.0f}" for count, bound in bounds if bound), "none"))
        rows.append([method, *cells])
    is_valid = [
        gain >= bound
        for name, gains in true_gains.items()
        for gain, bound in zip(gains, gain_bounds[name], strict=True)
        if bound
    ]
    return (
        "Summary: the smallest log tried, in transitions, that gives a new policy with a "
        f"guarantee.\n{format_table(rows)}\n"
        f"The true gain meets the guarantee in {sum(is_valid)} of {len(is_valid)} new policies."
    )
