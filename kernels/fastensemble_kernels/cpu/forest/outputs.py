"""Criteria for several outputs, where a cell has a lane for each output."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.columns import (
    count_rows,
    is_between,
    leaves_are_allowed,
    read_bins,
    rows_on_left,
    take_seen_bins,
)
from fastensemble_kernels.cpu.forest.search import Best, Scan, direction_at, offer_one
from fastensemble_kernels.cpu.forest.state import LANES, LOAD, NO_GAIN, WEIGHT, Grower, Node, split_code
from fastensemble_kernels.cpu.forest.terms import OUTPUT_TERMS
from fastensemble_kernels.cpu.gains import imbalance
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import Vector, arange, convert, floor, full, load, store, total, where

OutputGain = Callable[[Grower, Node, NDArray[np.float64], float, int], float]


@inline
def weighted_outputs(outputs: NDArray[np.float32], weight: float) -> Vector:
    """LANES whole numbers. Those past a row's last output belong to later rows."""
    return floor(convert(load(outputs, LANES), np.float64) * weight + 0.5)


@inner
def sum_outputs(grower: Grower, node: Node, low: int, high: int, sums: NDArray[np.float64]) -> None:
    """Over the rows whose entry in `node_bins` lies in [low, high]."""
    rows, loads, node_bins = grower.rows + node.start, grower.loads + LOAD * node.start, grower.node_bins
    n_outputs, count = grower.rules.n_outputs, node.count
    for first in range(0, n_outputs, LANES):
        outputs, own = grower.outputs + first, full(LANES, 0, np.float64)
        for at in range(count):
            weight = loads[LOAD * at + WEIGHT] * is_between(node_bins[at], low, high)
            own += weighted_outputs(outputs + rows[at] * n_outputs, weight)
        store(sums + first, own)


@inline
def total_outputs(grower: Grower, node: Node) -> None:
    sum_outputs(grower, node, 0, 255, grower.totals)


def output_gain(criterion: str) -> OutputGain:
    term_of, finish = OUTPUT_TERMS[criterion]
    needs_positive_sums = criterion == "poisson"

    @inline
    def gain_of(
        grower: Grower, node: Node, left: NDArray[np.float64], left_weight: float, direction: int
    ) -> float:
        """An output that moves against `direction` gains nothing, since it will be flattened."""
        right_weight, terms = node.weight - left_weight, full(LANES, 0, np.float64)
        for first in range(0, grower.rules.n_outputs, LANES):
            part, whole = load(left + first, LANES), load(grower.totals + first, LANES)
            term = term_of(part, left_weight, whole - part, right_weight)
            if direction:
                falls_by = imbalance(part, left_weight, whole - part, right_weight)
                term = where(falls_by * direction < 0, term, 0)
            if needs_positive_sums:  # a leaf that predicts 0 would have an infinite deviance on other counts
                term = where((whole == 0) | ((part > 0) & (part < whole)), term, NO_GAIN)
            terms += where(arange(LANES, np.int64) < grower.rules.n_outputs - first, term, 0)
        gain = finish(total(terms), left_weight, right_weight)
        return NO_GAIN if direction and gain <= 0 else gain

    return gain_of


def output_scan(gain_of: OutputGain) -> Scan:
    @inline
    def scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        """A bin's weight has its own cell, in `bin_weights`."""
        read_bins(grower, node, feature)
        rows, loads, node_bins = grower.rows + node.start, grower.loads + LOAD * node.start, grower.node_bins
        cells, weights, seen, left = grower.cells, grower.bin_weights, grower.seen, grower.left_sums
        outputs, n_outputs, occupied = grower.outputs, grower.rules.n_outputs, grower.occupied
        lanes = n_outputs + -n_outputs % LANES
        for at in range(node.count):
            bin_, weight, own = node_bins[at], loads[LOAD * at + WEIGHT], outputs + rows[at] * n_outputs
            weights[bin_] += weight
            seen[bin_], cell = 1, cells + bin_ * lanes
            for first in range(0, lanes, LANES):
                store(cell + first, load(cell + first, LANES) + weighted_outputs(own + first, weight))
        n_occupied, counts_rows = take_seen_bins(grower, feature), grower.rules.min_leaf_rows > 1
        if counts_rows:
            count_rows(grower, node)
        for missing_right in range(1 + (occupied[0] == MISSING_BIN)):
            left_weight = 0.0
            for index in range(missing_right, n_occupied - 1):
                bin_ = occupied[index]
                left_weight += weights[bin_]
                for first in range(0, lanes, LANES):
                    sums = load(cells + (bin_ * lanes + first), LANES)
                    store(left + first, sums if index == missing_right else sums + load(left + first, LANES))
                n_left = rows_on_left(grower, bin_, missing_right) if counts_rows else 1
                if leaves_are_allowed(grower, node, n_left, left_weight):
                    gain = gain_of(grower, node, left, left_weight, direction_at(grower, bin_))
                    best = offer_one(best, gain, split_code(visit, missing_right, bin_))
        for index in range(n_occupied):
            weights[occupied[index]] = 0
            for first in range(0, lanes, LANES):
                store(cells + (occupied[index] * lanes + first), full(LANES, 0, np.float64))
        return best

    return scan


@kernel
def write_means(grower: Grower, node: Node, values: NDArray[np.float64]) -> None:
    """From the targets themselves, which have more digits than `outputs`."""
    rows, loads = grower.rows + node.start, grower.loads + LOAD * node.start
    target, n_outputs = grower.rules.target, grower.rules.n_outputs
    for output in range(n_outputs):
        centre, unit, value_sum = grower.output_centres[output], grower.output_units[output], 0.0
        for at in range(node.count):
            offset = target[rows[at] * n_outputs + output] - centre
            value_sum += math.floor(offset / unit * loads[LOAD * at + WEIGHT] + 0.5)
        values[output] = centre + value_sum / node.weight * unit
