"""The predictions of every classifier that is made of trees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from fastensemble.data.device import is_on_device, take_labels


class TreeClassifier(ClassifierMixin):
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability of each class, as (rows, classes) in the order of `classes_`."""
        return self._predict(X, self._link)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row."""
        return self._likeliest(self.predict_proba(X))

    def _likeliest(self, probabilities: NDArray[np.float64]) -> NDArray[Any]:
        positions = probabilities.argmax(axis=1)
        return take_labels(self.classes_, positions) if is_on_device(positions) else self.classes_[positions]
