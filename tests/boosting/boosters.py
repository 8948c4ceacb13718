"""Plain boosters that leave nothing to an automatic choice, and what else the tests of boosting share."""

import numpy as np

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor

PLAIN = {
    "n_estimators": 3,
    "learning_rate": 0.2,
    "max_leaf_nodes": 8,
    "min_samples_leaf": 5,
    "l2_regularization": 0.0,
    "subsample": 1.0,
    "max_features": None,
    "max_thresholds": None,
    "path_smoothing": 0.0,
    "max_bins": 255,
    "random_state": 0,
}
# By the oracle's name: the estimator's parameters, and the loss's own.
LOSSES = {
    "squared_error": ({"loss": "squared_error"}, None),
    "quantile": ({"loss": "quantile", "alpha": 0.75}, 0.75),
    "huber": ({"loss": "huber", "alpha": 0.75}, 0.75),
    "poisson": ({"loss": "poisson"}, None),
    "gamma": ({"loss": "gamma"}, None),
    "tweedie": ({"loss": "tweedie", "tweedie_power": 1.3}, 1.3),
    "logistic": ({"loss": "log_loss"}, None),
    "softmax": ({"loss": "log_loss"}, None),
    "exponential": ({"loss": "exponential"}, None),
}


def booster_for(name, **parameters):
    classifies = name in ("logistic", "softmax", "exponential")
    estimator = GradientBoostingClassifier if classifies else GradientBoostingRegressor
    return estimator(**PLAIN | LOSSES[name][0] | parameters)


def curved(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=n_rows)


def quick_default(kind=GradientBoostingRegressor, **parameters):
    """Four members that stop within some tens of rounds."""
    return kind(**{"learning_rate": 0.4, "random_state": 0, "n_jobs": 1} | parameters)


def squared_error(y, raw):
    return raw - y, np.ones_like(raw)


def assert_same_fit(one, other):
    for name, values in vars(one.model_.trees).items():
        np.testing.assert_array_equal(values, getattr(other.model_.trees, name), err_msg=name)
    for name in ("baseline_", "train_score_", "validation_scores_"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)
