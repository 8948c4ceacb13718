"""The closed list of classes that a file may name, each under a tag that outlives moves between modules."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import sklearn
from narwhals.dependencies import is_pandas_series
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import MetadataRequest

import fastensemble
from fastensemble.base import TreeEstimator
from fastensemble.data.features import Features
from fastensemble.data.outputs import Outputs
from fastensemble.data.schema import Schema
from fastensemble.meta.base import MetaEstimator
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.trees import Trees
from fastensemble.parameters import without_code
from fastensemble.storage.errors import is_int_in, require
from fastensemble.storage.estimator_checks import check_tree_estimator
from fastensemble.storage.meta_checks import check_meta
from fastensemble.storage.model_checks import (
    check_ensemble,
    check_features,
    check_leaf_targets,
    check_outputs,
    check_row_sketch,
    check_schema,
    check_trees,
)
from fastensemble.uncertainty.leaf_targets import LeafTargets
from fastensemble.uncertainty.row_sketch import RowSketch

State = dict[str, Any]
SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "PredefinedSplit",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)
BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


@dataclass(frozen=True)
class StoredType:
    """`check` refuses an instance that is not safe to use. It may rely on its parts having been checked."""

    cls: type
    state_of: Callable[[Any], State]
    rebuild: Callable[[State], Any]
    check: Callable[[Any], None] = lambda instance: None


@cache
def stored_types() -> dict[str, StoredType]:
    exported = {name: getattr(fastensemble, name) for name in fastensemble.__all__}
    # It stands in for a member whose rows hold one class.
    exported["DummyClassifier"] = sklearn.dummy.DummyClassifier
    return {
        "schema": _by_arguments(Schema, check=check_schema),
        "features": _by_arguments(Features, check=check_features),
        "outputs": _by_arguments(Outputs, check=check_outputs),
        "trees": _by_arguments(Trees, check=check_trees),
        "tree_ensemble": _by_arguments(TreeEnsemble, check=check_ensemble),
        "leaf_targets": _by_arguments(LeafTargets, check=check_leaf_targets),
        "row_sketch": _by_arguments(RowSketch, check=check_row_sketch),
        "FrozenEstimator": _by_arguments(sklearn.frozen.FrozenEstimator),
        "bunch": StoredType(Bunch, dict, lambda state: Bunch(**state)),
        "metadata_request": StoredType(MetadataRequest, _requests_by_method, _metadata_request),
        "generator": StoredType(np.random.Generator, lambda each: each.bit_generator.state, _generator),
        "random_state": StoredType(
            np.random.RandomState, lambda each: each.get_state(legacy=False), _random_state
        ),
        **{name: _by_arguments(getattr(sklearn.model_selection, name)) for name in SPLITTERS},
        **{
            name: StoredType(cls, _estimator_state, partial(_estimator, cls), check_estimator)
            for name, cls in exported.items()
            if isinstance(cls, type) and issubclass(cls, BaseEstimator)
        },
    }


def check_estimator(estimator: Any) -> None:
    """A learner among the parameters of an ensemble may be unfitted."""
    estimator.get_params(deep=False)  # raises if one is absent
    if isinstance(estimator, TreeEstimator) and estimator.__sklearn_is_fitted__():
        check_tree_estimator(estimator)
    elif isinstance(estimator, MetaEstimator) and estimator.__sklearn_is_fitted__():
        check_meta(estimator)


def _by_arguments(cls: type, **options: Any) -> StoredType:
    """For a class that keeps each argument of its constructor as an attribute."""
    names = list(inspect.signature(cls).parameters)
    return StoredType(
        cls, lambda each: {name: getattr(each, name) for name in names}, lambda state: cls(**state), **options
    )


def _estimator_state(estimator: BaseEstimator) -> State:
    """Trees predict without the functions that guided their fit. Other estimators may need theirs."""
    if not isinstance(estimator, TreeEstimator):
        return estimator.__getstate__()
    state = without_code(estimator)
    if is_pandas_series(directions := state["monotonic_cst"]):  # as an array, it would lose its names
        state["monotonic_cst"] = directions.to_dict()
    return state


def _estimator(cls: type[BaseEstimator], state: State) -> BaseEstimator:
    for name in state:
        hides_code = name.startswith("__") or hasattr(inspect.getattr_static(cls, name, None), "__get__")
        require(not hides_code, f"the attribute {name!r:.60} would hide a method of {cls.__name__}")
    estimator = object.__new__(cls)
    estimator.__setstate__(state)
    return estimator


def _requests_by_method(request: MetadataRequest) -> State:
    return {name: each.requests for name, each in vars(request).items() if hasattr(each, "requests")}


def _metadata_request(state: State) -> MetadataRequest:
    request = MetadataRequest(owner="the loaded estimator")
    for method, requests in _requests_by_method(request).items():
        requests.update(state.get(method, {}))
    return request


def _bit_generator(state: State) -> np.random.BitGenerator:
    # NumPy reads its buffers at these positions without checking them.
    positions = (state["state"].get("pos", 0), 624), (state.get("buffer_pos", 0), 4)
    require(
        all(is_int_in(position, 0, end) for position, end in positions),
        "a random generator's position is outside its buffer",
    )
    bit_generator = BIT_GENERATORS[state["bit_generator"]](0)
    bit_generator.state = state
    return bit_generator


def _generator(state: State) -> np.random.Generator:
    return np.random.Generator(_bit_generator(state))


def _random_state(state: State) -> np.random.RandomState:
    random_state = np.random.RandomState(_bit_generator(state))
    random_state.set_state(state)
    return random_state
