"""How metadata and cores reach the members."""

import os
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    BaseCrossValidator,
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_validate,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVR

import fastensemble as fe
from tests.meta.cases import SpyRegressor, numbers

WEIGHTS = np.arange(240.0) % 3 + 1


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("kind", [fe.BaggingRegressor, fe.AdaBoostRegressor])
@pytest.mark.filterwarnings("ignore:The first member")
def test_metadata_follows_the_rows_that_a_copy_drew(kind):
    X, y = numbers()
    model = kind(SpyRegressor().set_fit_request(note="copy"), n_estimators=2, random_state=0)
    member = model.fit(X, y, WEIGHTS, copy=y).estimators_[0]
    assert len(member.y_) < 240
    assert_array_equal(member.note_, member.y_)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    "kind", [fe.DecisionTreeRegressor, fe.ExtraTreesRegressor, fe.BaggingRegressor, fe.AdaBoostRegressor]
)
def test_an_ensemble_of_copies_takes_routed_weights_for_itself(kind):
    X, y = numbers()
    model = kind(random_state=0).set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
    scores = cross_validate(model, X, y, cv=KFold(2), params={"sample_weight": WEIGHTS})["test_score"]
    assert scores[0] == model.fit(X[120:], y[120:], WEIGHTS[120:]).score(X[:120], y[:120])


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("kind", [fe.VotingRegressor, fe.StackingRegressor])
def test_named_members_and_the_splitter_get_what_they_ask_for(kind):
    (X, y), asks = numbers(), SpyRegressor().set_fit_request(sample_weight=True, note=True)
    declines = SpyRegressor().set_fit_request(sample_weight=False, note=False)
    model = kind([("asks", asks), ("declines", declines)], cv=GroupKFold(2))
    params = {"sample_weight": WEIGHTS, "note": y, "groups": np.arange(240) % 6}
    result = cross_validate(
        model, X, y, cv=KFold(2), params=params, scoring=lambda *_: 0, return_estimator=True
    )
    members = result["estimator"][0].named_estimators_
    assert_array_equal(members.asks.weights_, WEIGHTS[120:])
    assert_array_equal(members.asks.note_, y[120:])
    assert (members.declines.weights_, members.declines.note_) == (None, None)
    with pytest.raises(UnsetMetadataPassedError):
        kind([("asks", asks), ("silent", SpyRegressor())]).fit(X, y, note=y)


def test_metadata_without_routing_is_an_error():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        fe.BaggingRegressor(SpyRegressor()).fit(*numbers(), note=1)


def test_a_members_error_names_the_member():
    X, y = numbers()
    with pytest.raises(ValueError, match="the member 'plain'"):
        fe.VotingRegressor([("plain", Ridge())]).fit(X * np.nan, y)


def test_workers_share_the_cores_and_change_no_prediction():
    class Greedy(RegressorMixin, BaseEstimator):
        def __init__(self, n_jobs=4):
            self.n_jobs = n_jobs

        def fit(self, X, y):
            self.used_ = self.n_jobs, os.getpid()
            return self

    X, y = numbers()
    members = [("a", Greedy()), ("b", make_pipeline(Greedy(8)))]
    first, second = fe.VotingRegressor(members, n_jobs=2).fit(X, y).estimators_
    assert (first.used_[0], second[0].used_[0]) == (1, 1)
    assert first.used_[1] != os.getpid()
    assert (first.n_jobs, second[0].n_jobs) == (4, 8)
    serial, parallel = (
        fe.BaggingRegressor(LinearSVR(tol=0.1), 4, n_jobs=n, random_state=0).fit(X, y) for n in (1, 2)
    )
    assert_allclose(parallel.predict(X), serial.predict(X), rtol=0)


def test_saving_another_librarys_member_is_refused_by_name(tmp_path):
    with pytest.raises((TypeError, ValueError), match="Ridge"):
        fe.VotingRegressor([("ridge", Ridge())]).fit(*numbers()).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_an_offset_is_refused_before_members_are_fitted_that_could_not_predict():
    (X, y), booster = numbers(), fe.GradientBoostingRegressor(n_estimators=2)
    with sklearn.config_context(enable_metadata_routing=True):
        for model in (fe.VotingRegressor([("boost", booster)]), fe.BaggingRegressor(booster)):
            with pytest.raises(ValueError, match="takes no offset"):
                model.fit(X, y, offset=y)


def test_a_validation_set_as_long_as_the_table_reaches_the_members_whole():
    (X, y), (new, y_new) = numbers(), numbers(seed=1)
    with sklearn.config_context(enable_metadata_routing=True):
        booster = fe.GradientBoostingRegressor(n_estimators=2).set_fit_request(X_val=True, y_val=True)
        [member] = fe.BaggingRegressor(booster, 1).fit(X, y, X_val=new, y_val=y_new).estimators_
    assert member.validation_score_[-1] == pytest.approx(
        np.mean((member.predict(new) - y_new) ** 2), rel=1e-5
    )


@pytest.mark.parametrize(
    "kind", [fe.BaggingRegressor, fe.AdaBoostRegressor, fe.VotingRegressor, fe.StackingRegressor]
)
def test_a_member_that_predicts_several_numbers_for_a_row_is_refused(kind):
    X, y = numbers()
    member = fe.GradientBoostingRegressor(loss="quantile", alpha=[0.1, 0.9], n_estimators=2)
    model = kind(member if "estimator" in kind.__dataclass_fields__ else [("quantiles", member)])
    with pytest.raises(ValueError, match="predicts 2 numbers for each row"):
        model.fit(X, y).predict(X)


@pytest.mark.parametrize(
    "chosen", [{"monotonic_cst": {1: -1}}, {"categorical_features": [1]}, {"interaction_cst": [[0, 1]]}]
)
def test_a_members_parameter_never_moves_to_another_column(chosen):
    X, y = numbers()
    bags = fe.BaggingRegressor(make_pipeline(fe.GradientBoostingRegressor(n_estimators=2, **chosen)), 2)
    assert bags.fit(X.round(), y).predict(X).shape == y.shape
    with pytest.raises(ValueError, match=f"{next(iter(chosen))} refers to the columns of X"):
        bags.set_params(max_features=3).fit(X.round(), y)


def test_a_fitted_member_never_reads_an_array_in_another_order_than_the_ensembles():
    X, y = numbers()
    frame = pd.DataFrame(X, columns=list("abcd"))
    tree, turned = fe.DecisionTreeRegressor().fit(frame, y), frame[list("dcba")]
    model = fe.VotingRegressor([("tree", tree)], cv="prefit")
    assert_array_equal(model.fit(frame, y).predict(X), model.fit(turned, y).predict(turned))
    with pytest.raises(ValueError, match="'tree' was fitted on other columns"):
        model.predict(turned.to_numpy())


def test_a_bag_of_one_class_adds_nothing_to_the_importances():
    bags = fe.BaggingClassifier(fe.ExtraTreesClassifier(2), max_samples=2, random_state=0).fit(*numbers(2))
    real = [each.feature_importances_ for each in bags.estimators_ if hasattr(each, "model_")]
    assert 0 < len(real) < 10
    assert_allclose(bags.feature_importances_, np.mean(real, axis=0))


def test_an_index_that_pandas_stored_in_an_arrow_table_is_no_column():
    X, y = numbers()
    frame = pd.DataFrame(X, columns=list("abcd"), index=y.argsort().argsort())
    model = fe.VotingRegressor([("ridge", Ridge())])
    expected = model.fit(frame, y).predict(frame)
    assert_allclose(model.fit(pa.table(frame), y).predict(pa.table(frame)), expected)


class RespellingRidge(Ridge):
    """As LightGBM does with spaces."""

    def fit(self, X, y):
        super().fit(np.asarray(X), y)
        self.feature_names_in_ = np.array([name.replace(" ", "_") for name in X.columns], object)
        return self

    def predict(self, X):
        return np.asarray(X) @ self.coef_ + self.intercept_


def test_a_member_that_respells_the_names_of_columns_still_takes_an_array():
    X, y = numbers()
    frame = pd.DataFrame(X).add_prefix("column ")
    fitted = fe.VotingRegressor([("own", RespellingRidge())]).fit(frame, y)
    assert_allclose(fitted.predict(X), fitted.predict(frame))


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("kind", [fe.VotingRegressor, fe.StackingRegressor])
def test_named_members_are_scored_with_the_weights_that_score_asks_for(kind):
    (X, y), ridge = numbers(), Ridge().set_fit_request(sample_weight=True)
    model = kind([("ridge", ridge)]).set_score_request(sample_weight=True)
    scores = cross_validate(model, X, y, cv=KFold(2), params={"sample_weight": WEIGHTS})["test_score"]
    assert scores[0] == model.fit(X[120:], y[120:], WEIGHTS[120:]).score(X[:120], y[:120], WEIGHTS[:120])
    assert make_pipeline(model).score(X, y, sample_weight=WEIGHTS) == model.score(X, y, WEIGHTS)


@pytest.mark.usefixtures("routing")
def test_a_splitter_gets_its_own_metadata_for_the_rows_with_weight():
    class Latest(BaseCrossValidator):
        __metadata_request__split: ClassVar = {"times": True}

        def get_n_splits(self, X=None, y=None, groups=None):
            return 1

        def split(self, X, y=None, groups=None, times=None):
            yield np.split(np.arange(len(X)) if times is None else np.argsort(times), [100])

    (X, y), weights = numbers(), np.arange(240) % 4
    member, final = (SpyRegressor().set_fit_request(sample_weight=True) for _ in range(2))
    model = fe.StackingRegressor([("spy", member)], final, cv=Latest()).fit(X, y, weights, times=y)
    assert_array_equal(np.sort(model.final_estimator_.y_), np.sort(y[weights > 0])[100:])


@pytest.mark.usefixtures("routing")
def test_groups_under_an_alias_are_still_groups():
    (X, y), groups, members = numbers(), np.arange(240) % 6, [("ridge", Ridge())]
    cv = GroupKFold(3).set_split_request(groups="site")
    expected = fe.StackingRegressor(members, cv=3).fit(X, y, groups=groups).predict(X)
    assert_array_equal(fe.StackingRegressor(members, cv=cv).fit(X, y, site=groups).predict(X), expected)
    members.append(("forest", fe.RandomForestRegressor()))
    with pytest.raises(ValueError, match="cannot be combined with groups"):
        fe.StackingRegressor(members, cv=cv, out_of_bag=True).fit(X, y, site=groups)


@pytest.mark.parametrize("routes", [False, True])
def test_groups_reach_the_folds_of_an_ensemble_in_a_pipeline_or_a_search(routes):
    groups = np.arange(240) % 40
    X, y = (each[groups] for each in numbers())
    vote = fe.VotingRegressor([("memory", KNeighborsRegressor(1)), ("ridge", Ridge())], weights="auto")
    expected = vote.fit(X, y, groups=groups).weights_
    assert expected[0] < 0.9 < vote.fit(X, y).weights_[0]
    with sklearn.config_context(enable_metadata_routing=routes):
        for kind in (fe.VotingRegressor, fe.StackingRegressor):
            outer = kind([("inner", make_pipeline(vote))]).fit(X, y, groups=groups)
            assert_array_equal(outer.estimators_[0][-1].weights_, expected)
        if routes:
            search = GridSearchCV(vote, {}, cv=GroupKFold(2)).fit(X, y, groups=groups)
            assert_array_equal(search.best_estimator_.weights_, expected)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("container", [tuple, pa.array, lambda values: pa.chunked_array([values])])
def test_metadata_in_any_container_follows_the_rows(container):
    class Unweighted(SpyRegressor):
        def fit(self, X, y, note=None):
            return super().fit(X, y, note=note)

    X, y = numbers()
    model = fe.BaggingRegressor(Unweighted().set_fit_request(note=True), 1).fit(X, y, note=container(y))
    assert_array_equal(model.estimators_[0].note_, model.estimators_[0].y_)


@pytest.mark.parametrize("kind", [fe.BaggingRegressor, fe.AdaBoostRegressor])
def test_an_ensemble_of_learners_without_weights_gets_repeated_rows(kind):
    (X, y), neighbours = numbers(), KNeighborsRegressor()
    expected = kind(neighbours, n_estimators=3, random_state=0).fit(X, y).predict(X)
    vote = fe.VotingRegressor([("neighbours", neighbours)])
    for learner in (vote, make_pipeline(vote), fe.BaggingRegressor(neighbours, 1, bootstrap=False)):
        assert_allclose(kind(learner, n_estimators=3, random_state=0).fit(X, y).predict(X), expected)


PAIRWISE = SVC(decision_function_shape="ovo")


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize(
    "learner",
    [
        PAIRWISE,
        make_pipeline(StandardScaler(), PAIRWISE),
        GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}, cv=2),
    ],
    ids=["alone", "pipeline", "search"],
)
def test_no_ensemble_takes_scores_for_pairs_of_classes_for_scores_of_classes(learner, n_classes):
    X, y = numbers(n_classes)
    bagging = fe.BaggingClassifier(learner, 2, random_state=0).fit(X, y)
    stack = fe.StackingClassifier([("linear", LogisticRegression())], learner).fit(X, y)
    assert min(bagging.score(X, y), stack.score(X, y)) > 0.5
    for use in (
        lambda: bagging.decision_function(X),
        lambda: stack.decision_function(X),
        lambda: fe.StackingClassifier([("svm", learner)]).fit(X, y),
        lambda: fe.StackingClassifier([("svm", FrozenEstimator(clone(learner).fit(X, y)))]).fit(X, y),
    ):
        with pytest.raises(ValueError, match=r"scores pairs of classes.*'ovr'"):
            use()


def test_the_one_pair_of_two_classes_is_their_score():
    X, y = numbers(2)
    for ensemble in (
        lambda learner: fe.BaggingClassifier(learner, 2, random_state=0),
        lambda learner: fe.StackingClassifier([("svm", learner)]),
    ):
        found, expected = (ensemble(each).fit(X, y).decision_function(X) for each in (PAIRWISE, SVC()))
        np.testing.assert_array_equal(found, expected)


NEAREST = KNeighborsRegressor(metric="precomputed")


@pytest.mark.parametrize(
    "model",
    [
        fe.BaggingRegressor(NEAREST),
        fe.BaggingRegressor(fe.VotingRegressor([("nearest", NEAREST)])),
        fe.AdaBoostRegressor(NEAREST),
        fe.StackingRegressor([("nearest", NEAREST)]),
    ],
)
def test_precomputed_distances_are_refused_where_rows_are_sampled(model):
    X, y = numbers()
    with pytest.raises(ValueError, match="precomputed kernel or distances"):
        model.fit(cdist(X, X), y)


def test_a_vote_on_precomputed_distances_can_be_cross_validated():
    X, y = numbers()
    found = cross_val_predict(fe.VotingRegressor([("nearest", NEAREST)]), cdist(X, X), y)
    np.testing.assert_allclose(found, cross_val_predict(KNeighborsRegressor(), X, y))
