"""Targets with several columns: a number, or one of two labels, for each output."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.column import Column
from fastensemble.data.device import to_host
from fastensemble.data.numpy_columns import read_array
from fastensemble.data.schema import require_distinct
from fastensemble.data.sources import Label, Source, as_array, open_frame
from fastensemble.data.targets import classes_of, codes_of, numbers_of, require_rows
from fastensemble.randomness import key_for, uniforms


@dataclass(frozen=True)
class Outputs:
    """`labels` are the column labels of a frame. `label_pairs` has each output's two classes, sorted."""

    count: int
    labels: tuple[Label, ...] | None = None
    label_pairs: list[NDArray[Any]] | None = None

    @classmethod
    def learn(cls, y: Any, n_rows: int, are_labels: bool) -> tuple[Self, NDArray[np.float64]]:
        """The outputs of `y`, and what `read` gives for it."""
        source = _open(y, n_rows)
        require_distinct(source.labels, "y")
        columns = _columns(source, list(range(source.n_columns)))
        outputs = cls(source.n_columns, source.labels, _label_pairs(columns) if are_labels else None)
        return outputs, outputs._values(columns)

    def read(self, y: Any, n_rows: int) -> NDArray[np.float64]:
        """(rows, outputs): numbers, or 1 for the second label of a pair. Frames are matched by name."""
        source = _open(y, n_rows)
        if self.labels is not None and source.labels is not None:
            if absent := [label for label in self.labels if source.labels.count(label) != 1]:
                raise ValueError(f"y must have one column for each of the outputs, but not {absent!r:.200}.")
            return self._values(_columns(source, list(map(source.labels.index, self.labels))))
        if source.n_columns != self.count:
            raise ValueError(f"y has {source.n_columns} column(s), but the model has {self.count} outputs.")
        return self._values(_columns(source, list(range(self.count))))

    def _values(self, columns: dict[str, Column]) -> NDArray[np.float64]:
        if self.label_pairs is None:
            return np.column_stack([numbers_of(column, name) for name, column in columns.items()])
        pairs = zip(columns.items(), self.label_pairs, strict=True)
        return np.column_stack([codes_of(column, pair, name) for (name, column), pair in pairs]).astype(float)


def has_several_columns(y: Any) -> bool:
    if frame := open_frame(y):
        return frame.n_columns > 1
    is_nested = isinstance(y, list | tuple) and len(y) > 0 and isinstance(y[0], list | tuple | np.ndarray)
    if not hasattr(y, "shape") and hasattr(y, "__array__"):
        y = np.asarray(y)
    shape = (len(y), *np.shape(y[0])) if is_nested else getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def standardised_responses(
    target: NDArray[np.float64], most: int, seed: int, weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """(responses, rows): the outputs at one scale, or `most` random signed sums of them."""
    columns = target.T / np.maximum(np.abs(target).max(axis=0), np.finfo(float).tiny)[:, None]
    columns = columns - np.average(columns, axis=1, weights=weights)[:, None]
    spreads = np.sqrt(np.average(columns**2, axis=1, weights=weights))
    columns /= np.where(spreads > 0, spreads, 1)[:, None]
    if len(columns) <= most:
        return columns
    draws = uniforms(key_for(seed, "output signs"), most * len(columns)).reshape(most, -1)
    # Not a matrix product, whose order of additions depends on the machine.
    return np.array([(np.where(row < 0.5, -1, 1)[:, None] * columns).sum(axis=0) for row in draws])


def _open(y: Any, n_rows: int) -> Source:
    source = open_frame(y)
    if source is None:
        array = as_array(y.toarray() if sparse.issparse(y) else to_host(y), "y")
        if array.ndim != 2:
            raise ValueError(f"y must have a column for each output, but has shape {array.shape}.")
        source = Source(len(array), array.shape[1], lambda at, name: read_array(array[:, at], name), ())
    require_rows(source.n_rows, "y", n_rows)
    return source


def _columns(source: Source, positions: list[int]) -> dict[str, Column]:
    """By the words for each column in errors."""
    names = [f"y's column {at if source.labels is None else source.labels[at]!r}" for at in positions]
    return {name: source.read(at, name) for name, at in zip(names, positions, strict=True)}


def _label_pairs(columns: dict[str, Column]) -> list[NDArray[Any]]:
    """A rare label's column may hold one value only. It takes its other from the rest of `y`."""
    found = {name: classes_of(column, name) for name, column in columns.items()}
    everywhere = {label for classes in found.values() for label in classes.tolist()}
    shared = [0, 1] if everywhere <= {0, 1} else sorted(everywhere, key=str)
    is_pair = len(shared) == 2 and type(shared[0]) is type(shared[1])
    pairs = []
    for name, classes in found.items():
        if len(classes) > 2:
            raise ValueError(
                f"{name} has {len(classes)} classes, but with several outputs each may have only two. "
                "Fit a model for each column, as scikit-learn's MultiOutputClassifier does."
            )
        if len(classes) == 1 and not is_pair:
            raise ValueError(f"{name} has only the class {classes.item(0)!r}. Write the labels as 0 and 1.")
        pairs.append(classes if len(classes) == 2 else np.sort(np.array(shared, classes.dtype)))
    return pairs
