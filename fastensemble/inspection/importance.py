"""How much each column matters to a fitted model, by three measures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from fastensemble.base import TreeEstimator
from fastensemble.inspection.bags import bags_of
from fastensemble.inspection.permutation import permutation_importances
from fastensemble.meta.base import MetaEstimator
from fastensemble.meta.copies import Copies
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.randomness import seed_from
from fastensemble.tree.names import column_names
from fastensemble.uncertainty.conformal import ConformalRegressor
from fastensemble_kernels.layout import LEAF


def importances(
    estimator: Any, X: Any = None, y: Any = None, *, sample_weight: Any = None, random_state: Any = 0
) -> Bunch:
    """A table with a row for each column of X, as a dict of columns that `pandas.DataFrame` accepts.

    column
        Its name.
    gain
        Its share of the total gain or fall in impurity. It favours columns with many values.
    splits
        The number of splits that read it.
    permutation, permutation_se
        For a forest or bagging that is given its training rows as X and y: the rise in a member's out-of-bag
        error (the share of mistakes, or the squared error) when the column is shuffled, as the mean over the
        members and its standard error. Several outputs or labels count equally.

    `splits` needs fastensemble's trees, and `gain` members that have `feature_importances_`.
    """
    if not isinstance(estimator, TreeEstimator | MetaEstimator):
        raise TypeError(
            f"importances needs one of fastensemble's estimators, but got a {type(estimator).__name__}."
        )
    check_is_fitted(estimator)
    if isinstance(estimator, ConformalRegressor):
        estimator = estimator.estimator_
    schema = estimator._model().schema if isinstance(estimator, TreeEstimator) else estimator._schema
    if schema is None:
        raise ValueError("importances needs a model that was fitted on a table of rows and columns.")
    table = Bunch(column=column_names(schema))
    if (gains := getattr(estimator, "feature_importances_", None)) is not None:
        table.gain = gains
    if (splits := _split_counts(estimator)) is not None:
        table.splits = splits
    if X is not None or y is not None or sample_weight is not None:
        bags = bags_of(estimator, X, y, sample_weight, "Permutation importance")
        table.update(
            permutation_importances(bags, schema.n_columns, is_classifier(estimator), seed_from(random_state))
        )
    if len(table) == 1:
        raise TypeError(
            f"The members of this {type(estimator).__name__} report no importances. For bagging, pass "
            "the training X and y; otherwise use sklearn.inspection.permutation_importance on held-out rows."
        )
    return table


def _split_counts(estimator: Any) -> NDArray[np.int64] | None:
    model = estimator._model() if isinstance(estimator, TreeEstimator) else estimator._fitted_members()
    if isinstance(model, TreeEnsemble):
        used = model.trees.feature[model.trees.feature != LEAF]
        return np.bincount(model.features.column[used], minlength=model.schema.n_columns)
    if not isinstance(estimator, Copies) or not all(isinstance(each, TreeEstimator) for each in model):
        return None
    return estimator._by_column(_split_counts).sum(axis=0).astype(np.int64)
