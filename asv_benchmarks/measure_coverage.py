"""The held-out coverage and mean width of `ConformalRegressor`, with default boosting and a default forest.

Each argument is a Parquet file whose last column is the target.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from fastensemble import ConformalRegressor, GradientBoostingRegressor, RandomForestRegressor

FAMILIES = {"boosting": GradientBoostingRegressor(), "forest": RandomForestRegressor()}
TESTED_ROWS = 5000  # folds of a fifth are tested until there are that many, or all


def measure(frame, estimator, coverage):
    """For each tested row: whether it is covered, and its interval's width."""
    X, y, hits, widths = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy(), [], []
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        model = ConformalRegressor(estimator, coverage=coverage, random_state=0).fit(X.iloc[train], y[train])
        low, high = model.predict_interval(X.iloc[test]).T
        hits.extend((low <= y[test]) & (y[test] <= high))
        widths.extend(high - low)
        if len(hits) >= TESTED_ROWS:
            break
    return hits, widths


if __name__ == "__main__":
    for path in sys.argv[1:]:
        table = pd.read_parquet(path)
        for family, estimator in FAMILIES.items():
            for coverage in (0.8, 0.9):
                hits, widths = measure(table, estimator, coverage)
                print(
                    f"{Path(path).stem:<20}{family:<10}asked {coverage:.0%}  covered {np.mean(hits):.1%} "
                    f"of {len(hits)}  mean width {np.mean(widths):.5g}",
                    flush=True,
                )
