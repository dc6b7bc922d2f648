"""The per-state part of a report, whose size is bounded at any number of states."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym.spi.report.comparison import BaselineComparison
from bisim_gym.spi.report.labels import Labels

MAX_ROWS = 100
MAX_SPARSE_ROWS = 5
MAX_LISTED_ACTIONS = 3  # in one table cell
COLOR_COUNT = 7  # The template has one more color, which all other actions share.
SAMPLE_COUNT_EDGES = (0, 1, 10, 100, 1000, 10_000)


class ActionShare(NamedTuple):
    """An action's probability, with the index of its color."""

    label: str
    probability: float
    color: int


class Distribution(NamedTuple):
    """The `segments` of a stacked bar, and the most probable actions, which are `listed`."""

    segments: list[ActionShare]
    listed: list[ActionShare]
    unlisted_count: int


@dataclass(frozen=True)
class StateRow:
    """A row of a table. The sample counts are those of `favored_action`."""

    cells: list[tuple[str, str]]
    after: Distribution
    before: Distribution | None = None
    step_count: int | None = None
    changed_step_count: float = 0
    favored_action: str = ""
    sample_count: int = 0
    block_sample_count: int | None = None


class HistogramBin(NamedTuple):
    """The pairs with `low` to `high` samples, and the changed steps that rest on them."""

    low: int
    high: int | None
    pair_count: int
    changed_step_count: float


@dataclass(frozen=True)
class StatesView:
    """Totals over all states, and the rows that matter most.

    Attributes:
        rows: The changed states by changed steps or, if there is none, the visited ones by steps.
        omitted_count: How many more such states there are.
        sparse_rows: The changed states whose favored action has the fewest samples.
        before: The baseline's action distribution over the logged steps.
        after: The returned policy's, over the same steps.
        histogram: Of the favored pairs or, if no state changes, of all allowed pairs.
    """

    state_count: int
    unvisited_count: int
    changed_count: int
    step_count: int
    changed_step_count: float
    is_baseline_known: bool
    rows: list[StateRow]
    omitted_count: int
    sparse_rows: list[StateRow]
    before: Distribution
    after: Distribution
    histogram: list[HistogramBin]


def build_states_view(comparison: BaselineComparison, labels: Labels) -> StatesView:
    step_counts, changed_steps = comparison.step_counts, comparison.changed_step_counts
    sample_counts, changed = comparison.favored_sample_counts, np.flatnonzero(comparison.is_changed)
    weights = step_counts / max(int(step_counts.sum()), 1)
    before, after = weights @ comparison.before, weights @ comparison.after
    colors = _assign_colors(before + after)

    def build_row(row: int) -> StateRow:
        action, block_visits = int(comparison.favored_actions[row]), comparison.block_visits
        return StateRow(
            labels.describe_row(row),
            _build_distribution(comparison.after[row], colors, labels),
            _build_distribution(comparison.before[row], colors, labels),
            int(step_counts[row]),
            float(changed_steps[row]),
            labels.describe_action(action),
            int(sample_counts[row]),
            None if block_visits is None else int(block_visits[row, action]),
        )

    if len(changed):
        rows = changed[np.argsort(-changed_steps[changed], kind="stable")]
        histogram = _build_histogram(sample_counts[changed], changed_steps[changed])
    else:
        rows = np.argsort(-step_counts, kind="stable")[: np.count_nonzero(step_counts)]
        histogram = _build_histogram(comparison.visits[comparison.is_allowed], None)
    sparse_rows = rows[np.argsort(sample_counts[rows], kind="stable")] if len(changed) else changed
    return StatesView(
        state_count=len(step_counts),
        unvisited_count=int((step_counts == 0).sum()),
        changed_count=len(changed),
        step_count=int(step_counts.sum()),
        changed_step_count=float(changed_steps.sum()),
        is_baseline_known=comparison.is_baseline_known,
        rows=list(map(build_row, rows[:MAX_ROWS].tolist())),
        omitted_count=max(len(rows) - MAX_ROWS, 0),
        sparse_rows=list(map(build_row, sparse_rows[:MAX_SPARSE_ROWS].tolist())),
        before=_build_distribution(before, colors, labels),
        after=_build_distribution(after, colors, labels),
        histogram=histogram,
    )


def build_policy_rows(policy: Floats, labels: Labels) -> list[StateRow]:
    """Return the first rows of `policy`, for a decision without sample counts."""
    colors = _assign_colors(policy.sum(axis=0))
    return [
        StateRow(labels.describe_row(state), _build_distribution(row, colors, labels))
        for state, row in enumerate(policy[:MAX_ROWS])
    ]


def _assign_colors(weights: Floats) -> Ints:
    """Give the actions of largest weight a color each, in the order of their indices."""
    actions = np.sort(np.argsort(-weights, kind="stable")[:COLOR_COUNT])
    colors = np.full(len(weights), COLOR_COUNT)
    colors[actions] = np.arange(len(actions))
    return colors


def _build_distribution(probabilities: Floats, colors: Ints, labels: Labels) -> Distribution:
    def build_share(action: int) -> ActionShare:
        label = labels.describe_action(action)
        return ActionShare(label, float(probabilities[action]), int(colors[action]))

    is_taken, has_color = probabilities > 0, colors < COLOR_COUNT
    segments = list(map(build_share, np.flatnonzero(is_taken & has_color).tolist()))
    if remainder := float(probabilities[~has_color].sum()):
        segments.append(ActionShare("other actions", remainder, COLOR_COUNT))
    actions = np.argsort(-probabilities, kind="stable")[: is_taken.sum()].tolist()
    listed = list(map(build_share, sorted(actions[:MAX_LISTED_ACTIONS])))
    return Distribution(segments, listed, len(actions) - len(listed))


def _build_histogram(sample_counts: Ints, changed_steps: Floats | None) -> list[HistogramBin]:
    """Return the bins up to the last one that is not empty."""
    indices = np.searchsorted(SAMPLE_COUNT_EDGES, sample_counts, side="right") - 1
    pair_counts = np.bincount(indices)
    steps = 0 * pair_counts if changed_steps is None else np.bincount(indices, changed_steps)
    highs = [*(edge - 1 for edge in SAMPLE_COUNT_EDGES[1:]), None]
    rows = zip(SAMPLE_COUNT_EDGES, highs, pair_counts.tolist(), steps.tolist(), strict=False)
    return [HistogramBin(*row) for row in rows]
