"""Extremely randomised trees: one threshold for each feature, drawn over the node's range of values."""

from collections.abc import Callable

import numpy as np

from fastensemble_kernels.cpu.forest.class_sums import as_floats
from fastensemble_kernels.cpu.forest.columns import bin_range, is_between, leaves_are_allowed, read_bins
from fastensemble_kernels.cpu.forest.outputs import OutputGain, sum_outputs
from fastensemble_kernels.cpu.forest.search import Best, Scan, direction_at, offer, offer_one
from fastensemble_kernels.cpu.forest.state import (
    LANES,
    LOAD,
    MISSING_SHIFT,
    NO_CUT,
    NO_GAIN,
    VALUE,
    WEIGHT,
    Grower,
    Node,
    as_integers,
    cut_of,
    split_code,
)
from fastensemble_kernels.cpu.forest.sums import follows_direction, sum_where_between
from fastensemble_kernels.cpu.forest.terms import Finish, Gain
from fastensemble_kernels.cpu.hashing import mix
from fastensemble_kernels.intrinsics import choose, count_ones
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import arange, bits, full, load, store, total, where

# Like a scan, but for the code of one drawn split, and with `node_bins` filled.
CutScan = Callable[[Grower, Node, int, Best], Best]
SEARCH_LANES = 32  # that may be read past the last of `bin_position`


@inner
def _draw_cut(grower: Grower, node: Node, feature: int) -> int:
    """From `node_bins`: the threshold and the side of missing values as in a code, or NO_CUT."""
    low, high, missing = bin_range(grower, node)
    if low >= high:
        return MISSING_BIN if low == high and missing else NO_CUT
    draw = mix(~node.key, feature)
    position = grower.rules.bin_position + grower.rules.first_position[feature]
    share = (draw >> 10) * 2.0**-53
    value = position[low] * (1 - share) + position[high] * share
    for first in range(low + 1, high, SEARCH_LANES):  # quicker than halving, whose steps wait for each other
        is_inside = arange(SEARCH_LANES, np.uint8) < high - first
        low += count_ones(bits((load(position + first, SEARCH_LANES) <= value) & is_inside))
    return int(low | (draw & missing) << MISSING_SHIFT)


def random_scan(scan_cut: CutScan) -> Scan:
    @inline
    def scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        read_bins(grower, node, feature)
        cut = _draw_cut(grower, node, feature)
        return best if cut == NO_CUT else scan_cut(grower, node, split_code(visit, 0, cut), best)

    return scan


def sum_cut(gain_of: Gain) -> CutScan:
    @inline
    def scan_cut(grower: Grower, node: Node, code: int, best: Best) -> Best:
        missing_right, threshold = cut_of(code)
        weight, value_sum, n_left = sum_where_between(grower, node, missing_right, threshold)
        if not leaves_are_allowed(grower, node, n_left, weight):
            return best
        weights, sums = full(LANES, weight, np.float64), full(LANES, value_sum, np.float64)
        gains = gain_of(sums, weights, node.value_sum - sums, node.weight - weights)
        codes = full(LANES, code, np.int64)
        if grower.direction:
            gains = where(follows_direction(grower, node, weights, sums, codes), gains, NO_GAIN)
        return offer(best, gains, codes)

    return scan_cut


def output_cut(gain_of: OutputGain) -> CutScan:
    @inline
    def scan_cut(grower: Grower, node: Node, code: int, best: Best) -> Best:
        missing_right, threshold = cut_of(code)
        weight, _, n_left = sum_where_between(grower, node, missing_right, threshold)
        if not leaves_are_allowed(grower, node, n_left, weight):
            return best
        sum_outputs(grower, node, missing_right, threshold, grower.left_sums)
        gain = gain_of(grower, node, grower.left_sums, weight, direction_at(grower, threshold))
        return offer_one(best, gain, code)

    return scan_cut


@inline
def list_class_groups(grower: Grower, node: Node) -> None:
    """With one threshold, the lanes are classes. Deep nodes hold few, and vectors with none are skipped."""
    classes = grower.classes
    classes.n_present = 0
    for first in range(0, grower.rules.class_lanes, LANES):
        classes.present[classes.n_present] = first
        classes.n_present += bits(load(grower.totals + first, LANES) > 0) != 0


def class_cut(term_of: Gain, finish: Finish) -> CutScan:
    @inline
    def scan_cut(grower: Grower, node: Node, code: int, best: Best) -> Best:
        missing_right, threshold = cut_of(code)
        loads, left = as_integers(grower.loads + LOAD * node.start), as_integers(grower.left_sums)
        node_bins, groups, n_groups = grower.node_bins, grower.classes.present, grower.classes.n_present
        for group in range(n_groups):
            store(left + groups[group], full(LANES, 0, np.int64))
        n_left = whole_weight = 0
        for at in range(node.count):
            goes_left = is_between(node_bins[at], missing_right, threshold)
            weight = choose(goes_left, loads[LOAD * at + WEIGHT], 0)
            left[loads[LOAD * at + VALUE]] += weight
            n_left, whole_weight = n_left + goes_left, whole_weight + weight
        left_weight = float(whole_weight)
        if not leaves_are_allowed(grower, node, n_left, left_weight):
            return best
        right_weight, terms = node.weight - left_weight, full(LANES, 0, np.float64)
        for group in range(n_groups):
            part = as_floats(load(left + groups[group], LANES))
            rest = load(grower.totals + groups[group], LANES) - part
            terms += term_of(part, left_weight, rest, right_weight)
        return offer_one(best, finish(total(terms), left_weight, right_weight), code)

    return scan_cut
