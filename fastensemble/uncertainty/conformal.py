"""Prediction intervals whose coverage is calibrated on held-out rows."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from fastensemble.backends.dask import partitionwise
from fastensemble.base import Fitted
from fastensemble.boosting.estimators import GradientBoostingRegressor
from fastensemble.boosting.holdout import Order
from fastensemble.data.outputs import has_several_columns
from fastensemble.data.sources import is_collection
from fastensemble.data.streaming.batches import Batches
from fastensemble.data.streaming.binned import BinnedTable
from fastensemble.forest.estimators import ForestRegressor
from fastensemble.meta.base import MetaEstimator
from fastensemble.meta.learners import seeded
from fastensemble.meta.user_data import part_of
from fastensemble.parameters import (
    NONE,
    Accepted,
    check_parameters,
    integer,
    number,
    parameter,
    refuse_unused,
    resolved,
)
from fastensemble.randomness import seed_from
from fastensemble.uncertainty.calibration import Calibration, GivenRows, calibration_mask, read_order

Floats = NDArray[np.float64]
# A forest's quantiles jump in all the rows at once, at steps of one tree. Interpolation fills those jumps.
FOREST_LEVELS = np.linspace(0, 1, 513)
QUANTILE_MODEL = Accepted(
    "fastensemble's GradientBoostingRegressor, RandomForestRegressor or ExtraTreesRegressor",
    lambda value: isinstance(_thawed(value), GradientBoostingRegressor | ForestRegressor),
)


@dataclass(repr=False, eq=False)
class ConformalRegressor(RegressorMixin, MetaEstimator):
    """Intervals that hold the target with a chosen probability, by conformalized quantile regression.

    A model of quantiles is fitted to most of the rows. Its intervals are then widened or narrowed until they
    cover enough of the others. The promise is an average over new rows that are like those others.

    Parameters
    ----------
    estimator : regressor or None, default=None
        fastensemble's boosting (the default), random forest or extra trees. A copy is set up to predict
        quantiles. Wrap a fitted one in `sklearn.frozen.FrozenEstimator` to calibrate it on all of `X`.
    coverage : float, default=0.9
        The share of new rows, or of their weight, that the intervals must cover.
    calibration_fraction : float or int, default=0.2
        The share, or the number, of the rows that are held out, unless `fit` gets `X_cal`.
    random_state : int, NumPy generator or None, default=None
        Draws the held-out rows, and seeds an estimator that has no seed of its own.
    n_jobs : int or None, default=None
    verbose : bool or int, default=0
        If set, they replace the estimator's.

    Attributes
    ----------
    estimator_ : regressor
        The fitted model.
    levels_ : tuple of two floats
        Its quantiles at the two ends.
    margin_ : float
        What is added at each end, if its outermost quantiles cover too little.
    n_calibration_ : float
        The calibration rows or groups. Those of uneven weights count as fewer.
    """

    estimator: Any = parameter(None, QUANTILE_MODEL | NONE, positional=True)
    coverage: float = parameter(0.9, number(0, 1, "()"))
    calibration_fraction: float = parameter(0.2, number(0, 1, "()") | integer(1))

    __metadata_request__fit: ClassVar = {"offset": True}
    __metadata_request__score: ClassVar = {"offset": True}
    __metadata_request__predict: ClassVar = {"offset": True}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        times: Any = None,
        X_cal: Any = None,
        y_cal: Any = None,
        sample_weight_cal: Any = None,
        offset_cal: Any = None,
    ) -> Self:
        """Fit and calibrate. Weights are relative, and a row of weight 0 is absent.

        Parameters
        ----------
        offset : array of shape (rows,)
            For boosting: a known part of each row's target, which is added to its quantiles. Every prediction
            then needs one too.
        groups, times : array of shape (rows,), or the name of a column of X
            Hold out whole groups, or the latest rows, in place of rows drawn at random.
        X_cal, y_cal, sample_weight_cal, offset_cal
            Calibration rows of your own. Copies of training rows are refused.
        """
        check_parameters(self)
        if any(is_collection(each) or isinstance(each, Batches | BinnedTable) for each in (X, X_cal)):
            raise TypeError(
                "ConformalRegressor cannot divide a Dask collection, Batches or a BinnedTable. Fit the "
                "estimator on it, wrap that in FrozenEstimator, and calibrate on other rows, in memory."
            )
        if has_several_columns(y):
            raise ValueError(
                "ConformalRegressor takes one output, but y has several. Fit one for each column."
            )
        _refuse_offset(_thawed(self.estimator), offset)
        data = GivenRows.read(X, y, sample_weight, classifies=False).with_offset(offset)
        seed = seed_from(self.random_state)
        order = read_order(data, groups, times)
        own = _read_own_set(data, X_cal, y_cal, sample_weight_cal, offset_cal)
        if is_frozen := isinstance(self.estimator, sklearn.frozen.FrozenEstimator):
            model, calibration = self._frozen(data, order, own)
        else:
            model = self._unfitted(seed)
            is_trained, calibration = self._divided(data, order, own, seed, _stops_early(model))
            _fit_part(model, data, order, is_trained)
        fitted = _calibrated(model, calibration) | {"_members": [model]}
        if is_frozen:
            _refuse_seen_rows(model, data, "X and y")
        elif own is not None:
            _refuse_seen_rows(model, own, "X_cal and y_cal")
        self._adopt(model.model_.schema, None, fitted)  # a frozen model may order its columns otherwise
        return self

    @property
    def estimator_(self) -> Any:
        return self._fitted_members()[0]

    @partitionwise
    def predict(self, X: Any, *, offset: Any = None) -> Floats:
        """A forest's mean, or a booster's median."""
        if isinstance(self.estimator_, ForestRegressor):
            _refuse_offset(self.estimator_, offset)
            return self.estimator_.predict(X)
        if not (levels := self.estimator_._levels)[0] <= 0.5 <= levels[-1]:
            raise ValueError(
                f"predict gives the median, which lies outside the estimator's alpha={list(levels)}. "
                "Add 0.5 to alpha, or use predict_interval."
            )
        return _quantiles(self.estimator_, X, offset, [0.5])[:, 0]

    @partitionwise
    def predict_interval(self, X: Any, *, offset: Any = None) -> Floats:
        """(rows, 2): each row's lower and upper end, both of which belong to the interval."""
        return _quantiles(self.estimator_, X, offset, self.levels_) + np.array([-self.margin_, self.margin_])

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The R² of `predict`."""
        return sklearn.metrics.r2_score(y, self.predict(X, offset=offset), sample_weight=sample_weight)

    def _table_readers(self) -> list[Any]:
        return [GradientBoostingRegressor()]

    def _with_own_settings(self, model: Any) -> Any:
        settings = {"n_jobs": self.n_jobs, "verbose": self.verbose}
        return model.set_params(**{name: value for name, value in settings.items() if value})

    def _unfitted(self, seed: int) -> Any:
        template = GradientBoostingRegressor() if self.estimator is None else self.estimator
        model = self._with_own_settings(seeded(template, seed, 0, keeps_own=True))
        if isinstance(model, ForestRegressor):
            return model.set_params(store_targets=True)
        if model.loss == "quantile" and np.size(model.alpha) > 1:
            return model
        if resolved(model, "loss") not in ("squared_error", "quantile"):
            raise ValueError(
                f"ConformalRegressor fits the quantile loss, but its estimator has loss={model.loss!r}. "
                "Leave loss at its default."
            )
        refuse_unused(model, "alpha", "an interval needs a list of levels, which coverage chooses")
        tail = float(f"{(1 - self.coverage) / 2:.12g}")
        return model.set_params(loss="quantile", alpha=[tail, 0.5, 1 - tail])

    def _divided(
        self, data: GivenRows, order: Order, own: GivenRows | None, seed: int, stops_early: bool
    ) -> tuple[NDArray[np.bool_], Calibration]:
        """Which rows of positive weight to train on, and the calibration rows."""
        rows = data.present
        if own is None:
            is_held_out = calibration_mask(len(rows), self.calibration_fraction, order, seed)
            groups = None if order.groups is None else order.groups[is_held_out]
            advice = "Raise calibration_fraction, add more"
            return ~is_held_out, Calibration.of(data, rows[is_held_out], groups, self.coverage, advice)
        refuse_unused(self, "calibration_fraction", "X_cal is given")
        if order.names and not stops_early:
            raise ValueError(f"{order.names} has no effect, because with X_cal no rows are held out.")
        return np.ones(len(rows), bool), Calibration.of(own, own.present, None, self.coverage, "Add more")

    def _frozen(self, data: GivenRows, order: Order, own: GivenRows | None) -> tuple[Any, Calibration]:
        """A copy of the fitted model, which the user's later fits leave alone, and the calibration rows."""
        model = self._with_own_settings(copy.copy(self.estimator.estimator))
        require_quantiles(model)
        refuse_unused(self, "calibration_fraction", "a frozen estimator is calibrated on all of X")
        if own is not None or order.times is not None:
            name = "times" if own is None else "X_cal"
            raise ValueError(f"{name} has no effect, because a frozen estimator is calibrated on all of X.")
        return model, Calibration.of(data, data.present, order.groups, self.coverage, "Add more")


def require_quantiles(model: Any) -> None:
    name, n_outputs = type(model).__name__, len(model._model().baseline)
    if isinstance(model, ForestRegressor):
        if not hasattr(model, "leaf_targets_") or n_outputs > 1:
            raise ValueError(
                f"Intervals need a {name} that was fitted to one output with store_targets=True."
            )
    elif len(model._levels) < 2:
        raise ValueError(
            f"Intervals need a {name} that was fitted with loss='quantile' and a list such as "
            "alpha=[0.05, 0.5, 0.95]."
        )


def _refuse_offset(model: Any, offset: Any) -> None:
    if offset is not None and isinstance(model, ForestRegressor):
        raise ValueError(f"A {type(model).__name__} takes no offset. Use boosting, or subtract it from y.")


def _refuse_seen_rows(model: Any, data: GivenRows, subject: str) -> None:
    sketch = getattr(model, "row_sketch_", None)
    if sketch is not None and sketch.recognises(replace(data.given, table=model._read(data.X)).present()):
        raise ValueError(
            f"{subject} repeat rows that the estimator was fitted on, which would make the intervals too "
            "narrow. Calibrate on rows that it has not seen. If they are new, but duplicates were dropped "
            "from the training rows, set the fitted estimator's row_sketch_ to None and freeze it."
        )


def _thawed(estimator: Any) -> Any:
    return estimator.estimator if isinstance(estimator, sklearn.frozen.FrozenEstimator) else estimator


def _read_own_set(data: GivenRows, X: Any, y: Any, weights: Any, offset: Any) -> GivenRows | None:
    if all(each is None for each in (X, y, weights, offset)):
        return None
    if X is None or y is None:
        raise ValueError("A calibration set needs both X_cal and y_cal.")
    if (offset is None) != (data.offset is None):
        raise ValueError("offset and offset_cal go together. Pass both or neither.")
    try:
        own = GivenRows.read(X, y, weights, classifies=False).with_offset(offset)
        if data.schema and own.schema:
            data.schema.positions_in(own.schema, "ConformalRegressor")
    except ValueError as error:
        raise ValueError(f"In the calibration set: {error}") from None
    targets = own.given.target
    if X is data.X or (np.array_equal(targets, data.given.target) and np.ptp(targets) > 0):
        raise ValueError("X_cal is X, or y_cal is y. Calibrate on rows that the estimator is not fitted to.")
    return own


def _stops_early(model: Any) -> bool:
    """Whether it holds out rows of its own, which must then respect groups and times too."""
    if isinstance(model, ForestRegressor):
        return False
    if model.early_stopping == "auto":
        return model.n_estimators == "auto" or model.n_iter_no_change is not None
    return model.early_stopping


def _fit_part(model: Any, data: GivenRows, order: Order, is_trained: NDArray[np.bool_]) -> None:
    rows, orders = data.present[is_trained], {"groups": order.groups, "times": order.times}
    options = {
        name: values[is_trained]
        for name, values in orders.items()
        if values is not None and _stops_early(model)
    }
    if data.offset is not None:
        options["offset"] = data.offset[rows]
    examples = data.given.take(rows)
    model.fit(part_of(data.X, rows), examples.target, examples.weights, **options)


def _known_levels(model: Any) -> Floats:
    return FOREST_LEVELS if isinstance(model, ForestRegressor) else np.array(model._levels)


def _quantiles(model: Any, X: Any, offset: Any, levels: Any) -> Floats:
    """Interpolated between the known ones, and no further out than those."""
    known = _known_levels(model)
    places = np.interp(levels, known, range(len(known)))
    neighbours = np.concatenate([np.floor(places), np.ceil(places)]).astype(np.intp)
    if isinstance(model, ForestRegressor):
        _refuse_offset(model, offset)
        found = model.predict_quantiles(X, known[neighbours])
    else:
        found = model.predict(X, offset=offset)[:, neighbours]
    lower, upper = np.hsplit(found, 2)
    return np.minimum(lower + places % 1 * (upper - lower), upper)


def _calibrated(model: Any, calibration: Calibration) -> Fitted:
    """Levels narrow an interval better than a negative margin, which cannot get past targets on its ends."""
    quantiles = partial(_quantiles, model, calibration.X, calibration.offset)
    tail = calibration.largest_tail(quantiles)
    levels = tuple(np.clip([tail, 1 - tail], *_known_levels(model)[[0, -1]]).tolist())
    margin = calibration.margin(*quantiles(levels).T)
    return {"levels_": levels, "margin_": margin, "n_calibration_": calibration.n_effective}
