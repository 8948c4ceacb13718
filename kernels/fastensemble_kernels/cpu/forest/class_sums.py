"""A node's weights by class, and by class and bin, when there are more than two classes."""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.columns import (
    bin_range,
    count_rows,
    dense_column,
    read_bins,
    take_seen_bins,
)
from fastensemble_kernels.cpu.forest.state import LANES, LOAD, MIXED, VALUE, WEIGHT, Grower, Node, as_integers
from fastensemble_kernels.cpu.forest.tiny import TINY, list_offsets_by_class
from fastensemble_kernels.intrinsics import trailing_zeros
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import Vector, bits, full, load, reinterpret, store, total

# The first class's cell of the lowest bin, the cells from one class to the next, the lowest and the highest
# bin, and whether ranks stand for the bins. The lowest is the missing bin only if a row is missing.
Histogram = tuple[NDArray[np.int64], int, int, int, bool]
READING_COST, RANKING_COST = 4, 8  # for a row, in cells that are scanned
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
        list_offsets_by_class(grower, node)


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
    source, step = dense_column(grower, node, grower.bins.slot[feature])
    run = _run_length(high)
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
    node_bins, count = grower.node_bins, node.count
    low, high, has_missing = bin_range(grower, node)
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


@inline
def fill_histogram(grower: Grower, node: Node, feature: int) -> Histogram:
    """Also fills `counts`, if leaves need more than one row."""
    is_dense = grower.bins.slot[feature] < grower.bins.n_dense
    has_few_cells = grower.bins.n_bins[feature] * grower.classes.n_present <= READING_COST * node.count
    if is_dense and has_few_cells and grower.rules.min_leaf_rows <= 1:
        return _fill_from_table(grower, node, feature)
    return _fill_from_node_bins(grower, node, feature)
