"""Binning on the device. Columns that are not plain numbers in a dense matrix are binned on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.cuda.matrix import ResidentMatrix
from fastensemble.backends.cuda.memory import explained_shortage, free_bytes, upload
from fastensemble.backends.cuda.programs import program
from fastensemble.data.binner import Binner
from fastensemble.data.bins import count_rows
from fastensemble.data.device import DeviceMatrix, float_type
from fastensemble.data.features import Features
from fastensemble.data.table import Table
from fastensemble.threads import map_in_threads, row_ranges
from fastensemble_kernels.layout import MAX_BINS

PANEL, ROW_MULTIPLE, FEATURES_AT_ONCE = 32, 4096, 8  # as in layout.cuh and binning.cu
MAX_COLUMNS = 2**23  # see RANK_BITS in boosting/split.cu
RESIDENT_SHARE = 1 / 4  # of the free memory, which a matrix from the host may take
HOST_CHUNK_CELLS = 2**27
# A feature's edges as the levels of a search tree, from place 1 on. A warp then reads few lines of the cache.
SEARCH_ORDER = np.concatenate(
    [[0], *(np.arange(2**k - 1, MAX_BINS - 1, 2 ** (k + 1)) for k in range(7, -1, -1))]
)


@dataclass(frozen=True)
class DeviceBins:
    """The arrays of `Bins` in layout.cuh."""

    n_rows: int
    n_columns: int
    column: Any
    column_start: Any
    n_bins: Any
    by_column: Any
    by_row: Any

    @property
    def n_features(self) -> int:
        return self.by_column.shape[0]

    @property
    def stride(self) -> int:
        return self.by_column.shape[1]

    @property
    def n_panels(self) -> int:
        return self.by_row.shape[1]

    def struct(self) -> NDArray[Any]:
        sizes = {"n_features": self.n_features, "n_panels": self.n_panels, "stride": self.stride}
        return program("tables").struct("Bins", **vars(self), **sizes)


def place(table: Table, n_threads: int) -> Table:
    """With its dense matrix on the device, unless that would crowd out the fit."""
    matrix = table.matrix
    has_no_matrix = len(table.columns) == table.n_columns or table.is_sparse or table.is_streamed
    if table.resident is not None or has_no_matrix:
        return table
    if isinstance(matrix, DeviceMatrix):
        return replace(table, resident=ResidentMatrix(matrix.array))
    dtype = float_type(matrix.dtype)
    if matrix.size * dtype.itemsize > RESIDENT_SHARE * free_bytes():
        return table
    with explained_shortage("a copy of X", "Fit on fewer rows or columns"):
        is_by_column = matrix.flags.f_contiguous
        array = upload(matrix.T, n_threads, dtype).T if is_by_column else upload(matrix, n_threads, dtype)
    return replace(table, resident=ResidentMatrix(array))


def bin_tables(features: Features, tables: Sequence[Table], n_threads: int) -> DeviceBins:
    """The rows of the tables, one after another."""
    n_rows, n_columns = count_rows(tables), tables[0].n_columns
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"X has {n_columns} columns, but device='cuda' takes at most {MAX_COLUMNS}.")
    advice = "Each cell takes two bytes, also in a sparse matrix. Fit on fewer rows or columns"
    with explained_shortage(f"the bins of {n_rows} rows and {len(features)} features", advice):
        return _bin_tables(features, tables, n_rows, n_threads)


def _bin_tables(features: Features, tables: Sequence[Table], n_rows: int, n_threads: int) -> DeviceBins:
    # Kernels need one feature at least, and one that is always missing never splits.
    column, n_bins = (features.column, features.n_bins) if len(features) else (np.zeros(1), np.ones(1))
    stride, n_columns = -(-n_rows // ROW_MULTIPLE) * ROW_MULTIPLE, tables[0].n_columns
    bins = DeviceBins(
        n_rows,
        n_columns,
        column=cp.asarray(column.astype(np.int32)),
        column_start=cp.asarray(np.searchsorted(column, np.arange(n_columns + 1)).astype(np.int32)),
        n_bins=cp.asarray(n_bins.astype(np.int32)),
        by_column=cp.zeros((len(column), stride), np.uint8),
        by_row=cp.empty((stride, -(-len(column) // PANEL), PANEL), np.uint8),
    )
    first = 0
    for table in tables:
        binner = DeviceBinner(features, np.arange(len(features)), place(table, n_threads))
        binner.bin_rows(slice(0, table.n_rows), bins.by_column[:, first:], n_threads)
        first += table.n_rows
    program("tables").launch_for_each("fill_panels", stride * bins.n_panels, bins.struct())
    return bins


class DeviceBinner:
    """Bins some of a model's features in one table. The k-th of `chosen` fills row k of the output.

    `tested` is as for a `Binner`.
    """

    def __init__(
        self,
        features: Features,
        chosen: NDArray[np.intp],
        table: Table,
        tested: NDArray[np.bool_] | None = None,
    ) -> None:
        self.table, columns = table, features.column[chosen]
        is_resident = np.full(table.n_columns, table.resident is not None)
        is_resident[list(table.columns)] = False
        on_device, self.on_host = np.flatnonzero(is_resident[columns]), np.flatnonzero(~is_resident[columns])
        tested = None if tested is None else tested[self.on_host]
        self.host_binner = Binner(features, chosen[self.on_host], tested) if len(self.on_host) else None
        edges = np.full((len(on_device), MAX_BINS), np.inf)
        for padded, feature in zip(edges, chosen[on_device].tolist(), strict=True):
            own = features[feature][1]
            padded[: len(own)] = own
        self.edges = cp.asarray(edges.take(SEARCH_ORDER, axis=1))
        self.columns, self.targets = cp.asarray(columns[on_device]), cp.asarray(on_device)

    def bin_rows(self, rows: slice, out: Any, n_threads: int) -> None:
        """Write the bins of `rows` to the first columns of `out`."""
        if len(self.edges):
            self._bin_on_device(rows, out)
        if self.host_binner is not None:
            step = max(HOST_CHUNK_CELLS // len(self.on_host), 1)
            for first in range(rows.start, rows.stop, step):
                chunk = _bin_on_host(
                    self.host_binner, self.table, first, min(step, rows.stop - first), n_threads
                )
                at = first - rows.start
                out[cp.asarray(self.on_host), at : at + chunk.shape[1]] = upload(chunk, n_threads)

    def _bin_on_device(self, rows: slice, out: Any) -> None:
        resident, kernels, count = self.table.resident, program("tables"), rows.stop - rows.start
        assert isinstance(resident, ResidentMatrix)
        selection = None if self.table.selection is None else cp.asarray(self.table.selection[rows])
        job = kernels.struct(
            "Binning",
            matrix=resident.struct(selection, rows.start if selection is None else 0, count),
            n_features=len(self.edges),
            column=self.columns,
            target=self.targets,
            edges=self.edges,
            out=out,
            stride=out.strides[0],
        )
        kernels.launch("bin_numbers", -(-count // 256) * -(-len(self.edges) // FEATURES_AT_ONCE), 256, job)


def _bin_on_host(binner: Binner, table: Table, first: int, count: int, n_threads: int) -> NDArray[np.uint8]:
    out = np.empty((len(binner.chosen), count), np.uint8)
    binner.prepare(table)

    def bin_range(rows: slice) -> None:
        binner.bin_rows(table, slice(first + rows.start, first + rows.stop), out, rows.start)

    map_in_threads(bin_range, row_ranges(count, n_threads, 2**16), n_threads)
    return out
