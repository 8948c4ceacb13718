"""A table that comes in batches of rows."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pyarrow
from narwhals.exceptions import DuplicateError
from scipy import sparse
from sklearn.exceptions import NotFittedError

from fastensemble.data.large import Contents, LargeTable, Reading
from fastensemble.data.schema import Schema, require_distinct
from fastensemble.data.scratch import Directory, checked_directory
from fastensemble.data.sources import index_columns, is_collection, is_unnamed_index, open_frame, open_table
from fastensemble.parameters import listed

R = TypeVar("R")
Name = str | int


class Batch(NamedTuple):
    """`y` and `weights` may be None. `name` stands for the batch in errors.

    Rows that cannot change between passes need no checksum, unless a checkpoint is to know them by it.
    """

    X: Any
    y: Any
    weights: Any
    first_row: int
    name: str
    needs_checksum: bool = True


class Batches(LargeTable):
    """A table that is read a batch of rows at a time, for `fit` and `predict`.

    Parameters
    ----------
    source : path, list of paths, PyArrow dataset, iterable or function
        A Parquet file, a folder or list of them, or a dataset. Otherwise anything that gives the same batches
        each time it is iterated, or a function that returns a new iterator. A batch is any table that `fit`
        takes, or a tuple `(X, y)` or `(X, y, sample_weight)`.
    target : column name, list of them, or None, default=None
        The column to predict. It is no feature.
    weight : column name or None, default=None
        The column of row weights. It is no feature.
    columns : list of column names or None, default=None
        The features. None is all the other columns.
    directory : path or None, default=None
        A folder in which to keep the bins as memory-mapped scratch files. None keeps them in memory.
    """

    directory: str | None = None
    least_rows = 0  # known in advance, if no batch brings weights; the first batches then sample fewer
    layout: Schema | None = None  # the first batch's columns, if the others do not wait for it to be read

    def __init__(
        self,
        source: Any,
        *,
        target: Any = None,
        weight: Name | None = None,
        columns: Sequence[Name] | None = None,
        directory: Directory = None,
    ) -> None:
        if not is_parquet(source):
            _require_batches(source)
        if isinstance(columns, str):
            raise TypeError(f"columns must be a list of names, but is {columns!r}. Write [{columns!r}].")
        if columns is not None and len(columns) == 0:
            raise ValueError("columns is empty. Name the features, or pass None for all the other columns.")
        self.source, self.weight, self.directory = source, weight, checked_directory(directory)
        self.targets: list[Any] = [] if target is None else [target] if np.ndim(target) == 0 else list(target)
        self.columns = None if columns is None else list(columns)
        if index := list(filter(is_unnamed_index, self.columns or ())):
            raise ValueError(f"columns names {index[0]!r}, which is pandas' index. Give the index a name.")
        named = [*self._target_and_weight(), *(self.columns or ())]
        if repeated := sorted({name for name in named if named.count(name) > 1}, key=str):
            raise ValueError(
                f"target, weight and columns name {repeated} more than once. Give each one role."
            )

    def map(self, function: Callable[[Batch], R]) -> Iterator[R]:
        """One pass: the function's result for each batch, in order."""
        first_row = 0
        for name, item in self._items():
            with naming(name):
                batch = Batch(*self._parts(item), first_row, name)
                first_row += count_of(batch.X)
                result = function(batch)
            yield result

    def __repr__(self) -> str:
        source = repr(self.source) if isinstance(self.source, str | os.PathLike) else "..."
        return f"Batches({source})"

    def _contents(self, reading: Reading) -> Contents:
        from fastensemble.data.streaming.survey import survey  # which reads batches

        return survey(self, reading)

    def _target_and_weight(self) -> list[Name]:
        return self.targets + ([] if self.weight is None else [self.weight])

    def _items(self) -> Iterator[tuple[str, Any]]:
        if is_parquet(self.source):
            from fastensemble.data.streaming.parquet import parquet_batches  # which needs PyArrow

            return parquet_batches(self.source, self.columns, self._target_and_weight())
        items = self.source if isinstance(self.source, Iterable) else self.source()
        _refuse_one_table(items)
        return ((f"batch {index}", item) for index, item in enumerate(items))

    def _parts(self, item: Any) -> tuple[Any, Any, Any]:
        if isinstance(item, list) and item and len(getattr(item[0], "shape", ())) == 2:
            item = tuple(item)  # as PyTorch's loaders give them
        if isinstance(item, tuple) and len(item) not in (2, 3):
            raise ValueError(f"A tuple must be (X, y) or (X, y, sample_weight), but has {len(item)} items.")
        X, y, weights = (*item, None)[:3] if isinstance(item, tuple) else (item, None, None)
        if count_of(X) == 0 or (self.columns is None and not self._target_and_weight()):
            return X, y, weights
        if (self.targets and y is not None) or (self.weight is not None and weights is not None):
            raise ValueError("The tuple brings what target or weight also names. Leave one of the two out.")
        left_out, pa = set(self._target_and_weight()), get_pyarrow()
        if pa and isinstance(X, pa.Table | pa.RecordBatch):
            left_out |= index_columns(X.schema)
            # Narwhals takes no record batch. Without the metadata, `columns` can choose a named index.
            X = pa.table(X).replace_schema_metadata()
        frame = _as_narwhals(X)
        if not isinstance(frame, nw.DataFrame):
            raise TypeError(
                f"target, weight and columns name the columns of data frames, but this is a "
                f"{type(X).__name__}. Leave them out, and give tuples (X, y) or (X, y, sample_weight)."
            )
        require_columns([*self._target_and_weight(), *(self.columns or ())], frame.columns)
        if self.targets:
            y = _select(frame, self.targets) if self.targets[1:] else _series(frame, self.targets[0])
        if self.weight is not None:
            weights = _series(frame, self.weight)
        features = self.columns or [name for name in frame.columns if name not in left_out]
        return _select(frame, features), y, weights


def predict_batches(model: Any, batches: Batches, method: str = "predict") -> Iterator[Any]:
    """Yield what a method of a fitted model gives for each batch that has rows, reading one at a time."""
    if not isinstance(batches, Batches):
        raise TypeError(
            f"batches must be a Batches object, but is a {type(batches).__name__}. Wrap it in one."
        )
    results = batches.map(partial(_call_on_rows, getattr(model, method)))
    return (result for result in results if result is not None)


def joined_results(function: Callable[[Any], Any], batches: Batches) -> Any:
    """The function's arrays for all the batches, end to end."""
    results = [each for each in batches.map(partial(_call_on_rows, function)) if each is not None]
    require_any_rows(len(results))
    return np.concatenate(results)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Tell where an error in the data lies."""
    try:
        yield
    except NotFittedError:
        raise
    except (ValueError, TypeError) as error:
        raise (ValueError if isinstance(error, ValueError) else TypeError)(f"In {name}: {error}") from error


def count_of(X: Any) -> int:
    """The rows of a batch."""
    if is_collection(X):
        raise TypeError("A Dask collection has no rows in memory. Pass it to fit as it is.")
    if not hasattr(X, "shape") and not isinstance(X, Sized):
        raise TypeError(f"A batch must be a table in memory, but this is a {type(X).__name__}.")
    return X.shape[0] if hasattr(X, "shape") and len(X.shape) else len(X)


def require_any_rows(count: int) -> None:
    if count == 0:
        raise ValueError("The batches have 0 sample(s) while a minimum of 1 is required.")


def require_columns(wanted: Sequence[Name], present: Sequence[Name]) -> None:
    if absent := [name for name in wanted if name not in present]:
        raise ValueError(
            f"The columns {absent!r:.200} are missing. It has {listed(present, like=absent[0])}."
        )


def is_parquet(source: Any) -> bool:
    datasets = sys.modules.get("pyarrow.dataset")
    paths = source if isinstance(source, list | tuple) and source else [source]
    is_dataset = datasets is not None and isinstance(source, datasets.Dataset)
    return is_dataset or all(isinstance(path, str | os.PathLike) for path in paths)


def _require_batches(source: Any) -> None:
    if isinstance(source, Iterator):
        raise TypeError(
            f"source is a {type(source).__name__}, which can be read only once. Pass a function that returns "
            "a new one each time it is called."
        )
    _refuse_one_table(source)
    if not (isinstance(source, Iterable) or callable(source)):
        raise TypeError(
            "source must be a Parquet path, a PyArrow dataset, an iterable of batches or a function that "
            f"returns one, but is {source!r:.100}."
        )


def _refuse_one_table(batches: Any) -> None:
    is_array = isinstance(batches, np.ndarray) or sparse.issparse(batches)
    if is_array or is_collection(batches) or open_frame(batches):
        raise TypeError("source gives one table, not batches of it. Pass that table to fit as it is.")


def _call_on_rows(function: Callable[[Any], R], batch: Batch) -> R | None:
    return function(batch.X) if count_of(batch.X) else None


def _as_narwhals(X: Any) -> Any:
    try:
        return nw.from_native(X, pass_through=True)
    except DuplicateError:
        require_distinct(open_table(X).labels, "The table")
        raise


def _select(frame: Any, names: list[Name]) -> Any:
    place = {name: position for position, name in enumerate(frame.columns)}
    return frame[:, [place[name] for name in names]].to_native()


def _series(frame: Any, name: Name) -> Any:
    return frame.get_column(name).to_native()
