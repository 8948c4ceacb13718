"""Where a warm start begins: the scores that the earlier trees give the rows."""

import numpy as np
from numpy.typing import NDArray

from fastensemble.boosting.task import BoostingRows
from fastensemble.data.features import Features, TrainingView
from fastensemble.data.table import Table
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.predictor import Predictor
from fastensemble_kernels.cpu.links import IDENTITY

REPLAYED_ROWS = 32768  # at a time


def resumed_scores(
    earlier: TreeEnsemble, features: Features, view: TrainingView, rows: BoostingRows, n_threads: int
) -> NDArray[np.float32]:
    """As (outputs, rows).

    On the data that the trees were grown on, the float32 additions are made again one by one, so that a fit
    in two parts equals a fit in one.
    """
    tables = [part.examples.table for part in rows.parts]
    is_same_table = len(earlier.features) == len(features) and earlier.features.ends_with(features)
    if not (is_same_table and np.array_equal(earlier.baseline, rows.baseline)):
        raw = np.vstack([earlier.predictor.predict(table, IDENTITY, n_threads) for table in tables])
        return rows.scores_for(raw, slice(None))
    scores = np.broadcast_to(rows.scores, (rows.loss.n_outputs, len(rows.target))).copy()
    steps = (earlier.trees.values / rows.scaled.score_unit).astype(np.float32)
    for index, table in enumerate([view.table, *tables[1:]]):
        _replay(earlier, view.features, table, steps, scores[:, rows.span(index)], n_threads)
    return scores


def _replay(
    earlier: TreeEnsemble,
    features: Features,
    table: Table,
    steps: NDArray[np.float32],
    scores: NDArray[np.float32],
    n_threads: int,
) -> None:
    trees, predictor = earlier.trees, Predictor(features, earlier.trees, earlier.baseline, 1)
    for first in range(0, table.n_rows, REPLAYED_ROWS):
        rows = np.arange(first, min(first + REPLAYED_ROWS, table.n_rows))
        for tree, leaves in enumerate(predictor.leaves(table.take(rows), n_threads).T):
            outputs = slice(trees.output[tree], trees.output[tree] + steps.shape[1])
            scores[outputs, first : first + len(rows)] += steps[trees.child[trees.start[tree] + leaves]].T
