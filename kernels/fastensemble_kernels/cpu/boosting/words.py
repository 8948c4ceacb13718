"""The start of a tree: draw its rows, and round their gradients and hessians to integers."""

import math

import numpy as np

from fastensemble_kernels.cpu.boosting.gradients import block_range
from fastensemble_kernels.cpu.boosting.partition import GROUP, deal, span_of
from fastensemble_kernels.cpu.boosting.state import (
    COUNT,
    COUNT_BITS,
    GRADIENT,
    GRADIENT_SHIFT,
    HESSIAN,
    LANES,
    SUMS,
    TRAINING,
    Grower,
)
from fastensemble_kernels.cpu.hashing import mix, row_uniforms
from fastensemble_kernels.jit import Kernel, inline, inner, kernel, variants
from fastensemble_kernels.vectors import (
    Vector,
    arange,
    bits,
    convert,
    floor,
    full,
    interleave,
    load,
    store,
    total,
    where,
)

SUM_BITS = 28  # a histogram's floats stay below 2**28, so that a gain's fourth powers fit in float32
SMALLEST_PEAK = 2.0**-80
NOISE = 4  # what a tree's key is mixed with to round its rows


@inline
def _power_above(value: float) -> float:
    return math.ldexp(1.0, math.frexp(value)[1])


@inner
def choose_scales(grower: Grower) -> None:
    """Powers of two, from the largest gradient and hessian of the round."""
    rows, rules = grower.rows, grower.rules
    peaks = rows.block_peak + 2 * grower.output * rows.n_blocks
    top_gradient = top_hessian = SMALLEST_PEAK
    for block in range(rows.n_blocks):
        top_gradient = max(top_gradient, peaks[2 * block])
        top_hessian = max(top_hessian, peaks[2 * block + 1])
    word_limit = math.ldexp(1.0, rules.word_bits)
    sum_limit = math.ldexp(word_limit, rules.total_row_bits)
    grower.gradient_scale = word_limit / _power_above(top_gradient)
    grower.hessian_scale = word_limit / _power_above(top_hessian)
    grower.gradient_unit = 2.0**SUM_BITS / sum_limit
    grower.hessian_unit = 2.0**SUM_BITS / _power_above(sum_limit + rules.l2 * grower.hessian_scale)
    grower.l2 = rules.l2 * grower.hessian_scale * grower.hessian_unit
    per_gradient = grower.gradient_scale * grower.gradient_unit
    per_hessian = grower.hessian_scale * grower.hessian_unit
    grower.l1 = rules.l1 * per_gradient
    grower.min_gain = rules.min_gain * (per_gradient * per_gradient) / per_hessian
    grower.min_hessian = max(rules.min_hessian * grower.hessian_scale, 1.0) * grower.hessian_unit


@inline
def _round_at_random(value: Vector, noise: Vector) -> Vector:
    whole = floor(value)
    return where(value - whole > noise, whole + 1, whole)


@variants((1,), (2,))
def words_task(n_words: int) -> Kernel:
    integer = np.int32 if n_words == 1 else np.int64

    @kernel
    def make_words(grower: Grower, block: int, worker: int) -> None:
        """Rows outside the sample get a zero word, and a place after the root's span."""
        rows, (start, stop) = grower.rows, block_range(grower.rows, block)
        gradients = rows.gradients + grower.output * rows.stride
        hessians = rows.hessians + grower.output * rows.stride
        order = grower.order + start
        spare = grower.scratch[worker].spare_rows
        noise_key = mix(grower.key, NOISE)
        gradient_sum = hessian_sum = full(LANES, 0, np.int64)
        n_drawn = 0
        for row in range(start, stop, LANES):
            drawn = load(rows.role + row, LANES) == TRAINING
            if grower.rules.subsample < 1:
                drawn &= row_uniforms(grower.round_key, rows.first_row + row) < grower.rules.subsample
            noise, place = row_uniforms(noise_key, rows.first_row + row), row * rows.spacing
            gradient = _round_at_random(load(gradients + place, LANES) * grower.gradient_scale, noise)
            hessian = _round_at_random(load(hessians + place, LANES) * grower.hessian_scale, noise)
            whole_gradient = convert(convert(where(drawn, gradient, 0), integer), np.int64)
            whole_hessian = convert(convert(where(drawn, hessian, 0), integer), np.int64)
            gradient_sum += whole_gradient
            hessian_sum += whole_hessian
            low = (whole_hessian << COUNT_BITS) + convert(drawn, np.int64)
            if n_words == 1:
                store(grower.words + row, (whole_gradient << GRADIENT_SHIFT) + low)
            else:
                store(grower.words + 2 * row, interleave(whole_gradient, low))
            for offset in range(0, LANES, GROUP):
                at, mask = row - start + offset, bits(drawn) >> offset & 255
                group = arange(GROUP, np.uint16) + at
                n_drawn += deal(group, mask, grower.shuffles, order + n_drawn, spare + (at - n_drawn))
        for at in range(stop - start - n_drawn):
            order[n_drawn + at] = spare[at]
        span, sums = span_of(grower, 0, block), grower.block_sums + SUMS * block
        span[0], span[1] = 0, n_drawn
        sums[GRADIENT], sums[HESSIAN], sums[COUNT] = total(gradient_sum), total(hessian_sum), n_drawn

    return make_words
