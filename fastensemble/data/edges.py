"""Choosing the edges of the bins of numeric columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.table import ALL_ROWS, Rows, Sampling, Table
from fastensemble.randomness import sample_rows
from fastensemble.threads import map_in_threads
from fastensemble_kernels.cpu.edges import choose_edges

Edges = NDArray[np.float64]
SAMPLE_ROWS = 65_536
MIN_SAMPLED_VALUES = 64  # besides the commonest one; with fewer, the whole column is read
# In a very wide table, columns that are nearly all zero share this many bins, or histograms would not fit.
SHARED_BINS, FEWEST_BINS, NEARLY_ALL = 2**17, 15, 0.9
THREADED_CELLS = 200_000


def edges_for(values: NDArray[Any], counts: NDArray[Any], max_bins: int) -> Edges:
    """`values` are distinct and ascending. A value goes to the first bin whose edge is not below it."""
    edges = np.empty(min(max_bins, len(values)))
    n_edges = choose_edges(
        np.ascontiguousarray(values, np.float64),
        np.ascontiguousarray(counts, np.int64),
        len(values),
        max_bins,
        edges,
    )
    return edges[:n_edges]


def find_edges(
    table: Table, positions: list[int], max_bins: int, key: int, n_threads: int
) -> list[Edges | None]:
    """The edges of each column, or None for a column that is the same in every row."""
    shared_bins = min(max(SHARED_BINS // table.n_columns // 16 * 16 - 1, FEWEST_BINS), max_bins)
    found: dict[int, Edges | None] = {}
    if table.resident is not None:
        sampling = Sampling(key, SAMPLE_ROWS, max_bins, shared_bins, NEARLY_ALL, MIN_SAMPLED_VALUES)
        found = table.resident.sample_edges(
            table, [at for at in positions if at not in table.columns], sampling
        )
    if rest := [position for position in positions if position not in found]:
        found.update(
            zip(rest, _edges_on_host(table, rest, max_bins, shared_bins, key, n_threads), strict=True)
        )
    return [found[position] for position in positions]


def _edges_on_host(
    table: Table, positions: list[int], max_bins: int, shared_bins: int, key: int, n_threads: int
) -> list[Edges | None]:
    sampled = sample_rows(key, table.n_rows, SAMPLE_ROWS) if table.n_rows > SAMPLE_ROWS else ALL_ROWS
    read_sample, read_all = _column_reader(table, sampled), _column_reader(table, ALL_ROWS)

    def column_edges(position: int) -> Edges | None:
        values, counts, has_missing = _distinct(*read_sample(position))
        if sampled is not ALL_ROWS and counts.sum() - counts.max(initial=0) < MIN_SAMPLED_VALUES:
            values, counts, has_missing = _distinct(*read_all(position))
        if len(values) == 0 or len(values) + has_missing < 2:
            return None
        is_shared = shared_bins < max_bins and counts[values == 0].sum() > NEARLY_ALL * counts.sum()
        return edges_for(values, counts, shared_bins if is_shared else max_bins)

    threaded = not table.is_sparse and table.n_rows > 4096 and table.n_rows * len(positions) > THREADED_CELLS
    return map_in_threads(column_edges, positions, n_threads if threaded else 1)


def _column_reader(table: Table, rows: Rows) -> Callable[[int], tuple[NDArray[Any], int]]:
    """Gives a column's stored values, and the number of zeros that are not stored."""
    by_column = table.matrix_rows(rows).tocsc() if table.is_sparse else None

    def read(position: int) -> tuple[NDArray[Any], int]:
        if by_column is None or position in table.columns:
            return table.column(position, rows), 0
        stored = by_column.data[by_column.indptr[position] : by_column.indptr[position + 1]]
        return stored, by_column.shape[0] - len(stored)

    return read


def _distinct(stored: NDArray[Any], n_zeros: int) -> tuple[NDArray[Any], NDArray[np.int64], bool]:
    values, counts = np.unique(np.append(stored, 0) if n_zeros else stored, return_counts=True)
    if n_zeros:
        counts[values == 0] += n_zeros - 1
    has_missing = bool(values[-1] != values[-1])
    return values[: len(values) - has_missing], counts[: len(values) - has_missing], has_missing
