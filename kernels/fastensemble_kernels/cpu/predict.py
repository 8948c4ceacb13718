"""Sending binned rows down fitted trees.

A tree's crown, its busiest splits, is swept: each split is applied to SWEEP_ROWS rows at once, with byte-wide
compares. A small tree is all crown. Below the crown, rows walk: many take one step each, so that their loads
overlap.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.intrinsics import choose, is_null, on_stack
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.layout import LEAF, MAX_BINS, NodeArrays
from fastensemble_kernels.structs import Struct
from fastensemble_kernels.vectors import Vector, bits, convert, copy_one, full, gather, load, store, where

SWEEP_ROWS = 256
MAX_SWEPT_LEAVES = 256
LEAST_SWEPT_SHARE = 1 / 256  # of the rows that reach a split in the crown of a large tree
WALKERS = 512
STEPS_AT_ONCE = 4
GROUP = 32
LANES, STEP_LANES = 8, 16
# A packed node is [child 32 | row of the bins 23 | missing_right 1 | threshold - missing_right 8]. A leaf
# holds the complement of its row of values in place of the child, so it is negative.
MAX_USED_FEATURES = 1 << 23
SHIFT_BIT, FEATURE_SHIFT, CHILD_SHIFT = 8, 9, 32
ROOT_SHIFT = 32


class PackedTrees(Struct):
    width: int  # of a leaf's values
    n_outputs: int
    n_pure: int  # the first rows of the values, which give 1 to one output each and 0 to the others
    start: NDArray[np.int64]  # by tree, and one more
    output: NDArray[np.int32]  # by tree: the first output that it adds to
    nodes: NDArray[np.int64]
    values: NDArray[np.float64]
    # A crown names its leaves by bytes. A left child keeps its parent's name, and the right child of the
    # k-th split is called k + 1.
    sweep_start: NDArray[np.int64]  # by tree, and one more
    sweep_splits: NDArray[np.int64]  # packed nodes, with the parent's name in place of the child
    sweep_leaves: NDArray[np.int32]  # by name: the leaf's node
    sweep_values: NDArray[np.float64]  # by name, if the width is 1


class Batch(Struct):
    n_rows: int
    stride: int  # of `bins` and `totals`; at least n_rows rounded up to SWEEP_ROWS
    bins: NDArray[np.uint8]  # (used features, stride)
    totals: NDArray[np.float64]  # (n_outputs, stride) if the width is 1, else (n_rows, n_outputs)
    leaves: NDArray[np.int32]  # (trees, n_rows); if not null, it gets the leaves and `totals` nothing
    in_bag: NDArray[np.uint8]  # (trees, bag_stride), a bit for each row; if not null, trees skip those rows
    bag_stride: int
    first_row: int  # in `in_bag`


@inner
def _pack_crown(packed: PackedTrees, tree: int, cover: NDArray[np.float32], least_cover: float) -> bool:
    """List the splits with at least this cover. False if there are too many."""
    nodes, first = packed.nodes + packed.start[tree], packed.sweep_start[tree]
    holder, name, n_names = packed.sweep_leaves + first, 0, 1
    holder[0] = 0
    while name < n_names:
        word = nodes[holder[name]]
        if word < 0 or cover[holder[name]] < least_cover:
            packed.sweep_values[first + name] = packed.values[packed.width * max(~(word >> CHILD_SHIFT), 0)]
            name += 1
        elif n_names == MAX_SWEPT_LEAVES:
            break
        else:
            packed.sweep_splits[first + n_names] = name << CHILD_SHIFT | word & (1 << CHILD_SHIFT) - 1
            holder[name], holder[n_names] = word >> CHILD_SHIFT, (word >> CHILD_SHIFT) + 1
            n_names += 1
    packed.sweep_start[tree + 1] = first + n_names
    return name == n_names


@kernel
def pack_trees(
    source: NodeArrays,
    n_trees: int,
    bin_row: NDArray[np.int32],
    packed: PackedTrees,
    tested: NDArray[np.uint8],
) -> None:
    """`bin_row` gives each feature's row in a batch's bins. Marks each row's thresholds in `tested`."""
    for tree in range(n_trees):
        root, size = packed.start[tree], packed.start[tree + 1] - packed.start[tree]
        for node in range(root, root + size):
            is_leaf, shift = source.feature[node] == LEAF, source.missing_right[node]
            rule = bin_row[max(source.feature[node], 0)] << FEATURE_SHIFT | shift << SHIFT_BIT
            split = source.child[node] << CHILD_SHIFT | rule | source.threshold[node] - shift
            tested[choose(is_leaf, 0, bin_row_of(rule) * MAX_BINS + source.threshold[node])] = 1
            packed.nodes[node] = choose(is_leaf, ~source.child[node] << CHILD_SHIFT, split)
        cover, share = source.cover + root, LEAST_SWEPT_SHARE
        is_small = size < 2 * MAX_SWEPT_LEAVES
        # A crown that was cut short is still a sound one, only not the busiest.
        while not _pack_crown(packed, tree, cover, -np.inf if is_small else cover[0] * share) and share < 1:
            share *= 1.125


@inline
def bin_row_of(word: int) -> int:
    return word >> FEATURE_SHIFT & MAX_USED_FEATURES - 1


@inline
def next_node(node: int, word: int, bin_: int) -> int:
    """A leaf stays where it is. Subtracting 1 wraps the missing bin round to 255, beyond every threshold."""
    goes_right = (bin_ - (word >> SHIFT_BIT & 1)) & 255 > word & 255
    return choose(word < 0, node, (word >> CHILD_SHIFT) + goes_right)


@inline
def _sweep(trees: PackedTrees, tree: int, batch: Batch, first_row: int) -> Vector:
    """The names of the leaves of SWEEP_ROWS rows."""
    splits, bins, stride = trees.sweep_splits + trees.sweep_start[tree], batch.bins + first_row, batch.stride
    names = full(SWEEP_ROWS, 0, np.uint8)
    for name in range(1, trees.sweep_start[tree + 1] - trees.sweep_start[tree]):
        word = splits[name]
        goes_right = load(bins + bin_row_of(word) * stride, SWEEP_ROWS) - (word >> SHIFT_BIT & 1) > word
        names = where(goes_right & (names == word >> CHILD_SHIFT), name, names)
    return names


@inline
def _step(
    nodes: NDArray[np.int64],
    bins: NDArray[np.uint8],
    stride: int,
    row_step: int,
    count: int,
    walkers: NDArray[np.int64],
    places: NDArray[np.int32],
    words: NDArray[np.int64],
) -> None:
    """`next_node` for each walker. Loads have loops of their own, and the rest is in vectors."""
    cells, found = on_stack(WALKERS, np.uint32), on_stack(WALKERS, np.uint8)
    for at in range(count):
        copy_one(words + at, nodes + places[at])
    for at in range(0, count, STEP_LANES):
        rows = convert(load(walkers + at, STEP_LANES), np.uint32) * row_step
        store(cells + at, (convert(load(words + at, STEP_LANES), np.uint32) >> FEATURE_SHIFT) * stride + rows)
    for at in range(count):
        copy_one(found + at, bins + cells[at])
    for at in range(0, count, STEP_LANES):
        word, bin_ = load(words + at, STEP_LANES), convert(load(found + at, STEP_LANES), np.int32)
        rule, child = convert(word, np.int32), convert(word >> CHILD_SHIFT, np.int32)
        left = child + convert(load(walkers + at, STEP_LANES) >> ROOT_SHIFT, np.int32)
        goes_right = (bin_ - (rule >> SHIFT_BIT & 1)) & 255 > rule & 255
        store(places + at, where(child < 0, load(places + at, STEP_LANES), where(goes_right, left + 1, left)))


@inner
def walk(
    nodes: NDArray[np.int64],
    bins: NDArray[np.uint8],
    stride: int,
    row_step: int,
    count: int,
    walkers: NDArray[np.int64],
    reached: NDArray[np.int32],
) -> None:
    """Move each walker from its node in `reached` to its leaf. Overwrites `walkers`.

    A walker is [its tree's root in `nodes` 32 | its place in `reached` 32], and that place times `row_step`
    is its row. Those that have arrived are weeded out only every few steps, in a loop of their own: a store
    whose address waits for a node would hold up the loads that follow.
    """
    places, words = on_stack(WALKERS, np.int32), on_stack(WALKERS, np.int64)
    for at in range(count):
        copy_one(places + at, reached + np.uint32(walkers[at]))
    while count:
        for _ in range(STEPS_AT_ONCE):
            _step(nodes, bins, stride, row_step, count, walkers, places, words)
        for at in range(count):
            copy_one(reached + np.uint32(walkers[at]), places + at)
        n_left = 0
        for first in range(0, count, GROUP):
            goes_on = bits(load(words + first, GROUP) >= 0) & (1 << min(count - first, GROUP)) - 1
            for at in range(GROUP):
                walkers[n_left], places[n_left] = walkers[first + at], places[first + at]
                n_left += goes_on >> at & 1
        count = n_left


@inline
def _walk_rows(
    trees: PackedTrees, tree: int, batch: Batch, first_row: int, count: int, reached: NDArray[np.int32]
) -> None:
    walkers, n_walkers = on_stack(WALKERS, np.int64), 0
    for row in range(count):
        walkers[n_walkers] = row
        n_walkers += not _is_in_bag(batch, tree, first_row + row)
    walk(
        trees.nodes + trees.start[tree], batch.bins + first_row, batch.stride, 1, n_walkers, walkers, reached
    )


@inline
def _is_in_bag(batch: Batch, tree: int, row: int) -> bool:
    row += batch.first_row
    return (
        not is_null(batch.in_bag) and batch.in_bag[tree * batch.bag_stride + (row >> 3)] >> (row & 7) & 1 == 1
    )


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
            value_row, row_totals = ~(nodes[reached[row]] >> CHILD_SHIFT), totals + width * row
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
def _is_all_crown(trees: PackedTrees, tree: int) -> bool:
    return trees.start[tree + 1] - trees.start[tree] < 2 * MAX_SWEPT_LEAVES


@inline
def _add_swept_values(
    trees: PackedTrees, tree: int, batch: Batch, first_row: int, count: int, names: NDArray[np.uint8]
) -> None:
    totals = batch.totals + (trees.output[tree] * batch.stride + first_row)
    values = trees.sweep_values + trees.sweep_start[tree]
    for row in range(0, count, LANES):
        store(totals + row, load(totals + row, LANES) + gather(values, names + row, LANES))


@kernel
def run_trees(trees: PackedTrees, first_tree: int, stop_tree: int, batch: Batch) -> None:
    """Each row gets the trees' values in their order, so its total does not depend on the batch."""
    adds_directly = trees.width == 1 and is_null(batch.leaves) and is_null(batch.in_bag)
    names, reached = on_stack(WALKERS, np.uint8), on_stack(WALKERS, np.int32)
    while first_tree < stop_tree:
        # Small trees share a few rows while those are cached; a large tree stays cached for all the rows.
        walks, next_tree = not _is_all_crown(trees, first_tree), first_tree + 1
        while not walks and next_tree < stop_tree and _is_all_crown(trees, next_tree):
            next_tree += 1
        step = WALKERS if walks else SWEEP_ROWS
        for first_row in range(0, batch.n_rows, step):
            count = min(step, batch.n_rows - first_row)
            for tree in range(first_tree, next_tree):
                for row in range(0, count, SWEEP_ROWS):
                    store(names + row, _sweep(trees, tree, batch, first_row + row))
                if adds_directly and not walks:
                    _add_swept_values(trees, tree, batch, first_row, count, names)
                    continue
                crown_ends = trees.sweep_leaves + trees.sweep_start[tree]
                for row in range(count):
                    copy_one(reached + row, crown_ends + names[row])
                if walks:
                    _walk_rows(trees, tree, batch, first_row, count, reached)
                _record(trees, tree, batch, first_row, count, reached)
        first_tree = next_tree
