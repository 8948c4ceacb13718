"""Turning a categorical column into ordered features.

A few levels keep their own order. Levels that are common and differ clearly are ranked by their mean target.
Many or rare levels get a shrunken mean target that each training row takes from the other folds, so that no
row sees its own target, and a count.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.edges import edges_for
from fastensemble.randomness import key_for, uniforms
from fastensemble_kernels.layout import MAX_BINS, MISSING_BIN

N_FOLDS = 5
MAX_RESPONSES = 8
FEW_LEVELS = 16
COMMON_ROWS = 40  # for a level, on average
CLEAR_RATIO = 5.0  # of the variance between levels to what chance gives
SIGNIFICANT = 3.0  # standard errors


@dataclass
class Responses:
    """What levels are ordered by. `weights` are 0 for the rows whose targets must stay unseen."""

    target: NDArray[Any]
    n_classes: int
    weights: NDArray[np.float64]
    seed: int
    in_sample: bool = False

    @cached_property
    def centred(self) -> NDArray[np.float64]:
        """(responses, rows): the target, or indicators of classes, or of random halves of many classes."""
        if self.n_classes <= 2:
            columns = self.target[None] / max(np.abs(self.target).max(), np.finfo(float).tiny)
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


def encode_levels(
    codes: NDArray[np.int32], n_levels: int, responses: Responses, max_bins: int
) -> list[NDArray[np.uint8]]:
    """For each feature, the bin of each code: (1 + N_FOLDS, n_levels + 1), for new rows and then by fold."""
    shape, weights = (1 + N_FOLDS, n_levels + 1), responses.weights
    cells = responses.folds * np.intp(shape[1]) + codes

    def sum_by_cell(values: NDArray[np.float64] | None) -> NDArray[Any]:
        return np.bincount(cells, values, minlength=shape[0] * shape[1]).reshape(shape)

    cell_rows = sum_by_cell(None)
    counts = cell_rows[1:].sum(axis=0)
    is_level = (counts > 0) & (np.arange(shape[1]) > 0)
    n_present, n_rows = int(is_level.sum()), int(counts[is_level].sum())
    are_common = n_present < MAX_BINS and n_present * COMMON_ROWS <= n_rows

    features = []
    keeps_order = n_present <= FEW_LEVELS or are_common
    if n_present > 2:
        cell_weights = sum_by_cell(weights)
        level_weights = cell_weights.sum(axis=0)
        for response in responses.centred:
            cell_sums = sum_by_cell(weights * response)
            squares = np.bincount(codes, weights * response**2, minlength=shape[1])[is_level].sum()
            ratio = _variance_ratio(cell_sums.sum(axis=0)[is_level], level_weights[is_level], squares, n_rows)
            prior_weight = level_weights[is_level].mean() / max(ratio - 1, 1e-3)
            means = _from_other_folds(cell_sums) / (_from_other_folds(cell_weights) + prior_weight)
            chance_spread = np.sqrt(2 / (n_present - 1) + 2 / max(n_rows - n_present, 1))
            if responses.in_sample or (are_common and ratio >= CLEAR_RATIO):
                features.append(means[0].argsort(kind="stable").argsort().astype(float))
                keeps_order = False
            elif n_present > FEW_LEVELS and ratio > 1 + SIGNIFICANT * chance_spread:
                # A level that the other folds lack is missing, as an unseen level will be.
                means = np.round(means / (np.abs(means).max() or 1), 9)  # equal but for rounding is equal
                features.append(np.where(np.vstack([counts, counts - cell_rows[1:]]) > 0, means, np.nan))
    if keeps_order:
        features.append(np.arange(shape[1], dtype=float))
    elif (
        not (are_common or responses.in_sample) and counts[is_level].var() > 2 * counts[is_level].mean()
    ):  # more uneven than chance
        features.append(np.where(counts > 1, counts, np.nan))
    tables = [
        _binned(np.broadcast_to(np.where(is_level, values, np.nan), shape), cell_rows, max_bins)
        for values in features
    ]
    return [table for table in tables if np.ptp(table[cell_rows > 0]) > 0]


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


def _binned(values: NDArray[np.float64], cell_rows: NDArray[np.float64], max_bins: int) -> NDArray[np.uint8]:
    occurs = (cell_rows > 0) & ~np.isnan(values)
    distinct, which = np.unique(values[occurs], return_inverse=True)
    edges = edges_for(distinct, np.bincount(which, cell_rows[occurs]), min(max_bins, MAX_BINS - 1))
    return np.where(np.isnan(values), MISSING_BIN, 1 + np.searchsorted(edges, values)).astype(np.uint8)
