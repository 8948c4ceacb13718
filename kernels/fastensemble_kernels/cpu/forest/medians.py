"""The absolute-error criterion, which sums cannot express.

A node's rows lie in the order of their targets, rising or falling. A Fenwick tree over their positions gives
the weighted median of any subset, and the loads on either side of it, in logarithmic time.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.columns import (
    count_rows,
    leaves_are_heavy_enough,
    leaves_are_large_enough,
    read_bins,
)
from fastensemble_kernels.cpu.forest.random_cuts import draw_cut
from fastensemble_kernels.cpu.forest.search import Best, no_split, offer_one
from fastensemble_kernels.cpu.forest.state import (
    LOAD,
    MISSING_SHIFT,
    NO_CUT,
    VALUE,
    WEIGHT,
    Grower,
    Node,
    split_code,
)
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import Vector, full, lane, load, store


@inner
def _add(tree: NDArray[np.float64], count: int, at: int, change: Vector) -> None:
    at += 1
    while at <= count:
        store(tree + LOAD * at, load(tree + LOAD * at, LOAD) + change)
        at += at & -at


@inner
def _deviation(tree: NDArray[np.float64], loads: NDArray[np.float64], count: int, whole: Vector) -> float:
    """The weighted absolute error around the median of the rows in `tree`, whose loads sum to `whole`."""
    at, step, before = 0, 1, full(LOAD, 0, np.float64)
    while 2 * step <= count:
        step *= 2
    while step:
        if at + step <= count and 2 * (lane(before, WEIGHT) + tree[LOAD * (at + step) + WEIGHT]) < lane(
            whole, WEIGHT
        ):
            at += step
            before += load(tree + LOAD * at, LOAD)
        step //= 2
    excess = whole - before * 2
    return abs(
        lane(excess, VALUE) - lane(excess, WEIGHT) * (loads[LOAD * at + VALUE] / loads[LOAD * at + WEIGHT])
    )


@inline
def median_scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
    read_bins(grower, node, feature)
    return _scan_bins(grower, node, visit, best)


@inline
def random_median_scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
    read_bins(grower, node, feature)
    cut = draw_cut(grower, node, feature)
    if cut == NO_CUT:
        return best
    shift, node_bins = cut >> MISSING_SHIFT, grower.node_bins
    for at in range(node.count):  # two bins are left, so the drawn cut is the only candidate
        node_bins[at] = 1 + ((node_bins[at] - shift) & 255 > (cut - shift) & 255)
    gains = _scan_bins(grower, node, visit, no_split())[0]
    return offer_one(best, lane(gains, 0), split_code(visit, 0, cut))


@inner
def _scan_bins(grower: Grower, node: Node, visit: int, best: Best) -> Best:
    count_rows(grower, node)
    count = node.count
    node_bins = grower.node_bins
    by_bin = grower.by_bin
    loads = grower.loads + LOAD * node.start
    n_missing = grower.counts[MISSING_BIN]
    for at in range(count):
        grower.counts[node_bins[at]] -= 1
        by_bin[grower.counts[node_bins[at]]] = at
    left_tree, right_tree = grower.partial_sums, grower.partial_sums + LOAD * (count + 1)
    for missing_right in range(1 + (n_missing > 0)):
        left = right = full(LOAD, 0, np.float64)
        for at in range(2 * (count + 1)):
            store(left_tree + LOAD * at, left)
        for at in range(count):
            _add(right_tree, count, at, load(loads + LOAD * at, LOAD))
            right += load(loads + LOAD * at, LOAD)
        before, first = _deviation(right_tree, loads, count, right), missing_right * n_missing
        for index in range(first, count - 1):
            at, moved = by_bin[index], load(loads + LOAD * by_bin[index], LOAD)
            _add(left_tree, count, at, moved)
            _add(right_tree, count, at, 0 - moved)
            left, right = left + moved, right - moved
            if (
                node_bins[at] != node_bins[by_bin[index + 1]]
                and leaves_are_large_enough(grower, node, index + 1 - first)
                and leaves_are_heavy_enough(grower, node, lane(left, WEIGHT))
            ):
                after = _deviation(left_tree, loads, count, left) + _deviation(
                    right_tree, loads, count, right
                )
                best = offer_one(best, before - after, split_code(visit, missing_right, node_bins[at]))
    return best


@inner
def median_of(grower: Grower, node: Node) -> float:
    """Halfway between two targets when exactly half of the weight lies on each side."""
    rows, loads, target = grower.rows + node.start, grower.loads + LOAD * node.start, grower.rules.target
    at, weight = 0, loads[WEIGHT]
    while 2 * weight < node.weight:
        at += 1
        weight += loads[LOAD * at + WEIGHT]
    return target[rows[at]] / 2 + target[rows[at + (2 * weight == node.weight)]] / 2
