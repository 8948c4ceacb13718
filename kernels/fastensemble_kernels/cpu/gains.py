"""What a split gains, from the sums of its two sides."""

from fastensemble_kernels.cpu.elementary import log64
from fastensemble_kernels.jit import inline
from fastensemble_kernels.vectors import Vector


@inline
def imbalance(left_sum: Vector, left_weight: Vector, right_sum: Vector, right_weight: Vector) -> Vector:
    return left_sum * right_weight - right_sum * left_weight


@inline
def squares_gain(left_sum: Vector, left_weight: Vector, right_sum: Vector, right_weight: Vector) -> Vector:
    """The fall in squared error, arranged so that nothing large cancels.

    With gradients for sums and hessians for weights, it is the gain of a Newton step.
    """
    cross = imbalance(left_sum, left_weight, right_sum, right_weight)
    return cross * cross / (left_weight * right_weight * (left_weight + right_weight))


@inline
def information(part: Vector, whole: Vector) -> Vector:
    return part * log64(part / whole)


@inline
def poisson_gain(left_sum: Vector, left_weight: Vector, right_sum: Vector, right_weight: Vector) -> Vector:
    """The fall in half the Poisson deviance. Summed over classes, it is the fall in entropy."""
    before = information(left_sum + right_sum, left_weight + right_weight)
    return information(left_sum, left_weight) + information(right_sum, right_weight) - before
