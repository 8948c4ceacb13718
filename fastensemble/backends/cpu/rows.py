"""The per-row arrays of boosting on the CPU, and the losses over them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.losses import ByOutput, CustomLoss
from fastensemble_kernels.cpu.boosting import state
from fastensemble_kernels.cpu.boosting.gradients import gradient_task
from fastensemble_kernels.cpu.boosting.outputs import EachOutput, evaluate_outputs
from fastensemble_kernels.cpu.team import Team, lead_job, new_team
from fastensemble_kernels.layout import padded_rows
from fastensemble_kernels.structs import CACHE_LINE, Records, allocate


class RowArrays:
    """`parts` shows them to the kernels: all the outputs at once, or with vector leaves each by itself."""

    def __init__(self, task: BoostingTask, n_shares: int) -> None:
        """The blocks come in a multiple of `n_shares`."""
        self.loss, self.n_rows, self.stride = task.loss, len(task.target), padded_rows(len(task.target))
        n_outputs, n_rows = task.loss.n_outputs, max(self.n_rows, 1)
        n_blocks = -(-n_rows // (state.MAX_BLOCK_ROWS * n_shares)) * n_shares
        block_rows = -(-n_rows // (n_blocks * 64)) * 64
        self.n_blocks = -(-n_rows // block_rows)
        role = allocate(self.stride, np.uint8)  # pages that are never written take no memory
        role[: self.n_rows][task.is_validation] = state.VALIDATION
        role[self.n_rows :] = state.PADDING
        target = np.atleast_2d(task.target.T)
        self.target = target if _is_readable_as_it_is(task.target) else self._padded(target, np.float32)
        self.scores = self._padded(task.scores, np.float32)
        self.runs = allocate((n_outputs + task.loss.n_hessians, self.stride), np.float32)
        self.gradients, self.hessians, self.spacing = self.runs[:n_outputs], self.runs[n_outputs:], 1
        has_one_tree = n_outputs == 1 and not self.loss.has_vector_leaves
        if has_one_tree and not task.wide and not isinstance(self.loss, CustomLoss):
            both = self.runs.reshape(1, -1)
            self.gradients, self.hessians, self.spacing = both, both[:, state.LANES :], 2
        self.block_peak = allocate((n_outputs, self.n_blocks, 2), np.float32)
        self.loss_scale = Scales.of(task).loss_scale
        self.common = {
            "n_rows": self.n_rows,
            "first_row": task.first_row,
            "stride": self.stride,
            "block_rows": block_rows,
            "n_blocks": self.n_blocks,
            "spacing": self.spacing,
            "role": role,
            "weight": None if task.weights is None else self._padded(task.weights, np.float32),
            "loss_scale": self.loss_scale,
        }
        n_parts = n_outputs // task.loss.n_trees
        self.block_loss = allocate((n_parts, self.n_blocks, 2), np.int64)
        self.parts = Records.of([self._part(index) for index in range(n_parts)])
        self.parts.memory["reported_delta"] = task.reported_delta
        self.each = EachOutput(count=n_parts, rows=self.parts)

    def evaluate(self, team: Team, parameter: ByOutput) -> list[int]:
        """Fill the gradients. Returns the summed training and validation losses, times `loss_unit`."""
        self.parts.memory["parameter"] = parameter
        evaluate = gradient_task(self.loss.kernel).address
        if self.loss.has_vector_leaves:
            self.each.evaluate = evaluate
            lead_job.unchecked(team.address, evaluate_outputs.address, self.each.address, self.n_blocks)
        else:
            lead_job.unchecked(team.address, evaluate, self.parts.address, self.n_blocks)
        return [sum(losses) for losses in self.block_loss.reshape(-1, 2).T.tolist()]

    @property
    def loss_unit(self) -> float:
        return self.loss_scale * len(self.block_loss)

    def new_sketch(self) -> state.Rows:
        """The same rows, with one gradient and hessian of their own."""
        gradients, hessians = allocate((2, self.stride), np.float32)
        peaks = allocate((1, self.n_blocks, 2), np.float32)
        return state.Rows(
            n_outputs=1, gradients=gradients, hessians=hessians, block_peak=peaks, **self.common
        )

    def _part(self, index: int) -> state.Rows:
        return state.Rows(
            n_outputs=self.loss.n_trees,
            target=self.target[index % len(self.target)],
            scores=self.scores[index:],
            gradients=self.gradients[index:],
            hessians=self.hessians[index % len(self.hessians) :],
            block_loss=self.block_loss[index],
            block_peak=self.block_peak[index:],
            **self.common,
        )

    def _padded(self, values: NDArray[Any], dtype: Any) -> NDArray[Any]:
        out = allocate((*values.shape[:-1], self.stride), dtype)
        out[..., : self.n_rows] = values
        return out


def _is_readable_as_it_is(target: NDArray[Any]) -> bool:
    """The last vector of rows may run into the spare line that `allocate` leaves."""
    if target.ndim > 1 or target.dtype != np.float32 or not target.flags.c_contiguous:
        return False
    whole = target.base
    return isinstance(whole, np.ndarray) and byte_bounds(whole)[1] >= byte_bounds(target)[1] + CACHE_LINE


def mean_losses(task: BoostingTask, stages: Iterable[NDArray[np.float32]]) -> NDArray[np.float64]:
    """The mean loss of the task's validation rows, for each of some (outputs, rows) of scores.

    To judge some rows of a larger task on its scales, pass a `share` of it.
    """
    rows, team, losses = RowArrays(task, 1), new_team(1), []
    for scores in stages:
        rows.scores[:, : rows.n_rows] = scores
        losses.append(rows.evaluate(team, task.loss.parameter)[1] / rows.loss_unit)
    weights = task.is_validation if task.weights is None else task.weights[task.is_validation]
    return np.array(losses) / weights.sum(dtype=np.float64)
