"""What is known about a log besides its transitions, and what follows from it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from bisim_gym._utils.arrays import (
    Bools,
    Floats,
    FrozenValue,
    Ints,
    compute_group_extremes,
    freeze_array,
    set_fields,
)
from bisim_gym._utils.errors import MissingDeclarationError, ValidationError
from bisim_gym._utils.validation import (
    validate_choice,
    validate_distributions,
    validate_finite_array,
    validate_integer,
    validate_number,
    validate_range,
)
from bisim_gym.abstraction.action_permutation import ActionPermutation
from bisim_gym.abstraction.partition import Abstraction, as_abstraction
from bisim_gym.data.schema import DatasetSchema

type Range = tuple[float, float]
type Source = Literal["declared", "measured", "inferred"]  # by the user, from a model, from data
# "selected": a subset of a larger log, chosen by an unknown rule, on which no guarantee can rest.
type Collection = Literal["independent", "sequential", "selected"]

MAX_REWARD = 1e100  # keeps variances finite
MAX_ODDS_RATIO = 1e6


@dataclass(frozen=True, eq=False, repr=False)
class Setting(FrozenValue):
    """A log's schema, and the declarations about it. None means unknown.

    Each attribute between `schema` and `sources` is the keyword of `load` of that name. Arrays
    are over ground states.

    Attributes:
        schema: The state and action spaces.
        sources: For each declaration, whether it was "declared" by the user, "measured" from a
            model or "inferred" from the data.
        is_in_collection_order: Whether the episodes are known not to have been sorted.
        has_tabular_propensities: Whether known policy tables gave the logged propensities.
    """

    schema: DatasetSchema
    # The task
    discount: float | None = None
    horizon: float | None = None
    reward_range: Range | None = None
    return_range: Range | None = None
    rewards: Floats | None = None
    relabel_rewards: bool | None = None
    initial: Floats | None = None
    can_terminate: bool | None = None
    action_mask: Bools | None = None
    abstraction: Abstraction | None = None
    assume_markov: bool | None = None
    baseline: Floats | None = None
    # How the log was collected
    on_policy: bool | None = None
    starts_from_initial: bool | None = None
    collection: Collection | None = None
    max_odds_ratio: float | None = None
    sources: Mapping[str, Source] = field(default_factory=dict)
    is_in_collection_order: bool = False
    has_tabular_propensities: bool = False

    def __post_init__(self) -> None:
        if self.schema.holds_blocks and self.abstraction is None:  # The blocks are the states.
            schema = replace(self.schema, blocks=self.schema.ground_states)
            set_fields(self, schema=schema, abstraction=Abstraction(np.arange(schema.states.size)))
        n_states, n_actions = shape = self.schema.policy_shape
        for name in ("baseline", "rewards", "action_mask", "initial"):
            expected = shape[:1] if name == "initial" else shape
            if (array := getattr(self, name)) is not None and array.shape != expected:
                raise ValidationError(
                    f"{name} has shape {array.shape}, but the data have {n_states} ground states "
                    f"and {n_actions} actions. Use abstraction.lift() for an array over blocks, "
                    "or load the data with n_states and n_actions if some never occur."
                )
        labels = self.abstraction.action_labels if self.abstraction else None
        if labels is not None and labels.shape != shape:
            raise ValidationError(
                f"The abstraction's action_labels have shape {labels.shape}, but the data have "
                f"{n_states} ground states and {n_actions} actions."
            )
        if self.baseline is not None and (reason := self.describe_masked_action(self.baseline)):
            raise ValidationError(
                f"baseline {reason} A decision may return the baseline, so give that action "
                "probability 0, or allow it."
            )

    @property
    def declarations(self) -> dict[str, Any]:
        """The declarations that are not None, as keywords of `load`."""
        return {name: value for name in VALIDATORS if (value := getattr(self, name)) is not None}

    @property
    def state_names(self) -> tuple[str, ...] | None:
        return self.schema.ground_states.names

    @property
    def action_names(self) -> tuple[str, ...] | None:
        return self.schema.actions.names

    @property
    def is_on_policy(self) -> bool:
        """Whether the baseline collected the log. An omitted baseline is the behavior policy."""
        return self.baseline is None if self.on_policy is None else self.on_policy

    @property
    def odds_ratio(self) -> float:
        """Λ, the most by which an unlogged variable changed the odds of an action."""
        return self.max_odds_ratio or 1.0

    @property
    def is_confounded(self) -> bool:
        return self.odds_ratio > 1

    @property
    def may_be_sorted(self) -> bool:
        """Whether an episode's index may depend on its outcomes."""
        return not self.is_in_collection_order and self.collection != "sequential"

    @property
    def is_relabeled(self) -> bool:
        """Whether the task's rewards differ from the logged ones."""
        return self.rewards is not None and bool(self.relabel_rewards)

    @property
    def finite_horizon(self) -> int | None:
        """The step at which every episode terminates, if there is one."""
        return None if self.horizon in (None, math.inf) else int(self.horizon or 0)

    @property
    def may_terminate(self) -> bool:
        """Termination is possible unless it was excluded."""
        return self.can_terminate is not False

    @property
    def has_unseen_states(self) -> bool:
        """Whether states may exist that the schema does not list."""
        return not self.schema.ground_states.is_closed

    @property
    def has_unseen_actions(self) -> bool:
        """Whether the baseline may take actions that the schema does not list."""
        return self.baseline is None and not self.schema.actions.is_closed

    @property
    def ground_to_logged(self) -> Ints:
        """The logged state of each ground state."""
        if self.schema.holds_blocks and self.abstraction:
            return self.abstraction.labels
        return np.arange(self.schema.ground_states.size)

    @property
    def logged_to_block(self) -> Ints | None:
        """The block of each logged state; None where there is nothing to aggregate."""
        if self.schema.holds_blocks or self.abstraction is None:
            return None
        return self.abstraction.labels

    @cached_property
    def allowed_actions(self) -> Bools | None:
        """What a policy may take: `action_mask`, or anything in a state that has no action."""
        mask = self.action_mask
        return None if mask is None else freeze_array(mask | ~mask.any(axis=1, keepdims=True))

    @cached_property
    def poolable_actions(self) -> Bools | None:
        """The actions that all members of a block allow, under one label if they have labels.

        The shape is (Z, A). None stands for all actions.
        """
        allowed, blocks = self.allowed_actions, self.abstraction
        if blocks is None or (allowed is None and blocks.action_labels is None):
            return allowed
        labels = 0 if blocks.action_labels is None else blocks.action_labels
        table = np.where(True if allowed is None else allowed, labels, -1).astype(float)
        low, high = compute_group_extremes(blocks.labels, table, blocks.n_blocks)
        return np.asarray((low == high) & (low >= 0))

    @property
    def action_permutation(self) -> ActionPermutation | None:
        """That of a homomorphism. A log of blocks alone then holds abstract actions."""
        return self.abstraction.action_permutation if self.abstraction else None

    def align_table(self, table: NDArray[Any]) -> NDArray[Any]:
        """Return an (S, A) `table` over abstract actions, or unchanged without a homomorphism."""
        permutation = self.action_permutation
        return table if permutation is None else permutation.align_table(table)

    @property
    def has_inferred_mask(self) -> bool:
        """Whether `action_mask` was read from the log's infos, and so depends on the log."""
        return self.action_mask is not None and self.sources.get("action_mask") == "inferred"

    def describe_masked_action(self, policy: Floats) -> str | None:
        """Return a predicate that names a masked pair which `policy` takes, if there is one."""
        allowed = self.allowed_actions
        if allowed is None or not (pairs := np.argwhere((policy > 0) & ~allowed)).size:
            return None
        state, action = pairs[0].tolist()
        return (
            f"takes action {self.schema.actions.get_label(action)!r} in state "
            f"{self.schema.ground_states.get_label(state)!r} with probability "
            f"{policy[state, action]:g}, but action_mask masks that pair."
        )

    def require_allowed_policy(self, policy: Floats) -> Floats:
        """Return `policy`, unless it takes an action that a declared or measured mask excludes."""
        if not self.has_inferred_mask and (reason := self.describe_masked_action(policy)):
            raise ValidationError(f"policy {reason} Give masked actions probability 0.")
        return policy

    def require_discount(self) -> float:
        """Return γ, which every learner needs."""
        if self.discount is None:
            missing = list_missing_declarations(self.declarations, self.has_unseen_states)
            raise MissingDeclarationError(" ".join(missing))
        return self.discount

    @property
    def sample_reward_bounds(self) -> Range | None:
        """The declared bounds on a single reward. They are never read from the data."""
        if self.reward_range is not None or self.return_range is None:
            return self.reward_range
        if self.horizon == 1:
            return self.return_range
        low, high = self.return_range  # A reward is one return minus the next, discounted.
        return low - self.require_discount() * high, high - self.require_discount() * low

    @property
    def reward_bounds(self) -> Range | None:
        """Bounds on the task's mean rewards, of unseen states and actions too."""
        if self.rewards is None:
            return self.sample_reward_bounds
        low, high = float(self.rewards.min()), float(self.rewards.max())
        if not (self.has_unseen_states or self.has_unseen_actions):
            return low, high
        declared = self.sample_reward_bounds
        return declared and (min(low, declared[0]), max(high, declared[1]))

    @property
    def value_bounds(self) -> Range | None:
        """Bounds on the value of every policy at every state."""
        return self.compute_sum_bounds(self.reward_bounds, self.return_range)

    def require_value_bounds(self) -> Range:
        """Return `value_bounds`, or raise an error that names the range to declare."""
        if (bounds := self.value_bounds) is not None:
            return bounds
        is_unbounded = self.discount == 1 and not self.finite_horizon
        name = "return_range" if is_unbounded else "reward_range"
        hint = ""
        if self.rewards is not None and not is_unbounded:
            hint = " rewards= covers no unlogged state or action; n_states= and n_actions= would."
        raise MissingDeclarationError(
            f"The data do not carry a {name}. Give {name}=(low, high).{hint}"
        )

    def compute_sum_bounds(self, rewards: Range | None, returns: Range | None) -> Range | None:
        """Intersect `returns` with the range of a discounted sum of terms in `rewards`."""
        low, high = returns or (-math.inf, math.inf)
        discount = self.require_discount()
        if (horizon := self.finite_horizon) and rewards:
            weight = horizon if discount == 1 else (1 - discount**horizon) / (1 - discount)
            low, high = max(low, min(*rewards, 0) * weight), min(high, max(*rewards, 0) * weight)
        elif discount < 1 and rewards:
            terms = (*rewards, 0) if self.may_terminate else rewards
            low = max(low, min(terms) / (1 - discount))
            high = min(high, max(terms) / (1 - discount))
        if low > high:
            raise ValidationError(f"No return in return_range={returns} fits the rewards.")
        return (low, high) if math.isfinite(low) else None

    def __repr__(self) -> str:
        return f"<Setting with {', '.join(self.declarations) or 'no declarations'}>"


class SchemaProperties:
    """The properties that `Episodes` and `Log` derive from the schema of their `setting`."""

    setting: Setting

    @property
    def schema(self) -> DatasetSchema:
        """The state and action spaces."""
        return self.setting.schema

    @property
    def n_states(self) -> int:
        """The size of the space that the logged states index."""
        return self.schema.states.size

    @property
    def n_actions(self) -> int:
        """The size of the action space."""
        return self.schema.actions.size

    @property
    def whole(self) -> bool:
        """False for unordered transitions."""
        return self.schema.is_ordered


def list_missing_declarations(declarations: Mapping[str, Any], is_open: bool = True) -> list[str]:
    """Return a sentence for the discount and for the range, if `declarations` lack them."""
    given = {name: value for name, value in declarations.items() if value is not None}
    discount, horizon, missing = given.get("discount"), given.get("horizon", math.inf), []
    if discount is None and horizon != 1:
        missing.append("The data do not carry a discount. Give one, such as discount=0.95.")
    is_unbounded = discount == 1 and horizon == math.inf
    bounds_rewards = "reward_range" in given or ("rewards" in given and not is_open)
    if "return_range" not in given and (is_unbounded or not bounds_rewards):
        name = "return_range" if is_unbounded else "reward_range"
        missing.append(f"A guarantee also needs {name}=(low, high).")
    return missing


def validate_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValidationError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _validate_bounded_range(name: str, value: Any) -> Range:
    bounds = validate_range(name, value)
    validate_number(f"The largest magnitude in {name}", max(map(abs, bounds)), 0, MAX_REWARD)
    return bounds


def _validate_return_range(name: str, value: Any) -> Range:
    low, high = _validate_bounded_range(name, value)
    if not low <= 0 <= high:
        raise ValidationError(
            f"{name} must include 0, the return after the last step, not be {value}."
        )
    return low, high


def _validate_rewards(name: str, value: Any) -> Floats:
    table = validate_finite_array(name, value)
    validate_number(f"The largest magnitude in {name}", np.abs(table).max(initial=0), 0, MAX_REWARD)
    return freeze_array(table)


def _validate_horizon(name: str, value: object) -> float:
    if isinstance(value, float) and value == math.inf:
        return math.inf
    return validate_integer(f"{name}, unless it is math.inf,", value, minimum=1)


def _validate_action_mask(name: str, value: Any) -> Bools:
    """Unlike a model's mask, it may have an empty row: a state in which no step begins."""
    table = validate_finite_array(name, value)
    if table.ndim != 2 or not np.isin(table, (0, 1)).all():
        raise ValidationError(
            f"{name} must be an (S, A) array of True (allowed) and False (masked), or a table of "
            f"allowed pairs. It has shape {table.shape} and values {np.unique(table)[:4].tolist()}."
        )
    return freeze_array(table.astype(bool))


def _validate_probabilities(name: str, value: Any) -> Floats:
    return freeze_array(validate_distributions(name, value))


VALIDATORS: dict[str, Callable[[str, Any], Any]] = {
    "discount": lambda name, value: validate_number(name, value, 0, 1),
    "horizon": _validate_horizon,
    "reward_range": _validate_bounded_range,
    "return_range": _validate_return_range,
    "rewards": _validate_rewards,
    "relabel_rewards": validate_flag,
    "initial": _validate_probabilities,
    "can_terminate": validate_flag,
    "action_mask": _validate_action_mask,
    "abstraction": lambda _, value: as_abstraction(value),
    "assume_markov": validate_flag,
    "baseline": _validate_probabilities,
    "on_policy": validate_flag,
    "starts_from_initial": validate_flag,
    "collection": lambda name, value: validate_choice(name, value, get_args(Collection.__value__)),
    "max_odds_ratio": lambda name, value: validate_number(name, value, 1, MAX_ODDS_RATIO),
}
