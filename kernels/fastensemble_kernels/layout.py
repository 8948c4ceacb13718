"""How a binned table and a fitted tree lie in memory, on every back end.

column  : a column of the user's table.
feature : one byte per row, derived from one column. A column may have several features, or none.
bin     : a feature's value. 0 means missing, and 1 to 255 are ordered.
split   : a row goes left when 1 <= bin <= threshold, or when it is missing and `missing_right` is 0.
slot    : a feature's place in storage. Dense features come first, then sparse ones, the fullest first.
panel   : up to 28 dense features whose bins lie side by side, 32 bytes to a row.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.structs import Struct

MISSING_BIN = 0
MAX_BINS = 256
PANEL_FEATURES = 28
PANEL_BYTES = 32
LEAF = -1  # in place of a feature

# A split's children are `child` and `child + 1`, counted from the tree's root. In a leaf, `child` is a row of
# the table of values. `cover` is the weight of the training rows that reached the node.
NODE_FIELDS = {
    "feature": np.int32,
    "child": np.int32,
    "threshold": np.uint8,
    "missing_right": np.uint8,
    "cover": np.float32,
    "gain": np.float64,
}


def padded_rows(n_rows: int) -> int:
    """An odd number of cache lines, so that the same row of many columns does not share a cache set."""
    return (-(-n_rows // 64) | 1) * 64


class Bins(Struct):
    n_rows: int
    n_columns: int
    n_features: int
    n_dense: int
    stride: int  # padded_rows(n_rows)
    column: NDArray[np.int64]  # by feature, ascending
    column_start: NDArray[np.int64]  # by column, and one more: its first feature
    n_bins: NDArray[np.int64]  # by feature, the missing bin included
    slot: NDArray[np.int64]  # by feature
    feature_at: NDArray[np.int64]  # by slot
    n_stored: NDArray[np.int64]  # by slot: no fewer than its entries in the whole training table
    by_column: NDArray[np.uint8]  # (n_dense, stride)
    by_row: NDArray[np.uint8]  # (panels, stride, PANEL_BYTES)
    zero_bin: NDArray[np.uint8]  # by feature: the bin of the rows that have no entry
    entry_start: NDArray[np.int64]  # by slot - n_dense, and one more
    entry_row: NDArray[np.int32]  # ascending within a feature
    entry_bin: NDArray[np.uint8]  # never the zero bin


class GrownNode(Struct):
    """A node as the boosting grower hands it over. It has NODE_FIELDS, and a leaf's value."""

    feature: int
    child: int
    threshold: int
    missing_right: int
    cover: float
    gain: float
    value: float


class NodeArrays(Struct):
    """NODE_FIELDS, by node."""

    feature: NDArray[np.int32]
    child: NDArray[np.int32]
    threshold: NDArray[np.uint8]
    missing_right: NDArray[np.uint8]
    cover: NDArray[np.float32]
    gain: NDArray[np.float64]
