"""Numbers to bins, and bins by column to bins by row."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.intrinsics import choose, count_ones, pointer_to, prefetch_for_later
from fastensemble_kernels.jit import Kernel, inline, inner, kernel
from fastensemble_kernels.layout import MISSING_BIN, PANEL_BYTES, PANEL_FEATURES, Bins
from fastensemble_kernels.structs import CACHE_LINE
from fastensemble_kernels.vectors import bits, load

FAN = 16  # edges compared at once
# The columns of `sources`, which has a row for each run of numbers to bin.
ADDRESS, STEP, LENGTH, TABLE, TARGET = range(5)
SOURCE_FIELDS = 5


@inline
def find_bin(table: NDArray[Any], value: float) -> int:
    """A table is FAN signposts, each the last edge of a group of FAN, and then the edges, padded with inf."""
    group = count_ones(bits(load(table, FAN) < value))
    within = count_ones(bits(load(table + FAN * (group + 1), FAN) < value))
    return choose(value == value, 1 + FAN * group + within, MISSING_BIN)


@cache
def number_binner(dtype: Any) -> Kernel:
    """The kernel for float32 or for float64 values and tables."""
    real, per_line = dtype.type, CACHE_LINE // dtype.itemsize

    @kernel
    def bin_numbers(
        sources: NDArray[np.int64], n_sources: int, tile: int, tables: int, out: NDArray[np.uint8]
    ) -> None:
        """Take `tile` values from each source in turn, so that the rows of a C-ordered matrix stay cached."""
        first, unfinished = 0, True
        while unfinished:
            unfinished = False
            for index in range(n_sources):
                source = sources + index * SOURCE_FIELDS
                address, step, stop = source[ADDRESS], source[STEP], min(first + tile, source[LENGTH])
                table, target = pointer_to(tables, real) + source[TABLE], out + source[TARGET]
                # The sources that share a cache line take turns to fetch the next tile's lines.
                for row in range(stop + index % per_line, min(stop + tile, source[LENGTH]), per_line):
                    prefetch_for_later(pointer_to(address + row * step, real))
                for row in range(first, stop):
                    target[row] = find_bin(table, pointer_to(address + row * step, real)[0])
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
