"""Whether the episodes of a policy terminate, and how long they last."""

import contextlib

import numpy as np
from scipy import sparse

from bisim_gym._utils.arrays import Bools, Floats
from bisim_gym._utils.errors import ValidationError
from bisim_gym.mdp.chains import build_policy_chain, solve_chain_values
from bisim_gym.mdp.model import MDP
from bisim_gym.mdp.outcomes import Sparse
from bisim_gym.mdp.reachability import find_reachable_states, find_recurrent_states

MAX_MEAN_STEPS = 10**9
LONG_EPISODES_MESSAGE = (
    f"Episodes last more than {MAX_MEAN_STEPS:,} steps on average, which is too long to compute "
    "values at discount=1 in float64. Use a discount below 1."
)


def can_run_forever(mdp: MDP, policy: Floats) -> bool:
    """Return whether an episode of `policy` has a positive probability of never terminating."""
    chain = build_policy_chain(mdp.continuation, policy)
    is_recurrent = _find_nonterminating_states(mdp, policy, chain)
    return bool((is_recurrent & find_reachable_states(chain, mdp.initial > 0)).any())


def build_transient_chain(
    mdp: MDP, policy: Floats, guess: Floats | None = None
) -> tuple[Sparse, float]:
    """Return the chain of `policy` without the rows of its zero-reward closed classes.

    `guess` may estimate the expected number of steps from each state. It is used if it is accurate.

    Returns:
        The chain, and an upper bound on its expected number of steps from any state.

    Raises:
        ValidationError: A closed class has a nonzero reward, or episodes are too long.
    """
    chain = build_policy_chain(mdp.continuation, policy)
    if (is_recurrent := _find_nonterminating_states(mdp, policy, chain)).any():
        is_rewarded = is_recurrent[:, None] & (policy > 0) & (mdp.rewards != 0)
        if is_rewarded.any():
            state, action = np.argwhere(is_rewarded)[0]
            raise ValidationError(
                f"policy never terminates from state {state}, where action {action} has the mean "
                f"reward {mdp.rewards[state, action]:g}, so its return at discount=1 does not "
                "converge. Use a policy that terminates, or a discount below 1."
            )
        chain = sparse.csr_array(sparse.diags_array(1.0 - is_recurrent) @ chain)
    with contextlib.suppress(np.linalg.LinAlgError, RuntimeError):  # singular in float64
        steps = guess
        if steps is None or not np.abs(steps - chain @ steps - 1).max() < 1e-6:
            steps = solve_chain_values(chain, np.ones(len(policy)), 1)
        if 0 < steps.min() <= steps.max() <= MAX_MEAN_STEPS:
            decrease = (steps - chain @ steps).min() - mdp.backup_rounding * steps.max()
            if decrease > 0.5:
                return chain, float(steps.max() / decrease)
    raise ValidationError(LONG_EPISODES_MESSAGE)


def _find_nonterminating_states(mdp: MDP, policy: Floats, chain: Sparse) -> Bools:
    return find_recurrent_states(chain, (policy * mdp.termination).sum(axis=1) > 0)
