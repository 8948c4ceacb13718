"""The integer scales of a boosting task, which every back end must share to grow the same trees."""

from dataclasses import dataclass
from typing import Self

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.limits import TreeLimits
from fastensemble.data.weights import power_of_two_near

PACKED_BITS, WIDE_BITS, EXACT_FLOAT_BITS = 13, 37, 52
LOSS_BITS, ROW_LOSS_BITS = 42, 12  # below the point: of the mean loss, and at least of one row's


def most_leaves(limits: TreeLimits, n_rows: int) -> int:
    """That the depth and the rows allow, whatever `max_leaves` is."""
    return min(2 ** min(limits.max_depth, 31), max(n_rows // limits.min_leaf_rows, 1))


@dataclass(frozen=True)
class Scales:
    total_row_bits: int  # there are fewer than 2**total_row_bits training rows
    word_bits: int  # of a row's gradient or hessian, without the sign
    loss_scale: float
    weight_scale: float

    @classmethod
    def of(cls, task: BoostingTask) -> Self:
        n_rows, total_weight = task.n_training, power_of_two_near(task.total_weights[0])
        word_bits = min(WIDE_BITS, EXACT_FLOAT_BITS - n_rows.bit_length()) if task.wide else PACKED_BITS
        loss_scale = 2.0**LOSS_BITS / total_weight / _headroom(task, total_weight)
        return cls(n_rows.bit_length(), word_bits, loss_scale, 2.0**EXACT_FLOAT_BITS / total_weight)


def _headroom(task: BoostingTask, total_weight: float) -> float:
    """Kernels cap a row's loss at 32 times the training weight, which a far-off validation target can pass.

    This factor raises the cap, but no further than leaves ROW_LOSS_BITS to the loss of an ordinary row.
    """
    most = 2.0 ** (LOSS_BITS - ROW_LOSS_BITS - task.n_training.bit_length())
    return max(min(power_of_two_near(task.totals.validation_peak / (8 * total_weight) + 0.5), most), 1.0)
