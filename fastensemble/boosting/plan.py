"""What "auto" means: from an estimator's parameters and the table's shape to a plan of training."""

from dataclasses import dataclass, fields, replace
from typing import Any

from fastensemble.losses import Loss
from fastensemble.parameters import refuse_unused

PLAIN_ROUNDS, MOST_ROUNDS = 100, 3000
FEWEST_ROWS_TO_STOP_EARLY = 100
SIZE_OF_ALL_MEMBERS = 2_000_000  # on large tables, averaging gains little and costs much
COLUMN_COST = 100  # in rows, for scanning its bins in every node
ROWS_FOR_BASE_TREES = 100_000  # beyond this, trees grow with the cube root of the rows
MOST_LEAVES = 255


@dataclass(frozen=True)
class Member:
    """One booster's parameters, under the estimator's names."""

    learning_rate: float
    max_leaf_nodes: int | None
    max_features: Any
    max_thresholds: int | None
    min_samples_leaf: float = 1
    l2_regularization: float = 1.0
    path_smoothing: float = 15.0
    subsample: float = 1.0


# Members whose errors differ, the most useful first: few or many thresholds, small or large trees.
SHAPES = (
    Member(learning_rate=0.1, max_leaf_nodes=31, max_features=None, max_thresholds=2),
    Member(learning_rate=0.1, max_leaf_nodes=16, max_features=0.35, max_thresholds=8),
    Member(learning_rate=0.1, max_leaf_nodes=63, max_features=0.8, max_thresholds=1),
    Member(learning_rate=0.15, max_leaf_nodes=6, max_features=0.5, max_thresholds=2),
)


@dataclass(frozen=True)
class Stopping:
    """Stop after `patience` rounds without progress, plus `patience_share` of the rounds before those.

    Progress is a fall of the loss by the share `tolerance` and the amount `least_fall`.
    With a scorer, whose value may rest for long, a fall of the loss by `loss_tolerance` is progress too.
    """

    patience: float
    patience_share: float = 0.0
    tolerance: float = 0.0
    least_fall: float = 0.0
    loss_tolerance: float | None = None


@dataclass(frozen=True)
class Plan:
    members: tuple[Member, ...]
    n_rounds: int
    stops_early: bool
    validation_fraction: float
    patience: int | None
    tol: float
    is_scored: bool
    has_own_loss: bool

    def stopping(self, member: Member, loss_unit: float) -> Stopping | None:
        if not self.stops_early:
            return None
        least_fall = self.tol and self.tol / loss_unit
        if self.patience is not None:
            return Stopping(self.patience, least_fall=least_fall)
        tolerance = 0.0 if self.has_own_loss else 0.002  # a share means nothing where 0 is not known
        return Stopping(
            max(2.5 / member.learning_rate, 10),
            patience_share=0.25,
            tolerance=0.0 if self.is_scored else tolerance,
            least_fall=least_fall,
            loss_tolerance=tolerance if self.is_scored and not least_fall else None,
        )


def plan_for(
    estimator: Any, n_rows: int, n_columns: int, loss: Loss, has_validation_set: bool, order: str = ""
) -> Plan:
    """`order` names those of `groups` and `times` that `fit` got."""
    is_scored = estimator.scoring != "loss"
    is_plain = estimator.n_estimators != "auto" or estimator.warm_start
    stops_early = estimator.early_stopping
    if stops_early == "auto":
        can_validate = has_validation_set or n_rows >= FEWEST_ROWS_TO_STOP_EARLY
        needs_held_out_rows = bool(order) or (is_scored and not has_validation_set)
        is_asked_for = estimator.n_iter_no_change is not None or needs_held_out_rows
        stops_early = is_asked_for or (not is_plain and can_validate)
    _refuse_what_has_no_effect(estimator, loss, stops_early, has_validation_set, order)

    members = [_plain_member(n_rows)] if is_plain else _automatic_members(n_rows, n_columns, loss)
    given: dict[str, Any] = {} if estimator.max_depth is None else {"max_leaf_nodes": None}
    for field in fields(Member):
        if (value := getattr(estimator, field.name)) != "auto":
            given[field.name] = value
    n_rounds = estimator.n_estimators
    return Plan(
        members=tuple(replace(member, **given) for member in members),
        n_rounds=(MOST_ROUNDS if stops_early else PLAIN_ROUNDS) if n_rounds == "auto" else int(n_rounds),
        stops_early=bool(stops_early),
        validation_fraction=estimator.validation_fraction,
        patience=estimator.n_iter_no_change,
        tol=float(estimator.tol),
        is_scored=is_scored,
        has_own_loss=callable(estimator.loss),
    )


def _refuse_what_has_no_effect(
    estimator: Any, loss: Loss, stops_early: bool, has_validation_set: bool, order: str
) -> None:
    if order and (has_validation_set or not stops_early):
        reason = "X_val is given" if has_validation_set else "early_stopping=False"
        raise ValueError(
            f"{order} would choose the held-out rows, but there are none, as {reason}. Leave {order} out."
        )
    if not stops_early:
        needless = ["n_iter_no_change", "validation_fraction", "tol"]
        for name in needless if has_validation_set else [*needless, "scoring"]:
            refuse_unused(estimator, name, "early stopping is off (early_stopping=True turns it on)")
    elif has_validation_set:
        refuse_unused(estimator, "validation_fraction", "X_val is given")
    if loss.searches_leaves and estimator.path_smoothing != 0:
        refuse_unused(estimator, "path_smoothing", f"loss={estimator.loss!r} sets leaves by a line search")


def _usual_leaf_rows(n_rows: int) -> int:
    return min(max(n_rows // 50, 1), 20)


def _plain_member(n_rows: int) -> Member:
    return Member(0.1, 31, None, None, min_samples_leaf=_usual_leaf_rows(n_rows), path_smoothing=0.0)


def _automatic_members(n_rows: int, n_columns: int, loss: Loss) -> list[Member]:
    # A tree with vector leaves costs little more than a plain one, but more of them are needed.
    cost = min(loss.n_outputs, 3 + loss.n_outputs // 4) if loss.has_vector_leaves else loss.n_trees
    size = (n_rows + COLUMN_COST * n_columns) * cost
    n_members = min(max(SIZE_OF_ALL_MEMBERS // size, 1), len(SHAPES))
    growth = max(n_rows / ROWS_FOR_BASE_TREES, 1) ** (1 / 3)
    # The more rows or columns, the more chances for a tiny leaf to fit noise.
    leaf_rows = min(3 + n_rows // 50_000 + n_columns // 250, _usual_leaf_rows(n_rows))
    changes: dict[str, Any] = {"min_samples_leaf": leaf_rows}
    changes["path_smoothing"] = min(Member.path_smoothing, n_rows / 20)
    if loss.searches_leaves:  # a quantile of a few rows is noise, and nothing smooths it
        changes = {"min_samples_leaf": _usual_leaf_rows(n_rows), "path_smoothing": 0.0}
    if n_rows < FEWEST_ROWS_TO_STOP_EARLY:  # nothing else keeps the members from growing too sure
        changes["l2_regularization"] = 5.0
    members = []
    for shape in SHAPES[:n_members]:
        n_leaves = min(round((shape.max_leaf_nodes or 0) * growth), MOST_LEAVES)
        members.append(replace(shape, max_leaf_nodes=n_leaves, **changes))
    return members
