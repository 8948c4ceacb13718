"""Fitted models with several outputs, quantiles, offsets, own losses and constraints."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import fastensemble as fe
from tests.explain.models import BOOSTED, FEW, mixed_table, targets

X, y = mixed_table()
OFFSETS = np.random.default_rng(1).normal(size=(len(y), 3))
TARGETS = targets() | {
    "outputs": pd.DataFrame({"plain": y, "$x^{$": np.exp(y / 3) + X["count"]}),
    "amounts": np.column_stack([np.exp(y / 3), X["count"]]),
    "flags": np.column_stack([y > 1, X["count"] > 2, X["size"].isna()]).astype(int),
    "words": pd.DataFrame(
        {"level": np.where(y > 1, "high", "low"), "tone": np.where(X["count"] > 2, "warm", "cold")}
    ),
}


def regressor(**parameters):
    return fe.GradientBoostingRegressor(**BOOSTED | parameters)


def classifier(**parameters):
    return fe.GradientBoostingClassifier(**BOOSTED | parameters)


CLOSE_LEVELS = {"loss": "quantile", "alpha": [0.45, 0.5, 0.55], "learning_rate": 1.5}
VARIANTS = {  # the estimator, its target and its offset
    "outputs": (regressor(), "outputs", None),
    "poisson outputs": (regressor(loss="poisson"), "amounts", OFFSETS[:, 0]),
    "labels": (classifier(), "flags", None),
    "quantiles": (regressor(**CLOSE_LEVELS), "number", None),
    "quantile offsets": (regressor(**CLOSE_LEVELS), "number", OFFSETS[:, 0]),
    "one quantile": (regressor(loss="quantile", alpha=[0.3]), "number", None),
    "exposure": (regressor(loss="poisson"), "amount", OFFSETS[:, 0]),
    "binary offset": (classifier(), "two", OFFSETS[:, 0]),
    "class offsets": (classifier(), "three", OFFSETS),
    "own loss": (regressor(loss=lambda y, raw: (np.tanh(raw - y), np.ones_like(raw))), "number", None),
    "monotone": (regressor(monotonic_cst={"count": -1}, interaction_cst=[["size", "count"]]), "number", None),
    "forest outputs": (fe.RandomForestRegressor(**FEW, min_samples_leaf=5), "outputs", None),
    "forest labels": (fe.RandomForestClassifier(**FEW, min_samples_leaf=5), "words", None),
    "monotone forest": (
        fe.ExtraTreesRegressor(**FEW, max_depth=6, monotonic_cst={"count": -1}),
        "number",
        None,
    ),
}


def offset_for(name, n_rows):
    """As keyword arguments, for the first rows."""
    offset = VARIANTS[name][2]
    return {} if offset is None else {"offset": offset[:n_rows]}


@cache
def variant(name):
    model, target, _ = VARIANTS[name]
    return model.fit(X, TARGETS[target], **offset_for(name, len(X)))


def outputs_of(model, rows, **offset):
    """Of several labels, the probability of each one's second class."""
    outputs = (model.predict_proba if is_classifier(model) else model.predict)(rows, **offset)
    return np.column_stack([pair[:, 1] for pair in outputs]) if isinstance(outputs, list) else outputs
