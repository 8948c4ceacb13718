"""Everything that the binner and the kernels, which check no index, take for granted about a model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import NOTHING, NUMBERS, TEXT, TIME_KINDS
from fastensemble.data.features import MAX_EDGES, Features
from fastensemble.data.outputs import Outputs
from fastensemble.data.schema import Schema
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.trees import Trees
from fastensemble.storage.errors import is_array, is_int_in, require, require_array
from fastensemble.uncertainty.leaf_targets import LeafTargets
from fastensemble.uncertainty.row_sketch import N_COUNTERS, RowSketch
from fastensemble_kernels.layout import LEAF, NODE_FIELDS

MAX_COUNT = 2**31 - 1
COLUMN_KINDS = {NOTHING, NUMBERS, TEXT, *TIME_KINDS}


def check_schema(schema: Schema) -> None:
    n_columns, labels = schema.n_columns, schema.labels
    require(is_int_in(n_columns, 1, MAX_COUNT), "the number of columns is out of range")
    require(_are_labels(labels, n_columns), "the column labels are not one distinct label for each column")
    require(
        type(schema.encoded) is tuple
        and type(schema.empty) is tuple
        and all(type(entry) is tuple and len(entry) == 4 for entry in schema.encoded),
        "the encodings of the columns are malformed",
    )
    positions = [*(entry[0] for entry in schema.encoded), *schema.empty]
    require(
        all(is_int_in(position, 0, n_columns - 1) for position in positions)
        and _are_distinct(positions, len(positions)),
        "an encoding's column is repeated or out of range",
    )
    for position, kind, origin, levels in schema.encoded:
        require(kind in COLUMN_KINDS, f"column {position} is of an unknown kind")
        require(is_int_in(origin, -(2**64), 2**64), f"the origin of column {position} is out of range")
        require(_are_levels(levels, kind), f"the levels of column {position} are not distinct {kind}")


def check_outputs(outputs: Outputs) -> None:
    count, labels, pairs = outputs.count, outputs.labels, outputs.label_pairs
    require(is_int_in(count, 2, MAX_COUNT), "the number of outputs is out of range")
    require(_are_labels(labels, count), "the outputs' labels are not one distinct label for each output")
    require(
        pairs is None or (type(pairs) is list and len(pairs) == count and all(map(_is_pair, pairs))),
        "the outputs do not have two classes each",
    )


def _is_pair(classes: Any) -> bool:
    return is_array(classes) and classes.ndim == 1 and _are_distinct(classes.tolist(), 2)


def check_features(features: Features) -> None:
    require_array("features.column", features.column, np.int64, None)
    require_array("features.edges", features.edges, np.float64, None)
    require_array("features.level_bins", features.level_bins, np.uint8, None)
    n_edges = run_lengths("features.edge_start", features.edge_start, len(features), len(features.edges))
    run_lengths("features.level_start", features.level_start, len(features), len(features.level_bins))
    require((n_edges <= MAX_EDGES).all(), f"a feature has more than {MAX_EDGES} edges")
    require(not n_edges[features.is_categorical].any(), "a feature has both edges and levels")
    edges, owner = features.edges, np.repeat(np.arange(len(features)), n_edges)
    is_in_order = (edges[:-1] <= edges[1:]) | (owner[:-1] != owner[1:])
    require(is_in_order.all() and not np.isnan(edges).any(), "a feature's edges are not ascending numbers")


def check_trees(trees: Trees) -> None:
    require_array("trees.output", trees.output, np.int32, None)
    require_array("trees.values", trees.values, np.float64, None, None)
    for name, dtype in NODE_FIELDS.items():
        require_array(f"trees.{name}", getattr(trees, name), dtype, len(trees.feature))
    sizes = run_lengths("trees.start", trees.start, len(trees), len(trees.feature))
    require(len(sizes) > 0 and sizes.min() > 0, "there is no tree, or a tree has no root")
    require(trees.values.size > 0 and np.isfinite(trees.values).all(), "the leaves' values are not finite")
    require(is_int_in(trees.n_shared, 0, len(trees.values)), "trees.n_shared is out of range")
    require(trees.feature.min() >= LEAF, "a split's feature is negative")
    is_leaf = trees.feature == LEAF
    is_stray = (trees.child < 0) | (is_leaf & (trees.child >= len(trees.values)))
    require(not is_stray.any(), "a node's child or row of values is out of range")
    # A packed node holds the difference of the two in one byte.
    is_valid_rule = (trees.missing_right <= 1) & (trees.threshold >= trees.missing_right)
    require((is_valid_rule | is_leaf).all(), "a split's threshold or side for missing values is out of range")
    _check_shapes(trees, np.flatnonzero(~is_leaf), sizes)


def _check_shapes(trees: Trees, splits: NDArray[np.intp], sizes: NDArray[np.int64]) -> None:
    n_splits = np.diff(np.searchsorted(splits, trees.start))
    require((2 * n_splits + 1 == sizes).all(), "a tree does not have two children for each split")
    left = trees.child[splits] + np.repeat(trees.start[:-1], n_splits)
    require((left > splits).all(), "a child comes before its parent")
    require((left + 1 < np.repeat(trees.start[1:], n_splits)).all(), "a child lies outside its tree")
    # There are as many roots and children as nodes, so if each node is reached, none is reached twice.
    is_reached = np.zeros(len(trees.feature), bool)
    is_reached[trees.start[:-1]] = is_reached[left] = is_reached[left + 1] = True
    require(is_reached.all(), "a node has no parent, or several")


def check_ensemble(model: TreeEnsemble) -> None:
    schema, features, trees = model.schema, model.features, model.trees
    require(
        tuple(map(type, (schema, features, trees, model.averages))) == (Schema, Features, Trees, bool),
        "a part of the model has the wrong type",
    )
    require_array("the baseline", model.baseline, np.float64, None)
    require(np.isfinite(model.baseline).all(), "the baseline is not finite")
    n_outputs, width = len(model.baseline), trees.values.shape[1]
    require(width in (1, n_outputs), f"the leaves have {width} values for {n_outputs} outputs")
    require(all_below(trees.output, n_outputs - width + 1), "a tree adds to an output that the model lacks")
    require(trees.feature.max() < len(features), "a split reads a feature that the model lacks")
    require(all_below(features.column, schema.n_columns), "a feature reads a column that the model lacks")
    level_counts = schema.level_counts
    require(
        np.array_equal(features.is_categorical, np.isin(features.column, list(level_counts))),
        "a feature and its column disagree on being categorical",
    )
    n_codes = np.diff(features.level_start)
    require(
        all(n_codes[at] <= level_counts[features.column[at]] + 1 for at in np.flatnonzero(n_codes)),
        "a feature has more levels than its column",
    )


def check_leaf_targets(targets: LeafTargets) -> None:
    values, rank, share = targets.values, targets.rank, targets.share
    require_array("leaf_targets.values", values, np.float64, None)
    require_array("leaf_targets.rank", rank, np.int32, None)
    require_array("leaf_targets.share", share, np.float32, len(rank))
    run_lengths("leaf_targets.start", targets.start, max(len(targets.start) - 1, 0), len(rank))
    require(
        np.isfinite(values).all() and (values[:-1] < values[1:]).all(),
        "the stored targets are not ascending numbers",
    )
    require(all_below(rank, len(values)), "a leaf holds a target that the model lacks")
    require(((share >= 0) & (share <= 1)).all(), "a target's share of its leaf is out of range")


def check_row_sketch(sketch: RowSketch) -> None:
    require_array("row_sketch.columns", sketch.columns, np.int64, None)
    require_array("row_sketch.counters", sketch.counters, np.int8, N_COUNTERS)
    require(
        is_int_in(sketch.n_rows, 1, MAX_COUNT) and is_int_in(sketch.n_pairs, 0, MAX_COUNT),
        "the counts of the sketch are out of range",
    )


def run_lengths(name: str, starts: NDArray[np.int64], n_runs: int, total: int) -> NDArray[np.int64]:
    require_array(name, starts, np.int64, n_runs + 1)
    require(
        starts[0] == 0 and starts[-1] == total and (starts[:-1] <= starts[1:]).all(),
        f"{name} does not ascend from 0 to {total}",
    )
    return np.diff(starts)


def all_below(indices: NDArray[Any], stop: int) -> bool:
    return bool(((indices >= 0) & (indices < stop)).all())


def _are_distinct(values: Any, count: int) -> bool:
    return len(values) == len(set(values)) == count


def _are_labels(labels: Any, count: int) -> bool:
    return labels is None or (type(labels) is tuple and _is_label(labels) and _are_distinct(labels, count))


def _is_label(label: Any) -> bool:
    return all(map(_is_label, label)) if type(label) is tuple else isinstance(label, str | int)


def _are_levels(levels: Any, kind: str) -> bool:
    if levels is None:
        return kind != TEXT
    if type(levels) is tuple:
        is_text = all(isinstance(level, str) for level in levels) and (kind == TEXT or not levels)
        return is_text and _are_distinct(levels, len(levels))
    is_numbers = is_array(levels) and levels.ndim == 1 and levels.dtype.kind in "iuf"
    return is_numbers and kind != TEXT and len(np.unique(levels)) == len(levels)
