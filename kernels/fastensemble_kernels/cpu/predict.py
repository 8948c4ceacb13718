"""Sending a batch of binned rows down packed trees: a sweep through each crown, and a walk below it."""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.packing import PackedTrees, is_all_crown, value_row_of
from fastensemble_kernels.cpu.sweep import SWEEP_ROWS, answer_rules, sweep
from fastensemble_kernels.cpu.walk import WALKERS, walk
from fastensemble_kernels.intrinsics import is_null, on_stack
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.structs import Struct
from fastensemble_kernels.vectors import copy_one, gather, load, store

LANES = 8


class Batch(Struct):
    n_rows: int
    stride: int  # of `bins` and `totals`; at least n_rows rounded up to SWEEP_ROWS
    bins: NDArray[np.uint8]  # (used features, stride)
    answers: NDArray[np.uint8]  # room for a set of rows for each rule of a run
    totals: NDArray[np.float64]  # (n_outputs, stride) if the width is 1, else (n_rows, n_outputs)
    leaves: NDArray[np.int32]  # (trees, n_rows); if not null, it gets the leaves and `totals` nothing
    in_bag: NDArray[np.uint8]  # (trees, bag_stride), a bit for each row; if not null, trees skip those rows
    bag_stride: int
    first_row: int  # in `in_bag`


@inline
def _walk_rows(
    trees: PackedTrees, tree: int, batch: Batch, first_row: int, count: int, reached: NDArray[np.int32]
) -> None:
    walkers, n_walkers = on_stack(WALKERS, np.int64), 0
    for row in range(count):
        walkers[n_walkers] = row
        n_walkers += not _is_in_bag(batch, tree, first_row + row)
    nodes = trees.nodes + trees.start[tree]
    walk(nodes, batch.bins + first_row, batch.stride, 1, n_walkers, walkers, reached)


@inline
def _is_in_bag(batch: Batch, tree: int, row: int) -> bool:
    if is_null(batch.in_bag):
        return False
    row += batch.first_row
    return batch.in_bag[tree * batch.bag_stride + (row >> 3)] >> (row & 7) & 1 == 1


@inner
def _record(
    trees: PackedTrees, tree: int, batch: Batch, first_row: int, count: int, reached: NDArray[np.int32]
) -> None:
    nodes, width, values = trees.nodes + trees.start[tree], trees.width, trees.values
    if not is_null(batch.leaves):
        leaves = batch.leaves + tree * batch.n_rows
        for row in range(count):
            leaves[first_row + row] = reached[row]
        return
    totals = batch.totals + (trees.output[tree] * batch.stride + first_row * width)
    for row in range(count):
        if not _is_in_bag(batch, tree, first_row + row):
            value_row, row_totals = value_row_of(nodes[reached[row]]), totals + width * row
            if value_row < trees.n_pure:
                row_totals[value_row] += 1
                continue
            leaf = values + width * value_row
            whole = width - width % LANES
            for at in range(0, whole, LANES):
                store(row_totals + at, load(row_totals + at, LANES) + load(leaf + at, LANES))
            for at in range(whole, width):
                row_totals[at] += leaf[at]


@inline
def _add_swept_values(
    trees: PackedTrees, tree: int, batch: Batch, first_row: int, count: int, names: NDArray[np.uint8]
) -> None:
    totals = batch.totals + (trees.output[tree] * batch.stride + first_row)
    values = trees.crowns.value + trees.crowns.start[tree]
    for row in range(0, count, LANES):
        store(totals + row, load(totals + row, LANES) + gather(values, names + row, LANES))


@kernel
def run_trees(trees: PackedTrees, first_tree: int, stop_tree: int, batch: Batch) -> None:
    """Each row gets the trees' values in their order, so its total does not depend on the batch."""
    adds_directly = trees.width == 1 and is_null(batch.leaves) and is_null(batch.in_bag)
    crowns, names, reached = trees.crowns, on_stack(SWEEP_ROWS, np.uint8), on_stack(SWEEP_ROWS, np.int32)
    while first_tree < stop_tree:
        # Small trees share a few rows while those are cached; a large tree stays cached for all the rows.
        walks, next_tree = not is_all_crown(trees, first_tree), first_tree + 1
        while next_tree < stop_tree and crowns.run[next_tree] == crowns.run[first_tree]:
            next_tree += 1
        for first_row in range(0, batch.n_rows, SWEEP_ROWS):
            count = min(SWEEP_ROWS, batch.n_rows - first_row)
            answer_rules(crowns, first_tree, next_tree, batch.bins + first_row, batch.stride, batch.answers)
            for tree in range(first_tree, next_tree):
                sweep(crowns, tree, batch.answers, names)
                if adds_directly and not walks:
                    _add_swept_values(trees, tree, batch, first_row, count, names)
                    continue
                crown_ends = crowns.node + crowns.start[tree]
                for row in range(count):
                    copy_one(reached + row, crown_ends + names[row])
                if walks:
                    _walk_rows(trees, tree, batch, first_row, count, reached)
                _record(trees, tree, batch, first_row, count, reached)
        first_tree = next_tree
