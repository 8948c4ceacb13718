"""Criteria that need only a weight and a weighted sum: regression, and two classes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.columns import (
    count_rows,
    leaves_are_heavy_enough,
    leaves_are_large_enough,
    panel_bytes,
    read_bins,
    read_sparse_bins,
    take_seen_bins,
    within,
)
from fastensemble_kernels.cpu.forest.search import Best, Scan, offer
from fastensemble_kernels.cpu.forest.state import (
    BYTE_LANES,
    LANES,
    LOAD,
    NO_GAIN,
    VALUE,
    WEIGHT,
    Grower,
    Node,
    split_code,
)
from fastensemble_kernels.cpu.gains import imbalance, poisson_gain, squares_gain
from fastensemble_kernels.intrinsics import count_ones, trailing_zeros
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MISSING_BIN, PANEL_BYTES
from fastensemble_kernels.vectors import (
    Vector,
    arange,
    bits,
    convert,
    every,
    full,
    gather,
    interleave,
    lane,
    load,
    store,
    total,
    where,
)

Gain = Callable[[Vector, Vector, Vector, Vector], Vector]
TINY = 32  # rows, up to which a node compares all pairs instead of filling a histogram
TINY_ROOM = TINY + LANES  # in `offsets`, for each of its two lists
FEW_BINS = 4  # up to which each bin is summed in turn; adding to one cell again and again is slow
LOAD_LANES = LOAD * LANES


@inline
def binary_entropy_gain(
    left_sum: Vector, left_weight: Vector, right_sum: Vector, right_weight: Vector
) -> Vector:
    others = poisson_gain(left_weight - left_sum, left_weight, right_weight - right_sum, right_weight)
    return poisson_gain(left_sum, left_weight, right_sum, right_weight) + others


@inline
def _positive_poisson_gain(
    left_sum: Vector, left_weight: Vector, right_sum: Vector, right_weight: Vector
) -> Vector:
    """A leaf that predicts 0 would have an infinite deviance on any other count."""
    gain = poisson_gain(left_sum, left_weight, right_sum, right_weight)
    return where((left_sum > 0) & (right_sum > 0), gain, NO_GAIN)


GAINS = {
    "squared_error": squares_gain,
    "entropy": binary_entropy_gain,
    "poisson": _positive_poisson_gain,
}


@inline
def list_offsets(grower: Grower, node: Node) -> None:
    """Where a tiny node's rows lie in a panel, and in `node_bins`. Spare lanes repeat the last row."""
    if node.count <= TINY:
        rows = grower.rows + node.start
        for first in range(0, TINY, LANES):
            at = arange(LANES, np.int64) + first
            is_row = at < node.count
            own_rows = convert(load(rows + first, LANES), np.int64)
            store(grower.offsets + first, where(is_row, own_rows, rows[node.count - 1]) * PANEL_BYTES)
            store(grower.offsets + (TINY_ROOM + first), where(is_row, at, node.count - 1))


@inline
def tiny_column(grower: Grower, node: Node, feature: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Where a tiny node's bins lie, and its rows' offsets from there."""
    if grower.bins.slot[feature] < grower.bins.n_dense:
        return panel_bytes(grower.bins, grower.bins.slot[feature]), grower.offsets
    read_sparse_bins(grower, node, feature)
    return grower.node_bins, grower.offsets + TINY_ROOM


@inline
def sum_where_between(grower: Grower, node: Node, low: int, high: int) -> tuple[float, float, int]:
    """The weight, value and number of the rows whose entry in `node_bins` lies in [low, high]."""
    loads, node_bins, count, n_rows = grower.loads + LOAD * node.start, grower.node_bins, node.count, 0
    sums = full(LOAD_LANES, 0, np.float64)
    for first in range(0, count, BYTE_LANES):
        is_between = (load(node_bins + first, BYTE_LANES) - low <= high - low) & within(count, first)
        marks = bits(is_between)
        n_rows += count_ones(marks)
        for at in range(first, min(first + BYTE_LANES, count) if marks else 0, LANES):
            bins = load(node_bins + at, LANES)
            is_added = (interleave(bins, bins) - low <= high - low) & (
                arange(LOAD_LANES, np.int32) < LOAD * (count - at)
            )
            sums += where(is_added, load(loads + LOAD * at, LOAD_LANES), 0)
    return total(every(sums, LOAD, WEIGHT)), total(every(sums, LOAD, VALUE)), n_rows


@inner
def _accumulate(grower: Grower, node: Node, feature: int) -> int:
    """Fill `occupied`, and `left_sums` with the loads up to each occupied bin. Returns how many there are."""
    node_bins = grower.node_bins
    loads = grower.loads + LOAD * node.start
    cells = grower.cells
    seen = grower.seen
    if grower.bins.slot[feature] < grower.bins.n_dense and grower.bins.n_bins[feature] <= FEW_BINS:
        for bin_ in range(grower.bins.n_bins[feature]):
            cell = cells + LOAD * bin_
            cell[WEIGHT], cell[VALUE], n_rows = sum_where_between(grower, node, bin_, bin_)
            seen[bin_] = n_rows > 0
    elif grower.bins.slot[feature] < grower.bins.n_dense:
        for at in range(node.count):
            bin_ = node_bins[at]
            store(cells + LOAD * bin_, load(cells + LOAD * bin_, LOAD) + load(loads + LOAD * at, LOAD))
            seen[bin_] = 1
    else:
        zero_bin, weight, value_sum = grower.bins.zero_bin[feature], node.weight, node.value_sum
        for first in range(0, node.count, BYTE_LANES):
            stored = bits(load(node_bins + first, BYTE_LANES) != zero_bin)
            while stored:
                at, stored = first + trailing_zeros(stored), stored & (stored - 1)
                cell, row_load = cells + LOAD * node_bins[at], loads + LOAD * at
                store(cell, load(cell, LOAD) + load(row_load, LOAD))
                weight = weight - row_load[WEIGHT]
                value_sum = value_sum - row_load[VALUE]
                seen[node_bins[at]] = 1
        cells[LOAD * zero_bin + WEIGHT] = weight
        cells[LOAD * zero_bin + VALUE] = value_sum
        seen[zero_bin] = weight > 0

    n_occupied, occupied, left_sums = take_seen_bins(grower, feature), grower.occupied, grower.left_sums
    running = full(LOAD, 0, np.float64)
    for index in range(n_occupied):
        cell = cells + LOAD * occupied[index]
        running += load(cell, LOAD)
        store(cell, full(LOAD, 0, np.float64))
        store(left_sums + LOAD * index, running)
    return n_occupied


@inline
def follows_direction(grower: Grower, node: Node, weights: Vector, sums: Vector, codes: Vector) -> Vector:
    """As `direction_at` has it, for each lane."""
    falls_by = imbalance(sums, weights, node.value_sum - sums, node.weight - weights)
    return (falls_by * grower.direction <= 0) | (codes & 255 == MISSING_BIN)


def sum_scan(gain_of: Gain) -> Scan:
    @inline
    def offer_sums(
        grower: Grower, node: Node, best: Best, weights: Vector, sums: Vector, valid: Vector, codes: Vector
    ) -> Best:
        gains = gain_of(sums, weights, node.value_sum - sums, node.weight - weights)
        if grower.direction:
            valid &= follows_direction(grower, node, weights, sums, codes)
        return offer(
            best, where(valid & leaves_are_heavy_enough(grower, node, weights), gains, NO_GAIN), codes
        )

    @inline
    def scan_pairs(
        grower: Grower,
        node: Node,
        source: NDArray[np.uint8],
        offsets: NDArray[np.int64],
        visit: int,
        best: Best,
    ) -> Best:
        """Each row's bin is a threshold, and each lane sums the rows at or below one of them."""
        loads, has_missing, missing_right = grower.loads + LOAD * node.start, False, 0
        counts_rows = grower.rules.min_leaf_rows > 1  # otherwise the weights tell
        while missing_right <= has_missing:
            for first in range(0, node.count, LANES):
                thresholds = gather(source, offsets + first, LANES)
                has_missing |= bits(thresholds == MISSING_BIN) != 0
                limits, n_left = thresholds - missing_right, full(LANES, not counts_rows, np.uint8)
                weights = sums = full(LANES, 0, np.float64)
                for at in range(node.count):
                    goes_left = (
                        limits >= source[offsets[at]] - missing_right
                    )  # a missing bin wraps round to 255
                    weights = where(goes_left, weights + loads[LOAD * at + WEIGHT], weights)
                    sums = where(goes_left, sums + loads[LOAD * at + VALUE], sums)
                    if counts_rows:
                        n_left = where(goes_left, n_left + 1, n_left)
                codes = convert(thresholds, np.int64) + split_code(visit, missing_right, 0)
                best = offer_sums(
                    grower, node, best, weights, sums, leaves_are_large_enough(grower, node, n_left), codes
                )
            missing_right += 1
        return best

    @inline
    def scan_histogram(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        read_bins(grower, node, feature)
        n_occupied = _accumulate(grower, node, feature)
        occupied = grower.occupied
        left_sums = grower.left_sums
        counts_rows = grower.rules.min_leaf_rows > 1
        if counts_rows:
            count_rows(grower, node)
        for missing_right in range(1 + (occupied[0] == MISSING_BIN)):
            moved = load(left_sums, LOAD) * missing_right
            for first in range(0, n_occupied - 1, LANES):
                left = load(left_sums + LOAD * first, LOAD_LANES)
                valid = arange(LANES, np.int64) < n_occupied - 1 - first
                if counts_rows:
                    n_left = (
                        gather(grower.counts, occupied + first, LANES)
                        - missing_right * grower.counts[MISSING_BIN]
                    )
                    valid &= leaves_are_large_enough(grower, node, n_left)
                weights = every(left, LOAD, WEIGHT) - lane(moved, WEIGHT)
                sums = every(left, LOAD, VALUE) - lane(moved, VALUE)
                codes = convert(load(occupied + first, LANES), np.int64) + split_code(visit, missing_right, 0)
                best = offer_sums(grower, node, best, weights, sums, valid, codes)
        return best

    @inline
    def scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        if node.count > TINY:
            return scan_histogram(grower, node, feature, visit, best)
        source, offsets = tiny_column(grower, node, feature)
        return scan_pairs(grower, node, source, offsets, visit, best)

    return scan
