"""A changed file with a valid checksum is refused, or else every method works or says what is wrong."""

import copy
import tempfile
import warnings
from collections import Counter
from functools import cache
from operator import attrgetter, methodcaller
from pathlib import Path

import numpy as np

import fastensemble as fe
from tests.storage.stored_models import fitted_models, table
from tests.storage.test_damaged_files import Parts
from tests.stress.fences import SIDES, fenced
from tests.stress.mutations import allowing_plain_refusals, mutate_item, mutated_array
from tests.stress.sandbox import seeds
from tests.stress.tables import pick

X = table(np.arange(40))


def uses_of(model):
    """By name, each as a function of a model like this one."""
    offset = {"offset": 0} if getattr(model, "_has_offset", False) else {}
    by_row = "predict", "predict_proba", "decision_function", "predict_interval", "transform", "shap_values"
    uses = {name: methodcaller(name, X, **offset) for name in by_row}
    uses |= {name: methodcaller(name) for name in ("trees_table", "to_onnx", "get_feature_names_out")}
    uses |= {name: attrgetter(name) for name in ("feature_importances_", "estimators_samples_")}
    y = model.predict(X, **offset)
    y = y[:, 0] if getattr(model, "_levels", ()) else y
    n_more = getattr(model, "n_estimators_", 3) + 1
    return uses | {
        "apply": methodcaller("apply", X),
        "decision_path": methodcaller("decision_path", X),
        "predict_quantiles": methodcaller("predict_quantiles", X, [0, 0.4, 1]),
        # The metrics refuse predictions that have overflowed.
        "score": lambda each: _overflows(each.predict(X, **offset)) or each.score(X, y, **offset),
        "one row": lambda each: (each.predict(X[:1], **offset), each.shap_values(X[:1], **offset)),
        "stages": lambda each: list(each.staged_predict(X, **offset)),
        "last member": lambda each: np.ravel(np.array(each.estimators_, object))[-1].predict(X),
        "warm start": lambda each: (
            each.set_params(warm_start=True, n_estimators=n_more).fit(X, y, **offset).predict(X, **offset)
        ),
    }


def _overflows(predicted):
    return predicted.dtype.kind == "f" and not np.isfinite(predicted).all()


@cache
def sound_models():
    return list(fitted_models())


@cache
def sound_file(at):
    name, model = sound_models()[at]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.fe"))
        return name, path.read_bytes()


@cache
def working_uses(at):
    working, (_, model) = {}, sound_models()[at]
    for name, use in uses_of(model).items():
        try:
            use(copy.deepcopy(model))
        except (AttributeError, TypeError, ValueError):
            continue
        working[name] = use
    assert {"predict", "score"} < working.keys()
    return working


def mutate(rng, parts):
    """Any array, or any attribute but an estimator's parameters, which `set_params` could set as well."""
    places = []
    for at, entry in enumerate(parts.objects):
        parameters = getattr(getattr(fe, entry["type"], None), "__dataclass_fields__", ())
        places += [(at, name) for name in entry.get("state", ()) if name not in parameters]
        places += [(at, name) for name in ("data", "data", "items") if name in entry]
    at, name = pick(rng, *places)
    entry = parts.objects[at]
    if name == "data":
        data = mutated_array(rng, entry["data"])
        entry.update(data=data, dtype=data.dtype.str, shape=list(data.shape))
        owners = [
            key
            for each in parts.objects
            for key, value in each.get("state", {}).items()
            if str({"object": at}) in str(value)
        ]
        return f"{owners} = {data.dtype} {data.shape} {data.ravel()[:12]}"
    mutate_item(rng, entry.get("state", entry), name, at)
    return f"{entry['type']}.{name} = {entry.get('state', entry).get(name, 'nothing')!r:.200}"


def check_file(seed):
    rng = np.random.default_rng(seed)
    source = seed % len(sound_models())
    name, content = sound_file(source)
    parts = Parts(content)
    print(name, mutate(rng, parts), flush=True)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder, "model.fe")).write_bytes(parts.sealed())
        try:
            model = fe.load(path)
        except fe.ModelFileError:
            return Counter(["refused"])
        uses = working_uses(source)
        with fenced(pick(rng, *SIDES)):
            model = fe.load(path)
            for use in uses.values():
                with allowing_plain_refusals():
                    use(model)
    return Counter(["loaded"])


@seeds(125)
def test_a_mutated_model_is_refused_or_survives_every_method(seed, sandbox):
    sandbox.run(check_file, seed)
