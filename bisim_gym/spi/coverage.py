"""What a decision keeps of its log, so that its report needs no data."""

from dataclasses import dataclass, replace

import numpy as np

from bisim_gym._utils.arrays import Bools, Floats, FrozenValue, Ints, freeze_array, set_fields
from bisim_gym.abstraction.action_permutation import ActionPermutation
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.log import Log


@dataclass(frozen=True, eq=False, repr=False)
class LogCoverage(FrozenValue):
    """The sample count of each pair, and the baseline that a new policy replaces.

    Attributes:
        visits: N(s, a) for each logged state, which is a block if `holds_blocks`.
        episode_count: The number of logged episodes.
        states: The encoder of the ground states, without the names, which the decision has.
        actions: The encoder of the actions, likewise.
        baseline: The declared (S, A) baseline. None if it is unknown or is the decision's policy.
        block_labels: The block of each ground state, if there is an abstraction.
        blocks: The encoder of those blocks.
        holds_blocks: Whether the log records blocks alone.
        action_mask: The allowed (S, A) pairs, if some are masked.
        action_permutation: That of a homomorphism. If `holds_blocks`, the columns of `visits` are
            then abstract actions.
    """

    visits: Ints
    episode_count: int
    states: SpaceEncoder
    actions: SpaceEncoder
    baseline: Floats | None = None
    block_labels: Ints | None = None
    blocks: SpaceEncoder | None = None
    holds_blocks: bool = False
    action_mask: Bools | None = None
    action_permutation: ActionPermutation | None = None

    def __post_init__(self) -> None:
        arrays = {name: item for name, item in vars(self).items() if isinstance(item, np.ndarray)}
        set_fields(self, **{name: freeze_array(array.view()) for name, array in arrays.items()})

    @classmethod
    def from_log(cls, log: Log, policy: Floats | None) -> LogCoverage:
        """Summarize `log` for a decision that returns `policy`."""
        schema, setting = log.schema, log.setting
        blocks = setting.abstraction
        return cls(
            log.logged_counts.visits,
            int(log.n_episodes),
            replace(schema.ground_states, names=None),
            replace(schema.actions, names=None),
            None if policy is setting.baseline else setting.baseline,
            None if blocks is None else blocks.labels,
            None if blocks is None else schema.blocks,
            schema.holds_blocks,
            setting.action_mask,
            setting.action_permutation,
        )
