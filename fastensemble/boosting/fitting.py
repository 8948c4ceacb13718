"""One fit of a boosting estimator: bin the table, boost each member, and put the model together."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends import backend_for
from fastensemble.backends.boosting_task import Booster, BoostingTask
from fastensemble.base import Fitted
from fastensemble.boosting.arguments import Part
from fastensemble.boosting.assembly import (
    after_earlier_rounds,
    assemble,
    mean_curves,
    score_attributes,
    stage_sizes,
)
from fastensemble.boosting.evaluation import (
    Evaluation,
    Judge,
    KernelLoss,
    OwnLoss,
    loss_judge,
    own_loss_judge,
)
from fastensemble.boosting.holdout import Order, hold_out, unseen_rows
from fastensemble.boosting.knobs import Knobs
from fastensemble.boosting.offsets import net_of_offset
from fastensemble.boosting.plan import Plan
from fastensemble.boosting.resuming import resumed_scores
from fastensemble.boosting.rounds import History, Losses, Run
from fastensemble.boosting.scoring import RowScorer
from fastensemble.boosting.supervision import Supervisor
from fastensemble.boosting.task import BoostingRows, Rows
from fastensemble.data.training import TrainingSet
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.randomness import key_for
from fastensemble.threads import map_interruptibly, thread_count
from fastensemble_kernels.cpu.links import IDENTITY, SORTED

SIDE_BY_SIDE_CELLS = 8_000_000  # rows times features, up to which members get threads of their own


class Fitting:
    """`rows.parts` are the training rows, and then the user's validation sets."""

    def __init__(
        self,
        estimator: Any,
        data: TrainingSet,
        rows: BoostingRows,
        plan: Plan,
        order: Order,
        supervisor: Supervisor,
    ) -> None:
        self.estimator, self.data, self.rows, self.plan, self.supervisor = (
            estimator,
            data,
            rows,
            plan,
            supervisor,
        )
        self.backend, self.n_threads = (
            backend_for(estimator.device, data.examples.table),
            thread_count(estimator.n_jobs),
        )
        self.earlier: TreeEnsemble | None = estimator._earlier_model()
        self.rounds = range(0 if self.earlier is None else estimator.n_estimators_, plan.n_rounds)
        self.sets, self.stopped_by = rows.parts[1:], "n_estimators"
        self.knobs, self.is_scored = Knobs.of(estimator, data.schema), estimator.scoring != "loss"
        self.verdict_unit = -1.0 if self.is_scored else rows.scaled.loss_unit
        if plan.stops_early and not self.sets:
            self.held_out = hold_out(data, plan.validation_fraction, len(plan.members), order)
        else:
            self.held_out = [np.zeros(len(data.examples), bool)] * len(plan.members)
        self.features, self.view = net_of_offset(data, rows.loss, rows.parts[0].offset).learn_features(
            estimator.max_bins, self.n_threads, unseen_rows(self.held_out, order)
        )
        if self.earlier is not None:
            scores = resumed_scores(self.earlier, self.features, self.view, rows, self.n_threads)
            self.rows = replace(rows, scores=scores)

    def run(self) -> Fitted | None:
        """The fitted attributes, or None if a warm start found no round worth keeping."""
        runs = self._boost_members()
        if self.stopped_by == "n_estimators" and all(run.has_stopped_early for run in runs):
            self.stopped_by = "early_stopping"
        histories = [run.kept() for run in runs]
        if not histories[0].trees:
            return None
        if self.earlier is not None:
            return after_earlier_rounds(self.estimator, self._fitted(histories))
        if len(histories) == 1 or not self.sets:
            return self._fitted(histories)
        # The members were judged one by one, but the user's validation sets can judge their mean.
        verdicts = self._verdicts_on_whole(self._fitted(histories))
        n_stages = int(verdicts[-1].argmin()) + 1 if self.plan.stops_early else verdicts.shape[1]
        return self._fitted([history.first(n_stages) for history in histories], verdicts[:, :n_stages])

    def _boost_members(self) -> list[Run]:
        n_members, tables = (
            len(self.plan.members),
            [self.view.table, *(each.examples.table for each in self.sets)],
        )
        bins = self.backend.bin_tables(self.view.features, tables, self.n_threads)
        with self.estimator._progress(len(self.rounds) * n_members, "round") as bar:
            boost = self._boost_in_step if self.supervisor.is_needed else self._boost_apart
            return boost(bins, bar.update)

    def _boost_apart(self, bins: Any, on_round: Callable[[], Any]) -> list[Run]:
        is_small = (
            self.estimator.device == "cpu"
            and len(self.rows.target) * len(self.features) <= SIDE_BY_SIDE_CELLS
        )
        at_once = self._members_at_once() if is_small else 1

        def boost_member(index: int, yield_to_interrupts: Callable[[], None]) -> Run:
            with self._member(index, bins, self.n_threads // at_once) as (run, booster, evaluate):
                while not run.is_done:
                    run.advance(booster, evaluate, may_run_ahead=not evaluate.reads_scores)
                    on_round()
                    yield_to_interrupts()
                return run

        return map_interruptibly(boost_member, range(len(self.plan.members)), at_once)

    def _boost_in_step(self, bins: Any, on_round: Callable[[], Any]) -> list[Run]:
        """Stage by stage, so that wherever the fit is stopped, no member lags behind."""
        n_members, at_once = len(self.plan.members), self._members_at_once()

        def advance(member: tuple[Run, Booster, Evaluation]) -> None:
            member[0].advance(*member[1:], may_run_ahead=False)
            on_round()

        with ExitStack() as stack:
            members = [
                stack.enter_context(self._member(index, bins, self.n_threads // at_once))
                for index in range(n_members)
            ]
            runs, boosters = [member[0] for member in members], [member[1] for member in members]
            for _ in range(sum(len(run.history.trees) for run in runs)):  # those from a checkpoint
                on_round()
            each: Any = (
                map if at_once == 1 else stack.enter_context(ThreadPoolExecutor(at_once, "fastensemble")).map
            )
            while unfinished := [member for member in members if not member[0].is_done]:
                list(each(advance, unfinished))
                if reason := self.supervisor.review(
                    runs, boosters, (self.rows.scaled.loss_unit, self.verdict_unit)
                ):
                    self.stopped_by = reason
                    break
        return runs

    def _members_at_once(self) -> int:
        """The user's functions are called from one thread only: they need not be safe for several."""
        is_alone = self.estimator.device != "cpu" or callable(self.estimator.loss) or self.is_scored
        return 1 if is_alone else min(len(self.plan.members), self.n_threads)

    @contextmanager
    def _member(self, index: int, bins: Any, n_threads: int) -> Iterator[tuple[Run, Booster, Evaluation]]:
        """Ready for its next round."""
        task, seed, history, last = self._task(index), self._seed(index), None, None
        if saved := self.supervisor.saved_member(index):
            history, task, last = saved[0], replace(task, scores=saved[1]), saved[0].losses[-1]
        with self.backend.booster(bins, task, n_threads) as booster:
            is_own = callable(self.estimator.loss)
            loss = OwnLoss(booster, task, self.rows, last) if is_own else KernelLoss(booster, task, seed)
            needs_judges = self.is_scored or len(self.sets) > (0 if is_own else 1)
            evaluate = Evaluation(booster, task, loss, self._judges(task, last) if needs_judges else [])
            # Many scorers have no value for the constant that a fit starts from.
            now = evaluate(is_judged=not self.is_scored or last is not None or self.earlier is not None)
            if last is not None and self.is_scored:
                self.supervisor.require_same("scoring", now.verdicts, last.verdicts)
            stopping = self.plan.stopping(self.plan.members[index], abs(self.verdict_unit))
            yield Run(history or History(now), self.rounds, stopping, seed), booster, evaluate

    def _seed(self, index: int) -> int:
        return key_for(self.data.seed, "member", index) if index else self.data.seed

    def _task(self, index: int) -> BoostingTask:
        member = self.plan.members[index]
        limits = self.estimator._tree_limits(
            self.data, member.max_leaf_nodes, member.min_samples_leaf, member.max_features
        )
        task = self.rows.task_for(member, limits, self.held_out[index], self._seed(index))
        return self.knobs.applied_to(task, member.max_features, self.rows.scaled)

    def _judges(self, task: BoostingTask, last: Losses | None = None) -> list[tuple[Rows, Judge]]:
        """One for each validation set, or for the held-out rows."""
        rows = self.rows
        if not self.sets:
            held_out = np.flatnonzero(task.is_validation)
            return [(held_out, self._scorer_judge(rows.parts[0], held_out, held_out))]
        judges: list[tuple[Rows, Judge]] = []
        for index, part in enumerate(self.sets):
            span = rows.span(index + 1)
            if self.is_scored:
                judge = self._scorer_judge(part, np.arange(len(part.examples)), span)
            elif callable(self.estimator.loss):
                loss, raw_of = 0.0 if last is None else last.verdicts[index], partial(rows.raw_of, rows=span)
                judge = own_loss_judge(rows.derivatives(index + 1), raw_of, part.examples.weights, loss)
            else:
                judge = loss_judge(task, span)
            judges.append((span, judge))
        return judges

    def _scorer_judge(self, part: Part, in_part: NDArray[np.intp], among_all: Rows) -> Judge:
        scorer = RowScorer(self.estimator, self.data, self.rows.loss, part, in_part)
        return lambda scores: -scorer(self.rows.raw_of(scores, among_all))

    def _verdicts_on_whole(self, whole: Fitted) -> NDArray[np.float64]:
        """(sets, stages). Each tree is run once."""
        ends, verdicts = (np.cumsum(whole["_stage_sizes"]) * self.rows.loss.n_trees).tolist(), []
        # The user's own loss is followed from its start, before the first tree.
        start = [0] if callable(self.estimator.loss) and not self.is_scored else []
        for part, (span, judge) in zip(self.sets, self._judges(self._task(0)), strict=True):
            stages = whole["model_"].predictor.staged(part.examples.table, IDENTITY, start + ends, 1)
            verdicts.append([judge(self.rows.scores_for(raw, span)) for raw in stages][len(start) :])
        return np.array(verdicts)

    def _fitted(self, histories: list[History], verdicts: NDArray[np.float64] | None = None) -> Fitted:
        members, rows, sizes = self.plan.members, self.rows, stage_sizes(histories)
        reach = float(np.ptp(rows.target)) if rows.loss.searches_leaves else 1.0
        trees = assemble(histories, rows.scaled, members[0].learning_rate, reach)
        training, of_members = mean_curves(histories)
        return score_attributes(
            training * rows.scaled.loss_unit,
            (of_members if verdicts is None else verdicts) * self.verdict_unit,
        ) | {
            "model_": TreeEnsemble(self.data.schema, self.features, trees, rows.baseline),
            "members_": [
                asdict(member) | {"n_estimators": len(history.trees)}
                for member, history in zip(members, histories, strict=True)
            ],
            "n_estimators_": len(sizes),
            "n_iter_": len(sizes),
            "n_trees_per_iteration_": rows.loss.n_trees,
            "do_early_stopping_": self.plan.stops_early,
            "stopped_by_": self.stopped_by,
            "_stage_sizes": sizes,
            "_link": rows.loss.link,
            "_levels": rows.loss.parameter if rows.loss.link == SORTED else (),
            "_interactions": self.knobs.interactions,
            "_has_offset": rows.parts[0].offset is not None,
        }
