"""Pruning one grown tree, by cost and complexity or by the gain of each split."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.forest_task import ForestTask
from fastensemble.forest.members import parents_of
from fastensemble.model.trees import Trees
from fastensemble_kernels.cpu.heap import Heap
from fastensemble_kernels.cpu.pruning import UNSETTLED, Blocks, Offer, price_splits
from fastensemble_kernels.layout import LEAF, NODE_FIELDS
from fastensemble_kernels.structs import Records


def split_prices(tree: Trees) -> NDArray[np.float64]:
    """By node: the lowest `ccp_alpha` that makes it a leaf or removes it."""
    is_split = tree.feature != LEAF
    count = int(is_split.sum())
    blocks = Blocks(
        count=count,
        parent=(np.cumsum(is_split, dtype=np.int64) - 1)[parents_of(tree)[is_split]],
        top=np.arange(count, dtype=np.int64),
        gain=tree.gain[is_split] / float(tree.cover[0]),
        size=np.ones(count),
        price=np.full(count, UNSETTLED),
        offers=Records(Offer, 2 * count),
        queue=Heap(items=np.empty(count, np.int64)),
    )
    price_splits(blocks)
    prices = np.zeros(len(is_split))
    prices[is_split] = blocks.price
    return prices


def gainful_splits(tree: Trees, least: float) -> NDArray[np.bool_]:
    """By node: whether it and all the splits above it lower the mean impurity by at least `least`."""
    splits, above = (tree.feature != LEAF) & (tree.gain >= least * float(tree.cover[0])), parents_of(tree)
    while above.any():
        splits, above = splits & splits[above], above[above]
    return splits & splits[0]


def pruned(tree: Trees, splits: NDArray[np.bool_]) -> Trees:
    """Only `splits`, which include their ancestors. Each leaf gets a row of values, which is left at zero."""
    stays = splits[parents_of(tree)]
    stays[0] = True
    nodes = {name: getattr(tree, name)[stays] for name in NODE_FIELDS}
    is_leaf = ~splits[stays]
    for name in ("threshold", "missing_right", "gain"):
        nodes[name][is_leaf] = 0
    nodes["feature"][is_leaf] = LEAF
    nodes["child"][~is_leaf] = (np.cumsum(stays) - 1)[nodes["child"][~is_leaf]]
    nodes["child"][is_leaf] = np.arange(is_leaf.sum())
    values = np.zeros((is_leaf.sum(), tree.values.shape[1]))
    return replace(tree, start=np.array([0, len(is_leaf)]), values=values, n_shared=0, **nodes)


def with_leaf_values(
    tree: Trees, leaves: NDArray[np.int32], weights: NDArray[np.float64], task: ForestTask
) -> Trees:
    """Fill in a pruned tree's values. `leaves` and the whole-numbered `weights` are by training row."""
    groups, target, (n_leaves, width) = tree.child[leaves].astype(np.intp), task.target, tree.values.shape
    totals = np.bincount(groups, weights, n_leaves).astype(np.float64)
    if task.n_classes:
        sums = np.bincount(groups * width + target, weights, n_leaves * width).reshape(n_leaves, width)
        # The rows of the pure classes come first, as in an unpruned tree, so that the two can be joined.
        values, child = np.vstack([np.eye(width), sums / totals[:, None]]), tree.child.copy()
        child[tree.feature == LEAF] += width
        return replace(tree, values=values, child=child, n_shared=width)
    outputs = target.reshape(len(target), width).T
    if task.criterion == "absolute_error":
        columns = [_medians(groups, each, weights, totals) for each in outputs]
    else:  # dividing last keeps a share of a label within [0, 1]
        columns = [np.bincount(groups, weights * each, n_leaves) / totals for each in outputs]
    return replace(tree, values=np.column_stack(columns))


def _medians(
    groups: NDArray[np.intp], target: NDArray[Any], weights: NDArray[np.float64], totals: NDArray[np.float64]
) -> NDArray[np.float64]:
    order = np.lexsort((target, groups))
    running, halfway = np.cumsum(weights[order]), np.cumsum(totals) - totals / 2
    lower, upper = running.searchsorted(halfway, "left"), running.searchsorted(halfway, "right")
    return target[order[lower]] / 2 + target[order[upper]] / 2
