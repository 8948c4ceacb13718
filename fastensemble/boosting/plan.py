"""What "auto" means: from an estimator's parameters and the table's shape to a plan of training."""

from dataclasses import dataclass
from typing import Any

from fastensemble.parameters import refuse_unused

PLAIN_ROUNDS, MOST_ROUNDS = 100, 2000
FEWEST_ROWS_TO_STOP_EARLY = 200


@dataclass(frozen=True)
class Plan:
    """`patience` is None without early stopping."""

    n_rounds: int
    patience: int | None
    learning_rate: float
    max_leaves: int | None
    min_leaf_rows: float
    l2: float
    subsample: float
    max_features: Any


def plan_for(estimator: Any, n_rows: int, has_validation_set: bool) -> Plan:
    def chosen(name: str, automatic: Any) -> Any:
        value = getattr(estimator, name)
        return automatic if value == "auto" else value

    is_plain = estimator.n_estimators != "auto" or estimator.warm_start
    can_validate = has_validation_set or n_rows >= FEWEST_ROWS_TO_STOP_EARLY
    stops_early = chosen(
        "early_stopping", estimator.n_iter_no_change is not None or (not is_plain and can_validate)
    )
    if not stops_early:
        for name in ("n_iter_no_change", "validation_fraction"):
            refuse_unused(estimator, name, "early stopping is off (early_stopping=True turns it on)")
    elif has_validation_set:
        refuse_unused(estimator, "validation_fraction", "X_val is given")
    return Plan(
        n_rounds=int(chosen("n_estimators", MOST_ROUNDS if stops_early else PLAIN_ROUNDS)),
        patience=(estimator.n_iter_no_change or 20) if stops_early else None,
        learning_rate=float(chosen("learning_rate", 0.1)),
        max_leaves=chosen("max_leaf_nodes", 31 if estimator.max_depth is None else None),
        min_leaf_rows=chosen("min_samples_leaf", min(max(n_rows // 50, 1), 20)),
        l2=float(chosen("l2_regularization", 1.0)),
        subsample=float(chosen("subsample", 1.0)),
        max_features=chosen("max_features", None),
    )
