"""From the user's rows and weights to the arrays that a back end boosts on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.limits import TreeLimits
from fastensemble.boosting.plan import Member
from fastensemble.boosting.rounds import huber_delta, huber_rows
from fastensemble.data.features import Features, TrainingView
from fastensemble.data.table import Table
from fastensemble.data.training import Examples
from fastensemble.data.weights import relative_weights
from fastensemble.losses import Loss, ScaledTarget
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.predictor import Predictor
from fastensemble_kernels.cpu.links import IDENTITY

# A packed word has 13 bits for a row's gradient. These are the cases where that is too few, or saves nothing.
WIDE_UP_TO_ROWS = 2048  # if splits are searched exactly
WIDE_FROM_WEIGHT = 256  # times the median
WIDE_FROM_TARGET = 2048  # times the median distance from the median


@dataclass(frozen=True)
class BoostingRows:
    """The training rows, then perhaps a validation set, as all the members of a fit share them."""

    loss: Loss
    scaled: ScaledTarget
    target: NDArray[Any]
    weights: NDArray[np.float32] | None
    scores: NDArray[np.float32]
    n_training: int
    is_extreme: bool

    @classmethod
    def of(cls, parts: Sequence[Examples], loss: Loss, n_threads: int = 1) -> Self:
        training, weights = parts[0], relative_weights(parts[0].weights)
        scaled = loss.scale(training.target, weights, n_threads)
        target = _joined([scaled.apply(part.target, n_threads) for part in parts])
        has_unbounded_gradients = training.target.dtype.kind == "f" and loss.kernel != "quantile"
        is_extreme = (weights is not None and weights.max() >= WIDE_FROM_WEIGHT) or (
            has_unbounded_gradients and _has_outliers(target[: len(training)])
        )
        joined = _joined_weights([weights, *(relative_weights(part.weights) for part in parts[1:])], parts)
        scores = scaled.start[:, None].astype(np.float32)
        return cls(loss, scaled, target, joined, scores, len(training), bool(is_extreme))

    def task_for(
        self, member: Member, limits: TreeLimits, is_held_out: NDArray[np.bool_], seed: int
    ) -> BoostingTask:
        is_validation = _joined([is_held_out, np.ones(len(self.target) - self.n_training, bool)])
        delta = 0.0
        if self.loss.kernel == "huber":
            rows = huber_rows(is_validation, seed)
            delta = huber_delta(
                self.target[rows], self.loss.parameter, None if self.weights is None else self.weights[rows]
            )
        return BoostingTask(
            loss=self.loss,
            target=self.target,
            weights=self.weights,
            is_validation=is_validation,
            scores=self.scores,
            limits=limits,
            learning_rate=float(member.learning_rate),
            l2=float(member.l2_regularization),
            subsample=float(member.subsample),
            wide=self.is_extreme or (self.n_training <= WIDE_UP_TO_ROWS and member.max_thresholds is None),
            reported_delta=delta,
            max_thresholds=member.max_thresholds or 0,
            smoothing=float(member.path_smoothing),
        )


def _joined(runs: list[NDArray[Any]]) -> NDArray[Any]:
    """Without a copy, if only the first has rows."""
    return np.concatenate(runs) if any(map(len, runs[1:])) else runs[0]


def _has_outliers(target: NDArray[np.float32]) -> bool:
    sample = target[:: 1 + len(target) // 20_000]
    centre = np.median(sample)
    distances = np.abs(sample[sample != centre] - centre)
    reach = max(target.max() - centre, centre - target.min())
    return len(distances) == 0 or bool(reach > WIDE_FROM_TARGET * float(np.median(distances)))


def _joined_weights(
    weights: list[NDArray[Any] | None], parts: Sequence[Examples]
) -> NDArray[np.float32] | None:
    if all(each is None for each in weights):
        return None
    runs = [np.ones(len(part)) if each is None else each for each, part in zip(weights, parts, strict=True)]
    return np.concatenate(runs, dtype=np.float32)


def resumed_scores(
    earlier: TreeEnsemble,
    features: Features,
    view: TrainingView,
    tables: Sequence[Table],
    scaled: ScaledTarget,
    n_threads: int,
) -> NDArray[np.float32]:
    """The scores that the earlier trees give the rows of `tables`, as (outputs, rows).

    On the data that they were grown on, the float32 additions are made again one by one, so that a fit in two
    parts equals a fit in one.
    """
    is_same_table = len(earlier.features) == len(features) and earlier.features.ends_with(features)
    if is_same_table and np.array_equal(earlier.baseline, scaled.baseline):
        return np.hstack(
            [
                _replayed(earlier, view.features, table, scaled, n_threads)
                for table in (view.table, *tables[1:])
            ]
        )
    raw = np.vstack([earlier.predictor.predict(table, IDENTITY, n_threads) for table in tables])
    return scaled.scores_for(raw)


def _replayed(
    earlier: TreeEnsemble, features: Features, table: Table, scaled: ScaledTarget, n_threads: int
) -> NDArray[np.float32]:
    trees, predictor = earlier.trees, Predictor(features, earlier.trees, earlier.baseline, 1)
    steps = (trees.values[:, 0] / scaled.score_unit).astype(np.float32)
    scores = np.repeat(scaled.start[:, None].astype(np.float32), table.n_rows, axis=1)
    for first in range(0, table.n_rows, 32768):
        rows = np.arange(first, min(first + 32768, table.n_rows))
        for tree, leaves in enumerate(predictor.leaves(table.take(rows), n_threads).T):
            scores[trees.output[tree], first : first + len(rows)] += steps[
                trees.child[trees.start[tree] + leaves]
            ]
    return scores
