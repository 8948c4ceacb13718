"""Criteria for more than two classes.

Deep nodes hold few classes. So a vector's lanes are thresholds, and only the classes that occur take a turn.
"""

import numpy as np

from fastensemble_kernels.cpu.forest.columns import (
    bin_range,
    count_rows,
    leaves_are_heavy_enough,
    leaves_are_large_enough,
    read_bins,
    take_seen_bins,
)
from fastensemble_kernels.cpu.forest.search import Best, Scan, offer
from fastensemble_kernels.cpu.forest.state import (
    LANES,
    LOAD,
    NO_GAIN,
    VALUE,
    WEIGHT,
    Grower,
    Node,
    split_code,
)
from fastensemble_kernels.cpu.forest.sums import Gain
from fastensemble_kernels.cpu.forest.terms import Finish
from fastensemble_kernels.intrinsics import on_stack, trailing_zeros
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import (
    Vector,
    arange,
    bits,
    convert,
    full,
    load,
    running_total,
    store,
    where,
)

RANKING_COST = 8  # for a row, in cells that are scanned
HALF, QUARTER, LANE_SUMS = 4 * LANES, 2 * LANES, LANES * LANES


@inline
def list_classes(grower: Grower, node: Node) -> None:
    classes, n_present = grower.present_classes, 0
    for first in range(0, grower.rules.class_lanes, LANES):
        marks = bits(load(grower.totals + first, LANES) > 0)
        while marks:
            classes[n_present] = first + trailing_zeros(marks)
            n_present, marks = n_present + 1, marks & (marks - 1)
    grower.n_present_classes = n_present


@inner
def _rank_bins(grower: Grower, node: Node, feature: int) -> int:
    """Replace `node_bins` by their places in `occupied`. Returns the last place."""
    node_bins, seen, rank, count = grower.node_bins, grower.seen, grower.counts, node.count
    for at in range(count):
        seen[node_bins[at]] = 1
    n_occupied, occupied = take_seen_bins(grower, feature), grower.occupied
    for index in range(n_occupied):
        rank[occupied[index]] = index
    for at in range(count):
        node_bins[at] = rank[node_bins[at]]
    return n_occupied - 1


def class_scan(term_of: Gain, finish: Finish) -> Scan:
    @inline
    def gains_of(grower: Grower, node: Node, left_weights: Vector) -> Vector:
        """`left_sums` has a vector for each class that occurs."""
        classes, totals, parts = grower.present_classes, grower.totals, grower.left_sums
        by_lane, right_weights = on_stack(LANE_SUMS, np.float64), node.weight - left_weights
        store(by_lane, full(LANE_SUMS, 0, np.float64))
        for index in range(grower.n_present_classes):
            label, part = classes[index], load(parts + LANES * index, LANES)
            own = by_lane + LANES * (label & LANES - 1)
            store(own, load(own, LANES) + term_of(part, left_weights, totals[label] - part, right_weights))
        halves = load(by_lane, HALF) + load(by_lane + HALF, HALF)
        store(by_lane, halves)
        store(by_lane, load(by_lane, QUARTER) + load(by_lane + QUARTER, QUARTER))
        return finish(load(by_lane, LANES) + load(by_lane + LANES, LANES), left_weights, right_weights)

    @inline
    def scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        """A class has a run of cells for the bins from `low` on. An empty bin loses its tie by its code."""
        read_bins(grower, node, feature)
        low, high, has_missing = bin_range(grower, node)
        low = MISSING_BIN if has_missing else low
        if low == high:
            return best
        classes, n_present, count = grower.present_classes, grower.n_present_classes, node.count
        is_ranked = (high - low - count) * n_present > RANKING_COST * count
        if is_ranked:
            low, high = 0, _rank_bins(grower, node, feature)
        loads, node_bins, parts = grower.loads + LOAD * node.start, grower.node_bins, grower.left_sums
        cells, run = grower.cells, (high - low | LANES - 1) + 1
        for at in range(count):
            cells[int(loads[LOAD * at + VALUE]) * run + node_bins[at] - low] += loads[LOAD * at + WEIGHT]
        counts_rows = grower.rules.min_leaf_rows > 1
        if counts_rows:
            count_rows(grower, node)
        for missing_right in range(has_missing, -1, -1):
            for index in range(n_present):
                parts[LANES * index + LANES - 1] = -cells[classes[index] * run] if missing_right else 0.0
            for first in range(0, run, LANES):
                weights = full(LANES, 0, np.float64)
                for index in range(n_present):
                    cell, part = cells + (classes[index] * run + first), parts + LANES * index
                    sums = running_total(load(cell, LANES)) + part[LANES - 1]
                    store(part, sums)
                    weights += sums
                    if not missing_right:
                        store(cell, full(LANES, 0, np.float64))
                bins = arange(LANES, np.int64) + (low + first)
                valid = (bins < high) & leaves_are_heavy_enough(grower, node, weights)
                if counts_rows:
                    moved = missing_right * grower.counts[MISSING_BIN]
                    n_left = load(grower.counts + (low + first), LANES) - moved
                    valid &= leaves_are_large_enough(grower, node, n_left)
                if is_ranked:
                    bins = convert(load(grower.occupied + first, LANES), np.int64)
                gains = where(valid, gains_of(grower, node, weights), NO_GAIN)
                best = offer(best, gains, bins + split_code(visit, missing_right, 0))
        return best

    return scan
