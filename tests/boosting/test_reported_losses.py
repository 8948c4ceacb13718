from unittest.mock import Mock

import numpy as np
import pytest
from sklearn import metrics

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from fastensemble.boosting import evaluation


@pytest.mark.parametrize("distance", [1e3, 1e5])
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
    monkeypatch.setattr(evaluation, "mean_losses", summing := Mock(wraps=evaluation.mean_losses))
    fitted = GradientBoostingClassifier(n_estimators=5).fit(X, y)
    assert summing.call_count == 1
    expected = metrics.log_loss(y.T.ravel(), np.concatenate(fitted.predict_proba(X)))
    np.testing.assert_allclose(fitted.train_score_[-1], expected, rtol=1e-5)
