import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastensemble as fe
from fastensemble.backends.draws import draws_of
from tests.explain.models import mixed_table

LEVELS = [0.0, 0.03, 0.25, 0.5, 0.77, 0.99, 1.0]
GRID = (np.arange(4000) + 0.5) / 4000  # the mean of its quantiles is a distribution's mean


def numbers(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    return X, 4 * X[:, 0] + (0.2 + X[:, 1]) * rng.normal(size=n_rows)


def forest(kind=fe.RandomForestRegressor, **parameters):
    return kind(**{"n_estimators": 7, "store_targets": True, "random_state": 0} | parameters)


def by_definition(model, X, y, weights, rows):
    mass = np.zeros((len(rows), len(X)))
    for own, new, order in zip(model.apply(X).T, model.apply(rows).T, model._bags(), strict=True):
        shared = (new[:, None] == own) * draws_of(order, len(X)) * weights
        mass += shared / shared.sum(axis=1, keepdims=True)
    levels = np.multiply(LEVELS, [1 - 1e-9] * 6 + [1])
    return [np.quantile(y[row > 0], levels, weights=row[row > 0], method="inverted_cdf") for row in mass]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize(
    "model",
    [
        forest(),
        forest(min_samples_leaf=8, max_samples=0.5),
        forest(fe.ExtraTreesRegressor, max_depth=3),
        forest(ccp_alpha=0.01),
    ],
    ids=repr,
)
def test_quantiles_equal_those_of_the_definition(model, decimals, is_weighted, guarded):
    (X, y), rows = numbers(), numbers(40, seed=1)[0]
    y, weights = y.round(decimals), np.exp(3 * X[:, 2] * is_weighted)
    found = clone(model).fit(X, y, weights)
    assert_array_equal(found.predict_quantiles(rows, LEVELS), by_definition(found, X, y, weights, rows))


def test_many_distinct_targets_are_ranked_like_few(guarded):
    (X, y), rows = numbers(9000), numbers(9, seed=1)[0]
    model = forest(n_estimators=2, max_depth=2).fit(X, y)
    assert_array_equal(model.predict_quantiles(rows, LEVELS), by_definition(model, X, y, 1, rows))


def test_a_level_that_is_reached_exactly_gives_the_lower_target():
    model = forest(bootstrap=False).fit(np.ones((10, 1)), np.arange(10))
    assert_array_equal(model.predict_quantiles([[1]], np.arange(1, 11) / 10), [np.arange(10)])


def test_quantiles_follow_a_spread_that_varies():
    (X, y), (rows, truth) = numbers(8000), numbers(3000, seed=1)
    model = forest(n_estimators=30, min_samples_leaf=30, max_features=None).fit(X, y)
    found = model.predict_quantiles(rows, [0.1, 0.5, 0.9])
    assert_allclose((truth[:, None] <= found).mean(axis=0), [0.1, 0.5, 0.9], atol=0.03)
    assert np.corrcoef(found[:, 2] - found[:, 0], rows[:, 1])[0, 1] > 0.8


def test_quantiles_never_cross_and_come_in_the_order_asked_for():
    X, y = mixed_table()
    model = forest().fit(X, y)
    found = model.predict_quantiles(X, GRID[::40])
    assert (np.diff(found) >= 0).all()
    assert_array_equal(model.predict_quantiles(X, GRID[::40][[90, 3, 90]]), found[:, [90, 3, 90]])
    assert_array_equal(model.predict_quantiles(X, GRID[120]), found[:, 3])


def test_with_categories_encoded_from_the_target_the_mean_is_the_prediction():
    X, y = mixed_table()
    X = X.assign(customer=[f"c{number}" for number in np.argsort(np.argsort(y + X["count"])) // 3])
    model = forest(min_samples_leaf=3).fit(X, y, 1 + X["count"])
    assert_allclose(model.predict_quantiles(X[:60], GRID).mean(axis=1), model.predict(X[:60]), atol=3e-3)


def test_weights_are_relative_and_a_row_without_weight_is_absent():
    X, y = numbers()
    weights = np.arange(400.0) % 4
    kept = weights > 0
    expected = forest().fit(X[kept], y[kept], weights[kept]).predict_quantiles(X, LEVELS)
    found = forest().fit(X, np.where(kept, y, 1e6), weights * 2.0**-30).predict_quantiles(X, LEVELS)
    assert_array_equal(found, expected)


def test_a_warm_start_equals_one_fit():
    X, y = mixed_table()
    model = forest(n_estimators=3, warm_start=True).fit(X, y).set_params(n_estimators=7).fit(X, y)
    with pytest.warns(UserWarning, match="added no trees"):
        model.fit(X, y)
    assert_array_equal(model.predict_quantiles(X, LEVELS), forest().fit(X, y).predict_quantiles(X, LEVELS))


def test_trees_of_a_warm_start_on_other_rows_keep_their_own_targets():
    X, y = mixed_table()
    model = forest(n_estimators=3, warm_start=True).fit(X[:700], y[:700])
    before = model.predict_quantiles(X[:50], GRID[::4])
    model.set_params(n_estimators=6).fit(X[700:], y[700:] + 100)
    assert_array_equal(model.predict_quantiles(X[:50], GRID[::4] / 2), before)
    assert_allclose(model.predict_quantiles(X[:50], GRID).mean(axis=1), model.predict(X[:50]), atol=0.02)


def test_quantiles_do_not_depend_on_threads_batch_container_or_pickling():
    X, y = numbers(4000)
    expected = forest(n_jobs=1).fit(X, y).predict_quantiles(X, LEVELS)
    model = pickle.loads(pickle.dumps(forest(n_jobs=3).fit(X, y)))
    assert_array_equal(model.predict_quantiles(sparse.csr_array(X), LEVELS), expected)
    assert_array_equal(model.predict_quantiles(X[77:78], LEVELS), expected[77:78])


def test_targets_are_kept_only_on_request_and_change_no_tree():
    X, y = numbers()
    model = forest().fit(X, y)
    expected = model.predict(X)
    assert_array_equal(model.set_params(store_targets=False).fit(X, y).predict(X), expected)
    assert not hasattr(model, "leaf_targets_")
    with pytest.raises(ValueError, match="Fit it with store_targets=True"):
        model.predict_quantiles(X, 0.5)
    with pytest.raises(ValueError, match="cannot begin in a warm start"):
        model.set_params(store_targets=True, warm_start=True, n_estimators=9).fit(X, y)
    with pytest.raises(NotFittedError):
        forest().predict_quantiles(X, 0.5)


def test_a_constraint_that_quantiles_would_break_is_refused():
    with pytest.raises(ValueError, match="cannot be combined with monotonic_cst"):
        forest(monotonic_cst=[1, 0, 0]).fit(*numbers())


@pytest.mark.parametrize("levels", [[], 50, [0.1, np.nan], [[0.5]], [0.1, [0.2]], "0.5", None, True, -0.1])
def test_bad_levels_are_refused(levels):
    X, y = numbers(20)
    with pytest.raises(ValueError, match="quantiles must be a number from 0 to 1"):
        forest().fit(X, y).predict_quantiles(X, levels)


def test_each_of_several_outputs_gets_its_own_quantiles():
    (X, y), rows = numbers(), numbers(40, seed=1)[0]
    targets = np.column_stack([y, np.round(5 * X[:, 2] - y)])
    model = forest(n_estimators=3, min_samples_leaf=4, warm_start=True).fit(X, targets)
    found = model.set_params(n_estimators=5).fit(X, targets).predict_quantiles(rows, LEVELS)
    for output, target in enumerate(targets.T):
        assert_array_equal(found[:, output], by_definition(model, X, target, 1, rows))
    assert_array_equal(model.predict_quantiles(rows, 0.5), found[:, :, 3])
