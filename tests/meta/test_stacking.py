import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, ShuffleSplit, TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC, SVR

import fastensemble as fe
from tests.meta.cases import SpyClassifier, SpyRegressor, numbers, raw_frame

CLASSIFIERS = [("linear", LogisticRegression()), ("svm", SVC()), ("none", "drop"), ("bayes", GaussianNB())]
REGRESSORS = [("ridge", Ridge()), ("svm", SVR())]
NEW = numbers(seed=1)[0]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"passthrough": True, "cv": 3}, {"stack_method": "predict", "final_estimator": GaussianNB()}],
)
def test_classes_are_scikit_learns(options, n_classes):
    X, y = numbers(n_classes)
    ours, theirs = (
        module.StackingClassifier(CLASSIFIERS, **options).fit(
            X, np.array(list("xyz"))[y], sample_weight=np.arange(240) % 3 + 1
        )
        for module in (fe, ensemble)
    )
    assert_array_equal(ours.predict(NEW), theirs.predict(NEW))
    assert_allclose(ours.predict_proba(NEW), theirs.predict_proba(NEW), atol=1e-9)
    assert_allclose(ours.transform(NEW), theirs.transform(NEW))
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"passthrough": True, "final_estimator": SVR()}, {"cv": "prefit"}])
def test_numbers_are_scikit_learns(options, container):
    (X, y), members = (
        numbers(),
        [(name, clone(each).fit(container(NEW), numbers(seed=1)[1])) for name, each in REGRESSORS],
    )
    ours, theirs = (
        module.StackingRegressor(members, **options).fit(container(X), y) for module in (fe, ensemble)
    )
    assert_allclose(ours.predict(container(NEW)), theirs.predict(container(NEW)))


def test_a_stack_as_the_final_estimator_adds_a_layer():
    ours, theirs = (
        module.StackingRegressor(REGRESSORS, module.StackingRegressor(REGRESSORS, cv=2), cv=3).fit(*numbers())
        for module in (fe, ensemble)
    )
    assert_allclose(ours.predict(NEW), theirs.predict(NEW))


def test_the_table_holds_each_members_out_of_fold_score():
    X, y = numbers(3)
    table = pd.DataFrame(fe.StackingClassifier(CLASSIFIERS).fit(X, y).member_scores_).set_index("member")
    assert table.index.tolist() == ["linear", "svm", "bayes"]
    assert table["accuracy"]["bayes"] == pytest.approx(np.mean(cross_val_predict(GaussianNB(), X, y) == y))


def test_a_time_series_is_predicted_from_its_past_only():
    (X, y), splitter = numbers(), TimeSeriesSplit(3)
    final = fe.StackingRegressor(REGRESSORS[:1], SpyRegressor(), cv=splitter).fit(X, y).final_estimator_
    expected = [Ridge().fit(X[past], y[past]).predict(X[future]) for past, future in splitter.split(X)]
    assert_allclose(final.X_[:, 0], np.concatenate(expected))
    assert_array_equal(final.y_, y[60:])


@pytest.mark.parametrize("member", [LogisticRegression(), RidgeClassifier()])
def test_early_folds_of_a_time_series_may_lack_classes(member):
    X, y = numbers(3)
    y[:60], y[60:120] = 1, y[60:120] % 2
    model = fe.StackingClassifier([("a", member)], SpyClassifier(), cv=TimeSeriesSplit(3)).fit(X, y)
    first, second, _ = np.split(model.final_estimator_.X_, 3)
    assert (first == [0, 1, 0]).all()
    assert (second[:, 2] < second[:, :2].min(axis=1)).all()


@pytest.mark.parametrize("cv", [None, 3, 0.3, GroupKFold(4)])
def test_a_group_stays_on_one_side_of_every_split_in_every_layer(cv):
    groups = np.arange(240) % 40
    X, y = groups[:, None] * 1.0, np.random.default_rng(0).normal(size=40)[groups]
    members = [("memory", KNeighborsRegressor(1))]
    model = fe.StackingRegressor(members, fe.StackingRegressor(members, cv=2), cv=cv, passthrough=True)
    model.fit(X, y, groups=groups)
    assert model.member_scores_["r2"][0] < 0.5
    assert model.final_estimator_.member_scores_["r2"][0] < 0.5
    assert fe.StackingRegressor(members).fit(X, y).member_scores_["r2"][0] == 1


def test_a_single_hold_out_trains_the_final_estimator_on_that_share():
    X, y = numbers()
    model = fe.StackingRegressor(REGRESSORS[:1], SpyRegressor(), cv=0.25, random_state=0).fit(X, y)
    is_held_out = np.isin(y, model.final_estimator_.y_)
    assert is_held_out.sum() == 60
    expected = Ridge().fit(X[~is_held_out], y[~is_held_out]).predict(X[is_held_out])
    assert_allclose(model.final_estimator_.X_[:, 0], expected)
    assert_allclose(model.transform(X)[:, 0], Ridge().fit(X, y).predict(X))


def test_a_row_that_several_splits_test_gets_their_mean():
    (X, y), splitter = numbers(), ShuffleSplit(3, test_size=0.5, random_state=0)
    predictions = np.full((3, 240), np.nan)
    for by_row, (train, test) in zip(predictions, splitter.split(X), strict=True):
        by_row[test] = Ridge().fit(X[train], y[train]).predict(X[test])
    final = fe.StackingRegressor(REGRESSORS[:1], SpyRegressor(), cv=splitter).fit(X, y).final_estimator_
    assert_allclose(final.X_[:, 0], np.nanmean(predictions[:, ~np.isnan(predictions).all(axis=0)], axis=0))


def test_a_forest_supplies_out_of_bag_predictions_from_one_fit(monkeypatch):
    (X, y), fits, fit = numbers(3), [], fe.RandomForestClassifier.fit
    monkeypatch.setattr(fe.RandomForestClassifier, "fit", lambda *given: fits.append(1) or fit(*given))
    members = [("forest", fe.RandomForestClassifier(30, random_state=0)), ("bayes", GaussianNB())]
    model = fe.StackingClassifier(members, SpyClassifier(), out_of_bag=True).fit(X, y)
    assert len(fits) == 1
    assert_array_equal(model.final_estimator_.X_[:, :3], model.estimators_[0].oob_decision_function_)
    assert model.member_scores_["source"] == ["out-of-bag", "out-of-fold"]
    assert model.member_scores_["accuracy"][0] == pytest.approx(model.estimators_[0].oob_score_)


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"out_of_bag": True}, "no effect"),
        ({"out_of_bag": True, "cv": TimeSeriesSplit()}, "time order"),
        ({"cv": [(np.arange(100), np.arange(99, 240))]}, "row 99 on both sides"),
        ({"final_estimator": GaussianNB()}, "final_estimator.*regressor"),
    ],
)
def test_impossible_settings_are_refused(parameters, words):
    with pytest.raises(ValueError, match=words):
        fe.StackingRegressor(REGRESSORS, **parameters).fit(*numbers())


@pytest.mark.parametrize(
    "library", [pd.DataFrame, pl.from_pandas, lambda frame: pa.table(frame.reset_index(drop=True))]
)
def test_passthrough_keeps_a_raw_frame_raw(library):
    (frame, y), members = raw_frame(), [("tree", fe.DecisionTreeRegressor(max_depth=3))]
    frame["day"] = frame["day"].dt.as_unit("ms")
    inner = fe.StackingRegressor(members, fe.BaggingRegressor(), passthrough=True, cv=2)
    model = fe.StackingRegressor(members, inner, passthrough=True, cv=2, random_state=0).fit(
        library(frame), y
    )
    table = model.transform(library(frame))
    assert type(table) is type(library(frame))
    assert_array_equal(np.asarray(table["stackingregressor_tree"]), model.estimators_[0].predict(frame))
    names = ["stackingregressor_tree_", "stackingregressor_tree", *frame.columns]
    assert model.final_estimator_.final_estimator_.feature_names_in_.tolist() == names
    assert model.score(library(frame), y) > 0.7


def test_passing_text_through_to_the_default_final_estimator_says_what_to_do():
    with pytest.raises(ValueError, match="Set final_estimator"):
        fe.StackingRegressor([("tree", fe.DecisionTreeRegressor())], passthrough=True).fit(*raw_frame())


def test_listed_splits_must_respect_the_groups():
    model = fe.StackingRegressor(REGRESSORS, cv=[(np.arange(100), np.arange(100, 240))])
    with pytest.raises(ValueError, match="group 3 on both sides"):
        model.fit(*numbers(), groups=np.arange(240) // 30)


def test_scores_for_pairs_of_classes_are_not_taken_for_scores_of_classes():
    with pytest.raises(ValueError, match="'ovr'"):
        fe.StackingClassifier([("svm", SVC(decision_function_shape="ovo"))]).fit(*numbers(3))


def test_a_hold_out_takes_the_same_share_of_each_class_even_with_a_class_of_one_row():
    X, y = numbers(2)
    y[:100], y[100:], y[-1] = 0, 1, 2
    model = fe.StackingClassifier([("a", GaussianNB())], SpyClassifier(), cv=0.2, random_state=0).fit(X, y)
    assert np.bincount(model.final_estimator_.y_).tolist() == [20, 28]


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_rows_that_all_of_scikit_learns_bags_drew_do_not_count_as_predicted_zero():
    (X, y), members = numbers(), [("bags", ensemble.BaggingRegressor(n_estimators=5, random_state=0))]
    model = fe.StackingRegressor(members, SpyRegressor(), out_of_bag=True).fit(X, y + 1000)
    predicted = model.estimators_[0].oob_prediction_
    assert (predicted == 0).any()
    assert_array_equal(model.final_estimator_.X_[:, 0], predicted[predicted != 0])


def test_folds_that_no_member_would_use_are_refused():
    with pytest.raises(ValueError, match="cv has no effect"):
        fe.StackingRegressor([("forest", fe.RandomForestRegressor())], out_of_bag=True, cv=3).fit(*numbers())


def test_a_frozen_forest_predicts_as_it_is_beside_out_of_bag_members():
    frozen = FrozenEstimator(fe.RandomForestRegressor(5).fit(*numbers(seed=1)))
    members, (X, y) = [("old", frozen), ("new", fe.RandomForestRegressor(50))], numbers()
    scores = fe.StackingRegressor(members, out_of_bag=True).fit(X, y).member_scores_
    assert scores["source"] == ["out-of-fold", "out-of-bag"]
    assert scores["r2"][0] == pytest.approx(frozen.score(X, y))
