"""Quantiles of forests, and calibrated intervals."""

import fastensemble

from . import datasets
from .cases import Case
from .measuring import Fitting, unit

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
MODELS = {
    "boosting": Case(40_000, 20, datasets.real_numbers),
    "forest": Case(40_000, 20, datasets.real_numbers, family="RandomForest"),
}


class ForestQuantiles(Fitting):
    param_names, params = ("min_samples_leaf",), (1, 20)

    def setup(self, min_samples_leaf):
        self.prepare(MODELS["forest"], store_targets=True, min_samples_leaf=min_samples_leaf)
        self.fit().predict_quantiles(self.data.X_test[:1], LEVELS)

    def time_fit(self, min_samples_leaf):
        self.fit()

    def time_predict_quantiles(self, min_samples_leaf):
        self.model.predict_quantiles(self.data.X_test, LEVELS)

    @unit("bytes")
    def track_stored_bytes(self, min_samples_leaf):
        (targets,) = self.model.leaf_targets_
        return sum(each.nbytes for each in (targets.values, targets.start, targets.rank, targets.share))


class Intervals(Fitting):
    param_names, params = ("family",), tuple(MODELS)

    def setup(self, family):
        self.data = MODELS[family].data()
        self.model = fastensemble.ConformalRegressor(MODELS[family].model(), random_state=0)
        self.fit()

    def time_fit(self, family):
        self.fit()

    def time_predict_interval(self, family):
        self.model.predict_interval(self.data.X_test)

    @unit("share")
    def track_coverage_error(self, family):
        low, high = self.model.predict_interval(self.data.X_test).T
        return abs(((low <= self.data.y_test) & (self.data.y_test <= high)).mean() - self.model.coverage)
