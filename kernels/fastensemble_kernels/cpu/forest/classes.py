"""Criteria for more than two classes.

Deep nodes hold few classes. So a vector's lanes are thresholds, and only the classes that occur take a turn.
A threshold at an empty bin repeats the split of a lower one, and loses the tie by its code.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.columns import (
    bin_range,
    count_rows,
    dense_column,
    leaves_are_heavy_enough,
    leaves_are_large_enough,
    read_bins,
    take_seen_bins,
)
from fastensemble_kernels.cpu.forest.search import Best, Scan, offer
from fastensemble_kernels.cpu.forest.state import (
    LANES,
    LOAD,
    MIXED,
    NO_GAIN,
    VALUE,
    WEIGHT,
    Grower,
    Node,
    as_integers,
    split_code,
)
from fastensemble_kernels.cpu.forest.sums import TINY, TINY_ROOM, Gain, tiny_column
from fastensemble_kernels.cpu.forest.terms import Finish
from fastensemble_kernels.intrinsics import on_stack, trailing_zeros
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MISSING_BIN, PANEL_BYTES
from fastensemble_kernels.vectors import (
    Vector,
    arange,
    bits,
    convert,
    full,
    gather,
    load,
    reinterpret,
    running_total,
    store,
    total,
    where,
)

# The first class's cell of the lowest bin, the cells from one class to the next, the lowest and the highest
# bin, and whether ranks stand for the bins. The lowest is the missing bin only if a row is missing.
Histogram = tuple[NDArray[np.int64], int, int, int, bool]
READING_COST, RANKING_COST = 4, 8  # for a row, in cells that are scanned
TWO_VECTORS, FOUR_VECTORS, LANE_VECTORS, TINY_VECTORS = (count * LANES for count in (2, 4, LANES, TINY))
WHOLE_FLOATS = 2.0**52  # from here on, a float64's last bit counts ones
WHOLE_FLOAT_BITS = int(np.float64(WHOLE_FLOATS).view(np.int64))


@inline
def as_floats(sums: Vector) -> Vector:
    """Few processors can convert vectors of int64."""
    return reinterpret(sums | WHOLE_FLOAT_BITS, np.float64) - WHOLE_FLOATS


@inner
def sum_classes(grower: Grower, node: Node) -> int:
    """Set the node's weight. Returns the class of all its rows, or sets `totals` and returns MIXED."""
    loads, lanes, count = as_integers(grower.loads + LOAD * node.start), grower.rules.class_lanes, node.count
    label, n_alike, weight = loads[VALUE], 0, 0
    while n_alike < count and loads[LOAD * n_alike + VALUE] == label:
        n_alike, weight = n_alike + 1, weight + loads[LOAD * n_alike + WEIGHT]
    if n_alike == count:
        node.weight = weight
        return label
    shares, weights = as_integers(grower.cells), full(LANES, 0, np.float64)
    shares[label] = weight
    for at in range(n_alike, count):  # adding to one total again and again is slow, so there are two
        shares[loads[LOAD * at + VALUE] + lanes * (at & 1)] += loads[LOAD * at + WEIGHT]
    for first in range(0, lanes, LANES):
        totals = as_floats(load(shares + first, LANES) + load(shares + (lanes + first), LANES))
        store(shares + first, full(LANES, 0, np.int64))
        store(shares + (lanes + first), full(LANES, 0, np.int64))
        store(grower.totals + first, totals)
        weights += totals
    node.weight = total(weights)
    return MIXED


@inline
def list_classes(grower: Grower, node: Node) -> None:
    present, n_present = grower.classes.present, 0
    for first in range(0, grower.rules.class_lanes, LANES):
        marks = bits(load(grower.totals + first, LANES) > 0)
        while marks:
            present[n_present] = first + trailing_zeros(marks)
            n_present, marks = n_present + 1, marks & (marks - 1)
    grower.classes.n_present = n_present
    if node.count <= TINY:
        _list_offsets_by_class(grower, node)


@inline
def _list_offsets_by_class(grower: Grower, node: Node) -> None:
    """As `list_offsets` does, but with the classes in turn."""
    rows, loads, count = grower.rows + node.start, as_integers(grower.loads + LOAD * node.start), node.count
    classes, offsets, end = grower.classes, grower.offsets, 0
    present, places, weights = classes.present, classes.places, classes.tiny_weights
    for at in range(count):
        places[loads[LOAD * at + VALUE]] += 1
    for index in range(classes.n_present):
        places[present[index]], end = end, end + places[present[index]]
        classes.tiny_ends[index] = end
    for at in range(count):
        label = loads[LOAD * at + VALUE]
        place, places[label] = places[label], places[label] + 1
        offsets[place], offsets[TINY_ROOM + place] = rows[at] * PANEL_BYTES, at
        weights[place] = loads[LOAD * at + WEIGHT]
    for index in range(classes.n_present):
        places[present[index]] = 0
    store(offsets + count, full(LANES, rows[0] * PANEL_BYTES, np.int64))
    store(offsets + (TINY_ROOM + count), full(LANES, 0, np.int64))


@inner
def _rank_bins(grower: Grower, node: Node, feature: int, low: int) -> int:
    """Replace `node_bins` by `low` plus their places in `occupied`. Returns the highest."""
    node_bins, seen, rank, count = grower.node_bins, grower.seen, grower.counts, node.count
    for at in range(count):
        seen[node_bins[at]] = 1
    n_occupied, occupied = take_seen_bins(grower, feature), grower.occupied
    for index in range(n_occupied):
        rank[occupied[index]] = low + index
    for at in range(count):
        node_bins[at] = rank[node_bins[at]]
    return low + n_occupied - 1


@inline
def _run_length(span: int) -> int:
    """Room for a vector from any of the bins, in an odd number of cache lines, which share no cache set."""
    return (span // LANES + 2 | 1) * LANES


@inline
def _fill_from_table(grower: Grower, node: Node, feature: int) -> Histogram:
    """In one pass, when there are too few cells for it to matter which are empty."""
    loads, cells = as_integers(grower.loads + LOAD * node.start), as_integers(grower.cells)
    rows, high = grower.rows + node.start, grower.bins.n_bins[feature] - 1
    (source, step), run = dense_column(grower, node, grower.bins.slot[feature]), _run_length(high)
    for at in range(node.count):
        cells[loads[LOAD * at + VALUE] * run + source[rows[at] * step]] += loads[LOAD * at + WEIGHT]
    missing_weight = 0
    for index in range(grower.classes.n_present):
        missing_weight += cells[grower.classes.present[index] * run + MISSING_BIN]
    low = MISSING_BIN + (missing_weight == 0)
    return cells + low, run, low, high, False


@inline
def _fill_from_node_bins(grower: Grower, node: Node, feature: int) -> Histogram:
    """Over the range of bins that the node occupies, or if that is mostly empty, over their ranks."""
    loads, cells = as_integers(grower.loads + LOAD * node.start), as_integers(grower.cells)
    read_bins(grower, node, feature)
    node_bins, count, (low, high, has_missing) = grower.node_bins, node.count, bin_range(grower, node)
    low = MISSING_BIN if has_missing else low
    if low == high:
        return cells, 0, high + 1, high, False
    is_ranked = (high - low - count) * grower.classes.n_present > RANKING_COST * count
    if is_ranked:
        low = MISSING_BIN + (not has_missing)
        high = _rank_bins(grower, node, feature, low)
    run = _run_length(high - low)
    for at in range(count):
        cells[loads[LOAD * at + VALUE] * run + node_bins[at] - low] += loads[LOAD * at + WEIGHT]
    if grower.rules.min_leaf_rows > 1:
        count_rows(grower, node)
    return cells, run, low, high, is_ranked


def class_scan(term_of: Gain, finish: Finish) -> Scan:
    @inline
    def offer_parts(
        grower: Grower, node: Node, best: Best, weights: Vector, valid: Vector, codes: Vector
    ) -> Best:
        """`left_sums` has a vector for each class that occurs, and `weights` is their sum."""
        valid &= leaves_are_heavy_enough(grower, node, weights)
        present, totals, parts = grower.classes.present, grower.totals, grower.left_sums
        by_lane, right_weights = on_stack(LANE_VECTORS, np.float64), node.weight - weights
        store(by_lane, full(LANE_VECTORS, 0, np.float64))
        for index in range(grower.classes.n_present):
            label, part = present[index], load(parts + LANES * index, LANES)
            own = by_lane + LANES * (label & LANES - 1)
            store(own, load(own, LANES) + term_of(part, weights, totals[label] - part, right_weights))
        store(by_lane, load(by_lane, FOUR_VECTORS) + load(by_lane + FOUR_VECTORS, FOUR_VECTORS))
        store(by_lane, load(by_lane, TWO_VECTORS) + load(by_lane + TWO_VECTORS, TWO_VECTORS))
        gains = finish(load(by_lane, LANES) + load(by_lane + LANES, LANES), weights, right_weights)
        return offer(best, where(valid, gains, NO_GAIN), codes)

    @inline
    def scan_rows(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        """Each lane sums the rows at or below its threshold: a row's bin, or any bin if those are fewer."""
        (source, offsets), count = tiny_column(grower, node, feature), node.count
        row_weights, ends, parts = grower.classes.tiny_weights, grower.classes.tiny_ends, grower.left_sums
        n_thresholds, up_to = grower.bins.n_bins[feature] - 1, on_stack(TINY_VECTORS, np.float64)
        tries_all, has_missing, missing_right = n_thresholds <= count + -count % LANES, False, 0
        counts_rows = grower.rules.min_leaf_rows > 1  # otherwise the weights tell
        while missing_right <= has_missing:
            for first in range(0, n_thresholds if tries_all else count, LANES):
                thresholds = (
                    arange(LANES, np.uint8) + first if tries_all else gather(source, offsets + first, LANES)
                )
                limits, n_left = thresholds - missing_right, full(LANES, not counts_rows, np.uint8)
                weights = before = full(LANES, 0, np.float64)
                for at in range(count):
                    has_missing |= source[offsets[at]] == MISSING_BIN
                    goes_left = limits >= source[offsets[at]] - missing_right  # a missing bin wraps round
                    weights = where(goes_left, weights + row_weights[at], weights)
                    if counts_rows:
                        n_left = where(goes_left, n_left + 1, n_left)
                    store(up_to + LANES * at, weights)
                for index in range(grower.classes.n_present):
                    after = load(up_to + LANES * (ends[index] - 1), LANES)
                    store(parts + LANES * index, after - before)
                    before = after
                codes = convert(thresholds, np.int64) + split_code(visit, missing_right, 0)
                best = offer_parts(
                    grower, node, best, weights, leaves_are_large_enough(grower, node, n_left), codes
                )
            missing_right += 1
        return best

    @inline
    def scan_histogram(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        present, n_present, parts = grower.classes.present, grower.classes.n_present, grower.left_sums
        is_dense, counts_rows = (
            grower.bins.slot[feature] < grower.bins.n_dense,
            grower.rules.min_leaf_rows > 1,
        )
        if (
            is_dense
            and not counts_rows
            and grower.bins.n_bins[feature] * n_present <= READING_COST * node.count
        ):
            cells, run, low, high, is_ranked = _fill_from_table(grower, node, feature)
        else:
            cells, run, low, high, is_ranked = _fill_from_node_bins(grower, node, feature)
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
                best = offer_parts(
                    grower, node, best, weights, valid, bins + split_code(visit, missing_right, 0)
                )
        return best

    @inline
    def scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        if node.count > TINY:
            return scan_histogram(grower, node, feature, visit, best)
        return scan_rows(grower, node, feature, visit, best)

    return scan
