"""Any estimator whose prediction is a link of a sum of trees, in one form."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.base import TreeEstimator
from fastensemble.boosting.offsets import linked, read_offset
from fastensemble.data.table import Table
from fastensemble.explain.outputs import OutputAxis
from fastensemble.explain.shapley import shapley_values
from fastensemble.meta.adaboost_samme import AdaBoostClassifier
from fastensemble.meta.bagging import Bagging
from fastensemble.meta.copies import Copies
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.threads import thread_count
from fastensemble.uncertainty.conformal import ConformalRegressor
from fastensemble_kernels.cpu.links import IDENTITY, LOGISTIC, SOFTMAX, SORTED, TWO_COLUMN_LINKS


@dataclass(frozen=True)
class Additive:
    """The estimator predicts `link` of the model's raw scores, which are first divided by `temperature`.

    With `has_offset`, the user adds something to each row's raw scores.
    """

    name: str
    model: TreeEnsemble
    link: int
    axis: OutputAxis
    n_threads: int
    temperature: float = 1.0
    has_offset: bool = False

    @property
    def has_output_axis(self) -> bool:
        """Of the raw scores. Two classes share one score, but not one probability."""
        return self.axis.names is not None and self.link not in TWO_COLUMN_LINKS

    @property
    def offset_shape(self) -> tuple[int, ...]:
        """Of one row's offset. Quantiles share theirs."""
        return self.model.baseline.shape if self.has_output_axis and self.link != SORTED else ()

    def read(self, X: Any) -> Table:
        return self.model.schema.read(X, self.name)

    def read_offset(self, offset: Any, n_rows: int) -> NDArray[np.float64] | None:
        """(rows, raw scores), under the rules of `predict`."""
        if (offset is not None) != self.has_offset:
            raise ValueError(
                f"This {self.name} was fitted with an offset. Pass one, or offset=0 to leave it out."
                if self.has_offset
                else f"This {self.name} was fitted without an offset. Leave offset out."
            )
        if offset is None:
            return None
        shape = n_rows, len(self.model.baseline)
        names = () if self.axis.names is None else self.axis.names.tolist()
        return np.broadcast_to(read_offset(offset, *shape, self.link, names), shape)

    def predict(
        self, model: TreeEnsemble, table: Table, offset: NDArray[np.float64] | None
    ) -> NDArray[np.float64]:
        """`model` is the one `at_unit_temperature`."""
        if offset is None:
            return model.predictor.predict(table, self.link, self.n_threads)
        return linked(model.predictor.predict(table, IDENTITY, self.n_threads), offset, self.link)

    def shapley_values(self, table: Table, offset: Any) -> NDArray[np.float64]:
        """(rows, raw scores, columns + 1). The base value includes the offset.

        Quantiles that would cross change places, and take their explanations with them.
        """
        offset = self.read_offset(offset, table.n_rows)
        values = shapley_values(self.model, table, self.n_threads)
        if offset is not None:
            values[:, :, -1] += offset
        if self.link != SORTED:
            return values
        raw = self.model.predictor.predict(table, IDENTITY, self.n_threads)
        return np.take_along_axis(values, raw.argsort(axis=1, kind="stable")[:, :, None], axis=1)

    def at_unit_temperature(self) -> TreeEnsemble:
        """The model whose raw scores go straight into the link."""
        return self.model if self.temperature == 1 else _scaled(self.model, 1 / self.temperature)


def trees_of(estimator: Any, purpose: str) -> TreeEnsemble:
    name = type(estimator).__name__
    if isinstance(estimator, TreeEstimator):
        return estimator._model()
    if not isinstance(estimator, Copies):
        raise TypeError(
            f"{purpose} needs fastensemble's boosting, forests, trees, bagging or AdaBoost, but got a "
            f"{name}. If it wraps one, pass that: a search's best_estimator_, or a pipeline's last step."
        )
    if not isinstance(members := estimator._fitted_members(), TreeEnsemble):
        raise TypeError(
            f"{purpose} needs members that are fastensemble's decision trees, but those of this {name} are "
            f"{type(estimator.estimator_).__name__}. Leave `estimator` at None, or use each of estimators_."
        )
    return members


def additive_form(estimator: Any, purpose: str) -> Additive:
    if isinstance(estimator, ConformalRegressor):
        estimator = estimator.estimator_
    model, name = trees_of(estimator, purpose), type(estimator).__name__
    form = Additive(name, model, IDENTITY, OutputAxis.of(estimator), thread_count(estimator.n_jobs))
    if isinstance(estimator, TreeEstimator):
        return replace(form, link=estimator._link, has_offset=getattr(estimator, "_has_offset", False))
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
