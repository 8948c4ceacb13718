"""What intervals, and the kernel for a forest's quantiles, which checks no index, take for granted."""

from typing import Any

import numpy as np

from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.storage.errors import require, require_array
from fastensemble.storage.model_checks import all_below, run_lengths
from fastensemble.uncertainty.conformal import QUANTILE_MODEL, require_quantiles
from fastensemble.uncertainty.leaf_targets import LeafTargets
from fastensemble_kernels.layout import LEAF


def check_leaf_targets(targets: LeafTargets) -> None:
    values, rank, share = targets.values, targets.rank, targets.share
    require_array("leaf_targets.values", values, np.float64, None)
    require_array("leaf_targets.rank", rank, np.int32, None)
    require_array("leaf_targets.share", share, np.float32, len(rank))
    run_lengths("leaf_targets.start", targets.start, max(len(targets.start) - 1, 0), len(rank))
    require(
        np.isfinite(values).all() and (values[:-1] < values[1:]).all(),
        "the stored targets are not ascending numbers",
    )
    require(all_below(rank, len(values)), "a leaf holds a target that the model lacks")
    require(((share >= 0) & (share <= 1)).all(), "a target's share of its leaf is out of range")


def check_stored_targets(outputs: Any, model: TreeEnsemble) -> None:
    require(
        type(outputs) is tuple and list(map(type, outputs)) == [LeafTargets] * len(model.baseline),
        "leaf_targets_ does not cover the outputs",
    )
    for targets in outputs:
        require(
            np.array_equal(np.diff(targets.start) > 0, model.trees.feature == LEAF),
            "the nodes that hold targets are not the model's leaves",
        )


def check_conformal(estimator: Any) -> None:
    (model,), (low, high) = estimator._members, estimator.levels_
    require(QUANTILE_MODEL.test(model), "the calibrated model is neither a booster nor a forest")
    require_quantiles(model)
    require(0 <= low <= high <= 1, "the levels of the intervals are out of range")
    require(type(estimator.margin_) is float and np.isfinite(estimator.margin_), "the margin is not a number")
