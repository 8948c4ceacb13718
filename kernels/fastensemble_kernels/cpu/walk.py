"""Walking down packed trees. Many walkers take one step each, so that their loads overlap."""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.packing import CHILD_SHIFT, FEATURE_SHIFT, SHIFT_BIT
from fastensemble_kernels.intrinsics import choose, on_stack
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.vectors import bits, convert, copy_one, load, store, where

WALKERS = 512  # at once; no fewer than the rows of a sweep
STEPS_AT_ONCE = 4
GROUP, STEP_LANES = 32, 16
ROOT_SHIFT = 32


@inline
def next_node(node: int, word: int, bin_: int) -> int:
    """A leaf stays where it is. Subtracting 1 wraps the missing bin round to 255, beyond every threshold."""
    goes_right = (bin_ - (word >> SHIFT_BIT & 1)) & 255 > word & 255
    return choose(word < 0, node, (word >> CHILD_SHIFT) + goes_right)


@inline
def _step(
    nodes: NDArray[np.int64],
    bins: NDArray[np.uint8],
    stride: int,
    row_step: int,
    count: int,
    walkers: NDArray[np.int64],
    places: NDArray[np.int32],
    words: NDArray[np.int64],
) -> None:
    """`next_node` for each walker. Loads have loops of their own, and the rest is in vectors."""
    cells, found = on_stack(WALKERS, np.uint32), on_stack(WALKERS, np.uint8)
    for at in range(count):
        copy_one(words + at, nodes + places[at])
    for at in range(0, count, STEP_LANES):
        rows = convert(load(walkers + at, STEP_LANES), np.uint32) * row_step
        store(cells + at, (convert(load(words + at, STEP_LANES), np.uint32) >> FEATURE_SHIFT) * stride + rows)
    for at in range(count):
        copy_one(found + at, bins + cells[at])
    for at in range(0, count, STEP_LANES):
        word, bin_ = load(words + at, STEP_LANES), convert(load(found + at, STEP_LANES), np.int32)
        rule, child = convert(word, np.int32), convert(word >> CHILD_SHIFT, np.int32)
        left = child + convert(load(walkers + at, STEP_LANES) >> ROOT_SHIFT, np.int32)
        goes_right = (bin_ - (rule >> SHIFT_BIT & 1)) & 255 > rule & 255
        store(places + at, where(child < 0, load(places + at, STEP_LANES), where(goes_right, left + 1, left)))


@inner
def walk(
    nodes: NDArray[np.int64],
    bins: NDArray[np.uint8],
    stride: int,
    row_step: int,
    count: int,
    walkers: NDArray[np.int64],
    reached: NDArray[np.int32],
) -> None:
    """Move each walker from its node in `reached` to its leaf. Overwrites `walkers`.

    A walker is [its tree's root in `nodes` 32 | its place in `reached` 32], and that place times `row_step`
    is its row. Those that have arrived are weeded out only every few steps, in a loop of their own: a store
    whose address waits for a node would hold up the loads that follow.
    """
    places, words = on_stack(WALKERS, np.int32), on_stack(WALKERS, np.int64)
    for at in range(count):
        copy_one(places + at, reached + np.uint32(walkers[at]))
    while count:
        for _ in range(STEPS_AT_ONCE):
            _step(nodes, bins, stride, row_step, count, walkers, places, words)
        for at in range(count):
            copy_one(reached + np.uint32(walkers[at]), places + at)
        n_left = 0
        for first in range(0, count, GROUP):
            goes_on = bits(load(words + first, GROUP) >= 0) & (1 << min(count - first, GROUP)) - 1
            for at in range(GROUP):
                walkers[n_left], places[n_left] = walkers[first + at], places[first + at]
                n_left += goes_on >> at & 1
        count = n_left
