"""One definition for each loss."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.chunks import average, count_codes, in_chunks
from fastensemble.data.targets import refuse_rows
from fastensemble.data.weights import power_of_two_near, weighted_quantile
from fastensemble_kernels.cpu import links

Weights = NDArray[np.float64] | None
RAREST_CLASS = 1e-12  # the starting probability of a class that has no weight
WILD_SHARE, WILD_RATIO = 0.01, 1024  # this share of the targets may multiply the mean deviation by so much


@dataclass(frozen=True)
class ScaledTarget:
    """How a target is brought near 1 before anything is float32.

    Kernels see `(y - centre) / spread`. Their scores start at `start`, and the raw prediction is
    `baseline + score_unit * (score - start)`. Their loss times `loss_unit` is the reported one.
    """

    baseline: NDArray[np.float64]
    start: NDArray[np.float64]
    centre: float = 0.0
    spread: float = 1.0
    score_unit: float = 1.0
    loss_unit: float = 1.0
    is_label: bool = False

    def apply(self, y: NDArray[Any], n_threads: int = 1) -> NDArray[Any]:
        """Float32, or bytes for the numbers of a few classes."""
        out = np.empty(len(y), np.uint8 if self.is_label and len(self.start) <= 256 else np.float32)

        def fill(rows: slice) -> None:
            out[rows] = (
                y[rows] if self.is_label else np.clip((y[rows] - self.centre) / self.spread, -1e30, 1e30)
            )

        in_chunks(fill, len(y), n_threads)
        return out

    def scores_for(self, raw: NDArray[np.float64]) -> NDArray[np.float32]:
        """From raw predictions (rows, outputs) to the kernels' scores (outputs, rows)."""
        return ((raw - self.baseline) / self.score_unit + self.start).T.astype(np.float32)


@dataclass(frozen=True)
class Loss:
    """`kernel` names the derivatives in `fastensemble_kernels`, which also get `parameter`."""

    kernel: str
    link: int = links.IDENTITY
    parameter: float = 0.0
    n_outputs: int = 1

    @property
    def searches_leaves(self) -> bool:
        return self.kernel in ("quantile", "huber")

    @property
    def max_step(self) -> float:
        """Newton's method overshoots where a link is flat. On the logistic, steps of up to 2 converge."""
        return math.inf if self.link == links.IDENTITY else 1.0 if self.link == links.DOUBLE_LOGISTIC else 2.0

    @property
    def min_hessian(self) -> float:
        return 0.0 if self.link == links.IDENTITY else 1e-3

    def check(self, y: NDArray[Any]) -> None:
        """Refuse targets outside the loss's domain."""

    def scale(self, y: NDArray[Any], weights: Weights, n_threads: int = 1) -> ScaledTarget:
        raise NotImplementedError


@dataclass(frozen=True)
class ResidualLoss(Loss):
    """A function of y minus the prediction. `factor` turns the kernel's loss into the usual metric."""

    factor: float = 1.0

    def scale(self, y: NDArray[Any], weights: Weights, n_threads: int = 1) -> ScaledTarget:
        if self.kernel == "squared_error":
            centre = y[0] + average(lambda part: part - y[0], y, weights, n_threads)  # exact for a constant
            peak = power_of_two_near(max(y.max() - centre, centre - y.min()))
            spread = peak * math.sqrt(
                average(lambda part: ((part - centre) / peak) ** 2, y, weights, n_threads)
            )
        else:
            centre = weighted_quantile(y, self.parameter if self.kernel == "quantile" else 0.5, weights)
            spread = _robust_spread(np.abs(y - centre), weights, n_threads)
        unit = power_of_two_near(spread)
        loss_unit = self.factor * (unit if self.kernel == "quantile" else unit**2)
        return ScaledTarget(np.array([centre]), np.zeros(1), centre, unit, unit, loss_unit)


def _robust_spread(distances: NDArray[np.float64], weights: Weights, n_threads: int) -> float:
    """Their mean, unless a few wild ones would leave the losses of all the other rows no precision."""
    mean = average(lambda part: part, distances, weights, n_threads)
    ceiling = np.quantile(distances, 1 - WILD_SHARE, method="lower")
    tame_mean = average(lambda part: np.minimum(part, ceiling), distances, weights, n_threads)
    return tame_mean if 0 < tame_mean * WILD_RATIO < mean else mean


@dataclass(frozen=True)
class DevianceLoss(Loss):
    """The Tweedie family with a log link. `parameter` is the power: 1 for Poisson, 2 for gamma."""

    def check(self, y: NDArray[Any]) -> None:
        if self.parameter == 2:
            refuse_rows(y <= 0, y, "The gamma loss needs positive targets, but y is not positive")
        refuse_rows(y < 0, y, f"The {self.kernel} loss needs targets of 0 or more, but y is negative")

    def scale(self, y: NDArray[Any], weights: Weights, n_threads: int = 1) -> ScaledTarget:
        mean = float(np.average(y, weights=weights))
        if mean <= 0:
            raise ValueError(
                f"The {self.kernel} loss needs a positive target, but y is 0 in every training row."
            )
        return ScaledTarget(
            np.log([mean]), np.zeros(1), spread=mean, loss_unit=2 * mean ** (2 - self.parameter)
        )


@dataclass(frozen=True)
class ClassLoss(Loss):
    def scale(self, y: NDArray[Any], weights: Weights, n_threads: int = 1) -> ScaledTarget:
        n_classes = max(self.n_outputs, 2)
        totals: Any = (
            count_codes(y, n_classes, n_threads) if weights is None else np.bincount(y, weights, n_classes)
        )
        logs = np.log(np.maximum(totals / totals.sum(), RAREST_CLASS))
        if self.link == links.SOFTMAX:
            baseline = logs - logs.mean()
        else:
            baseline = np.diff(logs) / (2 if self.link == links.DOUBLE_LOGISTIC else 1)
        return ScaledTarget(baseline, baseline, is_label=True)


def classification_loss(name: str, n_classes: int) -> Loss:
    if name == "exponential":
        if n_classes > 2:
            raise ValueError(
                f"loss='exponential' needs two classes, but y has {n_classes}. Use loss='log_loss'."
            )
        return ClassLoss("exponential", links.DOUBLE_LOGISTIC)
    return (
        ClassLoss("logistic", links.LOGISTIC)
        if n_classes == 2
        else ClassLoss("softmax", links.SOFTMAX, n_outputs=n_classes)
    )


def regression_loss(name: str, alpha: float, tweedie_power: float) -> Loss:
    if name in ("poisson", "gamma", "tweedie"):
        power = {"poisson": 1.0, "gamma": 2.0}.get(name, tweedie_power)
        return DevianceLoss({1.0: "poisson", 2.0: "gamma"}.get(power, "tweedie"), links.EXP, power)
    if name == "absolute_error":
        return ResidualLoss("quantile", parameter=0.5, factor=2.0)
    return ResidualLoss(name, factor=2.0) if name == "squared_error" else ResidualLoss(name, parameter=alpha)
