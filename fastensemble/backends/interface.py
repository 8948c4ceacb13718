"""What estimators ask of a back end."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.features import Features
from fastensemble.data.table import Table
from fastensemble.losses import Loss
from fastensemble.model.trees import Trees

NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class TreeLimits:
    max_leaves: int
    max_depth: int
    min_split_rows: int
    min_leaf_rows: int
    max_features: int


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


@dataclass(frozen=True)
class Loads:
    """Each row's load (see `fastensemble_kernels.cpu.forest.state`), and the units of loads."""

    by_row: NDArray[np.float64]
    weight_unit: float
    value_unit: float
    value_centre: float
    gain_unit: float

    def __call__(self, draws: NDArray[np.int32]) -> "Loads":
        """Loads that all the trees share serve as `ForestTask.loads_for`, and reach a device only once."""
        return self


@dataclass(frozen=True)
class TreeOrder:
    """One deep tree to grow, on `n_draws` drawn rows (0 for all the rows) and `columns` (None for all)."""

    key: int
    bag_key: int
    n_draws: int
    replace: bool = True
    columns: NDArray[np.int32] | None = None
    draws: NDArray[np.int32] | None = None  # by row, in place of drawing them


@dataclass(frozen=True)
class ForestTask:
    """`target` holds class numbers if `n_classes` is not 0. `loads_for` maps a tree's draws to its loads.

    `random_thresholds` are the features of the bins, if thresholds are to be drawn over their values.
    """

    criterion: str
    target: NDArray[Any]
    n_classes: int
    loads_for: Callable[[NDArray[np.int32]], Loads]
    limits: TreeLimits
    random_thresholds: Features | None = None
    min_leaf_weight_share: float = 0.0


class Backend(Protocol):
    def place(self, table: Table, n_threads: int) -> Table:
        """The training table, with its matrix where this back end reads it fastest."""

    def bin_tables(self, features: Features, tables: Sequence[Table], n_threads: int) -> Any: ...

    def booster(self, bins: Any, task: BoostingTask, n_threads: int) -> AbstractContextManager[Booster]: ...

    def grow_forest(
        self, bins: Any, task: ForestTask, orders: Sequence[TreeOrder], n_threads: int
    ) -> Generator[Trees, None, None]: ...
