"""An estimator with features switched on that need more than a parameter, behind a plain `fit(X, y)`."""

import copy
import tempfile
from contextlib import contextmanager, nullcontext

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score

from fastensemble import Batches, BinnedTable
from fastensemble.meta.user_data import indexable_table, part_of, row_count


class Combination:
    """Parameters and attributes are those of the estimator. `predict` gives the first output, or the median.

    The features are "outputs", "offset", "groups", "times", "batches", "binned" and "checkpoint". What they
    give a row depends on its place among the rows of positive weight, so the others can be left out.
    """

    def __init__(self, inner, features):
        self.inner, self.features = inner, features

    def __getattr__(self, name):
        if name in ("inner", "__setstate__"):  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self.inner, name)

    def __sklearn_clone__(self):
        return Combination(clone(self.inner), self.features)

    def set_params(self, **parameters):
        self.inner.set_params(**parameters)
        return self

    def fit(self, X, y, sample_weight=None):
        is_present = np.ones(len(y), bool) if sample_weight is None else np.asarray(sample_weight) != 0
        place = np.cumsum(is_present)
        arguments = {"groups": place // 3, "times": place * 37 % 101}
        if "offset" in self.features:
            arguments["offset"] = self._offset(np.asarray(y), place, is_present)
        arguments = {name: values for name, values in arguments.items() if name in self.features}
        if "outputs" in self.features:
            y = np.column_stack([y, y if is_classifier(self) else pd.to_numeric(y) * 8])
        if "binned" in self.features:
            [max_bins] = [value for name, value in self.get_params().items() if name.endswith("max_bins")]
            X = BinnedTable(X, y, sample_weight, max_bins=max_bins, n_jobs=1)
        elif "batches" in self.features:
            X = indexable_table(X)
            X = Batches([part_of(X, rows) for rows in np.array_split(np.arange(row_count(X)), 2)])
        with (
            self._checkpoint(X, y, sample_weight, arguments)
            if "checkpoint" in self.features
            else nullcontext()
        ):
            self.inner.fit(X, y, sample_weight, **arguments)
        return self

    @property
    def options(self):
        """Of the estimator's own methods."""
        return {"offset": 0} if "offset" in self.features else {}

    def predict(self, X):
        predicted = self.inner.predict(X, **self.options)
        return predicted if predicted.ndim == 1 else predicted[:, (predicted.shape[1] - 1) // 2]

    def predict_proba(self, X):
        probabilities = self.inner.predict_proba(X, **self.options)
        return probabilities[0] if "outputs" in self.features else probabilities

    def score(self, X, y):
        return (accuracy_score if is_classifier(self) else r2_score)(y, self.predict(X))

    def _offset(self, y, place, is_present):
        """Small beside what there is to learn. Targets that are no numbers are left for `fit` to refuse."""
        if is_classifier(self):
            n_classes = pd.Series(y).replace([np.inf, -np.inf], np.nan).nunique()
            return 0.1 * np.sin(np.outer(place, 1 + np.arange(n_classes)) if n_classes > 2 else place)
        sizes = np.nan_to_num(y[is_present].astype(float), posinf=0, neginf=0)
        return np.sin(place) * (np.ptp(sizes) / 100 if len(sizes) else 0)

    @contextmanager
    def _checkpoint(self, X, y, sample_weight, arguments):
        """A booster goes on from an earlier run that got through one stage."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                self.inner.checkpoint = folder
                if hasattr(self.inner, "max_time"):
                    copy.copy(self.inner).set_params(max_time=1e-9).fit(X, y, sample_weight, **arguments)
                yield
            finally:
                self.inner.checkpoint = None


def unwrapped(model):
    """The estimator, and the options of its methods."""
    return (model.inner, model.options) if isinstance(model, Combination) else (model, {})


def having(feature, models):
    return [model for model in models if feature in getattr(model, "features", ())]


def lacking(feature, models):
    return [model for model in models if feature not in getattr(model, "features", ())]
