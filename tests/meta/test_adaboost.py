import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastensemble as fe
from fastensemble.backends import cpu
from tests.meta.cases import numbers
from tests.oracle.adaboost import r2, samme_r

ALGORITHMS = pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R"])
NEW = numbers(seed=1)[0]


class RecordingRidge(Ridge):
    def fit(self, X, y, sample_weight=None):
        self.targets_, self.counts_ = y, sample_weight
        return super().fit(X, y, sample_weight)


class UnpackedTree(fe.DecisionTreeRegressor):
    """Being a subclass, it is fitted like any other library's learner."""


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "learner", [GaussianNB(), RidgeClassifier(1e-3), fe.DecisionTreeClassifier(max_depth=1)]
)
def test_samme_gives_scikit_learns_predictions(learner, n_classes):
    (X, y), weights = numbers(n_classes), np.random.default_rng(0).uniform(0.5, 2, 240)
    y, options = np.array(list("wxyz"))[y], {"n_estimators": 12, "learning_rate": 0.7, "random_state": 0}
    ours = fe.AdaBoostClassifier(learner, algorithm="SAMME", **options).fit(X, y, weights)
    theirs = ensemble.AdaBoostClassifier(learner, **options).fit(X, y, weights)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_[: len(theirs.estimators_)])
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_[: len(theirs.estimators_)])
    assert_array_equal(ours.predict(NEW), theirs.predict(NEW))
    assert_allclose(ours.decision_function(NEW), theirs.decision_function(NEW), atol=1e-12)
    assert_allclose(list(ours.staged_predict_proba(NEW)), list(theirs.staged_predict_proba(NEW)))
    assert_allclose(list(ours.staged_score(X, y)), list(theirs.staged_score(X, y)))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "learner", [GaussianNB(), fe.DecisionTreeClassifier(max_depth=1, min_samples_leaf=60)]
)
def test_samme_r_follows_the_published_algorithm(learner, n_classes):
    X, y = numbers(n_classes)
    votes, errors = samme_r(lambda *rows: clone(learner).fit(*rows), X, y, NEW, 8, 0.5)
    model = fe.AdaBoostClassifier(learner, n_estimators=8, learning_rate=0.5).fit(X, y)
    assert_allclose(model.estimator_errors_, errors)
    assert_allclose(model.decision_function(NEW), votes if n_classes > 2 else 2 * votes[:, 1], atol=1e-9)
    assert_array_equal(model.predict(NEW), votes.argmax(axis=1))
    odds = np.exp(votes / (n_classes - 1))
    assert_allclose(model.predict_proba(NEW), odds / odds.sum(axis=1, keepdims=True))


def test_samme_r_follows_it_also_where_a_class_of_one_row_gets_probabilities_of_zero():
    (X, y), stump = numbers(2), fe.DecisionTreeClassifier(max_depth=1, min_samples_leaf=60)
    y[0] = 2
    votes, _ = samme_r(lambda *rows: clone(stump).fit(*rows), X, y, NEW, 4, 0.1)
    model = fe.AdaBoostClassifier(stump, n_estimators=4, learning_rate=0.1).fit(X, y)
    assert_allclose(model.decision_function(NEW), votes)


def test_samme_r_does_not_stall_on_leaves_that_lack_some_classes():
    X, y = load_digits(return_X_y=True)
    assert fe.AdaBoostClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.7


def test_samme_r_does_not_stall_on_a_class_of_one_row():
    X, y = make_classification(600, 8, n_informative=4, random_state=0)
    y[0] = 2
    assert fe.AdaBoostClassifier(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.8


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
@pytest.mark.parametrize("learner", [None, tree.DecisionTreeRegressor(max_depth=3)])
def test_r2_follows_the_published_algorithm(learner, loss):
    X, y = numbers()
    model = fe.AdaBoostRegressor(learner, n_estimators=9, loss=loss, learning_rate=0.8, random_state=0)
    predictions, errors, confidences, _ = r2(model.fit(X, y).estimators_, X, y, NEW, loss, 0.8)
    assert len(errors) == 9
    assert_allclose(model.estimator_errors_, errors)
    assert_allclose(model.estimator_weights_, confidences)
    assert_array_equal(model.predict(NEW), predictions)
    assert_array_equal(list(model.staged_predict(NEW))[3], r2(model.estimators_[:4], X, y, NEW, loss, 0.8)[0])


def test_r2_draws_rows_by_their_weights():
    X, y = numbers(n_rows=6000)
    members = fe.AdaBoostRegressor(RecordingRidge(), n_estimators=4, random_state=0).fit(X, y).estimators_
    expected = 6000 * r2(members, X, y, X[:1], "linear", 1.0)[3][-1]
    counts = np.zeros(6000)
    counts[np.isin(y, members[-1].targets_)] = members[-1].counts_
    assert counts.sum() == 6000
    assert np.mean((counts - expected) ** 2 / expected) == pytest.approx(1, abs=0.1)
    assert expected.std() > 0.5


def test_r2_grows_packed_trees_on_the_drawn_rows_only():
    X, y = numbers()
    X = X.round(1)
    packed, unpacked = (
        fe.AdaBoostRegressor(kind(min_samples_leaf=20), n_estimators=1, random_state=0).fit(X, y)
        for kind in (fe.DecisionTreeRegressor, UnpackedTree)
    )
    assert_allclose(np.unique(packed.predict(X)), np.unique(unpacked.predict(X)))


@ALGORITHMS
@pytest.mark.parametrize("learner", [None, tree.DecisionTreeClassifier(max_depth=1)])
def test_boosting_stops_on_a_perfect_fit(learner, algorithm):
    X, _ = numbers()
    model = fe.AdaBoostClassifier(learner, algorithm=algorithm).fit(X, X[:, 2] > 0)
    assert (len(model.estimators_), model.estimator_errors_.tolist()) == (1, [0])
    assert model.score(X, X[:, 2] > 0) == 1
    assert_array_equal(model.feature_importances_, [0, 0, 1, 0])


def test_r2_stops_on_a_perfect_fit():
    X = np.arange(100.0)[:, None] % 2
    assert fe.AdaBoostRegressor(random_state=0).fit(X, X[:, 0]).estimator_errors_.tolist() == [0]


def test_a_first_member_that_is_no_better_than_chance_is_kept_with_a_warning():
    with pytest.warns(UserWarning, match="0.5, is too high"):
        model = fe.AdaBoostClassifier(algorithm="SAMME").fit(np.ones((4, 1)), [0, 1, 0, 1])
    assert model.estimator_weights_.tolist() == [1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rate", "n_rounds"), [(50.0, 60), (1e9, 20), (1.0, 2000)])
@pytest.mark.parametrize(
    "model", [fe.AdaBoostClassifier(), fe.AdaBoostClassifier(algorithm="SAMME"), fe.AdaBoostRegressor()]
)
def test_nothing_overflows_at_a_high_rate_or_over_thousands_of_rounds(model, rate, n_rounds):
    X, y = numbers(3, 60)
    model = clone(model).set_params(learning_rate=rate, n_estimators=n_rounds, random_state=0).fit(X, y)
    assert np.isfinite(getattr(model, "predict_proba", model.predict)(X)).all()
    assert np.isfinite([model.estimator_weights_, model.estimator_errors_]).all()


@ALGORITHMS
def test_a_stage_is_the_ensemble_of_that_many_members(algorithm):
    X, y = numbers(3)
    long, short = (
        fe.AdaBoostClassifier(n_estimators=n, algorithm=algorithm, random_state=0).fit(X, y) for n in (9, 4)
    )
    assert_array_equal(list(long.staged_decision_function(NEW))[3], short.decision_function(NEW))
    assert_array_equal(list(long.staged_predict(NEW))[3], short.predict(NEW))


def test_a_pipeline_gets_the_weights_in_its_last_step():
    X, y = numbers(2)
    learner, scaled = LogisticRegression(C=100), StandardScaler().fit_transform(X)
    piped = fe.AdaBoostClassifier(make_pipeline(StandardScaler(), learner), n_estimators=3).fit(X, y)
    plain = fe.AdaBoostClassifier(learner, n_estimators=3).fit(scaled, y)
    assert_allclose(piped.decision_function(X), plain.decision_function(scaled))


@pytest.mark.parametrize(
    ("learner", "words"),
    [(KNeighborsClassifier(), "sample_weight"), (RidgeClassifier(), "SAMME"), (Ridge(), "classifier")],
)
def test_an_unfit_learner_is_refused(learner, words):
    with pytest.raises(ValueError, match=words):
        fe.AdaBoostClassifier(learner).fit(*numbers(2))


@pytest.mark.parametrize(
    "model",
    [
        fe.AdaBoostClassifier(n_estimators=5),
        fe.AdaBoostRegressor(n_estimators=5),
        fe.BaggingClassifier(fe.DecisionTreeClassifier(ccp_alpha=0.01, class_weight="balanced")),
    ],
)
def test_our_trees_bin_the_table_once(model, monkeypatch):
    calls, bin_tables = [], cpu.bin_tables
    monkeypatch.setattr(cpu, "bin_tables", lambda *arguments: calls.append(1) or bin_tables(*arguments))
    assert len(clone(model).set_params(random_state=0).fit(*numbers(2)).estimators_) > 1
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("name", "value"), [("estimator_weights_", np.ones(9)), ("_votes", None), ("classes_", np.arange(5))]
)
def test_attributes_that_disagree_with_the_packed_trees_are_not_stored(name, value, tmp_path):
    model = fe.AdaBoostClassifier(n_estimators=3).fit(*numbers(2))
    setattr(model, name, value)
    with pytest.raises(ValueError, match=r"estimator_weights_|votes|outputs"):
        model.save(tmp_path / "model")
