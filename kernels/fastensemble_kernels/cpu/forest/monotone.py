"""Making a grown tree monotonic, by moving its leaves' values as little as possible.

Two nodes form a *pair* if a row can pass from one to the other by one step in a constrained feature. The tree
is monotonic when every pair of leaves is in order. Pairs grow with the square of the leaves, so the tree is
taken a *group* at a time: the heaviest nodes below one top. Each of a group's *members* that is no leaf gets
bounds that keep its pairs in order, and becomes the top of another group.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.forest.state import Entry
from fastensemble_kernels.cpu.heap import Heap, pop, push
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.layout import LEAF, MAX_BINS, MISSING_BIN, NodeArrays
from fastensemble_kernels.structs import Records, Struct

OPENED = -1  # a split inside a group, in place of a place among its members


class Member(Struct):
    node: int
    lightness: float  # 1 over its cover
    value: float
    raised: float  # to the highest value that should lie below it
    lowered: float


class Pair(Struct):
    lower: int  # places among the members
    upper: int
    pull: float  # the weight times the distance by which it has moved each of them


class Span(Struct):
    """The bins of a feature that can reach a node."""

    low: int
    high: int
    has_missing: int


class Reshaping(Struct):
    nodes: NodeArrays
    n_nodes: int
    direction: NDArray[np.int8]  # by feature
    width: int
    values: NDArray[np.float64]  # (nodes, width); given for the leaves, and changed there
    floors: NDArray[np.float64]  # (nodes, width); given for the root
    ceilings: NDArray[np.float64]
    parent: NDArray[np.int64]
    place: NDArray[np.int32]  # by node; starts as 0
    spans: Records[Span]  # by feature; all its bins, between uses
    most_members: int
    most_sweeps: int
    members: Records[Member]
    pairs: Records[Pair]  # room for every two members
    stack: NDArray[np.int64]  # room for the members, and one more
    entries: Records[Entry]  # room for twice the members
    queue: Heap


@inline
def _lower_child(job: Reshaping, split: int) -> int:
    return job.nodes.child[split] + (job.direction[job.nodes.feature[split]] < 0)


@inline
def _upper_child(job: Reshaping, split: int) -> int:
    return job.nodes.child[split] + (job.direction[job.nodes.feature[split]] >= 0)


@inner
def _list_members(job: Reshaping, top: int) -> int:
    """In an order in which every pair's lower member comes first."""
    nodes, entries, queue, stack = job.nodes, job.entries, job.queue, job.stack
    entries[0].key, queue.size, n_entries, n_opened = top, 0, 1, 0
    push(queue, entries, 0)
    while queue.size and n_opened + 1 < job.most_members:
        split = entries[pop(queue, entries)].key
        job.place[split], n_opened = OPENED, n_opened + 1
        for child in range(nodes.child[split], nodes.child[split] + 2):
            if nodes.feature[child] != LEAF:
                entries[n_entries].gain, entries[n_entries].key = nodes.cover[child], child
                push(queue, entries, n_entries)
                n_entries += 1
    stack[0], depth, n_members = top, 1, 0
    while depth:
        node = stack[depth - 1]
        if job.place[node] == OPENED:
            stack[depth - 1], stack[depth] = _upper_child(job, node), _lower_child(job, node)
            depth += 1
        else:
            member, job.place[node] = job.members[n_members], n_members
            member.node, member.lightness = node, 1 / np.float64(nodes.cover[node])
            n_members, depth = n_members + 1, depth - 1
    return n_members


@inner
def _narrow_spans(job: Reshaping, node: int) -> None:
    nodes = job.nodes
    while node:
        split = job.parent[node]
        span, side = job.spans[nodes.feature[split]], node - nodes.child[split]
        if side:
            span.low = max(span.low, nodes.threshold[split] + 1)
        else:
            span.high = min(span.high, nodes.threshold[split])
        span.has_missing &= side == nodes.missing_right[split]
        node = split


@inner
def _widen_spans(job: Reshaping, node: int) -> None:
    while node:
        node = job.parent[node]
        span = job.spans[job.nodes.feature[node]]
        span.low, span.high, span.has_missing = MISSING_BIN + 1, MAX_BINS - 1, 1


@inner
def _pair_with_those_in_reach(job: Reshaping, lower: int, start: int, n_pairs: int) -> int:
    """With the members from `start` down that rows within `spans` can reach."""
    nodes, stack, depth = job.nodes, job.stack, 1
    stack[0] = start
    while depth:
        depth -= 1
        node = stack[depth]
        if job.place[node] != OPENED:
            pair, n_pairs = job.pairs[n_pairs], n_pairs + 1
            pair.lower, pair.upper = lower, job.place[node]
            continue
        span, threshold = job.spans[nodes.feature[node]], nodes.threshold[node]
        missing_side = nodes.missing_right[node] if span.has_missing else -1
        stack[depth] = nodes.child[node]
        depth += (span.low <= min(span.high, threshold)) | (missing_side == 0)
        stack[depth] = nodes.child[node] + 1
        depth += (max(span.low, threshold + 1) <= span.high) | (missing_side == 1)
    return n_pairs


@inner
def _list_pairs(job: Reshaping, top: int, n_members: int) -> int:
    """In the order of their lower members."""
    nodes, n_pairs = job.nodes, 0
    for lower in range(n_members):
        node = job.members[lower].node
        _narrow_spans(job, node)
        while node != top:
            split = job.parent[node]
            span, direction = job.spans[nodes.feature[split]], job.direction[nodes.feature[split]]
            low, high, has_missing, threshold = span.low, span.high, span.has_missing, nodes.threshold[split]
            borders = low <= threshold + (direction < 0) <= high and threshold != MISSING_BIN
            if direction and borders and node == _lower_child(job, split):
                span.low = span.high = threshold + (direction > 0)
                span.has_missing = 0
                n_pairs = _pair_with_those_in_reach(job, lower, _upper_child(job, split), n_pairs)
                span.low, span.high, span.has_missing = low, high, has_missing
            node = split
        _widen_spans(job, job.members[lower].node)
    return n_pairs


@inner
def _approach_order(job: Reshaping, n_pairs: int) -> None:
    """Hildreth's method, which converges to the ordered values of least weighted squared change."""
    for index in range(n_pairs):
        job.pairs[index].pull = 0.0
    for _ in range(job.most_sweeps):
        has_moved = False
        for index in range(n_pairs):
            pair = job.pairs[index]
            lower, upper = job.members[pair.lower], job.members[pair.upper]
            if (lower.value > upper.value) | (pair.pull > 0):
                change = max((lower.value - upper.value) / (lower.lightness + upper.lightness), -pair.pull)
                pair.pull += change
                lower.value -= change * lower.lightness
                upper.value += change * upper.lightness
                has_moved = True
        if not has_moved:
            return


@inner
def _settle_order(job: Reshaping, n_members: int, n_pairs: int) -> None:
    """Raising values puts them exactly in order, and so does lowering them. So does the mean of the two."""
    members = job.members
    for place in range(n_members):
        members[place].raised = members[place].lowered = members[place].value
    for index in range(n_pairs):
        early, late = job.pairs[index], job.pairs[n_pairs - 1 - index]
        members[early.upper].raised = max(members[early.upper].raised, members[early.lower].raised)
        members[late.lower].lowered = min(members[late.lower].lowered, members[late.upper].lowered)
    for place in range(n_members):
        members[place].value = (members[place].raised + members[place].lowered) / 2


@inner
def _order_output(job: Reshaping, top: int, n_members: int, n_pairs: int, output: int) -> None:
    values, floors, ceilings = job.values + output, job.floors + output, job.ceilings + output
    members, width, feature = job.members, job.width, job.nodes.feature
    for place in range(n_members):
        members[place].value = values[members[place].node * width]
    _approach_order(job, n_pairs)
    _settle_order(job, n_members, n_pairs)
    floor, ceiling = floors[top * width], ceilings[top * width]
    for place in range(n_members):
        member, at = members[place], members[place].node * width
        member.value = values[at] = min(max(member.value, floor), ceiling)
        floors[at], ceilings[at] = floor, ceiling
    for index in range(n_pairs):
        lower, upper = members[job.pairs[index].lower], members[job.pairs[index].upper]
        if feature[lower.node] == LEAF:  # it needs no room
            border = lower.value
        else:
            border = upper.value if feature[upper.node] == LEAF else (lower.value + upper.value) / 2
        ceilings[lower.node * width] = min(ceilings[lower.node * width], border)
        floors[upper.node * width] = max(floors[upper.node * width], border)


@kernel
def make_monotonic(job: Reshaping) -> None:
    nodes, values, width = job.nodes, job.values, job.width
    for split in range(job.n_nodes - 1, -1, -1):
        if nodes.feature[split] != LEAF:
            left = nodes.child[split]
            share = nodes.cover[left + 1] / (np.float64(nodes.cover[left]) + nodes.cover[left + 1])
            for output in range(width):
                one, other = values[left * width + output], values[(left + 1) * width + output]
                values[split * width + output] = one + share * (other - one)
    for top in range(job.n_nodes):
        if nodes.feature[top] != LEAF and job.place[top] != OPENED:
            n_members = _list_members(job, top)
            n_pairs = _list_pairs(job, top, n_members)
            for output in range(width):
                _order_output(job, top, n_members, n_pairs, output)
