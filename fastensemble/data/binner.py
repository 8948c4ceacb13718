"""From the numbers and codes of a table to the bins of some features."""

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
        """The search tables of all the features, end to end. The kernel's module describes one."""
        tables = allocate(int(self.table_start[-1]), np.float64)
        tables[:] = np.inf
        owner = np.repeat(np.arange(len(self.chosen)), self.n_edges)  # of each edge
        index = np.arange(len(owner)) - starts_of(self.n_edges)[owner]
        edges = self.features.edges[self.features.edge_start[self.chosen][owner] + index]
        start = self.table_start[owner]
        tables[start + EDGES + index] = edges
        is_signpost = index % FAN == FAN - 1
        tables[(start + SIGNPOSTS + index // FAN)[is_signpost]] = edges[is_signpost]
        # The header's shortlist, for the features of which few edges are tested.
        listed = np.arange(len(owner))
        if self.tested is not None:
            listed = listed[self.tested[owner, index + 1]]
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
        """Each feature's bin for the value 0."""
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
            codes = table.column(self.column[row], rows)
            level_bins.take(codes, out=out[row, first : first + count], mode="clip")
        in_matrix = self.numeric
        if table.columns:
            for rounded in table.rounded:
                rounded.require_between(self._thresholds_of(rounded.position))
            is_loose = np.array([at in table.columns for at in self.column[self.numeric].tolist()], bool)
            in_matrix = self.numeric[~is_loose]
            for row in self.numeric[is_loose].tolist():
                self._bin_vector(_as_floats(table.column(self.column[row], rows)), row, out, first)
        if len(in_matrix) == 0:
            return
        if table.is_streamed:
            stored = table.stored_rows(rows)
            kept = table.matrix.bins_of(self.features, self.chosen[in_matrix])
            for row, bins in zip(in_matrix.tolist(), kept, strict=True):
                out[row, first : first + count] = bins[stored]
        elif table.is_sparse:
            entries = self.bin_entries(table.sparse_columns(self.column[in_matrix], rows), in_matrix)
            out[in_matrix, first : first + count] = self.zero_bins[in_matrix, None]
            out[np.repeat(in_matrix, np.diff(entries.indptr)), first + entries.indices] = entries.data
        else:
            is_view = table.selection is None and table.matrix.dtype.kind == "f"
            step = count if is_view else max(CONVERTED_CELLS // table.n_columns, 1)
            for start in range(rows.start, rows.stop, step):
                block = table.matrix_rows(slice(start, min(start + step, rows.stop)))
                self._bin_block(_as_floats(block), in_matrix, out, first + start - rows.start)

    def bin_entries(self, block: sparse.csc_array, which: NDArray[np.intp]) -> sparse.csc_array:
        """The bins of the stored entries of `block`, whose columns are the output rows `which`."""
        data, starts = block.data, block.indptr[:-1].astype(np.int64)
        bins, addresses = np.empty(len(data), np.uint8), data.ctypes.data + starts * data.itemsize
        sources = self._sources(which, addresses, data.itemsize, np.diff(block.indptr), starts)
        self._run(sources, data.dtype, block.shape[0], bins)
        return sparse.csc_array((bins, block.indices, block.indptr), shape=block.shape)

    def _thresholds_of(self, position: int) -> NDArray[np.float64]:
        """The edges of a column that make a difference."""
        runs = [np.empty(0)]
        for row in np.flatnonzero(self.column == position).tolist():
            edges = self.features[self.chosen[row]][1]
            runs.append(edges if self.tested is None else edges[self.tested[row, 1 : len(edges) + 1]])
        return np.concatenate(runs)

    def _bin_vector(self, values: NDArray[Any], row: int, out: NDArray[np.uint8], first: int) -> None:
        target = row * out.shape[1] + first
        source = values.ctypes.data, values.strides[0], len(values), self.table_start[row], target
        self._run(np.array([source], np.int64), values.dtype, len(values), out)

    def _bin_block(
        self, block: NDArray[Any], which: NDArray[np.intp], out: NDArray[np.uint8], first: int
    ) -> None:
        row_step, column_step = block.strides
        addresses = block.ctypes.data + self.column[which] * column_step
        sources = self._sources(which, addresses, row_step, len(block), which * out.shape[1] + first)
        self._run(sources, block.dtype, TILE_ROWS if abs(row_step) > block.itemsize else len(block), out)

    def _sources(
        self, which: NDArray[np.intp], address: Any, step: int, length: Any, target: Any
    ) -> NDArray[np.int64]:
        """For the kernel: where each output row's numbers lie, and where in the output its bins start."""
        sources = np.empty((len(which), SOURCE_FIELDS), np.int64)
        for field, values in enumerate((address, step, length, self.table_start[which], target)):
            sources[:, field] = values
        return sources

    def _run(
        self, sources: NDArray[np.int64], dtype: np.dtype[Any], tile: int, out: NDArray[np.uint8]
    ) -> None:
        number_binner(dtype)(sources, len(sources), tile, self.search_tables(dtype).ctypes.data, out)
