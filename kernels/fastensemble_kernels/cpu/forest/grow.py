"""Growing one deep tree: depth first, or best leaf first when the leaves are limited."""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.class_sums import sum_classes
from fastensemble_kernels.cpu.forest.columns import within
from fastensemble_kernels.cpu.forest.partition import partition
from fastensemble_kernels.cpu.forest.state import (
    BYTE_LANES,
    LANES,
    LOAD,
    MIXED,
    NO_GAIN,
    VALUE,
    WEIGHT,
    Grower,
    Node,
    as_integers,
)
from fastensemble_kernels.cpu.hashing import below, mix
from fastensemble_kernels.cpu.heap import pop, push
from fastensemble_kernels.intrinsics import atomic_load, call, is_null
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.layout import LEAF, MISSING_BIN
from fastensemble_kernels.vectors import arange, bits, every, full, load, minimum, smallest, total, where


@kernel
def draw_bootstrap(key: int, n_draws: int, n_rows: int, draws: NDArray[np.int32]) -> None:
    """Fills `draws` with how often each row is drawn."""
    for row in range(n_rows):
        draws[row] = 0
    for draw in range(n_draws):
        draws[below(mix(key, draw), n_rows)] += 1


@inline
def _take_drawn_rows(grower: Grower, draws: NDArray[np.int32]) -> int:
    rows, loads = grower.rows + grower.spare_rows, grower.loads + LOAD * grower.spare_rows
    row_order, count = grower.rules.row_order, 0
    weights, values, classes = grower.row_weights, grower.row_values, grower.row_classes
    has_many_classes = grower.rules.class_lanes > 0
    for at in range(grower.bins.n_rows):
        row, own = at if is_null(row_order) else row_order[at], loads + LOAD * count
        n_draws = draws[row]
        weight = n_draws * (1.0 if is_null(weights) else weights[row])
        if has_many_classes:
            as_integers(own)[WEIGHT], as_integers(own)[VALUE] = int(weight), classes[row]
        elif not is_null(classes):
            own[WEIGHT], own[VALUE] = weight, weight * classes[row]
        else:
            own[WEIGHT], own[VALUE] = weight, 0.0 if is_null(values) else n_draws * values[row]
        rows[count], count = row, count + (n_draws > 0)
    return count


@inner
def _sum_loads(grower: Grower, node: Node) -> int:
    """Set the node's sums, and the totals by class. Returns the class of all its rows, or MIXED."""
    if grower.rules.class_lanes:
        return sum_classes(grower, node)
    loads, sums = grower.loads + LOAD * node.start, full(LANES, 0, np.float64)
    for first in range(0, LOAD * node.count, LANES):
        sums += where(arange(LANES, np.int64) < LOAD * node.count - first, load(loads + first, LANES), 0)
    node.weight, node.value_sum = total(every(sums, LOAD, WEIGHT)), total(every(sums, LOAD, VALUE))
    grower.totals[0], grower.totals[1] = node.weight - node.value_sum, node.value_sum
    label = int(node.value_sum > 0)
    return label if grower.rules.n_classes and grower.totals[label] == node.weight else MIXED


@inline
def _has_one_target(grower: Grower, node: Node) -> bool:
    rows, n_outputs = grower.rows + node.start, grower.rules.n_outputs
    first, last = grower.loads + LOAD * node.start, grower.loads + LOAD * (node.start + node.count - 1)
    if is_null(grower.row_weights) and first[VALUE] * last[WEIGHT] != last[VALUE] * first[WEIGHT]:
        return False  # without waiting for the targets, which are seldom in the cache
    for output in range(n_outputs):
        target, at = grower.rules.target + output, 1
        while at < node.count and target[rows[at] * n_outputs] == target[rows[0] * n_outputs]:
            at += 1
        if at < node.count:
            return False
    return True


@inner
def _make_leaf(grower: Grower, node: Node, label: int, is_pure: bool) -> None:
    """The first rows of a classifier's values stand for the pure classes; they are not written here."""
    nodes, number, n_classes = grower.nodes, node.number, grower.rules.n_classes
    nodes.feature[number] = LEAF
    nodes.threshold[number] = 0
    nodes.missing_right[number] = 0
    nodes.gain[number] = 0
    if label != MIXED:
        nodes.child[number] = label
        return
    nodes.child[number] = n_classes + grower.n_values
    n_outputs = grower.rules.n_outputs
    values = grower.values + grower.n_values * max(n_classes, n_outputs)
    grower.n_values += 1
    if n_classes:
        for index in range(n_classes):
            values[index] = grower.totals[index] / node.weight
    elif is_pure:
        target = grower.rules.target + grower.rows[node.start] * n_outputs
        for index in range(n_outputs):
            values[index] = target[index]
    elif grower.rules.write_leaf:
        call(grower.rules.write_leaf, grower, node, values)
    else:
        values[0] = grower.value_centre + node.value_sum / node.weight * grower.value_unit


@inner
def _open_node(grower: Grower, node: Node, number: int, key: int, depth: int, start: int, count: int) -> bool:
    """Find the node's split (True), or make it a leaf."""
    node.number, node.key, node.depth, node.start, node.count = number, key, depth, start, count
    rules, label = grower.rules, _sum_loads(grower, node)
    if number == 0:
        grower.min_leaf_weight = max(rules.min_leaf_weight_share * node.weight, 1.0)
    grower.nodes.cover[number] = node.weight * grower.weight_unit
    is_pure = label != MIXED if rules.n_classes else _has_one_target(grower, node)
    if not is_pure and depth < rules.max_depth and count >= rules.min_split_rows:
        call(rules.find_split, grower, node)
        if node.gain > NO_GAIN:
            return True
    _make_leaf(grower, node, label, is_pure)
    return False


@inline
def _write_split(grower: Grower, node: Node) -> bool:
    """The threshold goes halfway to the next bin in `node_bins`. Returns whether any row is missing."""
    next_bins, missing = full(BYTE_LANES, 255, np.uint8), 0
    for first in range(0, node.count, BYTE_LANES):
        bins, is_row = load(grower.node_bins + first, BYTE_LANES), within(node.count, first)
        next_bins = where(is_row & (bins > node.threshold), minimum(bins, next_bins), next_bins)
        missing |= bits(is_row & (bins == MISSING_BIN))
    nodes, number = grower.nodes, node.number
    keeps_threshold = node.threshold == MISSING_BIN or not is_null(grower.rules.bin_position)
    halfway = (node.threshold + smallest(next_bins)) // 2
    nodes.threshold[number] = node.threshold if keeps_threshold else halfway
    nodes.feature[number] = node.feature
    nodes.missing_right[number] = node.missing_right
    nodes.child[number] = grower.n_nodes
    nodes.gain[number] = np.float32(max(node.gain, 0.0)) * grower.gain_unit
    return missing != 0


@kernel
def grow_tree(grower: Grower, key: int, draws: NDArray[np.int32]) -> None:
    """`draws` are by row. Returns early, with half a tree, once `rules.stop` is set."""
    pending = grower.pending
    queue = grower.queue
    max_leaves = grower.rules.max_leaves
    grower.n_nodes, grower.n_values, queue.size, pending[0].spare = 1, 0, 0, 0
    count = _take_drawn_rows(grower, draws)
    n_open = int(_open_node(grower, pending[0], 0, key, 0, grower.spare_rows, count))
    if max_leaves and n_open:
        push(queue, pending, 0)
    while n_open and atomic_load(grower.rules.stop) == 0:
        n_open -= 1
        node = pending[pop(queue, pending) if max_leaves else n_open]
        if max_leaves and grower.n_nodes // 2 + 1 >= max_leaves:
            _make_leaf(grower, node, _sum_loads(grower, node), False)
            continue
        in_place = max_leaves > 0 or node.count > grower.spare_rows
        start, spare = (node.start, node.spare) if in_place else (node.spare, node.start)
        n_left, saw_missing = partition(grower, node, in_place), _write_split(grower, node)
        parent, key, depth, count, left = node.number, node.key, node.depth + 1, node.count, grower.n_nodes
        grower.n_nodes += 2
        for side in range(1, -1, -1):
            place = left + side if max_leaves else n_open
            first, size = (start + n_left, count - n_left) if side else (start, n_left)
            pending[place].spare = spare if in_place else spare + side * n_left
            if _open_node(grower, pending[place], left + side, mix(key, side), depth, first, size):
                n_open += 1
                if max_leaves:
                    push(queue, pending, place)
        if not saw_missing:
            grower.nodes.missing_right[parent] = grower.nodes.cover[left + 1] > grower.nodes.cover[left]
