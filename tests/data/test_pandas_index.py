"""pandas stores a frame's index as columns in Arrow and Parquet. They are no features there either."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from sklearn.base import clone

import fastensemble as fe
from fastensemble.data.sources import without_index
from tests.data.large_tables import assert_same_model

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "y"]).sort_values("y")
X, Y = FRAME[["a", "b"]], FRAME["y"]
MODEL = fe.GradientBoostingRegressor(n_estimators=3, random_state=0)
INDEXED = pytest.mark.parametrize(
    "frame",
    [FRAME, FRAME.rename_axis("id"), FRAME.set_index(Y.rank().rename("rank"), append=True)],
    ids=["unnamed", "named", "two levels"],
)


@INDEXED
def test_arrow_tables_give_the_model_and_predictions_of_their_frame(frame):
    table, expected = pa.Table.from_pandas(frame[["a", "b"]]), clone(MODEL).fit(X, Y)
    for each in (table, table.to_batches()[0], table.select(table.column_names[::-1])):
        assert set(without_index(each).column_names) == {"a", "b"}
        np.testing.assert_array_equal(expected.predict(each), expected.predict(X))
    assert_same_model(clone(MODEL).fit(table, Y), expected)


@INDEXED
def test_batches_leave_the_index_out(frame, tmp_path):
    frame.to_parquet(tmp_path / "all.parquet")
    table, expected = pa.Table.from_pandas(frame), clone(MODEL).fit(X, Y)
    for source in (tmp_path, ds.dataset(table), table.to_batches(70), [table]):
        assert_same_model(clone(MODEL).fit(fe.Batches(source, target="y")), expected)


def test_an_unnamed_index_is_known_without_the_metadata(tmp_path):
    X.to_parquet(tmp_path / "X.parquet")
    frame = pl.read_parquet(tmp_path / "X.parquet")
    assert (frame.width, without_index(frame).width) == (3, 2)
    assert_same_model(clone(MODEL).fit(frame, Y), clone(MODEL).fit(X, Y))


def test_the_index_of_the_targets_is_no_output():
    several = FRAME[["y", "a"]]
    assert_same_model(clone(MODEL).fit(X, pa.Table.from_pandas(several)), clone(MODEL).fit(X, several))
    with pytest.warns(UserWarning, match="column-vector"):
        assert_same_model(clone(MODEL).fit(X, pa.Table.from_pandas(FRAME[["y"]])), clone(MODEL).fit(X, Y))


def test_columns_may_choose_a_named_index():
    table = pa.Table.from_pandas(FRAME.rename_axis("id"))
    for source in ([table], ds.dataset(table)):
        model = clone(MODEL).fit(fe.Batches(source, target="y", columns=["id", "a"]))
        assert model.feature_names_in_.tolist() == ["id", "a"]
    with pytest.raises(ValueError, match="Give the index a name"):
        fe.Batches([table], columns=["__index_level_0__"])


def test_targets_and_weights_are_matched_by_position_whatever_their_index():
    weights = np.linspace(0.1, 1, len(Y))
    expected = clone(MODEL).fit(X, Y.to_numpy(), sample_weight=weights)
    model = clone(MODEL).fit(X, Y.reset_index(drop=True), sample_weight=pd.Series(weights))
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
