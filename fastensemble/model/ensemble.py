"""A fitted additive model of trees, from the user's columns to raw predictions."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastensemble import backends
from fastensemble.data.device import is_on_device
from fastensemble.data.features import Features
from fastensemble.data.schema import Schema
from fastensemble.model.predictor import FEW_ROWS, Predictor
from fastensemble.model.trees import Trees
from fastensemble_kernels.layout import LEAF

DEVICE_WORK = 10**8  # in rows times trees or features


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

    @cached_property
    def uploaded(self) -> dict[int, Any]:
        """By GPU: the predictor's trees in its memory."""
        return {}

    def predict_few(self, X: Any, link: int) -> NDArray[np.float64] | None:
        """The short way, for a few rows that need no reading. None for any others."""
        is_dense = type(X) is np.ndarray
        if not (is_dense or type(X) in (sparse.csr_matrix, sparse.csr_array)) or not self.schema.is_plain:
            return None
        shape = X.shape
        if shape[1:] != (self.schema.n_columns,) or not 0 < shape[0] <= FEW_ROWS:
            return None
        return self.predictor.predict_few(X, link) if is_dense else self.predictor.predict_few_sparse(X, link)

    def predictor_for(self, X: Any, device: str) -> Any:
        """Rows on a GPU are predicted there. Others get the same bits on either device, so they go to the GPU
        only if `device` names it, there is one, and the work pays for the trip.
        """
        is_resident = is_on_device(X)
        if not is_resident:
            n_rows = getattr(X, "shape", (0,))[0] if device == "cuda" else 0
            if n_rows * self.predictor.row_cost < DEVICE_WORK or not backends.has_gpu():
                return self.predictor
        from fastensemble.backends.cuda.predictor import DevicePredictor

        return DevicePredictor(self.predictor, self.uploaded, is_resident)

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
