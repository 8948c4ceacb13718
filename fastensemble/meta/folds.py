"""Predictions for rows that a member has not been fitted on, and what they say about it."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray

from fastensemble.meta.user_data import UserData, part_of
from fastensemble.parameters import NONE, Accepted, count_of_rows, integer, is_integer, number, one_of
from fastensemble.randomness import key_for, uniforms

Rows = NDArray[np.intp]
Split = tuple[Rows, Rows]
SPLITTER = integer(2) | Accepted(
    "a splitter, or a list of (train, test) rows",
    lambda value: (
        all(isinstance(split, Sized) and len(split) == 2 for split in value)
        if isinstance(value, list | tuple)
        else not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable))
    ),
)
CV = SPLITTER | number(0, 1, "()") | one_of("prefit") | NONE
DEFAULT_FOLDS = 5


def splits_of(cv: Any, data: UserData, groups: Any, seed: int) -> list[Split]:
    """(train, test) rows, without those of weight zero."""
    if groups is not None and len(groups := np.asarray(groups)) != len(data.given):
        raise ValueError(f"groups has {len(groups)} values, but X has {len(data.given)} rows.")
    present = data.present
    if isinstance(cv, Iterable) and not hasattr(cv, "split"):
        splits = [_listed_split(train, test, data, groups) for train, test in cv]
    else:
        drawn = _drawn_splits(cv, data, None if groups is None else groups[present], seed)
        splits = [(present[train], present[test]) for train, test in drawn]
    if not (usable := [(train, test) for train, test in splits if len(train) and len(test)]):
        raise ValueError("cv gives no split with rows of positive weight on both sides. Use another one.")
    return usable


def _listed_split(train: Any, test: Any, data: UserData, groups: Any) -> Split:
    rows = np.arange(len(data.given))
    train, test = (rows[side][np.isin(rows[side], data.present)] for side in (train, test))
    noun, units = ("row", rows) if groups is None else ("group", groups)
    if len(shared := np.intersect1d(units[train], units[test])):
        raise ValueError(f"cv puts {noun} {shared[0]} on both sides of a split. Keep the two sides apart.")
    return train, test


def _drawn_splits(cv: Any, data: UserData, groups: Any, seed: int) -> Iterable[tuple[Any, Any]]:
    """Among the rows of positive weight."""
    examples, classifies = data.given.present(), data.classes is not None
    if isinstance(cv, Real) and not is_integer(cv):
        if groups is None:
            return [_hold_out(float(cv), examples.target * classifies, seed)]
        cv = sklearn.model_selection.GroupShuffleSplit(1, test_size=cv, random_state=seed)
    elif groups is not None and (cv is None or is_integer(cv)):
        cv = (
            sklearn.model_selection.StratifiedGroupKFold if classifies else sklearn.model_selection.GroupKFold
        )(cv or DEFAULT_FOLDS)
    splitter = sklearn.model_selection.check_cv(cv, examples.target, classifier=classifies)
    return splitter.split(part_of(data.X, data.present), data.y[data.present], groups)


def _hold_out(share: float, strata: NDArray[Any], seed: int) -> Split:
    """Evenly spaced rows of a shuffle within strata. A class of one row is no obstacle."""
    order = np.lexsort((uniforms(key_for(seed, "hold-out"), len(strata)), strata))
    count = count_of_rows(share, len(order))
    places = ((np.arange(count) + 0.5) * len(order) / count).astype(np.intp)
    return np.sort(np.delete(order, places)), np.sort(order[places])


def gathered(parts: Iterable[tuple[Rows, NDArray[np.float64]]], n_rows: int) -> NDArray[np.float64]:
    """By row: the mean of its outputs, or NaN if no split tests it."""
    rows, outputs = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(outputs).all():
        raise ValueError(
            "A member predicted NaN or infinity for rows that it was not fitted on. Check it alone."
        )
    sums, counts = np.zeros((n_rows, outputs.shape[1])), np.bincount(rows, minlength=n_rows)
    np.add.at(sums, rows, outputs)
    return sums / np.where(counts > 0, counts, np.nan)[:, None]


@dataclass(frozen=True)
class HeldOut:
    """By member: its outputs for `rows`, and where they come from."""

    rows: Rows
    outputs: list[NDArray[np.float64]]
    sources: list[str]

    def scores(self, names: list[str], data: UserData) -> dict[str, Any]:
        """A table with a row for each member, as a dict of columns."""
        examples = data.given.take(self.rows)
        target, weights = examples.target, examples.weights
        table: dict[str, Any] = {"member": names, "source": self.sources}
        if data.classes is not None:
            hits = [np.average(each.argmax(axis=1) == target, weights=weights) for each in self.outputs]
            return table | {"accuracy": np.array(hits)}
        for name, metric in (
            ("r2", sklearn.metrics.r2_score),
            ("rmse", sklearn.metrics.root_mean_squared_error),
        ):
            table[name] = np.array(
                [metric(target, each[:, 0], sample_weight=weights) for each in self.outputs]
            )
        return table
