"""Criteria for more than two classes.

Deep nodes hold few classes. So a vector's lanes are thresholds, and only the classes that occur take a turn.
A threshold at an empty bin repeats the split of a lower one, and loses the tie by its code.
"""

import numpy as np

from fastensemble_kernels.cpu.forest.class_sums import as_floats, fill_histogram
from fastensemble_kernels.cpu.forest.columns import leaves_are_heavy_enough, leaves_are_large_enough
from fastensemble_kernels.cpu.forest.search import Best, Scan, offer
from fastensemble_kernels.cpu.forest.state import LANES, NO_GAIN, Grower, Node, split_code
from fastensemble_kernels.cpu.forest.terms import Finish, Gain
from fastensemble_kernels.cpu.forest.tiny import TINY, by_size, read_tiny_bins
from fastensemble_kernels.intrinsics import on_stack
from fastensemble_kernels.jit import inline
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import Vector, arange, convert, full, load, running_total, store, where

TWO_VECTORS, FOUR_VECTORS, LANE_VECTORS, TINY_VECTORS = (count * LANES for count in (2, 4, LANES, TINY))


def class_scan(term_of: Gain, finish: Finish, exact_weight: int) -> Scan:
    """Up to `exact_weight`, a node's terms give the same sum in any order."""

    @inline
    def sum_terms(grower: Grower, node: Node, weights: Vector) -> Vector:
        present, n_present, totals = grower.classes.present, grower.classes.n_present, grower.totals
        parts, right_weights = grower.left_sums, node.weight - weights
        if node.weight <= exact_weight:
            terms = full(LANES, 0, np.float64)
            for index in range(n_present):
                part = load(parts + LANES * index, LANES)
                terms += term_of(part, weights, totals[present[index]] - part, right_weights)
            return terms
        by_lane = on_stack(LANE_VECTORS, np.float64)
        store(by_lane, full(LANE_VECTORS, 0, np.float64))
        for index in range(n_present):
            label, part = present[index], load(parts + LANES * index, LANES)
            own = by_lane + LANES * (label & LANES - 1)
            store(own, load(own, LANES) + term_of(part, weights, totals[label] - part, right_weights))
        store(by_lane, load(by_lane, FOUR_VECTORS) + load(by_lane + FOUR_VECTORS, FOUR_VECTORS))
        store(by_lane, load(by_lane, TWO_VECTORS) + load(by_lane + TWO_VECTORS, TWO_VECTORS))
        return load(by_lane, LANES) + load(by_lane + LANES, LANES)

    @inline
    def offer_parts(
        grower: Grower, node: Node, best: Best, weights: Vector, valid: Vector, codes: Vector
    ) -> Best:
        """`left_sums` has a vector for each class that occurs, and `weights` is their sum."""
        valid &= leaves_are_heavy_enough(grower, node, weights)
        gains = finish(sum_terms(grower, node, weights), weights, node.weight - weights)
        return offer(best, where(valid, gains, NO_GAIN), codes)

    @inline
    def scan_rows(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        """Each lane sums the rows at or below its threshold: a row's bin, or any bin if those are fewer."""
        bins, up_to = on_stack(TINY, np.uint8), on_stack(TINY_VECTORS, np.float64)
        has_missing = read_tiny_bins(grower, node, feature, bins)
        row_weights, ends, parts = grower.classes.tiny_weights, grower.classes.tiny_ends, grower.left_sums
        count, n_thresholds = node.count, grower.bins.n_bins[feature] - 1
        tries_all = n_thresholds <= count + -count % LANES
        counts_rows = grower.rules.min_leaf_rows > 1  # otherwise the weights tell
        for missing_right in range(1 + has_missing):
            for first in range(0, n_thresholds if tries_all else count, LANES):
                thresholds = arange(LANES, np.uint8) + first if tries_all else load(bins + first, LANES)
                limits, n_left = thresholds - missing_right, full(LANES, not counts_rows, np.uint8)
                weights = before = full(LANES, 0, np.float64)
                for at in range(count):
                    goes_left = limits >= bins[at] - missing_right  # a missing bin wraps round
                    weights = where(goes_left, weights + row_weights[at], weights)
                    if counts_rows:
                        n_left = where(goes_left, n_left + 1, n_left)
                    store(up_to + LANES * at, weights)
                for index in range(grower.classes.n_present):
                    after = load(up_to + LANES * (ends[index] - 1), LANES)
                    store(parts + LANES * index, after - before)
                    before = after
                codes = convert(thresholds, np.int64) + split_code(visit, missing_right, 0)
                valid = leaves_are_large_enough(grower, node, n_left)
                best = offer_parts(grower, node, best, weights, valid, codes)
        return best

    @inline
    def scan_histogram(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        present, n_present, parts = grower.classes.present, grower.classes.n_present, grower.left_sums
        counts_rows = grower.rules.min_leaf_rows > 1
        cells, run, low, high, is_ranked = fill_histogram(grower, node, feature)
        for missing_right in range(low == MISSING_BIN, -1, -1):
            for index in range(n_present):  # a class's last lane carries its sum to the next vector
                parts[LANES * index + LANES - 1] = -cells[present[index] * run] if missing_right else 0
            for first in range(low, high + 1, LANES):
                weights = full(LANES, 0, np.float64)
                for index in range(n_present):
                    cell, part = cells + (present[index] * run + first - low), parts + LANES * index
                    sums = as_floats(running_total(load(cell, LANES))) + part[LANES - 1]
                    store(part, sums)
                    weights += sums
                    if not missing_right:
                        store(cell, full(LANES, 0, np.int64))
                bins = arange(LANES, np.int64) + first
                valid = bins < high
                if counts_rows:
                    n_left = load(grower.counts + first, LANES) - missing_right * grower.counts[MISSING_BIN]
                    valid &= leaves_are_large_enough(grower, node, n_left)
                if is_ranked:
                    bins = convert(load(grower.occupied + (first - low), LANES), np.int64)
                codes = bins + split_code(visit, missing_right, 0)
                best = offer_parts(grower, node, best, weights, valid, codes)
        return best

    return by_size(scan_rows, scan_histogram)
