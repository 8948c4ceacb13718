"""Hashes of data and parameters that are the same in every process."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series
from scipy import sparse

from fastensemble.data.table import Table

CHUNK_CELLS = 2**20


def fingerprint(value: Any) -> str:
    """Functions count by their names. A table whose rows are not at hand has a method `digest`."""
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(ascii(piece).encode() if isinstance(piece, str) else piece)
    return digest.hexdigest()


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bytes | Number | os.PathLike):
        yield repr(value)
    elif hasattr(value, "digest"):
        yield value.digest()
    elif isinstance(value, Table):
        yield from _pieces([value.n_rows, value.n_columns, value.columns, value.selection])
        step = max(CHUNK_CELLS // value.n_columns, 1)
        if value.is_sparse or value.is_streamed:
            yield from _pieces(value.matrix)
        elif value.matrix is not None:
            for first in range(0, value.matrix.shape[0], step):
                yield from _pieces(value.matrix[first : first + step])
    elif sparse.issparse(value):
        yield from _pieces([value.shape, value.indptr, value.indices, value.data])
    elif isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        yield f"{value.dtype.str}{value.shape}"
        yield np.ravel(value).view(np.uint8)
    elif isinstance(value, Mapping) or is_pandas_series(value):
        yield from _pieces({(fingerprint(key), fingerprint(item)) for key, item in value.items()})
    elif isinstance(value, Set):
        yield repr(sorted(map(fingerprint, value)))
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _pieces([getattr(value, each.name) for each in fields(value)])
    elif isinstance(value, partial):
        yield from _pieces([value.func, value.args, value.keywords])
    elif hasattr(value, "__len__") and not callable(value):
        items = value.tolist() if isinstance(value, np.ndarray) else list(value)
        yield f"{len(items)} items"
        for item in items:
            yield from _pieces(item)
    else:
        yield str(getattr(value, "__qualname__", None) or _without_address(value))


def _without_address(value: Any) -> str:
    text = repr(value)
    return type(value).__qualname__ if " at 0x" in text else text
