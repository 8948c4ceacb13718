import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_poisson_deviance, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastensemble
from fastensemble import GradientBoostingClassifier, GradientBoostingRegressor
from fastensemble.boosting.offset_scoring import offset_scorer
from tests.boosting.boosters import LOSSES, assert_same_fit, booster_for, curved, quick_default
from tests.oracle import losses as oracle


def claims(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(n_rows, 3)), np.log(rng.uniform(0.05, 8, n_rows))
    rate = np.where(X[:, 0] > 0, 2.0, 0.5)
    return X, rng.poisson(rate * np.exp(offset)), offset, rate


def case_for(name, n_rows=400):
    rng, (X, y) = np.random.default_rng(1), curved(n_rows)
    offset = 2 + rng.normal(size=(n_rows, 3) if name == "softmax" else n_rows)
    y = {"logistic": y > 0.5, "exponential": y > 0.5, "softmax": np.digitize(y, [0, 1])}.get(name, np.exp(y))
    return X, y, offset, rng.uniform(0.2, 3, n_rows)


def test_log_exposure_gives_the_rates_and_scales_the_counts():
    (X, y, offset, _), (new, _, new_offset, rate) = claims(3000), claims(500, seed=1)
    model = quick_default(loss="poisson").fit(X, y, offset=offset)
    assert np.abs(np.log(model.predict(new, offset=0) / rate)).mean() < 0.08
    np.testing.assert_allclose(
        model.predict(new, offset=new_offset), model.predict(new, offset=0) * np.exp(new_offset)
    )


@pytest.mark.parametrize("name", LOSSES)
def test_the_baseline_is_the_best_constant_given_the_offset(name):
    X, y, offset, weights = case_for(name)
    baseline = booster_for(name).fit(X, y, weights, offset=offset).baseline_
    raw, parameter = baseline + offset.reshape(len(y), -1), LOSSES[name][1]
    if name in ("quantile", "huber"):
        share = np.average(y <= raw[:, 0], weights=weights)
        assert share == pytest.approx(parameter if name == "quantile" else 0.5, abs=0.01)
        return
    gradients = oracle.derivatives(name, y.astype(float), raw.T, parameter)[0]
    np.testing.assert_allclose(np.average(gradients, axis=1, weights=weights), 0, atol=1e-6)


@pytest.mark.parametrize("name", ["squared_error", "quantile", "huber"])
def test_without_a_link_an_offset_is_taken_off_the_target_at_full_precision(name):
    X, y, offset, _ = case_for(name)
    offset *= 1e9
    with_offset, plain = (
        booster_for(name).fit(X, y + offset, offset=offset),
        booster_for(name).fit(X, y + offset - offset),
    )
    assert_same_fit(with_offset, plain)
    np.testing.assert_array_equal(with_offset.predict(X, offset=offset), plain.predict(X) + offset)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_method_of_a_classifier_adds_the_offset(n_classes):
    X, y, offset, _ = case_for("logistic" if n_classes == 2 else "softmax")
    model = booster_for("logistic").fit(X, y, offset=offset)
    raw, chances = model.decision_function(X, offset=offset), model.predict_proba(X, offset=offset)
    np.testing.assert_allclose(raw, model.decision_function(X, offset=0 * offset) + offset)
    np.testing.assert_allclose(
        chances, softmax(raw, axis=1) if n_classes > 2 else expit(np.outer(raw, [-1, 1]))
    )
    np.testing.assert_allclose(model.predict_log_proba(X, offset=offset), np.log(chances))
    assert model.score(X, y, offset=offset) == np.mean(model.classes_[chances.argmax(axis=1)] == y)
    assert model.train_score_[-1] == pytest.approx(log_loss(y, chances), rel=1e-5)
    for name in ("predict", "predict_proba", "decision_function"):
        *_, last = getattr(model, f"staged_{name}")(X, offset=offset)
        np.testing.assert_array_equal(last, getattr(model, name)(X, offset=offset))


@pytest.mark.parametrize(
    "parameters", [{}, {"n_estimators": 8}, {"scoring": "neg_mean_poisson_deviance"}], ids=str
)
def test_validation_rows_are_judged_with_their_offset(parameters):
    (X, y, offset, _), (new, y_new, new_offset, _) = claims(500), claims(200, seed=1)
    weights = np.arange(200) % 3
    model = quick_default(loss="poisson", **parameters).fit(
        X, y, offset=offset, X_val=new, y_val=y_new, offset_val=new_offset, sample_weight_val=weights
    )
    stages = model.staged_predict(new, offset=new_offset)
    expected = [mean_poisson_deviance(y_new, each, sample_weight=weights) for each in stages]
    np.testing.assert_allclose(np.abs(model.validation_score_), expected, rtol=1e-5)


def test_a_row_of_weight_zero_takes_its_offset_with_it():
    (X, y, offset, _), kept = claims(300), np.arange(300) % 3 > 0
    assert_same_fit(
        booster_for("poisson").fit(X, y, kept * 1.0, offset=offset),
        booster_for("poisson").fit(X[kept], y[kept], offset=offset[kept]),
    )


def test_levels_are_ranked_by_their_rates_and_not_by_their_exposures():
    rng = np.random.default_rng(0)
    level = rng.integers(4, size=2000)
    offset = np.log([50, 8, 20, 1.0])[level]
    y = rng.poisson(np.array([1, 2, 3, 4.0])[level] * np.exp(offset))
    model = booster_for("poisson").fit(pd.DataFrame({"level": level.astype(str)}), y, offset=offset)
    assert model.model_.features[0][2][1:].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["squared_error", "poisson", "softmax"])
def test_a_warm_start_with_an_offset_equals_one_fit(name):
    X, y, offset, _ = case_for(name)
    model = booster_for(name, warm_start=True).fit(X, y, offset=offset)
    with pytest.raises(ValueError, match="offset in both fits"):
        model.set_params(n_estimators=7).fit(X, y)
    assert_same_fit(
        model.fit(X, y, offset=offset), booster_for(name, n_estimators=7).fit(X, y, offset=offset)
    )


@pytest.mark.parametrize("name", ["poisson", "logistic"])
def test_a_model_fitted_with_an_offset_never_predicts_without_one(name, tmp_path):
    X, y, offset, _ = case_for(name)
    model = booster_for(name).fit(X, y, offset=offset)
    model.save(tmp_path / "model")
    for each in (model, fastensemble.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.predict(X, offset=offset), model.predict(X, offset=offset))
        for method in (name for name in dir(each) if name.startswith(("predict", "staged", "decision"))):
            with pytest.raises(ValueError, match="fitted with an offset"):
                getattr(each, method)(X[:1])
    with pytest.raises(ValueError, match="fitted without an offset"):
        model.fit(X, y).predict(X, offset=offset)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("poisson", {"offset": np.zeros(399)}, "offset has 399"),
        ("poisson", {"offset": np.r_[0, -np.inf, np.zeros(398)]}, "offset is missing.*row 1"),
        ("poisson", {"offset": np.full(400, 365.0)}, "logarithm"),
        ("poisson", {"offset": ["a"] * 400}, "offset must hold numbers"),
        ("poisson", {"offset": np.zeros((400, 2))}, "offset has 2 column"),
        ("softmax", {"offset": np.zeros(400)}, "needs 3"),
        ("poisson", {"offset": 0, "X_val": np.ones((2, 5)), "y_val": [1, 2]}, "offset_val"),
        ("poisson", {"offset_val": 0, "X_val": np.ones((2, 5)), "y_val": [1, 2]}, "offset_val"),
    ],
)
def test_a_wrong_offset_is_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        booster_for(name).fit(*case_for(name)[:2], **arguments)


def test_a_search_routes_offsets_to_fit_and_to_its_scorer():
    X, y, offset, _ = claims(400)
    model = GradientBoostingRegressor(loss="poisson", n_estimators=5, random_state=0)
    predicted = clone(model).fit(X[200:], y[200:], offset=offset[200:]).predict(X[:200], offset=offset[:200])
    with sklearn.config_context(enable_metadata_routing=True):
        scorers = {
            None: r2_score(y[:200], predicted),
            offset_scorer("neg_mean_poisson_deviance"): -mean_poisson_deviance(y[:200], predicted),
        }
        for scoring, expected in scorers.items():
            search = GridSearchCV(
                model, {"n_estimators": [5]}, scoring=scoring, cv=KFold(2), error_score="raise"
            )
            assert search.fit(X, y, offset=offset).cv_results_["split0_test_score"] == pytest.approx(
                [expected]
            )


def test_a_scorer_of_offsets_needs_routing_or_every_score_would_be_nan():
    with pytest.raises(RuntimeError, match="enable_metadata_routing=True"):
        offset_scorer("r2")


def test_a_pipeline_routes_offsets_to_a_scorer_of_probabilities_and_groups_to_the_splitter():
    X, y, offset, _ = case_for("logistic")
    pipeline = make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=3, random_state=0))
    with sklearn.config_context(enable_metadata_routing=True):
        results = cross_validate(
            pipeline,
            X,
            y,
            cv=GroupKFold(2),
            scoring=offset_scorer("neg_log_loss"),
            return_estimator=True,
            return_indices=True,
            params={"offset": offset, "groups": np.arange(400) // 10},
        )
        rows, fitted = results["indices"]["test"][0], results["estimator"][0]
        expected = log_loss(y[rows], fitted.predict_proba(X[rows], offset=offset[rows]))
    assert results["test_score"][0] == pytest.approx(-expected)
    assert not fitted[-1].do_early_stopping_


@pytest.mark.parametrize("kind", ["two classes", "three classes", "labels", "own loss"])
def test_levels_are_ranked_by_what_the_offset_leaves_for_every_loss(kind):
    """The offset knows most of each level's effect, so the levels' mean targets say little of the rest."""
    rng = np.random.default_rng(0)
    level, n_scores = rng.integers(300, size=16_000), {"three classes": 3, "labels": 2}.get(kind, 1)
    known, rest = rng.normal(size=(2, 300, n_scores))[:, level]
    frame, offset = pd.DataFrame({"level": level.astype(str)}), 2 * known
    if kind == "own loss":
        model, y = (
            GradientBoostingRegressor(loss=lambda y, raw: (raw - y, 1.0)),
            offset + rest + rng.normal(size=rest.shape),
        )
    elif kind == "three classes":
        model, y = GradientBoostingClassifier(), (offset + rest + rng.gumbel(size=rest.shape)).argmax(axis=1)
    else:
        model, y = GradientBoostingClassifier(), rng.random(rest.shape) < expit(offset + rest)
    model.set_params(n_estimators=30, learning_rate=0.2, random_state=0).fit(
        frame, y.squeeze(), offset=offset
    )
    learned = sum(np.column_stack([tree.predict(frame) for tree in trees]) for trees in model.estimators_)
    if kind == "three classes":
        rest = rest - rest.mean(axis=1, keepdims=True)
    assert np.corrcoef(learned[:, 0], rest[:, 0])[0, 1] > 0.7


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ("eval_set", "X_val and y_val"),
        ("init_score", "offset"),
        ("eval_metric", "scoring"),
        ("callbacks", "n_iter_no_change"),
    ],
)
def test_another_librarys_argument_is_answered_with_ours(argument, advice):
    with pytest.raises(TypeError, match=f"{argument}.*{advice}"):
        GradientBoostingRegressor().fit([[0], [1]], [0, 1], **{argument: None})


@pytest.mark.parametrize("scoring", [None, ["r2", "neg_mean_absolute_error"], {"fit": "r2"}, "rmse"])
def test_what_is_not_one_scorer_is_refused_before_a_search_begins(scoring):
    with pytest.raises(ValueError, match="scoring must be a function, or one of"):
        offset_scorer(scoring)


def test_an_array_without_dimensions_is_one_offset_for_all_the_rows():
    X, y, _, _ = claims(200)
    found, expected = (
        GradientBoostingRegressor(n_estimators=3, random_state=0).fit(X, y, offset=offset)
        for offset in (np.array(0.5), 0.5)
    )
    np.testing.assert_array_equal(found.predict(X, offset=np.array(2)), expected.predict(X, offset=2))
    with pytest.raises(ValueError, match="offset is missing"):
        found.predict(X, offset=np.ma.masked)


def test_the_name_of_a_column_is_no_offset():
    X, y, _, _ = claims(200)
    with pytest.raises(ValueError, match=r"offset is 'a'.*column's values"):
        GradientBoostingRegressor().fit(pd.DataFrame(X, columns=list("abc")), y, offset="a")
