import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastensemble.data.schema import read_training_table

DECLARED = ["unused", "z", "c", "b", "a"]


def two_dictionaries(values, **options):
    return pa.chunked_array(
        [pa.array(part, pa.string()).dictionary_encode(**options) for part in (values[:2], values[2:])]
    )


TEXT_COLUMNS = {
    "pandas category": lambda values: pd.DataFrame({"x": pd.Categorical(values, DECLARED, ordered=True)}),
    "pandas object category": lambda values: pd.DataFrame(
        {"x": pd.Categorical(values, pd.Index(DECLARED, dtype=object))}
    ),
    "pandas python string": lambda values: pd.DataFrame({"x": pd.array(values, "string[python]")}),
    "polars categorical": lambda values: pl.DataFrame({"x": values}, {"x": pl.Categorical}),
    "polars enum": lambda values: pl.DataFrame({"x": values}, {"x": pl.Enum(DECLARED)}),
    "polars string": lambda values: pl.DataFrame({"x": values}, {"x": pl.String}),
    "arrow dictionaries": lambda values: pa.table({"x": two_dictionaries(values)}),
    "arrow nulls in dictionaries": lambda values: pa.table(
        {"x": two_dictionaries(values, null_encoding="encode")}
    ),
    "arrow null in dictionary": lambda values: pa.table(
        {"x": pa.array(values, pa.string()).dictionary_encode("encode")}
    ),
    "arrow string": lambda values: pa.table({"x": pa.array(values, pa.string())}),
    "arrow view": lambda values: pa.table({"x": pa.array(values, pa.string_view())}),
    "numpy string": lambda values: np.array(values, np.dtypes.StringDType(na_object=None))[:, None],
}


def codes(schema, X):
    return schema.read(X, "Model").column(0).tolist()


@pytest.mark.parametrize("repeats", [1, 40])
@pytest.mark.parametrize("container", TEXT_COLUMNS)
def test_text_is_matched_by_value_and_unseen_levels_are_missing(container, repeats):
    build = TEXT_COLUMNS[container]
    schema, table = read_training_table(build(["c", "a", None, "b"] * repeats))
    assert schema.levels(0) == ("a", "b", "c")
    assert table.column(0).tolist() == [3, 1, 0, 2] * repeats
    assert codes(schema, build(["z", "c", None] * repeats)) == [0, 3, 0] * repeats
    assert codes(schema, build([None] * 3 * repeats)) == [0] * 3 * repeats
    assert codes(schema, np.array([["b"], ["q"]] * repeats)) == [2, 0] * repeats


@pytest.mark.parametrize("repeats", [1, 40])
def test_every_spelling_of_missing_is_missing(repeats):
    values = ["a", None, np.nan, pd.NA, pd.NaT, np.str_("b")] * repeats
    for X in (pd.DataFrame({"x": values}, dtype=object), [[value] for value in values]):
        assert read_training_table(X)[1].column(0).tolist() == [1, 0, 0, 0, 0, 2] * repeats


@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_there_may_be_thousands_of_levels(dtype):
    order = np.random.default_rng(0).permutation(3000)
    X = pd.DataFrame({"x": [f"{number:04}" for number in order]}, dtype=dtype)
    schema, table = read_training_table(X)
    assert_array_equal(table.column(0), order + 1)
    assert_array_equal(codes(schema, X[100:300]), order[100:300] + 1)


@pytest.mark.parametrize("repeats", [1, 40])
def test_integer_categories_match_whatever_their_dtype(repeats):
    schema, _ = read_training_table(pd.DataFrame({"x": pd.Categorical([30, 1, 10**9], [10**9, 30, 5, 1])}))
    assert_array_equal(schema.levels(0), [1, 30, 10**9])
    assert codes(schema, np.array([[30.0], [np.nan], [1.5], [1e9]] * repeats)) == [2, 0, 0, 3] * repeats
    assert codes(schema, np.array([[1], [0], [30]] * repeats, dtype=np.uint8)) == [1, 0, 2] * repeats
    assert codes(schema, pl.DataFrame({"x": [None, 30] * repeats})) == [0, 2] * repeats


def test_huge_integer_categories_stay_distinct_and_refuse_floats():
    X = np.array([[2**64 - 1], [2**64 - 2]], dtype=np.uint64)
    schema, table = read_training_table(X, [0])
    assert table.column(0).tolist() == [2, 1]
    assert codes(schema, [[2**64 - 2], [None]]) == [1, 0]
    with pytest.raises(ValueError, match="Column 0 has integer categories beyond"):
        schema.read(X.astype(float), "Model")


@pytest.mark.parametrize("repeats", [1, 40])
@pytest.mark.parametrize("ids", [[10**20 + 1, 10**20 + 2, None], [2**63 + 1, 2**63 + 2, -1]])
def test_integers_that_no_type_tells_apart_are_numbers_but_no_categories(ids, repeats):
    ids = ids * repeats
    objects, decimals = (
        pd.DataFrame({"x": ids}, dtype=object),
        pa.table({"x": pa.array(ids, pa.decimal128(38))}),
    )
    for X in (objects, decimals, pl.DataFrame({"x": ids}, {"x": pl.Int128})):
        assert_array_equal(read_training_table(X)[1].column(0), np.array(ids, float))
        with pytest.raises(ValueError, match=r"Column 'x' holds huge numbers.*text"):
            read_training_table(X, ["x"])
    with pytest.raises(ValueError, match=r"Column 'x' holds huge numbers.*text"):
        read_training_table(objects.astype("category"))


def test_intervals_from_cut_are_categories():
    schema, table = read_training_table(pd.DataFrame({"x": pd.cut([7, 1, 99], [0, 5, 9])}))
    assert schema.levels(0) == ("(0, 5]", "(5, 9]")
    assert table.column(0).tolist() == [2, 1, 0]


def test_a_numeric_column_may_arrive_as_categories():
    schema, _ = read_training_table(pd.DataFrame({"x": [1.0, 2.0]}))
    assert_array_equal(codes(schema, pd.DataFrame({"x": pd.Categorical([9, None, 4])})), [9, np.nan, 4])


@pytest.mark.parametrize(("fitted", "given"), [("1", 1), (1, "1")])
def test_text_and_numbers_cannot_stand_in_for_each_other(fitted, given):
    schema, _ = read_training_table(pd.DataFrame({"x": [fitted]}))
    for X in (pd.DataFrame({"x": [given]}), np.array([[given]])):
        with pytest.raises(ValueError, match=rf"Column 'x' held .* \(such as {given!r}"):
            schema.read(X, "Model")


def test_a_wholly_missing_column_fits_any_type():
    schema, _ = read_training_table([["a"]])
    assert codes(schema, np.array([[np.nan]])) == [0]
    for X in (np.full((9, 1), np.nan), pl.DataFrame({"x": [None]}, {"x": pl.String})):
        schema, _ = read_training_table(X)
        assert schema.is_plain
        assert_array_equal(codes(schema, [["a"]]), [np.nan])
    assert read_training_table(np.array([[np.nan]] * 8 + [[1.0]]))[0].empty == ()


@pytest.mark.parametrize(
    "chosen", [["b"], [1], (np.int64(1),), np.array([False, True, False]), pd.Index(["b"])]
)
def test_categorical_features_adds_to_the_text_columns(chosen):
    X = pd.DataFrame({"a": [1, 2, 3], "b": [5, 5, -1], "c": ["x", "x", "x"]})
    schema, table = read_training_table(X, chosen)
    assert schema.level_counts == {1: 2, 2: 1}
    assert table.column(1).tolist() == [2, 2, 1]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ("a", "is 'a'"),
        (0, "is 0"),
        (["z"], "names the column 'z'"),
        ([2], "names the column 2"),
        ([-1], "names the column -1"),
        ([True], "length 1"),
        ([0.5], "0.5"),
        (["a", 1], "must be"),
        (iter(["a"]), "must be"),  # a second fit would find it empty
        ({True, False}, "must be"),
    ],
)
def test_bad_categorical_features_are_explained(chosen, message):
    with pytest.raises(ValueError, match=f"categorical_features .*{message}"):
        read_training_table(pd.DataFrame({"a": [1], "b": [2]}), chosen)


def test_a_mask_that_is_a_series_is_matched_by_name():
    schema, _ = read_training_table(pd.DataFrame({"a": [1], "b": [2]}), pd.Series({"b": True, "a": False}))
    assert schema.level_counts == {1: 1}


def test_an_integer_that_names_one_column_and_numbers_another_is_refused():
    X = pd.DataFrame([[7, 8, 9]], columns=[1, 2, 3])
    assert read_training_table(X, [3])[0].level_counts == {2: 1}
    with pytest.raises(ValueError, match="1 is both the name of one column and the position of another"):
        read_training_table(X, [1])


@pytest.mark.parametrize(
    ("levels", "dtype"),
    [([0.1, 0.2], np.float32), (np.float32([0.1, 0.2]), None), ([2**24, 2**24 + 1], np.float32)],
)
def test_categories_that_float32_rounds_on_one_side_are_refused(levels, dtype):
    X = np.array(levels)[:, None]
    schema, _ = read_training_table(X, [0])
    assert schema.read(X, "Model").column(0).tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"Column 0 .* only by the rounding of float32"):
        schema.read(np.array([[0.1], [0.2]]) if dtype is None else X.astype(dtype), "Model")


def test_categories_that_float32_holds_match_in_either_width():
    schema, _ = read_training_table([[0.5], [0.5 + 1e-12], [3.0]], [0])
    assert schema.read(np.array([[0.5 + 1e-12], [0.7]]), "Model").column(0).tolist() == [2, 0]
    assert schema.read(np.float32([[3], [0.7]]), "Model").column(0).tolist() == [3, 0]


def test_extending_keeps_old_codes_and_appends_new_levels():
    schema, _ = read_training_table([["m", 5, None], ["k", 7, None]], [1])
    X = [["z", 7, "new"], ["a", 0.5, None], ["k", None, None]]
    extended = schema.extended(X)
    assert extended.levels(0) == ("k", "m", "a", "z")
    assert_array_equal(extended.levels(1), [5, 7, 0.5])
    table = extended.read(X, "Model")
    assert [table.column(position).tolist() for position in range(3)] == [[4, 3, 1], [2, 3, 0], [1, 0, 0]]
    assert schema.level_counts == {0: 2, 1: 2}


def test_a_mask_made_from_the_frame_is_not_ambiguous_with_integer_names():
    X = pd.DataFrame({1: [0.5, 1.5], 2: [3, 4], 3: [2.5, 0.5]})
    assert read_training_table(X, X.dtypes == "int64")[0].level_counts == {1: 2}
