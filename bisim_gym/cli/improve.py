"""Return a safely improved policy or the baseline, with the reason."""

import argparse

import bisim_gym as bg
from bisim_gym._utils.errors import ValidationError
from bisim_gym.cli.arguments import (
    add_data,
    add_held_out,
    add_improvement_options,
    add_outputs,
    add_pairs,
    get_data_keywords,
    get_improvement_options,
)
from bisim_gym.cli.output import Output
from bisim_gym.cli.paths import validate_output_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--method",
        default="certified",
        help="certified (the default), soft-spibb-lower, spibb, basic or another learner",
    )
    choice.add_argument(
        "--policy", metavar="FILE", help="certify this table instead of learning one"
    )
    add_held_out(parser)
    add_improvement_options(parser)
    parser.add_argument(
        "--sensitivity",
        action="store_true",
        help="report the largest odds ratio that the gain survives",
    )
    add_pairs(parser, "--option", "the method's options, such as n_wedge=10")
    add_outputs(
        parser,
        save="write the decision as JSON",
        export="write the policy as CSV or Parquet",
        report="write the report as one HTML page",
    )


def run(arguments: argparse.Namespace) -> Output:
    validate_output_paths(arguments, replaceable=("baseline", "policy"))
    if arguments.held_out and not arguments.policy:
        raise ValidationError("--held-out applies only to --policy. Add --policy, or omit it.")
    if arguments.policy and arguments.min_probability is not None:
        raise ValidationError("--min-probability cannot change a given --policy. Omit one of them.")
    options = get_improvement_options(arguments)
    options |= {"sensitivity": True} if arguments.sensitivity else {}
    options |= get_data_keywords(arguments) | dict(arguments.option)
    if arguments.policy:
        decision = bg.certify(
            arguments.policy, arguments.data, held_out=arguments.held_out, **options
        )
    else:
        decision = bg.improve(arguments.data, method=arguments.method, **options)
    text = str(decision)
    if arguments.export and decision.policy is None:
        text += f"\nNothing was written to {arguments.export}: the baseline's table is unknown."
    elif arguments.export:
        bg.export_policy(decision, arguments.export, overwrite=arguments.overwrite)
        text += f"\nExported the policy to {arguments.export}"
    if arguments.save:
        bg.save_decision(decision, arguments.save, overwrite=arguments.overwrite)
        text += f"\nSaved the decision to {arguments.save}"
    if arguments.report:
        bg.export_report(decision, arguments.report, overwrite=arguments.overwrite)
        text += f"\nWrote the report to {arguments.report}"
    policy = None if decision.policy is None else decision.policy.tolist()
    return Output(text, {**decision.summary(), "policy": policy})
