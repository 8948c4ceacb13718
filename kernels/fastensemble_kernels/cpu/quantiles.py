"""Quantiles of the training targets that share a row's leaves (Meinshausen, 2006).

A target is known by its rank among the distinct targets. A leaf has one entry for each rank that its rows
hold, with their share of its weight. A row's entries are sorted by marking their ranks in a bitmap.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.intrinsics import prefetch, trailing_zeros
from fastensemble_kernels.jit import inline, kernel
from fastensemble_kernels.structs import Struct

WORD_BITS = 6  # a word has 2**6 marks
TIE = 2.0**-22  # shares are float32, so a sum that is this close to a level, relatively, has reached it


class Entries(Struct):
    start: NDArray[np.int64]  # by node, and one more; a split has no entries
    rank: NDArray[np.int32]
    share: NDArray[np.float32]


class Tally(Struct):
    """One row's distribution. It is all zeros between rows."""

    mass: NDArray[np.float64]  # by rank
    marks: NDArray[np.int64]  # a bit for each rank that has mass
    marked_words: NDArray[np.int64]  # a bit for each word of `marks` that is not 0
    n_groups: int  # the length of `marked_words`


@kernel
def count_entries(
    n_rows: int,
    leaf: NDArray[np.int32],
    rank: NDArray[np.int32],
    last_rank: NDArray[np.int32],
    counts: NDArray[np.int64],
) -> None:
    """For one tree, whose rows come in the order of their ranks. By node: `last_rank` starts at -1."""
    for row in range(n_rows):
        counts[leaf[row]] += last_rank[leaf[row]] != rank[row]
        last_rank[leaf[row]] = rank[row]


@kernel
def fill_entries(
    n_rows: int,
    leaf: NDArray[np.int32],
    rank: NDArray[np.int32],
    share: NDArray[np.float64],
    last_entry: NDArray[np.int64],
    last_rank: NDArray[np.int32],
    entry_rank: NDArray[np.int32],
    entry_share: NDArray[np.float64],
) -> None:
    """As `count_entries`. A node's `last_entry` starts just before its first, and `entry_share` at 0."""
    for row in range(n_rows):
        node = leaf[row]
        entry = last_entry[node] = last_entry[node] + (last_rank[node] != rank[row])
        entry_rank[entry] = last_rank[node] = rank[row]
        entry_share[entry] += share[row]


@inline
def _add_leaf(entries: Entries, node: int, tally: Tally) -> float:
    """Returns the leaf's whole mass, which is 1 but for rounding."""
    ranks, shares, whole = entries.rank, entries.share, 0.0
    mass, marks, marked_words = tally.mass, tally.marks, tally.marked_words
    for entry in range(entries.start[node], entries.start[node + 1]):
        rank, share = ranks[entry], shares[entry]
        word = rank >> WORD_BITS
        mass[rank] += share
        marks[word] |= 1 << (rank & 63)
        marked_words[word >> WORD_BITS] |= 1 << (word & 63)
        whole += share
    return whole


@inline
def _drain(
    tally: Tally, whole: float, levels: NDArray[np.float64], n_levels: int, out: NDArray[np.int32]
) -> None:
    """Visit the marked ranks from the lowest up, and clear them."""
    mass, marks, below, n_found, rank = tally.mass, tally.marks, 0.0, 0, 0
    wanted = levels[0] * whole * (1 - TIE)
    for group in range(tally.n_groups):
        words, tally.marked_words[group] = tally.marked_words[group], 0
        while words:
            word = group << WORD_BITS | trailing_zeros(words)
            ranks, marks[word] = marks[word], 0
            words &= words - 1
            while ranks:
                rank = word << WORD_BITS | trailing_zeros(ranks)
                ranks &= ranks - 1
                below += mass[rank]
                mass[rank] = 0.0
                while n_found < n_levels and below >= wanted and levels[n_found] < 1:
                    out[n_found] = rank
                    n_found += 1
                    wanted = levels[min(n_found, n_levels - 1)] * whole * (1 - TIE)
    for level in range(n_found, n_levels):
        out[level] = rank


@kernel
def find_quantiles(
    entries: Entries,
    roots: NDArray[np.int64],
    n_trees: int,
    leaves: NDArray[np.int32],
    n_rows: int,
    levels: NDArray[np.float64],
    n_levels: int,
    tally: Tally,
    out: NDArray[np.int32],
) -> None:
    """For each row and level, the lowest rank with at least that share of the mass at or below it.

    leaves : (rows, trees), counted from the `roots`.
    levels : ascending, and at least one.
    out    : (rows, levels).
    """
    for row in range(n_rows):
        own, whole = leaves + row * n_trees, 0.0
        following = leaves + min(row + 1, n_rows - 1) * n_trees
        next_but_one = leaves + min(row + 2, n_rows - 1) * n_trees
        for tree in range(n_trees):
            prefetch(entries.start + (roots[tree] + next_but_one[tree]))
            first = entries.start[roots[tree] + following[tree]]
            prefetch(entries.rank + first)
            prefetch(entries.share + first)
            whole += _add_leaf(entries, roots[tree] + own[tree], tally)
        _drain(tally, whole, levels, n_levels, out + row * n_levels)
