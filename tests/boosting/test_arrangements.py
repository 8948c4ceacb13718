"""However the work is arranged, one seed gives one booster."""

from importlib import import_module

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

from tests.boosting.boosters import LOSSES, booster_for
from tests.kernels.guards import guarded_buffers
from tests.oracle.bins import assert_same_trees
from tests.oracle.tables import coarse_table, target_for

backend = import_module("fastensemble.backends.cpu.booster")
ARRANGEMENTS = {
    "threads": {},
    "small pool": {"POOL_BYTES": 1},
    "small blocks": {"MIN_BLOCK_ROWS": 64},
    "pauses": {"PAUSE_AFTER": 0},
    "one class at a time": {"SMALL_TREE_CELLS": 0},
    "few classes at a time": {"CLASS_TREE_WORK": 1},
}


def check_arrangement(model, X, y, weights, arrangement, n_jobs, container=np.asarray):
    with guarded_buffers(), pytest.MonkeyPatch.context() as patch:
        expected = clone(model).set_params(n_jobs=1).fit(X, y, weights)
        for name, value in ARRANGEMENTS[arrangement].items():
            patch.setattr(backend, name, value)
        model.set_params(n_jobs=n_jobs).fit(container(X), y, weights)
    assert_same_trees(model.model_.trees, expected.model_.trees)
    np.testing.assert_array_equal(model.train_score_, expected.train_score_)


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("n_jobs", [2, 9])
@pytest.mark.parametrize("name", ["huber", "softmax"])
def test_every_arrangement_gives_the_same_trees(name, arrangement, n_jobs):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, 9000, 30, 40, missing=0.05)
    model = booster_for(name, n_estimators=2, max_leaf_nodes=70, subsample=0.9, max_features=0.5)
    check_arrangement(model, X, target_for(name, rng, X, 5), None, arrangement, n_jobs)


@settings(max_examples=120)
@given(
    name=st.sampled_from(list(LOSSES)),
    shape=st.tuples(
        st.sampled_from([5, 15, 16, 17, 63, 64, 65, 2048, 2049, 4095, 4097]),
        st.sampled_from([1, 2, 3, 8, 14, 16, 27, 28, 29, 57]),
    )
    | st.tuples(st.sampled_from([32_767, 32_768, 32_769, 65_537]), st.integers(1, 3)),
    n_values=st.sampled_from([2, 15, 16, 255, 600]),
    parameters=st.fixed_dictionaries(
        {
            "max_leaf_nodes": st.sampled_from([2, 3, 31, 300, None]),
            "max_depth": st.sampled_from([None, 1, 6]),
            "min_samples_leaf": st.sampled_from([1, 20]),
            "subsample": st.sampled_from([1.0, 0.71, 0.05]),
            "max_features": st.sampled_from([None, 1, "sqrt"]),
            "max_thresholds": st.sampled_from([None, 1, 16]),
            "max_bins": st.sampled_from([2, 255, 256, 600]),
            "l2_regularization": st.sampled_from([0.0, 1.0]),
        }
    ),
    heaviest=st.sampled_from([None, 3.0, 1e6]),
    arrangement=st.sampled_from(list(ARRANGEMENTS)),
    n_jobs=st.sampled_from([1, 2, 3, 7]),
    container=st.sampled_from(
        [np.asarray, np.float32, np.asfortranarray, sparse.csr_array, sparse.csc_matrix]
    ),
)
def test_any_table_gives_the_same_trees_in_any_arrangement(
    name, shape, n_values, parameters, heaviest, arrangement, n_jobs, container
):
    rng = np.random.default_rng(0)
    X = coarse_table(rng, *shape, n_values, missing=0.05, zeros=rng.choice([0.9, 0], shape[1]))
    weights = None if heaviest is None else np.append(heaviest, rng.uniform(0.5, 2, len(X) - 1))
    model = booster_for(name, n_estimators=2, **parameters)
    check_arrangement(model, X, target_for(name, rng, X), weights, arrangement, n_jobs, container)
