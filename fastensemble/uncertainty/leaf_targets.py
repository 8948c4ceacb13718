"""The training targets in each leaf of a forest, and the quantiles that they give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.features import starts_of
from fastensemble.data.table import Table
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.threads import map_in_threads, map_interruptibly, row_ranges
from fastensemble_kernels.cpu.quantiles import (
    WORD_BITS,
    Entries,
    Tally,
    count_entries,
    fill_entries,
    find_quantiles,
)
from fastensemble_kernels.structs import allocate

BATCH_LEAVES = 2**22  # rows times trees, of a batch whose leaves are held at once
CALL_ENTRIES = 2**24  # the most that one call of the kernel reads; Ctrl-C is heard between calls
THREADED_LEAVES = 20_000  # about half a millisecond


@dataclass(frozen=True, eq=False)
class LeafTargets:
    """For one output. `fastensemble_kernels.cpu.quantiles` describes the entries.

    values : the distinct targets, ascending.
    start  : by node of all the trees, and one more: its first entry.
    """

    values: NDArray[np.float64]
    start: NDArray[np.int64]
    rank: NDArray[np.int32]
    share: NDArray[np.float32]

    @classmethod
    def of(
        cls,
        leaves: NDArray[np.int32],
        tree_sizes: NDArray[np.int64],
        target: NDArray[np.float64],
        weights_in: Callable[[int], NDArray[Any]],
        n_threads: int,
    ) -> Self:
        """`leaves` is (rows, trees). `weights_in` gives the rows' weights in a tree: 0 if it lacks them."""
        values, places = np.unique(target, return_inverse=True)
        order, ranks = places.argsort(kind="stable"), places.astype(np.int32)

        def of_tree(tree: int) -> tuple[NDArray[Any], ...]:
            weights, leaf = weights_in(tree), np.ascontiguousarray(leaves[:, tree])
            rows = order[weights[order] > 0]
            return _entries_of(leaf[rows], tree_sizes[tree], ranks[rows], weights[rows])

        by_tree = map_in_threads(of_tree, range(len(tree_sizes)), n_threads)
        counts, rank, share = map(np.concatenate, zip(*by_tree, strict=True))
        return cls(values, starts_of(counts), rank, share)

    def followed_by(self, other: Self) -> Self:
        """With the leaves of more trees, which may have seen other targets."""
        values = np.union1d(self.values, other.values)
        ranks = [values.searchsorted(part.values).astype(np.int32)[part.rank] for part in (self, other)]
        start = np.concatenate([self.start[:-1], self.start[-1] + other.start])
        return type(self)(values, start, np.concatenate(ranks), np.concatenate([self.share, other.share]))

    def quantiles(
        self,
        roots: NDArray[np.int64],
        leaves: NDArray[np.int32],
        levels: NDArray[np.float64],
        checkpoint: Callable[[], None],
    ) -> NDArray[np.float64]:
        """(rows, levels), for ascending `levels`."""
        entries = Entries(start=self.start, rank=self.rank, share=self.share)
        n_groups = (len(self.values) >> 2 * WORD_BITS) + 1
        tally = Tally(
            mass=allocate(len(self.values), np.float64),
            marks=allocate(n_groups << WORD_BITS, np.int64),
            marked_words=allocate(n_groups, np.int64),
            n_groups=n_groups,
        )
        ranks = allocate((len(leaves), len(levels)), np.int32)
        step = CALL_ENTRIES // (leaves.shape[1] * self._largest_leaf) + 1
        for first in range(0, len(leaves), step):
            checkpoint()
            part = leaves[first : first + step]
            find_quantiles(
                entries, roots, part.shape[1], part, len(part), levels, len(levels), tally, ranks[first:]
            )
        return self.values[ranks]

    @cached_property
    def _largest_leaf(self) -> int:
        return int(np.diff(self.start).max())


def _entries_of(
    leaf: NDArray[np.int32], n_nodes: int, ranks: NDArray[np.int32], weights: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
    """One tree's number of entries by node, and their ranks and shares."""
    counts, unseen = allocate(int(n_nodes), np.int64), np.full(n_nodes, -1, np.int32)
    count_entries(len(leaf), leaf, ranks, unseen.copy(), counts)
    start = starts_of(counts)
    rank, share = allocate(int(start[-1]), np.int32), allocate(int(start[-1]), np.float64)
    shares = weights / np.bincount(leaf, weights)[leaf]
    fill_entries(len(leaf), leaf, ranks, shares, start - 1, unseen, rank, share)
    return counts, rank, share.astype(np.float32)


def forest_quantiles(
    model: TreeEnsemble,
    outputs: Sequence[LeafTargets],
    table: Table,
    levels: NDArray[np.float64],
    n_threads: int,
) -> NDArray[np.float64]:
    """(rows, outputs, levels), for `levels` in any order."""
    out, n_trees = np.empty((table.n_rows, len(outputs), len(levels))), len(model.trees)
    ascending, places = np.unique(levels, return_inverse=True)
    predictor = model.predictor

    def fill_range(rows: slice, checkpoint: Callable[[], None]) -> None:
        leaves = predictor.leaves(table.take(np.arange(rows.start, rows.stop)), 1)
        for output, targets in enumerate(outputs):
            out[rows, output] = targets.quantiles(model.trees.start, leaves, ascending, checkpoint)[:, places]

    n_threads = min(n_threads, 1 + table.n_rows * n_trees // THREADED_LEAVES)
    ranges = row_ranges(table.n_rows, n_threads, BATCH_LEAVES // n_trees + 1, 1)
    map_interruptibly(fill_range, ranges, n_threads)
    return out
