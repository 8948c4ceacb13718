"""Each case is fitted plainly, and again in another layout, on other threads and cut into other pieces."""

import warnings

import numpy as np
from numpy.testing import assert_array_equal

from fastensemble.boosting.base import GradientBoosting
from tests.stress import properties
from tests.stress.cases import boosting_case, forest_case, some_of
from tests.stress.fences import SIDES, fenced
from tests.stress.sandbox import resized, seeds
from tests.stress.tables import LAYOUTS, in_batches, pick

# With these, a small table takes the paths of a large one. No result may depend on them.
SMALL_SIZES = {
    "backends.cpu.booster.POOL_BYTES": (1, 2**17),
    "backends.cpu.booster.PAUSE_AFTER": (1, 5000),
    "backends.cpu.booster.MIN_BLOCK_ROWS": (1, 64),
    "backends.cpu.booster.SMALL_TREE_CELLS": (0,),
    "backends.cpu.booster.CLASS_TREE_WORK": (1,),
    "backends.cpu.booster.LISTED_SHARE": (0,),
    "backends.cpu.panels.SPARSE_PANEL_CELLS": (256, 1024),
    "backends.cpu.forest.SPARE_ROWS": (64, 256),
    "backends.cpu.harvest.MOST_KEPT_BYTES": (64,),
    "data.bins.THREADED_CELLS": (0,),
    "data.binner.CONVERTED_CELLS": (4096,),
    "model.trees.THREAD_NODES": (1,),
    "model.predictor.THREADED_WORK": (1,),
    "model.predictor.MAX_BATCH_ROWS": (256,),
    "explain.shapley.GROUP_NODES": (1,),
    "uncertainty.leaf_targets.CALL_ENTRIES": (1000,),
    "uncertainty.leaf_targets.THREADED_LEAVES": (1,),
}
ROW_COUNTS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 511, 512, 513)


def check_case(make_case, seed):
    rng = np.random.default_rng(seed)
    case, side, sizes = make_case(rng), pick(rng, *SIDES), some_of(rng, 0.5, **SMALL_SIZES)
    layout, is_cut, n_jobs = pick(rng, *LAYOUTS), rng.random() < 0.2, pick(rng, 1, 2, 2, 3, 4, 7)
    print(case, f"and then as {layout}, {is_cut=}, {n_jobs=}", sizes, sep="\n", flush=True)
    packing = some_of(rng, 0.6, **{"boosting.task.WIDE_UP_TO_ROWS": (0,)})  # as large tables do
    with warnings.catch_warnings(), resized(packing):
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", UserWarning)
        plain = case.fitted(case.X, n_jobs=1)
        expected = properties.outputs(plain, case.X)
        leaves = properties.walked_leaves(plain, case.X)
        raw = properties.summed_leaves(plain, leaves)
        properties.assert_near(expected, properties.linked(plain, raw), 1e-12, "predictions")
        _check_model(rng, case, plain, leaves, raw)
        with fenced(side), resized(sizes):
            X = in_batches(rng, case.X, layout) if is_cut else LAYOUTS[layout](case.X)
            other = _fitted_in_parts(rng, case, X, n_jobs)
            properties.assert_same_model(plain, other)
            assert_array_equal(properties.outputs(other, X), expected)
            _check_some_rows(rng, case, other, leaves, raw, expected)


def _fitted_in_parts(rng, case, X, n_jobs):
    count = getattr(case.estimator, "n_estimators", 1)
    if count == 1 or getattr(case.estimator, "early_stopping", None) is True or rng.random() < 0.7:
        return case.fitted(X, n_jobs=n_jobs)
    started = case.fitted(X, n_jobs=n_jobs, n_estimators=count // 2, warm_start=True)
    return started.set_params(n_estimators=count).fit(X, case.y, **case.arguments)


def _check_model(rng, case, fitted, leaves, raw):
    properties.check_shapes(case, fitted, leaves)
    if fitted.monotonic_cst:
        properties.check_monotone(rng, case, fitted)
    if isinstance(fitted, GradientBoosting):
        properties.check_training_loss(case, fitted, raw)
    else:
        properties.check_leaf_values(case, fitted, leaves)


def _check_some_rows(rng, case, fitted, leaves, raw, expected):
    """A row's results depend neither on its company nor on its container."""
    rows = rng.integers(len(case.X), size=pick(rng, *ROW_COUNTS))
    for count in (len(rows), pick(rng, 1, 1, 2, 3, 4)):
        X = LAYOUTS[pick(rng, *LAYOUTS)](case.X[rows[:count]])
        assert_array_equal(properties.outputs(fitted, X), expected[rows[:count]])
        found = fitted.apply(X).reshape(count, -1) + fitted.model_.trees.start[:-1]
        assert_array_equal(found, leaves[rows[:count]])
    alone = properties.check_shapley(fitted, X, raw[rows[:count]])
    together = properties.check_shapley(fitted, case.X[rows[:65]], raw[rows[:65]])
    properties.assert_near(alone, together[:count], 1e-9, "SHAP values of few rows")
    if getattr(fitted, "store_targets", False):
        properties.check_quantiles(rng, case, fitted, leaves, rows)


@seeds(20)
def test_any_booster_is_sound_and_the_same_however_it_is_fitted(seed, sandbox):
    sandbox.run(check_case, boosting_case, seed)


@seeds(20)
def test_any_forest_is_sound_and_the_same_however_it_is_fitted(seed, sandbox):
    sandbox.run(check_case, forest_case, seed)
