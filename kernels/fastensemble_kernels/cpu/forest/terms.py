"""The gain of each criterion. Some add up a term for each class or output.

Every back end adds the terms in one order: those of each lane in turn, and then the lanes as `total` does.
"""

from collections.abc import Callable

from fastensemble_kernels.cpu.forest.state import NO_GAIN
from fastensemble_kernels.cpu.gains import imbalance, poisson_gain, squares_gain
from fastensemble_kernels.jit import inline
from fastensemble_kernels.vectors import Vector, where

Gain = Callable[[Vector, Vector, Vector, Vector], Vector]  # from the sum and the weight of each side
Finish = Callable[[Vector, Vector, Vector], Vector]  # from the sum of the terms and both sides' weights


@inline
def _binary_entropy_gain(
    left_sum: Vector, left_weight: Vector, right_sum: Vector, right_weight: Vector
) -> Vector:
    others = poisson_gain(left_weight - left_sum, left_weight, right_weight - right_sum, right_weight)
    return poisson_gain(left_sum, left_weight, right_sum, right_weight) + others


@inline
def _positive_poisson_gain(
    left_sum: Vector, left_weight: Vector, right_sum: Vector, right_weight: Vector
) -> Vector:
    """A leaf that predicts 0 would have an infinite deviance on any other count."""
    gain = poisson_gain(left_sum, left_weight, right_sum, right_weight)
    return where((left_sum > 0) & (right_sum > 0), gain, NO_GAIN)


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


SUM_GAINS: dict[str, Gain] = {
    "squared_error": squares_gain,
    "entropy": _binary_entropy_gain,
    "poisson": _positive_poisson_gain,
}
CLASS_TERMS: dict[str, tuple[Gain, Finish]] = {
    "gini": (_squared_imbalance, _over_weights),
    "entropy": (poisson_gain, _as_it_is),
}
# In a node of weight w, the Gini terms are whole numbers that total at most w**4 / 8, which float64 holds
# exactly up to this weight.
EXACT_WEIGHTS = {"gini": 2**14, "entropy": 0}
OUTPUT_TERMS: dict[str, tuple[Gain, Finish]] = {
    "squared_error": (_squared_imbalance, _over_weights),
    "entropy": (_binary_entropy_gain, _as_it_is),
    "poisson": (poisson_gain, _as_it_is),
}
