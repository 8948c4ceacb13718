"""A fit that is watched: callbacks, a time limit and checkpoints, between one stage and the next."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import Booster, BoostingTask
from fastensemble.boosting.rounds import History, Losses, Run, Verdict
from fastensemble.checkpoints import Arrays, Checkpoint

INTERRUPTIONS = ("callbacks", "max_time")  # the parameters that can end a fit before it is complete


@dataclass(frozen=True)
class Stage:
    """What a callback is told. The scores are means over the members, each after its latest round.

    n_estimators      : the stages so far, from 1.
    validation_scores : one for each validation set, or for the held-out rows.
    seconds           : since `fit` was called.
    """

    n_estimators: int
    train_score: float
    validation_scores: tuple[float, ...]
    seconds: float

    @property
    def validation_score(self) -> float | None:
        """The one that early stopping goes by."""
        return self.validation_scores[-1] if self.validation_scores else None


@dataclass(frozen=True)
class Supervisor:
    """A fit by `times` has two passes. In a checkpoint, the second has a `label`, beside the `first_pass`.

    `starts` are added to the training loss and to each verdict that the user is told.
    """

    callbacks: Sequence[Any]
    max_time: float | None
    checkpoint: Checkpoint | None
    started: float
    label: str = ""
    first_pass: Arrays = field(default_factory=dict)
    starts: float | NDArray[np.float64] = 0.0

    @property
    def is_needed(self) -> bool:
        return bool(self.callbacks) or self.max_time is not None or self.checkpoint is not None

    def review(
        self, runs: Sequence[Run], boosters: Sequence[Booster], units: tuple[float, float]
    ) -> str | None:
        """The name of the parameter that ends the fit here, if any. `units` are of losses and of verdicts."""
        goes_on = not all(run.is_done for run in runs)
        is_saved = False
        if self.checkpoint is not None and goes_on and self.checkpoint.is_due:
            self.checkpoint.write(self._state(runs, boosters))
            is_saved = True
        stage = self._stage(runs, *units)
        answers = [callback(stage) for callback in self.callbacks]
        if not goes_on:
            return None
        if any(isinstance(answer, bool | np.bool_) and answer for answer in answers):
            reason = "callbacks"
        elif self.max_time is not None and time.monotonic() - self.started >= self.max_time:
            reason = "max_time"
        else:
            return None
        if self.checkpoint is not None and not is_saved:
            self.checkpoint.write(self._state(runs, boosters))
        return reason

    def remembering(self, runs: Sequence[Run], boosters: Sequence[Booster]) -> Self:
        return self if self.checkpoint is None else replace(self, first_pass=self._state(runs, boosters))

    def for_regrowing(self) -> Self:
        """Callbacks have seen every stage already, and would get no validation scores."""
        return replace(self, callbacks=(), label="regrown ")

    def saved_member(
        self, index: int, task: BoostingTask, n_features: int, most_rounds: int, n_sets: int
    ) -> tuple[History, NDArray[np.float32]] | None:
        """With the scores at the end of its history."""
        from fastensemble.storage.checkpoint_checks import check_saved_member  # storage knows every estimator

        names = self._names(index)
        if self.checkpoint is None or names[0] not in self.checkpoint.saved:
            return None
        arrays: list[Any] = [self.checkpoint.saved.pop(name, None) for name in names]
        check_saved_member(self.checkpoint.path, arrays, task, n_features, most_rounds, n_sets)
        nodes, sizes, losses, scores = arrays
        trees = iter(np.split(nodes, np.cumsum(sizes)[:-1]))
        before, *after = (
            Losses(training, validation, tuple(map(Verdict, rest[::2], rest[1::2])))
            for training, validation, *rest in losses.tolist()
        )
        return History(before, [[next(trees) for _ in own] for own in sizes], after), scores

    def require_same(self, name: str, now: Any, saved: Any) -> None:
        """A function's name does not tell whether it has changed, but its results do."""
        if self.checkpoint is not None and now != saved:
            raise self.checkpoint.refusal(f"value of {name}")

    def _stage(self, runs: Sequence[Run], loss_unit: float, verdict_unit: float) -> Stage:
        latest = [run.history.losses[-1] for run in runs]
        means = np.mean([each.reported for each in latest], axis=0)
        scores = np.append(means[0] * loss_unit, means[1:] * verdict_unit) + self.starts
        training, *verdicts = scores.tolist()
        return Stage(
            n_estimators=runs[0].rounds.start + max(len(run.history.trees) for run in runs),
            train_score=training,
            validation_scores=tuple(verdicts),
            seconds=time.monotonic() - self.started,
        )

    def _names(self, index: int) -> list[str]:
        return [f"{self.label}{name} {index}" for name in ("nodes", "sizes", "losses", "scores")]

    def _state(self, runs: Sequence[Run], boosters: Sequence[Booster]) -> Arrays:
        state = dict(self.first_pass)
        for index, (run, booster) in enumerate(zip(runs, boosters, strict=True)):
            history = run.history
            losses = [
                (each.training, each.validation, *chain(*each.verdicts))
                for each in (history.before, *history.losses)
            ]
            arrays = *history.nodes(), np.array(losses), booster.scores(slice(None))
            state.update(zip(self._names(index), arrays, strict=True))
        return state
