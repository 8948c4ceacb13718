"""From the user's rows and weights to the arrays that a back end boosts on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.limits import TreeLimits
from fastensemble.boosting.baselines import baseline_given
from fastensemble.boosting.custom import Derivatives, custom_scale
from fastensemble.boosting.offsets import residuals
from fastensemble.boosting.parts import Part
from fastensemble.boosting.plan import Member
from fastensemble.data.training import Examples
from fastensemble.data.weights import relative_weights, weighted_quantile
from fastensemble.losses import ByOutput, Loss, ScaledTarget
from fastensemble.randomness import key_for, sample_rows

Rows = slice | NDArray[np.intp]
HUBER_SAMPLE_ROWS = 8192
# A packed word has 13 bits for a row's gradient. These are the cases where that is too few, or saves nothing.
WIDE_UP_TO_ROWS = 2048  # if splits are searched exactly
WIDE_FROM_WEIGHT = 256  # times the median
WIDE_FROM_TARGET = 2048  # times the median distance from the median


@dataclass(frozen=True)
class BoostingRows:
    """The training rows and then those of the validation sets, as all the members of a fit share them.

    function : the user's own loss, or None.
    baseline : the model's. With an offset, it may differ from that of `scaled`.
    offset   : of all the rows. If `is_offset_apart`, the kernels' scores lack it, to stay precise.
    """

    parts: Sequence[Part]
    loss: Loss
    function: Callable[..., Any] | None
    scaled: ScaledTarget
    baseline: NDArray[np.float64]
    target: NDArray[Any]
    weights: NDArray[np.float32] | None
    offset: NDArray[np.float64] | None
    is_offset_apart: bool
    scores: NDArray[np.float32]
    is_extreme: bool

    @classmethod
    def of(cls, parts: Sequence[Part], loss: Loss, function: Any = None, n_threads: int = 1) -> Self:
        examples, offset = [part.examples for part in parts], parts[0].offset
        weights_by_part = [relative_weights(each.weights) for each in examples]
        weights = weights_by_part[0]
        is_offset_apart = loss.is_linear or function is not None
        if function is None:
            targets = [
                residuals(part.examples.target, part.offset if is_offset_apart else None) for part in parts
            ]
            scaled = loss.scale(targets[0], weights, n_threads)
            target = _joined([scaled.apply(each, n_threads) for each in targets])
            has_unbounded_gradients = not loss.takes_labels and loss.kernel != "quantile"
            is_extreme = has_unbounded_gradients and _has_outliers(target[: len(examples[0])])
        else:  # nothing is known of how far its gradients range
            scaled = custom_scale(loss, Derivatives(function, examples[0].target), weights, offset)
            target, is_extreme = np.zeros(sum(map(len, examples)), np.uint8), True
        rows = cls(
            parts=parts,
            loss=loss,
            function=function,
            scaled=scaled,
            baseline=scaled.baseline,
            target=target,
            weights=_joined_weights(weights_by_part, examples),
            offset=None if offset is None else _joined_offsets(parts),
            is_offset_apart=is_offset_apart,
            scores=scaled.start[:, None].astype(np.float32),
            is_extreme=bool(is_extreme or (weights is not None and weights.max() >= WIDE_FROM_WEIGHT)),
        )
        if offset is None or is_offset_apart:
            return rows
        baseline = baseline_given(loss, examples[0].target, weights, offset, scaled.baseline)
        is_extreme = rows.is_extreme or offset.max() - np.median(offset) >= np.log(WIDE_FROM_WEIGHT)
        scores = rows.scores_for(baseline[None], slice(None))
        return replace(rows, baseline=baseline, scores=scores, is_extreme=bool(is_extreme))

    @property
    def n_training(self) -> int:
        return len(self.parts[0].examples)

    def span(self, index: int) -> slice:
        """The rows of one part."""
        first = sum(len(part.examples) for part in self.parts[:index])
        return slice(first, first + len(self.parts[index].examples))

    def derivatives(self, index: int) -> Derivatives:
        assert self.function is not None
        return Derivatives(self.function, self.parts[index].examples.target)

    def identity(self) -> dict[str, Any]:
        """What a checkpoint depends on besides the training set. The user's loss is known by its results."""
        first = self.function and self.derivatives(0)(
            self.raw_of(np.zeros((1, self.n_training), "f"), self.span(0))
        )
        sets = [part.given for part in self.parts[1:]]
        return {"validation set": sets, "offset": self.offset, "result of loss": first}

    def scores_for(self, raw: NDArray[np.float64], rows: Rows) -> NDArray[np.float32]:
        """From the model's raw predictions, which lack the offset, to the kernels' scores."""
        return self.scaled.scores_for(
            raw if self.offset is None or self.is_offset_apart else raw + self.offset[rows]
        )

    def raw_of(self, scores: NDArray[np.float32], rows: Rows) -> NDArray[np.float64]:
        """From the kernels' scores to raw predictions (rows, outputs) that include the offset."""
        raw = self.scaled.baseline + self.scaled.score_unit * (scores.T - self.scaled.start)
        return raw + self.offset[rows] if self.offset is not None and self.is_offset_apart else raw

    def task_for(
        self, member: Member, limits: TreeLimits, is_held_out: NDArray[np.bool_], seed: int
    ) -> BoostingTask:
        is_validation = _joined([is_held_out, np.ones(len(self.target) - self.n_training, bool)])
        delta: ByOutput = 0.0
        if self.loss.kernel == "huber":
            rows = huber_rows(is_validation, seed)
            delta = huber_delta(
                self.target[rows], self.loss.parameter, None if self.weights is None else self.weights[rows]
            )
        return BoostingTask(
            loss=self.loss,
            target=self.target,
            weights=self.weights,
            is_validation=is_validation,
            scores=self.scores,
            limits=limits,
            learning_rate=float(member.learning_rate),
            l2=float(member.l2_regularization),
            subsample=float(member.subsample),
            wide=self.is_extreme or (self.n_training <= WIDE_UP_TO_ROWS and member.max_thresholds is None),
            reported_delta=delta,
            max_thresholds=member.max_thresholds or 0,
            smoothing=float(member.path_smoothing),
        )


def huber_rows(is_validation: NDArray[np.bool_], seed: int) -> NDArray[np.intp]:
    """The sample of training rows whose residuals set Huber's delta."""
    training = np.flatnonzero(~is_validation)
    return training[sample_rows(key_for(seed, "huber"), len(training), HUBER_SAMPLE_ROWS)]


def huber_delta(errors: NDArray[Any], alpha: float, weights: NDArray[Any] | None) -> Any:
    """The `alpha` quantile of each output's absolute errors; if that is 0, their mean, to go on learning."""
    if errors.ndim == 2:
        return tuple(huber_delta(each, alpha, weights) for each in errors.T)
    sizes = np.abs(errors)
    return weighted_quantile(sizes, alpha, weights) or float(sizes.mean()) or 1.0


def _joined_offsets(parts: Sequence[Part]) -> NDArray[np.float64]:
    offsets = [np.asarray(part.offset) for part in parts]
    width = max(offset.shape[1] for offset in offsets)
    return _joined([np.broadcast_to(offset, (len(offset), width)) for offset in offsets])


def _joined(runs: list[NDArray[Any]]) -> NDArray[Any]:
    """Without a copy, if only the first has rows."""
    return np.concatenate(runs) if any(map(len, runs[1:])) else runs[0]


def _has_outliers(target: NDArray[np.float32]) -> bool:
    if target.ndim == 2:
        return any(map(_has_outliers, target.T))
    sample = target[:: 1 + len(target) // 20_000]
    centre = np.median(sample)
    distances = np.abs(sample[sample != centre] - centre)
    reach = max(target.max() - centre, centre - target.min())
    return len(distances) == 0 or bool(reach > WIDE_FROM_TARGET * float(np.median(distances)))


def _joined_weights(
    weights: list[NDArray[Any] | None], parts: Sequence[Examples]
) -> NDArray[np.float32] | None:
    if all(each is None for each in weights):
        return None
    runs = [np.ones(len(part)) if each is None else each for each, part in zip(weights, parts, strict=True)]
    return np.concatenate(runs, dtype=np.float32)
