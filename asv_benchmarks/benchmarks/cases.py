"""The work that is measured: a table, a target and an estimator for each case."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

import fastensemble

from . import datasets

SCALE = float(os.environ.get("FASTENSEMBLE_BENCHMARK_SCALE", 1))  # multiplies the rows of the asv suites
THREADS = 2
FEWEST_ROWS = 2500
FAMILIES = {
    "GradientBoosting": {
        "n_estimators": 100,
        "learning_rate": 0.1,
        "max_leaf_nodes": 63,
        "min_samples_leaf": 20,
        "l2_regularization": 1.0,
        "subsample": 1.0,
        "max_features": None,
    },
    "RandomForest": {"n_estimators": 40},
    "ExtraTrees": {"n_estimators": 40},
    "Bagging": {"n_estimators": 10},
    "AdaBoost": {"n_estimators": 50},
}


class Data(NamedTuple):
    X: Any
    y: Any
    weights: Any
    X_test: Any
    y_test: Any


@dataclass(frozen=True)
class Case:
    """`n_rows` are trained on; a quarter as many more are held out."""

    n_rows: int
    n_columns: int
    target: Callable = datasets.two_classes
    table: Callable = datasets.dense_table
    family: str = "GradientBoosting"
    changes: dict = field(default_factory=dict)
    convert: Callable = lambda X: X
    weighted: bool = False

    @property
    def kind(self):
        return "Classifier" if self.target in (datasets.two_classes, datasets.twenty_classes) else "Regressor"

    @property
    def parameters(self):
        return FAMILIES[self.family] | self.changes

    def data(self, scale=SCALE, seed=0):
        rng, n_rows = np.random.default_rng(seed), max(int(self.n_rows * scale), FEWEST_ROWS)
        X, signals = self.table(rng, n_rows + n_rows // 4, self.n_columns)
        y, weights = self.target(rng, signals), rng.lognormal(0, 0.5, n_rows) if self.weighted else None
        return Data(self.convert(X[:n_rows]), y[:n_rows], weights, self.convert(X[n_rows:]), y[n_rows:])

    def model(self, threads=THREADS, **changes):
        model = getattr(fastensemble, self.family + self.kind)(random_state=0, **self.parameters | changes)
        return with_threads(model, threads)


def with_threads(model, threads):
    return model.set_params(n_jobs=threads) if "n_jobs" in model.get_params() else model


def predictor_of(model):
    return getattr(model, "predict_proba", model.predict)


def _forest(n_rows, n_columns, target=datasets.two_classes, family="RandomForest"):
    max_features = 1 / 3 if target is datasets.real_numbers else "sqrt"
    return Case(n_rows, n_columns, target, family=family, changes={"max_features": max_features})


SHAPES = {
    "tall": Case(1_000_000, 30),
    "wide": Case(80_000, 320),
    "regression": Case(400_000, 48, datasets.real_numbers),
    "sparse": Case(160_000, 2_500, table=datasets.sparse_table),
    "small": Case(5_000, 24),
    "multiclass": Case(16_000, 16, datasets.twenty_classes),
    "frame": Case(250_000, 12, table=datasets.category_table),
    "forest": _forest(200_000, 30),
    "forest-regression": _forest(80_000, 30, datasets.real_numbers),
    "forest-multiclass": _forest(16_000, 16, datasets.twenty_classes),
    "forest-wide": _forest(12_000, 200),
}
OTHER_ENSEMBLES = {
    "extra-trees": _forest(200_000, 30, family="ExtraTrees"),
    "bagging": Case(30_000, 30, family="Bagging"),
    "adaboost": Case(80_000, 30, family="AdaBoost"),
}
_PLAIN = Case(250_000, 30)
SETTINGS = {
    "255-leaves": replace(_PLAIN, changes={"max_leaf_nodes": 255}),
    "depth-6": replace(_PLAIN, changes={"max_leaf_nodes": None, "max_depth": 6}),
    "subsample": replace(_PLAIN, changes={"subsample": 0.5}),
    "max-features": replace(_PLAIN, changes={"max_features": 0.3}),
    "weights": replace(_PLAIN, weighted=True),
    "missing": replace(_PLAIN, convert=datasets.with_missing),
    "float64": replace(_PLAIN, convert=datasets.as_float64),
    "fortran": replace(_PLAIN, convert=np.asfortranarray),
}
LOSSES = {
    # Fewer rows, because the only peer that has this loss does not bin.
    "exponential": replace(_PLAIN, n_rows=10_000, changes={"loss": "exponential"}),
    **{
        loss: replace(_PLAIN, target=target, changes={"loss": loss})
        for loss, target in {
            "absolute_error": datasets.real_numbers,
            "huber": datasets.real_numbers,
            "quantile": datasets.real_numbers,
            "poisson": datasets.counts,
            "gamma": datasets.amounts,
            "tweedie": datasets.claims,
        }.items()
    },
}
CASES = SHAPES | OTHER_ENSEMBLES | SETTINGS | LOSSES
STRINGS = Case(1_000_000, 12, table=datasets.text_table, changes={"n_estimators": 1, "max_leaf_nodes": 2})
FRAME_LIBRARIES = ("pandas", "polars", "arrow")


def as_frame_of(library, frame):
    import polars
    import pyarrow

    convert = {"pandas": lambda same: same, "polars": polars.from_pandas, "arrow": pyarrow.table}
    return convert[library](frame)
