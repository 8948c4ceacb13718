"""Explaining and exporting fitted models."""

from functools import cache

from fastensemble.explain import partial_dependence

from . import datasets
from .cases import Case
from .measuring import Fitting, peak_bytes, unit

EXPLAINED_ROWS = 500
MODELS = {
    "boosting": Case(40_000, 30),
    "categories": Case(40_000, 16, table=datasets.text_table),
    "forest": Case(20_000, 30, datasets.twenty_classes, family="RandomForest", changes={"n_estimators": 10}),
}


@cache
def _fitted(case):
    data = MODELS[case].data()
    return MODELS[case].model().fit(*data[:3]), data.X_test[:EXPLAINED_ROWS]


class FittedModel(Fitting):
    param_names, params = ("case",), tuple(MODELS)

    def setup(self, case):
        self.model, self.X = _fitted(case)
        self.model.shap_values(self.X[:1])
        self.model.shap_values(self.X[:32])
        self.model.predict(self.X)

    def time_shap_values(self, case):
        self.model.shap_values(self.X)

    def time_shap_values_of_one_row(self, case):
        self.model.shap_values(self.X[:1])

    def time_partial_dependence(self, case):
        partial_dependence(self.model, self.X, 0)

    def time_trees_table(self, case):
        self.model.trees_table()

    def time_to_onnx(self, case):
        self.model.to_onnx()

    @unit("bytes")
    def track_shap_peak_bytes(self, case):
        return peak_bytes(self.model.shap_values, self.X)

    @unit("bytes")
    def track_onnx_bytes(self, case):
        return self.model.to_onnx().ByteSize()
