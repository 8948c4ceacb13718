"""scikit-learn's scorers, for searches over models that need an offset to predict."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import sklearn
from sklearn.utils.metadata_routing import MetadataRequest

from fastensemble.boosting.scoring import SCORER_NAME
from fastensemble.parameters import CALLABLE, check_argument

PREDICTING_METHODS = ("decision_function", "predict", "predict_log_proba", "predict_proba", "score")


def offset_scorer(scoring: str | Callable[..., float]) -> Callable[..., float]:
    """A scorer for searches and cross-validation that passes each fold's `offset` to the model.

    scikit-learn's own scorers call `predict` with nothing but `X`. This one wraps any of them, given by name
    or as a callable, and asks metadata routing for `offset` and `sample_weight`, so that must be enabled.
    """
    check_argument("scoring", scoring, CALLABLE | SCORER_NAME)  # a search turns a later error into NaN
    if not sklearn.get_config()["enable_metadata_routing"]:
        raise RuntimeError(
            "A search hands offsets to a scorer only through metadata routing. Before offset_scorer, call "
            "sklearn.set_config(enable_metadata_routing=True)."
        )
    return OffsetScorer(sklearn.metrics.get_scorer(scoring))


@dataclass(frozen=True)
class OffsetScorer:
    scorer: Callable[..., float]

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.scorer(estimator if offset is None else _GivenOffset(estimator, offset), X, y, **weights)

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="offset_scorer")
        for name in ("offset", "sample_weight"):
            request.score.add_request(param=name, alias=True)
        return request


class _GivenOffset:
    def __init__(self, estimator: Any, offset: Any) -> None:
        self._estimator, self._offset = estimator, offset

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._estimator, name)
        if name not in PREDICTING_METHODS:
            return found
        return update_wrapper(partial(found, offset=self._offset), found)
