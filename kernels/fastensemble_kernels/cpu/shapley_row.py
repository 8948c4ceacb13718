"""The Shapley values of one row, with the quadrature's points side by side in place of rows.

The steps are those of `shapley.py` in the same order, so the values are the same, bit for bit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.shapley import LANES, Game, Path, depth_first
from fastensemble_kernels.intrinsics import choose
from fastensemble_kernels.jit import inline, kernel
from fastensemble_kernels.vectors import Vector, full, lane, load, store, where


class Tree(NamedTuple):
    """A `Game` for one tree and one of its leaves' values. Unlike a struct, it stays in registers."""

    feature: NDArray[np.int32]
    child: NDArray[np.int32]
    threshold: NDArray[np.uint8]
    missing_right: NDArray[np.uint8]
    step: NDArray[np.float64]
    earlier: NDArray[np.int32]
    bin_row: NDArray[np.int64]
    player: NDArray[np.int64]
    values: NDArray[np.float64]
    width: int
    points: NDArray[np.float64]
    size: int  # of the points, padded to whole vectors


class Row(NamedTuple):
    """A `Path` for one row and one output, without its axes of BLOCK_ROWS."""

    bins: NDArray[np.uint8]
    bin_stride: int
    credits: NDArray[np.float64]
    credit_stride: int
    node: NDArray[np.int64]
    share: NDArray[np.float64]
    follows: NDArray[np.uint8]
    inverse: NDArray[np.float64]
    product: NDArray[np.float64]
    sums: NDArray[np.float64]


@inline
def _by_case(follows: int, followed: int, if_follows: Vector, if_left: Vector, if_gone: float) -> Vector:
    known = where(full(LANES, follows, np.int64) != 0, if_follows, if_left)
    return where(full(LANES, followed, np.int64) != 0, known, if_gone)


@inline
def _descend(tree: Tree, row: Row, level: int) -> None:
    parent, node, size = row.node[level - 1], row.node[level], tree.size
    earlier, step, shift = tree.earlier[parent], tree.step[node], tree.missing_right[parent]
    bin_ = row.bins[tree.bin_row[tree.feature[parent]] * row.bin_stride]
    side = (bin_ - shift) & 255 > tree.threshold[parent] - shift
    followed = row.follows[earlier]
    follows = row.follows[level] = choose(side == node - tree.child[parent], followed, 0)
    share = row.share[level] = row.share[earlier] * step
    for at in range(0, size, LANES):
        t, undo = load(tree.points + at, LANES), load(row.inverse + (earlier * size + at), LANES)
        unknown, own = share * (1 - t), level * size + at
        store(row.inverse + own, 1 / (unknown + t))
        change = _by_case(follows, followed, (unknown + t) * undo, unknown * undo, step)
        store(row.product + own, load(row.product + (own - size), LANES) * change)


@inline
def _clear_sums(tree: Tree, row: Row, level: int) -> None:
    for at in range(0, tree.size, LANES):
        store(row.sums + (level * tree.size + at), full(LANES, 0, np.float64))


@inline
def _start_sums(tree: Tree, row: Row, level: int) -> None:
    value = tree.values[tree.child[row.node[level]] * tree.width]
    for at in range(0, tree.size, LANES):
        own = level * tree.size + at
        store(row.sums + own, load(row.product + own, LANES) * value)


@inline
def _ascend(tree: Tree, row: Row, level: int) -> None:
    parent, size, credit = row.node[level - 1], tree.size, 0.0
    earlier = tree.earlier[parent]
    for at in range(0, size, LANES):
        own = level * size + at
        old = (1 - row.share[earlier]) * load(row.inverse + (earlier * size + at), LANES)
        if_follows = (1 - row.share[level]) * load(row.inverse + own, LANES) - old
        if_left = 1 / (load(tree.points + at, LANES) - 1) - old
        below, above = load(row.sums + own, LANES), row.sums + (own - size)
        terms = below * _by_case(row.follows[level], row.follows[earlier], if_follows, if_left, 0.0)
        store(above, below + load(above, LANES))
        for point in range(LANES):
            credit += lane(terms, point)
    row.credits[tree.player[tree.feature[parent]] * row.credit_stride] += credit


_explain_row = depth_first(_descend, _clear_sums, _start_sums, _ascend)


@inline
def _tree_of(game: Game, tree: int, value: int) -> Tree:
    nodes, root, n_points = game.nodes, game.start[tree], game.n_points[tree]
    return Tree(
        feature=nodes.feature + root,
        child=nodes.child + root,
        threshold=nodes.threshold + root,
        missing_right=nodes.missing_right + root,
        step=game.step + root,
        earlier=game.earlier + root,
        bin_row=game.bin_row,
        player=game.player,
        values=game.values + value,
        width=game.width,
        points=game.points + game.rule_start[n_points],
        size=(n_points + LANES - 1) & -LANES,
    )


@inline
def _row_of(path: Path, row: int, output: int, n_outputs: int) -> Row:
    return Row(
        bins=path.bins + row,
        bin_stride=path.stride,
        credits=path.credits + (output * path.stride + row),
        credit_stride=n_outputs * path.stride,
        node=path.node,
        share=path.share,
        follows=path.follows,
        inverse=path.inverse,
        product=path.product,
        sums=path.sums,
    )


@kernel
def explain_rows_singly(game: Game, first_tree: int, stop_tree: int, path: Path, n_rows: int) -> None:
    path.node[0], path.share[0], path.follows[0] = 0, 1.0, 1
    for number in range(first_tree, stop_tree):
        weights = game.weights + game.rule_start[game.n_points[number]]
        for value in range(game.width):
            tree = _tree_of(game, number, value)
            for point in range(tree.size):
                path.inverse[point], path.product[point] = 1.0, weights[point]
            for at in range(n_rows):
                row = _row_of(path, at, game.output[number] + value, game.n_outputs)
                _explain_row(tree.feature, tree.child, row.node, (tree, row))
