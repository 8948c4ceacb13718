"""Randomness as a pure function of a key, so that no arrangement of the work can change a model."""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.vectors import Vector, arange, convert, reinterpret, store

LANES = 16


@inline
def mix(key: int, value: int) -> int:
    """A new non-negative key from a key and a small number (the SplitMix64 generator)."""
    state = np.uint64(key) + np.uint64(value + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((state ^ (state >> np.uint64(31))) >> np.uint64(1)))


@inline
def below(key: int, limit: int) -> int:
    """A key as a uniform draw from range(limit), for limits up to 2**31."""
    return int(np.int64((np.uint64(key >> 30) * np.uint64(limit)) >> np.uint64(33)))


@inline
def row_uniforms(key: int, first_row: int) -> Vector:
    """Float32 draws from [0, 1) for LANES consecutive rows."""
    state = (arange(LANES, np.uint32) + first_row) * 0x9E3779B1 + key
    state = (state ^ (state >> 16)) * 0x7FEB352D ^ (key >> 32)
    state = (state ^ (state >> 15)) * 0x846CA68B
    return convert(reinterpret((state ^ (state >> 16)) >> 8, np.int32), np.float32) * 2.0**-24


@kernel
def draw_uniforms(key: int, first_row: int, count: int, out: NDArray[np.float32]) -> None:
    """`out` needs room for `count` rounded up to LANES."""
    for row in range(0, count, LANES):
        store(out + row, row_uniforms(key, first_row + row))


@inner
def column_rank(key: int, column: int, n_columns: int) -> int:
    """A column's place in the random order that belongs to `key`, without building that order.

    A keyed bijection of a power-of-two range is repeated until it lands inside range(n_columns). The
    reflection and rotation before it make every place, and every order of two columns, equally likely.
    """
    width = 1
    while 1 << width < n_columns:
        width += 1
    mask, shift, salt = (1 << width) - 1, (width + 1) // 2, mix(key, 2)
    turned = n_columns - 1 - column if salt & 1 else column
    rank = (turned + below(mix(key, 3), n_columns)) % n_columns
    while True:
        for step in range(1, 5):
            rank = (rank * ((key >> 7 * step) & mask | 1) + ((salt >> 7 * step) & mask)) & mask
            rank ^= rank >> shift
        if rank < n_columns:
            return rank


@kernel
def deal_rows(key: int, first: int, count: int, n_copies: int, n_rows: int, draws: NDArray[np.int32]) -> None:
    """Count in `draws` the rows at `count` places, from `first`, of a shuffled deck of copies of the rows."""
    for place in range(first, first + count):
        draws[column_rank(key, place, n_copies * n_rows) % n_rows] += 1
