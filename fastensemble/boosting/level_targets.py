"""What categories are encoded from beside an offset, so that no level gets credit for its offsets."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastensemble.boosting.offsets import linked, residuals
from fastensemble.boosting.task import BoostingRows
from fastensemble.data.training import TrainingSet

Floats = NDArray[np.float64]
FLATTEST = 1e-3  # a row's hessian, as a share of their mean


def net_of_offset(data: TrainingSet, rows: BoostingRows) -> TrainingSet:
    """The target becomes what is left for the trees to learn: residuals, rates, or Newton steps."""
    loss, offset, y = rows.loss, rows.parts[0].offset, data.examples.target
    if offset is None or not data.schema.level_counts:
        return data
    if loss.takes_labels or rows.function is not None:
        gradients, hessians = _first_derivatives(rows, rows.baseline + offset)
        shares = np.maximum(hessians.mean(axis=1), FLATTEST * hessians.mean() or 1.0)
        steps = -gradients / shares[:, None]
        return _with_target(data, steps[:, 0] if steps.shape[1] == 1 else steps, shares)
    if loss.is_linear:
        return _with_target(data, residuals(y, offset), None)
    rates = (y.reshape(len(y), -1) * np.exp(-offset)).reshape(y.shape)
    return _with_target(data, rates, np.exp((2 - loss.parameter) * offset).mean(axis=1))


def _first_derivatives(rows: BoostingRows, raw: Floats) -> tuple[Floats, Floats]:
    """Of the user's loss, or else of the log loss."""
    if rows.function is not None:
        return rows.derivatives(0)(raw)
    y, probabilities = rows.parts[0].examples.target, linked(raw, 0.0, rows.loss.link)
    truth = y if y.ndim == 2 else y[:, None] == np.arange(probabilities.shape[1])
    scored = slice(-raw.shape[1], None)  # of two classes, only the second has a score
    return (probabilities - truth)[:, scored], (probabilities * (1 - probabilities))[:, scored]


def _with_target(data: TrainingSet, target: Floats, factors: Floats | None) -> TrainingSet:
    weights = data.examples.weights
    if factors is not None:
        weights = factors if weights is None else factors * (weights / weights.max())
    return replace(data, classes=None, examples=replace(data.examples, target=target, weights=weights))
