"""The nodes of fitted trees in the values of the user's table, in place of bins."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import TIME_KINDS
from fastensemble.data.features import Features
from fastensemble.data.schema import Schema
from fastensemble.explain.outputs import OutputAxis
from fastensemble.forest.members import depths_of
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.tree.names import column_names
from fastensemble_kernels.layout import LEAF, MISSING_BIN


class Splits(NamedTuple):
    """By split: a row goes to `yes` if its value is at most `limit`, or is missing and `missing_is_yes`.

    Nodes count from the first tree's root. A number's value is measured from its column's origin, and a
    category's value is its bin.
    """

    node: NDArray[np.intp]
    feature: NDArray[np.integer]
    limit: NDArray[np.float64]
    yes: NDArray[np.int64]
    no: NDArray[np.int64]
    missing_is_yes: NDArray[np.bool_]


def split_rules(model: TreeEnsemble) -> Splits:
    trees, features = model.trees, model.features
    node = np.flatnonzero(trees.feature != LEAF)
    feature, threshold = trees.feature[node], trees.threshold[node].astype(np.int64)
    left = np.repeat(trees.start[:-1], np.diff(trees.start))[node] + trees.child[node]
    limit = np.where(features.is_categorical[feature] & (threshold > 0), threshold, np.inf)
    is_edge = (threshold > 0) & (threshold <= np.diff(features.edge_start)[feature])
    limit[is_edge] = features.edges[(features.edge_start[feature] + threshold - 1)[is_edge]]
    # No limit is below -inf, so a split that sends every value right is turned round.
    is_turned = threshold == 0
    missing_is_yes = trees.missing_right[node] == is_turned
    return Splits(node, feature, limit, left + is_turned, left + ~is_turned, missing_is_yes)


def bins_by_code(schema: Schema, features: Features, feature: int) -> NDArray[np.float64]:
    """A categorical feature's bin for each code of its column, with NaN for those that count as missing."""
    column, _, known = features[feature]
    bins = np.full(len(schema.levels(column)) + 1, np.nan)
    bins[: len(known)] = np.where(known == MISSING_BIN, np.nan, known)
    return bins


def node_table(model: TreeEnsemble, axis: OutputAxis) -> dict[str, NDArray[Any]]:
    trees, splits = model.trees, split_rules(model)
    tree = np.repeat(np.arange(len(trees)), np.diff(trees.start))
    root, columns = trees.start[tree], model.features.column[splits.feature]
    is_categorical = model.features.is_categorical[splits.feature]

    def by_node(by_split: NDArray[Any], for_leaves: Any) -> NDArray[Any]:
        values = np.full(len(tree), for_leaves, by_split.dtype)
        values[splits.node] = by_split
        return values

    origins = np.array([model.schema.encoding(at).origin for at in range(model.schema.n_columns)], np.float64)
    missing = np.where(splits.missing_is_yes, splits.yes, splits.no)
    thresholds = np.where(is_categorical, np.nan, splits.limit + origins[columns])
    table = {
        "tree": tree,
        "node": np.arange(len(tree)) - root,
        "depth": depths_of(trees),
        "column": by_node(np.array(column_names(model.schema), object)[columns], None),
        "threshold": by_node(thresholds, np.nan),
        "categories": by_node(_categories(model, splits, is_categorical), None),
        "yes": by_node(splits.yes - root[splits.node], LEAF),
        "no": by_node(splits.no - root[splits.node], LEAF),
        "missing": by_node(missing - root[splits.node], LEAF),
        "cover": trees.cover.astype(np.float64),
        "gain": by_node(trees.gain[splits.node], np.nan),
    }
    is_leaf, width = trees.feature == LEAF, trees.values.shape[1]
    values = np.full((width, len(tree)), np.nan)
    values[:, is_leaf] = trees.values[trees.child[is_leaf]].T
    if axis.names is None or len(model.baseline) == 1:
        return table | {"value": values[0]}
    if width == 1:
        return table | {"value": values[0], axis.noun: axis.names[trees.output[tree]]}
    keys = [f"value_{name}" for name in axis.names]
    if len(set(keys)) < width:  # such as 1 and "1"
        keys = [f"value_{name!r}" for name in axis.names]
    return table | dict(zip(keys, values, strict=True))


def _categories(model: TreeEnsemble, splits: Splits, is_categorical: NDArray[np.bool_]) -> NDArray[Any]:
    """By split: the levels that go to `yes`. Equal splits share one tuple."""
    schema = model.schema
    origins = {position: origin for position, kind, origin, _ in schema.encoded if kind in TIME_KINDS}

    @cache
    def levels_of(column: int) -> NDArray[Any]:
        levels = np.array(schema.levels(column), object)
        return levels + origins[column] if column in origins else levels

    @cache
    def chosen(feature: int, limit: float, missing_is_yes: bool) -> tuple[Any, ...]:
        bins = bins_by_code(schema, model.features, feature)[1:]
        levels = levels_of(int(model.features.column[feature]))
        return tuple(levels[np.where(np.isnan(bins), missing_is_yes, bins <= limit)])

    categories = np.full(len(is_categorical), None)
    fields = splits.feature, splits.limit, splits.missing_is_yes
    rules = (field[is_categorical].tolist() for field in fields)
    categories[is_categorical] = np.fromiter(map(chosen, *rules), object)
    return categories
