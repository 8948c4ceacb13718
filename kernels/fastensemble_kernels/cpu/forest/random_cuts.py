"""Extremely randomised trees: one threshold for each feature, drawn over the node's range of values."""

import numpy as np

from fastensemble_kernels.cpu.forest.classes import ClassGain
from fastensemble_kernels.cpu.forest.columns import (
    leaves_are_heavy_enough,
    leaves_are_large_enough,
    read_bins,
    within,
)
from fastensemble_kernels.cpu.forest.search import Best, Scan, offer, offer_one
from fastensemble_kernels.cpu.forest.state import (
    BYTE_LANES,
    LANES,
    LOAD,
    MISSING_SHIFT,
    NO_CUT,
    VALUE,
    WEIGHT,
    Grower,
    Node,
    split_code,
)
from fastensemble_kernels.cpu.forest.sums import Gain, sum_where_between
from fastensemble_kernels.cpu.hashing import mix
from fastensemble_kernels.intrinsics import choose
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import (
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


@inner
def draw_cut(grower: Grower, node: Node, feature: int) -> int:
    """From `node_bins`: the threshold and the side of missing values as in a code, or NO_CUT."""
    lows, highs, missing = full(BYTE_LANES, 255, np.uint8), full(BYTE_LANES, 0, np.uint8), 0
    for first in range(0, node.count, BYTE_LANES):
        bins, is_row = load(grower.node_bins + first, BYTE_LANES), within(node.count, first)
        lows = where(is_row, minimum(bins - 1, lows), lows)  # the missing bin wraps round, out of the way
        highs = where(is_row, maximum(bins, highs), highs)
        missing |= bits(is_row & (bins == MISSING_BIN))
    low, high = np.int64(smallest(lows)) + 1, np.int64(largest(highs))
    if low >= high:
        return MISSING_BIN if low == high and missing else NO_CUT
    draw = mix(~node.key, feature)
    position = grower.rules.bin_position + grower.rules.first_position[feature]
    share = (draw >> 10) * 2.0**-53
    value = position[low] * (1 - share) + position[high] * share
    while high - low > 1:
        middle = (low + high) >> 1
        is_below = position[middle] <= value
        low, high = choose(is_below, middle, low), choose(is_below, high, middle)
    return int(low | (draw & (missing != 0)) << MISSING_SHIFT)


def random_sum_scan(gain_of: Gain) -> Scan:
    @inline
    def scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        read_bins(grower, node, feature)
        cut = draw_cut(grower, node, feature)
        if cut == NO_CUT:
            return best
        weight, value_sum, n_left = sum_where_between(grower, node, cut >> MISSING_SHIFT, cut & 255)
        if not (
            leaves_are_large_enough(grower, node, n_left) and leaves_are_heavy_enough(grower, node, weight)
        ):
            return best
        weights, sums = full(LANES, weight, np.float64), full(LANES, value_sum, np.float64)
        gains = gain_of(sums, weights, node.value_sum - sums, node.weight - weights)
        return offer(best, gains, full(LANES, split_code(visit, 0, cut), np.int64))

    return scan


def random_class_scan(gain_of: ClassGain) -> Scan:
    @inline
    def scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        read_bins(grower, node, feature)
        cut = draw_cut(grower, node, feature)
        if cut == NO_CUT:
            return best
        shift, loads, left = cut >> MISSING_SHIFT, grower.loads + LOAD * node.start, grower.left_sums
        for first in range(0, grower.rules.class_lanes, LANES):
            store(left + first, full(LANES, 0, np.float64))
        n_left, left_weight = 0, 0.0
        for at in range(node.count):
            goes_left = (grower.node_bins[at] - shift) & 255 <= (cut - shift) & 255
            weight = loads[LOAD * at + WEIGHT] * goes_left
            left[int(loads[LOAD * at + VALUE])] += weight
            n_left, left_weight = n_left + goes_left, left_weight + weight
        if not (
            leaves_are_large_enough(grower, node, n_left)
            and leaves_are_heavy_enough(grower, node, left_weight)
        ):
            return best
        return offer_one(best, gain_of(grower, node, left, left_weight), split_code(visit, 0, cut))

    return scan
