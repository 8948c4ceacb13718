"""The values of a grown tree's leaves. These kernels see no rows, and serve every back end.

A tree is `child`, which is 0 in a leaf, and `cover`. Children come after their parent.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.jit import inline, inner, kernel
from fastensemble_kernels.structs import Struct

BISECTIONS = 40


@inline
def newton_step(gradient: float, weight: float, l1: float, pull: float, parent_step: float) -> float:
    """As if the node had further rows, of total hessian `pull`, that ask for the parent's step."""
    return (pull * parent_step - (gradient - min(max(gradient, -l1), l1))) / (weight + pull)


class Leaves(Struct):
    """A tree with a value for each output. Arrays are by place, or (outputs, capacity)."""

    n_places: int
    n_outputs: int
    capacity: int
    child: NDArray[np.int64]
    cover: NDArray[np.float64]
    values: NDArray[np.float32]

    gradients: NDArray[np.float64]
    hessians: NDArray[np.float64]
    hessian_stride: int  # 0 if the outputs share their hessians
    steps: NDArray[np.float64]
    l1: float
    l2: float
    min_hessian: float
    smoothing: float
    learning_rate: float
    max_step: float

    direction: NDArray[np.int8]  # of the constraint on each split
    first: NDArray[np.int64]  # a node's leaves are `listed[first : first + size]`
    size: NDArray[np.int64]
    listed: NDArray[np.int64]


@kernel
def set_newton_values(tree: Leaves) -> None:
    """From the sums of the leaves. Those of the other nodes are filled in."""
    child, steps = tree.child, tree.steps
    for output in range(tree.n_outputs):
        gradients, values = tree.gradients + output * tree.capacity, tree.values + output * tree.capacity
        hessians = tree.hessians + output * tree.hessian_stride
        for place in range(tree.n_places - 1, -1, -1):
            left = child[place]
            if left:
                gradients[place] = gradients[left] + gradients[left + 1]
                hessians[place] = hessians[left] + hessians[left + 1]
        steps[0] = newton_step(gradients[0], max(hessians[0] + tree.l2, tree.min_hessian), tree.l1, 0.0, 0.0)
        for place in range(tree.n_places):
            left = child[place]
            if left:
                pull, values[place] = tree.smoothing * min(hessians[place] / tree.cover[place], 1.0), 0
                for side in range(left, left + 2):
                    weight = max(hessians[side] + tree.l2, tree.min_hessian)
                    steps[side] = newton_step(gradients[side], weight, tree.l1, pull, steps[place])
            else:
                values[place] = min(max(tree.learning_rate * steps[place], -tree.max_step), tree.max_step)


@inner
def _excess(tree: Leaves, values: NDArray[np.float32], node: int, sign: int, cut: float) -> float:
    """By how much the node's leaves pass the cut, in the direction of `sign`, weighted by their covers."""
    excess = 0.0
    for at in range(tree.first[node], tree.first[node] + tree.size[node]):
        excess += tree.cover[tree.listed[at]] * max(sign * (values[tree.listed[at]] - cut), 0.0)
    return excess


@inner
def _extreme(tree: Leaves, values: NDArray[np.float32], node: int, sign: int) -> float:
    extreme = -np.inf
    for at in range(tree.first[node], tree.first[node] + tree.size[node]):
        extreme = max(extreme, sign * values[tree.listed[at]])
    return sign * extreme


@inner
def _clip(tree: Leaves, values: NDArray[np.float32], node: int, sign: int, cut: float) -> None:
    for at in range(tree.first[node], tree.first[node] + tree.size[node]):
        if sign * values[tree.listed[at]] > sign * cut:
            values[tree.listed[at]] = cut


@inline
def _list_leaves(tree: Leaves) -> None:
    child, first, size = tree.child, tree.first, tree.size
    for place in range(tree.n_places - 1, -1, -1):
        left = child[place]
        size[place] = size[left] + size[left + 1] if left else 1
    first[0] = 0
    for place in range(tree.n_places):
        left = child[place]
        if left:
            first[left], first[left + 1] = first[place], first[place] + size[left]
        else:
            tree.listed[first[place]] = place


@kernel
def keep_order(tree: Leaves) -> None:
    """Move the values, as little as can be, until none on a constrained split's low side is above its others.

    This is isotonic regression: from the deepest split up, both sides are clipped at the cut that they pass
    by equal amounts. Clipping keeps the order within a side.
    """
    _list_leaves(tree)
    for output in range(tree.n_outputs):
        values = tree.values + output * tree.capacity
        for place in range(tree.n_places - 1, -1, -1):
            if tree.child[place] == 0 or tree.direction[place] == 0:
                continue
            rises = int(tree.direction[place] > 0)
            low, high = tree.child[place] + 1 - rises, tree.child[place] + rises
            floor, ceiling = _extreme(tree, values, high, -1), _extreme(tree, values, low, 1)
            if floor >= ceiling:
                continue
            for _ in range(BISECTIONS):
                cut = (floor + ceiling) / 2
                if _excess(tree, values, low, 1, cut) > _excess(tree, values, high, -1, cut):
                    floor = cut
                else:
                    ceiling = cut
            _clip(tree, values, low, 1, floor)
            _clip(tree, values, high, -1, floor)
