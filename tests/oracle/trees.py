"""Judging a grown tree by brute force.

Ties make several trees right, so the oracle grows none of its own. It follows the given tree and, at every
node, tries every split. A criterion's `cost(members, rows)` is the impurity of each subset of `rows` that a
row of the boolean matrix `members` marks, or infinity for a subset that may not be a leaf.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from tests.oracle.bins import LEAF, goes_left


@dataclass
class Newton:
    gradients: np.ndarray
    hessians: np.ndarray
    l2: float = 0.0
    min_hessian: float = 0.0

    def cost(self, members, rows):
        gradient, hessian = members @ self.gradients[rows], members @ self.hessians[rows]
        return np.where(hessian >= self.min_hessian, -(gradient**2) / (hessian + self.l2), np.inf)

    def step(self, rows):
        return -self.gradients[rows].sum() / max(self.hessians[rows].sum() + self.l2, self.min_hessian)

    def is_pure(self, rows):
        return False


@dataclass
class Impurity:
    name: str
    y: np.ndarray
    weights: np.ndarray
    n_classes: int = 0

    def cost(self, members, rows):
        y, weights = self.y[rows], members * self.weights[rows]
        total = weights.sum(axis=1)
        if self.n_classes:
            shares = weights @ np.eye(self.n_classes)[y] / total[:, None]
            terms = shares * (1 - shares) if self.name == "gini" else -xlogy(shares, shares) / np.log(2)
            return total * terms.sum(axis=1)
        if self.name == "absolute_error":
            return (weights @ np.abs(y[:, None] - y)).min(axis=1)
        mean = weights @ y / total
        if self.name == "poisson":
            return np.where(mean > 0, weights @ xlogy(y, y) - total * xlogy(mean, mean), np.inf)
        return (weights * (y - mean[:, None]) ** 2).sum(axis=1)

    def is_pure(self, rows):
        return np.ptp(self.y[rows]) == 0

    def check_value(self, value, rows):
        y, weights = self.y[rows], self.weights[rows]
        if self.name == "absolute_error":
            least = self.cost(np.ones((1, len(rows))), rows)[0]
            np.testing.assert_allclose(weights @ np.abs(y - value[0]), least, rtol=1e-9, atol=1e-9)
        else:
            target = np.eye(self.n_classes)[y] if self.n_classes else y[:, None]
            np.testing.assert_allclose(value, weights @ target / weights.sum(), rtol=1e-8, atol=1e-9)


@dataclass
class Limits:
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1


def gains(criterion, rows, lefts):
    before = criterion.cost(np.ones((1, len(rows)), bool), rows)
    return before - criterion.cost(lefts, rows) - criterion.cost(~lefts, rows)


def best_gain(criterion, bins, rows, depth, limits):
    """Minus infinity if the node may not be split."""
    if len(rows) < limits.min_samples_split or depth == limits.max_depth or criterion.is_pure(rows):
        return -np.inf
    lefts = [
        goes_left(column, threshold, missing_right)
        for column in bins[rows].T
        for missing_right in range(1 + (column == 0).any())
        for threshold in np.unique(column)
    ]
    lefts = np.array(lefts, bool).reshape(-1, len(rows))
    lefts = lefts[np.minimum(lefts.sum(axis=1), (~lefts).sum(axis=1)) >= limits.min_samples_leaf]
    with np.errstate(invalid="ignore"):
        return np.nanmax(gains(criterion, rows, lefts), initial=-np.inf)


def check_tree(tree, bins, rows, weights, criterion, limits, tolerance, least_gain=-np.inf):
    """Asserts that the tree is a greedy one, and returns the rows of each leaf.

    Gains within `tolerance` count as equal. A leaf that cannot gain more than `least_gain` may stay.
    """
    reached, depths = tree.rows_by_node(bins, rows), {0: 0}
    assert sorted(reached) == list(range(len(tree.feature)))
    frontier = {0: best_gain(criterion, bins, rows, 0, limits)}
    for node in sorted(np.flatnonzero(tree.feature != LEAF), key=lambda node: tree.child[node]):
        here, left, right = reached[node], tree.child[node], tree.child[node] + 1
        assert min(len(reached[left]), len(reached[right])) >= limits.min_samples_leaf
        gain = gains(criterion, here, np.isin(here, reached[left])[None])[0]
        assert gain >= least_gain - tolerance
        assert abs(gain - frontier.pop(node)) <= tolerance, f"node {node} does not have its best split"
        assert abs(gain - tree.gain[node]) <= tolerance + 1e-5 * gain
        if limits.max_leaf_nodes:
            assert gain >= max(frontier.values(), default=-np.inf) - tolerance, f"node {node} split too soon"
        lead = weights[reached[right]].sum() / weights[reached[left]].sum() - 1
        if (bins[here, tree.feature[node]] > 0).all() and abs(lead) > 1e-5:
            assert tree.missing_right[node] == (lead > 0)
        for child in (left, right):
            depths[child] = depths[node] + 1
            frontier[child] = best_gain(criterion, bins, reached[child], depths[child], limits)
    assert len(frontier) <= (limits.max_leaf_nodes or np.inf)
    if len(frontier) != limits.max_leaf_nodes:
        assert max(frontier.values()) <= least_gain + tolerance, "a leaf could still be split"
    np.testing.assert_allclose(
        tree.cover, [weights[reached[node]].sum() for node in sorted(reached)], rtol=1e-5
    )
    return {leaf: reached[leaf] for leaf in frontier}
