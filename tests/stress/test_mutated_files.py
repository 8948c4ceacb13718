"""A changed file with a valid checksum is refused, or else every method works or says what is wrong."""

import copy
import struct
import tempfile
import warnings
from contextlib import suppress
from functools import cache, cached_property
from operator import attrgetter, methodcaller
from pathlib import Path

import numpy as np

import fastensemble as fe
from tests.storage.stored_models import fitted_models, table
from tests.storage.test_damaged_files import Parts, seal
from tests.stress.fences import SIDES, fenced
from tests.stress.mutations import allowing_plain_refusals, mutate_item, mutated_array
from tests.stress.sandbox import seeds
from tests.stress.tables import pick

BY_ROW = ("predict", "predict_proba", "decision_function", "predict_interval", "transform", "shap_values")


class Original:
    """A sound model, with rows that it takes."""

    def __init__(self, name, model, X):
        self.name, self.model, self.X = name, model, X

    @cached_property
    def content(self):
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(path := Path(folder, "model.fe"))
            return path.read_bytes()

    @cached_property
    def uses(self):
        """Those that this kind of model has."""
        working = {}
        for name, use in uses_of(self.model, self.X).items():
            with suppress(AttributeError, TypeError, ValueError):
                use(copy.deepcopy(self.model))
                working[name] = use
        assert {"predict", "score"} <= working.keys()
        assert {"shap_values", "to_onnx", "apply"} <= working.keys() or not hasattr(self.model, "model_")
        assert "warm start" in working or "warm_start" not in self.model.get_params(deep=False)
        return working


@cache
def originals():
    """With large trees on plain numbers too, which have kernels of their own."""
    X = np.random.default_rng(0).random((600, 3))
    large = {"n_estimators": 2, "min_samples_leaf": 1, "max_leaf_nodes": 300, "random_state": 0}
    limits = {"monotonic_cst": [1, 0, 0], "interaction_cst": "pairwise"}
    return [
        *(Original(name, model, table(np.arange(40))) for name, model in fitted_models()),
        Original("large forest", fe.ExtraTreesRegressor(store_targets=True, **large).fit(X, X[:, 0]), X[:40]),
        Original("large booster", fe.GradientBoostingRegressor(**large, **limits).fit(X, X[:, :2]), X[:40]),
    ]


def uses_of(model, X):
    """By name, each as a function of a model like this one."""
    offset = {"offset": 0} if getattr(model, "_has_offset", False) else {}
    uses = {name: methodcaller(name, X, **offset) for name in BY_ROW}
    uses |= {name: methodcaller(name, X) for name in ("apply", "decision_path")}
    uses |= {name: methodcaller(name) for name in ("trees_table", "to_onnx", "get_feature_names_out")}
    uses |= {name: attrgetter(name) for name in ("feature_importances_", "estimators_samples_")}
    y = model.predict(X, **offset)
    y = y[:, 0] if getattr(model, "_levels", ()) else y
    more = {"warm_start": True, "n_estimators": getattr(model, "n_estimators_", 3) + 1}
    return uses | {
        "predict_quantiles": methodcaller("predict_quantiles", X, [0, 0.4, 1]),
        # The metrics refuse predictions that have overflowed.
        "score": lambda each: _overflows(each.predict(X, **offset)) or each.score(X, y, **offset),
        "one row": lambda each: (each.predict(X[:1], **offset), each.shap_values(X[:1], **offset)),
        "stages": lambda each: list(each.staged_predict(X, **offset)),
        "last member": lambda each: np.ravel(np.array(each.estimators_, object))[-1].predict(X),
        "warm start": lambda each: each.set_params(**more).fit(X, y, **offset).predict(X, **offset),
    }


def _overflows(predicted):
    return predicted.dtype.kind == "f" and not np.isfinite(predicted).all()


def with_other_value(rng, content):
    """In any array or attribute, but for an estimator's parameters, which `set_params` could set as well."""
    parts, places = Parts(content), []
    for at, entry in enumerate(parts.objects):
        parameters = getattr(getattr(fe, entry["type"], None), "__dataclass_fields__", ())
        places += [(at, name) for name in entry.get("state", ()) if name not in parameters]
        places += [(at, name) for name in ("data", "data", "items") if name in entry]
    at, name = pick(rng, *places)
    entry = parts.objects[at]
    if name == "data":
        data = mutated_array(rng, entry["data"])
        entry.update(data=data, dtype=data.dtype.str, shape=list(data.shape))
    else:
        mutate_item(rng, entry.get("state", entry), name, at)
    print(f"object {at}, {entry['type']}: {name} = {entry.get('state', entry).get(name)!r:.300}", flush=True)
    return parts.sealed()


def with_a_piece_cut_out(rng, content):
    """Of the manifest or of the blocks, with the lengths in the header to match."""
    (length,) = struct.unpack_from("<Q", content, 16)
    pieces = [bytearray(content[32 : 32 + length]), bytearray(content[32 + length : -32])]
    piece = pick(rng, *pieces)
    first = rng.integers(len(piece))
    del piece[first : first + pick(rng, 100, len(piece))]
    return seal(*map(bytes, pieces))


def check_file(seed):
    rng, original = np.random.default_rng(seed), originals()[seed % len(originals())]
    mutate = with_a_piece_cut_out if rng.random() < 0.1 else with_other_value
    print(original.name, mutate.__name__, flush=True)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder, "model.fe")).write_bytes(mutate(rng, original.content))
        try:
            fe.load(path)
        except fe.ModelFileError:
            return
        uses = original.uses
        with fenced(pick(rng, *SIDES)):
            model = fe.load(path)
            for use in uses.values():
                with allowing_plain_refusals():
                    use(model)


@seeds(108)
def test_a_mutated_model_is_refused_or_survives_every_method(seed, sandbox):
    sandbox.run(check_file, seed)
