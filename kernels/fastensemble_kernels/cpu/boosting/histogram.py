"""Summing the words of a node's rows, by bin, for one panel of features."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.boosting.gradients import block_range
from fastensemble_kernels.cpu.boosting.partition import span_of
from fastensemble_kernels.cpu.boosting.state import (
    CHUNK_ROWS,
    COUNT,
    COUNT_BITS,
    GRADIENT,
    GRADIENT_SHIFT,
    HESSIAN,
    SUMS,
    Grower,
    Scratch,
)
from fastensemble_kernels.intrinsics import atomic_add, call, prefetch
from fastensemble_kernels.jit import Kernel, inline, inner, kernel
from fastensemble_kernels.layout import MAX_BINS, PANEL_BYTES
from fastensemble_kernels.vectors import Vector, bits, convert, every, full, lane, load, running_total, store

TILE = 14  # features whose tallies fit the first-level cache together
CELLS = 8  # drained at once
WIDE_CELL_WORDS = 2 * CELLS
LOOK_AHEAD = 32  # rows
STREAMED_SHARE = 0.7  # a root with more of the rows reads them all in order; the others' words are zero


@inline
def histogram_of(grower: Grower, node: int, slot: int) -> NDArray[np.float64]:
    first_cell = grower.panels.first_cell
    return grower.pool + SUMS * (
        grower.nodes[node].histogram * first_cell[grower.bins.n_features] + first_cell[slot]
    )


@inline
def _unpack_packed(tally: NDArray[np.int64]) -> tuple[Vector, Vector]:
    word = load(tally, CELLS)
    return convert(word >> GRADIENT_SHIFT, np.int32), word & (1 << GRADIENT_SHIFT) - 1


@inline
def _unpack_wide(tally: NDArray[np.int64]) -> tuple[Vector, Vector]:
    words = load(tally, WIDE_CELL_WORDS)
    return every(words, 2, 0), every(words, 2, 1)


def _drainer(n_words: int) -> Callable[..., None]:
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
        for slot in range(first_slot, panels.first_slot[panel + 1]):
            tally = scratch.tally + n_words * panels.tally_cell[slot]
            n_cells = panels.first_cell[slot + 1] - panels.first_cell[slot]
            if not is_final:
                seen = load(tally, group_words)
                for cell in range(CELLS, n_cells, CELLS):
                    seen |= load(tally + n_words * cell, group_words)
                if bits(every(seen, n_words, count_word) & CHUNK_ROWS != 0) == 0:
                    continue
            is_fresh = scratch.drained[slot - first_slot] == 0
            scratch.drained[slot - first_slot] = not is_final
            runs = target + SUMS * (panels.first_cell[slot] - panels.first_cell[first_slot])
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


def _dense_tallier(n_words: int) -> Callable[..., None]:
    @inline
    def add_tile(
        bins: NDArray[np.uint8], words: NDArray[np.int64], count: int, tally: NDArray[np.int64], width: int
    ) -> None:
        for row in range(count):
            word, row_bins = load(words + n_words * row, n_words), bins + row * PANEL_BYTES
            for feature in range(width):
                cell = tally + n_words * MAX_BINS * feature + n_words * row_bins[feature]
                store(cell, load(cell, n_words) + word)

    @inner
    def add_rows(
        bins: NDArray[np.uint8],
        words: NDArray[np.int64],
        count: int,
        tally: NDArray[np.int64],
        n_features: int,
    ) -> None:
        """Tiles have constant widths, so that their loops are unrolled."""
        while n_features:
            if n_features >= TILE and n_features != 16:
                width = TILE
                add_tile(bins, words, count, tally, TILE)
            elif n_features >= 8:
                width = 8
                add_tile(bins, words, count, tally, 8)
            elif n_features >= 3:
                width = 3
                add_tile(bins, words, count, tally, 3)
            else:
                width = 1
                add_tile(bins, words, count, tally, 1)
            bins, tally, n_features = bins + width, tally + n_words * MAX_BINS * width, n_features - width

    return add_rows


@cache
def histogram_task(n_words: int) -> Kernel:
    drain, add_rows = _drainer(n_words), _dense_tallier(n_words)

    @inline
    def gather_rows(
        grower: Grower, panel: int, start: int, rows: NDArray[np.uint16], count: int, scratch: Scratch
    ) -> None:
        """Copy scattered rows next to each other, in a loop short enough to keep many misses in flight."""
        bins = grower.bins.by_row + (panel * grower.bins.stride + start) * PANEL_BYTES
        words = grower.words + n_words * start
        near_bins, near_words = scratch.near_bins, scratch.near_words
        for at in range(count):
            row, ahead = rows[at], rows[min(at + LOOK_AHEAD, count - 1)]
            prefetch(bins + ahead * PANEL_BYTES)
            prefetch(words + n_words * ahead)
            store(near_bins + at * PANEL_BYTES, load(bins + row * PANEL_BYTES, PANEL_BYTES))
            store(near_words + n_words * at, load(words + n_words * row, n_words))

    @inline
    def add_entries(
        grower: Grower, panel: int, start: int, rows: NDArray[np.uint16], count: int, tally: NDArray[np.int64]
    ) -> None:
        panels, words = grower.panels, grower.words + n_words * start
        row_start = panels.row_start + ((panel - panels.n_dense) * (grower.rows.n_rows + 1) + start)
        entry_cell = panels.entry_cell + panels.first_entry[panel - panels.n_dense]
        for at in range(count):
            row = rows[at]
            word = load(words + n_words * row, n_words)
            for entry in range(row_start[row], row_start[row + 1]):
                cell = tally + n_words * entry_cell[entry]
                store(cell, load(cell, n_words) + word)

    @kernel
    def build_share(grower: Grower, task: int, worker: int) -> None:
        """The thread that finishes a panel's last share merges the shares and scans the panel."""
        share, scratch, panels, rows = grower.shares[task], grower.scratch[worker], grower.panels, grower.rows
        node, panel = grower.builds[share.build].node, share.panel
        first_slot, stop_slot = panels.first_slot[panel], panels.first_slot[panel + 1]
        histogram, partial_size = histogram_of(grower, node, first_slot), SUMS * panels.max_cells
        partials = grower.partials + share.first_partial * partial_size
        target = partials + (share.index - 1) * partial_size if share.index else histogram
        is_dense = panel < panels.n_dense
        streams = is_dense and node == 0 and grower.nodes[0].count > STREAMED_SHARE * rows.n_rows

        pending = 0  # rows since the last check for crowded cells
        for block in range(
            share.index * rows.n_blocks // share.count, (share.index + 1) * rows.n_blocks // share.count
        ):
            (start, stop), span = block_range(rows, block), span_of(grower, node, block)
            at, end = span[0], stop - start if streams else span[1]
            while at < end:
                count = min(end - at, CHUNK_ROWS - pending)
                if streams:
                    bins = grower.bins.by_row + (panel * rows.stride + start + at) * PANEL_BYTES
                    add_rows(
                        bins,
                        grower.words + n_words * (start + at),
                        count,
                        scratch.tally,
                        stop_slot - first_slot,
                    )
                elif is_dense:
                    gather_rows(grower, panel, start, grower.order + (start + at), count, scratch)
                    add_rows(
                        scratch.near_bins, scratch.near_words, count, scratch.tally, stop_slot - first_slot
                    )
                else:
                    add_entries(grower, panel, start, grower.order + (start + at), count, scratch.tally)
                at, pending = at + count, (pending + count) % CHUNK_ROWS
                if pending == 0:
                    drain(grower, panel, scratch, target, False)
        drain(grower, panel, scratch, target, True)

        if share.count > 1:
            arrived = grower.arrived + (share.build * panels.count + panel)
            if atomic_add(arrived, 1) < share.count - 1:
                return
            arrived[0] = 0
            for other in range(share.count - 1):
                partial = partials + other * partial_size
                for cell in range(
                    0, SUMS * (panels.first_cell[stop_slot] - panels.first_cell[first_slot]), CELLS
                ):
                    store(histogram + cell, load(histogram + cell, CELLS) + load(partial + cell, CELLS))
        if not grower.defers_scans:
            call(grower.rules.scan_panel, grower, share.build * panels.count + panel, worker)

    return build_share
