"""Optimal values with a proven error. docs/envs.md has the proofs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bisim_gym._utils.arrays import Floats, FrozenValue, Ints, freeze_array
from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import validate_number
from bisim_gym.mdp.discounted import solve_discounted
from bisim_gym.mdp.iteration import build_deterministic_policy
from bisim_gym.mdp.masks import mask_action_values
from bisim_gym.mdp.model import MDP, require_model
from bisim_gym.mdp.reward_scale import compute_reward_scale

DEFAULT_RELATIVE_TOL = 1e-8


@dataclass(frozen=True, eq=False)
class Solution(FrozenValue):
    """The result of `solve`.

    Attributes:
        q: Q*, shape (S, A), with −∞ at masked pairs.
        error: A proven bound on the error of every entry of `q` and `values`.
        value_error: The same bound for `values` alone. It is smaller than `error` only if a
            suboptimal action has a reward so large that rounding its own entry of `q` matters.
    """

    q: Floats
    error: float
    value_error: float
    _actions: Ints | None = None  # None where any maximizer of `q` is optimal.

    @cached_property
    def values(self) -> Floats:
        """V*, shape (S,)."""
        return freeze_array(np.asarray(self.q.max(axis=1)))

    @cached_property
    def policy(self) -> Floats:
        """A deterministic policy, shape (S, A), that loses at most 2·`value_error` at any state.

        Below discount 1 it is greedy for `q`. At discount 1 it also breaks ties so that it attains
        `values`, which an arbitrary greedy policy may not.
        """
        actions = self.q.argmax(axis=1) if self._actions is None else self._actions
        return freeze_array(build_deterministic_policy(actions, self.q.shape[1]))

    @property
    def action_gaps(self) -> Floats:
        """The largest Q* minus the second largest at each state; ∞ with one allowed action."""
        if self.q.shape[1] == 1:
            return np.full(len(self.q), np.inf)
        return self.values - np.partition(self.q, -2, axis=1)[:, -2]

    def __repr__(self) -> str:
        return f"<Solution for {len(self.q):,} states, error at most {self.error:.1e}>"


def solve(mdp: MDP, tol: float | None = None) -> Solution:
    """Compute the optimal values and an optimal policy, with a proven error.

    At discount 1, a policy may stay forever among pairs of mean reward 0, and earns 0 there.

    Args:
        mdp: The model.
        tol: The largest allowed `error`. The default is the least of 10⁻⁸·max|r|, 10⁻⁵ of the
            rewards' span and 10⁻⁵ of any state's best nonzero reward, as far as float64 allows.
            Discount 1 is always solved to rounding.

    Returns:
        The `Solution`.

    Raises:
        ValidationError: float64 cannot attain `tol`. Or, at discount 1, episodes are too long, or
            a cycle of nonzero rewards has a mean reward of at least 0.
        TypeError: `mdp` is not an `MDP`.

    References:
        MacQueen, A Modified Dynamic Programming Method for Markovian Decision Problems,
        doi:10.1016/0022-247X(66)90060-6.
        Bertsekas and Tsitsiklis, An Analysis of Stochastic Shortest Path Problems,
        doi:10.1287/moor.16.3.580.

    >>> solve(MDP([[[1.0], [1.0]]], [[0.0, 1.0]], discount=0.9)).values.round(6)
    array([10.])
    """
    require_model(mdp)
    if tol is not None:
        tol = validate_number("tol", tol, brackets="(]")
    scale, largest_reward = compute_reward_scale(mdp.rewards), float(np.abs(mdp.rewards).max())
    # The rounding of the entries of Q* whose reward is too large for `value_error` to cover.
    entry_rounding = 2.0**-51 * largest_reward * (scale < largest_reward or mdp.discount == 1)
    if mdp.discount < 1:
        target = DEFAULT_RELATIVE_TOL * scale if tol is None else max(tol - entry_rounding, 0)
        (q, value_error), actions = solve_discounted(mdp, target, scale), None
    else:
        from bisim_gym.mdp.episodic import solve_episodic  # Loads SciPy's graph routines.

        q, value_error, actions = solve_episodic(mdp)
        freeze_array(actions)
    error = value_error + entry_rounding
    require_error_within(tol, error)
    return Solution(
        freeze_array(mask_action_values(q, mdp.action_mask)), error, value_error, actions
    )


def require_error_within(tol: float | None, error: float) -> None:
    """Reject a `tol` below the `error` that rounding left."""
    if tol is not None and error > tol:
        raise ValidationError(
            f"tol={tol:g} is finer than floats allow for this model: rounding leaves an error of "
            f"{error:.1e}. Pass a larger tol, or omit it."
        )
