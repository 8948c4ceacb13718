"""Splitting the rows, so that members can be tried on rows that they have not been fitted on."""

from collections.abc import Iterable, Sized
from numbers import Real
from typing import Any

import numpy as np
import scipy
import sklearn
from narwhals.dependencies import is_pyarrow_chunked_array
from numpy.typing import NDArray

from fastensemble.data.numpy_columns import is_missing
from fastensemble.data.schema import read_training_table
from fastensemble.data.sources import as_array
from fastensemble.data.targets import refuse_rows
from fastensemble.meta.user_data import UserData, part_of, rows_of_parameters
from fastensemble.parameters import NONE, Accepted, count_of_rows, integer, is_integer, number, one_of
from fastensemble.randomness import key_for, sample_rows, uniforms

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
COMPARED_ROWS, COMPARED_COLUMNS = 4000, 200
FALSE_ALARMS = 0.001  # the share of tables in random order whose folds seem to differ


def splits_of(
    cv: Any, data: UserData, groups: Any, seed: int, metadata: dict[str, Any] | None = None
) -> list[Split]:
    """(train, test) rows, without those of weight zero. None stands for the default folds.

    `metadata` is what a splitter has asked for besides the groups.
    """
    groups, present = None if groups is None else read_groups(groups, data), data.present
    if isinstance(cv, sklearn.model_selection.PredefinedSplit):
        cv = cv.split()  # it counts all the rows, as a list does
    if isinstance(cv, Iterable) and not hasattr(cv, "split"):
        splits = [_listed_split(train, test, data, groups) for train, test in cv]
    else:
        metadata = rows_of_parameters(metadata or {}, present, len(data.given))
        drawn = _drawn_splits(cv, data, None if groups is None else groups[present], seed, metadata)
        splits = [(present[train], present[test]) for train, test in drawn]
    if not (usable := [(train, test) for train, test in splits if len(train) and len(test)]):
        raise ValueError("cv gives no split with rows of positive weight on both sides. Use another one.")
    return usable


def read_groups(given: Any, data: UserData) -> NDArray[Any]:
    """Any objects that have an order. Only a row of weight zero may lack one."""
    if is_pyarrow_chunked_array(given):  # NumPy would get some level in place of a dictionary's null
        given = given.combine_chunks()
    if (groups := np.asarray(given)).ndim != 1:
        raise ValueError(f"groups must be a list with a value for each row, but has shape {groups.shape}.")
    if len(groups) != len(data.given):
        raise ValueError(f"groups has {len(groups)} values, but X has {len(data.given)} rows.")
    values = as_array(given, "groups")  # in `groups`, a NaN among texts is the text "nan"
    has_gap = np.zeros(len(groups), bool)
    has_gap[data.present] = list(map(_has_gap, values[data.present].tolist()))
    refuse_rows(has_gap, np.broadcast_to(np.nan, len(groups)), "groups is missing")
    return groups


def _has_gap(group: Any) -> bool:
    return any(map(_has_gap, group)) if isinstance(group, tuple) else is_missing(group)


def _listed_split(train: Any, test: Any, data: UserData, groups: Any) -> Split:
    rows = np.arange(len(data.given))
    train, test = (rows[side][np.isin(rows[side], data.present)] for side in (train, test))
    noun, units = ("row", rows) if groups is None else ("group", groups)
    if len(shared := np.intersect1d(units[train], units[test])):
        raise ValueError(f"cv puts {noun} {shared[0]} on both sides of a split. Keep the two sides apart.")
    return train, test


def _drawn_splits(
    cv: Any, data: UserData, groups: Any, seed: int, metadata: dict[str, Any]
) -> Iterable[Split]:
    """Among the rows of positive weight."""
    splitters, classifies = sklearn.model_selection, data.classes is not None
    if isinstance(cv, Real) and not is_integer(cv):
        if groups is None:
            return [_hold_out(float(cv), data.given.present().target * classifies, seed)]
        cv = splitters.GroupShuffleSplit(1, test_size=cv, random_state=seed)
    elif groups is not None and (cv is None or is_integer(cv)):
        cv = (splitters.StratifiedGroupKFold if classifies else splitters.GroupKFold)(cv or DEFAULT_FOLDS)
    elif cv is None:
        return _default_folds(data, seed)
    splitter = splitters.check_cv(cv, data.given.present().target, classifier=classifies)
    return splitter.split(part_of(data.X, data.present), data.y[data.present], groups, **metadata)


def _default_folds(data: UserData, seed: int) -> list[Split]:
    """scikit-learn's folds of consecutive rows. If those differ, as in a sorted table, shuffled ones."""
    splitters, y = sklearn.model_selection, data.y[data.present]
    kind = splitters.KFold if data.classes is None else splitters.StratifiedKFold
    splits, fold = list(kind(DEFAULT_FOLDS).split(y, y)), np.empty(len(y), np.intp)
    for index, (_, test) in enumerate(splits):
        fold[test] = index
    sample = sample_rows(key_for(0, "folds"), len(y), COMPARED_ROWS)
    if _differ_by_fold(_numbers_of_rows(data, data.present[sample]), fold[sample]):
        return list(kind(DEFAULT_FOLDS, shuffle=True, random_state=seed).split(y, y))
    return splits


def _numbers_of_rows(data: UserData, rows: Rows) -> NDArray[np.float64]:
    """The target and the first columns, with codes for categories."""
    target = data.given.target[rows]
    try:
        table = read_training_table(part_of(data.X, rows))[1]
    except (TypeError, ValueError):  # only the members can read it, as with documents or a column of lists
        return np.column_stack([target])
    return np.column_stack([target, *map(table.numbers, range(min(table.n_columns, COMPARED_COLUMNS)))])


def _differ_by_fold(columns: NDArray[np.float64], fold: Rows) -> bool:
    """By Kruskal and Wallis's test, with missing values ranked last."""
    columns = np.where(np.isnan(columns), np.inf, columns)
    columns = columns[:, (columns != columns[0]).any(axis=0)]
    if columns.size == 0:
        return False
    p_values = scipy.stats.kruskal(*(columns[fold == index] for index in range(DEFAULT_FOLDS))).pvalue
    return bool(p_values.min() * len(p_values) < FALSE_ALARMS)


def _hold_out(share: float, strata: NDArray[Any], seed: int) -> Split:
    """Evenly spaced rows of a shuffle within strata. A class of one row is no obstacle."""
    order = np.lexsort((uniforms(key_for(seed, "hold-out"), len(strata)), strata))
    count = count_of_rows(share, len(order))
    places = ((np.arange(count) + 0.5) * len(order) / count).astype(np.intp)
    return np.sort(np.delete(order, places)), np.sort(order[places])
