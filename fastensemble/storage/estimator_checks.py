"""A booster's, forest's or tree's attributes must agree with its model: they choose what kernels read."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastensemble.boosting.base import GradientBoosting
from fastensemble.boosting.estimators import LEVELS
from fastensemble.data.outputs import Outputs
from fastensemble.data.schema import Schema
from fastensemble.forest.base import Forest
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.storage.errors import is_array, is_int_in, require, require_array
from fastensemble.storage.model_checks import MAX_COUNT, all_below
from fastensemble.uncertainty.leaf_targets import LeafTargets
from fastensemble.uncertainty.row_sketch import RowSketch
from fastensemble_kernels.cpu.links import EXP, IDENTITY, LOGISTIC_EACH, SORTED, TWO_COLUMN_LINKS
from fastensemble_kernels.layout import LEAF


def check_tree_estimator(estimator: Any) -> None:
    model = estimator.model_
    require(type(model) is TreeEnsemble, "model_ is not a model")
    check_seed(estimator)
    if isinstance(estimator, GradientBoosting | Forest):  # only a warm start reads it
        require_texts("the categorical columns", estimator._categorical_features)
    if estimator._monotone is not None:
        require_array("the monotonic constraints", estimator._monotone, np.int8, model.schema.n_columns)
    if "leaf_targets_" in vars(estimator):
        _check_stored_targets(estimator.leaf_targets_, model)
    if (sketch := vars(estimator).get("row_sketch_")) is not None:
        require(type(sketch) is RowSketch, "row_sketch_ is not a sketch")
        require(all_below(sketch.columns, model.schema.n_columns), "a sketched column is absent")
    check_columns(estimator, model.schema)
    _check_outputs(estimator, model)
    if isinstance(estimator, GradientBoosting):
        _check_boosting(estimator, model)
    elif isinstance(estimator, Forest):
        _check_forest(estimator, model)


def _check_outputs(estimator: Any, model: TreeEnsemble) -> None:
    link, n_outputs = estimator._link, len(model.baseline)
    require(is_int_in(link, IDENTITY, SORTED), "the link is unknown")
    outputs = estimator._outputs
    require(outputs is None or type(outputs) is Outputs, "the outputs are malformed")
    n_columns = 1 if outputs is None else outputs.count
    require_count(estimator, "n_outputs_", n_columns)
    if not is_classifier(estimator):
        fits = n_columns == 1 if link == SORTED else link in (IDENTITY, EXP) and n_outputs == n_columns
        require(fits, "the link or the outputs are not a regressor's")
        has_pairs = outputs is not None and outputs.label_pairs is not None
        require(not (has_pairs or hasattr(estimator, "classes_")), "a regressor has classes")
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
    check_classes(estimator, 2 if has_two_columns else n_outputs)


def _check_boosting(estimator: Any, model: TreeEnsemble) -> None:
    trees, n_outputs = model.trees, len(model.baseline) // model.trees.values.shape[1]
    require(trees.n_shared == 0 and not model.averages, "the trees are not those of a booster")
    require(not is_classifier(estimator) or estimator._link != IDENTITY, "the link gives no probabilities")
    n_rounds, n_spare = divmod(len(trees), n_outputs)
    require(n_spare == 0, "the last round lacks some of its trees")
    require_count(estimator, "n_trees_per_iteration_", n_outputs)
    sizes = estimator._stage_sizes
    require_array("the sizes of the stages", sizes, np.int64, None)
    require(
        len(sizes) > 0 and 0 < sizes.min() <= sizes.max() <= n_rounds == sizes.sum(),
        "the stages do not cover the trees",
    )
    n_rounds = len(sizes)
    for name in ("n_estimators_", "n_iter_"):
        require_count(estimator, name, n_rounds)
    require_array("train_score_", estimator.train_score_, np.float64, n_rounds)
    require_array("validation_score_", estimator.validation_score_, np.float64, None)
    require(len(estimator.validation_score_) in (0, n_rounds), "validation_score_ does not cover the rounds")
    require_array("validation_scores_", estimator.validation_scores_, np.float64, None, n_rounds)
    _check_objective(estimator, model)


def _check_objective(estimator: Any, model: TreeEnsemble) -> None:
    require(type(estimator._has_offset) is bool, "the model neither has nor lacks an offset")
    require(isinstance(estimator._trained_by, str), "the name of the loss is not text")
    require(isinstance(estimator._judged_by, str), "the name of the validation score is not text")
    if estimator._interactions is not None:
        require_array("the interaction sets", estimator._interactions, bool, None, model.schema.n_columns)
    levels = estimator._levels
    require(
        type(levels) is tuple
        and len(levels) == len(model.baseline) * (estimator._link == SORTED)
        and (not levels or LEVELS.test(levels)),
        "the quantiles' levels do not fit the outputs",
    )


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


def _check_stored_targets(outputs: Any, model: TreeEnsemble) -> None:
    require(
        type(outputs) is tuple and list(map(type, outputs)) == [LeafTargets] * len(model.baseline),
        "leaf_targets_ does not cover the outputs",
    )
    for targets in outputs:
        require(
            np.array_equal(np.diff(targets.start) > 0, model.trees.feature == LEAF),
            "the nodes that hold targets are not the model's leaves",
        )


def require_count(estimator: Any, name: str, count: int) -> None:
    require(is_int_in(getattr(estimator, name), count, count), f"{name} is not the model's {count}")


def require_texts(name: str, value: Any, count: int | None = None) -> None:
    require(
        type(value) is list and all(isinstance(each, str) for each in value) and count in (None, len(value)),
        f"{name} is not a list of texts that fits the model",
    )


def check_seed(estimator: Any) -> None:
    require(is_int_in(estimator._seed, 0, 2**64), "the seed is out of range")


def check_columns(estimator: Any, schema: Schema) -> None:
    require_count(estimator, "n_features_in_", schema.n_columns)
    names = None
    if hasattr(estimator, "feature_names_in_"):
        require_array("feature_names_in_", estimator.feature_names_in_, object, schema.n_columns)
        names = tuple(estimator.feature_names_in_)
    require(names == schema.names, "feature_names_in_ differs from the model's columns")


def check_classes(estimator: Any, count: int) -> None:
    classes = estimator.classes_
    require(
        is_array(classes) and classes.shape == (count,) == (len(set(classes.tolist())),),
        f"classes_ is not the model's {count} distinct classes",
    )
    require_count(estimator, "n_classes_", count)
