"""Random draws as functions of a seed and of what they are for, never of a generator's state."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from fastensemble_kernels.cpu.hashing import draw_uniforms
from fastensemble_kernels.structs import allocate


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


def key_for(seed: int, purpose: str, index: int = 0) -> int:
    """A non-negative 63-bit key."""
    digest = hashlib.blake2b(f"{seed} {purpose} {index}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def uniforms(key: int, n_rows: int, first_row: int = 0) -> NDArray[np.float32]:
    """One draw from [0, 1) for each row."""
    out = allocate(n_rows, np.float32)
    draw_uniforms(key, first_row, n_rows, out)
    return out


def sample_rows(key: int, n_rows: int, size: int) -> NDArray[np.intp]:
    """About `size` rows, or all of them."""
    return np.arange(n_rows) if n_rows <= size else np.flatnonzero(uniforms(key, n_rows) < size / n_rows)


def first_rows_drawn(key: int, n_rows: int, count: int) -> NDArray[np.bool_]:
    """Marks exactly `count` rows: those with the lowest draws, and among equal draws the first."""
    ranks = (uniforms(key, n_rows) * 2.0**24).astype(np.int64) << 32 | np.arange(n_rows)
    return ranks <= np.partition(ranks, count - 1)[count - 1]
