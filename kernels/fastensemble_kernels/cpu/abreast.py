"""Sending one row through many small trees, with a tree in each lane of a vector.

A rank is TREE_LANES trees of similar size. Its k-th step applies the k-th split of each of them, so nothing
is gathered and memory is read in order.
"""

from functools import cache

import numpy as np
from numba.core.registry import cpu_target
from numpy.typing import NDArray

from fastensemble_kernels.cpu.packing import SHIFT_BIT, Crowns, bin_row_of
from fastensemble_kernels.jit import inner, kernel
from fastensemble_kernels.structs import Struct
from fastensemble_kernels.vectors import full, load, permute, store, where

TREE_LANES = 128
TABLE_BINS = 16  # that one shuffle of bytes looks up
MAX_FEATURES = MISSING_RIGHT = 128  # the two share a byte
FEATURES, LIMITS, PARENTS, STEP_BYTES = range(0, 4 * TREE_LANES, TREE_LANES)


class Ranks(Struct):
    lane: NDArray[np.int32]  # by tree, counted through all the ranks
    start: NDArray[np.int64]  # by rank, and one more: its first step
    steps: NDArray[np.uint8]  # (steps, STEP_BYTES); a lane with no split left has feature 0 and limit 255


@cache
def shuffles_bytes() -> bool:
    """Whether kernels are compiled with an instruction for a table of bins, which the plainest x86 lacks."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return not triple.startswith("x86") or "+ssse3" in features


@kernel
def fill_ranks(crowns: Crowns, n_trees: int, ranks: Ranks) -> None:
    for tree in range(n_trees):
        lane, rules = ranks.lane[tree], crowns.rules + crowns.rule_start[crowns.run[tree]]
        step = ranks.steps + (ranks.start[lane // TREE_LANES] * STEP_BYTES + lane % TREE_LANES)
        for name in range(crowns.start[tree] + 1, crowns.start[tree + 1]):
            rule = rules[crowns.place[name]]
            step[FEATURES] = bin_row_of(rule) + MISSING_RIGHT * (rule >> SHIFT_BIT & 1)
            step[LIMITS], step[PARENTS] = rule, crowns.parent[name]
            step = step + STEP_BYTES


@inner
def march(ranks: Ranks, rank: int, bins: NDArray[np.uint8], n_features: int, out: NDArray[np.uint8]) -> None:
    """Fill `out` with the name of the row's leaf in each lane."""
    steps, names = ranks.steps + ranks.start[rank] * STEP_BYTES, full(TREE_LANES, 0, np.uint8)
    for at in range(ranks.start[rank + 1] - ranks.start[rank]):
        step = steps + at * STEP_BYTES
        flagged = load(step + FEATURES, TREE_LANES)
        features = flagged & MISSING_RIGHT - 1
        found = permute(load(bins, TABLE_BINS), features)
        for first in range(TABLE_BINS, n_features, TABLE_BINS):
            found = where(features >= first, permute(load(bins + first, TABLE_BINS), features - first), found)
        goes_right = where(flagged >= MISSING_RIGHT, found - 1, found) > load(step + LIMITS, TREE_LANES)
        names = where(goes_right & (names == load(step + PARENTS, TREE_LANES)), at + 1, names)
    store(out, names)
