"""One fit of a boosting estimator: bin the table, boost each member, and put the model together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends import backend_for
from fastensemble.backends.boosting_task import Booster, BoostingTask
from fastensemble.base import Fitted
from fastensemble.boosting.assembly import after_earlier_rounds, assemble, mean_curves, stage_sizes
from fastensemble.boosting.curves import curve_starts, measure_names, score_attributes
from fastensemble.boosting.evaluation import Evaluation, KernelLoss, OwnLoss
from fastensemble.boosting.holdout import Order, hold_out, unseen_rows
from fastensemble.boosting.judging import Judging
from fastensemble.boosting.level_targets import net_of_offset
from fastensemble.boosting.plan import Plan
from fastensemble.boosting.resuming import resumed_scores
from fastensemble.boosting.rounds import History, Run
from fastensemble.boosting.split_limits import SplitLimits
from fastensemble.boosting.supervision import INTERRUPTIONS, Supervisor
from fastensemble.boosting.task import BoostingRows
from fastensemble.data.training import TrainingSet
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.randomness import key_for
from fastensemble.threads import map_interruptibly, thread_count
from fastensemble_kernels.cpu.links import SORTED
from fastensemble_kernels.pool import thread_pool

SIDE_BY_SIDE_CELLS = 8_000_000  # rows times features, up to which members get threads of their own


class Running(NamedTuple):
    """A member at work."""

    run: Run
    booster: Booster
    evaluate: Evaluation

    def advance(self, is_watched: bool = True) -> None:
        may_run_ahead = not (is_watched or self.evaluate.reads_scores)
        self.run.advance(self.booster, self.evaluate, may_run_ahead)


class Fitting:
    """`rows.parts` are the training rows, and then the user's validation sets.

    `lengths` gives each member its own number of rounds.
    """

    def __init__(
        self,
        estimator: Any,
        data: TrainingSet,
        rows: BoostingRows,
        plan: Plan,
        order: Order,
        supervisor: Supervisor,
        lengths: Sequence[int] = (),
    ) -> None:
        self.estimator, self.data, self.given_rows, self.rows = estimator, data, rows, rows
        self.plan, self.order, self.supervisor = plan, order, supervisor
        self.backend = backend_for(estimator.device, data.examples.table)
        self.n_threads = thread_count(estimator.n_jobs)
        self.earlier: TreeEnsemble | None = estimator._earlier_model()
        rounds = range(0 if self.earlier is None else estimator.n_estimators_, plan.n_rounds)
        self.rounds = [rounds[:length] for length in lengths] or [rounds] * len(plan.members)
        self.sets, self.stopped_by = rows.parts[1:], "n_estimators"
        self.split_limits = SplitLimits.of(estimator, data.schema)
        self.judging = Judging(estimator, data, rows)
        if plan.stops_early and not self.sets:
            self.held_out = hold_out(data, plan.validation_fraction, len(plan.members), order)
        else:
            self.held_out = [np.zeros(len(data.examples), bool)] * len(plan.members)
        self.features, self.view = net_of_offset(data, rows).learn_features(
            estimator.max_bins, self.n_threads, unseen_rows(self.held_out, order)
        )
        if self.earlier is not None:
            scores = resumed_scores(self.earlier, self.features, self.view, rows, self.n_threads)
            self.rows = replace(rows, scores=scores)
            starts = curve_starts(estimator, rows.loss, len(self.sets) or int(plan.stops_early))
            self.supervisor = replace(supervisor, starts=starts)

    def run(self) -> Fitted | None:
        """The fitted attributes, or None if a warm start found no round worth keeping."""
        runs = self._boost_members()
        if self.stopped_by == "n_estimators" and all(run.has_stopped_early for run in runs):
            self.stopped_by = "early_stopping"
        histories = [run.kept() for run in runs]
        if not histories[0].trees:
            return None
        if self.order.times is not None and self.stopped_by not in INTERRUPTIONS:
            histories = self._regrown_on_all_rows(histories)
        if self.earlier is not None:
            return after_earlier_rounds(self.estimator, self._fitted(histories))
        if len(histories) == 1 or not self.sets:
            return self._fitted(histories)
        # The members were judged one by one, but the user's validation sets can judge their mean.
        stage_ends = np.cumsum(stage_sizes(histories)) * self.rows.loss.n_trees
        model = self._fitted(histories)["model_"]
        deciding, reported = self.judging.of_model(model, stage_ends.tolist(), self._task(0))
        n_stages = int(deciding[-1].argmin()) + 1 if self.plan.stops_early else deciding.shape[1]
        return self._fitted([history.first(n_stages) for history in histories], reported[:, :n_stages])

    def _regrown_on_all_rows(self, judged: list[History]) -> list[History]:
        """As many rounds again, because the latest rows are those most like the rows to come.

        The verdicts stay those of the first trees, which are kept if time runs out.
        """
        plan, lengths = replace(self.plan, stops_early=False), [len(history.trees) for history in judged]
        supervisor = self.supervisor.for_regrowing()
        again = Fitting(self.estimator, self.data, self.given_rows, plan, Order(), supervisor, lengths)
        runs = again._boost_members()
        if again.stopped_by in INTERRUPTIONS:
            self.stopped_by = again.stopped_by
            return judged
        self.features = again.features
        return [run.history.judged_as(history) for run, history in zip(runs, judged, strict=True)]

    def _boost_members(self) -> list[Run]:
        tables = [self.view.table, *(each.examples.table for each in self.sets)]
        bins = self.backend.bin_tables(self.view.features, tables, self.n_threads)
        with self.estimator._progress(sum(map(len, self.rounds)), "round") as bar:
            boost = self._boost_in_step if self.supervisor.is_needed else self._boost_apart
            return boost(bins, bar.update)

    def _boost_apart(self, bins: Any, on_round: Callable[[], Any]) -> list[Run]:
        is_small = len(self.rows.target) * len(self.features) <= SIDE_BY_SIDE_CELLS
        at_once = self._members_at_once() if is_small else 1

        def boost_member(index: int, yield_to_interrupts: Callable[[], None]) -> Run:
            with self._member(index, bins, self.n_threads // at_once) as member:
                while not member.run.is_done:
                    member.advance(is_watched=False)
                    on_round()
                    yield_to_interrupts()
                return member.run

        return map_interruptibly(boost_member, range(len(self.plan.members)), at_once)

    def _boost_in_step(self, bins: Any, on_round: Callable[[], Any]) -> list[Run]:
        """Stage by stage, so that wherever the fit is stopped, no member lags behind."""
        at_once, units = self._members_at_once(), (self.rows.scaled.loss_unit, self.judging.unit)
        with ExitStack() as stack:
            members = [
                stack.enter_context(self._member(index, bins, self.n_threads // at_once))
                for index in range(len(self.plan.members))
            ]
            runs, boosters = [each.run for each in members], [each.booster for each in members]
            for _ in range(sum(len(run.history.trees) for run in runs)):  # those from a checkpoint
                on_round()
            pool = stack.enter_context(thread_pool(at_once))
            map_members: Any = pool.map if at_once > 1 else map
            while unfinished := [each for each in members if not each.run.is_done]:
                for _ in map_members(Running.advance, unfinished):
                    on_round()
                if reason := self.supervisor.review(runs, boosters, units):
                    self.stopped_by = reason
                    break
            if self.order.times is not None:
                self.supervisor = self.supervisor.remembering(runs, boosters)
        return runs

    def _members_at_once(self) -> int:
        """The user's functions are called from one thread only: they need not be safe for several."""
        is_alone = self.estimator.device != "cpu" or callable(self.estimator.loss) or self.judging.has_scorer
        return 1 if is_alone else min(len(self.plan.members), self.n_threads)

    @contextmanager
    def _member(self, index: int, bins: Any, n_threads: int) -> Iterator[Running]:
        """Ready for its first round, or for the one after those in a checkpoint."""
        task, seed = self._task(index), self._seed(index)
        history = last = None
        counts = len(self.features), len(self.rounds[index]), len(self.sets)
        if saved := self.supervisor.saved_member(index, task, *counts):
            history, scores = saved
            task, last = replace(task, scores=scores), history.losses[-1]
        with self.backend.booster(bins, task, n_threads) as booster:
            is_built_in, has_scorer = self.rows.function is None, self.judging.has_scorer
            loss = KernelLoss(booster, task, seed) if is_built_in else OwnLoss(booster, task, self.rows, last)
            judges = self.judging.of_member(task, last)
            evaluate = Evaluation(booster, task, loss, judges, self.judging.of_last_loss(task))
            # Many scorers have no value for the constant that a fit starts from.
            now = evaluate(is_judged=not has_scorer or last is not None or self.earlier is not None)
            if last is not None and has_scorer:
                self.supervisor.require_same("scoring", now.verdicts, last.verdicts)
            stopping = self.plan.stopping(self.plan.members[index], abs(self.judging.unit))
            run = Run(history or History(now), self.rounds[index], stopping, seed)
            yield Running(run, booster, evaluate)

    def _seed(self, index: int) -> int:
        return key_for(self.data.seed, "member", index) if index else self.data.seed

    def _task(self, index: int) -> BoostingTask:
        member = self.plan.members[index]
        limits = self.estimator._tree_limits(
            self.data, member.max_leaf_nodes, member.min_samples_leaf, member.max_features
        )
        task = self.rows.task_for(member, limits, self.held_out[index], self._seed(index))
        return self.split_limits.applied_to(task, member.max_features, self.rows.scaled)

    def _fitted(self, histories: list[History], verdicts: NDArray[np.float64] | None = None) -> Fitted:
        members, rows, sizes = self.plan.members, self.rows, stage_sizes(histories)
        reach = float(np.ptp(rows.target)) if rows.loss.searches_leaves else 1.0
        trees = assemble(histories, rows.scaled, members[0].learning_rate, reach)
        training, of_members = mean_curves(histories)
        validation = of_members if verdicts is None else verdicts
        curves = np.vstack([training * rows.scaled.loss_unit, validation * self.judging.unit])
        curves += np.reshape(self.supervisor.starts, (-1, 1))
        return score_attributes(curves[0], curves[1:]) | {
            "model_": TreeEnsemble(self.data.schema, self.features, trees, rows.baseline),
            "members_": [
                asdict(member) | {"n_estimators": len(history.trees)}
                for member, history in zip(members, histories, strict=True)
            ],
            "n_estimators_": len(sizes),
            "n_iter_": len(sizes),
            "n_trees_per_iteration_": rows.loss.n_trees,
            "do_early_stopping_": self.plan.stops_early,
            "_stage_sizes": sizes,
            **measure_names(self.estimator, rows.loss),
            "_link": rows.loss.link,
            "_levels": rows.loss.parameter if rows.loss.link == SORTED else (),
            "_interactions": self.split_limits.interactions,
            "_has_offset": rows.parts[0].offset is not None,
        }
