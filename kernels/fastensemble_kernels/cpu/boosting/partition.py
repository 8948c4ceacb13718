"""Moving rows from a node to its children, one block at a time."""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.binning import first_entry_from
from fastensemble_kernels.cpu.boosting.gradients import block_range
from fastensemble_kernels.cpu.boosting.state import Grower
from fastensemble_kernels.intrinsics import count_ones
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.vectors import Vector, bits, gather, load, permute, reinterpret, store

GROUP = 8  # rows moved by one shuffle
GROUP_BYTES = 2 * GROUP


def shuffle_table() -> NDArray[np.uint8]:
    """For each 8-bit mask, the byte shuffle that brings the marked uint16 lanes to the front, in order."""
    unmarked = ~np.arange(256)[:, None] >> np.arange(GROUP) & 1
    return (2 * np.argsort(unmarked, axis=1, kind="stable")[:, :, None] + np.arange(2)).astype(np.uint8)


@inline
def _marked_first(group: Vector, mask: int, shuffles: NDArray[np.uint8]) -> Vector:
    shuffle = load(shuffles + mask * GROUP_BYTES, GROUP_BYTES)
    return reinterpret(permute(reinterpret(group, np.uint8), shuffle), np.uint16)


@inline
def deal(
    group: Vector,
    mask: int,
    shuffles: NDArray[np.uint8],
    marked: NDArray[np.uint16],
    rest: NDArray[np.uint16],
) -> int:
    """Write the marked rows of a group to one place and the rest to another, each followed by litter."""
    store(marked, _marked_first(group, mask, shuffles))
    store(rest, _marked_first(group, mask ^ 255, shuffles))
    return count_ones(mask)


@inline
def span_of(grower: Grower, node: int, block: int) -> NDArray[np.int32]:
    return grower.spans + 2 * (node * grower.rows.n_blocks + block)


@inline
def _block_column(grower: Grower, feature: int, block: int, worker: int) -> NDArray[np.uint8]:
    bins, (start, stop) = grower.bins, block_range(grower.rows, block)
    slot = bins.slot[feature]
    if slot < bins.n_dense:
        return bins.by_column + (slot * bins.stride + start)
    column, zero_bin = grower.scratch[worker].column, bins.zero_bin[feature]
    for row in range(stop - start):
        column[row] = zero_bin
    end = bins.entry_start[slot - bins.n_dense + 1]
    entry = first_entry_from(bins.entry_row, bins.entry_start[slot - bins.n_dense], end, start)
    while entry < end and bins.entry_row[entry] < stop:
        column[bins.entry_row[entry] - start] = bins.entry_bin[entry]
        entry += 1
    return column


@inner
def partition_node(grower: Grower, node: int, block: int, worker: int) -> None:
    """A stable partition of the node's span, which sets the spans of its children."""
    split, span, shuffles = grower.nodes[node], span_of(grower, node, block), grower.shuffles
    start, count, n_left = span[0], span[1] - span[0], 0
    if count:
        rows = grower.order + (block * grower.rows.block_rows + start)
        spare = grower.scratch[worker].spare_rows
        column = _block_column(grower, split.feature, block, worker)
        # Subtracting 1 wraps the missing bin round to 255, beyond every threshold.
        shift, limit = split.missing_right, split.threshold - split.missing_right
        whole = count - count % GROUP
        for at in range(0, whole, GROUP):
            goes_left = bits(gather(column, rows + at, GROUP) - shift <= limit)
            n_left += deal(load(rows + at, GROUP), goes_left, shuffles, rows + n_left, spare + (at - n_left))
        for at in range(whole, count):
            row = rows[at]
            rows[n_left] = spare[at - n_left] = row
            n_left += (column[row] - shift) & 255 <= limit
        right = rows + n_left
        for at in range(count - n_left):
            right[at] = spare[at]
    left_span, right_span = span_of(grower, split.left, block), span_of(grower, split.left + 1, block)
    left_span[0], left_span[1] = start, start + n_left
    right_span[0], right_span[1] = start + n_left, start + count


@kernel
def partition_batch(grower: Grower, task: int, worker: int) -> None:
    n_blocks, n_tasks = grower.rows.n_blocks, grower.n_row_tasks
    for block in range(task * n_blocks // n_tasks, (task + 1) * n_blocks // n_tasks):
        for index in range(grower.batch_size):
            partition_node(grower, grower.batch[index], block, worker)
