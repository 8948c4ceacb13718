"""Plain boosters that leave nothing to an automatic choice."""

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
