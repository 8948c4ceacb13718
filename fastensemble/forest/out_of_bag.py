"""Predicting each training row with the trees that were grown without it."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray

from fastensemble.backends.draws import draws_of
from fastensemble.backends.forest_task import TreeOrder
from fastensemble.base import Fitted
from fastensemble.classifier import likeliest
from fastensemble.data.features import TrainingView
from fastensemble.data.training import Examples, TrainingSet
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.predictor import Predictor
from fastensemble.threads import map_in_threads
from fastensemble_kernels.cpu.links import IDENTITY

LeftOut = tuple[NDArray[np.intp], NDArray[np.float64]]  # a member's out-of-bag rows, and its outputs for them


def left_out_rows(order: TreeOrder, n_rows: int) -> NDArray[np.intp]:
    return np.flatnonzero(draws_of(order, n_rows) == 0)


def in_bag_bits(orders: Sequence[TreeOrder], n_rows: int, n_threads: int) -> NDArray[np.uint8]:
    """(trees, bytes): a bit for each row that a tree drew."""

    def bits_of(order: TreeOrder) -> NDArray[np.uint8]:
        return np.packbits(draws_of(order, n_rows) > 0, bitorder="little")

    return np.stack(map_in_threads(bits_of, orders, n_threads))


def out_of_bag_predictions(
    model: TreeEnsemble, view: TrainingView, orders: Sequence[TreeOrder], n_threads: int
) -> NDArray[np.float64]:
    """(rows of positive weight, outputs), with NaN for a row that every tree drew."""
    n_rows = view.table.n_rows
    in_bag, n_votes = in_bag_bits(orders, n_rows, n_threads), np.zeros(n_rows, np.int32)
    for bits in in_bag:
        n_votes += np.unpackbits(~bits, count=n_rows, bitorder="little")
    predictor = Predictor(view.features, model.trees, model.baseline, 1)
    sums = predictor.out_of_bag_sums(view.table, in_bag, n_threads)
    with np.errstate(invalid="ignore"):
        return sums / n_votes[:, None]


def out_of_bag_means(members: Iterable[LeftOut], n_rows: int) -> Iterator[NDArray[np.float64]]:
    """The out-of-bag predictions after each member, with NaN for a row that all so far have drawn."""
    sums, n_votes = None, np.zeros((n_rows, 1))
    for rows, outputs in members:
        if sums is None:
            sums = np.zeros((n_rows, outputs.shape[1]))
        sums[rows] += outputs
        n_votes[rows] += 1
        yield sums / np.where(n_votes > 0, n_votes, np.nan)


def digest_of(examples: Examples) -> str:
    """Tells whether later rows are the ones that the bags were drawn from, without keeping them."""
    return hashlib.sha256(examples.target.data).hexdigest()


def score_trees_out_of_bag(
    model: TreeEnsemble,
    data: TrainingSet,
    view: TrainingView,
    orders: Sequence[TreeOrder],
    oob_score: Any,
    n_threads: int,
) -> Fitted:
    return out_of_bag_attributes(
        out_of_bag_predictions(model, view, orders, n_threads),
        data.given,
        data.classes if data.outputs is None else data.label_pairs,
        lambda rows: model.predictor.predict(data.given.table.take(rows), IDENTITY, n_threads),
        oob_score,
    )


def out_of_bag_attributes(
    predictions: NDArray[np.float64],
    given: Examples,
    classes: NDArray[Any] | list[NDArray[Any]] | None,
    predict_rows: Callable[[NDArray[np.intp]], NDArray[np.float64]],
    oob_score: Any,
) -> Fitted:
    """`predictions` are of the rows of positive weight. The others are out of every bag."""
    if n_unscored := np.count_nonzero(np.isnan(predictions[:, 0])):
        warnings.warn(
            f"{n_unscored} rows were drawn by every member. Their out-of-bag predictions "
            "are NaN, and oob_score_ leaves them out. Raise n_estimators.",
            stacklevel=4,
        )
    by_row = predictions
    if len(given) > len(predictions):
        is_absent, by_row = given.weights == 0, np.empty((len(given), predictions.shape[1]))
        by_row[~is_absent], by_row[is_absent] = predictions, predict_rows(np.flatnonzero(is_absent))
    is_scored = ~np.isnan(by_row[:, 0])
    if given.user_weights is not None:  # as in `score`, a class weight of 0 does not excuse a row
        is_scored &= given.user_weights > 0
    scored = given.take(np.flatnonzero(is_scored))
    if classes is None:
        by_row = by_row.reshape(given.target.shape)
        fitted: Fitted = {"oob_prediction_": by_row}
        metric, truth, predicted = sklearn.metrics.r2_score, scored.target, by_row[is_scored]
    elif isinstance(classes, list):
        fitted = {"oob_decision_function_": np.stack([1 - by_row, by_row], axis=1)}
        metric, truth, predicted = sklearn.metrics.accuracy_score, scored.target, by_row[is_scored].round()
        if callable(oob_score):
            truth, predicted = likeliest(classes, truth), likeliest(classes, predicted)
    else:
        fitted = {"oob_decision_function_": by_row}
        metric, truth = sklearn.metrics.accuracy_score, classes[scored.target]
        predicted = classes[by_row[is_scored].argmax(axis=1)]
    if len(scored) == 0:
        return fitted | {"oob_score_": np.nan}
    if callable(oob_score):
        return fitted | {"oob_score_": oob_score(truth, predicted)}
    return fitted | {"oob_score_": metric(truth, predicted, sample_weight=scored.user_weights)}
