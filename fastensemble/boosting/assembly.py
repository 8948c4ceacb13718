"""From the members' histories to one model, with its curves of losses."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.base import Fitted
from fastensemble.boosting.curves import joined_curves
from fastensemble.boosting.rounds import History, joined_nodes
from fastensemble.data.features import starts_of
from fastensemble.losses import ScaledTarget
from fastensemble.model.trees import Trees
from fastensemble_kernels.layout import LEAF, NODE_FIELDS

DIVERGED = 1e12  # a leaf value, for a target that was scaled to about 1
Floats = NDArray[np.float64]


def stage_sizes(members: Sequence[History]) -> NDArray[np.int64]:
    """How many members have each round."""
    lengths = np.array([len(member.trees) for member in members])
    return (np.arange(lengths.max())[:, None] < lengths).sum(axis=1)


def mean_curves(members: Sequence[History]) -> tuple[Floats, Floats]:
    """The training loss by stage, and the verdicts as (sets, stages). A stopped member keeps its last."""
    curves = [[each.reported for each in member.losses] for member in members]
    n_stages = max(map(len, curves))
    means = np.mean([curve + curve[-1:] * (n_stages - len(curve)) for curve in curves], axis=0).T
    return means[0], means[1:]


def assemble(members: Sequence[History], scaled: ScaledTarget, learning_rate: float, reach: float) -> Trees:
    """The mean of the members as the model stores it: round by round, and in the target's own units.

    `reach` is how far a sound leaf may have to go, as a line search may to a wild target.
    """
    stages = zip_longest(*(member.trees for member in members), fillvalue=[])
    grown = [tree for stage in stages for trees in stage for tree in trees]
    records = joined_nodes(grown)
    nodes: dict[str, Any] = {name: records[name].astype(dtype) for name, dtype in NODE_FIELDS.items()}
    is_leaf = nodes["feature"] == LEAF
    values = records["value"].reshape(len(records), -1)[is_leaf]
    if not np.abs(values).max() < DIVERGED * max(reach, 1):
        raise ValueError(f"Training diverged with learning_rate={learning_rate!r}. Use a smaller one.")
    nodes["child"][is_leaf] = np.arange(len(values))
    nodes["gain"] *= scaled.gain_unit
    return Trees(
        start=starts_of([len(tree) for tree in grown]),
        output=np.arange(len(grown), dtype=np.int32) % len(members[0].trees[0]),
        values=values.astype(np.float64, copy=False) * (scaled.score_unit / len(members)),
        **nodes,
    )


def after_earlier_rounds(old: Any, new: Fitted) -> Fitted:
    """`new`, which holds only the rounds of a warm start, behind those of the estimator `old`."""
    added, n_stages = new["model_"], old.n_estimators_ + new["n_estimators_"]
    return {
        **new,
        **joined_curves(old, new),
        "model_": old.model_.extended(added.schema, added.features, added.trees),
        "n_estimators_": n_stages,
        "n_iter_": n_stages,
        "_stage_sizes": np.concatenate([old._stage_sizes, new["_stage_sizes"]]),
    }
