"""What voting and stacking share: named members of any kinds, and their out-of-fold predictions."""

from dataclasses import MISSING, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from fastensemble.data.sources import open_frame
from fastensemble.meta.base import META_PARAMETERS, MetaEstimator
from fastensemble.meta.folds import CV, read_groups, splits_of
from fastensemble.meta.held_out import HeldOut, out_of_bag_outputs, out_of_fold_outputs
from fastensemble.meta.jobs import Job, run_jobs
from fastensemble.meta.learners import (
    LEARNER,
    outputs_of,
    refuses_weights,
    required_weight_keyword,
    routes_metadata,
    seeded,
)
from fastensemble.meta.user_data import UserData, part_of, rows_of_parameters
from fastensemble.parameters import Accepted, check_parameters, parameter
from fastensemble.randomness import seed_from

MEMBERS_PARAMETER = """\
    estimators : list of (name, estimator)
        The members, from any library. "drop" in place of an estimator leaves it out."""
COMMITTEE_PARAMETERS = f"""\
    cv : int, float, splitter, list of (train, test) rows, "prefit" or None, default=None
        Where predictions for unseen rows come from: that many folds, one hold-out of that share of the rows,
        or any splitter. None is 5 folds, which are shuffled if the table is sorted. With "prefit" the members
        are fitted already, and must not have seen X.
    random_state : int, NumPy generator or None, default=None
        Seeds the hold-out or shuffled folds, and the members that have no seed of their own.
{META_PARAMETERS}

    Attributes
    ----------
    estimators_, named_estimators_ : list and Bunch
        The members, fitted on all the rows.
    member_scores_ : dict of columns
        Each member's score on rows that it had not seen. `pandas.DataFrame` shows it as a table."""


def _is_dropped(learner: Any) -> bool:
    return isinstance(learner, str) and learner == "drop"


def _are_pairs(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in value
    )


_MEMBERS = Accepted(
    "a list of (name, estimator) pairs, with at least one estimator that is not 'drop'",
    lambda value: (
        _are_pairs(value)
        and all(_is_dropped(learner) or LEARNER.test(learner) for _, learner in value)
        and not all(_is_dropped(learner) for _, learner in value)
    ),
)


@dataclass(repr=False, eq=False)
class Committee(TransformerMixin, MetaEstimator):
    estimators: Any = parameter(MISSING, _MEMBERS, positional=True)
    cv: Any = parameter(None, CV)

    # The members and the splitter ask for these, not the ensemble.
    __metadata_request__fit: ClassVar[dict[str, str]] = {"sample_weight": UNUSED, "groups": UNUSED}

    @property
    def estimators_(self) -> list[Any]:
        return self._fitted_members()

    @property
    def named_estimators_(self) -> Bunch:
        members = self._fitted_members()
        return Bunch(**dict(zip(self._names, members, strict=True)))

    @property
    def named_estimators(self) -> Bunch:
        return Bunch(**dict(self.estimators))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each member under its name, and its parameters as `name__parameter`."""
        parameters = super().get_params(deep)
        if deep and _are_pairs(self.estimators):
            for name, learner in self.estimators:
                nested = learner.get_params() if LEARNER.test(learner) else {}
                parameters |= {name: learner} | {f"{name}__{path}": value for path, value in nested.items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """A member's name replaces that member."""
        self.estimators = parameters.pop("estimators", self.estimators)
        if _are_pairs(self.estimators) and any(name in parameters for name, _ in self.estimators):
            self.estimators = [(name, parameters.pop(name, learner)) for name, learner in self.estimators]
        return super().set_params(**parameters)

    def get_metadata_routing(self) -> MetadataRouter:
        """The arguments of `fit` go to the learners and the splitter that ask for them."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)  # for `score`
        for name, learner in self._fit_targets().items():
            router.add(**{name: learner}, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        # Folds that the ensemble draws itself ask for groups, as a splitter of groups does.
        cv = (
            sklearn.model_selection.GroupKFold()
            if self._splits_rows() and isinstance(self.cv, Real | None)
            else self.cv
        )
        if hasattr(cv, "split") and not isinstance(cv, str):
            router.add(cv=cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        return router

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _active(self) -> dict[str, Any]:
        return {name: learner for name, learner in self.estimators if not _is_dropped(learner)}

    def _table_readers(self) -> list[Any]:
        return list(self._active().values()) if _MEMBERS.test(self.estimators) else []

    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str)

    def _splits_rows(self) -> bool:
        return not self._is_prefit()

    def _fit_targets(self) -> dict[str, Any]:
        """By name, the learners that `fit` fits."""
        return {} if self._is_prefit() else self._active()

    def _takes_groups(self) -> bool:
        return self._splits_rows() or any(map(_group_keywords, self._fit_targets().values()))

    def _refuses_weights(self) -> bool:
        """One with folds claims to take them, because repeated rows would leak across those."""
        return not self._takes_groups() and any(map(refuses_weights, self._fit_targets().values()))

    def _check_members(self) -> None:
        check_parameters(self)
        names, reserved = [name for name, _ in self.estimators], self.get_params(deep=False)
        for name in names:
            if names.count(name) > 1 or "__" in name or name in reserved:
                raise ValueError(
                    f"A member cannot be called {name!r}: names must differ from each other and from the "
                    "ensemble's parameters, and must not contain '__'."
                )
        for name, learner in self._active().items():
            self._check_kind(learner, f"The member {name!r}")
            if self._is_prefit():
                advice = f"cv='prefit' needs fitted members, but {name!r} is not fitted."
                check_is_fitted(learner, msg=advice.replace("%", "%%") + " It is a %(name)s.")

    def _fit_arguments(
        self, data: UserData, groups: Any, fit_params: dict[str, Any]
    ) -> dict[str, dict[str, Any]]:
        """For all the rows: the arguments of each of the `_fit_targets`, and under "cv" the splitter's."""
        self._check_routing(fit_params)
        targets, weights, routes_groups = self._fit_targets(), data.given.weights, False
        arguments: dict[str, dict[str, Any]] = {name: {} for name in [*targets, "cv"]}
        if routes_metadata():
            routes_groups = groups is not None and self.get_metadata_routing().consumes("fit", ["groups"])
            given = fit_params | ({"groups": groups} if routes_groups else {})
            given |= {} if weights is None or not targets else {"sample_weight": weights}
            if given:
                routed = process_routing(self, "fit", **given)
                arguments = {name: dict(routed[name].fit) for name in targets}
                arguments["cv"] = dict(routed.cv.split) if "cv" in routed else {}
        elif weights is not None:
            for name, learner in targets.items():
                arguments[name][required_weight_keyword(learner, f"sample_weight goes to {name!r}")] = weights
        if (groups := arguments["cv"].get("groups", groups)) is not None:  # they may come under an alias
            arguments["cv"]["groups"] = groups
            if not (routes_groups or self._takes_groups()):
                raise ValueError("groups has no effect, because nothing here splits the rows. Leave it out.")
            for name, learner in targets.items():
                arguments[name] |= {
                    keyword: read_groups(groups, data) for keyword in _group_keywords(learner)
                }
        return arguments

    def _seed(self) -> int:
        """With no random_state, only a hold-out is drawn anew in each fit."""
        is_fixed = self.random_state is None and not isinstance(self.cv, float)
        return 0 if is_fixed else seed_from(self.random_state)

    def _seeded(self, learner: Any, seed: int, index: int) -> Any:
        return clone(learner) if self.random_state is None else seeded(learner, seed, index, keeps_own=True)

    def _fit_members(
        self,
        data: UserData,
        arguments: dict[str, dict[str, Any]],
        methods: dict[str, str],
        bagged: frozenset[str] = frozenset(),
    ) -> tuple[list[Any], HeldOut | None]:
        """The members, and the outputs of their `methods`, if any, for rows that they had not seen.

        Those of the `bagged` members are out-of-bag, so that these need no fit for each fold.
        """
        if self._is_prefit():
            return self._prefit_members(data, methods)
        seed, learners, n_rows = self._seed(), self._active(), len(data.given)
        for index, name in enumerate(learners):
            learners[name] = self._seeded(learners[name], seed, index)
            if name in bagged:
                learners[name].set_params(oob_score=learners[name].oob_score or True)
        refitted = [name for name in methods if name not in bagged]
        metadata = dict(arguments["cv"])
        splits = splits_of(self.cv, data, metadata.pop("groups", None), seed, metadata) if refitted else []

        def job(name: str, rows: NDArray[np.intp], **test: Any) -> Job:
            parameters = rows_of_parameters(arguments[name], rows, n_rows)
            return Job(f"the member {name!r}", learners[name], rows, parameters, **test)

        jobs = [job(name, data.present) for name in learners]
        for name in refitted:
            jobs += [job(name, train, test_rows=test, method=methods[name]) for train, test in splits]
        results = iter(run_jobs(jobs, data, self.n_jobs, self._progress))
        members = [next(results) for _ in learners]
        if not methods:
            return members, None
        outputs = [
            out_of_bag_outputs(member, data)
            if name in bagged
            else out_of_fold_outputs([(test, next(results)) for _, test in splits], n_rows)
            for name, member in zip(learners, members, strict=True)
        ]
        sources = ["out-of-bag" if name in bagged else "out-of-fold" for name in learners]
        return members, HeldOut.of(outputs, sources)

    def _prefit_members(self, data: UserData, methods: dict[str, str]) -> tuple[list[Any], HeldOut | None]:
        members, X = self._active(), part_of(data.X, data.present)
        outputs = [outputs_of(members[name], X, method, data.classes) for name, method in methods.items()]
        held_out = HeldOut(data.present, outputs, ["prefit"] * len(outputs)) if methods else None
        return list(members.values()), held_out

    def _outputs_of_members(self, X: Any, methods: list[str]) -> list[NDArray[np.float64]]:
        """For a table whose columns are aligned already."""
        if hasattr(self, "feature_names_in_") and not open_frame(X):
            self._require_one_column_order()
        pairs = zip(self._members, methods, strict=True)
        return [outputs_of(member, X, method, self._classes()) for member, method in pairs]

    def _require_one_column_order(self) -> None:
        """A member that came fitted reads an array in its own order."""
        for name, member in self.named_estimators_.items():
            own: Any = getattr(member, "feature_names_in_", self.feature_names_in_)
            # One that has taken the ensemble's frame under other names has only respelt them.
            is_respelt = not self._is_prefit() and not set(own) <= set(self.feature_names_in_)
            if not (is_respelt or np.array_equal(own, self.feature_names_in_)):
                raise ValueError(
                    f"X has no column names, but the member {name!r} was fitted on other columns than the "
                    "ensemble, or in another order. Pass a data frame."
                )

    def _input_names(self, input_features: Any) -> list[str]:
        self._fitted_members()
        known, count = vars(self).get("feature_names_in_"), vars(self).get("n_features_in_", 0)
        if input_features is None:
            return [f"x{position}" for position in range(count)] if known is None else list(known)
        if known is not None and list(input_features) != list(known):
            raise ValueError("input_features is not equal to feature_names_in_. Leave it out.")
        if count and len(input_features) != count:
            raise ValueError(f"input_features should have length equal to the {count} columns of fit.")
        return list(input_features)


def _group_keywords(learner: Any) -> list[str]:
    """The arguments of its `fit` that reach an inner ensemble's folds. Routing sees into a pipeline."""
    if isinstance(learner, sklearn.pipeline.Pipeline) and not routes_metadata():
        return [f"{name}__{keyword}" for name, step in learner.steps for keyword in _group_keywords(step)]
    return ["groups"] if isinstance(learner, Committee) and learner._takes_groups() else []
