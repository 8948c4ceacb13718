"""Shapley values of an additive model of trees, in the user's columns."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from operator import iadd
from queue import Empty, SimpleQueue
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_legendre

from fastensemble.data.features import starts_of
from fastensemble.data.table import Table
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.threads import map_in_threads, map_interruptibly, row_ranges
from fastensemble_kernels.cpu.shapley import BLOCK_ROWS, LANES, Game, Path, Visit, explain_rows, survey_trees
from fastensemble_kernels.cpu.shapley_row import explain_rows_singly
from fastensemble_kernels.jit import Kernel
from fastensemble_kernels.layout import NODE_FIELDS, NodeArrays, padded_rows
from fastensemble_kernels.structs import Records, allocate

MAX_BATCH_ROWS, BATCH_CELLS = 1024, 2**19
GROUP_NODES = 2**15  # of the trees in one call of a kernel; Ctrl-C is heard between calls
MOST_SINGLE_WALKS = 3  # a block of rows costs about four walks of one row, for one of a leaf's values


class _Explainer:
    """What all the explanations of one model share. It must not refer to the model."""

    def __init__(self, model: TreeEnsemble) -> None:
        self.binner, self.divisor = model.predictor.binner, model.predictor.divisor
        self.columns = np.unique(self.binner.column)
        self.game = _surveyed(model, self.columns)
        self.base_values = (model.baseline + self.game.expected) / self.divisor
        group_nodes = max(GROUP_NODES, 4 * len(self.columns) * len(model.baseline))  # outweighs the adding up
        stops = 1 + np.flatnonzero(np.diff(model.trees.start[:-1] // group_nodes))
        self.groups = list(pairwise([0, *stops.tolist(), len(model.trees)]))
        self.most_single_rows = MOST_SINGLE_WALKS // self.game.width
        self.spare_paths: SimpleQueue[Path] = SimpleQueue()  # making one costs as much as explaining a row

    def explain(self, table: Table, n_threads: int) -> NDArray[np.float64]:
        out = np.zeros((table.n_rows, len(self.base_values), table.n_columns + 1))
        out[:, :, -1] = self.base_values
        if 0 < table.n_rows <= self.most_single_rows:
            out[:, :, self.columns] = self._singly(table, n_threads).T / self.divisor
            return out

        def explain_range(rows: slice, checkpoint: Callable[[], None]) -> None:
            out[rows, :, self.columns] = self._in_blocks(table, rows, checkpoint).T / self.divisor

        most_rows = min(BATCH_CELLS // (len(self.columns) * out.shape[1] + 1) + 1, MAX_BATCH_ROWS)
        ranges = row_ranges(table.n_rows, n_threads, most_rows, BLOCK_ROWS)
        map_interruptibly(explain_range, ranges, min(n_threads, len(ranges)))
        return out

    def _in_blocks(self, table: Table, rows: slice, checkpoint: Callable[[], None]) -> NDArray[np.float64]:
        n_rows = rows.stop - rows.start
        path = self._new_path(n_rows, BLOCK_ROWS)
        self.binner.bin_rows(table, rows, path.bins)

        def of_group(trees: tuple[int, int]) -> NDArray[np.float64]:
            checkpoint()
            return self._credits(explain_rows, trees, path, n_rows)

        return reduce(iadd, map(of_group, self.groups))

    def _singly(self, table: Table, n_threads: int) -> NDArray[np.float64]:
        """Threads share the trees, as there are no rows to share."""
        bins = allocate((len(self.binner.chosen), padded_rows(self.most_single_rows)), np.uint8)
        self.binner.bin_rows(table, slice(0, table.n_rows), bins)

        def of_group(trees: tuple[int, int]) -> NDArray[np.float64]:
            path = self._spare_path()
            path.bins[:] = bins
            credits = self._credits(explain_rows_singly, trees, path, table.n_rows)
            self.spare_paths.put(path)
            return credits

        return reduce(iadd, map_in_threads(of_group, self.groups, n_threads))

    def _credits(
        self, kernel: Kernel, trees: tuple[int, int], path: Path, n_rows: int
    ) -> NDArray[np.float64]:
        """(columns, outputs, rows), for one group of trees. Both ways add the groups up in their order."""
        path.credits[:, :, :n_rows] = 0
        kernel(self.game, *trees, path, n_rows)
        return path.credits[:, :, :n_rows].copy()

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
