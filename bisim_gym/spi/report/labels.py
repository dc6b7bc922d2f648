"""The states and actions of a decision, in the columns of the user's own table."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bisim_gym.data.alignment import name_abstract_actions
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.ope.diagnostics import Pair

if TYPE_CHECKING:
    from bisim_gym.spi.decision import Decision


@dataclass(frozen=True, eq=False)
class Labels:
    """The text for the rows of a report, which are blocks if the log records blocks alone."""

    decision: Decision
    states: SpaceEncoder
    actions: SpaceEncoder

    @classmethod
    def from_decision(cls, decision: Decision) -> Labels:
        if coverage := decision.coverage:
            encoders = [coverage.states, coverage.actions]
        else:
            shape = (0, 0) if decision.policy is None else decision.policy.shape
            encoders = list(map(SpaceEncoder.from_size, shape))
        states, actions = (
            replace(encoder, names=tuple(names) if names else None)
            for encoder, names in zip(
                encoders, (decision.state_names, decision.action_names), strict=True
            )
        )
        if coverage and coverage.holds_blocks and coverage.action_permutation:
            actions = replace(actions, names=name_abstract_actions(actions.size))
        return cls(decision, states, actions)

    def describe_action(self, action: int) -> str:
        """Return the action's name, or its column and value, as "dose=3", if it has none."""
        label, headers = self.actions.get_label(action), self.decision.inputs.layout.action.headers
        return label if isinstance(label, str) else f"{headers[0]}={label}"

    def describe_pair_action(self, pair: Pair) -> str:
        """Return the action of a diagnostic's `pair`, as a ground action if the log has those."""
        if pair.action is None:
            return "the baseline's"
        coverage, names = self.decision.coverage, name_abstract_actions(self.actions.size)
        if not coverage or coverage.holds_blocks or not coverage.action_permutation:
            return str(pair.action)
        assert coverage.block_labels is not None
        blocks = coverage.blocks or self.states
        for state, block in enumerate(coverage.block_labels.tolist()):
            label = self.states.get_label(state)
            is_match = pair.state == (blocks.get_label(block) if pair.is_block else label)
            if is_match and pair.action in names:
                action = names.index(pair.action)
                ground_action = int(coverage.action_permutation.to_ground[state, action])
                return self.describe_action(ground_action) + f" in state {label}" * pair.is_block
        return str(pair.action)

    def describe_row(self, row: int) -> list[tuple[str, str]]:
        """Return the header and the value of each column that identifies `row`."""
        coverage = self.decision.coverage
        if coverage is None or coverage.block_labels is None:
            return self._describe_state(row)
        block = row if coverage.holds_blocks else int(coverage.block_labels[row])
        cell = ("block", str(coverage.blocks.get_label(block) if coverage.blocks else block))
        return [cell] if coverage.holds_blocks else [*self._describe_state(row), cell]

    def _describe_state(self, state: int) -> list[tuple[str, str]]:
        inputs, encoder = self.decision.inputs, self.states
        cells = []
        if augmentation := inputs.augmentation:
            step, index = divmod(state, augmentation.window_count)
            window = augmentation.windows[index]
            state, encoder = window[-1], augmentation.observations
            if (augmentation.horizon or 1) > 1:
                cells.append(("step", str(step)))
            if augmentation.history_length > 1:
                cells.append(("history", augmentation.describe_history(window, self.actions)))
        label, layout = str(encoder.get_label(state)), inputs.layout.state
        if not layout.headers or (layout.is_composite and encoder.names is None):
            return [*cells, ("state", label)]
        return [*cells, *zip(layout.headers, layout.parse_name(label), strict=True)]
