"""Putting meta features in front of the user's columns, in the user's kind of container."""

from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.sources import as_array


def in_front_of(X: Any, features: NDArray[np.float64], names: list[str]) -> Any:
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
