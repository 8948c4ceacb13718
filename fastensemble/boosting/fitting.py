"""One fit of a boosting estimator: bin the table, boost each member, and put the model together."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends import backend_for
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.base import Fitted
from fastensemble.boosting.plan import Plan
from fastensemble.boosting.rounds import History, assemble, boost, mean_by_stage, stage_sizes
from fastensemble.boosting.task import BoostingRows, resumed_scores
from fastensemble.boosting.validation import hold_out, losses_by_stage
from fastensemble.data.training import Examples, TrainingSet
from fastensemble.losses import Loss
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.randomness import key_for
from fastensemble.threads import map_interruptibly, thread_count

SIDE_BY_SIDE_CELLS = 8_000_000  # rows times features, up to which members get threads of their own


class Fitting:
    """`validation` holds the user's validation set, if there is one."""

    def __init__(
        self, estimator: Any, data: TrainingSet, validation: list[Examples], loss: Loss, plan: Plan
    ) -> None:
        self.estimator, self.data, self.validation, self.plan = estimator, data, validation, plan
        self.backend, self.n_threads = backend_for(estimator.device), thread_count(estimator.n_jobs)
        self.earlier: TreeEnsemble | None = estimator._earlier_model()
        self.rounds = range(0 if self.earlier is None else estimator.n_estimators_, plan.n_rounds)
        if plan.stops_early and not validation:
            self.held_out = hold_out(data, plan.validation_fraction, len(plan.members))
        else:
            self.held_out = [np.zeros(len(data.examples), bool)] * len(plan.members)
        # Members share one binned table, so its categories can avoid the held-out targets only of a lone one.
        unseen = self.held_out[0] if len(plan.members) == 1 else None
        self.features, self.view = data.learn_features(estimator.max_bins, self.n_threads, unseen)
        self.rows = BoostingRows.of([data.examples, *validation], loss, self.n_threads)
        if self.earlier is not None:
            tables = [part.table for part in (data.examples, *validation)]
            scores = resumed_scores(
                self.earlier, self.features, self.view, tables, self.rows.scaled, self.n_threads
            )
            self.rows = replace(self.rows, scores=scores)

    def run(self) -> Fitted | None:
        """The fitted attributes, or None if a warm start found no round worth keeping."""
        histories = self._boost_members()
        if not histories[0].trees:
            return None
        if self.earlier is not None:
            return self._after_earlier_rounds(self.earlier, self._fitted(histories))
        if len(histories) == 1 or not self.validation:
            return self._fitted(histories)
        # The members were judged one by one, but the user's validation set can judge their mean.
        whole = self._fitted(histories)
        stage_ends = np.cumsum(whole["_stage_sizes"]) * self.rows.loss.n_outputs
        losses = losses_by_stage(
            whole["model_"], stage_ends, self.validation[0].table, self._task(0), self.rows.scaled
        )
        n_stages = int(losses.argmin()) + 1 if self.plan.stops_early else len(losses)
        for history in histories:
            history.keep_first(n_stages)
        return self._fitted(histories) | {"validation_score_": losses[:n_stages] * self.rows.scaled.loss_unit}

    def _seed(self, index: int) -> int:
        return key_for(self.data.seed, "member", index) if index else self.data.seed

    def _task(self, index: int) -> BoostingTask:
        member = self.plan.members[index]
        limits = self.estimator._tree_limits(
            self.data, member.max_leaf_nodes, member.min_samples_leaf, member.max_features
        )
        return self.rows.task_for(member, limits, self.held_out[index], self._seed(index))

    def _boost_members(self) -> list[History]:
        members, tables = self.plan.members, [self.view.table, *(part.table for part in self.validation)]
        bins = self.backend.bin_tables(self.view.features, tables, self.n_threads)
        is_small = (
            self.estimator.device == "cpu"
            and len(self.rows.target) * len(self.features) <= SIDE_BY_SIDE_CELLS
        )
        at_once = min(len(members), self.n_threads) if is_small else 1

        def boost_member(index: int, checkpoint: Callable[[], None]) -> History:
            def on_round() -> None:
                bar.update()
                checkpoint()

            task, stopping = self._task(index), self.plan.stopping(members[index], self.rows.scaled.loss_unit)
            with self.backend.booster(bins, task, self.n_threads // at_once) as booster:
                return boost(booster, task, self.rounds, stopping, self._seed(index), on_round)

        with self.estimator._progress(len(self.rounds) * len(members), "round") as bar:
            return map_interruptibly(boost_member, range(len(members)), at_once)

    def _fitted(self, histories: list[History]) -> Fitted:
        members, loss, scaled, sizes = (
            self.plan.members,
            self.rows.loss,
            self.rows.scaled,
            stage_sizes(histories),
        )
        reach = float(np.ptp(self.rows.target)) if loss.searches_leaves else 1.0
        trees = assemble(histories, scaled.score_unit, members[0].learning_rate, reach)
        return {
            "model_": TreeEnsemble(self.data.schema, self.features, trees, scaled.baseline),
            "members_": [
                asdict(member) | {"n_estimators": len(history.trees)}
                for member, history in zip(members, histories, strict=True)
            ],
            "n_estimators_": len(sizes),
            "n_iter_": len(sizes),
            "n_trees_per_iteration_": loss.n_outputs,
            "do_early_stopping_": self.plan.stops_early,
            "train_score_": mean_by_stage([history.training_loss for history in histories])
            * scaled.loss_unit,
            "validation_score_": mean_by_stage([history.validation_loss for history in histories])
            * scaled.loss_unit,
            "_stage_sizes": sizes,
            "_link": loss.link,
        }

    def _after_earlier_rounds(self, earlier: TreeEnsemble, new: Fitted) -> Fitted:
        old, n_old, n_new = self.estimator, self.estimator.n_estimators_, new["n_estimators_"]
        return new | {
            "model_": earlier.extended(self.data.schema, self.features, new["model_"].trees),
            "n_estimators_": n_old + n_new,
            "n_iter_": n_old + n_new,
            "train_score_": np.concatenate([old.train_score_, new["train_score_"]]),
            "validation_score_": _continued(old.validation_score_, n_old, new["validation_score_"], n_new),
            "_stage_sizes": np.concatenate([old._stage_sizes, new["_stage_sizes"]]),
        }


def _continued(
    old: NDArray[np.float64], n_old: int, new: NDArray[np.float64], n_new: int
) -> NDArray[np.float64]:
    """Validation losses across a warm start, with NaN for the rounds that had no validation rows."""
    if len(old) + len(new) == 0:
        return new
    return np.concatenate(
        [losses if len(losses) else np.full(count, np.nan) for losses, count in ((old, n_old), (new, n_new))]
    )
