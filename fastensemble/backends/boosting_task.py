"""What boosting asks of a back end."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.limits import TreeLimits
from fastensemble.losses import Loss


@dataclass(frozen=True)
class BoostingTask:
    """Everything is by row of the bins, and in the scaled units of the kernels.

    is_validation : rows that are scored and never trained on.
    scores        : (outputs, rows) to start from, or (outputs, 1).
    wide          : whether gradients need more bits than a packed word has.
    """

    loss: Loss
    target: NDArray[np.float32] | NDArray[np.uint8]
    weights: NDArray[np.float32] | None
    is_validation: NDArray[np.bool_]
    scores: NDArray[np.float32]
    limits: TreeLimits
    learning_rate: float
    l2: float
    subsample: float
    wide: bool
    reported_delta: float = 0.0
    max_thresholds: int = 0
    smoothing: float = 0.0

    @cached_property
    def n_training(self) -> int:
        return len(self.target) - int(np.count_nonzero(self.is_validation))

    @cached_property
    def total_weights(self) -> tuple[float, float]:
        """Of the training rows and of the validation rows."""
        if self.weights is None:
            return self.n_training, len(self.target) - self.n_training
        parts = self.weights[~self.is_validation], self.weights[self.is_validation]
        return float(parts[0].sum(dtype=np.float64)), float(parts[1].sum(dtype=np.float64))


class Booster(Protocol):
    def evaluate(self, parameter: float) -> tuple[float, float]:
        """Take the gradients at the present scores. Returns the summed training and validation losses."""

    def grow_round(self, key: int, next_keys: Iterable[int] = ()) -> list[NDArray[Any]]:
        """Grow a tree for each output and add it to the scores. A tree is an array of `GrownNode.dtype`.

        `next_keys` promises further rounds, with only `evaluate` and the same parameter between them.
        """

    def residuals(self, rows: NDArray[np.intp]) -> NDArray[np.float32]: ...
