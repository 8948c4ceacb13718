"""Bins, histograms and the way down a tree."""

from dataclasses import dataclass

import numpy as np

LEAF = -1


def bins_of(values, edges):
    """0 for missing, and otherwise 1 plus the number of edges below the value."""
    values = np.asarray(values, np.float64)
    return np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values, side="left"))


def bin_table(X, features):
    """(rows, features). Each feature starts with its column and its edges."""
    columns = [bins_of(X[:, features[at][0]], features[at][1]) for at in range(len(features))]
    return np.array(columns, int).reshape(len(features), len(X)).T


def running_histogram(bins, values, n_cells):
    return np.cumsum(np.bincount(bins, values, n_cells))


def goes_left(bins, threshold, missing_right):
    return np.where(bins == 0, not missing_right, bins <= threshold)


@dataclass
class Tree:
    """By node. `value` is a leaf's row of values."""

    feature: np.ndarray
    child: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    cover: np.ndarray
    gain: np.ndarray
    value: np.ndarray

    def rows_by_node(self, bins, rows):
        reached = {0: rows}
        for node in np.flatnonzero(self.feature != LEAF):
            here = reached[node]
            left = goes_left(bins[here, self.feature[node]], self.threshold[node], self.missing_right[node])
            reached[self.child[node]], reached[self.child[node] + 1] = here[left], here[~left]
        return reached

    def apply(self, bins):
        leaves = np.empty(len(bins), int)
        for node, rows in self.rows_by_node(bins, np.arange(len(bins))).items():
            if self.feature[node] == LEAF:
                leaves[rows] = node
        return leaves

    def predict(self, bins):
        return self.value[self.apply(bins)]


def split_up(trees):
    """Each tree of a model's flat arrays."""
    names = ("feature", "child", "threshold", "missing_right", "cover", "gain")
    for start, stop in zip(trees.start[:-1], trees.start[1:], strict=True):
        nodes = {name: getattr(trees, name)[start:stop] for name in names}
        yield Tree(**nodes, value=trees.values[np.where(nodes["feature"] == LEAF, nodes["child"], 0)])


def assert_same_trees(trees, expected):
    for name, values in vars(expected).items():
        np.testing.assert_array_equal(getattr(trees, name), values, err_msg=name)
