"""An abstraction learned from counts. docs/learned-abstraction.md has the method."""

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints, sum_by_group
from bisim_gym._utils.validation import validate_integer, validate_number
from bisim_gym.abstraction.indexing import renumber_blocks
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.data.counts import Counts
from bisim_gym.stats.mixture import cluster_points

# Means, and the variances of those means. An infinite variance means that nothing was measured.
type Measurement = tuple[Floats, Floats]

DISCOUNT, LOOKAHEAD = 0.9, 30  # of the next-state values
PRIOR_SAMPLES = 4  # The pooled variance counts as this many samples of each pair.
FREQUENCY_STD_BETWEEN = 0.3  # The standard deviation of an action's frequency between blocks,
FREQUENCY_STD_WITHIN = 0.15  # and within one: a baseline may depend on the ground state.
OUTLIER_THRESHOLD = 5  # Beyond this many robust standard deviations, the scale is logarithmic.
MEDIAN_SQUARE = 0.455  # of a standard normal


def cluster_similar_states(
    counts: Counts,
    *,
    min_visits: int = 5,
    confidence: float = 0.5,
    overlap: float = 0.7,
    max_blocks: int = 2000,
) -> Abstraction:
    """Merge the states that the counts cannot distinguish. The gaps of the result are unknown.

    States are compared on each action's mean reward, mean next-state value and frequency, each
    relative to its standard error. `MergingOptions` describes the options.
    """
    validate_integer("min_visits", min_visits, minimum=1)
    validate_number("confidence", confidence, 0, 1)
    validate_number("overlap", overlap, 0, 1)
    validate_integer("max_blocks", max_blocks, minimum=1)
    visits, labels = counts.visits.sum(axis=1), np.arange(counts.n_states)
    states = np.argsort(-visits, kind="stable")[: np.count_nonzero(visits >= min_visits)]
    if len(states) < 2:
        return Abstraction(labels)
    frequencies = counts.visits[states] / visits[states, None]
    rewards, reward_errors = _estimate_pair_means(counts, counts.cells.means, counts.cells.squares)
    next_values, errors = (table[states] for table in _estimate_next_values(counts))
    # The actions of one state lead to much the same value, which must count as evidence once.
    level = (frequencies * next_values).sum(axis=1, keepdims=True)
    level_errors = (frequencies**2 * np.where(frequencies > 0, errors, 0)).sum(
        axis=1, keepdims=True
    )
    points, variances = zip(
        _standardize_means(rewards[states], reward_errors[states]),
        _standardize_means(next_values - level, errors),
        _standardize_means(level, level_errors),
        _standardize_frequencies(frequencies, visits[states, None].astype(float)),
        strict=True,
    )
    groups = cluster_points(np.hstack(points), np.hstack(variances), confidence, max_blocks)
    labels[states] = counts.n_states + groups
    visited_rewards = rewards[counts.visits > 0]
    if np.isclose(visited_rewards, np.median(visited_rewards), atol=0).mean() > 0.5:
        is_dissolved = _compute_overlaps(counts, renumber_blocks(labels)) < overlap
        labels[is_dissolved] = np.flatnonzero(is_dissolved)
    return Abstraction(renumber_blocks(labels))


def _compute_overlaps(counts: Counts, labels: Ints) -> Floats:
    """Return the overlap of each state's block, which is about 1 if the block is exact.

    It is the probability that two steps of one action enter the same block when they leave
    different members, divided by that probability when they leave the same member.
    """
    n_blocks = int(labels.max()) + 1
    width = n_blocks + 1
    cells = counts.cells.regroup(
        counts.rows * width + np.append(labels, n_blocks)[counts.successors]
    )
    rows, next_blocks = np.divmod(cells.keys, width)
    blocks = labels[rows // counts.n_actions]
    pairs = blocks * counts.n_actions + rows % counts.n_actions
    shared = np.unique(pairs * width + next_blocks, return_inverse=True)[1]
    hits, trials = cells.visits, counts.visits.ravel()[rows]
    others_hits = sum_by_group(shared, hits, 0)[shared] - hits
    others_trials = sum_by_group(pairs, hits, 0)[pairs] - trials
    weights = hits * ((trials > 1) & (others_trials > 0))
    same = sum_by_group(blocks, weights * (hits - 1) / np.maximum(trials - 1, 1), n_blocks)
    across = sum_by_group(blocks, weights * others_hits / np.maximum(others_trials, 1), n_blocks)
    return np.asarray(np.divide(across, same, out=np.zeros(n_blocks), where=same > 0)[labels])


def _estimate_pair_means(
    counts: Counts, cell_means: Floats, cell_squares: Floats | float
) -> Measurement:
    """Return each pair's mean of a quantity, with its variance shrunk to the pooled one."""
    means = counts.sum_by_pair(counts.probabilities * cell_means)
    deviations = cell_means - means.ravel()[counts.rows]
    squares = counts.sum_by_pair(cell_squares + counts.cells.visits * deviations**2)
    degrees_of_freedom = np.maximum(counts.visits - 1, 0)
    pooled = (
        squares.sum() / degrees_of_freedom.sum() if degrees_of_freedom.any() else cell_means.var()
    )
    variances = (squares + PRIOR_SAMPLES * pooled) / (degrees_of_freedom + PRIOR_SAMPLES)
    rounding = (1e-9 * (np.abs(means).max() or 1)) ** 2
    errors = variances / np.maximum(counts.visits, 1) + rounding
    return means, np.where(counts.visits > 0, errors, np.inf)


def _estimate_next_values(counts: Counts) -> Measurement:
    """Return each pair's mean of the behavior policy's value at the next state."""
    chain = counts.marginalize_actions()
    visits, rewards = chain.visits.ravel(), chain.mean_rewards.ravel()
    values = np.zeros(len(visits) + 1)  # The last entry is termination's.
    unseen = np.flatnonzero(visits == 0)
    for _ in range(LOOKAHEAD):
        next_values = sum_by_group(
            chain.rows, chain.probabilities * values[chain.successors], len(visits)
        )
        values[:-1] = rewards + DISCOUNT * next_values
        values[unseen] = (visits * values[:-1]).sum() / visits.sum()
    returns = chain.cells.means + DISCOUNT * values[chain.successors]
    noise = np.append(_estimate_pair_means(chain, returns, chain.cells.squares)[1], 0)
    noise[unseen] = values[:-1][visits > 0].var()
    means, errors = _estimate_pair_means(counts, values[counts.successors], 0.0)
    return means, errors + counts.sum_by_pair(counts.probabilities**2 * noise[counts.successors])


def _standardize_means(means: Floats, errors: Floats) -> Measurement:
    """Center on the median and rescale, so that sharing a common value is weak evidence."""
    measured = np.isfinite(errors)
    deviations = (means - np.median(means[measured])) * measured
    spread = max(np.median(deviations[measured] ** 2) / MEDIAN_SQUARE, np.median(errors[measured]))
    scaled = deviations / (OUTLIER_THRESHOLD * spread**0.5)
    return OUTLIER_THRESHOLD * np.arcsinh(scaled), errors / spread / (1 + scaled**2)


def _standardize_frequencies(frequencies: Floats, visits: Floats) -> Measurement:
    errors = (frequencies * (1 - frequencies) + 0.25 / visits) / visits + FREQUENCY_STD_WITHIN**2
    return (
        frequencies - frequencies.mean(axis=0)
    ) / FREQUENCY_STD_BETWEEN, errors / FREQUENCY_STD_BETWEEN**2
