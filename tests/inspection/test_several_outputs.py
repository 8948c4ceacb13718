import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import brier_score_loss, log_loss, mean_pinball_loss, mean_squared_error
from sklearn.model_selection import KFold

import fastensemble as fe
from fastensemble.inspection import error_curve, importances, margins, member_variance
from tests.explain.variants import OFFSETS, TARGETS, VARIANTS, X, offset_for, outputs_of, variant

WORDS = TARGETS["words"]
IS_SECOND = (WORDS == ["low", "warm"]).to_numpy()


def pinball(y, predicted):
    pairs = zip(predicted.T, [0.45, 0.5, 0.55], strict=True)
    return np.mean([mean_pinball_loss(y, each, alpha=level) for each, level in pairs])


def share_of_mistakes(y, predicted):
    return np.mean(np.asarray(y) != predicted)


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("outputs", mean_squared_error),
        ("forest outputs", mean_squared_error),
        ("exposure", mean_squared_error),
        ("quantiles", pinball),
        ("quantile offsets", pinball),
        ("labels", share_of_mistakes),
        ("forest labels", share_of_mistakes),
        ("class offsets", share_of_mistakes),
    ],
)
def test_curves_score_each_stage_of_a_fitted_model_and_of_folds(name, metric):
    model, y, offset = variant(name), TARGETS[VARIANTS[name][1]], offset_for(name, len(X))
    expected = [metric(y, stage) for stage in model.staged_predict(X, **offset)]
    assert_allclose(error_curve(model, X, y, **offset).errors, expected)
    assert_allclose(error_curve(model, X, y, metric=metric, **offset).errors, expected)
    early, late = (
        {key: value[rows] for key, value in offset.items()} for rows in (slice(750), slice(750, None))
    )
    expected = metric(y[750:], clone(model).fit(X[:750], y[:750], **early).predict(X[750:], **late))
    for chosen in (None, metric):
        curve = error_curve(model, X, y, cv=KFold(2), metric=chosen, **offset)
        assert curve.fold_errors[1, -1] == pytest.approx(expected)


@pytest.mark.parametrize(("name", "metric"), [("log_loss", log_loss), ("brier", brier_score_loss)])
def test_probabilities_of_several_labels_are_scored_label_by_label(name, metric):
    model, y = variant("labels"), TARGETS["flags"]
    expected = metric(y.ravel(), outputs_of(model, X).ravel())
    assert error_curve(model, X, y, metric=name).errors[-1] == pytest.approx(expected)


def test_a_metric_for_one_prediction_is_refused_for_several_quantiles():
    with pytest.raises(ValueError, match="metric must be 'pinball_loss'"):
        error_curve(variant("quantiles"), X, TARGETS["number"], metric="squared_error")


@pytest.mark.parametrize(
    ("fitted", "changed"), [(0.7, 0.2), ([0.1, 0.9], [0.4, 0.6]), ([0.1, 0.9], None), (None, 0.2)]
)
def test_a_fitted_curve_goes_by_the_loss_of_the_fit_and_folds_by_the_parameters(fitted, changed, tmp_path):
    def loss_of(alpha):
        return {"loss": "quantile" if alpha else "squared_error", "alpha": alpha or 0.9}

    def error(model, alpha, rows):
        predicted = model.predict(X[rows])
        if alpha is None:
            return mean_squared_error(y[rows], predicted)
        pairs = zip(np.atleast_2d(predicted.T), np.ravel(alpha), strict=True)
        return np.mean([mean_pinball_loss(y[rows], each, alpha=level) for each, level in pairs])

    y, early, late = TARGETS["number"], slice(750), slice(750, None)
    model = fe.GradientBoostingRegressor(n_estimators=4, random_state=0, **loss_of(fitted))
    model.fit(X[early], y[early]).save(tmp_path / "model.fe")
    for each in (model, fe.load(tmp_path / "model.fe")):
        each.set_params(**loss_of(changed))
        assert error_curve(each, X[late], y[late]).errors[-1] == pytest.approx(error(each, fitted, late))
    expected = error(clone(model).fit(X[early], y[early]), changed, late)
    assert error_curve(model, X, y, cv=KFold(2)).fold_errors[1, -1] == pytest.approx(expected)


def test_an_offset_is_refused_where_it_has_no_effect():
    with pytest.raises(ValueError, match="a RandomForestClassifier takes none"):
        error_curve(variant("forest labels"), X, WORDS, offset=0)


def test_out_of_bag_curves_end_at_the_out_of_bag_errors():
    options, y = (
        {"n_estimators": 30, "max_depth": 4, "oob_score": True, "random_state": 0},
        TARGETS["outputs"],
    )
    model = fe.RandomForestRegressor(**options).fit(X, y)
    assert error_curve(model, X, y, cv="oob").errors[-1] == pytest.approx(
        mean_squared_error(y, model.oob_prediction_)
    )
    model = fe.RandomForestClassifier(**options).fit(X, WORDS)
    second = model.oob_decision_function_[:, 1]
    for metric, errors in (("error_rate", (second > 0.5) != IS_SECOND), ("brier", (second - IS_SECOND) ** 2)):
        assert error_curve(model, X, WORDS, cv="oob", metric=metric).errors[-1] == pytest.approx(
            errors.mean()
        )


@pytest.mark.parametrize("kind", [fe.RandomForestRegressor, fe.RandomForestClassifier])
def test_permutation_importance_is_the_mean_over_the_outputs(kind, guarded):
    rows = np.random.default_rng(0).integers(2, size=(4000, 3))
    model = kind(10, max_features=None, random_state=0).fit(rows, rows[:, :2])
    # Shuffling a column spoils one output of two, in half the rows.
    assert_allclose(importances(model, rows, rows[:, :2]).permutation, [0.25, 0.25, 0], atol=0.01)


def test_margins_of_several_labels_and_with_an_offset():
    model = variant("forest labels")
    second = outputs_of(model, X)
    assert_allclose(
        margins(model, X, WORDS[["tone", "level"]]), np.where(IS_SECOND, 1, -1) * (2 * second - 1)
    )
    model, y, offset = variant("binary offset"), TARGETS["two"], OFFSETS[:, 0]
    assert ((margins(model, X, y, offset=offset) > 0) == (model.predict(X, offset=offset) == y)).all()


def test_member_variance_is_summed_over_the_outputs():
    model, rows, y = fe.RandomForestRegressor(8, max_depth=3), X[["size", "count"]], TARGETS["number"]
    alone, twice = (member_variance(model, rows, each, rows) for each in (y, np.column_stack([y, y])))
    assert twice.variance == pytest.approx(2 * alone.variance, rel=0.02)
