"""The features of a model: how each byte that its trees read comes from a column of the user's table."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.categories import LevelEncoder, Responses
from fastensemble.data.edges import SAMPLE_KEY, Edges, find_edges
from fastensemble.data.schema import Schema
from fastensemble.data.table import BinKey, Table
from fastensemble.threads import map_in_threads, threads_for
from fastensemble_kernels.layout import MAX_BINS

MAX_EDGES = MAX_BINS - 2  # of one feature; a column with more becomes several features
_NO_EDGES, _NO_LEVELS = np.empty(0), np.empty(0, np.uint8)


def starts_of(lengths: Any) -> NDArray[np.int64]:
    """Where each of several runs starts when they are laid end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Features:
    """A numeric feature has edges: a value's bin is 1 plus the number of edges below it.

    A categorical feature has the bin of each code instead. Codes past the end of its table are missing.
    """

    column: NDArray[np.int64]
    edge_start: NDArray[np.int64]
    edges: NDArray[np.float64]
    level_start: NDArray[np.int64]
    level_bins: NDArray[np.uint8]

    @classmethod
    def of(cls, features: Sequence[tuple[int, NDArray[np.float64], NDArray[np.uint8]]]) -> Self:
        """From (column, edges, bins of the codes) for each feature."""
        edges, levels = [feature[1] for feature in features], [feature[2] for feature in features]
        return cls(
            np.array([feature[0] for feature in features], np.int64),
            starts_of([len(run) for run in edges]),
            np.concatenate([_NO_EDGES, *edges]),
            starts_of([len(run) for run in levels]),
            np.concatenate([_NO_LEVELS, *levels]),
        )

    def __len__(self) -> int:
        return len(self.column)

    def __getitem__(self, feature: int) -> tuple[int, NDArray[np.float64], NDArray[np.uint8]]:
        return (
            int(self.column[feature]),
            self.edges[self.edge_start[feature] : self.edge_start[feature + 1]],
            self.level_bins[self.level_start[feature] : self.level_start[feature + 1]],
        )

    @property
    def is_categorical(self) -> NDArray[np.bool_]:
        return np.diff(self.level_start) > 0

    @property
    def n_bins(self) -> NDArray[np.int64]:
        """With the missing bin."""
        counts = np.diff(self.edge_start) + 2
        for feature in np.flatnonzero(self.is_categorical).tolist():
            counts[feature] = int(self[feature][2].max()) + 1
        return counts

    def bin_positions(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Where each feature's bins start, and a typical value of each bin. Levels are evenly spaced."""
        runs = []
        for feature, n_bins in enumerate(self.n_bins.tolist()):
            edges = self[feature][1]
            is_finite = np.abs(edges) < np.finfo(float).max
            if is_finite.sum() < 2:
                runs.append(np.arange(n_bins, dtype=float))
                continue
            quarter = np.clip(edges, *edges[is_finite][[0, -1]]) / 4  # so that nothing overflows
            bounds = np.concatenate([[2 * quarter[0] - quarter[1]], quarter, [2 * quarter[-1] - quarter[-2]]])
            runs.append(np.concatenate([[0.0], bounds[:-1] / 2 + bounds[1:] / 2]))
        return starts_of(self.n_bins), np.concatenate([_NO_EDGES, *runs])

    def bin_keys(self, chosen: NDArray[np.intp]) -> list[BinKey]:
        """What the bins of some numeric features depend on."""
        return [(column, edges.tobytes()) for column, edges, _ in map(self.__getitem__, chosen.tolist())]

    def followed_by(self, other: Self) -> Self:
        return self.of([features[index] for features in (self, other) for index in range(len(features))])

    def ends_with(self, other: Self) -> bool:
        start = len(self) - len(other)
        tail = self.of([self[index] for index in range(max(start, 0), len(self))])
        return all(
            np.array_equal(getattr(tail, field.name), getattr(other, field.name)) for field in fields(self)
        )


@dataclass(frozen=True)
class TrainingView:
    """The training rows as the trees see them: a categorical code also tells its row's fold."""

    features: Features
    table: Table


def numeric_features(position: int, edges: Edges | None) -> list[tuple[int, Edges, NDArray[np.uint8]]]:
    """For `Features.of`: one for each stretch of a column's edges, and none for a constant column."""
    if edges is None:
        return []
    return [(position, edges[at : at + MAX_EDGES], _NO_LEVELS) for at in range(0, len(edges) or 1, MAX_EDGES)]


def learn_features(
    schema: Schema, table: Table, responses: Responses, max_bins: int, n_threads: int
) -> tuple[Features, TrainingView]:
    """The features for new rows, in the order of their columns, and the same for the training rows."""
    level_counts = schema.level_counts
    numeric = [position for position in range(table.n_columns) if position not in level_counts]
    edges = dict(zip(numeric, find_edges(table, numeric, max_bins, SAMPLE_KEY, n_threads), strict=True))
    encoder = LevelEncoder(table, level_counts, edges, responses, max_bins)
    encoded = map_in_threads(encoder.encode, list(level_counts), threads_for(table.n_rows, n_threads))
    bins_by_column = dict(zip(level_counts, encoded, strict=True))
    for_new_rows, for_training = [], []
    for position in range(table.n_columns):
        if position not in level_counts:
            stretches = numeric_features(position, edges[position])
            for_new_rows += stretches
            for_training += stretches
            continue
        level_bins = bins_by_column[position]  # for each feature, (folds, codes)
        differs_by_fold = any((bins != bins[0]).any() for bins in level_bins)
        for_new_rows += [(position, _NO_EDGES, bins[0]) for bins in level_bins]
        for_training += [
            (position, _NO_EDGES, bins.ravel() if differs_by_fold else bins[0]) for bins in level_bins
        ]
        if differs_by_fold:
            n_codes = np.int32(level_counts[position] + 1)
            table = table.with_column(position, responses.folds * n_codes + table.column(position))
    return Features.of(for_new_rows), TrainingView(Features.of(for_training), table)
