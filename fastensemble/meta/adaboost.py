"""Fitting one member after another on changing weights, as both kinds of AdaBoost do.

Everything here is by row of positive weight.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from fastensemble.backends.forest_task import TreeOrder
from fastensemble.base import Fitted
from fastensemble.forest.grove import Grove, tree_order
from fastensemble.meta.copies import Copier, Copies, grove_for, is_our_tree
from fastensemble.meta.jobs import Job, run_job
from fastensemble.meta.learners import outputs_of
from fastensemble.meta.user_data import UserData, part_of
from fastensemble.model.trees import Trees
from fastensemble.parameters import integer, number, parameter
from fastensemble.scores import usual_score
from fastensemble.threads import thread_count

Floats = NDArray[np.float64]
SMALLEST = float(np.finfo(np.float64).eps)  # the least probability, and a row's least share of the weight


class TreeTrainer:
    """Grows our own trees on one binned table. A fit gives the member, and its outputs for the rows."""

    def __init__(self, grove: Grove) -> None:
        data = grove.data
        self.grove, self.schema, self.classes, self.examples = grove, data.schema, data.classes, data.examples

    def fit_weighted(self, index: int, weights: Floats) -> tuple[Trees, Floats]:
        data = self.grove.data
        if data.class_factors is not None:
            weights = weights * data.class_factors[data.examples.target]
        return self._grown(tree_order(data.seed, index), weights)

    def fit_drawn(self, index: int, draws: NDArray[np.int32]) -> tuple[Trees, Floats]:
        return self._grown(tree_order(self.grove.data.seed, index, draws=lambda _: draws), None)

    def joined(self, members: list[Trees]) -> Any:
        return self.grove.model(Trees.joined(members))

    def _grown(self, order: TreeOrder, weights: Floats | None) -> tuple[Trees, Floats]:
        tree = self.grove.grow([order], weights)
        return tree, self.grove.outputs(tree)


class OtherTrainer:
    """The same for copies of any other learner, whose outputs come from `method`."""

    def __init__(self, copier: Copier, method: str, n_threads: int) -> None:
        data = copier.data
        self.copier, self.method, self.n_threads = copier, method, n_threads
        self.schema, self.classes, self.examples = data.schema, data.classes, data.given.present()
        self.X = part_of(data.X, data.present)

    def fit_weighted(self, index: int, weights: Floats) -> tuple[Any, Floats]:
        return self._run(self.copier.weighted(index, weights, "AdaBoost reweights the rows"))

    def fit_drawn(self, index: int, draws: NDArray[np.int32]) -> tuple[Any, Floats]:
        return self._run(self.copier.drawn(index, draws))

    def joined(self, members: list[Any]) -> Any:
        return members

    def _run(self, job: Job) -> tuple[Any, Floats]:
        member = run_job(job, self.copier.data, self.n_threads)
        return member, outputs_of(member, self.X, self.method, self.classes)


Trainer = TreeTrainer | OtherTrainer


@dataclass(frozen=True)
class Round:
    """A member with its error and its weight in the vote.

    `growth` is the logarithm of what multiplies each row's weight. None ends the boosting.
    """

    member: Any
    error: float
    weight: float
    growth: Floats | None


@dataclass(repr=False, eq=False)
class AdaBoost(Copies):
    n_estimators: int = parameter(50, integer(1))
    learning_rate: float = parameter(1.0, number(0, 1e100, "()"))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit to any table that the learner takes. Weights are relative; a row of weight 0 is absent."""
        learner, seed, routed = self._prepare(fit_params)
        method = self._method_of(learner)
        if is_our_tree(learner):
            trainer: Trainer = TreeTrainer(grove_for(learner, X, y, sample_weight))
        else:
            data = UserData.read(X, y, sample_weight, is_classifier(self))
            trainer = OtherTrainer(Copier(learner, seed, data, routed), method, thread_count(self.n_jobs))
        rounds = self._boost(trainer, seed)
        fitted = {
            "_members": trainer.joined([each.member for each in rounds]),
            "estimator_": learner,
            "estimator_weights_": np.array([each.weight for each in rounds]),
            "estimator_errors_": np.array([each.error for each in rounds]),
        }
        self._adopt(trainer.schema, trainer.classes, fitted | self._more_attributes(trainer, fitted))
        return self

    @property
    def feature_importances_(self) -> Floats:
        """The weighted mean of the members' importances."""
        totals = self._member_importances().T @ self.estimator_weights_
        return totals / (totals.sum() or 1.0)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """`score` after each round."""
        return (usual_score(self, stage, y, sample_weight) for stage in self.staged_predict(X))

    def _method_of(self, learner: Any) -> str:
        """The learner's method whose outputs a round judges."""
        return "predict"

    def _round(self, trainer: Trainer, index: int, weights: Floats, seed: int) -> Round:
        """A member of weight 0 is no better than chance."""
        raise NotImplementedError

    def _more_attributes(self, trainer: Trainer, fitted: Fitted) -> Fitted:
        return {}

    def _boost(self, trainer: Trainer, seed: int) -> list[Round]:
        given = trainer.examples.user_weights
        rounds: list[Round] = []
        weights = np.ones(len(trainer.examples)) if given is None else given / given.max()
        with self._progress(self.n_estimators, "round") as bar:
            for index in range(self.n_estimators):
                weights = np.maximum(weights / weights.sum(), SMALLEST)
                done = self._round(trainer, index, weights, seed)
                if done.weight == 0:
                    return rounds or [self._lone_member(done)]
                rounds.append(replace(done, growth=None))
                bar.update()
                if done.growth is None:
                    break
                weights = weights * np.exp(done.growth - done.growth.max())  # so nothing overflows
        return rounds

    def _lone_member(self, first: Round) -> Round:
        warnings.warn(
            f"The first member's error, {first.error:.3g}, is too high to boost, so it is the whole "
            "ensemble. Use a stronger estimator.",
            stacklevel=4,
        )
        return replace(first, weight=1.0)
