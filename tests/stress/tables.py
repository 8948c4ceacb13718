"""Random tables with sizes at the kernels' boundaries, and the same table in other containers."""

import numpy as np
import pandas as pd
from scipy import sparse

from fastensemble import Batches

# Of vectors, words, tiny nodes, sweeps, walks, tallies, shares, blocks and the sample for the edges.
ROW_BOUNDS = {4: 1, 8: 2, 16: 2, 32: 4, 64: 4, 128: 3, 256: 4, 512: 4, 1024: 2, 2048: 3, 4096: 2, 8192: 1}
ROW_BOUNDS |= {32768: 0.5, 65536: 0.25}
COLUMN_COUNTS = (1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 13, 14, 15, 16, 17, 27, 28, 29, 32, 33, 56, 57, 64, 65, 129)
VALUE_COUNTS = (1, 2, 3, 4, 5, 14, 15, 16, 17, 18, 31, 32, 33, 64, 253, 254, 255, 256, 257)
DTYPES = ("f8", "f8", "f8", "f4", "f4", "f4", "f2", "i1", "u1", "i2", "i8", "u4", "?")
MOST_CELLS = 140_000


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def row_count(rng):
    chances = np.array(list(ROW_BOUNDS.values()))
    bound = int(rng.choice(list(ROW_BOUNDS), p=chances / chances.sum()))
    return bound + pick(rng, -1, 0, 1, int(rng.integers(-bound // 2, bound // 2)))


def random_table(rng, n_rows):
    n_columns = pick(rng, *[count for count in COLUMN_COUNTS if count * n_rows <= MOST_CELLS or count == 1])
    dtype, zeros = np.dtype(pick(rng, *DTYPES)), pick(rng, (0,), (0,), (0, 0.5, 0.875, 0.97), (0.9, 0.99))
    return np.column_stack([_column(rng, n_rows, dtype, pick(rng, *zeros)) for _ in range(n_columns)])


def _column(rng, n_rows, dtype, zeros):
    if dtype.kind == "f" and rng.random() < 0.5:
        values = rng.standard_normal(n_rows).astype(dtype)
    else:
        values = (rng.integers(pick(rng, *VALUE_COUNTS), size=n_rows) - pick(rng, 0, 0, 2)).astype(dtype)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        odd = np.array([np.inf, -np.inf, limits.max, limits.min, limits.smallest_subnormal, -0.0], dtype)
        values = np.where(rng.random(n_rows) < pick(rng, 0, 0, 0, 0.1), rng.choice(odd, n_rows), values)
        values[rng.random(n_rows) < pick(rng, 0, 0, 0, 0, 0.01, 0.2, 0.2, 0.9, 1)] = np.nan
    values[rng.random(n_rows) < zeros] = 0
    return np.sort(values) if rng.random() < 0.1 else values


def signal(rng, X):
    """A noisy function of a few columns, of a size near 1."""
    ranks = X[:, rng.integers(X.shape[1], size=3)].argsort(axis=0, kind="stable").argsort(axis=0) / len(X)
    noise = pick(rng, 0, 0.1, 1) * rng.standard_normal(len(X))
    return np.sin(6 * ranks[:, 0]) + (ranks[:, 1] > 0.6) * ranks[:, 2] + noise


def _unaligned(X):
    moved = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    moved[:] = X
    return moved


def _sparse(X):
    return sparse.csr_array(X.astype(np.float32) if X.dtype == np.float16 else X)


def _with_long_indices(X):
    matrix = _sparse(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def _unsorted(X):
    matrix = _sparse(X[:, ::-1])
    return sparse.csr_matrix((matrix.data, X.shape[1] - 1 - matrix.indices, matrix.indptr), X.shape)


def _with_repeated_entries(X):
    """Each cell is stored twice: its value, even if that is 0, and a 0."""
    rows, columns = np.indices(X.shape).reshape(2, -1).repeat(2, axis=1)
    values = np.column_stack([X.ravel(), np.zeros(X.size, X.dtype)]).ravel().astype(_sparse(X).dtype)
    return sparse.csr_array((values, columns, rows.searchsorted(np.arange(len(X) + 1))), X.shape)


LAYOUTS = {
    "rows": lambda X: X.copy(),
    "columns": lambda X: X.copy("F"),
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[1::2, 2::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": _unaligned,
    "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "float64": lambda X: X.astype(np.float64),
    "frame": lambda X: pd.DataFrame(X.copy()),
    "csr": _sparse,
    "csc": lambda X: _sparse(X).tocsc(),
    "long indices": _with_long_indices,
    "unsorted": _unsorted,
    "repeated entries": _with_repeated_entries,
}


def in_batches(rng, X, layout):
    """Cut anywhere, so some are empty."""
    cuts = np.sort(rng.integers(len(X) + 1, size=rng.integers(5)))
    return Batches([LAYOUTS[layout](part) for part in np.split(X, cuts)])
