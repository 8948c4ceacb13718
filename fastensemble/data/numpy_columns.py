"""Read one NumPy array, of any dtype, as a column. `subject` names it in errors."""

import datetime as dt
import numbers
import operator
from decimal import Decimal
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import (
    DATETIMES,
    DURATIONS,
    NOTHING,
    NUMBERS,
    SHORT_COLUMN,
    TEXT,
    TIMES_OF_DAY,
    ZONED_DATETIMES,
    Column,
    ExactNumbers,
    exceeds_float_precision,
    factorize_by_sorting,
    with_gaps,
    with_indices,
)

_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12, "fs": 10**15, "as": 10**18}
_SECONDS_PER_DAY = 86_400
_EPOCH_DAY = dt.date(1970, 1, 1).toordinal()
# Recognised by name, so that pandas need not be imported.
_MISSING_TYPE_NAMES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})
# Durations come before numbers because NumPy's are a kind of integer.
_KIND_BY_TYPES: tuple[tuple[Any, str], ...] = (
    (str, TEXT),
    ((dt.timedelta, np.timedelta64), DURATIONS),
    ((numbers.Real, np.bool_, Decimal), NUMBERS),
    ((dt.date, np.datetime64), DATETIMES),
    (dt.time, TIMES_OF_DAY),
)


def read_array(values: NDArray[Any], subject: str) -> Column:
    if isinstance(values, np.ma.MaskedArray):
        return _read_masked(values, subject)
    match values.dtype.kind:
        case "b" | "i" | "u" | "f":
            return Column(NUMBERS, values)
        case "M":
            return read_times(values, DATETIMES)
        case "m":
            return read_times(values, DURATIONS)
        case "U" if len(values) > SHORT_COLUMN:
            distinct, indices = factorize_by_sorting(values)
            return with_indices(Column(TEXT, distinct.astype(object)), indices)
        case "U":
            return Column(TEXT, values.astype(object))
        case "S":
            return Column(TEXT, np.char.decode(values, "utf-8", "backslashreplace").astype(object))
        case "c":
            raise ValueError(
                f"Complex data not supported: {subject} has dtype {values.dtype}. "
                "Pass the real and imaginary parts separately."
            )
    return read_objects(values.astype(object, copy=False), subject)


def read_times(times: NDArray[Any], kind: str) -> Column:
    """Split datetime64 or timedelta64 values into whole seconds and a fraction, the same for any unit."""
    unit = np.datetime_data(times.dtype)[0]
    if unit not in _TICKS_PER_SECOND:
        return Column(kind, times.astype(f"{times.dtype.kind}8[s]").view(np.int64), np.isnat(times))
    ticks = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    per_second = _TICKS_PER_SECOND[unit]
    seconds = ticks // per_second
    return Column(kind, seconds, np.isnat(times), (ticks - seconds * per_second) / per_second)


def read_list(values: list[Any], subject: str) -> Column:
    return read_objects(np.fromiter(values, dtype=object, count=len(values)), subject)


def read_objects(values: NDArray[Any], subject: str) -> Column:
    """Infer what an object array holds from the types of all its values."""
    types = set(map(type, values))
    if types == {str}:
        return Column(TEXT, values)
    kinds = {type_: _kind_of(type_, values, subject) for type_ in types}
    if str in types:
        # The usual case of strings with gaps, without a Python step for each row.
        is_other = ~np.fromiter(map(operator.is_, map(type, values), repeat(str)), bool, len(values))
        if all(map(is_missing, values[is_other])):
            return Column(TEXT, values, is_other)
    if all(issubclass(type_, float | int) for type_ in types):
        return (
            Column(NUMBERS, values.astype(np.float64)) if types == {float} else _read_numbers(values, subject)
        )
    missing = np.fromiter(map(is_missing, values), bool, len(values))
    present = values[~missing]
    if len(present) == 0:
        return Column(NUMBERS, np.full(len(values), np.nan))
    kind = _only_kind(present, [kinds[type(value)] for value in present], subject)
    if kind == TEXT:
        # Subclasses, such as NumPy's strings and enum members, become plain strings.
        column = Column(TEXT, np.array(list(map(str.__str__, present)), dtype=object))
    elif kind == NUMBERS:
        column = _read_numbers(present, subject)
    else:
        column = _read_time_objects(present, kind, subject)
    return with_gaps(column, missing)


def exact_numbers(values: list[Any]) -> NDArray[Any]:
    """Finite numbers as 64-bit integers if that loses nothing, and otherwise as float64."""
    floats = np.array(values, dtype=np.float64)
    if np.isfinite(floats).all() and (integers := list(map(int, values))) == values:
        for dtype in (np.int64, np.uint64):
            limits = np.iinfo(dtype)
            if limits.min <= min(integers, default=0) and max(integers, default=0) <= limits.max:
                return np.array(integers, dtype=dtype)
    return floats


def _kind_of(type_: type, values: NDArray[Any], subject: str) -> str:
    if type_.__name__ in _MISSING_TYPE_NAMES:
        return NOTHING
    for types, kind in _KIND_BY_TYPES:
        if issubclass(type_, types):
            return kind
    row = list(map(type, values)).index(type_)
    found = f"{subject} holds a value of type {type_.__name__} in row {row}: {values[row]!r:.60}"
    if issubclass(type_, numbers.Complex):
        raise ValueError(f"Complex data not supported: {found}. Pass real numbers.")
    raise TypeError(
        f"{found}. Each value in this argument must be a string, a number, a time or missing. "
        "Convert the values or leave them out."
    )


def is_missing(value: Any) -> bool:
    return type(value).__name__ in _MISSING_TYPE_NAMES or value != value


def _only_kind(values: NDArray[Any], kinds: list[str], subject: str) -> str:
    distinct = list(dict.fromkeys(kinds))
    if len(distinct) > 1:
        first, second = (f"{kind} (such as {values[kinds.index(kind)]!r:.60})" for kind in distinct[:2])
        raise ValueError(f"{subject} mixes {first} with {second}. Convert its values to one type.")
    return distinct[0]


def _read_numbers(values: NDArray[Any], subject: str) -> Column:
    inferred = np.array(values.tolist())
    if inferred.dtype.kind in "biu":
        return Column(NUMBERS, inferred)
    floats = inferred.astype(np.float64, copy=False)
    if not exceeds_float_precision(floats) or all(isinstance(value, float) for value in values):
        return Column(NUMBERS, floats, inferred=True)
    missing = np.isnan(floats)
    given = values[~missing]
    column = Column(NUMBERS, exact_numbers(given.tolist()))
    if column.values.dtype.kind == "f":
        column = column._replace(exact=ExactNumbers(given, subject))
    return with_gaps(column, missing)


def _read_time_objects(values: NDArray[Any], kind: str, subject: str) -> Column:
    if kind == DATETIMES:
        kinds = [ZONED_DATETIMES if getattr(value, "tzinfo", None) else DATETIMES for value in values]
        kind = _only_kind(values, kinds, subject)
    seconds, fractions = zip(*map(_split_time, values), strict=True)
    return Column(kind, np.array(seconds, dtype=np.int64), None, np.array(fractions))


def _split_time(value: Any) -> tuple[int, float]:
    if isinstance(value, np.generic):
        column = read_times(np.array([value]), DATETIMES)
        return column.values[0], 0.0 if column.fraction is None else column.fraction[0]
    if isinstance(value, dt.timedelta):
        seconds = value.days * _SECONDS_PER_DAY + value.seconds
        return seconds, (value.microseconds * 1000 + getattr(value, "nanoseconds", 0)) / 10**9
    seconds = (value.toordinal() - _EPOCH_DAY) * _SECONDS_PER_DAY if isinstance(value, dt.date) else 0
    if not isinstance(value, dt.datetime | dt.time):
        return seconds, 0.0
    seconds += value.hour * 3600 + value.minute * 60 + value.second
    if offset := value.utcoffset():
        seconds -= int(offset.total_seconds())
    return seconds, (value.microsecond * 1000 + getattr(value, "nanosecond", 0)) / 10**9


def _read_masked(values: Any, subject: str) -> Column:
    missing = np.ma.getmaskarray(values)
    return with_gaps(read_array(np.asarray(values)[~missing], subject), missing)
