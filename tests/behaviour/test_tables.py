import datetime
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import fastensemble
from fastensemble import ConformalRegressor
from fastensemble.explain import partial_dependence
from tests.behaviour.estimators import (
    ADABOOST,
    BAGGING,
    BOOSTERS,
    COMBINATIONS,
    COMMITTEES,
    CONFORMAL,
    ESTIMATORS,
    EVERY,
    FORESTS,
    RANDOM_FORESTS,
    TREES,
    as_target,
    assert_learns,
    assert_same,
    configured,
    each,
    estimate,
    mixed_frame,
    numbers,
    offering,
    output,
    quick,
    regressors,
    throughout,
)

STEPS = np.arange(400) % 4
Y = STEPS % 2  # needs every one of the four steps to be told from the next


def containers_of(X, folder):
    """Whole numbers from 0 to 100, in every container."""
    for dtype in "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 >f8 >i4 g O".split():  # noqa: SIM905
        yield X.astype(dtype)
    yield np.asfortranarray(X)
    yield np.repeat(X[::-1, ::-1], 2, axis=1)[::-1, ::-2]
    yield np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape)  # read-only and misaligned
    np.save(folder / "X.npy", X)
    yield np.load(folder / "X.npy", mmap_mode="r")
    yield X.tolist()
    for kind in (sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix):
        yield kind(X)
    yield sparse.csr_array(X.astype(np.int8))
    frame = pd.DataFrame(X, columns=list("abcd"))
    for dtype in (float, "Int64", "Float32", "int16[pyarrow]", "double[pyarrow]"):
        yield frame.astype(dtype)
    yield pl.from_pandas(frame)
    yield pa.concat_tables([pa.table(frame[:50]), pa.table(frame[50:])])


@each(regressors(ESTIMATORS))  # a table is read in the same way for classes
def test_every_container_gives_the_same_model(model, tmp_path):
    model, (X, y) = throughout(model, n_estimators=2), numbers(model)
    X = np.clip(np.round(X * 20), 0, 100)
    expected = output(model.fit(X, y), X)
    for table in containers_of(X, tmp_path):
        assert_same(output(model.fit(table, y), table), expected)
        assert_same(output(model, X[:3]), expected[:3])


@each(EVERY)
def test_frames_of_every_library_give_the_same_model(model):
    (frame, y), (new, y_new) = mixed_frame(model), mixed_frame(model, seed=1)
    expected = output(model.fit(frame, y), frame)
    assert model.score(new, y_new) > (0.65 if is_classifier(model) else 0.25)
    frame["day"] = frame["day"].dt.as_unit("ms")
    for table in (pl.from_pandas(frame), pa.table(frame)):
        assert_same(output(model.fit(table, y), table), expected)


@each(EVERY)
def test_the_callers_data_is_never_changed(model):
    model = quick(model)
    (X, y), (frame, _), weights = numbers(model, 400), mixed_frame(model), np.arange(400.0) % 3
    unsorted = sparse.csr_array((X.ravel(), np.tile([3, 0, 0, 1], 400), np.arange(401) * 4))
    arrays = [X, y, weights, unsorted.data, unsorted.indices, unsorted.indptr]
    copies, frame_copy = [array.copy() for array in arrays], frame.copy()
    for table in (X, unsorted, frame):
        output(model.fit(table, y, weights), table)
    assert_same(
        np.hstack([array.ravel() for array in arrays]), np.hstack([array.ravel() for array in copies])
    )
    assert_same(unsorted.indices, copies[4])
    pd.testing.assert_frame_equal(frame, frame_copy)


LEVELS = np.array(["b", "d", "a", "c"])[STEPS]
SECONDS = pd.Series(np.datetime64("2024-03-31T00:59:58") + STEPS)
TYPED_COLUMNS = {
    "object": pd.Series(LEVELS, dtype=object),
    "string": pd.Series(LEVELS, dtype="string"),
    "category": pd.Series(LEVELS, dtype="category"),
    "enum": pl.Series(LEVELS, dtype=pl.Enum(list("dcbae"))),
    "boolean": pd.Series(Y == 1),
    "nullable boolean": pd.Series(Y == 1, dtype="boolean"),
    "date": pl.Series([datetime.date(1850, 1, 1 + step) for step in STEPS]),
    "seconds": SECONDS,
    "zoned nanoseconds": SECONDS.dt.as_unit("ns").dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
    "duration": pd.Series(STEPS.astype("timedelta64[ms]")),
}


@each(ESTIMATORS)
def test_typed_columns_work_as_they_are(model):
    model = throughout(model, n_estimators=20)  # without noise, early stopping takes thousands of rounds
    for column in TYPED_COLUMNS.values():
        assert_learns(model, column.to_frame(), Y)


@each(ESTIMATORS)
def test_every_spelling_of_missing_means_missing(model):
    model = quick(model)
    for present in (1.5, "a", datetime.datetime(2020, 1, 1)):
        frames = [
            pd.DataFrame({"x": pd.Series([gap if label else present for label in Y], dtype=object)})
            for gap in (None, np.nan, pd.NaT, pd.NA)
        ]
        assert_learns(model, pl.DataFrame({"x": [None if label else present for label in Y]}), Y, frames[0])
        for frame in frames[1:]:
            assert_same(output(model, frame), output(model, frames[0]))


@each(ESTIMATORS)
@pytest.mark.parametrize("value", [[1, 2], {"a": 1}, object()], ids=["list", "dict", "object"])
def test_a_column_of_other_objects_is_refused_by_name(model, value):
    with pytest.raises((TypeError, ValueError), match="basket"):
        model.fit(pd.DataFrame({"x": STEPS, "basket": [value] * 400}), Y)


@each(EVERY)
def test_categories_are_matched_by_value(model):
    model, (frame, y) = quick(model), mixed_frame(model)
    expected = output(model.fit(frame, y), frame)
    reordered = frame["colour"].cat.reorder_categories(["grey", "red", "blue", "green"])
    assert_same(output(model, frame.assign(colour=reordered)), expected)
    assert_same(output(model, frame.astype({"colour": str, "shop": "category"})), expected)
    some = frame["colour"].isin(["grey", "green"])
    assert_same(
        output(model, frame[some].astype({"colour": str}).astype({"colour": "category"})), expected[some]
    )


@each(EVERY)
def test_an_unseen_level_counts_as_missing(model):
    model, (frame, y) = quick(model), mixed_frame(model)
    model.fit(frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1), y)
    assert_same(
        output(model, frame.assign(colour="pink", shop="new")),
        output(model, frame.assign(colour=None, shop=None)),
    )


@each(ESTIMATORS)
def test_there_is_no_limit_of_255_levels(model):
    level = np.arange(9000) % 600
    y = np.random.default_rng(0).integers(2, size=600)[level]
    frame = pd.DataFrame({"level": level.astype(str)})
    assert np.mean((estimate(model.fit(frame, y), frame) > 0.5) == y) > 0.99


@each(EVERY)
def test_columns_are_matched_by_name(model):
    model, (frame, y) = quick(model), mixed_frame(model)
    frame.columns = ["", 'a "b", [c] <d>', "größe\n{0} $x$", "day"]
    model.fit(frame, y)
    assert model.feature_names_in_.tolist() == frame.columns.tolist()
    assert_same(output(model, frame.iloc[:, ::-1]), output(model, frame))
    with pytest.raises(ValueError, match="- day"):
        model.predict(frame.drop(columns="day"))


@each(EVERY)
def test_duplicate_column_names_are_an_error(model):
    X, y = numbers(model)
    with pytest.raises(ValueError, match=r"duplicate.*'b'"):
        model.fit(pd.DataFrame(X, columns=list("abcb")), y)
    with pytest.raises(ValueError, match=r"duplicate.*'b'"):
        quick(model).fit(pd.DataFrame(X[:, :3], columns=list("abc")), y).predict(
            pd.DataFrame(X, columns=list("abcb"))
        )


@each(ESTIMATORS)
def test_integer_categories_predict_the_same_from_an_array(model):
    frame = pd.DataFrame({"code": pd.Categorical.from_codes(STEPS, [30, 1, 2, 0])})
    assert_learns(model, frame, Y)
    for n_rows in (3, 400):
        assert_same(output(model, frame.to_numpy(float)[:n_rows]), output(model, frame[:n_rows]))


@each(EVERY)
def test_a_column_that_changes_between_numbers_and_text_is_an_error(model):
    frame, y = mixed_frame(model)
    model = quick(model).fit(frame, y)
    with pytest.raises(ValueError, match=r"'size'.*text"):
        model.predict(frame.assign(size="1.5"))
    with pytest.raises(ValueError, match=r"'shop'.*text"):
        model.predict(frame.assign(shop=1.5))


@each(ESTIMATORS)
@pytest.mark.parametrize(
    ("heavy", "by_weight", "dtype"), [(0, False, float), (1, True, float), (1, False, str), (0, True, str)]
)
def test_a_new_missing_value_follows_the_child_with_more_weight(model, heavy, by_weight, dtype):
    y = np.where(STEPS == 0, heavy, 1 - heavy) if by_weight else np.where(STEPS == 0, 1 - heavy, heavy)
    frame = pd.DataFrame({"x": y.astype(dtype)})
    model.fit(frame, y, np.where(y == heavy, 10.0, 1.0) if by_weight else None)
    assert_same(output(model, pd.DataFrame({"x": [np.nan]})), output(model, frame[y == heavy][:1]))


@each(ESTIMATORS)
def test_a_split_may_be_missing_or_not(model):
    X = np.where(Y == 1, np.nan, np.random.default_rng(0).normal(size=400))[:, None]
    assert_learns(model, X, Y)
    assert (estimate(model, [[-np.inf], [np.inf], [0.0]]) < 0.5).all()


@each(ESTIMATORS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinite_and_huge_values_are_ordinary(model, dtype):
    top, step = np.finfo(dtype).max, np.arange(600) % 6
    values = np.array([-np.inf, -top, -0.9 * top, 0.9 * top, top, np.inf], dtype)
    assert_learns(model, values[step, None], step % 2)


@each(ESTIMATORS)
@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + STEPS,
        1 + STEPS * np.finfo(float).eps,
        2**24 + STEPS,
        2**62 + STEPS,
        STEPS.astype("u8") + 2**63,
    ],
    ids=["seconds", "last bit", "2**24", "2**62", "2**63"],
)
def test_64_bit_values_keep_their_precision(model, values):
    assert_learns(model, values[:, None], Y)
    assert_same(estimate(model, values[:4, None]) > 0.5, Y[:4])


@each(EVERY)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaling_a_feature_by_a_power_of_two_changes_nothing(model, dtype):
    model, (X, y), (new, _) = quick(model), numbers(model), numbers(model, seed=1)
    X, new, scales = X.astype(dtype), new.astype(dtype), np.array([2.0**-40, 2.0**40, 1, 1], dtype)
    assert_same(output(clone(model).fit(X * scales, y), new * scales), output(model.fit(X, y), new))


@each(EVERY)
def test_sparse_equals_dense_and_a_stored_zero_equals_an_absent_one(model):
    model, (X, y) = quick(model), numbers(model, 500, 8)
    stored = sparse.csr_array(np.where(np.abs(X) > [1.0, 1.7] * 4, X, 0))
    stored.data[::5], stored.data[1::50] = 0, np.nan
    X = stored.toarray()
    expected = output(model.fit(X, y), X)
    for table in (stored, sparse.csr_array(X)):
        assert_same(output(model.fit(table, y), table), expected)


@each(ESTIMATORS)
@pytest.mark.parametrize(("container", "is_sorted"), [(np.asarray, True), (sparse.csr_array, False)])
def test_a_column_of_nearly_all_zeros_gets_useful_bins(model, container, is_sorted):
    x = np.append(np.zeros(99_700), np.linspace(1, 2, 300))
    x = x if is_sorted else np.random.default_rng(0).permutation(x)
    model = configured(model, n_estimators=30) if "learning_rate" in model.get_params() else quick(model)
    if hasattr(model, "passthrough"):  # an unshuffled fold would hold all the rare values
        model.set_params(cv=0.3)
    model.fit(container(x[:, None]), ((x > 1.3) & (x < 1.7)).astype(int))
    assert_same(estimate(model, [[0], [1.25], [1.35], [1.65], [1.75]]) > 0.5, [0, 0, 1, 1, 0])


@each(ESTIMATORS)
@pytest.mark.filterwarnings("ignore:The first member")
def test_constant_and_all_missing_columns_are_harmless(model):
    frame = pd.DataFrame({"constant": 1.0, "gaps": np.nan, "nothing": None, "word": "a", "x": STEPS})
    assert_learns(model, frame, Y)
    assert_same(getattr(model, "feature_importances_", [0, 0, 0, 0, 1]), [0, 0, 0, 0, 1])
    useless = frame.drop(columns="x")
    if isinstance(model, ConformalRegressor):  # which predicts the median
        assert_same(model.fit(useless, Y).predict_interval(useless), [[0, 1]] * 400)
        return
    np.testing.assert_allclose(estimate(model.fit(useless, Y), useless), 0.5, atol=0.03)
    assert_same(getattr(model, "feature_importances_", 0), 0)
    np.testing.assert_allclose(estimate(model.fit(np.ones((400, 2)), Y), np.ones((1, 2))), 0.5, atol=0.03)


@each([*BOOSTERS, *FORESTS, *TREES, *BAGGING, ADABOOST[0], *COMMITTEES[:2]])
def test_two_rows_in_one_column_are_enough(model):
    low, high = estimate(model.fit([[0.0], [1.0]], [0, 1]), [[0.0], [1.0]])
    assert low < 0.5 < high


@each([ADABOOST[1], *COMMITTEES[2:], *CONFORMAL, *COMBINATIONS])
@pytest.mark.filterwarnings("ignore")
def test_two_rows_are_fitted_or_refused_with_a_reason_where_rows_are_drawn_or_held_out(model):
    X, reasons = np.array([[0.0], [1.0]]), r"n_splits|calibration|validation|held out|latest|split|train set"
    try:
        outputs = output(model.fit(X, [0, 1]), X)
    except ValueError as error:
        assert re.search(reasons, str(error))  # noqa: PT017
    else:
        assert np.abs(outputs).max() < 20


@each(offering("feature_importances_", ESTIMATORS))
def test_there_may_be_more_columns_than_rows(model):
    X = np.random.default_rng(0).normal(size=(40, 120))
    y = as_target(model, X[:, 77])
    assert model.fit(X, y).feature_importances_.argmax() == 77


@each(COMBINATIONS)
@pytest.mark.filterwarnings("ignore:The first member")
def test_useless_columns_give_every_row_the_same_prediction(model):
    frame = pd.DataFrame({"constant": np.ones(400), "gaps": np.nan, "word": "a"})
    outputs = output(model.fit(frame, Y), frame)
    assert np.isfinite(outputs).all()
    assert_same(outputs[1:], outputs[:-1])


@each(EVERY)
def test_no_rows_is_an_error(model):
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(np.empty((0, 4)), [])
    with pytest.raises(ValueError, match="0 sample"):
        quick(model).fit(*numbers(model)).predict(np.empty((0, 4)))


@each([*BOOSTERS, *RANDOM_FORESTS])  # the others grow and read their trees with the forests' kernels
def test_rows_times_columns_may_pass_2_to_the_31(model, tmp_path):
    n_rows, n_columns = 500_000, 4400
    y = np.zeros(n_rows, int)
    y[-40_000:] = 1
    X = sparse.csr_array((np.ones(40_000), (np.flatnonzero(y), np.full(40_000, n_columns - 1))))
    model = configured(model, n_estimators=1, max_features=None).fit(X, y)
    expected = estimate(model, X)
    assert_same(expected > expected.min(), y)
    dense = np.memmap(
        tmp_path / "holes", np.float32, "w+", shape=X.shape, order="F"
    )  # takes no room until written
    dense[:, -1] = y
    assert_same(estimate(model, dense), expected)
    assert_same(estimate(model, np.asarray(dense)[-2:]), expected[-2:])


def test_a_mistaken_name_in_a_wide_table_is_answered_with_the_nearest_ones():
    frame = pd.DataFrame(np.eye(60), columns=[*(f"reading {at}" for at in range(59)), "date"])
    model, y = fastensemble.GradientBoostingRegressor(n_estimators=1), np.arange(60.0)
    for call in (
        lambda: model.fit(frame, y, times="Date"),
        lambda: configured(model, monotonic_cst={"Date": 1}).fit(frame, y),
        lambda: model.fit(fastensemble.Batches([frame], target="Date")),
        lambda: partial_dependence(model.fit(frame, y), frame, "Date"),
    ):
        with pytest.raises(ValueError, match=r"'date', 'reading 0', .*' and 50 more"):
            call()
