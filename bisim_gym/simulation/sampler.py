"""The sampler behind the env, the vector env and rollouts: Walker's alias tables."""

from math import trunc
from typing import Any, NamedTuple

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints, compute_row_starts
from bisim_gym._utils.compilation import (
    compile_borrowing_helper,
    compile_inline,
    compile_kernel,
    prefetch,
)
from bisim_gym.mdp.model import MDP

# A slot is four contiguous floats, so that one draw touches one cache line. ALIAS is the distance
# to the slot that is drawn instead when the threshold is exceeded.
THRESHOLD, ALIAS, RESULT, REWARD, WIDTH = range(5)
MAX_LIST_SIZE = 2**17
SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15


class AliasTable(NamedTuple):
    """Rows of slots, one slot for each possible result."""

    starts: Ints
    slots: Floats

    def convert_for_python(self) -> tuple[Any, Any]:
        """Return the arrays as lists, which Python indexes fastest, unless they are large."""
        if len(self.slots) <= MAX_LIST_SIZE:
            return self.starts.tolist(), self.slots.tolist()
        return self.starts.data, self.slots.data


def build_model_table(mdp: MDP) -> AliasTable:
    """Row s·A + a gives the next state x, or −1 − x if it terminates. Row S·A gives the start."""
    outcomes, first = mdp.outcomes, np.flatnonzero(mdp.initial)
    results = outcomes.next_states
    if outcomes.terminal is not None:
        results = np.where(outcomes.terminal, -1 - results, results)
    starts = np.append(outcomes.starts, len(results) + len(first)).astype(np.int64)
    slots = np.zeros((starts[-1], WIDTH))
    outcome_slots, initial_slots = slots[: len(results)], slots[len(results) :]
    outcome_slots[:, THRESHOLD], initial_slots[:, THRESHOLD] = (
        outcomes.probabilities,
        mdp.initial[first],
    )
    outcome_slots[:, RESULT], initial_slots[:, RESULT] = results, first
    outcome_slots[:, REWARD] = mdp.outcome_rewards
    return AliasTable(starts, _assign_aliases(starts, slots.ravel()))


def build_policy_table(policy: Floats) -> AliasTable:
    """Row s gives the action."""
    pairs = np.flatnonzero(policy > 0)
    states = pairs // policy.shape[1]
    starts = compute_row_starts(np.bincount(states, minlength=len(policy)))
    slots = np.zeros((len(pairs), WIDTH))
    slots[:, THRESHOLD], slots[:, RESULT] = policy.take(pairs), pairs - states * policy.shape[1]
    return AliasTable(starts, _assign_aliases(starts, slots.ravel()))


def draw_slot(starts: Any, slots: Any, row: int, uniform: float) -> int:
    """Return the offset of the slot that `uniform` selects in `row`. Runs compiled or not."""
    first = starts[row]
    position = uniform * (starts[row + 1] - first)
    offset = trunc(position)
    slot = (first + offset) * WIDTH
    # A product, since the CPU would mispredict a branch.
    return slot + trunc(slots[slot + ALIAS] * (position - offset >= slots[slot]))  # type: ignore[no-any-return]


draw_slot_compiled = compile_borrowing_helper(draw_slot)


@compile_inline
def prefetch_alias_slot(starts: Ints, slots: Floats, row: int, uniform: float) -> None:
    """Prefetch the slot that `draw_slot` will read first."""
    prefetch(slots, (starts[row] + trunc(uniform * (starts[row + 1] - starts[row]))) * WIDTH)


@compile_inline
def hash_counter(key: Any, counter: Any) -> Any:
    """Return output number `counter` of SplitMix64 from `key`, in constant time."""
    bits = np.uint64(key) + np.uint64(counter) * np.uint64(SPLITMIX_INCREMENT)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compile_inline
def draw_uniform(key: Any, counter: Any) -> float:
    """Return `hash_counter` as a uniform number in [0, 1)."""
    return float(np.int64(hash_counter(key, counter) >> np.uint64(12))) * 2.0**-52


@compile_kernel
def _assign_aliases(starts: Ints, slots: Floats) -> Floats:
    """Turn the probabilities in the slots into thresholds and aliases, by Vose's method."""
    max_row_length = 0
    for row in range(len(starts) - 1):
        max_row_length = max(max_row_length, starts[row + 1] - starts[row])
    small, large = np.empty(max_row_length, np.int64), np.empty(max_row_length, np.int64)
    for row in range(len(starts) - 1):
        n_small = n_large = 0
        for slot in range(starts[row] * WIDTH, starts[row + 1] * WIDTH, WIDTH):
            slots[slot] *= starts[row + 1] - starts[row]
            small[n_small] = large[n_large] = slot
            n_small += slots[slot] < 1
            n_large += slots[slot] >= 1
        while n_small and n_large:
            small_slot, large_slot = small[n_small - 1], large[n_large - 1]
            slots[small_slot + ALIAS] = large_slot - small_slot
            slots[large_slot] -= 1 - slots[small_slot]
            small[n_small - 1] = large_slot
            n_small -= slots[large_slot] >= 1
            n_large -= slots[large_slot] < 1
    return slots
