from functools import partial

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.metrics import mean_squared_error

import fastensemble
from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from tests.boosting.boosters import assert_same_fit, booster_for, curved, quick_default, squared_error

(X, Y), (NEW, Y_NEW) = curved(400), curved(300, seed=1)


def poisson(y, raw):
    return np.exp(raw) - y, np.exp(raw)


def logistic(y, raw):
    return expit(raw) - y, expit(raw) * expit(-raw)


def multinomial(y, raw):
    chances = softmax(raw, axis=1)
    return chances - np.eye(raw.shape[1])[y], chances * (1 - chances)


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize(
    ("name", "function", "y"),
    [
        ("squared_error", squared_error, Y),
        ("poisson", poisson, 1000 * np.exp(Y / 3)),
        ("logistic", logistic, np.where(Y > 0.5, "yes", "no")),
        ("softmax", multinomial, np.digitize(Y, [0, 1]) * 10),
    ],
    ids=["squared_error", "poisson", "logistic", "softmax"],
)
def test_a_function_gives_the_model_of_the_loss_that_it_spells_out(name, function, y, has_offset):
    rng = np.random.default_rng(0)
    weights, offset = rng.uniform(0.5, 2, 400), rng.normal(size=(400, 3) if name == "softmax" else 400) / 2
    given = {"offset": offset} if has_offset else {}
    own, built_in = (
        each.fit(X, y, weights, **given) for each in (booster_for(name, loss=function), booster_for(name))
    )
    method = "decision_function" if hasattr(own, "classes_") else "predict"
    expected = getattr(built_in, method)(X, **given)
    np.testing.assert_allclose(
        getattr(own, method)(X, **given), np.log(expected) if name == "poisson" else expected, atol=1e-4
    )


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e25, 0), (1, 1e9)])
def test_the_targets_scale_does_not_matter(factor, shift):
    model = booster_for("squared_error", loss=squared_error)
    moved = (model.fit(X, Y * factor + shift).predict(X) - shift) / factor
    np.testing.assert_allclose(moved, model.fit(X, Y).predict(X), atol=1e-4)


@pytest.mark.parametrize(
    "shape", [{}, {"n_estimators": 80, "early_stopping": True}], ids=["members", "plain"]
)
def test_early_stopping_goes_by_the_integral_of_the_gradients(shape):
    model = quick_default(loss=squared_error, **shape).fit(X, Y, X_val=NEW, y_val=Y_NEW)
    losses = np.array([mean_squared_error(Y_NEW, each) for each in model.staged_predict(NEW)])
    np.testing.assert_allclose(
        model.validation_score_, (losses - np.mean((Y_NEW - Y.mean()) ** 2)) / 2, atol=1e-5
    )
    assert losses.argmin() + 1 == model.n_estimators_


def test_the_default_members_are_as_good_with_a_function():
    own, built_in = (quick_default(loss=loss).fit(X, Y) for loss in (squared_error, "squared_error"))
    assert len(own.members_) == 4
    assert own.stopped_by_ == "early_stopping"
    assert own.score(NEW, Y_NEW) > built_in.score(NEW, Y_NEW) - 0.02


def test_a_function_gets_all_the_training_rows_in_order_so_it_can_know_more_about_them():
    def pulls_toward_a_column(y, raw):
        return raw - X[:, 4], 1.0

    assert quick_default(loss=pulls_toward_a_column).fit(X, np.zeros(400)).score(NEW, NEW[:, 4]) > 0.95


def test_a_loss_with_no_best_constant_starts_from_zero():
    def differences(y, raw):
        return (raw - y) - (raw - y).mean(), 1.0

    model = booster_for("squared_error", loss=differences).fit(X, Y + 5)
    assert model.baseline_ == 0
    assert np.corrcoef(model.predict(X), Y)[0, 1] > 0.5


def test_a_warm_start_with_a_function_equals_one_fit():
    model, whole = (booster_for("squared_error", loss=squared_error, warm_start=True) for _ in range(2))
    model.fit(X, Y).set_params(n_estimators=7).fit(X, Y)
    np.testing.assert_array_equal(model.predict(X), whole.set_params(n_estimators=7).fit(X, Y).predict(X))
    np.testing.assert_allclose(model.train_score_, whole.train_score_)


def test_a_function_can_spoil_neither_the_targets_nor_the_scores():
    def in_place(y, raw):
        assert not y.flags.writeable
        raw -= y
        return raw, 1

    assert_same_fit(
        *(booster_for("squared_error", loss=loss).fit(X, Y) for loss in (in_place, squared_error))
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, raw: raw - y, "must return a pair"),
        (lambda y, raw: ((raw - y)[:, None], 1), r"gradients of shape \(400, 1\).*\(400,\)"),
        (lambda y, raw: (raw - y, y[1:]), r"hessians of shape \(399,\)"),
        (lambda y, raw: (np.where(y == Y[7], np.nan, raw - y), 1), "gradient that is NaN.*row 7"),
        (lambda y, raw: (raw - y, np.inf), "hessian that is NaN or infinite"),
        (lambda y, raw: (raw - y, np.where(y == Y[3], -2, 1)), r"negative hessian in 1 of 400.*row 3.*Clip"),
        (lambda y, raw: (raw - y, -np.ptp(raw) + 0.01), "negative hessian"),
        (lambda y, raw: (np.sign(raw - y), 0), "all 0"),
        (lambda y, raw: (raw - y, 1e40), "beyond 1e"),
    ],
)
def test_wrong_derivatives_are_refused(function, message):
    model = GradientBoostingRegressor(loss=function)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    assert not hasattr(model, "model_")


def test_a_model_fitted_with_functions_is_saved_without_them(tmp_path):
    model = GradientBoostingClassifier(
        loss=logistic,
        n_estimators=5,
        scoring=lambda model, X, y: model.score(X, y),
        callbacks=[lambda stage: None],
        checkpoint=tmp_path / "progress",
    )
    model.fit(X, Y > 0).save(tmp_path / "model")
    loaded = fastensemble.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(NEW), model.predict_proba(NEW))
    with pytest.raises(ValueError, match="was a function"):
        loaded.fit(X, Y > 0)


def test_outputs_of_any_scales_are_learned_as_with_the_built_in_loss():
    targets = np.column_stack([1e6 * Y, X[:, 3]])
    own, built_in = (
        booster_for("squared_error", n_estimators=15, loss=loss).fit(X, targets).predict(X) / [1e6, 1]
        for loss in (squared_error, "squared_error")
    )
    np.testing.assert_allclose(own, built_in, atol=0.02)


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ({}, {}),
        ({"early_stopping": True}, {}),
        ({}, {"X_val": (X, NEW), "y_val": (Y, Y_NEW)}),
        ({"scoring": "r2"}, {"X_val": NEW, "y_val": Y_NEW}),
    ],
    ids=["no validation", "held out", "two sets", "scorer"],
)
def test_callbacks_see_the_curves_of_a_function_go_on_in_a_warm_start(parameters, arguments):
    stages = []
    model = booster_for("squared_error", loss=squared_error, warm_start=True, **parameters)
    for n_rounds in (2, 4, 6):
        model.set_params(n_estimators=n_rounds, callbacks=[stages.append]).fit(X, Y, **arguments)
    np.testing.assert_allclose([each.train_score for each in stages], model.train_score_)
    np.testing.assert_allclose([each.validation_scores for each in stages], model.validation_scores_.T)
    whole = clone(model).set_params(callbacks=None).fit(X, Y, **arguments)
    np.testing.assert_allclose(model.validation_scores_, whole.validation_scores_)


def scaled_error(y, raw, factor=3.0):
    return factor * (raw - y), factor


@pytest.mark.parametrize("scoring", ["loss", "r2"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"loss": "absolute_error"}),
        ({"loss": "quantile"}, {"alpha": 0.2}),
        ({"loss": "tweedie"}, {"tweedie_power": 1.2}),
        ({}, {"loss": squared_error}),
        ({"loss": squared_error}, {"loss": "squared_error"}),
        ({"loss": squared_error}, {"loss": scaled_error}),
        ({"loss": partial(scaled_error, factor=1.0)}, {"loss": partial(scaled_error, factor=2.0)}),
    ],
)
def test_a_warm_start_does_not_join_the_curves_of_two_losses(first, second, scoring, tmp_path):
    stages, y, arguments = [], np.abs(Y), {"X_val": NEW, "y_val": np.abs(Y_NEW)}
    model = booster_for("squared_error", warm_start=True, scoring=scoring, **first).fit(X, y, **arguments)
    before = model.validation_score_
    model.set_params(n_estimators=5, callbacks=[stages.append], **second).fit(X, y, **arguments)
    np.testing.assert_allclose(model.train_score_, [np.nan] * 3 + [each.train_score for each in stages])
    np.testing.assert_array_equal(model.validation_score_[:3], before if scoring == "r2" else np.nan)
    np.testing.assert_allclose(model.validation_score_[3:], [each.validation_score for each in stages])
    assert np.isfinite([model.train_score_[3:], model.validation_score_[3:]]).all()
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(fastensemble.load(tmp_path / "model").train_score_, model.train_score_)


@pytest.mark.parametrize(("first", "second"), [("ls", "squared_error"), (squared_error, squared_error)])
def test_a_loaded_model_goes_on_with_the_curve_of_the_same_loss(first, second, tmp_path):
    booster_for("squared_error", loss=first, warm_start=True).fit(X, Y).save(tmp_path / "model")
    model = fastensemble.load(tmp_path / "model").set_params(loss=second, n_estimators=5).fit(X, Y)
    np.testing.assert_allclose(model.train_score_, clone(model).fit(X, Y).train_score_)
