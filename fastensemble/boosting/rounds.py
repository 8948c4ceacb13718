"""One member's run: asking a back end for one round of trees after another, until it is time to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import Booster
from fastensemble.boosting.plan import Stopping
from fastensemble.randomness import key_for


class Verdict(NamedTuple):
    """The loss or the scorer's value on a validation set.

    deciding : what early stopping goes by. A wild row's loss is capped in it, so as not to drown the others.
    reported : what the user is told.
    """

    deciding: float
    reported: float

    @classmethod
    def of(cls, value: float) -> Self:
        return cls(value, value)


class Losses(NamedTuple):
    """Means in the kernels' units. Lower is better, so a scorer's values are negated.

    validation : the capped loss on the validation rows (with a scorer, on the last set), or 0 without any.
    verdicts   : one for each validation set.
    """

    training: float
    validation: float
    verdicts: tuple[Verdict, ...]

    @property
    def deciding(self) -> float:
        return self.verdicts[-1].deciding

    @property
    def reported(self) -> tuple[float, ...]:
        """The training loss, and then each set's verdict."""
        return self.training, *(verdict.reported for verdict in self.verdicts)


@dataclass
class History:
    """The losses before the first round; and by round, its trees and the losses after it."""

    before: Losses
    trees: list[list[NDArray[Any]]] = field(default_factory=list)
    losses: list[Losses] = field(default_factory=list)

    def first(self, n_rounds: int) -> Self:
        return type(self)(self.before, self.trees[:n_rounds], self.losses[:n_rounds])

    def judged_as(self, other: Self) -> Self:
        """With the validation losses and verdicts of a history of the same length."""
        pairs = zip(self.losses, other.losses, strict=True)
        losses = [judged._replace(training=own.training) for own, judged in pairs]
        return type(self)(other.before, self.trees, losses)

    def nodes(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Of all the trees end to end, and how many each has, as (rounds, trees in a round)."""
        sizes = np.array([[len(tree) for tree in trees] for trees in self.trees])
        return joined_nodes([tree for trees in self.trees for tree in trees]), sizes


def joined_nodes(trees: list[NDArray[Any]]) -> NDArray[Any]:
    return np.frombuffer(b"".join(tree.data for tree in trees), trees[0].dtype)


class Progress:
    """The last round in which a loss fell by enough."""

    def __init__(self, before: float, tolerance: float, least_fall: float) -> None:
        self.before, self.tolerance, self.least_fall = before, tolerance, least_fall
        self.round, self.loss = 0, math.nan

    def notice(self, number: int, loss: float) -> None:
        # Most of a loss may be beyond any model, so progress is also measured against the gain so far.
        margin = self.tolerance and self.tolerance * min(self.loss, max(self.before - self.loss, 0) * 4)
        if number == 0 or loss < self.loss - margin - self.least_fall:
            self.round, self.loss = number, loss


class Run:
    """It goes on from the end of `history`."""

    def __init__(self, history: History, rounds: range, stopping: Stopping | None, seed: int) -> None:
        self.history, self.rounds, self.stopping, self.seed = History(history.before), rounds, stopping, seed
        rule, before = stopping or Stopping(0), history.before
        self.of_verdict = Progress(before.deciding if stopping else 0, rule.tolerance, rule.least_fall)
        self.of_loss = Progress(before.validation, rule.loss_tolerance or 0.0, 0.0)
        for trees, losses in zip(history.trees, history.losses, strict=True):
            self._record(trees, losses)

    @property
    def is_done(self) -> bool:
        return len(self.history.trees) >= self._sure_rounds()

    @property
    def has_stopped_early(self) -> bool:
        return self.is_done and len(self.history.trees) < len(self.rounds)

    def advance(self, booster: Booster, evaluate: Callable[[], Losses], may_run_ahead: bool) -> None:
        """One round. If nothing is read between rounds, a back end may grow all that are sure to come."""
        number = self.rounds[len(self.history.trees)]
        later = range(number + 1, self.rounds.start + self._sure_rounds() if may_run_ahead else 0)
        keys = (key_for(self.seed, "round", each) for each in later)
        self._record(booster.grow_round(key_for(self.seed, "round", number), keys), evaluate())

    def kept(self) -> History:
        """With early stopping, up to the best round. After a warm start, that may be none."""
        if self.stopping is None:
            return self.history
        verdicts = [losses.deciding for losses in self.history.losses]
        is_no_better = self.rounds.start > 0 and min(verdicts) >= self.history.before.deciding
        return self.history.first(0 if is_no_better else int(np.argmin(verdicts)) + 1)

    def _record(self, trees: list[NDArray[Any]], losses: Losses) -> None:
        if self.stopping is not None:
            self.of_verdict.notice(len(self.history.trees), losses.deciding)
            if self.stopping.loss_tolerance is not None:
                self.of_loss.notice(len(self.history.trees), losses.validation)
        self.history.trees.append(trees)
        self.history.losses.append(losses)

    def _sure_rounds(self) -> int:
        """How many there will be, unless there is more progress."""
        if self.stopping is None:
            return len(self.rounds)
        last = max(self.of_verdict.round, self.of_loss.round)
        patience = min(self.stopping.patience + self.stopping.patience_share * last, len(self.rounds))
        return min(last + math.ceil(patience) + 1, len(self.rounds))
