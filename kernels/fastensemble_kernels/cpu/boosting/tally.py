"""A thread's tally: adding the words of rows to it, and draining it into a histogram."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.boosting.state import (
    CHUNK_ROWS,
    COUNT,
    COUNT_BITS,
    GRADIENT,
    GRADIENT_SHIFT,
    HESSIAN,
    LANES,
    SUMS,
    Chunk,
    Grower,
    Scratch,
)
from fastensemble_kernels.intrinsics import pointer_to, prefetch_for_later
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.layout import MAX_BINS, PANEL_BYTES
from fastensemble_kernels.vectors import Vector, bits, convert, every, full, lane, load, running_total, store

TILE = 14  # features whose tallies fit the first-level cache together
CELLS = 8  # drained at once
WIDE_CELL_WORDS = 2 * CELLS


@inline
def cells_of(grower: Grower, slot: int) -> int:
    return grower.panels.first_cell[slot + 1] - grower.panels.first_cell[slot]


@inline
def is_drawn(grower: Grower, slot: int) -> bool:
    """Whether the tree may use the feature."""
    return grower.column[grower.bins.feature_at[slot]] < grower.rules.n_columns


@inline
def _unpack_packed(tally: NDArray[np.int64]) -> tuple[Vector, Vector]:
    word = load(tally, CELLS)
    return convert(word >> GRADIENT_SHIFT, np.int32), word & (1 << GRADIENT_SHIFT) - 1


@inline
def _unpack_wide(tally: NDArray[np.int64]) -> tuple[Vector, Vector]:
    words = load(tally, WIDE_CELL_WORDS)
    return every(words, 2, 0), every(words, 2, 1)


def drainer(n_words: int, skips_columns: bool) -> Callable[..., None]:
    unpack, integer = (_unpack_packed, np.int32) if n_words == 1 else (_unpack_wide, np.int64)
    group_words, count_word = n_words * CELLS, n_words - 1

    @inline
    def extend(run: NDArray[np.float64], sums: Vector, before: Vector, is_fresh: bool) -> Vector:
        cumulative = running_total(sums)
        store(run, cumulative + before if is_fresh else cumulative + before + load(run, CELLS))
        return before + lane(cumulative, CELLS - 1)

    @inner
    def drain(
        grower: Grower, panel: int, scratch: Scratch, target: NDArray[np.float64], is_final: bool
    ) -> None:
        """Move tallies into a panel's histogram: all of them, or only those with a crowded cell."""
        panels, gradient_unit, hessian_unit = grower.panels, grower.gradient_unit, grower.hessian_unit
        first_slot = panels.first_slot[panel]
        is_whole = scratch.chunk.is_whole and not grower.defers_scans  # so nothing will be added to it
        skips_empty = is_whole and panel >= panels.n_dense
        for slot in range(first_slot, panels.first_slot[panel + 1]):
            tally = scratch.tally + n_words * panels.tally_cell[slot]
            n_cells = cells_of(grower, slot)
            runs = target + SUMS * (panels.first_cell[slot] - panels.first_cell[first_slot])
            if skips_columns and panel < panels.n_dense and not is_drawn(grower, slot):
                runs[SUMS * n_cells - 1] = 0
                continue
            is_fresh = scratch.drained[slot - first_slot] == 0
            if not is_final or (skips_empty and is_fresh):
                seen = load(tally, group_words)
                for cell in range(CELLS, n_cells, CELLS):
                    seen |= load(tally + n_words * cell, group_words)
                counts_seen = every(seen, n_words, count_word)
                if not is_final and bits(counts_seen & CHUNK_ROWS != 0) == 0:
                    continue
                if is_final and bits(counts_seen != 0) == 0:
                    runs[SUMS * n_cells - 1] = 0
                    continue
            scratch.drained[slot - first_slot] = not is_final
            gradient = hessian = count = full(CELLS, 0, np.float64)
            for cell in range(0, n_cells, CELLS):
                high, low = unpack(tally + n_words * cell)
                store(tally + n_words * cell, full(group_words, 0, np.int64))
                gradients = convert(high, np.float64) * gradient_unit
                hessians = convert(convert(low >> COUNT_BITS, integer), np.float64) * hessian_unit
                counts = convert(convert(low, np.int32) & (1 << COUNT_BITS) - 1, np.float64)
                gradient = extend(runs + (GRADIENT * n_cells + cell), gradients, gradient, is_fresh)
                hessian = extend(runs + (HESSIAN * n_cells + cell), hessians, hessian, is_fresh)
                count = extend(runs + (COUNT * n_cells + cell), counts, count, is_fresh)

    return drain


def _tile_adder(width: int, n_words: int, skips_columns: bool) -> Callable[..., None]:
    """The width is built in. As an argument, LLVM would unroll by 8 and leave a slow loop for the rest."""

    @inline
    def add_tile(chunk: Chunk, first: int, tally: NDArray[np.int64], ahead: int, row_bytes: int) -> None:
        """Meanwhile, fetch the next chunk's rows of the array at `ahead`: adding leaves the memory idle."""
        listed, skipped = load(chunk.features + first, LANES), 0 if skips_columns else first
        bins, words, next_rows = chunk.bins + skipped, chunk.words, chunk.next_rows
        tally = tally + n_words * MAX_BINS * skipped
        for row in range(chunk.count):
            prefetch_for_later(pointer_to(ahead + next_rows[row] * row_bytes, np.uint8))
            word, row_bins = load(words + n_words * row, n_words), bins + row * PANEL_BYTES
            for index in range(width):
                feature = np.int64(lane(listed, index)) if skips_columns else index
                cell = tally + n_words * MAX_BINS * feature + n_words * row_bins[feature]
                store(cell, load(cell, n_words) + word)

    return add_tile


def dense_tallier(n_words: int, skips_columns: bool) -> Callable[..., None]:
    add_full_tile, add_8, add_3, add_1 = (
        _tile_adder(each, n_words, skips_columns) for each in (TILE, 8, 3, 1)
    )

    @inner
    def add_chunk(chunk: Chunk, n_features: int, tally: NDArray[np.int64], bins: int, words: int) -> None:
        first, ahead, row_bytes = 0, bins, PANEL_BYTES
        while first < n_features:
            if n_features - first >= TILE and n_features != 16:
                add_full_tile(chunk, first, tally, ahead, row_bytes)
                first += TILE
            elif n_features - first >= 8:
                add_8(chunk, first, tally, ahead, row_bytes)
                first += 8
            elif n_features - first >= 3:
                add_3(chunk, first, tally, ahead, row_bytes)
                first += 3
            else:
                add_1(chunk, first, tally, ahead, row_bytes)
                first += 1
            ahead, row_bytes = words, 8 * n_words

    return add_chunk
