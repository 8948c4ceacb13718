"""The CPU booster on a matrix of numbers, without an estimator round it."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.limits import NO_LIMIT, TreeLimits
from fastensemble.data.bins import bin_tables, stored_counts
from fastensemble.data.features import Features
from fastensemble.data.table import Table
from fastensemble.losses import classification_loss, regression_loss
from tests.oracle.bins import Tree


def features_for(X):
    """A bin for each distinct value."""
    return Features.of(
        [
            (at, np.unique(column[~np.isnan(column)])[:-1], np.empty(0, np.uint8))
            for at, column in enumerate(X.T)
        ]
    )


def bins_for(X, features, as_sparse=False, rows=slice(None)):
    whole, share = (
        Table(*each.shape, sparse.csr_array(each) if as_sparse else each) for each in (X, X[rows])
    )
    return bin_tables(features, [share], 1, stored_counts(whole))


def loss_named(name):
    if name in ("logistic", "softmax", "exponential"):
        return classification_loss(name if name == "exponential" else "log_loss", 2 + (name == "softmax"))
    return regression_loss(name, 0.7, 1.3)


def task_for(name, y, max_leaves=8, min_leaf_rows=1, max_features=NO_LIMIT, **changes):
    loss = loss_named(name)
    task = BoostingTask(
        loss=loss,
        target=y.astype(np.float32),
        weights=None,
        is_validation=np.zeros(len(y), bool),
        scores=np.zeros((loss.n_outputs, 1), np.float32),
        limits=TreeLimits(max_leaves, NO_LIMIT, 2, min_leaf_rows, max_features),
        learning_rate=0.5,
        l2=1.0,
        subsample=1.0,
        wide=False,
        reported_delta=loss.parameter,
    )
    return replace(task, **changes)


def as_tree(grown):
    names = ("feature", "child", "threshold", "missing_right", "cover", "gain", "value")
    return Tree(*(grown[name] for name in names))


def rows_of_node(grower, node):
    size = grower.rows.block_rows
    return np.concatenate(
        [
            block * size + grower.order[block * size + start : block * size + stop].astype(int)
            for block, (start, stop) in enumerate(grower.spans[node])
        ]
    )
