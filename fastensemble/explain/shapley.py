"""Shapley values of an additive model of trees, in the user's columns."""

from collections.abc import Callable
from itertools import pairwise
from queue import Empty, SimpleQueue
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_legendre

from fastensemble.data.features import starts_of
from fastensemble.data.table import Table
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.threads import map_interruptibly, row_ranges
from fastensemble_kernels.cpu.shapley import BLOCK_ROWS, LANES, Game, Path, Visit, explain_rows, survey_trees
from fastensemble_kernels.cpu.shapley_row import explain_rows_singly
from fastensemble_kernels.layout import NODE_FIELDS, NodeArrays, padded_rows
from fastensemble_kernels.structs import Records, allocate

MAX_BATCH_ROWS, BATCH_CELLS = 1024, 2**19
CALL_NODES = 2**15  # of the trees in one call of the kernel; Ctrl-C is heard between calls
MOST_SINGLE_WALKS = 3  # a block of rows costs about four walks of one row, for one of a leaf's values


class _Explainer:
    """What all the explanations of one model share. It must not refer to the model."""

    def __init__(self, model: TreeEnsemble) -> None:
        self.binner, self.divisor = model.predictor.binner, model.predictor.divisor
        self.columns = np.unique(self.binner.column)
        self.game = _surveyed(model, self.columns)
        self.base_values = (model.baseline + self.game.expected) / self.divisor
        stops = 1 + np.flatnonzero(np.diff(model.trees.start[:-1] // CALL_NODES))
        self.calls = list(pairwise([0, *stops.tolist(), len(model.trees)]))
        self.most_single_rows = MOST_SINGLE_WALKS // self.game.width
        self.spare_paths: SimpleQueue[Path] = SimpleQueue()  # making one costs as much as explaining a row

    def explain(self, table: Table, n_threads: int) -> NDArray[np.float64]:
        out = np.zeros((table.n_rows, len(self.base_values), table.n_columns + 1))
        out[:, :, -1] = self.base_values

        def explain_range(rows: slice, checkpoint: Callable[[], None]) -> None:
            n_rows = rows.stop - rows.start
            is_few = n_rows <= self.most_single_rows
            path = self._spare_path() if is_few else self._new_path(n_rows, BLOCK_ROWS)
            self.binner.bin_rows(table, rows, path.bins)
            for first_tree, stop_tree in self.calls:
                checkpoint()
                (explain_rows_singly if is_few else explain_rows)(
                    self.game, first_tree, stop_tree, path, n_rows
                )
            out[rows, :, self.columns] = path.credits[:, :, :n_rows].T / self.divisor
            if is_few:
                path.credits[:, :, :n_rows] = 0
                self.spare_paths.put(path)

        most_rows = min(BATCH_CELLS // (len(self.columns) * out.shape[1] + 1) + 1, MAX_BATCH_ROWS)
        ranges = row_ranges(table.n_rows, n_threads, most_rows, BLOCK_ROWS)
        map_interruptibly(explain_range, ranges, min(n_threads, len(ranges)))
        return out

    def _spare_path(self) -> Path:
        try:
            return self.spare_paths.get_nowait()
        except Empty:
            return self._new_path(self.most_single_rows, 1)

    def _new_path(self, n_rows: int, side_by_side: int) -> Path:
        game, stride = self.game, padded_rows(n_rows)
        n_levels, n_points = int(game.depth.max()) + 1, -(-int(game.n_points.max()) // LANES) * LANES
        return Path(
            stride=stride,
            bins=allocate((len(self.binner.chosen), stride), np.uint8),
            credits=allocate((len(self.columns), game.n_outputs, stride), np.float64),
            node=allocate(n_levels, np.int64),
            share=allocate(n_levels, np.float64),
            follows=allocate((n_levels, side_by_side), np.uint8),
            inverse=allocate((n_levels, n_points), np.float64),
            product=allocate((n_levels, n_points, side_by_side), np.float64),
            sums=allocate((n_levels, game.width, n_points, side_by_side), np.float64),
            has_sum=allocate((n_levels, game.width), np.uint8),
        )


_explainers: WeakKeyDictionary[TreeEnsemble, _Explainer] = WeakKeyDictionary()


def shapley_values(model: TreeEnsemble, table: Table, n_threads: int) -> NDArray[np.float64]:
    """(rows, outputs, columns + 1). The last column is the base value."""
    explainer = _explainers.get(model) or _explainers.setdefault(model, _Explainer(model))
    return explainer.explain(table, n_threads)


def _surveyed(model: TreeEnsemble, columns: NDArray[np.int64]) -> Game:
    """The players are `columns`, which the trees use, however many features each has."""
    trees = model.trees
    game = Game(
        nodes=NodeArrays(**{name: getattr(trees, name) for name in NODE_FIELDS}),
        start=trees.start,
        output=trees.output,
        width=trees.values.shape[1],
        n_outputs=len(model.baseline),
        values=trees.values,
        bin_row=model.predictor.binner.chosen.searchsorted(np.arange(len(model.features))),
        player=columns.searchsorted(model.features.column),
        step=np.empty(len(trees.feature)),
        earlier=np.empty(len(trees.feature), np.int32),
        expected=np.zeros(len(model.baseline)),
        depth=np.empty(len(trees), np.int64),
        n_points=np.empty(len(trees), np.int64),
    )
    survey_trees(game, len(trees), Records(Visit, int(np.diff(trees.start).max())))
    sizes = np.unique(game.n_points)
    padded = [np.pad(roots_legendre(size), [(0, 0), (0, -size % LANES)]) for size in sizes]
    points, weights = np.hstack(padded)
    game.points, game.weights = (points + 1) / 2, weights / 2
    game.rule_start = starts_of(sizes + -sizes % LANES)[sizes.searchsorted(np.arange(sizes[-1] + 1))]
    return game
