"""Growing one tree, best leaf first.

To keep many threads busy, several nodes are expanded in one batch: the one that best-first order needs next,
and some guesses. A split joins the tree only when that order reaches it, so guesses never change the result.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.boosting.leaves import sum_covers
from fastensemble_kernels.cpu.boosting.split import beats, can_split, found_split
from fastensemble_kernels.cpu.boosting.state import (
    COUNT,
    COUNTERS,
    GRADIENT,
    HESSIAN,
    NONE,
    SUMS,
    Grower,
    Node,
)
from fastensemble_kernels.cpu.boosting.values import newton_step
from fastensemble_kernels.cpu.boosting.words import choose_scales
from fastensemble_kernels.cpu.hashing import mix
from fastensemble_kernels.cpu.heap import pop, push
from fastensemble_kernels.cpu.team import run_job
from fastensemble_kernels.intrinsics import address_of, call
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.layout import LEAF, GrownNode
from fastensemble_kernels.structs import Records, Struct

NEW_TREE, BUILD_HISTOGRAMS, SCAN_HISTOGRAMS = range(3)
SHARES_PER_THREAD = 3
MIN_SHARE_ROWS = 4096  # fewer are not worth a histogram of their own
MIN_PARTITION_ROWS = 2048


@inline
def _run(grower: Grower, task: int, n_tasks: int) -> None:
    run_job(grower.team, task, address_of(grower), n_tasks)


@inner
def _add_node(grower: Grower, key: int, depth: int, gradient: float, hessian: float, count: float) -> None:
    node = grower.nodes[grower.n_nodes]
    node.key, node.depth, node.gradient, node.hessian, node.count = key, depth, gradient, hessian, count
    node.histogram, node.place, node.gain, node.left = NONE, NONE, 0, 0
    node.lower, node.upper = -math.inf, math.inf
    grower.n_nodes += 1


@inner
def _order_build(grower: Grower, node: int, sibling: int) -> None:
    build = grower.builds[grower.n_builds]
    build.node, build.sibling = node, sibling
    grower.n_builds += 1
    grower.n_free -= 1
    grower.nodes[node].histogram = grower.free[grower.n_free]


@inline
def _release_histogram(grower: Grower, node: Node) -> None:
    if node.histogram != NONE:
        grower.free[grower.n_free] = node.histogram
        grower.n_free += 1
        node.histogram = NONE


@inline
def _start_tree(grower: Grower) -> None:
    grower.key = mix(grower.round_key, grower.output)
    choose_scales(grower)
    if grower.rules.draw_columns:
        call(grower.rules.draw_columns, grower)
    _run(grower, grower.rules.make_words, grower.rows.n_blocks)
    gradient = hessian = count = 0
    for block in range(grower.rows.n_blocks):
        sums = grower.block_sums + SUMS * block
        gradient, hessian, count = gradient + sums[GRADIENT], hessian + sums[HESSIAN], count + sums[COUNT]
    grower.n_nodes = grower.n_splits = grower.n_builds = grower.frontier.size = grower.waiting.size = 0
    grower.n_free = grower.pool_size
    for index in range(grower.pool_size):
        grower.free[index] = grower.pool_size - 1 - index
    root_gradient, root_hessian = gradient * grower.gradient_unit, hessian * grower.hessian_unit
    _add_node(grower, grower.key, 0, root_gradient, root_hessian, float(count))
    grower.nodes[0].place = grower.node_at[0] = 0
    _order_build(grower, 0, NONE)


@inline
def _plan_shares(grower: Grower) -> int:
    """Cut the builds into tasks. A panel's rows are divided only as far as it takes to feed the threads."""
    n_panels, rows = grower.panels.count, 0.0
    for build in range(grower.n_builds):
        rows += grower.nodes[grower.builds[build].node].count * n_panels
    grower.cells_added += int(rows) // max(n_panels, 1) * grower.bins.n_features
    grower.work += int(rows) + grower.n_builds * grower.panels.n_cells // 4
    share_rows = max(rows / (SHARES_PER_THREAD * grower.team.size), MIN_SHARE_ROWS)
    most_shares = min(grower.rows.n_blocks, grower.team.size)
    n_first = n_tasks = grower.n_builds * n_panels  # twins follow, for threads that run out of work
    for counter in range(COUNTERS * n_first):
        grower.progress[counter] = 0
    for build in range(grower.n_builds):
        node = grower.nodes[grower.builds[build].node]
        count = max(min(math.ceil(node.count / share_rows), most_shares), 1)
        for panel in range(n_panels):
            for twin in range(count):
                share = grower.shares[n_tasks + twin - 1 if twin else build * n_panels + panel]
                share.build, share.panel, share.count = build, panel, count
                share.first_partial = n_tasks - n_first
            n_tasks += count - 1
    return n_tasks


@inner
def _adopt_split(grower: Grower, number: int, build: int, is_sibling: int) -> None:
    node, best = grower.nodes[number], found_split(grower, build, is_sibling, 0)
    for panel in range(1, grower.panels.count):
        rival = found_split(grower, build, is_sibling, panel)
        if beats(grower, node, rival.tier, rival.gain, rival.feature, best):
            best = rival
    node.gain = best.gain if best.gain > grower.min_gain else 0.0
    node.feature, node.threshold = best.feature, best.threshold
    node.missing_right, node.saw_missing = best.missing_right, best.saw_missing
    node.left_gradient, node.left_hessian, node.left_count = best.gradient, best.hessian, best.count
    if node.gain > 0:
        push(grower.waiting, grower.nodes, number)
        if number == 0:
            push(grower.frontier, grower.nodes, number)
    if node.gain <= 0 or grower.n_free < 2 * grower.width:  # the next batch must find room
        _release_histogram(grower, node)


@inline
def _commit_splits(grower: Grower) -> bool:
    """Follow best-first order through the expanded nodes. True if it then needs one that is not expanded."""
    frontier, nodes = grower.frontier, grower.nodes
    while frontier.size and grower.n_splits + 1 < grower.rules.max_leaves:
        if nodes[frontier.items[0]].left == 0:
            return True
        left = nodes[pop(frontier, nodes)].left
        for side in range(2):
            place = nodes[left + side].place = 2 * grower.n_splits + 1 + side
            grower.node_at[place] = left + side
            if nodes[left + side].gain > 0:
                push(frontier, nodes, left + side)
        grower.n_splits += 1
    return False


@inner
def _expand(grower: Grower, number: int) -> None:
    """Make a node's children. The smaller one's histogram is built, and the other's is what is left."""
    node, left = grower.nodes[number], grower.n_nodes
    node.left, grower.batch[grower.batch_size] = left, number
    grower.batch_size += 1
    gradient, hessian, count, depth = node.left_gradient, node.left_hessian, node.left_count, node.depth + 1
    _add_node(grower, mix(node.key, 0), depth, gradient, hessian, count)
    right_gradient, right_hessian = node.gradient - gradient, node.hessian - hessian
    _add_node(grower, mix(node.key, 1), depth, right_gradient, right_hessian, node.count - count)
    grower.nodes[left].parent = grower.nodes[left + 1].parent = number
    if grower.rules.bound_children:
        call(grower.rules.bound_children, grower, node)
    small, large = (left, left + 1) if 2 * count <= node.count else (left + 1, left)
    if grower.n_splits + 2 >= grower.rules.max_leaves or not can_split(grower, grower.nodes[large]):
        _release_histogram(grower, node)
    elif node.histogram == NONE:
        _order_build(grower, large, NONE)
        _order_build(grower, small, NONE)
    else:
        grower.nodes[large].histogram = node.histogram
        _order_build(grower, small, large)


@inline
def _may_guess(grower: Grower, budget: int) -> bool:
    """Each expanded node that is not in the tree yet takes some of the splits that are left."""
    rules, nodes, count = grower.rules, grower.nodes, grower.n_nodes // 2 - grower.n_splits
    if rules.ranks_guesses and count * rules.guess_cost >= budget and count < rules.max_leaves:
        gain = nodes[grower.waiting.items[0]].gain
        for left in range(1, grower.n_nodes, 2):
            count -= nodes[left].place == NONE and nodes[nodes[left].parent].gain < gain
    return count * rules.guess_cost < budget


@inline
def _expand_batch(grower: Grower) -> None:
    grower.batch_size = grower.n_builds = 0
    _expand(grower, grower.frontier.items[0])
    rows, budget = grower.nodes[grower.batch[0]].count, grower.rules.max_leaves - 1 - grower.n_splits
    while grower.waiting.size and grower.batch_size < grower.width and _may_guess(grower, budget):
        guess = pop(grower.waiting, grower.nodes)
        if grower.nodes[guess].left == 0:
            _expand(grower, guess)
            rows += grower.nodes[guess].count
    grower.rows_moved += int(rows)
    grower.n_row_tasks = min(1 + int(rows) // MIN_PARTITION_ROWS, grower.team.size, grower.rows.n_blocks)
    _run(grower, grower.rules.partition, grower.n_row_tasks)


@inner
def _set_step(grower: Grower, node: Node, pull: float, parent_step: float) -> None:
    weight = max(node.hessian + grower.l2, grower.min_hessian)
    node.step = newton_step(node.gradient, weight, grower.l1, pull, parent_step)


@inline
def _write_tree(grower: Grower) -> None:
    rules, tree, n_places = grower.rules, grower.tree, 2 * grower.n_splits + 1
    per_gradient = grower.gradient_scale * grower.gradient_unit
    per_hessian = grower.hessian_scale * grower.hessian_unit
    for index in range(grower.frontier.size):  # guesses that the tree did not reach
        grower.nodes[grower.frontier.items[index]].left = 0
    _set_step(grower, grower.nodes[0], 0.0, 0.0)
    for place in range(n_places):
        node, out = grower.nodes[grower.node_at[place]], tree[place]
        out.cover = node.count
        if node.left:
            out.feature = node.feature
            out.threshold = node.threshold
            out.child = grower.nodes[node.left].place
            out.gain, out.value = node.gain * per_hessian / (per_gradient * per_gradient), 0
            row_hessian = min(node.hessian / node.count, per_hessian)  # one huge weight must not set it
            for child in range(node.left, node.left + 2):
                _set_step(grower, grower.nodes[child], rules.smoothing * row_hessian, node.step)
            continue
        step = node.step * per_hessian / per_gradient
        out.value = float(np.float32(min(max(rules.learning_rate * step, -rules.max_step), rules.max_step)))
        out.feature, out.threshold, out.child, out.missing_right, out.gain = LEAF, 0, 0, 0, 0


@inline
def _finish_tree(grower: Grower) -> None:
    if grower.rules.measure_leaf:
        _run(grower, grower.rules.measure_leaf, 2 * grower.n_splits + 1)
    sum_covers(grower)
    _run(grower, grower.rules.update_scores, grower.rows.n_blocks)


@kernel
def advance_tree(grower: Grower) -> bool:
    """Work on the tree until it is finished (True), or until it is time to pause; then call again."""
    if grower.stage == NEW_TREE:
        _start_tree(grower)
        grower.stage = BUILD_HISTOGRAMS
    grower.work = 0
    while grower.work <= grower.pause_after:
        if grower.stage == BUILD_HISTOGRAMS:
            _run(grower, grower.rules.build_histogram, _plan_shares(grower))
            if grower.defers_scans:
                grower.stage = SCAN_HISTOGRAMS
                return False
        else:
            _run(grower, grower.rules.scan_panel, grower.n_builds * grower.panels.count)
            grower.stage = BUILD_HISTOGRAMS
        for build in range(grower.n_builds if grower.panels.count else 0):
            _adopt_split(grower, grower.builds[build].node, build, 0)
            if grower.builds[build].sibling != NONE:
                _adopt_split(grower, grower.builds[build].sibling, build, 1)
        if not _commit_splits(grower):
            _write_tree(grower)
            if not grower.defers_leaves:
                _finish_tree(grower)
            grower.stage = NEW_TREE
            return True
        _expand_batch(grower)
    return False


class ClassTrees(Struct):
    """Small trees of one round, grown side by side: each thread has a grower of its own."""

    growers: Records[Grower]
    advance_tree: int
    round_key: int
    first_output: int
    capacity: int  # nodes of one tree
    trees: Records[GrownNode]
    sizes: NDArray[np.int64]


@kernel
def grow_class_tree(job: ClassTrees, task: int, worker: int) -> None:
    grower = job.growers[worker]
    grower.output, grower.round_key = job.first_output + task, job.round_key
    grower.tree = job.trees + task * job.capacity
    call(job.advance_tree, grower)
    job.sizes[task] = 2 * grower.n_splits + 1
