"""Reading one feature for the rows of one node."""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.binning import first_entry_from
from fastensemble_kernels.cpu.forest.state import BYTE_LANES, Grower, Node
from fastensemble_kernels.intrinsics import trailing_zeros
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MAX_BINS, MISSING_BIN, PANEL_BYTES, PANEL_FEATURES, Bins
from fastensemble_kernels.vectors import (
    Vector,
    arange,
    bits,
    full,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    store,
    where,
)

SCATTERED = 16  # a node with under one row in this many finds its features together in `by_row`
SEARCH_COST = 12  # of one binary search, in sparse entries read in order


@inline
def panel_bytes(bins: Bins, slot: int) -> NDArray[np.uint8]:
    panel = int(np.int64(np.uint32(slot) // np.uint32(PANEL_FEATURES)))
    return bins.by_row + (panel * (bins.stride * PANEL_BYTES - PANEL_FEATURES) + slot)


@inline
def within(count: int, first: int) -> Vector:
    """Which of the BYTE_LANES positions from `first` belong to a node of `count` rows."""
    return arange(BYTE_LANES, np.uint8) < min(count - first, BYTE_LANES)


@inline
def note_positions(grower: Grower, node: Node) -> None:
    """Must precede the reading of a node's sparse features."""
    if grower.bins.n_dense < grower.bins.n_features:
        rows, position = grower.rows + node.start, grower.position
        for at in range(node.count):
            position[rows[at]] = at


@inner
def read_sparse_bins(grower: Grower, node: Node, feature: int) -> None:
    bins, rows, count, out = grower.bins, grower.rows + node.start, node.count, grower.node_bins
    entry_row, entry_bin = bins.entry_row, bins.entry_bin
    starts = bins.entry_start + (bins.slot[feature] - bins.n_dense)
    for at in range(0, count, BYTE_LANES):
        store(out + at, full(BYTE_LANES, bins.zero_bin[feature], np.uint8))
    if count * SEARCH_COST < starts[1] - starts[0]:
        for at in range(count):
            entry = first_entry_from(entry_row, starts[0], starts[1], rows[at])
            if entry < starts[1] and entry_row[entry] == rows[at]:
                out[at] = entry_bin[entry]
        return
    for entry in range(starts[0], starts[1]):
        at = grower.position[entry_row[entry]]
        if at < count and rows[at] == entry_row[entry]:  # other rows hold stale positions
            out[at] = entry_bin[entry]


@inline
def dense_column(grower: Grower, node: Node, slot: int) -> tuple[NDArray[np.uint8], int]:
    """Where the node best reads a dense feature: the first row's bin, and the step to the next row's."""
    if node.count * SCATTERED < grower.bins.n_rows:
        return panel_bytes(grower.bins, slot), PANEL_BYTES
    return grower.bins.by_column + slot * grower.bins.stride, 1


@inner
def read_bins(grower: Grower, node: Node, feature: int) -> None:
    """Fill `node_bins`."""
    bins, rows, count, out = grower.bins, grower.rows + node.start, node.count, grower.node_bins
    slot = bins.slot[feature]
    if slot >= bins.n_dense:
        read_sparse_bins(grower, node, feature)
    elif count * SCATTERED < bins.n_rows:
        panel = panel_bytes(bins, slot)
        for at in range(count):
            out[at] = panel[rows[at] * PANEL_BYTES]
    else:
        column = bins.by_column + slot * bins.stride
        for at in range(count):
            out[at] = column[rows[at]]


@inline
def bin_range(grower: Grower, node: Node) -> tuple[int, int, bool]:
    """Of `node_bins`: the lowest that is not missing, the highest, and whether any is missing."""
    lows, highs, missing = full(BYTE_LANES, 255, np.uint8), full(BYTE_LANES, 0, np.uint8), 0
    for first in range(0, node.count, BYTE_LANES):
        bins, is_row = load(grower.node_bins + first, BYTE_LANES), within(node.count, first)
        lows = where(is_row, minimum(bins - 1, lows), lows)  # the missing bin wraps round, out of the way
        highs = where(is_row, maximum(bins, highs), highs)
        missing |= bits(is_row & (bins == MISSING_BIN))
    return int(np.int64(smallest(lows))) + 1, int(np.int64(largest(highs))), missing != 0


@inline
def take_seen_bins(grower: Grower, feature: int) -> int:
    """List the bins that are marked in `seen` in `occupied`, and clear the marks."""
    seen, occupied, n_occupied = grower.seen, grower.occupied, 0
    for first in range(0, grower.bins.n_bins[feature], BYTE_LANES):
        marks = bits(load(seen + first, BYTE_LANES) != 0)
        store(seen + first, full(BYTE_LANES, 0, np.uint8))
        while marks:
            occupied[n_occupied] = first + trailing_zeros(marks)
            n_occupied, marks = n_occupied + 1, marks & (marks - 1)
    return n_occupied


@inner
def count_rows(grower: Grower, node: Node) -> None:
    """From `node_bins`, fill `counts` with the number of rows up to each bin."""
    counts, node_bins, running = grower.counts, grower.node_bins, 0
    for bin_ in range(MAX_BINS):
        counts[bin_] = 0
    for at in range(node.count):
        counts[node_bins[at]] += 1
    for bin_ in range(MAX_BINS):
        running += counts[bin_]
        counts[bin_] = running


@inline
def leaves_are_large_enough(grower: Grower, node: Node, n_left: Vector) -> Vector:
    return (n_left >= grower.rules.min_leaf_rows) & (n_left <= node.count - grower.rules.min_leaf_rows)


@inline
def leaves_are_heavy_enough(grower: Grower, node: Node, left_weight: Vector) -> Vector:
    return (left_weight >= grower.min_leaf_weight) & (node.weight - left_weight >= grower.min_leaf_weight)


@inline
def leaves_are_allowed(grower: Grower, node: Node, n_left: int, weight: float) -> bool:
    return leaves_are_large_enough(grower, node, n_left) and leaves_are_heavy_enough(grower, node, weight)


@inline
def is_between(bin_: int, low: int, high: int) -> bool:
    """A split's left side lies between its `missing_right` and its threshold."""
    return (bin_ - low) & 255 <= high - low


@inline
def rows_on_left(grower: Grower, threshold: int, missing_right: int) -> int:
    """After `count_rows`."""
    return grower.counts[threshold] - missing_right * grower.counts[MISSING_BIN]
