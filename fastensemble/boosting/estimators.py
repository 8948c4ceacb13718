"""The gradient boosting classifier and regressor."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastensemble.backends.dask import for_scoring, partitionwise
from fastensemble.base import Fitted
from fastensemble.boosting.base import BOOSTING_PARAMETERS, GradientBoosting
from fastensemble.classifier import TreeClassifier, logarithms
from fastensemble.data.training import TrainingSet
from fastensemble.losses import CustomLoss, Loss, classification_loss, multilabel_loss, regression_loss
from fastensemble.parameters import (
    CALLABLE,
    CHECKED_LATER,
    Accepted,
    number,
    one_of,
    parameter,
    refuse_unused,
    resolved,
)
from fastensemble.scores import usual_score
from fastensemble.uncertainty.row_sketch import sketch_attribute
from fastensemble_kernels.cpu.links import IDENTITY, SORTED

LEVEL = number(0, 1, "()")
LEVELS = Accepted(
    "a list of such numbers in ascending order",
    lambda value: (
        (isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1)
        and len(value) > 0
        and all(map(LEVEL.test, value))
        and all(np.diff(value) > 0)
    ),
)


def _has_one_label(classifier: Any) -> bool:
    """scikit-learn has no convention for raw scores beside a list of `classes_`."""
    return classifier._outputs is None


@dataclass(repr=False, eq=False)
class GradientBoostingClassifier(TreeClassifier, GradientBoosting):
    __doc__ = f"""Gradient-boosted trees for two or more classes, or for several labels.

    Parameters
    ----------
    loss : "log_loss", "exponential" or callable, default="log_loss"
        The exponential loss is AdaBoost's, and needs two classes. A function `loss(y, raw)` gets each row's
        position in `classes_` and its raw scores, and returns gradients and hessians of that shape.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows, in training and in validation.
{BOOSTING_PARAMETERS}
    """

    loss: Any = parameter("log_loss", one_of("log_loss", "exponential") | CALLABLE)
    class_weight: Any = parameter(None, CHECKED_LATER)

    __metadata_request__predict_proba: ClassVar = {"offset": True}
    __metadata_request__predict_log_proba: ClassVar = {"offset": True}
    __metadata_request__decision_function: ClassVar = {"offset": True}

    @partitionwise
    def predict(self, X: Any, *, offset: Any = None) -> NDArray[Any]:
        """The likeliest class of each row, or with several labels of each row and label."""
        return self._likeliest(self._predict_given(X, self._link, offset))

    @partitionwise
    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The probability of each class, as (rows, classes). With several labels, a list of such arrays."""
        return self._by_label(self._predict_given(X, self._link, offset))

    @partitionwise
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`."""
        return logarithms(self.predict_proba(X, offset=offset))

    @available_if(_has_one_label)
    @partitionwise
    def decision_function(self, X: Any, *, offset: Any = None) -> NDArray[np.float64]:
        """The raw scores: (rows,) for two classes, and (rows, classes) for more. Not for several labels."""
        return _without_lone_column(self._predict_given(X, IDENTITY, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of the rows that `predict` gets right."""
        return usual_score(self, *for_scoring(self, X, y, sample_weight, offset=offset))

    @available_if(_has_one_label)
    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[NDArray[np.float64]]:
        """`decision_function` after each round."""
        return map(_without_lone_column, self._staged_given(X, IDENTITY, offset))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Any]:
        """`predict_proba` after each round."""
        return map(self._by_label, self._staged_given(X, self._link, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[NDArray[Any]]:
        """`predict` after each round."""
        return map(self._likeliest, self._staged_given(X, self._link, offset))

    def _loss_for(self, data: TrainingSet) -> Loss:
        if data.outputs is None and data.n_classes < 2:
            raise ValueError(f"y has only one class, {data.classes}. Boosting needs at least two classes.")
        name = "log_loss" if callable(self.loss) else resolved(self, "loss")
        if data.outputs is None:
            loss = classification_loss(name, data.n_classes)
        else:
            loss = multilabel_loss(name, data.n_outputs)
        return _own_loss_like(loss) if callable(self.loss) else loss


@dataclass(repr=False, eq=False)
class GradientBoostingRegressor(RegressorMixin, GradientBoosting):
    __doc__ = f"""Gradient-boosted trees for one or several numeric targets.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie". The last
        three use a log link, and need targets of 0 or more; gamma needs positive ones. A function
        `loss(y, raw)` gets the targets and the predictions, and returns gradients and hessians of that shape.
    alpha : float or list of floats, default=0.9
        The quantile to predict, or several in ascending order, whose predictions never cross. For Huber, the
        quantile of the absolute residuals where the loss turns linear.
    tweedie_power : float, default=1.5
        From 1 (Poisson) to 2 (gamma).
{BOOSTING_PARAMETERS}
    """

    loss: Any = parameter(
        "squared_error",
        one_of("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
        | CALLABLE,
    )
    alpha: Any = parameter(0.9, LEVEL | LEVELS)
    tweedie_power: float = parameter(1.5, number(1, 2, "[]"))

    @property
    def alphas(self) -> tuple[float, ...]:
        """The quantile levels that the loss uses: those of `alpha`, or none."""
        return tuple(np.ravel(self.alpha).tolist()) if self.loss in ("huber", "quantile") else ()

    @partitionwise
    def predict(self, X: Any, *, offset: Any = None) -> NDArray[np.float64]:
        """The predicted target of each row; (rows, outputs) for several, and (rows, levels) for quantiles."""
        return self._as_predictions(self._predict_given(X, self._link, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[NDArray[np.float64]]:
        """`predict` after each round."""
        return map(self._as_predictions, self._staged_given(X, self._link, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R², or for several quantiles the mean share of the pinball loss that is explained."""
        predicted, y, sample_weight = for_scoring(self, X, y, sample_weight, offset=offset)
        if not self._levels:
            return usual_score(self, predicted, y, sample_weight)
        explained = partial(sklearn.metrics.d2_pinball_score, y, sample_weight=sample_weight)
        pairs = zip(predicted.T, self._levels, strict=True)
        return float(np.mean([explained(each, alpha=level) for each, level in pairs]))

    def _adopt(self, data: TrainingSet, fitted: Fitted) -> None:
        sketch = sketch_attribute(data.examples, fitted["model_"]) if len(fitted["_levels"]) > 1 else {}
        super()._adopt(data, fitted | sketch)

    def _as_predictions(self, predicted: NDArray[np.float64]) -> NDArray[np.float64]:
        return predicted if self._levels else _without_lone_column(predicted)

    def _loss_for(self, data: TrainingSet) -> Loss:
        if not self.alphas:
            refuse_unused(self, "alpha", f"loss={self.loss!r} does not use it")
        if self.loss != "tweedie":
            refuse_unused(self, "tweedie_power", f"loss={self.loss!r} does not use it")
        name = "squared_error" if callable(self.loss) else resolved(self, "loss")
        alpha = self.alphas if np.ndim(self.alpha) else float(self.alpha)
        loss = regression_loss(name, alpha, float(self.tweedie_power), data.n_outputs)
        if self._earlier_model() is not None and loss.link == self._link == SORTED and alpha != self._levels:
            raise ValueError(
                f"warm_start cannot continue the quantiles {self._levels} with alpha={self.alpha!r}."
            )
        return _own_loss_like(loss) if callable(self.loss) else loss


def _own_loss_like(usual: Loss) -> Loss:
    """The user's own loss has the link and the outputs of the default one."""
    return CustomLoss(link=usual.link, n_outputs=usual.n_outputs, has_vector_leaves=usual.has_vector_leaves)


def _without_lone_column(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    return scores.ravel() if scores.shape[1] == 1 else scores
