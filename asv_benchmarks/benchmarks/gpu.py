"""Fitting and predicting on a GPU. Skipped where there is none."""

from functools import cache

import numpy as np

from fastensemble import GradientBoostingClassifier, RandomForestClassifier
from fastensemble.backends import has_gpu

from .datasets import dense_table, two_classes

SHAPES = {"1M x 28": (10**6, 28), "10M x 28": (10**7, 28), "1M x 200": (10**6, 200)}
GROWTH = {"depth 6": {"max_depth": 6, "max_leaf_nodes": None}, "63 leaves": {"max_leaf_nodes": 63}}
TEST_ROWS = 500_000


@cache
def table(shape):
    """X and y to fit on, and X and y to test on."""
    rng, (n_rows, n_columns) = np.random.default_rng(0), SHAPES[shape]
    X, signals = dense_table(rng, n_rows + TEST_ROWS, n_columns)
    y = two_classes(rng, signals)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def boosting(growth):
    return GradientBoostingClassifier(
        n_estimators=100,
        learning_rate=0.1,
        min_samples_leaf=1,
        l2_regularization=1.0,
        subsample=1.0,
        max_features=None,
        random_state=0,
        device="cuda",
        **GROWTH[growth],
    )


def forest(device):
    return RandomForestClassifier(100, max_features="sqrt", max_bins=255, random_state=0, device=device)


def training_arrays(shape, source):
    if not has_gpu():
        raise NotImplementedError("needs CuPy and a CUDA device")  # asv's way to skip
    import cupy

    return tuple(map(cupy.asarray if source == "CuPy" else np.asarray, table(shape)[:2]))


def wait():
    import cupy

    cupy.cuda.Device().synchronize()


class GpuBoosting:
    param_names, params = ("shape", "growth", "source"), (list(SHAPES), list(GROWTH), ["CuPy", "NumPy"])
    timeout = 600

    def setup(self, shape, growth, source):
        self.X, self.y = training_arrays(shape, source)
        self.model = boosting(growth).fit(self.X, self.y)
        self.time_predict()

    def time_fit(self, *_):
        self.model.fit(self.X, self.y)

    def time_predict(self, *_):
        self.model.predict_proba(self.X)
        wait()


class GpuForest(GpuBoosting):
    param_names, params = ("source",), ["CuPy", "NumPy"]

    def setup(self, source):
        self.X, self.y = training_arrays("1M x 28", source)
        self.model = forest("cuda").fit(self.X, self.y)
        self.time_predict()
