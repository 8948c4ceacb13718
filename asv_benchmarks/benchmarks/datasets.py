"""Seeded tables for the suites and for the comparison with peers."""

import numpy as np
import pandas as pd
from scipy import sparse

INFORMATIVE_COLUMNS = 24
HIDDEN_UNITS = 32


def dense_table(rng, n_rows, n_columns):
    """Correlated float32 columns, of which a quarter are skewed and an eighth are small counts.

    Also returns two standardised signals, from a network whose units each see three columns.
    """
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    X += 0.5 * rng.standard_normal((n_rows, 1), dtype=np.float32)
    informative = rng.permutation(n_columns)[:INFORMATIVE_COLUMNS]
    first_layer = np.zeros((n_columns, HIDDEN_UNITS), np.float32)
    for unit in first_layer.T:
        unit[rng.choice(informative, 3, replace=False)] = rng.standard_normal(3) * [2, 1, 0.5]
    hidden = X @ first_layer
    hidden += rng.standard_normal(HIDDEN_UNITS, dtype=np.float32)
    signals = np.clip(hidden, 0, 2, out=hidden) @ rng.standard_normal((HIDDEN_UNITS, 2), dtype=np.float32)
    X[:, 1::4] = np.exp(X[:, 1::4])
    X[:, 2::8] = np.rint(np.clip(2 * X[:, 2::8] + 4, 0, 9))
    return X, _standardised(signals)


def sparse_table(rng, n_rows, n_columns, per_row=20):
    """Positive entries in columns of uneven popularity, as in a bag of words."""
    columns = (n_columns * rng.random(n_rows * per_row) ** 2).astype(np.int32)
    values = rng.standard_exponential(len(columns), dtype=np.float32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * per_row
    X = sparse.csr_matrix((values, columns, starts), shape=(n_rows, n_columns))
    X.sum_duplicates()
    return X, _standardised(X @ rng.standard_normal((n_columns, 2)))


def text_table(rng, n_rows, n_columns):
    """A pandas frame in which half the columns hold strings, with from 5 to 2,000 levels."""
    n_texts = n_columns // 2
    numbers, signals = dense_table(rng, n_rows, n_columns - n_texts)
    frame = pd.DataFrame(numbers).add_prefix("number_")
    for position, n_levels in enumerate(np.geomspace(5, 2000, n_texts).astype(int)):
        codes = (n_levels * rng.random(n_rows) ** 2).astype(int)
        frame[f"text_{position}"] = np.array([f"level {code}" for code in range(n_levels)], object)[codes]
        signals += 0.4 * rng.standard_normal((n_levels, 2))[codes]
    return frame, _standardised(signals)


def category_table(rng, n_rows, n_columns):
    frame, signals = text_table(rng, n_rows, n_columns)
    return with_categories(frame), signals


def with_categories(frame):
    return frame.astype({name: "category" for name in frame if name.startswith("text_")})


def _standardised(signals):
    return (signals - signals.mean(axis=0, dtype=float)) / signals.std(axis=0, dtype=float)


def two_classes(rng, signals):
    return (2.5 * signals[:, 0] > rng.logistic(size=len(signals))).astype(int)


def twenty_classes(rng, signals):
    angles = np.arctan2(*(signals + 0.2 * rng.standard_normal(signals.shape)).T)
    return np.floor(angles / (2 * np.pi) * 20).astype(int) % 20


def real_numbers(rng, signals):
    return signals[:, 0] + 0.4 * rng.standard_t(5, len(signals))


def counts(rng, signals):
    return rng.poisson(np.exp(0.7 * signals[:, 0])).astype(float)


def amounts(rng, signals):
    return rng.gamma(2, np.exp(0.7 * signals[:, 0]))


def claims(rng, signals):
    """Zero in many rows, and a sum of amounts in the others."""
    return rng.gamma(2 * counts(rng, signals))


def with_missing(X):
    return np.where(np.random.default_rng(0).random(X.shape, dtype=np.float32) < 0.3, np.nan, X)


def as_float64(X):
    return X.astype(np.float64)
