"""Choosing the edges of the bins of numeric columns."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.table import ALL_ROWS, Rows, Sampling, Table
from fastensemble.randomness import key_for, sample_rows
from fastensemble.threads import map_in_threads
from fastensemble_kernels.cpu.edges import (
    CONSTANT,
    TOO_FEW_VALUES,
    SortedColumns,
    choose_column_edges,
    choose_edges,
)

Edges = NDArray[np.float64]
ByColumn = dict[int, Edges | None]
SAMPLE_ROWS = 65_536
SAMPLE_KEY = key_for(0, "edges")  # not of the seed, so that a table has the same bins in every fit
MIN_SAMPLED_VALUES = 64  # besides the commonest one; with fewer, the whole column is read
# In a very wide table, columns that are nearly all zero share this many bins, or histograms would not fit.
SHARED_BINS, FEWEST_BINS, NEARLY_ALL = 2**17, 15, 0.9
FEWEST_CELLS, MOST_CELLS = 2**15, 2**18  # sorted in one task


def edges_for(values: NDArray[Any], counts: NDArray[Any], max_bins: int) -> Edges:
    """`values` are distinct and ascending. A value goes to the first bin whose edge is not below it."""
    edges = np.empty(min(max_bins, len(values)))
    values, counts = np.ascontiguousarray(values, np.float64), np.ascontiguousarray(counts, np.int64)
    return edges[: choose_edges(values, counts, len(values), max_bins, edges)]


def find_edges(
    table: Table, positions: list[int], max_bins: int, key: int, n_threads: int
) -> list[Edges | None]:
    """The edges of each column, or None for a column that is the same in every row."""
    shared_bins = min(max(SHARED_BINS // table.n_columns // 16 * 16 - 1, FEWEST_BINS), max_bins)
    sampling = Sampling(key, SAMPLE_ROWS, max_bins, shared_bins, NEARLY_ALL, MIN_SAMPLED_VALUES)
    found: ByColumn = {}
    if table.is_streamed:
        found = table.matrix.edges(table, positions, sampling, n_threads)
    elif table.resident is not None:
        in_matrix = [at for at in positions if at not in table.columns]
        found = table.resident.sample_edges(table, in_matrix, sampling)
    if table.n_rows > SAMPLE_ROWS and (rest := [at for at in positions if at not in found]):
        found |= edges_of_rows(table, rest, sample_rows(key, table.n_rows, SAMPLE_ROWS), sampling, n_threads)
    if rest := [at for at in positions if at not in found]:
        found |= edges_of_rows(table, rest, ALL_ROWS, sampling, n_threads)
    return [found[position] for position in positions]


def edges_of_rows(
    table: Table, positions: list[int], rows: Rows, sampling: Sampling, n_threads: int
) -> ByColumn:
    """From a sample, the columns with too few values are left out."""
    n_rows = table.n_rows if isinstance(rows, slice) else len(rows)
    dense = [at for at in positions if not table.is_sparse or at in table.columns]
    size = _columns_per_task(len(dense), n_rows, n_threads)
    groups = [(_sorted_dense, dense[first : first + size]) for first in range(0, len(dense), size)]
    if len(dense) < len(positions):
        groups.append((_sorted_sparse, [at for at in positions if at not in table.columns]))

    def group_edges(group: tuple[Callable[..., Any], list[int]]) -> ByColumn:
        read, members = group
        min_values = 0 if isinstance(rows, slice) else MIN_SAMPLED_VALUES
        start, stored = read(table, members, rows, n_rows)
        return _edges_of_sorted(members, start, stored, n_rows, sampling, min_values)

    by_group = map_in_threads(group_edges, groups, n_threads)
    return {position: edges for found in by_group for position, edges in found.items()}


def _columns_per_task(n_columns: int, n_rows: int, n_threads: int) -> int:
    even_share = -(-n_columns // n_threads)
    fewest, most = FEWEST_CELLS // n_rows, MOST_CELLS // n_rows
    bounded_share = min(max(even_share, fewest), most)
    return max(bounded_share, 1)  # one column alone may have more than the most cells


def edges_of_tally(
    values: NDArray[Any], counts: NDArray[np.int64], n_rows: int, sampling: Sampling
) -> Edges | None:
    """Of a whole column, from its ascending values and the rows that hold each. Other rows are missing."""
    start = np.array([0, len(values)], np.int64)
    return _edges_of_sorted([0], start, values.astype(np.float64), n_rows, sampling, 0, counts)[0]


def _edges_of_sorted(
    members: list[int],
    start: NDArray[np.int64],
    stored: Edges,
    n_rows: int,
    sampling: Sampling,
    min_values: int,
    repeats: NDArray[np.int64] | None = None,
) -> ByColumn:
    lengths = np.diff(start)
    job = SortedColumns(
        n_columns=len(members),
        n_rows=n_rows,
        start=start,
        stored=stored,
        is_tally=repeats is not None,
        repeats=repeats,
        max_bins=sampling.max_bins,
        shared_bins=sampling.shared_bins,
        nearly_all=sampling.nearly_all,
        min_values=min_values,
        values=np.empty(lengths.max() + 1),
        counts=np.empty(lengths.max() + 1, np.int64),
        n_edges=np.empty(len(members), np.int64),
        edges=np.empty(np.minimum(lengths, sampling.max_bins).sum()),
    )
    choose_column_edges(job)
    ends = np.cumsum(np.maximum(job.n_edges, 0)).tolist()
    return {
        position: None if count == CONSTANT else job.edges[end - count : end]
        for position, count, end in zip(members, job.n_edges.tolist(), ends, strict=True)
        if count != TOO_FEW_VALUES
    }


def _sorted_dense(
    table: Table, positions: list[int], rows: Rows, n_rows: int
) -> tuple[NDArray[np.int64], Edges]:
    block = np.stack([table.column(position, rows) for position in positions])
    block = block if block.dtype == np.float32 else block.astype(np.float64, copy=False)
    block.sort(axis=1)
    return np.arange(len(positions) + 1) * n_rows, block.astype(np.float64, copy=False).ravel()


def _sorted_sparse(
    table: Table, positions: list[int], rows: Rows, n_rows: int
) -> tuple[NDArray[np.int64], Edges]:
    block = table.sparse_columns(np.array(positions), rows)
    stored = block.data.astype(np.float64)
    for start, stop in pairwise(block.indptr.tolist()):
        stored[start:stop].sort()
    return block.indptr.astype(np.int64), stored
