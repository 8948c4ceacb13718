"""Leaf values that are settled on the host, from a few sums, in the same way for every back end.

A tree with vector leaves is grown on a sketch: a blend of the outputs' gradients, drawn for each round.
Each output's values then come from exact integer sums of its own gradients and hessians.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.randomness import key_for
from fastensemble_kernels.cpu.boosting.values import Leaves, keep_order, set_newton_values
from fastensemble_kernels.cpu.hashing import draw_uniforms
from fastensemble_kernels.layout import GrownNode
from fastensemble_kernels.structs import allocate

SUM_BITS = 62
SMALLEST_PEAK = 2.0**-60  # so that a scale fits float32
TINY_HESSIAN = 1e-30


class LeafValues:
    """`values` is (outputs of a tree, capacity), by place. The last place is never used, and stays 0.

    A run is one output's gradients or hessians, in that order.
    """

    def __init__(self, task: BoostingTask, column: NDArray[Any], capacity: int) -> None:
        loss, monotone = task.loss, task.limits.monotone
        self.loss, self.row_bits = loss, Scales.of(task).total_row_bits
        self.direction = None if monotone is None else np.append(monotone[column], np.int8(0))
        width = loss.n_outputs if loss.has_vector_leaves else 1
        self.sums = np.zeros((width + min(loss.n_hessians, width), capacity))
        self.values = np.zeros((width, capacity), np.float32)
        self.draws = allocate(width, np.float32)
        self.dtype = np.dtype([*GrownNode.dtype.descr[:-1], ("value", np.float64, (width,))])
        self.leaves = Leaves(
            n_outputs=width,
            capacity=capacity,
            values=self.values,
            gradients=self.sums[:width],
            hessians=self.sums[width:],
            hessian_stride=capacity if loss.n_hessians > 1 else 0,
            l1=task.l1,
            l2=task.l2,
            min_hessian=max(loss.min_hessian, TINY_HESSIAN),
            smoothing=task.smoothing,
            learning_rate=task.learning_rate,
            max_step=loss.max_step,
            direction=np.zeros(capacity, np.int8),
            **{name: np.zeros(capacity) for name in ("cover", "steps")},
            **{name: np.zeros(capacity, np.int64) for name in ("child", "first", "size", "listed")},
        )

    def blend(self, key: int) -> NDArray[np.float32]:
        """By run: its factor in the round's sketch, whose gains estimate the mean of the outputs' gains.

        A monotonic constraint means something for the sketch only if no factor is negative.
        """
        draw_uniforms(key_for(key, "sketch"), 0, len(self.draws), self.draws)
        draws = self.draws.astype(np.float64) + 2.0**-25
        factors = 2 * draws - 1 if self.direction is None else draws * draws
        factors /= math.sqrt(math.fsum((factors * factors).tolist()))
        return np.concatenate(
            [factors, factors * factors if self.loss.n_hessians > 1 else [1]], dtype=np.float32
        )

    def scales(self, peaks: NDArray[np.float32]) -> NDArray[np.float32]:
        """By run: from a row's value to its integer. `peaks` is (outputs, 2), as the kernels find them."""
        by_run = np.fmax(peaks.T.ravel()[: len(self.sums)], SMALLEST_PEAK)
        return np.ldexp(np.float32(1), SUM_BITS - self.row_bits - np.frexp(by_run)[1])

    def take(self, tree: NDArray[Any]) -> None:
        """Start on a grown tree, whose covers are final."""
        self.leaves.n_places = len(tree)
        self.leaves.child[: len(tree)], self.leaves.cover[: len(tree)] = tree["child"], tree["cover"]

    def set_from_sums(self, sums: NDArray[np.int64], scales: NDArray[np.float32]) -> None:
        """`sums` is (runs, places), and only those of leaves are read."""
        np.divide(sums, scales[:, None], out=self.sums[:, : sums.shape[1]])
        set_newton_values.unchecked(self.leaves.address)

    def finished(self, tree: NDArray[Any]) -> NDArray[Any]:
        """A copy of the tree with `values`, which are first made to obey the monotonic constraints."""
        if self.direction is not None:
            self.leaves.direction[: len(tree)] = self.direction[tree["feature"]]
            keep_order(self.leaves)
        out = np.empty(len(tree), self.dtype)
        for name in GrownNode.fields:
            out[name] = self.values[:, : len(tree)].T if name == "value" else tree[name]
        return out if self.loss.has_vector_leaves else out.view(GrownNode.dtype)
