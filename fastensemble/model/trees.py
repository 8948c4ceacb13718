"""Fitted trees as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.features import starts_of
from fastensemble_kernels.layout import LEAF, NODE_FIELDS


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
    def joined(cls, parts: Sequence[Self]) -> Self:
        n_shared = parts[0].n_shared
        first_rows = starts_of([len(part.values) - n_shared for part in parts])
        nodes = {name: np.concatenate([getattr(part, name) for part in parts]) for name in NODE_FIELDS}
        has_own_row = (nodes["feature"] == LEAF) & (nodes["child"] >= n_shared)
        nodes["child"] += has_own_row * np.repeat(
            first_rows[:-1].astype(np.int32), [len(part.child) for part in parts]
        )
        return cls(
            start=starts_of(np.concatenate([np.diff(part.start) for part in parts])),
            output=np.concatenate([part.output for part in parts]),
            values=np.concatenate([parts[0].values[:n_shared], *(part.values[n_shared:] for part in parts)]),
            n_shared=n_shared,
            **nodes,
        )

    def with_features_from(self, first_feature: int) -> Self:
        """The same trees for a model whose features follow `first_feature` others."""
        if first_feature == 0:
            return self
        return replace(
            self, feature=np.where(self.feature == LEAF, LEAF, self.feature + first_feature).astype(np.int32)
        )
