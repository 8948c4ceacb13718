"""Turning a categorical column into ordered features.

A few levels keep their own order. Levels that are common and differ clearly are ranked twice: by their
mean target, and by their own effect on it. Many or rare levels get a shrunken mean target that each training
row takes from the other folds, so that no row sees its own target, and a count.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data import effects
from fastensemble.data.edges import SAMPLE_KEY, ByColumn, edges_for
from fastensemble.data.outputs import standardised_responses
from fastensemble.data.table import Table
from fastensemble.randomness import key_for, sample_rows, uniforms
from fastensemble_kernels.layout import MAX_BINS, MISSING_BIN

N_FOLDS = 5
MAX_RESPONSES = 8
FEW_LEVELS = 16
COMMON_ROWS = 40  # for a level, on average
CLEAR_RATIO = 5.0  # of the variance between levels to what chance gives
SIGNIFICANT = 3.0  # standard errors
USABLE_ROWS = 10  # for a level, on average, to be worth telling apart with no effect of its own
WILD_RANGES = 32  # how far a target may lie beyond the middle 98%, in widths of those


@dataclass
class Responses:
    """What levels are ordered by. `weights` are 0 for the rows whose targets must stay unseen.

    With `in_sample`, every column's levels are ranked by the targets of all the rows, with no folds.
    """

    target: NDArray[Any]
    n_classes: int
    weights: NDArray[np.float64]
    seed: int
    in_sample: bool = False

    @cached_property
    def centred(self) -> NDArray[np.float64]:
        """(responses, rows): the target, or indicators of classes, or of random halves of many classes."""
        if self.target.ndim == 2:
            return standardised_responses(self.target, MAX_RESPONSES, self.seed, self.weights)
        if self.n_classes <= 2:
            target = self.target if self.n_classes else _tamed(self.target)
            columns = target[None] / max(np.abs(target).max(), np.finfo(float).tiny)
        elif self.n_classes <= MAX_RESPONSES:
            columns = np.eye(self.n_classes)[:, self.target]
        else:
            draws = uniforms(key_for(self.seed, "halves"), MAX_RESPONSES * self.n_classes)
            columns = (draws.reshape(MAX_RESPONSES, -1).argsort(kind="stable") % 2.0)[:, self.target]
        return columns - np.average(columns, axis=1, weights=self.weights)[:, None]

    @cached_property
    def folds(self) -> NDArray[np.int32]:
        """1 to N_FOLDS, or 0 for a row that is encoded as a new row would be."""
        drawn = (uniforms(key_for(self.seed, "folds"), len(self.target)) * N_FOLDS).astype(np.int32)
        return np.where(self.weights > 0, 1 + np.minimum(drawn, N_FOLDS - 1), 0)


class _Cells:
    """A column's rows by fold and code: (1 + N_FOLDS, codes). Fold 0 holds the rows that teach nothing."""

    def __init__(self, codes: NDArray[np.int32], n_levels: int, responses: Responses) -> None:
        self.shape = 1 + N_FOLDS, n_levels + 1
        self.of_row = responses.folds * np.intp(n_levels + 1) + codes
        self.rows, self.weights = self.sum(None), self.sum(responses.weights)
        self.counts = self.rows[1:].sum(axis=0)
        self.is_level = (self.counts > 0) & (np.arange(n_levels + 1) > 0)
        self.n_levels, self.n_rows = int(self.is_level.sum()), int(self.counts[self.is_level].sum())

    def sum(self, values: NDArray[np.float64] | None) -> NDArray[Any]:
        return np.bincount(self.of_row, values, minlength=self.shape[0] * self.shape[1]).reshape(self.shape)

    def shrunken_means(
        self, response: NDArray[np.float64], weights: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], float]:
        """By cell, from the other folds; and the variance between levels over what chance gives."""
        sums, level_weights = self.sum(weights * response), self.weights.sum(axis=0)[self.is_level]
        squares = self.sum(weights * response**2)[:, self.is_level].sum()
        ratio = _variance_ratio(sums.sum(axis=0)[self.is_level], level_weights, squares, self.n_rows)
        if ratio > 0:  # uneven weights make the means noisier than their numbers of rows suggest
            heavy_squares = self.sum(weights * (weights * response**2))[:, self.is_level].sum()
            ratio /= max(heavy_squares / squares * (self.n_rows / level_weights.sum()), 1.0)
        prior_weight = level_weights.mean() / max(ratio - 1, 1e-3)
        return _from_other_folds(sums) / (_from_other_folds(self.weights) + prior_weight), ratio


@dataclass
class LevelEncoder:
    table: Table
    level_counts: dict[int, int]
    edges: ByColumn
    responses: Responses
    max_bins: int

    def encode(self, position: int) -> list[NDArray[np.uint8]]:
        """For each feature, the bin of each code: (1 + N_FOLDS, codes), for new rows and then by fold."""
        responses = self.responses
        cells = _Cells(self.table.column(position), self.level_counts[position], responses)
        are_few = cells.n_levels <= FEW_LEVELS
        are_common = cells.n_levels < MAX_BINS and cells.n_levels * COMMON_ROWS <= cells.n_rows
        rankings, features = [], []
        for index, response in enumerate(responses.centred if cells.n_levels > 2 else ()):
            means, ratio = cells.shrunken_means(response, responses.weights)
            chance_spread = np.sqrt(2 / (cells.n_levels - 1) + 2 / max(cells.n_rows - cells.n_levels, 1))
            if responses.in_sample:
                rankings.append(means[0])
            elif are_common and ratio >= CLEAR_RATIO:
                rankings += [means[0], *self._effects.get(position, ())[index : index + 1]]
            elif not are_few and ratio > 1 + SIGNIFICANT * chance_spread:
                means = (means / (np.abs(means).max() or 1)).round(9)  # equal but for rounding is equal
                # A level that the other folds lack is missing, as an unseen level will be.
                is_known = _from_other_folds(cells.rows * (cells.weights > 0)) > 0
                features.append(np.where(is_known, means, np.nan))
        counts = cells.counts[cells.is_level]
        if rankings:
            features = [*_distinct_ranks(rankings, cells.is_level), *features]
        elif are_few or are_common:
            features.append(np.arange(cells.shape[1], dtype=float))
        elif counts.var() > 2 * counts.mean():  # more uneven than chance
            features.append(np.where(cells.counts > 1, cells.counts, np.nan))
        elif not features and cells.n_levels < MAX_BINS and cells.n_levels * USABLE_ROWS <= cells.n_rows:
            features.append(np.arange(cells.shape[1], dtype=float))  # they may matter with other columns
        elif not features and cells.counts[0]:  # the levels say nothing, but having one may
            features.append(np.where(cells.counts > 1, 0.0, np.nan))
        tables = [_binned(values, cells, self.max_bins) for values in features]
        return [table for table in tables if np.ptp(table[cells.rows > 0]) > 0]

    @cached_property
    def _effects(self) -> dict[int, NDArray[np.float64]]:
        if not 1 < self.table.n_columns <= effects.MAX_COLUMNS:
            return {}
        responses = self.responses
        rows = sample_rows(SAMPLE_KEY, self.table.n_rows, effects.SAMPLE_ROWS)
        return effects.level_effects(
            self.table,
            rows,
            self.level_counts,
            self.edges,
            responses.centred[:, rows],
            responses.weights[rows],
        )


def _tamed(target: NDArray[np.float64]) -> NDArray[np.float64]:
    """One wild target would hide every difference between levels."""
    low, high = np.quantile(target[:: 1 + len(target) // 20_000], [0.01, 0.99], method="nearest")
    reach = WILD_RANGES * (high - low)
    return np.clip(target, low - reach, high + reach) if reach else target


def _distinct_ranks(
    rankings: list[NDArray[np.float64]], is_level: NDArray[np.bool_]
) -> list[NDArray[np.float64]]:
    ranks = [
        np.where(is_level, values, np.inf).argsort(kind="stable").argsort().astype(float)
        for values in rankings
    ]
    return list({each.tobytes(): each for each in ranks}.values())


def _from_other_folds(cells: NDArray[np.float64]) -> NDArray[np.float64]:
    """Not the total minus the own fold: the rounding of that would give the own targets away."""
    return np.array([np.delete(cells, fold, axis=0).sum(axis=0) for fold in range(len(cells))])


def _variance_ratio(
    sums: NDArray[np.float64], weights: NDArray[np.float64], squares: float, n_rows: int
) -> float:
    """The F statistic of a one-way analysis of variance."""
    explained = (sums**2 / weights).sum()
    between, within = explained - sums.sum() ** 2 / weights.sum(), squares - explained
    if between <= 0 or n_rows == len(sums):
        return 0.0
    return float(between / (len(sums) - 1) / (max(within, 1e-9 * between) / (n_rows - len(sums))))


def _binned(values: NDArray[np.float64], cells: _Cells, max_bins: int) -> NDArray[np.uint8]:
    values = np.broadcast_to(np.where(cells.is_level, values, np.nan), cells.shape)
    occurs = (cells.rows > 0) & ~np.isnan(values)
    distinct, which = np.unique(values[occurs], return_inverse=True)
    edges = edges_for(distinct, np.bincount(which, cells.rows[occurs]), min(max_bins, MAX_BINS - 1))
    return np.where(np.isnan(values), MISSING_BIN, 1 + np.searchsorted(edges, values)).astype(np.uint8)
