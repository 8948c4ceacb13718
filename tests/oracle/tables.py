"""Seeded tables for comparisons."""

import numpy as np


def coarse_table(rng, n_rows, n_columns, n_values=12, missing=0.0, zeros=0.0):
    """Whole numbers on both sides of 0."""
    X = rng.integers(n_values, size=(n_rows, n_columns)) - float(n_values // 3)
    X[rng.random(X.shape) < missing] = np.nan
    X[rng.random(X.shape) < zeros] = 0
    return X


def target_for(name, rng, X, n_classes=3):
    """A noisy function of the first and last columns, in the domain of a loss or a criterion."""
    first, last = np.nan_to_num(X[:, [0, -1]], nan=2.5).T / (np.nan_to_num(X[:, [0, -1]]).std() or 1)
    signal = np.sin(first) + 0.5 * np.tanh(last * first) + 0.3 * rng.normal(size=len(X))
    if name in ("poisson", "tweedie"):
        return rng.poisson(2 * np.exp(signal)) + (np.arange(len(X)) == 0) * 1.0
    if name == "gamma":
        return np.exp(signal)
    if name in ("logistic", "exponential", "softmax", "classes"):
        n_classes = 2 if name in ("logistic", "exponential") else n_classes
        return signal.argsort().argsort() * n_classes // len(X)
    return signal
