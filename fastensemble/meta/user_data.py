"""The user's own table and labels, which members get as they came."""

from collections.abc import Mapping, Set, Sized
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing, indexable  # both are in scikit-learn's API reference

from fastensemble.data.schema import Schema, require_distinct
from fastensemble.data.sources import as_array, named_rows_as_frame, open_frame, row_names_of, without_index
from fastensemble.data.table import Table
from fastensemble.data.targets import read_labels, read_numbers, read_weights
from fastensemble.data.training import Examples


@dataclass(frozen=True)
class UserData:
    """`schema` has only the columns' labels, and is None if X is no table, such as a list of documents."""

    X: Any
    schema: Schema | None
    given: Examples
    classes: NDArray[Any] | None

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any, classifies: bool) -> Self:
        X = indexable_table(X)
        n_rows, schema = row_count(X), _schema_of(X)
        if n_rows == 0:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        classes, target = read_labels(y, n_rows) if classifies else (None, read_numbers(y, n_rows))
        weights = read_weights(sample_weight, n_rows)
        return cls(X, schema, Examples(Table(n_rows, 0), target, weights, weights), classes)

    @property
    def y(self) -> NDArray[Any]:
        return self.given.target if self.classes is None else self.classes[self.given.target]

    @property
    def present(self) -> NDArray[np.intp]:
        """The rows of positive weight."""
        weights = self.given.weights
        return np.arange(len(self.given)) if weights is None else np.flatnonzero(weights)


def indexable_table(X: Any) -> Any:
    X = named_rows_as_frame(X)
    if open_frame(X):
        return without_index(X)
    if isinstance(X, list | tuple):
        return as_array(X, "X") if X and isinstance(X[0], list | tuple) else list(X)
    return indexable(X)[0] if sparse.issparse(X) else as_array(X, "X")


def row_count(X: Any) -> int:
    return X.shape[0] if sparse.issparse(X) else len(X)


def part_of(X: Any, rows: NDArray[np.intp] | None = None, columns: NDArray[Any] | None = None) -> Any:
    """Rows or columns of any container, in the same kind of container. None is all of them."""
    if rows is not None and not np.array_equal(rows, np.arange(row_count(X))):
        X = _safe_indexing(X, rows)
    return X if columns is None else _safe_indexing(X, columns.tolist(), axis=1)


def in_front_of(X: Any, features: NDArray[np.float64], names: list[str]) -> Any:
    """X with more columns before its own, in the same kind of container."""
    if sparse.issparse(X):
        return sparse.hstack([type(X)(features), X], format="csr")
    frame = nw.from_native(X, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        array = as_array(X, "X")
        return np.hstack([features, array if array.dtype.kind in "biuf" else array.astype(object)])
    frame = frame.rename({label: str(label) for label in frame.columns})
    names = distinct_names(names, frame.columns)
    series = [
        nw.new_series(name, column, backend=frame.implementation)
        for name, column in zip(names, features.T, strict=True)
    ]
    return frame.with_columns(*series)[:, [*names, *frame.columns]].to_native()


def distinct_names(names: list[str], taken: list[str]) -> list[str]:
    """A lower layer may have passed the same names through."""
    while not set(taken).isdisjoint(names):
        names = [f"{name}_" for name in names]
    return names


def rows_of_parameters(parameters: dict[str, Any], rows: NDArray[np.intp], n_rows: int) -> dict[str, Any]:
    """Those that have a value for each row lose the others. A validation set may be as long by chance."""

    def is_by_row(name: str, value: Any) -> bool:
        is_sequence = isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping | Set)
        shape = value.shape if hasattr(value, "shape") else (len(value),) if is_sequence else ()
        return shape[:1] == (n_rows,) and not name.endswith("_val")

    return {
        name: part_of(value, rows) if is_by_row(name, value) else value for name, value in parameters.items()
    }


def in_training_order(X: Any, schema: Schema | None, estimator_name: str) -> Any:
    """A frame's columns by name. Anything else must have as many as there were in training."""
    X, row_names = indexable_table(X), row_names_of(X)
    given = _schema_of(X)
    if schema is None or given is None:
        return X  # the members judge it
    positions = schema.positions_in(given, estimator_name, row_names)
    return X if positions is None else part_of(X, columns=np.array(positions))


def _schema_of(X: Any) -> Schema | None:
    if frame := open_frame(X):
        require_distinct(frame.labels)
        return Schema(frame.n_columns, frame.labels)
    if isinstance(X, list):
        return Schema(len(X[0])) if X and np.ndim(X[0]) == 1 else None
    return Schema(X.shape[1]) if X.ndim == 2 else None
