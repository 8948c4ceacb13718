"""Exact path-dependent Shapley values, for BLOCK_ROWS rows at once.

On the way to a leaf, each column has a `share` (of the cover that its splits let through), and a row
`follows` it (1) if it takes all those splits, or does not (0). With

    factor(t) = share * (1 - t) + follows * t

the leaf gives the column the integral from 0 to 1 of

    value * (the product of all the columns' factors) * (follows - share) / factor(t)

which is a polynomial, so Gauss-Legendre quadrature with half as many points as columns is exact. The
product is built on the way down and summed over the leaves on the way up, where each branch credits its
column with the change that it made to the last term. All rows visit all nodes, so nothing branches on a row.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.jit import inline, kernel
from fastensemble_kernels.layout import LEAF, NodeArrays
from fastensemble_kernels.structs import Records, Struct
from fastensemble_kernels.vectors import Vector, full, load, store, where

BLOCK_ROWS = 32
LANES = 8  # of the points, when a row is explained alone


class Game(Struct):
    """Trees whose players are columns. `survey_trees` fills the fields from `step` to `n_points`."""

    nodes: NodeArrays
    start: NDArray[np.int64]  # by tree, and one more
    output: NDArray[np.int32]  # by tree: the first output that it adds to
    width: int  # of a leaf's values
    n_outputs: int
    values: NDArray[np.float64]
    bin_row: NDArray[np.int64]  # by feature: its row in a batch's bins
    player: NDArray[np.int64]  # by feature
    step: NDArray[np.float64]  # by node: its share of its parent's cover
    earlier: NDArray[np.int32]  # by split: the level just below the last split on its player, or 0
    expected: NDArray[np.float64]  # by output: the sum of the trees when nothing is known
    depth: NDArray[np.int64]  # by tree
    n_points: NDArray[np.int64]  # by tree
    rule_start: NDArray[np.int64]  # by number of points: where its quadrature rule starts
    points: NDArray[np.float64]
    weights: NDArray[np.float64]  # a rule's points and weights are padded to whole vectors, with weight 0


class Visit(Struct):
    """What a survey knows of a node."""

    parent: int
    level: int
    n_players: int
    reach: float


class Path(Struct):
    """A batch of rows, and by level, the state of the branch that leads to the current node there."""

    stride: int  # of `bins` and `credits`; at least the rows rounded up to BLOCK_ROWS
    bins: NDArray[np.uint8]  # (used features, stride)
    credits: NDArray[np.float64]  # (players, outputs, stride)
    row: int  # the first of those that are being explained
    node: NDArray[np.int64]
    share: NDArray[np.float64]
    follows: NDArray[np.uint8]  # (levels, BLOCK_ROWS)
    inverse: NDArray[np.float64]  # (levels, points): 1 / factor, for a row that follows
    product: NDArray[np.float64]  # (levels, points, BLOCK_ROWS), times the quadrature's weights
    sums: NDArray[np.float64]  # (levels, width, points, BLOCK_ROWS): value * product, over the leaves below
    has_sum: NDArray[np.uint8]  # (levels, width); most subtrees of a forest hold few of the classes


@kernel
def survey_trees(game: Game, n_trees: int, visits: Records[Visit]) -> None:
    """`visits` has room for the largest tree. A child must come after its parent."""
    nodes = game.nodes
    for tree in range(n_trees):
        root, depth, most_players = game.start[tree], 0, 1
        visits[0].reach = 1.0
        for node in range(game.start[tree + 1] - root):
            visit, child = visits[node], nodes.child[root + node]
            if nodes.feature[root + node] == LEAF:
                depth, most_players = max(depth, visit.level), max(most_players, visit.n_players)
                for at in range(game.width):
                    game.expected[game.output[tree] + at] += (
                        visit.reach * game.values[child * game.width + at]
                    )
                continue
            player, below = game.player[nodes.feature[root + node]], node
            while below and game.player[nodes.feature[root + visits[below].parent]] != player:
                below = visits[below].parent
            game.earlier[root + node] = visits[below].level
            cover = np.float64(nodes.cover[root + child]) + np.float64(nodes.cover[root + child + 1])
            for side in range(child, child + 2):
                game.step[root + side] = nodes.cover[root + side] / cover if cover > 0 else 0.5
                visits[side].parent, visits[side].level = node, visit.level + 1
                visits[side].n_players = visit.n_players + (below == 0)
                visits[side].reach = visit.reach * game.step[root + side]
        game.depth[tree], game.n_points[tree] = depth, (most_players + 1) // 2


@inline
def _by_case(follows: Vector, followed: Vector, if_follows: float, if_left: float, if_gone: float) -> Vector:
    """For a row that still follows a column, that leaves it at this branch, or that had left it before."""
    return where(follows, if_follows, where(followed, if_left, full(BLOCK_ROWS, if_gone, np.float64)))


@inline
def _descend(game: Game, tree: int, path: Path, level: int) -> None:
    nodes, root, n_points = game.nodes, game.start[tree], game.n_points[tree]
    parent, node = root + path.node[level - 1], path.node[level]
    earlier, step, shift = game.earlier[parent], game.step[root + node], nodes.missing_right[parent]
    bins = load(path.bins + (game.bin_row[nodes.feature[parent]] * path.stride + path.row), BLOCK_ROWS)
    side = where(bins - shift > nodes.threshold[parent] - shift, 1, full(BLOCK_ROWS, 0, np.uint8))
    before = load(path.follows + earlier * BLOCK_ROWS, BLOCK_ROWS)
    after = where(side == node - nodes.child[parent], before, 0)
    store(path.follows + level * BLOCK_ROWS, after)
    share = path.share[level] = path.share[earlier] * step
    points, product = game.points + game.rule_start[n_points], path.product + level * n_points * BLOCK_ROWS
    inverse, old_inverse = path.inverse + level * n_points, path.inverse + earlier * n_points
    for point in range(n_points):
        t, undo = points[point], old_inverse[point]
        unknown = share * (1 - t)
        inverse[point] = 1 / (unknown + t)
        change = _by_case(after != 0, before != 0, (unknown + t) * undo, unknown * undo, step)
        above = load(product + (point - n_points) * BLOCK_ROWS, BLOCK_ROWS)
        store(product + point * BLOCK_ROWS, above * change)


@inline
def _start_sums(game: Game, tree: int, path: Path, level: int) -> None:
    leaf, width, size = game.start[tree] + path.node[level], game.width, game.n_points[tree] * BLOCK_ROWS
    values, product = game.values + game.nodes.child[leaf] * width, path.product + level * size
    for output in range(width):
        value, sums = values[output], path.sums + (level * width + output) * size
        path.has_sum[level * width + output] = value != 0
        if value != 0:
            for at in range(0, size, BLOCK_ROWS):
                store(sums + at, load(product + at, BLOCK_ROWS) * value)


@inline
def _ascend(game: Game, tree: int, path: Path, level: int) -> None:
    """Credit the column of the branch above a finished subtree, and add its sums to its parent's."""
    parent, width, n_points = game.start[tree] + path.node[level - 1], game.width, game.n_points[tree]
    earlier = game.earlier[parent]
    size = n_points * BLOCK_ROWS
    points = game.points + game.rule_start[n_points]
    follows = load(path.follows + level * BLOCK_ROWS, BLOCK_ROWS) != 0
    followed = load(path.follows + earlier * BLOCK_ROWS, BLOCK_ROWS) != 0
    inverse, old_inverse = path.inverse + level * n_points, path.inverse + earlier * n_points
    rest, old_rest = 1 - path.share[level], 1 - path.share[earlier]
    first_credit = game.player[game.nodes.feature[parent]] * game.n_outputs + game.output[tree]
    for output in range(width):
        slot = level * width + output
        if not path.has_sum[slot]:
            continue
        sums, above = path.sums + slot * size, path.sums + (slot - width) * size
        adds, path.has_sum[slot - width] = path.has_sum[slot - width], 1
        credits = path.credits + ((first_credit + output) * path.stride + path.row)
        credit = full(BLOCK_ROWS, 0, np.float64)
        for point in range(n_points):
            at, old = point * BLOCK_ROWS, old_rest * old_inverse[point]
            change = _by_case(
                follows, followed, rest * inverse[point] - old, 1 / (points[point] - 1) - old, 0.0
            )
            below = load(sums + at, BLOCK_ROWS)
            credit += below * change
            store(above + at, below + load(above + at, BLOCK_ROWS) if adds else below)
        store(credits, load(credits, BLOCK_ROWS) + credit)


@inline
def _clear_sums(game: Game, tree: int, path: Path, level: int) -> None:
    for output in range(game.width):
        path.has_sum[level * game.width + output] = 0


def depth_first(descend: Any, clear_sums: Any, start_sums: Any, ascend: Any) -> Any:
    """The walk over a tree that takes these steps at each branch, split and leaf, and on its way back."""

    @inline
    def walk(
        feature: NDArray[np.int32], child: NDArray[np.int32], node: NDArray[np.int64], state: Any
    ) -> None:
        """`node` is by level. Each step gets the items of `state`, and then the level."""
        level = 0
        while True:
            if feature[node[level]] != LEAF:
                clear_sums(*state, level)
                node[level + 1] = child[node[level]]
                level += 1
            else:
                start_sums(*state, level)
                while level:
                    ascend(*state, level)
                    if node[level] == child[node[level - 1]]:
                        break
                    level -= 1
                if level == 0:
                    return
                node[level] += 1
            descend(*state, level)

    return walk


_explain_block = depth_first(_descend, _clear_sums, _start_sums, _ascend)


@kernel
def explain_rows(game: Game, first_tree: int, stop_tree: int, path: Path, n_rows: int) -> None:
    """Add to `path.credits` in the order of the trees, so that a row's values do not depend on its batch."""
    path.node[0], path.share[0] = 0, 1.0
    store(path.follows, full(BLOCK_ROWS, 1, np.uint8))
    for tree in range(first_tree, stop_tree):
        feature, child = game.nodes.feature + game.start[tree], game.nodes.child + game.start[tree]
        weights = game.weights + game.rule_start[game.n_points[tree]]
        for point in range(game.n_points[tree]):
            path.inverse[point] = 1.0
            store(path.product + point * BLOCK_ROWS, full(BLOCK_ROWS, weights[point], np.float64))
        for first_row in range(0, n_rows, BLOCK_ROWS):
            path.row = first_row
            _explain_block(feature, child, path.node, (game, tree, path))
