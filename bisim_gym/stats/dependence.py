"""A test of whether a context predicts features within groups, for dense and sparse counts alike.

Each sample's features are centered on the mean of the samples that remain in its group. If samples
are exchangeable within groups, these innovations are martingale differences. Multiplying each by
the shrunk mean of the earlier innovations in its cell gives a martingale, which is Pearson's χ²
minus its degrees of freedom, up to weights. docs/assumptions.md has the method.
"""

from typing import NamedTuple

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.compilation import compile_kernel

MIN_RELATIVE_SPREAD = 1e-6  # Below this fraction of its mean, a feature's spread is rounding.


class Innovations(NamedTuple):
    """Martingale differences of N samples with D features, in units of their standard deviation."""

    groups: Ints  # (N,)
    values: Floats  # (N, D)
    precisions: Floats  # (groups, D): one over the standard deviation; 0 for a constant feature


class Dependence(NamedTuple):
    """A z-score, and the sample at which the evidence in one cell is greatest."""

    z_score: float
    sample: int


def compute_innovations(groups: Ints, features: Floats, n_groups: int) -> Innovations:
    """Center and scale `features`, shape (N, D), in place. Each group's last sample gets 0.

    That sample is excluded because a Markov chain's last exit from a state is not exchangeable
    with the others: it may be the reason why the chain never returned.
    """
    groups = groups.astype(np.int64, copy=False)
    return Innovations(groups, *_center_features(groups, features, n_groups))


def measure_dependence(
    innovations: Innovations, cells: Ints, tolerances: Floats, families: Ints
) -> Dependence:
    """Return the largest one-sided z-score over the families of features.

    Args:
        innovations: From `compute_innovations`.
        cells: For each sample, an int64 key that was determined before its features.
        tolerances: How far each feature's conditional mean may vary within a group, shape (D,).
        families: The family of each feature, from 0. A family's statistics are summed.
    """
    indices, n_cells = _index_cells(cells.astype(np.int64, copy=False))
    *sums, sample = _accumulate_scores(*innovations, indices, n_cells, tolerances, families)
    scores, observed, predicted = sums
    # The observed variation guards against a heavy right tail, the predicted against a left one.
    z_scores = scores / np.sqrt(np.maximum(np.maximum(observed, predicted), 1e-300))
    return Dependence(float(z_scores.max()), int(sample))


@compile_kernel
def _center_features(groups: Ints, values: Floats, n_groups: int) -> tuple[Floats, Floats]:
    n_samples, n_features = values.shape
    counts = np.full(n_groups, -1)
    means, squares = np.zeros((n_groups, n_features)), np.zeros((n_groups, n_features))
    for sample in range(n_samples - 1, -1, -1):  # Welford's update, from the last sample back
        group = groups[sample]
        counts[group] += 1
        if not counts[group]:
            values[sample] = 0
        else:
            weight = 1 / counts[group]
            for feature in range(n_features):
                deviation = values[sample, feature] - means[group, feature]
                means[group, feature] += deviation * weight
                values[sample, feature] = deviation * (1 - weight)
                squares[group, feature] += deviation * deviation * (1 - weight)
    for group in range(n_groups):
        for feature in range(n_features):
            spread = np.sqrt(squares[group, feature] / max(counts[group], 1))
            varies = spread > MIN_RELATIVE_SPREAD * abs(means[group, feature])
            squares[group, feature] = 1 / spread if varies else 0.0
    for sample in range(n_samples):
        for feature in range(n_features):
            values[sample, feature] *= squares[groups[sample], feature]
    return values, squares


@compile_kernel
def _index_cells(keys: Ints) -> tuple[Ints, int]:
    """Number the distinct keys from 0, by open addressing."""
    bits = 2
    while (1 << bits) < 1.5 * min(len(keys), keys.max() - keys.min() + 1):
        bits += 1
    slots, indices = np.full(1 << bits, -1, np.int32), np.empty(len(keys), np.int32)
    distinct, n_cells = np.empty(len(keys), np.int64), 0
    for sample in range(len(keys)):
        key = keys[sample]
        slot = np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
        while slots[slot] >= 0 and distinct[slots[slot]] != key:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], distinct[n_cells] = n_cells, key
            n_cells += 1
        indices[sample] = slots[slot]
    return indices, n_cells


@compile_kernel
def _accumulate_scores(
    groups: Ints,
    values: Floats,
    precisions: Floats,
    cells: Ints,
    n_cells: int,
    tolerances: Floats,
    families: Ints,
) -> tuple[Floats, Floats, Floats, int]:
    n_features = values.shape[1]
    totals = np.zeros((3, families.max() + 1))
    scores, observed, predicted = totals[0], totals[1], totals[2]
    history = np.zeros((n_cells, n_features + 2))  # sums of innovations, a count and a score
    prior_count, best_score, best_sample = len(cells) / n_cells, 0.0, 0
    for sample in range(len(cells)):
        cell, group = cells[sample], groups[sample]
        shrinkage, score = 1 / (history[cell, n_features] + prior_count), 0.0
        for feature in range(n_features):
            precision, value = precisions[group, feature], values[sample, feature]
            prediction = history[cell, feature] * shrinkage if precision else 0.0
            history[cell, feature] += value
            family, term = families[feature], prediction * value
            score += term
            scores[family] -= abs(prediction) * precision * tolerances[feature]
            predicted[family] += prediction * prediction
            if feature + 1 == n_features or families[feature + 1] != family:
                scores[family] += score
                observed[family] += score * score
                history[cell, n_features + 1] += score
                score = 0.0
        history[cell, n_features] += 1
        if history[cell, n_features + 1] > best_score:
            best_score, best_sample = history[cell, n_features + 1], sample
    return scores, observed, predicted, best_sample
