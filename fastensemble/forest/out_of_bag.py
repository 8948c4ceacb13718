"""Predicting each training row with the trees that were grown without it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.cpu.forest import draws_of
from fastensemble.backends.interface import TreeOrder
from fastensemble.data.features import TrainingView
from fastensemble.data.training import TrainingSet
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.predictor import Predictor
from fastensemble.threads import map_in_threads
from fastensemble_kernels.cpu.links import IDENTITY


def in_bag_bits(orders: Sequence[TreeOrder], n_rows: int, n_threads: int) -> NDArray[np.uint8]:
    """(trees, bytes): a bit for each row that a tree drew."""
    return np.stack(
        map_in_threads(
            lambda order: np.packbits(draws_of(order, n_rows) > 0, bitorder="little"), orders, n_threads
        )
    )


def out_of_bag_predictions(
    model: TreeEnsemble, view: TrainingView, orders: Sequence[TreeOrder], n_threads: int
) -> NDArray[np.float64]:
    """(rows of positive weight, outputs), with NaN for a row that every tree drew."""
    n_rows = view.table.n_rows
    in_bag, n_votes = in_bag_bits(orders, n_rows, n_threads), np.zeros(n_rows, np.int32)
    for bits in in_bag:
        n_votes += np.unpackbits(~bits, count=n_rows, bitorder="little")
    sums = Predictor(view.features, model.trees, model.baseline, 1).out_of_bag_sums(
        view.table, in_bag, n_threads
    )
    with np.errstate(invalid="ignore"):
        return sums / n_votes[:, None]


def for_given_rows(
    predictions: NDArray[np.float64], model: TreeEnsemble, data: TrainingSet, n_threads: int
) -> NDArray[np.float64]:
    """Put back the rows of weight zero, which are out of every tree's bag."""
    if data.given.weights is None or len(data.given) == len(predictions):
        return predictions
    is_absent, out = data.given.weights == 0, np.empty((len(data.given), predictions.shape[1]))
    out[~is_absent] = predictions
    out[is_absent] = model.predictor.predict(
        data.given.table.take(np.flatnonzero(is_absent)), IDENTITY, n_threads
    )
    return out
