"""A booster's curves of losses and scores, and how a warm start continues them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.base import Fitted
from fastensemble.losses import Loss
from fastensemble.parameters import resolved

Floats = NDArray[np.float64]


def score_attributes(training: Floats, validation: Floats) -> Fitted:
    return {
        "train_score_": np.ascontiguousarray(training),
        "validation_scores_": np.ascontiguousarray(validation),
        "validation_score_": validation[-1].copy() if len(validation) else np.empty(0),
    }


def measure_names(estimator: Any, loss: Loss) -> Fitted:
    """What the curves of this fit measure."""
    return {
        "_trained_by": f"{_name_of(resolved(estimator, 'loss'))} {loss.parameter}",
        "_judged_by": _name_of(estimator.scoring),
    }


def fitted_quantiles(estimator: Any) -> float | tuple[float, ...] | None:
    """The `alpha` of its fit, as `measure_names` noted it. None for any other loss."""
    loss, _, alpha = estimator._trained_by.partition(" ")
    return (estimator._levels or float(alpha)) if loss == "quantile" else None


def curve_starts(old: Any, loss: Loss, n_sets: int) -> Floats:
    """What a warm start adds to the training loss and each verdict: each fit counts an own loss from 0."""
    starts = np.zeros(1 + n_sets)
    if callable(old.loss):
        training, validation = _earlier_curves(old, measure_names(old, loss), n_sets)
        starts[0] = training[-1]
        if old.scoring == "loss":
            starts[1:] = validation[len(validation) - n_sets :, -1]
    return np.nan_to_num(starts)


def joined_curves(old: Any, new: Fitted) -> Fitted:
    """Those of a warm start, behind those of the estimator `old`."""
    training, before = _earlier_curves(old, new, len(new["validation_scores_"]))
    after = _padded(new["validation_scores_"], len(before))
    return score_attributes(np.concatenate([training, new["train_score_"]]), np.hstack([before, after]))


def _earlier_curves(old: Any, names: Fitted, n_sets: int) -> tuple[Floats, Floats]:
    """NaN where they measured something else than `names` say, because the two could not be compared."""
    training = old.train_score_
    validation = _padded(getattr(old, "validation_scores_", old.validation_score_[None]), n_sets)
    is_same_loss = old._trained_by in ("", names["_trained_by"])
    is_same_judge = old._judged_by == names["_judged_by"] and (is_same_loss or old.scoring != "loss")
    return np.where(is_same_loss, training, np.nan), np.where(is_same_judge, validation, np.nan)


def _padded(validation: Floats, n_sets: int) -> Floats:
    """The last sets line up. Rounds that lacked one have NaN."""
    return np.pad(validation, [(max(n_sets - len(validation), 0), 0), (0, 0)], constant_values=np.nan)


def _name_of(measure: Any) -> str:
    """The same in every process. It leaves out what a function may hold or collect, which can be large."""
    if isinstance(measure, partial):
        settings = [each for each in (*measure.args, *measure.keywords.values()) if np.isscalar(each)]
        return " ".join([_name_of(measure.func), *map(str, settings)])
    if isinstance(measure, str) or type(measure).__module__.startswith("sklearn."):
        return str(measure)
    return f"the function {getattr(measure, '__qualname__', type(measure).__qualname__)}"
