"""The random forest classifier and regressor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from fastensemble.backends.interface import Loads
from fastensemble.classifier import TreeClassifier
from fastensemble.data.targets import class_factors
from fastensemble.data.training import TrainingSet
from fastensemble.data.weights import relative_weights
from fastensemble.forest.base import FOREST_PARAMETERS, Forest
from fastensemble.forest.loads import loads_of
from fastensemble.losses import regression_loss
from fastensemble.parameters import CHECKED_LATER, MAX_FEATURES, one_of, parameter

_MAX_FEATURES_DOC = (
    "The columns that each split chooses from. A node looks further only if none of them can split it."
)


@dataclass(repr=False, eq=False)
class RandomForestClassifier(TreeClassifier, Forest):
    __doc__ = f"""A random forest for any number of classes.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss", default="gini"
        The impurity that splits reduce. The last two are the same.
    max_features : int, float, "sqrt", "log2" or None, default="sqrt"
        {_MAX_FEATURES_DOC}
    class_weight : dict, "balanced", "balanced_subsample" or None, default=None
        Multiplies the weight of each class's rows. "balanced_subsample" balances each tree's bootstrap.
{FOREST_PARAMETERS}
    oob_decision_function_ : ndarray of shape (rows, classes)
        With `oob_score`: the out-of-bag probabilities.
    """

    criterion: str = parameter("gini", one_of("gini", "entropy", "log_loss"))
    max_features: Any = parameter("sqrt", MAX_FEATURES)
    class_weight: Any = parameter(None, CHECKED_LATER)

    def _balances_each_tree(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced_subsample"

    def _fixed_class_weight(self) -> Any:
        return None if self._balances_each_tree() else self.class_weight

    def _loads_for(self, data: TrainingSet, criterion: str) -> Callable[[NDArray[np.int32]], Loads]:
        if not self._balances_each_tree():
            return super()._loads_for(data, criterion)
        labels, weights = (
            data.examples.target,
            1.0 if data.examples.weights is None else data.examples.weights,
        )

        def balanced_loads(draws: NDArray[np.int32]) -> Loads:
            factors = class_factors("balanced", np.arange(data.n_classes), labels, draws * weights)
            return loads_of(labels, relative_weights(factors[labels] * weights), data.n_classes, criterion)

        return balanced_loads


@dataclass(repr=False, eq=False)
class RandomForestRegressor(RegressorMixin, Forest):
    __doc__ = f"""A random forest for a numeric target.

    Parameters
    ----------
    criterion : "squared_error", "absolute_error" or "poisson", default="squared_error"
        What splits reduce. With the absolute error, leaves hold medians, and fitting is several times slower.
    max_features : int, float, "sqrt", "log2" or None, default=1/3
        {_MAX_FEATURES_DOC}
{FOREST_PARAMETERS}
    oob_prediction_ : ndarray of shape (rows,)
        With `oob_score`: the out-of-bag predictions.
    """

    criterion: str = parameter("squared_error", one_of("squared_error", "absolute_error", "poisson"))
    max_features: Any = parameter(1 / 3, MAX_FEATURES)

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The mean of the trees' predictions for each row."""
        return self._predict(X, self._link).ravel()

    def _check_target(self, data: TrainingSet) -> None:
        if self.criterion == "poisson":
            poisson = regression_loss("poisson", 0, 0)
            poisson.check(data.given.target)
            poisson.scale(data.examples.target, None)
