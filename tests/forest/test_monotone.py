"""Monotonic constraints, checked on every row that a table's bins allow."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import fastensemble as fe
from fastensemble.forest import monotone
from tests.forest.test_several_outputs import EVERY_CRITERION, LABEL_CRITERIA, model_for, outputs
from tests.kernels.guards import guarded_buffers
from tests.oracle.bins import assert_same_trees, bin_table, split_up
from tests.oracle.tables import coarse_table, target_for

VALUES = np.append(np.arange(9.0) - 3, np.nan)
GRID = np.stack(np.meshgrid(*[VALUES] * 4, indexing="ij"), axis=-1).reshape(-1, 4)
DIRECTIONS = [1, 0, 0, -1]


def case(criterion, n_outputs=1):
    """The truth rises and falls in both constrained columns. Only the first two have missing values."""
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 600, 4, 9, missing=[0.1, 0.1, 0, 0])
    name = "logistic" if criterion in LABEL_CRITERIA else criterion
    Y = [target_for(name, rng, X * (-1) ** output + np.roll(X, 2, axis=1)) for output in range(n_outputs)]
    return X, np.column_stack(Y).squeeze(), rng.uniform(0.2, 4, len(X))


def predicted(model, X):
    has_classes = model.n_outputs_ == 1 and hasattr(model, "predict_proba")
    return model.predict_proba(X)[:, 1] if has_classes else outputs(model, X)


def steps(model):
    """For each constrained column, its smallest and its largest step in the right direction."""
    cube = predicted(model, GRID).reshape(*[len(VALUES)] * 4, -1)
    changes = np.diff(cube[:-1], axis=0), -np.diff(cube[:, :, :, :-1], axis=3)
    return np.array([(each.min(), each.max()) for each in changes]).T


@EVERY_CRITERION
@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("options", [{}, {"max_leaf_nodes": 60}, {"ccp_alpha": 0.001}], ids=str)
def test_predictions_never_move_against_a_constraint(criterion, n_outputs, family, options):
    data, forest = case(criterion, n_outputs), model_for(criterion, family, n_estimators=2, **options)
    assert (steps(forest.fit(*data))[0] < 0).all()
    smallest, largest = steps(forest.set_params(monotonic_cst=DIRECTIONS).fit(*data))
    assert (smallest == 0).all()
    assert (largest > 0).all()
    assert criterion != "poisson" or forest.predict(GRID).min() > 0
    assert (
        criterion not in LABEL_CRITERIA
        or 0 <= predicted(forest, GRID).min() < predicted(forest, GRID).max() <= 1
    )


@pytest.mark.parametrize("most_members", [2, 3, 17])
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_tree_that_takes_many_groups_is_monotonic(most_members, n_outputs, monkeypatch):
    monkeypatch.setattr(monotone, "MOST_MEMBERS", most_members)
    with guarded_buffers():
        model = fe.DecisionTreeRegressor(monotonic_cst=DIRECTIONS, random_state=0).fit(*case("", n_outputs))
    assert (steps(model)[0] == 0).all()


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_a_column_of_several_features_is_monotonic_beside_categories(splitter):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": rng.integers(30, size=2000).astype(str), "price": rng.random(2000)})
    y = np.sin(12 * X.price) - 4 * X.price + X.town.astype(int) % 3 + rng.normal(size=2000) / 3
    model = fe.DecisionTreeRegressor(
        splitter=splitter, max_bins=900, monotonic_cst={"price": -1}, random_state=0
    )
    assert (model.fit(X, y).model_.features.column == 1).sum() == 4
    for town in ("0", "7", "29", "unseen"):
        curve = model.predict(pd.DataFrame({"town": town, "price": np.linspace(0, 1, 3000)}))
        assert np.diff(curve).max() == 0
        assert curve[0] > curve[-1] + 2


def test_leaves_move_no_more_than_the_constraints_need(monkeypatch):
    monkeypatch.setattr(monotone, "MOST_SWEEPS", 2000)
    X, y, weights = case("squared_error")
    model = fe.DecisionTreeRegressor(max_leaf_nodes=30, monotonic_cst=DIRECTIONS, random_state=0)
    cube = model.fit(X, y, weights).apply(GRID).reshape([len(VALUES)] * 4)
    leaves, of_row = np.unique(model.apply(X), return_inverse=True)
    cube, totals = leaves.searchsorted(cube), np.bincount(of_row, weights)
    sides = (cube[:-2], cube[1:-1]), (cube[..., 1:-1], cube[..., :-2])
    pairs = np.unique(np.hstack([[lower.ravel(), upper.ravel()] for lower, upper in sides]), axis=1)
    rises, means = np.eye(30)[pairs[1]] - np.eye(30)[pairs[0]], np.bincount(of_row, weights * y) / totals
    pulls = optimize.nnls((rises / np.sqrt(totals)).T, -means * np.sqrt(totals))[0]  # the dual problem
    assert pulls.any()
    assert_allclose(model.predict(X), (means + pulls @ rises / totals)[of_row], atol=1e-6)


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson", "gini"])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_only_missing_values_are_split_off_against_a_constraint(splitter, criterion, n_outputs):
    x = np.repeat([1.0, 2.0], 30)
    Y = np.tile((x == 1)[:, None] + (criterion == "poisson") * 1, n_outputs).squeeze()
    model = model_for(criterion, "DecisionTree", splitter=splitter, monotonic_cst=[1])
    assert model.fit(x[:, None], Y).get_n_leaves() == 1
    for gaps in (np.where(x == 1, np.nan, x), np.where(x == 2, np.nan, x)):
        assert_array_equal(model.fit(gaps[:, None], Y).predict(gaps[:, None]), Y)


def test_a_root_takes_the_best_split_that_goes_the_right_way():
    X, y, _ = case("squared_error")
    x, y = X[:, 3], y + np.cos(X[:, 3]) + X[:, 3] / 4
    model = fe.DecisionTreeRegressor(max_depth=1, monotonic_cst=[-1]).fit(x[:, None], y + 3 * (x == -3))
    y = y + 3 * (x == -3)
    falls = {cut: y[x <= cut].mean() - y[x > cut].mean() for cut in VALUES[:-2]}
    best = max(falls, key=lambda cut: falls[cut] * np.sqrt(np.var(x <= cut)))
    [stump] = split_up(model.model_.trees)
    assert_array_equal(stump.apply(bin_table(x[:, None], model.model_.features)) == 1, x <= best)


def test_a_true_constraint_costs_the_other_columns_nothing():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 3000, 4))
    y, forest = X[:, 0] + X[:, 1] + rng.normal(size=3000), fe.RandomForestRegressor(20, random_state=0)
    free, bound = (
        np.mean((forest.set_params(monotonic_cst=cst).fit(X, y).predict(new) - new[:, 0] - new[:, 1]) ** 2)
        for cst in (None, {0: 1})
    )
    assert bound < free


def test_threads_containers_warm_starts_and_files_keep_the_model(tmp_path):
    X, y, weights = case("gini")
    X[:, 3] *= np.arange(len(X)) % 9 == 0
    whole = fe.RandomForestClassifier(5, monotonic_cst=DIRECTIONS, random_state=0, n_jobs=1).fit(
        X, y, weights
    )
    parts = fe.RandomForestClassifier(2, monotonic_cst=DIRECTIONS, random_state=0, n_jobs=3, warm_start=True)
    parts.fit(sparse.csr_array(X), y, weights).save(tmp_path / "forest.fe")
    parts = fe.load(tmp_path / "forest.fe").set_params(n_estimators=5).fit(X, y, weights)
    assert_same_trees(parts.model_.trees, whole.model_.trees)
    assert_allclose(parts.predict_proba(GRID).sum(axis=1), 1)
