"""Every prediction path at the sizes where it changes, between forbidden pages, against the oracle."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

import fastensemble as fe
from fastensemble.data.table import Table
from fastensemble.model.predictor import Predictor
from fastensemble_kernels.cpu.links import IDENTITY
from tests.model.test_predictor import features_of, random_parts, running_totals
from tests.oracle.bins import bin_table, split_up
from tests.stress.fences import SIDES, fenced
from tests.stress.sandbox import seeds

FEATURES = 1, 15, 16, 17, 127, 128, 129, 255, 256, 257
TREES = 1, 2, 127, 128, 129
LEAVES = (1,), (1, 2), (1, 2, 9, 9, 9), (1, 2, 9, 255, 256), (1, 2, 9, 255, 256, 257)
ROWS = *range(1, 10), 32, 33, 511, 512, 513
WIDTHS_AND_OUTPUTS = (1, 1), (1, 1), (1, 3), (1, 130), (2, 2), (8, 8), (17, 17)


def check_random_trees(seed):
    rng = np.random.default_rng(seed)
    n_trees, leaves, n_rows, widths = (
        each[rng.integers(len(each))] for each in (TREES, LEAVES, ROWS, WIDTHS_AND_OUTPUTS)
    )
    features = features_of(range(FEATURES[seed % len(FEATURES)] + 1))  # of which one is never used
    trees, baseline, X, reached, additions = random_parts(
        rng.choice(leaves, n_trees), n_rows, *widths, features
    )
    for side in SIDES:
        with fenced(side):
            predictor = Predictor(features, copy.deepcopy(trees), baseline.copy(), 1)
            check_paths(predictor, X.copy(), reached, running_totals(predictor, additions))


def check_paths(predictor, X, reached, totals):
    table, ends = Table(*X.shape, X), np.unique([1, len(totals) // 2 + 1, len(totals)])
    assert_array_equal(predictor.predict(table, IDENTITY, 1), totals[-1])
    assert_array_equal(predictor.leaves(table, 1), reached)
    assert_array_equal(list(predictor.staged(table, IDENTITY, ends, 1)), totals[ends - 1])
    assert_array_equal(predictor.predict_few(X[:32].astype(np.float32), IDENTITY), totals[-1, :32])
    assert_array_equal(predictor.predict_few_sparse(sparse.csr_array(X[:32]), IDENTITY), totals[-1, :32])


@seeds(30)
def test_random_trees_of_borderline_sizes_reach_the_oracles_leaves(seed, sandbox):
    sandbox.run(check_random_trees, seed)


def check_shared_model(seed, path):
    """The trees of a warm start have other features than the first ones, and here another size."""
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((1100, 9)) < 0.1, np.nan, rng.normal(size=(1100, 9)))
    y, n_leaves = rng.normal(size=1100), 255 + seed % 3
    fitted = fe.GradientBoostingRegressor(
        n_estimators=127, max_leaf_nodes=2, min_samples_leaf=1, warm_start=True
    )
    fitted.set_params(random_state=seed, early_stopping=False).fit(X[:600], y[:600])
    fitted.set_params(n_estimators=129, max_leaf_nodes=n_leaves, max_depth=None).fit(X, y).save(path)
    model = fitted.model_
    assert np.diff(model.trees.start).max() == 2 * n_leaves - 1
    bins = bin_table(X, model.features)
    expected = sum((tree.predict(bins) for tree in split_up(model.trees)), model.baseline)[:, 0]
    with fenced(SIDES[seed % 2]), ThreadPoolExecutor(4) as pool:
        for shared in (fitted, pickle.loads(pickle.dumps(fitted)), fe.load(path)):
            for found in pool.map(shared.predict, [X[:n_rows] for n_rows in rng.permutation(ROWS)]):
                assert_array_equal(found, expected[: len(found)])


@seeds(3)
def test_threads_share_a_continued_model_and_its_pickled_and_saved_copies(seed, sandbox, tmp_path):
    sandbox.run(check_shared_model, seed, tmp_path / "model.fe")
