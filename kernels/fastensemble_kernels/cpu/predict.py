"""Sending binned rows down fitted trees.

Small trees are swept: each split is applied to SWEEP_ROWS rows at once, with byte-wide compares. Large trees
are walked: many rows take one step each, so that their loads overlap.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.intrinsics import choose, is_null, on_stack, prefetch
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.layout import LEAF, MAX_BINS, NodeArrays
from fastensemble_kernels.structs import Struct
from fastensemble_kernels.vectors import Vector, bits, full, gather, load, store, where

SWEEP_ROWS = 256
MAX_SWEPT_LEAVES = 256
MIN_SWEPT_ROWS = 24
WALK_ROWS = 512
STEPS_AT_ONCE = 4
GROUP = 32
LANES = 8
# A packed node is [child 32 | row of the bins 23 | missing_right 1 | threshold - missing_right 8]. A leaf
# holds the complement of its row of values in place of the child, so it is negative.
MAX_USED_FEATURES = 1 << 23
SHIFT_BIT, FEATURE_SHIFT, CHILD_SHIFT = 8, 9, 32


class PackedTrees(Struct):
    width: int  # of a leaf's values
    n_outputs: int
    n_pure: int  # the first rows of the values, which give 1 to one output each and 0 to the others
    start: NDArray[np.int64]  # by tree, and one more
    output: NDArray[np.int32]  # by tree: the first output that it adds to
    nodes: NDArray[np.int64]
    values: NDArray[np.float64]
    # A swept tree names its leaves by bytes. A left child keeps its parent's name, and the right child of the
    # k-th split is called k + 1.
    sweep_start: NDArray[np.int64]  # by tree, and one more; a tree that is too large takes no room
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
        first = packed.sweep_start[tree]
        if packed.sweep_start[tree + 1] == first:
            continue
        holder, n_names = packed.sweep_leaves + first, 1
        holder[0] = 0
        for name in range(size // 2 + 1):
            while packed.nodes[root + holder[name]] >= 0:
                word = packed.nodes[root + holder[name]]
                packed.sweep_splits[first + n_names] = name << CHILD_SHIFT | word & (1 << CHILD_SHIFT) - 1
                holder[name], holder[n_names] = word >> CHILD_SHIFT, (word >> CHILD_SHIFT) + 1
                n_names += 1
            packed.sweep_values[first + name] = packed.values[
                packed.width * source.child[root + holder[name]]
            ]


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
def _walk(
    trees: PackedTrees, tree: int, batch: Batch, first_row: int, count: int, reached: NDArray[np.int32]
) -> None:
    """Fill `reached` with the leaves of `count` rows.

    Rows that have arrived are weeded out only every few steps, in a loop of their own: a store whose address
    waits for a node would hold up the loads of the rows that follow.
    """
    nodes, bins, stride = trees.nodes + trees.start[tree], batch.bins + first_row, batch.stride
    rows, places, n_walking = on_stack(WALK_ROWS, np.int32), on_stack(WALK_ROWS, np.int32), 0
    words = on_stack(WALK_ROWS, np.int64)
    for row in range(count):
        rows[n_walking] = row
        n_walking += not _is_in_bag(batch, tree, first_row + row)
    for at in range(n_walking):
        places[at] = 0
    n_steps = 2 * STEPS_AT_ONCE
    while n_walking:
        for _ in range(n_steps):
            for at in range(n_walking):
                word = words[at] = nodes[places[at]]
                place = places[at] = next_node(places[at], word, bins[bin_row_of(word) * stride + rows[at]])
                prefetch(nodes + place)
        for at in range(n_walking):
            reached[rows[at]] = places[at]
        n_left, n_steps = 0, STEPS_AT_ONCE
        for first in range(0, n_walking, GROUP):
            goes_on = bits(load(words + first, GROUP) >= 0) & (1 << min(n_walking - first, GROUP)) - 1
            for at in range(GROUP):
                rows[n_left], places[n_left] = rows[first + at], places[first + at]
                n_left += goes_on >> at & 1
        n_walking = n_left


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
def _is_swept(trees: PackedTrees, tree: int, batch: Batch) -> bool:
    return trees.sweep_start[tree + 1] > trees.sweep_start[tree] and batch.n_rows >= MIN_SWEPT_ROWS


@kernel
def run_trees(trees: PackedTrees, first_tree: int, stop_tree: int, batch: Batch) -> None:
    """Each row gets the trees' values in their order, so its total does not depend on the batch."""
    adds_directly = trees.width == 1 and is_null(batch.leaves) and is_null(batch.in_bag)
    names, reached = on_stack(SWEEP_ROWS, np.uint8), on_stack(WALK_ROWS, np.int32)
    while first_tree < stop_tree:
        # Swept trees share a few rows while those are cached; a walked tree stays cached for all the rows.
        sweeps, next_tree = _is_swept(trees, first_tree, batch), first_tree + 1
        while sweeps and next_tree < stop_tree and _is_swept(trees, next_tree, batch):
            next_tree += 1
        step = SWEEP_ROWS if sweeps else WALK_ROWS
        for first_row in range(0, batch.n_rows, step):
            count = min(step, batch.n_rows - first_row)
            for tree in range(first_tree, next_tree):
                if not sweeps:
                    _walk(trees, tree, batch, first_row, count, reached)
                else:
                    store(names, _sweep(trees, tree, batch, first_row))
                    first = trees.sweep_start[tree]
                    if adds_directly:
                        totals = batch.totals + (trees.output[tree] * batch.stride + first_row)
                        values = trees.sweep_values + first
                        for row in range(0, count, LANES):
                            store(
                                totals + row, load(totals + row, LANES) + gather(values, names + row, LANES)
                            )
                        continue
                    for row in range(count):
                        reached[row] = trees.sweep_leaves[first + names[row]]
                _record(trees, tree, batch, first_row, count, reached)
        first_tree = next_tree
