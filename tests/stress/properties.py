"""What must hold for any fitted booster, forest or tree, judged with plain NumPy."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.base import is_classifier

from fastensemble.boosting.base import GradientBoosting
from tests.oracle.losses import pointwise
from tests.stress.cases import LOG_LINKS

LEAF = -1
# By loss: the reported one over the oracle's, and its size for a target, which sets the tolerance.
LOSS_FACTORS = {"squared_error": 2, "poisson": 2, "gamma": 2, "tweedie": 2}
LOSS_SIZES = {
    "squared_error": np.var,
    "poisson": np.mean,
    "gamma": lambda y: 2,
    "tweedie": lambda y: y.mean() ** 0.5,
}


def assert_same_model(one, other):
    for part in ("features", "trees"):
        for name, expected in vars(getattr(one.model_, part)).items():
            assert_array_equal(getattr(getattr(other.model_, part), name), expected, f"{part}.{name}")
    for name in (
        "baseline_",
        "train_score_",
        "validation_score_",
        "oob_prediction_",
        "oob_decision_function_",
    ):
        assert_array_equal(getattr(other, name, 0), getattr(one, name, 0), name)


def _left_children(trees):
    return trees.child + np.repeat(trees.start[:-1], np.diff(trees.start))


def walked_leaves(fitted, X):
    """(rows, trees), counted from the first tree's root."""
    features, trees, table = fitted.model_.features, fitted.model_.trees, fitted._read(X)
    bins = np.zeros((len(features), len(X)), int)
    for at in np.unique(trees.feature[trees.feature != LEAF]):
        column, edges, level_bins = features[at]
        if len(level_bins):
            bins[at] = np.append(level_bins, 0).take(table.column(column), mode="clip")
        else:
            values = X[:, column].astype(float)
            bins[at] = np.where(np.isnan(values), 0, 1 + edges.searchsorted(values))
    nodes, left = np.tile(trees.start[:-1], (len(X), 1)), _left_children(trees)
    while len((inner := np.nonzero(trees.feature[nodes] != LEAF))[0]):
        at = nodes[inner]
        own = bins[trees.feature[at], inner[0]]
        nodes[inner] = left[at] + np.where(own == 0, trees.missing_right[at], own > trees.threshold[at])
    return nodes


def summed_leaves(fitted, leaves):
    """The raw scores, as (rows, outputs)."""
    model, trees = fitted.model_, fitted.model_.trees
    raw = np.tile(model.baseline, (len(leaves), 1))
    for output, nodes in zip(trees.output, leaves.T, strict=True):
        raw[:, output : output + trees.values.shape[1]] += trees.values[trees.child[nodes]]
    return raw / (len(trees) if model.averages else 1)


def linked(fitted, raw):
    """What `outputs` should give."""
    loss = getattr(fitted, "loss", None)
    if loss in LOG_LINKS:
        return np.exp(raw)
    if loss in ("log_loss", "exponential"):
        if raw.shape[1] > 1:
            return expit(raw) if fitted.n_outputs_ > 1 else softmax(raw, axis=1)
        return expit(raw * [-1, 1] * (2 if loss == "exponential" else 1))
    return np.sort(raw) if np.ndim(getattr(fitted, "alpha", 0)) else raw


def outputs(fitted, X):
    """The numbers or the probabilities, as (rows, outputs)."""
    found = fitted.predict_proba(X) if is_classifier(fitted) else fitted.predict(X)
    return np.array(found)[:, :, 1].T if isinstance(found, list) else found.reshape(len(found), -1)


def assert_near(found, expected, tolerance, what):
    """Relative to the largest value."""
    assert_allclose(found, expected, 0, tolerance * np.abs(expected).max(), False, what)


def check_shapes(case, fitted, leaves):
    """Covers add up, and the trees keep to their limits. `leaves` are those of the training rows."""
    trees, weights = fitted.model_.trees, case.arguments.get("sample_weight", np.ones(len(leaves)))
    splits = np.flatnonzero(trees.feature != LEAF)
    left = _left_children(trees)[splits]
    assert_allclose(trees.cover[left] + trees.cover[left + 1], trees.cover[splits], 1e-5, err_msg="covers")
    assert (trees.cover >= 0).all(), "covers are weights"
    assert np.isfinite(trees.gain).all(), "gains are finite"
    assert np.diff(trees.start).max() < 2 * (fitted.max_leaf_nodes or len(leaves)), "max_leaf_nodes"
    _check_paths(fitted, splits, left)
    if fitted.model_.features.is_categorical.any():  # training rows are encoded from the other folds
        return
    counts = np.bincount(leaves[weights > 0].ravel(), minlength=len(trees.feature))
    is_leaf = trees.feature == LEAF
    is_leaf[trees.start[:-1]] = False
    assert (counts[is_leaf] >= fitted.min_samples_leaf).all(), "min_samples_leaf"
    if sees_every_row(fitted):
        totals = np.bincount(leaves.ravel(), weights.repeat(len(trees)), len(trees.feature)) / weights.sum()
        shares = trees.cover / trees.cover[0]
        assert_allclose(shares[is_leaf], totals[is_leaf], 1e-5, 1e-11, err_msg="a cover is its rows' weight")


def sees_every_row(fitted):
    if isinstance(fitted, GradientBoosting):
        return fitted.subsample == "auto" and not fitted.do_early_stopping_
    return not getattr(fitted, "bootstrap", False) and getattr(fitted, "class_weight", None) is None


def _check_paths(fitted, splits, left):
    trees, sets = fitted.model_.trees, getattr(fitted, "interaction_cst", None)
    if fitted.max_depth is None and sets is None:
        return
    paths, columns = dict.fromkeys(trees.start.tolist(), ()), fitted.model_.features.column
    for node, child in zip(splits.tolist(), left.tolist(), strict=True):
        paths[child] = paths[child + 1] = (*paths[node], int(columns[trees.feature[node]]))
    assert max(map(len, paths.values())) <= (fitted.max_depth or np.inf), "max_depth"
    used = set(map(frozenset, paths.values()))
    if isinstance(sets, str):
        assert max(map(len, used)) <= (2 if sets == "pairwise" else 1), "interaction_cst"
    elif sets is not None:
        sets = [*sets, set(range(fitted.n_features_in_)).difference(*sets)]
        assert all(any(map(path.issubset, sets)) for path in used), "interaction_cst"


def check_monotone(rng, case, fitted):
    X, directions = case.X, np.array(fitted.monotonic_cst)
    for column in rng.permutation(np.flatnonzero(directions))[:4]:
        values = np.unique(rng.choice(X[:, column], 40))
        values = values[values == values]
        if len(values) > 1:
            grid = X[rng.integers(len(X), size=20)].repeat(len(values), axis=0)
            grid[:, column] = np.tile(values, 20)
            found = outputs(fitted, grid).reshape(20, len(values), -1)
            found = found[:, :, 1:] if is_classifier(fitted) and case.y.ndim == 1 else found
            assert (np.diff(found, axis=1) * directions[column] >= 0).all(), f"column {column} is monotone"


def check_training_loss(case, fitted, raw):
    """The scores that the grower kept are those that the model predicts."""
    name, y = fitted.loss, case.y.reshape(len(raw), -1)
    if name == "huber" or fitted.do_early_stopping_ or fitted.model_.features.is_categorical.any():
        return
    if y.shape[1] > 1 and not is_classifier(fitted):  # each output is judged on its own scale
        return
    if name == "log_loss" and raw.shape[1] > y.shape[1]:
        losses = pointwise("softmax", case.y, raw.T)
    elif name == "absolute_error":
        losses = np.abs(y - raw).mean(axis=1)
    else:
        parameter = np.array(getattr(fitted, "tweedie_power" if name == "tweedie" else "alpha", 0))
        losses = pointwise("logistic" if name == "log_loss" else name, y, raw, parameter).mean(axis=1)
    weights = case.arguments.get("sample_weight")
    expected = np.average(losses, weights=weights) * LOSS_FACTORS.get(name, 1)
    floor = 1e-5 * LOSS_SIZES.get(name, np.std)(y)
    assert_allclose(fitted.train_score_[-1], expected, 1e-3, floor, err_msg="the training loss")


def check_leaf_values(case, fitted, leaves):
    """A leaf holds the mean, or a median, of its rows."""
    if not sees_every_row(fitted) or fitted.monotonic_cst or fitted.model_.features.is_categorical.any():
        return
    trees, nodes = fitted.model_.trees, leaves[:, -1]
    weights = case.arguments.get("sample_weight", np.ones(len(nodes)))
    y = case.y.reshape(len(nodes), -1)
    y = y == fitted.classes_ if is_classifier(fitted) and case.y.ndim == 1 else y
    values, slack = trees.values[trees.child[nodes]], 1e-6 * np.abs(y).max()
    if fitted.criterion == "absolute_error":
        pulls, room = np.sign(y - values) * (np.abs(y - values) > slack), np.abs(y - values) <= slack
    else:
        pulls, room = y - values, np.full(y.shape, slack)
    for pull, allowed in zip(pulls.T, room.T, strict=True):
        excess = np.abs(np.bincount(nodes, weights * pull)) - np.bincount(nodes, weights * allowed)
        assert excess.max() <= 1e-9 * weights.sum() * allowed.max(), "the leaves' values"


def check_quantiles(rng, case, fitted, leaves, rows):
    levels = np.array([0, *np.sort(rng.random(3)), 1])
    found = fitted.predict_quantiles(case.X[rows], levels).reshape(len(rows), -1, len(levels))
    assert (np.diff(found) >= 0).all(), "quantiles ascend"
    assert np.isin(found, case.y).all(), "quantiles are targets"
    if not sees_every_row(fitted) or fitted.model_.features.is_categorical.any():
        return
    weights, y = case.arguments.get("sample_weight", np.ones(len(leaves))), case.y.reshape(len(leaves), -1)
    for row, quantiles in zip(rows[-3:], found[-3:], strict=True):
        mates = (leaves == leaves[row]) * weights[:, None]
        shares = (mates / mates.sum(axis=0)).mean(axis=1)
        below, reached = (
            np.tensordot(shares, test(y[:, :, None], quantiles), 1) for test in (np.less, np.less_equal)
        )
        assert (below <= levels + 1e-5).all(), "a quantile is too high"
        assert (reached >= levels - 1e-5).all(), "a quantile is too low"


def check_shapley(fitted, X, raw):
    found = fitted.shap_values(X).reshape(len(raw), raw.shape[1], -1)
    is_sorted = np.ndim(getattr(fitted, "alpha", 0)) > 0
    size = np.abs(fitted.model_.trees.values).max() + np.abs(raw).max() + np.finfo(float).tiny
    assert_allclose(
        found.sum(axis=2), np.sort(raw) if is_sorted else raw, 0, 1e-9 * size, False, "SHAP adds up"
    )
    return found
