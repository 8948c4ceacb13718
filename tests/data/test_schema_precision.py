import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastensemble as fe
from fastensemble.data.schema import read_training_table

START = dt.datetime(2024, 3, 10, 6, 59, 59)
SPANS = [dt.timedelta(0), dt.timedelta(milliseconds=1100), None, dt.timedelta(days=-30_000)]
SECONDS = [0, 1.1, np.nan, -30_000 * 86_400]


def moments(start):
    return [None if span is None else start + span for span in SPANS]


def containers(values):
    return [
        [[value] for value in values],
        pd.DataFrame({"x": values}),
        pd.DataFrame({"x": values}, dtype=object),
        pl.DataFrame({"x": values}),
        pa.table({"x": values}),
        pa.table({"x": values}).to_pandas(types_mapper=pd.ArrowDtype),
    ]


def numbers(schema, X):
    return schema.read(X, "Model").column(0)


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        (moments(START), SECONDS),
        (moments(START.replace(tzinfo=dt.UTC)), SECONDS),
        (SPANS, SECONDS),
        ([dt.date(1969, 12, 31), dt.date(1970, 1, 2), None], [-172_800, 0, np.nan]),
        ([dt.time(1, 0, 0, 500_000), dt.time(2), None], [-3599.5, 0, np.nan]),
    ],
)
def test_times_become_the_same_seconds_in_every_container(values, seconds):
    for X in containers(values):
        assert_array_equal(read_training_table(X)[1].column(0), seconds)


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_the_unit_and_zone_change_nothing(unit):
    naive = pd.Series(moments(START)).dt.as_unit(unit)
    schema, _ = read_training_table(pd.DataFrame({"x": moments(START)}))
    assert_array_equal(numbers(schema, naive.to_numpy()[:, None]), SECONDS)
    assert_array_equal(numbers(schema, naive.to_numpy().astype(f">M8[{unit}]")[:, None]), SECONDS)
    assert_array_equal(numbers(schema, [[value] for value in naive.to_numpy()]), SECONDS)
    assert_array_equal(numbers(schema, naive.astype("category").to_frame("x")), SECONDS)
    utc = naive.dt.tz_localize("UTC")
    schema, _ = read_training_table(utc.to_frame("x"))
    zoned = utc.dt.tz_convert("America/New_York").to_frame("x")
    for X in (zoned, zoned.to_numpy(), pl.from_pandas(zoned), pa.table(zoned)):
        assert_array_equal(numbers(schema, X), SECONDS)


def test_nanoseconds_survive_beside_a_placeholder_date():
    times = np.datetime64(START, "ns") + np.arange(4).astype("m8[ns]")
    times[0] = np.datetime64("1700-01-01")
    assert_array_equal(read_training_table(times[:, None])[1].column(0)[1:], [1e-9, 2e-9, 3e-9])


def test_dates_may_be_categories():
    days = pd.to_datetime(["2024-01-02", "2024-01-01"])
    schema, table = read_training_table(pd.DataFrame({"x": pd.Categorical(days)}))
    assert table.column(0).tolist() == [2, 1]
    assert numbers(schema, pl.DataFrame({"x": [dt.date(2024, 1, 2), dt.date(2000, 1, 1)]})).tolist() == [2, 0]


@pytest.mark.parametrize("other", [START.replace(tzinfo=dt.UTC), 1.0, dt.timedelta(1), "2024-01-01"])
def test_a_datetime_cannot_be_swapped_for_another_kind(other):
    for fitted, given in ((START, other), (other, START)):
        schema, _ = read_training_table(pd.DataFrame({"x": [fitted]}))
        with pytest.raises(ValueError, match=r"Column 'x' held .* in fit, but now holds"):
            schema.read(pd.DataFrame({"x": [given]}), "Model")


@pytest.mark.parametrize(("base", "dtype"), [(2**62, "i8"), (-(2**62), "i8"), (2**63 + 2**20, "u8")])
def test_neighbouring_huge_integers_stay_distinct(base, dtype):
    ids = np.array([[base + 1], [base + 2], [base + 3]], dtype=dtype)
    for X in (ids, sparse.csr_array(ids), pd.DataFrame(ids), [[*row, 0.5] for row in ids.tolist()]):
        schema, table = read_training_table(X)
        assert not schema.is_plain
        assert_array_equal(table.column(0), [1, 2, 3])
    nullable = pa.table({"x": pa.array([base + 1, None, base + 2], pa.from_numpy_dtype(dtype))})
    objects = [[value] for value in nullable["x"].to_pylist()]
    for X in (
        nullable,
        pl.from_arrow(nullable),
        pd.DataFrame({"x": pd.arrays.IntegerArray(ids[[0, 0, 1], 0], np.array([False, True, False]))}),
        objects,
    ):
        assert_array_equal(read_training_table(X)[1].column(0), [1, np.nan, 2])


def test_subtracting_the_origin_never_overflows():
    schema, _ = read_training_table(np.array([[2**62], [2**62 + 1]]))
    assert_array_equal(numbers(schema, np.array([[-(2**63)], [0]])), [-3 * 2.0**62, -(2.0**62)])
    assert_array_equal(numbers(schema, np.array([[2**64 - 1]], dtype=np.uint64)), [3 * 2.0**62])
    assert_array_equal(numbers(schema, np.array([[2.0**62], [np.inf]], dtype=np.float32)), [0, np.inf])


@pytest.mark.parametrize("shift", [0, 777])  # whether any of the values is among the sampled rows
@pytest.mark.parametrize("n_placeholders", [100, 100_000])
@pytest.mark.parametrize(
    ("values", "placeholder"),
    [
        (np.arange(8), 2**63 - 1),
        (np.arange(8), -(2**63)),
        (np.arange(8, dtype=np.uint64), 2**64 - 1),
        (2**60 + np.arange(8), -1),
        (-(2**60) + np.arange(8), 0),
        (np.append(np.arange(1, 8), 10**18), 0),
        (np.datetime64(START, "us") + np.arange(8).astype("m8[us]"), np.datetime64("9999-12-31")),
    ],
)
def test_a_placeholder_in_most_rows_does_not_merge_the_other_values(
    values, placeholder, n_placeholders, shift
):
    X = np.append(values, np.full(n_placeholders, placeholder, values.dtype))[:, None]
    X, y = np.roll(X, shift), np.roll(np.minimum(np.arange(len(X)), 8), shift)
    for arguments in [(X, y), (fe.Batches([(X[:50], y[:50]), (X[50:], y[50:])]),)]:
        assert_array_equal(fe.DecisionTreeClassifier().fit(*arguments).predict(X), y)


@pytest.mark.parametrize("base", [2**53, 2**60, -(2**62), 2**64 - 2**14])
def test_a_huge_integer_as_a_float_is_refused_only_beside_a_threshold(base):
    gap = int(np.spacing(abs(float(base))))
    steps = np.arange(-2 * gap, 3 * gap, max(gap // 8, 1))
    ids = np.array([base + step for step in steps.tolist()])[:, None]
    model = fe.DecisionTreeClassifier().fit(ids, steps > gap)
    is_clear = ids[:, 0].astype(float) != float(base + gap)
    assert_array_equal(model.predict(ids[is_clear].astype(float)), steps[is_clear] > gap)
    with pytest.raises(ValueError, match=r"Column 0 held integers beyond 2\*\*53.*float64.*nullable"):
        model.predict([[float(base + gap)]])


def test_huge_integers_that_a_missing_value_made_floats_predict_the_same_or_are_refused():
    steps = np.arange(200)
    X = pd.DataFrame({"unused": 2**60 + steps % 2, "id": 2**60 + 1 + steps * 10**6})
    model = fe.DecisionTreeClassifier().fit(X, steps // 50)
    gappy = X.astype("Int64").reindex(range(201))
    for floats in (gappy.astype(float), fe.Batches([gappy.astype(float)])):
        assert_array_equal(model.predict(floats), model.predict(gappy))
    coarse = gappy.astype(np.float32)
    for method in (model.predict, model.apply, model.shap_values):
        for floats in (coarse, coarse.to_numpy()):
            with pytest.raises(ValueError, match=r"Column 'id' held integers beyond 2\*\*53.*float32"):
                method(floats)
        with pytest.raises(ValueError, match=r"batch 0: Column 'id' held integers beyond"):
            method(fe.Batches([coarse.assign(unused=0)]))
