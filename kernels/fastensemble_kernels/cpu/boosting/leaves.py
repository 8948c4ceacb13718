"""The end of a tree: leaf weights, the line search of the robust losses, and the update of the scores."""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.boosting.gradients import block_range
from fastensemble_kernels.cpu.boosting.partition import partition_node, span_of
from fastensemble_kernels.cpu.boosting.state import Grower
from fastensemble_kernels.intrinsics import choose, is_null
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.layout import LEAF
from fastensemble_kernels.vectors import full, lane, reinterpret

SIGN, ALL_BITS = 1 << 31, (1 << 32) - 1
DIGITS = 256


@inline
def _sortable(value: float) -> int:
    """A float32's bits, changed so that they sort as the values do."""
    word = np.int64(lane(reinterpret(full(1, value, np.float32), np.uint32), 0))
    return int(word ^ choose(word >= SIGN, ALL_BITS, SIGN))


@inline
def _unsortable(word: int) -> float:
    return lane(reinterpret(full(1, word ^ choose(word >= SIGN, SIGN, ALL_BITS), np.uint32), np.float32), 0)


@inner
def _weighted_quantile(
    words: NDArray[np.uint32],
    weights: NDArray[np.int64],
    count: int,
    needed: float,
    digit_weights: NDArray[np.int64],
) -> float:
    """The lowest value with at least `needed` weight up to it, found a byte at a time from summed weights."""
    prefix = weight_below = 0
    for shift in range(24, -8, -8):
        for digit in range(DIGITS):
            digit_weights[digit] = 0
        for at in range(count):
            word = words[at] >> shift
            digit_weights[word & 255] += choose(word >> 8 == prefix, weights[at], 0)
        digit = 0
        while digit < DIGITS - 1 and weight_below + digit_weights[digit] < needed:
            weight_below += digit_weights[digit]
            digit += 1
        prefix = prefix << 8 | digit
    return _unsortable(prefix)


@variants(("",), ("quantile",), ("huber",))
def leaf_task(loss: str) -> Kernel:
    is_huber = loss == "huber"
    searches = is_huber or loss == "quantile"

    @kernel
    def measure_leaf(grower: Grower, place: int, worker: int) -> None:
        rows, leaf, node = grower.rows, grower.tree[place], grower.node_at[place]
        if leaf.feature != LEAF:
            return
        first = grower.nodes[node].first_residual
        residuals, weights = grower.residuals + first, grower.residual_weights + first
        count, weight_sum, weight_scale = 0, 0, grower.rules.weight_scale
        for block in range(rows.n_blocks):
            start, span = block * rows.block_rows, span_of(grower, node, block)
            for at in range(start + span[0], start + span[1]):
                row = start + grower.order[at]
                weight = max(int(weight_scale * (1.0 if is_null(rows.weight) else rows.weight[row])), 1)
                if searches:
                    residuals[count], weights[count] = _sortable(rows.target[row] - rows.scores[row]), weight
                count, weight_sum = count + 1, weight_sum + weight
        leaf.cover = weight_sum / weight_scale
        if not searches or count == 0:
            return
        needed = weight_sum * (0.5 if is_huber else rows.parameter)
        step = float(
            _weighted_quantile(residuals, weights, count, needed, grower.scratch[worker].digit_weights)
        )
        if is_huber:  # Friedman's one step from the median
            delta, pull = rows.parameter, 0
            for at in range(count):
                pull += int(min(max((_unsortable(residuals[at]) - step) / delta, -1.0), 1.0) * weights[at])
            step += delta * pull / weight_sum
        leaf.value = float(np.float32(grower.rules.learning_rate * step))

    return measure_leaf


@inner
def _add_leaf_values(grower: Grower, block: int) -> None:
    start = block * grower.rows.block_rows
    scores, rows = grower.rows.scores + (grower.output * grower.rows.stride + start), grower.order + start
    for place in range(2 * grower.n_splits + 1):
        if grower.tree[place].feature == LEAF:
            span, value = span_of(grower, grower.node_at[place], block), np.float32(grower.tree[place].value)
            for at in range(span[0], span[1]):
                scores[rows[at]] += value


@kernel
def update_scores(grower: Grower, block: int, worker: int) -> None:
    """The rows that the tree was not grown on are sent down it first."""
    _add_leaf_values(grower, block)
    (start, stop), root = block_range(grower.rows, block), span_of(grower, 0, block)
    if root[1] < stop - start:
        root[0], root[1] = root[1], stop - start
        for place in range(2 * grower.n_splits + 1):
            if grower.tree[place].feature != LEAF:
                partition_node(grower, grower.node_at[place], block, worker)
        _add_leaf_values(grower, block)
