"""Random forests and extra trees, for classes and for numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.forest.base import Forest, forest_parameters
from fastensemble.forest.rules import (
    CLASS_CRITERION,
    NUMBER_CRITERION,
    ClassRules,
    NumberRules,
    rule_parameters,
)
from fastensemble.parameters import BOOLEAN, MAX_FEATURES, parameter
from fastensemble.uncertainty.forests import STORE_TARGETS, QuantileForest

_EXTRA = """A split draws one threshold for each of its columns, uniformly over the node's range of
    values, and keeps the best. By default every tree gets all the rows."""


def _classifier_parameters(bootstrap: bool) -> str:
    return f"""Parameters
    ----------
{CLASS_CRITERION}
    class_weight : dict, "balanced", "balanced_subsample" or None, default=None
        Multiplies the weight of each class's rows. "balanced_subsample" balances each tree's bootstrap.
{rule_parameters('"sqrt"')}
{forest_parameters(bootstrap)}
    oob_decision_function_ : ndarray of shape (rows, classes)
        With `oob_score`: the out-of-bag probabilities. With several labels, (rows, 2, labels).
    """


def _regressor_parameters(max_features: str, bootstrap: bool) -> str:
    return f"""Parameters
    ----------
{NUMBER_CRITERION}
{STORE_TARGETS}
{rule_parameters(max_features)}
{forest_parameters(bootstrap)}
    oob_prediction_ : ndarray of shape (rows,) or (rows, outputs)
        With `oob_score`: the out-of-bag predictions.
    """


@dataclass(repr=False, eq=False)
class ForestClassifier(ClassRules, Forest):
    max_features: Any = parameter("sqrt", MAX_FEATURES)

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """`predict_proba` of the first tree, the first two, and so on."""
        return map(self._by_label, self._stages(X))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """`predict` of the first tree, the first two, and so on."""
        return map(self._likeliest, self._stages(X))


@dataclass(repr=False, eq=False)
class ForestRegressor(NumberRules, QuantileForest):
    max_features: Any = parameter(1 / 3, MAX_FEATURES)

    def staged_predict(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """`predict` of the first tree, the first two, and so on."""
        return map(self._as_targets, self._stages(X))


@dataclass(repr=False, eq=False)
class RandomForestClassifier(ForestClassifier):
    __doc__ = f"""A random forest for any number of classes.

    {_classifier_parameters(bootstrap=True)}"""


@dataclass(repr=False, eq=False)
class RandomForestRegressor(ForestRegressor):
    __doc__ = f"""A random forest for a numeric target.

    {_regressor_parameters("1/3", bootstrap=True)}"""


@dataclass(repr=False, eq=False)
class ExtraTreesClassifier(ForestClassifier):
    __doc__ = f"""Extremely randomised trees for any number of classes.

    {_EXTRA}

    {_classifier_parameters(bootstrap=False)}"""

    bootstrap: bool = parameter(False, BOOLEAN)

    def _draws_thresholds(self) -> bool:
        return True


@dataclass(repr=False, eq=False)
class ExtraTreesRegressor(ForestRegressor):
    __doc__ = f"""Extremely randomised trees for a numeric target.

    {_EXTRA}

    {_regressor_parameters("1.0", bootstrap=False)}"""

    max_features: Any = parameter(1.0, MAX_FEATURES)
    bootstrap: bool = parameter(False, BOOLEAN)

    def _draws_thresholds(self) -> bool:
        return True
