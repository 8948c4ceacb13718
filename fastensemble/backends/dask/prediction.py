"""Predicting a Dask collection, one partition to a task."""

import copy
from typing import Any

import dask
import dask.array
import numpy as np
from dask.delayed import Delayed, delayed
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from fastensemble.backends.dask import is_collection
from fastensemble.backends.dask.partitions import concatenated, partitions_of, require_table


class _Call:
    """A method of the estimator as it is now: a later `fit` does not change a lazy result."""

    def __init__(self, estimator: Any, name: str, X: Any, arguments: Any, options: dict[str, Any]) -> None:
        require_table(X, "X")
        self.estimator, self.name = copy.copy(estimator), name
        self.arguments, self.options = arguments, options
        if estimator.n_jobs is None:
            self.estimator.n_jobs = 1  # Dask already runs a partition on each thread
        self.example = self._run(_missing_row(X, estimator))

    def __call__(self, partition: Any) -> Any:
        if partition.shape[0]:
            return self._run(partition)
        if isinstance(self.example, np.ndarray):
            return self.example[:0]
        return [part[:0] for part in self.example]

    def on(self, partitions: list[Delayed]) -> list[Delayed]:
        shared = delayed(self, traverse=False)  # one copy of the model for all the tasks
        return [delayed(_Call.__call__)(shared, partition) for partition in partitions]

    def _run(self, X: Any) -> Any:
        return getattr(self.estimator, self.name)(X, *self.arguments, **self.options)


def lazily(estimator: Any, name: str, X: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """Dask arrays with a chunk for each partition of `X`."""
    call = _Call(estimator, name, X, arguments, options)
    results = call.on(partitions_of(X, optimized=True))
    lengths = X.chunks[0] if isinstance(X, dask.array.Array) else [np.nan] * len(results)

    def as_array(blocks: list[Delayed], example: Any) -> dask.array.Array:
        return dask.array.concatenate(
            [
                dask.array.from_delayed(block, (length, *example.shape[1:]), example.dtype)
                for block, length in zip(blocks, lengths, strict=True)
            ]
        )

    if isinstance(call.example, np.ndarray):
        return as_array(results, call.example)
    return type(call.example)(
        as_array([result[at] for result in results], example) for at, example in enumerate(call.example)
    )


def score(estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """The predictions and the targets come to the caller; the table does not."""
    predicted = _Call(estimator, "predict", X, (), {}).on(partitions_of(X))
    vectors = [
        delayed(concatenated)(partitions_of(vector)) if is_collection(vector) else vector
        for vector in (y, sample_weight)
    ]
    predicted, y, sample_weight = dask.compute(delayed(concatenated)(predicted), *vectors, traverse=False)
    metric = accuracy_score if is_classifier(estimator) else r2_score
    return float(metric(y, predicted, sample_weight=sample_weight))


def _missing_row(X: Any, estimator: Any) -> Any:
    """Every model takes it. Its result shows the shape of the others', and wrong columns fail at once."""
    if isinstance(X, dask.array.Array):
        return np.full((1, X.shape[1] if X.shape[1] >= 0 else estimator.n_features_in_), np.nan)
    import pandas

    return pandas.DataFrame(np.nan, index=[0], columns=X.columns)
