"""The kernel that finds splits, for each criterion."""

from functools import cache

from fastensemble_kernels.cpu.forest import classes, sums
from fastensemble_kernels.cpu.forest.medians import median_scan
from fastensemble_kernels.cpu.forest.search import split_finder
from fastensemble_kernels.jit import Kernel


@cache
def criterion_kernel(criterion: str, many_classes: bool) -> Kernel:
    if criterion == "absolute_error":
        return split_finder(median_scan)
    if many_classes:
        return split_finder(classes.class_scan(classes.GAINS[criterion]))
    return split_finder(sums.sum_scan(sums.GAINS[criterion]), sums.list_offsets)
