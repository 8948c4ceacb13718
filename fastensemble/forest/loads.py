"""Weights and targets as integers, whose sums are exact in any order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.forest_task import Loads
from fastensemble.data.targets import class_factors
from fastensemble.data.weights import power_of_two_near, relative_weights
from fastensemble_kernels.cpu.forest.state import LANES

TOTAL_BITS = 47  # leaves float64 the room for every row to be drawn 32 times
PIECE_ROWS = 4096
TINY = np.finfo(float).tiny
CLASS_CRITERIA = ("gini", "entropy")
# The farthest WILD_SHARE of the targets count as at most WILD_DISTANCES times as far as the rest.
WILD_SHARE, WILD_DISTANCES = 0.01, 32
LEAST_SCALE = 2.0**-12  # of an output's mean distance; one wild output must leave the others their digits


def loads_of(
    target: NDArray[Any], weights: NDArray[np.float64] | None, n_classes: int, criterion: str
) -> Loads:
    weight_unit = value_unit = 1.0
    centre, values, outputs = 0.0, None, dict[str, Any]()
    if weights is not None:
        weight_unit = power_of_two_near(weights.sum()) / 2.0**TOTAL_BITS
        weights = np.maximum(np.rint(weights / weight_unit), 1)
    factors = np.broadcast_to(1.0, len(target)) if weights is None else weights
    if target.ndim == 2:
        value_unit, outputs = _output_table(target, factors, criterion)
    elif not n_classes:
        centre = 0.0 if criterion == "poisson" else float(np.median(target))
        values = target - centre
        values *= factors
        value_unit = _unit_for(np.abs(values).sum())
        np.rint(np.divide(values, value_unit, out=values), out=values)
    # What turns a kernel's gain into the fall in weighted impurity, as scikit-learn measures it.
    per_gain = {
        "squared_error": value_unit**2,
        "absolute_error": value_unit,
        "poisson": value_unit,
        "gini": 1.0 if n_classes > 2 else 2.0,
        "entropy": 1 / np.log(2),
    }[criterion] / (target.size // len(target))
    classes = np.ascontiguousarray(target, np.int32) if n_classes else None
    return Loads(weights, values, classes, weight_unit, value_unit, centre, weight_unit * per_gain, **outputs)


def balanced_loads(
    target: NDArray[Any],
    weights: NDArray[np.float64] | None,
    n_classes: int,
    criterion: str,
    draws: NDArray[np.int32],
) -> Loads:
    """The loads that give each class the same weight among one tree's `draws`."""
    scale: Any = 1.0 if weights is None else weights
    factors = class_factors("balanced", np.arange(n_classes), target, draws * scale)
    return loads_of(target, relative_weights(factors[target] * scale), n_classes, criterion)


def _unit_for(total: float) -> float:
    return max(power_of_two_near(total) / 2.0**TOTAL_BITS, TINY)


def _output_table(
    target: NDArray[np.float64], weights: NDArray[np.float64], criterion: str
) -> tuple[float, dict[str, Any]]:
    """Numbers are brought to one scale, so that every output has a say. Returns its unit, too."""
    padded, n_outputs = np.zeros(target.size + LANES, np.float32), target.shape[1]
    table = padded[: target.size].reshape(target.shape)
    if criterion in CLASS_CRITERIA:
        table[:], unit, centres, units = target, 1.0, np.zeros(n_outputs), np.ones(n_outputs)
    else:
        measures = [_centre_and_scale(np.ascontiguousarray(each), weights, criterion) for each in target.T]
        centres, scales, distances = np.array(measures).T.copy()
        unit = _unit_for((distances / scales).max() * weights.sum())
        units = np.maximum(scales * unit, TINY)
        for first in range(0, len(target), PIECE_ROWS):
            table[first : first + PIECE_ROWS] = (target[first : first + PIECE_ROWS] - centres) / units
    return unit, {"outputs": padded, "output_centres": centres, "output_units": units}


def _centre_and_scale(
    values: NDArray[np.float64], weights: NDArray[np.float64], criterion: str
) -> tuple[float, float, float]:
    """The values' centre, a scale that gives them an impurity near 1, and their mean distance from it."""
    centre = 0.0 if criterion == "poisson" else float(np.median(values))
    offsets = values - centre
    distances = np.abs(offsets)
    peak, reach = distances.max(), WILD_DISTANCES * np.quantile(distances, 1 - WILD_SHARE, method="lower")
    if peak == 0:
        return centre, 1.0, 0.0
    limit = min(reach, peak) or peak
    tamed = np.clip(offsets, -limit, limit) / limit
    if criterion == "absolute_error":
        scale = np.average(np.abs(tamed), weights=weights)
    else:
        mean = np.average(tamed, weights=weights)
        variance = np.average((tamed - mean) ** 2, weights=weights)
        scale = variance / mean if criterion == "poisson" else np.sqrt(variance)
    distance = np.average(distances, weights=weights)
    return centre, max(scale * limit, LEAST_SCALE * distance, TINY), distance
