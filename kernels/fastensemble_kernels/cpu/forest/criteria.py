"""The kernel that finds splits, for each criterion."""

from itertools import product

from fastensemble_kernels.cpu.forest import classes, medians, outputs, random_cuts, sums
from fastensemble_kernels.cpu.forest.search import split_finder
from fastensemble_kernels.cpu.forest.terms import CLASS_TERMS, OUTPUT_TERMS
from fastensemble_kernels.jit import Kernel, variants

EITHER = (False, True)


@variants(*product(sums.GAINS, EITHER))
def sum_kernel(criterion: str, is_random: bool) -> Kernel:
    if is_random:
        return split_finder(random_cuts.random_sum_scan(sums.GAINS[criterion]))
    return split_finder(sums.sum_scan(sums.GAINS[criterion]), sums.list_offsets)


@variants(*product(CLASS_TERMS, EITHER))
def class_kernel(criterion: str, is_random: bool) -> Kernel:
    if is_random:
        return split_finder(
            random_cuts.random_class_scan(*CLASS_TERMS[criterion]), random_cuts.list_class_groups
        )
    return split_finder(classes.class_scan(*CLASS_TERMS[criterion]), classes.list_classes)


@variants(*product(OUTPUT_TERMS, EITHER))
def output_kernel(criterion: str, is_random: bool) -> Kernel:
    scan_with = random_cuts.random_output_scan if is_random else outputs.output_scan
    return split_finder(scan_with(outputs.output_gain(criterion)), outputs.total_outputs)


@variants(*product(EITHER))
def median_kernel(is_random: bool) -> Kernel:
    return split_finder(medians.random_median_scan if is_random else medians.median_scan, medians.rank_rows)


def criterion_kernel(criterion: str, n_classes: int, n_outputs: int, is_random: bool) -> Kernel:
    if criterion == "absolute_error":
        return median_kernel(is_random)
    if n_classes > 2:
        return class_kernel(criterion, is_random)
    # With two classes, the Gini impurity is twice the variance.
    criterion = "squared_error" if criterion == "gini" else criterion
    return (output_kernel if n_outputs > 1 else sum_kernel)(criterion, is_random)
