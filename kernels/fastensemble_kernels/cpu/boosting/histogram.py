"""Summing the words of a node's rows, by bin, for one panel of features."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.boosting.gradients import block_range
from fastensemble_kernels.cpu.boosting.partition import span_of
from fastensemble_kernels.cpu.boosting.state import (
    ADDED_BLOCKS,
    CHUNK_ROWS,
    CLAIMED_BLOCKS,
    COUNTERS,
    LANES,
    STARTED_SHARES,
    SUMS,
    Chunk,
    Grower,
    Scratch,
)
from fastensemble_kernels.cpu.boosting.tally import CELLS, dense_tallier, drainer, is_drawn
from fastensemble_kernels.intrinsics import address_of, atomic_add, atomic_load, call, prefetch
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.layout import PANEL_BYTES
from fastensemble_kernels.vectors import arange, convert, load, store

LOOK_AHEAD = 32  # rows
STREAMED_SHARE = 0.7  # a root with more of the rows reads them all in order; the others' words are zero


@inline
def histogram_of(grower: Grower, node: int, slot: int) -> NDArray[np.float64]:
    cell = grower.nodes[node].histogram * grower.panels.n_cells + grower.panels.first_cell[slot]
    return grower.pool + SUMS * cell


@inline
def rows_in(runs: NDArray[np.float64], n_cells: int) -> float:
    """Of one feature's histogram. If it is 0, the other cells may hold anything."""
    return runs[SUMS * n_cells - 1]


@inline
def _claim_block(grower: Grower, chunk: Chunk) -> bool:
    chunk.block, chunk.taken = atomic_add(chunk.progress + CLAIMED_BLOCKS, 1), 0
    chunk.n_claimed += chunk.block < grower.rows.n_blocks
    return chunk.block < grower.rows.n_blocks


@inner
def _list_next_rows(grower: Grower, node: int, chunk: Chunk, streams: bool) -> int:
    """Move on by up to CHUNK_ROWS of the node's rows, and list them in `next_rows`. Returns how many."""
    count = 0
    while count < CHUNK_ROWS and chunk.block < grower.rows.n_blocks:
        (start, stop), span = block_range(grower.rows, chunk.block), span_of(grower, node, chunk.block)
        first, listed = start + span[0] + chunk.taken, chunk.next_rows + count
        remaining = (stop if streams else start + span[1]) - first
        n_rows = min(remaining, CHUNK_ROWS - count)
        for at in range(0, n_rows, LANES):
            in_block = convert(load(grower.order + (first + at), LANES), np.int32)
            store(listed + at, arange(LANES, np.int32) + (first + at) if streams else in_block + start)
        count, chunk.taken = count + n_rows, chunk.taken + n_rows
        if n_rows == remaining:
            _claim_block(grower, chunk)
            if streams:  # the rows of a chunk must be consecutive
                break
    return count


@inline
def _list_drawn_features(grower: Grower, panel: int, chunk: Chunk) -> int:
    first_slot, count = grower.panels.first_slot[panel], 0
    for slot in range(first_slot, grower.panels.first_slot[panel + 1]):
        chunk.features[count] = slot - first_slot
        count += is_drawn(grower, slot)
    return count


@variants(*product((1, 2), (False, True)))
def histogram_task(n_words: int, skips_columns: bool) -> Kernel:
    drain, add_chunk = drainer(n_words, skips_columns), dense_tallier(n_words, skips_columns)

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
        n_features = panels.first_slot[panel + 1] - panels.first_slot[panel]
        if skips_columns and is_dense:
            n_features = _list_drawn_features(grower, panel, chunk)
            while n_features == 0 and _claim_block(grower, chunk):
                pass
        n_next, chunk.n_added = _list_next_rows(grower, node, chunk, streams), 0
        while True:
            chunk.rows, chunk.next_rows, chunk.count = chunk.next_rows, chunk.rows, n_next
            chunk.n_added += chunk.count
            n_next = _list_next_rows(grower, node, chunk, streams)
            if streams:
                chunk.bins, chunk.words = bins + chunk.rows[0] * PANEL_BYTES, words + n_words * chunk.rows[0]
            elif is_dense:
                chunk.bins, chunk.words = scratch.near_bins, scratch.near_words
                gather_rows(chunk, bins, words)
            if is_dense:
                add_chunk(chunk, n_features, scratch.tally, address_of(bins), address_of(words))
            else:
                add_entries(grower, panel, chunk, scratch.tally)
            drain(grower, panel, scratch, target, n_next == 0)
            if n_next == 0:
                return

    @kernel
    def build_share(grower: Grower, task: int, worker: int) -> None:
        """The thread that adds a panel's last block merges the shares and scans the panel."""
        share, scratch, panels = grower.shares[task], grower.scratch[worker], grower.panels
        node, panel, chunk = grower.builds[share.build].node, share.panel, scratch.chunk
        progress = grower.progress + COUNTERS * (share.build * panels.count + panel)
        chunk.progress, chunk.n_claimed, chunk.is_whole = progress, 0, share.count == 1
        if not _claim_block(grower, chunk):
            return
        first_slot, stop_slot = panels.first_slot[panel], panels.first_slot[panel + 1]
        histogram, partial_size = histogram_of(grower, node, first_slot), SUMS * panels.max_cells
        partials = grower.partials + share.first_partial * partial_size
        n_earlier = atomic_add(progress + STARTED_SHARES, 1)
        target = partials + (n_earlier - 1) * partial_size if n_earlier else histogram
        tally_rows(grower, node, panel, scratch, target)

        if atomic_add(progress + ADDED_BLOCKS, chunk.n_claimed) + chunk.n_claimed < grower.rows.n_blocks:
            return
        n_cells = panels.first_cell[stop_slot] - panels.first_cell[first_slot]
        for other in range(atomic_load(progress + STARTED_SHARES) - 1):
            partial = partials + other * partial_size
            for cell in range(0, SUMS * n_cells, CELLS):
                store(histogram + cell, load(histogram + cell, CELLS) + load(partial + cell, CELLS))
        if not grower.defers_scans:
            call(grower.rules.scan_panel, grower, share.build * panels.count + panel, worker)

    return build_share
