"""Finding a bagged ensemble's out-of-bag rows again. A model keeps no rows, so the user supplies them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from fastensemble.backends.forest_task import TreeOrder
from fastensemble.data.table import Table
from fastensemble.data.training import Examples
from fastensemble.forest.base import Forest
from fastensemble.forest.grove import Grove, drawn_weights
from fastensemble.forest.members import outputs_by_tree, some_trees
from fastensemble.forest.out_of_bag import LeftOut, digest_of, left_out_rows
from fastensemble.meta.bagging import Bagging, left_out_outputs
from fastensemble.meta.user_data import UserData, in_training_order
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.trees import Trees
from fastensemble.threads import thread_count
from fastensemble_kernels.layout import LEAF


@dataclass(frozen=True)
class TreeBags:
    """`model` reads `table`, which holds the rows as the trees saw them in training."""

    orders: list[TreeOrder]
    examples: Examples
    model: TreeEnsemble
    table: Table
    n_threads: int

    def left_out(self) -> Iterator[LeftOut]:
        by_tree = outputs_by_tree(self.model, self.table, self.n_threads)
        for order, outputs in zip(self.orders, by_tree, strict=True):
            rows = left_out_rows(order, len(self.examples))
            yield rows, outputs[rows]


@dataclass(frozen=True)
class MemberBags:
    """The same for members that are not our trees."""

    orders: list[TreeOrder]
    examples: Examples
    members: list[Any]
    data: UserData

    def left_out(self) -> Iterator[LeftOut]:
        return left_out_outputs(self.members, self.orders, self.data)


def require_bagged(estimator: Any, purpose: str) -> None:
    if not isinstance(estimator, Forest | Bagging):
        raise TypeError(
            f"{purpose} needs fastensemble's forests or bagging, but got a {type(estimator).__name__}."
        )


def bags_of(estimator: Any, X: Any, y: Any, sample_weight: Any, purpose: str) -> TreeBags | MemberBags:
    require_bagged(estimator, purpose)
    (members, rules), orders = estimator._bagged_members(), estimator._bags()
    bags: TreeBags | MemberBags
    if isinstance(members, TreeEnsemble):
        rules = clone(rules).set_params(random_state=estimator._seed, device="cpu")
        X = in_training_order(X, members.schema, type(estimator).__name__)
        grove = Grove(rules, rules._read_rows(X, y, sample_weight))
        model = TreeEnsemble(members.schema, grove.view.features, members.trees, members.baseline, True)
        bags = TreeBags(orders, grove.data.examples, model, grove.view.table, thread_count(estimator.n_jobs))
        are_same = len(members.features) == len(grove.features) and members.features.ends_with(grove.features)
    else:
        data = UserData.read(estimator._aligned(X), y, sample_weight, is_classifier(estimator))
        bags, are_same = MemberBags(orders, data.given.present(), members, data), True
    are_same = are_same and digest_of(bags.examples) == estimator._rows_digest
    if are_same and isinstance(members, TreeEnsemble):
        are_same = _fills_leaves_alike(
            grove, some_trees(members.trees, len(orders) - 1, len(orders)), orders[-1]
        )
    if not are_same:
        raise ValueError(
            f"{purpose} needs the X, y and sample_weight that every member was fitted on, in the same order. "
            "These differ from them, or a parameter such as class_weight or max_bins has been changed since."
        )
    if not any(len(left_out_rows(order, len(bags.examples))) for order in orders):
        raise ValueError(
            f"{purpose} needs rows that members did not draw, and there are none. Set bootstrap=True."
        )
    return bags


def _fills_leaves_alike(grove: Grove, tree: Trees, order: TreeOrder) -> bool:
    """Rows that have changed places with others of the same target put other weights in a tree's leaves."""
    examples = grove.data.examples
    weights = drawn_weights(order, grove.loads_for(examples.weights), len(examples))
    is_leaf = tree.feature == LEAF
    found = np.bincount(grove.leaves(tree)[:, 0], weights, len(is_leaf))[is_leaf]
    stored = tree.cover[is_leaf].astype(np.float64)
    return np.allclose(found / found.sum(), stored / stored.sum(), rtol=1e-4, atol=1e-9)
