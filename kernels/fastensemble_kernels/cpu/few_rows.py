"""Predicting a handful of rows of a float array in one call: all the trees take their steps together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.binning import find_bin
from fastensemble_kernels.cpu.links import link_row
from fastensemble_kernels.cpu.predict import CHILD_SHIFT, PackedTrees, bin_row_of, next_node
from fastensemble_kernels.intrinsics import on_stack, pointer_to
from fastensemble_kernels.jit import Kernel, kernel, variants
from fastensemble_kernels.structs import Struct

MAX_FEATURES = 16384
TREES_AT_ONCE = 32
# Reading an ndarray's C struct saves the microsecond that asking Python for its address takes. NumPy's ABI
# fixes these places: after the object header come the data, ndim, the shape and the strides.
DATA = object.__basicsize__ // 8
SHAPE, STRIDES = DATA + 2, DATA + 3


class RowModel(Struct):
    trees: PackedTrees
    n_trees: int
    n_features: int
    column: NDArray[np.int64]  # by used feature
    table_start: NDArray[np.int64]
    tables: int  # address of the search tables
    baseline: NDArray[np.float64]
    divisor: float


@variants((np.dtype(np.float32),), (np.dtype(np.float64),))
def few_rows_kernel(dtype: Any) -> Kernel:
    real = dtype.type

    @kernel
    def predict_few_rows(model: RowModel, link: int, rows_id: int, out_id: int) -> None:
        """The ids are those of two 2-D ndarrays: the rows, and a C-ordered float64 result."""
        rows, result, trees = pointer_to(rows_id, np.int64), pointer_to(out_id, np.int64), model.trees
        strides, out_shape = pointer_to(rows[STRIDES], np.int64), pointer_to(result[SHAPE], np.int64)
        bins = on_stack(MAX_FEATURES, np.uint8)
        places = on_stack(TREES_AT_ONCE, np.int64)
        reached = on_stack(TREES_AT_ONCE, np.int64)
        nodes, width = trees.nodes, trees.width
        for row in range(out_shape[0]):
            for feature in range(model.n_features):
                address = rows[DATA] + row * strides[0] + model.column[feature] * strides[1]
                value = pointer_to(address, real)[0]
                bins[feature] = find_bin(pointer_to(model.tables, real) + model.table_start[feature], value)
            out = pointer_to(result[DATA], np.float64) + row * out_shape[1]
            for output in range(trees.n_outputs):
                out[output] = model.baseline[output]
            for first in range(0, model.n_trees, TREES_AT_ONCE):
                roots, n_trees = trees.start + first, min(TREES_AT_ONCE, model.n_trees - first)
                for tree in range(n_trees):
                    places[tree] = 0
                all_words = 0
                while all_words >= 0:  # until every word is a leaf's, which is negative
                    all_words = -1
                    for tree in range(n_trees):
                        word = reached[tree] = nodes[roots[tree] + places[tree]]
                        places[tree] = next_node(places[tree], word, bins[bin_row_of(word)])
                        all_words &= word
                for tree in range(n_trees):
                    leaf = trees.values + width * ~(reached[tree] >> CHILD_SHIFT)
                    totals = out + trees.output[first + tree]
                    totals[0] += leaf[0]
                    for at in range(1, width):
                        totals[at] += leaf[at]
            link_row(link, out, 1, trees.n_outputs, model.divisor, out)

    return predict_few_rows
