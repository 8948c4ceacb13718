"""The kernel that finds splits, for each criterion."""

from itertools import product

from fastensemble_kernels.cpu.forest import classes, sums
from fastensemble_kernels.cpu.forest.medians import median_scan, random_median_scan
from fastensemble_kernels.cpu.forest.random_cuts import random_class_scan, random_sum_scan
from fastensemble_kernels.cpu.forest.search import split_finder
from fastensemble_kernels.jit import Kernel, variants


@variants(
    *product([*sums.GAINS, "absolute_error"], [False], [False, True]),
    *product(classes.GAINS, [True], [False, True]),
)
def criterion_kernel(criterion: str, many_classes: bool, is_random: bool) -> Kernel:
    if criterion == "absolute_error":
        return split_finder(random_median_scan if is_random else median_scan)
    if many_classes:
        scan_with = random_class_scan if is_random else classes.class_scan
        return split_finder(scan_with(classes.GAINS[criterion]), classes.list_class_groups)
    if is_random:
        return split_finder(random_sum_scan(sums.GAINS[criterion]))
    return split_finder(sums.sum_scan(sums.GAINS[criterion]), sums.list_offsets)
