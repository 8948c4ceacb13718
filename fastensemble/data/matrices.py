"""Make dense and sparse numeric arrays safe for the kernels, copying only when there is no other way."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.column import LARGEST_EXACT_INTEGER, exceeds_float_precision

KERNEL_DTYPES = frozenset(map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))
_CELLS_PER_SCAN = 2**20


def kernel_ready(numbers: NDArray[Any]) -> NDArray[Any]:
    """The same numbers, aligned and in a native dtype that compiled code can read."""
    dtype = numbers.dtype
    if dtype in KERNEL_DTYPES and numbers.flags.aligned:
        return numbers
    if dtype.kind == "b":
        return numbers.view(np.uint8)
    if dtype.kind == "f":
        return numbers.astype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return numbers.astype(dtype.newbyteorder("="))


def canonical_csr(X: Any) -> Any:
    """A CSR array with indices that are in range, sorted and free of duplicates."""
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X has dtype {X.dtype}. Pass real numbers.")
    try:
        # SciPy's conversions trust the indices too, so they are checked first.
        checked = _checked_view(X if X.format in ("csr", "csc", "bsr", "coo") else X.tocsr())
    except ValueError as error:
        raise ValueError(
            f"X is a malformed sparse matrix ({error}). Build it again from valid indices."
        ) from error
    matrix = checked.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix.data = kernel_ready(matrix.data)
    return matrix


def _checked_view(X: Any) -> Any:
    """A new object over the same buffers: SciPy's checks write to the object, and its flags may be stale."""
    # Booleans stay as they are until duplicates have been merged, since True + True is True.
    data = np.ascontiguousarray(X.data if X.dtype == bool else kernel_ready(X.data))
    if X.format == "coo":
        return sparse.coo_array((data, (X.row, X.col)), shape=X.shape)
    parts = data, np.ascontiguousarray(X.indices), np.ascontiguousarray(X.indptr)
    view = getattr(sparse, f"{X.format}_array")(parts, shape=X.shape)
    if (view.indptr[1:] < view.indptr[:-1]).any():
        raise ValueError("indptr must not decrease")
    view.check_format(full_check=True)
    return view


def huge_integer_columns(matrix: Any) -> list[int]:
    """Positions of the integer columns that float64 cannot hold exactly."""
    stored = matrix.data if sparse.issparse(matrix) else matrix
    if stored.dtype.kind == "f" or stored.dtype.itemsize < 8 or not exceeds_float_precision(stored):
        return []
    if sparse.issparse(matrix):
        return np.unique(matrix.indices[np.abs(stored.astype(float)) >= LARGEST_EXACT_INTEGER]).tolist()
    magnitudes = np.maximum(-matrix.min(axis=0).astype(float), matrix.max(axis=0))
    return np.flatnonzero(magnitudes >= LARGEST_EXACT_INTEGER).tolist()


def empty_columns(matrix: Any) -> list[int]:
    """Positions of the columns that hold nothing but NaN."""
    if matrix.dtype.kind != "f":
        return []
    first_row = matrix[:1].toarray() if sparse.issparse(matrix) else matrix[:1]
    candidates = np.flatnonzero(np.isnan(first_row))
    start = 1
    while len(candidates) and start < matrix.shape[0]:
        stop = start + max(1, min(start, _CELLS_PER_SCAN // len(candidates)))
        block = matrix[start:stop, candidates]
        candidates = candidates[np.isnan(block.toarray() if sparse.issparse(block) else block).all(axis=0)]
        start = stop
    return candidates.tolist()
