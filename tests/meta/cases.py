"""Small seeded tables, and learners that record what they are given."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier


def numbers(n_classes=0, n_rows=240, n_columns=4, seed=0):
    """Only the first two columns matter. No classes means a numeric target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32).astype(float)
    return X, _target(X[:, 0] + np.sin(2 * X[:, 1]) + 0.4 * rng.normal(size=n_rows), n_classes)


def raw_frame(n_classes=0, n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    size, colour, shop, day = rng.normal(size=n_rows), *rng.integers([[4], [30], [90]], size=(3, n_rows))
    columns = {
        "size": np.where(rng.random(n_rows) < 0.1, np.nan, size),
        "colour": pd.Categorical.from_codes(colour, ["red", "green", "blue", "grey"]),
        "shop": [f"shop {number}" for number in shop],
        "day": np.datetime64("2020-01-01", "s") + day.astype("timedelta64[D]"),
    }
    signal = size + colour % 2 + np.sin(shop * 7) + day / 60 + 0.3 * rng.normal(size=n_rows)
    return pd.DataFrame(columns, index=rng.permutation(n_rows)), _target(signal, n_classes)


def _target(signal, n_classes):
    return signal.argsort().argsort() * n_classes // len(signal) if n_classes else signal


def output(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


class Spy(BaseEstimator):
    def fit(self, X, y, sample_weight=None, note=None):
        self.X_, self.y_, self.weights_, self.note_ = X, y, sample_weight, note
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.repeat(self.y_[:1], X.shape[0])


class SpyClassifier(ClassifierMixin, Spy):
    pass


class SpyRegressor(RegressorMixin, Spy):
    pass
