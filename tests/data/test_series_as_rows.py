"""A list of pandas series or of named tuples is matched by label, if the labels are names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge

import fastensemble as fe

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=["a", "b", "c"])
Y = FRAME["a"] - 2 * FRAME["c"]
BOOSTER = fe.GradientBoostingRegressor(n_estimators=3, min_samples_leaf=2, random_state=0)
MODELS = pytest.mark.parametrize(
    "model", [BOOSTER, fe.VotingRegressor([("ours", BOOSTER), ("other", Ridge())])], ids=["booster", "vote"]
)


def rows_of(frame):
    """Every second row has its labels in reverse."""
    return [row[:: (-1) ** at] for at, (_, row) in enumerate(frame.iterrows())]


@MODELS
def test_rows_are_matched_by_label_in_predict_and_in_fit(model):
    expected = clone(model).fit(FRAME, Y).predict(FRAME)
    rows = rows_of(FRAME[["c", "a", "b"]])
    np.testing.assert_allclose(clone(model).fit(FRAME, Y).predict(rows), expected, rtol=1e-12)
    np.testing.assert_allclose(clone(model).fit(rows_of(FRAME), Y).predict(rows), expected, rtol=1e-12)


def test_rows_of_mixed_types_keep_their_values():
    frame = FRAME.assign(b=np.where(Y > 0, "up", "down"), c=pd.to_datetime(Y.rank(), unit="D"))
    fitted = clone(BOOSTER).fit(frame, Y)
    assert_array_equal(fitted.predict(rows_of(frame.iloc[:, ::-1])), fitted.predict(frame))


@MODELS
@pytest.mark.parametrize("other", [FRAME.iloc[1].rename({"a": "d"}), FRAME.iloc[1, :2], [1.0, 2.0, 3.0]])
def test_rows_with_other_labels_or_none_are_refused(model, other):
    with pytest.raises(ValueError, match=r"labels \['a', 'b', 'c'\], but row 1 is not"):
        clone(model).fit(FRAME, Y).predict([FRAME.iloc[0], other])


@pytest.mark.parametrize("index", [range(80), pd.date_range("2024-01-01", periods=80)])
def test_windows_of_a_time_series_are_read_by_position(index):
    series = Y.set_axis(index)
    windows = [series.iloc[at : at + 3] for at in range(77)]
    fitted = clone(BOOSTER).fit(windows, series.iloc[3:])
    assert_array_equal(fitted.predict(windows), fitted.predict(np.array(windows)))


@MODELS
@pytest.mark.parametrize("index", [False, True])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_named_tuples_are_matched_by_name(model, index):
    fitted = clone(model).fit(FRAME, Y)
    rows = list(FRAME[["c", "a", "b"]].itertuples(index=index))
    np.testing.assert_allclose(fitted.predict(rows), fitted.predict(FRAME), rtol=1e-12)


def test_renamed_fields_count_by_position_unless_others_have_moved():
    frame = FRAME.rename(columns={"b": "no identifier"})
    fitted = clone(BOOSTER).fit(frame, Y)
    assert_array_equal(fitted.predict(list(frame.itertuples(index=False))), fitted.predict(frame))
    with pytest.raises(ValueError, match="no identifier"):
        fitted.predict(list(frame.iloc[:, ::-1].itertuples(index=False)))
