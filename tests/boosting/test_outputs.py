import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import d2_pinball_score, get_scorer, log_loss, mean_pinball_loss, r2_score

import fastensemble
from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from tests.boosting.boosters import assert_same_fit, curved, quick_default, squared_error

LEVELS = [0.1, 0.5, 0.9]


def three_targets(n_rows, seed=0):
    X, y = curved(n_rows, seed)
    return X, np.c_[y, X[:, 3] + 0.2 * y, np.abs(X[:, 4])]


(X, Y), (NEW, Y_NEW) = three_targets(600), three_targets(400, seed=1)
KINDS = pytest.mark.parametrize(
    ("model", "y", "y_new"),
    [
        (quick_default(), Y, Y_NEW),
        (quick_default(loss="huber"), Y, Y_NEW),
        (quick_default(loss="poisson"), np.abs(Y), np.abs(Y_NEW)),
        (quick_default(loss=squared_error), Y, Y_NEW),
        (quick_default(loss="quantile", alpha=LEVELS), Y[:, 0], Y_NEW[:, 0]),
        (quick_default(GradientBoostingClassifier), Y > 0.5, Y_NEW > 0.5),
    ],
    ids=["targets", "huber", "poisson", "own loss", "quantiles", "labels"],
)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "gamma"])
def test_outputs_of_any_scales_are_all_learned_by_one_tree_a_round(loss):
    y, y_new = ((each + 12) * [1e-6, 1, 1e6] for each in (Y, Y_NEW))
    model = quick_default(loss=loss, n_estimators=50, min_samples_leaf=5, learning_rate=0.2).fit(X, y)
    assert r2_score(y_new, model.predict(NEW), multioutput="raw_values").min() > 0.4
    assert (model.n_outputs_, model.n_trees_per_iteration_, model.apply(NEW).shape) == (3, 1, (400, 50))


def test_several_labels_follow_the_conventions_of_scikit_learns_forests():
    y = pd.DataFrame({"hot": np.where(Y[:, 1] > 0, "yes", "no"), "far": np.where(Y[:, 2] > 1, "far", "near")})
    model = quick_default(GradientBoostingClassifier, n_estimators=20).fit(X, y)
    assert [each.tolist() for each in model.classes_] == [["no", "yes"], ["far", "near"]]
    chances = np.array(model.predict_proba(X))
    assert chances.shape == (2, 600, 2)
    assert not hasattr(model, "decision_function")
    assert model.score(X, y) == (model.predict(X) == y).all(axis=1).mean() > 0.95
    np.testing.assert_array_equal(list(model.staged_predict_proba(X))[-1], chances)
    expected = np.mean([log_loss(y[name], each) for name, each in zip(y, chances, strict=True)])
    assert model.train_score_[-1] == pytest.approx(expected, rel=1e-4)


def test_quantiles_cover_what_they_should():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(6000, 2))
    y = 3 * X[:, 0] + (0.2 + X[:, 1]) * rng.normal(size=6000)
    model = quick_default(loss="quantile", alpha=LEVELS).fit(X[:3000], y[:3000])
    predicted, y_new = model.predict(X[3000:]), y[3000:]
    np.testing.assert_allclose((y_new[:, None] <= predicted).mean(axis=0), LEVELS, atol=0.035)
    assert np.corrcoef(np.ptp(predicted, axis=1), X[3000:, 1])[0, 1] > 0.85
    shares = [
        d2_pinball_score(y_new, each, alpha=level) for each, level in zip(predicted.T, LEVELS, strict=True)
    ]
    assert model.score(X[3000:], y_new) == pytest.approx(np.mean(shares))


def test_quantiles_never_cross_at_any_stage_or_with_an_offset():
    model = quick_default(
        loss="quantile", alpha=np.array([0.49, 0.5, 0.51]), n_estimators=30, min_samples_leaf=2
    )
    model.fit(X, Y[:, 0], offset=X[:, 0])
    assert all(np.diff(stage).min() >= 0 for stage in model.staged_predict(NEW * 3, offset=NEW[:, 0]))
    assert np.diff(model._predict(NEW * 3, 0)).min() < 0  # the sums of the trees do cross


def test_a_list_of_one_level_keeps_its_axis():
    model = quick_default(loss="quantile", alpha=[0.3], n_estimators=10).fit(X, Y[:, 0])
    assert model.predict(NEW).shape == (400, 1)
    assert model.train_score_[-1] == pytest.approx(
        mean_pinball_loss(Y[:, 0], model.predict(X), alpha=0.3), rel=1e-4
    )


@KINDS
def test_vector_leaves_stop_early_save_and_resume(model, y, y_new, tmp_path):
    model, frame, new = (
        clone(model).set_params(n_iter_no_change=2, tol=3e-3),
        *(
            pd.DataFrame(each).rename(columns=str).assign(level=np.round(each[:, 3] * 6).astype(str))
            for each in (X, NEW)
        ),
    )
    arguments = {
        "X": frame,
        "y": y,
        "sample_weight": np.arange(600) % 3,
        "X_val": (frame, new),
        "y_val": (y, y_new),
    }
    whole = clone(model).fit(**arguments)
    assert whole.validation_score_.argmin() + 1 == whole.n_estimators_ > 3
    model.set_params(checkpoint=tmp_path / "progress", callbacks=[lambda stage: stage.n_estimators == 2])
    assert model.fit(**arguments).n_estimators_ == 2
    assert_same_fit(model.fit(**arguments), whole)
    whole.save(tmp_path / "model")
    np.testing.assert_array_equal(fastensemble.load(tmp_path / "model").predict(new), whole.predict(new))


@KINDS
def test_vector_leaves_take_a_warm_start_with_an_offset_and_groups(model, y, y_new):
    model, arguments = (
        clone(model).set_params(warm_start=True),
        {"offset": X[:, 0] / 4, "groups": np.arange(600) // 9},
    )
    whole = clone(model).set_params(n_estimators=5).fit(X, y, **arguments)
    assert whole.n_estimators_ == 5
    model.set_params(n_estimators=2).fit(X, y, **arguments)
    model.set_params(n_estimators=5).fit(X, y, **arguments)
    np.testing.assert_array_equal(model.model_.trees.values, whole.model_.trees.values)
    np.testing.assert_allclose(model.validation_score_, whole.validation_score_, rtol=1e-12)


@pytest.mark.parametrize(
    ("kind", "scoring"), [(GradientBoostingRegressor, "r2"), (GradientBoostingClassifier, "roc_auc")]
)
def test_several_outputs_can_be_scored(kind, scoring):
    y, y_new = (Y > 0.5) * 1, (Y_NEW > 0.5) * 1
    model = quick_default(kind, n_estimators=4, scoring=scoring).fit(X, y, X_val=NEW, y_val=y_new)
    assert model.validation_score_[-1] == pytest.approx(get_scorer(scoring)(model, NEW, y_new), rel=1e-4)


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"loss": "quantile", "alpha": [0.9, 0.1]}, Y[:, 0], "ascending"),
        ({"loss": "quantile", "alpha": [0.5, 1.0]}, Y[:, 0], "alpha"),
        ({"loss": "quantile", "alpha": []}, Y[:, 0], "alpha"),
        ({"loss": "quantile", "alpha": LEVELS}, Y, "one target"),
        ({"loss": "huber", "alpha": LEVELS}, Y[:, 0], "needs loss='quantile'"),
        ({"alpha": LEVELS}, Y[:, 0], "alpha.*has no effect"),
    ],
)
def test_levels_that_make_no_sense_are_refused(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingRegressor(**parameters).fit(X, y)


@pytest.mark.parametrize("alpha", [[0.2, 0.5, 0.8], [0.1, 0.9], 0.5], ids=str)
def test_a_warm_start_keeps_its_levels(alpha):
    model = quick_default(loss="quantile", alpha=LEVELS, n_estimators=2, warm_start=True).fit(X, Y[:, 0])
    with pytest.raises(ValueError, match="warm_start"):
        model.set_params(alpha=alpha, n_estimators=4).fit(X, Y[:, 0])
