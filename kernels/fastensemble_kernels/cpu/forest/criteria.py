"""The kernel that finds splits, for each criterion."""

from itertools import product

from fastensemble_kernels.cpu.forest import class_sums, classes, medians, outputs, random_cuts, sums, tiny
from fastensemble_kernels.cpu.forest.random_cuts import random_scan
from fastensemble_kernels.cpu.forest.search import split_finder
from fastensemble_kernels.cpu.forest.terms import CLASS_TERMS, EXACT_WEIGHTS, OUTPUT_TERMS, SUM_GAINS
from fastensemble_kernels.jit import Kernel, variants

EITHER = (False, True)


@variants(*product(SUM_GAINS, EITHER))
def sum_kernel(criterion: str, is_random: bool) -> Kernel:
    if is_random:
        return split_finder(random_scan(random_cuts.sum_cut(SUM_GAINS[criterion])))
    return split_finder(sums.sum_scan(SUM_GAINS[criterion]), tiny.list_offsets)


@variants(*product(CLASS_TERMS, EITHER))
def class_kernel(criterion: str, is_random: bool) -> Kernel:
    terms = CLASS_TERMS[criterion]
    if is_random:
        return split_finder(random_scan(random_cuts.class_cut(*terms)), random_cuts.list_class_groups)
    return split_finder(classes.class_scan(*terms, EXACT_WEIGHTS[criterion]), class_sums.list_classes)


@variants(*product(OUTPUT_TERMS, EITHER))
def output_kernel(criterion: str, is_random: bool) -> Kernel:
    gain_of = outputs.output_gain(criterion)
    scan = random_scan(random_cuts.output_cut(gain_of)) if is_random else outputs.output_scan(gain_of)
    return split_finder(scan, outputs.total_outputs)


@variants(*product(EITHER))
def median_kernel(is_random: bool) -> Kernel:
    scan = random_scan(medians.median_cut) if is_random else medians.median_scan
    return split_finder(scan, medians.rank_rows)


def criterion_kernel(criterion: str, n_classes: int, n_outputs: int, is_random: bool) -> Kernel:
    if criterion == "absolute_error":
        return median_kernel(is_random)
    if n_classes > 2:
        return class_kernel(criterion, is_random)
    # With two classes, the Gini impurity is twice the variance.
    criterion = "squared_error" if criterion == "gini" else criterion
    return (output_kernel if n_outputs > 1 else sum_kernel)(criterion, is_random)
