"""The predictions of every classifier that is made of trees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from fastensemble.backends.dask import partitionwise
from fastensemble.data.device import is_on_device, take_labels
from fastensemble.scores import Scored


class TreeClassifier(Scored, ClassifierMixin):
    """With several labels, the model gives the probability of the second class of each."""

    @partitionwise
    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, as (rows, classes) in the order of `classes_`.

        With several labels, a list of one such array for each.
        """
        return self._by_label(self._predict(X, self._link))

    @partitionwise
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return logarithms(self.predict_proba(X))

    @partitionwise
    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row, or with several labels of each row and label."""
        probabilities = self.predict_proba(X)
        if isinstance(probabilities, list):
            probabilities = np.stack([pair[:, 1] for pair in probabilities], axis=1)
        return self._likeliest(probabilities)

    def _by_label(self, probabilities: NDArray[np.float64]) -> Any:
        """From the model's output to that of `predict_proba`."""
        if not isinstance(self.classes_, list):
            return probabilities
        return [np.stack([1 - second, second], axis=1) for second in probabilities.T]

    def _likeliest(self, probabilities: NDArray[np.float64]) -> NDArray[Any]:
        """From the model's output to that of `predict`."""
        return likeliest(self.classes_, probabilities)


def likeliest(classes: NDArray[Any] | list[NDArray[Any]], probabilities: NDArray[Any]) -> NDArray[Any]:
    if not isinstance(classes, list):
        return _labels_at(classes, probabilities.argmax(axis=1))
    are_alike = len({pair.dtype.kind for pair in classes}) == 1
    labels = np.concatenate(classes, dtype=None if are_alike else object)
    is_second = probabilities > 0.5
    return _labels_at(labels, is_second + 2 * np.arange(len(classes), like=is_second))


def logarithms(probabilities: Any) -> Any:
    with np.errstate(divide="ignore"):
        return list(map(np.log, probabilities)) if isinstance(probabilities, list) else np.log(probabilities)


def _labels_at(labels: NDArray[Any], positions: Any) -> NDArray[Any]:
    return take_labels(labels, positions) if is_on_device(positions) else labels[positions]
