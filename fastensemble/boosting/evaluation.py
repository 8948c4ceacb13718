"""Between two rounds: taking the gradients for the next one, and judging the validation rows."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from fastensemble.backends.boosting_task import Booster, BoostingTask
from fastensemble.boosting.custom import LossPath, for_kernels
from fastensemble.boosting.judging import Judge
from fastensemble.boosting.loss_cap import LossCap
from fastensemble.boosting.rounds import Losses, Verdict
from fastensemble.boosting.task import BoostingRows, Rows, huber_delta, huber_rows

HEAVY_SHARE = 1 / 32  # of the weight, from which an ordinary loss of one row can reach the cap
STEEP_LOSSES = ("exponential", "poisson", "gamma", "tweedie")  # exponential in the score of an unfitted row
ROUNDING = 1e-4  # by which sums on two scales may differ


class KernelLoss:
    """A built-in loss, which the back end evaluates."""

    def __init__(self, booster: Booster, task: BoostingTask, seed: int) -> None:
        self.booster, self.task = booster, task
        self.sampled = huber_rows(task.is_validation, seed) if task.loss.kernel == "huber" else None
        training, validation = task.total_weights
        self.caps = LossCap(task, training, of_training=True), LossCap(task, validation or 1)
        has_heavy_row = task.weights is not None and task.weights.max() > HEAVY_SHARE * training
        may_run_away = task.learning_rate > 1 or (validation > 0 and task.loss.kernel in STEEP_LOSSES)
        self.may_be_capped: bool | None = True if has_heavy_row or may_run_away else None  # until a call

    @property
    def reads_scores(self) -> bool:
        return self.sampled is not None or bool(self.may_be_capped)

    def __call__(self) -> tuple[float, Verdict]:
        task, parameter = self.task, self.task.loss.parameter
        if self.sampled is not None:
            weights = None if task.weights is None else task.weights[self.sampled]
            parameter = huber_delta(self.booster.residuals(self.sampled), parameter, weights)
        sums = self.booster.evaluate(parameter)
        capped = [loss / cap.weight for loss, cap in zip(sums, self.caps, strict=True)]
        training, validation = self._in_full(capped)
        return training, Verdict(capped[1], validation)

    def _in_full(self, capped: list[float]) -> list[float]:
        """The ordinary losses of many outputs pass the cap too, so the first call sees if a row did."""
        if self.may_be_capped is False:
            return capped
        read_scores = cache(lambda: self.booster.scores(slice(None)))
        full = [cap.lifted(loss, read_scores) for loss, cap in zip(capped, self.caps, strict=True)]
        if self.may_be_capped is None:
            self.may_be_capped = any(a > b * (1 + ROUNDING) for a, b in zip(full, capped, strict=True))
        return full if self.may_be_capped else capped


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

    def __call__(self) -> tuple[float, Verdict]:
        rows = self.rows
        changes, gradients, hessians = self.path.move_to(rows.raw_of(self.booster.scores(self.own), self.own))
        pair = for_kernels(gradients, hessians, rows.scaled)
        if n_in_sets := len(rows.target) - self.own.stop:
            pair = [np.pad(each, [(0, 0), (0, n_in_sets)]) for each in pair]
        self.booster.set_gradients(*pair)
        self.means += np.bincount(self.is_held_out, self.weights * changes, 2) / self.totals
        return float(self.means[0]), Verdict.of(float(self.means[1]))


class Evaluation:
    """Without judges, the verdict is the loss on the validation rows, if there are any."""

    def __init__(
        self,
        booster: Booster,
        task: BoostingTask,
        loss: KernelLoss | OwnLoss,
        judges: Sequence[tuple[Rows, Judge]],
        last_loss: tuple[Rows, Judge] | None,
    ) -> None:
        self.booster, self.loss, self.judges, self.last_loss = booster, loss, judges, last_loss
        self.validates = task.n_training < len(task.target)

    @property
    def reads_scores(self) -> bool:
        return bool(self.judges) or self.loss.reads_scores

    def __call__(self, is_judged: bool = True) -> Losses:
        training, validation = self.loss()
        if self.last_loss is not None:
            rows, judge = self.last_loss
            validation = judge(self.booster.scores(rows))
        verdicts = [
            judge(self.booster.scores(rows)) if is_judged else Verdict.of(0.0) for rows, judge in self.judges
        ]
        return Losses(training, validation.deciding, tuple(verdicts) or (validation,) * self.validates)
