"""What each of boosting's options adds to a fit."""

import tempfile
from pathlib import Path

import numpy as np

import fastensemble as fe

from . import datasets
from .cases import FEWEST_ROWS, SCALE
from .measuring import Fitting

N_ROWS, N_COLUMNS = max(int(200_000 * SCALE), FEWEST_ROWS), 28
ROUNDS = {"n_estimators": 50, "n_iter_no_change": 50, "random_state": 0}


def squared_error(y, raw):
    return raw - y, 1.0


OPTIONS = {  # name: (parameters, arguments of fit)
    "none": ({}, {}),
    "offset": ({}, {"offset": np.linspace(-1, 1, N_ROWS)}),
    "groups": ({}, {"groups": np.arange(N_ROWS) // 10}),
    "times": ({}, {"times": np.arange(N_ROWS)}),
    "scoring": ({"scoring": "neg_mean_absolute_error"}, {}),
    "own loss": ({"loss": squared_error}, {}),
    "callback": ({"callbacks": [lambda stage: False], "max_time": 1e6}, {}),
    "checkpoint": ({"checkpoint_interval": 0.1}, {}),
    "limits": (
        {"l1_regularization": 1, "min_child_weight": 30, "min_split_gain": 0.1, "colsample_bytree": 0.8},
        {},
    ),
}


class Options(Fitting):
    param_names, params = ("option",), tuple(OPTIONS)

    def setup(self, option):
        rng, (parameters, self.arguments) = np.random.default_rng(0), OPTIONS[option]
        self.X, signals = datasets.dense_table(rng, N_ROWS, N_COLUMNS)
        self.y, self.folder = datasets.real_numbers(rng, signals), tempfile.TemporaryDirectory()
        self.model = fe.GradientBoostingRegressor(**ROUNDS, **parameters)
        if option == "checkpoint":
            self.model.set_params(checkpoint=Path(self.folder.name, "progress"))
        self.model.fit(
            self.X[:3000], self.y[:3000], **{name: each[:3000] for name, each in self.arguments.items()}
        )

    def teardown(self, option):
        self.folder.cleanup()

    def time_fit(self, option):
        self.model.fit(self.X, self.y, **self.arguments)
