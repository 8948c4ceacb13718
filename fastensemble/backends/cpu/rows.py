"""The per-row arrays of boosting on the CPU, and the losses over them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble_kernels.cpu.boosting import state
from fastensemble_kernels.cpu.boosting.gradients import gradient_task
from fastensemble_kernels.cpu.team import Team, lead_job, new_team
from fastensemble_kernels.layout import padded_rows
from fastensemble_kernels.structs import allocate


def new_rows(task: BoostingTask, scales: Scales, shares: int) -> state.Rows:
    """The blocks come in a multiple of `shares`."""
    n_rows, stride, n_outputs = len(task.target), padded_rows(len(task.target)), task.loss.n_outputs
    n_blocks = -(-n_rows // (state.MAX_BLOCK_ROWS * shares)) * shares
    block_rows = -(-n_rows // (n_blocks * 64)) * 64
    n_blocks = -(-n_rows // block_rows)

    def padded(values: NDArray[Any], dtype: Any, *runs: int) -> NDArray[Any]:
        out = allocate((*runs, stride), dtype)
        out[..., :n_rows] = values
        return out

    role = padded(task.is_validation, np.uint8)
    role[n_rows:] = state.PADDING
    return state.Rows(
        n_rows=n_rows,
        stride=stride,
        n_outputs=n_outputs,
        block_rows=block_rows,
        n_blocks=n_blocks,
        role=role,
        target=padded(task.target, np.float32),
        weight=None if task.weights is None else padded(task.weights, np.float32),
        scores=padded(task.scores, np.float32, n_outputs),
        gradients=allocate((n_outputs, stride), np.float32),
        hessians=allocate((n_outputs, stride), np.float32),
        reported_delta=task.reported_delta,
        loss_scale=scales.loss_scale,
        block_loss=allocate((n_blocks, 2), np.int64),
        block_peak=allocate((n_outputs, n_blocks, 2), np.float32),
    )


def evaluate_rows(team: Team, kernel: str, rows: state.Rows, parameter: Any) -> tuple[float, float]:
    """Fill the gradients. Returns the summed training and validation losses."""
    rows.parameter = parameter
    lead_job(team, gradient_task(kernel).address, rows.address, len(rows.block_loss))
    training, validation = (sum(losses) / rows.loss_scale for losses in rows.block_loss.T.tolist())
    return training, validation


def mean_losses(task: BoostingTask, stages: Iterable[NDArray[np.float32]]) -> NDArray[np.float64]:
    """The mean loss of the task's validation rows, for each of some (outputs, rows) of scores.

    To judge some rows of a larger task on its scales, pass a `share` of it.
    """
    rows, team, losses = new_rows(task, Scales.of(task), 1), new_team(1), []
    for scores in stages:
        rows.scores[:, : rows.n_rows] = scores
        losses.append(evaluate_rows(team, task.loss.kernel, rows, task.loss.parameter)[1])
    weights = task.is_validation if task.weights is None else task.weights[task.is_validation]
    return np.array(losses) / weights.sum(dtype=np.float64)
