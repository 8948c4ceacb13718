"""The binned training table, in the layout that growers read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.binner import Binner
from fastensemble.data.features import Features, starts_of
from fastensemble.data.scratch import Directory, allocate_bins
from fastensemble.data.table import Table
from fastensemble.threads import map_in_threads, row_ranges
from fastensemble_kernels.cpu.binning import fill_panels
from fastensemble_kernels.layout import PANEL_BYTES, PANEL_FEATURES, Bins, padded_rows

Task = tuple[Table, int, slice]  # a table, its first row among the bins, and some of its rows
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


def empty_bins(
    features: Features,
    n_rows: int,
    n_columns: int,
    whole: tuple[NDArray[np.int64], int] | None = None,
    directory: Directory = None,
) -> Bins:
    """The layout follows the `stored_counts` in `whole`. Without those, every feature is dense."""
    counts, counted_rows = whole or (np.full(n_columns, n_rows), n_rows)
    n_stored = counts[features.column]
    is_dense = n_stored >= DENSE_SHARE * counted_rows
    feature_at = np.argsort(-np.where(is_dense, counted_rows, n_stored), kind="stable")
    n_dense, stride = int(is_dense.sum()), padded_rows(n_rows)
    return Bins(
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
        by_column=allocate_bins((n_dense, stride), directory),
        by_row=allocate_bins((-(-n_dense // PANEL_FEATURES), stride, PANEL_BYTES), directory),
    )


def bin_tables(
    features: Features,
    tables: Sequence[Table],
    n_threads: int,
    whole: tuple[NDArray[np.int64], int] | None = None,
) -> Bins:
    """The rows of the tables, one after another.

    The layout follows the `stored_counts` of the first table, or of the `whole` that it is a share of.
    """
    first, n_rows = tables[0], count_rows(tables)
    directory = first.matrix.directory if first.is_streamed else None
    bins = empty_bins(features, n_rows, first.n_columns, whole or stored_counts(first), directory)
    n_dense, feature_at = bins.n_dense, bins.feature_at
    binner = Binner(features, feature_at[:n_dense])
    n_threads = n_threads if n_rows * n_dense > THREADED_CELLS else 1
    for table in tables:
        binner.prepare(table)

    def fill_columns(task: Task) -> None:
        table, offset, rows = task
        binner.bin_rows(table, rows, bins.by_column, offset + rows.start)
        if not first.is_streamed:
            fill_rows(task)

    def fill_rows(task: Task) -> None:
        _, offset, rows = task
        fill_panels(bins, offset + rows.start, offset + rows.stop)

    task_rows = max(TASK_CELLS // max(n_dense, 1), 8192)
    offsets = starts_of([table.n_rows for table in tables]).tolist()
    tasks = [
        (table, offset, rows)
        for table, offset in zip(tables, offsets, strict=False)
        for rows in row_ranges(table.n_rows, n_threads, task_rows)
    ]
    map_in_threads(fill_columns, tasks, n_threads)
    if first.is_streamed:  # its own bins are let go before the panels take their memory
        if first.selection is None:
            copies = [bins.by_column[slot, : first.n_rows] for slot in binner.numeric.tolist()]
            first.matrix.move_bins(features, binner.chosen[binner.numeric], copies)
        map_in_threads(fill_rows, tasks, n_threads)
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
