"""The passes over the rows that a tree with a value for each output needs.

sketch : one gradient and hessian for each row, blended from all the outputs'. The tree is grown on it.
run    : one output's gradients or hessians. The gradients come first, and outputs may share their hessians.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.boosting.gradients import block_range, find_peaks
from fastensemble_kernels.cpu.boosting.leaves import send_down_the_rest
from fastensemble_kernels.cpu.boosting.partition import span_of
from fastensemble_kernels.cpu.boosting.state import LANES, MAX_BLOCK_ROWS, Grower, Rows
from fastensemble_kernels.intrinsics import call
from fastensemble_kernels.jit import inner, kernel
from fastensemble_kernels.layout import LEAF
from fastensemble_kernels.structs import Records, Struct
from fastensemble_kernels.vectors import full, gather, load, store


class EachOutput(Struct):
    count: int
    rows: Records[Rows]  # each with one output
    evaluate: int


class VectorTree(Struct):
    """The grower's rows are the sketch."""

    grower: Grower
    n_outputs: int
    n_runs: int
    runs: NDArray[np.float32]
    scores: NDArray[np.float32]
    blend: NDArray[np.float32]  # by run
    scales: NDArray[np.float32]  # by run: from a row's value to its integer
    capacity: int  # places of a tree; the last is never used
    sums: NDArray[np.int64]  # (threads, runs, capacity)
    values: NDArray[np.float32]  # (outputs, capacity)
    places: NDArray[np.int32]  # (threads, MAX_BLOCK_ROWS)


@kernel
def evaluate_outputs(outputs: EachOutput, block: int, worker: int) -> None:
    for output in range(outputs.count):
        call(outputs.evaluate, outputs.rows[output], block, worker)


@inner
def _blend(tree: VectorTree, first_run: int, stop_run: int, block: int, out: NDArray[np.float32]) -> None:
    start, stop = block_range(tree.grower.rows, block)
    for row in range(start, stop, LANES):
        store(out + row, full(LANES, 0, np.float32))
    for run in range(first_run, stop_run):
        values, factor = tree.runs + run * tree.grower.rows.stride, tree.blend[run]
        for row in range(start, stop, LANES):
            store(out + row, load(out + row, LANES) + load(values + row, LANES) * factor)


@kernel
def sketch_block(tree: VectorTree, block: int, worker: int) -> None:
    sketch = tree.grower.rows
    _blend(tree, 0, tree.n_outputs, block, sketch.gradients)
    _blend(tree, tree.n_outputs, tree.n_runs, block, sketch.hessians)
    find_peaks(sketch, 0, block)


@inner
def _mark_leaves(grower: Grower, block: int, places: NDArray[np.int32]) -> None:
    rows = grower.order + block * grower.rows.block_rows
    for place in range(2 * grower.n_splits + 1):
        if grower.tree[place].feature == LEAF:
            span = span_of(grower, grower.node_at[place], block)
            for at in range(span[0], span[1]):
                places[rows[at]] = place


@inner
def _places_of_drawn_rows(tree: VectorTree, block: int, worker: int) -> NDArray[np.int32]:
    """By row of the block. The other rows get the unused place."""
    places, (start, stop) = tree.places + worker * MAX_BLOCK_ROWS, block_range(tree.grower.rows, block)
    for row in range(0, stop - start, LANES):
        store(places + row, full(LANES, tree.capacity - 1, np.int32))
    _mark_leaves(tree.grower, block, places)
    return places


@kernel
def sum_leaves(tree: VectorTree, block: int, worker: int) -> None:
    places, (start, stop) = _places_of_drawn_rows(tree, block, worker), block_range(tree.grower.rows, block)
    for run in range(tree.n_runs):
        values, scale = tree.runs + (run * tree.grower.rows.stride + start), tree.scales[run]
        sums = tree.sums + (worker * tree.n_runs + run) * tree.capacity
        for row in range(stop - start):
            sums[places[row]] += np.int64(values[row] * scale)


@kernel
def add_leaf_vectors(tree: VectorTree, block: int, worker: int) -> None:
    places, (start, stop) = _places_of_drawn_rows(tree, block, worker), block_range(tree.grower.rows, block)
    if send_down_the_rest(tree.grower, block, worker):
        _mark_leaves(tree.grower, block, places)
    for output in range(tree.n_outputs):
        scores = tree.scores + (output * tree.grower.rows.stride + start)
        values = tree.values + output * tree.capacity
        for row in range(0, stop - start, LANES):
            store(scores + row, load(scores + row, LANES) + gather(values, places + row, LANES))
