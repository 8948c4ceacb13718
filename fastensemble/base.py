"""What all the estimators that grow trees on binned tables have in common."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from fastensemble.backends import backend_for
from fastensemble.backends.dask import partitionwise
from fastensemble.backends.limits import NO_LIMIT, TreeLimits
from fastensemble.constraints import monotone_directions
from fastensemble.data.large import Reading
from fastensemble.data.outputs import Outputs
from fastensemble.data.schema import Schema
from fastensemble.data.streaming.batches import Batches, joined_results
from fastensemble.data.table import Table
from fastensemble.data.training import TargetForm, TargetRules, TrainingSet, read_training_set
from fastensemble.explainable import Explainable
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.parameters import (
    BOOLEAN,
    CHECKED_LATER,
    FRACTION,
    MAX_BINS,
    N_JOBS,
    NONE,
    RANDOM_STATE,
    check_parameters,
    count_of_columns,
    count_of_rows,
    integer,
    one_of,
    parameter,
    replace_fitted,
)
from fastensemble.randomness import seed_from
from fastensemble.threads import thread_count
from fastensemble_kernels.cpu.links import IDENTITY

Fitted = dict[str, Any]
SHARED_PARAMETERS = """\
    max_depth : int or None, default=None
        The most splits between a tree's root and a leaf.
    min_samples_split : int or float, default=2
        The fewest rows that a node needs to be split. A float is a fraction of the training rows.
    max_bins : int, default=255
        The most distinct ranges of values that a column is cut into, up to 65,535.
    categorical_features : "from_dtype", None, or a list of names, positions or booleans, default="from_dtype"
        Columns to treat as categories besides the text, category and enum columns, which always are.
    monotonic_cst : dict, list or None, default=None
        By column name or position: 1 if the prediction may only rise with the column, and -1 if it may only
        fall. A list has -1, 0 or 1 for every column. A classifier's prediction is that of its second class.
    warm_start : bool, default=False
        Keep the fitted trees, and add more until there are `n_estimators`.
    n_jobs : int or None, default=None
        Threads for fitting and predicting. None and -1 mean every core that the process may use, and -2 one
        fewer. The model does not depend on it.
    random_state : int, NumPy generator or None, default=None
        Seeds all sampling, rounding and tie-breaking. One integer gives one model, bit for bit.
    device : "cpu" or "cuda", default="cpu"
        Where the trees are grown. "cuda" needs CuPy, and gives the same model as "cpu".
    verbose : bool or int, default=0
        Show a progress bar."""


@dataclass(repr=False, eq=False)
class TreeEstimator(Explainable, BaseEstimator):
    """A fit builds all its attributes aside and adopts them last, so a failure changes nothing."""

    max_depth: int | None = parameter(None, integer(1) | NONE)
    min_samples_split: float = parameter(2, integer(2) | FRACTION)
    max_bins: int = parameter(255, MAX_BINS)
    categorical_features: Any = parameter("from_dtype", CHECKED_LATER)
    monotonic_cst: Any = parameter(None, CHECKED_LATER)
    warm_start: bool = parameter(False, BOOLEAN)
    n_jobs: int | None = parameter(None, N_JOBS)
    random_state: Any = parameter(None, RANDOM_STATE)
    device: str = parameter("cpu", one_of("cpu", "cuda"))
    verbose: int = parameter(0, BOOLEAN | integer(0))

    _link = IDENTITY  # from the sum of the trees to the prediction
    _takes_several_outputs = False
    _outputs: ClassVar[Outputs | None] = None  # fitted, if there are several
    _monotone: ClassVar[NDArray[np.int8] | None] = None

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of the total gain of the splits."""
        gains = self._model().gain_by_column()
        return gains / (gains.sum() or 1.0)

    @partitionwise
    def apply(self, X: Any) -> NDArray[np.int32]:
        """The leaf that each row reaches in each tree, as (rows, trees)."""
        table = self._read(X)
        return self._model().predictor_for(X, self.device).leaves(table, thread_count(self.n_jobs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `fastensemble.load` reads without running any code."""
        from fastensemble.storage import save  # storage knows every estimator

        self._model()
        save(self, path)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._takes_several_outputs
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = self._takes_several_outputs
        return tags

    def _model(self) -> TreeEnsemble:
        try:
            return self.model_
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.") from None

    def _read(self, X: Any) -> Table:
        return self._model().schema.read(X, type(self).__name__)

    def _predict(self, X: Any, link: int) -> NDArray[np.float64]:
        model = self._model()
        if (few := model.predict_few(X, link)) is not None:
            return few
        if isinstance(X, Batches):
            return joined_results(partial(self._predict, link=link), X)
        table = self._read(X)
        return model.predictor_for(X, self.device).predict(table, link, thread_count(self.n_jobs))

    def _staged(self, X: Any, link: int, stage_ends: NDArray[np.int64]) -> Iterator[NDArray[np.float64]]:
        table, predictor = self._read(X), self._model().predictor_for(X, self.device)
        return predictor.staged(table, link, stage_ends.tolist(), thread_count(self.n_jobs))

    def _earlier_model(self) -> TreeEnsemble | None:
        return vars(self).get("model_") if self.warm_start else None

    def _categorical_request(self) -> list[str]:
        request = self.categorical_features
        return [] if request is None or isinstance(request, str) else [str(item) for item in request]

    def _read_training_set(self, X: Any, y: Any, sample_weight: Any, class_weight: Any = None) -> TrainingSet:
        check_parameters(self)
        backend, earlier = backend_for(self.device), self._earlier_model()
        if earlier is not None and self._categorical_request() != self._categorical_features:
            raise ValueError("categorical_features cannot change in a warm start. Set warm_start=False.")
        reading = Reading(
            type(self).__name__,
            None if earlier is None else earlier.schema,
            trains=True,
            categorical_features=self.categorical_features,
            sample_weight=sample_weight,
            n_threads=thread_count(self.n_jobs),
            own_targets="needed" if y is None or isinstance(y, str) else "optional",
        )
        rules = TargetRules(
            are_labels=is_classifier(self),
            may_be_several=self._takes_several_outputs,
            may_be_narrow=self._takes_narrow_labels(),
            class_weight=class_weight,
            earlier=None if earlier is None else self._target_form(),
        )
        data = read_training_set(X, y, reading, rules, backend.place)
        monotone = self._read_monotone(data.schema, data.n_classes)
        seed = seed_from(self.random_state) if earlier is None else self._seed
        return replace(data, seed=seed, monotone=monotone)

    def _takes_narrow_labels(self) -> bool:
        return False

    def _target_form(self) -> TargetForm:
        return TargetForm(None if self._outputs else vars(self).get("classes_"), self._outputs)

    def _read_monotone(self, schema: Schema, n_classes: int) -> NDArray[np.int8] | None:
        directions = monotone_directions(self.monotonic_cst, schema, n_classes)
        if directions is not None and self._earlier_model() is not None:
            kept = np.zeros_like(directions) if self._monotone is None else self._monotone
            if (directions != kept)[directions != 0].any():
                raise ValueError(
                    "monotonic_cst has a constraint that the fitted trees were not grown under. "
                    "Set warm_start=False."
                )
        return directions

    def _tree_limits(
        self, data: TrainingSet, max_leaves: int | None, min_leaf_rows: float, max_features: Any
    ) -> TreeLimits:
        n_rows = len(data.examples)
        return TreeLimits(
            max_leaves=int(max_leaves or NO_LIMIT),
            max_depth=int(self.max_depth or NO_LIMIT),
            min_split_rows=count_of_rows(self.min_samples_split, n_rows),
            min_leaf_rows=count_of_rows(min_leaf_rows, n_rows),
            max_features=count_of_columns(max_features, data.schema.n_columns),
            monotone=data.monotone,
        )

    def _progress(self, total: int, unit: str) -> Any:
        if not self.verbose:
            return _Silence()
        from tqdm.auto import tqdm  # importing it warns in a notebook without widgets

        return tqdm(total=total, unit=unit, desc=type(self).__name__)

    def _adopt(self, data: TrainingSet, fitted: Fitted) -> None:
        fitted = fitted | {
            "n_features_in_": data.schema.n_columns,
            "n_outputs_": data.n_outputs,
            "_outputs": data.outputs,
            "_monotone": data.monotone,
            "_seed": data.seed,
            "_categorical_features": self._categorical_request(),
        }
        if data.schema.names is not None:
            fitted["feature_names_in_"] = np.array(data.schema.names, dtype=object)
        if data.classes is not None:
            fitted |= {"classes_": data.classes, "n_classes_": data.n_classes}
        elif data.label_pairs is not None:
            fitted |= {"classes_": data.label_pairs, "n_classes_": [2] * data.n_outputs}
        replace_fitted(self, fitted)


class _Silence:
    """Stands in for a progress bar; even a disabled one starts a monitoring thread."""

    def __enter__(self) -> "_Silence":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def update(self) -> None:
        pass
