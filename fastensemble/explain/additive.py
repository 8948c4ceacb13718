"""Any estimator whose prediction is a link of a sum of trees, in one form."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.base import TreeEstimator
from fastensemble.data.table import Table
from fastensemble.meta.adaboost import AdaBoostClassifier
from fastensemble.meta.bagging import Bagging
from fastensemble.meta.copies import Copies
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.threads import thread_count
from fastensemble_kernels.cpu.links import IDENTITY, LOGISTIC, SOFTMAX


@dataclass(frozen=True)
class Additive:
    """The estimator predicts `link` of the model's raw scores, which are first divided by `temperature`."""

    name: str
    model: TreeEnsemble
    link: int
    classes: NDArray[Any] | None
    n_threads: int
    temperature: float = 1.0

    @property
    def has_output_axis(self) -> bool:
        """Probabilities keep theirs even for a lone class."""
        return len(self.model.baseline) > 1 or (self.classes is not None and self.link == IDENTITY)

    def read(self, X: Any) -> Table:
        return self.model.schema.read(X, self.name)

    def at_unit_temperature(self) -> TreeEnsemble:
        return self.model if self.temperature == 1 else _scaled(self.model, 1 / self.temperature)


def trees_of(estimator: Any, purpose: str) -> TreeEnsemble:
    name = type(estimator).__name__
    if isinstance(estimator, TreeEstimator):
        return estimator._model()
    if not isinstance(estimator, Copies):
        raise TypeError(
            f"{purpose} needs fastensemble's boosting, forests, trees, bagging or AdaBoost, but got a {name}."
        )
    if not isinstance(members := estimator._fitted_members(), TreeEnsemble):
        raise TypeError(
            f"{purpose} needs members that are fastensemble's decision trees, but those of this {name} are "
            f"{type(estimator.estimator_).__name__}. Leave `estimator` at None, or use each of estimators_."
        )
    return members


def additive_form(estimator: Any, purpose: str) -> Additive:
    model, name = trees_of(estimator, purpose), type(estimator).__name__
    form = Additive(
        name, model, IDENTITY, getattr(estimator, "classes_", None), thread_count(estimator.n_jobs)
    )
    if isinstance(estimator, TreeEstimator):
        return replace(form, link=estimator._link)
    if isinstance(estimator, Bagging):
        return form
    if not isinstance(estimator, AdaBoostClassifier):
        raise TypeError(
            f"{purpose} needs a sum of trees, but {name} predicts their weighted median. "
            "Use GradientBoostingRegressor or a forest."
        )
    if absent := np.delete(estimator.classes_, estimator._contenders).tolist():
        raise ValueError(
            f"{purpose} needs a sum of trees for every class, but the classes {absent!r:.200} had no weight "
            "in fit. Leave their rows out, and fit again."
        )
    say = estimator.estimator_weights_.sum()
    if estimator.n_classes_ == 2:
        return replace(form, model=_scaled(estimator._votes, 2 / say), link=LOGISTIC)
    votes = _scaled(estimator._votes, 1 / say)
    return replace(form, model=votes, link=SOFTMAX, temperature=estimator.n_classes_ - 1)


def _scaled(model: TreeEnsemble, factor: float) -> TreeEnsemble:
    trees = replace(model.trees, values=model.trees.values * factor)
    return replace(model, trees=trees, baseline=model.baseline * factor)
