"""Fitted trees as flat arrays."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.features import starts_of
from fastensemble.threads import map_in_threads
from fastensemble_kernels.layout import LEAF, NODE_FIELDS

THREAD_NODES = 2**20  # that are worth a thread to copy


@dataclass(frozen=True, eq=False)
class Trees:
    """Any number of trees, end to end. `fastensemble_kernels.layout` describes the nodes.

    start    : by tree, and one more: its first node.
    output   : by tree: the output that it adds to. Leaves with several values add to all the outputs.
    values   : (rows, width), in the units of the prediction before its link.
    n_shared : the first rows of `values`, which all the trees share: one for each pure class.
    """

    start: NDArray[np.int64]
    output: NDArray[np.int32]
    feature: NDArray[np.int32]
    child: NDArray[np.int32]
    threshold: NDArray[np.uint8]
    missing_right: NDArray[np.uint8]
    cover: NDArray[np.float32]
    gain: NDArray[np.float64]
    values: NDArray[np.float64]
    n_shared: int = 0

    def __len__(self) -> int:
        return len(self.output)

    @classmethod
    def joined(cls, parts: list[Self], n_threads: int = 1) -> Self:
        """Empties `parts` as it goes, so that a large forest is never held twice."""
        n_shared, width = parts[0].n_shared, parts[0].values.shape[1]
        first_nodes = starts_of([len(part.child) for part in parts]).tolist()
        first_rows = starts_of([len(part.values) - n_shared for part in parts]).tolist()
        nodes: dict[str, Any] = {
            name: np.empty(first_nodes[-1], dtype) for name, dtype in NODE_FIELDS.items()
        }
        values = np.empty((n_shared + first_rows[-1], width))
        values[:n_shared] = parts[0].values[:n_shared]
        start = starts_of(np.concatenate([np.diff(part.start) for part in parts]))
        output = np.concatenate([part.output for part in parts])
        uncopied = dict(enumerate(parts))
        parts.clear()

        def copy(index: int) -> None:
            part = dict(vars(uncopied.pop(index)))
            own = slice(first_nodes[index], first_nodes[index + 1])
            for name, field in nodes.items():
                field[own] = part.pop(name)
            if first_rows[index] < first_rows[index + 1]:  # a tree of pure leaves has no rows of its own
                values[n_shared:][first_rows[index] : first_rows[index + 1]] = part.pop("values")[n_shared:]
                has_own_row = (nodes["feature"][own] == LEAF) & (nodes["child"][own] >= n_shared)
                nodes["child"][own] += has_own_row * np.int32(first_rows[index])

        # The newest first, because a heap shrinks only from its end.
        map_in_threads(copy, list(reversed(uncopied)), min(n_threads, 1 + first_nodes[-1] // THREAD_NODES))
        return cls(start=start, output=output, values=values, n_shared=n_shared, **nodes)

    def with_features_from(self, first_feature: int) -> Self:
        """The same trees for a model whose features follow `first_feature` others."""
        if first_feature == 0:
            return self
        feature = np.where(self.feature == LEAF, LEAF, self.feature + first_feature)
        return replace(self, feature=feature.astype(np.int32))
