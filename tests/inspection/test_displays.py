import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastensemble as fe
from fastensemble import inspection
from tests.meta.cases import numbers

NAMES = [
    "$\\bad{$",
    "_hidden",
    "c",
    "d",
]  # as formulas, or as Matplotlib's labels, these would fail or vanish


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


@pytest.fixture(scope="module")
def fitted():
    X, y = numbers(2)
    frame = pd.DataFrame(X, columns=NAMES)
    return fe.RandomForestClassifier(10, random_state=0).fit(frame, y), frame, y


def legend(ax):
    return [text.get_text().strip() for text in ax.get_legend().get_texts()]


def test_importances_are_bars_with_the_largest_on_top(ax, fitted):
    display = inspection.ImportanceDisplay.from_estimator(*fitted, max_columns=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == NAMES[1::-1]
    assert_array_equal([bar.get_width() for bar in display.bars_], display.importances["permutation"][1::-1])
    assert display.bars_.errorbar is not None
    with pytest.raises(ValueError, match="kind must be 'gain', or 'splits'"):
        inspection.ImportanceDisplay.from_estimator(fitted[0], kind="permutation", ax=ax)


def test_error_curves_of_several_models_share_a_plot(ax, fitted):
    model, frame, y = fitted
    models = {NAMES[0]: model, NAMES[1]: fe.AdaBoostClassifier(n_estimators=4)}
    display = inspection.ErrorCurveDisplay.from_estimators(models, frame, y, cv=2, ax=ax)
    assert legend(ax) == NAMES[:2]
    assert ax.get_ylabel() == "Cross-validated error rate"
    assert_array_equal(display.lines_[0].get_ydata(), inspection.error_curve(model, frame, y, cv=2).errors)
    assert display.lines_[1].get_xdata().tolist() == [1, 2, 3, 4]


def test_curves_of_different_metrics_are_refused(ax, fitted):
    curves = {metric: inspection.error_curve(*fitted, metric=metric) for metric in ("brier", "log_loss")}
    with pytest.raises(ValueError, match="one metric"):
        inspection.ErrorCurveDisplay(curves).plot(ax)


def test_margins_are_a_cumulative_distribution(ax, fitted):
    (line,) = inspection.MarginDisplay.from_estimator(*fitted, name=NAMES[0], ax=ax).lines_
    assert_array_equal(line.get_xdata()[1:], np.sort(inspection.margins(*fitted)))
    assert line.get_ydata()[-1] == 1


def test_the_smooth_losses_pass_through_one_and_bound_the_mistakes(ax):
    _, exponential, deviance = inspection.MarginLossDisplay().plot(ax).lines_
    assert_allclose(np.interp([0, -1], *exponential.get_data()), [1, np.e])
    assert_allclose(np.interp([0, -1], *deviance.get_data()), [1, np.log2(1 + np.e**2)])


def test_plotting_without_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        inspection.MarginLossDisplay().plot()
