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
MOST_ROWS = (1 << COUNT_BITS) - 1  # that one word can count
Units = tuple[float, float]  # of the gradients and the hessians


@inline
def cells_of(grower: Grower, slot: int) -> int:
    return grower.panels.first_cell[slot + 1] - grower.panels.first_cell[slot]


@inline
def is_drawn(grower: Grower, slot: int) -> bool:
    """Whether the tree may use the feature."""
    return grower.column[grower.bins.feature_at[slot]] < grower.rules.n_columns


@inline
def _load_packed(tally: NDArray[np.int64]) -> tuple[Vector, Vector]:
    """The words that hold the gradients, and those that hold the hessians and the counts."""
    words = load(tally, CELLS)
    return words, words


@inline
def _load_wide(tally: NDArray[np.int64]) -> tuple[Vector, Vector]:
    words = load(tally, WIDE_CELL_WORDS)
    return every(words, 2, 0), every(words, 2, 1)


@inline
def _accumulated(sums: Vector, before: Vector) -> tuple[Vector, Vector]:
    """The totals up to each of these cells, and what comes `before` the next ones."""
    cumulative = running_total(sums)
    return cumulative + before, before + lane(cumulative, CELLS - 1)


@inline
def _extend(run: NDArray[np.float64], sums: Vector, before: Vector, is_fresh: bool) -> Vector:
    totals, before = _accumulated(sums, before)
    store(run, totals if is_fresh else totals + load(run, CELLS))
    return before


def _feature_movers(n_words: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """Both empty one feature's tally into its runs. The quicker one needs fresh runs, and few rows."""
    load_words, integer = (_load_packed, np.int32) if n_words == 1 else (_load_wide, np.int64)
    gradient_shift, low_bits = (GRADIENT_SHIFT, (1 << GRADIENT_SHIFT) - 1) if n_words == 1 else (0, -1)
    group_words = n_words * CELLS

    @inline
    def take(tally: NDArray[np.int64], cell: int) -> tuple[Vector, Vector]:
        words = load_words(tally + n_words * cell)
        store(tally + n_words * cell, full(group_words, 0, np.int64))
        return words

    @inline
    def as_sums(high: Vector, low: Vector, units: Units) -> tuple[Vector, Vector, Vector]:
        gradients = convert(convert(high >> gradient_shift, integer), np.float64)
        hessians = convert(convert((low & low_bits) >> COUNT_BITS, integer), np.float64)
        counts = convert(convert(low, np.int32) & MOST_ROWS, np.float64)
        return gradients * units[GRADIENT], hessians * units[HESSIAN], counts

    @inline
    def move_few_rows(
        tally: NDArray[np.int64], runs: NDArray[np.float64], n_cells: int, units: Units
    ) -> None:
        """Even their total fits a word, so they are accumulated before they are taken apart."""
        high_before = low_before = full(CELLS, 0, np.int64)
        for cell in range(0, n_cells, CELLS):
            high, low = take(tally, cell)
            high, high_before = _accumulated(high, high_before)
            low, low_before = _accumulated(low, low_before)
            gradients, hessians, counts = as_sums(high, low, units)
            store(runs + (GRADIENT * n_cells + cell), gradients)
            store(runs + (HESSIAN * n_cells + cell), hessians)
            store(runs + (COUNT * n_cells + cell), counts)

    @inline
    def move_any_rows(
        tally: NDArray[np.int64], runs: NDArray[np.float64], n_cells: int, units: Units, is_fresh: bool
    ) -> None:
        gradient = hessian = count = full(CELLS, 0, np.float64)
        for cell in range(0, n_cells, CELLS):
            high, low = take(tally, cell)
            gradients, hessians, counts = as_sums(high, low, units)
            gradient = _extend(runs + (GRADIENT * n_cells + cell), gradients, gradient, is_fresh)
            hessian = _extend(runs + (HESSIAN * n_cells + cell), hessians, hessian, is_fresh)
            count = _extend(runs + (COUNT * n_cells + cell), counts, count, is_fresh)

    return move_few_rows, move_any_rows


def drainer(n_words: int, skips_columns: bool) -> Callable[..., None]:
    move_few_rows, move_any_rows = _feature_movers(n_words)
    group_words, count_word = n_words * CELLS, n_words - 1

    @inner
    def drain(
        grower: Grower, panel: int, scratch: Scratch, target: NDArray[np.float64], is_final: bool
    ) -> None:
        """Move tallies into a panel's histogram: all of them, or only those with a crowded cell."""
        panels, units = grower.panels, (grower.gradient_unit, grower.hessian_unit)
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
            if is_fresh and scratch.chunk.n_added <= MOST_ROWS:
                move_few_rows(tally, runs, n_cells, units)
            else:
                move_any_rows(tally, runs, n_cells, units, is_fresh)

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
