"""Error against the number of members."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from fastensemble.data.targets import encode_labels, read_numbers, read_weights
from fastensemble.forest.out_of_bag import out_of_bag_means
from fastensemble.inspection.bags import bags_of
from fastensemble.inspection.examples import offset_arguments, read_examples, several_outputs
from fastensemble.inspection.metrics import Metric
from fastensemble.meta.committee import Committee
from fastensemble.meta.folds import SPLITTER, splits_of
from fastensemble.meta.learners import required_weight_keyword
from fastensemble.meta.stacking import Stacking
from fastensemble.meta.user_data import UserData, indexable_table, part_of, row_count, rows_of_parameters
from fastensemble.parameters import check_argument, one_of

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class ErrorCurve:
    """`fold_errors` is (folds, members), and has one row unless the `source` is "cross-validated"."""

    fold_errors: Floats
    metric: str
    source: str

    @property
    def n_estimators(self) -> NDArray[np.int64]:
        """1, 2, 3 and so on: members, or rounds of boosting."""
        return np.arange(1, self.fold_errors.shape[1] + 1)

    @property
    def errors(self) -> Floats:
        return self.fold_errors.mean(axis=0)

    @property
    def standard_errors(self) -> Floats | None:
        """Of the mean over the folds, if there are several."""
        n_folds = len(self.fold_errors)
        return self.fold_errors.std(axis=0, ddof=1) / np.sqrt(n_folds) if n_folds > 1 else None

    @property
    def best_n_estimators(self) -> int:
        """The fewest members that reach the lowest error."""
        return int(np.nanargmin(self.errors)) + 1


def error_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    metric: str | Callable[..., float] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    offset: Any = None,
) -> ErrorCurve:
    """The error of an ensemble's first member, its first two, and so on.

    Parameters
    ----------
    cv : None, "oob", "auto", int, splitter or list of (train, test) rows, default=None
        None scores the fitted estimator on the held-out rows X. With "oob", X holds the training rows of a
        fitted forest or bagging. Otherwise a copy is fitted once for each fold; one that stops early keeps
        its last error. "auto" is 5 folds, which are shuffled if the table is sorted.
    metric : str, function or None, default=None
        "error_rate" (the default), "log_loss" or "brier" for classes; "squared_error" (the default) or
        "absolute_error" for numbers; or `metric(y, predicted)`, for which lower is better. The quantile loss
        has "pinball_loss" as its default. Several outputs, labels or quantiles give the mean of their errors.
    offset : array or None, default=None
        The rows' offset, for boosting.
    """
    check_argument("cv", cv, SPLITTER | one_of("oob", "auto", None))
    refits = not one_of("oob", None).test(cv)
    judge, options = Metric.of(estimator, metric, refits), offset_arguments(estimator, offset)
    if refits:
        data, classes = read_examples(estimator, X, y, sample_weight)
        curves = [
            _fold_errors(estimator, judge, data, classes, groups, options, *split)
            for split in splits_of(None if isinstance(cv, str) else cv, data, groups, 0)
        ]
        longest = max(map(len, curves))
        padded = [np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves]
        return ErrorCurve(np.array(padded), judge.name, "cross-validated")
    if groups is not None:
        raise ValueError(f"groups has no effect with cv={cv!r}. Leave it out, or give cv a number of folds.")
    check_is_fitted(estimator)
    if cv == "oob":
        errors = _out_of_bag_errors(estimator, judge, X, y, sample_weight)
        return ErrorCurve(errors[None], judge.name, "out-of-bag")
    errors = _held_out_errors(estimator, judge, X, y, sample_weight, options)
    return ErrorCurve(errors[None], judge.name, "held-out")


def best_n_estimators(estimator: Any, X: Any, y: Any, *, cv: Any = "auto", **options: Any) -> int:
    """The number of rounds or members, up to the estimator's own, at which `error_curve` is lowest."""
    return error_curve(estimator, X, y, cv=cv, **options).best_n_estimators


def _stages(estimator: Any, X: Any, judge: Metric, options: dict[str, Any]) -> Iterator[NDArray[Any]]:
    if isinstance(estimator, Stacking):
        raise ValueError(
            "A stack needs a new final estimator for each number of members. Give cv a number of folds."
        )
    if not hasattr(estimator, f"staged_{judge.method}"):
        raise TypeError(f"metric={judge.name!r} needs staged_{judge.method}, which {estimator!r:.80} lacks.")
    return getattr(estimator, f"staged_{judge.method}")(X, **options)


def _held_out_errors(
    estimator: Any, judge: Metric, X: Any, y: Any, sample_weight: Any, options: dict[str, Any]
) -> Floats:
    n_rows, classes = row_count(indexable_table(X)), getattr(estimator, "classes_", None)
    if outputs := several_outputs(estimator):
        target: NDArray[Any] = outputs.read(y, n_rows)
    else:
        target = read_numbers(y, n_rows) if classes is None else encode_labels(y, classes, n_rows)
    weights, stages = read_weights(sample_weight, n_rows), _stages(estimator, X, judge, options)
    encoded = (judge.encoded(stage, classes, classes) for stage in stages)
    return np.array([judge(target, stage, weights, classes) for stage in encoded])


def _fold_errors(
    estimator: Any,
    judge: Metric,
    data: UserData,
    classes: Any,
    groups: Any,
    options: dict[str, Any],
    train: NDArray[np.intp],
    test: NDArray[np.intp],
) -> Floats:
    model, weights = clone(estimator), data.given.weights
    arguments, test_options = (rows_of_parameters(options, rows, len(data.given)) for rows in (train, test))
    if weights is not None:
        arguments[required_weight_keyword(model, "sample_weight is given")] = weights[train]
    if groups is not None and isinstance(model, Committee) and model._takes_groups():
        arguments["groups"] = np.asarray(groups)[train]
    X_train, X_test, tested = part_of(data.X, train), part_of(data.X, test), data.given.take(test)
    stages: Iterator[NDArray[Any]]
    if isinstance(model, Stacking):
        stacks = model._smaller_stacks(X_train, data.y[train], **arguments)
        model, stages = stacks[0], (getattr(stack, judge.method)(X_test) for stack in stacks)
    else:
        stages = _stages(model.fit(X_train, data.y[train], **arguments), X_test, judge, test_options)
    encoded = (judge.encoded(stage, getattr(model, "classes_", None), classes) for stage in stages)
    return np.array([judge(tested.target, stage, tested.weights, classes) for stage in encoded])


def _out_of_bag_errors(estimator: Any, judge: Metric, X: Any, y: Any, sample_weight: Any) -> Floats:
    """A row counts from the first member that did not draw it."""
    bags, classes = bags_of(estimator, X, y, sample_weight, "cv='oob'"), getattr(estimator, "classes_", None)
    errors = []
    for means in out_of_bag_means(bags.left_out(), len(bags.examples)):
        rows = np.flatnonzero(~np.isnan(means[:, 0]))
        scored = bags.examples.take(rows)
        predicted: NDArray[Any] = means[rows]
        if isinstance(classes, list):
            predicted = np.stack([1 - predicted, predicted], axis=-1)
        if classes is None:
            predicted = predicted.reshape(scored.target.shape)
        elif judge.method == "predict":
            predicted = predicted.argmax(axis=-1)
        errors.append(judge(scored.target, predicted, scored.user_weights, classes) if len(rows) else np.nan)
    return np.array(errors)
