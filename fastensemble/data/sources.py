"""Open any supported container as a source of columns, without reading or copying them yet."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow, is_pandas_series
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.column import NUMBERS, Column, exceeds_float_precision, has_huge_integers
from fastensemble.data.device import DeviceMatrix, device_matrix, is_on_device, to_host
from fastensemble.data.frame_columns import read_arrow, read_narwhals, read_pandas
from fastensemble.data.matrices import canonical_csr, kernel_ready
from fastensemble.data.numpy_columns import read_array

Label = str | int | tuple["Label", ...]
UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # as pandas stores one in Arrow and Parquet
NAME_TYPES = ("string", "mixed", "mixed-integer")  # as pandas infers them for an index


class Source(NamedTuple):
    """A container of columns.

    read      : takes a position and the words for that column in errors.
    labels    : a frame's column labels. Any but strings, integers and tuples are turned into strings.
    matrix    : numbers that can be used as they are, at the full width of the container, or None.
    loose     : the positions of the columns that `matrix` does not hold.
    row_names : the fields of rows that are named tuples.
    """

    n_rows: int
    n_columns: int
    read: Callable[[int, str], Column]
    loose: Sequence[int]
    labels: tuple[Label, ...] | None = None
    matrix: Any = None
    row_names: tuple[str, ...] = ()

    def select(self, positions: list[int]) -> "Source":
        """The columns at these positions, in this order."""
        matrix = None
        loose: Sequence[int] = range(len(positions))
        if sparse.issparse(self.matrix):
            matrix = self.matrix[:, positions].sorted_indices()
            loose = np.flatnonzero(np.isin(positions, self.loose)).tolist()

        def read(position: int, subject: str) -> Column:
            return self.read(positions[position], subject)

        return Source(self.n_rows, len(positions), read, loose, matrix=matrix)


def is_collection(values: Any) -> bool:
    """Whether it is a Dask array, frame or series."""
    return type(values).__module__.startswith(("dask.array", "dask.dataframe"))


def open_table(X: Any) -> Source:
    if is_collection(X):  # converting it would gather all its rows here
        raise TypeError(
            "X is a Dask collection, which only the fit and prediction methods of boosting, forests and "
            "trees take (as X_val, only beside a Dask X). Pass X.compute(), or call this method on "
            "each partition."
        )
    if isinstance(X, str | os.PathLike) or type(X).__module__ == "pyarrow._dataset":
        raise TypeError(
            f"X is {X!r:.200}, not a table. For Parquet files, pass fastensemble.Batches(X, target=...)."
        )
    X = named_rows_as_frame(X)
    if is_on_device(X):
        source = _open_device_array(X)
    else:
        source = open_frame(X) or (_open_sparse(X) if sparse.issparse(X) else _open_array(as_array(X, "X")))
    shape = source.n_rows, source.n_columns
    if 0 in shape:
        absent = "feature" if source.n_columns == 0 else "sample"
        raise ValueError(f"X has 0 {absent}(s) (shape={shape}) while a minimum of 1 is required.")
    return source._replace(row_names=names) if (names := row_names_of(X)) else source


def row_names_of(X: Any) -> tuple[str, ...]:
    return tuple(getattr(X[0], "_fields", ())) if isinstance(X, list | tuple) and X else ()


def open_frame(X: Any) -> Source | None:
    """Open a data frame, or return None if `X` is something else."""
    if isinstance(X, np.ndarray | list):
        return None
    pd, pa = get_pandas(), get_pyarrow()
    if pd and isinstance(X, pd.DataFrame):
        return _open_pandas(X)
    if pa and isinstance(X, pa.Table | pa.RecordBatch):
        return _open_arrow(X)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"A lazy frame ({type(X).__name__}) has no rows yet. Pass the result of its collect()."
        )
    if not isinstance(frame, nw.DataFrame):
        return None
    names = [name for name in frame.columns if not is_unnamed_index(name)]
    return _open_columns(
        len(frame), names, lambda at, subject: read_narwhals(frame.get_column(names[at]), subject)
    )


def named_rows_as_frame(X: Any) -> Any:
    """A list of pandas series with names for their values becomes a frame. Anything else stays as it is.

    Numbers and dates are no such names: the windows of a time series have other ones in each row.
    """
    if not isinstance(X, list | tuple) or not (pd := get_pandas()):
        return X
    indexes = (row.index for row in X if isinstance(row, pd.Series))
    names = next((index for index in indexes if index.inferred_type in NAME_TYPES), None)
    if names is None:
        return X
    array = as_array([_values_by_name(row, at, names) for at, row in enumerate(X)], "X")
    return pd.DataFrame(array, columns=names, dtype=array.dtype)


def _values_by_name(row: Any, position: int, names: Any) -> Any:
    if is_pandas_series(row):
        if row.index.equals(names):
            return row
        if len(row) == len(names) == names.nunique() and set(row.index) == set(names):
            return row.reindex(names)
    raise ValueError(
        f"X has a row that is a series with the labels {names.tolist()!r:.200}, but row {position} is not. "
        "Pass pd.DataFrame(X) to match the values by label, or np.array(X) to read them by position."
    )


def is_unnamed_index(name: Any) -> bool:
    return isinstance(name, str) and UNNAMED_INDEX.fullmatch(name) is not None


def index_columns(arrow_schema: Any) -> set[str]:
    """The columns in which pandas stored a frame's index. They are no features, as it is none."""
    listed = _listed_index((arrow_schema.metadata or {}).get(b"pandas", b"{}"))
    return {name for name in arrow_schema.names if name in listed or is_unnamed_index(name)}


@lru_cache(maxsize=8)
def _listed_index(pandas_metadata: bytes) -> tuple[Any, ...]:
    """Parsing would take a tenth of the time of each one-row prediction."""
    return tuple(json.loads(pandas_metadata).get("index_columns", ()))


def without_index(frame: Any) -> Any:
    """With just the columns that `open_frame` finds, for a library that would take the others too."""
    pa, source = get_pyarrow(), open_frame(frame)
    if source is None or source.n_columns == frame.shape[1]:
        return frame
    if pa and isinstance(frame, pa.Table | pa.RecordBatch):
        return frame.select(list(source.labels or ()))
    wrapped = nw.from_native(frame)
    return wrapped.drop(filter(is_unnamed_index, wrapped.columns)).to_native()


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Convert to NumPy without turning numbers into text, rounding large integers or losing a mask."""
    if is_collection(values):
        values = values.compute()
    if isinstance(values, np.ma.MaskedArray) and (values.dtype.names or np.ma.is_masked(values)):
        return values
    if not isinstance(values, list | tuple):
        return np.asarray(to_host(values))
    if values and isinstance(values[0], np.ma.MaskedArray) and values[0].ndim:
        return np.ma.stack(values)
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.array(values, dtype=object)
        if array.ndim == 1:
            raise ValueError(f"The rows of {name} differ in length. Fill the gaps with None.") from None
    if array.dtype.kind in "SU" or (array.dtype.kind == "f" and exceeds_float_precision(array)):
        return np.array(values, dtype=object)
    return array


def _open_columns(n_rows: int, labels: Sequence[Any], read: Callable[[int, str], Column]) -> Source:
    if not set(map(type, labels)) <= {str, int}:
        labels = list(map(_plain_label, labels))
    return Source(n_rows, len(labels), read, range(len(labels)), tuple(labels))


def _plain_label(label: Any) -> Label:
    if isinstance(label, tuple):
        return tuple(map(_plain_label, label))
    return int(label) if isinstance(label, int | np.integer) else str(label)


def _open_arrow(table: Any) -> Source:
    names, index = table.schema.names, index_columns(table.schema)
    kept = [at for at, name in enumerate(names) if name not in index]
    labels = [names[at] for at in kept]
    return _open_columns(len(table), labels, lambda at, subject: read_arrow(table.column(kept[at]), subject))


def _open_array(X: NDArray[Any]) -> Source:
    names = X.dtype.names
    if names and X.ndim == 1 and not any(X.dtype[name].shape for name in names):
        return _open_columns(len(X), names, lambda at, subject: read_array(X[names[at]], subject))
    _require_two_dimensions(X)
    n_rows, n_columns = X.shape
    source = Source(n_rows, n_columns, lambda at, subject: read_array(X[:, at], subject), range(n_columns))
    if X.dtype.kind in "biuf" and not isinstance(X, np.ma.MaskedArray):
        return source._replace(matrix=kernel_ready(X), loose=())
    return source


def _open_device_array(X: Any) -> Source:
    matrix = device_matrix(X)
    if not isinstance(matrix, DeviceMatrix):
        return _open_array(matrix)
    return Source(*matrix.shape, lambda at, subject: read_array(matrix[:, at], subject), (), matrix=matrix)


def _open_sparse(X: Any) -> Source:
    _require_two_dimensions(X)
    matrix = canonical_csr(X)
    by_column = cache(lambda: matrix.tocsc())

    def read(position: int, subject: str) -> Column:
        csc = by_column()
        stored = slice(csc.indptr[position], csc.indptr[position + 1])
        values = np.zeros(csc.shape[0], dtype=csc.dtype)
        values[csc.indices[stored]] = csc.data[stored]
        return Column(NUMBERS, values)

    return Source(matrix.shape[0], matrix.shape[1], read, (), matrix=matrix)


def _require_two_dimensions(X: Any) -> None:
    if X.ndim == 2:
        return
    if X.dtype == object and X.size and isinstance(X.flat[0], Mapping):
        raise ValueError(
            "X is a dict or a list of dicts, not a table. Make a frame of it: pd.DataFrame([X]) for one "
            "record, and pd.DataFrame(X) for a list of records or a dict of columns."
        )
    raise ValueError(
        f"X must be a 2D table of rows and columns, but has shape {X.shape}. Reshape your data: "
        "X.reshape(-1, 1) makes a single column and X.reshape(1, -1) a single row. "
        "For a pandas series, those are X.to_frame() and X.to_frame().T."
    )


def _open_pandas(frame: Any) -> Source:
    labels = frame.columns.tolist()
    # pandas has no public way to ask whether to_numpy() copies, or to get a column without building
    # a series, which would take most of the time of a one-row prediction. Both uses have a fallback.
    if getattr(getattr(frame, "_mgr", None), "is_single_block", False) and labels:
        dtype = frame.iloc[:, 0].dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            dense = _open_array(frame.to_numpy())
            return _open_columns(len(frame), labels, dense.read)._replace(matrix=dense.matrix, loose=())
    get_array = getattr(frame, "_get_column_array", lambda position: frame.iloc[:, position].array)
    arrays = list(map(get_array, range(len(labels))))
    source = _open_columns(len(frame), labels, lambda at, subject: read_pandas(arrays[at], subject))
    return _with_sparse_columns(source, arrays)


def _with_sparse_columns(source: Source, arrays: list[Any]) -> Source:
    """Gather pandas' zero-filled sparse columns in a sparse matrix, as they may be too many to fill in."""
    sparse_array = get_pandas().arrays.SparseArray
    held = {
        position: array
        for position, array in enumerate(arrays)
        if type(array) is sparse_array and _is_zero_filled(array)
    }
    if not held:
        return source
    data = np.concatenate([array.sp_values for array in held.values()])
    rows = np.concatenate([array.sp_index.to_int_index().indices for array in held.values()])
    columns = np.repeat(list(held), [array.npoints for array in held.values()])
    matrix = sparse.coo_array((kernel_ready(data), (rows, columns)), shape=(source.n_rows, source.n_columns))
    return source._replace(matrix=matrix.tocsr(), loose=[at for at in source.loose if at not in held])


def _is_zero_filled(array: Any) -> bool:
    kind = array.sp_values.dtype.kind
    if kind not in "biuf" or get_pandas().isna(array.fill_value) or array.fill_value != 0:
        return False
    return not has_huge_integers(array.sp_values)  # which sharing a matrix with floats would round
