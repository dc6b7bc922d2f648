"""Plots of a metric, and of the loss against compression. They need the extra `plot`."""

import numpy as np
from numpy.typing import ArrayLike

from bisim_gym._utils.arrays import Floats, compute_row_starts
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import import_optional, validate_finite_array
from bisim_gym.abstraction.clustering import bisimulation
from bisim_gym.abstraction.linkage import Linkage
from bisim_gym.abstraction.metric.distances import Metric, bisimulation_metric, validate_metric
from bisim_gym.abstraction.partition import Abstraction, as_abstraction
from bisim_gym.abstraction.report import abstraction_report
from bisim_gym.experiments.figures import Axes, resolve_axes
from bisim_gym.mdp.model import MDP, require_model

MAX_TICKS = 40
N_EPSILONS = 24


def plot_distances(
    metric: Metric | ArrayLike,
    abstraction: Abstraction | ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw the distance matrix with its states ordered by block, and outline each block.

    Args:
        metric: A `Metric`, or an (S, S) array of distances.
        abstraction: An `Abstraction`, or one block label per state. By default, no blocks.
        ax: The axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes.

    Raises:
        ValidationError: If `metric` is not square and finite, or `abstraction` has another size.
        ModuleNotFoundError: If the extra `plot` is not installed.
    """
    distances = metric.distances if isinstance(metric, Metric) else _validate_distances(metric)
    ax = resolve_axes(ax)
    n_states = len(distances)
    order, title = np.arange(n_states), f"{n_states:,} states"
    if abstraction is not None:
        blocks = as_abstraction(abstraction, n_states)
        order = np.argsort(blocks.labels, kind="stable")
        title += f" in {blocks.n_blocks:,} blocks"
        edges = compute_row_starts(np.bincount(blocks.labels)) - 0.5
        low, high, line_break = edges[:-1], edges[1:], np.full(blocks.n_blocks, np.nan)
        x, y = (
            np.c_[low, high, high, low, low, line_break],
            np.c_[low, low, high, high, low, line_break],
        )
        ax.plot(x.ravel(), y.ravel(), color="tab:red", linewidth=1.2)
    image = ax.imshow(distances[np.ix_(order, order)], vmin=0)
    ax.figure.colorbar(image, ax=ax, label="bisimulation distance")
    ticks = np.arange(n_states if n_states <= MAX_TICKS else 0)
    ax.set_xticks(ticks, order[ticks].astype(str), fontsize="x-small", rotation=90)
    ax.set_yticks(ticks, order[ticks].astype(str), fontsize="x-small")
    ax.set(title=title, xlabel="state", ylabel="state")
    return ax


def plot_compression(
    mdp: MDP,
    epsilons: ArrayLike | None = None,
    *,
    linkage: Linkage = "complete",
    metric: Metric | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the exact loss of both refinements against the states per block, as ε grows.

    Args:
        mdp: The model, with a discount below 1.
        epsilons: The values of ε for `bisimulation`. By default, from 0 to the largest distance.
        linkage: The clustering rule of `bisimulation`: "complete" or "first-fit".
        metric: `bisimulation_metric(mdp)`, to avoid recomputing it.
        ax: The axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes.

    Raises:
        ValidationError: If `epsilons` is empty or has a negative entry, or if `metric` is not the
            `Metric` of `mdp`.
        ModuleNotFoundError: If the extra `plot` is not installed.
    """
    import_optional("matplotlib", "plot")
    require_model(mdp)
    if metric is None:
        metric = bisimulation_metric(mdp)
    validate_metric(metric, mdp)
    if epsilons is None:
        epsilons = _compute_default_epsilons(metric)
    epsilons = np.sort(validate_finite_array("epsilons", epsilons), axis=None)
    if not epsilons.size:
        raise ValidationError("epsilons is empty. Pass at least one value, or omit it.")
    partitions: dict[int, tuple[float, Abstraction]] = {}
    for epsilon in epsilons:
        blocks = bisimulation(mdp, epsilon, linkage=linkage, metric=metric)
        partitions.setdefault(blocks.n_blocks, (epsilon, blocks))
    reports = [abstraction_report(mdp, blocks, metric=metric) for _, blocks in partitions.values()]
    ratios = [mdp.n_states / n_blocks for n_blocks in partitions]

    ax = resolve_axes(ax)
    ax.plot(ratios, [report.naive_loss for report in reports], "o-", label="naive refinement")
    ax.plot(ratios, [report.smart_loss for report in reports], "s-", label="smart refinement")
    ax.set(xscale="log", xlabel="states per block", ylabel="largest loss, V* − V^π")
    tick_labels: dict[float, str] = {}
    for ratio, (epsilon, _) in zip(ratios, partitions.values(), strict=True):
        if ratio > max(tick_labels, default=0) * max(ratios) ** 0.13:  # Keeps the labels apart.
            tick_labels[ratio] = f"{epsilon:.2g}"
    ax.set_xticks(list(tick_labels), [f"{ratio:.3g}" for ratio in tick_labels])
    top_axis = ax.secondary_xaxis("top")
    top_axis.set_xticks(list(tick_labels), list(tick_labels.values()), fontsize="small")
    top_axis.set_xlabel("ε")
    top_axis.minorticks_off()
    ax.minorticks_off()
    ax.legend()
    return ax


def _compute_default_epsilons(metric: Metric) -> Floats:
    """Return values from 0 to the largest distance: a linear grid, and log-spaced quantiles."""
    nonzero = metric.distances[metric.distances > 2 * metric.error]
    if not nonzero.size:
        return np.zeros(1)
    levels = np.geomspace(1 / len(metric.distances), 1, N_EPSILONS)
    steps = np.r_[np.quantile(nonzero, levels), np.linspace(0, nonzero.max(), N_EPSILONS // 2)[1:]]
    return np.asarray(np.r_[0, steps * (1 + 1e-9) + metric.error])


def _validate_distances(metric: ArrayLike) -> Floats:
    distances = validate_finite_array("metric", metric)
    if distances.ndim != 2 or not 0 < distances.shape[0] == distances.shape[1]:
        raise ValidationError(
            f"metric has shape {distances.shape}. Pass a Metric, or an (S, S) array of distances."
        )
    return distances
