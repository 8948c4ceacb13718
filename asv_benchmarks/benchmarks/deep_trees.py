"""Forests with several outputs, monotonic constraints and checkpoints, beside a plain one."""

import tempfile
from pathlib import Path

import numpy as np

import fastensemble as fe

from . import datasets
from .cases import FEWEST_ROWS, SCALE
from .measuring import Fitting

N_ROWS, N_COLUMNS, N_TREES, N_OUTPUTS = 50_000, 28, 10, 20
CASES = ("one output", "20 outputs", "one label", "20 labels", "monotonic", "checkpoint")


class Fit(Fitting):
    param_names, params = ("case",), CASES

    def setup(self, case):
        rng, self.folder = np.random.default_rng(0), tempfile.TemporaryDirectory()
        X, signals = datasets.dense_table(rng, max(int(N_ROWS * SCALE), FEWEST_ROWS), N_COLUMNS)
        y = datasets.real_numbers(rng, signals)
        if case.startswith("20"):
            y = y[:, None] + X[:, :N_OUTPUTS]
        options = {
            "monotonic": {"monotonic_cst": {0: 1, 1: -1}},
            "checkpoint": {"checkpoint": Path(self.folder.name, "progress"), "checkpoint_interval": 0},
        }.get(case, {})
        kind, y = (fe.RandomForestClassifier, y > 0) if "label" in case else (fe.RandomForestRegressor, y)
        self.model, self.data = kind(N_TREES, random_state=0, **options), (X, y, None)
        self.model.fit(X[:500], y[:500])

    def teardown(self, case):
        self.folder.cleanup()

    def time_fit(self, case):
        self.fit()
