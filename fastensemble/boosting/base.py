"""What the boosting classifier and regressor share: their parameters, and `fit`."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from fastensemble.base import SHARED_PARAMETERS, TreeEstimator, weighted_examples
from fastensemble.boosting.fitting import Fitting
from fastensemble.boosting.plan import Plan, plan_for
from fastensemble.data.targets import encode_labels, read_numbers, read_weights
from fastensemble.data.training import Examples, TrainingSet
from fastensemble.explainable import BoostedTrees
from fastensemble.losses import Loss
from fastensemble.parameters import AUTO, BOOLEAN, FRACTION, MAX_FEATURES, NONE, integer, number, parameter

BOOSTING_PARAMETERS = f"""\
    n_estimators : int or "auto", default="auto"
        Rounds of boosting. An integer gives one plain booster of exactly that many, unless early stopping is
        asked for. "auto" gives the mean of several early-stopped boosters of different shapes.
    learning_rate : float or "auto", default="auto"
        Multiplies each tree's values.
    max_leaf_nodes : int, None or "auto", default="auto"
        The most leaves of a tree, which grows best leaf first. "auto" sets no limit if `max_depth` is given.
    min_samples_leaf : int, float or "auto", default="auto"
        The fewest rows in a leaf, whatever their weights. A float is a fraction of the training rows.
    l2_regularization : float or "auto", default="auto"
        Added to a leaf's sum of hessians, in which a row of median weight counts as 1.
    subsample : float or "auto", default="auto"
        The chance of each row to be used in each round.
    max_features : int, float, "sqrt", "log2", None or "auto", default="auto"
        The columns that each split chooses from. A node looks further only if none of them can split it.
    max_thresholds : int, None or "auto", default="auto"
        The thresholds, up to 16, that a split tries for each column: evenly spaced, from a random start.
        None tries them all.
    path_smoothing : float or "auto", default="auto"
        Pulls each node's value toward its parent's, with the weight of this many rows. Not for the losses
        with a line search: absolute error, Huber and quantile.
    early_stopping : bool or "auto", default="auto"
        Stop when the validation loss no longer falls, and keep the best round. "auto" does so if
        `n_iter_no_change` is given, or if neither `n_estimators` nor `warm_start` is, from 100 rows on.
    validation_fraction : float or int, default=0.1
        The share, or the number, of the rows that each member holds out, unless `fit` gets `X_val`.
    n_iter_no_change : int or None, default=None
        Rounds without a better validation loss after which to stop. None chooses it automatically.
    tol : float, default=0.0
        The least fall of the validation loss that counts as better.
{SHARED_PARAMETERS}

    Attributes
    ----------
    members_ : list of dict
        For each booster of the last fit: its parameters, with every "auto" resolved, and its rounds.
    n_estimators_ : int
        The stages of the model; stage k has the first k rounds of each member. `n_iter_` is the same.
    train_score_, validation_score_ : ndarray of shape (n_estimators_,)
        The loss at each stage; lower is better. The second is empty without validation rows. On `X_val` it
        is the whole model's loss; elsewhere it is the mean of the members' losses, each on its own rows.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the total gain."""


@dataclass(repr=False, eq=False)
class GradientBoosting(BoostedTrees, TreeEstimator):
    n_estimators: int | str = parameter("auto", integer(1) | AUTO)
    learning_rate: float | str = parameter("auto", number(0, ends="()") | AUTO)
    max_leaf_nodes: int | str | None = parameter("auto", integer(2) | NONE | AUTO)
    min_samples_leaf: float | str = parameter("auto", integer(1) | FRACTION | AUTO)
    l2_regularization: float | str = parameter("auto", number(0) | AUTO)
    subsample: float | str = parameter("auto", number(0, 1, "(]") | AUTO)
    max_features: Any = parameter("auto", MAX_FEATURES)
    max_thresholds: int | str | None = parameter("auto", integer(1, 16) | NONE | AUTO)
    path_smoothing: float | str = parameter("auto", number(0) | AUTO)
    early_stopping: bool | str = parameter("auto", BOOLEAN | AUTO)
    validation_fraction: float = parameter(0.1, number(0, 1, "()") | integer(1))
    n_iter_no_change: int | None = parameter(None, integer(1) | NONE)
    tol: float = parameter(0.0, number(0))

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to an array, a sparse matrix or a data frame.

        Weights are relative, and a row of weight 0 is absent. `X_val` and `y_val` are scored after each
        round, and take the place of the held-out rows in early stopping.
        """
        data = self._read_training_set(X, y, sample_weight, getattr(self, "class_weight", None))
        loss = self._loss_for(data)
        loss.check(data.given.target)
        validation = self._read_validation_set(data, loss, X_val, y_val, sample_weight_val)
        plan = plan_for(self, len(data.examples), data.schema.n_columns, loss, bool(validation))
        if self._earlier_model() is not None:
            self._check_continuation(loss, plan)
            if plan.n_rounds == self.n_estimators_:
                warnings.warn(
                    "warm_start added no trees, because n_estimators has not been raised.", stacklevel=2
                )
                return self
        if (fitted := Fitting(self, data, validation, loss, plan).run()) is not None:
            self._adopt(data, fitted)
        return self

    def apply(self, X: Any) -> NDArray[np.int32]:
        """The leaf that each row reaches in each round of each member, stage by stage.

        The shape is (rows, rounds), or for a classifier (rows, rounds, trees in a round).
        """
        leaves = super().apply(X)
        return leaves.reshape(len(leaves), -1, self.n_trees_per_iteration_) if is_classifier(self) else leaves

    def _loss_for(self, data: TrainingSet) -> Loss:
        raise NotImplementedError

    def _stage_ends(self) -> NDArray[np.int64]:
        self._model()
        return np.cumsum(self._stage_sizes) * self.n_trees_per_iteration_

    def _read_validation_set(
        self, data: TrainingSet, loss: Loss, X: Any, y: Any, weights: Any
    ) -> list[Examples]:
        if X is None and y is None and weights is None:
            return []
        if X is None or y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        try:
            table = data.schema.read(X, type(self).__name__)
            target = (
                read_numbers(y, table.n_rows)
                if data.classes is None
                else encode_labels(y, data.classes, table.n_rows)
            )
            loss.check(target)
            examples = weighted_examples(
                table, target, read_weights(weights, table.n_rows), data.class_factors
            ).present()
        except ValueError as error:
            raise ValueError(f"In the validation set: {error}") from None
        if len(examples) == 0:
            raise ValueError("class_weight gives every row of the validation set the weight 0.")
        return [examples]

    def _check_continuation(self, loss: Loss, plan: Plan) -> None:
        if plan.n_rounds < self.n_estimators_:
            raise ValueError(
                f"n_estimators={plan.n_rounds} must be at least the {self.n_estimators_} rounds that are "
                "fitted already, when warm_start=True."
            )
        if loss.link != self._link:
            raise ValueError(
                f"warm_start cannot continue with loss={self.loss!r}: the fitted trees predict on another "
                "scale. Set warm_start=False."
            )
