"""A fitted tree in the words of the user's table: column names, values, dates and categories."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import DATETIMES, DURATIONS, TIME_KINDS, ZONED_DATETIMES
from fastensemble.forest.members import parents_of
from fastensemble.parameters import NONE, check_argument, integer
from fastensemble.tree.estimators import DecisionTree
from fastensemble.tree.names import column_names, plain
from fastensemble_kernels.layout import LEAF, MISSING_BIN

Codes = dict[int, NDArray[np.intp]]  # by categorical column: the levels that can reach a node
THRESHOLD_ERROR = 0.01  # of the gap to the next threshold
LARGEST_SECONDS = 2**62 / 1e6


@dataclass(frozen=True)
class Node:
    """A node without `conditions` is a leaf, or stands for the `n_leaves` below the depth that is shown."""

    number: int
    parent: int
    depth: int
    side: int  # 0 for its parent's first child, and 1 for the second
    share: float  # of the training weight
    value: NDArray[np.float64]
    n_leaves: int
    conditions: tuple[str, str] | None
    missing_side: int | None  # None if the conditions say so themselves


class Outline:
    """Iterates over the nodes that are shown. The text and the plot only lay them out."""

    def __init__(
        self,
        estimator: Any,
        feature_names: Sequence[str] | None,
        class_names: Sequence[str] | None,
        max_depth: int | None,
        max_levels: int | None,
    ) -> None:
        if not isinstance(estimator, DecisionTree):
            raise TypeError(
                f"Only fastensemble's decision trees can be shown, but this is a {type(estimator).__name__}. "
                "For an ensemble, pass one of its estimators_."
            )
        check_argument("max_depth", max_depth, integer(0) | NONE)
        check_argument("max_levels", max_levels, integer(1) | NONE)
        self.model, self.max_depth, self.max_levels = estimator._model(), max_depth, max_levels
        self.names = list(map(plain, column_names(self.model.schema, feature_names)))
        self.outputs, classes = estimator._outputs, getattr(estimator, "classes_", ())
        if self.outputs is not None and class_names is not None:
            raise ValueError("class_names needs a tree with one output. Name the columns of y instead.")
        classes = classes if self.outputs is None else ()
        self.classes = list(map(plain, classes if class_names is None else class_names))
        if len(self.classes) != len(classes):
            raise ValueError(
                f"class_names has {len(self.classes)} names, but there are {len(classes)} classes."
            )

    def __iter__(self) -> Iterator[Node]:
        """Depth first, left before right."""
        tree, parents = self.model.trees, parents_of(self.model.trees)
        values, n_leaves = self._subtrees()
        pending: list[tuple[int, int, Codes]] = [(0, 0, {})]
        while pending:
            number, depth, codes = pending.pop()
            conditions = missing_side = None
            if tree.feature[number] != LEAF and depth != self.max_depth:
                conditions, missing_side, narrowed = self._split(number, codes)
                pending += [(int(tree.child[number]) + side, depth + 1, narrowed[side]) for side in (1, 0)]
            parent, share = int(parents[number]), float(tree.cover[number] / tree.cover[0])
            side = number and number - int(tree.child[parent])
            yield Node(
                number, parent, depth, side, share, values[number], n_leaves[number], conditions, missing_side
            )

    def answers(self, node: Node) -> list[str]:
        """One for each output."""
        if self.classes:
            return [_likeliest(self.classes, node.value)]
        if self.outputs is None or self.outputs.label_pairs is None:
            words = [f"{value:.{digits}g}" for value, digits in zip(node.value, self._digits, strict=True)]
        else:
            pairs = zip(self.outputs.label_pairs, node.value, strict=True)
            words = [_likeliest(pair, np.array([1 - second, second])) for pair, second in pairs]
        if self.outputs is None:
            return words
        names = self.outputs.labels or [f"y{output}" for output in range(len(words))]
        return [f"{plain(name)} = {word}" for name, word in zip(names, words, strict=True)]

    @cached_property
    def _digits(self) -> list[int]:
        """By output: enough to tell the leaves apart, even when they share a large offset."""
        values = self.model.trees.values
        return [
            4 + (int(np.log10(max(peak / spread, 1))) if spread else 2)
            for peak, spread in zip(np.abs(values).max(axis=0), np.ptp(values, axis=0), strict=True)
        ]

    def _subtrees(self) -> tuple[NDArray[np.float64], list[int]]:
        """By node: the weighted mean of the leaves below it, and their number."""
        tree = self.model.trees
        values, n_leaves = tree.values[np.where(tree.feature == LEAF, tree.child, 0)], [1] * len(tree.child)
        for node in np.flatnonzero(tree.feature != LEAF)[::-1].tolist():
            children = slice(tree.child[node], tree.child[node] + 2)
            covers = tree.cover[children].astype(np.float64)
            values[node], n_leaves[node] = covers @ values[children] / covers.sum(), sum(n_leaves[children])
        return values, n_leaves

    def _split(self, node: int, codes: Codes) -> tuple[tuple[str, str], int | None, list[Codes]]:
        tree = self.model.trees
        column, edges, level_bins = self.model.features[tree.feature[node]]
        name = self.names[column]
        threshold, missing_side = int(tree.threshold[node]), int(tree.missing_right[node])
        if len(level_bins):
            reaching = codes.get(column, np.arange(1, len(level_bins)))
            bins = level_bins[reaching]
            sides = np.where(bins == MISSING_BIN, missing_side, bins > threshold)
            left, right = reaching[sides == 0], reaching[sides == 1]
            conditions = self._among(column, left), self._among(column, right)
            narrowed = [codes | {column: left}, codes | {column: right}]
            return conditions, missing_side if len(left) and len(right) else None, narrowed
        if not 0 < threshold <= len(edges):
            present, missing = f"{name} is not missing", f"{name} is missing"
            return (present, missing) if missing_side else (missing, present), None, [codes, codes]
        gaps = np.diff(edges[max(threshold - 2, 0) : threshold + 1])
        edge = float(edges[threshold - 1])
        tolerance = THRESHOLD_ERROR * gaps.min() if len(gaps) else 4 * abs(np.spacing(edge))
        limit = self._quantity(column, edge, tolerance)
        return (f"{name} <= {limit}", f"{name} > {limit}"), missing_side, [codes, codes]

    def _among(self, column: int, codes: NDArray[np.intp]) -> str:
        if len(codes) == 0:
            return f"{self.names[column]} is missing"
        levels = self.model.schema.levels(column)
        is_time = self.model.schema.encoding(column).kind in TIME_KINDS
        shown = [levels[code - 1] for code in codes[: self.max_levels].tolist()]
        words = [self._quantity(column, float(level), 0) if is_time else plain(level) for level in shown]
        if len(codes) == 1:
            return f"{self.names[column]} = {words[0]}"
        rest = f" and {len(codes) - len(shown)} more" if len(codes) > len(shown) else ""
        return f"{self.names[column]} in {{{', '.join(words)}{rest}}}"

    def _quantity(self, column: int, value: float, tolerance: float) -> str:
        encoding = self.model.schema.encoding(column)
        kind, origin = encoding.kind, encoding.origin
        if kind not in TIME_KINDS or not abs(origin + value) < LARGEST_SECONDS:
            return str(origin + int(value // 1)) if origin else _shortest(value, tolerance)
        microseconds = origin * 10**6 + round(value * 1e6)
        if kind == DURATIONS:
            return f"{_shortest(origin + value, tolerance)} s"
        moment = str(np.datetime64(microseconds, "us")).rstrip("0").removesuffix(".")
        if kind == ZONED_DATETIMES:
            return moment.replace("T", " ") + " UTC"
        if kind == DATETIMES:
            return moment.removesuffix("T00:00:00").replace("T", " ")
        return moment.split("T")[1]  # a time of day


def _likeliest(classes: Any, probabilities: NDArray[np.float64]) -> str:
    return f"{plain(classes[probabilities.argmax()])} (p = {probabilities.max():.2f})"


def _shortest(value: float, tolerance: float) -> str:
    roundings = (float(f"{value:.{digits}g}") for digits in range(1, 17))
    close = next((rounded for rounded in roundings if abs(rounded - value) <= tolerance), value)
    return repr(close).removesuffix(".0")
