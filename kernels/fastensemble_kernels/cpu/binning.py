"""Numbers to bins, and bins by column to bins by row."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.intrinsics import choose, count_ones, on_stack, pointer_to, prefetch_for_later
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.layout import MISSING_BIN, PANEL_BYTES, PANEL_FEATURES, Bins
from fastensemble_kernels.structs import CACHE_LINE
from fastensemble_kernels.vectors import bits, convert, copy_one, full, load, store, where

FAN = 16  # edges compared at once
RUN = 128  # values binned together
# The columns of `sources`, which has a row for each run of numbers to bin.
ADDRESS, STEP, LENGTH, TABLE, TARGET = range(5)
SOURCE_FIELDS = 5
# A search table is a header, FAN signposts (each the last edge of a group of FAN), and the edges, all padded
# with inf. The header is a shortlist: up to FAN edges that are the only ones that matter, and the bins
# above them. It starts with NaN if more edges matter.
SHORT_BINS, SIGNPOSTS, EDGES = FAN, 2 * FAN, 3 * FAN


@inline
def _edges_below(edges: NDArray[Any], value: float) -> int:
    return count_ones(bits(load(edges, FAN) < value))


@inline
def find_bin(table: NDArray[Any], value: float) -> int:
    skipped = FAN * _edges_below(table + SIGNPOSTS, value)
    return choose(value == value, 1 + skipped + _edges_below(table + EDGES + skipped, value), MISSING_BIN)


@inline
def _find_shortlisted_bins(
    table: NDArray[Any], values: NDArray[Any], count: int, out: NDArray[np.uint8]
) -> None:
    n_edges = _edges_below(table, np.inf)
    for first in range(0, count, FAN):
        group = load(values + first, FAN)
        bins = where(group == group, full(FAN, 1, np.int32), MISSING_BIN)
        for edge in range(n_edges):
            bins = where(group > table[edge], table[SHORT_BINS + edge], bins)
        store(out + first, convert(bins, np.uint8))


@inline
def _find_bins(table: NDArray[Any], values: NDArray[Any], count: int, out: NDArray[np.uint8]) -> None:
    """`find_bin` a stage at a time, which keeps more values in flight. Works on whole groups of FAN."""
    skipped, within = on_stack(RUN, np.uint8), on_stack(RUN, np.uint8)
    n_signposts = _edges_below(table + SIGNPOSTS, np.inf)
    for first in range(0, count, FAN):
        group, groups = load(values + first, FAN), full(FAN, 0, np.int32)
        for signpost in range(n_signposts):
            groups = where(group > table[SIGNPOSTS + signpost], groups + FAN, groups)
        store(skipped + first, convert(groups, np.uint8))
    for at in range(count):
        within[at] = _edges_below(table + EDGES + skipped[at], values[at])
    for first in range(0, count, FAN):
        group = load(values + first, FAN)
        store(
            out + first,
            where(group == group, load(skipped + first, FAN) + load(within + first, FAN) + 1, MISSING_BIN),
        )


@variants((np.dtype(np.float32),), (np.dtype(np.float64),))
def number_binner(dtype: Any) -> Kernel:
    """The kernel for float32 or for float64 values and tables."""
    real, per_line = dtype.type, CACHE_LINE // dtype.itemsize

    @kernel
    def bin_numbers(
        sources: NDArray[np.int64], n_sources: int, tile: int, tables: int, out: NDArray[np.uint8]
    ) -> None:
        """Take `tile` values from each source in turn, so that the rows of a C-ordered matrix stay cached."""
        first, unfinished, values = 0, True, on_stack(RUN, real)
        while unfinished:
            unfinished = False
            for index in range(n_sources):
                source = sources + index * SOURCE_FIELDS
                address, step, stop = source[ADDRESS], source[STEP], min(first + tile, source[LENGTH])
                table, target = pointer_to(tables, real) + source[TABLE], out + source[TARGET]
                # The sources that share a cache line take turns to fetch the next tile's lines.
                for row in range(stop + index % per_line, min(stop + tile, source[LENGTH]), per_line):
                    prefetch_for_later(pointer_to(address + row * step, real))
                for start in range(first, stop, RUN):
                    count = min(RUN, stop - start)
                    whole = count - count % FAN
                    for at in range(count):
                        copy_one(values + at, pointer_to(address + (start + at) * step, real))
                    if math.isnan(table[0]):
                        _find_bins(table, values, whole, target + start)
                    else:
                        _find_shortlisted_bins(table, values, whole, target + start)
                    for at in range(whole, count):
                        target[start + at] = find_bin(table, values[at])
                unfinished |= stop < source[LENGTH]
            first += tile

    return bin_numbers


@kernel
def fill_panels(bins: Bins, start: int, stop: int) -> None:
    """Copy rows [start, stop) from `by_column` to `by_row`."""
    stride, n_dense = bins.stride, bins.n_dense
    for first in range(start, stop, 256):
        for slot in range(n_dense):
            column = bins.by_column + slot * stride
            panel = bins.by_row + (slot // PANEL_FEATURES * stride * PANEL_BYTES + slot % PANEL_FEATURES)
            for row in range(first, min(first + 256, stop)):
                panel[row * PANEL_BYTES] = column[row]


@inner
def first_entry_from(entry_row: NDArray[np.int32], start: int, stop: int, row: int) -> int:
    """The first of the sparse entries [start, stop) whose row is at least `row`."""
    while start < stop:
        middle = (start + stop) >> 1
        before = entry_row[middle] < row
        start, stop = choose(before, middle + 1, start), choose(before, stop, middle)
    return start
