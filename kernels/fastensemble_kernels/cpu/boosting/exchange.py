"""A batch of histograms as integers, which the shares of a table's rows add up.

The sums of a node with few enough rows fit 32 bits, and travel two to a word.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.boosting.histogram import histogram_of
from fastensemble_kernels.cpu.boosting.state import COUNT, GRADIENT, HESSIAN, LANES, SUMS, Grower
from fastensemble_kernels.cpu.boosting.tally import cells_of, is_drawn
from fastensemble_kernels.jit import inline, kernel
from fastensemble_kernels.vectors import convert, load, store

HALF = LANES // 2


@inline
def _pack(
    run: NDArray[np.float64], n_cells: int, unit: float, is_small: bool, out: NDArray[np.int64]
) -> None:
    for cell in range(0, n_cells, LANES):
        if is_small:
            high = convert(convert(load(run + cell, HALF) * (1 / unit), np.int32), np.int64)
            low = convert(convert(load(run + (cell + HALF), HALF) * (1 / unit), np.int32), np.int64)
            store(out + (cell >> 1), (high << 32) + low)
        else:
            store(out + cell, convert(load(run + cell, LANES) * (1 / unit), np.int64))


@inline
def _unpack(
    run: NDArray[np.float64], n_cells: int, unit: float, is_small: bool, words: NDArray[np.int64]
) -> None:
    for cell in range(0, n_cells, LANES):
        if is_small:
            both = load(words + (cell >> 1), HALF)
            store(run + cell, convert(convert((both + (1 << 31)) >> 32, np.int32), np.float64) * unit)
            store(run + (cell + HALF), convert(convert(both, np.int32), np.float64) * unit)
        else:
            store(run + cell, convert(load(words + cell, LANES), np.float64) * unit)


@inline
def _unit_of(grower: Grower, kind: int) -> float:
    return 1.0 if kind == COUNT else grower.hessian_unit if kind == HESSIAN else grower.gradient_unit


@kernel
def copy_batch(grower: Grower, words: NDArray[np.int64], is_returning: bool) -> int:
    """To `words`, or back from them. Returns their number. The root's totals travel with its histogram."""
    root, at = grower.nodes[0], 0
    if grower.n_nodes == 1:
        if is_returning:
            root.gradient = words[GRADIENT] * grower.gradient_unit
            root.hessian, root.count = words[HESSIAN] * grower.hessian_unit, words[COUNT]
        else:
            words[GRADIENT] = root.gradient / grower.gradient_unit
            words[HESSIAN], words[COUNT] = root.hessian / grower.hessian_unit, root.count
        at = SUMS
    for build in range(grower.n_builds):
        node = grower.builds[build].node
        is_small = node > 0 and math.ldexp(grower.nodes[node].count, grower.rules.word_bits) < 2**31
        for slot in range(grower.panels.first_slot[grower.panels.count]):
            n_cells = cells_of(grower, slot)
            for kind in range(SUMS if is_drawn(grower, slot) else 0):
                run = histogram_of(grower, node, slot) + kind * n_cells
                if is_returning:
                    _unpack(run, n_cells, _unit_of(grower, kind), is_small, words + at)
                else:
                    _pack(run, n_cells, _unit_of(grower, kind), is_small, words + at)
                at += n_cells >> int(is_small)
    return at
