"""AdaBoost for classes: SAMME and SAMME.R (Zhu, Zou, Rosset and Hastie, "Multi-class AdaBoost")."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from fastensemble.base import Fitted
from fastensemble.classifier import TreeClassifier
from fastensemble.forest.members import own_leaf_values
from fastensemble.meta.adaboost import SMALLEST, AdaBoost, Floats, Round, Trainer
from fastensemble.meta.copies import COPIES_PARAMETERS
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.parameters import one_of, parameter
from fastensemble.threads import thread_count
from fastensemble.tree.estimators import DecisionTreeClassifier
from fastensemble_kernels.cpu.links import IDENTITY


@dataclass(repr=False, eq=False)
class AdaBoostClassifier(TreeClassifier, AdaBoost):
    __doc__ = f"""Classifiers that each concentrate on the rows that the earlier ones got wrong.

    Boosting stops early when a member makes no mistake, or with SAMME when one is no better than chance.

    Parameters
    ----------
    estimator : classifier or None, default=None
        Any learner that takes `sample_weight`. None is fastensemble's stump.
    n_estimators : int, default=50
        The most members.
    learning_rate : float, default=1.0
        Shrinks each member's step.
    algorithm : "SAMME.R" or "SAMME", default="SAMME.R"
        Members vote with the logarithms of their probabilities, or with their predicted class.
{COPIES_PARAMETERS}

    Attributes
    ----------
    estimators_ : list
        The members.
    estimator_weights_, estimator_errors_ : ndarray of shape (members,)
        Each member's say (1 with SAMME.R), and the share of its round's weight that it got wrong.
    """

    algorithm: str = parameter("SAMME.R", one_of("SAMME.R", "SAMME"))

    def decision_function(self, X: Any) -> Floats:
        """The weighted mean of the members' votes: (rows,) for two classes, and (rows, classes) for more."""
        return self._decisions(self._mean_votes(X))

    def predict_proba(self, X: Any) -> Floats:
        """A softmax of the mean votes. It ranks well, but stays close to uniform: it is not calibrated."""
        return self._probabilities(self._mean_votes(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The class with the most votes."""
        return self._winners(self._mean_votes(X))

    def staged_decision_function(self, X: Any) -> Iterator[Floats]:
        """`decision_function` after each round."""
        return map(self._decisions, self._staged_votes(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """`predict_proba` after each round."""
        return map(self._probabilities, self._staged_votes(X))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """`predict` after each round."""
        return map(self._winners, self._staged_votes(X))

    def _default_learner(self) -> Any:
        return DecisionTreeClassifier(max_depth=1)

    def _method_of(self, learner: Any) -> str:
        if self.algorithm == "SAMME.R" and not hasattr(learner, "predict_proba"):
            raise ValueError(
                f"algorithm='SAMME.R' needs predict_proba, which {type(learner).__name__} lacks. "
                "Use algorithm='SAMME'."
            )
        return _METHODS[self.algorithm]

    def _round(self, trainer: Trainer, index: int, weights: Floats, seed: int) -> Round:
        target, contenders = trainer.examples.target, _contenders(trainer)
        n_classes = len(contenders)
        member, outputs = trainer.fit_weighted(index, weights)
        is_wrong = outputs.argmax(axis=1) != target
        error = float(np.average(is_wrong, weights=weights))
        if error == 0:
            return Round(member, error, 1.0, None)
        if self.algorithm == "SAMME.R":
            logs = _logarithms(outputs)
            excess = logs[np.arange(len(target)), target] - logs[:, contenders].mean(axis=1)
            return Round(member, error, 1.0, -self.learning_rate * excess)
        if error >= 1 - 1 / n_classes:
            return Round(member, error, 0.0, None)
        say = self.learning_rate * (np.log((1 - error) / error) + np.log(n_classes - 1))
        return Round(member, error, say, say * is_wrong)

    def _more_attributes(self, trainer: Trainer, fitted: Fitted) -> Fitted:
        """Our trees also get their weighted votes as leaves, so that the packed predictor adds them up."""
        members, contenders, votes = fitted["_members"], _contenders(trainer), None
        if isinstance(members, TreeEnsemble):
            trees = own_leaf_values(members.trees)
            says = np.repeat(fitted["estimator_weights_"], np.diff(trees.start) // 2 + 1)
            values = says[:, None] * _votes_of(trees.values[:, contenders], self.algorithm)
            values = np.ascontiguousarray(values[:, 1:] if len(contenders) == 2 else values)
            voting = replace(trees, values=values)
            votes = replace(members, trees=voting, baseline=np.zeros(values.shape[1]), averages=False)
        return {"_votes": votes, "_contenders": contenders, "_algorithm": self.algorithm}

    def _member_votes(self, X: Any) -> Iterator[Floats]:
        """Each member's weighted (rows, contenders)."""
        self._fitted_members()
        by_member = self._member_outputs(X, _METHODS[self._algorithm])
        members = zip(self.estimator_weights_, by_member, strict=True)
        return (say * _votes_of(outputs[:, self._contenders], self._algorithm) for say, outputs in members)

    def _mean_votes(self, X: Any) -> Floats:
        if not isinstance(self._fitted_members(), TreeEnsemble):
            return deque(self._staged_votes(X), maxlen=1).pop()
        totals = self._votes.predictor.predict(self._table(X), IDENTITY, thread_count(self.n_jobs))
        return _both_sides(totals) / np.cumsum(self.estimator_weights_)[-1]

    def _staged_votes(self, X: Any) -> Iterator[Floats]:
        if isinstance(self._fitted_members(), TreeEnsemble):
            ends, n_threads = range(1, len(self._votes.trees) + 1), thread_count(self.n_jobs)
            packed = self._votes.predictor.staged(self._table(X), IDENTITY, ends, n_threads)
            stages: Iterator[Floats] = map(_both_sides, packed)
        else:
            stages = accumulate(self._member_votes(X))
        return (totals / say for totals, say in zip(stages, np.cumsum(self.estimator_weights_), strict=True))

    def _for_every_class(self, columns: Floats, rest: Any) -> Floats:
        if len(self._contenders) == self.n_classes_:
            return columns
        out = np.zeros((len(columns), self.n_classes_)) + rest
        out[:, self._contenders] = columns
        return out

    def _decisions(self, votes: Floats) -> Floats:
        if self.n_classes_ == 2:
            return votes[:, 1] - votes[:, 0]
        return self._for_every_class(votes, votes.min(axis=1, keepdims=True) - 1)

    def _probabilities(self, votes: Floats) -> Floats:
        return self._for_every_class(softmax(votes / (votes.shape[1] - 1), axis=1), 0.0)

    def _winners(self, votes: Floats) -> NDArray[Any]:
        return self.classes_[self._contenders[votes.argmax(axis=1)]]


_METHODS = {"SAMME": "predict", "SAMME.R": "predict_proba"}


def _contenders(trainer: Trainer) -> NDArray[np.intp]:
    """The classes that have any weight. Only they get votes."""
    contenders = np.flatnonzero(np.bincount(trainer.examples.target))
    if len(contenders) < 2:
        raise ValueError("y has only one class of positive weight. AdaBoost needs at least two classes.")
    return contenders


def _logarithms(probabilities: Floats) -> Floats:
    """Where a member hesitates between classes, one that it rules out gets half the least probability.

    A huge vote against that class would drown out what the member says about the others.
    """
    if probabilities.shape[1] > 2 and not (is_possible := probabilities > 0).all():
        least = probabilities.min(axis=1, where=is_possible, initial=1.0, keepdims=True)
        hesitates = is_possible.sum(axis=1, keepdims=True) > 1
        probabilities = np.where(is_possible, probabilities, hesitates * least / 2)
    return np.log(np.maximum(probabilities, SMALLEST))


def _votes_of(outputs: Floats, algorithm: str) -> Floats:
    """A row's votes add up to 0."""
    n_classes = outputs.shape[1]
    if algorithm == "SAMME":
        return np.where(outputs.argmax(axis=1)[:, None] == np.arange(n_classes), 1.0, -1 / (n_classes - 1))
    logs = _logarithms(outputs)
    return (n_classes - 1) * (logs - logs.mean(axis=1, keepdims=True))


def _both_sides(totals: Floats) -> Floats:
    """Of two classes, the packed trees hold only the second one's votes."""
    return np.hstack([-totals, totals]) if totals.shape[1] == 1 else totals
