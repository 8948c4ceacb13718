"""What boosting asks of a back end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.limits import NO_LIMIT, TreeLimits
from fastensemble.losses import ByOutput, Loss

# `reduce(array, np.add)` or `reduce(array, np.maximum)` combines a flat array with its twins on all the other
# shares of the rows, in place. Every share makes the same calls in the same order, from one thread.
# Any function that is called as those two are, with `out`, may take their place.
Reduce = Callable[[NDArray[Any], Callable[..., Any]], Any]


@dataclass(frozen=True)
class Totals:
    """What a share of the rows must know of them all."""

    n_rows: int
    n_training: int
    weights: tuple[float, float]  # of the training rows and of the validation rows
    validation_peak: float  # the largest weight times squared target of a validation row


@dataclass(frozen=True)
class BoostingTask:
    """Everything is by row of the bins, and in the scaled units of the kernels.

    target           : (rows,), or (rows, outputs) if each output has its own.
    is_validation    : rows that are scored and never trained on.
    scores           : (outputs, rows) to start from, or (outputs, 1).
    wide             : whether gradients need more bits than a packed word has.
    l1               : taken off the size of a node's sum of weighted gradients, G.
    min_child_weight : the least sum of weighted hessians, H, on either side of a split.
    min_split_gain   : what a split's gain must exceed: the rise in the sum of G**2 / (H + l2).
    interactions     : (sets, columns). The columns on a path from the root must all be in one set.
    tree_columns     : how many columns each tree draws. `limits.max_features` then counts among those.
    first_row, whole : only of a `share`.

    `ScaledTarget` has the units of G and H. With vector leaves, the two least amounts are means over the
    outputs, and every output obeys `limits.monotone`.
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
    reported_delta: ByOutput = 0.0
    max_thresholds: int = 0
    smoothing: float = 0.0
    l1: float = 0.0
    min_child_weight: float = 0.0
    min_split_gain: float = 0.0
    interactions: NDArray[np.bool_] | None = None
    tree_columns: int = NO_LIMIT
    first_row: int = 0
    whole: Totals | None = None

    @cached_property
    def totals(self) -> Totals:
        if self.whole is not None:
            return self.whole
        n_rows, n_validation = len(self.target), int(np.count_nonzero(self.is_validation))
        weights: Any = 1.0
        sums: tuple[float, float] = n_rows - n_validation, n_validation
        if self.weights is not None:
            weights, training = self.weights[self.is_validation], self.weights[~self.is_validation]
            sums = float(training.sum(dtype=np.float64)), float(weights.sum(dtype=np.float64))
        peak = 0.0
        if n_validation and not self.loss.takes_labels:
            peak = float((weights * np.square(self.target[self.is_validation].T, dtype=np.float64)).max())
        return Totals(n_rows, n_rows - n_validation, sums, peak)

    @property
    def n_training(self) -> int:
        return self.totals.n_training

    @property
    def total_weights(self) -> tuple[float, float]:
        return self.totals.weights

    @property
    def is_constrained(self) -> bool:
        """Whether splits need the slower search that knows of bounds, L1 and interactions."""
        return self.limits.monotone is not None or self.interactions is not None or self.l1 > 0

    @property
    def min_hessian(self) -> float:
        return max(self.loss.min_hessian, self.min_child_weight)

    def sets_by_column(self) -> NDArray[np.int64] | None:
        """`interactions` as (words, columns), with a bit for each set."""
        if self.interactions is None:
            return None
        packed = np.packbits(self.interactions, axis=0)
        padded = np.pad(packed, [(0, -len(packed) % 8), (0, 0)])
        return np.ascontiguousarray(np.ascontiguousarray(padded.T).view(np.int64).T)

    def share(self, rows: slice) -> Self:
        """Some consecutive rows, or none. Given a `Reduce`, a booster of them grows the trees of all."""
        return replace(
            self,
            target=self.target[rows],
            weights=None if self.weights is None else self.weights[rows],
            is_validation=self.is_validation[rows],
            scores=self.scores[:, rows] if self.scores.shape[1] == len(self.target) else self.scores,
            first_row=self.first_row + rows.indices(len(self.target))[0],
            whole=self.totals,
        )


class Booster(Protocol):
    """On a share, `rows` and gradients are its own, while losses and trees are those of all the shares."""

    def evaluate(self, parameter: ByOutput) -> tuple[float, float]:
        """Take the gradients at the present scores. Returns the summed training and validation losses.

        With vector leaves, a row's loss is the mean over the outputs.
        """

    def set_gradients(self, gradients: NDArray[Any], hessians: NDArray[Any]) -> None:
        """In place of `evaluate`, for a `CustomLoss`. Both are (outputs, rows), and not yet weighted.

        Those of validation rows are not used.
        """

    def grow_round(self, key: int, next_keys: Iterable[int] = ()) -> list[NDArray[Any]]:
        """Grow `loss.n_trees` trees and add them to the scores. That uses up the gradients.

        A tree is an array of `GrownNode.dtype`, but that with vector leaves its "value" is (nodes, outputs).
        `next_keys` promises further rounds, with only `evaluate` and the same parameter between them.
        """

    def scores(self, rows: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        """A copy, as (outputs, rows). A task that starts from them goes on bit for bit."""

    def residuals(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        """Targets minus scores: (rows,), or with vector leaves (rows, outputs)."""
