import numpy as np
import pandas as pd
import pytest

from fastensemble.constraints import interaction_sets, monotone_directions
from fastensemble.data.schema import read_training_table

SCHEMA = read_training_table(pd.DataFrame({"size": [1, 2], "town": ["a", "b"], "age": [3, 4]}))[0]


@pytest.mark.parametrize(
    "constraint",
    [
        {"age": -1, "size": 1},
        {2: -1, "size": 1, "town": 0},
        [1, 0, -1],
        np.array([1.0, 0.0, -1.0]),
        pd.Series({"age": -1, "town": 0, "size": 1}),
    ],
)
def test_directions_are_read_by_name_or_position(constraint):
    assert monotone_directions(constraint, SCHEMA, 2).tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("constraint", "n_classes", "message"),
    [
        ({"rooms": 1}, 0, "'rooms', which X does not have"),
        ({3: 1}, 0, "3, which X does not have"),
        ({"size": 2}, 0, "gives column 'size' 2"),
        ({"size": 1, 0: -1}, 0, "twice"),
        ({"town": 1}, 0, "'town', which is categorical"),
        ([1, 0], 0, "each of the 3 columns"),
        ({1, 0, -1}, 0, "must be a dict"),  # a set has no order
        ("abc", 0, "must be a dict"),
        ({"size": 1}, 3, "needs two classes"),
    ],
)
def test_bad_directions_are_refused(constraint, n_classes, message):
    with pytest.raises(ValueError, match=message):
        monotone_directions(constraint, SCHEMA, n_classes)


def test_a_number_that_is_both_a_name_and_another_position_is_refused():
    schema = read_training_table(pd.DataFrame({1: [1, 2], 0: [3, 4], 7: [5, 6]}))[0]
    assert monotone_directions({7: 1}, schema, 0).tolist() == [0, 0, 1]
    with pytest.raises(ValueError, match="both the name of one column and the position of another"):
        monotone_directions({0: 1}, schema, 0)


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ([["size"]], [[1, 0, 0], [0, 1, 1]]),
        ([{"size", "age"}, ("town", 2)], [[1, 0, 1], [0, 1, 1]]),
        ("no_interactions", np.eye(3)),
        ("pairwise", [[1, 1, 0], [1, 0, 1], [0, 1, 1]]),
    ],
)
def test_unlisted_columns_form_a_set_of_their_own(constraint, expected):
    np.testing.assert_array_equal(interaction_sets(constraint, SCHEMA), expected)


@pytest.mark.parametrize("constraint", ["triples", ["size", "age"], [["rooms"]], {"size": 1}])
def test_bad_interactions_are_refused(constraint):
    with pytest.raises(ValueError, match="interaction_cst"):
        interaction_sets(constraint, SCHEMA)
