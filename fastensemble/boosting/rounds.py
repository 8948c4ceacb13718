"""The loop that asks a back end for one round of trees after another."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.interface import Booster, BoostingTask
from fastensemble.data.features import starts_of
from fastensemble.data.weights import weighted_quantile
from fastensemble.model.trees import Trees
from fastensemble.randomness import key_for, sample_rows
from fastensemble_kernels.layout import LEAF, NODE_FIELDS

HUBER_SAMPLE_ROWS = 8192
DIVERGED = 1e12  # a leaf value, for a target that was scaled to about 1


@dataclass
class History:
    """By round: its trees, and the mean losses after it, in the kernels' units."""

    trees: list[list[NDArray[Any]]] = field(default_factory=list)
    training_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)

    def keep_first(self, n_rounds: int) -> None:
        del self.trees[n_rounds:], self.training_loss[n_rounds:], self.validation_loss[n_rounds:]


def huber_rows(is_validation: NDArray[np.bool_], seed: int) -> NDArray[np.intp]:
    """The sample of training rows whose residuals set Huber's delta."""
    training = np.flatnonzero(~is_validation)
    return training[sample_rows(key_for(seed, "huber"), len(training), HUBER_SAMPLE_ROWS)]


def huber_delta(residuals: NDArray[Any], alpha: float, weights: NDArray[Any] | None) -> float:
    """The `alpha` quantile of the absolute residuals; their mean if that is 0, so that learning goes on."""
    sizes = np.abs(residuals)
    return weighted_quantile(sizes, alpha, weights) or float(sizes.mean()) or 1.0


def boost(
    booster: Booster,
    task: BoostingTask,
    rounds: range,
    patience: int | None,
    seed: int,
    on_round: Callable[[], Any],
) -> History:
    """With `patience`, stops after that many rounds without a better validation loss, and keeps the best."""
    weights: Any = np.ones(1) if task.weights is None else task.weights
    training_weight, validation_weight = (
        float(np.broadcast_to(weights, rows.shape).sum(dtype=np.float64, where=rows))
        for rows in (~task.is_validation, task.is_validation)
    )
    sampled = huber_rows(task.is_validation, seed) if task.loss.kernel == "huber" else None

    def evaluate() -> tuple[float, float]:
        if sampled is None:
            return booster.evaluate(task.loss.parameter)
        sampled_weights = None if task.weights is None else task.weights[sampled]
        return booster.evaluate(huber_delta(booster.residuals(sampled), task.loss.parameter, sampled_weights))

    history, best = History(), 0
    evaluate()
    for done, number in enumerate(rounds):
        history.trees.append(booster.grow_round(key_for(seed, "round", number)))
        training_loss, validation_loss = evaluate()
        history.training_loss.append(training_loss / training_weight)
        if validation_weight:
            history.validation_loss.append(validation_loss / validation_weight)
        on_round()
        if patience is not None:
            best = done if history.validation_loss[done] < history.validation_loss[best] else best
            if done - best >= patience:
                break
    if patience is not None:
        history.keep_first(best + 1)
    return history


def assemble(rounds: list[list[NDArray[Any]]], score_unit: float, learning_rate: float) -> Trees:
    """Grown trees as the model stores them, in the target's own units."""
    grown = [tree for trees in rounds for tree in trees]
    records = np.frombuffer(b"".join(tree.data for tree in grown), grown[0].dtype)
    nodes: dict[str, Any] = {name: records[name].astype(dtype) for name, dtype in NODE_FIELDS.items()}
    is_leaf = nodes["feature"] == LEAF
    values = records["value"][is_leaf]
    if not np.abs(values).max() < DIVERGED:
        raise ValueError(f"Training diverged with learning_rate={learning_rate!r}. Use a smaller one.")
    nodes["child"][is_leaf] = np.arange(len(values))
    nodes["gain"] *= score_unit**2
    return Trees(
        start=starts_of([len(tree) for tree in grown]),
        output=np.tile(np.arange(len(rounds[0]), dtype=np.int32), len(rounds)),
        values=(values * score_unit)[:, None],
        **nodes,
    )
