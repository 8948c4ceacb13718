"""Where one bin ends and the next begins."""

import math
import sys

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.structs import Struct

LARGEST = sys.float_info.max
CONSTANT, TOO_FEW_VALUES = -1, -2  # in place of a column's number of edges


class SortedColumns(Struct):
    n_columns: int
    n_rows: int  # the rows that a column does not store are zeros, unless it is a tally
    start: NDArray[np.int64]  # by column, and one more
    stored: NDArray[np.float64]  # ascending within a column, with NaN last
    is_tally: int  # then the rows that it does not store are missing
    repeats: NDArray[np.int64]  # of a tally: the rows that hold each stored value
    max_bins: int
    shared_bins: int  # in place of max_bins, for a column with more than `nearly_all` zeros
    nearly_all: float
    min_values: int  # besides the commonest one
    values: NDArray[np.float64]  # room for the longest column and a zero
    counts: NDArray[np.int64]
    n_edges: NDArray[np.int64]  # the result, by column
    edges: NDArray[np.float64]  # those of all the columns, end to end


@inline
def _between(low: float, high: float) -> float:
    """An edge with low <= edge < high. An infinite neighbour keeps its bin to itself."""
    middle = low if math.isinf(low) else min(low / 2 + high / 2, LARGEST)
    return middle if low <= middle < high else low


@inner
def _place_edges(
    values: NDArray[np.float64],
    counts: NDArray[np.int64],
    n_values: int,
    max_bins: int,
    edges: NDArray[np.float64],
) -> int:
    """Bins of about equal counts over distinct, ascending values. Returns the number of edges.

    A value that would fill a bin gets one to itself, and the other values share the other bins.
    """
    n_rows = 0
    for at in range(n_values):
        n_rows += counts[at]
    light_rows, light_bins = n_rows, max_bins
    for at in range(n_values):
        if counts[at] * max_bins >= n_rows:
            light_rows, light_bins = light_rows - counts[at], light_bins - 1
    n_edges = filled = 0
    for at in range(n_values - 1):
        is_heavy = counts[at] * max_bins >= n_rows
        filled += 0 if is_heavy else counts[at]
        is_full = (2 * filled + counts[at + 1]) * light_bins > 2 * light_rows
        has_room_for_all = n_values - at <= max_bins - n_edges
        # A few stray values before a heavy one must not use up the bins of the values that follow.
        ends_run = counts[at + 1] * max_bins >= n_rows and (light_bins > 1 or filled == light_rows)
        if n_edges < max_bins - 1 and (is_heavy or is_full or has_room_for_all or ends_run):
            edges[n_edges] = _between(values[at], values[at + 1])
            n_edges = n_edges + 1
            light_rows = light_rows - filled
            light_bins = light_bins - (not is_heavy)
            filled = 0
    return n_edges


@kernel
def choose_edges(
    values: NDArray[np.float64],
    counts: NDArray[np.int64],
    n_values: int,
    max_bins: int,
    edges: NDArray[np.float64],
) -> int:
    return _place_edges(values, counts, n_values, max_bins, edges)


@inline
def _count_values(job: SortedColumns, column: int) -> int:
    """Fill `values` and `counts` with a column's distinct numbers. Returns how many there are."""
    at = job.start[column]
    stop = job.start[column + 1]
    stored = job.stored
    values = job.values
    counts = job.counts
    n_zeros, n_values = 0 if job.is_tally else job.n_rows - (stop - at), 0
    while at < stop and math.isnan(stored[stop - 1]):
        stop -= 1
    while at < stop or n_zeros:
        if n_zeros and (at == stop or stored[at] >= 0):
            value, count, n_zeros = 0.0, n_zeros, 0
        else:
            value, count, at = stored[at], job.repeats[at] if job.is_tally else 1, at + 1
        if n_values and value == values[n_values - 1]:
            counts[n_values - 1] += count
        else:
            values[n_values], counts[n_values] = value, count
            n_values += 1
    return n_values


@kernel
def choose_column_edges(job: SortedColumns) -> None:
    edges = job.edges
    for column in range(job.n_columns):
        n_values, n_present, commonest, n_zeros = _count_values(job, column), 0, 0, 0
        for at in range(n_values):
            n_present, commonest = n_present + job.counts[at], max(commonest, job.counts[at])
            n_zeros += job.counts[at] * (job.values[at] == 0)
        if n_present - commonest < job.min_values:
            job.n_edges[column] = TOO_FEW_VALUES
        elif n_values == 0 or (n_values == 1 and n_present == job.n_rows):
            job.n_edges[column] = CONSTANT
        else:
            max_bins = job.shared_bins if n_zeros > job.nearly_all * n_present else job.max_bins
            job.n_edges[column] = _place_edges(job.values, job.counts, n_values, max_bins, edges)
            edges = edges + job.n_edges[column]
