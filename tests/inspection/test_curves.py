import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss, log_loss, max_error, mean_absolute_error, zero_one_loss
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.svm import SVR

import fastensemble as fe
from fastensemble.inspection import best_n_estimators, error_curve
from tests.meta.cases import numbers, raw_frame

MEMBERS = [("ridge", Ridge()), ("svm", SVR()), ("tree", fe.DecisionTreeRegressor(max_depth=2))]


@pytest.mark.parametrize(
    "model",
    [
        fe.RandomForestClassifier(),
        fe.ExtraTreesRegressor(),
        fe.BaggingRegressor(Ridge()),
        fe.AdaBoostClassifier(),
        fe.AdaBoostRegressor(),
        fe.GradientBoostingClassifier(),
    ],
)
def test_a_cross_validated_curve_is_that_of_separate_fits_from_one_fit_per_fold(model, monkeypatch):
    (X, y), model = numbers(3 * is_classifier(model)), clone(model).set_params(n_estimators=6, random_state=0)
    fits, fit = [], type(model).fit
    with monkeypatch.context() as patch:
        patch.setattr(type(model), "fit", lambda *given: fits.append(1) or fit(*given))
        curve = error_curve(model, X, y, cv=3)
    assert len(fits) == 3
    scoring = "accuracy" if is_classifier(model) else "neg_mean_squared_error"
    errors = is_classifier(model) - cross_val_score(
        model.set_params(n_estimators=4), X, y, cv=3, scoring=scoring
    )
    assert_allclose(curve.fold_errors[:, 3], errors)
    assert curve.standard_errors[3] == pytest.approx(errors.std(ddof=1) / np.sqrt(3))


@pytest.mark.parametrize("kind", [fe.VotingRegressor, fe.StackingRegressor])
def test_a_committee_is_scored_on_its_first_members(kind):
    X, y = numbers()
    expected = -cross_val_score(kind(MEMBERS[:2]), X, y, cv=2, scoring="neg_mean_squared_error")
    assert_allclose(error_curve(kind(MEMBERS), X, y, cv=2).fold_errors[:, 1], expected)


def test_groups_stay_together():
    (X, y), groups, model = numbers(), np.arange(240) % 7, fe.BaggingRegressor(random_state=0)
    expected = cross_val_score(model, X, y, groups=groups, cv=GroupKFold(3), scoring="neg_mean_squared_error")
    assert_allclose(error_curve(model, X, y, cv=3, groups=groups).fold_errors[:, -1], -expected)


def test_held_out_metrics_are_scikit_learns():
    (X, y), (new, y_new), weights = numbers(2), numbers(2, seed=1), np.arange(240.0) % 3
    y, y_new = y * 5 + 1, y_new * 5 + 1
    model = fe.GradientBoostingClassifier(n_estimators=5).fit(X, y)
    for metric, function, predicted in (
        (None, zero_one_loss, model.predict(new)),
        (zero_one_loss, zero_one_loss, model.predict(new)),
        ("log_loss", log_loss, model.predict_proba(new)),
        ("brier", brier_score_loss, model.predict_proba(new)[:, 1]),
    ):
        curve = error_curve(model, new, y_new, metric=metric, sample_weight=weights)
        assert curve.errors[-1] == pytest.approx(function(y_new, predicted, sample_weight=weights))
    model = fe.BaggingRegressor().fit(X, y)
    for metric, function in (("absolute_error", mean_absolute_error), (max_error, max_error)):
        assert error_curve(model, new, y_new, metric=metric).errors[-1] == pytest.approx(
            function(y_new, model.predict(new))
        )


@pytest.mark.parametrize(
    "model",
    [
        fe.RandomForestClassifier(),
        fe.BaggingClassifier(max_features=3),
        fe.BaggingClassifier(fe.ExtraTreesClassifier(1)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*drawn by every member")
def test_an_out_of_bag_curve_is_that_of_separate_fits(model):
    (frame, y), model = raw_frame(2), clone(model).set_params(n_estimators=12, random_state=0)
    errors = error_curve(model.fit(frame, y), frame, y, cv="oob").errors
    for count in (1, 5, 12):
        smaller = clone(model).set_params(n_estimators=count, oob_score=True).fit(frame, y)
        assert errors[count - 1] == pytest.approx(1 - smaller.oob_score_)


def test_the_best_number_of_rounds_comes_before_the_overfitting():
    (X, y), new = numbers(), numbers(n_rows=2000, seed=1)
    model = fe.GradientBoostingRegressor(
        n_estimators=120, learning_rate=0.5, min_samples_leaf=5, random_state=0
    )
    best = best_n_estimators(model, X, y, cv=3)
    assert 1 < best < 30
    assert clone(model).set_params(n_estimators=best).fit(X, y).score(*new) > model.fit(X, y).score(*new)


def test_a_fold_that_stops_early_keeps_its_last_error():
    X, y = np.arange(40.0)[:, None], np.arange(40) >= 20
    y[0] = True
    splits = [(np.arange(0, 40, 2), np.arange(1, 40, 2)), (np.arange(1, 40, 2), np.arange(0, 40, 2))]
    errors = error_curve(fe.AdaBoostClassifier(n_estimators=5), X, y, cv=splits).fold_errors
    assert errors.shape == (2, 5)
    assert len(set(errors[1])) == 1


@pytest.mark.parametrize("options", [{"cv": "out"}, {"metric": "log_loss"}, {"groups": np.zeros(240)}])
def test_a_wrong_option_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        error_curve(fe.BaggingRegressor().fit(*numbers()), *numbers(), **options)
