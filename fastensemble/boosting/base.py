"""What the boosting classifier and regressor share: their parameters, and `fit`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from fastensemble.backends import backend_for
from fastensemble.base import SHARED_PARAMETERS, Fitted, TreeEstimator, weighted_examples
from fastensemble.boosting.plan import Plan, plan_for
from fastensemble.boosting.rounds import History, assemble, boost, mean_by_stage, stage_sizes
from fastensemble.boosting.task import BoostingRows, resumed_scores
from fastensemble.boosting.validation import hold_out
from fastensemble.data.targets import encode_labels, read_numbers, read_weights
from fastensemble.data.training import Examples, TrainingSet
from fastensemble.losses import Loss
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.parameters import AUTO, BOOLEAN, FRACTION, MAX_FEATURES, NONE, integer, number, parameter
from fastensemble.randomness import key_for
from fastensemble.threads import map_interruptibly, thread_count

SIDE_BY_SIDE_CELLS = 8_000_000  # rows times features, up to which members get threads of their own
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
{SHARED_PARAMETERS}

    Attributes
    ----------
    members_ : list of dict
        For each booster of the last fit: its parameters, with every "auto" resolved, and its rounds.
    n_estimators_ : int
        The stages of the model; stage k has the first k rounds of each member. `n_iter_` is the same.
    train_score_, validation_score_ : ndarray of shape (n_estimators_,)
        The members' mean loss at each stage; lower is better. The second is empty without validation rows.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the total gain."""


@dataclass(repr=False, eq=False)
class GradientBoosting(TreeEstimator):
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
        plan = plan_for(self, len(data.examples), loss, bool(validation))
        earlier = self._earlier_model()
        if earlier is not None:
            self._check_continuation(loss, plan)
            if plan.n_rounds == self.n_estimators_:
                return self
        self._adopt(data, self._boost(data, validation, loss, plan, earlier))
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

    def _boost(
        self,
        data: TrainingSet,
        validation: list[Examples],
        loss: Loss,
        plan: Plan,
        earlier: TreeEnsemble | None,
    ) -> Fitted:
        backend, n_threads, parts = (
            backend_for(self.device),
            thread_count(self.n_jobs),
            [data.examples, *validation],
        )
        if plan.stops_early and not validation:
            held_out = hold_out(data, plan.validation_fraction, len(plan.members))
        else:
            held_out = [np.zeros(len(data.examples), bool)] * len(plan.members)
        # Members share one binned table, so its categories can avoid the held-out targets only of a lone one.
        features, view = data.learn_features(
            self.max_bins, n_threads, held_out[0] if len(held_out) == 1 else None
        )
        rows, tables = BoostingRows.of(parts, loss), [part.table for part in parts]
        if earlier is not None:
            rows = replace(
                rows, scores=resumed_scores(earlier, features, view, tables, rows.scaled, n_threads)
            )
        bins = backend.bin_tables(view.features, [view.table, *tables[1:]], n_threads)
        rounds = range(0 if earlier is None else self.n_estimators_, plan.n_rounds)
        is_small = self.device == "cpu" and len(rows.target) * len(features) <= SIDE_BY_SIDE_CELLS
        at_once = min(len(plan.members), n_threads) if is_small else 1

        def boost_member(index: int, checkpoint: Callable[[], None]) -> History:
            member, seed = plan.members[index], key_for(data.seed, "member", index) if index else data.seed
            limits = self._tree_limits(
                data, member.max_leaf_nodes, member.min_samples_leaf, member.max_features
            )
            task = rows.task_for(member, limits, held_out[index], seed)

            def on_round() -> None:
                bar.update()
                checkpoint()

            with backend.booster(bins, task, n_threads // at_once) as booster:
                return boost(booster, task, rounds, plan.stopping(member), seed, on_round)

        with self._progress(len(rounds) * len(plan.members), "round") as bar:
            histories = map_interruptibly(boost_member, range(len(plan.members)), at_once)

        trees = assemble(histories, rows.scaled.score_unit)
        fitted = _record_of(plan, histories, loss, rows.scaled.loss_unit)
        if earlier is None:
            return fitted | {"model_": TreeEnsemble(data.schema, features, trees, rows.scaled.baseline)}
        n_old, n_new = self.n_estimators_, fitted["n_estimators_"]
        return fitted | {
            "model_": earlier.extended(data.schema, features, trees),
            "n_estimators_": n_old + n_new,
            "n_iter_": n_old + n_new,
            "train_score_": np.concatenate([self.train_score_, fitted["train_score_"]]),
            "validation_score_": _continued(
                self.validation_score_, n_old, fitted["validation_score_"], n_new
            ),
            "_stage_sizes": np.concatenate([self._stage_sizes, fitted["_stage_sizes"]]),
        }


def _record_of(plan: Plan, histories: list[History], loss: Loss, loss_unit: float) -> Fitted:
    sizes = stage_sizes(histories)
    return {
        "members_": [
            asdict(member) | {"n_estimators": len(history.trees)}
            for member, history in zip(plan.members, histories, strict=True)
        ],
        "n_estimators_": len(sizes),
        "n_iter_": len(sizes),
        "n_trees_per_iteration_": loss.n_outputs,
        "do_early_stopping_": plan.stops_early,
        "train_score_": mean_by_stage([history.training_loss for history in histories]) * loss_unit,
        "validation_score_": mean_by_stage([history.validation_loss for history in histories]) * loss_unit,
        "_stage_sizes": sizes,
        "_link": loss.link,
    }


def _continued(
    old: NDArray[np.float64], n_old: int, new: NDArray[np.float64], n_new: int
) -> NDArray[np.float64]:
    """Validation losses across a warm start, with NaN for the rounds that had no validation rows."""
    if len(old) + len(new) == 0:
        return new
    return np.concatenate(
        [losses if len(losses) else np.full(count, np.nan) for losses, count in ((old, n_old), (new, n_new))]
    )
