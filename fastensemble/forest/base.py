"""What random forests and extra trees share: their parameters, and `fit`."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from fastensemble.backends.dask import fit_on_cluster
from fastensemble.backends.forest_task import TreeOrder
from fastensemble.base import SHARED_PARAMETERS, Fitted
from fastensemble.checkpoints import CHECKPOINT_PARAMETERS, Checkpoint, Checkpointed
from fastensemble.data.sources import is_collection
from fastensemble.data.training import TrainingSet
from fastensemble.forest.grove import Grove, tree_order
from fastensemble.forest.members import one_tree, outputs_by_tree
from fastensemble.forest.out_of_bag import digest_of, score_trees_out_of_bag
from fastensemble.forest.resuming import save_trees, saved_trees
from fastensemble.forest.rules import TreeRules
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.trees import Trees
from fastensemble.parameters import (
    BOOLEAN,
    CALLABLE,
    FRACTION,
    NONE,
    integer,
    is_integer,
    parameter,
    refuse_unused,
    resolved,
)
from fastensemble.threads import thread_count
from fastensemble.tree.estimators import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from fastensemble.tree.views import TreeViews


def forest_parameters(bootstrap: bool) -> str:
    return f"""\
    n_estimators : int, default=100
        The number of trees.
    bootstrap : bool, default={bootstrap}
        Grow each tree on rows drawn with replacement, instead of on all of them.
    max_samples : int, float or None, default=None
        The draws of each bootstrap: a count, or a fraction of the rows. None is as many as there are rows.
    oob_score : bool or function, default=False
        Score each training row with the trees that did not draw it. A function `metric(y, predicted)` takes
        the place of accuracy or R^2.
{CHECKPOINT_PARAMETERS}
{SHARED_PARAMETERS}

    Attributes
    ----------
    estimators_ : sequence
        The trees, as estimators of their own.
    oob_score_ : float
        With `oob_score`: the score of the out-of-bag predictions.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the total fall in impurity."""


@dataclass(repr=False, eq=False)
class Forest(Checkpointed, TreeRules):
    n_estimators: int = parameter(100, integer(1), positional=True)
    bootstrap: bool = parameter(True, BOOLEAN)
    max_samples: float | None = parameter(None, integer(1) | FRACTION | NONE)
    oob_score: Any = parameter(False, BOOLEAN | CALLABLE)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to an array, a sparse matrix or a frame. Weights are relative; a row of weight 0 is absent."""
        if is_collection(X):
            return fit_on_cluster(locals())
        data, checkpoint = self._open_checkpoint(self._read_rows(X, y, sample_weight))
        earlier = self._earlier_model()
        bag_sizes = self._bag_sizes_for(data, earlier)
        orders, grove = _orders(data.seed, bag_sizes), Grove(self, data)
        rows_digest = digest_of(data.examples)
        if earlier is not None and not (
            rows_digest == self._rows_digest and earlier.features.ends_with(grove.features)
        ):
            rows_digest = ""  # the trees have not all seen the same rows
            if self.oob_score:
                raise ValueError(
                    "oob_score needs every warm start to get the same rows. Set oob_score=False."
                )
        model = self._grown(grove, orders, earlier, checkpoint)
        fitted: Fitted = {"model_": model, "_bag_sizes": bag_sizes, "_rows_digest": rows_digest}
        fitted |= self._kept_rows(grove, model, orders)
        if self.oob_score:
            fitted |= score_trees_out_of_bag(model, data, grove.view, orders, self.oob_score, grove.n_threads)
        self._adopt(data, fitted)
        if checkpoint is not None:
            checkpoint.remove()
        return self

    @property
    def estimators_(self) -> Sequence[DecisionTree]:
        """Each tree is made when it is read; the forest itself keeps them packed."""
        model, kind = self._model(), DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        shared = {
            field.name: resolved(self, field.name) for field in fields(kind) if field.name != "splitter"
        }
        if self._balances_each_tree():
            shared["class_weight"] = "balanced"
        tree = kind(splitter="random" if self._draws_thresholds() else "best", **shared)
        classes, outputs = getattr(self, "classes_", None), self._outputs
        return TreeViews(
            np.arange(len(model.trees)), lambda at: tree._holding(one_tree(model, at), classes, outputs)
        )

    def _kept_rows(self, grove: Grove, model: TreeEnsemble, orders: list[TreeOrder]) -> Fitted:
        """The attributes that hold what the user asked to keep of the training rows."""
        return {}

    def _member_outputs(self, X: Any) -> Iterator[NDArray[np.float64]]:
        return outputs_by_tree(self._model(), self._read(X), thread_count(self.n_jobs))

    def _stages(self, X: Any) -> Iterator[NDArray[np.float64]]:
        return self._staged(X, self._link, np.arange(1, len(self._model().trees) + 1))

    def _bagged_members(self) -> tuple[TreeEnsemble, TreeRules]:
        return self._model(), self

    def _bags(self) -> list[TreeOrder]:
        return _orders(self._seed, self._bag_sizes)

    def _grown(
        self,
        grove: Grove,
        orders: list[TreeOrder],
        earlier: TreeEnsemble | None,
        checkpoint: Checkpoint | None,
    ) -> TreeEnsemble:
        new_orders = orders[0 if earlier is None else len(earlier.trees) :]
        if earlier is not None and not new_orders:
            warnings.warn(
                "warm_start added no trees, because n_estimators has not been raised.", stacklevel=3
            )
            return earlier
        grown = [] if checkpoint is None else saved_trees(checkpoint, grove, len(new_orders))
        growing = grove.growing(new_orders[len(grown) :], grove.data.examples.weights)
        with self._progress(len(new_orders) - len(grown), "tree") as bar, closing(growing):
            for _ in map(grown.append, growing):  # no name may keep a tree from being freed as it is joined
                bar.update()
                if checkpoint is not None and checkpoint.is_due:
                    save_trees(checkpoint, grown)
        del grove.bins  # joining needs room
        trees = Trees.joined(grown, grove.n_threads)
        if earlier is None:
            return grove.model(trees)
        return earlier.extended(grove.data.schema, grove.features, trees)

    def _bag_sizes_for(self, data: TrainingSet, earlier: TreeEnsemble | None) -> NDArray[np.int64]:
        """By tree, the fitted ones included: the draws of its bootstrap, or 0 for none."""
        n_rows, n_draws = len(data.examples), 0
        if not self.bootstrap:
            for name in ("max_samples", "oob_score"):
                refuse_unused(self, name, "bootstrap=False")
        elif is_integer(self.max_samples):
            n_draws = int(self.max_samples or 0)
            if n_draws > n_rows:
                raise ValueError(f"max_samples={n_draws} must be at most the number of rows, {n_rows}.")
        else:
            n_draws = max(round((self.max_samples or 1.0) * n_rows), 1)
        fitted = np.empty(0, np.int64) if earlier is None else self._bag_sizes
        if self.n_estimators < len(fitted):
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least the {len(fitted)} trees that are fitted "
                "already, when warm_start=True."
            )
        return np.concatenate([fitted, np.full(self.n_estimators - len(fitted), n_draws)])


def _orders(seed: int, bag_sizes: NDArray[np.int64]) -> list[TreeOrder]:
    return [tree_order(seed, tree, n_draws) for tree, n_draws in enumerate(bag_sizes.tolist())]
