"""Constraints and penalties, judged by brute force."""

from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
import pytest
from scipy.optimize import nnls

from fastensemble.backends.cpu import booster
from fastensemble.backends.leaf_values import LeafValues
from fastensemble.data.features import Features
from fastensemble.losses import CustomLoss
from tests.kernels.boosters import (
    as_tree,
    assert_same_rounds,
    bins_for,
    case,
    features_for,
    grow_rounds,
    task_for,
)
from tests.kernels.test_boosting_stages import LOSSES, unpacked_words
from tests.oracle.bins import LEAF, bin_table, goes_left
from tests.oracle.trees import Limits, Newton, check_tree

pytestmark = pytest.mark.usefixtures("guarded")


@dataclass
class PenalisedNewton(Newton):
    l1: float = 0.0

    def shrunk(self, gradient):
        return np.sign(gradient) * np.maximum(np.abs(gradient) - self.l1, 0)

    def cost(self, members, rows):
        gradient, hessian = self.shrunk(members @ self.gradients[rows]), members @ self.hessians[rows]
        return np.where(hessian >= self.min_hessian, -(gradient**2) / (hessian + self.l2), np.inf)

    def step(self, rows):
        return -self.shrunk(self.gradients[rows].sum()) / (self.hessians[rows].sum() + self.l2)


def first_tree(X, task, as_sparse=False, key=0):
    """With the rounded gradients and hessians that it was grown on, and its rows."""
    with booster(bins_for(X, features_for(X), as_sparse), task, 2) as cpu:
        cpu.evaluate(task.loss.parameter)
        tree = as_tree(cpu.grow_round(key)[0])
    gradients, hessians, counts = unpacked_words(cpu.grower, task.wide)
    return tree, gradients / cpu.grower.gradient_scale, hessians / cpu.grower.hessian_scale, counts


def grown_trees(X, task, n_rounds, features=None, as_sparse=False):
    with booster(bins_for(X, features or features_for(X), as_sparse), task, 2) as cpu:
        return list(map(as_tree, grow_rounds(cpu, task, n_rounds)[0]))


def paths(tree, node=0, above=()):
    """To each leaf: its splits, with the side taken."""
    if tree.feature[node] == LEAF:
        return {node: above}
    left, right = (paths(tree, tree.child[node] + side, (*above, (node, side))) for side in (0, 1))
    return left | right


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"l1": 6.0},
        {"min_child_weight": 45.0},
        {"min_split_gain": 1.5},
        {"l1": 2.0, "min_child_weight": 20.0, "min_split_gain": 0.5, "l2": 10.0},
    ],
    ids=str,
)
def test_penalties_give_the_best_splits_that_they_allow(options, wide):
    X, task = case("gamma", 600, is_plain=True, max_leaves=40, wide=wide, **options)
    tree, gradients, hessians, counts = first_tree(X, task)
    newton = PenalisedNewton(gradients, hessians, task.l2, task.min_child_weight, task.l1)
    bins, rows = bin_table(X, features_for(X)), np.arange(len(X))
    leaves = check_tree(tree, bins, rows, counts, newton, Limits(40), 1e-4, task.min_split_gain)
    assert 3 < len(leaves) < 40
    for leaf, own in leaves.items():
        assert tree.value[leaf] == pytest.approx(0.5 * newton.step(own), rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_each_split_is_the_best_ordered_one_within_its_bounds(seed):
    directions = np.random.default_rng(seed).integers(-1, 2, 6).astype(np.int8)
    X, task = case("poisson", 500, is_plain=True, monotone=directions, l1=0.5 * seed)
    (tree, gradients, hessians, _), bins = first_tree(X, task), bin_table(X, features_for(X))
    newton, bounds = PenalisedNewton(gradients, hessians, task.l2, l1=task.l1), {0: (-np.inf, np.inf)}

    def solve(rows, node):
        step = np.clip(newton.step(rows), *bounds[node])
        loss = gradients[rows].sum() * step + (hessians[rows].sum() + task.l2) * step**2 / 2
        return step, -2 * (loss + task.l1 * abs(step))

    def judge(rows, node, feature, threshold, missing_right):
        left = goes_left(bins[rows, feature], threshold, missing_right)
        steps, falls = np.transpose([solve(rows[left], node), solve(rows[~left], node)])
        is_allowed = 0 < left.sum() < len(rows) and directions[feature] * (steps[1] - steps[0]) >= 0
        return (falls.sum() - solve(rows, node)[1]) * is_allowed, steps.mean()

    assert len(tree.feature) > 9
    for node, rows in sorted(tree.rows_by_node(bins, np.arange(len(X))).items()):
        if (feature := tree.feature[node]) != LEAF:
            gain, middle = judge(rows, node, feature, tree.threshold[node], tree.missing_right[node])
            best = max(judge(rows, node, *split)[0] for split in product(range(6), range(13), range(2)))
            assert gain == pytest.approx(best, rel=1e-5) == tree.gain[node]
            halves = [(bounds[node][0], middle), (middle, bounds[node][1])]
            sides = halves[:: directions[feature]] if directions[feature] else [bounds[node]] * 2
            bounds[tree.child[node]], bounds[tree.child[node] + 1] = sides


@pytest.mark.parametrize("seed", range(5))
def test_leaves_move_as_little_as_their_order_allows(seed):
    rng = np.random.default_rng(seed)
    X, task = case("squared_error", 500, max_leaves=14)
    with booster(bins_for(X, features_for(X)), task, 1) as cpu:
        [grown] = grow_rounds(cpu, task, 1)[0]
    directions, values = rng.integers(-1, 2, 6).astype(np.int8), rng.standard_normal(27, np.float32)
    directions[grown["feature"][0]] = (-1) ** seed
    leaves = LeafValues(replace(task, limits=replace(task.limits, monotone=directions)), np.arange(6), 28)
    leaves.take(grown)
    leaves.values[0, :27] = values
    tree = as_tree(leaves.finished(grown))
    by_leaf, identity, rises = paths(tree), np.eye(27), []
    for first, second in combinations(by_leaf, 2):  # they come from left to right
        fork = next(
            own[0] for own, other in zip(by_leaf[first], by_leaf[second], strict=False) if own != other
        )
        rises.append(directions[tree.feature[fork]] * (identity[second] - identity[first]))
    scaled = np.transpose(rises) / np.sqrt(tree.cover)[:, None]
    multipliers = nnls(scaled, -values * np.sqrt(tree.cover))[0]  # the dual of the projection
    expected = values + np.transpose(rises) @ multipliers / tree.cover
    assert multipliers.any()
    assert (rises @ tree.value >= 0).all()
    np.testing.assert_allclose(tree.value[list(by_leaf)], expected[list(by_leaf)], atol=1e-6)


def assert_monotone(trees, X, features, directions):
    assert any(directions[features.column[tree.feature[tree.feature != LEAF]]].any() for tree in trees)
    for column in np.flatnonzero(directions):
        values = np.unique(X[~np.isnan(X[:, column]), column])
        swept = np.repeat(X[:80], len(values), axis=0)
        swept[:, column] = np.tile(values, 80)
        bins = bin_table(swept, features)
        for tree in trees:
            rises = np.diff(tree.predict(bins).reshape(80, len(values), -1), axis=1)
            assert (rises * directions[column] >= 0).all()


@pytest.mark.parametrize("options", [{}, {"smoothing": 30.0, "max_thresholds": 2, "learning_rate": 4.0}])
@pytest.mark.parametrize(
    ("name", "n_targets"),
    [(name, 1) for name in [*LOSSES[:-1], "quantiles"]] + [("logistic", 3), ("huber", 2), ("poisson", 3)],
)
def test_every_loss_obeys_monotonic_constraints(name, n_targets, options):
    directions = np.int8([1, -1, 0, 1, 0, -1])
    X, task = case(name, 800, n_targets=n_targets, max_leaves=20, monotone=directions, **options)
    assert_monotone(grown_trees(X, task, 4), X, features_for(X), directions)


def stretched(X):
    """Two features for each column."""
    whole = features_for(X)
    halves = [np.array_split(whole[at][1], 2) for at in range(len(whole))]
    return Features.of(
        [(at, edges, np.empty(0, np.uint8)) for at, both in enumerate(halves) for edges in both]
    )


@pytest.mark.parametrize("as_sparse", [False, True])
def test_a_column_of_several_features_is_monotone(as_sparse):
    directions = np.int8([1, 0, 0, -1, 0, -1])
    X, task = case("squared_error", 3000, zeros=0.9 * as_sparse, max_leaves=30, monotone=directions)
    assert_monotone(grown_trees(X, task, 4, stretched(X), as_sparse), X, stretched(X), directions)


@pytest.mark.parametrize("n_unused_sets", [0, 63, 130])
def test_the_columns_of_a_path_are_all_in_one_set(n_unused_sets):
    sets = [{1}] * n_unused_sets + [{0, 1}, {0, 5, 2}, {3, 4, 5}]
    interactions = np.array([[column in members for column in range(6)] for members in sets])
    X, task = case("squared_error", max_leaves=60, interactions=interactions)
    features = stretched(X)
    used = {
        frozenset(features.column[tree.feature[node]] for node, _ in path)
        for tree in grown_trees(X, task, 25, features)
        for path in paths(tree).values()
    }
    assert all(any(columns <= members for members in sets) for columns in used)
    assert {frozenset(members) for members in sets[-3:]} <= used


def test_one_set_of_all_columns_allows_the_best_splits():
    X, task = case("gamma", 600, is_plain=True, interactions=np.ones((1, 6), bool))
    tree, gradients, hessians, counts = first_tree(X, task)
    newton, bins = Newton(gradients, hessians, task.l2), bin_table(X, features_for(X))
    assert len(check_tree(tree, bins, np.arange(600), counts, newton, Limits(12), 1e-4, 0)) == 12


@pytest.mark.parametrize(
    ("n_columns", "n_drawn", "as_sparse"),
    [(6, 1, False), (60, 2, False), (31, 23, False), (8, 7, False), (30, 9, True)],
)
@pytest.mark.parametrize("wide", [False, True])
def test_a_tree_has_the_best_splits_of_the_columns_that_it_drew(n_columns, n_drawn, as_sparse, wide):
    X, task = case(
        "gamma", 5000, n_columns, zeros=0.9 * as_sparse, max_leaves=4, wide=wide, tree_columns=n_drawn
    )
    with booster(bins_for(X, features_for(X), as_sparse), task, 2) as cpu:
        grow_rounds(cpu, task, 1)
        [grown] = cpu.grow_round(1)  # the next gradients would overwrite its words
    drawn = np.flatnonzero(cpu.grower.column < n_drawn)
    gradients, hessians, counts = unpacked_words(cpu.grower, wide)
    newton = Newton(gradients / cpu.grower.gradient_scale, hessians / cpu.grower.hessian_scale, task.l2)
    bins = bin_table(X, features_for(X)) * np.isin(np.arange(n_columns), drawn)
    assert len(drawn) == n_drawn
    rows = np.flatnonzero(counts)
    assert len(check_tree(as_tree(grown), bins, rows, task.weights, newton, Limits(4), 1e-3, 0)) == 4


def test_trees_draw_whole_columns_evenly_and_nodes_draw_among_them():
    X = np.random.default_rng(0).integers(8, size=(400, 6)) * 1.0
    task = task_for(
        "squared_error", X @ [9, 3, 1, 1, 1, 1], 30, max_features=1, tree_columns=2, learning_rate=0.0, l2=0.0
    )
    features = stretched(X)
    columns = [
        features.column[tree.feature[tree.feature != LEAF]] for tree in grown_trees(X, task, 300, features)
    ]
    assert {len(set(own)) for own in columns} == {2}
    np.testing.assert_allclose(np.bincount([own[0] for own in columns]), 50, atol=22)


@pytest.mark.parametrize("is_plain", [False, True])
def test_outside_gradients_grow_the_trees_of_the_loss_that_they_come_from(is_plain):
    X, task = case("squared_error", is_plain=is_plain)
    bins, trees = bins_for(X, features_for(X)), []
    with booster(bins, task, 1) as own, booster(bins, replace(task, loss=CustomLoss()), 2) as custom:
        expected = grow_rounds(own, task)[0]
        for key in range(3):
            errors = np.where(task.is_validation, np.nan, custom.scores(slice(None)) - task.target)
            custom.set_gradients(errors, np.ones_like(errors))
            trees += custom.grow_round(key)
    assert_same_rounds((trees, []), (expected, []))
    np.testing.assert_array_equal(custom.scores(np.array([5, 2])), own.scores(slice(None))[:, [5, 2]])


@pytest.mark.parametrize(
    ("gradient", "hessian"), [(np.nan, 1), (-1e300, 1), (1, -1e-9), (1, np.inf), (1, np.nan)]
)
def test_unusable_outside_gradients_are_refused(gradient, hessian):
    X, task = case("squared_error", 50, is_plain=True)
    derivatives = np.ones((2, 1, 50))
    derivatives[:, 0, 7] = gradient, hessian
    with (
        booster(bins_for(X, features_for(X)), replace(task, loss=CustomLoss()), 1) as cpu,
        pytest.raises(ValueError, match="must be finite"),
    ):
        cpu.set_gradients(*derivatives)
