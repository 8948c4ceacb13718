import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastensemble as fe
from fastensemble.explain import partial_dependence
from fastensemble.inspection import importances
from tests.explain.models import mixed_table

FOREST = fe.RandomForestRegressor(20, min_samples_leaf=3, n_jobs=1)
BOOSTER = fe.GradientBoostingRegressor(n_estimators=20, learning_rate=0.3, max_leaf_nodes=8, n_jobs=1)
QUANTILES = clone(BOOSTER).set_params(loss="quantile", alpha=[0.1, 0.9])
both_families = pytest.mark.parametrize("estimator", [FOREST, BOOSTER], ids=["forest", "booster"])


def numbers(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 2))
    return X, 4 * X[:, 0] + (0.2 + X[:, 1]) * rng.normal(size=n_rows)


def conformal(estimator, **parameters):
    return fe.ConformalRegressor(estimator, **{"random_state": 0} | parameters)


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return (low <= y) & (y <= high)


def constant_booster(value=0.0):
    """Both of its quantiles are `value`."""
    return FrozenEstimator(clone(QUANTILES).fit(np.zeros((20, 1)), np.full(20, value)))


@both_families
@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_new_rows_are_covered_as_asked_and_noisier_ones_get_wider_intervals(estimator, coverage):
    model = conformal(estimator, coverage=coverage, calibration_fraction=0.5).fit(*numbers(10_000))
    X, y = numbers(10_000, seed=1)
    assert covered(model, X, y).mean() == pytest.approx(coverage, abs=0.02)
    widths = np.diff(model.predict_interval(X))[:, 0]
    assert widths[X[:, 1] > 0.7].mean() > 1.5 * widths[X[:, 1] < 0.3].mean()
    assert model.score(X, y) > 0.6


@pytest.mark.parametrize("estimator", [clone(FOREST).set_params(store_targets=True), QUANTILES])
def test_a_row_left_out_of_few_is_covered_with_the_promised_probability(estimator):
    frozen, (X, y) = FrozenEstimator(clone(estimator).fit(*numbers(300))), numbers(20, seed=1)
    hits = [
        covered(conformal(frozen, coverage=0.8).fit(np.delete(X, at, 0), np.delete(y, at)), X, y)[at]
        for at in range(20)
    ]
    assert sum(hits) == 16


@pytest.mark.parametrize("coverage", [0.55, 0.6, 0.65, 0.7])
def test_a_forest_of_few_trees_covers_no_more_rows_than_it_must(coverage):
    frozen = FrozenEstimator(
        fe.ExtraTreesRegressor(12, max_features=1, store_targets=True).fit(*numbers(500))
    )
    X, y = numbers(2000, seed=1)
    model = conformal(frozen, coverage=coverage).fit(X, y)
    assert coverage <= covered(model, X, y).mean() < coverage + 0.003


def test_a_forest_whose_outermost_quantiles_fall_short_gets_a_margin():
    model = conformal(fe.ExtraTreesRegressor(2), calibration_fraction=0.5).fit(*numbers(6000))
    assert model.levels_ == (0, 1)
    assert model.margin_ > 0
    assert covered(model, *numbers(6000, seed=1)).mean() == pytest.approx(0.9, abs=0.02)


@both_families
def test_a_discrete_target_is_covered_at_least_as_asked(estimator):
    (X, y), (X_new, y_new) = numbers(6000), numbers(6000, seed=1)
    model = conformal(estimator, coverage=0.8, calibration_fraction=0.5).fit(X, y.round() / 10)
    assert covered(model, X_new, y_new.round() / 10).mean() > 0.78
    if estimator is FOREST:
        assert np.isin(model.predict_interval(X_new), y.round() / 10).all()


@pytest.mark.parametrize(("centre", "target"), [(0.7, 0.1), (0.2, 0.9), (1e9 / 7, 0.3), (0.1, 0.1)])
def test_rounding_never_uncovers_targets_that_tie(centre, target):
    X, y = np.zeros((30, 1)), np.full(30, target)
    assert covered(conformal(constant_booster(centre)).fit(X, y), X, y).all()


@pytest.mark.parametrize(
    ("estimator", "floor"), [(FOREST, 2), (clone(QUANTILES).set_params(alpha=[0.01, 0.5, 0.99]), 3)]
)
def test_targets_on_an_end_do_not_keep_intervals_from_narrowing(estimator, floor):
    (X, y), (X_new, y_new) = numbers(6000), numbers(6000, seed=1)
    model = conformal(estimator, coverage=0.8, calibration_fraction=0.5).fit(X, y.clip(floor))
    assert covered(model, X_new, y_new.clip(floor)).mean() == pytest.approx(0.8, abs=0.02)
    assert np.diff(model.predict_interval(X_new)).min() >= 0


@both_families
def test_with_weights_the_share_of_the_weight_is_covered(estimator):
    def rows(seed):
        X, y = numbers(12_000, seed)
        is_heavy = np.arange(len(y)) % 3 == 0  # and noisier, which X does not tell
        return X, np.where(is_heavy, y, 4 * X[:, 0]), np.where(is_heavy, 10.0, 1.0)

    model, (X, y, weights) = (
        conformal(estimator, coverage=0.8, calibration_fraction=0.5).fit(*rows(0)),
        rows(1),
    )
    assert np.average(covered(model, X, y), weights=weights) == pytest.approx(0.8, abs=0.025)
    assert covered(model, X, y).mean() > 0.86


@both_families
def test_weights_are_relative_and_a_row_without_weight_is_absent(estimator):
    (X, y), weights = numbers(600), np.arange(600.0) % 4
    kept = weights > 0
    expected = conformal(estimator).fit(X[kept], y[kept], weights[kept]).predict_interval(X)
    found = conformal(estimator).fit(X, np.where(kept, y, 1e6), weights * 2.0**-600).predict_interval(X)
    assert_array_equal(found, expected)


@pytest.mark.parametrize("estimator", [FOREST, clone(BOOSTER).set_params(early_stopping=True)])
def test_new_groups_are_covered_only_if_whole_groups_are_held_out(estimator):
    def patients(seed):
        X, y = numbers(1500, seed)
        return pd.DataFrame(X.repeat(4, axis=0), columns=["a", "b"]), y.repeat(4)

    (X, y), new, model = (
        patients(0),
        patients(1),
        conformal(estimator, coverage=0.8, calibration_fraction=0.5),
    )
    assert covered(model.fit(X, y, groups="a"), *new).mean() == pytest.approx(0.8, abs=0.04)
    assert model.n_calibration_ == 750
    by_values = clone(model).fit(X, y, groups=X["a"].to_numpy())
    assert_array_equal(by_values.predict_interval(X), model.predict_interval(X))
    if estimator is FOREST:
        assert covered(model.fit(X, y), *new).mean() < 0.7


@both_families
def test_the_latest_rows_are_held_out(estimator):
    X, y = numbers(1000)
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(1000) * 7 % 50, unit="D"))
    is_late = (days >= "2020-02-10").to_numpy()
    expected = conformal(estimator).fit(X[~is_late], y[~is_late], X_cal=X[is_late], y_cal=y[is_late])
    assert_array_equal(
        conformal(estimator).fit(X, y, times=days).predict_interval(X), expected.predict_interval(X)
    )


@both_families
def test_a_frozen_estimator_is_calibrated_as_with_an_own_set_and_may_be_refitted(estimator):
    X, y = mixed_table()
    own = conformal(estimator).fit(
        X[:900], y[:900], X_cal=X[900:], y_cal=y[900:], sample_weight_cal=X["count"][900:]
    )
    fitted = clone(own.estimator_).fit(X[:900], y[:900])
    model = clone(conformal(FrozenEstimator(fitted))).fit(X[900:], y[900:], X["count"][900:])
    fitted.fit(X, -y)
    assert_array_equal(model.predict_interval(X), own.predict_interval(X))


@pytest.mark.parametrize("source", ["held out", "own set", "frozen"])
def test_an_offset_moves_each_rows_interval(source):
    (X, y), offset = numbers(900), np.arange(900.0) % 7 * 100

    def fitted(target, **options):
        early, late = (
            {name: values[rows] for name, values in options.items()}
            for rows in np.split(np.arange(900), [600])
        )
        if source == "held out":
            return conformal(BOOSTER).fit(X, target, np.arange(900) % 3, **options)
        if source == "own set":
            own = {"X_cal": X[600:], "y_cal": target[600:], "offset_cal": late.get("offset")}
            return conformal(BOOSTER).fit(X[:600], target[:600], **early, **own)
        frozen = FrozenEstimator(
            clone(QUANTILES).set_params(random_state=0).fit(X[:600], target[:600], **early)
        )
        return conformal(frozen).fit(X[600:], target[600:], **late)

    y = np.round(y * 2**20) / 2**20  # so that adding the offset loses no bit
    model, plain = fitted(y + offset, offset=offset), fitted(y)
    assert_allclose(
        model.predict_interval(X, offset=offset) - offset[:, None], plain.predict_interval(X), atol=1e-6
    )
    assert model.score(X, y + offset, offset=offset) > 0.999
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict_interval(X)


def test_the_default_goes_from_a_raw_frame_to_intervals():
    X, y = mixed_table()
    model = fe.ConformalRegressor(random_state=0, n_jobs=1).fit(X[:1000], y[:1000])
    assert covered(model, X[1000:], y[1000:]).mean() == pytest.approx(0.9, abs=0.05)
    assert (model.estimator_.alpha, model.estimator_.n_jobs) == ([0.05, 0.5, 0.95], 1)
    assert_array_equal(model.predict(X), model.estimator_.predict(X)[:, 1])
    other = pl.from_pandas(X.astype({"shop": int})[X.columns[::-1]])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_interval(other), model.predict_interval(X))


def test_too_few_calibration_rows_are_refused_with_the_number_that_is_needed():
    model, X, y = conformal(constant_booster()), np.zeros((100, 1)), np.arange(100.0)
    assert model.fit(X[:9], y[:9]).margin_ == 8
    with pytest.raises(ValueError, match=r"at least 9 calibration rows, but there are 8\. Add more"):
        model.fit(X[:8], y[:8])
    with pytest.raises(ValueError, match="there are 100, which weigh so unevenly that they count as 1"):
        model.fit(X, y, np.where(y == 0, 1e6, 1))
    with pytest.raises(ValueError, match="at least 9 calibration groups, but there are 5"):
        model.fit(X, y, groups=y % 5)
    with pytest.raises(ValueError, match=r"at least 99 .* there are 20\. Raise calibration_fraction"):
        conformal(FOREST, coverage=0.99).fit(X, y)
    assert model.margin_ == 8


X, y = numbers(100)
OWN = {"X_cal": X[::-1], "y_cal": y[::-1]}


@pytest.mark.parametrize(
    ("model", "options", "problem"),
    [
        (conformal(Ridge()), {}, "must be fastensemble's GradientBoostingRegressor"),
        (conformal(FOREST), {"offset": y}, "takes no offset"),
        (conformal(BOOSTER), {"offset": y[:80]}, "but offset has 80"),
        (conformal(BOOSTER), OWN | {"offset": y}, "offset and offset_cal go together"),
        (conformal(FOREST, coverage=90), {}, "'coverage' parameter"),
        (conformal(FOREST, calibration_fraction=100), {}, "leaves none of the 100 sample"),
        (conformal(FOREST), {"groups": np.zeros(100)}, "leaves none of the 1 group"),
        (conformal(FOREST), {"times": np.zeros(100)}, "none is the latest. Leave times out"),
        (conformal(FOREST), {"X_cal": X[:50]}, "needs both X_cal and y_cal"),
        (conformal(FOREST), {"X_cal": X, "y_cal": y}, "X_cal is X"),
        (conformal(FOREST), {"X_cal": X.copy(), "y_cal": y.copy()}, "y_cal is y"),
        (conformal(FOREST), OWN | {"X_cal": X[:, :1]}, "In the calibration set: X has 1 features"),
        (conformal(FOREST), OWN | {"groups": y}, "groups has no effect"),
        (conformal(FOREST, calibration_fraction=0.5), OWN, "calibration_fraction=0.5 has no effect"),
        (conformal(fe.GradientBoostingRegressor(loss="gamma")), {}, "has loss='gamma'"),
        (conformal(fe.GradientBoostingRegressor(loss="quantile", alpha=0.3)), {}, "alpha=0.3 has no effect"),
    ],
)
def test_bad_arguments_are_refused(model, options, problem):
    with pytest.raises(ValueError, match=problem):
        model.fit(X, y, **options)
    with pytest.raises(NotFittedError):
        model.predict_interval(X)


@pytest.mark.parametrize(
    ("estimator", "fitted_with", "options", "problem"),
    [
        (FOREST, {}, {}, "store_targets=True"),
        (BOOSTER, {}, {}, "loss='quantile'"),
        (QUANTILES, {"offset": y}, {}, "fitted with an offset"),
        (QUANTILES, {}, {"offset": y}, "fitted without an offset"),
        (QUANTILES, {}, {"times": y}, "times has no effect"),
        (QUANTILES, {}, OWN, "X_cal has no effect"),
        (clone(FOREST).set_params(store_targets=True), {}, {}, "rows that it has not seen"),
    ],
)
def test_a_frozen_estimator_that_cannot_be_calibrated_is_refused(estimator, fitted_with, options, problem):
    with pytest.raises(ValueError, match=problem):
        conformal(FrozenEstimator(clone(estimator).fit(X, y, **fitted_with))).fit(X, y, **options)


def test_several_outputs_are_refused():
    with pytest.raises(ValueError, match="Fit one for each column"):
        conformal(FOREST).fit(X, X)


def test_inspection_leads_to_the_fitted_estimator():
    model = conformal(FOREST).fit(X, y)
    assert_array_equal(importances(model).gain, model.estimator_.feature_importances_)
    found, expected = (partial_dependence(each, X, 0).average for each in (model, model.estimator_))
    assert_array_equal(found, expected)


def test_rows_that_are_not_in_memory_are_pointed_to_a_frozen_estimator():
    with pytest.raises(TypeError, match="wrap that in FrozenEstimator"):
        conformal(FOREST).fit(fe.Batches([(X, y)]), None)


@parametrize_with_checks(
    [fe.ConformalRegressor(each, coverage=0.3) for each in (FOREST, BOOSTER)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "the held-out share counts rows"
        for kind in ("dense", "sparse")
    },
)
def test_passes_scikit_learns_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("levels", [[0.6, 0.9], [0.1, 0.4]])
def test_another_quantile_is_never_given_as_the_median(levels):
    model = conformal(clone(QUANTILES).set_params(alpha=levels)).fit(X, y)
    with pytest.raises(ValueError, match="lies outside the estimator's alpha"):
        model.predict(X)


def test_an_array_is_read_in_the_order_of_feature_names_in():
    frame = pd.DataFrame(X, columns=["a", "b"])
    frozen = FrozenEstimator(clone(QUANTILES).fit(frame[:50], y[:50]))
    model = conformal(frozen).fit(frame[["b", "a"]][50:], y[50:])
    array = frame[model.feature_names_in_].to_numpy()
    assert_array_equal(model.predict_interval(array), model.predict_interval(frame))
