"""Time Shapley values beside XGBoost and LightGBM, on boosted models of equal size."""

from functools import partial
from timeit import repeat

import lightgbm
import numpy as np
import xgboost
from benchmarks.datasets import dense_table, real_numbers

import fastensemble

THREADS, TRAINING_ROWS, COLUMNS = 2, 40_000, 30
SIZES = [(100, 15, 4000), (100, 63, 2000), (10, 2000, 500), (100, 63, 1)]  # trees, leaves, explained rows


def explainers(X, y, n_trees, n_leaves):
    """By library: a function of the rows, and the leaves of the whole model."""
    shared = {"n_estimators": n_trees, "learning_rate": 0.1, "n_jobs": THREADS, "random_state": 0}
    ours = fastensemble.GradientBoostingRegressor(
        **shared, max_leaf_nodes=n_leaves, min_samples_leaf=5, subsample=1.0, max_features=None
    ).fit(X, y)
    xgb = xgboost.XGBRegressor(
        **shared, max_leaves=n_leaves, max_depth=0, grow_policy="lossguide", min_child_weight=5
    ).fit(X, y)
    lgb = lightgbm.LGBMRegressor(**shared, num_leaves=n_leaves, min_child_samples=5, verbose=-1).fit(X, y)
    return {
        "fastensemble": (ours.shap_values, (ours.trees_table()["yes"] < 0).sum()),
        "XGBoost": (
            lambda rows: xgb.get_booster().predict(xgboost.DMatrix(rows), pred_contribs=True),
            sum(tree.count("leaf=") for tree in xgb.get_booster().get_dump()),
        ),
        "LightGBM": (
            partial(lgb.booster_.predict, pred_contrib=True, num_threads=THREADS),
            sum(tree["num_leaves"] for tree in lgb.booster_.dump_model()["tree_info"]),
        ),
    }


def main():
    rng = np.random.default_rng(0)
    X, signals = dense_table(rng, TRAINING_ROWS + max(size[2] for size in SIZES), COLUMNS)
    y = real_numbers(rng, signals)
    print(f"XGBoost {xgboost.__version__}, LightGBM {lightgbm.__version__}; best of 3, {THREADS} threads")
    for n_trees, n_leaves, n_rows in SIZES:
        print(f"{n_trees} trees of {n_leaves} leaves, {n_rows} rows")
        fitted = explainers(X[:TRAINING_ROWS], y[:TRAINING_ROWS], n_trees, n_leaves)
        for library, (explain, leaves) in fitted.items():
            seconds = min(repeat(partial(explain, X[-n_rows:]), number=1, repeat=3))
            print(f"  {library:<12} {1000 * seconds:9.2f} ms  ({leaves} leaves)")


if __name__ == "__main__":
    main()
