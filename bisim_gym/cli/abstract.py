"""Group the states of a tabular env into blocks, and report the loss in value."""

import argparse
import contextlib
from typing import TYPE_CHECKING, Literal

import bisim_gym as bg
from bisim_gym._utils.errors import ValidationError
from bisim_gym.cli.arguments import add_env, add_outputs, make_env
from bisim_gym.cli.output import Output
from bisim_gym.cli.paths import validate_output_paths

if TYPE_CHECKING:
    from bisim_gym.experiments.figures import Figure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("--discount", type=float, help="needed where the env has none of its own")
    criteria = parser.add_argument_group("block criterion", "by default, the coarsest exact blocks")
    criterion = criteria.add_mutually_exclusive_group()
    criterion.add_argument(
        "--epsilon", type=float, default=0.0, help="a block's largest diameter in the metric"
    )
    criterion.add_argument(
        "--blocks", type=int, help="merge by the metric until this many are left"
    )
    criterion.add_argument("--eta", type=float, help="the largest gap in a next-block probability")
    criterion.add_argument("--l1-gap", type=float, help="the largest L1 gap over next blocks")
    criterion.add_argument("--q-gap", type=float, help="the largest gap in Q*")
    criterion.add_argument(
        "--homomorphism", action="store_true", help="exact blocks with relabeled actions"
    )
    criteria.add_argument("--reward-gap", type=float, help="with --eta or --l1-gap; by default 0")
    criteria.add_argument("--linkage", choices=("complete", "first-fit"), help="with --epsilon")
    parser.add_argument(
        "--no-metric",
        action="store_true",
        help="bound the diameter by Lemma 1 instead of measuring it, as suits a large model",
    )
    add_outputs(
        parser,
        save="write the labels and gaps as JSON",
        plot="draw distances and losses (PNG, PDF, SVG)",
    )


def run(arguments: argparse.Namespace) -> Output:
    from bisim_gym.experiments.figures import save_figure

    _validate_flags(arguments)
    validate_output_paths(arguments)
    with contextlib.closing(make_env(arguments)) as env:
        mdp = bg.from_env(env, discount=arguments.discount)
    metric = bg.bisimulation_metric(mdp) if arguments.plot else None
    blocks = _compute_abstraction(mdp, metric, arguments)
    if mdp.discount < 1:
        report = bg.abstraction_report(mdp, blocks, metric=False if arguments.no_metric else metric)
        blocks, text, data = report.abstraction, str(report), report.as_dict()
    else:
        text = f"{blocks}\nLosses and bounds need a --discount below 1."
        data = {"n_states": blocks.n_states, "n_blocks": blocks.n_blocks, **blocks.gaps}
    if arguments.save:
        bg.save_abstraction(blocks, arguments.save, overwrite=arguments.overwrite)
    if metric is not None:
        figure = _plot_abstraction(mdp, metric, blocks, arguments)
        save_figure(figure, arguments.plot, overwrite=arguments.overwrite)
    written = "".join(f"\nWrote {path}" for path in (arguments.save, arguments.plot) if path)
    if blocks.action_labels is not None:
        data["action_labels"] = blocks.action_labels.tolist()
    return Output(text + written, {"env": arguments.env, **data, "labels": blocks.labels.tolist()})


def _validate_flags(arguments: argparse.Namespace) -> None:
    if arguments.reward_gap is not None and arguments.eta is None and arguments.l1_gap is None:
        raise ValidationError("--reward-gap requires --eta or --l1-gap. Add one of them.")
    if arguments.linkage and not arguments.epsilon:
        raise ValidationError(
            "--linkage requires a positive --epsilon. Add that, or omit --linkage."
        )
    if arguments.homomorphism and arguments.plot:
        raise ValidationError("--plot compares equal actions. Omit --plot or --homomorphism.")
    if arguments.no_metric and (arguments.epsilon or arguments.blocks or arguments.plot):
        raise ValidationError("--epsilon, --blocks and --plot need the metric. Omit --no-metric.")


def _get_linkage(arguments: argparse.Namespace) -> Literal["complete", "first-fit"]:
    return arguments.linkage or "complete"


def _compute_abstraction(
    mdp: bg.MDP, metric: bg.Metric | None, arguments: argparse.Namespace
) -> bg.Abstraction:
    if arguments.homomorphism:
        return bg.compute_homomorphism(mdp)
    if arguments.eta is not None:
        return bg.eta_abstraction(mdp, arguments.eta, arguments.reward_gap or 0)
    if arguments.l1_gap is not None:
        return bg.model_irrelevance(mdp, arguments.reward_gap or 0, arguments.l1_gap)
    if arguments.q_gap is not None:
        return bg.q_irrelevance(mdp, arguments.q_gap)
    return bg.bisimulation(
        mdp,
        arguments.epsilon,
        n_blocks=arguments.blocks,
        linkage=_get_linkage(arguments),
        metric=metric,
    )


def _plot_abstraction(
    mdp: bg.MDP, metric: bg.Metric, blocks: bg.Abstraction, arguments: argparse.Namespace
) -> Figure:
    from bisim_gym.experiments.figures import create_figure

    figure = create_figure(12, 5)
    bg.plot_distances(metric, blocks, ax=figure.add_subplot(1, 2, 1))
    bg.plot_compression(
        mdp, linkage=_get_linkage(arguments), metric=metric, ax=figure.add_subplot(1, 2, 2)
    )
    return figure
