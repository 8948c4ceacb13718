"""One batch as columns, targets and weights, with a checksum that shows whether a later pass got the same."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.batches import Batch, count_of
from fastensemble.data.column import NUMBERS, TEXT, Column
from fastensemble.data.column_survey import common_dtype, plain
from fastensemble.data.encoding import as_numbers
from fastensemble.data.frame_columns import read_series
from fastensemble.data.large import Reading
from fastensemble.data.numpy_columns import read_array
from fastensemble.data.schema import Schema, subject_of
from fastensemble.data.sources import Label, Source, as_array, open_frame
from fastensemble.data.targets import refuse_rows, require_rows
from fastensemble.threads import THREADED_ROWS, map_in_threads

MAX_SPARSE_COLUMNS = 4096


class Vectors(NamedTuple):
    """A batch's targets or weights: an array for each column, and what kind of table they came in."""

    arrays: list[NDArray[Any]]
    kinds: tuple[str, ...]
    labels: tuple[Label, ...] | None
    library: Any  # a Narwhals implementation, or None


class JoinedVectors:
    """Those of all the batches. They grow in place: the allocator would keep the memory of many pieces."""

    def __init__(self, name: str, first: Vectors | None) -> None:
        self.name, self.first, self.n_rows = name, first, 0
        self.arrays = [] if first is None else [np.empty(0, array.dtype) for array in first.arrays]

    def add(self, vectors: Vectors | None) -> None:
        if _described(vectors) != _described(self.first):
            raise ValueError(
                f"{self.name} is {_described(vectors)}, but was {_described(self.first)} in the first batch. "
                "Give it one type throughout."
            )
        if vectors is None:
            return
        start, self.n_rows = self.n_rows, self.n_rows + len(vectors.arrays[0])
        for index, part in enumerate(vectors.arrays):
            array = self.arrays[index]
            array = array.astype(common_dtype([array[:start], part]), copy=False)
            if len(array) < self.n_rows:
                array.resize(self.n_rows + start // 4, refcheck=False)
            array[start : self.n_rows], self.arrays[index] = part, array

    def whole(self) -> Any:
        """As a user would pass them: None, a vector, a matrix or a frame."""
        if self.first is None:
            return None
        for array in self.arrays:
            array.resize(self.n_rows, refcheck=False)
        if self.first.labels is None or self.first.library is None:
            return self.arrays[0] if len(self.arrays) == 1 else np.column_stack(self.arrays)
        columns: Any = {
            label: array.tolist() if array.dtype == object else array
            for label, array in zip(self.first.labels, self.arrays, strict=True)
        }
        return nw.from_dict(columns, backend=self.first.library).to_native()


@dataclass(frozen=True)
class BatchColumns:
    columns: list[Column]
    y: Vectors | None
    weights: Vectors | None
    checksum: int


def read_batch(
    batch: Batch, source: Source, labels: tuple[Label, ...] | None, reading: Reading
) -> BatchColumns:
    """`source` is the batch's table, whose columns are in the order of `labels`."""
    if reading.own_targets == "ignored":
        batch = batch._replace(y=None, weights=None)
    elif reading.own_targets == "needed" and batch.y is None:
        raise ValueError(
            "This estimator requires y, but the batches bring none. Name its column, as in "
            "Batches(source, target='price'), or give tuples (X, y)."
        )
    if sparse.issparse(source.matrix) and source.n_columns > MAX_SPARSE_COLUMNS:
        raise ValueError(
            f"X is sparse with {source.n_columns} columns, but batches get a byte for every cell, so at most "
            f"{MAX_SPARSE_COLUMNS} are taken. Pass fit one sparse matrix, whose bins stay sparse."
        )

    is_one_block = isinstance(source.matrix, np.ndarray) and not source.loose  # whose columns may be strided
    block_sum = zlib.crc32(source.matrix.ravel("K").data) if is_one_block else 0

    def read(position: int) -> tuple[Column, int]:
        column = source.read(position, subject_of(labels, position))
        return column, 0 if is_one_block else _checksum(column)

    results = map_in_threads(read, range(source.n_columns), threads_for(source.n_rows, reading.n_threads))
    y, y_sums = _read_vectors(batch.y, "y", source.n_rows)
    weights, weight_sums = _read_vectors(batch.weights, "sample_weight", source.n_rows)
    if weights is not None:
        _check_weights(weights)
    sums = np.array([source.n_rows, *(checksum for _, checksum in results), *y_sums, *weight_sums], np.int64)
    return BatchColumns([column for column, _ in results], y, weights, zlib.crc32(sums.data, block_sum))


def threads_for(n_rows: int, n_threads: int) -> int:
    return n_threads if n_rows >= THREADED_ROWS else 1


def in_order_of(layout: Schema, source: Source) -> Source:
    """The columns in the order of the first batch, which must have had the same ones."""
    if layout.labels is not None and source.labels is not None:
        before, now = set(layout.labels), set(source.labels)
        if before != now:
            lost, gained = (sorted(each, key=str) for each in (before - now, now - before))
            raise ValueError(
                f"The columns differ from those of the first batch: {lost!r:.200} are missing and "
                f"{gained!r:.200} are new. Give every batch the same ones, or choose some with `columns`."
            )
    elif source.n_columns != layout.n_columns:
        raise ValueError(f"X has {source.n_columns} columns, but the first batch had {layout.n_columns}.")
    return layout.aligned(source, "the model")


def own_copy(y: Any, n_rows: int) -> Any:
    """Of a target that was passed whole."""
    vectors, _ = _read_vectors(y, "y", n_rows)
    joined = JoinedVectors("y", vectors)
    joined.add(vectors)
    return joined.whole()


def _read_vectors(values: Any, name: str, n_rows: int) -> tuple[Vectors | None, list[int]]:
    """With the checksum of each column."""
    if values is None:
        return None, []
    labels = library = None
    if (series := read_series(values, name)) is not None:
        columns = [series]
    elif frame := open_frame(values):
        columns = [frame.read(at, name) for at in range(frame.n_columns)]
        if len(columns) > 1:
            labels = frame.labels
            library = getattr(nw.from_native(values, pass_through=True), "implementation", None)
    else:
        array = as_array(values, name)
        if array.ndim not in (1, 2):
            raise ValueError(f"{name} must have a value for each row, but has shape {array.shape}.")
        columns = [read_array(each, name) for each in (array.T if array.ndim == 2 else [array])]
    require_rows(count_of(values), name, n_rows)
    arrays = [_values_of(column, name) for column in columns]
    if isinstance(values, np.ndarray) and values.dtype.kind == "U":
        arrays = [array.astype(values.dtype) for array in arrays]  # which `classes_` will have
    elif isinstance(values, list | tuple) and [column.kind for column in columns] == [TEXT]:
        arrays = [arrays[0].astype(str)]
    kinds = tuple(column.kind for column in columns)
    return Vectors(arrays, kinds, labels, library), list(map(_checksum, columns))


def _described(vectors: Vectors | None) -> str:
    if vectors is None:
        return "absent"
    return ", ".join(vectors.kinds) + (f" in the columns {vectors.labels}" if vectors.labels else "")


def _values_of(column: Column, name: str) -> NDArray[Any]:
    if column.kind not in (NUMBERS, TEXT):
        raise ValueError(f"{name} holds {column.kind}. Convert it to numbers or strings.")
    column = plain(column)
    refuse_rows(column.missing_values(), np.broadcast_to(np.nan, column.n_rows), f"{name} is missing")
    if column.values.dtype.kind == "f":
        refuse_rows(np.isinf(column.values), column.values, f"{name} is infinite")
    return column.values


def _check_weights(weights: Vectors) -> None:
    if weights.kinds != (NUMBERS,):
        raise ValueError(f"sample_weight must be one column of numbers, but is {', '.join(weights.kinds)}.")
    refuse_rows(weights.arrays[0] < 0, weights.arrays[0], "sample_weight is negative")


def _checksum(column: Column) -> int:
    """Of the values by row: the order of a dictionary may differ from one reading to the next."""
    if column.kind == TEXT:
        texts = column.values.tolist()
        by_value = np.array([zlib.crc32(str(text).encode("utf-8", "replace")) for text in texts], np.uint32)
        numbers = column.by_row(by_value, 0)
    else:
        numbers = as_numbers(column)
    return zlib.crc32(np.ascontiguousarray(numbers).data)
