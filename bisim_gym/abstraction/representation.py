"""Scores of a state embedding against the exact metric and the exact values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bisim_gym._utils.arrays import Floats
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import require_memory, validate_finite_array, validate_integer
from bisim_gym.abstraction.clustering import cluster_states, compute_ground_distances
from bisim_gym.abstraction.exact import compute_coarsest_bisimulation
from bisim_gym.abstraction.gaps import measure_abstraction
from bisim_gym.abstraction.metric.distances import Metric, validate_metric
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.abstraction.refinement import naive_refinement
from bisim_gym.mdp.evaluation import evaluate
from bisim_gym.mdp.masks import label_action_sets
from bisim_gym.mdp.model import MDP, require_model
from bisim_gym.mdp.planning import solve


@dataclass(frozen=True, eq=False)
class RepresentationScore:
    """The result of `score_representation`.

    With d the exact distances and e the embedding's Euclidean ones, over all pairs of states:

    Attributes:
        rank_correlation: Spearman's correlation of e with d; 0 if either is constant.
        distortion: The minimum over c of ‖c·e − d‖₂/‖d‖₂. It is 0 for a scaled copy of d, and 1
            for a constant embedding.
        value_loss: ρ* − ρ(π), where π is the optimal policy of the clusters' abstract MDP.
        max_value_loss: The largest V*(s) − V^π(s).
        abstraction: The clusters, with their measured gaps.
    """

    rank_correlation: float
    distortion: float
    value_loss: float
    max_value_loss: float
    abstraction: Abstraction


def score_representation(
    embeddings: ArrayLike, mdp: MDP, *, n_blocks: int | None = None, metric: Metric | None = None
) -> RepresentationScore:
    """Score an embedding against the exact metric, and by the value lost on its clusters.

    No score depends on the embedding's scale, rotation or offset. Clusters come from complete
    linkage. States with equal embeddings share one, unless they allow different actions.

    Args:
        embeddings: One vector for each state, shape (S, d) or (S,).
        mdp: The model, with a discount below 1.
        n_blocks: The largest number of clusters. By default, that of `bisimulation(mdp)`.
        metric: The reference: any `Metric` of `mdp`, including a lax, on-policy or MICo one. By
            default, `bisimulation_metric(mdp)`.

    Returns:
        The `RepresentationScore`.

    Raises:
        ValidationError: `embeddings` has another shape or is not finite, `n_blocks` is out of
            range, `metric` is not this model's, or as in `bisimulation_metric`.
        MemoryError: The distances do not fit in memory.

    >>> line = MDP(np.eye(3)[:, None], [[0], [1], [3]], 0.9)
    >>> score = score_representation([0, 2, 6], line)
    >>> round(score.rank_correlation, 6), round(score.distortion, 6), score.value_loss
    (1.0, 0.0, 0.0)
    """
    from scipy.spatial.distance import pdist, squareform

    require_model(mdp)
    points = _validate_embeddings(embeddings, mdp.n_states)
    if n_blocks is None:
        n_blocks = compute_coarsest_bisimulation(mdp).n_blocks
    n_blocks = validate_integer("n_blocks", n_blocks, minimum=1, maximum=mdp.n_states)
    require_memory(
        f"Scoring {mdp.n_states:,} states", 50 * mdp.n_states**2, "Use a model with fewer states."
    )
    if metric is None:
        square, error = compute_ground_distances(mdp)
    else:
        validate_metric(metric, mdp, any_kind=True)
        square, error = metric.distances, metric.error
    exact, embedded = squareform(square, checks=False), np.asarray(pdist(points), np.float64)
    exact = np.where(exact > error, exact, 0)

    action_sets = label_action_sets(mdp.action_mask, mdp.n_states)
    rows = np.column_stack([points + 0.0, action_sets])  # The sum turns −0 into 0.
    n_distinct = len({row.tobytes() for row in rows})
    labels = cluster_states(embedded, mdp.action_mask, 0, min(n_blocks, n_distinct), "complete")
    optimal = evaluate(mdp, solve(mdp).policy)
    shortfall = (optimal - evaluate(mdp, naive_refinement(mdp, labels))).clip(0)
    return RepresentationScore(
        _compute_rank_correlation(embedded, exact),
        _compute_distortion(embedded, exact),
        float(mdp.initial @ shortfall),
        float(shortfall.max()),
        measure_abstraction(mdp, labels),
    )


def _validate_embeddings(embeddings: ArrayLike, n_states: int) -> Floats:
    """Return shape (S, d), scaled by a power of 2 so that squared distances cannot overflow."""
    points = validate_finite_array("embeddings", embeddings)
    if points.ndim not in (1, 2) or len(points) != n_states or not points.size:
        raise ValidationError(
            f"embeddings has shape {points.shape}, but must have shape ({n_states}, d). Pass one "
            "vector for each ground state."
        )
    return np.asarray(np.ldexp(points.reshape(n_states, -1), -np.frexp(np.abs(points).max())[1]))


def _compute_rank_correlation(embedded: Floats, exact: Floats) -> float:
    from scipy.stats import spearmanr

    if not len(exact) or not np.ptp(embedded) or not np.ptp(exact):
        return 0.0
    # Single precision restores the ties that rounding in the embedding breaks.
    return float(spearmanr(embedded.astype(np.float32), exact).statistic)


def _compute_distortion(embedded: Floats, exact: Floats) -> float:
    if not exact.any() or not embedded.any():
        return float(exact.any() or embedded.any())
    embedded, exact = embedded / embedded.max(), exact / exact.max()
    residuals = embedded * (embedded @ exact) / (embedded @ embedded) - exact
    return float(np.linalg.norm(residuals) / np.linalg.norm(exact))
