"""The estimators that every behaviour is tested on, and small tables for them.

To hold another estimator to the same behaviours, add it to the list of its family, or to ESTIMATORS.
"""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.metrics import log_loss, mean_squared_error

from fastensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

BOOSTERS = [GradientBoostingClassifier(), GradientBoostingRegressor()]
FORESTS = [RandomForestClassifier(), RandomForestRegressor()]
ESTIMATORS = [*BOOSTERS, *FORESTS]
CLASSIFIERS = [estimator for estimator in ESTIMATORS if is_classifier(estimator)]
REGRESSORS = [estimator for estimator in ESTIMATORS if not is_classifier(estimator)]


def each(estimators):
    """Runs a test on a fresh, seeded `model` of each kind; the fixture is in conftest.py."""
    return pytest.mark.parametrize("model", estimators, ids=repr, indirect=True)


def configured(model, **parameters):
    return clone(model).set_params(**parameters)


def quick(model):
    """For tests that fit many times, and whose subject no default touches."""
    return configured(model, n_estimators=8)


def as_target(model, signal):
    return (signal > np.median(signal)).astype(int) if is_classifier(model) else signal


def numbers(model, n_rows=300, n_columns=4, seed=0):
    """Only the first two columns matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, as_target(model, X[:, 0] + np.sin(2 * X[:, 1]) + 0.4 * rng.normal(size=n_rows))


def mixed_frame(model, n_rows=400, seed=0):
    """Numbers with gaps, few and many levels, and dates, all of which matter."""
    rng = np.random.default_rng(seed)
    size, colour, shop, day = rng.normal(size=n_rows), *rng.integers([[4], [40], [90]], size=(3, n_rows))
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, size),
            "colour": pd.Categorical.from_codes(colour, ["red", "green", "blue", "grey"]),
            "shop": [f"shop {number}" for number in shop],
            "day": np.datetime64("2020-01-01", "s") + day.astype("timedelta64[D]"),
        }
    )
    signal = size + colour % 2 + 2 * np.sin(shop * 7) + day / 60 + 0.3 * rng.normal(size=n_rows)
    return frame, as_target(model, signal)


def output(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def estimate(model, X):
    """Of a target of 0 and 1."""
    return model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X)


def loss(model, X, y):
    if is_classifier(model):
        return log_loss(y, np.clip(estimate(model, X), 0.01, 0.99))
    return mean_squared_error(y, model.predict(X))


def assert_same(first, second):
    np.testing.assert_array_equal(first, second)


def assert_learns(model, X, y, X_new=None):
    """`y` holds 0 and 1, and the table gives it away."""
    assert_same(estimate(model.fit(X, y), X if X_new is None else X_new) > 0.5, y)
