"""A rank test of whether the logged action depends on a binned value within its bin."""

import numpy as np
from scipy import special

from bisim_gym._utils.arrays import Floats, Ints, compute_row_starts
from bisim_gym.data.episodes import Episodes
from bisim_gym.data.log import ChunkOffset, Log
from bisim_gym.ope.diagnostics import AssumptionTest, Pair

TEST_LEVEL = 0.002
# The share of the level for each score cos(π·k·rank), k = 1, 2, …; the first detects a trend.
SCORE_WEIGHTS = (0.55, 0.15, 0.1, 0.1, 0.1)


def collect_raw_values(log: Log, chunk: Episodes, _: ChunkOffset) -> list[tuple[Ints, Floats]]:
    """A `Summary`: each step's pair, and the values of its binned columns."""
    if (values := chunk.arrays.get("raw_values")) is None:
        return []
    return [(chunk.states.astype(np.int64) * log.n_actions + chunk.actions, values)]


def run_bin_test(log: Log) -> AssumptionTest | None:
    """Test that actions are exchangeable within each state, where a bound assumes it."""
    setting = log.setting
    has_behavior_table = setting.baseline is not None and setting.is_on_policy
    if log.schema.holds_blocks and not has_behavior_table:
        return None  # Declared gaps cover any dependence of the action on the ground state.
    if not (log.schema.layout.state.has_bins and (parts := log.summarize(collect_raw_values))):
        return None
    pairs, values = map(np.concatenate, zip(*parts, strict=True))
    results = [_test_column(pairs, column, log.logged_counts.visits) for column in values.T]
    column = int(np.argmin([p_value for p_value, _ in results]))
    p_value, pair_index = results[column]
    z_score = float(-special.ndtri(np.clip(p_value * len(results), 1e-300, 0.5))) + 0.0
    if z_score <= (threshold := float(-special.ndtri(TEST_LEVEL))):
        return AssumptionTest("bins", "passed", z_score, threshold)
    layout = log.schema.layout.state
    headers = [header for header, edges in zip(layout.headers, layout.edges, strict=True) if edges]
    pair = Pair.from_indices(log.schema, *divmod(pair_index, log.n_actions))
    message = (
        f"The bin test failed: the logged action depends on {headers[column]!r} within a bin "
        f"(z = {z_score:.1f}, for example at {pair}), so the bins confound actions with outcomes. "
        "Put the edges of bins= where the logging policy changes, or add the true probability of "
        "each logged action as the column 'propensity'."
    )
    return AssumptionTest("bins", "failed", z_score, threshold, message, pair)


def _test_column(pairs: Ints, values: Floats, visits: Ints) -> tuple[float, int]:
    """Return a Bonferroni-adjusted p-value, and the pair that deviates most."""
    states, sizes = pairs // visits.shape[1], visits.sum(axis=1)
    is_tested = (degrees := (visits > 0).sum(axis=1) - 1) > 0
    if not is_tested.any():
        return 1.0, 0
    # Random tie-breaking makes the ranks uniform, so the scores are bounded whatever the values.
    order = np.lexsort((np.random.default_rng(0).random(len(values)), values, states))
    states, pairs = states[order], pairs[order]
    ranks = (np.arange(len(order)) - compute_row_starts(sizes)[states] + 0.5) / sizes[states]
    variances = visits * (1 - visits / sizes.clip(1)[:, None])  # of each pair's sum of scores
    candidates = []
    for frequency, weight in enumerate(SCORE_WEIGHTS, 1):
        scores = np.cos(np.pi * frequency * ranks) * (frequency < sizes[states])
        scales = np.bincount(states, scores**2, len(sizes)) / (sizes - 1).clip(1)
        sums = np.bincount(pairs, scores, visits.size).reshape(visits.shape)
        sums /= np.sqrt(scales.clip(1e-12))[:, None]
        terms = sums**2 / visits.clip(1)
        by_state = terms.sum(axis=1)[is_tested]  # the Kruskal–Wallis statistic of these scores
        pooled = sums.sum(axis=0) ** 2 / variances.sum(axis=0).clip(1e-12)
        action_count = int((variances.sum(axis=0) > 0).sum())
        p_value = min(  # in one state; in many states; in one direction in all states
            special.chdtrc(degrees[is_tested], by_state).min() * len(by_state),
            special.chdtrc(degrees[is_tested].sum(), by_state.sum()),
            special.chdtrc(1, pooled.max()) * (1 if action_count == 2 else action_count),
        )
        candidates.append((3 * float(p_value) / weight, int(terms.argmax())))
    return min(candidates)
