"""exp and log from additions, multiplications and divisions, so that every device gets the same bits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastensemble_kernels.jit import inline
from fastensemble_kernels.vectors import Vector, convert, floor, maximum, minimum, reinterpret

LN2 = math.log(2)
LN2_HEAD = 0.693359375  # few enough bits that its product with an exponent is exact
EXP_LIMIT = 80.0


@inline
def exp32(x: Vector) -> Vector:
    """Saturates beyond EXP_LIMIT."""
    x = minimum(maximum(x, -EXP_LIMIT), EXP_LIMIT)
    power = floor(x * (1 / LN2) + 0.5)
    r = x - power * LN2_HEAD - power * (LN2 - LN2_HEAD)
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * reinterpret((convert(power, np.int32) + 127) << 23, np.float32)


def _logarithm(real: Any, integer: Any, terms: int) -> Callable[[Vector], Vector]:
    mantissa_bits, tiny = int(np.finfo(real).nmant), float(np.finfo(real).tiny)
    root_half = int(real(math.sqrt(0.5)).view(integer))

    @inline
    def log(x: Vector) -> Vector:
        """Finite at 0, so that x * log(x) is 0 there."""
        word = reinterpret(maximum(x, tiny), integer)
        power = (word - root_half) >> mantissa_bits
        mantissa = reinterpret(word - (power << mantissa_bits), real)
        z = (mantissa - 1) / (mantissa + 1)
        square = z * z
        series = square * (2 / (2 * terms - 1))
        for term in range(terms - 2, 0, -1):
            series = square * (series + 2 / (2 * term + 1))
        return convert(convert(power, np.int32), real) * LN2 + z * (series + 2)

    return log


log32 = _logarithm(np.float32, np.int32, 5)
log64 = _logarithm(np.float64, np.int64, 10)
