"""Verdicts on validation rows that the back end does not give: by a scorer, by set, or on the whole model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.cpu.rows import mean_losses
from fastensemble.boosting.custom import LossPath
from fastensemble.boosting.loss_cap import LossCap
from fastensemble.boosting.rounds import Losses, Verdict
from fastensemble.boosting.scoring import scorer_of_rows
from fastensemble.boosting.task import BoostingRows, Rows
from fastensemble.data.training import TrainingSet
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble_kernels.cpu.links import IDENTITY

Scores = NDArray[np.float32]
Judge = Callable[[Scores], Verdict]  # from the kernels' scores of some rows


@dataclass(frozen=True)
class Judging:
    estimator: Any
    data: TrainingSet
    rows: BoostingRows

    @property
    def has_scorer(self) -> bool:
        return self.estimator.scoring != "loss"

    @property
    def unit(self) -> float:
        """A verdict times this is what the user is told."""
        return -1.0 if self.has_scorer else self.rows.scaled.loss_unit

    def of_member(self, task: BoostingTask, last: Losses | None) -> list[tuple[Rows, Judge]]:
        """Each set's rows and judge, which goes on from `last`. Empty if the member's loss will do."""
        n_sets = len(self.rows.parts) - 1
        if n_sets == 0 and self.has_scorer and task.is_validation.any():
            held_out = np.flatnonzero(task.is_validation)
            return [(held_out, self._by_scorer(0, held_out, held_out))]
        if n_sets == 1 and not self.has_scorer and self.rows.function is None:
            return []
        verdicts = [0.0] * n_sets if last is None else [each.deciding for each in last.verdicts[:n_sets]]
        return [
            (self.rows.span(part), self._of_set(task, part, each)) for part, each in enumerate(verdicts, 1)
        ]

    def of_last_loss(self, task: BoostingTask) -> tuple[Rows, Judge] | None:
        """For the loss that keeps a scored member going, where the back end's would mix several sets."""
        n_sets = len(self.rows.parts) - 1
        if n_sets < 2 or not self.has_scorer or self.rows.function is not None:
            return None
        span = self.rows.span(n_sets)
        return span, _by_kernel_loss(task.share(span))

    def of_model(self, model: TreeEnsemble, stage_ends: list[int], task: BoostingTask) -> NDArray[np.float64]:
        """The verdicts as (deciding or reported, sets, stages). Each tree is run once."""
        # The user's own loss is followed from its start, before the first tree.
        start = [0] if self.rows.function is not None and not self.has_scorer else []
        verdicts = []
        for part in range(1, len(self.rows.parts)):
            judge, span = self._of_set(task, part, 0.0), self.rows.span(part)
            table = self.rows.parts[part].examples.table
            stages = model.predictor.staged(table, IDENTITY, start + stage_ends, 1)
            verdicts.append([judge(self.rows.scores_for(raw, span)) for raw in stages][len(start) :])
        return np.moveaxis(np.array(verdicts), 2, 0)

    def _of_set(self, task: BoostingTask, part: int, verdict: float) -> Judge:
        span = self.rows.span(part)
        if self.has_scorer:
            return self._by_scorer(part, np.arange(span.stop - span.start), span)
        if self.rows.function is not None:
            return self._by_own_loss(part, verdict)
        return _by_kernel_loss(task.share(span))

    def _by_scorer(self, part: int, in_part: NDArray[np.intp], among_all: Rows) -> Judge:
        scorer = scorer_of_rows(self.estimator, self.data, self.rows.loss, self.rows.parts[part], in_part)
        return lambda scores: Verdict.of(-scorer(self.rows.raw_of(scores, among_all)))

    def _by_own_loss(self, part: int, loss: float) -> Judge:
        """`loss` is the verdict on the first scores that it gets."""
        rows, path = self.rows, LossPath(self.rows.derivatives(part))

        def judge(scores: Scores) -> Verdict:
            nonlocal loss
            changes = path.move_to(rows.raw_of(scores, rows.span(part)))[0]
            loss += float(np.average(changes, weights=rows.parts[part].examples.weights))
            return Verdict.of(loss)

        return judge


def _by_kernel_loss(share: BoostingTask) -> Judge:
    cap = LossCap(share, len(share.target) if share.weights is None else share.weights.sum(dtype=float))

    def judge(scores: Scores) -> Verdict:
        capped = float(mean_losses(share, [scores])[0])
        return Verdict(capped, cap.lifted(capped, lambda: scores))

    return judge
