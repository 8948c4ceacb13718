"""The targets and weights of batches: checked one batch at a time, and kept for all the rows."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pyarrow
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.column import NUMBERS, TEXT, Column, has_huge_integers
from fastensemble.data.frame_columns import read_series
from fastensemble.data.numpy_columns import read_array
from fastensemble.data.schema import require_distinct
from fastensemble.data.sources import Label, as_array, open_frame
from fastensemble.data.streaming.batches import count_of
from fastensemble.data.streaming.pieces import checksum_of, common_dtype, plain
from fastensemble.data.targets import fixed_width, refuse_rows, require_rows


class Vectors(NamedTuple):
    """A batch's targets or weights: an array for each column, and what kind of table they came in."""

    arrays: list[NDArray[Any]]
    kinds: tuple[str, ...]
    labels: tuple[Label, ...] | None
    library: Any  # a Narwhals implementation, or None
    checksums: list[int]

    def in_order_of(self, labels: tuple[Label, ...] | None) -> "Vectors":
        """Columns with other names stay as they are."""
        if labels is None or self.labels is None or set(labels) != set(self.labels):
            return self
        order = list(map(self.labels.index, labels))
        arrays, kinds = [self.arrays[at] for at in order], tuple(self.kinds[at] for at in order)
        return self._replace(arrays=arrays, kinds=kinds, labels=labels)


class JoinedVectors:
    """Those of all the batches. They grow in place: the allocator would keep the memory of many pieces."""

    def __init__(self, name: str, first: Vectors | None) -> None:
        self.name, self.first, self.n_rows = name, first, 0
        self.arrays = [] if first is None else [np.empty(0, array.dtype) for array in first.arrays]

    def add(self, vectors: Vectors | None) -> None:
        if vectors is not None and self.first is not None and vectors.labels != self.first.labels:
            vectors = vectors.in_order_of(self.first.labels)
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
            array = array.astype(self._dtype_for([array[:start], part]), copy=False)
            if len(array) < self.n_rows:
                array.resize(self.n_rows + start // 4, refcheck=False)
            array[start : self.n_rows], self.arrays[index] = part, array

    def _dtype_for(self, arrays: list[NDArray[Any]]) -> np.dtype[Any]:
        """Huge integers are not rounded here, because a lone column may be of labels."""
        dtype = common_dtype(arrays)
        rounds = dtype.kind == "f" and len(self.arrays) == 1 and any(map(has_huge_integers, arrays))
        return np.dtype(object) if rounds else dtype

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


def own_copy(y: Any, n_rows: int) -> Any:
    """Of a target that was passed whole."""
    vectors = read_vectors(y, "y", n_rows)
    joined = JoinedVectors("y", vectors)
    joined.add(vectors)
    return joined.whole()


def read_vectors(values: Any, name: str, n_rows: int) -> Vectors | None:
    if values is None:
        return None
    labels = library = None
    if sparse.issparse(values):
        values = values.toarray()
    elif (pa := get_pyarrow()) and isinstance(values, pa.RecordBatch):
        values = pa.table(values)  # Narwhals takes no record batch, so its names would be lost
    if (series := read_series(values, name)) is not None:
        columns = [series]
    elif frame := open_frame(values):
        columns = [frame.read(at, name) for at in range(frame.n_columns)]
        if len(columns) > 1:
            labels = frame.labels
            require_distinct(labels, name)
            library = getattr(nw.from_native(values, pass_through=True), "implementation", None)
    else:
        array = as_array(values, name)
        if array.ndim not in (1, 2):
            raise ValueError(f"{name} must have a value for each row, but has shape {array.shape}.")
        columns = [read_array(each, name) for each in (array.T if array.ndim == 2 else [array])]
    require_rows(count_of(values), name, n_rows)
    arrays = [_values_of(column, name) for column in columns]
    if len(columns) == 1 and columns[0].exact is not None:  # labels, which rounding could merge
        arrays = [columns[0].by_row(columns[0].exact.values, 0)]
    elif isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        arrays = list(np.asarray(values).reshape(n_rows, -1).T)  # in the type that `classes_` will have
    elif isinstance(values, list | tuple) and [column.kind for column in columns] == [TEXT]:
        arrays = [fixed_width(arrays[0])]
    kinds = tuple(column.kind for column in columns)
    return Vectors(arrays, kinds, labels, library, list(map(checksum_of, columns)))


def read_batch_weights(values: Any, n_rows: int) -> Vectors | None:
    """Unlike those of a whole table, they may all be zero."""
    weights = read_vectors(values, "sample_weight", n_rows)
    if weights is not None:
        if weights.kinds != (NUMBERS,):
            raise ValueError(f"sample_weight must be one column of numbers, but is {_described(weights)}.")
        refuse_rows(weights.arrays[0] < 0, weights.arrays[0], "sample_weight is negative")
    return weights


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
