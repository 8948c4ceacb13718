"""A table's columns as the user knows them: by label, and with values in place of codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import DATETIMES, TIME_KINDS, ZONED_DATETIMES
from fastensemble.data.encoding import Encoding
from fastensemble.data.numpy_columns import is_missing
from fastensemble.data.schema import Schema
from fastensemble.parameters import is_integer, listed
from fastensemble.tree.names import plain


def position_of(schema: Schema, column: Any) -> int:
    """A label wins over a position."""
    if column in (schema.labels or ()):
        return (schema.labels or ()).index(column)
    if is_integer(column) and 0 <= column < schema.n_columns:
        return int(column)
    names = f"one of {listed(schema.labels, like=column)}, or " if schema.labels else ""
    raise ValueError(f"The model has no column {column!r}. Give {names}a position below {schema.n_columns}.")


def decoded(encoding: Encoding, values: NDArray[Any]) -> NDArray[Any]:
    """Levels are objects, with None for missing. Times are in microseconds, and in UTC if they had a zone."""
    if encoding.levels is not None:
        if encoding.kind not in TIME_KINDS:
            return np.array([None, *np.array(encoding.levels, object)], object)[values.astype(np.intp)]
        values = np.append(np.nan, encoding.levels)[values.astype(np.intp)]
    if encoding.kind in TIME_KINDS:
        unit = "M8[s]" if encoding.kind in (DATETIMES, ZONED_DATETIMES) else "m8[s]"
        return np.array(encoding.origin, unit) + np.rint(values * 1e6).astype("m8[us]")
    if encoding.origin:
        exact = [encoding.origin + int(value) if np.isfinite(value) else value for value in values]
        return np.array(exact, object)
    return values


def in_words(value: Any) -> str:
    if is_missing(value):
        return "(missing)"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto")).replace("T", " ")
    if isinstance(value, np.timedelta64):
        return f"{value / np.timedelta64(1, 's'):.6g} s"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
    return plain(value) or '""'
