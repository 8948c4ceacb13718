"""The binned training table, in the layout that growers read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.binner import Binner
from fastensemble.data.features import Features, starts_of
from fastensemble.data.table import Table
from fastensemble.threads import map_in_threads, row_ranges
from fastensemble_kernels.cpu.binning import fill_panels
from fastensemble_kernels.layout import PANEL_BYTES, PANEL_FEATURES, Bins, padded_rows
from fastensemble_kernels.structs import allocate

MAX_ROWS = 2**30
DENSE_SHARE = 1 / 8  # a column of a sparse matrix with more stored entries is kept dense
TASK_CELLS = 2**21
THREADED_CELLS = 300_000


def count_rows(tables: Sequence[Table]) -> int:
    n_rows = sum(table.n_rows for table in tables)
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows} rows, but at most {MAX_ROWS} can be fitted. Fit on a sample.")
    return n_rows


def stored_counts(table: Table) -> tuple[NDArray[np.int64], int]:
    """The entries that each column stores, and the rows that they belong to."""
    if not table.is_sparse:
        return np.full(table.n_columns, table.n_rows), table.n_rows
    counts = np.bincount(table.matrix.indices, minlength=table.n_columns)
    counts[list(table.columns)] = table.matrix.shape[0]
    return counts, table.matrix.shape[0]


def bin_tables(
    features: Features,
    tables: Sequence[Table],
    n_threads: int,
    whole: tuple[NDArray[np.int64], int] | None = None,
) -> Bins:
    """The rows of the tables, one after another.

    The layout follows the `stored_counts` of the first table, or of the `whole` that it is a share of.
    """
    n_rows, n_columns = count_rows(tables), tables[0].n_columns
    counts, counted_rows = whole or stored_counts(tables[0])
    n_stored = counts[features.column]
    is_dense = n_stored >= DENSE_SHARE * counted_rows
    feature_at = np.argsort(-np.where(is_dense, counted_rows, n_stored), kind="stable")
    n_dense, stride = int(is_dense.sum()), padded_rows(n_rows)
    bins = Bins(
        n_rows=n_rows,
        n_columns=n_columns,
        n_features=len(features),
        n_dense=n_dense,
        stride=stride,
        column=features.column,
        column_start=np.searchsorted(features.column, np.arange(n_columns + 1)),
        n_bins=features.n_bins,
        slot=np.argsort(feature_at),
        feature_at=feature_at,
        n_stored=n_stored[feature_at],
        by_column=allocate((n_dense, stride), np.uint8),
        by_row=allocate((-(-n_dense // PANEL_FEATURES), stride, PANEL_BYTES), np.uint8),
    )
    binner = Binner(features, feature_at[:n_dense])
    n_threads = n_threads if n_rows * n_dense > THREADED_CELLS else 1

    def bin_range(task: tuple[Table, int, slice]) -> None:
        table, offset, rows = task
        binner.bin_rows(table, rows, bins.by_column, offset + rows.start)
        fill_panels(bins, offset + rows.start, offset + rows.stop)

    task_rows = max(TASK_CELLS // max(n_dense, 1), 8192)
    offsets = starts_of([table.n_rows for table in tables]).tolist()
    tasks = [
        (table, offset, rows)
        for table, offset in zip(tables, offsets, strict=False)
        for rows in row_ranges(table.n_rows, n_threads, task_rows)
    ]
    map_in_threads(bin_range, tasks, n_threads)
    if n_dense < len(features):
        _add_entries(bins, Binner(features, feature_at[n_dense:]), tables)
    return bins


def _add_entries(bins: Bins, binner: Binner, tables: Sequence[Table]) -> None:
    blocks = [table.sparse_columns(binner.column) for table in tables]
    block = sparse.vstack(blocks, format="csc") if len(blocks) > 1 else blocks[0]
    block.sort_indices()
    entries = binner.bin_entries(block, np.arange(len(binner.chosen)))
    kept = entries.data != np.repeat(binner.zero_bins, np.diff(entries.indptr))
    bins.entry_start = starts_of(kept)[entries.indptr]
    bins.entry_row, bins.entry_bin = entries.indices[kept].astype(np.int32, copy=False), entries.data[kept]
    bins.zero_bin = np.zeros(bins.n_features, np.uint8)
    bins.zero_bin[binner.chosen] = binner.zero_bins
