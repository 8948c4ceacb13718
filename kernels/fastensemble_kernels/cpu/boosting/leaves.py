"""The end of a tree: leaf weights, the line search of the robust losses, and the update of the scores."""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.boosting.gradients import block_range
from fastensemble_kernels.cpu.boosting.partition import partition_node, span_of
from fastensemble_kernels.cpu.boosting.state import Grower, Node
from fastensemble_kernels.intrinsics import choose, is_null
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.layout import LEAF
from fastensemble_kernels.vectors import full, lane, reinterpret

SIGN, ALL_BITS = 1 << 31, (1 << 32) - 1
DIGITS, N_DIGITS = 256, 4
PASSES = {"": 2, "quantile": N_DIGITS + 1, "huber": N_DIGITS + 2}  # over a leaf; the last only takes sums


@inline
def _sortable(value: float) -> int:
    """A float32's bits, changed so that they sort as the values do."""
    word = np.int64(lane(reinterpret(full(1, value, np.float32), np.uint32), 0))
    return int(word ^ choose(word >= SIGN, ALL_BITS, SIGN))


@inline
def _unsortable(word: int) -> float:
    return lane(reinterpret(full(1, word ^ choose(word >= SIGN, SIGN, ALL_BITS), np.uint32), np.float32), 0)


@inline
def _stretch(grower: Grower, node: int, block: int) -> range:
    """The node's part of the block's order."""
    start, span = block * grower.rows.block_rows, span_of(grower, node, block)
    return range(start + span[0], start + span[1])


@inline
def _weigh_rows(grower: Grower, node: int, lists_residuals: bool) -> int:
    rows, weight_sum, weight_scale = grower.rows, 0, grower.rules.weight_scale
    for block in range(rows.n_blocks):
        for at in _stretch(grower, node, block):
            row = block * rows.block_rows + grower.order[at]
            weight = max(int(weight_scale * (1.0 if is_null(rows.weight) else rows.weight[row])), 1)
            if lists_residuals:
                grower.residuals[at] = _sortable(rows.target[row] - rows.scores[row])
                grower.residual_weights[at] = weight
            weight_sum += weight
    return weight_sum


@inner
def _weigh_digits(grower: Grower, node: int, shift: int, sums: NDArray[np.int64]) -> None:
    """A quantile is found a byte at a time: weigh the next digit of the residuals that match so far."""
    words, weights, prefix = grower.residuals, grower.residual_weights, grower.nodes[node].quantile
    for digit in range(DIGITS):
        sums[digit] = 0
    for block in range(grower.rows.n_blocks):
        for at in _stretch(grower, node, block):
            word = words[at] >> shift
            sums[word & 255] += choose(word >> 8 == prefix, weights[at], 0)


@inner
def _choose_digit(node: Node, needed: float, sums: NDArray[np.int64]) -> None:
    """The lowest with at least `needed` weight up to it."""
    digit, weight_below = 0, node.weight_below
    while digit < DIGITS - 1 and weight_below + sums[digit] < needed:
        weight_below += sums[digit]
        digit += 1
    node.quantile, node.weight_below = node.quantile << 8 | digit, weight_below


@inline
def _sum_pulls(grower: Grower, node: int) -> int:
    """For Friedman's one step from the median."""
    median, delta, pull = float(_unsortable(grower.nodes[node].quantile)), grower.rows.parameter, 0
    for block in range(grower.rows.n_blocks):
        for at in _stretch(grower, node, block):
            distance = _unsortable(grower.residuals[at]) - median
            pull += int(min(max(distance / delta, -1.0), 1.0) * grower.residual_weights[at])
    return pull


@variants(*((loss,) for loss in PASSES))
def leaf_task(loss: str) -> Kernel:
    is_huber, searches, n_passes = loss == "huber", loss != "", PASSES[loss]

    @kernel
    def measure_leaf(grower: Grower, place: int, worker: int) -> None:
        """Each pass takes the sums of the one before it, so that shares can add up theirs in between."""
        leaf, number, parameter = grower.tree[place], grower.node_at[place], grower.rows.parameter
        if leaf.feature != LEAF:
            return
        node, sums, passes = grower.nodes[number], grower.scratch[worker].leaf_sums, range(n_passes)
        if not is_null(grower.leaf_sums):
            sums, passes = grower.leaf_sums + place * DIGITS, range(grower.leaf_pass, grower.leaf_pass + 1)
        for index in passes:
            if index == 0:
                sums[0] = _weigh_rows(grower, number, searches)
                node.weight = node.weight_below = node.quantile = 0
            elif index == 1:
                for digit in range(DIGITS if searches else 1):
                    node.weight += sums[digit]
                leaf.cover = node.weight / grower.rules.weight_scale
            if not searches or (index > 0 and node.weight == 0):
                continue
            if 0 < index <= N_DIGITS:
                _choose_digit(node, node.weight * (0.5 if is_huber else parameter), sums)
            if index < N_DIGITS:
                _weigh_digits(grower, number, 8 * (N_DIGITS - 1 - index), sums)
            elif index < n_passes - 1:
                sums[0] = _sum_pulls(grower, number)
            else:
                step = float(_unsortable(node.quantile))
                if is_huber:
                    step += parameter * sums[0] / node.weight
                leaf.value = float(np.float32(grower.rules.learning_rate * step))

    return measure_leaf


@inline
def sum_covers(grower: Grower) -> None:
    """From those of the leaves. A split that saw no missing value sends them to its heavier side."""
    tree = grower.tree
    for place in range(2 * grower.n_splits, -1, -1):
        node, out = grower.nodes[grower.node_at[place]], tree[place]
        if node.left:
            left_cover, right_cover = tree[out.child].cover, tree[out.child + 1].cover
            if not node.saw_missing:
                node.missing_right = right_cover > left_cover
            out.cover, out.missing_right = left_cover + right_cover, node.missing_right


@kernel
def sum_deferred_covers(grower: Grower) -> None:
    sum_covers(grower)


@inline
def send_down_the_rest(grower: Grower, block: int, worker: int) -> bool:
    """Give the spans to the rows that the tree was not grown on, if there are any."""
    (start, stop), root = block_range(grower.rows, block), span_of(grower, 0, block)
    if root[1] == stop - start:
        return False
    root[0], root[1] = root[1], stop - start
    for place in range(2 * grower.n_splits + 1):
        if grower.tree[place].feature != LEAF:
            partition_node(grower, grower.node_at[place], block, worker)
    return True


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
    _add_leaf_values(grower, block)
    if send_down_the_rest(grower, block, worker):
        _add_leaf_values(grower, block)
