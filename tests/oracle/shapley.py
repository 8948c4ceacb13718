"""Shapley values by their definition, from a table of nodes and rows of plain values."""

from itertools import combinations
from math import comb

import numpy as np


def next_node(node, value):
    if value is None or value != value:
        return node["missing"]
    is_yes = value <= node["threshold"] if node["categories"] is None else value in node["categories"]
    return node["yes" if is_yes else "no"]


def expected_value(tree, row, known, number=0):
    """Follow the row at the splits on `known` columns, and the covers at the others."""
    node = tree[number]
    if node["column"] is None:
        return np.array([value for name, value in node.items() if name.startswith("value")])
    if node["column"] in known:
        return expected_value(tree, row, known, next_node(node, row[node["column"]]))
    children = node["yes"], node["no"]
    values = [expected_value(tree, row, known, child) for child in children]
    return np.average(values, axis=0, weights=[tree[child]["cover"] for child in children])


def trees_in(table):
    trees = [[] for _ in range(table["tree"].max() + 1)]
    for entries in zip(*table.values(), strict=True):
        node = dict(zip(table, entries, strict=True))
        trees[node["tree"]].append(node)
    return trees


def shapley_values(tree, row):
    """(values of a leaf, columns + 1), with the base value last."""
    names = list(row)
    worth = {
        frozenset(known): expected_value(tree, row, known)
        for size in range(len(names) + 1)
        for known in combinations(names, size)
    }
    credits = [
        sum(
            (worth[known | {name}] - value) / (len(names) * comb(len(names) - 1, len(known)))
            for known, value in worth.items()
            if name not in known
        )
        for name in names
    ]
    return np.column_stack([*credits, worth[frozenset()]])
