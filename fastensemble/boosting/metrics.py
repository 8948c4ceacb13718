"""The most used of scikit-learn's scorers, without its checks, which take longer than a small round."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Metric = Callable[[NDArray[Any], Floats, Floats], float]  # of targets, weights and predictions
EPSILON = np.finfo(np.float64).eps


def _squared_error(y: Floats, weights: Floats, predicted: Floats) -> float:
    return float(np.average((y - predicted[:, 0]) ** 2, weights=weights))


def _absolute_error(y: Floats, weights: Floats, predicted: Floats) -> float:
    return float(np.average(np.abs(y - predicted[:, 0]), weights=weights))


def _r2(y: Floats, weights: Floats, predicted: Floats) -> float:
    mean = np.atleast_2d(np.average(y, weights=weights))
    return 1 - _squared_error(y, weights, predicted) / _squared_error(y, weights, mean)


def _accuracy(y: NDArray[Any], weights: Floats, probabilities: Floats) -> float:
    return float(np.average(probabilities.argmax(axis=1) == y, weights=weights))


def _log_likelihood(y: NDArray[Any], weights: Floats, probabilities: Floats) -> float:
    of_own_class = probabilities[np.arange(len(y)), y].clip(EPSILON, 1 - EPSILON)
    return float(np.average(np.log(of_own_class), weights=weights))


def _area_under_roc(y: NDArray[Any], weights: Floats, raw: Floats) -> float:
    """The chance that a row of the second class outranks one of the first. A tie counts half."""
    distinct, rank = np.unique(raw[:, 0], return_inverse=True)
    first, second = (np.bincount(rank, weights * (y == label), len(distinct)) for label in (0, 1))
    return float((second * (first.cumsum() - first / 2)).sum() / (first.sum() * second.sum()))


OF_NUMBERS: dict[str, Metric] = {
    "neg_mean_absolute_error": lambda *arrays: -_absolute_error(*arrays),
    "neg_mean_squared_error": lambda *arrays: -_squared_error(*arrays),
    "neg_root_mean_squared_error": lambda *arrays: -np.sqrt(_squared_error(*arrays)),
    "r2": _r2,
}
OF_CLASSES: dict[str, Metric] = {"accuracy": _accuracy, "neg_log_loss": _log_likelihood}
OF_TWO_CLASSES = OF_CLASSES | {"roc_auc": _area_under_roc}
ON_RAW_SCORES = ("roc_auc",)


def quick_metric(
    name: str, n_classes: int, y: NDArray[Any], weights: Floats | None
) -> Callable[[Floats], float] | None:
    """For one output. None leaves another scorer, or a target that never varies, to scikit-learn."""
    known = OF_NUMBERS if n_classes == 0 else OF_TWO_CLASSES if n_classes == 2 else OF_CLASSES
    if name not in known or y.min() == y.max():
        return None
    return partial(known[name], y, np.ones(len(y)) if weights is None else weights)
