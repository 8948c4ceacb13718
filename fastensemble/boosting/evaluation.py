"""Between two rounds: taking the gradients for the next one, and judging the validation rows."""

from collections.abc import Sequence

import numpy as np

from fastensemble.backends.boosting_task import Booster, BoostingTask
from fastensemble.boosting.custom import LossPath, for_kernels
from fastensemble.boosting.judging import Judge
from fastensemble.boosting.rounds import Losses
from fastensemble.boosting.task import BoostingRows, Rows, huber_delta, huber_rows


class KernelLoss:
    """A built-in loss, which the back end evaluates."""

    def __init__(self, booster: Booster, task: BoostingTask, seed: int) -> None:
        self.booster, self.task = booster, task
        self.sampled = huber_rows(task.is_validation, seed) if task.loss.kernel == "huber" else None

    def __call__(self) -> tuple[float, float]:
        task, parameter = self.task, self.task.loss.parameter
        if self.sampled is not None:
            weights = None if task.weights is None else task.weights[self.sampled]
            parameter = huber_delta(self.booster.residuals(self.sampled), parameter, weights)
        training, validation = self.booster.evaluate(parameter)
        return training / task.total_weights[0], validation / (task.total_weights[1] or 1)


class OwnLoss:
    """The user's function. It gets all the rows of the training table, held out or not, in their order."""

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
        pair, n_others = for_kernels(gradients, hessians, rows.scaled), len(rows.target) - self.own.stop
        self.booster.set_gradients(
            *(np.pad(each, [(0, 0), (0, n_others)]) if n_others else each for each in pair)
        )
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
        self.reads_scores = bool(judges) or isinstance(loss, OwnLoss) or loss.sampled is not None

    def __call__(self, is_judged: bool = True) -> Losses:
        training, validation = self.loss()
        verdicts = [judge(self.booster.scores(rows)) if is_judged else 0.0 for rows, judge in self.judges]
        return Losses(training, validation, tuple(verdicts) or (validation,) * self.validates)
