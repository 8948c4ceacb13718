import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator

import fastensemble as fe
from tests.explain.models import mixed_table
from tests.storage.test_damaged_files import Parts

X, y = mixed_table()
LEVELS = [0.1, 0.5, 0.9]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = fe.ExtraTreesRegressor(3, max_depth=5, store_targets=True, warm_start=True, random_state=0)
    model.fit(X, y, 1 + X["count"]).save(path := tmp_path_factory.mktemp("models") / "forest")
    return model, path


def test_a_loaded_forest_gives_the_same_quantiles_and_can_grow(saved):
    model, loaded = saved[0], fe.load(saved[1])
    assert_array_equal(loaded.predict_quantiles(X, LEVELS), model.predict_quantiles(X, LEVELS))
    loaded.set_params(n_estimators=6).fit(X, y + 100)
    assert (loaded.predict_quantiles(X, 0.51) > 50).all()


def with_item(at, value):
    def change(array):
        array[at] = value
        return array

    return change


@pytest.mark.parametrize(
    ("name", "change", "problem"),
    [
        ("rank", with_item(5, -1), "a target that the model lacks"),
        ("rank", with_item(5, len(y)), "a target that the model lacks"),
        ("rank", lambda rank: rank.astype(np.int64), "not a 1-D array of int32"),
        ("values", lambda values: values[:-1], "a target that the model lacks"),
        ("values", lambda values: values[::-1].copy(), "not ascending"),
        ("share", lambda share: share[:-1], "does not fit"),
        ("share", with_item(0, np.nan), "share of its leaf"),
        ("start", with_item(9, 10**9), "does not ascend"),
        ("start", lambda start: start[:0], "does not fit"),
        ("start", lambda start: start[1:], "not the model's leaves"),
        ("start", lambda start: np.where(start == start[-1], start, 0), "not the model's leaves"),
    ],
)
def test_altered_targets_are_refused(saved, tmp_path, name, change, problem):
    parts, name = Parts(saved[1].read_bytes()), f"leaf_targets.{name}"
    parts.replace(name, change(parts.entry(name)["data"]))
    (tmp_path / "altered").write_bytes(parts.sealed())
    with pytest.raises(fe.ModelFileError, match=problem):
        fe.load(tmp_path / "altered")


@pytest.mark.parametrize("is_frozen", [False, True])
def test_calibrated_intervals_are_saved_and_checked(saved, tmp_path, is_frozen):
    estimator = FrozenEstimator(saved[0]) if is_frozen else fe.GradientBoostingRegressor(n_estimators=3)
    unseen = X[:900], y[:900] + 0.25
    model = fe.ConformalRegressor(estimator, random_state=0).fit(*unseen)
    model.save(path := tmp_path / "intervals")
    assert_array_equal(fe.load(path).predict_interval(X), model.predict_interval(X))
    assert fe.load(path).fit(*unseen).margin_ == model.margin_
    content = path.read_bytes()
    for name, value in [("margin_", {"float": "nan"}), ("levels_", [0.9, 0.1]), ("_members", [3])]:
        parts = Parts(content)
        parts.state("estimator")[name] = value
        path.write_bytes(parts.sealed())
        with pytest.raises(fe.ModelFileError, match=r"margin|levels|neither"):
            fe.load(path)
