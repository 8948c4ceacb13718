"""The packed fields at their limits, where one more would spill into a neighbour."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastensemble as fe
from fastensemble.backends.cpu import booster
from fastensemble.data.features import Features
from fastensemble.data.schema import Schema
from fastensemble.forest.grove import tree_order
from fastensemble.losses import CustomLoss
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.trees import Trees
from fastensemble_kernels.cpu import few_rows
from fastensemble_kernels.cpu.boosting.state import CHUNK_ROWS, MAX_BLOCK_ROWS
from tests.kernels.boosters import bins_for, features_for, task_for
from tests.stress import properties
from tests.stress.fences import SIDES, fenced
from tests.stress.sandbox import seeds
from tests.stress.tables import pick

ALMOST_ONE = np.nextafter(np.float32(1), 0)  # it rounds up to the largest integer of a word


def check_full_tallies(seed):
    """A cell is one row short of crowded, or just so, before a whole chunk of the largest words."""
    rng = np.random.default_rng(seed)
    n_rows = pick(rng, 2 * CHUNK_ROWS, 3 * CHUNK_ROWS, MAX_BLOCK_ROWS, 2 * MAX_BLOCK_ROWS)
    n_rows += pick(rng, -1, 0, 1)
    as_sparse, sign = rng.random() < 0.3, pick(rng, -1, 1)
    is_other = np.arange(n_rows * (9 if as_sparse else 1)) >= n_rows
    is_other[: pick(rng, 1, 2, CHUNK_ROWS - 1, CHUNK_ROWS)] = True
    X = np.where(is_other, 0.0, 1.0)[:, None]
    gradients, hessians = np.where(is_other, -sign, sign) * ALMOST_ONE, np.full(len(X), ALMOST_ONE)
    task = replace(task_for("squared_error", X[:, 0], 2, wide=rng.random() < 0.5, l2=0.0), loss=CustomLoss())
    with (
        fenced(pick(rng, *SIDES)),
        booster(bins_for(X, features_for(X), as_sparse), task, pick(rng, 1, 3)) as cpu,
    ):
        cpu.set_gradients(gradients[None], hessians[None])
        [tree] = cpu.grow_round(seed)
    assert_array_equal(tree["cover"], [len(X), is_other.sum(), (~is_other).sum()])
    assert_allclose(tree["value"][1:], np.array([sign, -sign]) * task.learning_rate, 2**-12)


@seeds(16)
def test_a_tally_is_drained_before_any_field_of_a_word_overflows(seed, sandbox):
    sandbox.run(check_full_tallies, seed)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("n_rows", [2 * CHUNK_ROWS - 1, 2 * CHUNK_ROWS, 2 * CHUNK_ROWS + 1])
def test_the_total_of_uncrowded_cells_overflows_no_word(n_rows, sign, wide):
    X = (np.arange(n_rows) % 200.0)[:, None]
    is_other = X[:, 0] == 199
    gradients, hessians = np.where(is_other, -sign, sign) * ALMOST_ONE, np.full(n_rows, ALMOST_ONE)
    task = replace(task_for("squared_error", X[:, 0], 2, wide=wide, l2=0.0), loss=CustomLoss())
    with booster(bins_for(X, features_for(X), False), task, 1) as cpu:
        cpu.set_gradients(gradients[None], hessians[None])
        [tree] = cpu.grow_round(0)
    assert_array_equal(tree["cover"], [n_rows, (~is_other).sum(), is_other.sum()])
    assert_allclose(tree["value"][1:], np.array([-sign, sign]) * task.learning_rate, 2**-12)


@pytest.mark.parametrize("total", [1.0, 1.998])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_forests_integer_sums_stay_exact_when_every_row_is_drawn_32_times(n_classes, total):
    rng = np.random.default_rng(0)
    X, weights = rng.random((512, 3)), rng.uniform(0.9, 1.1, 512)
    weights[0] = total * 2**19  # nearly all the weight lies in one cell
    y = rng.integers(n_classes, size=512) if n_classes else rng.random(512)
    tree = fe.DecisionTreeClassifier if n_classes else fe.DecisionTreeRegressor
    grove = tree(random_state=0)._grove(X, y, weights)
    once, often = (
        grove.grow(
            [tree_order(0, 0, draws=lambda n_rows, count=count: np.full(n_rows, count))],
            grove.data.examples.weights,
        )
        for count in (1, 32)
    )
    assert len(once.feature) > 200
    assert_array_equal(often.cover, 32 * once.cover)
    for name in ("feature", "threshold", "child", "values"):
        assert_array_equal(getattr(often, name), getattr(once, name))


def estimator_with(rng, n_splits, is_chain):
    """One tree, each of whose splits reads a feature of its own, at one of the extreme thresholds."""
    size, order = 2 * n_splits + 1, np.arange(n_splits)
    splits = np.maximum(2 * order - 1, 0) if is_chain else order
    feature, child, cover = np.full(size, -1, np.int32), np.zeros(size, np.int32), np.ones(size, np.float32)
    feature[splits], child[splits] = order[::-1], 2 * order + 1
    child[feature < 0] = np.arange(n_splits + 1)
    for node in splits[::-1]:
        cover[node] = cover[child[node]] + cover[child[node] + 1]
    threshold = rng.choice(np.uint8([254, 255] if is_chain else [0, 1, 127, 128, 254, 255]), size)
    missing_right = (rng.integers(2, size=size) * (threshold > 0)).astype(np.uint8)
    values = rng.normal(size=(n_splits + 1, 1))
    trees = Trees(
        np.array([0, size]),
        np.int32([0]),
        feature,
        child,
        threshold,
        missing_right,
        cover,
        np.zeros(size),
        values,
    )
    features = Features.of([(at % 5, np.linspace(0, 1, 254), np.uint8([])) for at in range(n_splits)])
    return fe.DecisionTreeRegressor()._holding(TreeEnsemble(Schema(5), features, trees, np.zeros(1)), None)


def check_large_tree(n_splits, is_chain):
    rng = np.random.default_rng(0)
    X = rng.choice([np.nan, -1, 0, 0.5, 0.502, 1, 2], (300, 5))
    X[0] = 0.5
    tree = estimator_with(rng, n_splits, is_chain)
    leaves = properties.walked_leaves(tree, X)
    raw = properties.summed_leaves(tree, leaves)
    with fenced("end"):
        assert_array_equal(tree.apply(X), leaves[:, 0])
        for rows in (X, X[:32], sparse.csr_array(X[:32])):
            assert_array_equal(tree.predict(rows), raw[: rows.shape[0], 0])
        for count in (1, 4):
            properties.check_shapley(tree, X[:count], raw[:count])


@pytest.mark.parametrize(
    ("n_splits", "is_chain"),
    [
        (255, True),
        (256, True),
        (1000, True),
        (few_rows.MAX_FEATURES, False),
        (few_rows.MAX_FEATURES + 1, False),
    ],
)
def test_packed_nodes_hold_deep_trees_many_features_and_extreme_thresholds(n_splits, is_chain, sandbox):
    sandbox.run(check_large_tree, n_splits, is_chain)
