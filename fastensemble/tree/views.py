"""An ensemble's trees as estimators, made only when they are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.outputs import Outputs
from fastensemble.forest.members import one_tree
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.tree.estimators import DecisionTreeRegressor


@dataclass(frozen=True, eq=False, repr=False)
class TreeViews(Sequence[Any]):
    """Indexed like an array of trees. `make` gives the tree for each of `numbers`."""

    numbers: NDArray[np.intp]
    make: Callable[[int], Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    def ravel(self) -> Self:
        return replace(self, numbers=self.numbers.ravel())

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.numbers[index]
        return replace(self, numbers=chosen) if chosen.ndim else self.make(int(chosen))

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        return list, (list(self),)  # pickle cannot take `make`

    def __repr__(self) -> str:
        return f"<trees of shape {self.shape}>"


def boosted_trees(
    model: TreeEnsemble, trees_per_round: int, outputs: Outputs | None, n_jobs: int | None
) -> TreeViews:
    width = model.trees.values.shape[1]
    scores = Outputs(width, outputs.labels if outputs else None) if width > 1 else None

    def make(number: int) -> DecisionTreeRegressor:
        tree = replace(one_tree(model, number).trees, output=np.zeros(1, np.int32))
        alone = replace(model, trees=tree, baseline=np.zeros(width))
        return DecisionTreeRegressor(n_jobs=n_jobs)._holding(alone, None, scores)

    return TreeViews(np.arange(len(model.trees)).reshape(-1, trees_per_round), make)
