"""The attributes of bagging, AdaBoost, voting, stacking and intervals must agree with their members."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastensemble.data.bins import MAX_ROWS
from fastensemble.data.schema import Schema
from fastensemble.meta.adaboost_samme import AdaBoostClassifier
from fastensemble.meta.bagging import Bagging
from fastensemble.meta.committee import Committee
from fastensemble.meta.copies import Copies, is_our_tree
from fastensemble.meta.stacking import Stacking
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.storage.errors import is_int_in, require, require_array
from fastensemble.storage.estimator_checks import check_classes, check_columns, check_seed, require_texts
from fastensemble.storage.model_checks import MAX_COUNT, all_below
from fastensemble.uncertainty.conformal import QUANTILE_MODEL, ConformalRegressor, require_quantiles
from fastensemble_kernels.layout import LEAF


def check_meta(estimator: Any) -> None:
    if isinstance(estimator, ConformalRegressor):
        _check_conformal(estimator)
    schema, members = estimator._schema, estimator._members
    if schema is not None:
        require(type(schema) is Schema, "the ensemble's columns are malformed")
        check_columns(estimator, schema)
    if isinstance(estimator, Copies) and type(members) is TreeEnsemble:
        _check_packed(estimator, members)
        n_members = len(members.trees)
    else:
        require(type(members) is list and members, "the ensemble has no members")
        for member in members:
            _check_member(estimator, member)
        n_members = len(members)
    if is_classifier(estimator):
        check_classes(estimator, len(estimator.classes_))
    if isinstance(estimator, Bagging):
        _check_bags(estimator, n_members)
    elif isinstance(estimator, Copies):
        _check_adaboost(estimator, n_members)
    elif isinstance(estimator, Committee):
        _check_committee(estimator, n_members)


def _check_member(estimator: Any, member: Any) -> None:
    require(hasattr(member, "predict"), "a member is not an estimator")
    require(is_classifier(member) == is_classifier(estimator), "a member is of the wrong kind")


def _check_packed(estimator: Any, members: TreeEnsemble) -> None:
    check_columns(estimator, members.schema)
    require(is_our_tree(estimator.estimator_), "estimator_ is not a tree")
    _check_member(estimator, estimator.estimator_)
    width = len(getattr(estimator, "classes_", [None]))
    require(members.trees.values.shape[1] == len(members.baseline) == width, "the trees' outputs do not fit")


def _check_bags(estimator: Any, n_members: int) -> None:
    (n_draws, bootstrap, n_columns), absent = estimator._sampling, estimator._absent_rows
    check_seed(estimator)
    require(is_int_in(estimator._n_rows, 1, MAX_ROWS), "the number of rows is out of range")
    require_array("the absent rows", absent, np.intp, None)
    require(_are_positions(absent, estimator._n_rows), "an absent row is repeated or out of range")
    # The kernels that draw a bag write to the places of the present rows.
    require(is_int_in(n_draws, 1, estimator._n_rows - len(absent)), "the size of a bag is out of range")
    require(bootstrap in (True, False, "balanced"), "the kind of bootstrap is unknown")
    require(type(estimator._rows_digest) is str, "the digest of the rows is not text")
    drawn, members = estimator.estimators_features_, estimator._members
    require(
        type(drawn) is list and len(drawn) == n_members, "estimators_features_ does not cover the members"
    )
    if estimator._schema is None:
        require(all(each is None for each in (n_columns, *drawn)), "columns are drawn from no table")
        return
    require(
        is_int_in(n_columns, 1, MAX_COUNT) and n_columns == estimator._schema.n_columns,
        "the bags have other columns",
    )
    for index, columns in enumerate(drawn):
        require_array("a member's columns", columns, np.int32, None)
        require(len(columns) and _are_positions(columns, n_columns), "a member's columns are out of range")
        if type(members) is TreeEnsemble and len(columns) < n_columns:
            used = members.trees.feature[slice(*members.trees.start[index : index + 2])]
            is_drawn = np.isin(members.features.column[used[used != LEAF]], columns)
            require(is_drawn.all(), "a tree reads a column that it did not draw")


def _check_adaboost(estimator: Any, n_members: int) -> None:
    for name in ("estimator_weights_", "estimator_errors_"):
        require_array(name, getattr(estimator, name), np.float64, n_members)
    if not isinstance(estimator, AdaBoostClassifier):
        return
    members, contenders = estimator._members, estimator._contenders
    require(estimator._algorithm in ("SAMME", "SAMME.R"), "the algorithm is unknown")
    require_array("the classes with weight", contenders, np.intp, None)
    require(len(contenders) and _are_positions(contenders, estimator.n_classes_), "a class is out of range")
    if type(members) is TreeEnsemble:
        votes = estimator._votes
        require(
            type(votes) is TreeEnsemble and len(votes.trees) == n_members,
            "the votes do not cover the members",
        )
        n_votes = len(votes.baseline)  # two classes share one
        require(
            len(contenders) == n_votes or (len(contenders), n_votes) == (2, 1),
            "the votes do not cover the classes",
        )
        # They read the table that the members' schema gives.
        require(
            (votes.schema.n_columns, votes.schema.level_counts)
            == (members.schema.n_columns, members.schema.level_counts),
            "the votes and the members have different columns",
        )


def _check_committee(estimator: Any, n_members: int) -> None:
    require_texts("the members' names", estimator._names, n_members)
    if not isinstance(estimator, Stacking):
        require_array("weights_", estimator.weights_, np.float64, n_members)
        return
    methods = estimator.stack_method_
    require_texts("stack_method_", methods, n_members)
    require(
        set(methods) <= {"predict", "predict_proba", "decision_function"}
        and all(map(hasattr, estimator._members, methods)),
        "a member lacks the method that it is stacked by",
    )
    require_texts("the names of the stacked columns", estimator._meta_names)
    require(type(estimator._passes_through) is bool, "passthrough is neither on nor off")
    _check_member(estimator, estimator.final_estimator_)


def _check_conformal(estimator: Any) -> None:
    (model,), (low, high) = estimator._members, estimator.levels_
    require(QUANTILE_MODEL.test(model), "the calibrated model is neither a booster nor a forest")
    require_quantiles(model)
    require(0 <= low <= high <= 1, "the levels of the intervals are out of range")
    require(type(estimator.margin_) is float and np.isfinite(estimator.margin_), "the margin is not a number")


def _are_positions(positions: Any, stop: int) -> bool:
    return all_below(positions, stop) and bool((positions[:-1] < positions[1:]).all())
