import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import inspection

import fastensemble as fe
from fastensemble.explain import partial_dependence
from tests.explain.models import fitted, mixed_table

X, y = (part[:200] for part in mixed_table())


@pytest.mark.parametrize("column", X.columns)
@pytest.mark.parametrize("name", ["poisson", "forest of classes", "samme"])
def test_dependence_is_the_mean_prediction_with_the_column_replaced(name, column):
    model, weights = fitted(name), np.arange(len(X))
    found = partial_dependence(model, X, column, n_points=5, individual=True, sample_weight=weights)
    predict = getattr(model, "predict_proba", model.predict)
    expected = np.stack([predict(X.assign(**{column: value})) for value in found.grids[0]], axis=1)
    np.testing.assert_allclose(found.individual, expected, rtol=1e-12)
    np.testing.assert_allclose(found.average, np.average(expected, axis=0, weights=weights), rtol=1e-12)
    assert pd.isna(found.grids[0]).tolist() == [False] * 5 + [True] * int(X[column].isna().any())


def test_two_columns_with_grids_of_ones_own_in_any_container():
    model, grids = fitted("boosting"), {"town": ["Köln", "unseen", None], 3: [0, 4]}
    found = partial_dependence(model, pl.from_pandas(X.astype({"shop": int})), ["town", "count"], grids=grids)
    expected = [[model.predict(X.assign(town=a, count=b)).mean() for b in grids[3]] for a in grids["town"]]
    np.testing.assert_allclose(found.average, expected)


def test_a_sparse_column_of_rare_values_gets_a_useful_grid():
    rows = np.zeros((4000, 2))
    rows[:60, 1] = np.arange(1, 61)
    model = fe.DecisionTreeRegressor().fit(sparse.csr_array(rows), rows[:, 1])
    found = partial_dependence(model, sparse.csr_array(rows), 1)
    assert len(found.grids[0]) > 10
    np.testing.assert_allclose(found.average, found.grids[0], atol=1e-5)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("sise", {}, "no column 'sise'"),
        (["size", 0], {}, "different ones"),
        ("size", {"grids": {"town": ["a"]}}, "may only have"),
        ("size", {"grids": {"size": ["a"]}}, "grid of 'size' held numbers"),
        ("size", {"grids": {"size": []}}, "one or more values"),
        ("size", {"grids": [1, 2]}, "grids.* must be a dict from columns"),
        ("size", {"n_points": 1}, "n_points"),
    ],
)
def test_bad_requests_are_named(columns, options, message):
    with pytest.raises(ValueError, match=message):
        partial_dependence(fitted("boosting"), X, columns, **options)


@pytest.mark.parametrize("name", ["boosting", "forest"])
@pytest.mark.parametrize("column", ["size", "shop"])
def test_scikit_learns_partial_dependence_works_on_a_raw_frame(name, column):
    theirs = inspection.partial_dependence(
        fitted(name), X, [column], categorical_features=["shop"], grid_resolution=4
    )
    ours = partial_dependence(fitted(name), X, column, grids={column: theirs["grid_values"][0]})
    np.testing.assert_allclose(ours.average, theirs["average"][0])


def test_scikit_learns_permutation_importance_works_on_a_raw_frame():
    rows = X.assign(count=1)
    found = inspection.permutation_importance(fitted("forest"), rows, y, n_repeats=2, random_state=0)
    assert (found.importances_mean > 0).tolist() == [True, True, True, False, True]
