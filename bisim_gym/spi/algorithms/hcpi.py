"""High-confidence policy improvement (Thomas, Theocharous and Ghavamzadeh), with a valid bound.

docs/methods.md has the method.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Floats
from bisim_gym._utils.errors import MissingDeclarationError
from bisim_gym._utils.validation import validate_integer
from bisim_gym.data.counts import Counts, count_transitions
from bisim_gym.data.log import Log, retain_chunk
from bisim_gym.mdp.planning import solve
from bisim_gym.ope.aggregation import build_block_aggregation
from bisim_gym.ope.assumptions.results import (
    SUMMARIES,
    list_assumptions,
    list_fallback_assumptions,
    run_assumption_tests,
)
from bisim_gym.ope.behavior import get_behavior_table, get_return_bounds
from bisim_gym.ope.estimation import build_empirical_model
from bisim_gym.ope.importance import (
    ImportanceSampler,
    find_importance_obstacle,
    tabulate_sum,
)
from bisim_gym.ope.policy_bounds import compute_rounding_margin
from bisim_gym.spi.certificate.exploration import ExplorationConstraint
from bisim_gym.spi.decision import Decision, keep_baseline, new_policy
from bisim_gym.spi.options import DEFAULT_DELTA
from bisim_gym.stats.confidence import compute_mean_lower_bound
from bisim_gym.stats.splits import choose_split

BASELINE_WEIGHTS = np.arange(10) / 10  # in the candidates
MAX_DISCOUNT = 1 - 1e-6  # An empirical model may loop where the true one terminates.


def hcpi(
    log: Log,
    *,
    delta: float = DEFAULT_DELTA,
    zeta: float = 0,
    seed: int = 0,
    min_probability: float = 0,
) -> Decision:
    """Test mixtures of a greedy policy and the baseline by importance sampling."""
    setting, split = log.setting, choose_split(log, validate_integer("seed", seed))
    if get_return_bounds(setting)[0] is None and not (
        log.schema.holds_blocks and setting.rewards is not None
    ):
        name = "return_range for the logged rewards" if log.discount == 1 else "reward_range"
        raise MissingDeclarationError(f"hcpi needs bounds on the returns. Give a {name}.")
    if split is None or setting.baseline is None or not setting.is_on_policy:
        reason = (
            "It needs whole episodes of a known baseline, from the start that is evaluated. "
            "If these are such, give baseline= and on_policy=True."
        )
        return keep_baseline(log, "hcpi", reason, delta=delta)
    (training,) = log.scan(
        [
            lambda _, chunk, offset: count_transitions(
                log.substitute_rewards(chunk), split.training(chunk, offset)
            )
        ],
        (*SUMMARIES, retain_chunk),
    )
    details: dict[str, Any] = {"delta": delta, "assumption_tests": run_assumption_tests(log).tests}
    if obstacle := _find_obstacle(log):
        return keep_baseline(log, "hcpi", obstacle, **details)

    sampler = ImportanceSampler.build(log, split)
    greedy = _compute_greedy_policy(log, training, setting.baseline, sampler.return_range[0])
    constraint = ExplorationConstraint.build(log, min_probability)
    policies = [
        constraint.apply((1 - weight) * greedy + weight * setting.baseline)
        for weight in BASELINE_WEIGHTS
    ]
    tables = list(
        filter(None, (tabulate_sum(sampler, [(policy, 1), (None, -1)]) for policy in policies))
    )
    (gains,) = sampler.compute_samples(tables, [split.tests[0].select])
    level, rounding = delta / len(policies), compute_rounding_margin(sampler.return_range)
    bounds = [
        compute_mean_lower_bound(samples, tables[0].minimum, level) - rounding for samples in gains
    ]
    best = int(np.argmax(bounds))
    figures = {
        "test_episodes": gains.shape[1],
        "baseline_weight": float(BASELINE_WEIGHTS[best]),
        "best_bound": bounds[best],
        "estimated_gain": float(gains[best].mean()),
    }
    if bounds[best] <= -zeta:
        reason = (
            f"The best lower bound on the gain is {bounds[best]:.4g}, which is "
            f"{-zeta - bounds[best]:.4g} short. Importance sampling needs many short episodes."
        )
        return keep_baseline(log, "hcpi", reason, figures=figures, **details)
    assumptions = [
        *list_assumptions(log, is_markov=False),
        "the episodes are runs of the given baseline, from the start that is evaluated",
        split.assumption,
        *list_fallback_assumptions(setting),
    ]
    reason = "A mixture of the greedy policy and the baseline passed its test on held-out episodes."
    return new_policy(
        log,
        "hcpi",
        policies[best],
        reason,
        gain_bound=bounds[best],
        assumptions=assumptions,
        figures=figures,
        **details,
    )


def _find_obstacle(log: Log) -> str | None:
    if get_behavior_table(log.setting) is None:
        return "The data hold blocks alone, so the baseline must be the same throughout each block."
    if obstacle := find_importance_obstacle(log):
        return obstacle
    if log.setting.collection != "independent" or log.n_episodes < 2:
        return 'It needs several independent episodes, declared by collection="independent".'
    return None


def _compute_greedy_policy(
    log: Log, training: Counts, baseline: Floats, min_return: float
) -> Floats:
    """Optimal in the training model; the baseline where that action could not be tested."""
    if not (log.schema.holds_blocks or build_block_aggregation(log.setting)):
        # An abstraction without gaps may have been learned from the test set.
        log = replace(log, setting=replace(log.setting, abstraction=None))
    if (labels := log.setting.logged_to_block) is not None:
        training = training.aggregate_states(labels)
    model = build_empirical_model(
        training, training.mean_rewards, min(log.discount, MAX_DISCOUNT), min_return
    )
    policy = solve(model).policy
    is_testable = (log.lift(policy * training.visits) * baseline).any(axis=1, keepdims=True)
    return np.where(is_testable, log.lift(policy), baseline)
