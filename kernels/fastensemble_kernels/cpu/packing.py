"""Fitted trees in the form that prediction reads.

rule  : a split's question, as [row of the bins 23 | missing_right 1 | threshold - missing_right 8].
node  : [child 32 | rule 32]. A leaf has the complement of its row of values as its child, so it is negative.
crown : a tree's busiest splits. A small tree is all crown.
name  : a byte that stands for a leaf of a crown. A left child keeps its parent's name, and the k-th split
        gives its right child the name k, from 1.
run   : small trees that follow each other, or one large tree. Its crowns share one list of rules.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.intrinsics import choose, on_stack
from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.layout import LEAF, MAX_BINS, NodeArrays
from fastensemble_kernels.structs import Struct

MAX_USED_FEATURES = 1 << 23
SHIFT_BIT, FEATURE_SHIFT, CHILD_SHIFT = 8, 9, 32
MAX_NAMES = 256
MAX_CROWN_NODES = 2 * MAX_NAMES - 1
LEAST_CROWN_SHARE = 1 / 256  # of the rows that reach a split in the crown of a large tree
MAX_RUN_RULES = 8192  # whose answers for one sweep fit the second-level cache
RULE_HASHES = 1 << 16


class Crowns(Struct):
    start: NDArray[np.int64]  # by tree, and one more: its first name
    parent: NDArray[np.uint8]  # by name: the name that it is split from
    place: NDArray[np.uint16]  # by name: that split's rule, in the list of its run
    node: NDArray[np.int32]  # by name
    value: NDArray[np.float64]  # by name: a leaf's first value
    run: NDArray[np.int32]  # by tree
    rule_start: NDArray[np.int64]  # by run, and one more
    rules: NDArray[np.uint32]


class PackedTrees(Struct):
    width: int  # of a leaf's values
    n_outputs: int
    n_pure: int  # the first rows of the values, which give 1 to one output each and 0 to the others
    start: NDArray[np.int64]  # by tree, and one more
    output: NDArray[np.int32]  # by tree: the first output that it adds to
    nodes: NDArray[np.int64]
    values: NDArray[np.float64]
    crowns: Crowns


@inline
def bin_row_of(word: int) -> int:
    return word >> FEATURE_SHIFT & MAX_USED_FEATURES - 1


@inline
def value_row_of(leaf: int) -> int:
    return ~(leaf >> CHILD_SHIFT)


@inline
def is_all_crown(trees: PackedTrees, tree: int) -> bool:
    return trees.start[tree + 1] - trees.start[tree] <= MAX_CROWN_NODES


@inner
def _name_leaves(
    trees: PackedTrees, tree: int, cover: NDArray[np.float32], least_cover: float, rules: NDArray[np.uint32]
) -> bool:
    """Make a crown of the splits with at least this cover. False if there are too many.

    They are taken level by level, so that in a sweep one seldom waits for the one before.
    """
    crowns, nodes, first = trees.crowns, trees.nodes + trees.start[tree], trees.crowns.start[tree]
    holder, waiting = crowns.node + first, on_stack(MAX_CROWN_NODES, np.uint8)
    holder[0] = waiting[0] = at = 0
    n_names, is_whole = 1, True
    while at < 2 * n_names - 1:
        name, word = waiting[at], nodes[holder[waiting[at]]]
        is_busy = not (word < 0 or cover[holder[name]] < least_cover)
        if is_busy and n_names < MAX_NAMES:
            crowns.parent[first + n_names], rules[n_names] = name, word
            holder[name], holder[n_names] = word >> CHILD_SHIFT, (word >> CHILD_SHIFT) + 1
            waiting[2 * n_names - 1], waiting[2 * n_names] = name, n_names
            n_names += 1
        else:
            crowns.value[first + name] = trees.values[trees.width * max(value_row_of(word), 0)]
            is_whole &= not is_busy
        at += 1
    crowns.start[tree + 1] = first + n_names
    return is_whole


@inline
def _join_run(trees: PackedTrees, tree: int, rules: NDArray[np.uint32], places: NDArray[np.uint16]) -> None:
    """`places` has the latest place for each hash. A clash only lists a rule twice."""
    crowns, run = trees.crowns, trees.crowns.run[tree - 1] if tree else 0
    n_listed = crowns.rule_start[run + 1] - crowns.rule_start[run]
    has_room = n_listed + MAX_NAMES <= MAX_RUN_RULES
    if tree and not (has_room and is_all_crown(trees, tree) and is_all_crown(trees, tree - 1)):
        run, n_listed = run + 1, 0
    listed, first = crowns.rules + crowns.rule_start[run], crowns.start[tree]
    for name in range(1, crowns.start[tree + 1] - first):
        rule, known = rules[name], places + rules[name] % RULE_HASHES
        if known[0] >= n_listed or listed[known[0]] != rule:
            listed[n_listed], known[0] = rule, n_listed
            n_listed += 1
        crowns.place[first + name] = known[0]
    crowns.run[tree], crowns.rule_start[run + 1] = run, crowns.rule_start[run] + n_listed


@kernel
def pack_trees(
    source: NodeArrays,
    n_trees: int,
    bin_row: NDArray[np.int32],
    trees: PackedTrees,
    tested: NDArray[np.uint8],
    places: NDArray[np.uint16],
) -> None:
    """`bin_row` gives each feature's row in a batch's bins. Marks each row's thresholds in `tested`.

    `places` is room for RULE_HASHES numbers.
    """
    rules = on_stack(MAX_NAMES, np.uint32)
    for tree in range(n_trees):
        for node in range(trees.start[tree], trees.start[tree + 1]):
            is_leaf, shift = source.feature[node] == LEAF, source.missing_right[node]
            rule = bin_row[max(source.feature[node], 0)] << FEATURE_SHIFT | shift << SHIFT_BIT
            split = source.child[node] << CHILD_SHIFT | rule | source.threshold[node] - shift
            tested[choose(is_leaf, 0, bin_row_of(rule) * MAX_BINS + source.threshold[node])] = 1
            trees.nodes[node] = choose(is_leaf, ~source.child[node] << CHILD_SHIFT, split)
        cover, share = source.cover + trees.start[tree], LEAST_CROWN_SHARE
        if is_all_crown(trees, tree):
            _name_leaves(trees, tree, cover, -np.inf, rules)
        else:  # a crown that was cut short is still a sound one, only not the busiest
            while not _name_leaves(trees, tree, cover, cover[0] * share, rules) and share < 1:
                share *= 1.125
        _join_run(trees, tree, rules, places)
