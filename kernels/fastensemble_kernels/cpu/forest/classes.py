"""Criteria for more than two classes, where a cell has a lane for each class."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.columns import (
    count_rows,
    leaves_are_heavy_enough,
    leaves_are_large_enough,
    read_bins,
    rows_on_left,
    take_seen_bins,
)
from fastensemble_kernels.cpu.forest.search import Best, Scan, offer_one
from fastensemble_kernels.cpu.forest.state import LANES, LOAD, VALUE, WEIGHT, Grower, Node, split_code
from fastensemble_kernels.cpu.gains import imbalance, poisson_gain
from fastensemble_kernels.jit import inline
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import bits, full, load, store, total

ClassGain = Callable[[Grower, Node, NDArray[np.float64], float], float]


@inline
def list_class_groups(grower: Grower, node: Node) -> None:
    """Deep nodes hold few classes. The vectors of lanes that hold none add nothing, and are skipped."""
    grower.n_class_groups = 0
    for first in range(0, grower.rules.class_lanes, LANES):
        grower.class_groups[grower.n_class_groups] = first
        grower.n_class_groups += bits(load(grower.class_totals + first, LANES) > 0) != 0


@inline
def _gini_gain(grower: Grower, node: Node, left: NDArray[np.float64], left_weight: float) -> float:
    right_weight, squares = node.weight - left_weight, full(LANES, 0, np.float64)
    for group in range(grower.n_class_groups):
        first = grower.class_groups[group]
        part = load(left + first, LANES)
        cross = imbalance(part, left_weight, load(grower.class_totals + first, LANES) - part, right_weight)
        squares += cross * cross
    return total(squares) / (left_weight * right_weight * node.weight)


@inline
def _entropy_gain(grower: Grower, node: Node, left: NDArray[np.float64], left_weight: float) -> float:
    gains = full(LANES, 0, np.float64)
    for group in range(grower.n_class_groups):
        first = grower.class_groups[group]
        part = load(left + first, LANES)
        gains += poisson_gain(
            part, left_weight, load(grower.class_totals + first, LANES) - part, node.weight - left_weight
        )
    return total(gains)


GAINS = {"gini": _gini_gain, "entropy": _entropy_gain}


def class_scan(gain_of: ClassGain) -> Scan:
    @inline
    def scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        read_bins(grower, node, feature)
        lanes, loads, node_bins = grower.rules.class_lanes, grower.loads + LOAD * node.start, grower.node_bins
        cells, seen, left, occupied = grower.cells, grower.seen, grower.left_sums, grower.occupied
        groups, n_groups = grower.class_groups, grower.n_class_groups
        for at in range(node.count):
            cells[node_bins[at] * lanes + int(loads[LOAD * at + VALUE])] += loads[LOAD * at + WEIGHT]
            seen[node_bins[at]] = 1
        n_occupied, counts_rows = take_seen_bins(grower, feature), grower.rules.min_leaf_rows > 1
        if counts_rows:
            count_rows(grower, node)
        for missing_right in range(1 + (occupied[0] == MISSING_BIN)):
            weights = full(LANES, 0, np.float64)
            for index in range(missing_right, n_occupied - 1):
                cell = cells + occupied[index] * lanes
                for group in range(n_groups):
                    first = groups[group]
                    sums = load(cell + first, LANES)
                    weights += sums
                    store(left + first, sums if index == missing_right else sums + load(left + first, LANES))
                n_left = rows_on_left(grower, occupied[index], missing_right) if counts_rows else 1
                if leaves_are_large_enough(grower, node, n_left) and leaves_are_heavy_enough(
                    grower, node, total(weights)
                ):
                    gain = gain_of(grower, node, left, total(weights))
                    best = offer_one(best, gain, split_code(visit, missing_right, occupied[index]))
        for index in range(n_occupied):
            for group in range(n_groups):
                store(cells + (occupied[index] * lanes + groups[group]), full(LANES, 0, np.float64))
        return best

    return scan
