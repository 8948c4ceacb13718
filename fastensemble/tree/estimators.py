"""The decision tree classifier and regressor."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import kl_div
from sklearn.base import clone, is_classifier
from sklearn.utils import Bunch

from fastensemble.backends.dask import fit_on_cluster, partitionwise
from fastensemble.data.categories import FEW_LEVELS
from fastensemble.data.outputs import Outputs
from fastensemble.data.sources import is_collection
from fastensemble.forest.grove import Grove, tree_order
from fastensemble.forest.members import depths_of, parents_of
from fastensemble.forest.pruning import split_prices
from fastensemble.forest.rules import (
    CLASS_CRITERION,
    NUMBER_CRITERION,
    ClassRules,
    NumberRules,
    TreeRules,
    rule_parameters,
)
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.parameters import one_of, parameter
from fastensemble_kernels.layout import LEAF

_PARAMETERS = f"""\
    splitter : "best" or "random", default="best"
        Try every threshold of a column, or one that is drawn over the node's range of values.
{rule_parameters("None")}
    max_depth, min_samples_split, max_bins, categorical_features, monotonic_cst, n_jobs, random_state, device
        As in the forests. `max_depth=1` gives a stump. Rows that share their bin in every column cannot be
        told apart, so raise `max_bins` if a tree on one or two columns must fit every row.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the total fall in impurity."""

# A row's share of the impurity, from its target and from its leaf's value or probability of its class.
_IMPURITY = {
    "gini": lambda _, probability: 1 - probability,
    "entropy": lambda _, probability: -np.log2(probability),
    "squared_error": lambda target, value: (target - value) ** 2,
    "absolute_error": lambda target, value: np.abs(target - value),
    "poisson": kl_div,
}


@dataclass(repr=False, eq=False)
class DecisionTree(TreeRules):
    splitter: str = parameter("best", one_of("best", "random"))
    # One tree has nothing to continue and no progress to show, so these are not parameters.
    warm_start: ClassVar[bool] = False  # type: ignore[misc]
    verbose: ClassVar[int] = 0  # type: ignore[misc]

    _each_tree_balanced = "balanced"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to an array, a sparse matrix or a frame. Weights are relative; a row of weight 0 is absent."""
        if is_collection(X):
            return fit_on_cluster(locals())
        grove = self._grove(X, y, sample_weight)
        tree = grove.grow([tree_order(grove.data.seed, 0)], grove.data.examples.weights)
        self._adopt(grove.data, {"model_": grove.model(tree)})
        return self

    def cost_complexity_pruning_path(self, X: Any, y: Any = None, sample_weight: Any = None) -> Bunch:
        """Grow the unpruned tree, and list its best subtrees from the largest to the root alone.

        Returns `ccp_alphas`, the lowest `ccp_alpha` that gives each, with their `impurities` and `n_leaves`.
        Set `random_state`, so that a later `fit` breaks ties in the same way.
        """
        grove = clone(self).set_params(ccp_alpha=0.0)._grove(X, y, sample_weight)
        examples = grove.data.examples
        [tree] = grove.growing([tree_order(grove.data.seed, 0)], examples.weights, is_reshaped=False)
        loads = grove.loads_for(examples.weights)(np.ones(len(examples), np.int32))
        target, values = examples.target.reshape(len(examples), -1), grove.outputs(tree)
        if tree.n_shared:
            values = np.take_along_axis(values, target, axis=1)
        elif is_classifier(self):
            values = np.where(target, values, 1 - values)
        elif loads.output_units is not None:
            scales = loads.output_units / loads.value_unit
            target, values = target / scales, values / scales
        impurities = _IMPURITY[grove.criterion](target, values).mean(axis=1)
        unpruned = np.average(impurities, weights=loads.row_weights)
        alphas, step = np.unique(split_prices(tree), return_inverse=True)
        n_pruned = np.cumsum(np.bincount(step, tree.feature != LEAF)).astype(np.int64)
        return Bunch(
            ccp_alphas=alphas,
            impurities=unpruned + np.cumsum(np.bincount(step, tree.gain)) / float(tree.cover[0]),
            n_leaves=len(tree.feature) // 2 + 1 - np.where(alphas > 0, n_pruned, 0),
        )

    @partitionwise
    def apply(self, X: Any) -> NDArray[np.int32]:
        """The number of the leaf that each row reaches."""
        return super().apply(X)[:, 0]

    def decision_path(self, X: Any) -> sparse.csr_array:
        """(rows, nodes), with a 1 for each node that a row passes."""
        nodes, parents = self.apply(X).astype(np.int64), parents_of(self._model().trees)
        shape, rows, steps = (len(nodes), len(parents)), np.arange(len(nodes)), []
        while len(rows):
            steps.append((rows, nodes))
            rows, nodes = rows[nodes > 0], parents[nodes[nodes > 0]]
        passed = np.hstack(steps)
        return sparse.csr_array((np.ones(passed.shape[1], np.int64), tuple(passed)), shape=shape)

    def get_n_leaves(self) -> int:
        return len(self._model().trees.feature) // 2 + 1

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return int(depths_of(self._model().trees).max())

    def _draws_thresholds(self) -> bool:
        return self.splitter == "random"

    def _grove(self, X: Any, y: Any, sample_weight: Any) -> Grove:
        data = self._read_rows(X, y, sample_weight)
        # Ranking many levels by their own rows' targets would make a column of ids look perfect.
        codes = map(data.examples.table.column, data.schema.level_counts)
        have_few_levels = all(len(np.unique(each[each > 0])) <= FEW_LEVELS for each in codes)
        return Grove(self, data, in_sample=have_few_levels)

    def _holding(self, model: TreeEnsemble, classes: Any, outputs: Outputs | None = None) -> Self:
        """A copy that stands for one of an ensemble's trees."""
        tree = clone(self)
        vars(tree).update(model_=model, n_features_in_=model.schema.n_columns, _seed=0)
        vars(tree).update(n_outputs_=1 if outputs is None else outputs.count, _outputs=outputs)
        if model.schema.names is not None:
            tree.feature_names_in_ = np.array(model.schema.names, dtype=object)
        if classes is not None:
            tree.classes_, tree.n_classes_ = classes, len(classes) if outputs is None else [2] * outputs.count
        return tree


@dataclass(repr=False, eq=False)
class DecisionTreeClassifier(DecisionTree, ClassRules):
    __doc__ = f"""One tree for any number of classes.

    Parameters
    ----------
{CLASS_CRITERION}
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows.
{_PARAMETERS}
    """


@dataclass(repr=False, eq=False)
class DecisionTreeRegressor(DecisionTree, NumberRules):
    __doc__ = f"""One tree for a numeric target.

    Parameters
    ----------
{NUMBER_CRITERION}
{_PARAMETERS}
    """
