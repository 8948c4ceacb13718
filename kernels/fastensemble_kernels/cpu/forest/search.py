"""The search for a node's split: which features it visits, and which candidate wins.

A scan is `scan(grower, node, feature, visit, best) -> best`, where `best` pairs a vector of gains with one of
codes. Lanes are compared with each other only once, at the end.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastensemble_kernels.cpu.forest.columns import note_positions
from fastensemble_kernels.cpu.forest.state import LANES, NO_GAIN, VISIT_SHIFT, Grower, Node, cut_of
from fastensemble_kernels.cpu.hashing import below, mix
from fastensemble_kernels.intrinsics import atomic_load
from fastensemble_kernels.jit import Kernel, inline, kernel
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.vectors import Vector, bits, full, largest, smallest, where

Best = tuple[Vector, Vector]
Scan = Callable[[Grower, Node, int, int, Best], Best]
NO_CODE = 1 << 62
SPARE_DRAWS = 64
FIRST_DRAW = 2  # a node's key gives its children's keys with 0 and 1, and its columns from here on


@inline
def no_split() -> Best:
    return full(LANES, NO_GAIN, np.float64), full(LANES, NO_CODE, np.int64)


@inline
def offer(best: Best, gains: Vector, codes: Vector) -> Best:
    wins = (gains > best[0]) | ((gains == best[0]) & (codes < best[1]))
    return where(wins, gains, best[0]), where(wins, codes, best[1])


@inline
def offer_one(best: Best, gain: float, code: int) -> Best:
    return offer(best, full(LANES, gain, np.float64), full(LANES, code, np.int64))


@inline
def direction_at(grower: Grower, threshold: int) -> int:
    """Missing values lie neither above nor below the others, so setting them apart is always allowed."""
    return 0 if threshold == MISSING_BIN else grower.direction


@inline
def no_preparation(grower: Grower, node: Node) -> None:
    pass


def split_finder(scan: Scan, prepare: Any = no_preparation) -> Kernel:
    @kernel
    def find_split(grower: Grower, node: Node) -> None:
        """Visit columns in a random order, until `max_features` of them can split the node.

        In a wide, sparse table that would take nearly all the columns, so after `patience` one will do.
        """
        bins, order, swapped, key = grower.bins, grower.column_order, grower.swapped, node.key
        note_positions(grower, node)
        prepare(grower, node)
        best = no_split()
        enough = 1 if node.count == 2 else grower.rules.max_features  # every split of two rows gains the same
        patience = 2 * enough + SPARE_DRAWS
        n_drawn = n_visits = n_useful = 0
        while n_drawn < grower.n_columns and n_useful < (enough if n_drawn < patience else 1):
            if atomic_load(grower.rules.stop):
                break
            pick = n_drawn + below(mix(key, FIRST_DRAW + n_drawn), grower.n_columns - n_drawn)
            swapped[n_drawn] = pick
            column, order[pick] = grower.columns[order[pick]], order[n_drawn]
            n_drawn, own, grower.direction = n_drawn + 1, no_split(), grower.rules.direction[column]
            for feature in range(bins.column_start[column], bins.column_start[column + 1]):
                grower.visited[n_visits] = feature
                own = scan(grower, node, feature, n_visits, own)
                n_visits += 1
            n_useful += bits(own[0] > NO_GAIN) != 0
            best = offer(best, own[0], own[1])
        for draw in range(n_drawn):
            order[swapped[draw]] = swapped[draw]

        node.gain = largest(best[0])
        if node.gain > NO_GAIN:
            code = smallest(where(best[0] == node.gain, best[1], NO_CODE))
            node.feature = grower.visited[code >> VISIT_SHIFT]
            node.missing_right, node.threshold = cut_of(code)

    return find_split
