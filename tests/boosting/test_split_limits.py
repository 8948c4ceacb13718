import numpy as np
import pandas as pd
import pytest

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from tests.boosting.boosters import LOSSES, booster_for, curved, quick_default, squared_error

X, Y = curved(600)
STEP = np.repeat([0.0, 1.0], [30, 70])[:, None]
ONE_SPLIT = {"n_estimators": 1, "learning_rate": 1.0, "max_leaf_nodes": 2}


def along_column(predict, column, n_rows=25):
    """(rows, 60 ascending values of the column, ...)."""
    grid = np.repeat(X[:n_rows], 60, axis=0)
    grid[:, column] = np.tile(np.linspace(-3, 3, 60), n_rows)
    predicted = predict(grid)
    return predicted.reshape(n_rows, 60, -1)


def column_sets(model):
    """The columns on each path from a root to a leaf."""
    trees, column = model.model_.trees, model.model_.features.column

    def paths(root, node, above):
        if trees.feature[node] < 0:
            return {above}
        above, child = above | {int(column[trees.feature[node]])}, root + trees.child[node]
        return paths(root, child, above) | paths(root, child + 1, above)

    return [paths(root, root, frozenset()) for root in trees.start[:-1]]


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "softmax"])
def test_a_monotonic_constraint_holds_for_every_loss(name):
    y = Y > 0 if name in ("logistic", "exponential") else np.exp(Y / 2)
    model = booster_for(name, n_estimators=15, monotonic_cst={0: 1, 1: -1}).fit(X, y)
    predict = getattr(model, "decision_function", model.predict)
    rises, falls = np.diff(along_column(predict, 0), axis=1), np.diff(along_column(predict, 1), axis=1)
    assert rises.min() == 0 < rises.max()
    assert falls.max() == 0 > falls.min()


@pytest.mark.parametrize(
    ("parameters", "y"),
    [
        ({}, Y),
        ({"loss": squared_error}, Y),
        ({"loss": "quantile", "alpha": [0.1, 0.5, 0.9]}, Y),
        ({"max_bins": 1000}, np.c_[Y, -Y]),
    ],
    ids=["default", "own loss", "quantiles", "outputs"],
)
def test_a_monotonic_constraint_holds_for_the_mean_of_the_members(parameters, y):
    model = quick_default(monotonic_cst=[1, 0, 0, 0, 0], n_iter_no_change=3, **parameters).fit(X, y)
    rises = np.diff(along_column(model.predict, 0), axis=1)
    assert rises.min() == 0 < rises.max()


def test_interaction_constraints_name_the_users_columns_whatever_their_encoding():
    frame = pd.DataFrame(X, columns=list("abcde")).assign(a=np.round(X[:, 0] * 2).astype(str))
    model = quick_default(interaction_cst=[["a", "b"], ["b", 2]], max_bins=600).fit(frame, Y)
    paths = set().union(*column_sets(model))
    assert all(path <= {0, 1} or path <= {1, 2} or path <= {3, 4} for path in paths)
    assert {frozenset({0, 1}), frozenset({1, 2})} <= paths


def test_a_warm_start_may_loosen_interaction_constraints_but_not_tighten_them():
    model = booster_for("squared_error", interaction_cst="no_interactions", warm_start=True).fit(X, Y)
    model.set_params(n_estimators=6, interaction_cst="pairwise").fit(X, Y)
    assert [max(map(len, paths)) for paths in column_sets(model)] == [1, 1, 1, 2, 2, 2]
    with pytest.raises(ValueError, match="interaction_cst"):
        model.set_params(n_estimators=9, interaction_cst="no_interactions").fit(X, Y)


def test_each_tree_draws_its_own_columns():
    model = booster_for("squared_error", n_estimators=30, colsample_bytree=0.4).fit(X, Y)
    used = [frozenset().union(*paths) for paths in column_sets(model)]
    assert max(map(len, used)) == 2
    assert len(set(used)) > 5


def first_sums(name, scale):
    """A target for STEP, and the gradients' and the hessians' sums on either side, in the target's units."""
    y = np.where(STEP[:, 0], 5.0, 2.0) * scale
    if name == "logistic":
        y = STEP[:, 0]
    hessian = {"poisson": y.mean(), "logistic": y.mean() * (1 - y.mean())}.get(name, 1.0)
    return y, np.add.reduceat(y.mean() - y, [0, 30]), np.array([30, 70]) * hessian


IN_USERS_UNITS = pytest.mark.parametrize(
    ("name", "parameters", "scale"),
    [
        ("squared_error", {}, 1e-4),
        ("squared_error", {"loss": squared_error}, 300),
        ("poisson", {}, 300),
        ("logistic", {}, 1),
    ],
    ids=["squared_error", "own loss", "poisson", "logistic"],
)


@IN_USERS_UNITS
@pytest.mark.parametrize("knob", ["min_child_weight", "min_split_gain"])
def test_a_split_needs_the_least_weight_and_gain(knob, name, parameters, scale):
    y, gradients, hessians = first_sums(name, scale)
    limit = hessians.min() if knob == "min_child_weight" else (gradients**2 / hessians).sum()
    models = [booster_for(name, **ONE_SPLIT, **parameters, **{knob: limit * each}) for each in (0.99, 1.01)]
    assert [len(model.fit(STEP, y).model_.trees.values) for model in models] == [2, 1]


@IN_USERS_UNITS
def test_l1_regularization_is_taken_off_a_leafs_gradients(name, parameters, scale):
    y, gradients, hessians = first_sums(name, scale)
    model = booster_for(name, **ONE_SPLIT, **parameters, l1_regularization=0.75 * gradients[0]).fit(STEP, y)
    np.testing.assert_allclose(model.model_.trees.values.ravel(), -0.25 * gradients / hessians, rtol=1e-4)


@pytest.mark.parametrize("kind", [GradientBoostingRegressor, GradientBoostingClassifier])
def test_all_the_limits_together_give_one_model_for_any_threads(kind):
    limits = {"l1_regularization": 0.5, "min_child_weight": 3, "min_split_gain": 0.1, "colsample_bytree": 0.8}
    limits |= {"monotonic_cst": {0: 1}, "interaction_cst": [[1, 2]], "n_estimators": 20}
    one, other = (quick_default(kind, n_jobs=n_jobs, **limits).fit(X, (Y > 0) * 1) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.model_.trees.values, other.model_.trees.values)
    assert one.score(X, Y > 0) > 0.3
