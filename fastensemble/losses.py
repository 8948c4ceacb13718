"""The losses of boosting: their domains, links and starting points. Their derivatives are kernels."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.chunks import average, cast, count_codes, in_chunks
from fastensemble.data.targets import refuse_rows
from fastensemble.data.weights import power_of_two_near, weighted_quantile
from fastensemble_kernels.cpu import links
from fastensemble_kernels.structs import allocate

Weights = NDArray[np.float64] | None
ByOutput = float | tuple[float, ...]  # one number serves all the outputs
FARTHEST_TARGET = 1e30  # once scaled; the kernels see no target beyond it
RAREST_CLASS = 1e-12  # the starting probability of a class that has no weight
WILD_SHARE, WILD_RATIO = 0.01, 1024  # this share of the targets may multiply the mean deviation by so much


@dataclass(frozen=True)
class ScaledTarget:
    """How a target is brought near 1 before anything is float32.

    Kernels see `(y - centre) / spread`. Their scores start at `start`, and the raw prediction is
    `baseline + score_unit * (score - start)`. Their loss times `loss_unit` is the reported one.
    Their gradients and hessians times `gradient_unit` and `hessian_unit` are those of the raw prediction.

    With a target for each output, `centre`, `spread` and `score_unit` are arrays by output. Losses, gradients
    and gains then stay relative to each output's spread, since the outputs share no unit.
    """

    baseline: NDArray[np.float64]
    start: NDArray[np.float64]
    centre: Any = 0.0
    spread: Any = 1.0
    score_unit: Any = 1.0
    loss_unit: float = 1.0
    is_label: bool = False
    gradient_unit: float = 1.0
    hessian_unit: float = 1.0

    @property
    def gain_unit(self) -> float:
        """What a model stores is a kernel's gain times this."""
        return 1.0 if np.ndim(self.score_unit) else self.score_unit**2

    def apply(self, y: NDArray[Any], n_threads: int = 1) -> NDArray[Any]:
        """Float32, or bytes for the numbers of a few classes."""
        if self.is_label:
            return cast(y, np.uint8 if len(self.start) <= 256 else np.float32, n_threads)
        out = allocate(y.shape, np.float32)  # with room after it, so that a booster needs no copy

        def fill(rows: slice) -> None:
            out[rows] = np.clip((y[rows] - self.centre) / self.spread, -FARTHEST_TARGET, FARTHEST_TARGET)

        in_chunks(fill, len(y), n_threads)
        return out

    def scores_for(self, raw: NDArray[np.float64]) -> NDArray[np.float32]:
        """From raw predictions (rows, outputs) to the kernels' scores (outputs, rows)."""
        return ((raw - self.baseline) / self.score_unit + self.start).T.astype(np.float32)


@dataclass(frozen=True)
class Loss:
    """`kernel` names the derivatives in `fastensemble_kernels`, which also get `parameter`.

    A round grows a tree for each output, or with `has_vector_leaves` one tree for them all.
    """

    kernel: str
    link: int = links.IDENTITY
    parameter: Any = 0.0  # a `ByOutput`
    n_outputs: int = 1
    has_vector_leaves: bool = False
    takes_labels: ClassVar[bool] = False

    @property
    def n_trees(self) -> int:
        return 1 if self.has_vector_leaves else self.n_outputs

    @property
    def n_hessians(self) -> int:
        """The outputs of a vector leaf share their hessians if those are just the weights."""
        is_shared = self.has_vector_leaves and self.kernel in ("squared_error", "quantile", "huber")
        return 1 if is_shared else self.n_outputs

    @property
    def is_linear(self) -> bool:
        return self.link in (links.IDENTITY, links.SORTED)

    @property
    def searches_leaves(self) -> bool:
        return self.kernel in ("quantile", "huber")

    @property
    def line_search(self) -> str:
        return self.kernel if self.searches_leaves else ""

    @property
    def max_step(self) -> float:
        """Newton's method overshoots where a link is flat. On the logistic, steps of up to 2 converge."""
        return math.inf if self.is_linear else 1.0 if self.link == links.DOUBLE_LOGISTIC else 2.0

    @property
    def min_hessian(self) -> float:
        return 0.0 if self.is_linear else 1e-3

    def check(self, y: NDArray[Any]) -> None:
        """Refuse targets outside the loss's domain."""

    def scale(self, y: NDArray[Any], weights: Weights, n_threads: int = 1) -> ScaledTarget:
        raise NotImplementedError


@dataclass(frozen=True)
class CustomLoss(Loss):
    """Its derivatives come from outside, through `Booster.set_gradients`. Scores are raw predictions."""

    kernel: str = "custom"

    def scale(self, y: NDArray[Any], weights: Weights, n_threads: int = 1) -> ScaledTarget:
        return ScaledTarget(np.zeros(self.n_outputs), np.zeros(self.n_outputs))


@dataclass(frozen=True)
class ResidualLoss(Loss):
    """A function of y minus the prediction. `factor` turns the kernel's loss into the usual metric."""

    factor: float = 1.0

    def scale(self, y: NDArray[Any], weights: Weights, n_threads: int = 1) -> ScaledTarget:
        if y.ndim == 2:
            measures = [self._measure(np.ascontiguousarray(each), weights, n_threads) for each in y.T]
            centres, spreads = np.transpose(measures)
            units = np.where(spreads > 0, spreads, 1.0)
            return ScaledTarget(centres.copy(), np.zeros(len(units)), centres, units, units, self.factor)
        if self.link == links.SORTED:
            scaled = replace(self, link=links.IDENTITY, parameter=0.5).scale(y, weights, n_threads)
            baseline = np.array([weighted_quantile(y, level, weights) for level in self.parameter])
            return replace(scaled, baseline=baseline, start=scaled.apply(baseline).astype(np.float64))
        centre, spread = self._measure(y, weights, n_threads)
        unit = power_of_two_near(spread)
        gradient_unit = 1.0 if self.kernel == "quantile" else unit
        loss_unit = self.factor * unit * gradient_unit
        return ScaledTarget(
            np.array([centre]), np.zeros(1), centre, unit, unit, loss_unit, gradient_unit=gradient_unit
        )

    def _measure(self, y: NDArray[Any], weights: Weights, n_threads: int) -> tuple[float, float]:
        """The best constant, and a typical distance from it."""
        if self.kernel != "squared_error":
            centre = weighted_quantile(y, self.parameter if self.kernel == "quantile" else 0.5, weights)
            return centre, _robust_spread(np.abs(y - centre), weights, n_threads)
        centre = y[0] + average(lambda part: part - y[0], y, weights, n_threads)  # exact for a constant
        peak = power_of_two_near(max(y.max() - centre, centre - y.min()))
        variance = average(lambda part: ((part - centre) / peak) ** 2, y, weights, n_threads)
        return centre, peak * math.sqrt(variance)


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
        means = np.average(y, axis=0, weights=weights)
        if np.any(means <= 0):
            name = "y" if y.ndim == 1 else f"column {np.argmin(means)} of y"
            raise ValueError(
                f"The {self.kernel} loss needs a positive target, but {name} is 0 in every training row."
            )
        if y.ndim == 2:
            return ScaledTarget(np.log(means), np.zeros(len(means)), spread=means, loss_unit=2.0)
        mean = float(means)
        unit = mean ** (2 - self.parameter)
        return ScaledTarget(
            np.log([mean]),
            np.zeros(1),
            spread=mean,
            loss_unit=2 * unit,
            gradient_unit=unit,
            hessian_unit=unit,
        )


@dataclass(frozen=True)
class ClassLoss(Loss):
    takes_labels: ClassVar[bool] = True

    def scale(self, y: NDArray[Any], weights: Weights, n_threads: int = 1) -> ScaledTarget:
        if self.link == links.LOGISTIC_EACH:
            shares = np.clip(np.average(y, axis=0, weights=weights), RAREST_CLASS, 1 - RAREST_CLASS)
            log_odds = np.log(shares / (1 - shares))
            return ScaledTarget(log_odds, log_odds, is_label=True)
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


def multilabel_loss(name: str, n_labels: int) -> Loss:
    if name != "log_loss":
        raise ValueError(f"loss={name!r} takes one column of labels, but y has {n_labels}. Use 'log_loss'.")
    return ClassLoss("logistic", links.LOGISTIC_EACH, n_outputs=n_labels, has_vector_leaves=True)


def regression_loss(name: str, alpha: ByOutput, tweedie_power: float, n_targets: int = 1) -> Loss:
    """A tuple `alpha` holds several quantiles' levels, in ascending order."""
    shape: dict[str, Any] = {"n_outputs": n_targets, "has_vector_leaves": n_targets > 1}
    if isinstance(alpha, tuple):
        if name != "quantile" or n_targets > 1:
            raise ValueError(
                f"alpha={alpha!r} needs loss='quantile' and one target, but loss={name!r} and y has "
                f"{n_targets} column(s). Give one number."
            )
        return ResidualLoss(name, links.SORTED, alpha, len(alpha), has_vector_leaves=True)
    if name in ("poisson", "gamma", "tweedie"):
        power = {"poisson": 1.0, "gamma": 2.0}.get(name, tweedie_power)
        return DevianceLoss({1.0: "poisson", 2.0: "gamma"}.get(power, "tweedie"), links.EXP, power, **shape)
    if name == "absolute_error":
        return ResidualLoss("quantile", parameter=0.5, factor=2.0, **shape)
    if name == "squared_error":
        return ResidualLoss(name, factor=2.0, **shape)
    return ResidualLoss(name, parameter=alpha, **shape)
