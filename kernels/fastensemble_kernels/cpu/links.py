"""From the sum of the trees to a prediction."""

import math

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.jit import inner, kernel

IDENTITY, EXP, LOGISTIC, DOUBLE_LOGISTIC, SOFTMAX, LOGISTIC_EACH, SORTED = range(7)
TWO_COLUMN_LINKS = (LOGISTIC, DOUBLE_LOGISTIC)  # one score becomes two probabilities


@inner
def link_row(
    link: int,
    totals: NDArray[np.float64],
    step: int,
    n_outputs: int,
    divisor: float,
    out: NDArray[np.float64],
) -> None:
    """`totals` are `step` apart, and may be `out` itself."""
    if link == LOGISTIC or link == DOUBLE_LOGISTIC:  # noqa: SIM109
        score = totals[0] * (1 if link == LOGISTIC else 2)
        small_odds = math.exp(-abs(score))
        likelier = 1 / (1 + small_odds)
        out[int(score > 0)], out[int(score <= 0)] = likelier, small_odds * likelier
    elif link == SOFTMAX:
        top, normaliser = totals[0], 0.0
        for output in range(n_outputs):
            top = max(top, totals[output * step])
        for output in range(n_outputs):
            out[output] = math.exp(totals[output * step] - top)
            normaliser += out[output]
        for output in range(n_outputs):
            out[output] /= normaliser
    elif link == LOGISTIC_EACH:
        for output in range(n_outputs):
            out[output] = 1 / (1 + math.exp(-totals[output * step]))
    elif link == SORTED:  # quantiles that would cross change places
        for output in range(n_outputs):
            value, place = totals[output * step], output
            while place > 0 and out[place - 1] > value:
                out[place] = out[place - 1]
                place -= 1
            out[place] = value
    else:
        for output in range(n_outputs):
            out[output] = math.exp(totals[output * step]) if link == EXP else totals[output * step] / divisor


@kernel
def link_rows(
    link: int,
    totals: NDArray[np.float64],
    row_step: int,
    output_step: int,
    n_rows: int,
    n_outputs: int,
    divisor: float,
    out: NDArray[np.float64],
    out_width: int,
) -> None:
    for row in range(n_rows):
        link_row(link, totals + row * row_step, output_step, n_outputs, divisor, out + row * out_width)
