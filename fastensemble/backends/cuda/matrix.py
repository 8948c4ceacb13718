"""A matrix of floats on the device, and the edges of its columns' bins."""

from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.cuda.memory import explained_shortage
from fastensemble.backends.cuda.programs import program
from fastensemble.data.edges import Edges
from fastensemble.data.table import Sampling, Table

SORTED_CELLS = 2**24  # at once
SORT_BYTES = 32  # of scratch for each


class ResidentMatrix:
    def __init__(self, array: Any) -> None:
        self.array = array

    def struct(self, selection: Any, first_row: int, n_rows: int) -> NDArray[Any]:
        """`Matrix` in binning.cu."""
        return program("tables").struct(
            "Matrix",
            data=self.array,
            row_bytes=self.array.strides[0],
            column_bytes=self.array.strides[1],
            is_double=self.array.dtype == np.float64,
            selection=selection,
            first_row=first_row,
            n_rows=n_rows,
        )

    def sample_edges(self, table: Table, positions: list[int], sampling: Sampling) -> dict[int, Edges | None]:
        found: dict[int, Edges | None] = {}
        with explained_shortage("a sample of X", "Fit on fewer rows or columns"):
            selection = _sampled_rows(table, sampling)
            n_sampled = table.n_rows if selection is None else len(selection)
            step = max(SORTED_CELLS // max(n_sampled, sampling.max_bins), 1)
            for first in range(0, len(positions), step):
                columns = positions[first : first + step]
                edges, surveys = _choose_edges(self._sorted_sample(selection, n_sampled, columns), sampling)
                for position, padded, survey in zip(columns, edges, surveys.tolist(), strict=True):
                    n_present, n_values, commonest, n_edges = survey
                    if table.n_rows <= sampling.n_rows or n_present - commonest >= sampling.fewest_values:
                        found[position] = padded[:n_edges] if n_values + (n_present < n_sampled) > 1 else None
        return found

    def _sorted_sample(self, selection: Any, n_rows: int, columns: list[int]) -> Any:
        kernels, listed = program("tables"), cp.asarray(np.array(columns, np.int64))
        is_double = self.array.dtype == np.float64
        sample = cp.empty((len(columns), n_rows), np.float64 if is_double else np.uint64)
        matrix = self.struct(selection, 0, n_rows)
        job = kernels.struct("Sampling", matrix=matrix, n_columns=len(columns), column=listed, out=sample)
        kernels.launch_for_each("gather_sample", sample.size, job)
        cp.empty((sample.size, SORT_BYTES), np.uint8)  # if the sort runs out of memory, it gives no size
        (sample if is_double else sample.reshape(-1)).sort()  # a radix sort, if it is of one run of integers
        return sample


def _sampled_rows(table: Table, sampling: Sampling) -> Any:
    """The stored rows of the sample, or None for all of them."""
    stored = None if table.selection is None else cp.asarray(table.selection)
    if table.n_rows <= sampling.n_rows:
        return stored
    rows, count = cp.empty(table.n_rows, np.int64), cp.zeros(1, np.int32)
    arguments = stored, table.n_rows, sampling.key, sampling.n_rows / table.n_rows, rows, count
    program("tables").launch_for_each("draw_sample", table.n_rows, *arguments)
    return rows[: count.get().item()]


def _choose_edges(sample: Any, sampling: Sampling) -> tuple[NDArray[np.float64], NDArray[Any]]:
    kernels, (n_columns, n_rows) = program("tables"), sample.shape
    starts, edges = cp.empty((n_columns, n_rows + 1), np.int32), cp.zeros((n_columns, sampling.max_bins))
    surveys = kernels.empty("Survey", n_columns)
    job = kernels.struct(
        "Cutting",
        sorted=sample,
        is_double=sample.dtype == np.float64,
        n_rows=n_rows,
        max_bins=sampling.max_bins,
        shared_bins=sampling.shared_bins,
        nearly_all=sampling.nearly_all,
        starts=starts,
        edges=edges,
        surveys=surveys,
    )
    kernels.launch("choose_edges", n_columns, 512, job)
    return edges.get(), kernels.download("Survey", surveys)
