"""The gradient boosting classifier and regressor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from fastensemble.boosting.base import BOOSTING_PARAMETERS, GradientBoosting
from fastensemble.classifier import TreeClassifier
from fastensemble.data.training import TrainingSet
from fastensemble.losses import Loss, classification_loss, regression_loss
from fastensemble.parameters import CHECKED_LATER, number, one_of, parameter, refuse_unused, resolved
from fastensemble_kernels.cpu.links import IDENTITY


@dataclass(repr=False, eq=False)
class GradientBoostingClassifier(TreeClassifier, GradientBoosting):
    __doc__ = f"""Gradient-boosted trees for two or more classes.

    Parameters
    ----------
    loss : "log_loss" or "exponential", default="log_loss"
        The exponential loss is AdaBoost's, and needs two classes.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows, in training and in validation.
{BOOSTING_PARAMETERS}
    """

    loss: str = parameter("log_loss", one_of("log_loss", "exponential"))
    class_weight: Any = parameter(None, CHECKED_LATER)

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The raw scores: (rows,) for two classes, and (rows, classes) for more."""
        return _without_lone_column(self._predict(X, IDENTITY))

    def staged_decision_function(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """`decision_function` after each round."""
        return map(_without_lone_column, self._staged(X, IDENTITY, self._stage_ends()))

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """`predict_proba` after each round."""
        return self._staged(X, self._link, self._stage_ends())

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """`predict` after each round."""
        return map(self._likeliest, self.staged_predict_proba(X))

    def _loss_for(self, data: TrainingSet) -> Loss:
        if data.n_classes < 2:
            raise ValueError(f"y has only one class, {data.classes}. Boosting needs at least two classes.")
        return classification_loss(resolved(self, "loss"), data.n_classes)


@dataclass(repr=False, eq=False)
class GradientBoostingRegressor(RegressorMixin, GradientBoosting):
    __doc__ = f"""Gradient-boosted trees for a numeric target.

    Parameters
    ----------
    loss : str, default="squared_error"
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie". The last
        three use a log link, and need targets of 0 or more; gamma needs positive ones.
    alpha : float, default=0.9
        The quantile to predict. For Huber, the quantile of the absolute residuals where the loss turns
        linear.
    tweedie_power : float, default=1.5
        From 1 (Poisson) to 2 (gamma).
{BOOSTING_PARAMETERS}
    """

    loss: str = parameter(
        "squared_error",
        one_of("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"),
    )
    alpha: float = parameter(0.9, number(0, 1, "()"))
    tweedie_power: float = parameter(1.5, number(1, 2, "[]"))

    @property
    def alphas(self) -> tuple[float, ...]:
        """The quantile levels that the loss uses: `alpha`, or none."""
        return (self.alpha,) if self.loss in ("huber", "quantile") else ()

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The predicted target of each row."""
        return self._predict(X, self._link).ravel()

    def staged_predict(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """`predict` after each round."""
        return map(np.ravel, self._staged(X, self._link, self._stage_ends()))

    def _loss_for(self, data: TrainingSet) -> Loss:
        if not self.alphas:
            refuse_unused(self, "alpha", f"loss={self.loss!r} does not use it")
        if self.loss != "tweedie":
            refuse_unused(self, "tweedie_power", f"loss={self.loss!r} does not use it")
        return regression_loss(resolved(self, "loss"), float(self.alpha), float(self.tweedie_power))


def _without_lone_column(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    return scores.ravel() if scores.shape[1] == 1 else scores
