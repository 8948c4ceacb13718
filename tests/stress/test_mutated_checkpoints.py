"""A changed checkpoint with a valid checksum is refused, or else the fit ends with a sound model."""

import tempfile
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.base import clone

import fastensemble as fe
from fastensemble.checkpoints import Checkpoint
from fastensemble.storage.container import read_file, write_file
from fastensemble.storage.model_checks import check_ensemble, check_trees
from fastensemble.storage.registry import check_estimator
from tests.storage.stored_models import table
from tests.stress.fences import SIDES, fenced
from tests.stress.mutations import allowing_plain_refusals, mutate_item, mutated_array
from tests.stress.sandbox import seeds
from tests.stress.tables import pick

ROWS = np.arange(120)
X, Y = table(ROWS), ROWS % 4 + ROWS * 13 % 90 / 40
SMALL = {"n_estimators": 4, "max_leaf_nodes": 4, "random_state": 0, "n_jobs": 1, "checkpoint_interval": 0}
FITS = [
    (fe.GradientBoostingClassifier(**SMALL), Y.astype(int) % 3, {}),
    (fe.GradientBoostingRegressor(loss="huber", **SMALL), Y, {"X_val": X[:20], "y_val": Y[:20]}),
    (fe.GradientBoostingRegressor(loss="quantile", alpha=[0.2, 0.7], **SMALL), Y, {"times": ROWS}),
    (fe.RandomForestClassifier(oob_score=True, **SMALL), Y.astype(int) % 3, {}),
    (fe.RandomForestRegressor(store_targets=True, **SMALL), np.c_[Y, Y % 2], {}),
]


def fit(at, path):
    estimator, y, arguments = FITS[at]
    return clone(estimator).set_params(checkpoint=path).fit(X, y, **arguments)


@cache
def last_checkpoint(at):
    """Its manifest, and its arrays by name."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Checkpoint, "remove"):
        fit(at, path := Path(folder, "fit"))
        (manifest, unread), arrays = read_file(path), {}
    for name, description, shape in manifest["arrays"]:
        array = np.frombuffer(unread, np.lib.format.descr_to_dtype(description), np.prod(shape))
        arrays[name], unread = array.reshape(shape), unread[array.nbytes :]
    return manifest, arrays


def write_mutated(rng, at, path):
    manifest, arrays = map(dict, last_checkpoint(at))
    name, part = pick(rng, *arrays), pick(rng, *["array"] * 6, "absent", "seed", "arrays")
    if part == "array":
        arrays[name] = mutated_array(rng, arrays[name])
    elif part == "absent":
        del arrays[name]
    describe = np.lib.format.dtype_to_descr
    manifest["arrays"] = [[key, describe(each.dtype), list(each.shape)] for key, each in arrays.items()]
    if part in manifest:
        mutate_item(rng, manifest, part, 0)
    print(FITS[at][0], part, name, flush=True)
    write_file(path, manifest, [each.tobytes() for each in arrays.values()])


def check_checkpoint(seed):
    rng, at = np.random.default_rng(seed), seed % len(FITS)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        write_mutated(rng, at, path := Path(folder, "fit"))
        fitted = None
        with fenced(pick(rng, *SIDES)), allowing_plain_refusals():
            fitted = fit(at, path)
    if fitted is None:
        return
    check_trees(fitted.model_.trees)
    check_ensemble(fitted.model_)
    check_estimator(fitted)


@seeds(40)
def test_a_mutated_checkpoint_is_refused_or_gives_a_sound_model(seed, sandbox):
    sandbox.run(check_checkpoint, seed)
