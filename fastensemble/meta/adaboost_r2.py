"""AdaBoost for numbers: AdaBoost.R2 (Drucker, "Improving Regressors using Boosting Techniques")."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from fastensemble.meta.adaboost import AdaBoost, Floats, Round, Trainer
from fastensemble.meta.copies import COPIES_PARAMETERS
from fastensemble.parameters import one_of, parameter
from fastensemble.randomness import key_for
from fastensemble.tree.estimators import DecisionTreeRegressor

_LOSSES: dict[str, Callable[[Floats], Floats]] = {
    "linear": lambda miss: miss,
    "square": np.square,
    "exponential": lambda miss: -np.expm1(-miss),
}


@dataclass(repr=False, eq=False)
class AdaBoostRegressor(RegressorMixin, AdaBoost):
    __doc__ = f"""The weighted median of regressors that each draw more of the rows that were predicted badly.

    Boosting stops early when a member fits every row, or when its mean loss reaches one half.

    Parameters
    ----------
    estimator : regressor or None, default=None
        Any learner. None is fastensemble's tree of depth 3.
    n_estimators : int, default=50
        The most members.
    learning_rate : float, default=1.0
        Shrinks each member's step.
    loss : "linear", "square" or "exponential", default="linear"
        Of a row's absolute error, as a share of the round's largest.
{COPIES_PARAMETERS}

    Attributes
    ----------
    estimators_ : list
        The members.
    estimator_weights_, estimator_errors_ : ndarray of shape (members,)
        Each member's weight in the median, and its weighted mean loss.
    """

    loss: str = parameter("linear", one_of(*_LOSSES))

    def predict(self, X: Any) -> Floats:
        """The weighted median of the members' predictions for each row."""
        self._fitted_members()
        return next(self._medians(X, [len(self.estimator_weights_)]))

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """`predict` after each round."""
        self._fitted_members()
        return self._medians(X, range(1, len(self.estimator_weights_) + 1))

    def _default_learner(self) -> Any:
        return DecisionTreeRegressor(max_depth=3)

    def _round(self, trainer: Trainer, index: int, weights: Floats, seed: int) -> Round:
        generator = np.random.default_rng(key_for(seed, "bag", index))
        rows = generator.choice(len(weights), len(weights), p=weights / weights.sum())
        member, outputs = trainer.fit_drawn(index, np.bincount(rows, minlength=len(weights)).astype(np.int32))
        misses = np.abs(outputs[:, 0] - trainer.examples.target)
        losses = _LOSSES[self.loss](misses / (misses.max() or 1.0))
        error = float(np.average(losses, weights=weights))
        if error == 0:
            return Round(member, error, 1.0, None)
        if error >= 0.5:
            return Round(member, error, 0.0, None)
        say = self.learning_rate * np.log((1 - error) / error)
        return Round(member, error, say, say * losses)

    def _medians(self, X: Any, counts: Iterable[int]) -> Iterator[Floats]:
        """For each count, the lowest prediction with half the weight of that many members at or below it."""
        predictions = np.hstack(list(self._member_outputs(X)))
        order, rows = predictions.argsort(axis=1), np.arange(len(predictions))
        weights = self.estimator_weights_[order]
        for count in counts:
            running = np.where(order < count, weights, 0).cumsum(axis=1)
            yield predictions[rows, order[rows, (running >= running[:, -1:] / 2).argmax(axis=1)]]
