"""The MICo distance, with a proven error. docs/abstractions.md has the proof."""

import math

import numpy as np
from numpy.typing import ArrayLike

from bisim_gym._utils.arrays import Floats, freeze_array
from bisim_gym._utils.validation import require_memory, validate_number
from bisim_gym.abstraction.metric.distances import (
    DEFAULT_TOL,
    SMALLEST_FLOAT,
    Metric,
    add_absorbing_state,
    build_reward_chain,
    validate_discount,
)
from bisim_gym.mdp.model import MDP
from bisim_gym.mdp.outcomes import Sparse
from bisim_gym.mdp.planning import require_error_within

DENSE_SPEEDUP = 15  # A dense product does about this many times as many operations per second.


def compute_mico_distance(mdp: MDP, policy: ArrayLike, tol: float | None = None) -> Metric:
    """Compute the MICo distance of `policy`, in which two states move independently.

        U(s, t) = (1 − γ)|r_π(s) − r_π(t)| + γ Σₓ Σᵧ P_π(x | s) P_π(y | t) U(x, y)

    U is at least `on_policy_metric`, and so bounds (1 − γ)|V^π(s) − V^π(t)|. U(s, s) need not be 0.
    The factor 1 − γ gives it the units of the other metrics: divide by it for the paper's values.

    Args:
        mdp: The model. Termination is an absorbing state of reward 0.
        policy: Action probabilities, shape (S, A).
        tol: As in `bisimulation_metric`.

    Returns:
        The `Metric`.

    Raises:
        ValidationError: `policy` is invalid, the discount exceeds 0.99999, or float64 cannot
            attain `tol`.
        MemoryError: The distances do not fit in memory.

    References:
        Castro, Kastner, Panangaden and Rowland, MICo: Improved Representations via Sampling-Based
        State Similarity for Markov Decision Processes, arXiv:2106.08229.

    >>> coin = MDP(np.full((2, 1, 2), 0.5), [[0], [1]], 0.5)
    >>> compute_mico_distance(coin, [[1], [1]]).distances
    array([[0.25, 0.75],
           [0.75, 0.25]])
    """
    chain, rewards, mixing_error = build_reward_chain(mdp, policy)
    n_states, discount, table = mdp.n_states, mdp.discount, rewards[:, None]
    validate_discount(discount)
    if tol is not None:
        tol = validate_number("tol", tol, brackets="(]")
    require_memory(
        f"The MICo distance on {n_states:,} states",
        56 * n_states**2,
        "Merge equal states first: abstract_mdp(mdp, bisimulation(mdp)).",
    )
    if mdp.can_terminate:
        chain, table = add_absorbing_state(chain, table)
    span = float(np.ptp(table))
    input_error = 2 * mixing_error / (1 - discount) + 2 * SMALLEST_FLOAT * bool(span)
    target_error = (tol or DEFAULT_TOL * min(1, span)) - input_error
    gaps = np.abs(table - table.T) / (span or 1) * (1 - discount)
    distances, error, n_sweeps = _solve_system(chain, gaps, discount, target_error / (span or 1))
    error = span * error + input_error
    require_error_within(tol, error)
    distances = distances[:n_states, :n_states]
    symmetric = span * np.maximum(distances + distances.T, 0) / 2
    return Metric(freeze_array(symmetric), error, discount, n_sweeps, model_checksum=None)


def _solve_system(
    chain: Sparse, gaps: Floats, discount: float, tol: float
) -> tuple[Floats, float, int]:
    """Solve U = `gaps` + γPUPᵀ, whose entries lie in [0, 1]. Return U, its error and the sweeps.

    Sparse sweeps suit a chain that mixes rapidly. Once they have cost as much as dense repeated
    squaring does, that gives U to rounding, and a last sweep bounds its error.
    """
    n_states, tail_weight = len(gaps), discount / (1 - discount)
    rounding = 2.0**-51 * (2 * int(np.diff(chain.indptr).max()) + 8) / (1 - discount)
    rounding += 2 * float(np.abs(chain.sum(axis=1) - 1).max()) / (1 - discount)
    n_squarings = math.ceil(math.log2(40 / (1 - discount)))  # Leaves a tail below exp(−40).
    sweep_cost = DENSE_SPEEDUP * (2 * chain.nnz + 8 * n_states)
    max_sweeps = 1 + 3 * n_squarings * n_states**2 // sweep_cost
    distances, n_sweeps = gaps, 0
    while True:
        n_sweeps += 1
        if n_sweeps == max_sweeps:
            distances = _sum_by_squaring(chain.toarray(), gaps, discount, n_squarings)
        image = gaps + discount * (chain @ (chain @ distances).T).T
        change = image - distances
        low, high = float(change.min()), float(change.max())
        error = tail_weight * (high - low) / 2 + rounding
        if error <= tol or n_sweeps == max_sweeps:
            return image + tail_weight * (high + low) / 2, error, n_sweeps
        distances = image


def _sum_by_squaring(chain: Floats, gaps: Floats, discount: float, n_squarings: int) -> Floats:
    """Sum the first 2^`n_squarings` terms γᵏPᵏ·`gaps`·(Pᵏ)ᵀ."""
    total = gaps.copy()
    for _ in range(n_squarings):
        total += discount * (chain @ total @ chain.T)
        chain, discount = chain @ chain, discount**2
        chain[chain < 1e-100] = 0  # Subnormal numbers are slow.
    return total
