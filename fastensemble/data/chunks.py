"""Passes over long vectors, in pieces that stay in the cache."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastensemble.threads import map_in_threads

R = TypeVar("R")
CHUNK_ROWS = 2**18
THREAD_ROWS = 2**21  # fewer are done before a thread has started


def in_chunks(function: Callable[[slice], R], n_rows: int, n_threads: int) -> list[R]:
    """The pieces do not depend on the threads, so neither does a sum of their floats."""
    pieces = [slice(first, min(first + CHUNK_ROWS, n_rows)) for first in range(0, n_rows, CHUNK_ROWS)]
    n_threads = max(min(n_threads, -(-n_rows // THREAD_ROWS)), 1)
    shares = [
        pieces[len(pieces) * at // n_threads : len(pieces) * (at + 1) // n_threads] for at in range(n_threads)
    ]
    results = map_in_threads(lambda share: list(map(function, share)), shares, n_threads)
    return [result for share in results for result in share]


def average(
    function: Callable[[NDArray[Any]], NDArray[Any]],
    values: NDArray[Any],
    weights: NDArray[Any] | None,
    n_threads: int,
) -> float:
    """The weighted mean of `function(values)`."""

    def total(rows: slice) -> float:
        terms = function(values[rows])
        return float((terms if weights is None else terms * weights[rows]).sum())

    total_weight = len(values) if weights is None else weights.sum()
    return math.fsum(in_chunks(total, len(values), n_threads)) / total_weight


def cast(codes: NDArray[Any], dtype: Any, n_threads: int) -> NDArray[Any]:
    """Whole numbers from 0 up, in a type that holds them. Bytes that stay bytes are not copied."""
    if codes.dtype.kind in "iu" and codes.itemsize == np.dtype(dtype).itemsize == 1:
        return np.ascontiguousarray(codes).view(dtype)
    out = np.empty(codes.shape, dtype)
    in_chunks(lambda rows: np.copyto(out[rows], codes[rows], "unsafe"), len(codes), n_threads)
    return out


def count_codes(codes: NDArray[Any], n_codes: int, n_threads: int) -> NDArray[np.int64]:
    """`np.bincount`, which would first copy all the codes to 64 bits."""

    def count(rows: slice) -> NDArray[Any]:
        if n_codes != 2:
            return np.bincount(codes[rows], minlength=n_codes)
        n_ones = np.count_nonzero(codes[rows])
        return np.array([rows.stop - rows.start - n_ones, n_ones])

    return np.sum(in_chunks(count, len(codes), n_threads if codes.itemsize > 1 else 1), axis=0)
