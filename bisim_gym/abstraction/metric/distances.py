"""The bisimulation metric of Ferns, Panangaden and Precup, with a proven error."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bisim_gym._utils.arrays import Bools, Floats, FrozenValue, freeze_array
from bisim_gym._utils.compilation import compile_borrowing_kernel
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import require_memory, validate_number
from bisim_gym.abstraction.indexing import build_state_rows
from bisim_gym.abstraction.metric.fixed_point import compute_min_error, find_fixed_point
from bisim_gym.abstraction.metric.lax_sweep import LaxPairSweeper
from bisim_gym.abstraction.metric.pair_sweep import PairSweeper
from bisim_gym.abstraction.partition import Abstraction, as_abstraction
from bisim_gym.mdp.chains import build_policy_chain
from bisim_gym.mdp.masks import label_action_sets, validate_policy
from bisim_gym.mdp.model import MDP, require_model
from bisim_gym.mdp.outcomes import Sparse
from bisim_gym.mdp.reward_scale import MIN_SPAN

DEFAULT_TOL = 1e-6
MAX_DISCOUNT = 0.99999  # Nearer to 1, the linear solver's single precision fails.
SMALLEST_FLOAT = 2.0**-1074


@dataclass(frozen=True, eq=False)
class Metric(FrozenValue):
    """The result of `bisimulation_metric`, `on_policy_metric` or `compute_mico_distance`.

    Attributes:
        distances: Shape (S, S), in the units of the rewards.
        error: A proven bound on the error of every distance.
        discount: The model's discount.
        n_sweeps: How many sweeps over all pairs of states were run.
        model_checksum: Identifies the model. None for an on-policy metric.
        lax: Whether actions are matched freely, as with `bisimulation_metric(mdp, lax=True)`.
    """

    distances: Floats
    error: float
    discount: float
    n_sweeps: int
    model_checksum: int | None
    lax: bool = False

    @property
    def on_policy(self) -> bool:
        return self.model_checksum is None

    def diameter(self, abstraction: Abstraction | ArrayLike) -> float:
        """Bound the true distance between any two members of a block.

        Args:
            abstraction: An `Abstraction`, or the block of each state.

        Returns:
            The largest such distance plus `error`, or 0 if every block has one state.

        Raises:
            ValidationError: `abstraction` does not have one valid label per state.
        """
        blocks = as_abstraction(abstraction, len(self.distances))
        if blocks.n_blocks == blocks.n_states:
            return 0.0
        same_block = blocks.labels[:, None] == blocks.labels
        return float(self.distances.max(where=same_block, initial=0)) + self.error

    def __repr__(self) -> str:
        return (
            f"<Metric on {len(self.distances):,} states, distances up to "
            f"{self.distances.max():.3g}, error at most {self.error:.1e}>"
        )


def validate_metric(metric: object, mdp: MDP, *, any_kind: bool = False) -> None:
    """Require the bisimulation metric of `mdp`, or with `any_kind` also a lax or on-policy one."""
    if not isinstance(metric, Metric):
        raise ValidationError(
            f"metric must be a Metric, which carries its error bound, but has type "
            f"{type(metric).__name__}. Pass bisimulation_metric(mdp), not its distances."
        )
    if metric.lax and not any_kind:
        raise ValidationError(
            "metric is a lax metric, which does not bound the gaps under equal actions. Pass "
            "bisimulation_metric(mdp)."
        )
    if metric.on_policy and not any_kind:
        raise ValidationError(
            "metric is an on-policy metric, which bounds only one policy's values. Pass "
            "bisimulation_metric(mdp)."
        )
    if (len(metric.distances), metric.discount) != (mdp.n_states, mdp.discount):
        raise ValidationError(
            f"metric is for {len(metric.distances):,} states at discount {metric.discount:g}, but "
            f"the model has {mdp.n_states:,} at {mdp.discount:g}. Pass this model's metric."
        )
    if metric.model_checksum not in (None, _compute_checksum(mdp)):
        raise ValidationError("metric is that of another model. Pass this model's metric.")


def bisimulation_metric(
    mdp: MDP, tol: float | None = None, *, lax: bool = False, progress: bool | None = None
) -> Metric:
    """Compute the bisimulation metric, with a proven error.

        d(s, t) = maxₐ [(1 − γ)|r(s, a) − r(t, a)| + γ W(P(· | s, a), P(· | t, a))]

    W is the Kantorovich distance under d. Termination is an absorbing state of reward 0, so
    (1 − γ)|V*(s) − V*(t)| ≤ d(s, t). With an action mask, the maximum is over the allowed actions,
    and states that allow different actions are at the largest distance: the span of the rewards.

    Args:
        mdp: The model, with a discount of at most 0.99999.
        tol: The largest allowed error. By default 10⁻⁶, or 10⁻⁶ of the rewards' span if that is
            less, or what float64 allows if that is more.
        lax: Replace the maximum over equal actions by the Hausdorff distance between the allowed
            actions of s and of t. It is 0 within the blocks of `compute_homomorphism`, and still
            bounds the gap in V*.
        progress: Whether to show a progress bar. By default it appears on a terminal, after a
            second.

    Returns:
        The `Metric`.

    Raises:
        ValidationError: The discount is too large, float64 cannot attain `tol`, or `lax` is set
            and there are more than 10,000 actions.
        MemoryError: The metric does not fit in memory.

    References:
        Ferns, Panangaden and Precup, Metrics for Finite Markov Decision Processes, arXiv:1207.4114.
        Taylor, Precup and Panangaden, Bounding Performance Loss in Approximate MDP Homomorphisms.

    >>> from bisim_gym import tercan_ozay_figure_1
    >>> bisimulation_metric(tercan_ozay_figure_1()).distances[0].round(4)
    array([0.    , 0.0145, 0.0045, 0.0195])
    """
    require_model(mdp)
    return _compute_model_metric(mdp, tol, progress, DEFAULT_TOL, lax=bool(lax))


def compute_clustering_metric(mdp: MDP, epsilon: float, progress: bool | None) -> Metric:
    """Compute the metric to within `epsilon`/1000, if that is not 0 and float64 allows."""
    return _compute_model_metric(
        mdp, None, progress, min(DEFAULT_TOL, epsilon / 1000) or DEFAULT_TOL
    )


def _compute_model_metric(
    mdp: MDP, tol: float | None, progress: bool | None, default_tol: float, *, lax: bool = False
) -> Metric:
    mask = None if lax else mdp.action_mask  # A repeated action changes no Hausdorff distance.
    fields = _compute_distances(
        build_state_rows(mdp),
        mdp.rewards,
        mdp.discount,
        tol,
        progress,
        default_tol,
        action_mask=mask,
        lax=lax and mdp.n_actions > 1,
    )
    return Metric(*fields, _compute_checksum(mdp), lax)


def on_policy_metric(
    mdp: MDP, policy: ArrayLike, tol: float | None = None, *, progress: bool | None = None
) -> Metric:
    """Compute the metric of the chain of `policy`, which bounds (1 − γ)|V^π(s) − V^π(t)|.

    Args:
        mdp: The model.
        policy: Action probabilities, shape (S, A).
        tol: As in `bisimulation_metric`.
        progress: As in `bisimulation_metric`.

    Returns:
        The `Metric`.

    Raises:
        ValidationError: `policy` is invalid, or as in `bisimulation_metric`.
        MemoryError: The metric does not fit in memory.

    References:
        Castro, Scalable Methods for Computing State Similarity in Deterministic Markov Decision
        Processes, arXiv:1911.09291.
    """
    chain, rewards, mixing_error = build_reward_chain(mdp, policy)
    fields = _compute_distances(
        chain, rewards[:, None], mdp.discount, tol, progress, input_error=mixing_error
    )
    return Metric(*fields, model_checksum=None)


def build_reward_chain(mdp: MDP, policy: ArrayLike) -> tuple[Sparse, Floats, float]:
    """Return P_π with a column for termination, r_π, and what their rounding adds to F."""
    require_model(mdp)
    table = validate_policy("policy", policy, mdp.rewards.shape, mdp.action_mask)
    mixing_error = 8 * mdp.n_actions * 2.0**-52 * float(np.abs(mdp.rewards).max())
    mixing_error += mdp.n_actions * SMALLEST_FLOAT * bool(mdp.rewards.any())
    chain = build_policy_chain(build_state_rows(mdp), table)
    return chain, (table * mdp.rewards).sum(axis=1), mixing_error


def validate_discount(discount: float) -> None:
    """Require a discount at which distances can be computed."""
    if discount > MAX_DISCOUNT:
        raise ValidationError(
            f"The metric needs a discount of at most {MAX_DISCOUNT}, not {discount}. Pass "
            "copy.replace(mdp, discount=0.99), or use the exact bisimulation(mdp)."
        )


def _compute_checksum(mdp: MDP) -> int:
    rows = mdp.continuation
    arrays = (rows.indptr, rows.indices, rows.data, mdp.rewards, mdp.action_mask)
    return zlib.crc32(b"".join(array.tobytes() for array in arrays if array is not None))


def _compute_distances(
    matrix: Sparse,
    rewards: Floats,
    discount: float,
    tol: float | None,
    progress: bool | None,
    default_tol: float = DEFAULT_TOL,
    input_error: float = 0.0,
    action_mask: Bools | None = None,
    lax: bool = False,
) -> tuple[Floats, float, float, int]:
    """Return the fields of a `Metric`.

    `default_tol` replaces a missing `tol`, as far as rounding allows. `input_error` is what
    rounding in `matrix` and `rewards` can add to one application of F.
    """
    validate_discount(discount)
    if tol is not None:
        tol = validate_number("tol", tol, brackets="(]")
    n_states, propagated_error = len(rewards), input_error / (1 - discount)
    if matrix.shape[1] > n_states:
        matrix, rewards = add_absorbing_state(matrix, rewards)
        if action_mask is not None:
            action_mask = np.vstack([action_mask, np.ones_like(action_mask[0])])
    action_sets = label_action_sets(action_mask, len(rewards))
    axis = None if lax or action_sets.any() else 0  # Otherwise only equal actions are compared.
    span = float(np.ptp(rewards, axis=axis).max())
    if not span or n_states == 1:
        require_memory(f"The metric on {n_states:,} states", 8 * n_states**2, "It is zero.")
        return freeze_array(np.zeros((n_states, n_states))), propagated_error, discount, 0
    create_sweeper = LaxPairSweeper if lax else PairSweeper
    if span < MIN_SPAN:
        sweeper = create_sweeper(
            matrix, (rewards - rewards.min(axis=axis)) / span, discount, 1, action_sets
        )
        propagated_error += 2 * SMALLEST_FLOAT  # Covers underflow in the results.
    else:
        sweeper = create_sweeper(matrix, rewards, discount, span, action_sets)
    min_error = span * compute_min_error(sweeper) + propagated_error
    if tol is not None and tol < min_error:
        raise ValidationError(
            f"tol={tol:g} is finer than floats allow for rewards that span {span:g} at discount "
            f"{discount:g}. Pass a tol of at least {1.1 * min_error:.1e}, or omit it."
        )
    target_error = (tol or min(default_tol, DEFAULT_TOL * span)) - propagated_error
    error, n_sweeps = find_fixed_point(sweeper, target_error / span, progress)
    by_pair = sweeper.image
    del sweeper  # Frees memory for the square matrix.
    distances = np.zeros((n_states, n_states))
    _fill_square(distances, by_pair, span)
    return freeze_array(distances), span * error + propagated_error, discount, n_sweeps


def add_absorbing_state(matrix: Sparse, rewards: Floats) -> tuple[Sparse, Floats]:
    """Add self-loop rows for the last column, which is termination."""
    n_states, n_actions = rewards.shape
    entries = (np.ones(n_actions), np.full(n_actions, n_states), np.arange(n_actions + 1))
    loops = sparse.csr_array(entries, shape=(n_actions, n_states + 1))
    stacked = sparse.csr_array(sparse.vstack([matrix, loops], format="csr"))
    return stacked, np.vstack([rewards, np.zeros(n_actions)])


@compile_borrowing_kernel
def _fill_square(square: Floats, by_pair: Floats, scale: float) -> None:
    pair = 0
    for state in range(len(square)):
        for other in range(state):
            square[state, other] = square[other, state] = scale * by_pair[pair]
            pair += 1
