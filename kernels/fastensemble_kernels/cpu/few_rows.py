"""Predicting a handful of rows of floats in one call: all the trees take their steps together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.binning import find_bin
from fastensemble_kernels.cpu.links import link_row
from fastensemble_kernels.cpu.predict import CHILD_SHIFT, ROOT_SHIFT, WALKERS, PackedTrees, walk
from fastensemble_kernels.intrinsics import on_stack, pointer_to
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.structs import Struct

MAX_FEATURES = 16384
MAX_NODES = 2**31 - 1
# Reading an ndarray's C struct saves the microsecond that asking Python for its address takes. NumPy's ABI
# fixes these places: after the object header come the data, ndim, the shape and the strides.
DATA = object.__basicsize__ // 8
SHAPE, STRIDES = DATA + 2, DATA + 3


class RowModel(Struct):
    trees: PackedTrees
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


@inner
def _predict_row(model: RowModel, link: int, bins: NDArray[np.uint8], out: NDArray[np.float64]) -> None:
    walkers, reached = on_stack(WALKERS, np.int64), on_stack(WALKERS, np.int32)
    trees = model.trees
    nodes, values, width = trees.nodes, trees.values, trees.width
    for output in range(trees.n_outputs):
        out[output] = model.baseline[output]
    for first in range(0, model.n_trees, WALKERS):
        roots, outputs, count = trees.start + first, trees.output + first, min(WALKERS, model.n_trees - first)
        for tree in range(count):
            walkers[tree], reached[tree] = roots[tree] << ROOT_SHIFT | tree, roots[tree]
        walk(nodes, bins, 1, 0, count, walkers, reached)
        if width == 1:
            for tree in range(count):
                out[outputs[tree]] += values[~(nodes[reached[tree]] >> CHILD_SHIFT)]
            continue
        for tree in range(count):
            leaf = values + width * ~(nodes[reached[tree]] >> CHILD_SHIFT)
            for at in range(width):
                out[at] += leaf[at]
    link_row(link, out, 1, trees.n_outputs, model.divisor, out)


@variants((np.dtype(np.float32),), (np.dtype(np.float64),))
def dense_rows_kernel(dtype: Any) -> Kernel:
    real = dtype.type

    @kernel
    def predict_dense_rows(model: RowModel, link: int, rows_id: int, out_id: int) -> None:
        """The ids are those of two 2-D ndarrays: the rows, and a C-ordered float64 result."""
        bins, tables, step = (
            on_stack(MAX_FEATURES, np.uint8),
            pointer_to(model.tables, real),
            _stride(rows_id, 1),
        )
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
        bins, tables, zero_bins = (
            on_stack(MAX_FEATURES, np.uint8),
            pointer_to(model.tables, real),
            model.zero_bins,
        )
        if _length(starts_id) != _length(out_id) + 1 or pointer_to(_address(starts_id, 0), index)[0] != 0:
            return False
        for row in range(_length(out_id)):
            start, stop = (
                pointer_to(_address(starts_id, row), index)[0],
                pointer_to(_address(starts_id, row + 1), index)[0],
            )
            if not start <= stop <= min(_length(data_id), _length(indices_id)):
                return False
            for feature in range(model.n_features):
                bins[feature] = zero_bins[feature]
            previous = -1
            for entry in range(start, stop):
                column, value = (
                    pointer_to(_address(indices_id, entry), index)[0],
                    pointer_to(_address(data_id, entry), real)[0],
                )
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
