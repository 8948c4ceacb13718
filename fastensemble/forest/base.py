"""What the forest classifier and regressor share: their parameters, and `fit`."""

import hashlib
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, r2_score

from fastensemble.backends import backend_for
from fastensemble.backends.interface import ForestTask, Loads, TreeOrder
from fastensemble.base import SHARED_PARAMETERS, Fitted, TreeEstimator
from fastensemble.data.features import TrainingView
from fastensemble.data.training import TrainingSet
from fastensemble.data.weights import relative_weights
from fastensemble.forest.loads import loads_of
from fastensemble.forest.out_of_bag import for_given_rows, out_of_bag_predictions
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
)
from fastensemble.randomness import key_for
from fastensemble.threads import thread_count

FOREST_PARAMETERS = f"""\
    n_estimators : int, default=100
        The number of trees.
    min_samples_leaf : int or float, default=1
        The fewest distinct rows in a leaf, whatever their weights. A float is a fraction of the training rows.
    max_leaf_nodes : int or None, default=None
        The most leaves of a tree, which then grows best leaf first.
    bootstrap : bool, default=True
        Grow each tree on rows drawn with replacement, instead of on all of them.
    max_samples : int, float or None, default=None
        The draws of each bootstrap: a count, or a fraction of the rows. None is as many as there are rows.
    oob_score : bool or function, default=False
        Score each training row with the trees that did not draw it. A function `metric(y, predicted)` takes
        the place of accuracy or R^2.
{SHARED_PARAMETERS}

    Attributes
    ----------
    oob_score_ : float
        With `oob_score`: the score of the out-of-bag predictions.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the total fall in impurity."""


@dataclass(repr=False, eq=False)
class Forest(TreeEstimator):
    n_estimators: int = parameter(100, integer(1), positional=True)
    min_samples_leaf: float = parameter(1, integer(1) | FRACTION)
    max_leaf_nodes: int | None = parameter(None, integer(2) | NONE)
    bootstrap: bool = parameter(True, BOOLEAN)
    max_samples: float | None = parameter(None, integer(1) | FRACTION | NONE)
    oob_score: Any = parameter(False, BOOLEAN | CALLABLE)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, a sparse matrix or a data frame. Weights are relative; a row of weight 0 is absent."""
        data, earlier = (
            self._read_training_set(X, y, sample_weight, self._fixed_class_weight()),
            self._earlier_model(),
        )
        backend, n_threads = backend_for(self.device), thread_count(self.n_jobs)
        self._check_target(data)
        bag_sizes = self._bag_sizes_for(data, earlier)
        orders = [
            TreeOrder(key_for(data.seed, "tree", tree), key_for(data.seed, "bag", tree), n_draws)
            for tree, n_draws in enumerate(bag_sizes.tolist())
        ]
        features, view = data.learn_features(self.max_bins, n_threads)
        rows_digest = hashlib.sha256(data.examples.target).hexdigest()
        if earlier is not None and (
            rows_digest != self._rows_digest or not earlier.features.ends_with(features)
        ):
            rows_digest = ""  # the trees have not all seen the same rows
            if self.oob_score:
                raise ValueError(
                    "oob_score needs every warm start to get the same rows. Set oob_score=False."
                )

        model = earlier
        if new_orders := orders[0 if earlier is None else len(earlier.trees) :]:
            bins, grown = backend.bin_tables(view.features, [view.table], n_threads), []
            growing = backend.grow_forest(bins, self._task(data), new_orders, n_threads)
            with closing(growing), self._progress(len(new_orders), "tree") as bar:
                for tree in growing:
                    grown.append(tree)
                    bar.update()
            trees = Trees.joined(grown)
            if earlier is None:
                model = TreeEnsemble(
                    data.schema, features, trees, np.zeros(trees.values.shape[1]), averages=True
                )
            else:
                model = earlier.extended(data.schema, features, trees)
        else:
            warnings.warn(
                "warm_start added no trees, because n_estimators has not been raised.", stacklevel=2
            )
        assert model is not None
        fitted: Fitted = {
            "model_": model,
            "n_outputs_": 1,
            "_bag_sizes": bag_sizes,
            "_rows_digest": rows_digest,
        }
        if self.oob_score:
            fitted |= self._out_of_bag(model, data, view, orders, n_threads)
        self._adopt(data, fitted)
        return self

    def _fixed_class_weight(self) -> Any:
        return None

    def _check_target(self, data: TrainingSet) -> None:
        pass

    def _loads_for(self, data: TrainingSet, criterion: str) -> Callable[[NDArray[np.int32]], Loads]:
        loads = loads_of(
            data.examples.target, relative_weights(data.examples.weights), data.n_classes, criterion
        )
        return lambda draws: loads

    def _task(self, data: TrainingSet) -> ForestTask:
        criterion = "entropy" if self.criterion == "log_loss" else self.criterion
        max_features = type(self).max_features if self.max_features == "auto" else self.max_features
        limits = self._tree_limits(data, self.max_leaf_nodes, self.min_samples_leaf, max_features)
        return ForestTask(
            criterion, data.examples.target, data.n_classes, self._loads_for(data, criterion), limits
        )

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

    def _out_of_bag(
        self,
        model: TreeEnsemble,
        data: TrainingSet,
        view: TrainingView,
        orders: list[TreeOrder],
        n_threads: int,
    ) -> Fitted:
        predictions = out_of_bag_predictions(model, view, orders, n_threads)
        is_scored = ~np.isnan(predictions[:, 0])
        if not is_scored.all():
            warnings.warn(
                f"{np.count_nonzero(~is_scored)} rows were drawn by every tree. Their out-of-bag predictions are "
                "NaN, and oob_score_ leaves them out. Raise n_estimators.",
                stacklevel=3,
            )
        scored, given = (
            data.examples.take(np.flatnonzero(is_scored)),
            for_given_rows(predictions, model, data, n_threads),
        )
        if data.classes is None:
            fitted: Fitted = {"oob_prediction_": given[:, 0]}
            metric, truth, predicted = r2_score, scored.target, predictions[is_scored, 0]
        else:
            fitted = {"oob_decision_function_": given}
            metric, truth = accuracy_score, data.classes[scored.target]
            predicted = data.classes[predictions[is_scored].argmax(axis=1)]
        if len(scored) == 0:
            return fitted | {"oob_score_": np.nan}
        if callable(self.oob_score):
            return fitted | {"oob_score_": self.oob_score(truth, predicted)}
        return fitted | {"oob_score_": metric(truth, predicted, sample_weight=scored.user_weights)}
