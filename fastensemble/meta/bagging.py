"""Bagging: the mean of learners that each get a random sample of the rows and columns."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin, is_classifier
from sklearn.utils.metaestimators import available_if

from fastensemble.backends.draws import draws_of
from fastensemble.backends.forest_task import TreeOrder
from fastensemble.base import Fitted
from fastensemble.classifier import TreeClassifier
from fastensemble.data.schema import Schema
from fastensemble.data.training import Examples
from fastensemble.forest.grove import tree_order
from fastensemble.forest.members import for_columns, one_tree, running_means
from fastensemble.forest.out_of_bag import (
    LeftOut,
    digest_of,
    left_out_rows,
    out_of_bag_attributes,
    out_of_bag_means,
    score_trees_out_of_bag,
)
from fastensemble.meta.copies import COPIES_PARAMETERS, Copier, Copies, grove_for, is_our_tree
from fastensemble.meta.jobs import run_jobs
from fastensemble.meta.learners import nested_parameters, outputs_of, refuses_weights
from fastensemble.meta.user_data import UserData, part_of
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.parameters import (
    BOOLEAN,
    CALLABLE,
    FRACTION,
    NONE,
    integer,
    is_integer,
    one_of,
    parameter,
    refuse_unused,
    resolved,
)
from fastensemble.randomness import key_for
from fastensemble.threads import thread_count
from fastensemble.tree.estimators import DecisionTreeClassifier, DecisionTreeRegressor
from fastensemble_kernels.cpu.hashing import deal_rows
from fastensemble_kernels.cpu.links import IDENTITY

BAGS_TO_A_DECK = 10
COLUMN_PARAMETERS = ["categorical_features", "monotonic_cst", "interaction_cst"]
COLUMN_PARAMETERS += ["monotone_constraints", "interaction_constraints"]  # LightGBM's and XGBoost's

_PARAMETERS = f"""Parameters
    ----------
    estimator : estimator or None, default=None
        The learner to copy. None is fastensemble's fully grown tree.
    n_estimators : int, default=10
        The number of members.
    max_samples, max_features : int or float, default=1.0
        The rows and the columns to draw for each member: a count, or a fraction of them.
    bootstrap : "balanced" or bool, default="balanced"
        Draw the rows with replacement. "balanced" deals each ten members' rows from ten copies of the table,
        so that no row is favoured; True draws each member's on their own.
    bootstrap_features : bool, default=False
        Draw the columns with replacement. A column that is drawn twice is still given once.
    oob_score : bool or function, default=False
        Score each training row with the members that did not draw it. A function `metric(y, predicted)` takes
        the place of accuracy or R^2.
{COPIES_PARAMETERS}

    Attributes
    ----------
    estimators_, estimators_samples_, estimators_features_ : list
        Each member, the rows that it drew, and the columns that it reads.
    oob_score_ : float
        With `oob_score`: the score of the out-of-bag predictions."""


@dataclass(repr=False, eq=False)
class Bagging(Copies):
    n_estimators: int = parameter(10, integer(1), positional=True)
    max_samples: float | None = parameter(1.0, integer(1) | FRACTION | NONE)
    max_features: float | str = parameter(1.0, integer(1) | FRACTION | one_of("auto"))
    bootstrap: bool | str = parameter("balanced", one_of("balanced") | BOOLEAN)
    bootstrap_features: bool = parameter(False, BOOLEAN)
    oob_score: Any = parameter(False, BOOLEAN | CALLABLE)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit to any table that the learner takes. Weights are relative; a row of weight 0 is absent."""
        learner, seed, routed = self._prepare(fit_params)
        if is_our_tree(learner):
            self._fit_trees(learner, X, y, sample_weight)
        else:
            data = UserData.read(X, y, sample_weight, is_classifier(self))
            self._fit_others(Copier(learner, seed, data, routed))
        return self

    @property
    def estimators_samples_(self) -> list[NDArray[np.intp]]:
        self._fitted_members()
        rows = np.delete(np.arange(self._n_rows), self._absent_rows)
        return [np.repeat(rows, draws_of(order, len(rows))) for order in self._bags()]

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of the fall in impurity, for members that report it."""
        members = self._fitted_members()
        is_packed = isinstance(members, TreeEnsemble)
        totals = members.gain_by_column() if is_packed else self._member_importances().sum(axis=0)
        return totals / (totals.sum() or 1.0)

    def _fit_trees(self, tree: Any, X: Any, y: Any, sample_weight: Any) -> None:
        grove = grove_for(tree, X, y, sample_weight)
        data = grove.data
        fitted = self._draw_bags(tree, data.seed, data.schema, data.given)
        orders = _orders(fitted)
        with self._progress(len(orders), "tree") as bar:
            model = fitted["_members"] = grove.model(grove.grow(orders, data.examples.weights, bar.update))
        if self.oob_score:
            fitted |= score_trees_out_of_bag(model, data, grove.view, orders, self.oob_score, grove.n_threads)
        self._adopt(data.schema, data.classes, fitted)

    def _fit_others(self, copier: Copier) -> None:
        data = copier.data
        fitted = self._draw_bags(copier.learner, copier.seed, data.schema, data.given)
        orders, weights = _orders(fitted), _with_mean_one(data.given.present().weights)
        jobs = [
            copier.drawn(index, draws_of(order, len(data.present)), weights, order.columns)
            for index, order in enumerate(orders)
        ]
        members = fitted["_members"] = run_jobs(jobs, data, self.n_jobs, self._progress)
        if self.oob_score:
            stages = out_of_bag_means(left_out_outputs(members, orders, data), len(data.present))
            means = deque(stages, maxlen=1).pop()
            predict_rows = partial(_mean_outputs, members, orders, data)
            fitted |= out_of_bag_attributes(means, data.given, data.classes, predict_rows, self.oob_score)
        self._adopt(data.schema, data.classes, fitted)

    def _draw_bags(self, learner: Any, seed: int, schema: Schema | None, given: Examples) -> Fitted:
        examples = given.present()
        n_draws = _count("max_samples", self.max_samples or 1.0, len(examples), "rows")
        if n_draws == len(examples) and not self.bootstrap:
            refuse_unused(self, "oob_score", "bootstrap=False and max_samples give each member every row")
        columns = self._draw_columns(seed, schema)
        if schema is not None and min(map(len, columns)) < schema.n_columns and not is_our_tree(learner):
            _refuse_chosen_columns(learner)
        return {
            "estimator_": learner,
            "estimators_features_": columns,
            "_sampling": (n_draws, self.bootstrap, schema and schema.n_columns),
            "_seed": seed,
            "_n_rows": len(given),
            "_absent_rows": np.flatnonzero([] if given.weights is None else given.weights == 0),
            "_rows_digest": digest_of(examples),
        }

    def _draw_columns(self, seed: int, schema: Schema | None) -> list[Any]:
        if schema is None:
            for name in ("max_features", "bootstrap_features"):
                refuse_unused(self, name, "X is not a table of rows and columns")
            return [None] * self.n_estimators
        count = _count("max_features", resolved(self, "max_features"), schema.n_columns, "columns")
        keys = [key_for(seed, "columns", index) for index in range(self.n_estimators)]
        drawn = (
            np.random.default_rng(key).choice(schema.n_columns, count, self.bootstrap_features)
            for key in keys
        )
        return [np.unique(columns).astype(np.int32) for columns in drawn]

    def _refuses_weights(self) -> bool:
        return refuses_weights(self._learner())

    def _bags(self) -> list[TreeOrder]:
        return _orders(self.__dict__)

    def _bagged_members(self) -> tuple[Any, Any]:
        return self._fitted_members(), self.estimator_

    def _member_model(self, members: TreeEnsemble, index: int) -> TreeEnsemble:
        return for_columns(one_tree(members, index), self.estimators_features_[index])

    def _member_columns(self, index: int) -> NDArray[np.int32] | None:
        return _unless_all(self.estimators_features_[index], self._sampling[-1])

    def _mean(self, X: Any, method: str = "predict_proba") -> NDArray[np.float64]:
        members = self._fitted_members()
        if isinstance(members, TreeEnsemble):
            return members.predictor.predict(self._table(X), IDENTITY, thread_count(self.n_jobs))
        return sum(self._member_outputs(X, method), np.zeros(())) / len(members)


@dataclass(repr=False, eq=False)
class BaggingClassifier(TreeClassifier, Bagging):
    __doc__ = f"""The mean of many classifiers' probabilities, or of their votes if they give none.

    {_PARAMETERS}
    oob_decision_function_ : ndarray of shape (rows, classes)
        With `oob_score`: the out-of-bag probabilities.
    """

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability of each class, as (rows, classes) in the order of `classes_`."""
        return self._mean(X)

    @available_if(lambda self: hasattr(self._learner(), "decision_function"))
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The mean of the members' scores: (rows,) for two classes, and (rows, classes) for more."""
        scores = self._mean(X, "decision_function")
        return (scores[:, 1] - scores[:, 0]) / 2 if self.n_classes_ == 2 else scores

    def staged_predict_proba(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """`predict_proba` of the first member, the first two, and so on."""
        return running_means(self._member_outputs(X))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """`predict` of the first member, the first two, and so on."""
        return map(self._likeliest, self.staged_predict_proba(X))

    def _default_learner(self) -> Any:
        return DecisionTreeClassifier()


@dataclass(repr=False, eq=False)
class BaggingRegressor(RegressorMixin, Bagging):
    __doc__ = f"""The mean of many regressors.

    {_PARAMETERS}
    oob_prediction_ : ndarray of shape (rows,)
        With `oob_score`: the out-of-bag predictions.
    """

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The mean of the members' predictions for each row."""
        return self._mean(X).ravel()

    def staged_predict(self, X: Any) -> Iterator[NDArray[np.float64]]:
        """`predict` of the first member, the first two, and so on."""
        return map(np.ravel, running_means(self._member_outputs(X)))

    def _default_learner(self) -> Any:
        return DecisionTreeRegressor()


def _bagged_outputs(
    member: Any, order: TreeOrder, data: UserData, rows: NDArray[np.intp]
) -> NDArray[np.float64]:
    if len(rows) == 0:
        return np.empty((0, 1 if data.classes is None else len(data.classes)))
    return outputs_of(member, part_of(data.X, rows, order.columns), "predict_proba", data.classes)


def _mean_outputs(
    members: list[Any], orders: list[TreeOrder], data: UserData, rows: NDArray[np.intp]
) -> NDArray[np.float64]:
    return np.mean([_bagged_outputs(*pair, data, rows) for pair in zip(members, orders, strict=True)], axis=0)


def left_out_outputs(members: list[Any], orders: list[TreeOrder], data: UserData) -> Iterator[LeftOut]:
    present = data.present
    for member, order in zip(members, orders, strict=True):
        rows = left_out_rows(order, len(present))
        yield rows, _bagged_outputs(member, order, data, present[rows])


def _with_mean_one(weights: NDArray[np.float64] | None) -> NDArray[np.float64] | None:
    if weights is None or np.ptp(weights) == 0:
        return None
    weights = weights / weights.max()  # so that their sum cannot overflow
    return weights / weights.mean()


def _refuse_chosen_columns(learner: Any) -> None:
    """Among a member's own columns, a position would silently mean another one."""
    for name in COLUMN_PARAMETERS:
        for path, value in nested_parameters(learner, name).items():
            if not isinstance(value, str | None):
                raise ValueError(
                    f"The estimator's {path} refers to the columns of X, but max_features or "
                    "bootstrap_features gives each member only some. Leave those two at their defaults."
                )


def _orders(fitted: Fitted) -> list[TreeOrder]:
    """Each member's bag is drawn again from the fitted attributes, which hold no rows."""
    seed, (n_draws, bootstrap, n_columns) = fitted["_seed"], fitted["_sampling"]
    return [
        tree_order(
            seed,
            index,
            n_draws,
            replace=bool(bootstrap),
            columns=_unless_all(columns, n_columns),
            draws=partial(_balanced_bootstrap, seed, index, n_draws) if bootstrap == "balanced" else None,
        )
        for index, columns in enumerate(fitted["estimators_features_"])
    ]


def _balanced_bootstrap(seed: int, member: int, n_draws: int, n_rows: int) -> NDArray[np.int32]:
    """Members share a deck, so that their mean does not favour the rows that chance drew often.

    This is the balanced bootstrap of Davison, Hinkley and Schechtman (1986).
    """
    (deck, hand), draws = divmod(member, BAGS_TO_A_DECK), np.zeros(n_rows, np.int32)
    deal_rows(key_for(seed, "deck", deck), hand * n_draws, n_draws, BAGS_TO_A_DECK, n_rows, draws)
    return draws


def _unless_all(columns: NDArray[np.int32] | None, n_columns: int | None) -> NDArray[np.int32] | None:
    return None if columns is None or len(columns) == n_columns else columns


def _count(name: str, value: float, available: int, noun: str) -> int:
    if not is_integer(value):
        return min(max(int(value * available + 1e-9), 1), available)  # 0.29 * 100 is just under 29
    if value > available:
        raise ValueError(f"{name}={value} must be at most the number of {noun}, {available}.")
    return int(value)
