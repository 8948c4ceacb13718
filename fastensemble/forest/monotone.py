"""Making one grown tree obey its monotonic constraints."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastensemble.forest.members import parents_of
from fastensemble.model.trees import Trees
from fastensemble_kernels.cpu.forest.monotone import Member, Pair, Reshaping, Span, make_monotonic
from fastensemble_kernels.cpu.forest.state import Entry
from fastensemble_kernels.cpu.heap import Heap
from fastensemble_kernels.layout import LEAF, MAX_BINS, MISSING_BIN, NODE_FIELDS, NodeArrays
from fastensemble_kernels.structs import Records, allocate

MOST_MEMBERS, MOST_SWEEPS = 1024, 30


def monotonic(tree: Trees, direction: NDArray[np.int8]) -> Trees:
    """The same splits with other values. `direction` is by feature; of two classes, it binds the second."""
    leaves, has_classes = np.flatnonzero(tree.feature == LEAF), tree.n_shared > 0
    if not direction[tree.feature[tree.feature != LEAF]].any():
        return tree
    grown = tree.values[tree.child[leaves], int(has_classes) :]
    values, floors, ceilings = allocate((3, len(tree.feature), grown.shape[1]), np.float64, zeroed=False)
    values[leaves], floors[0], ceilings[0] = grown, grown.min(axis=0), grown.max(axis=0)
    n_members, spans = min(len(leaves), MOST_MEMBERS), Records(Span, len(direction))
    spans.memory[:] = MISSING_BIN + 1, MAX_BINS - 1, True
    job = Reshaping(
        nodes=NodeArrays(**{name: getattr(tree, name) for name in NODE_FIELDS}),
        n_nodes=len(values),
        direction=direction,
        width=grown.shape[1],
        values=values,
        floors=floors,
        ceilings=ceilings,
        parent=parents_of(tree),
        place=allocate(len(values), np.int32),
        spans=spans,
        most_members=n_members,
        most_sweeps=MOST_SWEEPS,
        members=Records(Member, n_members),
        pairs=Records(Pair, n_members * (n_members - 1) // 2, zeroed=False),
        stack=allocate(n_members + 1, np.int64),
        entries=Records(Entry, 2 * n_members),
        queue=Heap(items=allocate(n_members, np.int64)),
    )
    make_monotonic(job)
    ordered, child = values[leaves], tree.child.copy()
    child[leaves] = tree.n_shared + np.arange(len(leaves))
    if has_classes:
        ordered = np.vstack([np.eye(2), np.hstack([1 - ordered, ordered])])
    return replace(tree, child=child, values=ordered)
