"""Sending SWEEP_ROWS rows through a crown at once.

A set of those rows is one vector, in which bit `k` of byte `b` stands for row `k * SET_BYTES + b`. Each rule
of a run is answered once, with the set of the rows that go right. A split then takes two operations on sets.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.packing import MAX_NAMES, SHIFT_BIT, Crowns, bin_row_of
from fastensemble_kernels.intrinsics import on_stack
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.vectors import full, load, store, where

SET_BYTES, BYTE_BITS = 64, 8
SWEEP_ROWS = SET_BYTES * BYTE_BITS
NAME_SETS, BIT_SETS = MAX_NAMES * SET_BYTES, BYTE_BITS * SET_BYTES


@inner
def answer_rules(
    crowns: Crowns,
    first_tree: int,
    stop_tree: int,
    bins: NDArray[np.uint8],
    stride: int,
    answers: NDArray[np.uint8],
) -> None:
    """For trees of one run. If their splits are fewer than its rules, only theirs are answered."""
    starts, places = crowns.rule_start + crowns.run[first_tree], crowns.place + crowns.start[first_tree]
    rules, n_rules = crowns.rules + starts[0], starts[1] - starts[0]
    n_names = crowns.start[stop_tree] - crowns.start[first_tree]
    for at in range(min(n_names, n_rules)):
        place = places[at] if n_names < n_rules else at
        rule, go_right = rules[place], full(SET_BYTES, 0, np.uint8)
        own, shift = bins + bin_row_of(rule) * stride, rule >> SHIFT_BIT & 1
        for bit in range(BYTE_BITS):
            is_above = load(own + bit * SET_BYTES, SET_BYTES) - shift > rule  # of which the low byte counts
            go_right = where(is_above, go_right + (1 << bit), go_right)
        store(answers + place * SET_BYTES, go_right)


@inline
def _split_rows(
    crowns: Crowns, first: int, n_names: int, answers: NDArray[np.uint8], by_name: NDArray[np.uint8]
) -> None:
    parents, places = crowns.parent + first, crowns.place + first
    store(by_name, full(SET_BYTES, 255, np.uint8))
    for name in range(1, n_names):
        parent = by_name + parents[name] * SET_BYTES
        rows, go_right = load(parent, SET_BYTES), load(answers + places[name] * SET_BYTES, SET_BYTES)
        store(parent, rows & (go_right ^ 255))
        store(by_name + name * SET_BYTES, rows & go_right)


@inline
def _fold_names(by_name: NDArray[np.uint8], n_names: int, by_bit: NDArray[np.uint8]) -> None:
    """For each bit, the rows whose name has it. From the top, each such name then joins the one without."""
    for bit in range(BYTE_BITS - 1, -1, -1):
        have_bit = full(SET_BYTES, 0, np.uint8)
        for name in range(1 << bit, min(n_names, 2 << bit)):
            rows = load(by_name + name * SET_BYTES, SET_BYTES)
            without = by_name + (name - (1 << bit)) * SET_BYTES
            store(without, load(without, SET_BYTES) | rows)
            have_bit |= rows
        store(by_bit + bit * SET_BYTES, have_bit)


@inner
def sweep(crowns: Crowns, tree: int, answers: NDArray[np.uint8], names: NDArray[np.uint8]) -> None:
    """Fill `names` with the leaf of each row."""
    by_name, by_bit = on_stack(NAME_SETS, np.uint8), on_stack(BIT_SETS, np.uint8)
    n_names = crowns.start[tree + 1] - crowns.start[tree]
    _split_rows(crowns, crowns.start[tree], n_names, answers, by_name)
    _fold_names(by_name, n_names, by_bit)
    for part in range(BYTE_BITS):
        own = full(SET_BYTES, 0, np.uint8)
        for bit in range(BYTE_BITS):
            own = where(load(by_bit + bit * SET_BYTES, SET_BYTES) & 1 << part != 0, own + (1 << bit), own)
        store(names + part * SET_BYTES, own)
