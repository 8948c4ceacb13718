"""The `score` method of the classifiers, and of the regressors that are made of trees."""

from typing import Any

import sklearn
from sklearn.base import is_classifier

from fastensemble.backends.dask import for_scoring
from fastensemble.data.targets import read_labels


class Scored:
    """Goes before scikit-learn's mixin, which takes no Dask collection and matches no output by name."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier's `predict`, or the R² of a regressor's."""
        return usual_score(self, *for_scoring(self, X, y, sample_weight))


def usual_score(estimator: Any, predicted: Any, y: Any, sample_weight: Any) -> float:
    if (outputs := estimator._outputs) is not None:
        y = outputs.read(y, len(predicted))
        if is_classifier(estimator):  # as 0 and 1, the only labels that the metric takes several of
            predicted = outputs.read(predicted, len(predicted))
    elif is_classifier(estimator):  # the metric refuses some labels that `fit` takes, such as objects
        classes, codes = read_labels(y, len(predicted))
        y = classes[codes]
    metric = sklearn.metrics.accuracy_score if is_classifier(estimator) else sklearn.metrics.r2_score
    return metric(y, predicted, sample_weight=sample_weight)
