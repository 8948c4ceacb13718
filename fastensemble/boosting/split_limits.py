"""The limits on splits that all the members share, from the user's units to those of the kernels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.constraints import interaction_sets
from fastensemble.data.schema import Schema
from fastensemble.losses import ScaledTarget
from fastensemble.parameters import count_of_columns


@dataclass(frozen=True)
class SplitLimits:
    l1_regularization: float
    min_child_weight: float
    min_split_gain: float
    interactions: NDArray[np.bool_] | None
    tree_columns: int
    n_columns: int

    @classmethod
    def of(cls, estimator: Any, schema: Schema) -> Self:
        interactions = interaction_sets(estimator.interaction_cst, schema)
        if interactions is not None and estimator._earlier_model() is not None:
            unconstrained = np.ones_like(interactions[:1])
            kept = unconstrained if estimator._interactions is None else estimator._interactions
            if not all((interactions >= columns).all(axis=1).any() for columns in kept):
                raise ValueError(
                    "interaction_cst forbids what the fitted trees were allowed. Set warm_start=False."
                )
        return cls(
            float(estimator.l1_regularization),
            float(estimator.min_child_weight),
            float(estimator.min_split_gain),
            interactions,
            count_of_columns(float(estimator.colsample_bytree), schema.n_columns),
            schema.n_columns,
        )

    def applied_to(self, task: BoostingTask, max_features: Any, scaled: ScaledTarget) -> BoostingTask:
        gradient_unit, hessian_unit = scaled.gradient_unit, scaled.hessian_unit
        if self.tree_columns < self.n_columns:
            limits = replace(task.limits, max_features=count_of_columns(max_features, self.tree_columns))
            task = replace(task, limits=limits, tree_columns=self.tree_columns)
        return replace(
            task,
            l1=self.l1_regularization / gradient_unit,
            min_child_weight=self.min_child_weight / hessian_unit,
            min_split_gain=self.min_split_gain / gradient_unit * hessian_unit / gradient_unit,
            interactions=self.interactions,
        )
