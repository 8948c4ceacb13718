import os
import pickle
import stat
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn import ensemble
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fastensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastensemble.storage import load, save

ESTIMATORS = [
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
]
RNG = np.random.default_rng(0)
X = RNG.standard_normal((300, 4))
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fe"


@pytest.fixture
def reloaded(path):
    def through_file(model):
        model.save(path)
        return load(path)

    return through_file


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def assert_same(loaded, original):
    assert type(loaded) is type(original)
    if isinstance(original, np.ndarray):
        assert_array_equal(loaded, original, strict=True)
    elif isinstance(original, list | tuple):
        for pair in zip(loaded, original, strict=True):
            assert_same(*pair)
    elif isinstance(original, dict):
        assert_same(list(loaded.items()), list(original.items()))
    elif hasattr(original, "__dict__"):
        assert_same(loaded.__getstate__(), original.__getstate__())
    else:
        assert repr(loaded) == repr(original)


def awkward_frame():
    rng = np.random.default_rng(1)
    names = ['a "quoted"\n\0name', "\ud83d\ude00 lone halves", "日本語", "", "float", "object", "{}"]
    columns = [
        np.where(X[:, 2] > 1, np.nan, np.where(X[:, 0] < -1, -np.inf, X[:, 0])),
        np.where(X[:, 1] > 0, "up\0", rng.choice(["down", "\u2028", "NaN"], 300)),
        pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(X[:, 0] * 1e6, "s"),
        2**62 + Y + rng.integers(2, size=300),
        np.full(300, np.nan),
        pd.Categorical(Y * 7),
        X[:, 3] > 0,
    ]
    return pd.DataFrame(dict(enumerate(columns))).set_axis(pd.Index(names, dtype=object), axis=1)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("table", [X, awkward_frame(), np.ones((300, 1))], ids=["array", "frame", "constant"])
def test_a_loaded_model_has_every_attribute_and_predicts_bit_for_bit(cls, table, reloaded):
    model = cls(n_estimators=5, random_state=0).fit(table, Y)
    loaded = reloaded(model)
    assert_same(loaded, model)
    for rows in (table, table[:1]):
        assert outputs(loaded, rows).tobytes() == outputs(model, rows).tobytes()
    assert_array_equal(loaded.apply(table), model.apply(table))
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (GradientBoostingClassifier(random_state=0), Y > 0),
        (GradientBoostingClassifier(n_estimators=5, loss="exponential"), Y > 0),
        (GradientBoostingRegressor(n_estimators=5, loss="poisson"), Y),
        (RandomForestClassifier(30, oob_score=True, min_samples_leaf=5), Y),
        (RandomForestClassifier(2), np.zeros(300)),
        (RandomForestRegressor(30, oob_score=True, max_bins=1000), X[:, 0] * 1e150 / 9),
    ],
    ids=["early stopping", "exponential", "poisson", "mixed leaves", "one class", "many bins"],
)
def test_every_link_and_kind_of_leaf_comes_back(model, y, reloaded):
    loaded = reloaded(model.fit(X, y))
    assert_same(loaded, model)
    assert outputs(loaded, X).tobytes() == outputs(model, X).tobytes()


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-128, 127], np.int8),
        np.array([2**64 - 2, 2**64 - 1], np.uint64),
        np.array([1, 5], np.float16),
        np.array([1, 5], ">i4"),
        np.array(["", "größer 😀"]),
        np.array(["nan", "a\0"], object),
        np.array(["no", "yes"], np.dtypes.StringDType()),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_values_and_dtype(labels, reloaded):
    model = RandomForestClassifier(2, class_weight={labels[0]: 2, labels[1]: np.float32(0.1)})
    loaded = reloaded(model.fit(X, labels[Y % 2]))
    assert_same(loaded, model)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize(
    "value",
    [
        np.int8(3),
        np.True_,
        np.float64("nan"),
        float("-inf"),
        -0.0,
        10**30,
        np.str_(""),
        (1, [2.0, {3: None}]),
    ],
    ids=repr,
)
def test_attributes_keep_their_exact_type(value, reloaded):
    model = RandomForestRegressor(1).fit(X, Y)
    model.note = value
    assert_same(reloaded(model).note, value)


@pytest.mark.parametrize(
    "columns",
    [["b"], {"b"}, range(1, 2), pd.Index(["b"]), pd.Series([False, True]), pd.array(["b"]), {"b": 1}.keys()],
)
def test_any_collection_of_categorical_features_is_saved(columns, reloaded):
    frame = pd.DataFrame({"a": X[:, 0], "b": Y})
    loaded = reloaded(RandomForestRegressor(1, categorical_features=columns).fit(frame, Y))
    assert list(loaded.categorical_features) == list(columns)


def test_any_mapping_comes_back_as_a_dict(reloaded):
    loaded = reloaded(RandomForestClassifier(1, class_weight=Counter([0, 1, 1])).fit(X, Y))
    assert_same(loaded.class_weight, {0: 1, 1: 2})


@pytest.mark.parametrize("wrapper", [np.random.RandomState, np.random.Generator])
@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_random_generator_goes_on_where_it_was(wrapper, bits, reloaded):
    generator = wrapper(getattr(np.random, bits)(5))
    generator.standard_normal()  # RandomState keeps the second of a pair
    loaded = reloaded(RandomForestRegressor(1, random_state=generator).fit(X, Y)).random_state
    assert type(loaded) is wrapper
    assert_array_equal(loaded.standard_normal(700), generator.standard_normal(700))


def test_metadata_requests_come_back(reloaded):
    with sklearn.config_context(enable_metadata_routing=True):
        model = RandomForestRegressor(1).set_fit_request(sample_weight="exposure").fit(X, Y)
        assert clone(reloaded(model)).get_metadata_routing().fit.requests == {"sample_weight": "exposure"}


def test_attributes_that_shared_an_object_still_do(reloaded):
    model = RandomForestRegressor(1).fit(X, Y)
    model.members = [RandomForestClassifier(1).fit(X, Y), GradientBoostingRegressor(max_depth=2)]
    model.by_name = sklearn.utils.Bunch(first=model.members[0])
    loaded = reloaded(model)
    assert loaded.by_name.first is loaded.members[0]
    assert_same(loaded.members, model.members)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_warm_start_goes_on_after_loading(cls, reloaded):
    frame = awkward_frame()
    loaded = reloaded(cls(n_estimators=3, warm_start=True, random_state=0).fit(frame, Y))
    loaded.set_params(n_estimators=7).fit(frame, Y)
    assert_array_equal(
        outputs(loaded, frame), outputs(cls(n_estimators=7, random_state=0).fit(frame, Y), frame)
    )


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_model_that_went_on_with_new_levels_is_saved(cls, reloaded):
    first = pd.DataFrame({"x": X[:, 0], "level": np.where(X[:, 1] > 0, "a", "b"), "late": None})
    second = pd.DataFrame({"x": X[:, 0] + 1, "level": np.where(X[:, 1] > 0, "c", "b"), "late": X[:, 1]})
    model = cls(n_estimators=2, warm_start=True).fit(first, Y).set_params(n_estimators=4).fit(second, Y)
    assert_array_equal(outputs(reloaded(model), second), outputs(model, second))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_loaded_model_can_be_pickled_and_cloned(cls, reloaded, tmp_path):
    loaded = reloaded(cls(n_estimators=3, random_state=0).fit(X, Y))
    expected = outputs(loaded, X)
    joblib.dump(loaded, tmp_path / "dump")
    copies = pickle.loads(pickle.dumps(loaded)), joblib.load(tmp_path / "dump"), clone(loaded).fit(X, Y)
    for copy in copies:
        assert_array_equal(outputs(copy, X), expected)


@pytest.mark.parametrize("y", [Y, np.column_stack([Y > 0, Y > 1])], ids=["one", "several"])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_model_that_joblib_has_mapped_is_saved(cls, y, reloaded, tmp_path):
    table = X.round()
    model = cls(n_estimators=3, categorical_features=[0]).fit(table, y)
    joblib.dump(model, tmp_path / "dump")
    assert_same(reloaded(joblib.load(tmp_path / "dump", mmap_mode="r")), model)


def test_arrays_of_several_blocks_come_back(reloaded):
    model = RandomForestRegressor(1).fit(X, Y)
    model.large = np.random.default_rng(0).standard_normal((1000, 301)).T
    model.zeros = np.zeros(3_000_000, np.uint8)
    assert_same(reloaded(model), model)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["RandomForestClassifier", "RandomForestRegressor"])
def test_a_saved_forest_is_a_fifth_of_scikit_learns_pickle(name, weighted, path):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 12))
    y = X[:, :4].sum(axis=1) + rng.standard_normal(5000)
    y, weights = y > 0 if "Classifier" in name else y, rng.uniform(1, 2, 5000) if weighted else None
    globals()[name](5, max_features=4, random_state=0).fit(X, y, weights).save(path)
    theirs = getattr(ensemble, name)(5, max_features=4, random_state=0).fit(X, y, weights)
    assert 5 * path.stat().st_size <= len(pickle.dumps(theirs))


def test_an_unfitted_model_is_not_saved(path):
    with pytest.raises(NotFittedError):
        save(RandomForestRegressor(), path)
    assert not path.exists()


def test_code_and_outside_objects_are_refused_by_name(path):
    def agreement(y, predicted):
        return np.mean(y == predicted)

    class Custom(RandomForestClassifier):
        pass

    model = RandomForestClassifier(30, oob_score=agreement, random_state=0).fit(X, Y)
    with pytest.raises(TypeError, match=r"oob_score.*'agreement'"):
        BaggingClassifier(oob_score=agreement).fit(X, Y).save(path)
    model.member = ensemble.BaggingClassifier()
    with pytest.raises(TypeError, match=r"member.*BaggingClassifier"):
        model.save(path)
    with pytest.raises(TypeError, match="Custom"):
        Custom(1).fit(X, Y).save(path)
    assert not path.exists()


def test_a_model_that_would_not_load_is_not_saved(path):
    model = GradientBoostingRegressor(n_estimators=2).fit(X, Y)
    model.n_estimators_ = 3
    with pytest.raises(ValueError, match="cannot be saved: n_estimators_"):
        model.save(path)


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_previous_file_whole(failure, path, monkeypatch):
    def fail(descriptor):
        raise failure

    RandomForestRegressor(1).fit(X, Y).save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        RandomForestRegressor(2).fit(X, Y).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_the_permissions_and_follows_a_link(path):
    path.touch(mode=0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    RandomForestRegressor(2).fit(X, Y).save(str(link))
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert load(path).n_estimators == 2


def test_a_path_that_cannot_be_a_file_is_named(tmp_path):
    model = RandomForestRegressor(1).fit(X, Y)
    with pytest.raises(OSError, match="not a regular file"):
        model.save(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent.*folder does not exist"):
        model.save(tmp_path / "absent" / "model.fe")


def test_a_function_is_left_out_and_asked_for_before_another_fit(reloaded):
    model = RandomForestRegressor(30, oob_score=lambda y, predicted: 7.0).fit(X, Y)
    loaded = reloaded(model)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.oob_score_ == 7
    with pytest.raises(ValueError, match=r"'oob_score' parameter was a function"):
        loaded.fit(X, Y)
    assert loaded.set_params(oob_score=True).fit(X, Y).oob_score_ <= 1
