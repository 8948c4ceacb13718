"""Boosting and a random forest, first on a real table and then on a million generated rows."""

from time import perf_counter

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split

from fastensemble import GradientBoostingClassifier, RandomForestClassifier


def generated_table(n_rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 20), dtype=np.float32)
    log_odds = 2 * X[:, 0] * X[:, 1] + 2 * np.sin(2 * X[:, 2]) + X[:, 3:8].sum(axis=1)
    X[rng.random(n_rows) < 0.1, 3] = np.nan  # missing values need no preparation
    return X, log_odds > rng.logistic(size=n_rows)


def report(title, X, y, models):
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    print(f"\n{title}: {len(X_train):,} rows to train on, {len(X_test):,} to test, {X.shape[1]} columns")
    for model in models:
        start = perf_counter()
        model.fit(X_train, y_train)
        fitted = perf_counter()
        chance = model.predict_proba(X_test)[:, 1]
        predicted = perf_counter()
        print(
            f"  {type(model).__name__:<27} accuracy {accuracy_score(y_test, chance > 0.5):.3f}"
            f"  AUC {roc_auc_score(y_test, chance):.3f}"
            f"  fit {fitted - start:5.2f} s  predict {predicted - fitted:.3f} s",
            flush=True,
        )


if __name__ == "__main__":
    print("The first times include compiling the kernels, or loading them from the cache.", flush=True)
    report(
        "Breast cancer",
        *load_breast_cancer(return_X_y=True),
        [GradientBoostingClassifier(random_state=0), RandomForestClassifier(random_state=0)],
    )
    report(
        "Generated",
        *generated_table(1_250_000),
        [
            GradientBoostingClassifier(n_estimators=100, random_state=0),
            RandomForestClassifier(n_estimators=20, random_state=0),
        ],
    )
