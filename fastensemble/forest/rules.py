"""The parameters that shape one deep tree, whether it stands alone or in an ensemble."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from fastensemble.backends.dask import partitionwise
from fastensemble.base import TreeEstimator
from fastensemble.classifier import TreeClassifier
from fastensemble.data.training import TrainingSet
from fastensemble.losses import regression_loss
from fastensemble.parameters import (
    CHECKED_LATER,
    MAX_FEATURES,
    NONE,
    integer,
    number,
    one_of,
    parameter,
    refuse_unused,
    resolved,
)
from fastensemble.scores import Scored

CLASS_CRITERION = """\
    criterion : "gini", "entropy" or "log_loss", default="gini"
        The impurity that splits reduce. The last two are the same."""
NUMBER_CRITERION = """\
    criterion : "squared_error", "absolute_error" or "poisson", default="squared_error"
        What splits reduce. With the absolute error, leaves hold medians, and fitting is much slower."""


def rule_parameters(max_features: str) -> str:
    return f"""\
    max_features : int, float, "sqrt", "log2" or None, default={max_features}
        The columns that each split chooses from. Those that cannot split the node are not counted.
    min_samples_leaf : int or float, default=1
        The fewest distinct rows in a leaf, whatever their weights. A float is a fraction of the rows.
    min_weight_fraction_leaf : float, default=0.0
        The least share of the weight of a tree's rows that a leaf must hold.
    max_leaf_nodes : int or None, default=None
        The most leaves of a tree, which then grows best leaf first.
    min_impurity_decrease : float, default=0.0
        The least fall in a tree's mean impurity that a split must bring. It saves no time in fitting.
    ccp_alpha : float, default=0.0
        The price of a leaf. A grown tree is pruned to the subtree of least mean impurity plus price."""


@dataclass(repr=False, eq=False)
class TreeRules(TreeEstimator):
    max_features: Any = parameter(None, MAX_FEATURES)
    min_samples_leaf: float = parameter(1, integer(1) | number(0, 1, "()"))
    min_weight_fraction_leaf: float = parameter(0.0, number(0, 0.5, "[]"))
    max_leaf_nodes: int | None = parameter(None, integer(2) | NONE)
    min_impurity_decrease: float = parameter(0.0, number(0))
    ccp_alpha: float = parameter(0.0, number(0))

    _takes_several_outputs = True

    def _read_rows(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        return self._read_training_set(X, y, sample_weight)

    def _criterion(self) -> str:
        criterion = resolved(self, "criterion")
        return "entropy" if criterion == "log_loss" else criterion

    def _draws_thresholds(self) -> bool:
        return False

    def _balances_each_tree(self) -> bool:
        return False


@dataclass(repr=False, eq=False)
class ClassRules(TreeClassifier, TreeRules):
    criterion: str = parameter("gini", one_of("gini", "entropy", "log_loss"))
    class_weight: Any = parameter(None, CHECKED_LATER)

    _each_tree_balanced = "balanced_subsample"  # the class_weight that asks for it

    def _balances_each_tree(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == self._each_tree_balanced

    def _read_rows(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        fixed_class_weight = None if self._balances_each_tree() else self.class_weight
        data = self._read_training_set(X, y, sample_weight, fixed_class_weight)
        if data.n_outputs > 1:
            refuse_unused(self, "class_weight", "y has several columns of labels")
        return data


@dataclass(repr=False, eq=False)
class NumberRules(Scored, RegressorMixin, TreeRules):
    criterion: str = parameter("squared_error", one_of("squared_error", "absolute_error", "poisson"))

    @partitionwise
    def predict(self, X: Any) -> NDArray[np.float64]:
        """The predicted target of each row, or with several outputs (rows, outputs)."""
        return self._as_targets(self._predict(X, self._link))

    def _as_targets(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        return outputs.ravel() if self._outputs is None else outputs

    def _read_rows(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        data = super()._read_rows(X, y, sample_weight)
        if self.criterion == "poisson":
            poisson = regression_loss("poisson", 0, 0)
            poisson.check(data.given.target)
            poisson.scale(data.examples.target, None)
        return data
