"""What only some trees obey: a sample of columns, sets of columns that may interact, L1 and bounds on steps.

Under a monotonic constraint, the step halfway between a split's sides bounds the steps below each of them.
Those bounds only guide the search; `values.keep_order` is what guarantees the order of the leaves.
"""

import numpy as np

from fastensemble_kernels.cpu.boosting.state import Grower, Node
from fastensemble_kernels.cpu.hashing import column_rank, mix
from fastensemble_kernels.intrinsics import is_null
from fastensemble_kernels.jit import inline, kernel
from fastensemble_kernels.vectors import Vector, absolute, convert, full, lane, maximum, minimum, where

COLUMNS = 5  # what a tree's key is mixed with to draw its columns


@kernel
def draw_columns(grower: Grower) -> None:
    bins, key = grower.bins, mix(grower.key, COLUMNS)
    for feature in range(bins.n_features):
        grower.column[feature] = column_rank(key, bins.column[feature], bins.n_columns)


@inline
def may_interact(grower: Grower, node: Node, feature: int) -> bool:
    """Whether some set holds the feature's column and those of all the splits above the node."""
    rules, column = grower.rules, grower.bins.column
    for word in range(rules.n_set_words):
        sets = rules.sets + word * grower.bins.n_columns
        common, above = sets[column[feature]], node
        while common and above.depth:
            above = grower.nodes[above.parent]
            common &= sets[column[above.feature]]
        if common:
            return True
    return rules.n_set_words == 0


@inline
def _direction(grower: Grower, feature: int) -> int:
    return 0 if is_null(grower.rules.monotone) else grower.rules.monotone[grower.bins.column[feature]]


@inline
def _bounded_step(grower: Grower, node: Node, gradient: Vector, hessian: Vector) -> tuple[Vector, Vector]:
    """The best step within the node's bounds, and twice the fall in the penalised loss that it brings."""
    l1, weight = grower.l1, hessian + grower.l2
    step = (minimum(maximum(gradient, -l1), l1) - gradient) / weight
    step = minimum(maximum(step, node.lower), node.upper)
    return step, 0 - step * (gradient * 2 + weight * step) - absolute(step) * (2 * l1)


@inline
def bounded_toll(grower: Grower, node: Node) -> float:
    gradient, hessian = full(1, node.gradient, np.float64), full(1, node.hessian, np.float64)
    return lane(_bounded_step(grower, node, gradient, hessian)[1], 0)


@inline
def bounded_gains(
    grower: Grower, node: Node, feature: int, gradient: Vector, hessian: Vector, toll: float
) -> Vector:
    """From the sums of the left side. 0 where the steps are equal, or in the wrong order."""
    left_step, left_fall = _bounded_step(grower, node, gradient, hessian)
    right_step, right_fall = _bounded_step(grower, node, node.gradient - gradient, node.hessian - hessian)
    rise = right_step - left_step
    is_ordered = (rise != 0) & (rise * _direction(grower, feature) >= 0)
    return convert(where(is_ordered, left_fall + right_fall - toll, 0), np.float32)


@inline
def _step_within(grower: Grower, node: Node, child: Node) -> float:
    gradient, hessian = full(1, child.gradient, np.float64), full(1, child.hessian, np.float64)
    return lane(_bounded_step(grower, node, gradient, hessian)[0], 0)


@kernel
def bound_children(grower: Grower, node: Node) -> None:
    left, right = grower.nodes[node.left], grower.nodes[node.left + 1]
    left.lower = right.lower = node.lower
    left.upper = right.upper = node.upper
    middle = (_step_within(grower, node, left) + _step_within(grower, node, right)) / 2
    if _direction(grower, node.feature) > 0:
        left.upper = right.lower = middle
    elif _direction(grower, node.feature) < 0:
        left.lower = right.upper = middle
