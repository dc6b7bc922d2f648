"""Tests that outcomes and actions depend neither on the history nor on the time."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints, compute_group_extremes, sum_by_group
from bisim_gym._utils.compilation import map_parallel
from bisim_gym.data.counts import Counts
from bisim_gym.data.log import Log
from bisim_gym.data.setting import Setting
from bisim_gym.ope.assumptions.sample import StepSample, get_step_sample
from bisim_gym.ope.behavior import get_behavior_table
from bisim_gym.ope.diagnostics import AssumptionTest, Pair, Verdict
from bisim_gym.stats.dependence import Innovations, compute_innovations, measure_dependence

Z_THRESHOLD = 3.9  # One-sided level 5·10⁻⁵ for each of about 30 scores.
VALUE_SWEEPS = 20
SEGMENT_STEPS = 64  # Persistence within an episode is tested over segments of this length.
PARALLEL_STEPS = 10**5

MARKOV_REMEDY = (
    "Pass a larger history_length=, which adds earlier steps to the state, add what is missing to "
    "the state, or pass assume_markov=True to accept the assumption."
)
ORDER_REMEDY = (
    'If the episodes are independent and were only sorted, pass collection="independent".'
)
MESSAGES = {
    "markov": "The Markov test failed: rewards or next states depend on {context} ({evidence}). "
    + MARKOV_REMEDY,
    "stationarity": "The stationarity test failed: rewards or next states change along the log "
    f"({{evidence}}). Use a period in which the system did not change. {ORDER_REMEDY}",
    "baseline_memory": "The baseline's Markov test failed: the logged action depends on {context} "
    "({evidence}), so no function of the state alone collected the log. Add what the action "
    "depends on to the state, or give the policy to beat as baseline= with on_policy=False.",
    "baseline_drift": "The drift test failed: the frequency of the logged actions changes with "
    "time ({evidence}), so no fixed baseline collected the log. Give the policy to beat as "
    f"baseline= with on_policy=False. {ORDER_REMEDY}",
}


class Features(NamedTuple):
    """The arguments of `measure_dependence` that all contexts share."""

    innovations: Innovations
    tolerances: Floats
    families: Ints


def run_history_tests(log: Log) -> tuple[AssumptionTest, ...]:
    """Return the tests that apply. Unordered transitions have no history to test."""
    return tuple(_iterate_history_tests(log))


def _iterate_history_tests(log: Log) -> Iterator[AssumptionTest]:
    setting = log.setting
    if not log.whole:
        yield AssumptionTest("markov", "untestable", message="The transitions are unordered.")
        return
    ordered = get_step_sample(log)
    shuffled = ordered if setting.collection == "sequential" else ordered.shuffle_episodes()
    tests_drift = setting.collection != "independent"

    yield from _run_outcome_tests(log, shuffled, ordered if tests_drift else None)
    if not setting.is_on_policy or log.n_actions == 1:
        return
    if not log.schema.holds_blocks or get_behavior_table(setting) is not None:
        if tests_drift:
            actions = _build_action_features(log, ordered)
            yield _run_test(log, "baseline_drift", ordered, actions, _list_drift_contexts(actions))
        actions = _build_action_features(log, shuffled)
        contexts = _list_history_contexts(log, shuffled, actions.innovations.groups)
        yield _run_test(log, "baseline_memory", shuffled, actions, contexts)
    elif tests_drift:
        actions = _build_episode_features(ordered)
        yield _run_test(log, "baseline_drift", None, actions, _list_drift_contexts(actions))


def _run_outcome_tests(
    log: Log, shuffled: StepSample, ordered: StepSample | None
) -> Iterator[AssumptionTest]:
    outcomes = _build_outcome_features(log, shuffled)
    yield _run_test(
        log, "markov", shuffled, outcomes, _list_outcome_contexts(log, shuffled, outcomes)
    )
    if ordered is not None:
        outcomes = outcomes if shuffled is ordered else _build_outcome_features(log, ordered)
        yield _run_test(log, "stationarity", ordered, outcomes, _list_drift_contexts(outcomes))


def _run_test(
    log: Log, name: str, sample: StepSample | None, features: Features, contexts: Mapping[str, Ints]
) -> AssumptionTest:
    def measure_context(context: str) -> tuple[float, int, str]:
        innovations, tolerances, families = features
        return *measure_dependence(innovations, contexts[context], tolerances, families), context

    if log.n_steps > PARALLEL_STEPS:
        z_score, step, context = max(map_parallel(measure_context, list(contexts)))
    else:
        z_score, step, context = max(map(measure_context, contexts))
    if z_score <= Z_THRESHOLD:
        return AssumptionTest(name, "passed", z_score, Z_THRESHOLD)
    pair, evidence = None, f"z = {z_score:.1f}"
    if sample is not None:
        pair = Pair.from_indices(log.schema, *divmod(int(sample.pairs[step]), log.n_actions))
        evidence += f", for example at {pair}"
    message = MESSAGES[name].format(context=context, evidence=evidence)
    is_overridden = log.setting.assume_markov and name != "baseline_drift"
    verdict: Verdict = "overridden" if is_overridden else "failed"
    return AssumptionTest(name, verdict, z_score, Z_THRESHOLD, message, pair)


def _list_history_contexts(log: Log, sample: StepSample, groups: Ints) -> dict[str, Ints]:
    n_contexts = log.n_states * log.n_actions + 1
    age_classes = np.frexp(np.minimum(sample.ages, 255))[1]  # 0, 1, 2–3, 4–7, …
    return {
        "the previous state and action": groups * n_contexts + sample.get_previous(sample.pairs),
        "the step within the episode": groups * 16 + age_classes,
        "earlier steps of the episode": sample.episodes * 2**16 + sample.ages // SEGMENT_STEPS,
    }


def _list_outcome_contexts(log: Log, sample: StepSample, features: Features) -> dict[str, Ints]:
    pairs = features.innovations.groups
    is_high = sample.rewards > log.logged_counts.mean_rewards.ravel()[pairs]
    previous_pairs = sample.get_previous(sample.pairs)
    previous_actions = sample.get_previous(sample.pairs % log.n_actions * 2 + is_high)
    return _list_history_contexts(log, sample, pairs) | {
        "the previous action and reward": pairs * (2 * log.n_actions + 1) + previous_actions,
        "the previous step": previous_pairs,  # pooled over current pairs, for sparse counts
    }


def _list_drift_contexts(features: Features) -> dict[str, Ints]:
    """Under drift, the innovations of a group, or of all groups, tend to have one sign."""
    groups = features.innovations.groups
    return {"time, by group": groups, "time": np.zeros_like(groups)}


def _build_outcome_features(log: Log, sample: StepSample) -> Features:
    """The reward, its sum with the next state's value, and three bits of the next state."""
    counts = log.logged_counts
    ranks = _compute_successor_ranks(counts, sample)
    next_values = _estimate_next_values(log)
    targets = sample.rewards + next_values[sample.successors]
    features = np.stack([sample.rewards, targets, *_extract_bits(ranks)], 1, dtype=np.float64)
    reward_gap, variation = _get_gaps(log.setting)
    tolerances = [reward_gap, reward_gap + variation * np.ptp(next_values), *[variation] * 3]
    innovations = compute_innovations(sample.pairs, features, counts.visits.size)
    return Features(innovations, np.array(tolerances), np.array([0, 1, 2, 2, 2]))


def _compute_successor_ranks(counts: Counts, sample: StepSample) -> Ints:
    """The index of each step's successor among those that its pair has."""
    cell_keys = sample.pairs.astype(np.int64) * (counts.n_states + 1) + sample.successors
    ranks = np.searchsorted(counts.cells.keys, cell_keys) - counts.starts[sample.pairs]
    return ranks.astype(np.int32)


def _build_action_features(log: Log, sample: StepSample) -> Features:
    states, actions = np.divmod(sample.pairs, log.n_actions)
    ranks = np.cumsum(log.logged_counts.visits > 0, axis=1).ravel()[sample.pairs] - 1
    features = np.stack([actions, *_extract_bits(ranks)], 1, dtype=np.float64)
    innovations = compute_innovations(states, features, log.n_states)
    return Features(innovations, np.zeros(4), np.array([0, 1, 1, 1]))


def _build_episode_features(sample: StepSample) -> Features:
    """Each episode's mean of three bits of the pair, for a baseline that sees more than blocks."""
    episodes = np.cumsum(np.diff(sample.episodes, prepend=sample.episodes[0]) != 0)
    lengths = np.bincount(episodes)
    features = [sum_by_group(episodes, bits, 0) / lengths for bits in _extract_bits(sample.pairs)]
    innovations = compute_innovations(0 * lengths, np.column_stack(features), 1)
    return Features(innovations, np.zeros(3), np.arange(3))


def _extract_bits(ranks: Ints) -> list[Ints]:
    """Three indicators that together tell any 8 consecutive ranks apart."""
    return [(bits & 1).astype(np.int8) for bits in (ranks, ranks >> 1, np.bitwise_count(ranks))]


def _estimate_next_values(log: Log) -> Floats:
    """The logged behavior's discounted value of each successor, truncated to a few steps."""
    chain = log.logged_counts.marginalize_actions()
    discount = 0.9 if log.setting.discount is None else log.setting.discount
    values = np.zeros(log.n_states + 1)
    for _ in range(VALUE_SWEEPS):
        expected = chain.sum_by_pair(chain.probabilities * values[chain.successors])
        values[:-1] = discount * (chain.mean_rewards + expected).ravel()
    return values if log.setting.may_terminate else np.append(values[:-1], values[0])


def _get_gaps(setting: Setting) -> tuple[float, float]:
    """How far the declared gaps let a logged pair's mean reward and next state vary (η_R, τ)."""
    if not setting.schema.holds_blocks or (blocks := setting.abstraction) is None:
        return 0, 0
    reward_gap = blocks.reward_gap
    l1_gap = blocks.compute_l1_bound(can_terminate=setting.may_terminate)
    if blocks.diameter is not None and setting.discount not in (None, 1):
        l1_gap = 2 if l1_gap is None else l1_gap  # A small diameter allows any L1 gap.
        if reward_gap is None:
            reward_gap = blocks.diameter / (1 - setting.require_discount())
    if setting.is_relabeled:
        reward_gap = 1e200  # The logged rewards are not used.
    elif setting.rewards is not None:
        low, high = compute_group_extremes(blocks.labels, setting.rewards, blocks.n_blocks)
        reward_gap = float((high - low).max())
    return reward_gap or 0, (l1_gap or 0) / 2
