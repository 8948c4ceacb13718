import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import fastensemble as fe
from fastensemble.tree import export_text, plot_tree
from tests.meta.cases import numbers

Y = np.repeat(["no", "yes"], [3, 1])


def first_conditions(column):
    lines = export_text(fe.DecisionTreeClassifier().fit(pl.DataFrame({"x": column}), Y)).splitlines()
    return [line.removeprefix("|-- ").partition(": ")[0] for line in lines]


def test_text_shows_names_categories_predictions_and_where_missing_values_go():
    frame = pd.DataFrame(
        {"town": ["Ayr", "Bath", "Cork", "Bath", "Bath"] * 60, "age": [20, 20, 20, 31, 31] * 60}
    )
    model = fe.DecisionTreeRegressor().fit(frame, [90, 1, 90, 2.5, 2.5] * 60)
    assert export_text(model) == (
        "|-- town = Bath or missing\n"
        "|   |-- age <= 25.5: 1, 20.0% of the weight\n"
        "|   |-- age > 25.5 or missing: 2.5, 40.0% of the weight\n"
        "|-- town in {Ayr, Cork}: 90, 40.0% of the weight\n"
    )
    assert "town in {Ayr and 1 more}" in export_text(model, max_levels=1)
    assert export_text(model, max_depth=0) == "37.2, 100.0% of the weight, 3 leaves not shown\n"


@pytest.mark.parametrize(
    ("low", "high", "limit"),
    [
        (0.1, 0.2, "0.15"),
        (1.7e9, 1.7e9 + 1, "1700000000.5"),
        (2**62, 2**62 + 1, str(2**62)),
        (datetime.date(2020, 1, 1), datetime.date(2020, 1, 3), "2020-01-02"),
        (datetime.datetime(2020, 1, 1, 10), datetime.datetime(2020, 1, 1, 11), "2020-01-01 10:30:00"),
        (datetime.time(9), datetime.time(11), "10:00:00"),
        (datetime.timedelta(seconds=10), datetime.timedelta(seconds=20), "15 s"),
    ],
)
def test_a_threshold_is_shown_in_the_columns_own_terms(low, high, limit):
    assert first_conditions([low] * 3 + [high]) == [f"x <= {limit} or missing", f"x > {limit}"]


@pytest.mark.parametrize("value", [1.0, "a"])
def test_a_split_may_be_on_missing_or_not(value):
    present = "x is not missing" if value == 1 else "x = a"
    assert sorted(first_conditions([value] * 3 + [None])) == sorted([present, "x is missing"])


def test_a_condition_lists_only_the_levels_that_reach_it():
    frame = pd.DataFrame({"x": list("abcd") * 60})
    lines = export_text(fe.DecisionTreeRegressor().fit(frame, [0, 1, 10, 11] * 60)).splitlines()
    assert [line.count("x = ") for line in lines] == [0, 1, 1, 0, 1, 1]


def test_names_may_be_given_and_must_fit():
    model = fe.DecisionTreeClassifier(max_depth=1).fit(*numbers(2))
    assert "x0 <=" in export_text(model)
    assert "a <=" in export_text(model, feature_names=list("abcd"))
    assert "high (p = 0." in export_text(model, class_names=["low", "high"])
    with pytest.raises(ValueError, match="feature_names has 1"):
        export_text(model, feature_names=["a"])
    with pytest.raises(TypeError, match="estimators_"):
        export_text(fe.BaggingClassifier())


def test_any_name_stays_plain_text():
    frame = pd.DataFrame({"$\\bad{$\nx": ["$\\oops$"] * 3 + ["b"]})
    model, figure = fe.DecisionTreeClassifier().fit(frame, Y), Figure()
    assert len(export_text(model).splitlines()) == 2
    ax = plot_tree(model, ax=figure.subplots())
    figure.draw_without_rendering()  # a formula like this would raise
    assert ax.texts[0].get_text().startswith("$\\bad{$\\nx =")


def test_the_plot_has_a_box_for_each_node_and_none_overlap():
    model, figure = fe.DecisionTreeClassifier(random_state=0).fit(*numbers(3)), Figure()
    ax = plot_tree(model, ax=figure.subplots(), max_depth=3)
    figure.draw_without_rendering()
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts if "weight" in text.get_text()]
    assert len(boxes) == len(export_text(model, max_depth=3).splitlines()) + 1
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
