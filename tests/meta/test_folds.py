"""The default folds are scikit-learn's on a table in random order, and are shuffled on a sorted one."""

from functools import partial
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import fastensemble as fe
from fastensemble.inspection import best_n_estimators, error_curve
from fastensemble.meta.folds import splits_of
from fastensemble.meta.user_data import UserData
from tests.meta.cases import numbers, raw_frame

MEMBERS = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(min_samples_leaf=10, random_state=0))]
NEW = numbers(n_rows=2000, seed=1)


def sorted_by(key):
    X, y = numbers(n_rows=1000)
    order = (y if key == "target" else X[:, 0]).argsort()
    return X[order], y[order]


def are_shuffled(X, y, classifies=False):
    splits = splits_of(None, UserData.read(X, y, None, classifies), None, 0)
    plain = (StratifiedKFold if classifies else KFold)(5).split(y, y)
    return not all(np.array_equal(ours[1], theirs[1]) for ours, theirs in zip(splits, plain, strict=True))


@pytest.mark.parametrize("key", ["target", "column"])
@pytest.mark.parametrize(
    "model", [fe.StackingRegressor(MEMBERS), fe.VotingRegressor(MEMBERS, weights="auto")]
)
def test_a_sorted_table_gives_as_good_a_model_as_a_shuffled_one_and_always_the_same(model, key):
    expected = clone(model).fit(*numbers(n_rows=1000)).score(*NEW)
    scores = [clone(model).fit(*sorted_by(key)).score(*NEW) for _ in range(2)]
    assert scores[0] == scores[1] == pytest.approx(expected, abs=0.005)
    assert clone(model).set_params(cv=5).fit(*sorted_by(key)).score(*NEW) < expected - 0.01


def test_an_explicit_number_of_folds_is_scikit_learns_also_on_a_sorted_table():
    ours, theirs = (
        each.StackingRegressor(MEMBERS, cv=5).fit(*sorted_by("target")) for each in (fe, ensemble)
    )
    assert_allclose(ours.predict(NEW[0]), theirs.predict(NEW[0]))


@pytest.mark.parametrize("n_classes", [0, 3])
def test_tables_in_random_order_keep_scikit_learns_folds(n_classes):
    tables = [make(n_classes, seed=seed) for make in (numbers, raw_frame) for seed in range(15)]
    assert not any(are_shuffled(X, y, n_classes > 0) for X, y in tables)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("column", ["size", "colour", "shop", "day"])
def test_an_order_by_any_kind_of_column_is_noticed(column, n_classes):
    X, y = raw_frame(n_classes)
    order = X.reset_index(drop=True).sort_values(column).index
    assert are_shuffled(X.iloc[order], y[order], n_classes > 0)


@pytest.mark.parametrize("container", [sparse.csr_array, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize("n_rows", [40, 20_000])
def test_an_order_is_noticed_in_any_container_and_at_any_size(container, n_rows):
    X, y = numbers(n_rows=n_rows)
    X[:, 3].sort()
    assert are_shuffled(container(X), y)


def test_documents_are_judged_by_their_target():
    y = np.arange(100.0)
    documents = [f"band{row // 10}" for row in range(100)]
    model = fe.StackingRegressor([("words", make_pipeline(CountVectorizer(), Ridge()))]).fit(documents, y)
    assert model.member_scores_["r2"][0] > 0.9


def test_the_best_number_of_rounds_is_found_on_shuffled_folds_of_a_sorted_table():
    booster = fe.GradientBoostingRegressor(n_estimators=40, learning_rate=0.3, random_state=0, n_jobs=1)
    expected = error_curve(booster, *sorted_by("target"), cv=KFold(5, shuffle=True, random_state=0))
    assert_array_equal(error_curve(booster, *sorted_by("target"), cv="auto").errors, expected.errors)
    assert best_n_estimators(booster, *sorted_by("target")) == expected.best_n_estimators


def test_predefined_folds_count_the_rows_without_weight_too():
    (X, y), fold, is_kept = numbers(), np.arange(240) // 7 % 3, np.arange(240) % 5 > 0
    found = fe.StackingRegressor(MEMBERS, cv=PredefinedSplit(fold)).fit(X, y, is_kept * 1.0)
    expected = fe.StackingRegressor(MEMBERS, cv=PredefinedSplit(fold[is_kept])).fit(X[is_kept], y[is_kept])
    assert_allclose(found.predict(X), expected.predict(X))


@pytest.mark.parametrize("groups", ["site", np.arange(240)[:, None] % 6], ids=["name", "table"])
def test_groups_that_are_not_one_value_for_each_row_are_refused_by_name(groups):
    with pytest.raises(ValueError, match="groups must be a list"):
        fe.StackingRegressor([("tree", fe.DecisionTreeRegressor())]).fit(*numbers(), groups=groups)


IDS = np.arange(240) // 10
NAMES, DAYS = [f"site {each}" for each in IDS], IDS.astype("M8[D]").astype("M8[ms]")
KEYS = [[UUID(int=each) for each in IDS.tolist()], pd.Series([(each, "a") for each in IDS.tolist()])]


def with_gap(values, gap=None):
    return [*values[:7], gap, *values[8:]]


GROUPS_WITH_A_GAP = [
    np.array(with_gap(IDS, np.nan)),
    np.array(with_gap(DAYS, np.datetime64("NaT", "ms"))),
    np.ma.masked_array(IDS, np.arange(240) == 7),
    *(with_gap(NAMES, gap) for gap in (None, np.nan, pd.NA, pd.NaT)),
    *(pd.Series(with_gap(NAMES), dtype=dtype) for dtype in ("string", "category")),
    pd.Series(with_gap(IDS), dtype="Int64"),
    pd.Series(with_gap(DAYS, pd.NaT)).dt.tz_localize("UTC"),
    pl.Series(with_gap(IDS.tolist())),
    pl.Series(with_gap(NAMES), dtype=pl.Categorical),
    pa.array(with_gap(NAMES)),
    pa.array(with_gap(NAMES)).dictionary_encode(),
    pa.chunked_array([pa.array(with_gap(NAMES)).dictionary_encode()]),
    pd.Series(pd.arrays.ArrowExtensionArray(pa.array(with_gap(NAMES)).dictionary_encode())),
    *(pd.Series(with_gap(list(keys))) for keys in KEYS),
    pd.Series(with_gap(list(KEYS[1]), (0, None))),
]


@pytest.mark.parametrize("groups", GROUPS_WITH_A_GAP)
def test_a_missing_group_is_refused_by_name(groups):
    stack = fe.StackingRegressor(MEMBERS)
    for fit in (
        stack.fit,
        fe.StackingRegressor(MEMBERS, cv=0.2).fit,
        fe.VotingRegressor([("stack", stack)]).fit,
        partial(error_curve, fe.BaggingRegressor(), cv=3),
    ):
        with pytest.raises(ValueError, match="groups is missing in 1 of 240 rows; the first is row 7"):
            fit(*numbers(), groups=groups)


@pytest.mark.parametrize("groups", GROUPS_WITH_A_GAP)
def test_a_row_of_weight_zero_needs_no_group(groups):
    data = UserData.read(*numbers(), np.arange(240) != 7, False)
    for train, test in splits_of(None, data, groups, 0):
        assert len(train) + len(test) == 239
        assert set(IDS[train]).isdisjoint(IDS[test])


@pytest.mark.parametrize("groups", KEYS, ids=["UUIDs", "tuples"])
def test_groups_may_be_any_objects_that_have_an_order(groups):
    found, expected = (fe.StackingRegressor(MEMBERS).fit(*numbers(), groups=each) for each in (groups, IDS))
    assert_array_equal(found.predict(NEW[0]), expected.predict(NEW[0]))
