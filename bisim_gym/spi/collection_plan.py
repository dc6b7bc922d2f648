"""How many more episodes to collect, and with which policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bisim_gym._utils.arrays import Floats, FrozenValue, copy_frozen
from bisim_gym._utils.text import display_text, wrap_text
from bisim_gym.data.log import Log
from bisim_gym.spi.decision import Decision

# The uniform policy's weight in an exploring behavior policy. An off-policy log supports fewer
# bounds, so exploring saves data only where the baseline's importance weights are large.
UNIFORM_WEIGHT = 0.4
MIN_SECOND_MOMENT = 7


@dataclass(frozen=True, eq=False, repr=False)
class CollectionPlan(FrozenValue):
    """A forecast of the data that a certificate needs. It carries no guarantee.

    Attributes:
        n_episodes: About how many more episodes like the logged ones are needed. It is 0 if the
            log suffices, and None if the log cannot tell.
        behavior_policy: The (S, A) policy to collect with: one that explores more if that should
            need fewer episodes, and else the baseline. None if the baseline is unknown.
        is_off_policy: Whether `behavior_policy` differs from the baseline. Its log must then be
            passed with `baseline=` and `on_policy=False`.
        reason: The evidence and the advice, in words.
    """

    n_episodes: int | None
    behavior_policy: Floats | None
    is_off_policy: bool
    reason: str

    def summary(self) -> dict[str, Any]:
        """Return every attribute as JSON values."""
        policy = self.behavior_policy
        return vars(self) | {"behavior_policy": None if policy is None else policy.tolist()}

    _repr_pretty_ = display_text

    def __str__(self) -> str:
        return "\n".join([f"More episodes needed: {self._amount}", *wrap_text(self.reason, "  ")])

    def __repr__(self) -> str:
        return f"<CollectionPlan: more episodes needed: {self._amount}>"

    @property
    def _amount(self) -> str:
        if self.n_episodes is None:
            return "cannot tell"
        return f"about {self.n_episodes:,}" if self.n_episodes else "none"


def build_collection_plan(log: Log, decision: Decision) -> CollectionPlan:
    """Return the plan that follows from the `decision` of `certified` on `log`."""
    baseline = log.setting.baseline
    if decision.improved:
        return CollectionPlan(0, baseline, False, decision.reason)
    count = decision.figures.get("more_episodes_for_planning")
    is_nearly_enough = count is not None and count < log.n_episodes
    if baseline is None or is_nearly_enough or not decision.assumptions:  # or no bound applies
        return CollectionPlan(count, baseline, False, decision.reason)
    support = baseline > 0
    uniform = support / support.sum(axis=1, keepdims=True)
    if _compute_second_moment(log, baseline, uniform) < MIN_SECOND_MOMENT:
        advice = "Collect with the baseline: exploring more is not expected to save data."
        if (support.sum(axis=1) == 1).all():
            advice = "The baseline is deterministic: only a log of other actions can show a gain."
        return CollectionPlan(count, baseline, False, f"{decision.reason} {advice}")
    advice = (
        "The baseline takes some actions rarely, so behavior_policy usually needs fewer episodes. "
        f"It chooses uniformly among the baseline's actions in {UNIFORM_WEIGHT:.0%} of steps. "
        "Pass its log with baseline= and on_policy=False."
    )
    policy = copy_frozen((1 - UNIFORM_WEIGHT) * baseline + UNIFORM_WEIGHT * uniform)
    return CollectionPlan(count, policy, True, f"{decision.reason} {advice}")


def _compute_second_moment(log: Log, baseline: Floats, target: Floats) -> float:
    """Return E[(target/baseline)²] under the baseline, as a median over the logged steps."""
    moments = (target**2 / baseline.clip(1e-100)).sum(axis=1)
    visits = log.logged_counts.visits.sum(axis=1)[log.setting.ground_to_logged]
    return float(np.quantile(moments, 0.5, weights=visits, method="inverted_cdf"))
