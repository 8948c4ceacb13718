"""From the user's rows and weights to the arrays that a back end boosts on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.interface import BoostingTask, TreeLimits
from fastensemble.boosting.plan import Plan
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
WIDE_UP_TO_ROWS = 2048
WIDE_FROM_WEIGHT = 256  # times the median
WIDE_FROM_TARGET = 2048  # times the median distance from the median


def boosting_task(
    parts: Sequence[Examples],
    is_held_out: NDArray[np.bool_],
    loss: Loss,
    plan: Plan,
    limits: TreeLimits,
    seed: int,
) -> tuple[BoostingTask, ScaledTarget]:
    """`parts` are the training rows, of which some may be held out, and then perhaps a validation set."""
    training, weights = parts[0], relative_weights(parts[0].weights)
    kept = ~is_held_out if is_held_out.any() else slice(None)
    scaled = loss.scale(training.target[kept], None if weights is None else weights[kept])
    target = np.concatenate([scaled.apply(part.target) for part in parts])
    is_validation = np.concatenate([is_held_out, np.ones(len(target) - len(training), bool)])
    wide = len(training) <= WIDE_UP_TO_ROWS or (weights is not None and weights.max() >= WIDE_FROM_WEIGHT)
    wide = wide or (
        training.target.dtype.kind == "f"
        and loss.kernel != "quantile"
        and _has_outliers(target[: len(training)])
    )
    row_weights = _joined_weights([weights, *(relative_weights(part.weights) for part in parts[1:])], parts)
    delta = 0.0
    if loss.kernel == "huber":
        rows = huber_rows(is_validation, seed)
        delta = huber_delta(target[rows], loss.parameter, None if row_weights is None else row_weights[rows])
    task = BoostingTask(
        loss=loss,
        target=target,
        weights=row_weights,
        is_validation=is_validation,
        scores=scaled.start[:, None].astype(np.float32),
        limits=limits,
        learning_rate=plan.learning_rate,
        l2=plan.l2,
        subsample=plan.subsample,
        wide=bool(wide),
        reported_delta=delta,
    )
    return task, scaled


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
    return ((raw - scaled.baseline) / scaled.score_unit + scaled.start).T.astype(np.float32)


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
