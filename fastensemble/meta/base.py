"""What every ensemble of arbitrary members has in common."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags

from fastensemble.base import Fitted, TreeEstimator
from fastensemble.data.schema import Schema
from fastensemble.meta.learners import routes_metadata
from fastensemble.meta.user_data import in_training_order
from fastensemble.parameters import BOOLEAN, N_JOBS, RANDOM_STATE, integer, parameter, replace_fitted

META_PARAMETERS = """\
    n_jobs : int or None, default=None
        The cores that all the members share. None and -1 mean every core that the process may use. Other
        libraries' learners run in joblib workers; with None, only on tables of 100,000 cells or more.
    verbose : bool or int, default=0
        Show a progress bar."""


@dataclass(repr=False, eq=False)
class MetaEstimator(BaseEstimator):
    """A fit builds all its attributes aside and adopts them last, so a failure changes nothing."""

    n_jobs: int | None = parameter(None, N_JOBS)
    random_state: Any = parameter(None, RANDOM_STATE)
    verbose: int = parameter(0, BOOLEAN | integer(0))

    _outputs = None  # y is one column
    _progress = TreeEstimator._progress

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file for `fastensemble.load`. Every member must be fastensemble's."""
        from fastensemble.storage import save  # storage knows every estimator

        self._fitted_members()
        save(self, path)

    def __sklearn_is_fitted__(self) -> bool:
        return "_members" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = [get_tags(learner).input_tags for learner in self._table_readers()]
        tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
        tags.input_tags.sparse = all(each.sparse for each in inputs)
        tags.input_tags.pairwise = any(each.pairwise for each in inputs)
        return tags

    def _table_readers(self) -> list[Any]:
        """The learners that get the user's table."""
        raise NotImplementedError

    def _fitted_members(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")
        return self._members

    def _classes(self) -> NDArray[Any] | None:
        return vars(self).get("classes_")

    def _aligned(self, X: Any) -> Any:
        self._fitted_members()
        return in_training_order(X, self._schema, type(self).__name__)

    def _check_kind(self, learner: Any, subject: str) -> None:
        kind, is_right = ("classifier", is_classifier) if is_classifier(self) else ("regressor", is_regressor)
        if not is_right(learner):
            raise ValueError(f"{subject} of {type(self).__name__} must be a {kind}, but is {learner!r}.")

    def _check_routing(self, fit_params: dict[str, Any]) -> None:
        if "offset" in fit_params:
            raise ValueError(
                f"{type(self).__name__} takes no offset, because its members could not predict with one. "
                "Fit the rate with the exposure as sample_weight, or subtract the offset from y."
            )
        if fit_params and not routes_metadata():
            raise ValueError(
                f"{type(self).__name__}.fit got {sorted(fit_params)}. To pass arguments on to the members, "
                "call sklearn.set_config(enable_metadata_routing=True)."
            )

    def _adopt(self, schema: Schema | None, classes: NDArray[Any] | None, fitted: Fitted) -> None:
        fitted = fitted | {"_schema": schema and Schema(schema.n_columns, schema.labels)}
        if schema is not None:
            fitted["n_features_in_"] = schema.n_columns
            if schema.names is not None:
                fitted["feature_names_in_"] = np.array(schema.names, dtype=object)
        if classes is not None:
            fitted |= {"classes_": classes, "n_classes_": len(classes)}
        replace_fitted(self, fitted)
