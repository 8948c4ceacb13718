"""The columns of batches: cut, compared between passes, and joined whatever their types."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import NUMBERS, TEXT, Column
from fastensemble.data.encoding import as_numbers
from fastensemble.data.numpy_columns import exact_numbers


def plain(column: Column) -> Column:
    """A value for each row, in place of a dictionary."""
    if column.indices is None:
        return column
    return Column(
        column.kind,
        column.by_row(column.values, 0),
        column.by_row(column.missing_values(), True),
        None if column.fraction is None else column.by_row(column.fraction, 0),
    )


def rows_of(column: Column, rows: NDArray[Any]) -> Column:
    """Of a plain column."""
    missing, fraction = (None if each is None else each[rows] for each in (column.missing, column.fraction))
    return Column(column.kind, column.values[rows], missing, fraction)


def joined(parts: list[Column]) -> Column:
    """Plain columns, end to end. Those that hold no value have no say in the type."""
    typed = [part for part in parts if not part.is_empty()] or [all_missing(0)]
    dtype = common_dtype([part.values for part in typed])
    values = [np.zeros(part.n_rows, dtype) if part.is_empty() else part.values for part in parts]
    fraction = None
    if any(part.fraction is not None for part in typed):
        fractions = [np.zeros(part.n_rows) if part.fraction is None else part.fraction for part in parts]
        fraction = np.concatenate(fractions)
    missing = np.concatenate([part.missing_values() for part in parts])
    return Column(typed[0].kind, np.concatenate(values, dtype=dtype, casting="unsafe"), missing, fraction)


def common_dtype(arrays: list[NDArray[Any]]) -> np.dtype[Any]:
    """NumPy would round a mixture of int64 and uint64 to floats, even where one of the two holds them all."""
    dtype = np.result_type(*{array.dtype for array in arrays})
    if dtype.kind == "f" and all(array.dtype.kind in "biu" for array in arrays):
        ends = [int(end) for array in arrays for end in (array.min(initial=0), array.max(initial=0))]
        return exact_numbers(ends).dtype
    return dtype


def all_missing(n_rows: int) -> Column:
    return Column(NUMBERS, np.full(n_rows, np.nan))


def checksum_of(column: Column) -> int:
    """Of the values by row: the order of a dictionary may differ from one reading to the next."""
    if column.kind == TEXT:
        texts = column.values.tolist()
        by_value = np.array([zlib.crc32(str(text).encode("utf-8", "replace")) for text in texts], np.uint32)
        numbers = column.by_row(by_value, 0)
    else:
        numbers = as_numbers(column)
    return zlib.crc32(np.ascontiguousarray(numbers).data)
