import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from fastensemble.data.outputs import Outputs, has_several_columns, standardised_responses

FLAGS = np.array([[0, 1, 0], [1, 1, 0], [0, 0, 0], [1, 0, 0]])
BY_NAME = dict(zip("abc", FLAGS.T, strict=True))


@pytest.mark.parametrize(
    "y",
    [
        FLAGS,
        FLAGS.tolist(),
        list(FLAGS),
        FLAGS.astype(bool),
        sparse.csr_array(FLAGS),
        pd.DataFrame(BY_NAME),
        pl.DataFrame(BY_NAME),
        pa.table(BY_NAME),
    ],
)
@pytest.mark.parametrize("are_labels", [False, True])
def test_every_container_gives_the_same_outputs(y, are_labels):
    assert has_several_columns(y)
    outputs, values = Outputs.learn(y, 4, are_labels)
    assert outputs.count == 3
    np.testing.assert_array_equal(values, FLAGS)


@pytest.mark.parametrize("y", [None, [], [1, 2], ["ab", "cd"], np.ones((4, 1)), pd.Series([1, 2])])
def test_one_column_is_not_several(y):
    assert not has_several_columns(y)


def test_a_label_that_never_occurs_still_has_two_classes():
    outputs, values = Outputs.learn(np.where(FLAGS, "yes", "no"), 4, True)
    assert [pair.tolist() for pair in outputs.label_pairs] == [["no", "yes"]] * 3
    np.testing.assert_array_equal(values, FLAGS)


def test_later_frames_are_matched_by_name():
    outputs, _ = Outputs.learn(pd.DataFrame(BY_NAME), 4, False)
    np.testing.assert_array_equal(outputs.read(pd.DataFrame(BY_NAME)[["c", "a", "b"]], 4), FLAGS)
    with pytest.raises(ValueError, match=r"not \['b'\]"):
        outputs.read(pd.DataFrame(BY_NAME)[["c", "a"]], 4)
    with pytest.raises(ValueError, match="model has 3 outputs"):
        outputs.read(FLAGS[:, :2], 4)


@pytest.mark.parametrize(
    ("columns", "are_labels", "message"),
    [
        ({"a": [1, 2, 3], "b": [1, np.nan, 3]}, False, "column 'b' is missing .* the first is row 1"),
        ({"a": [1, 2, 3], "b": list("xyz")}, False, "column 'b' must hold numbers"),
        ({"a": [0, 1, 0], "b": [0, 1, 2]}, True, "column 'b' has 3 classes"),
        ({"a": list("xyx"), "b": list("zzz")}, True, "column 'b' has only the class 'z'"),
        ({"a": [0, 1, 0], "b": [0, None, 1]}, True, "column 'b' has a missing label"),
    ],
)
def test_a_bad_output_is_refused_by_name(columns, are_labels, message):
    with pytest.raises(ValueError, match=message):
        Outputs.learn(pd.DataFrame(columns), 3, are_labels)


def test_outputs_of_any_scale_count_alike_in_the_responses():
    target, weights = np.random.default_rng(0).normal(size=(50, 12)), np.ones(50)
    scaled = target * 2.0 ** np.arange(-60, 60, 10)
    for most in (8, 12):
        responses = standardised_responses(target, most, 0, weights)
        assert responses.shape == (most, 50)
        np.testing.assert_array_equal(standardised_responses(scaled, most, 0, weights), responses)
