"""The per-row arrays of boosting on the CPU, and the losses over them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble_kernels.cpu.boosting import state
from fastensemble_kernels.cpu.boosting.gradients import gradient_task
from fastensemble_kernels.cpu.team import Team, lead_job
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


def evaluate_rows(team: Team, kernel: str, rows: state.Rows, parameter: float) -> tuple[float, float]:
    """Fill the gradients. Returns the summed training and validation losses."""
    rows.parameter = parameter
    lead_job(team, gradient_task(kernel).address, rows.address, len(rows.block_loss))
    training, validation = (sum(losses) / rows.loss_scale for losses in rows.block_loss.T.tolist())
    return training, validation
