"""Taking an ensemble of trees apart."""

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


def one_tree(model: TreeEnsemble, index: int) -> TreeEnsemble:
    trees = model.trees
    first, stop = trees.start[index : index + 2]
    nodes = {name: getattr(trees, name)[first:stop] for name in NODE_FIELDS}
    tree = replace(trees, start=np.array([0, stop - first]), output=trees.output[index : index + 1], **nodes)
    return replace(model, trees=own_leaf_values(tree))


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
    trees = replace(
        model.trees, feature=np.where(used == LEAF, LEAF, kept.searchsorted(used)).astype(np.int32)
    )
    return replace(model, schema=narrow, features=features, trees=trees)


def running_means(outputs: Iterator[NDArray[np.float64]]) -> Iterator[NDArray[np.float64]]:
    total = np.zeros(())
    for count, output in enumerate(outputs, 1):
        total = total + output
        yield total / count
