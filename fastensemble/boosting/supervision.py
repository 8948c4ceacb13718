"""A fit that is watched: callbacks, a time limit and checkpoints, between one stage and the next."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import Booster
from fastensemble.boosting.rounds import History, Losses, Run
from fastensemble.checkpoints import Arrays, Checkpoint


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
    callbacks: Sequence[Any]
    max_time: float | None
    checkpoint: Checkpoint | None
    started: float

    @property
    def is_needed(self) -> bool:
        return bool(self.callbacks) or self.max_time is not None or self.checkpoint is not None

    def review(
        self, runs: Sequence[Run], boosters: Sequence[Booster], units: tuple[float, float]
    ) -> str | None:
        """The name of the parameter that ends the fit here, if any. `units` are of losses and of verdicts."""
        goes_on = not all(run.is_done for run in runs)
        if self.checkpoint is not None and goes_on and (is_saved := self.checkpoint.is_due):
            self.checkpoint.write(_state(runs, boosters))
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
            self.checkpoint.write(_state(runs, boosters))
        return reason

    def saved_member(self, index: int) -> tuple[History, NDArray[np.float32]] | None:
        """With the scores at the end of its history."""
        if self.checkpoint is None or not self.checkpoint.saved:
            return None
        nodes, sizes, losses, scores = (
            self.checkpoint.saved.pop(f"{name} {index}") for name in ("nodes", "sizes", "losses", "scores")
        )
        trees = iter(np.split(nodes, np.cumsum(sizes)[:-1]))
        before, *after = (Losses(each[0], each[1], tuple(each[2:])) for each in losses.tolist())
        return History(before, [[next(trees) for _ in own] for own in sizes], after), scores

    def require_same(self, name: str, now: Any, saved: Any) -> None:
        """A function's name does not tell whether it has changed, but its results do."""
        if self.checkpoint is not None and now != saved:
            raise self.checkpoint.refusal(f"value of {name}")

    def _stage(self, runs: Sequence[Run], loss_unit: float, verdict_unit: float) -> Stage:
        latest = [run.history.losses[-1] for run in runs]
        training, *verdicts = np.mean([(each.training, *each.verdicts) for each in latest], axis=0).tolist()
        return Stage(
            n_estimators=runs[0].rounds.start + max(len(run.history.trees) for run in runs),
            train_score=training * loss_unit,
            validation_scores=tuple(verdict * verdict_unit for verdict in verdicts),
            seconds=time.monotonic() - self.started,
        )


def _state(runs: Sequence[Run], boosters: Sequence[Booster]) -> Arrays:
    state = {}
    for index, (run, booster) in enumerate(zip(runs, boosters, strict=True)):
        state[f"nodes {index}"], state[f"sizes {index}"] = run.history.nodes()
        losses = [run.history.before, *run.history.losses]
        state[f"losses {index}"] = np.array(
            [(each.training, each.validation, *each.verdicts) for each in losses]
        )
        state[f"scores {index}"] = booster.scores(slice(None))
    return state
