"""Gradients and hessians that were computed outside the kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import BoostingTask


def weigh_derivatives(
    task: BoostingTask, gradients: NDArray[Any], hessians: NDArray[Any], out: tuple[NDArray[Any], ...]
) -> NDArray[np.float32]:
    """Fill the two (outputs, rows) of `out`. Returns (outputs, 2): the largest |gradient| and hessian.

    A peak is infinite if its values are of no use. See `require_usable`.
    """
    peaks = np.empty((task.loss.n_outputs, 2), np.float32)
    for kind, (given, weighted) in enumerate(zip((gradients, hessians), out, strict=True)):
        with np.errstate(over="ignore"):
            np.copyto(weighted, given, "same_kind")
            if task.weights is not None:
                weighted *= task.weights
        np.copyto(weighted, 0, where=task.is_validation)
        lowest, highest = weighted.min(axis=1, initial=0), weighted.max(axis=1, initial=0)
        is_usable = lowest >= (0 if kind else -np.inf)
        peaks[:, kind] = np.where(is_usable, np.maximum(highest, -lowest), np.inf)
    return peaks


def require_usable(peaks: NDArray[np.float32]) -> None:
    if not np.isfinite(peaks).all():
        raise ValueError(
            "The objective's gradients and hessians, times the weights, must be finite as float32, and no "
            "hessian may be negative. Clip them, or scale them down."
        )
