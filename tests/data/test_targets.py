import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning

from fastensemble.data.targets import class_factors, encode_labels, read_labels, read_numbers, read_weights

NULLABLE = [
    list,
    lambda values: np.array(values, dtype=object),
    pd.Series,
    pd.array,
    pd.Categorical,
    pl.Series,
    pa.array,
]


@pytest.mark.parametrize("repeats", [1, 40])
@pytest.mark.parametrize("container", [np.array, *NULLABLE])
@pytest.mark.parametrize("labels", [["b", "a", "b"], [True, False, True], [10**12, -3, 7], [2.0, -1.0, 2.0]])
def test_classes_are_sorted_and_keep_their_type(labels, container, repeats):
    labels = labels * repeats
    classes, codes = read_labels(container(labels), len(labels))
    assert classes.tolist() == sorted(set(labels))
    assert type(classes.tolist()[0]) is type(labels[0])
    assert codes.dtype == np.int32
    assert classes[codes].tolist() == labels


def test_a_declared_category_without_rows_is_not_a_class():
    classes, codes = read_labels(pd.Series(pd.Categorical(["b", "a"], ["c", "b", "a"])), 2)
    assert (classes.tolist(), codes.tolist()) == (["a", "b"], [1, 0])


@pytest.mark.parametrize("container", NULLABLE)
@pytest.mark.parametrize("label", ["a", 1, 1.0])
def test_missing_labels_are_counted_and_located(label, container):
    with pytest.raises(ValueError, match="missing label in 80 of 120 rows; the first is row 1"):
        read_labels(container([label, None, None] * 40), 120)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1.0], "Unknown label type: continuous"),
        (np.array([1, 2], "M8[D]"), "Unknown label type"),
        ([1.0, np.inf], "infinite in 1 of 2 rows"),
        (["a", np.nan], "missing label"),
        (["a", 1], "y mixes text"),
        (None, "requires y to be passed, but the target y is None"),
        ([1, 2, 3], "X has 2 rows, but y has 3"),
        (np.eye(2), r"shape \(2, 2\)"),
    ],
)
def test_unusable_labels_are_refused_with_the_reason(y, message):
    with pytest.raises(ValueError, match=message):
        read_labels(y, 2)


@pytest.mark.parametrize("y", [[[3], [1]], pd.DataFrame({"y": [3, 1]}), pl.DataFrame({"y": [3, 1]})])
def test_a_column_vector_is_read_with_a_warning(y):
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed"):
        assert read_numbers(y, 2).tolist() == [3, 1]


def test_validation_labels_are_matched_by_value():
    assert encode_labels([7.0, 7.0, 2.0], np.array([2, 5, 7]), 3).tolist() == [2, 2, 0]
    with pytest.raises(
        ValueError, match=r"training classes .* 1 of 2 rows; the first is row 1, which holds 'z'"
    ):
        encode_labels(pd.Categorical(["a", "z"]), np.array(["a", "b"]), 2)


@pytest.mark.parametrize("container", NULLABLE)
@pytest.mark.parametrize("bad", [None, np.inf, -1e151])
def test_unusable_numbers_are_counted_and_located(bad, container):
    assert read_numbers(container([1.5, 2.0]), 2).tolist() == [1.5, 2]
    with pytest.raises(ValueError, match="in 2 of 4 rows; the first is row 2"):
        read_numbers(container([1.0, 2.0, bad, bad]), 4)


def test_text_is_not_a_numeric_target():
    with pytest.raises(ValueError, match="y must hold numbers, but holds text"):
        read_numbers(["1", "2"], 2)


def test_nothing_can_write_to_the_callers_targets_and_weights():
    values = np.array([1.0, 0.0])
    for read in (read_numbers, read_weights):
        assert_array_equal(read(values, 2), values)
        with pytest.raises(ValueError, match="read-only"):
            read(values, 2)[0] = 5
        assert values.flags.writeable
        assert values.tolist() == [1, 0]
    assert read_weights(None, 2) is None


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2], "negative in 1 of 2 rows; the first is row 1, which holds -2.0"),
        ([np.nan, np.inf], "infinite in 2 of 2 rows"),
        ([0, 0], "zero in every row"),
        ([1, 1, 1], "has 3"),
        ([[1], [1]], r"shape \(2, 1\)"),
    ],
)
def test_unusable_weights_are_refused_with_the_reason(weights, message):
    with pytest.raises(ValueError, match=f"sample_weight .*{message}"):
        read_weights(weights, 2)


CLASSES = np.array(["a", "b", "c"])
CODES = np.array([0, 0, 1, 2], dtype=np.int32)


@pytest.mark.parametrize("scale", [1e-300, 1.0, 8e307])
def test_balancing_uses_weighted_totals_and_skips_a_class_without_weight(scale):
    weights = np.array([1.0, 2.0, 1.0, 0.0]) * scale
    assert_allclose(class_factors("balanced", CLASSES, CODES, weights), [2 / 3, 2, 1])


def test_class_factors_without_row_weights():
    assert class_factors(None, CLASSES, CODES, None).tolist() == [1, 1, 1]
    assert class_factors({"c": 5, "a": 0}, CLASSES, CODES, None).tolist() == [0, 1, 5]
    assert_allclose(class_factors("balanced", CLASSES, CODES, None), [2 / 3, 4 / 3, 4 / 3])


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [
        ("auto", "is 'auto'"),
        ({"z": 1}, "key 'z'"),
        ({"a": -1}, "weight -1"),
        ({"a": np.nan}, "weight nan"),
        ({"a": 0, "b": 0, "c": 0}, "every row zero"),
    ],
)
def test_unusable_class_weights_are_refused_with_the_reason(class_weight, message):
    with pytest.raises(ValueError, match=f"class_weight .*{message}"):
        class_factors(class_weight, CLASSES, CODES, None)


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1],
        [1],
        [0],
        [0, 3, 7],
        [1, 2],
        [-1, 1],
        [0, 2**32],
        [0, 2**32 + 1],
        [0.0, 1.0],
        [0.0, 1e10],
        [False, True],
    ],
    ids=str,
)
def test_long_numeric_labels_are_read_in_pieces_like_short_ones(monkeypatch, labels):
    monkeypatch.setattr("fastensemble.data.chunks.CHUNK_ROWS", 256)
    monkeypatch.setattr("fastensemble.data.chunks.THREAD_ROWS", 256)
    y = np.sort(np.random.default_rng(0).choice(labels, 3000))
    classes, codes = read_labels(y, len(y), n_threads=2)
    np.testing.assert_array_equal(classes, np.array(labels), strict=True)
    np.testing.assert_array_equal(classes[codes], y)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize(("n_classes", "step"), [(2, 1), (3, 60), (128, 1), (129, 1), (128, 2), (256, 1)])
def test_narrow_positions_are_the_wide_ones_and_leave_y_alone(dtype, n_classes, step):
    positions = np.random.default_rng(0).permutation(np.arange(1000) % n_classes)
    y = (positions * step).astype(dtype)
    y.flags.writeable = False
    classes, codes = read_labels(y, len(y), may_be_narrow=True)
    np.testing.assert_array_equal(codes, positions)
    np.testing.assert_array_equal(classes[codes], y, strict=True)
    assert codes.dtype == (np.int8 if n_classes <= 128 else np.int16)  # checkpoints compare it


def test_labels_that_no_type_tells_apart_are_not_merged():
    labels = [10**20 + 1, 10**20 + 2, 0]
    with pytest.raises(ValueError, match=r"y holds huge numbers.*text"):
        read_labels(labels, 3)
    assert read_numbers(labels, 3).tolist() == [1e20, 1e20, 0]
