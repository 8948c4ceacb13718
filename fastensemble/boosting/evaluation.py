"""Between two rounds: taking the gradients for the next one, and judging the validation rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales
from fastensemble.backends.boosting_task import Booster, BoostingTask
from fastensemble.backends.cpu.rows import mean_losses
from fastensemble.boosting.custom import LossPath, for_kernels
from fastensemble.boosting.judging import Judge
from fastensemble.boosting.rounds import Losses
from fastensemble.boosting.task import BoostingRows, Rows, huber_delta, huber_rows
from fastensemble_kernels.cpu.boosting.gradients import MAX_ROW_LOSS

HEAVY_SHARE = 1 / 32  # of the weight, from which an ordinary loss of one row can reach the cap
COARSENING, MOST_COARSENINGS = 2.0**10, 8
ROUNDING = 1e-4  # by which sums on two scales may differ


class KernelLoss:
    """A built-in loss, which the back end evaluates."""

    def __init__(self, booster: Booster, task: BoostingTask, seed: int) -> None:
        self.booster, self.task = booster, task
        self.sampled = huber_rows(task.is_validation, seed) if task.loss.kernel == "huber" else None
        self.row_cap = _row_cap(task)
        has_heavy_row = task.weights is not None and task.weights.max() > HEAVY_SHARE * task.total_weights[0]
        self.may_be_capped: bool | None = True if has_heavy_row else None  # None until the first call

    @property
    def reads_scores(self) -> bool:
        return self.sampled is not None or bool(self.may_be_capped)

    def __call__(self) -> tuple[float, float]:
        task, parameter = self.task, self.task.loss.parameter
        if self.sampled is not None:
            weights = None if task.weights is None else task.weights[self.sampled]
            parameter = huber_delta(self.booster.residuals(self.sampled), parameter, weights)
        training, validation = self.booster.evaluate(parameter)
        return self._in_full(training) / task.total_weights[0], validation / (task.total_weights[1] or 1)

    def _in_full(self, loss: float) -> float:
        """The ordinary losses of many outputs pass the cap too, so the first call sees if a row did."""
        uncapped = loss
        if self.may_be_capped is not False and loss >= self.row_cap:
            uncapped = _uncapped_loss(self.task, self.booster.scores(slice(None)), loss)
        if self.may_be_capped is None:
            self.may_be_capped = bool(uncapped > loss * (1 + ROUNDING))
        return uncapped if self.may_be_capped else loss


def _row_cap(task: BoostingTask) -> float:
    """The most that the kernels add to a summed loss for one row and output. A smaller sum is exact."""
    return MAX_ROW_LOSS / Scales.of(task).loss_scale * task.loss.n_trees / task.loss.n_outputs


def _uncapped_loss(task: BoostingTask, scores: NDArray[np.float32], loss: float) -> float:
    """Sums the training loss again, on ever coarser scales. The scale follows the training weight."""
    for _ in range(MOST_COARSENINGS):
        totals = replace(task.totals, weights=(COARSENING * loss, 0.0), validation_peak=0.0)
        coarse = replace(task, is_validation=~task.is_validation, whole=totals)
        loss = float(mean_losses(coarse, [scores])[0]) * task.total_weights[0]
        if loss < _row_cap(coarse):
            break
    return loss


class OwnLoss:
    """The user's function. It gets all the rows of the training table, held out or not, in their order."""

    reads_scores = True

    def __init__(self, booster: Booster, task: BoostingTask, rows: BoostingRows, last: Losses | None) -> None:
        self.booster, self.rows, self.path = booster, rows, LossPath(rows.derivatives(0))
        self.own = own = rows.span(0)
        self.is_held_out = task.is_validation[own]
        self.weights = np.ones(own.stop) if task.weights is None else task.weights[own].astype(np.float64)
        self.totals = np.maximum(np.bincount(self.is_held_out, self.weights, 2), np.finfo(float).tiny)
        self.means = np.zeros(2) if last is None else np.array([last.training, last.validation])

    def __call__(self) -> tuple[float, float]:
        rows = self.rows
        changes, gradients, hessians = self.path.move_to(rows.raw_of(self.booster.scores(self.own), self.own))
        pair = for_kernels(gradients, hessians, rows.scaled)
        if n_in_sets := len(rows.target) - self.own.stop:
            pair = [np.pad(each, [(0, 0), (0, n_in_sets)]) for each in pair]
        self.booster.set_gradients(*pair)
        self.means += np.bincount(self.is_held_out, self.weights * changes, 2) / self.totals
        return float(self.means[0]), float(self.means[1])


class Evaluation:
    """Without judges, the verdict is the loss on the validation rows, if there are any."""

    def __init__(
        self,
        booster: Booster,
        task: BoostingTask,
        loss: KernelLoss | OwnLoss,
        judges: Sequence[tuple[Rows, Judge]],
    ) -> None:
        self.booster, self.loss, self.judges = booster, loss, judges
        self.validates = task.n_training < len(task.target)

    @property
    def reads_scores(self) -> bool:
        return bool(self.judges) or self.loss.reads_scores

    def __call__(self, is_judged: bool = True) -> Losses:
        training, validation = self.loss()
        verdicts = [judge(self.booster.scores(rows)) if is_judged else 0.0 for rows, judge in self.judges]
        return Losses(training, validation, tuple(verdicts) or (validation,) * self.validates)
