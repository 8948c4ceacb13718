"""The errors that a curve can show."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from fastensemble.boosting.curves import fitted_quantiles
from fastensemble.boosting.estimators import GradientBoostingRegressor
from fastensemble.classifier import likeliest
from fastensemble.data.targets import encode_labels
from fastensemble.parameters import CALLABLE, check_argument, one_of

Floats = NDArray[np.float64]
TINIEST_PROBABILITY = 1e-15


def _own_probability(target: NDArray[Any], probabilities: Floats) -> Floats:
    return np.take_along_axis(probabilities, target.astype(np.intp)[..., None], axis=-1)[..., 0]


def _pinball_losses(levels: Floats, target: Floats, predicted: Floats) -> Floats:
    excess = target.reshape(len(target), -1) - predicted.reshape(len(target), -1)
    return np.maximum(levels * excess, (levels - 1) * excess)


# Each row's error, for each of its outputs. The first of each table is the default.
CLASS_METRICS = {
    "error_rate": lambda target, classes: classes != target,
    "log_loss": lambda target, p: -np.log(np.maximum(_own_probability(target, p), TINIEST_PROBABILITY)),
    "brier": lambda target, p: ((p**2).sum(axis=-1) - 2 * _own_probability(target, p) + 1) / 2,
}
NUMBER_METRICS = {
    "squared_error": lambda target, predicted: (target - predicted) ** 2,
    "absolute_error": lambda target, predicted: np.abs(target - predicted),
}


@dataclass(frozen=True)
class Metric:
    """One of the above, which is `by_row`, or the user's `function`. Classes go by their positions."""

    name: str
    by_row: Callable[..., NDArray[Any]] | None
    function: Callable[..., float] | None = None

    @classmethod
    def of(cls, estimator: Any, metric: Any, refits: bool) -> Self:
        known: dict[str, Any] = CLASS_METRICS if is_classifier(estimator) else NUMBER_METRICS
        if (alpha := _quantile_alpha(estimator, refits)) is not None:
            pinball = {"pinball_loss": partial(_pinball_losses, np.array(alpha))}
            known = pinball if np.ndim(alpha) else pinball | known
        check_argument("metric", metric, one_of(*known, None) | CALLABLE)
        if callable(metric):
            return cls(getattr(metric, "__name__", "error"), None, metric)
        name = metric or next(iter(known))
        return cls(name, known[name])

    @property
    def method(self) -> str:
        """The estimator's method whose result it judges."""
        return "predict_proba" if self.name in ("log_loss", "brier") and self.by_row else "predict"

    def encoded(self, stage: NDArray[Any], own_classes: Any, classes: Any) -> NDArray[Any]:
        """A prediction by position among `classes`, of which the model may have seen only some."""
        if classes is None:
            return stage
        if isinstance(classes, list):
            if self.method == "predict":
                return stage == np.array([pair[1] for pair in own_classes], stage.dtype)
            return np.stack(list(stage), axis=1)
        if self.method == "predict":
            return encode_labels(stage, classes, len(stage))
        probabilities = np.zeros((len(stage), len(classes)))
        probabilities[:, encode_labels(own_classes, classes, len(own_classes))] = stage
        return probabilities

    def __call__(self, target: NDArray[Any], predicted: NDArray[Any], weights: Any, classes: Any) -> float:
        if self.by_row is not None:
            errors = self.by_row(target, predicted).reshape(len(target), -1).mean(axis=1)
            return float(np.average(errors, weights=weights))
        assert self.function is not None
        labelled = [_labelled(each, classes) for each in (target, predicted)]
        return float(self.function(*labelled, **({} if weights is None else {"sample_weight": weights})))


def _quantile_alpha(estimator: Any, refits: bool) -> Any:
    """None for any other loss. A fitted model goes by its fit, because `set_params` may have followed."""
    if not isinstance(estimator, GradientBoostingRegressor):
        return None
    if refits or not estimator._trained_by:
        return estimator.alpha if estimator.loss == "quantile" else None
    return fitted_quantiles(estimator)


def _labelled(values: NDArray[Any], classes: Any) -> NDArray[Any]:
    if classes is None:
        return values
    return likeliest(classes, values) if isinstance(classes, list) else classes[values]
