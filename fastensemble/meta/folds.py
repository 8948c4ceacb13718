"""Predictions for rows that a member has not been fitted on, and what they say about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, StratifiedGroupKFold, check_cv

from fastensemble.boosting.validation import hold_out
from fastensemble.data.training import TrainingSet
from fastensemble.meta.user_data import UserData, part_of
from fastensemble.parameters import NONE, Accepted, integer, is_integer, number, one_of

Rows = NDArray[np.intp]
SPLITTER = integer(2) | Accepted(
    "a splitter, or a list of (train, test) rows",
    lambda value: not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable)),
)
CV = SPLITTER | number(0, 1, "()") | one_of("prefit") | NONE
DEFAULT_FOLDS = 5


def splits_of(cv: Any, data: UserData, groups: Any, seed: int) -> list[tuple[Rows, Rows]]:
    """(train, test) rows, without those of weight zero."""
    present, classifies = data.present, data.classes is not None
    if groups is not None and len(groups) != len(data.given):
        raise ValueError(f"groups has {len(groups)} values, but X has {len(data.given)} rows.")
    if not (cv is None or isinstance(cv, Real) or hasattr(cv, "split")):
        rows = np.arange(len(data.given))
        listed = [tuple(rows[part][np.isin(rows[part], present)] for part in split) for split in cv]
    elif isinstance(cv, Real) and not is_integer(cv) and groups is None:
        examples = data.given.present()
        rows_to_split = TrainingSet(data.schema, examples, examples, data.classes, None, seed)  # type: ignore[arg-type]
        [held] = hold_out(rows_to_split, float(cv), 1)
        listed = [(present[~held], present[held])]
    else:
        target, groups = data.given.target[present], None if groups is None else np.asarray(groups)[present]
        if groups is not None and (cv is None or is_integer(cv)):
            cv = (StratifiedGroupKFold if classifies else GroupKFold)(cv or DEFAULT_FOLDS)
        elif isinstance(cv, Real) and not is_integer(cv):
            cv = GroupShuffleSplit(1, test_size=cv, random_state=seed)
        splitter = check_cv(cv, target, classifier=classifies)
        splits = splitter.split(part_of(data.X, present), data.y[present], groups)
        listed = [(present[train], present[test]) for train, test in splits]
    if not (usable := [(train, test) for train, test in listed if len(train) and len(test)]):
        raise ValueError("cv gives no split with rows of positive weight on both sides. Use another one.")
    for train, test in usable:
        if len(shared := np.intersect1d(train, test)):
            raise ValueError(f"cv puts row {shared[0]} on both sides of a split. Keep the two sides apart.")
    return usable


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
        for name, metric in (("r2", r2_score), ("rmse", root_mean_squared_error)):
            table[name] = np.array(
                [metric(target, each[:, 0], sample_weight=weights) for each in self.outputs]
            )
        return table
