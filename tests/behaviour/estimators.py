"""The estimators that every behaviour is tested on, and small tables for them.

ESTIMATORS has each kind with its defaults. COMBINATIONS has the optional features, chosen so that most pairs
of them meet somewhere. Add a new estimator or feature here, and every test that can apply will run on it.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone, is_classifier
from sklearn.metrics import log_loss, mean_squared_error

import fastensemble as fe
from tests.behaviour.combinations import Combination, unwrapped


def own_log_loss(y, raw):
    if y.ndim == raw.ndim:
        truth, probability = y, expit(raw)
    else:
        truth, probability = np.eye(raw.shape[1])[y], softmax(raw, axis=1)
    return probability - truth, probability * (1 - probability)


def own_squared_error(y, raw):
    return raw - y, 1.0


def onlooker(stage):
    assert np.isfinite(stage.train_score)


def combined(estimator, *features):
    return Combination(estimator, features)


CLASSIFYING = [
    ("boost", fe.GradientBoostingClassifier(n_estimators=30)),
    ("forest", fe.RandomForestClassifier(8)),
]
REGRESSING = [
    ("boost", fe.GradientBoostingRegressor(n_estimators=30)),
    ("forest", fe.RandomForestRegressor(8)),
]

BOOSTERS = [fe.GradientBoostingClassifier(), fe.GradientBoostingRegressor()]
RANDOM_FORESTS = [fe.RandomForestClassifier(), fe.RandomForestRegressor()]
FORESTS = [*RANDOM_FORESTS, fe.ExtraTreesClassifier(), fe.ExtraTreesRegressor()]
TREES = [fe.DecisionTreeClassifier(), fe.DecisionTreeRegressor()]
BAGGING = [fe.BaggingClassifier(), fe.BaggingRegressor()]
ADABOOST = [fe.AdaBoostClassifier(), fe.AdaBoostRegressor()]
COMMITTEES = [
    fe.VotingClassifier(CLASSIFYING, voting="soft"),
    fe.VotingRegressor(REGRESSING),
    fe.StackingClassifier(CLASSIFYING, cv=2),
    fe.StackingRegressor(REGRESSING, cv=2),
]
CONFORMAL = [fe.ConformalRegressor(fe.GradientBoostingRegressor(n_estimators=25, learning_rate=0.4))]
ESTIMATORS = [*BOOSTERS, *FORESTS, *TREES, *BAGGING, *ADABOOST, *COMMITTEES, *CONFORMAL]

RISING = {"monotonic_cst": {0: 1}}  # as the target does in `numbers` and `mixed_frame`
PAIRS = {"interaction_cst": "pairwise"}
LIMITS = {"min_child_weight": 0.5, "colsample_bytree": 0.8}
PRICES = {"min_split_gain": 0.01, "l1_regularization": 0.05}  # in the units of the target
SHORT = {"n_estimators": 16, "learning_rate": 0.3}
WATCHED = {"callbacks": [onlooker]}
QUANTILES = {"loss": "quantile", "alpha": [0.2, 0.5, 0.8]}
COMBINED_BOOSTERS = [
    combined(
        fe.GradientBoostingClassifier(learning_rate=0.4, **PAIRS, **PRICES, **WATCHED),
        "offset",
        "groups",
        "batches",
    ),
    combined(
        fe.GradientBoostingClassifier(loss=own_log_loss, class_weight="balanced", **SHORT, **LIMITS),
        "times",
        "binned",
        "checkpoint",
    ),
    combined(
        fe.GradientBoostingClassifier(loss=own_log_loss, **SHORT, **RISING, **PRICES, **LIMITS),
        "outputs",
        "offset",
        "groups",
    ),
    combined(
        fe.GradientBoostingRegressor(**QUANTILES, **SHORT, **RISING, **PAIRS, **LIMITS),
        "offset",
        "times",
        "batches",
        "checkpoint",
    ),
    combined(
        fe.GradientBoostingRegressor(
            loss=own_squared_error, scoring="r2", **SHORT, **RISING, **PAIRS, **WATCHED
        ),
        "outputs",
        "offset",
        "groups",
        "times",
    ),
    combined(
        fe.GradientBoostingRegressor(loss="huber", **SHORT, **PAIRS, **LIMITS, **WATCHED),
        "outputs",
        "binned",
        "checkpoint",
    ),
]
COMBINED_FORESTS = [
    combined(fe.RandomForestClassifier(24, oob_score=True, **RISING), "outputs", "batches", "checkpoint"),
    combined(fe.RandomForestRegressor(24, store_targets=True, oob_score=True), "binned", "checkpoint"),
    combined(fe.ExtraTreesRegressor(12, store_targets=True, max_leaf_nodes=60), "outputs", "batches"),
]
COMBINED_OTHERS = [
    combined(
        fe.BaggingClassifier(
            fe.DecisionTreeClassifier(class_weight="balanced", min_samples_leaf=3), 20, oob_score=True
        ),
        "batches",
    ),
    combined(fe.BaggingRegressor(fe.ExtraTreesRegressor(3, **RISING), 3)),
    combined(
        fe.AdaBoostClassifier(fe.DecisionTreeClassifier(max_depth=2), n_estimators=15, algorithm="SAMME"),
        "binned",
    ),
    combined(fe.VotingClassifier(CLASSIFYING, voting="soft", weights="auto", cv=0.3), "groups"),
    combined(
        fe.StackingRegressor(
            [("bag", fe.RandomForestRegressor(24))],
            fe.ExtraTreesRegressor(8),
            passthrough=True,
            out_of_bag=True,
        )
    ),
    combined(fe.ConformalRegressor(fe.RandomForestRegressor(12), coverage=0.8), "groups", "times"),
]
COMBINATIONS = [*COMBINED_BOOSTERS, *COMBINED_FORESTS, *COMBINED_OTHERS]
EVERY = [*ESTIMATORS, *COMBINATIONS]


def classifiers(models):
    return [model for model in models if is_classifier(model)]


def regressors(models):
    return [model for model in models if not is_classifier(model)]


def taking(parameter, models):
    return [model for model in models if parameter in model.get_params(deep=False)]


def offering(attribute, models):
    return [model for model in models if hasattr(type(unwrapped(model)[0]), attribute)]


def name_of(model):
    estimator, _ = unwrapped(model)
    words = [getattr(estimator, name, None) for name in ("loss", "criterion", "algorithm")]
    words = [getattr(word, "__name__", word) for word in words if word]
    return " ".join([type(estimator).__name__, *words, *getattr(model, "features", ())])


def each(models):
    """Runs a test on a fresh, seeded `model` of each kind; the fixture is in conftest.py."""
    return pytest.mark.parametrize("model", list(models), ids=name_of, indirect=True)


def configured(model, **parameters):
    return clone(model).set_params(**parameters)


def throughout(model, **parameters):
    """Sets those that the model or any of its members has."""
    names = {path: path.rpartition("__")[2] for path in model.get_params()}
    return configured(model, **{path: parameters[name] for path, name in names.items() if name in parameters})


def quick(model):
    """For tests that fit many times, and whose subject no default touches."""
    needs_many = any(
        value for name, value in model.get_params().items() if name in ("oob_score", "out_of_bag")
    )
    return clone(model) if needs_many else throughout(model, n_estimators=8)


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
    """All that a model says about each row."""
    model, options = unwrapped(model)
    if is_classifier(model):
        probabilities = model.predict_proba(X, **options)
        return np.hstack(probabilities) if isinstance(probabilities, list) else probabilities
    predicted = model.predict(X, **options)
    if isinstance(model, fe.ConformalRegressor):
        return np.column_stack([predicted, model.predict_interval(X)])
    if getattr(model, "store_targets", False):
        return np.column_stack(
            [predicted, model.predict_quantiles(X, [0.1, 0.9]).reshape(len(predicted), -1)]
        )
    return predicted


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
