import numpy as np
import pytest

from fastensemble import GradientBoostingRegressor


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
