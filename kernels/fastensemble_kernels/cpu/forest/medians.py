"""The absolute-error criterion, which sums cannot express.

A node's rows are ranked by each output. A Fenwick tree over the ranks gives the weighted median of any
subset, and the loads on either side of it, in logarithmic time.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.columns import count_rows, is_between, leaves_are_allowed, read_bins
from fastensemble_kernels.cpu.forest.search import Best, direction_at, offer_one
from fastensemble_kernels.cpu.forest.state import (
    LOAD,
    NO_CUT,
    NO_GAIN,
    VALUE,
    VISIT_SHIFT,
    WEIGHT,
    Grower,
    Node,
    cut_of,
    split_code,
)
from fastensemble_kernels.cpu.heap import pop, push
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import Vector, full, lane, load, store


@inner
def _add(tree: NDArray[np.float64], count: int, at: int, change: Vector) -> None:
    at += 1
    while at <= count:
        store(tree + LOAD * at, load(tree + LOAD * at, LOAD) + change)
        at += at & -at


@inner
def _deviation(
    tree: NDArray[np.float64], loads: NDArray[np.float64], count: int, whole: Vector
) -> tuple[float, float]:
    """Of the rows in `tree`, whose loads sum to `whole`: the weighted absolute error, and the median."""
    at, step, before = 0, 1, full(LOAD, 0, np.float64)
    while 2 * step <= count:
        step *= 2
    while step:
        is_inside = at + step <= count
        if is_inside and 2 * (lane(before, WEIGHT) + tree[LOAD * (at + step) + WEIGHT]) < lane(whole, WEIGHT):
            at += step
            before += load(tree + LOAD * at, LOAD)
        step //= 2
    excess, median = whole - before * 2, loads[LOAD * at + VALUE] / loads[LOAD * at + WEIGHT]
    return abs(lane(excess, VALUE) - lane(excess, WEIGHT) * median), median


@inner
def rank_rows(grower: Grower, node: Node) -> None:
    """With one output, the rows lie in the order of their targets already, rising or falling."""
    medians, n_outputs = grower.medians, grower.rules.n_outputs
    rows, count = grower.rows + node.start, node.count
    if n_outputs == 1:
        for at in range(count):
            medians.ranks[at] = at
        return
    for output in range(n_outputs):
        for at in range(count):
            entry = medians.entries[at]
            entry.gain, entry.key = grower.rules.target[rows[at] * n_outputs + output], rows[at]
            push(medians.queue, medians.entries, at)
        for rank in range(count):
            medians.ranks[output * count + pop(medians.queue, medians.entries)] = rank


@inline
def median_scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
    read_bins(grower, node, feature)
    return _scan_bins(grower, node, visit, NO_CUT, best)


@inline
def median_cut(grower: Grower, node: Node, code: int, best: Best) -> Best:
    missing_right, threshold = cut_of(code)
    node_bins, cut = grower.node_bins, split_code(0, missing_right, threshold)
    for at in range(node.count):  # two bins are left, so the drawn cut is the only candidate
        node_bins[at] = 1 if is_between(node_bins[at], missing_right, threshold) else 2
    return _scan_bins(grower, node, code >> VISIT_SHIFT, cut, best)


@inline
def _rank_loads(grower: Grower, node: Node, output: int) -> None:
    rows, loads = grower.rows + node.start, grower.loads + LOAD * node.start
    n_outputs = grower.rules.n_outputs
    for at in range(node.count):
        own = grower.medians.ranked_loads + LOAD * grower.medians.ranks[output * node.count + at]
        store(own, load(loads + LOAD * at, LOAD))
        if n_outputs > 1:
            own[VALUE] = math.floor(grower.outputs[rows[at] * n_outputs + output] * own[WEIGHT] + 0.5)


@inner
def _add_gains(grower: Grower, node: Node, output: int, first: int, drawn_cut: int) -> int:
    """Add one output's `gains`, for the left sides that start at `first` in `by_bin`.

    Fills `occupied` with their thresholds, and returns how many there are.
    """
    medians, count, node_bins, n_found = grower.medians, node.count, grower.node_bins, 0
    by_bin, ranks, loads = medians.by_bin, medians.ranks + output * count, medians.ranked_loads
    left_tree, right_tree = medians.partial_sums, medians.partial_sums + LOAD * (count + 1)
    left = right = full(LOAD, 0, np.float64)
    _rank_loads(grower, node, output)
    for at in range(2 * (count + 1)):
        store(left_tree + LOAD * at, left)
    for at in range(count):
        _add(right_tree, count, at, load(loads + LOAD * at, LOAD))
        right += load(loads + LOAD * at, LOAD)
    before = _deviation(right_tree, loads, count, right)[0]
    for index in range(first, count - 1):
        rank, bin_ = ranks[by_bin[index]], node_bins[by_bin[index]]
        moved = load(loads + LOAD * rank, LOAD)
        _add(left_tree, count, rank, moved)
        _add(right_tree, count, rank, 0 - moved)
        left, right = left + moved, right - moved
        ends_bin = bin_ != node_bins[by_bin[index + 1]]
        if ends_bin and leaves_are_allowed(grower, node, index + 1 - first, lane(left, WEIGHT)):
            left_error, left_median = _deviation(left_tree, loads, count, left)
            right_error, right_median = _deviation(right_tree, loads, count, right)
            threshold = grower.occupied[n_found] = bin_ if drawn_cut == NO_CUT else drawn_cut
            if (left_median - right_median) * direction_at(grower, threshold) <= 0:
                medians.gains[n_found] += before - (left_error + right_error)
            n_found += 1
    return n_found


@inner
def _scan_bins(grower: Grower, node: Node, visit: int, drawn_cut: int, best: Best) -> Best:
    count_rows(grower, node)
    node_bins, gains, n_missing = grower.node_bins, grower.medians.gains, grower.counts[MISSING_BIN]
    for at in range(node.count):
        grower.counts[node_bins[at]] -= 1
        grower.medians.by_bin[grower.counts[node_bins[at]]] = at
    for missing_right in range(1 + (n_missing > 0)):
        for output in range(grower.rules.n_outputs):
            n_found = _add_gains(grower, node, output, missing_right * n_missing, drawn_cut)
        for index in range(n_found):
            gain, gains[index], threshold = gains[index], 0.0, grower.occupied[index]
            if direction_at(grower, threshold) and gain <= 0:
                gain = NO_GAIN
            best = offer_one(best, gain, split_code(visit, missing_right, threshold))
    return best


@kernel
def write_medians(grower: Grower, node: Node, values: NDArray[np.float64]) -> None:
    """Halfway between two targets when exactly half of the weight lies on each side."""
    rows, loads, by_rank = grower.rows + node.start, grower.loads + LOAD * node.start, grower.medians.by_bin
    n_outputs = grower.rules.n_outputs
    rank_rows(grower, node)
    for output in range(n_outputs):
        for at in range(node.count):
            by_rank[grower.medians.ranks[output * node.count + at]] = at
        rank, weight, target = 0, loads[LOAD * by_rank[0] + WEIGHT], grower.rules.target + output
        while 2 * weight < node.weight:
            rank += 1
            weight += loads[LOAD * by_rank[rank] + WEIGHT]
        one, other = rows[by_rank[rank]], rows[by_rank[rank + (2 * weight == node.weight)]]
        values[output] = target[one * n_outputs] / 2 + target[other * n_outputs] / 2
