"""Weights and targets as integers, whose sums are exact in any order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.forest_task import Loads
from fastensemble.data.weights import power_of_two_near

TOTAL_BITS = 47  # leaves float64 the room for every row to be drawn 64 times


def loads_of(
    target: NDArray[Any], weights: NDArray[np.float64] | None, n_classes: int, criterion: str
) -> Loads:
    by_row = np.ones((len(target), 2))
    weight_unit = value_unit = 1.0
    centre = 0.0
    if weights is not None:
        weight_unit = power_of_two_near(weights.sum()) / 2.0**TOTAL_BITS
        by_row[:, 0] = np.maximum(np.rint(weights / weight_unit), 1)
    if n_classes:
        by_row[:, 1] = target if n_classes > 2 else target * by_row[:, 0]
    else:
        centre = 0.0 if criterion == "poisson" else float(np.median(target))
        weighted = (target - centre) * by_row[:, 0]
        value_unit = max(power_of_two_near(np.abs(weighted).sum()) / 2.0**TOTAL_BITS, np.finfo(float).tiny)
        by_row[:, 1] = np.rint(weighted / value_unit)
    # What turns a kernel's gain into the fall in weighted impurity, as scikit-learn measures it.
    per_gain = {
        "squared_error": value_unit**2,
        "absolute_error": value_unit,
        "poisson": value_unit,
        "gini": 1.0 if n_classes > 2 else 2.0,
        "entropy": 1 / np.log(2),
    }[criterion]
    return Loads(by_row, weight_unit, value_unit, centre, weight_unit * per_gain)
