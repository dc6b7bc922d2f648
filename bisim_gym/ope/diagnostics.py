"""Diagnostics as data. States, blocks and actions carry the user's own labels."""

from dataclasses import dataclass
from typing import Literal

from bisim_gym.data.encoders import Label
from bisim_gym.data.schema import DatasetSchema

type Verdict = Literal["passed", "failed", "overridden", "untestable"]


@dataclass(frozen=True)
class Pair:
    """A state or a block, with an action.

    Attributes:
        state: The name, index or observation tuple of the state or block.
        action: The action's label; None for the baseline's own choice of action.
        is_block: Whether `state` labels a block.
    """

    state: Label
    action: Label | None
    is_block: bool = False

    @classmethod
    def from_indices(
        cls, schema: DatasetSchema, state: int, action: int | None, *, is_block: bool | None = None
    ) -> Pair:
        """Label a pair of indices. By default `state` indexes the logged states."""
        is_block = schema.holds_blocks if is_block is None else is_block
        states = schema.blocks if is_block and schema.blocks else schema.ground_states
        action_label = None if action is None else schema.actions.get_label(action)
        return cls(states.get_label(state), action_label, is_block)

    def __str__(self) -> str:
        action = "baseline action" if self.action is None else f"action {self.action!r}"
        return f"{'block' if self.is_block else 'state'} {self.state!r}, {action}"


@dataclass(frozen=True)
class LimitingPair:
    """A pair whose sampling error lowers a bound.

    Attributes:
        pair: The state and the action.
        sample_count: Its samples in the test set.
        cost: About how much it takes off the bound, in units of value.
    """

    pair: Pair
    sample_count: int
    cost: float

    def __str__(self) -> str:
        noun = "sample" if self.sample_count == 1 else "samples"
        return f"{self.pair}: {self.sample_count:,} test {noun}, costing about {self.cost:.2g}"


@dataclass(frozen=True)
class AssumptionTest:
    """The result of testing one assumption against a log.

    Attributes:
        name: The test, such as "markov".
        verdict: "passed", "failed", "overridden" by a declaration, or "untestable" on this log.
            A pass is no proof.
        statistic: The test statistic, which is None for an untestable assumption.
        threshold: The test fails if `statistic` exceeds this.
        message: For a failure, what the log shows and the remedy.
        pair: Where the evidence against the assumption is strongest, if it failed.
    """

    name: str
    verdict: Verdict
    statistic: float | None = None
    threshold: float | None = None
    message: str = ""
    pair: Pair | None = None

    @property
    def failed(self) -> bool:
        return self.verdict == "failed"
