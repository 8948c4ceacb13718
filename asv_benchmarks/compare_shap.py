"""Time Shapley values beside XGBoost and LightGBM, on models of equal size.

An argument, "boosting" or "forest", leaves out the other family.
"""

import re
import sys
from functools import partial
from timeit import repeat

import lightgbm
import numpy as np
import xgboost
from benchmarks.datasets import dense_table, real_numbers

import fastensemble

THREADS, TRAINING_ROWS, COLUMNS = 2, 40_000, 30
MODELS = [  # family, trees, leaves, and the numbers of explained rows
    ("boosting", 100, 15, [4000]),
    ("boosting", 100, 63, [2000, 1]),
    ("boosting", 10, 2000, [500]),
    ("forest", 10, 10_000, [128, 1]),
]


def boosters(n_trees, n_leaves):
    shared = {"n_estimators": n_trees, "learning_rate": 0.1, "n_jobs": THREADS, "random_state": 0}
    return (
        fastensemble.GradientBoostingRegressor(
            **shared, max_leaf_nodes=n_leaves, min_samples_leaf=5, subsample=1.0, max_features=None
        ),
        xgboost.XGBRegressor(
            **shared, max_leaves=n_leaves, max_depth=0, grow_policy="lossguide", min_child_weight=5
        ),
        lightgbm.LGBMRegressor(**shared, num_leaves=n_leaves, min_child_samples=5, verbose=-1),
    )


def forests(n_trees, n_leaves):
    shared = {"n_estimators": n_trees, "n_jobs": THREADS, "random_state": 0}
    peers = shared | {"subsample": 0.632, "colsample_bynode": 1 / 3}
    one_round = {"n_estimators": 1, "num_parallel_tree": n_trees, "learning_rate": 1, "reg_lambda": 0}
    return (
        fastensemble.RandomForestRegressor(**shared, max_leaf_nodes=n_leaves),
        xgboost.XGBRegressor(**peers | one_round, max_leaves=n_leaves, max_depth=0, grow_policy="lossguide"),
        lightgbm.LGBMRegressor(
            boosting_type="rf",
            **peers,
            num_leaves=n_leaves,
            min_child_samples=1,
            subsample_freq=1,
            max_bin=63,
            verbose=-1,
        ),
    )


def explainers(X, y, models):
    """By library: a function of the rows, and the leaves of the whole model."""
    ours, xgb, lgb = (model.fit(X, y) for model in models)
    return {
        "fastensemble": (ours.shap_values, (ours.trees_table()["yes"] < 0).sum()),
        "XGBoost": (
            lambda rows: xgb.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True),
            sum(tree.count("leaf=") for tree in xgb.get_booster().get_dump()),
        ),
        "LightGBM": (
            partial(lgb.booster_.predict, pred_contrib=True, num_threads=THREADS),
            sum(map(int, re.findall(r"^num_leaves=(\d+)", lgb.booster_.model_to_string(), re.MULTILINE))),
        ),
    }


def main():
    rng = np.random.default_rng(0)
    X, signals = dense_table(rng, TRAINING_ROWS + 4000, COLUMNS)
    y = real_numbers(rng, signals)
    print(f"XGBoost {xgboost.__version__}, LightGBM {lightgbm.__version__}; {THREADS} threads")
    for family, n_trees, n_leaves, row_counts in MODELS:
        if sys.argv[1:] not in ([], [family]):
            continue
        models = (forests if family == "forest" else boosters)(n_trees, n_leaves)
        fitted = explainers(X[:TRAINING_ROWS], y[:TRAINING_ROWS], models)
        for n_rows in row_counts:
            n_runs = 3 if n_rows > 1 else 30
            print(f"{family}: {n_trees} trees of {n_leaves} leaves, {n_rows} rows, best of {n_runs}")
            for library, (explain, leaves) in fitted.items():
                seconds = min(repeat(partial(explain, X[-n_rows:]), number=1, repeat=n_runs))
                print(f"  {library:<12} {1000 * seconds:9.2f} ms  ({leaves} leaves)")


if __name__ == "__main__":
    main()
