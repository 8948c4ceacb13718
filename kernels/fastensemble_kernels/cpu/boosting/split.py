"""Finding the best split of a node in its histogram.

Among splits of equal gain, the column of lowest rank wins, then the first feature, then missing values on the
left, then the lowest threshold. Columns outside the node's sample count only if no sampled one has a split,
and then in order of rank.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.boosting.constraints import bounded_gains, bounded_toll, may_interact
from fastensemble_kernels.cpu.boosting.histogram import histogram_of, rows_in
from fastensemble_kernels.cpu.boosting.state import (
    COUNT,
    GRADIENT,
    HESSIAN,
    LANES,
    NONE,
    SUMS,
    Grower,
    Node,
    Split,
)
from fastensemble_kernels.cpu.boosting.tally import cells_of, is_drawn
from fastensemble_kernels.cpu.gains import squares_gain
from fastensemble_kernels.cpu.hashing import below, column_rank, mix
from fastensemble_kernels.intrinsics import call, count_ones, on_stack, trailing_zeros
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.layout import MAX_BINS, MISSING_BIN
from fastensemble_kernels.vectors import (
    Vector,
    arange,
    bits,
    convert,
    full,
    gather,
    largest,
    load,
    maximum,
    store,
    where,
)

FEATURE_CELLS = SUMS * MAX_BINS


@inline
def can_split(grower: Grower, node: Node) -> bool:
    return node.depth < grower.rules.max_depth and node.count >= grower.rules.min_split_rows


@inline
def _rank(grower: Grower, node: Node, feature: int) -> int:
    return column_rank(node.key, grower.column[feature], grower.rules.n_columns)


@inner
def beats(grower: Grower, node: Node, tier: int, gain: float, feature: int, best: Split) -> bool:
    if gain <= 0 or best.gain <= 0:
        return gain > 0
    if tier != best.tier:
        return tier < best.tier
    if gain != best.gain:
        return gain > best.gain
    rank, best_rank = _rank(grower, node, feature), _rank(grower, node, best.feature)
    return rank < best_rank or (rank == best_rank and feature < best.feature)


@inline
def _free_toll(grower: Grower, node: Node) -> float:
    """What it costs to regularise two leaves in place of one."""
    l2 = grower.l2
    return node.gradient * node.gradient * l2 / ((node.hessian + l2) * (node.hessian + 2 * l2))


@inline
def _free_gains(
    grower: Grower, node: Node, feature: int, gradient: Vector, hessian: Vector, toll: float
) -> Vector:
    """From the sums of the left side."""
    left, right = convert(hessian, np.float32), convert(node.hessian - hessian, np.float32)
    left_gradient = convert(gradient, np.float32)
    right_gradient = convert(node.gradient - gradient, np.float32)
    return squares_gain(left_gradient, left + grower.l2, right_gradient, right + grower.l2) - toll


@inline
def _fills_both_sides(grower: Grower, node: Node, hessian: Vector, count: Vector) -> Vector:
    left, right = convert(hessian, np.float32), convert(node.hessian - hessian, np.float32)
    has_rows = (count >= grower.rules.min_leaf_rows) & (count <= node.count - grower.rules.min_leaf_rows)
    return has_rows & (left >= grower.min_hessian) & (right >= grower.min_hessian)


@inline
def _draw_thresholds(
    grower: Grower, node: Node, feature: int, counts: NDArray[np.float64], n_cells: int, moved_count: float
) -> Vector:
    """`max_thresholds` evenly spaced ones, from a random start, among those that leave enough rows."""
    fewest = moved_count + grower.rules.min_leaf_rows
    most = moved_count + node.count - grower.rules.min_leaf_rows
    first = stop = 0
    for cell in range(0, n_cells, LANES):
        first += count_ones(bits(load(counts + cell, LANES) < fewest))
        stop += count_ones(bits(load(counts + cell, LANES) <= most))
    step = max((stop - first + grower.rules.max_thresholds - 1) // grower.rules.max_thresholds, 1)
    first = min(first + below(mix(~node.key, feature), step), n_cells - 1)
    thresholds = arange(LANES, np.int32) * step + first
    return where(thresholds < stop, thresholds, first)


@variants((False,), (True,))
def feature_scanner(is_constrained: bool) -> Kernel:
    toll_of, gains_of = (bounded_toll, bounded_gains) if is_constrained else (_free_toll, _free_gains)

    @kernel
    def scan_feature(
        grower: Grower, node: Node, slot: int, runs: NDArray[np.float64], tier: int, best: Split
    ) -> None:
        n_cells, feature = cells_of(grower, slot), grower.bins.feature_at[slot]
        if is_constrained and not may_interact(grower, node, feature):
            return
        gradients, hessians = runs + GRADIENT * n_cells, runs + HESSIAN * n_cells
        counts, toll = runs + COUNT * n_cells, toll_of(grower, node)
        gains, drawn = on_stack(MAX_BINS, np.float32), on_stack(LANES, np.int32)
        for missing_right in range(1 + (counts[MISSING_BIN] > 0)):
            # What leaves the left side when the missing values go right.
            gradient = missing_right * gradients[MISSING_BIN]
            hessian = missing_right * hessians[MISSING_BIN]
            count = missing_right * counts[MISSING_BIN]
            if grower.rules.max_thresholds:
                store(drawn, _draw_thresholds(grower, node, feature, counts, n_cells, count))
                left_gradient = gather(gradients, drawn, LANES) - gradient
                left_hessian = gather(hessians, drawn, LANES) - hessian
                fills = _fills_both_sides(grower, node, left_hessian, gather(counts, drawn, LANES) - count)
                top = where(fills, gains_of(grower, node, feature, left_gradient, left_hessian, toll), 0)
                store(gains, top)
            else:
                top = full(LANES, 0, np.float32)
                for cell in range(0, n_cells, LANES):
                    left_gradient = load(gradients + cell, LANES) - gradient
                    left_hessian = load(hessians + cell, LANES) - hessian
                    fills = _fills_both_sides(grower, node, left_hessian, load(counts + cell, LANES) - count)
                    gain = where(fills, gains_of(grower, node, feature, left_gradient, left_hessian, toll), 0)
                    store(gains + cell, gain)
                    top = maximum(gain, top)
            top_gain = float(largest(where(top > 0, top, 0)))
            may_win = top_gain >= best.gain or tier < best.tier
            if may_win and beats(grower, node, tier, top_gain, feature, best):
                cell = 0
                while bits(load(gains + cell, LANES) == top_gain) == 0:
                    cell += LANES
                cell += trailing_zeros(bits(load(gains + cell, LANES) == top_gain))
                cell = drawn[cell] if grower.rules.max_thresholds else cell
                best.gain, best.tier, best.feature, best.threshold = top_gain, tier, feature, cell
                best.missing_right, best.saw_missing = missing_right, counts[MISSING_BIN] > 0
                best.gradient = gradients[cell] - gradient
                best.hessian = hessians[cell] - hessian
                best.count = counts[cell] - count

    return scan_feature


@inline
def _add_zero_bin(
    runs: NDArray[np.float64], n_cells: int, zero_bin: int, node: Node, out: NDArray[np.float64]
) -> None:
    """A sparse feature's histogram lacks the rows without an entry: they are what is left of the node."""
    for index in range(SUMS):
        first = index * n_cells
        whole = node.gradient if index == GRADIENT else node.hessian if index == HESSIAN else node.count
        absent = whole - runs[first + n_cells - 1]
        for cell in range(0, n_cells, LANES):
            sums = load(runs + (first + cell), LANES)
            has_zero_bin = arange(LANES, np.int32) + cell >= zero_bin
            store(out + (first + cell), where(has_zero_bin, sums + absent, sums))


@inner
def _scan_if_sampled(grower: Grower, number: int, slot: int, is_fallback: bool, best: Split) -> None:
    node, bins, runs = grower.nodes[number], grower.bins, histogram_of(grower, number, slot)
    n_cells, tier = cells_of(grower, slot), 0
    if not can_split(grower, node) or rows_in(runs, n_cells) < grower.rules.min_leaf_rows:
        return
    if not is_drawn(grower, slot):
        return
    if grower.rules.max_features < grower.rules.n_columns:
        rank = _rank(grower, node, bins.feature_at[slot])
        tier = rank if rank >= grower.rules.max_features else 0
    if (tier > 0) == is_fallback and (best.gain <= 0 or tier <= best.tier):
        if slot >= bins.n_dense:
            stored, runs = runs, on_stack(FEATURE_CELLS, np.float64)
            _add_zero_bin(stored, n_cells, bins.zero_bin[bins.feature_at[slot]], node, runs)
        call(grower.rules.scan_feature, grower, node, slot, runs, tier, best)


@inline
def found_split(grower: Grower, build: int, is_sibling: int, panel: int) -> Split:
    return grower.found[(2 * build + is_sibling) * grower.panels.count + panel]


@kernel
def scan_panel(grower: Grower, task: int, worker: int) -> None:
    """Scan a built node and its sibling, whose place in the pool still holds their parent's histogram."""
    panels, build, panel = grower.panels, task // grower.panels.count, task % grower.panels.count
    node, sibling = grower.builds[build].node, grower.builds[build].sibling
    best, sibling_best = found_split(grower, build, 0, panel), found_split(grower, build, 1, panel)
    best.gain = sibling_best.gain = 0
    first_slot, stop_slot = panels.first_slot[panel], panels.first_slot[panel + 1]
    for slot in range(first_slot, stop_slot):
        _scan_if_sampled(grower, node, slot, False, best)
        if sibling != NONE:
            runs, rest = histogram_of(grower, node, slot), histogram_of(grower, sibling, slot)
            n_cells = cells_of(grower, slot)
            # A sparse feature with too few entries for a leaf stays so; its histogram is no longer kept up.
            if rows_in(runs, n_cells) > 0 and rows_in(rest, n_cells) >= grower.rules.min_leaf_rows:
                for cell in range(0, SUMS * n_cells, LANES):
                    store(rest + cell, load(rest + cell, LANES) - load(runs + cell, LANES))
            _scan_if_sampled(grower, sibling, slot, False, sibling_best)
    if grower.rules.max_features < grower.rules.n_columns:
        for side in range(1 + (sibling != NONE)):
            found = found_split(grower, build, side, panel)
            if found.gain <= 0:
                for slot in range(first_slot, stop_slot):
                    _scan_if_sampled(grower, sibling if side else node, slot, True, found)
