"""A fitted additive model of trees, from the user's columns to raw predictions."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.features import Features
from fastensemble.data.schema import Schema
from fastensemble.model.predictor import Predictor
from fastensemble.model.trees import Trees
from fastensemble_kernels.layout import LEAF


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """A raw prediction is `baseline` plus the sum of the trees' leaves, or plus their mean."""

    schema: Schema
    features: Features
    trees: Trees
    baseline: NDArray[np.float64]
    averages: bool = False

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.features, self.trees, self.baseline, len(self.trees) if self.averages else 1)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def extended(self, schema: Schema, features: Features, trees: Trees) -> Self:
        """With more trees, which read features of their own. The old trees keep theirs."""
        merged = self.features if self.features.ends_with(features) else self.features.followed_by(features)
        trees = Trees.joined([self.trees, trees.with_features_from(len(merged) - len(features))])
        return replace(self, schema=schema, features=merged, trees=trees)

    def gain_by_column(self) -> NDArray[np.float64]:
        is_split = self.trees.feature != LEAF
        columns = self.features.column[self.trees.feature[is_split]]
        return np.bincount(columns, self.trees.gain[is_split], self.schema.n_columns).astype(np.float64)
