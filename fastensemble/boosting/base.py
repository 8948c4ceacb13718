"""What the boosting classifier and regressor share: their parameters, and `fit`."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from fastensemble.backends.dask import fit_on_cluster, partitionwise
from fastensemble.base import SHARED_PARAMETERS, TreeEstimator
from fastensemble.boosting.fitting import Fitting
from fastensemble.boosting.holdout import Order
from fastensemble.boosting.offsets import linked, read_offset
from fastensemble.boosting.other_libraries import naming_our_arguments
from fastensemble.boosting.parts import Part, read_validation_sets
from fastensemble.boosting.plan import Plan, plan_for
from fastensemble.boosting.scoring import SCORER_NAME
from fastensemble.boosting.supervision import INTERRUPTIONS, Supervisor
from fastensemble.boosting.task import BoostingRows
from fastensemble.checkpoints import CHECKPOINT_PARAMETERS, Checkpointed
from fastensemble.data.sources import is_collection
from fastensemble.data.training import TrainingSet
from fastensemble.explainable import BoostedTrees
from fastensemble.losses import Loss
from fastensemble.parameters import (
    AUTO,
    BOOLEAN,
    CALLABLE,
    CHECKED_LATER,
    MAX_FEATURES,
    NONE,
    Accepted,
    integer,
    number,
    one_of,
    parameter,
)
from fastensemble.threads import thread_count
from fastensemble_kernels.cpu.links import IDENTITY

FUNCTIONS = Accepted(
    "a list of functions", lambda value: isinstance(value, list | tuple) and all(map(callable, value))
)
BOOSTING_PARAMETERS = f"""\
    n_estimators : int or "auto", default="auto"
        Rounds of boosting. An integer gives one plain booster of exactly that many, unless early stopping is
        asked for. "auto" gives the mean of several early-stopped boosters of different shapes.
    learning_rate : float or "auto", default="auto"
        Multiplies each tree's values.
    max_leaf_nodes : int, None or "auto", default="auto"
        The most leaves of a tree, which grows best leaf first. "auto" sets no limit if `max_depth` is given.
    min_samples_leaf : int, float or "auto", default="auto"
        The fewest rows in a leaf, whatever their weights. A float below 1 is a share of the training rows.
    l2_regularization : float or "auto", default="auto"
        Added to a leaf's sum of hessians, in which a row of median weight counts as 1.
    l1_regularization : float, default=0.0
        Taken off the size of a leaf's sum of gradients, down to 0.
    min_child_weight : float, default=0.0
        The least sum of hessians on either side of a split.
    min_split_gain : float, default=0.0
        What a split must add to the sum of gradients squared over hessians, which is twice the fall in loss.
    interaction_cst : list of lists of columns, "pairwise", "no_interactions" or None, default=None
        The columns on a path from a tree's root all come from one list. Those in no list form one more.
    colsample_bytree : float, default=1.0
        The share of the columns that each tree draws. `max_features` then chooses among those.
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
        `n_iter_no_change`, `groups`, `times`, or `scoring` without `X_val` is given; or if neither
        `n_estimators` nor `warm_start` is, from 100 rows on.
    validation_fraction : float or int, default=0.1
        The share, or the number, of the rows that each member holds out, unless `fit` gets `X_val`.
    n_iter_no_change : int or None, default=None
        Rounds without a better validation loss after which to stop. None chooses it automatically.
    tol : float, default=0.0
        The least fall of the validation loss that counts as better.
    scoring : str or callable, default="loss"
        What judges the validation rows in place of the loss: the name of one of scikit-learn's scorers, or a
        function `scorer(estimator, X, y)`. Higher is better.
    callbacks : list of callables or None, default=None
        Each is called after every stage, with a `Stage`. If one returns True, the fit ends there.
    max_time : float or None, default=None
        Seconds after which the fit ends, at the end of the stage that it is in.
{CHECKPOINT_PARAMETERS}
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
        With `scoring`, the second holds the scorer's values, and higher is better. Stages that an earlier
        fit measured by another loss or scorer are NaN.
    validation_scores_ : ndarray of shape (validation sets, n_estimators_)
        The same for each validation set.
    stopped_by_ : str
        The parameter that ended the fit: "n_estimators", "early_stopping", "max_time" or "callbacks".
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the total gain."""


@dataclass(repr=False, eq=False)
class GradientBoosting(BoostedTrees, Checkpointed, TreeEstimator):
    n_estimators: int | str = parameter("auto", integer(1) | AUTO)
    learning_rate: float | str = parameter("auto", number(0, ends="()") | AUTO)
    max_leaf_nodes: int | str | None = parameter("auto", integer(2) | NONE | AUTO)
    min_samples_leaf: float | str = parameter("auto", integer(1) | number(0, 1, "()") | AUTO)
    l2_regularization: float | str = parameter("auto", number(0) | AUTO)
    l1_regularization: float = parameter(0.0, number(0))
    min_child_weight: float = parameter(0.0, number(0))
    min_split_gain: float = parameter(0.0, number(0))
    interaction_cst: Any = parameter(None, CHECKED_LATER)
    colsample_bytree: float = parameter(1.0, number(0, 1, "(]"))
    subsample: float | str = parameter("auto", number(0, 1, "(]") | AUTO)
    max_features: Any = parameter("auto", MAX_FEATURES)
    max_thresholds: int | str | None = parameter("auto", integer(1, 16) | NONE | AUTO)
    path_smoothing: float | str = parameter("auto", number(0) | AUTO)
    early_stopping: bool | str = parameter("auto", BOOLEAN | AUTO)
    validation_fraction: float = parameter(0.1, number(0, 1, "()") | integer(1))
    n_iter_no_change: int | None = parameter(None, integer(1) | NONE)
    tol: float = parameter(0.0, number(0))
    scoring: Any = parameter("loss", one_of("loss") | CALLABLE | SCORER_NAME)
    callbacks: Any = parameter(None, FUNCTIONS | NONE)
    max_time: float | None = parameter(None, number(0, ends="(]") | NONE)

    _takes_several_outputs = True
    _has_offset = False
    _trained_by = ""  # what the training loss is; a file that does not say is taken to go on with its own
    _judged_by = "loss"  # what the validation scores are
    _interactions: ClassVar[NDArray[np.bool_] | None] = None
    _levels: ClassVar[tuple[float, ...]] = ()  # fitted, if there is a list of quantiles
    # Whoever routes an offset means it for the model, while groups are as often meant for a splitter alone.
    __metadata_request__fit: ClassVar = {"offset": True, "groups": False}
    __metadata_request__score: ClassVar = {"offset": True}
    __metadata_request__predict: ClassVar = {"offset": True}

    @naming_our_arguments
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        times: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit to an array, a sparse matrix, a data frame, `Batches` or a `BinnedTable`.

        Parameters
        ----------
        sample_weight : array of shape (rows,)
            Weights are relative, and a row of weight 0 is absent.
        offset : array of shape (rows,) or (rows, raw scores)
            A known part of each row's raw score, such as the logarithm of its exposure. Every prediction then
            needs one too.
        groups, times : array of shape (rows,), or the name of a column of X
            Early stopping holds out whole groups, or the latest rows, in place of rows drawn at random.
            With `times`, the rounds that it keeps are then grown again on all the rows.
        X_val, y_val, sample_weight_val, offset_val
            A validation set, which is scored after each round and takes the place of the held-out rows. For
            several sets, each is a tuple, and early stopping goes by the last set.
        """
        if is_collection(X):
            return fit_on_cluster(locals())
        started = time.monotonic()
        data = self._read_training_set(X, y, sample_weight, getattr(self, "class_weight", None))
        loss = self._loss_for(data)
        loss.check(data.given.target)
        training = Part.of(X, data.given, data.examples, offset, loss, data.target_form)
        order = Order.read(data, groups, times)
        sets = read_validation_sets(
            type(self).__name__,
            data,
            loss,
            offset is not None,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
            offset_val=offset_val,
        )
        plan = plan_for(self, len(data.examples), data.schema.n_columns, loss, bool(sets), order.names)
        if self._earlier_model() is not None:
            self._check_continuation(loss, plan, offset is not None)
            if plan.n_rounds == self.n_estimators_:
                warnings.warn(
                    "warm_start added no trees, because n_estimators has not been raised.", stacklevel=3
                )
                return self
        function = self.loss if callable(self.loss) else None
        rows = BoostingRows.of([training, *sets], loss, function, thread_count(self.n_jobs))
        data, checkpoint = self._open_checkpoint(data, lambda: rows.identity() | {"groups or times": order})
        supervisor = Supervisor(self.callbacks or (), self.max_time, checkpoint, started)
        fitting = Fitting(self, data, rows, plan, order, supervisor)
        if (fitted := fitting.run()) is not None:
            self._adopt(data, fitted)
        self.stopped_by_ = fitting.stopped_by  # also if a warm start kept no round
        if checkpoint is not None and fitting.stopped_by not in INTERRUPTIONS:
            checkpoint.remove()
        return self

    @partitionwise
    def apply(self, X: Any) -> NDArray[np.int32]:
        """The leaf that each row reaches in each round of each member, stage by stage.

        The shape is (rows, rounds), or for a classifier (rows, rounds, trees in a round).
        """
        leaves = super().apply(X)
        return leaves.reshape(len(leaves), -1, self.n_trees_per_iteration_) if is_classifier(self) else leaves

    def _takes_narrow_labels(self) -> bool:
        return not callable(self.loss)  # whose arithmetic on them could overflow

    def _loss_for(self, data: TrainingSet) -> Loss:
        raise NotImplementedError

    def _stage_ends(self) -> NDArray[np.int64]:
        self._model()
        return np.cumsum(self._stage_sizes) * self.n_trees_per_iteration_

    def _predict_given(self, X: Any, link: int, offset: Any) -> NDArray[np.float64]:
        if offset is None and not self._has_offset:
            return self._predict(X, link)
        self._check_offset(offset)
        raw = self._predict(X, IDENTITY)
        return linked(raw, self._read_offset(offset, len(raw)), link)

    def _staged_given(self, X: Any, link: int, offset: Any) -> Iterator[NDArray[np.float64]]:
        if offset is None and not self._has_offset:
            return self._staged(X, link, self._stage_ends())
        self._check_offset(offset)
        offset = self._read_offset(offset, self._read(X).n_rows)
        return (linked(raw, offset, link) for raw in self._staged(X, IDENTITY, self._stage_ends()))

    def _read_offset(self, offset: Any, n_rows: int) -> NDArray[np.float64]:
        return read_offset(offset, n_rows, len(self._model().baseline), self._link, self._target_form().names)

    def _check_offset(self, offset: Any) -> None:
        self._model()
        if offset is None:
            raise ValueError(
                f"This {type(self).__name__} was fitted with an offset, so it needs one to predict. Pass "
                "offset=0 to leave it out. In a search, wrap the scoring in fastensemble.offset_scorer."
            )
        if not self._has_offset:
            raise ValueError(
                f"This {type(self).__name__} was fitted without an offset, so it cannot predict with one. "
                "Pass offset to fit too."
            )

    def _check_continuation(self, loss: Loss, plan: Plan, has_offset: bool) -> None:
        if has_offset != self._has_offset:
            raise ValueError("warm_start needs an offset in both fits or in neither. Set warm_start=False.")
        if plan.n_rounds < self.n_estimators_:
            raise ValueError(
                f"n_estimators={plan.n_rounds} must be at least the {self.n_estimators_} rounds that are "
                "fitted already, when warm_start=True."
            )
        if loss.link != self._link or loss.n_outputs != len(self._model().baseline):
            raise ValueError(
                f"warm_start cannot continue with loss={self.loss!r}: the fitted trees predict on another "
                "scale. Set warm_start=False."
            )
