"""Boosting under constraints, and with vector leaves beside a model for each output.

`python -m asv_benchmarks.benchmarks.growth` prints the second comparison.
"""

import time

import numpy as np
from sklearn.metrics import log_loss, mean_pinball_loss, mean_squared_error
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

import fastensemble as fe

from . import datasets
from .cases import FEWEST_ROWS, SCALE
from .measuring import Fitting, unit

N_COLUMNS, N_OUTPUTS = 28, 20
LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
CONSTRAINTS = {
    "none": {},
    "monotone": {"monotonic_cst": {0: 1, 1: -1, 2: 1}},
    "interactions": {"interaction_cst": [range(10), range(5, 20)]},
    "a quarter of the columns": {"colsample_bytree": 0.25},
}
TARGETS = ("correlated", "unrelated", "correlated labels", "unrelated labels", "quantiles")


class Constraints(Fitting):
    param_names, params = ("constraint",), tuple(CONSTRAINTS)

    def setup(self, constraint):
        rng = np.random.default_rng(0)
        X, signals = datasets.dense_table(rng, max(int(200_000 * SCALE), FEWEST_ROWS), N_COLUMNS)
        self.data = X, datasets.real_numbers(rng, signals), None
        self.model = fe.GradientBoostingRegressor(n_estimators=50, random_state=0, **CONSTRAINTS[constraint])
        self.model.fit(X[:3000], self.data[1][:3000])

    def time_fit(self, constraint):
        self.fit()


def _signals(rng, X, count):
    """Each is a standardised function of five columns."""
    columns = np.array([rng.choice(N_COLUMNS, 5, replace=False) for _ in range(count)])
    a, b, c, d, e = (X[:, chosen] for chosen in columns.T)
    signals = np.sin(a * rng.uniform(1, 2, count)) + 0.7 * (b * np.tanh(c) + np.abs(d)) + 0.5 * e
    return (signals - signals.mean(axis=0)) / signals.std(axis=0)


def _targets(rng, X, name):
    """Correlated outputs blend three signals. Labels are from 50% down to 1% positive."""
    if name == "quantiles":
        return _signals(rng, X, 1)[:, 0] + (0.3 + 0.6 * np.abs(X[:, 0])) * rng.standard_normal(len(X))
    signals = _signals(rng, X, N_OUTPUTS)
    if name.startswith("correlated"):
        signals = signals[:, :3] @ rng.standard_normal((3, N_OUTPUTS))
    y = signals / signals.std(axis=0) + 0.5 * rng.standard_normal(signals.shape)
    ranks = y.argsort(axis=0).argsort(axis=0) / len(y)
    return (ranks < np.geomspace(0.5, 0.01, N_OUTPUTS)).astype(int) if name.endswith("labels") else y


class SeveralOutputs(Fitting):
    """Default fits, judged on as many rows again."""

    param_names, params = ("targets", "models"), (TARGETS, ("one", "one each"))
    repeat, timeout = 2, 300

    def setup(self, targets, models):
        rng, n_rows = np.random.default_rng(0), max(int(10_000 * SCALE), FEWEST_ROWS)
        X = rng.standard_normal((2 * n_rows, N_COLUMNS), dtype=np.float32)
        (self.X, self.X_test), (self.y, self.y_test) = np.split(X, 2), np.split(_targets(rng, X, targets), 2)
        for model in self.new_models(targets, models, n_estimators=1):
            model.fit(self.X, self.y)
        self.models = self.new_models(targets, models)

    def new_models(self, targets, models, **changes):
        changes["random_state"], is_alone = 0, models == "one"
        if targets == "quantiles":
            alphas = [LEVELS] if is_alone else LEVELS
            return [fe.GradientBoostingRegressor(loss="quantile", alpha=alpha, **changes) for alpha in alphas]
        if targets.endswith("labels"):
            model = fe.GradientBoostingClassifier(**changes)
            return [model if is_alone else MultiOutputClassifier(model)]
        model = fe.GradientBoostingRegressor(**changes)
        return [model if is_alone else MultiOutputRegressor(model)]

    def time_fit(self, targets, models):
        for model in self.models:
            model.fit(self.X, self.y)

    @unit("loss")
    def track_held_out_loss(self, targets, models):
        self.time_fit(targets, models)
        return self.held_out_loss(targets)

    def held_out_loss(self, targets):
        if targets.endswith("labels"):
            pairs = zip(self.y_test.T, self.models[0].predict_proba(self.X_test), strict=True)
            return np.mean([log_loss(y, chances, labels=[0, 1]) for y, chances in pairs])
        predicted = np.column_stack([model.predict(self.X_test) for model in self.models])
        if targets != "quantiles":
            return mean_squared_error(self.y_test, predicted)
        pairs = zip(predicted.T, LEVELS, strict=True)
        return np.mean([mean_pinball_loss(self.y_test, each, alpha=level) for each, level in pairs])


def compare(targets):
    suite = SeveralOutputs()
    for models in suite.params[1]:
        suite.setup(targets, models)
        start = time.perf_counter()
        suite.time_fit(targets, models)
        print(f"{targets}, {models}: {time.perf_counter() - start:.2f} s, {suite.held_out_loss(targets):.4f}")


if __name__ == "__main__":
    for name in TARGETS:
        compare(name)
