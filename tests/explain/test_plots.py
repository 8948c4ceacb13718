import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.inspection import PartialDependenceDisplay

from fastensemble.explain import DependenceDisplay, ShapDisplay, partial_dependence, shap_explanation
from tests.explain.models import fitted, mixed_table

matplotlib.use("agg")
X, y = (part[:100] for part in mixed_table())
AWKWARD = "$x^{$"  # not a valid formula, so drawing it as one raises


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def labels_of(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_swarm_has_a_dot_for_each_value_and_the_largest_column_on_top():
    values = fitted("multiclass").shap_values(X)[:, 2, :-1]
    ax = ShapDisplay.from_estimator(fitted("multiclass"), X, target="mid").ax_
    dots = np.hstack([each.get_offsets()[:, 0] for each in ax.collections])
    np.testing.assert_array_equal(np.sort(dots), np.sort(values, axis=None))
    assert labels_of(ax) == X.columns[np.argsort(-np.abs(values).mean(axis=0))].tolist()


@pytest.mark.parametrize(("target", "sign"), [(None, 1), (False, -1)])
def test_the_waterfall_ends_at_the_rows_score(target, sign):
    ax = ShapDisplay.from_estimator(fitted("binary"), X, row=3, max_columns=2, target=target).ax_
    last = ax.patches[-1]
    assert last.get_x() + last.get_width() == pytest.approx(sign * fitted("binary").decision_function(X)[3])
    assert labels_of(ax)[-1] == "3 other columns"


def test_names_and_categories_stay_plain_text():
    rows = X.rename(columns={"size": AWKWARD}).assign(town=[AWKWARD, "b"] * 50)
    model = type(fitted("tree"))(max_depth=4).fit(rows, np.where(y > 1, AWKWARD, "$"))
    displays = [
        ShapDisplay.from_estimator(model, rows),
        ShapDisplay.from_estimator(model, rows, row=0),
        *(
            DependenceDisplay.from_estimator(model, rows, each, n_points=3)
            for each in ("town", AWKWARD, ["town", AWKWARD])
        ),
    ]
    for display in displays:
        display.figure_.canvas.draw()
    assert AWKWARD in labels_of(displays[0].ax_)
    assert f"town = {AWKWARD}" in labels_of(displays[1].ax_)
    assert displays[3].ax_.get_xlabel() == AWKWARD


@pytest.mark.parametrize("column", ["size", "when"])
def test_the_line_shows_the_dependence_and_the_missing_value_apart(column):
    found = partial_dependence(fitted("forest"), X, column, n_points=6)
    curve, missing = DependenceDisplay(found).plot().ax_.lines
    np.testing.assert_array_equal(curve.get_ydata(), found.average[:-1])
    assert missing.get_ydata()[0] == found.average[-1]


def test_a_plot_of_several_classes_needs_a_target():
    with pytest.raises(ValueError, match=r"one of the classes 'high', 'low', 'mid', but"):
        ShapDisplay.from_estimator(fitted("multiclass"), X)
    with pytest.raises(ValueError, match="regressor"):
        DependenceDisplay.from_estimator(fitted("forest"), X, "count", target=1)


def test_scikit_learn_plots_partial_dependence_on_a_raw_frame():
    rows = X.dropna(subset="town").replace({"town": {AWKWARD: "a b"}})
    display = PartialDependenceDisplay.from_estimator(
        fitted("boosting"), rows, ["size", "town"], categorical_features=["town"], grid_resolution=5
    )
    heights = [bar.get_height() for bar in display.axes_[0, 1].patches]
    np.testing.assert_allclose(heights, partial_dependence(fitted("boosting"), rows, "town").average)


def test_the_shap_package_plots_our_values():
    import shap

    rows = X.assign(town="Köln")
    explanation = shap_explanation(fitted("boosting"), rows)
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, fitted("boosting").predict(rows)
    )
    assert set(labels_of(shap.plots.beeswarm(explanation, show=False))) == set(X.columns)
    pyplot.figure()
    shap.plots.waterfall(explanation[0], show=False)
    assert "Köln = town" in labels_of(pyplot.gcf().axes[0])


def test_a_grid_from_a_nullable_column_shows_its_missing_value():
    frame = X.assign(town=X["town"].astype("string"))
    model, towns = fitted("boosting"), frame["town"].unique()
    display = DependenceDisplay.from_estimator(model, frame, "town", grids={"town": towns})
    drawn = dict(zip(labels_of(display.ax_), display.ax_.lines[0].get_xdata(), strict=True))
    assert drawn["(missing)"] == pytest.approx(model.predict(frame.assign(town=None)).mean())
