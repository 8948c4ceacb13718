"""The estimator's `scoring`, computed from the raw scores that a fit has at hand."""

import inspect
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.boosting.metrics import ON_RAW_SCORES, quick_metric
from fastensemble.boosting.offsets import linked
from fastensemble.boosting.parts import Part
from fastensemble.classifier import likeliest
from fastensemble.data.sources import open_frame
from fastensemble.data.table import Table
from fastensemble.data.training import TrainingSet
from fastensemble.losses import Loss
from fastensemble.meta.user_data import indexable_table, part_of
from fastensemble.parameters import Accepted
from fastensemble_kernels.cpu.links import SORTED

SCORER_NAME = Accepted(
    "one of sklearn.metrics.get_scorer_names()",
    lambda value: isinstance(value, str) and value in sklearn.metrics.get_scorer_names(),
)


def scorer_of_rows(
    estimator: Any, data: TrainingSet, loss: Loss, part: Part, rows: NDArray[np.intp]
) -> Callable[[NDArray[np.float64]], float]:
    """From the raw scores of some of the rows of a part to the estimator's `scoring` of them."""
    name, examples = estimator.scoring, part.examples
    if isinstance(name, str) and not loss.has_vector_leaves:
        weights = None if examples.weights is None else examples.weights[rows]
        if metric := quick_metric(name, data.n_classes, examples.target[rows], weights):
            return metric if name in ON_RAW_SCORES else lambda raw: metric(linked(raw, 0.0, loss.link))
    return RowScorer(estimator, data, loss, part, rows)


class RowScorer:
    """Calls a scorer with an unfitted copy of the estimator, whose predictions come from raw scores."""

    def __init__(
        self, estimator: Any, data: TrainingSet, loss: Loss, part: Part, rows: NDArray[np.intp]
    ) -> None:
        self.scoring, examples = estimator.scoring, part.examples
        self.scorer = sklearn.metrics.get_scorer(self.scoring)
        if self.scoring == "neg_log_loss" and data.label_pairs:
            raise ValueError(
                "scoring='neg_log_loss' takes several labels for classes that exclude each other. Leave "
                "scoring at 'loss', which is the mean of the labels' log losses."
            )
        self.stand_in = type(estimator)(**estimator.get_params(deep=False))  # without an earlier fit's trees
        self.stand_in._outputs, self.stand_in._link = data.outputs, loss.link
        self.stand_in._levels = loss.parameter if loss.link == SORTED else ()
        if (classes := data.label_pairs or data.classes) is not None:
            self.stand_in.classes_ = classes
        if self.scoring == "neg_log_loss" and data.n_classes:  # which fails if these rows lack a rare class
            self.scorer = sklearn.metrics.make_scorer(
                sklearn.metrics.log_loss,
                response_method="predict_proba",
                greater_is_better=False,
                labels=classes,
            )
        target = examples.target[rows]
        self.y = target if classes is None else likeliest(classes, _as_probabilities(target, data))
        self.X = rows if isinstance(self.scoring, str) else _users_rows(part, rows)
        is_weighted = examples.weights is not None and bool(np.ptp(examples.weights))
        self.weights = {"sample_weight": np.asarray(examples.weights)[rows]} if is_weighted else {}
        try:
            inspect.signature(self.scorer).bind(self.stand_in, self.X, self.y, **self.weights)
        except TypeError:
            raise ValueError(
                f"scoring={self.scoring!r} must take (estimator, X, y{', sample_weight' * is_weighted}). "
                "To use a metric of (y_true, y_pred), wrap it in sklearn.metrics.make_scorer."
            ) from None

    def __call__(self, raw: NDArray[np.float64]) -> float:
        known = self.X  # through `self`, the stand-in would keep the rows in a reference cycle

        def predictions(X: Any, link: int, offset: Any) -> NDArray[np.float64]:
            if X is not known:
                raise ValueError(
                    "during a fit, the estimator can predict only the X that the scorer is given"
                )
            return linked(raw, 0.0, link)

        self.stand_in._predict_given = predictions
        try:
            score = self.scorer(self.stand_in, self.X, self.y, **self.weights)
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"scoring={self.scoring!r} failed on the validation rows: {error}") from error
        if not isinstance(score, Real) or math.isnan(score):
            raise ValueError(
                f"scoring={self.scoring!r} gave {score!r:.80} on the validation rows, in place of a number. "
                "Choose another, or validate on more rows."
            )
        return float(score)


def _as_probabilities(target: NDArray[Any], data: TrainingSet) -> NDArray[Any]:
    return target[:, None] == np.arange(data.n_classes) if data.n_classes else target


def _users_rows(part: Part, rows: NDArray[np.intp]) -> Any:
    """In the user's kind of container. If the table is not in memory, their positions in it."""
    if part.given.weights is not None:
        rows = np.flatnonzero(part.given.weights)[rows]
    X = part.X
    is_at_hand = type(part.given.table) is Table and (
        isinstance(X, np.ndarray | list | tuple) or sparse.issparse(X) or open_frame(X)
    )
    return part_of(indexable_table(X), rows) if is_at_hand else rows
