"""Gains that add up a term for each class or output.

Every back end adds the terms in one order: those of each lane in turn, and then the lanes as `total` does.
"""

from collections.abc import Callable

from fastensemble_kernels.cpu.forest.sums import Gain, binary_entropy_gain
from fastensemble_kernels.cpu.gains import imbalance, poisson_gain
from fastensemble_kernels.jit import inline
from fastensemble_kernels.vectors import Vector

Finish = Callable[[Vector, Vector, Vector], Vector]  # from the sum of the terms and both sides' weights


@inline
def _squared_imbalance(left: Vector, left_weight: Vector, right: Vector, right_weight: Vector) -> Vector:
    cross = imbalance(left, left_weight, right, right_weight)
    return cross * cross


@inline
def _over_weights(terms: Vector, left_weight: Vector, right_weight: Vector) -> Vector:
    return terms / (left_weight * right_weight * (left_weight + right_weight))


@inline
def _as_it_is(terms: Vector, left_weight: Vector, right_weight: Vector) -> Vector:
    return terms


CLASS_TERMS: dict[str, tuple[Gain, Finish]] = {
    "gini": (_squared_imbalance, _over_weights),
    "entropy": (poisson_gain, _as_it_is),
}
OUTPUT_TERMS: dict[str, tuple[Gain, Finish]] = {
    "squared_error": (_squared_imbalance, _over_weights),
    "entropy": (binary_entropy_gain, _as_it_is),
    "poisson": (poisson_gain, _as_it_is),
}
