"""Each loss with its gradient and hessian, and the pass that evaluates them for a block of rows.

A pointwise loss maps vectors of scores and targets to (loss, gradient, hessian).
"""

from collections.abc import Callable

import numpy as np

from fastensemble_kernels.cpu.boosting.state import LANES, TRAINING, VALIDATION, Rows
from fastensemble_kernels.cpu.elementary import exp32, log32
from fastensemble_kernels.intrinsics import is_null
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.vectors import (
    Vector,
    absolute,
    convert,
    full,
    largest,
    load,
    maximum,
    minimum,
    store,
    total,
    where,
)

Derivatives = tuple[Vector, Vector, Vector]
MAX_ROW_LOSS = 2.0**47  # after scaling: a block's sum cannot overflow


@inline
def _ones() -> Vector:
    return full(LANES, 1, np.float32)


@inline
def squared_error(rows: Rows, score: Vector, target: Vector) -> Derivatives:
    error = score - target
    return error * error * 0.5, error, _ones()


@inline
def quantile(rows: Rows, score: Vector, target: Vector) -> Derivatives:
    # An exact hit pulls neither way. Otherwise a start at the largest target gives all rows one gradient.
    slope = where(score < target, -rows.parameter, where(score > target, _ones() * (1 - rows.parameter), 0))
    return (score - target) * slope, slope, _ones()


@inline
def huber(rows: Rows, score: Vector, target: Vector) -> Derivatives:
    error = score - target
    quadratic_part = minimum(absolute(error), rows.reported_delta)
    loss = quadratic_part * (absolute(error) - quadratic_part * 0.5)
    return loss, minimum(maximum(error, -rows.parameter), rows.parameter), _ones()


@inline
def poisson(rows: Rows, score: Vector, target: Vector) -> Derivatives:
    mean = exp32(score)
    return target * (log32(target) - score) + (mean - target), mean - target, mean


@inline
def gamma(rows: Rows, score: Vector, target: Vector) -> Derivatives:
    ratio = target * exp32(0 - score)
    return ratio - 1 - log32(ratio), 1 - ratio, ratio


@inline
def tweedie(rows: Rows, score: Vector, target: Vector) -> Derivatives:
    rising, falling = 2 - rows.parameter, rows.parameter - 1
    high, low = exp32(score * rising), target * exp32(score * -falling)
    at_best = where(target > 0, exp32(log32(target) * rising), 0)
    loss = (high - at_best) * (1 / rising) + (low - at_best) * (1 / falling)
    return loss, high - low, high * rising + low * falling


@inline
def logistic(rows: Rows, score: Vector, target: Vector) -> Derivatives:
    sign = 1 - target * 2
    miss, small_odds = score * sign, exp32(0 - absolute(score))
    likelier = 1 / (1 + small_odds)
    rarer = small_odds * likelier
    return log32(1 + small_odds) + maximum(miss, 0), where(miss > 0, likelier, rarer) * sign, rarer * likelier


@inline
def exponential(rows: Rows, score: Vector, target: Vector) -> Derivatives:
    sign = 1 - target * 2
    loss = exp32(score * sign)
    return loss, loss * sign, loss


@inline
def softmax(rows: Rows, row: int, weight: Vector) -> Vector:
    label, stride = load(rows.target + row, LANES), rows.stride
    scores, gradients, hessians = rows.scores + row, rows.gradients + row, rows.hessians + row
    top = load(scores, LANES)
    for output in range(1, rows.n_outputs):
        top = maximum(top, load(scores + output * stride, LANES))
    normaliser = own_score = full(LANES, 0, np.float32)
    for output in range(rows.n_outputs):
        score = load(scores + output * stride, LANES) - top
        odds = exp32(maximum(score, -40))  # any lower, and products of probabilities are slow subnormals
        store(gradients + output * stride, odds)
        normaliser += odds
        own_score = where(label == output, score, own_score)
    inverse = 1 / normaliser
    for output in range(rows.n_outputs):
        chance = load(gradients + output * stride, LANES) * inverse
        store(gradients + output * stride, where(label == output, chance - 1, chance) * weight)
        store(hessians + output * stride, chance * (1 - chance) * weight)
    return log32(normaliser) - own_score


def _for_rows(
    pointwise: Callable[[Rows, Vector, Vector], Derivatives],
) -> Callable[[Rows, int, Vector], Vector]:
    @inline
    def evaluate(rows: Rows, row: int, weight: Vector) -> Vector:
        score, target = load(rows.scores + row, LANES), load(rows.target + row, LANES)
        loss, gradient, hessian = pointwise(rows, score, target)
        store(rows.gradients + row * rows.spacing, gradient * weight)
        store(rows.hessians + row * rows.spacing, hessian * weight)
        return loss

    return evaluate


LOSSES = {"softmax": softmax} | {
    pointwise.__name__: _for_rows(pointwise)
    for pointwise in (squared_error, quantile, huber, poisson, gamma, tweedie, logistic, exponential)
}


@inline
def block_range(rows: Rows, block: int) -> tuple[int, int]:
    return block * rows.block_rows, min((block + 1) * rows.block_rows, rows.n_rows)


@inner
def find_peaks(rows: Rows, output: int, block: int) -> None:
    gradients, hessians = rows.gradients + output * rows.stride, rows.hessians + output * rows.stride
    top_gradient = top_hessian = full(LANES, 0, np.float32)
    start, stop = block_range(rows, block)
    for row in range(start, stop, LANES):
        trains, at = load(rows.role + row, LANES) == TRAINING, row * rows.spacing
        top_gradient = maximum(where(trains, absolute(load(gradients + at, LANES)), 0), top_gradient)
        top_hessian = maximum(where(trains, load(hessians + at, LANES), 0), top_hessian)
    peak = rows.block_peak + 2 * (output * rows.n_blocks + block)
    peak[0], peak[1] = largest(top_gradient), largest(top_hessian)


@variants(*((name,) for name in LOSSES))
def gradient_task(name: str) -> Kernel:
    evaluate = LOSSES[name]

    @kernel
    def evaluate_block(rows: Rows, block: int, worker: int) -> None:
        start, stop = block_range(rows, block)
        training_loss = validation_loss = full(LANES, 0, np.int64)
        for row in range(start, stop, LANES):
            weight = _ones() if is_null(rows.weight) else load(rows.weight + row, LANES)
            scaled = evaluate(rows, row, weight) * weight * rows.loss_scale + 0.5
            loss = convert(maximum(minimum(scaled, MAX_ROW_LOSS), 0), np.int64)
            role = load(rows.role + row, LANES)
            training_loss += where(role == TRAINING, loss, 0)
            validation_loss += where(role == VALIDATION, loss, 0)
        rows.block_loss[2 * block + TRAINING] = total(training_loss)
        rows.block_loss[2 * block + VALIDATION] = total(validation_loss)

        for output in range(rows.n_outputs):
            find_peaks(rows, output, block)

    return evaluate_block
