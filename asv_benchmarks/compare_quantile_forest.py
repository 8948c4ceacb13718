"""Time quantile regression forests beside the quantile-forest package, and score them on held-out rows.

Each argument is a Parquet file whose last column is the target.
"""

import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import quantile_forest
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import train_test_split

import fastensemble

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
SHARED = {"n_estimators": 100, "max_features": 1 / 3, "n_jobs": 2, "random_state": 0}


def contenders():
    """By name: a forest, and the name of its method for quantiles."""
    peer = quantile_forest.RandomForestQuantileRegressor
    return {
        "fastensemble": (
            fastensemble.RandomForestRegressor(**SHARED, store_targets=True),
            "predict_quantiles",
        ),
        "quantile-forest": (peer(**SHARED), "predict"),
    }


def timed(function, *arguments):
    start = perf_counter()
    return function(*arguments), perf_counter() - start


def compare(path):
    frame = pd.read_parquet(path).dropna()
    for name in frame.select_dtypes(exclude="number"):  # the peer takes neither gaps nor text
        frame[name] = frame[name].astype("category").cat.codes
    table = frame.to_numpy(np.float64)
    X, X_new, y, y_new = train_test_split(table[:, :-1], table[:, -1], test_size=0.25, random_state=0)
    print(f"{Path(path).stem}: {len(X)} rows to fit, {len(X_new)} to predict")
    for name, (model, method) in contenders().items():
        getattr(model.fit(X[:200], y[:200]), method)(X_new[:9], LEVELS)  # loads the kernels
        _, fitting = timed(model.fit, X, y)
        found, predicting = timed(getattr(model, method), X_new, LEVELS)
        losses = [mean_pinball_loss(y_new, found[:, at], alpha=level) for at, level in enumerate(LEVELS)]
        print(
            f"  {name:<16} fit {fitting:6.2f} s  predict {predicting:6.3f} s  pinball {np.mean(losses):.5g}"
        )


if __name__ == "__main__":
    print(f"quantile-forest {quantile_forest.__version__}")
    for argument in sys.argv[1:]:
        compare(argument)
