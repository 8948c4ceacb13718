import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fastensemble import (
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.behaviour.estimators import mixed_frame, numbers
from tests.dask.clusters import in_parts

MODELS = [
    GradientBoostingClassifier(n_estimators=3),
    GradientBoostingRegressor(n_estimators=3),
    RandomForestClassifier(3),
    RandomForestRegressor(3),
    DecisionTreeRegressor(max_depth=3),
]
METHODS = ["predict", "predict_proba", "predict_log_proba", "decision_function", "apply", "shap_values"]
CUTS = [0, 100, 100, 101]


def assert_lazy_twin(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), expected, strict=True)


@pytest.mark.parametrize("table", [numbers, mixed_frame])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_method_is_lazy_and_gives_what_it_gives_in_memory(model, table):
    X, y = table(model)
    model = clone(model).fit(X, y)
    for method in (getattr(model, name) for name in METHODS if hasattr(model, name)):
        assert_lazy_twin(method(in_parts(X, CUTS)), method(X))
    weights = np.arange(len(y))
    assert model.score(in_parts(X, CUTS), in_parts(y, [7]), weights) == model.score(X, y, weights)


def test_text_labels_and_several_labels_are_predicted():
    X, y = numbers(MODELS[0])
    model = clone(MODELS[0]).fit(X, np.array(["no", "yes"])[y])
    assert_lazy_twin(model.predict(in_parts(X, CUTS)), model.predict(X))
    model = clone(MODELS[2]).fit(X, X[:, :3] > 0)
    for lazy, expected in zip(model.predict_proba(in_parts(X, CUTS)), model.predict_proba(X), strict=True):
        assert_lazy_twin(lazy, expected)


def test_chunks_may_cut_the_columns_and_have_unknown_lengths():
    X, y = numbers(MODELS[1])
    model, chunked = clone(MODELS[1]).fit(X, y), da.from_array(X, (70, 3))
    assert model.predict(chunked).chunks == chunked.chunks[:1]
    assert_lazy_twin(model.predict(chunked[chunked[:, 0] > 0]), model.predict(X[X[:, 0] > 0]))


def test_offsets_are_matched_to_rows_however_they_are_cut():
    X, y = mixed_frame(MODELS[1])
    offset = np.linspace(0, 1, len(y))
    model, table = clone(MODELS[1]).fit(X, y, offset=offset), in_parts(X, CUTS)
    for given in (offset, offset.tolist(), in_parts(offset, [1, 2, 3, 4])):
        assert_lazy_twin(model.predict(table, offset=given), model.predict(X, offset=offset))
    assert_lazy_twin(model.predict(table, offset=0.5), model.predict(X, offset=0.5))
    with pytest.raises(ValueError, match="400 rows, but offset has 401"):
        model.predict(table, offset=np.zeros(401)).compute(scheduler="sync")
    with pytest.raises(ValueError, match="offset is missing"):
        model.predict(table, offset=np.ma.masked_greater(offset, 0.9)).compute(scheduler="sync")
    with pytest.raises(ValueError, match="offset is missing"):
        model.predict(X, offset=da.from_array(np.ma.masked_greater(offset, 0.9)))
    for scalar in (table["size"].mean(), in_parts(offset, [1]).mean()):
        with pytest.raises(TypeError, match="Dask scalar"):
            model.predict(table, offset=scalar)


def test_predictions_can_become_a_column_of_the_frame():
    X, y = mixed_frame(MODELS[1])
    model, frame = clone(MODELS[1]).fit(X, y), dd.from_pandas(X, npartitions=3)
    frame["predicted"] = model.predict(frame)
    np.testing.assert_array_equal(frame.compute(scheduler="sync")["predicted"], model.predict(X))


def test_a_later_fit_does_not_change_a_lazy_prediction():
    X, y = numbers(MODELS[1])
    model = clone(MODELS[1]).fit(X, y)
    lazy, expected = model.predict(in_parts(X, CUTS)), model.predict(X)
    model.fit(X, -y)
    assert_lazy_twin(lazy, expected)


def test_mistakes_are_reported_before_anything_is_computed():
    X, y = mixed_frame(MODELS[1])
    table = in_parts(X, CUTS)
    with pytest.raises(NotFittedError):
        clone(MODELS[1]).predict(table)
    model = clone(MODELS[1]).fit(X, y)
    with pytest.raises(ValueError, match="- shop"):
        model.predict(table.drop(columns="shop"))
    with pytest.raises(ValueError, match="2D table"):
        model.predict(table["size"])
    with pytest.raises(TypeError, match="Dask collection"):
        list(model.staged_predict(table))


def test_an_offset_without_rows_is_read_as_in_memory():
    X, y = mixed_frame(MODELS[1])
    model, table = clone(MODELS[1]).fit(X, y, offset=1), in_parts(X, CUTS)
    assert_lazy_twin(model.predict(table, offset=np.array(0.5)), model.predict(X, offset=0.5))
    assert model.score(table, y, offset=np.array(0.5)) == model.score(X, y, offset=0.5)
    for offset, message in [
        ("size", r"offset is 'size'.*column's values"),
        ({"a": 1}, "offset should be a 1d"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(table, offset=offset)
