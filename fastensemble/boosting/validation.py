"""The rows that early stopping is judged on."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.cpu.rows import evaluate_rows, new_rows
from fastensemble.data.chunks import count_codes
from fastensemble.data.features import starts_of
from fastensemble.data.table import Table
from fastensemble.data.training import TrainingSet
from fastensemble.losses import ScaledTarget
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.parameters import count_of_rows
from fastensemble.randomness import key_for, uniforms
from fastensemble_kernels.cpu.links import IDENTITY
from fastensemble_kernels.cpu.team import new_team

DRAW_BITS = 24


def hold_out(data: TrainingSet, fraction: float, n_members: int) -> list[NDArray[np.bool_]]:
    """For each member other rows, as far as they last: the same share of every class, drawn at random."""
    n_rows = len(data.examples)
    n_wanted = count_of_rows(fraction, n_rows)
    if n_wanted >= n_rows:
        raise ValueError(
            f"validation_fraction={fraction!r} leaves none of the {n_rows} sample(s) to train on. "
            "Lower it, or set early_stopping=False."
        )
    draws = uniforms(key_for(data.seed, "validation"), n_rows)
    strata = data.examples.target if data.n_classes else np.zeros(n_rows, np.int32)
    order = _order_of(strata, draws)
    sizes = count_codes(strata, int(strata.max()) + 1, 1)
    first_rows = order[starts_of(sizes)[:-1]]
    places = np.arange(n_wanted) * n_rows // n_wanted
    shift = max(n_rows // n_wanted // n_members, 1)
    members, dominant = [], _dominant_rows(data.examples.user_weights, n_wanted)
    for member in range(n_members):
        is_held_out = np.zeros(n_rows, bool)
        is_held_out[order[(places + member * shift + shift // 2) % n_rows]] = True
        is_held_out[_rare_row(data.examples.target, is_held_out, order, member)] = True
        is_held_out[dominant] = False
        is_emptied = np.bincount(strata[is_held_out], minlength=len(sizes)) == sizes
        is_held_out[first_rows[is_emptied]] = False  # a class keeps a row to train on
        if not is_held_out.any():
            raise ValueError(
                "No class can spare a row for validation. Pass X_val and y_val, or set early_stopping=False."
            )
        members.append(is_held_out)
    return members


def _rare_row(
    target: NDArray[Any], is_held_out: NDArray[np.bool_], order: NDArray[np.int64], member: int
) -> NDArray[np.int64]:
    """If the held-out targets are all the same, a row with another: without it, the loss falls for ever."""
    held_out = target[is_held_out]
    if len(held_out) < 2 or held_out.min() < held_out.max():
        return order[:0]
    others = order[target[order] != held_out[0]]
    return others[[member % len(others)]] if len(others) > 1 else order[:0]


def _order_of(strata: NDArray[np.int32], draws: NDArray[np.float32]) -> NDArray[np.int64]:
    """By stratum, draw and row. Sorting the three as one integer is many times faster than `argsort`."""
    keys, row_bits = strata.astype(np.int64) << DRAW_BITS, len(draws).bit_length()
    keys |= (draws * 2.0**DRAW_BITS).astype(np.int32)
    if int(keys.max()).bit_length() + row_bits > 63:
        return keys.argsort(kind="stable")
    keys <<= row_bits
    keys |= np.arange(len(keys))
    keys.sort()
    return keys & (1 << row_bits) - 1


def _dominant_rows(weights: NDArray[np.float64] | None, n_held_out: int) -> NDArray[np.intp]:
    """Rows so heavy that one would outweigh all the other held-out rows. They are always trained on."""
    if weights is None:
        return np.empty(0, np.intp)
    typical = np.quantile(weights, 0.98, method="lower")
    return np.flatnonzero(weights > typical * max(n_held_out, 10))


def losses_by_stage(
    model: TreeEnsemble, stage_ends: NDArray[np.int64], table: Table, task: BoostingTask, scaled: ScaledTarget
) -> NDArray[np.float64]:
    """The whole model's mean loss on a validation set, whose rows are the last ones of `task`."""
    weights = None if task.weights is None else task.weights[-table.n_rows :]
    own_task = replace(
        task, target=task.target[-table.n_rows :], weights=weights, is_validation=np.ones(table.n_rows, bool)
    )
    rows, team, losses = new_rows(own_task, Scales.of(task), 1), new_team(1), []
    for raw in model.predictor.staged(table, IDENTITY, stage_ends.tolist(), 1):
        rows.scores[:, : table.n_rows] = scaled.scores_for(raw)
        losses.append(evaluate_rows(team, task.loss.kernel, rows, task.loss.parameter)[1])
    return np.array(losses) / (table.n_rows if weights is None else weights.sum(dtype=np.float64))
