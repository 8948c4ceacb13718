"""Dask collections as runs of whole rows."""

from collections.abc import Sequence
from typing import Any

import dask.array
import numpy as np
from dask.delayed import Delayed

from fastensemble.data.column import has_huge_integers


def partitions_of(collection: Any, optimized: bool = False) -> list[Delayed]:
    """Collections whose rows must match are not to be `optimized`.

    Dask would give each a copy of the steps that they share, and a random one could then order them apart.
    """
    if collection.ndim == 0:
        raise TypeError("A Dask scalar has no rows. Pass the result of its compute().")
    if not isinstance(collection, dask.array.Array):
        return collection.to_delayed(optimize_graph=optimized)
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    # An array's optimised graph would no longer keep its persisted chunks alive.
    return whole_rows.to_delayed(optimize_graph=False).ravel().tolist()


def concatenated(parts: Sequence[Any]) -> Any:
    """Computed partitions, as the array, series or frame that they make up. Their types may differ."""
    parts = [part for part in parts if len(part)] or parts[:1]  # an empty one has no say in the type
    whole = _end_to_end(parts)
    if whole.ndim == 1 and whole.dtype.kind == "f" and any(map(has_huge_integers, parts)):
        return _end_to_end([part.astype(object) for part in parts])  # rounding could merge labels or groups
    return whole


def _end_to_end(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return (np.ma if any(map(np.ma.isMaskedArray, parts)) else np).concatenate(parts)
    import pandas  # which arrays do not need
    from dask.dataframe.dispatch import concat

    try:
        return concat(list(parts), ignore_index=True)
    except (AttributeError, TypeError):  # Dask joins categories only with others of their type
        return pandas.concat(parts, ignore_index=True)


def require_table(X: Any, name: str) -> None:
    if X.ndim != 2:
        raise ValueError(f"{name} must be a 2D table of rows and columns, but has {X.ndim} dimension(s).")
