"""A table with every kind of column, and a fitted model of each additive kind."""

from functools import cache

import numpy as np
import pandas as pd

import fastensemble as fe


@cache
def mixed_table(n_rows=1500):
    rng = np.random.default_rng(0)
    size, town, shop = rng.normal(size=n_rows), rng.integers(6, size=n_rows), rng.integers(60, size=n_rows)
    count, hours, has_gap = (
        rng.integers(5, size=n_rows),
        rng.integers(999, size=n_rows),
        rng.random(n_rows) < 0.2,
    )
    X = pd.DataFrame(
        {
            "size": np.where(has_gap, np.nan, size),
            "town": np.array(["None", "", "Köln", "$x^{$", "a b", None], object)[town],
            "shop": pd.Categorical(shop * 10),
            "count": count,
            "when": pd.Timestamp("1969-12-20") + pd.to_timedelta(hours * 3_600_250, unit="ms"),
        }
    )
    X.loc[::17, "when"] = pd.NaT
    effects = rng.normal(size=6)[town] + rng.normal(size=60)[shop]
    return X, np.where(has_gap, 3, size) * (1 + (count > 2)) + effects + np.sin(hours / 150)


def targets():
    y = mixed_table()[1]
    return {
        "number": y,
        "amount": np.exp(y / 3),
        "two": y > 1,
        "three": np.array(["low", "mid", "high"])[
            np.digitize(y, [0, 2]) ^ (mixed_table()[0]["shop"].cat.codes % 2 * (y < 2))
        ],
    }


FEW = {"n_estimators": 4, "random_state": 0}
BOOSTED = FEW | {"max_leaf_nodes": 12, "learning_rate": 0.5}
MODELS = {
    "boosting": (fe.GradientBoostingRegressor(**BOOSTED, max_bins=1000), "number"),
    "poisson": (fe.GradientBoostingRegressor(**BOOSTED, loss="poisson"), "amount"),
    "binary": (fe.GradientBoostingClassifier(**BOOSTED), "two"),
    "exponential": (fe.GradientBoostingClassifier(**BOOSTED, loss="exponential"), "two"),
    "multiclass": (fe.GradientBoostingClassifier(**BOOSTED), "three"),
    "default": (fe.GradientBoostingRegressor(random_state=0), "number"),
    "forest": (fe.RandomForestRegressor(**FEW, max_bins=1000), "number"),
    "forest of classes": (fe.RandomForestClassifier(**FEW), "three"),
    "extra trees": (fe.ExtraTreesClassifier(**FEW, min_samples_leaf=10), "two"),
    "tree": (fe.DecisionTreeClassifier(max_depth=6, random_state=0), "three"),
    "bagging": (fe.BaggingRegressor(**FEW, max_features=3), "number"),
    "bagging of classes": (fe.BaggingClassifier(**FEW), "two"),
    "adaboost": (fe.AdaBoostClassifier(**FEW), "two"),
    "samme": (
        fe.AdaBoostClassifier(fe.DecisionTreeClassifier(max_depth=3), algorithm="SAMME", **FEW),
        "three",
    ),
}


@cache
def fitted(name):
    model, target = MODELS[name]
    return model.fit(mixed_table()[0], targets()[target])


def raw_scores(model, X):
    for method in ("decision_function", "predict_proba"):
        if hasattr(model, method):
            return getattr(model, method)(X)
    return np.log(model.predict(X)) if getattr(model, "loss", "") == "poisson" else model.predict(X)


def plain_rows(X):
    """With times in seconds since 1970, as in the table of trees."""
    return X.assign(when=(X["when"] - pd.Timestamp(0)).dt.total_seconds()).to_dict("records")
