import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression

import fastensemble as fe
from fastensemble.inspection import importances, permutation
from tests.meta.cases import numbers, raw_frame


def expected_rises(model, X, y, weights):
    """By member and column: the mean rise in error over every other out-of-bag row as the donor."""
    rises = np.zeros((len(model.estimators_), X.shape[1]))
    for rise, member, drawn in zip(rises, model.estimators_, model.estimators_samples_, strict=True):
        out = np.setdiff1d(np.flatnonzero(weights), drawn)
        rows, donors = (out[each] for each in np.nonzero(~np.eye(len(out), dtype=bool)))
        for column in range(X.shape[1]):
            mixed = np.where(np.arange(X.shape[1]) == column, X[donors], X[rows])
            misses = np.array([member.predict(table) - y[rows] for table in (mixed, X[rows])])
            after, before = np.average(misses != 0 if is_classifier(model) else misses**2, 1, weights[rows])
            rise[column] = after - before
    return rises


@pytest.mark.parametrize(
    "model", [fe.BaggingClassifier(), fe.BaggingRegressor(), fe.BaggingRegressor(LinearRegression())]
)
def test_permutation_importance_is_on_average_the_rise_over_all_donors(model):
    (X, y), weights = numbers(3 * is_classifier(model), 150, 3), np.arange(150.0) % 4
    model = clone(model).set_params(random_state=0).fit(X, y, weights)
    draws = [
        importances(model, X, y, sample_weight=weights, random_state=seed).permutation for seed in range(20)
    ]
    gaps = np.mean(draws, axis=0) - expected_rises(model, X, y, weights).mean(axis=0)
    assert (
        np.abs(gaps) < 4 * np.std(draws, axis=0) / np.sqrt(20) + 0.03 * np.abs(np.mean(draws, axis=0))
    ).all()


def test_the_standard_error_is_the_spread_between_forests():
    X, y = numbers()
    tables = [
        importances(fe.RandomForestRegressor(20, random_state=seed).fit(X, y), X, y, random_state=seed)
        for seed in range(40)
    ]
    spread = np.std([table.permutation for table in tables], axis=0, ddof=1)
    assert_allclose(np.mean([table.permutation_se for table in tables], axis=0), spread, rtol=0.35)


def test_small_blocks_of_rows_and_threads_leave_the_result_alone(monkeypatch):
    X, y = numbers(0, 3000)
    model = fe.RandomForestRegressor(10, random_state=0, n_jobs=1).fit(X, y)
    whole = importances(model, X, y).permutation
    assert_array_equal(importances(model.set_params(n_jobs=3), X, y).permutation, whole)
    means = []
    for cells in (permutation.BLOCK_CELLS, 1):
        monkeypatch.setattr(permutation, "BLOCK_CELLS", cells)
        means.append(
            np.mean([importances(model, X, y, random_state=seed).permutation for seed in range(12)], 0)
        )
    assert_allclose(*means, atol=0.04)


def test_the_table_is_labelled_and_an_id_column_of_noise_has_no_permutation_importance():
    frame, y = raw_frame(2, 1500)
    frame["id"] = (np.arange(1500) % 500).astype(str)
    model = fe.RandomForestClassifier(40, random_state=0).fit(frame, y)
    table = pd.DataFrame(importances(model, frame.iloc[:, ::-1], y)).set_index("column")
    assert table.index.tolist() == frame.columns.tolist()
    assert table.columns.tolist() == ["gain", "splits", "permutation", "permutation_se"]
    assert abs(table["permutation"]["id"]) < 0.005
    assert (table["permutation"] > 3 * table["permutation_se"])[:4].all()
    assert table["splits"].sum() == sum(tree.get_n_leaves() - 1 for tree in model.estimators_)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, sparse.csr_array, np.ndarray.tolist])
def test_any_member_is_shuffled_in_any_container(container):
    X, y = numbers()
    model = fe.BaggingRegressor(fe.ExtraTreesRegressor(2), 4, max_features=3, bootstrap=True, random_state=0)
    expected = importances(model.fit(X, y), X, y)
    table = importances(model.fit(container(X), y), container(X), y)
    assert_array_equal(table.permutation, expected.permutation)
    assert min(table.permutation[:2]) > 5 * max(table.permutation[2:])
    assert table.splits.sum() == sum(
        tree.get_n_leaves() - 1 for each in model.estimators_ for tree in each.estimators_
    )


@pytest.mark.parametrize(
    "model",
    [
        fe.DecisionTreeRegressor(max_depth=1),
        fe.AdaBoostClassifier(n_estimators=1),
        fe.GradientBoostingRegressor(n_estimators=1, max_depth=1),
    ],
)
def test_gain_and_splits_need_no_rows(model):
    table = importances(clone(model).fit(*numbers(2)))
    assert table.column == ["x0", "x1", "x2", "x3"]
    assert table.gain.tolist() == table.splits.tolist() == [1, 0, 0, 0]


def test_a_forest_without_splits_has_no_importances():
    X, y = np.ones((30, 2)), np.arange(30.0)
    assert not importances(fe.RandomForestRegressor(3).fit(X, y), X, y).permutation.any()


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        fe.RandomForestClassifier(3),
        fe.RandomForestClassifier(3, max_depth=2, class_weight="balanced_subsample"),
        fe.RandomForestClassifier(3, ccp_alpha=0.01, monotonic_cst={0: 1}, class_weight="balanced"),
        fe.BaggingClassifier(n_estimators=3, max_features=0.7),
    ],
)
def test_rows_that_changed_places_within_their_class_are_refused(model, is_weighted):
    X, y = numbers(2)
    weights = np.random.default_rng(0).exponential(size=len(y)) ** 4 if is_weighted else None
    model.fit(X, y, weights)
    assert importances(model, X, y, sample_weight=weights).permutation.max() > 0
    X[y == y[0]] = X[y == y[0]][::-1]
    with pytest.raises(ValueError, match="same order"):
        importances(model, X, y, sample_weight=weights)


def test_other_rows_than_those_of_training_are_refused():
    X, y = numbers()
    model = fe.RandomForestRegressor(3).fit(X, y)
    for rows in (numbers(seed=1), (X[::-1], y[::-1]), (X + 1, y), (X[1:], y[1:])):
        with pytest.raises(ValueError, match="was fitted on"):
            importances(model, *rows)
    with pytest.raises(ValueError, match="bootstrap=True"):
        importances(fe.ExtraTreesRegressor(3).fit(X, y), X, y)
    with pytest.raises(TypeError, match="forests or bagging"):
        importances(fe.AdaBoostRegressor(n_estimators=2).fit(X, y), X, y)


def test_a_parameter_that_changed_since_the_fit_is_named_as_a_cause():
    X, y = numbers(2)
    model = fe.RandomForestClassifier(3, random_state=0).fit(X, y).set_params(max_bins=4)
    with pytest.raises(ValueError, match="max_bins has been changed"):
        importances(model, X, y)
