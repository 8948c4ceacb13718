import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import fastensemble as fe
from tests.meta.cases import SpyClassifier, numbers, output, raw_frame

KINDS = pytest.mark.parametrize(
    "model",
    [
        fe.BaggingClassifier(),
        fe.BaggingRegressor(),
        fe.BaggingClassifier(LogisticRegression()),
        fe.BaggingRegressor(KNeighborsRegressor()),
    ],
)


def member_outputs(model, X):
    members = zip(model.estimators_, model.estimators_features_, strict=True)
    return np.array([output(member, X[:, columns]) for member, columns in members])


@KINDS
def test_the_prediction_is_the_mean_of_the_members_on_their_columns(model):
    X, y = numbers(3 * is_classifier(model))
    model = clone(model).set_params(max_features=2, random_state=0).fit(X, y)
    assert len({tuple(columns) for columns in model.estimators_features_}) > 2
    assert_allclose(output(model, X), member_outputs(model, X).mean(axis=0))
    staged = model.staged_predict_proba if is_classifier(model) else model.staged_predict
    assert_allclose(list(staged(X))[2], member_outputs(model, X)[:3].mean(axis=0))


@KINDS
@pytest.mark.parametrize("sampling", [{}, {"bootstrap": False, "max_samples": 0.5, "max_features": 3}])
def test_out_of_bag_predictions_come_from_the_members_that_did_not_draw_the_row(model, sampling):
    (X, y), weights = numbers(2 * is_classifier(model)), np.arange(240) % 7 > 0
    model = clone(model).set_params(n_estimators=25, oob_score=True, random_state=0, **sampling)
    model.fit(X, y, weights * 1.0)
    is_out = np.array([~np.isin(np.arange(240), rows) for rows in model.estimators_samples_])
    assert is_out[:, ~weights].all()
    expected = np.einsum("mr,mr...->r...", is_out / is_out.sum(axis=0), member_outputs(model, X))
    if is_classifier(model):
        assert_allclose(model.oob_decision_function_, expected)
        assert model.oob_score_ == pytest.approx(np.mean((expected.argmax(axis=1) == y)[weights]))
    else:
        assert_allclose(model.oob_prediction_, expected)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(("size", "n_rows", "n_columns"), [(7, 7, 7), (0.29, 29, 5), (1.0, 100, 20)])
def test_rows_and_columns_are_counts_or_fractions_with_or_without_replacement(
    size, n_rows, n_columns, replace
):
    X, y = numbers(0, 100, 20)
    sampling = {
        "max_samples": size,
        "max_features": size,
        "bootstrap": replace,
        "bootstrap_features": replace,
    }
    model = fe.BaggingRegressor(n_estimators=20, random_state=0, **sampling).fit(X, y)
    assert {len(rows) for rows in model.estimators_samples_} == {n_rows}
    distinct_rows = [len(set(rows)) for rows in model.estimators_samples_]
    assert [member.get_n_leaves() for member in model.estimators_] == distinct_rows
    distinct_columns = [len(columns) for columns in model.estimators_features_]
    assert (max(distinct_rows) <= n_rows, max(distinct_columns) <= n_columns) == (True, True)
    assert (min(distinct_rows) < n_rows, min(distinct_columns) < n_columns) == (replace, replace)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_members_get_the_users_own_labels_and_frame(library):
    frame, y = raw_frame(2)
    labels = np.array(["no", "yes"])[y]
    model = fe.BaggingClassifier(SpyClassifier(), 2, max_features=3, random_state=0).fit(
        library(frame), labels
    )
    rows, counts = np.unique(model.estimators_samples_[0], return_counts=True)
    assert model.estimators_[0].X_.equals(library(frame.iloc[rows, model.estimators_features_[0]]))
    assert_array_equal(model.estimators_[0].y_, labels[rows])
    assert_array_equal(model.estimators_[0].weights_, counts)


def test_packed_members_keep_their_columns_names_and_categories():
    frame, y = raw_frame()
    model = fe.BaggingRegressor(max_features=2, random_state=0).fit(frame, y)
    assert_allclose(
        np.mean([member.predict(frame) for member in model.estimators_], axis=0), model.predict(frame)
    )
    assert (
        model.estimators_[0].feature_names_in_.tolist()
        == frame.columns[model.estimators_features_[0]].tolist()
    )


def test_members_without_probabilities_vote():
    X, y = numbers(3)
    model = fe.BaggingClassifier(RidgeClassifier(), random_state=0).fit(X, y)
    assert_allclose(
        model.predict_proba(X), np.mean([np.eye(3)[each.predict(X)] for each in model.estimators_], 0)
    )
    assert_allclose(
        model.decision_function(X), np.mean([each.decision_function(X) for each in model.estimators_], 0)
    )


def test_a_bag_may_miss_all_but_one_class():
    X, y = np.arange(20.0)[:, None], np.arange(20) == 19
    model = fe.BaggingClassifier(LogisticRegression(), random_state=0).fit(X, y)
    assert {len(member.classes_) for member in model.estimators_} == {1, 2}
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_a_pipeline_may_read_a_list_of_documents():
    texts, y = ["good fine", "bad awful", "fine day", "awful day"] * 10, ["+", "-"] * 20
    model = fe.BaggingClassifier(make_pipeline(CountVectorizer(), MultinomialNB()), 3, random_state=0)
    assert model.fit(texts, y).predict(["fine", "awful"]).tolist() == ["+", "-"]


def test_the_trees_own_parameters_apply():
    X, y = numbers()
    tree = fe.DecisionTreeRegressor(max_leaf_nodes=5, random_state=3, categorical_features=[0])
    first, second = (fe.BaggingRegressor(tree).fit(X.round(), y) for _ in range(2))
    assert {member.get_n_leaves() for member in first.estimators_} == {5}
    assert "x0 in {" in fe.tree.export_text(first.estimators_[0])
    assert_array_equal(first.predict(X.round()), second.predict(X.round()))


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"max_samples": 241}, "max_samples=241"),
        ({"max_features": 5}, "max_features=5"),
        ({"bootstrap": False, "oob_score": True}, "oob_score=True has no effect"),
        ({"estimator": Ridge(), "device": "cuda"}, "device='cuda' has no effect"),
        ({"estimator": LogisticRegression()}, "must be a regressor"),
    ],
)
def test_impossible_settings_are_refused(parameters, words):
    with pytest.raises(ValueError, match=words):
        fe.BaggingRegressor(**parameters).fit(*numbers())


def test_weights_are_never_dropped_in_silence():
    with pytest.raises(ValueError, match="KNeighborsRegressor does not take sample_weight"):
        fe.BaggingRegressor(KNeighborsRegressor()).fit(*numbers(), np.arange(240.0))


def test_an_ensemble_is_saved_although_a_bag_held_one_class(tmp_path):
    X, y = numbers(2)[0], np.arange(240) == 0
    model = fe.BaggingClassifier(fe.GradientBoostingClassifier(n_estimators=2), random_state=0).fit(X, y)
    assert any(0 not in rows for rows in model.estimators_samples_)
    model.save(tmp_path / "bagging.fe")
    assert_array_equal(fe.load(tmp_path / "bagging.fe").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("n_rows", [2, 37, 1000])
def test_each_ten_balanced_members_draw_every_row_ten_times(n_rows):
    X, y = np.arange(n_rows)[:, None], np.arange(n_rows)
    model = fe.BaggingRegressor(n_estimators=23, random_state=0).fit(X, y)
    counts = np.array([np.bincount(rows, minlength=n_rows) for rows in model.estimators_samples_])
    assert (counts.sum(axis=1) == n_rows).all()
    assert (counts[:20].reshape(2, 10, n_rows).sum(axis=1) == 10).all()
    if n_rows == 1000:
        np.testing.assert_allclose((counts == 0).mean(axis=1), 0.9**10, atol=0.04)
        independent = model.set_params(bootstrap=True).fit(X, y).estimators_samples_[:10]
        assert np.bincount(np.concatenate(independent)).var() > 8
