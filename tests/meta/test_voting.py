import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn import ensemble
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier

import fastensemble as fe
from tests.meta.cases import SpyClassifier, numbers, raw_frame

CLASSIFIERS = [
    ("linear", LogisticRegression()),
    ("bayes", GaussianNB()),
    ("none", "drop"),
    ("tree", DecisionTreeClassifier(max_depth=3, random_state=0)),
]
REGRESSORS = [("ridge", Ridge()), ("svm", SVR())]
NEW = numbers(seed=1)[0]


@pytest.mark.parametrize("voting", ["hard", "soft"])
@pytest.mark.parametrize("weights", [None, [1, 2, 9, 1], [0.1, 0.2, 0, 0.3]])
def test_votes_are_scikit_learns(voting, weights):
    (X, y), row_weights = numbers(4), np.arange(240.0) % 3 + 1
    ours, theirs = (
        module.VotingClassifier(CLASSIFIERS, voting=voting, weights=weights).fit(
            X, np.array(list("wxyz"))[y], sample_weight=row_weights
        )
        for module in (fe, ensemble)
    )
    assert_array_equal(ours.predict(NEW), theirs.predict(NEW))
    assert_allclose(ours.transform(NEW), theirs.transform(NEW))
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert hasattr(ours, "predict_proba") == (voting == "soft")
    if voting == "soft":
        assert_allclose(ours.predict_proba(NEW), theirs.predict_proba(NEW))


def test_means_are_scikit_learns():
    ours, theirs = (
        module.VotingRegressor(REGRESSORS, weights=[1, 3]).fit(*numbers()) for module in (fe, ensemble)
    )
    assert_allclose(ours.predict(NEW), theirs.predict(NEW))
    assert_allclose(list(ours.staged_predict(NEW)), [theirs.estimators_[0].predict(NEW), theirs.predict(NEW)])


def test_learned_weights_have_the_least_out_of_fold_error():
    (X, y), members = numbers(), [*REGRESSORS, ("nearest", KNeighborsRegressor(1))]
    model = fe.VotingRegressor(members, weights="auto").fit(X, y)
    predictions = np.column_stack([cross_val_predict(member, X, y) for _, member in members])
    best = minimize(
        lambda weights: np.mean((predictions @ weights - y) ** 2),
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-14,
    )
    assert_allclose(model.weights_, best.x, atol=1e-5)
    assert_allclose(model.member_scores_["rmse"], np.sqrt(np.mean((predictions - y[:, None]) ** 2, axis=0)))


@pytest.mark.parametrize("voting", ["hard", "soft"])
def test_learned_weights_see_through_a_member_that_guesses(voting):
    members = [
        ("guess", DummyClassifier(strategy="stratified", random_state=0)),
        ("linear", LogisticRegression()),
    ]
    assert fe.VotingClassifier(members, voting=voting, weights="auto").fit(*numbers(2)).weights_[1] > 0.7


def test_fitted_members_are_used_as_they_are():
    members = [(name, clone(member).fit(*numbers(seed=2))) for name, member in REGRESSORS]
    expected = np.column_stack([member.predict(NEW) for _, member in members])
    assert_allclose(
        fe.VotingRegressor(members, cv="prefit").fit(*numbers()).predict(NEW), expected.mean(axis=1)
    )
    learned = fe.VotingRegressor(members, cv="prefit", weights="auto").fit(*numbers())
    assert_allclose(learned.predict(NEW), expected @ learned.weights_)
    assert learned.weights_[1] > 0.6
    with pytest.raises(NotFittedError, match="'ridge' is not fitted"):
        fe.VotingRegressor(REGRESSORS, cv="prefit").fit(*numbers())


def test_a_fitted_member_with_other_labels_is_an_error():
    X, y = numbers(2)
    with pytest.raises(ValueError, match=r"classes \[2\]"):
        fe.VotingClassifier([("a", GaussianNB().fit(X, y + 1))], cv="prefit").fit(X, y).predict(X)


def test_members_get_the_users_own_labels_and_frame():
    frame, y = raw_frame(2)
    labels = np.array(["no", "yes"])[y]
    spy = fe.VotingClassifier([("spy", SpyClassifier())]).fit(frame, labels).named_estimators_.spy
    assert spy.X_ is frame
    assert_array_equal(spy.y_, labels)


def test_members_and_their_parameters_can_be_searched_by_name():
    grid = {"svm__C": [1e-6, 1.0], "ridge": [Ridge(1e9), "drop"]}
    search = GridSearchCV(fe.VotingRegressor(REGRESSORS), grid, cv=2).fit(*numbers())
    assert search.best_params_ == {"svm__C": 1.0, "ridge": "drop"}
    assert list(search.best_estimator_.named_estimators_) == ["svm"]


@pytest.mark.parametrize(
    ("members", "parameters", "words"),
    [
        ([("a", GaussianNB()), ("a", GaussianNB())], {}, "called 'a'"),
        ([("a__b", GaussianNB())], {}, "called 'a__b'"),
        ([("weights", GaussianNB())], {}, "called 'weights'"),
        ([("a", "drop")], {}, "not 'drop'"),
        ([("a", Ridge())], {}, "'a'.*classifier"),
        ([("a", RidgeClassifier())], {"voting": "soft"}, "'a' lacks"),
        ([("a", GaussianNB())], {"weights": [1, 2]}, "weights has 2"),
        ([("a", GaussianNB())], {"weights": [0]}, "every member 0"),
        ([("a", GaussianNB())], {"flatten_transform": False}, "no effect"),
    ],
)
def test_impossible_settings_are_refused(members, parameters, words):
    with pytest.raises(ValueError, match=words):
        fe.VotingClassifier(members, **parameters).fit(*numbers(2))


def test_groups_without_folds_are_an_error():
    with pytest.raises(ValueError, match="groups has no effect"):
        fe.VotingRegressor(REGRESSORS).fit(*numbers(), groups=np.arange(240) % 5)
