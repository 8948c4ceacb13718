"""The back end for Dask collections. These ways into it import Dask only once one has been passed."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from fastensemble.data.sources import is_collection

Method = TypeVar("Method", bound=Callable[..., Any])


def fit_on_cluster(arguments: dict[str, Any]) -> Any:
    """For the first line of a `fit`, which passes its `locals()` so that no argument can be forgotten."""
    from fastensemble.backends.dask.client import fit

    return fit(arguments["self"], {k: v for k, v in arguments.items() if k not in ("self", "__class__")})


def partitionwise(method: Method) -> Method:
    """Makes a method lazy for a Dask `X`. It must give an array by row, or a list or tuple of them."""

    @wraps(method)
    def dispatch(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not hasattr(X, "__dask_graph__") or not is_collection(X):  # the first test is the quicker
            return method(self, X, *arguments, **options)
        from fastensemble.backends.dask.prediction import lazily

        return lazily(self, method.__name__, X, arguments, options)

    return dispatch  # type: ignore[return-value]


def for_scoring(estimator: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> tuple[Any, ...]:
    """The result of `predict`, `y` and `sample_weight`, none of them lazy if `X` is a Dask collection."""
    if not is_collection(X):
        return estimator.predict(X, **options), y, sample_weight
    from fastensemble.backends.dask.prediction import predicted_beside

    return predicted_beside(estimator, X, (y, sample_weight), options)
