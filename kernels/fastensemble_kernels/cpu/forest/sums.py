"""Criteria that need only a weight and a weighted sum: regression, and two classes."""

import numpy as np

from fastensemble_kernels.cpu.forest.columns import (
    count_rows,
    leaves_are_heavy_enough,
    leaves_are_large_enough,
    read_bins,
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
from fastensemble_kernels.cpu.forest.terms import Gain
from fastensemble_kernels.cpu.forest.tiny import TINY, by_size, read_tiny_bins
from fastensemble_kernels.cpu.gains import imbalance
from fastensemble_kernels.intrinsics import count_ones, on_stack, trailing_zeros
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MISSING_BIN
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

FEW_BINS = 4  # up to which each bin is summed in turn; adding to one cell again and again is slow
LOAD_LANES = LOAD * LANES


@inline
def sum_where_between(grower: Grower, node: Node, low: int, high: int) -> tuple[float, float, int]:
    """The weight, value and number of the rows whose entry in `node_bins` lies in [low, high]."""
    loads, node_bins, count, n_rows = grower.loads + LOAD * node.start, grower.node_bins, node.count, 0
    sums = full(LOAD_LANES, 0, np.float64)
    for first in range(0, count, BYTE_LANES):
        marks = bits((load(node_bins + first, BYTE_LANES) - low <= high - low) & within(count, first))
        n_rows += count_ones(marks)
        for at in range(first, min(first + BYTE_LANES, count) if marks else 0, LANES):
            bins = load(node_bins + at, LANES)
            is_row = arange(LOAD_LANES, np.int32) < LOAD * (count - at)
            is_added = (interleave(bins, bins) - low <= high - low) & is_row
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
        valid &= leaves_are_heavy_enough(grower, node, weights)
        return offer(best, where(valid, gains, NO_GAIN), codes)

    @inline
    def scan_pairs(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        """Each row's bin is a threshold, and each lane sums the rows at or below one of them."""
        bins, loads = on_stack(TINY, np.uint8), grower.loads + LOAD * node.start
        has_missing = read_tiny_bins(grower, node, feature, bins)
        counts_rows = grower.rules.min_leaf_rows > 1  # otherwise the weights tell
        for missing_right in range(1 + has_missing):
            for first in range(0, node.count, LANES):
                thresholds = load(bins + first, LANES)
                limits, n_left = thresholds - missing_right, full(LANES, not counts_rows, np.uint8)
                weights = sums = full(LANES, 0, np.float64)
                for at in range(node.count):
                    goes_left = limits >= bins[at] - missing_right  # a missing bin wraps round
                    weights = where(goes_left, weights + loads[LOAD * at + WEIGHT], weights)
                    sums = where(goes_left, sums + loads[LOAD * at + VALUE], sums)
                    if counts_rows:
                        n_left = where(goes_left, n_left + 1, n_left)
                codes = convert(thresholds, np.int64) + split_code(visit, missing_right, 0)
                valid = leaves_are_large_enough(grower, node, n_left)
                best = offer_sums(grower, node, best, weights, sums, valid, codes)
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
                    n_up_to = gather(grower.counts, occupied + first, LANES)
                    n_left = n_up_to - missing_right * grower.counts[MISSING_BIN]
                    valid &= leaves_are_large_enough(grower, node, n_left)
                weights = every(left, LOAD, WEIGHT) - lane(moved, WEIGHT)
                sums = every(left, LOAD, VALUE) - lane(moved, VALUE)
                codes = convert(load(occupied + first, LANES), np.int64) + split_code(visit, missing_right, 0)
                best = offer_sums(grower, node, best, weights, sums, valid, codes)
        return best

    return by_size(scan_pairs, scan_histogram)
