"""The spaces of a log, resolved before any episode is built."""

from dataclasses import dataclass, field

from bisim_gym._utils.errors import ValidationError
from bisim_gym._utils.validation import validate_integer
from bisim_gym.data.augmentation import StateAugmentation
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.layout import TableLayout

MAX_PAIRS = 10**8  # Policies are dense (S, A) arrays.


@dataclass(frozen=True)
class DatasetSchema:
    """What the integers in a log stand for.

    Attributes:
        ground_states: The rows of a policy.
        actions: The columns of a policy.
        blocks: The blocks of the abstraction, if there is one.
        holds_blocks: Whether the log records φ(s) alone, so that ground states are unobserved.
        is_ordered: False for unordered transitions, which are stored as one-step episodes.
        layout: The columns and bins from which a table's states and actions were read.
        augmentation: The step and the history that `ground_states` hold, if they hold either.
    """

    ground_states: SpaceEncoder
    actions: SpaceEncoder
    blocks: SpaceEncoder | None = None
    holds_blocks: bool = False
    is_ordered: bool = True
    layout: TableLayout = field(default=TableLayout(), compare=False)
    augmentation: StateAugmentation | None = None

    def __post_init__(self) -> None:
        n_states, n_actions = self.policy_shape
        validate_integer("n_states", n_states, minimum=1)
        validate_integer("n_actions", n_actions, minimum=1)
        if int(n_states) * int(n_actions) > MAX_PAIRS:
            raise ValidationError(
                f"{n_states:,} states and {n_actions:,} actions exceed the limit of {MAX_PAIRS:,} "
                "pairs. Check that no state or action column is an identifier, or merge states."
            )

    @property
    def states(self) -> SpaceEncoder:
        """The space that the logged states index."""
        return self.blocks if self.holds_blocks and self.blocks else self.ground_states

    @property
    def has_fixed_states(self) -> bool:
        """Whether the states are the same for every log. Bins are closed only once all occur."""
        return self.ground_states.is_closed and not self.layout.state.has_bins

    @property
    def policy_shape(self) -> tuple[int, int]:
        return self.ground_states.size, self.actions.size
