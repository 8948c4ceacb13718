"""Predicting a Dask collection, one partition to a task."""

import copy
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import dask
import dask.array
import numpy as np
from dask.delayed import Delayed, delayed

from fastensemble.backends.dask.partitions import concatenated, partitions_of, require_table
from fastensemble.data.sources import as_array, is_collection, open_frame

BY_ROW = ("offset",)  # the options that may have a value for each row


class _Call:
    """A method of the estimator as it is now: a later `fit` does not change a lazy result."""

    def __init__(
        self, estimator: Any, name: str, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> None:
        self.estimator, self.name = copy.copy(estimator), name
        self.arguments, self.options = arguments, options
        self.example: Any = None  # the result for one row
        if estimator.n_jobs is None:
            self.estimator.n_jobs = 1  # Dask already runs a partition on each thread

    def run(self, rows: Any, **by_row: Any) -> Any:
        if rows.shape[0]:
            return getattr(self.estimator, self.name)(rows, *self.arguments, **self.options, **by_row)
        if isinstance(self.example, np.ndarray):
            return self.example[:0]
        return [each[:0] for each in self.example]


def lazily(estimator: Any, name: str, X: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Dask arrays with a chunk for each partition of `X`."""
    results, example = _by_partition(estimator, name, X, arguments, options, is_alone=True)
    lengths = X.chunks[0] if isinstance(X, dask.array.Array) else [np.nan] * len(results)

    def as_array(blocks: list[Any], example: Any) -> dask.array.Array:
        return dask.array.concatenate(
            [
                dask.array.from_delayed(block, (length, *example.shape[1:]), example.dtype)
                for block, length in zip(blocks, lengths, strict=True)
            ]
        )

    if isinstance(example, np.ndarray):
        return as_array(results, example)
    return type(example)(
        as_array([result[at] for result in results], each) for at, each in enumerate(example)
    )


def predicted_beside(
    estimator: Any, X: Any, vectors: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The predictions and then the vectors, computed in one graph. The table stays where it is."""
    predicted, _ = _by_partition(estimator, "predict", X, (), options, is_alone=False)
    return dask.compute(delayed(concatenated)(predicted), *map(_whole, vectors), optimize_graph=False)


def _by_partition(
    estimator: Any, name: str, X: Any, arguments: Sequence[Any], options: Mapping[str, Any], is_alone: bool
) -> tuple[list[Any], Any]:
    require_table(X, "X")
    by_row = {key: value for key, value in options.items() if key in BY_ROW and _has_rows(value)}
    call = _Call(estimator, name, arguments, {key: options[key] for key in options.keys() - by_row})
    zeros = {key: np.zeros((1, *_shape_of(value)[1:])) for key, value in by_row.items()}
    call.example = call.run(_missing_row(X, estimator), **zeros)
    shared = delayed(call, traverse=False)  # one copy of the model for all the tasks
    partitions = partitions_of(X, optimized=is_alone and not by_row)
    shapes = [partition.shape for partition in partitions] if by_row else []
    cut = {key: delayed(_cut)(key, _whole(value), shapes) for key, value in by_row.items()}
    return [
        delayed(_Call.run)(shared, partition, **{key: parts[at] for key, parts in cut.items()})
        for at, partition in enumerate(partitions)
    ], call.example


def _whole(vector: Any) -> Delayed:
    if is_collection(vector):
        return delayed(concatenated)(partitions_of(vector))
    return delayed(vector, traverse=False)


def _cut(name: str, vector: Any, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    ends = np.cumsum([shape[0] for shape in shapes])
    if len(vector) != ends[-1]:
        raise ValueError(f"X has {ends[-1]} rows, but {name} has {len(vector)}. Give one value for each row.")
    if open_frame(vector):  # whose columns are matched by name
        return [vector[start:stop] for start, stop in pairwise([0, *ends.tolist()])]
    return np.split(as_array(vector, name), ends[:-1])


def _has_rows(option: Any) -> bool:
    """A Dask scalar counts, so that it is refused rather than computed in every task."""
    return is_collection(option) or len(_shape_of(option)) > 0


def _shape_of(option: Any) -> tuple[int, ...]:
    return tuple(option.shape) if hasattr(option, "shape") else np.shape(option)


def _missing_row(X: Any, estimator: Any) -> Any:
    """Every model takes it. Its result shows the shape of the others', and wrong columns fail at once."""
    if isinstance(X, dask.array.Array):
        return np.full((1, estimator.n_features_in_ if np.isnan(X.shape[1]) else X.shape[1]), np.nan)
    import pandas

    return pandas.DataFrame(np.nan, index=[0], columns=X.columns)
