"""The loop that asks a back end for one round of trees after another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import Booster, BoostingTask
from fastensemble.boosting.plan import Stopping
from fastensemble.data.features import starts_of
from fastensemble.data.weights import weighted_quantile
from fastensemble.model.trees import Trees
from fastensemble.randomness import key_for, sample_rows
from fastensemble_kernels.layout import LEAF, NODE_FIELDS

HUBER_SAMPLE_ROWS = 8192
DIVERGED = 1e12  # a leaf value, for a target that was scaled to about 1


@dataclass
class History:
    """By round: its trees, and the mean losses after it, in the kernels' units."""

    trees: list[list[NDArray[Any]]] = field(default_factory=list)
    training_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)

    def keep_first(self, n_rounds: int) -> None:
        del self.trees[n_rounds:], self.training_loss[n_rounds:], self.validation_loss[n_rounds:]


def huber_rows(is_validation: NDArray[np.bool_], seed: int) -> NDArray[np.intp]:
    """The sample of training rows whose residuals set Huber's delta."""
    training = np.flatnonzero(~is_validation)
    return training[sample_rows(key_for(seed, "huber"), len(training), HUBER_SAMPLE_ROWS)]


def huber_delta(residuals: NDArray[Any], alpha: float, weights: NDArray[Any] | None) -> float:
    """The `alpha` quantile of the absolute residuals; their mean if that is 0, so that learning goes on."""
    sizes = np.abs(residuals)
    return weighted_quantile(sizes, alpha, weights) or float(sizes.mean()) or 1.0


def boost(
    booster: Booster,
    task: BoostingTask,
    rounds: range,
    stopping: Stopping | None,
    seed: int,
    on_round: Callable[[], Any],
) -> History:
    """With `stopping`, the history ends at the best round. After a warm start, that may leave it empty."""
    training_weight, validation_weight = task.total_weights
    sampled = huber_rows(task.is_validation, seed) if task.loss.kernel == "huber" else None

    def evaluate() -> tuple[float, float]:
        if sampled is None:
            return booster.evaluate(task.loss.parameter)
        sampled_weights = None if task.weights is None else task.weights[sampled]
        return booster.evaluate(huber_delta(booster.residuals(sampled), task.loss.parameter, sampled_weights))

    history, last_progress = History(), 0
    losses = history.validation_loss
    loss_before = evaluate()[1] / (validation_weight or 1)
    for done, number in enumerate(rounds):
        # Unless Huber's delta changes between them, a back end may grow the rounds that are sure to come.
        sure = rounds[
            done + 1 : 0 if sampled is not None else _last_round(stopping, last_progress, rounds) + 1
        ]
        next_keys = (key_for(seed, "round", later) for later in sure)
        history.trees.append(booster.grow_round(key_for(seed, "round", number), next_keys))
        training_loss, validation_loss = evaluate()
        history.training_loss.append(training_loss / training_weight)
        if validation_weight:
            losses.append(validation_loss / validation_weight)
        on_round()
        if stopping is not None:
            # Most of a loss may be beyond any model, so progress is also measured against the gain so far.
            scale = min(losses[last_progress], max(loss_before - losses[last_progress], 0) * 4)
            if losses[done] < losses[last_progress] - stopping.tolerance * scale - stopping.least_fall:
                last_progress = done
            if done >= _last_round(stopping, last_progress, rounds):
                break
    if stopping is not None:
        is_no_better = rounds.start > 0 and min(losses) >= loss_before
        history.keep_first(0 if is_no_better else int(np.argmin(losses)) + 1)
    return history


def _last_round(stopping: Stopping | None, last_progress: int, rounds: range) -> int:
    """Unless there is more progress."""
    if stopping is None:
        return len(rounds)
    return last_progress + math.ceil(
        min(stopping.patience + stopping.patience_share * last_progress, len(rounds))
    )


def mean_by_stage(curves: Sequence[list[float]]) -> NDArray[np.float64]:
    """The mean of the members' losses. A member that has stopped keeps its last one."""
    n_stages = max(map(len, curves))
    return np.mean([curve + curve[-1:] * (n_stages - len(curve)) for curve in curves], axis=0)


def stage_sizes(members: Sequence[History]) -> NDArray[np.int64]:
    """How many members have each round."""
    lengths = np.array([len(member.trees) for member in members])
    return (np.arange(lengths.max())[:, None] < lengths).sum(axis=1)


def assemble(members: Sequence[History], score_unit: float, learning_rate: float, reach: float) -> Trees:
    """The mean of the members as the model stores it: round by round, and in the target's own units.

    `reach` is how far a sound leaf may have to go, as a line search may to a wild target.
    """
    stages = zip_longest(*(member.trees for member in members), fillvalue=[])
    grown = [tree for stage in stages for trees in stage for tree in trees]
    records = np.frombuffer(b"".join(tree.data for tree in grown), grown[0].dtype)
    nodes: dict[str, Any] = {name: records[name].astype(dtype) for name, dtype in NODE_FIELDS.items()}
    is_leaf = nodes["feature"] == LEAF
    values = records["value"][is_leaf]
    if not np.abs(values).max() < DIVERGED * max(reach, 1):
        raise ValueError(f"Training diverged with learning_rate={learning_rate!r}. Use a smaller one.")
    nodes["child"][is_leaf] = np.arange(len(values))
    nodes["gain"] *= score_unit**2
    return Trees(
        start=starts_of([len(tree) for tree in grown]),
        output=np.arange(len(grown), dtype=np.int32) % len(members[0].trees[0]),
        values=(values * (score_unit / len(members)))[:, None],
        **nodes,
    )
