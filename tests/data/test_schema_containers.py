import os
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastensemble.data.schema import read_training_table


def cells(table):
    if not table.is_sparse:
        return np.column_stack([table.column(position) for position in range(table.n_columns)])
    dense = table.matrix.toarray().astype(float)
    for position, values in table.columns.items():
        dense[:, position] = values
    return dense


def chunked(columns):
    return pa.concat_tables([pa.table(columns)[:3], pa.table(columns)[3:]])


CONTAINERS = {
    "lists": lambda columns: [list(row) for row in zip(*columns.values(), strict=True)],
    "objects": lambda columns: np.array(list(columns.values()), dtype=object).T,
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow chunks": chunked,
    "arrow batch": pa.record_batch,
}


@pytest.mark.parametrize("repeats", [1, 50])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_table(container, repeats):
    columns = {
        "float": [0.1, None, np.inf, -2.0],
        "int": [1, 2, None, -4],
        "flag": [True, None, False, True],
        "text": ["b", "", None, "é"],
        "decimal": [Decimal("0.10"), Decimal("1234.57"), None, Decimal("-3.00")],
        "nothing": [None] * 4,
    }
    X = CONTAINERS[container]({name: values * repeats for name, values in columns.items()})
    nan = np.nan
    expected = [
        [0.1, 1, 1, 2, 0.1, nan],
        [nan, 2, nan, 1, 1234.57, nan],
        [np.inf, nan, 0, 0, nan, nan],
        [-2, -4, 1, 3, -3, nan],
    ] * repeats
    schema, table = read_training_table(X, "from_dtype")
    assert schema.level_counts == {3: 3}
    assert schema.levels(3) == ("", "b", "é")
    assert table.column(3).dtype == np.int32
    assert_array_equal(cells(table), expected)
    assert_array_equal(cells(schema.read(X, "Model")), expected)
    assert_array_equal(cells(schema.read(X[2:3], "Model")), expected[2:3])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u2", "i8", "u8", "?"])
def test_numeric_arrays_are_not_copied(dtype):
    X = np.arange(24).reshape(4, 6).astype(dtype)[::-1, ::2]
    X.flags.writeable = False
    schema, table = read_training_table(X, None)
    assert schema.is_plain
    for read in (table, schema.read(X, "Model")):
        assert read.columns == {}
        assert np.shares_memory(read.matrix, X)
        assert_array_equal(read.matrix, X)


def test_numeric_frames_are_not_copied():
    values = np.arange(12.0).reshape(4, 3)
    assert np.shares_memory(read_training_table(pd.DataFrame(values, copy=False))[1].matrix, values)
    columns = {"a": np.arange(4.0), "b": np.arange(4, dtype=np.int32)}
    for X in (pd.DataFrame(columns, copy=False), pl.DataFrame(columns), pa.table(columns)):
        table = read_training_table(X)[1]
        assert np.shares_memory(table.column(0), columns["a"])
        assert np.shares_memory(table.column(1), columns["b"])


@pytest.mark.parametrize(("dtype", "native"), [(">f8", "f8"), (">i4", "i4"), ("f2", "f4"), ("g", "f8")])
def test_dtypes_that_kernels_cannot_read_are_converted(dtype, native):
    X = np.arange(6).reshape(3, 2).astype(dtype)
    schema, table = read_training_table(X)
    for read in (
        table,
        schema.read(X, "Model"),
        schema.read(pd.DataFrame({0: X[:, 0], 1: [1, 3, 5]}), "Model"),
    ):
        assert read.column(0).dtype == np.dtype(native)
        assert_array_equal(cells(read), X)


def test_masked_cells_are_missing():
    mask = [[True], [False], [False]] * 30
    assert_array_equal(
        cells(read_training_table(np.ma.array([[1], [2], [3]] * 30, mask=mask))[1])[:3, 0], [np.nan, 2, 3]
    )
    schema, table = read_training_table(np.ma.array([["a"], ["c"], ["b"]] * 60, mask=mask * 2))
    assert schema.levels(0) == ("b", "c")
    assert_array_equal(table.column(0)[:3], [0, 2, 1])


def test_structured_arrays_are_read_by_field():
    X = np.array([(1, 2.5, "b"), (3, 4.5, "a")], dtype=[("i", "i1"), ("f", ">f8"), ("s", "U1")])
    schema, table = read_training_table(X)
    assert schema.names == ("i", "f", "s")
    assert_array_equal(cells(table), [[1, 2.5, 2], [3, 4.5, 1]])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_array_likes_become_plain_arrays():
    class Convertible:
        def __array__(self, dtype=None, copy=None):
            return np.eye(2)

    for X in (np.matrix(np.eye(2)), Convertible(), ((1, 0), (0, 1))):
        matrix = read_training_table(X)[1].matrix
        assert type(matrix) is np.ndarray
        assert_array_equal(matrix, np.eye(2))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("family", [sparse.csr_array, sparse.csr_matrix])
def test_every_sparse_format_stays_sparse(family, layout):
    dense = np.array([[0, 7.0, np.nan], [1, 0, np.nan], [0, 5, np.nan], [2, 7, np.nan]])
    schema, table = read_training_table(family(dense).asformat(layout), [1])
    assert isinstance(table.matrix, sparse.csr_array)
    assert_array_equal(schema.levels(1), [0, 5, 7])
    assert schema.empty == (2,)
    assert_array_equal(cells(table)[:, :2], [[0, 3], [1, 1], [0, 2], [2, 3]])
    assert_array_equal(cells(schema.read(dense, "Model")), cells(table))


def test_sparse_input_is_put_in_order_on_a_copy():
    X = sparse.csr_array(([1.0, 2.0, 4.0], np.array([2, 0, 2], dtype=np.int64), [0, 3]), shape=(1, 3))
    matrix = read_training_table(X)[1].matrix
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([0, 2], [2, 5])
    assert (X.indices.tolist(), X.data.tolist()) == ([2, 0, 2], [1, 2, 4])
    assert np.shares_memory(read_training_table(matrix)[1].matrix.data, matrix.data)


@pytest.mark.parametrize(
    ("layout", "part", "value"),
    [
        ("csr", "indices", 3),
        ("csr", "indices", -1),
        ("csc", "indices", 9),
        ("csr", "indptr", 9),
        ("coo", "row", 3),
    ],
)
def test_sparse_indices_out_of_range_are_refused(layout, part, value):
    X = sparse.csr_array(np.eye(3)).asformat(layout)
    getattr(X, part)[1] = value
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        read_training_table(X)


def test_pandas_sparse_columns_keep_their_values():
    X = pd.DataFrame(
        {
            "zeros": pd.arrays.SparseArray([0, 3, 0], fill_value=0),
            "flags": pd.arrays.SparseArray([True, False, False]),
            "gaps": pd.arrays.SparseArray([np.nan, 0.0, 2.0]),
            "text": ["a", "b", "a"],
        }
    )
    expected = [[0, 1, np.nan, 1], [3, 0, 0, 2], [0, 0, 2, 1]]
    schema, table = read_training_table(X)
    assert table.is_sparse
    assert_array_equal(cells(table), expected)
    assert_array_equal(cells(schema.read(X.iloc[:, ::-1], "Model")), expected)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.zeros(3), ValueError, "Reshape your data"),
        (pd.Series([1, 2]), ValueError, "Reshape your data"),
        (pd.Series({"a": 1, "b": "x"}), ValueError, r"X\.to_frame\(\)\.T"),
        ({"a": 1, "b": "x"}, ValueError, r"is a dict .* pd\.DataFrame\(\[X\]\) for one record"),
        ({"a": [1, 2]}, ValueError, r"is a dict .* pd\.DataFrame\(X\) for .* a dict of columns"),
        ([{"a": 1}, {"a": 2}], ValueError, r"list of dicts.* pd\.DataFrame\(X\) for a list of records"),
        (np.array([], object), ValueError, r"shape \(0,\)"),
        (np.zeros((2, 2, 2)), ValueError, r"shape \(2, 2, 2\)"),
        (np.zeros((0, 3)), ValueError, r"0 sample\(s\)"),
        (pd.DataFrame({"a": []}), ValueError, r"0 sample\(s\)"),
        (
            np.zeros((3, 0)),
            ValueError,
            r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required.",
        ),
        (np.ones((2, 2)) * 1j, ValueError, "Complex data not supported"),
        (sparse.csr_array(np.eye(2) * 1j), ValueError, "Complex data not supported"),
        ([[1, 2], [3]], ValueError, "differ in length"),
        ([[1, {}], [3, 4]], TypeError, "Column 1 .* dict.*argument must be .* string.* number"),
        (pd.DataFrame({"tags": [[1], [2]]}), TypeError, "'tags' .* list"),
        (pl.DataFrame({"tags": [[1], [2]]}), TypeError, "'tags' .* list"),
        (pa.table({"tags": [{"a": 1}]}), TypeError, "'tags' .* dict"),
        (pd.DataFrame({"zip": ["a", 1]}), ValueError, "'zip' mixes text .* with numbers"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "duplicate column names: 'a'"),
        (pa.table([[1], [2]], names=["a", "a"]), ValueError, "duplicate column names: 'a'"),
    ],
)
def test_unusable_input_is_refused_with_the_reason(X, error, message):
    with pytest.raises(error, match=message):
        read_training_table(X)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_are_matched_by_name(container):
    schema, _ = read_training_table(pd.DataFrame({"a": [1.0], "^b.*$": [2.0]}))
    assert schema.names == ("a", "^b.*$")
    assert_array_equal(
        cells(schema.read(container({"^b.*$": [4], "extra": [[0]], "a": [3]}), "Model")), [[3, 4]]
    )
    with pytest.raises(ValueError, match="now missing:\n- a\n"):
        schema.read(container({"^b.*$": [4], "c": [3]}), "Model")


@pytest.mark.parametrize("labels", [[0, 1], [7, "a"], [("a", 1), ("a", 2)]])
def test_labels_that_are_not_strings_are_matched_too(labels):
    X = pd.DataFrame([[1.0, 2.0]], columns=pd.Index(labels))
    schema, _ = read_training_table(X)
    assert schema.names is None
    assert_array_equal(cells(schema.read(X.iloc[:, ::-1], "Model")), [[1, 2]])


def test_an_array_of_another_width_is_refused():
    schema, _ = read_training_table(np.zeros((2, 4)))
    with pytest.raises(ValueError, match="X has 1 features, but Model is expecting 4 features as input"):
        schema.read(np.zeros((2, 1)), "Model")


def test_a_pickled_schema_holds_no_caches():
    schema, _ = read_training_table([["b", 1], ["a", 2]])
    before = pickle.dumps(schema)
    schema.read([["a", 1]], "Model")
    assert pickle.dumps(schema) == before
    assert_array_equal(cells(pickle.loads(before).read([["b", 5]], "Model")), [[2, 5]])


def test_polars_input_needs_neither_pandas_nor_pyarrow():
    script = """
import datetime, sys
sys.modules.update(pandas=None, pyarrow=None)
import polars as pl
from fastensemble.data.schema import read_training_table
X = pl.DataFrame({"a": ["x", None] * 50, "b": [datetime.date(2020, 1, 1), None] * 50, "c": [1, None] * 50})
assert read_training_table(X)[0].level_counts == {0: 1}
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_masks_of_records_and_of_listed_rows_mean_missing():
    records = np.ma.masked_array(np.array([(1.0,), (2.0,)], [("x", "f8")]), [(True,), (False,)])
    rows = list(np.ma.masked_array([[1.0], [2.0]], [[True], [False]]))
    for X in (records, rows):
        np.testing.assert_array_equal(read_training_table(X)[1].column(0), [np.nan, 2])


def test_bytes_in_a_list_do_not_turn_its_numbers_into_text():
    with pytest.raises(TypeError, match="Column 1 holds a value of type bytes"):
        read_training_table([[1.5, b"a"], [2.5, b"b"]])


@pytest.mark.parametrize("repeats", [1, 40])
@pytest.mark.parametrize(("scale", "expected"), [(-2, [1200, np.nan, -400]), (5, [12e-5, np.nan, -4e-5])])
def test_decimals_of_any_scale_are_numbers(scale, expected, repeats):
    digits = pa.array([12, None, -4] * repeats, pa.decimal128(3))
    table = pa.table({"x": digits.view(pa.decimal128(3, scale))})
    for X in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_array_equal(read_training_table(X)[1].column(0), expected * repeats)
