"""Talking to one member through scikit-learn's API."""

import inspect
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from fastensemble.parameters import Accepted
from fastensemble.randomness import key_for

LEARNER = Accepted(
    "an estimator",
    lambda value: not isinstance(value, type) and hasattr(value, "fit") and hasattr(value, "get_params"),
)


def routes_metadata() -> bool:
    return get_config()["enable_metadata_routing"]


def weight_keyword(learner: Any) -> str | None:
    """The argument of `fit` that is known to take row weights. A pipeline's go to its last step."""
    if has_fit_parameter(learner, "sample_weight"):
        return "sample_weight"
    if routes_metadata():
        return "sample_weight" if get_routing_for_object(learner).consumes("fit", ["sample_weight"]) else None
    if isinstance(learner, sklearn.pipeline.Pipeline) and (keyword := weight_keyword(learner[-1])):
        return f"{learner.steps[-1][0]}__{keyword}"
    return None


def required_weight_keyword(learner: Any, reason: str) -> str:
    """Also trusts a learner that passes any argument on, as a grid search does."""
    if keyword := weight_keyword(learner):
        return keyword
    if _passes_arguments_on(learner):
        return "sample_weight"
    raise ValueError(
        f"{reason}, but {type(learner).__name__} does not take sample_weight. Use a learner that does."
    )


def refuses_weights(learner: Any) -> bool:
    """Also if it is an ensemble of ours that would only pass them on to a learner that refuses them."""
    if hasattr(type(learner), "_refuses_weights"):
        return learner._refuses_weights()
    if isinstance(learner, sklearn.pipeline.Pipeline) and refuses_weights(learner[-1]):
        return True
    return not (weight_keyword(learner) or _passes_arguments_on(learner))


def _passes_arguments_on(learner: Any) -> bool:
    kinds = [each.kind for each in inspect.signature(learner.fit).parameters.values()]
    return inspect.Parameter.VAR_KEYWORD in kinds and not isinstance(learner, sklearn.pipeline.Pipeline)


def nested_parameters(learner: Any, name: str) -> dict[str, Any]:
    """The parameters of that name, at any depth."""
    return {path: value for path, value in learner.get_params().items() if path.split("__")[-1] == name}


def seeded(learner: Any, seed: int, index: int, keeps_own: bool = False) -> Any:
    """An unfitted copy with seeds that follow from the ensemble's."""
    learner = clone(learner)
    seeds = {
        path: key_for(seed, path, index) % 2**31
        for path, own in nested_parameters(learner, "random_state").items()
        if own is None or not keeps_own
    }
    return learner.set_params(**seeds) if seeds else learner


def outputs_of(member: Any, X: Any, method: str, classes: NDArray[Any] | None) -> NDArray[np.float64]:
    """(rows, 1) numbers, or a column for each of `classes`, whichever of them the member has seen.

    A class that `predict` names gets a 1.
    """
    if classes is None:
        predicted = np.asarray(member.predict(X), np.float64)
        if predicted.size > len(predicted):
            raise ValueError(
                f"The member {type(member).__name__} predicts {predicted.size // len(predicted)} numbers for "
                "each row, but the ensemble takes one. For quantiles, fit an ensemble for each level."
            )
        return predicted.reshape(-1, 1)
    if method == "predict" or not hasattr(member, method):
        labels = np.asarray(member.predict(X)).ravel()
        return np.eye(len(classes))[_places(labels, classes, member)]
    scores = np.asarray(getattr(member, method)(X), np.float64)
    places = _places(member.classes_, classes, member)
    if method == "decision_function" and len(places) > 2 and _scores_pairs(member):
        raise ValueError(
            f"The member {type(member).__name__} scores pairs of classes, but the ensemble needs a score for "
            "each class. Set its decision_function_shape='ovr'."
        )
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    if np.array_equal(places, np.arange(len(classes))):
        return scores
    out = np.zeros((len(scores), len(classes)))
    if method == "decision_function":
        out += scores.min(axis=1, keepdims=True) - 1  # an unseen class scores lowest
    out[:, places] = scores
    return out


def _scores_pairs(member: Any) -> bool:
    """Three classes have three pairs, so the shape of the scores cannot tell."""
    if isinstance(member, sklearn.frozen.FrozenEstimator):
        return _scores_pairs(member.estimator)
    if isinstance(member, sklearn.pipeline.Pipeline):
        return _scores_pairs(member[-1])
    for name in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(inner := getattr(member, name, None), "get_params"):
            return _scores_pairs(inner)
    return "ovo" in nested_parameters(member, "decision_function_shape").values()


def _places(labels: Any, classes: NDArray[Any], member: Any) -> NDArray[np.intp]:
    distinct, which = np.unique(labels, return_inverse=True)
    place = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in distinct.tolist() if label not in place]:
        raise ValueError(
            f"The member {type(member).__name__} has the classes {unknown!r:.200}, which y did not hold. "
            "Fit the members and the ensemble on the same set of labels."
        )
    return np.array([place[label] for label in distinct.tolist()])[which]
