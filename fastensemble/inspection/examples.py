"""The rows that a diagnostic is given."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

from fastensemble.base import TreeEstimator
from fastensemble.data.outputs import Outputs, has_several_columns
from fastensemble.meta.user_data import UserData, indexable_table, row_count


def read_examples(estimator: Any, X: Any, y: Any, sample_weight: Any) -> tuple[UserData, Any]:
    """With the classes, or each label's pair of them. The target of several labels holds 0 and 1."""
    if not has_several_columns(y):
        data = UserData.read(X, y, sample_weight, is_classifier(estimator))
        return data, data.classes
    data = UserData.read(X, np.zeros(row_count(indexable_table(X))), sample_weight, False)
    outputs, target = Outputs.learn(y, len(data.given), is_classifier(estimator))
    return replace(data, given=replace(data.given, target=target)), outputs.label_pairs


def several_outputs(estimator: Any) -> Outputs | None:
    return estimator._outputs if isinstance(estimator, TreeEstimator) else None


def offset_arguments(estimator: Any, offset: Any) -> dict[str, Any]:
    if offset is not None and not has_fit_parameter(estimator, "offset"):
        raise ValueError(
            f"offset has no effect, because a {type(estimator).__name__} takes none. Leave it out."
        )
    return {} if offset is None else {"offset": offset}
