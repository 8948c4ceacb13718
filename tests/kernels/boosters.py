"""The CPU booster on a matrix of numbers, without an estimator round it."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.limits import NO_LIMIT, TreeLimits
from fastensemble.data.bins import bin_tables, stored_counts
from fastensemble.data.features import Features
from fastensemble.data.table import Table
from fastensemble.losses import classification_loss, multilabel_loss, regression_loss
from tests.oracle.bins import Tree
from tests.oracle.tables import coarse_table, target_for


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


def loss_named(name, n_targets=1):
    if name == "quantiles":
        return regression_loss("quantile", (0.1, 0.5, 0.7), 1.3)
    if name == "logistic" and n_targets > 1:
        return multilabel_loss("log_loss", n_targets)
    if name in ("logistic", "softmax", "exponential"):
        return classification_loss(name if name == "exponential" else "log_loss", 2 + (name == "softmax"))
    return regression_loss(name, 0.7, 1.3, n_targets)


def task_for(name, y, max_leaves=8, min_leaf_rows=1, max_features=NO_LIMIT, monotone=None, **changes):
    loss = loss_named(name, *y.shape[1:])
    task = BoostingTask(
        loss=loss,
        target=y.astype(np.float32),
        weights=None,
        is_validation=np.zeros(len(y), bool),
        scores=np.zeros((loss.n_outputs, 1), np.float32),
        limits=TreeLimits(max_leaves, NO_LIMIT, 2, min_leaf_rows, max_features, monotone),
        learning_rate=0.5,
        l2=1.0,
        subsample=1.0,
        wide=False,
        reported_delta=0.7,
    )
    return replace(task, **changes)


def grow_rounds(booster, task, n_rounds=3):
    """The trees, and the losses before the first round and after each."""
    trees, losses = [], [booster.evaluate(task.loss.parameter)]
    for key in range(n_rounds):
        trees += booster.grow_round(key)
        losses.append(booster.evaluate(task.loss.parameter))
    return trees, losses


def grow_on_outside_gradients(booster, task):
    trees = []
    for key in range(3):
        errors = booster.scores(slice(None)) - task.target.T
        booster.set_gradients(errors, 1 + errors**2)
        trees += booster.grow_round(key)
    return trees, []


def assert_same_rounds(grown, expected):
    for tree, expected_tree in zip(grown[0], expected[0], strict=True):
        for name in expected_tree.dtype.names:
            np.testing.assert_array_equal(tree[name], expected_tree[name], err_msg=name, strict=True)
    assert grown[1] == expected[1]


def targets_for(name, rng, X, n_targets):
    """Each follows other columns."""
    kind = "quantile" if name == "quantiles" else name
    columns = [target_for(kind, rng, np.roll(X, -at, axis=1)) for at in range(n_targets)]
    return np.column_stack(columns) if n_targets > 1 else columns[0]


def case(name, n_rows=1500, n_columns=6, n_targets=1, zeros=0.0, is_plain=False, **options):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, n_rows, n_columns, missing=0.1, zeros=zeros)
    if not is_plain:
        options |= {"weights": rng.uniform(0.2, 3, n_rows).astype(np.float32), "subsample": 0.8}
        options |= {"is_validation": rng.random(n_rows) < 0.2}
    return X, task_for(name, targets_for(name, rng, X, n_targets), **{"max_leaves": 12} | options)


def options_for(n_columns):
    """Each way to limit a tree, by name."""
    columns = np.arange(n_columns)
    options = {
        "monotone": {"monotone": np.int8(columns % 3 - 1)},
        "interactions": {"interactions": np.array([columns % 2 == 0, columns % 2 == 1, columns < 2])},
        "l1": {"l1": 3.0},
        "least amounts": {"min_child_weight": 25.0, "min_split_gain": 0.5},
        "columns": {"tree_columns": n_columns - 2, "max_features": 2},
    }
    everything = {name: value for option in options.values() for name, value in option.items()}
    return options | {"all": everything | {"smoothing": 10.0, "max_thresholds": 8}}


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
