"""Making the forms of a model that the prediction kernels read."""

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.features import starts_of
from fastensemble.model.trees import Trees
from fastensemble_kernels.cpu import abreast
from fastensemble_kernels.cpu.packing import MAX_NAMES, RULE_HASHES, Crowns, PackedTrees, pack_trees
from fastensemble_kernels.cpu.walk import WALKERS
from fastensemble_kernels.layout import MAX_BINS, NODE_FIELDS, NodeArrays
from fastensemble_kernels.structs import allocate

STEP_COST, WALK_COST = 2, 800  # for one tree, in lookups in one table of bins


def packed(trees: Trees, n_outputs: int, bin_row: NDArray[np.int32]) -> tuple[PackedTrees, NDArray[np.bool_]]:
    """Also returns which thresholds are tested, by row of the bins.

    `bin_row` gives each feature's row, and then the number of rows.
    """
    are_pure = np.array_equal(trees.values[: trees.n_shared], np.eye(trees.n_shared))
    result = PackedTrees(
        width=trees.values.shape[1],
        n_outputs=n_outputs,
        n_pure=trees.n_shared if are_pure else 0,
        start=trees.start,
        output=trees.output,
        nodes=np.empty(len(trees.feature), np.int64),
        values=trees.values,
        crowns=_room_for_crowns(trees),
    )
    nodes = NodeArrays(**{name: getattr(trees, name) for name in NODE_FIELDS})
    tested = np.zeros((bin_row[-1] + 1, MAX_BINS), bool)
    pack_trees(nodes, len(trees), bin_row, result, tested.view(np.uint8), np.zeros(RULE_HASHES, np.uint16))
    return result, tested


def _room_for_crowns(trees: Trees) -> Crowns:
    n_names = int(np.minimum(count_splits(trees.start) + 1, MAX_NAMES).sum())
    return Crowns(
        start=np.zeros(len(trees) + 1, np.int64),
        parent=np.zeros(n_names, np.uint8),
        place=np.zeros(n_names, np.uint16),
        node=np.empty(n_names, np.int32),
        value=np.empty(n_names, np.float64),
        run=np.empty(len(trees), np.int32),
        rule_start=np.zeros(len(trees) + 1, np.int64),
        rules=np.empty(n_names, np.uint32),
    )


def count_splits(start: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.diff(start) // 2


def ranks_of(trees: PackedTrees, n_features: int) -> abreast.Ranks | None:
    """None if the trees cannot go abreast, or if walking them is quicker."""
    if not abreast.shuffles_bytes():
        return None
    n_splits = count_splits(trees.start)
    if trees.width > 1 or n_features > abreast.MAX_FEATURES or (n_splits >= MAX_NAMES).any():
        return None
    by_lane = np.lexsort((-n_splits, np.arange(len(n_splits)) // WALKERS))
    start = starts_of(n_splits[by_lane[:: abreast.TREE_LANES]])
    n_steps, n_tables = int(start[-1]), -(-n_features // abreast.TABLE_BINS)
    if n_steps * abreast.TREE_LANES * (STEP_COST + n_tables) > len(n_splits) * WALK_COST:
        return None
    steps = allocate((n_steps, abreast.STEP_BYTES), np.uint8)
    steps[:, abreast.LIMITS : abreast.PARENTS] = 255
    ranks = abreast.Ranks(lane=np.argsort(by_lane).astype(np.int32), start=start, steps=steps)
    abreast.fill_ranks(trees.crowns, len(n_splits), ranks)
    return ranks
