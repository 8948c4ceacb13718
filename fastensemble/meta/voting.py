"""Voting: a weighted mean of different learners."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.metaestimators import available_if

from fastensemble.base import Fitted
from fastensemble.meta.committee import COMMITTEE_PARAMETERS, MEMBERS_PARAMETER, Committee
from fastensemble.meta.held_out import HeldOut
from fastensemble.meta.user_data import UserData
from fastensemble.parameters import AUTO, BOOLEAN, NONE, Accepted, number, one_of, parameter, refuse_unused
from fastensemble.scores import Scored

Floats = NDArray[np.float64]
_WEIGHTS = Accepted(
    "a list of finite numbers of at least 0",
    lambda value: isinstance(value, list | tuple | np.ndarray) and all(map(number(0).test, value)),
)
_PARAMETERS = f"""\
    weights : list of numbers, "auto" or None, default=None
        Each member's weight. "auto" finds those with the least squared error on rows that the members had
        not seen. Without "auto", folds are fitted only if `cv` asks for them, to fill `member_scores_`.
{COMMITTEE_PARAMETERS}
    weights_ : ndarray of shape (members,)
        The weights in use. Learned ones add up to 1."""


@dataclass(repr=False, eq=False)
class Voting(Committee):
    weights: Any = parameter(None, _WEIGHTS | AUTO | NONE)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **fit_params: Any
    ) -> Self:
        """Fit to any table that all the members take. Rows of one of the `groups` stay in one fold."""
        self._check_members()
        weights, names, method = self._given_weights(), list(self._active()), self._method()
        data = UserData.read(X, y, sample_weight, is_classifier(self))
        arguments = self._fit_arguments(data, groups, fit_params)
        methods = dict.fromkeys(names, method) if weights is None or self._splits_rows() else {}
        members, held_out = self._fit_members(data, arguments, methods)
        fitted: Fitted = {"_members": members, "_names": names, "weights_": weights}
        if held_out is not None:
            fitted["member_scores_"] = held_out.scores(names, data)
            if weights is None:
                fitted["weights_"] = _best_weights(held_out, data)
        self._adopt(data.schema, data.classes, fitted)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The names of the columns of `transform`."""
        self._input_names(input_features)
        endings = range(self.n_classes_) if self._method() == "predict_proba" else [""]
        prefix = type(self).__name__.lower()
        return np.array(
            [f"{prefix}_{name}{ending}" for name in self._names for ending in endings], dtype=object
        )

    def _method(self) -> str:
        return "predict"

    def _splits_rows(self) -> bool:
        return not self._is_prefit() and (self.cv is not None or isinstance(self.weights, str))

    def _given_weights(self) -> Floats | None:
        names = self._active()
        if self.weights is None or isinstance(self.weights, str):
            return np.ones(len(names)) if self.weights is None else None
        if len(self.weights) != len(self.estimators):
            raise ValueError(
                f"weights has {len(self.weights)} values, but there are {len(self.estimators)} estimators. "
                "Give one for each, the dropped ones too."
            )
        weights = np.array(self.weights, float)[[name in names for name, _ in self.estimators]]
        if not weights.any():
            raise ValueError(f"weights={self.weights!r} gives every member 0. Give one a positive weight.")
        return weights

    def _member_outputs(self, X: Any) -> list[Floats]:
        return self._outputs_of_members(self._aligned(X), [self._method()] * len(self._fitted_members()))

    def _mean(self, X: Any) -> Floats:
        return np.average(self._member_outputs(X), axis=0, weights=self.weights_)

    def _staged_means(self, X: Any) -> Iterator[Floats]:
        """While the first members all have weight 0, they count equally."""
        outputs = np.array(self._member_outputs(X))
        for count in range(1, len(outputs) + 1):
            weights = self.weights_[:count]
            yield np.average(outputs[:count], axis=0, weights=weights if weights.any() else None)


@dataclass(repr=False, eq=False)
class VotingClassifier(Scored, ClassifierMixin, Voting):
    __doc__ = f"""A vote among different classifiers.

    Parameters
    ----------
{MEMBERS_PARAMETER}
    voting : "hard" or "soft", default="hard"
        Count the members' predicted classes, or average their probabilities. A tie goes to the first class.
    flatten_transform : bool, default=True
        With soft votes, `transform` gives (rows, members * classes) instead of (members, rows, classes).
{_PARAMETERS}
    """

    voting: str = parameter("hard", one_of("hard", "soft"))
    flatten_transform: bool = parameter(True, BOOLEAN)

    def predict(self, X: Any) -> NDArray[Any]:
        """The class with the most weight."""
        winners = self._mean(X).argmax(axis=1)  # first, so that an unfitted model says so
        return self.classes_[winners]

    @available_if(lambda self: self.voting == "soft")
    def predict_proba(self, X: Any) -> Floats:
        """The weighted mean of the members' probabilities, in the order of `classes_`."""
        return self._mean(X)

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """`predict` of the first member, the first two, and so on."""
        return (self.classes_[stage.argmax(axis=1)] for stage in self._staged_means(X))

    @available_if(lambda self: self.voting == "soft")
    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """`predict_proba` of the first member, the first two, and so on."""
        return self._staged_means(X)

    def transform(self, X: Any) -> NDArray[Any]:
        """The members' probabilities, or with hard votes the positions of their classes in `classes_`."""
        outputs = self._member_outputs(X)
        if self.voting == "hard":
            return np.column_stack([each.argmax(axis=1) for each in outputs])
        return np.hstack(outputs) if self.flatten_transform else np.array(outputs)

    def _method(self) -> str:
        return "predict_proba" if self.voting == "soft" else "predict"

    def _check_members(self) -> None:
        super()._check_members()
        if self.voting == "hard":
            refuse_unused(self, "flatten_transform", "voting='hard'")
        for name, learner in self._active().items():
            if not hasattr(learner, self._method()):
                raise ValueError(
                    f"voting={self.voting!r} needs {self._method()}, which the member {name!r} lacks. Use "
                    "voting='hard', or wrap it in scikit-learn's CalibratedClassifierCV."
                )


@dataclass(repr=False, eq=False)
class VotingRegressor(RegressorMixin, Voting):
    __doc__ = f"""The mean of different regressors.

    Parameters
    ----------
{MEMBERS_PARAMETER}
{_PARAMETERS}
    """

    def predict(self, X: Any) -> Floats:
        """The weighted mean of the members' predictions for each row."""
        return self._mean(X).ravel()

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """`predict` of the first member, the first two, and so on."""
        return map(np.ravel, self._staged_means(X))

    def transform(self, X: Any) -> Floats:
        """The members' predictions, as (rows, members)."""
        return np.hstack(self._member_outputs(X))


def _best_weights(held_out: HeldOut, data: UserData) -> Floats:
    """The weights of at least 0 that add up to 1 and give the least squared error.

    The error of such a mean is the same mean of the members' errors. Asking softly for a sum of 1 only
    shrinks all the weights by one factor, which dividing by their sum undoes.
    """
    examples = data.given.take(held_out.rows)
    truth = examples.target[:, None] if data.classes is None else np.eye(len(data.classes))[examples.target]
    roots = 1.0 if examples.weights is None else np.sqrt(examples.weights / examples.weights.max())[:, None]
    errors = np.column_stack([(roots * (outputs - truth)).ravel() for outputs in held_out.outputs])
    sizes = np.linalg.norm(errors / (np.abs(errors).max() or 1.0), axis=0)
    if not sizes.all():
        return (sizes == 0) / np.count_nonzero(sizes == 0)
    errors = errors / np.abs(errors).max() / sizes.min()
    system, wanted = np.vstack([errors, np.ones(len(sizes))]), np.append(np.zeros(len(errors)), 1)
    weights = scipy.optimize.nnls(system, wanted)[0]
    return weights / weights.sum()
