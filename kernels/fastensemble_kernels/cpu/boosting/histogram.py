"""Summing the words of a node's rows, by bin, for one panel of features."""

from collections.abc import Callable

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
    LANES,
    SUMS,
    Chunk,
    Grower,
    Scratch,
)
from fastensemble_kernels.intrinsics import (
    address_of,
    atomic_add,
    call,
    pointer_to,
    prefetch,
    prefetch_for_later,
)
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.layout import MAX_BINS, PANEL_BYTES
from fastensemble_kernels.vectors import (
    Vector,
    arange,
    bits,
    convert,
    every,
    full,
    lane,
    load,
    running_total,
    store,
)

TILE = 14  # features whose tallies fit the first-level cache together
CELLS = 8  # drained at once
WIDE_CELL_WORDS = 2 * CELLS
LOOK_AHEAD = 32  # rows
STREAMED_SHARE = 0.7  # a root with more of the rows reads them all in order; the others' words are zero


@inline
def histogram_of(grower: Grower, node: int, slot: int) -> NDArray[np.float64]:
    return grower.pool + SUMS * (
        grower.nodes[node].histogram * grower.panels.n_cells + grower.panels.first_cell[slot]
    )


@inline
def cells_of(grower: Grower, slot: int) -> int:
    return grower.panels.first_cell[slot + 1] - grower.panels.first_cell[slot]


@inline
def rows_in(runs: NDArray[np.float64], n_cells: int) -> float:
    """Of one feature's histogram. If it is 0, the other cells may hold anything."""
    return runs[SUMS * n_cells - 1]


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
        is_whole = scratch.chunk.is_whole and not grower.defers_scans  # so nothing will be added to it
        skips_empty = is_whole and panel >= panels.n_dense
        for slot in range(first_slot, panels.first_slot[panel + 1]):
            tally = scratch.tally + n_words * panels.tally_cell[slot]
            n_cells = cells_of(grower, slot)
            runs = target + SUMS * (panels.first_cell[slot] - panels.first_cell[first_slot])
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


def _dense_tallier(n_words: int) -> Callable[..., None]:
    @inline
    def add_tile(
        chunk: Chunk, first: int, width: int, tally: NDArray[np.int64], ahead: int, row_bytes: int
    ) -> None:
        """Meanwhile, fetch the next chunk's rows of the array at `ahead`: adding leaves the memory idle."""
        bins, words, next_rows = chunk.bins + first, chunk.words, chunk.next_rows
        tally = tally + n_words * MAX_BINS * first
        for row in range(chunk.count):
            prefetch_for_later(pointer_to(ahead + next_rows[row] * row_bytes, np.uint8))
            word, row_bins = load(words + n_words * row, n_words), bins + row * PANEL_BYTES
            for feature in range(width):
                cell = tally + n_words * MAX_BINS * feature + n_words * row_bins[feature]
                store(cell, load(cell, n_words) + word)

    @inner
    def add_chunk(chunk: Chunk, n_features: int, tally: NDArray[np.int64], bins: int, words: int) -> None:
        """Tiles have constant widths, so that their loops are unrolled."""
        first, ahead, row_bytes = 0, bins, PANEL_BYTES
        while first < n_features:
            if n_features - first >= TILE and n_features != 16:
                add_tile(chunk, first, TILE, tally, ahead, row_bytes)
                first += TILE
            elif n_features - first >= 8:
                add_tile(chunk, first, 8, tally, ahead, row_bytes)
                first += 8
            elif n_features - first >= 3:
                add_tile(chunk, first, 3, tally, ahead, row_bytes)
                first += 3
            else:
                add_tile(chunk, first, 1, tally, ahead, row_bytes)
                first += 1
            ahead, row_bytes = words, 8 * n_words

    return add_chunk


@inner
def _list_next_rows(grower: Grower, node: int, chunk: Chunk, streams: bool) -> int:
    """Move on by up to CHUNK_ROWS of the node's rows, and list them in `next_rows`. Returns how many."""
    count = 0
    while count < CHUNK_ROWS and chunk.block < chunk.stop_block:
        (start, stop), span = block_range(grower.rows, chunk.block), span_of(grower, node, chunk.block)
        first, listed = start + span[0] + chunk.taken, chunk.next_rows + count
        remaining = (stop if streams else start + span[1]) - first
        n_rows = min(remaining, CHUNK_ROWS - count)
        for at in range(0, n_rows, LANES):
            in_block = convert(load(grower.order + (first + at), LANES), np.int32)
            store(listed + at, arange(LANES, np.int32) + (first + at) if streams else in_block + start)
        count, chunk.taken = count + n_rows, chunk.taken + n_rows
        if n_rows == remaining:
            chunk.block, chunk.taken = chunk.block + 1, 0
    return count


@variants((1,), (2,))
def histogram_task(n_words: int) -> Kernel:
    drain, add_chunk = _drainer(n_words), _dense_tallier(n_words)

    @inline
    def gather_rows(chunk: Chunk, bins: NDArray[np.uint8], words: NDArray[np.int64]) -> None:
        """Copy scattered rows next to each other, in a loop short enough to keep many misses in flight."""
        rows, near_bins, near_words = chunk.rows, chunk.bins, chunk.words
        for at in range(chunk.count):
            row, ahead = rows[at], rows[at + LOOK_AHEAD]
            prefetch(bins + ahead * PANEL_BYTES)
            prefetch(words + n_words * ahead)
            store(near_bins + at * PANEL_BYTES, load(bins + row * PANEL_BYTES, PANEL_BYTES))
            store(near_words + n_words * at, load(words + n_words * row, n_words))

    @inline
    def add_entries(grower: Grower, panel: int, chunk: Chunk, tally: NDArray[np.int64]) -> None:
        panels, words, rows = grower.panels, grower.words, chunk.rows
        row_start = panels.row_start + (panel - panels.n_dense) * (grower.rows.n_rows + 1)
        entry_cell = panels.entry_cell + panels.first_entry[panel - panels.n_dense]
        for at in range(chunk.count):
            row = rows[at]
            word = load(words + n_words * row, n_words)
            for entry in range(row_start[row], row_start[row + 1]):
                cell = tally + n_words * entry_cell[entry]
                store(cell, load(cell, n_words) + word)

    @inline
    def tally_rows(
        grower: Grower, node: int, panel: int, scratch: Scratch, target: NDArray[np.float64]
    ) -> None:
        panels, chunk, is_dense = grower.panels, scratch.chunk, panel < grower.panels.n_dense
        streams = is_dense and node == 0 and grower.nodes[0].count > STREAMED_SHARE * grower.rows.n_rows
        bins, words = grower.bins.by_row + panel * grower.bins.stride * PANEL_BYTES, grower.words
        n_next = _list_next_rows(grower, node, chunk, streams)
        while True:
            chunk.rows, chunk.next_rows, chunk.count = chunk.next_rows, chunk.rows, n_next
            n_next = _list_next_rows(grower, node, chunk, streams)
            if streams:
                chunk.bins, chunk.words = bins + chunk.rows[0] * PANEL_BYTES, words + n_words * chunk.rows[0]
            elif is_dense:
                chunk.bins, chunk.words = scratch.near_bins, scratch.near_words
                gather_rows(chunk, bins, words)
            if is_dense:
                n_features = panels.first_slot[panel + 1] - panels.first_slot[panel]
                add_chunk(chunk, n_features, scratch.tally, address_of(bins), address_of(words))
            else:
                add_entries(grower, panel, chunk, scratch.tally)
            drain(grower, panel, scratch, target, n_next == 0)
            if n_next == 0:
                return

    @kernel
    def build_share(grower: Grower, task: int, worker: int) -> None:
        """The thread that finishes a panel's last share merges the shares and scans the panel."""
        share, scratch, panels = grower.shares[task], grower.scratch[worker], grower.panels
        node, panel, n_blocks = grower.builds[share.build].node, share.panel, grower.rows.n_blocks
        first_slot, stop_slot = panels.first_slot[panel], panels.first_slot[panel + 1]
        histogram, partial_size = histogram_of(grower, node, first_slot), SUMS * panels.max_cells
        partials = grower.partials + share.first_partial * partial_size
        scratch.chunk.is_whole = share.count == 1
        scratch.chunk.block = share.index * n_blocks // share.count
        scratch.chunk.stop_block = (share.index + 1) * n_blocks // share.count
        tally_rows(
            grower,
            node,
            panel,
            scratch,
            partials + (share.index - 1) * partial_size if share.index else histogram,
        )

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
