"""Whole boosters against the oracle and against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble, metrics

from tests.boosting.boosters import LOSSES, booster_for
from tests.kernels.guards import guarded_buffers
from tests.oracle import losses
from tests.oracle.bins import bin_table, split_up
from tests.oracle.tables import coarse_table, target_for
from tests.oracle.trees import Limits, Newton, check_tree


def check_booster(name, X, y, weights, limits, l2, container=np.asarray):
    fitted = booster_for(name, **vars(limits), l2_regularization=l2).fit(container(X), y, weights)
    model, rows, parameter = fitted.model_, np.arange(len(X)), LOSSES[name][1]
    weights = np.ones(len(X)) if weights is None else weights / np.median(weights)
    if name in ("poisson", "tweedie"):  # the penalty is relative to a target of mean 1
        l2 *= np.average(y, weights=weights) ** (2 - (parameter or 1))
    bins, trees = bin_table(X, model.features), split_up(model.trees)
    scores = np.repeat(model.baseline[:, None], len(X), axis=1)
    for _ in range(3):
        residuals = y - scores[0]
        own = losses.lower_quantile(np.abs(residuals), parameter, weights) if name == "huber" else parameter
        gradients, hessians = losses.derivatives(name, y, scores, own)
        if name == "quantile":
            gradients[0, residuals == 0] = 0
        for output in range(len(scores)):
            tree, newton = next(trees), Newton(gradients[output] * weights, hessians[output] * weights, l2)
            scale = (newton.gradients**2 / (newton.hessians + 1e-3)).sum()
            root_gain = newton.cost(np.ones((1, len(X))), rows) - sum(
                newton.cost(np.isin(rows, part)[None], rows)
                for node, part in tree.rows_by_node(bins, rows).items()
                if node in (1, 2)
            )
            tree.gain = tree.gain * (root_gain[0] / (tree.gain[0] or 1))  # only their proportions are shown
            for leaf, part in check_tree(tree, bins, rows, weights, newton, limits, 1e-5 * scale, 0).items():
                if name == "quantile":
                    step = losses.lower_quantile(residuals[part], own, weights[part])
                elif name == "huber":
                    step = losses.huber_step(residuals[part], own, weights[part])
                else:
                    step = newton.step(part)
                if name == "squared_error" or abs(step) < 5:  # larger steps through a link are cut short
                    assert tree.value[leaf, 0] == pytest.approx(0.2 * step, rel=1e-4, abs=1e-5)
            scores[output] += tree.predict(bins)[:, 0]
    assert next(trees, None) is None


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("l2", [0.0, 3.0])
def test_every_tree_is_the_greedy_one_for_its_loss(name, weighted, l2):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 300, 3, missing=[0.15, 0, 0.15])
    weights = rng.uniform(0.2, 4, 300) if weighted else None
    check_booster(name, X, target_for(name, rng, X), weights, Limits(7, min_samples_leaf=4), l2)


@settings(max_examples=40)
@given(
    st.sampled_from(["squared_error", "logistic", "softmax"]),
    st.integers(4, 70),
    st.sampled_from([1, 2, 4, 29]),
    st.builds(
        Limits,
        st.sampled_from([None, 2, 3, 10]),
        st.sampled_from([None, 1, 3]),
        st.sampled_from([2, 9]),
        st.sampled_from([1, 2, 7]),
    ),
    st.booleans(),
    st.integers(0, 999),
)
def test_trees_are_greedy_under_any_limits(name, n_rows, n_columns, limits, as_sparse, seed):
    rng = np.random.default_rng(seed)
    X = coarse_table(rng, n_rows, n_columns, 5, missing=0.1, zeros=0.85 * as_sparse)
    with guarded_buffers():
        container = sparse.csr_array if as_sparse else np.asarray
        check_booster(name, X, target_for(name, rng, X), None, limits, 0.5, container)


@pytest.mark.parametrize("name", LOSSES)
def test_boosting_starts_from_the_best_constant(name):
    rng = np.random.default_rng(0)
    X, weights = coarse_table(rng, 201, 2), rng.uniform(0.1, 3, 201)
    y = target_for(name, rng, X)
    baseline = booster_for(name).fit(X, y, weights).model_.baseline
    kernel, parameter = ("quantile", 0.5) if name == "huber" else (name, LOSSES[name][1])

    def loss(constant):
        scores = np.repeat(constant[:, None], len(y), axis=1)
        return weights @ losses.pointwise(kernel, y, scores if name == "softmax" else scores[0], parameter)

    for step in 1e-3 * np.eye(len(baseline)):
        assert loss(baseline) <= min(loss(baseline + step), loss(baseline - step))


def exponential_loss(y, score, sample_weight):
    return np.average(np.exp(-(2 * y - 1) * score), weights=sample_weight)


@pytest.mark.parametrize(
    ("name", "parameters", "method", "metric", "arguments"),
    [
        ("squared_error", {}, "predict", metrics.mean_squared_error, {}),
        ("squared_error", {"loss": "absolute_error"}, "predict", metrics.mean_absolute_error, {}),
        ("quantile", {}, "predict", metrics.mean_pinball_loss, {"alpha": 0.75}),
        ("poisson", {}, "predict", metrics.mean_poisson_deviance, {}),
        ("gamma", {}, "predict", metrics.mean_gamma_deviance, {}),
        ("tweedie", {}, "predict", metrics.mean_tweedie_deviance, {"power": 1.3}),
        ("tweedie", {"tweedie_power": 1.0}, "predict", metrics.mean_poisson_deviance, {}),
        ("tweedie", {"tweedie_power": 1.01}, "predict", metrics.mean_tweedie_deviance, {"power": 1.01}),
        ("logistic", {}, "predict_proba", metrics.log_loss, {}),
        ("softmax", {}, "predict_proba", metrics.log_loss, {}),
        ("exponential", {}, "decision_function", exponential_loss, {}),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_reported_scores_are_the_usual_metrics(name, parameters, method, metric, arguments, weighted):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 3000, 3, missing=0.1)
    y = target_for(name, rng, X) * (37 if method == "predict" else 1)
    w, w_val = (rng.uniform(0, 3, 2500), rng.uniform(0, 70, 500)) if weighted else (None, None)
    model = booster_for(name, subsample=0.8, **parameters)
    model.fit(X[:2500], y[:2500], w, X_val=X[2500:], y_val=y[2500:], sample_weight_val=w_val)
    for reported, rows, weights in (
        (model.train_score_, slice(2500), w),
        (model.validation_score_, slice(2500, None), w_val),
    ):
        stages = getattr(model, f"staged_{method}")(X[rows])
        expected = [metric(y[rows], stage, sample_weight=weights, **arguments) for stage in stages]
        np.testing.assert_allclose(reported, expected, rtol=1e-4)


def test_hubers_reported_loss_keeps_the_delta_of_the_first_round():
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 501, 3)
    y = 37 * target_for("huber", rng, X)
    model, delta = booster_for("huber").fit(X, y), np.quantile(np.abs(y - np.median(y)), 0.75)
    expected = [losses.pointwise("huber", y, stage, delta).mean() for stage in model.staged_predict(X)]
    np.testing.assert_allclose(model.train_score_, expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["squared_error", "poisson", "gamma", "logistic", "softmax"])
@pytest.mark.parametrize(("n_rows", "tolerance"), [(1500, 1e-5), (6000, 2e-3)], ids=["wide", "packed"])
def test_predictions_agree_with_scikit_learns_histogram_booster(name, n_rows, tolerance):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, n_rows, 3, 8, missing=0.1)
    y, ours = (
        target_for(name, rng, X),
        booster_for(name, n_estimators=4, max_leaf_nodes=5, min_samples_leaf=30),
    )
    method = "predict_proba" if hasattr(ours, "predict_proba") else "predict"
    theirs = getattr(ensemble, f"Hist{type(ours).__name__}")(
        loss=ours.loss,
        max_iter=4,
        learning_rate=0.2,
        max_leaf_nodes=5,
        min_samples_leaf=30,
        early_stopping=False,
    )
    predictions = [getattr(model.fit(X, y), method)(X) for model in (ours, theirs)]
    np.testing.assert_allclose(*predictions, atol=tolerance)


@pytest.mark.parametrize("name", ["squared_error", "huber"])
def test_predictions_and_importances_agree_with_scikit_learns_exact_booster(name):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 1001, 3)
    y, shape = target_for(name, rng, X), {"n_estimators": 4, "max_depth": 2, "max_leaf_nodes": None}
    ours = booster_for(name, **shape).fit(X, y)
    theirs = ensemble.GradientBoostingRegressor(
        learning_rate=0.2, min_samples_leaf=5, **shape, **LOSSES[name][0]
    )
    np.testing.assert_allclose(ours.predict(X), theirs.fit(X, y).predict(X), atol=2e-3)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=2e-3)


@pytest.mark.parametrize("sign", [1, -1], ids=["largest", "smallest"])
@pytest.mark.parametrize(
    "parameters", [{"loss": "absolute_error"}, {"loss": "quantile", "alpha": 0.4}, {"loss": "huber"}]
)
def test_robust_losses_learn_when_most_targets_equal_the_extreme_one(parameters, sign):
    X = np.random.default_rng(0).random((600, 2))
    y = sign * np.where(X[:, 0] < 0.25, 1.0, 5.0)
    model = booster_for("squared_error", n_estimators=40, **parameters).fit(X, y)
    assert np.abs(model.predict(X) - y).mean() < 0.05


def test_a_rate_that_diverges_is_an_error():
    X = np.random.default_rng(0).random((3000, 2))
    with pytest.raises(ValueError, match="learning_rate=50"):
        booster_for("squared_error", n_estimators=60, learning_rate=50).fit(X, X[:, 0])


@pytest.mark.parametrize("name", ["gamma", "logistic", "exponential", "softmax"])
def test_each_stage_is_the_model_of_that_many_rounds(name):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 300, 3)
    y = target_for(name, rng, X)
    models = [booster_for(name, n_estimators=count, subsample=0.7).fit(X, y) for count in (1, 2, 3)]
    for method in ("predict",) if name == "gamma" else ("predict", "predict_proba", "decision_function"):
        stages = list(getattr(models[-1], f"staged_{method}")(X))
        np.testing.assert_array_equal(stages, [getattr(model, method)(X) for model in models])


def test_path_smoothing_pulls_each_node_toward_its_parent():
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 300, 3, missing=0.1)
    y = target_for("squared_error", rng, X)
    model = (
        booster_for("squared_error", n_estimators=1, path_smoothing=20.0, l2_regularization=3.0)
        .fit(X, y)
        .model_
    )
    [tree] = split_up(model.trees)
    steps, reached = (
        np.zeros(len(tree.feature)),
        tree.rows_by_node(bin_table(X, model.features), np.arange(300)),
    )
    for parent in np.flatnonzero(tree.feature >= 0):
        for node in tree.child[parent] + np.arange(2):
            steps[node] = ((y - y.mean())[reached[node]].sum() + 20 * steps[parent]) / (
                len(reached[node]) + 3 + 20
            )
    np.testing.assert_allclose(tree.value[tree.feature < 0, 0], 0.2 * steps[tree.feature < 0], atol=1e-6)


def test_as_many_thresholds_as_values_give_the_exact_search():
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 3000, 3, 15, missing=[0.1, 0, 0.1])
    y = target_for("squared_error", rng, X)
    exact, drawn = (booster_for("squared_error", max_thresholds=count).fit(X, y) for count in (None, 16))
    np.testing.assert_array_equal(drawn.predict(X), exact.predict(X))


def test_a_single_threshold_is_drawn_evenly_among_those_that_leave_enough_rows():
    X = np.repeat(np.arange(10.0), 10)[:, None]
    stumps = booster_for(
        "squared_error",
        n_estimators=1000,
        learning_rate=1e-4,
        max_leaf_nodes=2,
        min_samples_leaf=25,
        max_thresholds=1,
    )
    trees = split_up(stumps.fit(X, X[:, 0]).model_.trees)
    rows_on_left, counts = np.unique([tree.cover[1] for tree in trees], return_counts=True)
    assert rows_on_left.tolist() == [30, 40, 50, 60, 70]
    np.testing.assert_allclose(counts, 200, atol=45)
