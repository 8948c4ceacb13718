"""What forests and other deep trees ask of a back end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.limits import TreeLimits
from fastensemble.data.features import Features


@dataclass(frozen=True)
class Loads:
    """What each row's load is made of (see `fastensemble_kernels.cpu.forest.state`), and the units of loads.

    Several `outputs` lie row by row, less their `output_centres` and in their `output_units`. A spare vector
    follows them.
    """

    row_weights: NDArray[np.float64] | None  # None if they are all 1
    row_values: NDArray[np.float64] | None  # for one numeric target
    row_classes: NDArray[np.int32] | None
    weight_unit: float
    value_unit: float
    value_centre: float
    gain_unit: float
    outputs: NDArray[np.float32] | None = None
    output_centres: NDArray[np.float64] | None = None
    output_units: NDArray[np.float64] | None = None

    @property
    def weights(self) -> Any:
        return 1.0 if self.row_weights is None else self.row_weights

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
    draws: Callable[[int], NDArray[np.int32]] | None = None  # from the number of rows, in place of drawing


@dataclass(frozen=True)
class ForestTask:
    """`target` holds class numbers if `n_classes` is not 0. `loads_for` maps a tree's draws to its loads.

    Several outputs are the columns of `target`: numbers, or 0 and 1 if the criterion is one for classes.
    `random_thresholds` are the features of the bins, if thresholds are to be drawn over their values.
    """

    criterion: str
    target: NDArray[Any]
    n_classes: int
    loads_for: Callable[[NDArray[np.int32]], Loads]
    limits: TreeLimits
    random_thresholds: Features | None = None
    min_leaf_weight_share: float = 0.0

    @property
    def n_outputs(self) -> int:
        return self.target.shape[1] if self.target.ndim == 2 else 1

    @property
    def width(self) -> int:
        """Of a leaf's values."""
        return max(self.n_classes, self.n_outputs)
