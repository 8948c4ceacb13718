"""Row weights in the form that training uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

WIDEST_RATIO = 2.0**40  # between the largest weight and the unit; float32 products must not overflow


def relative_weights(weights: NDArray[np.float64] | None) -> NDArray[np.float64] | None:
    """Positive weights in units of their median, which a few huge ones cannot move. None if all are equal."""
    if weights is None or weights.min() == weights.max():
        return None
    weights = weights / weights.max()
    return np.maximum(weights / max(np.median(weights), 1 / WIDEST_RATIO), 1 / WIDEST_RATIO)


def weighted_quantile(values: NDArray[Any], level: float, weights: NDArray[Any] | None) -> float:
    """The lowest value with at least `level` of the weight at or below it."""
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def power_of_two_near(value: float) -> float:
    """Dividing by a power of two loses no bits. 1 for 0."""
    return float(np.ldexp(1.0, np.frexp(value)[1]))
