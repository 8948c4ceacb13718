"""Reading the bins of a tiny node, which compares all pairs of its rows instead of filling a histogram.

`offsets` holds two lists: where the rows lie in a panel, and where in `node_bins`. Spare lanes repeat a row.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.columns import panel_bytes, read_sparse_bins
from fastensemble_kernels.cpu.forest.search import Best, Scan
from fastensemble_kernels.cpu.forest.state import LANES, LOAD, VALUE, WEIGHT, Grower, Node, as_integers
from fastensemble_kernels.jit import inline
from fastensemble_kernels.layout import MISSING_BIN, PANEL_BYTES
from fastensemble_kernels.vectors import arange, bits, convert, full, gather, load, store, where

TINY = 32  # rows
TINY_ROOM = TINY + LANES  # for each list


@inline
def list_offsets(grower: Grower, node: Node) -> None:
    if node.count <= TINY:
        rows = grower.rows + node.start
        for first in range(0, TINY, LANES):
            at = arange(LANES, np.int64) + first
            is_row = at < node.count
            own_rows = convert(load(rows + first, LANES), np.int64)
            store(grower.offsets + first, where(is_row, own_rows, rows[node.count - 1]) * PANEL_BYTES)
            store(grower.offsets + (TINY_ROOM + first), where(is_row, at, node.count - 1))


@inline
def list_offsets_by_class(grower: Grower, node: Node) -> None:
    """As `list_offsets` does, but with the classes in turn."""
    rows, loads, count = grower.rows + node.start, as_integers(grower.loads + LOAD * node.start), node.count
    classes, offsets, end = grower.classes, grower.offsets, 0
    present, places, weights = classes.present, classes.places, classes.tiny_weights
    for at in range(count):
        places[loads[LOAD * at + VALUE]] += 1
    for index in range(classes.n_present):
        places[present[index]], end = end, end + places[present[index]]
        classes.tiny_ends[index] = end
    for at in range(count):
        label = loads[LOAD * at + VALUE]
        place, places[label] = places[label], places[label] + 1
        offsets[place], offsets[TINY_ROOM + place] = rows[at] * PANEL_BYTES, at
        weights[place] = loads[LOAD * at + WEIGHT]
    for index in range(classes.n_present):
        places[present[index]] = 0
    store(offsets + count, full(LANES, rows[0] * PANEL_BYTES, np.int64))
    store(offsets + (TINY_ROOM + count), full(LANES, 0, np.int64))


@inline
def read_tiny_bins(grower: Grower, node: Node, feature: int, out: NDArray[np.uint8]) -> bool:
    """In the order of `offsets`, up to a whole vector. Returns whether any is missing."""
    source, offsets, missing = grower.node_bins, grower.offsets + TINY_ROOM, 0
    if grower.bins.slot[feature] < grower.bins.n_dense:
        source, offsets = panel_bytes(grower.bins, grower.bins.slot[feature]), grower.offsets
    else:
        read_sparse_bins(grower, node, feature)
    for first in range(0, node.count, LANES):
        bins = gather(source, offsets + first, LANES)
        store(out + first, bins)
        missing |= bits(bins == MISSING_BIN)
    return missing != 0


def by_size(scan_tiny: Scan, scan_others: Scan) -> Scan:
    @inline
    def scan(grower: Grower, node: Node, feature: int, visit: int, best: Best) -> Best:
        if node.count > TINY:
            return scan_others(grower, node, feature, visit, best)
        return scan_tiny(grower, node, feature, visit, best)

    return scan
