"""What turns a forest of numbers into a quantile regression forest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.dask import partitionwise
from fastensemble.backends.draws import draws_of
from fastensemble.backends.forest_task import TreeOrder
from fastensemble.base import Fitted
from fastensemble.data.training import TrainingSet
from fastensemble.data.weights import relative_weights
from fastensemble.forest.base import Forest
from fastensemble.forest.grove import Grove
from fastensemble.forest.members import some_trees
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.trees import Trees
from fastensemble.parameters import BOOLEAN, Accepted, check_argument, number, parameter
from fastensemble.threads import thread_count
from fastensemble.uncertainty.leaf_targets import LeafTargets, forest_quantiles
from fastensemble.uncertainty.row_sketch import sketch_attribute

STORE_TARGETS = """\
    store_targets : bool, default=False
        Keep the training targets of each leaf in the model, for `predict_quantiles`."""
LEVEL = number(0, 1, "[]")
LEVELS = Accepted(
    "a number from 0 to 1, or a list of them such as [0.05, 0.5, 0.95]",
    lambda value: (
        (levels := np.array(value, object)).ndim <= 1
        and levels.size > 0
        and all(map(LEVEL.test, levels.flat))
    ),
)


@dataclass(repr=False, eq=False)
class QuantileForest(Forest):
    store_targets: bool = parameter(False, BOOLEAN)

    @partitionwise
    def predict_quantiles(self, X: Any, quantiles: Any) -> NDArray[np.float64]:
        """Quantiles of the training targets that share each row's leaves. Needs `store_targets=True`.

        `quantiles` is a level from 0 to 1, or a list of them. The result has the shape of `predict`, and for
        a list, a last axis in the order of that list. A higher level never gets a lower value.
        """
        check_argument("quantiles", quantiles, LEVELS)
        model, levels = self._model(), np.asarray(quantiles, np.float64)
        if "leaf_targets_" not in vars(self):
            raise ValueError(
                f"predict_quantiles needs the training targets, but this {type(self).__name__} did not keep "
                "them. Fit it with store_targets=True."
            )
        outputs = vars(self)["leaf_targets_"]
        found = forest_quantiles(model, outputs, self._read(X), levels.ravel(), thread_count(self.n_jobs))
        found = found.reshape(len(found), len(outputs), *levels.shape)
        return found if len(outputs) > 1 else found[:, 0]

    def _read_training_set(self, *arguments: Any, **options: Any) -> TrainingSet:
        data = super()._read_training_set(*arguments, **options)
        self._check_storing()
        return data

    def _kept_rows(self, grove: Grove, model: TreeEnsemble, orders: list[TreeOrder]) -> Fitted:
        if not self.store_targets:
            return {}
        earlier, sketch = self._earlier_model(), sketch_attribute(grove.data.examples, model)
        if earlier is None:
            return sketch | {"leaf_targets_": _leaf_targets(grove, model.trees, orders)}
        outputs = vars(self)["leaf_targets_"]
        if model is not earlier:
            first = len(earlier.trees)
            # The new trees were grown on the grove's features, which are the model's last.
            trees = some_trees(model.trees, first, len(model.trees))
            trees = trees.with_features_from(len(grove.features) - len(model.features))
            added = _leaf_targets(grove, trees, orders[first:])
            outputs = tuple(map(LeafTargets.followed_by, outputs, added))
        return sketch | {"leaf_targets_": outputs}

    def _check_storing(self) -> None:
        if self.store_targets and self._earlier_model() is not None and "leaf_targets_" not in vars(self):
            raise ValueError(
                "store_targets=True cannot begin in a warm start, because the fitted trees did not keep "
                "their targets. Set warm_start=False."
            )
        if self.store_targets and self.monotonic_cst is not None:
            raise ValueError(
                "store_targets=True cannot be combined with monotonic_cst: the quantiles of the leaves' "
                "targets would not obey it. Leave one out, or use boosting with loss='quantile'."
            )


def _leaf_targets(grove: Grove, trees: Trees, orders: list[TreeOrder]) -> tuple[LeafTargets, ...]:
    """A row counts as it did in the leaf's mean: by its draws, and where its encoded categories sent it."""
    examples = grove.data.examples
    leaves, weights = grove.leaves(trees), relative_weights(examples.weights)

    def weights_in(tree: int) -> NDArray[Any]:
        return draws_of(orders[tree], len(examples)) * (1.0 if weights is None else weights)

    return tuple(
        LeafTargets.of(leaves, np.diff(trees.start), target, weights_in, grove.n_threads)
        for target in examples.target.reshape(len(examples), -1).T
    )
