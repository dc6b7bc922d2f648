"""The report on an abstraction: its gaps, its exact losses, and the bounds on them."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike

from bisim_gym._utils.errors import ValidationError
from bisim_gym.abstraction import bounds
from bisim_gym.abstraction.clustering import measure_diameter
from bisim_gym.abstraction.gaps import measure_abstraction
from bisim_gym.abstraction.metric.distances import Metric, validate_metric
from bisim_gym.abstraction.partition import Abstraction
from bisim_gym.abstraction.refinement import compute_refinements
from bisim_gym.mdp.evaluation import evaluate
from bisim_gym.mdp.model import MDP, require_model
from bisim_gym.mdp.planning import solve
from bisim_gym.mdp.reward_scale import compute_reward_scale, compute_scale_limit


@dataclass(frozen=True)
class AbstractionBound:
    """An upper bound on `subject`, and the `trivial_bound` that holds for any partition."""

    subject: str  # "diameter", "reward gap", "naive loss" or "smart loss"
    name: str
    value: float
    trivial_bound: float

    @property
    def vacuous(self) -> bool:
        """Whether the bound is no tighter than `trivial_bound`."""
        return self.value >= self.trivial_bound * (1 - 1e-9)


@dataclass(frozen=True, eq=False, repr=False)
class AbstractionReport:
    """The result of `abstraction_report`. Print it for a table.

    Attributes:
        abstraction: The blocks, with every gap measured.
        naive_loss: The largest V*(s) − V^π(s) of `naive_refinement`.
        smart_loss: The same for `smart_refinement`.
        naive_start_loss: ρ* − ρ(π) of `naive_refinement`.
        smart_start_loss: The same for `smart_refinement`.
        bounds: The upper bounds on the diameter, the reward gap and both losses.
    """

    abstraction: Abstraction
    naive_loss: float
    smart_loss: float
    naive_start_loss: float
    smart_start_loss: float
    bounds: tuple[AbstractionBound, ...]

    @property
    def measured(self) -> dict[str, float]:
        """The value of each subject of a bound."""
        return {
            "diameter": self.abstraction.diameter or 0.0,
            "reward gap": self.abstraction.reward_gap or 0.0,
            "naive loss": self.naive_loss,
            "smart loss": self.smart_loss,
        }

    def bound(self, subject: str, name: str) -> AbstractionBound:
        """Return one bound, as in `report.bound("smart loss", "Theorem 2")`.

        Args:
            subject: A key of `measured`.
            name: The bound's name in the printed report.

        Returns:
            The bound, with `.value` and `.vacuous`.

        Raises:
            ValidationError: There is no such bound.
        """
        by_key = {(bound.subject, bound.name): bound for bound in self.bounds}
        if (subject, name) not in by_key:
            raise ValidationError(
                f"There is no bound {(subject, name)}. Choose from: {list(by_key)}."
            )
        return by_key[subject, name]

    def as_dict(self) -> dict[str, Any]:
        """Return everything except the labels, as JSON-serializable values."""
        blocks = self.abstraction
        return {
            "n_states": blocks.n_states,
            "n_blocks": blocks.n_blocks,
            **blocks.gaps,
            **{name: value for name, value in vars(self).items() if name.endswith("loss")},
            "bounds": [
                {
                    "subject": bound.subject,
                    "name": bound.name,
                    "value": bound.value,
                    "ceiling": bound.trivial_bound,
                    "vacuous": bound.vacuous,
                }
                for bound in self.bounds
            ],
        }

    def __repr__(self) -> str:
        blocks = self.abstraction
        lines = [
            f"{blocks.n_states:,} states in {blocks.n_blocks:,} blocks, at discount "
            f"{blocks.discount:g}",
            f"{'eta':<24}{blocks.eta:.4g}",
            f"{'L1 gap':<24}{blocks.l1_gap:.4g}",
        ]
        starts = {"naive loss": self.naive_start_loss, "smart loss": self.smart_start_loss}
        for subject, value in self.measured.items():
            start = f"from the start, {starts[subject]:.4g}" if subject in starts else ""
            lines.append(f"{subject:<24}{value:<12.4g}{start}")
            for bound in (bound for bound in self.bounds if bound.subject == subject):
                note = (
                    f"says nothing: {bound.trivial_bound:.4g} always holds" if bound.vacuous else ""
                )
                lines.append(f"  {bound.name:<20}≤ {bound.value:<12.4g}{note}")
        return "\n".join(map(str.rstrip, lines))


def abstraction_report(
    mdp: MDP,
    abstraction: Abstraction | ArrayLike,
    weights: ArrayLike | None = None,
    *,
    metric: Metric | Literal[False] | None = None,
) -> AbstractionReport:
    """Measure an abstraction's gaps and the losses of both refinements, and bound them.

    Args:
        mdp: The model, with a discount below 1.
        abstraction: An `Abstraction`, or the block of each state.
        weights: As in `abstract_mdp`.
        metric: Gives the diameter. By default it is computed, unless the blocks are exact.
            False bounds the diameter by Lemma 1, which suits a model too large for the metric.
            An abstraction with `action_labels` always uses Lemma 1, and takes no `Metric`.

    Returns:
        The `AbstractionReport`.

    Raises:
        ValidationError: The discount is 1, `metric` is not this model's, or as in `abstract_mdp`.
        MemoryError: The metric does not fit in memory.

    References:
        Tercan and Ozay, On the Relation of Bisimulation, Model Irrelevance, and Corresponding
        Policy Performance Bounds.
    """
    require_model(mdp)
    if (discount := mdp.discount) == 1:
        raise ValidationError(
            "The bounds divide by 1 − discount, so the report needs a discount below 1. "
            "Pass copy.replace(mdp, discount=0.99)."
        )
    blocks = measure_abstraction(mdp, abstraction)
    sharpened = bounds.compute_diameter_bound(mdp, blocks)
    diameter = min(sharpened, _compute_diameter(mdp, blocks, metric))
    blocks = bounds.attach_diameter(mdp, blocks, diameter)
    solution, policies = compute_refinements(mdp, blocks, weights)
    optimal_policy = solve(mdp).policy
    optimal = evaluate(mdp, optimal_policy)

    span, horizon = bounds.compute_reward_span(mdp), 1 / (1 - discount)
    reward_gap, l1_gap = blocks.reward_gap or 0.0, blocks.l1_gap or 0.0
    all_bounds = [
        AbstractionBound(
            "diameter", "Lemma 1", reward_gap + discount * horizon * span * l1_gap / 2, span
        ),
        AbstractionBound("diameter", "Lemma 1, sharpened", sharpened, span),
        AbstractionBound("reward gap", "Remark 2", diameter * horizon, span),
    ]
    # The rounding of `evaluate`, which a large penalty affects only if a policy takes it.
    used_rewards = mdp.rewards[optimal_policy + policies["naive"] + policies["smart"] > 0]
    scale = max(compute_reward_scale(mdp.rewards), float(abs(used_rewards).max()))
    losses, rounding = {}, 2e-12 * scale * horizon**2
    for kind, policy in policies.items():
        values = evaluate(mdp, policy)
        shortfall = (optimal - values).clip(0)
        losses[f"{kind}_loss"] = float(shortfall.max())
        losses[f"{kind}_start_loss"] = float(mdp.initial @ shortfall)
        inexact = 2 * solution.error * horizon  # The theorems take the abstract solution as exact.
        factor = discount if kind == "smart" else 1
        by_name = {
            "Theorem 1": (2 * reward_gap + discount * l1_gap * span * horizon) * horizon + inexact,
            "Theorem 2": 2 * factor * diameter * horizon**3 + inexact,
            "Remark 3": 2 * (discount * span + diameter) * horizon**2 + inexact,
            "lookahead": bounds.compute_lookahead_bound(mdp, blocks.lift(solution.values), policy),
            "residual": bounds.compute_residual_bound(mdp, values),
        }
        for name, value in by_name.items():
            all_bounds.append(
                AbstractionBound(f"{kind} loss", name, value + rounding, span * horizon)
            )
    return AbstractionReport(blocks, bounds=tuple(all_bounds), **losses)


def _compute_diameter(
    mdp: MDP, blocks: Abstraction, metric: Metric | Literal[False] | None
) -> float:
    if blocks.action_labels is not None and metric:
        raise ValidationError(
            "metric cannot bound the diameter of an abstraction with action_labels, since it "
            "matches the actions in another way. Omit metric."
        )
    if metric is False or blocks.action_labels is not None:
        return float("inf")
    if metric is not None:
        validate_metric(metric, mdp)
        return metric.diameter(blocks)
    scale = min(bounds.compute_reward_span(mdp), compute_scale_limit(mdp.rewards))
    if bounds.compute_diameter_bound(mdp, blocks) <= 1e-7 * scale:
        return float("inf")
    try:
        return measure_diameter(mdp, blocks)
    except MemoryError as error:
        raise MemoryError(f"{error} Or report without it: metric=False, or --no-metric.") from None
