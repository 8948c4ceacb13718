"""Calibrating on training rows is refused, while rows that repeat by chance are not."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import fastensemble as fe
from tests.meta.cases import numbers, raw_frame

FOREST = fe.RandomForestRegressor(3, store_targets=True, random_state=0, n_jobs=1)
BOOSTER = fe.GradientBoostingRegressor(loss="quantile", alpha=[0.1, 0.9], n_estimators=3, n_jobs=1)
both_families = pytest.mark.parametrize("estimator", [FOREST, BOOSTER], ids=["forest", "booster"])


def calibrated(fitted, *rows):
    return fe.ConformalRegressor(FrozenEstimator(fitted)).fit(*rows)


@both_families
@pytest.mark.parametrize("rows", [slice(100, 150), slice(900, 1300)], ids=["all seen", "a quarter seen"])
def test_training_rows_are_refused_in_any_form_and_after_loading(estimator, rows, tmp_path):
    X, y = raw_frame(n_rows=1500)
    X["day"] = X["day"].dt.as_unit("ms")
    with pytest.raises(ValueError, match="X_cal and y_cal repeat rows"):
        fe.ConformalRegressor(estimator).fit(X[:1000], y[:1000], X_cal=X[rows], y_cal=y[rows])
    clone(estimator).fit(X[:1000], y[:1000]).save(tmp_path / "model.fe")
    loaded = fe.load(tmp_path / "model.fe")
    with pytest.raises(ValueError, match="X and y repeat rows"):
        calibrated(loaded, pl.from_pandas(X[rows][X.columns[::-1]])[::-1], y[rows][::-1])
    is_new = np.arange(1500) >= 1000
    assert calibrated(loaded, X, y, is_new).n_calibration_ == 500


@both_families
def test_training_rows_are_known_by_their_values_also_with_a_discrete_target(estimator):
    X, y = numbers(2, n_rows=30_000)
    fitted = clone(estimator).fit(sparse.csr_array(X.clip(0), dtype=np.float32), y)
    with pytest.raises(ValueError, match="repeat rows"):
        calibrated(fitted, np.where(X > 0, X, -0.0)[:1000], y[:1000])


@pytest.mark.parametrize("n_values", [2, 5, 10, 30])
@pytest.mark.parametrize(("n_trained", "n_new"), [(30, 600), (300, 300), (3000, 300), (3000, 6000)])
def test_new_rows_that_equal_training_rows_by_chance_are_accepted(n_values, n_trained, n_new):
    for seed in range(5):
        cells = np.random.default_rng(seed).integers(n_values, size=(n_trained + n_new, 3))
        trained, new = np.split(cells, [n_trained])
        fitted = clone(FOREST).fit(trained[:, :2], trained[:, 2])
        assert calibrated(fitted, new[:, :2], new[:, 2]).n_calibration_ == n_new


def test_only_a_model_of_quantiles_keeps_a_sketch():
    X, y = numbers()
    assert not hasattr(clone(FOREST).fit(X, y).set_params(store_targets=False).fit(X, y), "row_sketch_")
    assert not hasattr(clone(BOOSTER).set_params(alpha=0.9).fit(X, y), "row_sketch_")


@both_families
def test_a_model_of_batches_has_no_sketch_but_is_calibrated(estimator):
    fitted = clone(estimator).fit(fe.Batches([numbers()]))
    assert fitted.row_sketch_ is None
    assert calibrated(fitted, *numbers(seed=1)).n_calibration_ == 240


def test_new_rows_can_calibrate_a_model_of_a_table_whose_duplicates_were_merged():
    trained, new = np.random.default_rng(0).integers(8, size=(2, 3000, 3))
    distinct, counts = np.unique(trained, axis=0, return_counts=True)
    fitted = clone(FOREST).fit(distinct[:, :2], distinct[:, 2], counts)
    with pytest.raises(ValueError, match="row_sketch_ to None"):
        calibrated(fitted, new[:500, :2], new[:500, 2])
    fitted.row_sketch_ = None
    assert calibrated(fitted, new[:500, :2], new[:500, 2]).n_calibration_ == 500
