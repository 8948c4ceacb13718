"""What the stages of growing a deep tree share.

load : a row's two float64 numbers, which move with it from node to node. The first is its weight. The second
       is its weight times its target, or its class when there are more than two. Both are integers whose
       totals stay below 2**52, so sums are exact in any order. Several outputs stay in a table of their own,
       and are rounded to such integers as they are weighted.
code : a candidate split as one number. Among equal gains the lowest code wins: the feature that was visited
       first, then missing values on the left, then the lowest threshold.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.heap import Heap
from fastensemble_kernels.intrinsics import address_of, pointer_to
from fastensemble_kernels.jit import inline
from fastensemble_kernels.layout import Bins, NodeArrays
from fastensemble_kernels.structs import Records, Struct

LANES = 8  # float64 values in one vector
BYTE_LANES = 64
WEIGHT, VALUE = 0, 1
LOAD = 2
NO_GAIN, NO_CUT = -np.inf, -1
MIXED = -1  # in place of the only class of a node
MISSING_SHIFT, VISIT_SHIFT = 8, 9  # in a code


class Rules(Struct):
    max_leaves: int  # 0 for no limit, which grows depth first
    max_depth: int
    min_split_rows: int
    min_leaf_rows: int
    min_leaf_weight_share: float  # of the root's
    max_features: int
    n_classes: int  # 0 for regression
    class_lanes: int  # n_classes rounded up to LANES, or 0 if loads hold sums
    n_outputs: int
    find_split: int  # address of the criterion's kernel
    write_leaf: int  # address of the kernel for medians or several outputs, or 0
    direction: NDArray[np.int8]  # by column: 1 if a split's right side may not be the lower, -1 the reverse
    target: NDArray[np.float64]  # (rows, outputs); null if there are classes
    row_order: NDArray[np.int32]  # may be null; the absolute error needs rows in the order of their targets
    bin_position: NDArray[np.float64]  # random thresholds only: a typical value of each bin
    first_position: NDArray[np.int64]  # by feature
    stop: NDArray[np.int64]


class Node(Struct):
    number: int
    key: int  # a hash of the path from the root
    depth: int
    start: int  # of its rows and loads
    spare: int  # the start of other room for them
    count: int
    weight: float
    value_sum: float
    gain: float
    feature: int
    threshold: int
    missing_right: int


class Entry(Struct):
    """What a heap sorts by."""

    gain: float
    key: int


class Medians(Struct):
    """The buffers of the absolute error."""

    ranks: NDArray[np.int32]  # by output and position in the node: the row's place in the order of targets
    ranked_loads: NDArray[np.float64]  # of one output
    by_bin: NDArray[np.int32]  # positions in the node, sorted by bin
    partial_sums: NDArray[np.float64]  # two Fenwick trees of loads
    gains: NDArray[np.float64]  # by candidate; zero between uses
    entries: Records[Entry]
    queue: Heap


class Classes(Struct):
    """The buffers of more than two classes."""

    present: NDArray[np.int32]  # those in the node; for random thresholds, the first of their vectors
    n_present: int
    places: NDArray[np.int32]  # by class; zero between uses
    tiny_weights: NDArray[np.float64]  # of a tiny node's rows, class by class
    tiny_ends: NDArray[np.int32]  # of each class's rows there


class Grower(Struct):
    """One thread's tree and buffers."""

    bins: Bins
    rules: Rules
    row_weights: NDArray[np.float64]  # by row, as in a load; null if they are all 1
    row_values: NDArray[np.float64]  # by row, as in a load; for one numeric target
    row_classes: NDArray[np.int32]
    weight_unit: float  # from a load's weight to the user's
    value_unit: float  # from a load's value, over its weight, to the target
    value_centre: float
    gain_unit: float
    min_leaf_weight: float
    outputs: NDArray[np.float32]  # several outputs only: (rows, outputs), centred and in their units
    output_centres: NDArray[np.float64]
    output_units: NDArray[np.float64]

    spare_rows: int  # at the start of `rows` and `loads`
    rows: NDArray[np.int32]
    loads: NDArray[np.float64]
    pending: Records[Node]
    queue: Heap

    n_columns: int  # that this tree may use
    columns: NDArray[np.int32]
    column_order: NDArray[np.int32]  # positions in `columns`; the identity, between nodes
    swapped: NDArray[np.int32]
    visited: NDArray[np.int32]  # features, in the order of their visits
    direction: int  # of the column that is being visited
    node_bins: NDArray[np.uint8]  # one feature, by position in the node
    position: NDArray[np.int32]  # sparse tables only: by row, its position in the node
    offsets: NDArray[np.int64]
    cells: NDArray[np.float64]  # by bin; zero between uses
    bin_weights: NDArray[np.float64]  # zero between uses
    seen: NDArray[np.uint8]  # by bin; zero between uses
    counts: NDArray[np.int32]  # by bin
    occupied: NDArray[np.int32]
    left_sums: NDArray[np.float64]
    totals: NDArray[np.float64]  # of the node, by class or output
    classes: Classes
    medians: Medians

    nodes: NodeArrays
    n_nodes: int
    values: NDArray[np.float64]  # of the leaves that do not hold a single class
    n_values: int


@inline
def as_integers(buffer: NDArray[np.float64]) -> NDArray[np.int64]:
    """With more than two classes, loads and cells hold int64, which are quicker to index with and to add."""
    return pointer_to(address_of(buffer), np.int64)


@inline
def split_code(visit: int, missing_right: int, threshold: int) -> int:
    return visit << VISIT_SHIFT | missing_right << MISSING_SHIFT | threshold


@inline
def cut_of(code: int) -> tuple[int, int]:
    """Its `missing_right` and its threshold."""
    return code >> MISSING_SHIFT & 1, code & 255
