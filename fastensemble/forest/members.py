"""Taking fitted trees apart: single trees, their outputs, and how their nodes are related."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.features import Features
from fastensemble.data.schema import Schema
from fastensemble.data.table import Table
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.trees import Trees
from fastensemble_kernels.layout import LEAF, NODE_FIELDS


def outputs_by_tree(model: TreeEnsemble, table: Table, n_threads: int) -> Iterator[NDArray[np.float64]]:
    """Each tree's own (rows, outputs)."""
    trees, leaves = model.trees, model.predictor.leaves(table, n_threads)
    return (trees.values[trees.child[trees.start[tree] + leaves[:, tree]]] for tree in range(len(trees)))


def own_leaf_values(trees: Trees) -> Trees:
    """The same trees with one row of values for each leaf, in the order of the nodes."""
    is_leaf, child = trees.feature == LEAF, trees.child.copy()
    child[is_leaf] = np.arange(is_leaf.sum())
    return replace(trees, child=child, values=trees.values[trees.child[is_leaf]], n_shared=0)


def some_trees(trees: Trees, first: int, stop: int) -> Trees:
    """Views of their nodes, with the whole table of values."""
    start = trees.start[first : stop + 1]
    nodes = {name: getattr(trees, name)[start[0] : start[-1]] for name in NODE_FIELDS}
    return replace(trees, start=start - start[0], output=trees.output[first:stop], **nodes)


def one_tree(model: TreeEnsemble, index: int) -> TreeEnsemble:
    return replace(model, trees=own_leaf_values(some_trees(model.trees, index, index + 1)))


def parents_of(tree: Trees) -> NDArray[np.int64]:
    """By node. The root is its own parent."""
    splits, parents = np.flatnonzero(tree.feature != LEAF), np.zeros(len(tree.feature), np.int64)
    parents[tree.child[splits]] = parents[tree.child[splits] + 1] = splits
    return parents


def depths_of(trees: Trees) -> NDArray[np.int64]:
    """By node: the splits between its tree's root and it."""
    left = trees.child + np.repeat(trees.start[:-1], np.diff(trees.start))
    depths, level, depth = np.zeros(len(left), np.int64), trees.start[:-1], 0
    while len(level := level[trees.feature[level] != LEAF]):
        level, depth = np.concatenate([left[level], left[level] + 1]), depth + 1
        depths[level] = depth
    return depths


def for_columns(model: TreeEnsemble, columns: NDArray[np.int32]) -> TreeEnsemble:
    """The model for tables that hold only `columns`, which are ascending and are all that its trees read."""
    schema, place = model.schema, {column: at for at, column in enumerate(columns.tolist())}
    if len(place) == schema.n_columns:
        return model
    narrow = Schema(
        len(place),
        schema.labels and tuple(schema.labels[column] for column in place),
        tuple((place[entry[0]], *entry[1:]) for entry in schema.encoded if entry[0] in place),
        tuple(place[column] for column in schema.empty if column in place),
    )
    kept = np.flatnonzero(np.isin(model.features.column, columns))
    parts = [model.features[feature] for feature in kept.tolist()]
    features = Features.of([(place[column], edges, levels) for column, edges, levels in parts])
    used = model.trees.feature
    renumbered = np.where(used == LEAF, LEAF, kept.searchsorted(used)).astype(np.int32)
    return replace(model, schema=narrow, features=features, trees=replace(model.trees, feature=renumbered))


def running_means(outputs: Iterator[NDArray[np.float64]]) -> Iterator[NDArray[np.float64]]:
    total = np.zeros(())
    for count, output in enumerate(outputs, 1):
        total = total + output
        yield total / count
