"""Files are taken apart and sealed again here by the documented format, without the product's reader."""

import copy
import hashlib
import json
import math
import pickle
import struct
import tracemalloc
import zlib

import numpy as np
import pandas as pd
import pytest

from fastensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
)
from fastensemble.storage import ModelFileError, load

RNG = np.random.default_rng(0)
X = RNG.standard_normal((200, 3))
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
FRAME = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 0, "up", "down"), "z": X[:, 2]})
MODELS = {
    "boosting": (GradientBoostingClassifier(n_estimators=2, random_state=0), FRAME),
    "regression": (GradientBoostingRegressor(n_estimators=2, random_state=np.random.RandomState(0)), X),
    "forest": (RandomForestClassifier(2, max_depth=3, random_state=0), X),
}


class Parts:
    """A file's manifest, with each array's numbers under the key "data"."""

    def __init__(self, content):
        (length,) = struct.unpack_from("<Q", content, 16)
        self.objects, at = json.loads(content[32 : 32 + length])["objects"], 32 + length
        for entry in self.objects:
            if "blocks" in entry:
                dtype, size = np.dtype(entry["dtype"]), sum(entry.pop("blocks"))
                planes = np.frombuffer(zlib.decompress(content[at : at + size]) if size else b"", np.uint8)
                numbers = planes.reshape(math.gcd(dtype.itemsize, 8), -1).T.copy().ravel().view(dtype)
                entry["data"], at = numbers.reshape(entry["shape"]), at + size

    def state(self, tag):
        entry = self.objects[-1] if tag == "estimator" else next(e for e in self.objects if e["type"] == tag)
        return entry["state"]

    def entry(self, name):
        tag, attribute = name.split(".")
        return self.objects[self.state(tag)[attribute]["object"]]

    def replace(self, name, array):
        self.entry(name).update(data=array, dtype=array.dtype.str, shape=list(array.shape))

    def sealed(self):
        objects, blocks = copy.deepcopy(self.objects), b""
        for entry in objects:
            if "data" in entry:
                data = entry.pop("data")
                planes = data.ravel().view(np.uint8).reshape(-1, math.gcd(data.itemsize, 8)).T.tobytes()
                block = zlib.compress(planes) if planes else b""
                entry.setdefault("blocks", [len(block)] if block else [])
                blocks += block
        return seal(json.dumps({"objects": objects}).encode(), blocks)


def seal(text, blocks=b"", version=1):
    body = b"fastensemble" + struct.pack("<IQQ", version, len(text), len(blocks)) + text + blocks
    return body + hashlib.sha256(body).digest()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    path, contents = tmp_path_factory.mktemp("models") / "model.fe", {}
    for name, (model, table) in (MODELS | {"bagging": (BaggingClassifier(n_estimators=2), X)}).items():
        model.fit(table, Y).save(path)
        contents[name] = path.read_bytes()
    return contents


@pytest.fixture
def load_bytes(tmp_path):
    def through_file(content):
        (tmp_path / "model.fe").write_bytes(content)
        return load(tmp_path / "model.fe")

    return through_file


@pytest.mark.parametrize("name", MODELS)
def test_a_file_written_from_the_description_of_the_format_loads(name, files, load_bytes):
    model, table = MODELS[name]
    np.testing.assert_array_equal(
        load_bytes(Parts(files[name]).sealed()).predict(table), model.predict(table)
    )


def test_a_truncated_or_extended_file_is_refused(files, load_bytes):
    content = files["boosting"]
    for length in [*range(40), *np.random.default_rng(0).integers(len(content), size=100), len(content) - 1]:
        with pytest.raises(ModelFileError, match=r"model\.fe.*truncated"):
            load_bytes(content[:length])
    with pytest.raises(ModelFileError, match="altered"):
        load_bytes(content + b"\n")


def test_any_flipped_bit_is_refused(files, load_bytes):
    rng = np.random.default_rng(0)
    for at in [*range(32), *rng.integers(len(files["forest"]), size=300), -1]:
        content = bytearray(files["forest"])
        content[at] ^= 1 << rng.integers(8)
        with pytest.raises(ModelFileError):
            load_bytes(content)


def test_a_newer_format_or_estimator_asks_for_an_upgrade(files, load_bytes):
    with pytest.raises(ModelFileError, match=r"newer format 2.*Upgrade"):
        load_bytes(seal(b"anything", version=2))
    parts = Parts(files["forest"])
    parts.objects[-1]["type"] = "LaterClassifier"
    with pytest.raises(ModelFileError, match=r"LaterClassifier.*Upgrade"):
        load_bytes(parts.sealed())


def test_a_pickle_is_not_opened(load_bytes):
    with pytest.raises(ModelFileError, match="not a fastensemble model"):
        load_bytes(pickle.dumps(RandomForestClassifier()))


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"\xff",
        b"[]",
        b"[" * 100_000,
        b'{"objects":[]}',
        b'{"objects":[{"type":"bunch","state":{}}]}',
        b'{"objects":[{"type":"load","state":{}}]}',
        b'{"objects":[{"type":"RandomForestClassifier","state":{}}]}',
        b'{"objects":[{"type":"bunch","state":{"itself":{"object":0}}}]}',
        b'{"objects":[{"type":"bunch","state":{"all":{"tuple":{"range":[0,1000000000000,1]}}}}]}',
    ],
    ids=lambda text: text[:70].decode("latin-1"),
)
def test_a_manifest_without_a_fitted_estimator_is_refused(text, load_bytes):
    with pytest.raises(ModelFileError):
        load_bytes(seal(text))


@pytest.mark.parametrize(
    "claim",
    [
        {"shape": [2**27, 1]},
        {"shape": [2**17, 1]},
        {"shape": [2**62, 2**62]},
        {"shape": [-1, 1]},
        {"shape": [1, 1]},
        {"dtype": "<U100000000"},
        {"dtype": "|O8"},
        {"dtype": "O", "items": [], "shape": [2**30]},
        {"blocks": [2**40]},
        {"blocks": [1] * 128, "shape": [2**24, 1]},
    ],
    ids=lambda claim: str(claim)[:50],
)
def test_stated_sizes_are_checked_before_memory_is_taken(claim, files, load_bytes):
    parts = Parts(files["boosting"])
    parts.entry("trees.values").update(claim)
    content = parts.sealed()
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError):
            load_bytes(content)
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("model", "array", "at", "value", "problem"),
    [
        ("boosting", "trees.child", 0, 0, "before its parent"),
        ("boosting", "trees.child", 0, 2**31 - 1, "outside its tree"),
        ("boosting", "trees.child", 0, 2, "no parent, or several"),
        ("boosting", "trees.child", -1, 10**6, "row of values"),
        ("boosting", "trees.child", -1, -1, "row of values"),
        ("boosting", "trees.feature", 0, 3, "feature that the model lacks"),
        ("boosting", "trees.feature", 0, -2, "negative"),
        ("boosting", "trees.feature", 0, -1, "two children"),
        ("boosting", "trees.missing_right", 0, 2, "side for missing"),
        ("boosting", "trees.output", 0, 3, "output that the model lacks"),
        ("boosting", "trees.output", 0, -1, "output that the model lacks"),
        ("forest", "trees.output", 0, 1, "output that the model lacks"),
        ("boosting", "trees.start", 1, 0, "no root"),
        ("boosting", "trees.start", 1, -(2**63), "ascend"),
        ("boosting", "trees.start", -1, 10**6, "ascend"),
        ("boosting", "trees.values", 0, np.nan, "not finite"),
        ("boosting", "tree_ensemble.baseline", 0, np.inf, "not finite"),
        ("boosting", "features.column", 0, 3, "column that the model lacks"),
        ("boosting", "features.column", 0, -1, "column that the model lacks"),
        ("boosting", "features.column", 0, 1, "categorical"),
        ("boosting", "features.level_start", 1, 1, "both edges and levels"),
        ("forest", "features.edges", 0, 99.0, "ascending"),
        ("forest", "features.edges", 5, np.nan, "ascending"),
        ("forest", "features.edge_start", 1, 255, "more than 254 edges"),
        ("forest", "estimator.classes_", 0, 1, "distinct classes"),
        ("forest", "estimator._bag_sizes", 0, -1, "bag"),
    ],
)
def test_each_bad_index_is_refused(model, array, at, value, problem, files, load_bytes):
    parts = Parts(files[model])
    parts.entry(array)["data"][at] = value
    with pytest.raises(ModelFileError, match=problem):
        load_bytes(parts.sealed())


def test_a_threshold_that_would_spill_out_of_its_byte_is_refused(files, load_bytes):
    parts = Parts(files["forest"])
    parts.entry("trees.threshold")["data"][0], parts.entry("trees.missing_right")["data"][0] = 0, 1
    with pytest.raises(ModelFileError, match="threshold"):
        load_bytes(parts.sealed())


@pytest.mark.parametrize("model", MODELS)
def test_every_array_of_a_model_must_have_its_length_and_dtype(model, files, load_bytes):
    whole = Parts(files[model])
    names = [
        f"{tag}.{name}"
        for tag in ("trees", "features", "tree_ensemble")
        for name, value in whole.state(tag).items()
        if isinstance(value, dict) and "data" in whole.entry(f"{tag}.{name}")
    ]
    assert len(names) >= 15
    for name in names:
        data = whole.entry(name)["data"]
        for changed in [data.astype(np.int16), data[None], *([data[:-1]] if len(data) else [])]:
            parts = Parts(files[model])
            parts.replace(name, changed)
            with pytest.raises(ModelFileError):
                load_bytes(parts.sealed())


@pytest.mark.parametrize(
    ("model", "tag", "name", "value", "problem"),
    [
        ("boosting", "estimator", "n_estimators_", 3, "n_estimators_"),
        ("boosting", "estimator", "n_trees_per_iteration_", 300, "n_trees_per_iteration_"),
        ("boosting", "estimator", "_link", 2, "link"),
        ("boosting", "estimator", "_link", 9, "link"),
        ("boosting", "estimator", "n_classes_", 2, "n_classes_"),
        ("boosting", "estimator", "n_features_in_", 4, "n_features_in_"),
        ("boosting", "estimator", "feature_names_in_", None, "feature_names_in_"),
        ("boosting", "estimator", "predict", 1, "hide a method"),
        ("boosting", "estimator", "model_", {"dict": []}, "not a model"),
        ("boosting", "estimator", "n_outputs_", 2, "n_outputs_"),
        ("boosting", "estimator", "validation_scores_", 0.5, "validation_scores_"),
        ("boosting", "estimator", "_has_offset", "no", "offset"),
        ("boosting", "estimator", "_interactions", {"object": 0}, "interaction"),
        ("boosting", "estimator", "_categorical_features", None, "categorical columns"),
        ("regression", "estimator", "_levels", {"tuple": [0.5]}, "levels"),
        ("bagging", "estimator", "_n_rows", 0, "number of rows"),
        ("bagging", "estimator", "_n_rows", 199, "size of a bag"),
        ("bagging", "estimator", "_schema", 3, "columns"),
        ("bagging", "estimator", "estimator_", None, "not a tree"),
        ("bagging", "estimator", "n_classes_", 2, "n_classes_"),
        ("boosting", "trees", "n_shared", 1, "booster"),
        ("boosting", "schema", "labels", {"tuple": ["x", "x", "z"]}, "labels"),
        ("boosting", "schema", "encoded", {"tuple": []}, "categorical"),
        ("boosting", "schema", "empty", {"tuple": [3]}, "out of range"),
        ("regression", "estimator", "_link", 2, "link"),
        ("regression", "schema", "n_columns", 1, "column that the model lacks"),
        ("regression", "schema", "n_columns", 2**60, "number of columns"),
        ("forest", "trees", "n_shared", 0, "forest"),
        ("forest", "tree_ensemble", "averages", False, "forest"),
    ],
)
def test_attributes_that_disagree_with_the_model_are_refused(
    model, tag, name, value, problem, files, load_bytes
):
    parts = Parts(files[model])
    parts.state(tag)[name] = value
    with pytest.raises(ModelFileError, match=problem):
        load_bytes(parts.sealed())


def test_a_random_generator_must_point_into_its_buffer(files, load_bytes):
    parts = Parts(files["regression"])
    parts.state("random_state")["state"]["dict"][1] = ["pos", 10**6]
    with pytest.raises(ModelFileError, match="position"):
        load_bytes(parts.sealed())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_mutated_model_with_a_valid_checksum_is_refused_or_works(name, files, load_bytes):
    rng, table, n_refused = np.random.default_rng(0), MODELS[name][1], 0
    odd_values = [None, True, -1, 0, 1, 2, 3, 2**31, 2**70, 0.5, "", [], {"tuple": []}, {"object": 1}]
    parameters = MODELS[name][0].get_params()
    for _ in range(300):
        parts = Parts(files[name])
        entry = parts.objects[rng.integers(len(parts.objects))]
        if "state" in entry:
            attribute = rng.choice([key for key in entry["state"] if key not in parameters])
            entry["state"][str(attribute)] = odd_values[rng.integers(len(odd_values))]
        elif "data" in entry and entry["data"].size:
            raw = entry["data"].reshape(-1).view(np.uint8)
            raw[rng.integers(len(raw))] ^= 1 << rng.integers(8)
        try:
            model = load_bytes(parts.sealed())
        except ModelFileError:
            n_refused += 1
            continue
        trees = model.model_.trees
        leaves = trees.start[:-1] + model.apply(table).reshape(len(table), -1)
        assert (trees.feature[leaves] == -1).all()
        np.testing.assert_array_equal(model.predict(table[:3]), model.predict(table)[:3])
    assert 50 < n_refused < 300
