"""Shapley values of an additive model of trees, in the user's columns."""

from collections.abc import Callable
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy.special import roots_legendre

from fastensemble.data.features import starts_of
from fastensemble.data.table import Table
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.threads import map_interruptibly, row_ranges
from fastensemble_kernels.cpu.shapley import BLOCK_ROWS, Game, Path, Visit, explain_rows, survey_trees
from fastensemble_kernels.layout import NODE_FIELDS, NodeArrays, padded_rows
from fastensemble_kernels.structs import Records, allocate

MAX_BATCH_ROWS, BATCH_CELLS = 1024, 2**19
CALL_NODES = 2**15  # of the trees in one call of the kernel; Ctrl-C is heard between calls
_games: WeakKeyDictionary[TreeEnsemble, Game] = WeakKeyDictionary()  # a survey costs as much as a few rows


def shapley_values(model: TreeEnsemble, table: Table, n_threads: int) -> NDArray[np.float64]:
    """(rows, outputs, columns + 1). The last column is the base value."""
    trees, binner, n_outputs = model.trees, model.predictor.binner, len(model.baseline)
    columns = np.unique(binner.column)
    game = _games.get(model) or _games.setdefault(model, _surveyed(model, columns))
    divisor = model.predictor.divisor
    calls = [0, *(1 + np.flatnonzero(np.diff(trees.start[:-1] // CALL_NODES))).tolist(), len(trees)]
    out = np.zeros((table.n_rows, n_outputs, table.n_columns + 1))
    out[:, :, -1] = (model.baseline + game.expected) / divisor

    def explain_range(rows: slice, checkpoint: Callable[[], None]) -> None:
        n_rows = rows.stop - rows.start
        path = _empty_path(game, n_rows, len(binner.chosen), len(columns))
        binner.bin_rows(table, rows, path.bins)
        for first_tree, stop_tree in pairwise(calls):
            checkpoint()
            explain_rows(game, first_tree, stop_tree, path, n_rows)
        out[rows, :, columns] = path.credits[:, :, :n_rows].T / divisor

    most_rows = min(BATCH_CELLS // (len(columns) * n_outputs + 1) + 1, MAX_BATCH_ROWS)
    ranges = row_ranges(table.n_rows, n_threads, most_rows, BLOCK_ROWS)
    map_interruptibly(explain_range, ranges, min(n_threads, len(ranges)))
    return out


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
    points, weights = np.hstack([roots_legendre(size) for size in sizes])
    game.points, game.weights = (points + 1) / 2, weights / 2
    game.rule_start = starts_of(sizes)[sizes.searchsorted(np.arange(sizes[-1] + 1))]
    return game


def _empty_path(game: Game, n_rows: int, n_features: int, n_players: int) -> Path:
    stride, n_levels, n_points = padded_rows(n_rows), int(game.depth.max()) + 1, int(game.n_points.max())
    return Path(
        stride=stride,
        bins=allocate((n_features, stride), np.uint8),
        credits=allocate((n_players, game.n_outputs, stride), np.float64),
        node=allocate(n_levels, np.int64),
        share=allocate(n_levels, np.float64),
        follows=allocate((n_levels, BLOCK_ROWS), np.uint8),
        inverse=allocate((n_levels, n_points), np.float64),
        product=allocate((n_levels, n_points, BLOCK_ROWS), np.float64),
        sums=allocate((n_levels, game.width, n_points, BLOCK_ROWS), np.float64),
        has_sum=allocate((n_levels, game.width), np.uint8),
    )
