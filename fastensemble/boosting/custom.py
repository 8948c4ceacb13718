"""The user's own loss: a function from targets and raw scores to gradients and hessians."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.boosting.baselines import baseline_given, root_between, weight_shares
from fastensemble.data.targets import refuse_rows
from fastensemble.data.weights import power_of_two_near
from fastensemble.losses import RAREST_CLASS, Loss, ScaledTarget
from fastensemble_kernels.cpu.links import SOFTMAX

Floats = NDArray[np.float64]
BALANCED = 1e-10  # the sum of the gradients over the sum of their sizes, below which only rounding is left
MOST_STRIDES = 64  # each four times the last, in search of the best constant
LARGEST = 1e30  # of a gradient or hessian in the kernels' float32


@dataclass(frozen=True)
class Derivatives:
    """The user's function, for one set of rows. Here, arrays are always (rows, outputs)."""

    function: Callable[..., Any]
    target: NDArray[Any]

    def __call__(self, raw: Floats) -> tuple[Floats, Floats]:
        gradients, hessians = self.unchecked(raw)
        for name, values in ("gradient", gradients), ("hessian", hessians):
            self._refuse(~np.isfinite(values), values, f"a {name} that is NaN or infinite")
        self._refuse(hessians < 0, hessians, "a negative hessian", "Clip it at 0, or return an upper bound.")
        return gradients, hessians

    def unchecked(self, raw: Floats) -> tuple[Floats, Floats]:
        """Checks only the shapes of the results."""
        target, scores = self.target.view(), raw[:, 0].copy() if raw.shape[1] == 1 else raw.copy()
        target.flags.writeable = False
        returned = self.function(target, scores)
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise ValueError(
                f"The loss function must return a pair (gradients, hessians), but returned {returned!r:.80}."
            )
        gradients, hessians = (np.array(each, np.float64) for each in returned)
        hessians = np.full(scores.shape, hessians) if hessians.ndim == 0 else hessians
        for name, values in ("gradients", gradients), ("hessians", hessians):
            if values.shape != scores.shape:
                raise ValueError(
                    f"The loss function returned {name} of shape {values.shape}. They must have the shape of "
                    f"the raw scores that it is given, {scores.shape}."
                )
        return gradients.reshape(raw.shape), hessians.reshape(raw.shape)

    @staticmethod
    def _refuse(is_bad: NDArray[np.bool_], values: Floats, what: str, advice: str = "") -> None:
        try:
            shape = (-1,) if values.shape[1] == 1 else values.shape
            refuse_rows(is_bad.reshape(shape), values.reshape(shape), f"The loss function returned {what}")
        except ValueError as error:
            advice = advice or "Check its formulas, or lower learning_rate if the scores have run away."
            raise ValueError(f"{str(error).rpartition('. ')[0]}. {advice}") from None


class LossPath:
    """Follows the raw scores of some rows. The user gives no loss, so its gradient is integrated instead."""

    def __init__(self, derivatives: Derivatives) -> None:
        self.derivatives = derivatives
        self.last: tuple[Floats, Floats] | None = None

    def move_to(self, raw: Floats) -> tuple[Floats, Floats, Floats]:
        """The change of each row's loss, by the trapezoidal rule, and the new gradients and hessians."""
        gradients, hessians = self.derivatives(raw)
        last_raw, last_gradients = self.last or (raw, gradients)
        self.last = raw, gradients
        return ((gradients + last_gradients) * (raw - last_raw)).sum(axis=1) / 2, gradients, hessians


def for_kernels(gradients: Floats, hessians: Floats, scaled: ScaledTarget) -> list[NDArray[np.float32]]:
    pair = [(gradients / scaled.score_unit).T, hessians.T]
    if max(max(each.max(), -each.min()) for each in pair) > LARGEST:
        raise ValueError(
            f"The loss function returned gradients or hessians beyond {LARGEST:g}. Scale the loss down, "
            "or lower learning_rate if the scores have run away."
        )
    return [np.ascontiguousarray(each, np.float32) for each in pair]


def custom_scale(
    loss: Loss, derivatives: Derivatives, weights: Floats | None, offset: Floats | None
) -> ScaledTarget:
    """Starts from the best constant, and counts scores in units of a typical first step."""
    n_rows = len(derivatives.target)
    shares = weight_shares(weights, n_rows)
    shift = np.zeros((n_rows, 1)) if offset is None else offset
    baseline = np.zeros(loss.n_outputs)
    if loss.link == SOFTMAX:  # the classes' scores depend on each other, so start where the log loss does
        totals = np.bincount(derivatives.target, shares[:, 0], loss.n_outputs)
        logs = np.log(np.maximum(totals, RAREST_CLASS))
        baseline = logs - logs.mean()
        if offset is not None:
            baseline = baseline_given(loss, derivatives.target, weights, offset, baseline)
    else:
        for output in range(loss.n_outputs):
            baseline[output] = _best_constant(derivatives, baseline + shift, output, shares[:, 0])
    gradients, hessians = derivatives(baseline + shift)
    if not hessians.any():
        raise ValueError(
            "The loss function returned hessians that are all 0, so no step has a size. For a loss without "
            "curvature, return a constant: the size of a typical gradient over that of a typical error."
        )
    scaled = ScaledTarget(baseline, np.zeros(loss.n_outputs))
    if loss.has_vector_leaves and loss.is_linear:  # several targets share no unit
        sizes = np.linalg.norm(np.sqrt(shares) * gradients, axis=0)
        curvatures = (shares * hessians).sum(axis=0)
        units = np.divide(sizes, curvatures, out=np.ones(len(sizes)), where=(sizes > 0) & (curvatures > 0))
        return replace(scaled, score_unit=units)
    unit = power_of_two_near((shares * np.abs(gradients)).sum() / (shares * hessians).sum())
    return replace(scaled, score_unit=unit, gradient_unit=unit)


def _best_constant(derivatives: Derivatives, raw: Floats, output: int, shares: Floats) -> float:
    """What to add to one output for its gradients to sum to 0. It is 0 if nothing does, as in ranking."""
    direction = np.eye(raw.shape[1])[output]

    @cache
    def slope(constant: float) -> float:
        with np.errstate(all="ignore"):  # the search may try scores that the function was not written for
            pulls = shares * derivatives.unchecked(raw + constant * direction)[0][:, output]
            return 0.0 if abs(pulls.sum()) < BALANCED * np.abs(pulls).sum() else float(pulls.sum())

    near, far = 0.0, -float(np.sign(slope(0.0)))
    for _ in range(MOST_STRIDES if far in (-1, 1) else 0):
        if not np.isfinite(slope(far)):
            far = (near + far) / 2
        elif slope(far) * far >= 0:
            return root_between(slope, near, far, xtol=1e-300, rtol=1e-13, disp=False)
        else:
            near, far = far, 4 * far
    return 0.0
