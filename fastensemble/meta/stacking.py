"""Stacking: a final learner on the members' predictions for rows that they had not seen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from fastensemble.base import Fitted
from fastensemble.meta.committee import COMMITTEE_PARAMETERS, MEMBERS_PARAMETER, Committee
from fastensemble.meta.held_out import HeldOut
from fastensemble.meta.jobs import Job, run_job
from fastensemble.meta.learners import LEARNER, outputs_of, routes_metadata
from fastensemble.meta.user_data import UserData, distinct_names, in_front_of, part_of, rows_of_parameters
from fastensemble.parameters import BOOLEAN, NONE, one_of, parameter
from fastensemble.scores import Scored
from fastensemble.threads import thread_count

Floats = NDArray[np.float64]
FINAL = "final_estimator"
WIDEST_RATIO = 1e10  # of a weight, or of the target's variance, to the default final estimator's penalty
_METHODS = ("predict_proba", "decision_function", "predict")
_LINEAR_STATE = ("coef_", "intercept_", "classes_", "alpha_", "n_features_in_", "feature_names_in_")


def _parameters(default_final: str) -> str:
    return f"""\
{MEMBERS_PARAMETER}
    final_estimator : estimator or None, default=None
        Learns from the members' predictions. None is scikit-learn's {default_final}.
        Another stack adds a layer.
    passthrough : bool, default=False
        The final estimator also gets the columns of X, as they are, after the predictions.
    out_of_bag : bool, default=False
        Forests and bagging are fitted once, and give out-of-bag predictions in place of out-of-fold ones.
{COMMITTEE_PARAMETERS}
    final_estimator_ : estimator
        Fitted on the rows that have a prediction from every member."""


@dataclass(repr=False, eq=False)
class Stacking(Committee):
    final_estimator: Any = parameter(None, LEARNER | NONE, positional=True)
    passthrough: bool = parameter(False, BOOLEAN)
    out_of_bag: bool = parameter(False, BOOLEAN)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **fit_params: Any
    ) -> Self:
        """Fit to any table that all the members take. Rows of one of the `groups` stay in one fold."""
        self._adopt(*next(self._fit_stages(X, y, sample_weight, groups, fit_params)))
        return self

    @property
    def final_estimator_(self) -> Any:
        self._fitted_members()
        if not isinstance(self._final, dict):
            return self._final
        final = self._default_final()  # kept as plain arrays, so that it can be saved
        vars(final).update(self._final)
        return final

    def predict(self, X: Any) -> NDArray[Any]:
        """The final estimator's prediction for each row."""
        final, table = self._final_with_table(X)
        return final.predict(table)

    def transform(self, X: Any) -> Any:
        """What the final estimator gets: the members' predictions, and any columns passed through."""
        return self._meta_table(X)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The names of the columns of `transform`."""
        inputs = self._input_names(input_features)
        passed = inputs if self._passes_through else []
        return np.array(distinct_names(self._meta_names, passed) + passed, dtype=object)

    def _default_final(self) -> Any:
        raise NotImplementedError

    def _final_learner(self) -> Any:
        if self.final_estimator is not None:
            return self.final_estimator
        final = self._default_final()
        return final.set_fit_request(sample_weight=True) if routes_metadata() else final

    def _fit_targets(self) -> dict[str, Any]:
        return super()._fit_targets() | {FINAL: self._final_learner()}

    def _table_readers(self) -> list[Any]:
        reads_table = self.passthrough is True and (LEARNER | NONE).test(self.final_estimator)
        return super()._table_readers() + ([self._final_learner()] if reads_table else [])

    def _method_for(self, name: str, learner: Any) -> str:
        return "predict"

    def _fit_stages(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, fit_params: dict[str, Any]
    ) -> Iterator[tuple[Any, Any, Fitted]]:
        """What to adopt for all the members, then for all but the last, and so on. They are fitted once."""
        self._check_members()
        self._check_kind(self._final_learner(), "The final_estimator")
        methods = {name: self._method_for(name, learner) for name, learner in self._active().items()}
        data = UserData.read(X, y, sample_weight, is_classifier(self))
        if self.passthrough and self.final_estimator is None:
            _require_plain_numbers(data.X)
        arguments = self._fit_arguments(data, groups, fit_params)
        bagged = self._bagged_names(methods, arguments["cv"].get("groups"))
        members, held_out = self._fit_members(data, arguments, methods, bagged)
        assert held_out is not None
        for count in range(len(methods), 0, -1):
            first = HeldOut(held_out.rows, held_out.outputs[:count], held_out.sources[:count])
            fitted = {
                "_members": members[:count],
                "_names": list(methods)[:count],
                "stack_method_": list(methods.values())[:count],
            }
            yield data.schema, data.classes, fitted | self._fit_final(data, first, fitted, arguments[FINAL])

    def _fit_final(
        self, data: UserData, held_out: HeldOut, fitted: Fitted, arguments: dict[str, Any]
    ) -> Fitted:
        rows, blocks = held_out.rows, _blocks(held_out.outputs, fitted["stack_method_"], data.classes)
        names = [
            f"{type(self).__name__.lower()}_{name}{column if block.shape[1] > 1 else ''}"
            for name, block in zip(fitted["_names"], blocks, strict=True)
            for column in range(block.shape[1])
        ]
        table = np.hstack(blocks)
        if self.passthrough:
            table = in_front_of(part_of(data.X, rows), table, names)
        learner = self._seeded(self._final_learner(), self._seed(), len(self.estimators))
        if self.final_estimator is None:
            arguments = _without_units(learner, arguments, data)
        arguments = rows_of_parameters(arguments, rows, len(data.given))
        job = Job("the final_estimator", learner, np.arange(len(rows)), arguments)
        final = run_job(job, replace(data, X=table, given=data.given.take(rows)), thread_count(self.n_jobs))
        if self.final_estimator is None:
            final = {name: value for name, value in vars(final).items() if name in _LINEAR_STATE}
        return {
            "_final": final,
            "_meta_names": names,
            "_passes_through": bool(self.passthrough),
            "member_scores_": held_out.scores(fitted["_names"], data),
        }

    def _bagged_names(self, methods: dict[str, str], groups: Any) -> frozenset[str]:
        """The members that give out-of-bag predictions."""
        if not self.out_of_bag:
            return frozenset()
        is_in_time = isinstance(self.cv, sklearn.model_selection.TimeSeriesSplit)
        if groups is not None or is_in_time or self._is_prefit():
            raise ValueError(
                "out_of_bag=True cannot be combined with groups, a time order or cv='prefit', because bags "
                "draw from all the rows. Set out_of_bag=False."
            )
        needed = "predict_proba" if is_classifier(self) else "predict"
        names = frozenset(
            name
            for name, learner in self._active().items()
            if methods[name] == needed
            and "oob_score" in learner.get_params(deep=False)  # a frozen forest only shows it
            and getattr(learner, "bootstrap", False)
        )
        if not names:
            raise ValueError(
                f"out_of_bag=True has no effect, because no member with bootstrap=True is stacked by "
                f"{needed}. Set out_of_bag=False."
            )
        if len(names) == len(methods) and self.cv is not None:
            raise ValueError(
                "cv has no effect, because every member gives out-of-bag predictions. Leave it out."
            )
        return names

    def _meta_table(self, X: Any) -> Any:
        """Unlike `transform`, it does not follow `set_output`."""
        X = self._aligned(X)
        outputs = self._outputs_of_members(X, self.stack_method_)
        table = np.hstack(_blocks(outputs, self.stack_method_, self._classes()))
        return in_front_of(X, table, self._meta_names) if self._passes_through else table

    def _final_with_table(self, X: Any) -> tuple[Any, Any]:
        """The default gets a sparse table, because a dense product rounds a row by the size of its batch."""
        final, table = self.final_estimator_, self._meta_table(X)
        if not isinstance(self._final, dict):
            return final, table
        vars(final).pop("feature_names_in_", None)
        return final, sparse.csr_array(check_array(table, accept_sparse=True, dtype=np.float64))

    def _smaller_stacks(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> list[Self]:
        """Fitted stacks of the first member, the first two, and so on."""
        stacks = []
        for stage in self._fit_stages(X, y, sample_weight, groups, {}):
            stacks.append(clone(self))
            stacks[-1]._adopt(*stage)
        return stacks[::-1]


def _final_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self._final_learner(), method)


@dataclass(repr=False, eq=False)
class StackingClassifier(Scored, ClassifierMixin, Stacking):
    __doc__ = f"""A classifier that learns how to combine other classifiers.

    Parameters
    ----------
    stack_method : "auto", "predict_proba", "decision_function" or "predict", default="auto"
        What each member supplies. "auto" is the first of these that it has.
{_parameters("LogisticRegression")}
    """

    stack_method: str = parameter("auto", one_of("auto", *_METHODS))

    @available_if(_final_has("predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """The final estimator's probabilities, in the order of `classes_`."""
        return outputs_of(*self._final_with_table(X), "predict_proba", self.classes_)

    @available_if(_final_has("decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """The final estimator's scores: (rows,) for two classes, and (rows, classes) for more."""
        scores = outputs_of(*self._final_with_table(X), "decision_function", self.classes_)
        return scores[:, 1] if self.n_classes_ == 2 else scores

    def _default_final(self) -> Any:
        return sklearn.linear_model.LogisticRegression()

    def _method_for(self, name: str, learner: Any) -> str:
        wanted = _METHODS if self.stack_method == "auto" else (self.stack_method,)
        method = next((method for method in wanted if hasattr(learner, method)), None)
        if method is None:
            raise ValueError(f"The member {name!r} has no {wanted[-1]}. Choose another stack_method.")
        return method


@dataclass(repr=False, eq=False)
class StackingRegressor(RegressorMixin, Stacking):
    __doc__ = f"""A regressor that learns how to combine other regressors.

    Parameters
    ----------
{_parameters("RidgeCV")}
    """

    def _default_final(self) -> Any:
        return sklearn.linear_model.RidgeCV()


def _require_plain_numbers(X: Any) -> None:
    try:
        check_array(X, accept_sparse=True, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "passthrough=True gives X to the default final_estimator, which takes only finite numbers. Set "
            f"final_estimator to one that takes X as it is, such as a forest. ({error})"
        ) from None


def _without_units(default_final: Any, arguments: dict[str, Any], data: UserData) -> dict[str, Any]:
    """A fixed penalty would swamp tiny weights or a tiny target, and drown in rounding beside a huge one."""
    examples = data.given.present()
    if data.classes is None and (variance := np.cov(examples.target, aweights=examples.weights, ddof=0)) > 0:
        scale = variance / np.clip(variance, 1, WIDEST_RATIO)
        default_final.alphas = np.multiply(default_final.alphas, scale)
    if (weights := arguments.get("sample_weight")) is None:
        return arguments
    lightest = max(weights[data.present].min(), weights.max() / WIDEST_RATIO)
    return arguments | {"sample_weight": weights / lightest}


def _blocks(outputs: list[Floats], methods: list[str], classes: NDArray[Any] | None) -> list[Floats]:
    """Each member's meta features. Of two classes, the second says all."""
    if classes is None:
        return outputs
    return [
        each.argmax(axis=1)[:, None].astype(np.float64)
        if method == "predict"
        else each[:, int(len(classes) == 2) :]
        for each, method in zip(outputs, methods, strict=True)
    ]
