"""Random estimators with their options in combination, and targets for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

import fastensemble as fe
from tests.stress.tables import LAYOUTS, pick, random_table, row_count, signal

WIDTHS = (2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65)  # of classes or outputs
LEAF_COUNTS = (2, 3, 8, 31, 32, 33, 255, 256, 257, 513, None)
LINE_SEARCHES = ("absolute_error", "huber", "quantile")
LOG_LINKS = ("poisson", "gamma", "tweedie")


@dataclass
class Case:
    estimator: Any
    X: np.ndarray
    y: np.ndarray
    arguments: dict[str, Any]  # of `fit`

    def fitted(self, X, **changes):
        return clone(self.estimator).set_params(**changes).fit(X, self.y.copy(), **self.arguments)

    def __str__(self):
        shapes = f"X {self.X.dtype} {self.X.shape}, y {self.y.shape} of {len(np.unique(self.y))} values"
        return f"{' '.join(repr(self.estimator).split())}, {shapes}, with {list(self.arguments)}"


def some_of(rng, chance, **options):
    """Each option by that chance, with one of its values."""
    return {name: pick(rng, *values) for name, values in options.items() if rng.random() < chance}


def boosting_case(rng):
    X = random_table(rng, row_count(rng))
    loss = pick(rng, *["log_loss"] * 5, "exponential", *["squared_error"] * 3, *LINE_SEARCHES * 2, *LOG_LINKS)
    takes_labels = loss in ("log_loss", "exponential")
    y = _target(rng, X, takes_labels, loss in LOG_LINKS, is_narrow=loss == "exponential")
    options = _shared_options(rng, X, y, takes_labels) | some_of(
        rng,
        0.3,
        learning_rate=(0.01, 0.5, 1.0),
        l2_regularization=(0.0, 1e-3, 50.0),
        l1_regularization=(1e-3, 2.0),
        min_child_weight=(1e-3, 3.0),
        min_split_gain=(1e-3, 0.5),
        colsample_bytree=(0.01, 0.5, 0.75, 0.9),
        subsample=(0.05, 0.69, 0.72, 0.99),
        max_thresholds=(1, 2, 15, 16),
        interaction_cst=("pairwise", "no_interactions", *[_interaction_sets(rng, X.shape[1])] * 2),
    )
    options |= {"loss": loss, "n_estimators": pick(rng, 1, 2, 3, 5), "max_leaf_nodes": _leaves(rng, X, y)}
    if loss not in LINE_SEARCHES:
        options |= some_of(rng, 0.3, path_smoothing=(0.5, 30.0))
    elif loss == "quantile":
        levels = np.linspace(0.01, 0.99, pick(rng, 1, 2, 3, 9, 17)).tolist()
        options["alpha"] = pick(rng, 0.001, 0.5, 0.9, *[levels] * 3 * (y.ndim == 1))
    arguments = _weights(rng, len(X))
    if len(X) > 200 and rng.random() < 0.2:
        options |= {"early_stopping": True, "validation_fraction": pick(rng, 0.05, 0.3, 0.5)}
    elif rng.random() < 0.2:
        rows = rng.integers(len(X), size=pick(rng, 1, 63, 64, 65))
        arguments |= {"X_val": LAYOUTS[pick(rng, *LAYOUTS)](X[rows]), "y_val": y[rows]}
    kind = fe.GradientBoostingClassifier if takes_labels else fe.GradientBoostingRegressor
    return Case(kind(**options), X, y, arguments)


def forest_case(rng):
    X = random_table(rng, row_count(rng))
    criterion = pick(rng, "gini", "gini", "entropy", *["squared_error"] * 2, "absolute_error", "poisson")
    X = X[:4097] if criterion == "absolute_error" else X
    takes_labels = criterion in ("gini", "entropy")
    y = _target(rng, X, takes_labels, criterion == "poisson")
    options = {"criterion": criterion} | _shared_options(rng, X, y, takes_labels)
    options |= some_of(rng, 0.3, max_leaf_nodes=LEAF_COUNTS)
    options |= some_of(
        rng,
        0.12,
        min_weight_fraction_leaf=(0.001, 0.1, 0.5),
        min_impurity_decrease=(1e-4,),
        ccp_alpha=(1e-3,),
    )
    family = pick(rng, "RandomForest", "RandomForest", "ExtraTrees", "DecisionTree")
    if family == "DecisionTree":
        options["splitter"] = pick(rng, "best", "random")
    else:
        options |= {
            "n_estimators": pick(rng, 1, 2, 3, *[9, 33] * (len(X) < 300)),
            "bootstrap": rng.random() < 0.5,
        }
        if options["bootstrap"]:
            options |= some_of(rng, 0.4, max_samples=(1, 0.1, 0.7), oob_score=(True,))
        if not takes_labels and "monotonic_cst" not in options:
            options["store_targets"] = rng.random() < 0.6
        if takes_labels and y.ndim == 1:
            options |= some_of(rng, 0.2, class_weight=("balanced", "balanced_subsample"))
    kind = getattr(fe, family + ("Classifier" if takes_labels else "Regressor"))
    return Case(kind(**options), X, y, _weights(rng, len(X)))


def _target(rng, X, takes_labels, is_positive, is_narrow=False):
    width = pick(rng, *[count for count in WIDTHS if count <= max(min(len(X), 40_000 // len(X)), 2)])
    form = "plain" if is_narrow else pick(rng, "plain", "plain", "classes", "outputs")
    columns = np.column_stack([signal(rng, X) for _ in range(width if form == "outputs" else 1)])
    if takes_labels:
        n_classes = width if form == "classes" else 2
        columns = columns.argsort(axis=0).argsort(axis=0) * n_classes // len(X)
    else:
        columns = pick(rng, columns, columns, columns.round(), columns**5)
        columns = np.exp(columns.clip(-4, 4)) if is_positive else columns + pick(rng, 0, 0, 1000)
        columns = columns * pick(rng, 1, 1, 1, 1e-20, 1e20)
    return columns if form == "outputs" else columns[:, 0]


def _leaves(rng, X, y):
    n_trees = len(np.unique(y)) if y.dtype.kind == "i" else 1
    count = pick(rng, *LEAF_COUNTS)
    return count if min(count or len(X), len(X)) * X.shape[1] * n_trees < 40_000 else 8


def _shared_options(rng, X, y, takes_labels):
    n_columns = X.shape[1]
    options = {"random_state": int(rng.integers(2**32)), "min_samples_leaf": pick(rng, 1, 1, 1, 2, 5, 16, 33)}
    options |= some_of(
        rng,
        0.25,
        max_depth=(1, 2, 5, 9, 40),
        min_samples_split=(3, 32, 33, 0.2),
        max_bins=(2, 3, 15, 16, 17, 254, 256, 509, 510, 2000),
        max_features=(1, 2, 0.5, "sqrt", None),
    )
    is_whole = np.isin(X, np.arange(300)).all(axis=0)
    is_category = is_whole & (rng.random(n_columns) < pick(rng, 0, 0, 0.5))
    if is_category.any():
        options["categorical_features"] = np.flatnonzero(is_category).tolist()
    directions = rng.integers(-1, 2, n_columns) * ~is_category
    if directions.any() and not (takes_labels and y.max() > 1) and rng.random() < 0.35:
        options["monotonic_cst"] = directions.tolist()
    return options


def _interaction_sets(rng, n_columns):
    size = min(pick(rng, 1, 2, 5), n_columns)
    return [rng.permutation(n_columns)[:size].tolist() for _ in range(pick(rng, 1, 3, 63, 64, 65, 129))]


def _weights(rng, n_rows):
    if rng.random() < 0.55:
        return {}
    counts = rng.integers(0 if n_rows > 200 else 1, 4, n_rows)
    wild = np.where(np.arange(n_rows) == rng.integers(n_rows), 1e6, 1)
    return {
        "sample_weight": pick(rng, counts, rng.uniform(0.2, 3, n_rows), rng.lognormal(0, 3, n_rows), wild)
    }
