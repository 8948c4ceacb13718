"""Predicting a handful of rows of floats in one call: the trees go abreast if they can, or walk together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.abreast import TREE_LANES, Ranks, march
from fastensemble_kernels.cpu.binning import find_bin
from fastensemble_kernels.cpu.links import link_row
from fastensemble_kernels.cpu.packing import PackedTrees, value_row_of
from fastensemble_kernels.cpu.walk import ROOT_SHIFT, WALKERS, walk
from fastensemble_kernels.intrinsics import is_null, on_stack, pointer_to
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.structs import Struct
from fastensemble_kernels.vectors import copy_one

MAX_FEATURES = 16384
MAX_NODES = 2**31 - 1
# Reading an ndarray's C struct saves the microsecond that asking Python for its address takes. NumPy's ABI
# fixes these places: after the object header come the data, ndim, the shape and the strides.
DATA = object.__basicsize__ // 8
SHAPE, STRIDES = DATA + 2, DATA + 3


class RowModel(Struct):
    trees: PackedTrees
    ranks: Ranks  # null if the trees are to be walked
    n_trees: int
    n_columns: int  # up to the last one that is used
    n_features: int
    column: NDArray[np.int64]  # by used feature
    table_start: NDArray[np.int64]
    tables: int  # address of the search tables
    baseline: NDArray[np.float64]
    divisor: float
    zero_bins: NDArray[np.uint8]  # by used feature
    by_column: NDArray[np.int64]  # the used features, in the order of their columns
    column_start: NDArray[np.int64]  # by column, and one more: its first place in `by_column`


@inline
def _length(array_id: int) -> int:
    return pointer_to(pointer_to(array_id, np.int64)[SHAPE], np.int64)[0]


@inline
def _stride(array_id: int, axis: int) -> int:
    return pointer_to(pointer_to(array_id, np.int64)[STRIDES], np.int64)[axis]


@inline
def _address(array_id: int, index: int) -> int:
    """Of an item, or of a row."""
    return pointer_to(array_id, np.int64)[DATA] + index * _stride(array_id, 0)


@inline
def _walk_trees(
    trees: PackedTrees, first: int, count: int, bins: NDArray[np.uint8], leaves: NDArray[np.int64]
) -> None:
    """Fill `leaves` with rows of the values."""
    roots, nodes, reached = trees.start + first, trees.nodes, on_stack(WALKERS, np.int32)
    for tree in range(count):
        leaves[tree], reached[tree] = roots[tree] << ROOT_SHIFT | tree, roots[tree]
    walk(nodes, bins, 1, 0, count, leaves, reached)
    for tree in range(count):
        copy_one(leaves + tree, nodes + reached[tree])
    for tree in range(count):
        leaves[tree] = value_row_of(leaves[tree])


@inline
def _march_trees(
    model: RowModel, first: int, count: int, bins: NDArray[np.uint8], leaves: NDArray[np.int64]
) -> None:
    """Fill `leaves` with places in the crowns."""
    by_lane, by_tree = on_stack(WALKERS, np.uint8), on_stack(WALKERS, np.uint8)
    lanes, starts = model.ranks.lane + first, model.trees.crowns.start + first
    for lane in range(0, count, TREE_LANES):
        march(model.ranks, (first + lane) // TREE_LANES, bins, model.n_features, by_lane + lane)
    for tree in range(count):
        copy_one(by_tree + tree, by_lane + (lanes[tree] - first))
    for tree in range(count):
        leaves[tree] = starts[tree] + by_tree[tree]


@inner
def _predict_row(model: RowModel, link: int, bins: NDArray[np.uint8], out: NDArray[np.float64]) -> None:
    trees, leaves, width = model.trees, on_stack(WALKERS, np.int64), model.trees.width
    values = trees.values if is_null(model.ranks) else trees.crowns.value
    for output in range(trees.n_outputs):
        out[output] = model.baseline[output]
    for first in range(0, model.n_trees, WALKERS):
        outputs, count = trees.output + first, min(WALKERS, model.n_trees - first)
        if is_null(model.ranks):
            _walk_trees(trees, first, count, bins, leaves)
        else:
            _march_trees(model, first, count, bins, leaves)
        if trees.n_outputs == 1:
            total = out[0]  # in a register, since each addition waits for the last
            for tree in range(count):
                total += values[leaves[tree]]
            out[0] = total
        elif width == 1:
            for tree in range(count):
                out[outputs[tree]] += values[leaves[tree]]
        else:
            for tree in range(count):
                for at in range(width):
                    out[at] += values[width * leaves[tree] + at]
    link_row(link, out, 1, trees.n_outputs, model.divisor, out)


@variants((np.dtype(np.float32),), (np.dtype(np.float64),))
def dense_rows_kernel(dtype: Any) -> Kernel:
    real = dtype.type

    @kernel
    def predict_dense_rows(model: RowModel, link: int, rows_id: int, out_id: int) -> None:
        """The ids are those of two 2-D ndarrays: the rows, and a C-ordered float64 result."""
        bins, tables = on_stack(MAX_FEATURES, np.uint8), pointer_to(model.tables, real)
        step = _stride(rows_id, 1)
        for row in range(_length(out_id)):
            address = _address(rows_id, row)
            for feature in range(model.n_features):
                value = pointer_to(address + model.column[feature] * step, real)[0]
                bins[feature] = find_bin(tables + model.table_start[feature], value)
            _predict_row(model, link, bins, pointer_to(_address(out_id, row), np.float64))

    return predict_dense_rows


@variants(*((np.dtype(real), np.dtype(index)) for real in "fd" for index in (np.int32, np.int64)))
def sparse_rows_kernel(dtype: Any, index_dtype: Any) -> Kernel:
    real, index = dtype.type, index_dtype.type

    @kernel
    def predict_sparse_rows(
        model: RowModel, link: int, data_id: int, indices_id: int, starts_id: int, n_columns: int, out_id: int
    ) -> bool:
        """The ids are those of a CSR matrix's 1-D arrays. False if it is malformed or not canonical."""
        bins, tables = on_stack(MAX_FEATURES, np.uint8), pointer_to(model.tables, real)
        zero_bins = model.zero_bins
        if _length(starts_id) != _length(out_id) + 1 or pointer_to(_address(starts_id, 0), index)[0] != 0:
            return False
        for row in range(_length(out_id)):
            start = pointer_to(_address(starts_id, row), index)[0]
            stop = pointer_to(_address(starts_id, row + 1), index)[0]
            if not start <= stop <= min(_length(data_id), _length(indices_id)):
                return False
            for feature in range(model.n_features):
                bins[feature] = zero_bins[feature]
            previous = -1
            for entry in range(start, stop):
                column = pointer_to(_address(indices_id, entry), index)[0]
                value = pointer_to(_address(data_id, entry), real)[0]
                if not previous < column < n_columns:
                    return False
                previous = column
                if column >= model.n_columns:
                    continue
                for place in range(model.column_start[column], model.column_start[column + 1]):
                    feature = model.by_column[place]
                    bins[feature] = find_bin(tables + model.table_start[feature], value)
            _predict_row(model, link, bins, pointer_to(_address(out_id, row), np.float64))
        return True

    return predict_sparse_rows
