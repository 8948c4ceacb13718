"""Reading and exporting models with several outputs, quantiles, offsets, own losses and constraints."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from scipy.special import logit
from sklearn.base import is_classifier

import fastensemble as fe
from fastensemble.explain import DependenceDisplay, ShapDisplay, partial_dependence, shap_explanation
from fastensemble.export import onnx_inputs
from tests.explain.models import fitted, mixed_table, plain_rows
from tests.explain.variants import OFFSETS, VARIANTS, offset_for, outputs_of, variant
from tests.export.test_onnx import run
from tests.oracle import shapley as oracle

matplotlib.use("agg")
X = mixed_table()[0][:200]
every_variant = pytest.mark.parametrize("name", VARIANTS)


def raw_scores(model, rows, **offset):
    if hasattr(model, "decision_function"):
        return model.decision_function(rows, **offset)
    predicted = outputs_of(model, rows, **offset)
    if isinstance(model, fe.GradientBoostingClassifier):
        return logit(predicted)
    return np.log(predicted) if getattr(model, "loss", "") == "poisson" else predicted


def sum_of_trees(model, rows):
    total = sum(np.column_stack([tree.predict(rows) for tree in row]) for row in model.estimators_)
    return model.baseline_ + total


@every_variant
def test_explanations_add_up_to_the_prediction(name):
    model, offset = variant(name), offset_for(name, len(X))
    values, scores = model.shap_values(X, **offset), raw_scores(model, X, **offset)
    assert values.shape == (*scores.shape, X.shape[1] + 1)
    assert_allclose(values.sum(axis=-1), scores, atol=1e-11)
    assert_array_equal(model.shap_values(X[:1], **offset_for(name, 1)), values[:1])


def test_the_explained_quantiles_would_cross_unless_they_were_sorted():
    assert (np.diff(sum_of_trees(variant("quantiles"), X)) < 0).any()


@pytest.mark.parametrize("name", ["outputs", "labels", "forest outputs", "forest labels", "monotone forest"])
def test_values_and_the_table_of_trees_agree_with_the_definition(name):
    model = variant(name)
    trees = oracle.trees_in(model.trees_table())
    for row, found in zip(plain_rows(X[:3]), model.shap_values(X[:3]), strict=True):
        expected = np.sum([oracle.shapley_values(tree, row) for tree in trees], axis=0)
        if hasattr(model, "baseline_"):
            expected[:, -1] += model.baseline_
        else:
            expected /= len(trees)
        assert_allclose(np.atleast_2d(found), expected, atol=1e-11)


def test_the_table_names_the_outputs():
    assert list(variant("forest outputs").trees_table())[-2:] == ["value_plain", "value_$x^{$"]
    assert list(variant("labels").trees_table())[-3:] == ["value_0", "value_1", "value_2"]
    assert list(variant("quantiles").trees_table())[-3:] == ["value_0.45", "value_0.5", "value_0.55"]


@pytest.mark.parametrize("name", [name for name in VARIANTS if "forest" not in name])
def test_boosted_trees_add_up_to_the_raw_scores(name):
    model = variant(name)
    scores = raw_scores(model, X, **dict.fromkeys(offset_for(name, 1), 0))
    total = np.sort(sum_of_trees(model, X)) if "quantile" in name else sum_of_trees(model, X)
    assert_allclose(total.reshape(scores.shape), scores, atol=1e-12)


@every_variant
def test_dependence_is_the_mean_prediction_with_the_column_replaced(name):
    model, offset = variant(name), offset_for(name, len(X))
    found = partial_dependence(model, X, "size", n_points=3, individual=True, **offset)
    expected = np.stack([outputs_of(model, X.assign(size=size), **offset) for size in found.grids[0]], axis=1)
    assert_allclose(found.individual, expected, rtol=1e-12)
    assert_allclose(found.average, expected.mean(axis=0), rtol=1e-12)
    assert np.shape(found.outputs) == expected.shape[2:]


@pytest.mark.parametrize("name", ["monotone", "monotone forest"])
def test_dependence_obeys_a_monotonic_constraint(name):
    curves = partial_dependence(variant(name), X, "count", individual=True).individual
    assert np.diff(curves).max() <= 0


@every_variant
def test_an_exported_model_predicts_what_the_original_does(name):
    model, offset = variant(name), offset_for(name, len(X))
    outputs = run(model, onnx_inputs(model, X, **offset))
    assert_allclose(outputs[-1], outputs_of(model, X, **offset), rtol=1e-9, strict=True)
    if is_classifier(model):
        assert_array_equal(outputs[0], model.predict(X, **offset))


@pytest.mark.parametrize("name", ["quantiles", "labels", "class offsets"])
def test_the_reference_implementation_of_the_specification_agrees(name):
    model, offset = variant(name), offset_for(name, 30)
    outputs = ReferenceEvaluator(model.to_onnx()).run(None, onnx_inputs(model, X[:30], **offset))
    assert_allclose(outputs[-1], outputs_of(model, X[:30], **offset), rtol=1e-9)


def test_an_offset_does_not_take_the_input_of_a_column_of_that_name():
    rows, offset = X.rename(columns={"count": "offset"}), OFFSETS[:200, 0]
    model = fe.GradientBoostingRegressor(n_estimators=2).fit(rows, rows["offset"], offset=offset)
    inputs = onnx_inputs(model, rows, offset=offset)
    assert list(inputs)[-1] == "offset_"
    assert_allclose(run(model, inputs)[0], model.predict(rows, offset=offset))


@pytest.mark.parametrize(
    "read",
    [
        lambda model, **offset: model.shap_values(X, **offset),
        lambda model, **offset: partial_dependence(model, X, "size", **offset),
        lambda model, **offset: onnx_inputs(model, X, **offset),
        lambda model, **offset: ShapDisplay.from_estimator(model, X, **offset),
    ],
)
def test_an_offset_is_needed_if_and_only_if_fit_had_one(read):
    with pytest.raises(ValueError, match="fitted with an offset"):
        read(variant("exposure"))
    with pytest.raises(ValueError, match="fitted without an offset"):
        read(fitted("forest"), offset=0)


@pytest.mark.parametrize(
    ("name", "target", "position", "words"),
    [
        ("outputs", "$x^{$", 1, "prediction of output $x^{$"),
        ("forest labels", "tone", 1, "probability of label tone = warm"),
        ("quantiles", 0.55, 2, "prediction of quantile 0.55"),
        ("class offsets", "low", 1, "of class low"),
    ],
)
def test_plots_show_the_chosen_output_and_name_it(name, target, position, words):
    model, offset = variant(name), offset_for(name, len(X))
    scores = raw_scores(model, X, **offset)[:, position]
    ax = ShapDisplay.from_estimator(model, X, target=target, row=7, **offset).ax_
    assert ax.patches[-1].get_x() + ax.patches[-1].get_width() == pytest.approx(scores[7])
    assert ax.get_xlabel().lower().endswith(words)
    display = DependenceDisplay.from_estimator(model, X, "count", target=target, **offset)
    assert_array_equal(display.ax_.lines[0].get_ydata(), display.dependence.average[:, position])
    assert display.ax_.get_ylabel().endswith(words)
    display.figure_.draw_without_rendering()
    pyplot.close("all")
    explanation = shap_explanation(model, X, target=target, **offset)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, scores, atol=1e-11)
    with pytest.raises(ValueError, match="target must be one of the"):
        ShapDisplay.from_estimator(model, X, target=0.9 if name == "quantiles" else None, **offset)


@pytest.mark.parametrize(("levels", "nearest"), [([0.1, 0.6, 0.9], 1), ([0.3, 0.7], 0), ([0.1, 0.2], 1)])
def test_plots_of_quantiles_show_the_level_nearest_to_the_median(levels, nearest):
    model = fe.GradientBoostingRegressor(loss="quantile", alpha=levels, n_estimators=3).fit(
        X, np.arange(len(X))
    )
    assert_array_equal(shap_explanation(model, X).values, model.shap_values(X)[:, nearest, :-1])


@pytest.mark.parametrize("kind", [fe.GradientBoostingRegressor, fe.RandomForestRegressor])
def test_plots_of_calibrated_intervals_show_their_prediction(kind):
    model = fe.ConformalRegressor(kind(n_estimators=3), random_state=0).fit(X, np.arange(len(X)))
    last = ShapDisplay.from_estimator(model, X, row=7).ax_.patches[-1]
    assert last.get_x() + last.get_width() == pytest.approx(model.predict(X)[7])
    line = DependenceDisplay.from_estimator(model, X, "count", grids={"count": [2]}).ax_.lines[0]
    assert line.get_ydata()[0] == pytest.approx(model.predict(X.assign(count=2)).mean())
    pyplot.close("all")


def test_an_offset_frame_is_matched_to_the_classes_by_name():
    rng = np.random.default_rng(0)
    X, y = rng.random((90, 2)), np.tile(list("abc"), 30)
    offset = pd.DataFrame(rng.normal(size=(90, 3)), columns=list("abc"))
    model = fe.GradientBoostingClassifier(n_estimators=2).fit(X, y, offset=offset)
    totals = model.shap_values(X, offset=offset[list("cab")]).sum(axis=-1)
    np.testing.assert_allclose(totals, model.decision_function(X, offset=offset), atol=1e-12)
