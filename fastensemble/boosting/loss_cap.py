"""Kernels cap each row's loss, so that a wild one cannot overflow a sum. Users are told the loss in full."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.cpu.rows import mean_losses
from fastensemble.losses import FARTHEST_TARGET
from fastensemble_kernels.cpu.boosting.gradients import MAX_ROW_LOSS

COARSENING, MOST_COARSENINGS = 2.0**10, 10  # which passes every sum of float32 values


class LossCap:
    """Of a task's training rows, or of its validation rows. `weight` is their total."""

    def __init__(self, task: BoostingTask, weight: float, of_training: bool = False) -> None:
        self.task, self.weight, self.of_training = task, weight, of_training
        self.row_cap = _row_cap(task)

    def lifted(self, mean_loss: float, read_scores: Callable[[], NDArray[np.float32]]) -> float:
        """If a row may have been capped, sums the losses again, on ever coarser scales.

        Infinity if a row's target or loss is beyond the kernels' float32.
        """
        if mean_loss * self.weight < self.row_cap:
            return mean_loss
        task, is_counted = self.task, self.task.is_validation != self.of_training
        if np.abs(task.target[is_counted]).max() >= np.float32(FARTHEST_TARGET):
            return np.inf
        scores = read_scores()
        for _ in range(MOST_COARSENINGS):
            weights = COARSENING * mean_loss * self.weight, 0.0  # the scale follows the training weight
            totals = replace(task.totals, weights=weights, validation_peak=0.0)
            coarse = replace(task, is_validation=is_counted, whole=totals)
            mean_loss = float(mean_losses(coarse, [scores])[0])
            if mean_loss * self.weight < _row_cap(coarse):
                return mean_loss
        return np.inf


def _row_cap(task: BoostingTask) -> float:
    """A little under the most that one row and output adds to a summed loss. A smaller sum is exact."""
    return 0.99 * MAX_ROW_LOSS / Scales.of(task).loss_scale * task.loss.n_trees / task.loss.n_outputs
