"""What bagging and AdaBoost share: their members are copies of one learner.

Copies of our own tree grow on one binned table and are kept as a `TreeEnsemble`. Any others are a list.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastensemble.explainable import Explainable
from fastensemble.forest.grove import Grove
from fastensemble.forest.members import one_tree, outputs_by_tree
from fastensemble.meta.base import META_PARAMETERS, MetaEstimator
from fastensemble.meta.jobs import Job
from fastensemble.meta.learners import (
    LEARNER,
    outputs_of,
    refuses_weights,
    required_weight_keyword,
    seeded,
    weight_keyword,
)
from fastensemble.meta.user_data import UserData, part_of, rows_of_parameters
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.parameters import (
    CHECKED_LATER,
    NONE,
    check_parameters,
    is_set,
    one_of,
    parameter,
    refuse_unused,
    resolved,
)
from fastensemble.randomness import seed_from
from fastensemble.threads import thread_count
from fastensemble.tree.estimators import DecisionTreeClassifier, DecisionTreeRegressor

COPIES_PARAMETERS = f"""\
    base_estimator : estimator or None, default=None
        Another name for `estimator`.
    categorical_features, device
        Passed on to fastensemble's tree, if that is the learner.
    random_state : int, NumPy generator or None, default=None
        Seeds the sampling and every member. None takes the learner's own seed, if it has one.
{META_PARAMETERS}"""
_TREE_SETTINGS = ("categorical_features", "device")


@dataclass(repr=False, eq=False)
class Copies(Explainable, MetaEstimator):
    estimator: Any = parameter(None, LEARNER | NONE, positional=True)
    base_estimator: Any = parameter(None, LEARNER | NONE)
    categorical_features: Any = parameter("from_dtype", CHECKED_LATER)
    device: str = parameter("cpu", one_of("cpu", "cuda"))

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members. Our own trees stay packed, and are unpacked anew on each use."""
        members = self._fitted_members()
        if not isinstance(members, TreeEnsemble):
            return members
        return [
            self.estimator_._holding(self._member_model(members, index), self._classes())
            for index in range(len(members.trees))
        ]

    def get_metadata_routing(self) -> MetadataRouter:
        """The ensemble takes `sample_weight` for itself. Other arguments of `fit` go to the members."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self._learner(), method_mapping=mapping)

    def _default_learner(self) -> Any:
        raise NotImplementedError

    def _learner(self) -> Any:
        learner = resolved(self, "estimator")
        return self._default_learner() if learner is None else learner

    def _table_readers(self) -> list[Any]:
        given = [each for each in (self.estimator, self.base_estimator) if LEARNER.test(each)]
        return given or [self._default_learner()]

    def _prepare(self, fit_params: dict[str, Any]) -> tuple[Any, int, dict[str, Any]]:
        """The learner to copy, the seed, and the arguments for the members' `fit`."""
        check_parameters(self)
        learner = clone(self._learner())
        self._check_kind(learner, "The estimator")
        self._check_routing(fit_params)
        routed = process_routing(self, "fit", **fit_params).estimator.fit if fit_params else {}
        if "sample_weight" in routed:
            raise ValueError(
                "Pass the weights as sample_weight: the ensemble derives its members' from them."
            )
        own_seed = getattr(learner, "random_state", None)
        seed = seed_from(own_seed if self.random_state is None else self.random_state)
        if not is_our_tree(learner):
            reason = f"the estimator is a {type(learner).__name__}, not fastensemble's tree"
            for name in _TREE_SETTINGS:
                refuse_unused(self, name, reason)
            return learner, seed, dict(routed)
        for name in (*_TREE_SETTINGS, "n_jobs"):
            if is_set(self, name):
                learner.set_params(**{name: getattr(self, name)})
        return learner.set_params(random_state=seed), seed, {}

    def _member_model(self, members: TreeEnsemble, index: int) -> TreeEnsemble:
        return one_tree(members, index)

    def _member_columns(self, index: int) -> NDArray[np.int32] | None:
        return None

    def _member_outputs(self, X: Any, method: str = "predict_proba") -> Iterator[NDArray[np.float64]]:
        """Each member's (rows, 1) numbers or (rows, classes) scores."""
        members = self._fitted_members()
        if isinstance(members, TreeEnsemble):
            return outputs_by_tree(members, self._table(X), thread_count(self.n_jobs))
        X = self._aligned(X)
        return (
            outputs_of(member, part_of(X, columns=self._member_columns(index)), method, self._classes())
            for index, member in enumerate(members)
        )

    def _table(self, X: Any) -> Any:
        return self._members.schema.read(X, type(self).__name__)

    def _member_importances(self) -> NDArray[np.float64]:
        return self._by_column(attrgetter("feature_importances_"))

    def _by_column(self, measure: Callable[[Any], Any]) -> NDArray[np.float64]:
        """(members, columns of the ensemble), from a measure of each member's own columns."""
        members = self.estimators_
        table = np.zeros((len(members), self.n_features_in_))
        for index, member in enumerate(members):
            if not isinstance(member, sklearn.dummy.DummyClassifier):  # which reads no column
                columns = self._member_columns(index)
                table[index, slice(None) if columns is None else columns] = measure(member)
        return table


def is_our_tree(learner: Any) -> bool:
    """A subclass may fit in a way of its own."""
    return type(learner) in (DecisionTreeClassifier, DecisionTreeRegressor)


def grove_for(tree: Any, X: Any, y: Any, sample_weight: Any) -> Grove:
    tree = clone(tree)
    tree._takes_several_outputs = False  # as the ensembles of copies do not
    return Grove(tree, tree._read_rows(X, y, sample_weight))


@dataclass(frozen=True)
class Copier:
    """Makes the jobs that fit copies of a learner."""

    learner: Any
    seed: int
    data: UserData
    parameters: dict[str, Any]

    def weighted(self, index: int, weights: NDArray[np.float64], reason: str) -> Job:
        """`weights` are by present row."""
        return self._job(index, self.data.present, {required_weight_keyword(self.learner, reason): weights})

    def drawn(
        self,
        index: int,
        draws: NDArray[np.int32],
        weights: NDArray[np.float64] | None = None,
        columns: NDArray[np.int32] | None = None,
    ) -> Job:
        """Counts become weights where possible: a repeated row could leak across a member's own folds."""
        if weights is not None:
            keyword: str | None = required_weight_keyword(self.learner, "sample_weight is given")
        else:
            keyword = (
                weight_keyword(self.learner)
                if draws.max() > 1 and not refuses_weights(self.learner)
                else None
            )
        if keyword is None:
            return self._job(index, np.repeat(self.data.present, draws), {}, columns)
        counts = draws * (1.0 if weights is None else weights)
        return self._job(index, self.data.present[draws > 0], {keyword: counts[draws > 0]}, columns)

    def _job(
        self,
        index: int,
        rows: NDArray[np.intp],
        weights: dict[str, Any],
        columns: NDArray[np.int32] | None = None,
    ) -> Job:
        parameters = rows_of_parameters(self.parameters, rows, len(self.data.given)) | weights
        return Job(f"member {index}", seeded(self.learner, self.seed, index), rows, parameters, columns)
