"""Read one pandas, polars or PyArrow series as a column. `subject` names it in errors.

Narwhals has no way to factorise, and wrapping a pandas series costs more than reading a short one,
so those two jobs use the libraries directly. A library is only touched when the data comes from it.
"""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow
from numpy.typing import NDArray

from fastensemble.data.column import (
    DATETIMES,
    DURATIONS,
    NUMBERS,
    SHORT_COLUMN,
    TEXT,
    TIMES_OF_DAY,
    ZONED_DATETIMES,
    Column,
    dictionary_column,
    exceeds_float_precision,
    with_indices,
)
from fastensemble.data.numpy_columns import read_array, read_list, read_times


def read_pandas(array: Any, subject: str) -> Column:
    """Read the array behind a pandas series or index."""
    pd = get_pandas()
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return _read_pandas_numpy(np.asarray(array), subject)
    if isinstance(dtype, pd.CategoricalDtype):
        categories = dtype.categories.array
        return dictionary_column(
            array.codes, len(categories), lambda slots: _read_pandas_categories(categories, slots, subject)
        )
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return read_arrow(array.__arrow_array__(), subject)
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.BooleanArray | pd.arrays.FloatingArray):
        return Column(NUMBERS, array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)), array.isna())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return read_times(np.asarray(array.tz_convert(None)), ZONED_DATETIMES)
    if isinstance(dtype, pd.PeriodDtype):
        return read_times(np.asarray(array.to_timestamp()), DATETIMES)
    return _read_pandas_numpy(np.asarray(array), subject)


def _read_pandas_numpy(values: Any, subject: str) -> Column:
    pd = get_pandas()
    if values.dtype == object and len(values) > SHORT_COLUMN and pd.api.types.infer_dtype(values) == "string":
        indices, distinct = pd.factorize(values)
        return with_indices(read_array(distinct, subject), indices)
    return read_array(values, subject)


def _read_pandas_categories(categories: Any, slots: Any, subject: str) -> Column:
    pd = get_pandas()
    if isinstance(categories, pd.arrays.ArrowExtensionArray):
        return _read_arrow_slots(categories.__arrow_array__(), slots, subject)
    used = categories.take(slots)
    if isinstance(used, pd.arrays.IntervalArray):
        return read_list(list(map(str, used)), subject)
    if used.dtype.kind == "O" and not isinstance(used, pd.arrays.PeriodArray):
        return read_array(np.asarray(used), subject)
    return read_pandas(used, subject)


def read_arrow(array: Any, subject: str) -> Column:
    """Read a PyArrow array, chunked or not."""
    pa = get_pyarrow()
    if isinstance(array, pa.Array):
        array = pa.chunked_array([array])
    if _is_arrow_text(array.type) and len(array) > SHORT_COLUMN:
        indices, dictionary = _split_arrow_dictionary(array.dictionary_encode())
        return with_indices(_read_arrow_values(dictionary, subject), indices)
    if not pa.types.is_dictionary(array.type):
        return _read_arrow_values(array, subject)
    indices, dictionary = _split_arrow_dictionary(array)
    return dictionary_column(
        indices, len(dictionary), lambda slots: _read_arrow_slots(dictionary, slots, subject)
    )


def _split_arrow_dictionary(array: Any) -> tuple[Any, Any]:
    pa = get_pyarrow()
    # The chunks' dictionaries together may outgrow a narrow index type, and an unsigned one has no -1.
    array = array.cast(pa.dictionary(pa.int32(), array.type.value_type))
    if array.num_chunks > 1 and any(chunk.dictionary.null_count for chunk in array.chunks):
        # PyArrow cannot join such dictionaries. Encoding them moves the nulls to the indices.
        array = pa.chunked_array(
            [each.dictionary.dictionary_encode().take(each.indices) for each in array.chunks]
        )
    array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    indices = array.indices.fill_null(-1) if array.indices.null_count else array.indices
    return indices.to_numpy(), pa.chunked_array([array.dictionary])


def _is_arrow_text(dtype: Any) -> bool:
    return str(dtype) in ("string", "large_string", "string_view")


def _read_arrow_slots(dictionary: Any, slots: Any, subject: str) -> Column:
    if _is_arrow_text(dictionary.type):
        if len(slots) <= SHORT_COLUMN:
            return read_list([dictionary[slot].as_py() for slot in slots.tolist()], subject)
        dictionary = dictionary.cast("large_string")  # string views have no `take`
    return _read_arrow_values(
        dictionary if len(slots) == len(dictionary) else dictionary.take(slots), subject
    )


def _read_arrow_values(array: Any, subject: str) -> Column:
    pa = get_pyarrow()
    if _is_arrow_text(array.type):
        if array.null_count or len(array) <= SHORT_COLUMN:
            return read_list(array.to_pylist(), subject)
        return Column(TEXT, array.to_numpy())
    if pa.types.is_floating(array.type) or (pa.types.is_integer(array.type) and not array.null_count):
        return Column(NUMBERS, array.to_numpy())
    if getattr(array.type, "extension_name", None) == "pandas.period":
        return read_pandas(array.to_pandas().array, subject)
    if pa.types.is_decimal(array.type) and not 0 <= array.type.scale <= array.type.precision:
        return read_list(array.to_pylist(), subject)  # Narwhals has no such type
    if pa.types.is_time(array.type):
        array = array.cast(pa.time64("ns"))
    return read_narwhals(nw.from_native(array, series_only=True), subject)


def read_narwhals(series: nw.Series[Any], subject: str) -> Column:
    dtype = series.dtype
    if dtype.is_float():
        return Column(NUMBERS, series.to_numpy())
    if (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean:
        if not series.null_count():
            return Column(NUMBERS, series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Column(NUMBERS, filled.to_numpy(), series.is_null().to_numpy())
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        if series.implementation.is_polars() and len(series) > SHORT_COLUMN:
            return _read_polars_text(series.to_native())
    elif dtype in (nw.Datetime, nw.Date):
        return read_times(
            series.to_numpy(), ZONED_DATETIMES if getattr(dtype, "time_zone", None) else DATETIMES
        )
    elif dtype == nw.Duration:
        return read_times(series.to_numpy(), DURATIONS)
    elif dtype == nw.Time:
        nanoseconds = series.cast(nw.Int64).fill_null(np.iinfo(np.int64).min).to_numpy()
        return read_times(nanoseconds.view("m8[ns]"), TIMES_OF_DAY)
    elif dtype == nw.Decimal:
        # Only the cast through text rounds as Python does, so that every container agrees.
        floats = series.cast(nw.String).cast(nw.Float64).to_numpy()
        if not exceeds_float_precision(floats):
            return Column(NUMBERS, floats, inferred=True)
    return read_list(series.to_list(), subject)


def _read_polars_text(series: Any) -> Column:
    pl = get_polars()
    distinct = series.unique().drop_nulls()
    if series.dtype == pl.String:
        series, slots = series.cast(pl.Enum(distinct)), np.arange(len(distinct))
    else:
        slots = distinct.to_physical().to_numpy()
    indices = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return Column(TEXT, distinct.cast(pl.String).to_numpy(), indices=indices, slots=slots)


def declared_ranks(series: Any) -> NDArray[np.float64] | None:
    """For an ordered categorical or an enum: each row's place in the declared order, or NaN if missing."""
    pd, pa, pl = get_pandas(), get_pyarrow(), get_polars()
    if pl and isinstance(series, pl.Series):
        return series.to_physical().cast(pl.Float64).to_numpy() if series.dtype == pl.Enum else None
    if pd and isinstance(series, pd.Series | pd.Index):
        series = series.array
    if pd and isinstance(series, pd.arrays.ArrowExtensionArray):
        series = series.__arrow_array__()
    if pd and isinstance(series, pd.Categorical) and series.ordered:
        ranks = series.codes
    elif pa and isinstance(series, pa.Array | pa.ChunkedArray) and getattr(series.type, "ordered", False):
        ranks = _split_arrow_dictionary(pa.chunked_array([series]))[0]
    else:
        return None
    return np.where(ranks < 0, np.nan, ranks.astype(np.float64))


def read_series(series: Any, subject: str) -> Column | None:
    """Read a series of any of the libraries, or return None if it is something else."""
    pd, pa = get_pandas(), get_pyarrow()
    if pd and isinstance(series, pd.Series | pd.Index):
        return read_pandas(series.array, subject)
    if pd and isinstance(series, pd.api.extensions.ExtensionArray):
        return read_pandas(series, subject)
    if pa and isinstance(series, pa.Array | pa.ChunkedArray):
        return read_arrow(series, subject)
    wrapped = nw.from_native(series, series_only=True, pass_through=True)
    return read_narwhals(wrapped, subject) if isinstance(wrapped, nw.Series) else None
