"""The integer scales of a boosting task, which every back end must share to grow the same trees."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastensemble.backends.interface import BoostingTask
from fastensemble.data.weights import power_of_two_near

PACKED_BITS, WIDE_BITS, EXACT_FLOAT_BITS = 13, 37, 52


@dataclass(frozen=True)
class Scales:
    total_row_bits: int  # there are fewer than 2**total_row_bits training rows
    word_bits: int  # of a row's gradient or hessian, without the sign
    loss_scale: float
    weight_scale: float

    @classmethod
    def of(cls, task: BoostingTask) -> Self:
        trains = ~task.is_validation
        n_rows = int(np.count_nonzero(trains))
        total_weight = power_of_two_near(
            n_rows if task.weights is None else task.weights.sum(dtype=np.float64, where=trains)
        )
        word_bits = min(WIDE_BITS, EXACT_FLOAT_BITS - n_rows.bit_length()) if task.wide else PACKED_BITS
        return cls(
            n_rows.bit_length(), word_bits, 2.0**42 / total_weight, 2.0**EXACT_FLOAT_BITS / total_weight
        )
