"""Single trees, the ensembles beyond boosting and random forests, and the diagnostics."""

import numpy as np
from sklearn.base import clone, is_classifier

import fastensemble as fe
from fastensemble import inspection

from . import datasets
from .cases import FEWEST_ROWS, SCALE
from .measuring import Fitting

N_COLUMNS = 28
MEMBERS = [("forest", fe.RandomForestClassifier(20)), ("stumps", fe.AdaBoostClassifier(n_estimators=10))]
MODELS = {  # name: (estimator, rows)
    "tree": (fe.DecisionTreeClassifier(), 100_000),
    "pruned tree": (fe.DecisionTreeClassifier(ccp_alpha=1e-4), 100_000),
    "extra trees": (fe.ExtraTreesClassifier(20), 50_000),
    "bagging": (fe.BaggingClassifier(), 50_000),
    "SAMME": (fe.AdaBoostClassifier(algorithm="SAMME"), 50_000),
    "SAMME.R": (fe.AdaBoostClassifier(), 50_000),
    "AdaBoost.R2": (fe.AdaBoostRegressor(n_estimators=20), 50_000),
    "stacking": (fe.StackingClassifier(MEMBERS, out_of_bag=True), 20_000),
}


def seeded_case(name):
    """The model and its rows, with the kernels that they need loaded."""
    (model, n_rows), rng = MODELS[name], np.random.default_rng(0)
    X, signals = datasets.dense_table(rng, max(int(n_rows * SCALE), FEWEST_ROWS), N_COLUMNS)
    y = (datasets.two_classes if is_classifier(model) else datasets.real_numbers)(rng, signals)
    model = clone(model).set_params(random_state=0)
    model.fit(X[:500], y[:500]).predict(X[:500])
    return model, (X, y, None)


class Fit(Fitting):
    param_names, params = ("model",), tuple(MODELS)

    def setup(self, model):
        self.model, self.data = seeded_case(model)

    def time_fit(self, model):
        self.fit()


class Predict(Fitting):
    param_names, params = ("model",), ("bagging", "SAMME.R", "AdaBoost.R2")

    def setup(self, model):
        self.model, self.data = seeded_case(model)
        self.fit().predict(self.data[0][:100])

    def time_batch(self, model):
        self.model.predict(self.data[0])


class Diagnostics(Fitting):
    def setup(self):
        self.model, self.data = seeded_case("bagging")
        inspection.importances(self.model, self.data[0][:500], self.data[1][:500])
        self.fit()

    def time_permutation_importance(self):
        inspection.importances(self.model, *self.data[:2])

    def time_out_of_bag_curve(self):
        inspection.error_curve(self.model, *self.data[:2], cv="oob")
