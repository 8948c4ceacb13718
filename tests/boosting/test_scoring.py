from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, get_scorer, make_scorer, mean_absolute_error, mean_squared_error

from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from fastensemble.boosting import metrics
from fastensemble.model import predictor
from tests.boosting.boosters import assert_same_fit, curved, quick_default

(X, Y), (NEW, Y_NEW), (OTHER, Y_OTHER) = curved(400), curved(150, seed=1), curved(90, seed=2)
SHAPES = pytest.mark.parametrize(
    "shape", [{}, {"n_estimators": 60, "early_stopping": True}], ids=["members", "plain"]
)


def labels(y, n_classes):
    return np.array(["low", "mid", "top"])[np.digitize(y, [0, 0.8][: n_classes - 1])] if n_classes else y


@pytest.mark.parametrize(
    ("scoring", "n_classes", "shape"),
    [
        ("r2", 0, {}),
        ("neg_mean_absolute_error", 0, {"n_estimators": 30, "early_stopping": True}),
        ("roc_auc", 2, {}),
        (make_scorer(f1_score, pos_label="low"), 2, {"n_estimators": 30, "early_stopping": True}),
        ("neg_log_loss", 3, {"n_estimators": 30, "early_stopping": True}),
        ("balanced_accuracy", 3, {"n_estimators": 30, "early_stopping": True}),
    ],
    ids=lambda each: str(each)[:20],
)
def test_the_stage_that_the_scorer_likes_best_is_kept(scoring, n_classes, shape):
    kind, weights = GradientBoostingClassifier if n_classes else GradientBoostingRegressor, np.arange(150) % 4
    y_new = labels(Y_NEW, n_classes)
    model = quick_default(kind, scoring=scoring, n_iter_no_change=4, **shape)
    model.fit(X, labels(Y, n_classes), X_val=NEW, y_val=y_new, sample_weight_val=weights)
    assert model.validation_score_.argmax() + 1 == model.n_estimators_
    expected = get_scorer(scoring)(model, NEW, y_new, sample_weight=weights)
    assert model.validation_score_[-1] == pytest.approx(expected, rel=1e-5)


@SHAPES
def test_a_scorer_gets_the_users_own_held_out_rows_and_decides_when_to_stop(shape):
    frame, calls = pd.DataFrame(X).rename(columns=str).assign(row=np.arange(400)), []

    def best_after_five(estimator, rows, y):
        assert (y == Y[rows["row"]]).all()
        assert estimator.predict(rows).shape == (30,)
        calls.append(rows)
        return -abs(sum(each is rows for each in calls) - 5)

    model = quick_default(scoring=best_after_five, n_iter_no_change=3, **shape).fit(
        frame, Y, np.arange(400) % 4 > 0
    )
    assert {member["n_estimators"] for member in model.members_} == {5}
    assert model.validation_score_.tolist() == [-4, -3, -2, -1, 0]
    assert model.stopped_by_ == "early_stopping"


def test_a_score_that_rests_while_the_loss_falls_does_not_end_the_fit():
    y = X[:, 0] > 1.3
    model = GradientBoostingClassifier(
        n_estimators=99, learning_rate=0.25, l2_regularization=150.0, scoring="f1"
    )
    assert model.set_params(max_leaf_nodes=2, random_state=0).fit(X, y).validation_score_[-1] > 0.7
    assert not model.validation_score_[:11].any()


def test_the_log_loss_can_judge_rows_that_lack_a_class():
    y = np.r_[2, Y[1:] > 0]
    scored, plain = (
        quick_default(GradientBoostingClassifier, n_estimators=5, early_stopping=True, scoring=each).fit(X, y)
        for each in ("neg_log_loss", "loss")
    )
    np.testing.assert_allclose(-scored.validation_score_, plain.validation_score_, rtol=1e-5)


@SHAPES
def test_scoring_runs_no_tree_more_than_once(shape, monkeypatch):
    counts, run_trees = [], predictor.run_trees
    monkeypatch.setattr(
        predictor, "run_trees", lambda *each: counts.append(each[2] - each[1]) or run_trees(*each)
    )
    grown = []
    model = quick_default(scoring="r2", n_iter_no_change=2, callbacks=[grown.append], **shape)
    model.fit(X, Y, X_val=NEW, y_val=Y_NEW)
    assert sum(counts) <= len(grown) * len(model.members_)


@SHAPES
def test_every_validation_set_is_reported_and_the_last_decides(shape):
    weights = np.arange(90.0)
    model = quick_default(**shape).fit(
        X, Y, X_val=(OTHER, NEW), y_val=(Y_OTHER, Y_NEW), sample_weight_val=(weights, None)
    )
    alone = quick_default(**shape).fit(X, Y, X_val=NEW.tolist(), y_val=Y_NEW)
    np.testing.assert_array_equal(model.predict(X), alone.predict(X))
    np.testing.assert_array_equal(model.validation_score_, alone.validation_score_)
    expected = [
        mean_squared_error(Y_OTHER, each, sample_weight=weights) for each in model.staged_predict(OTHER)
    ]
    np.testing.assert_allclose(model.validation_scores_, [expected, model.validation_score_], rtol=1e-5)


@pytest.mark.parametrize("shape", [{}, {"n_estimators": 500, "early_stopping": True}])
def test_the_falling_loss_of_an_earlier_set_does_not_prolong_a_scored_fit(shape):
    def fit(**sets):
        stages = []
        model = GradientBoostingRegressor(
            **shape, scoring="r2", learning_rate=0.3, callbacks=[stages.append], random_state=0
        )
        return model.fit(X, Y, **sets), [stage.validation_score for stage in stages]

    alone, stages_alone = fit(X_val=NEW, y_val=Y_NEW)
    model, stages = fit(X_val=(X, NEW), y_val=(Y, Y_NEW))
    assert stages == stages_alone
    assert model.stopped_by_ == "early_stopping"
    np.testing.assert_array_equal(model.predict(X), alone.predict(X))


def test_a_warm_start_keeps_the_curves_of_several_sets():
    arguments = {"X_val": [OTHER, NEW], "y_val": [Y_OTHER, Y_NEW]}
    model = quick_default(n_estimators=3, warm_start=True, scoring="r2").fit(X, Y, **arguments)
    whole = quick_default(n_estimators=6, scoring="r2").fit(X, Y, **arguments)
    assert_same_fit(model.set_params(n_estimators=6).fit(X, Y, **arguments), whole)
    model.set_params(n_estimators=7).fit(X, Y, X_val=NEW, y_val=Y_NEW)
    assert np.argwhere(np.isnan(model.validation_scores_)).tolist() == [[0, 6]]


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"scoring": "rmse"}, {}, "get_scorer_names"),
        ({"scoring": "r2", "early_stopping": False}, {}, "scoring='r2' has no effect"),
        ({"scoring": "roc_auc"}, {}, "scoring='roc_auc' failed"),
        ({"scoring": mean_absolute_error}, {}, "make_scorer"),
        ({"scoring": lambda y_true, y_pred: 0}, {}, "make_scorer"),
        ({"scoring": lambda model, X, y: 0}, {"sample_weight": np.arange(400)}, "sample_weight"),
        ({"scoring": lambda model, X, y: np.nan}, {}, "gave nan"),
        ({"scoring": lambda model, X, y: model.predict(NEW)}, {}, "only the X that the scorer is given"),
        ({}, {"X_val": (NEW, OTHER), "y_val": Y_NEW}, "y_val must be a tuple"),
        ({}, {"X_val": (NEW, OTHER), "y_val": (Y_NEW, Y_NEW)}, "In validation set 1"),
    ],
)
def test_what_cannot_be_scored_is_refused(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingRegressor(**parameters).fit(X, Y, **arguments)


def test_a_scorer_is_not_shown_the_trees_of_an_earlier_fit():
    model = quick_default(n_estimators=3).fit(X, Y)
    with pytest.raises(ValueError, match="not fitted"):
        model.set_params(scoring=lambda model, X, y: model.shap_values(X).sum()).fit(X, -Y)


def test_a_scorer_may_call_score_with_several_labels_of_text():
    words = np.where(X[:, :2] > 0, "yes", "no")
    model = quick_default(
        GradientBoostingClassifier, n_estimators=3, scoring=lambda model, *rows: model.score(*rows)
    )
    assert model.fit(X, words, X_val=X, y_val=words).validation_score_[-1] == model.score(X, words)


def test_the_log_loss_of_classes_is_not_used_for_several_labels():
    with pytest.raises(ValueError, match=r"neg_log_loss.*'loss'"):
        GradientBoostingClassifier(scoring="neg_log_loss").fit(X, X[:, :2] > 0)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("scoring", "n_classes"),
    [
        *product(metrics.OF_NUMBERS, [0]),
        *product(metrics.OF_TWO_CLASSES, [2]),
        *product(metrics.OF_CLASSES, [3]),
    ],
)
def test_the_quick_metrics_are_scikit_learns(scoring, n_classes, weighted):
    """The first stages have few distinct predictions, so rows tie."""
    kind = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    y, y_new = (
        np.digitize(each, [0, 1][: n_classes - 1]) if n_classes else each + 1e6 for each in (Y, Y_NEW)
    )
    weights = np.arange(150) % 4 * 1e-8 if weighted else None
    quick, theirs = (
        kind(n_estimators=6, max_depth=2, scoring=each, random_state=0)
        .fit(X, y, X_val=NEW, y_val=y_new, sample_weight_val=weights)
        .validation_score_
        for each in (scoring, get_scorer(scoring))
    )
    np.testing.assert_allclose(quick, theirs, rtol=1e-10)


def test_a_warm_start_tells_two_scorer_objects_apart():
    model = quick_default(warm_start=True)
    for n_rounds, name in (2, "neg_mean_absolute_error"), (4, "r2"), (6, "r2"):
        model.set_params(n_estimators=n_rounds, scoring=get_scorer(name)).fit(X, Y, X_val=NEW, y_val=Y_NEW)
    assert np.isnan(model.validation_score_).tolist() == [True] * 2 + [False] * 4


def test_a_warm_start_does_not_join_the_curves_of_two_scorers():
    model = quick_default(n_estimators=3, warm_start=True).fit(X, Y, X_val=NEW, y_val=Y_NEW)
    model.set_params(n_estimators=5, scoring="r2").fit(X, Y, X_val=NEW, y_val=Y_NEW)
    assert np.isnan(model.validation_score_[:3]).all()
    assert model.validation_score_[-1] == pytest.approx(model.score(NEW, Y_NEW))
