"""An estimator's attributes must agree with its model: they choose what the kernels read and write."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastensemble.base import TreeEstimator
from fastensemble.boosting.base import GradientBoosting
from fastensemble.data.outputs import Outputs
from fastensemble.forest.base import Forest
from fastensemble.meta.adaboost import AdaBoostClassifier
from fastensemble.meta.bagging import Bagging
from fastensemble.meta.copies import Copies
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.storage.errors import is_int_in, require, require_array
from fastensemble.storage.model_checks import MAX_COUNT
from fastensemble.storage.uncertainty_checks import check_conformal, check_stored_targets
from fastensemble.uncertainty.conformal import ConformalRegressor
from fastensemble_kernels.cpu.links import EXP, IDENTITY, LOGISTIC_EACH, SORTED, TWO_COLUMN_LINKS


def check_estimator(estimator: Any) -> None:
    estimator.get_params(deep=False)  # raises if one is absent
    if isinstance(estimator, Copies) and "_members" in vars(estimator):
        _check_copies(estimator)
    if isinstance(estimator, ConformalRegressor) and "_members" in vars(estimator):
        check_conformal(estimator)
    if not isinstance(estimator, TreeEstimator) or "model_" not in vars(estimator):
        return
    model = estimator.model_
    require(type(model) is TreeEnsemble, "model_ is not a model")
    require(is_int_in(estimator._seed, 0, 2**64), "the seed is out of range")
    if estimator._monotone is not None:
        require_array("the monotonic constraints", estimator._monotone, np.int8, model.schema.n_columns)
    if "leaf_targets_" in vars(estimator):
        check_stored_targets(estimator.leaf_targets_, model)
    _check_columns(estimator, model)
    _check_outputs(estimator, model)
    if isinstance(estimator, GradientBoosting):
        _check_boosting(estimator, model)
    elif isinstance(estimator, Forest):
        _check_forest(estimator, model)


def _require_count(estimator: Any, name: str, count: int) -> None:
    require(is_int_in(getattr(estimator, name), count, count), f"{name} is not the model's {count}")


def _check_columns(estimator: Any, model: TreeEnsemble) -> None:
    _require_count(estimator, "n_features_in_", model.schema.n_columns)
    names = getattr(estimator, "feature_names_in_", None)
    if names is not None:
        require_array("feature_names_in_", names, object, model.schema.n_columns)
        names = tuple(names)
    require(names == model.schema.names, "feature_names_in_ differs from the model's columns")


def _check_outputs(estimator: Any, model: TreeEnsemble) -> None:
    link, n_outputs = estimator._link, len(model.baseline)
    require(is_int_in(link, IDENTITY, SORTED), "the link is unknown")
    outputs = estimator._outputs
    require(outputs is None or type(outputs) is Outputs, "the outputs are malformed")
    n_columns = 1 if outputs is None else outputs.count
    if not is_classifier(estimator):
        fits = n_columns == 1 if link == SORTED else link in (IDENTITY, EXP) and n_outputs == n_columns
        require(fits, "the link or the outputs are not a regressor's")
        require(not hasattr(estimator, "classes_"), "a regressor has classes")
        return
    if outputs is not None:
        classes, pairs = estimator.classes_, outputs.label_pairs
        require(
            link in (IDENTITY, LOGISTIC_EACH) and n_outputs == n_columns, "the link does not fit the labels"
        )
        require(
            type(classes) is list and len(classes) == n_columns and all(map(np.array_equal, classes, pairs)),
            "classes_ is not the labels' pairs of classes",
        )
        return
    has_two_columns = link in TWO_COLUMN_LINKS
    require(
        link not in (EXP, LOGISTIC_EACH, SORTED) and (n_outputs == 1 or not has_two_columns),
        "the link does not fit the outputs",
    )
    classes, n_classes = estimator.classes_, 2 if has_two_columns else n_outputs
    require(
        type(classes) is np.ndarray and classes.shape == (n_classes,) == (len(set(classes.tolist())),),
        f"classes_ is not the model's {n_classes} distinct classes",
    )
    _require_count(estimator, "n_classes_", n_classes)


def _check_boosting(estimator: Any, model: TreeEnsemble) -> None:
    trees, n_outputs = model.trees, len(model.baseline) // model.trees.values.shape[1]
    require(trees.n_shared == 0 and not model.averages, "the trees are not those of a booster")
    require(not is_classifier(estimator) or estimator._link != IDENTITY, "the link gives no probabilities")
    n_rounds, n_spare = divmod(len(trees), n_outputs)
    require(n_spare == 0, "the last round lacks some of its trees")
    _require_count(estimator, "n_trees_per_iteration_", n_outputs)
    sizes = estimator._stage_sizes
    require_array("the sizes of the stages", sizes, np.int64, None)
    require(
        len(sizes) > 0 and 0 < sizes.min() <= sizes.max() <= n_rounds == sizes.sum(),
        "the stages do not cover the trees",
    )
    n_rounds = len(sizes)
    for name in ("n_estimators_", "n_iter_"):
        _require_count(estimator, name, n_rounds)
    require_array("train_score_", estimator.train_score_, np.float64, n_rounds)
    require_array("validation_score_", estimator.validation_score_, np.float64, None)
    require(len(estimator.validation_score_) in (0, n_rounds), "validation_score_ does not cover the rounds")


def _check_forest(estimator: Any, model: TreeEnsemble) -> None:
    # A warm start joins new trees to these, and numbers their rows of values from `n_shared`.
    trees, n_classes = model.trees, 0 if estimator._outputs else len(getattr(estimator, "classes_", ()))
    is_averaged = model.averages and estimator._link == IDENTITY
    require(
        is_averaged and trees.values.shape[1] == len(model.baseline) and trees.n_shared == n_classes,
        "the trees are not those of a forest",
    )
    bag_sizes = estimator._bag_sizes
    require_array("the sizes of the bags", bag_sizes, np.int64, len(trees))
    require(0 <= bag_sizes.min() <= bag_sizes.max() <= MAX_COUNT, "the size of a bag is out of range")
    require(type(estimator._rows_digest) is str, "the digest of the rows is not text")


def _check_copies(estimator: Any) -> None:
    members = estimator._members
    is_packed = type(members) is TreeEnsemble
    n_members = len(members.trees) if is_packed else len(members)
    if is_packed:
        _check_columns(estimator, members)
        width = len(getattr(estimator, "classes_", [None]))
        require(
            members.trees.values.shape[1] == len(members.baseline) == width, "the trees' outputs do not fit"
        )
    if isinstance(estimator, Bagging):
        require(
            len(estimator.estimators_features_) == n_members,
            "estimators_features_ does not cover the members",
        )
        require(is_int_in(estimator._sampling[0], 1, MAX_COUNT), "the size of a bag is out of range")
        return
    require_array("estimator_weights_", estimator.estimator_weights_, np.float64, n_members)
    if is_packed and isinstance(estimator, AdaBoostClassifier):
        votes = estimator._votes
        require(
            type(votes) is TreeEnsemble and len(votes.trees) == n_members,
            "the votes do not cover the members",
        )
        # They read the table that the members' schema gives.
        require(
            (votes.schema.n_columns, votes.schema.level_counts)
            == (members.schema.n_columns, members.schema.level_counts),
            "the votes and the members have different columns",
        )
