"""Applying features to a table."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.device import float_type
from fastensemble.data.features import Features, starts_of
from fastensemble.data.table import Table
from fastensemble_kernels.cpu.binning import EDGES, FAN, SHORT_BINS, SIGNPOSTS, SOURCE_FIELDS, number_binner
from fastensemble_kernels.layout import MISSING_BIN
from fastensemble_kernels.structs import allocate

TILE_ROWS = 128
CONVERTED_CELLS = 2**19  # the most that is held as floats at once when the table is not


def _as_floats(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(float_type(values.dtype), copy=False)


class Binner:
    """Bins some of a model's features. The k-th of `chosen` fills row k of the output.

    `tested` (chosen, 256) marks the only thresholds that the bins will be compared with. Between two of
    those, a value may then get any bin.
    """

    def __init__(
        self, features: Features, chosen: NDArray[np.intp], tested: NDArray[np.bool_] | None = None
    ) -> None:
        self.features, self.chosen, self.tested = features, chosen, tested
        self.column = features.column[chosen]
        is_categorical = features.is_categorical[chosen]
        self.numeric = np.flatnonzero(~is_categorical)
        self.level_tables = {
            int(row): np.append(features[chosen[row]][2], np.uint8(MISSING_BIN))
            for row in np.flatnonzero(is_categorical)
        }
        self.n_edges = np.diff(features.edge_start)[chosen]
        self.table_start = starts_of(EDGES + FAN * (self.n_edges // FAN + 1))
        self._kept_tables: dict[Any, NDArray[Any]] = {}

    def search_tables(self, dtype: Any) -> NDArray[Any]:
        """Kernels hold its address, so threads that race to build it must all keep the same one."""
        tables = self._tables32 if dtype == np.float32 else self._tables64
        return self._kept_tables.setdefault(tables.dtype, tables)

    @cached_property
    def _tables64(self) -> NDArray[np.float64]:
        tables = allocate(int(self.table_start[-1]), np.float64)
        tables[:] = np.inf
        owner = np.repeat(np.arange(len(self.chosen)), self.n_edges)
        index = np.arange(len(owner)) - starts_of(self.n_edges)[owner]
        edges = self.features.edges[self.features.edge_start[self.chosen][owner] + index]
        start = self.table_start[owner]
        tables[start + EDGES + index] = edges
        is_signpost = index % FAN == FAN - 1
        tables[(start + SIGNPOSTS + index // FAN)[is_signpost]] = edges[is_signpost]
        listed = (
            np.arange(len(owner)) if self.tested is None else np.flatnonzero(self.tested[owner, index + 1])
        )
        lengths = np.bincount(owner[listed], minlength=len(self.chosen))
        place = np.arange(len(listed)) - starts_of(lengths)[owner[listed]]
        listed, place = listed[place < FAN], place[place < FAN]
        tables[start[listed] + place] = edges[listed]
        tables[start[listed] + SHORT_BINS + place] = index[listed] + 2
        tables[self.table_start[:-1][lengths > FAN]] = np.nan
        return tables

    @cached_property
    def _tables32(self) -> NDArray[np.float32]:
        """Rounded down, so that a float32 lies above an edge exactly when it lies above the float64 edge."""
        tables = allocate(len(self._tables64), np.float32)
        with np.errstate(over="ignore"):
            tables[:] = self._tables64
            return np.nextafter(tables, np.float32(-np.inf), out=tables, where=tables > self._tables64)

    @cached_property
    def zero_bins(self) -> NDArray[np.uint8]:
        negative = starts_of(self.features.edges < 0)[self.features.edge_start]
        return (1 + np.diff(negative)[self.chosen]).astype(np.uint8)

    def prepare(self, table: Table) -> None:
        """Make any pass over a source now, on the caller's thread, which Ctrl-C can reach."""
        if table.is_streamed:
            table.matrix.bins_of(self.features, self.chosen[self.numeric])

    def bin_rows(self, table: Table, rows: slice, out: NDArray[np.uint8], first: int = 0) -> None:
        """Write the bins of `rows` to `out[:, first:]`."""
        count = rows.stop - rows.start
        for row, level_bins in self.level_tables.items():
            level_bins.take(
                table.column(self.column[row], rows), out=out[row, first : first + count], mode="clip"
            )
        in_matrix = self.numeric
        if table.columns:
            is_loose = np.array(
                [column in table.columns for column in self.column[self.numeric].tolist()], bool
            )
            in_matrix = self.numeric[~is_loose]
            for row in self.numeric[is_loose].tolist():
                values = _as_floats(table.column(self.column[row], rows))
                source = (
                    values.ctypes.data,
                    values.strides[0],
                    count,
                    self.table_start[row],
                    row * out.shape[1] + first,
                )
                self._run(np.array([source], np.int64), values.dtype, count, out)
        if len(in_matrix) == 0:
            return
        if table.is_streamed:
            stored, runs = (
                table.stored_rows(rows),
                table.matrix.bins_of(self.features, self.chosen[in_matrix]),
            )
            for row, bins in zip(in_matrix.tolist(), runs, strict=True):
                out[row, first : first + count] = bins[stored]
            return
        if table.is_sparse:
            entries = self.bin_entries(table.sparse_columns(self.column[in_matrix], rows), in_matrix)
            out[in_matrix, first : first + count] = self.zero_bins[in_matrix, None]
            out[np.repeat(in_matrix, np.diff(entries.indptr)), first + entries.indices] = entries.data
            return
        is_view = table.selection is None and table.matrix.dtype.kind == "f"
        step = count if is_view else max(CONVERTED_CELLS // table.n_columns, 1)
        for at in range(0, count, step):
            block = _as_floats(
                table.matrix_rows(slice(rows.start + at, min(rows.start + at + step, rows.stop)))
            )
            addresses = block.ctypes.data + self.column[in_matrix] * block.strides[1]
            targets = in_matrix * out.shape[1] + (first + at)
            sources = self._sources(in_matrix, addresses, block.strides[0], len(block), targets)
            self._run(
                sources, block.dtype, TILE_ROWS if abs(block.strides[0]) > block.itemsize else count, out
            )

    def bin_entries(self, block: sparse.csc_array, which: NDArray[np.intp]) -> sparse.csc_array:
        """The bins of the stored entries of `block`, whose columns are the output rows `which`."""
        data, starts = block.data, block.indptr[:-1].astype(np.int64)
        bins = np.empty(len(data), np.uint8)
        sources = self._sources(
            which, data.ctypes.data + starts * data.itemsize, data.itemsize, np.diff(block.indptr), starts
        )
        self._run(sources, data.dtype, block.shape[0], bins)
        return sparse.csc_array((bins, block.indices, block.indptr), shape=block.shape)

    def _sources(
        self, which: NDArray[np.intp], address: Any, step: int, length: Any, target: Any
    ) -> NDArray[np.int64]:
        sources = np.empty((len(which), SOURCE_FIELDS), np.int64)
        for field, values in enumerate((address, step, length, self.table_start[which], target)):
            sources[:, field] = values
        return sources

    def _run(
        self, sources: NDArray[np.int64], dtype: np.dtype[Any], tile: int, out: NDArray[np.uint8]
    ) -> None:
        number_binner(dtype)(sources, len(sources), tile, self.search_tables(dtype).ctypes.data, out)
