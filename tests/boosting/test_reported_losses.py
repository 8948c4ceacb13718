from unittest.mock import Mock

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone

import fastensemble
from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from fastensemble.boosting import loss_cap


@pytest.mark.parametrize("distance", [1e3, 1e5, 999_999, 1e12])
@pytest.mark.parametrize("n_far", [1, 100])
def test_far_off_validation_targets_count_in_full(distance, n_far):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 3))
    y = X[:, 0] + rng.standard_normal(400)
    y[-n_far:] += distance
    fitted = GradientBoostingRegressor(n_estimators=3).fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    squares = (fitted.predict(X) - y) ** 2
    np.testing.assert_allclose(fitted.validation_score_[-1], squares[300:].mean(), rtol=1e-5)
    np.testing.assert_allclose(fitted.train_score_[-1], squares[:300].mean(), rtol=1e-4)


@pytest.mark.parametrize("n_estimators", [5, "auto"])
@pytest.mark.parametrize("n_sets", [1, 2])
@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        ("squared_error", metrics.mean_squared_error),
        ("absolute_error", metrics.mean_absolute_error),
        ("poisson", metrics.mean_poisson_deviance),
        ("gamma", metrics.mean_gamma_deviance),
    ],
)
def test_a_wild_validation_target_is_reported_in_full_and_does_not_decide(loss, metric, n_sets, n_estimators):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((800, 3)), rng.uniform(1, 2, 300)
    y = np.exp(X[:, 0] / 2 + rng.standard_normal(800) / 4)
    model = GradientBoostingRegressor(loss=loss, n_estimators=n_estimators, random_state=0)

    def fit(y_val):
        sets = {"X_val": X[500:], "y_val": y_val, "sample_weight_val": weights}
        return clone(model).fit(X[:500], y[:500], **{name: (each,) * n_sets for name, each in sets.items()})

    wild = np.r_[1e14, y[501:]]
    fitted = fit(wild)
    expected = [metric(wild, each, sample_weight=weights) for each in fitted.staged_predict(X[500:])]
    np.testing.assert_allclose(fitted.validation_scores_, [expected] * n_sets, rtol=1e-4)
    assert metric(y[500:], fitted.predict(X[500:])) < 1.02 * metric(y[500:], fit(y[500:]).predict(X[500:]))


@pytest.mark.parametrize(
    ("loss", "filler"), [("squared_error", 1e20), ("squared_error", -3.4e38), ("absolute_error", 9.97e36)]
)
def test_a_loss_beyond_float32_is_infinite_and_the_model_is_sound(loss, filler, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((800, 3))
    y = np.r_[X[:-1, 0], filler]
    fitted = GradientBoostingRegressor(loss=loss).fit(X[:500], y[:500], X_val=X[500:], y_val=y[500:])
    fitted.save(tmp_path / "model")
    loaded = fastensemble.load(tmp_path / "model")
    assert np.isposinf(loaded.validation_score_).all()
    assert np.isfinite(loaded.train_score_).all()
    assert loaded.score(X[500:-1], y[500:-1]) > 0.95


def test_a_validation_loss_that_runs_away_counts_in_full():
    X = np.linspace(-1, 1, 200)[:, None]
    y, told = X[:, 0] > 0, []
    fitted = GradientBoostingClassifier(loss="exponential", n_estimators=40, learning_rate=1.0)
    fitted.set_params(l2_regularization=0, callbacks=[told.append]).fit(X, y, X_val=X, y_val=~y)
    expected = [np.exp(np.abs(each)).mean() for each in fitted.staged_decision_function(X)]
    assert expected[0] < 10 < 1e5 < expected[-1]
    np.testing.assert_allclose(fitted.validation_score_, expected, rtol=1e-4)
    np.testing.assert_allclose([stage.validation_score for stage in told], expected, rtol=1e-4)


def test_the_losses_of_a_fit_that_diverges_count_in_full():
    X = np.random.default_rng(0).standard_normal((600, 3))
    y = X[:, 0]
    fitted = GradientBoostingRegressor(n_estimators=20, learning_rate=3.0)
    fitted.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    squares = (np.array(list(fitted.staged_predict(X))) - y) ** 2
    assert squares[-1].mean() > 1e9
    np.testing.assert_allclose(fitted.train_score_, squares[:, :400].mean(axis=1), rtol=1e-4)
    np.testing.assert_allclose(fitted.validation_score_, squares[:, 400:].mean(axis=1), rtol=1e-4)


@pytest.mark.parametrize(("distance", "weight"), [(1e9, 1), (1e25, 1), (1e6, 100)])
@pytest.mark.parametrize("alpha", [0.9, [0.2, 0.5]])
def test_a_wild_training_target_counts_in_full(distance, weight, alpha):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((3000, 3)), np.r_[weight, np.ones(2999)]
    y = X[:, 0] + np.r_[distance, rng.standard_normal(2999)]
    fitted = GradientBoostingRegressor(loss="quantile", alpha=alpha, n_estimators=3).fit(X, y, weights)
    for score, predicted in zip(fitted.train_score_, fitted.staged_predict(X), strict=True):
        pairs = zip(predicted.reshape(3000, -1).T, np.ravel(alpha), strict=True)
        losses = [metrics.mean_pinball_loss(y, each, alpha=at, sample_weight=weights) for each, at in pairs]
        np.testing.assert_allclose(score, np.mean(losses), rtol=1e-5)


def test_a_row_with_most_of_the_weight_counts_in_full_when_the_trees_move_it():
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((500, 3)), np.r_[1e9, np.ones(499)]
    y = X[:, 0] + rng.standard_normal(500)
    fitted = GradientBoostingRegressor(n_estimators=6, subsample=0.3, random_state=0).fit(X, y, weights)
    expected = [np.average((y - each) ** 2, weights=weights) for each in fitted.staged_predict(X)]
    assert max(expected) > 64 * np.cov(y, aweights=weights, bias=True)
    np.testing.assert_allclose(fitted.train_score_, expected, rtol=1e-3)


def test_the_ordinary_losses_of_many_outputs_are_not_summed_again_in_each_round(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((300, 3)), rng.integers(2, size=(300, 150))
    monkeypatch.setattr(loss_cap, "mean_losses", summing := Mock(wraps=loss_cap.mean_losses))
    fitted = GradientBoostingClassifier(n_estimators=5).fit(X, y)
    assert summing.call_count == 1
    expected = metrics.log_loss(y.T.ravel(), np.concatenate(fitted.predict_proba(X)))
    np.testing.assert_allclose(fitted.train_score_[-1], expected, rtol=1e-5)
