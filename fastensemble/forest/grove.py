"""A training table that is binned once, and then grows any number of deep trees."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends import backend_for
from fastensemble.backends.draws import draws_of
from fastensemble.backends.forest_task import ForestTask, Loads, TreeOrder
from fastensemble.data.training import TrainingSet
from fastensemble.data.weights import relative_weights
from fastensemble.forest.loads import balanced_loads, loads_of
from fastensemble.forest.monotone import monotonic
from fastensemble.forest.pruning import gainful_splits, pruned, split_prices, with_leaf_values
from fastensemble.forest.rules import TreeRules
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.predictor import Predictor
from fastensemble.model.trees import Trees
from fastensemble.parameters import resolved
from fastensemble.randomness import key_for
from fastensemble.threads import map_in_threads, thread_count

Weights = NDArray[np.float64] | None
LoadsFor = Callable[[NDArray[np.int32]], Loads]


def tree_order(seed: int, tree: int, n_draws: int = 0, **options: Any) -> TreeOrder:
    return TreeOrder(key_for(seed, "tree", tree), key_for(seed, "bag", tree), n_draws, **options)


def drawn_weights(order: TreeOrder, loads_for: LoadsFor, n_rows: int) -> NDArray[Any]:
    """What each training row weighs in one tree."""
    draws = draws_of(order, n_rows)
    return draws * loads_for(draws).weights


class Grove:
    """`features` bin new rows. `view` bins the training rows, whose categories it encodes out of fold."""

    def __init__(self, rules: TreeRules, data: TrainingSet, in_sample: bool = False) -> None:
        self.rules, self.data, self.criterion = rules, data, rules._criterion()
        self.backend = backend_for(rules.device, data.examples.table)
        self.n_threads = thread_count(rules.n_jobs)
        self.features, self.view = data.learn_features(rules.max_bins, self.n_threads, in_sample=in_sample)
        max_features = resolved(rules, "max_features")
        self.limits = rules._tree_limits(data, rules.max_leaf_nodes, rules.min_samples_leaf, max_features)

    @cached_property
    def bins(self) -> Any:
        return self.backend.bin_tables(self.view.features, [self.view.table], self.n_threads)

    def grow(
        self, orders: Sequence[TreeOrder], weights: Weights, on_tree: Callable[[], Any] = lambda: None
    ) -> Trees:
        """`weights` are positive, and include the class weights that are the same for every tree."""
        grown = []
        with closing(self.growing(orders, weights)) as trees:
            for tree in trees:
                grown.append(tree)
                on_tree()
        return Trees.joined(grown, self.n_threads)

    def growing(
        self, orders: Sequence[TreeOrder], weights: Weights, is_reshaped: bool = True
    ) -> Generator[Trees, None, None]:
        """The trees, one at a time. Closing the iterator stops the work.

        Under monotonic constraints, leaves hold their own rows' values only if `is_reshaped` is False.
        """
        task = ForestTask(
            self.criterion,
            self.data.examples.target,
            self.data.n_classes,
            self.loads_for(weights),
            self.limits,
            self.view.features if self.rules._draws_thresholds() else None,
            self.rules.min_weight_fraction_leaf,
        )
        with closing(self.backend.grow_forest(self.bins, task, orders, self.n_threads)) as growing:
            trees: Iterator[Trees] = growing
            if self.rules.ccp_alpha or self.rules.min_impurity_decrease:
                trees = (self._prune(tree, order, task) for tree, order in zip(growing, orders, strict=True))
            if self.limits.monotone is None or not is_reshaped:
                yield from trees
                return
            reshape = partial(monotonic, direction=self.limits.monotone[self.features.column])
            while batch := list(islice(trees, self.n_threads)):
                yield from map_in_threads(reshape, batch, self.n_threads)

    def leaves(self, trees: Trees) -> NDArray[np.int32]:
        """(training rows, trees): the node that each row ends in."""
        predictor = Predictor(self.view.features, trees, np.zeros(trees.values.shape[1]), 1)
        return predictor.leaves(self.view.table, self.n_threads)

    def outputs(self, tree: Trees) -> NDArray[np.float64]:
        """One tree's values for the training rows."""
        return tree.values.take(tree.child.take(self.leaves(tree)[:, 0]), axis=0)

    def model(self, trees: Trees) -> TreeEnsemble:
        baseline = np.zeros(trees.values.shape[1])
        return TreeEnsemble(self.data.schema, self.features, trees, baseline, averages=True)

    def loads_for(self, weights: Weights) -> LoadsFor:
        target, n_classes = self.data.examples.target, self.data.n_classes
        if not self.rules._balances_each_tree():
            return loads_of(target, relative_weights(weights), n_classes, self.criterion)
        return partial(balanced_loads, target, weights, n_classes, self.criterion)

    def _prune(self, tree: Trees, order: TreeOrder, task: ForestTask) -> Trees:
        if self.rules.min_impurity_decrease:
            tree = pruned(tree, gainful_splits(tree, self.rules.min_impurity_decrease))
        if self.rules.ccp_alpha:
            tree = pruned(tree, split_prices(tree) > self.rules.ccp_alpha)
        weights = drawn_weights(order, task.loads_for, len(task.target))
        return with_leaf_values(tree, self.leaves(tree)[:, 0], weights, task)
