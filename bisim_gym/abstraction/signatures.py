"""A partition that is split by signatures, in time linear in the number of touched members."""

from typing import NamedTuple

import numpy as np

from bisim_gym._utils.arrays import Floats, Ints
from bisim_gym._utils.compilation import Rows, compile_borrowing_helper, compile_borrowing_kernel

ROUNDING = 2e-13  # Signatures this close count as equal.
WORK_PER_CALL = 10**7  # Kernels return to Python after about this many entries.


class RefinementState(NamedTuple):
    """A partition being split. Each block, and each part of one, is a slice of `members`."""

    labels: Ints
    members: Ints
    positions: Ints  # of each state in `members`
    block_starts: Ints  # of each block
    sizes: Ints
    largest_parts: Ints  # The part that will keep each block's label, or −1.
    signatures: Floats  # Zero except for the touched states.
    touched: Ints
    moved: Ints  # The states whose label the last split changed.
    parts: Ints  # of each touched state
    part_blocks: Ints
    part_starts: Ints
    part_sizes: Ints
    part_signatures: Floats
    table: Ints  # Parts, hashed by block and signature.


def create_single_block(n_states: int) -> RefinementState:
    """Return the partition of `n_states` members into one block."""

    def create_zeros() -> Ints:
        return np.zeros(n_states, np.uint32)

    states, sizes = np.arange(n_states, dtype=np.uint32), create_zeros()
    sizes[0] = n_states
    return RefinementState(
        labels=create_zeros(),
        members=states,
        positions=states.copy(),
        block_starts=create_zeros(),
        sizes=sizes,
        largest_parts=np.full(n_states, -1, np.int32),
        signatures=np.zeros(n_states),
        touched=create_zeros(),
        moved=create_zeros(),
        parts=np.zeros(n_states, np.int32),
        part_blocks=create_zeros(),
        part_starts=create_zeros(),
        part_sizes=create_zeros(),
        part_signatures=np.zeros(n_states),
        table=np.empty(4 * n_states, np.int32),
    )


@compile_borrowing_helper
def add_predecessor_masses(
    refiner: RefinementState,
    predecessors: Rows,
    targets: RefinementState,
    keys: Floats,
    n_moved: int,
) -> tuple[int, int]:
    """Add to each signature its mass into the moved `targets`, times the keys of their blocks.

    Returns:
        The numbers of touched members of `refiner`, and of entries read.
    """
    starts, sources, masses = predecessors
    n_touched, n_entries = 0, 0
    for state in targets.moved[:n_moved]:
        key = keys[targets.labels[state]]
        for entry in range(starts[state], starts[state + 1]):
            source, term = sources[entry], masses[entry] * key
            if term and refiner.sizes[refiner.labels[source]] > 1:
                if not refiner.signatures[source]:
                    refiner.touched[n_touched] = source
                    n_touched += 1
                refiner.signatures[source] += term
            n_entries += 1
    return n_touched, n_entries


def _split_blocks(refiner: RefinementState, n_touched: int, n_blocks: int) -> tuple[int, int]:
    """Split blocks by signature; return the numbers of blocks and of moved states.

    The largest part keeps its block's label, so that no state moves more than log₂ S times.
    """
    labels, members, positions = refiner.labels, refiner.members, refiner.positions
    block_starts, sizes, largest_parts = refiner.block_starts, refiner.sizes, refiner.largest_parts
    part_starts, part_sizes = refiner.part_starts, refiner.part_sizes
    n_parts = _find_parts(refiner, n_touched)
    for part in range(n_parts):
        block = refiner.part_blocks[part]
        part_starts[part] = block_starts[block] + sizes[block]  # It is filled from its end.
        sizes[block] -= part_sizes[part]
        if largest_parts[block] < 0 or part_sizes[part] > part_sizes[largest_parts[block]]:
            largest_parts[block] = part
    for touched_index in range(n_touched):
        state, part = refiner.touched[touched_index], refiner.parts[touched_index]
        if part >= 0:
            part_starts[part] -= 1
            old, new = positions[state], part_starts[part]
            other = members[new]
            members[old], positions[other] = other, old
            members[new], positions[state] = state, new
    n_moved = 0
    for part in range(n_parts):
        block, first, size = refiner.part_blocks[part], part_starts[part], part_sizes[part]
        if largest_parts[block] == part:
            largest_parts[block] = -1
            if size > sizes[block]:
                first, block_starts[block] = block_starts[block], first
                size, sizes[block] = sizes[block], size
        if size:
            block_starts[n_blocks], sizes[n_blocks] = first, size
            for state in members[first : first + size]:
                labels[state], refiner.moved[n_moved] = n_blocks, state
                n_moved += 1
            n_blocks += 1
    return n_blocks, n_moved


split_blocks = compile_borrowing_kernel(_split_blocks)
# For kernels. A call would copy every array descriptor of `refiner`, which outweighs a small split.
split_blocks_inline = compile_borrowing_helper(_split_blocks)


@compile_borrowing_helper
def _find_parts(refiner: RefinementState, n_touched: int) -> int:
    """Group the touched states by block and signature, and clear their signatures."""
    table, n_slots, n_parts = refiner.table, 2, 0
    while n_slots < 2 * n_touched:
        n_slots *= 2
    table[:n_slots] = -1
    for touched_index in range(n_touched):
        state = refiner.touched[touched_index]
        block, signature = refiner.labels[state], refiner.signatures[state]
        refiner.signatures[state], refiner.parts[touched_index] = 0, -1
        if signature <= ROUNDING:
            continue
        # Signatures are hashed by cell. An equal one may lie just across the cell's edge.
        position = signature / (32 * ROUNDING)
        cell = int(position)
        slot = _find_slot(refiner, n_slots, block, signature, cell)
        part = table[slot]
        if part < 0 and abs(position - cell - 0.5) > 0.45:
            adjacent_cell = cell + 1 if position - cell > 0.5 else cell - 1
            part = table[_find_slot(refiner, n_slots, block, signature, adjacent_cell)]
        if part < 0:
            part = table[slot] = n_parts
            refiner.part_blocks[part], refiner.part_signatures[part] = block, signature
            refiner.part_sizes[part] = 0
            n_parts += 1
        refiner.parts[touched_index] = part
        refiner.part_sizes[part] += 1
    return n_parts


@compile_borrowing_helper
def _find_slot(
    refiner: RefinementState, n_slots: int, block: int, signature: float, cell: int
) -> int:
    """Return the slot of the matching part, or else the empty slot for it."""
    slot = ((cell + np.int64(block) * 0x2545F4914F6CDD1D) * 0x5851F42D4C957F2D >> 32) & (
        n_slots - 1
    )
    while refiner.table[slot] >= 0:
        part = refiner.table[slot]
        close = abs(refiner.part_signatures[part] - signature) <= ROUNDING
        if close and refiner.part_blocks[part] == block:
            break
        slot = (slot + 1) & (n_slots - 1)
    return int(slot)
