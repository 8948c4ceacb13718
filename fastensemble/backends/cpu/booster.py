"""Boosting on the CPU: the buffers of the kernels, and the calls that make up a round."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales, most_leaves
from fastensemble.backends.boosting_task import BoostingTask, Reduce
from fastensemble.backends.cpu.panels import plan_panels
from fastensemble.backends.cpu.rows import RowArrays
from fastensemble.backends.cpu.stepwise import StepwiseTrees, VectorTrees, share_losses_and_peaks, share_peaks
from fastensemble.backends.derivatives import require_usable, weigh_derivatives
from fastensemble.losses import ByOutput
from fastensemble_kernels.cpu.boosting import state
from fastensemble_kernels.cpu.boosting.constraints import bound_children, draw_columns
from fastensemble_kernels.cpu.boosting.grow import (
    SHARES_PER_THREAD,
    ClassTrees,
    advance_tree,
    grow_class_tree,
)
from fastensemble_kernels.cpu.boosting.histogram import LOOK_AHEAD, histogram_task
from fastensemble_kernels.cpu.boosting.leaves import DIGITS, leaf_task, update_scores
from fastensemble_kernels.cpu.boosting.partition import partition_batch, shuffle_table
from fastensemble_kernels.cpu.boosting.split import feature_scanner, scan_panel
from fastensemble_kernels.cpu.boosting.words import words_task
from fastensemble_kernels.cpu.heap import Heap
from fastensemble_kernels.cpu.team import Team, lead_job, new_team, staffed
from fastensemble_kernels.layout import MAX_BINS, PANEL_BYTES, PANEL_FEATURES, Bins, GrownNode
from fastensemble_kernels.structs import Records, allocate

POOL_BYTES = 2**29  # of histograms; beyond it, some are built again instead of kept
GUESS_COST, SHARED_GUESS_COST = 3, 1  # between shares of the rows, each batch costs an exchange
SHARED_BATCHES, SHARED_WIDTHS = 8, (8, 32)  # so a tree gets about this many full ones, of so many nodes
PAUSE_AFTER = 10_000_000  # rows of one panel, about a tenth of a second, so that Python can notice Ctrl-C
LISTED_SHARE = 0.75  # of the columns: a tree that draws more tallies them all, which is faster
MIN_BLOCK_ROWS = 2048
SMALL_TREE_CELLS = 8_000_000  # rows times features, up to which the classes of a round grow side by side
CLASS_TREE_WORK = 50_000_000  # cells that one thread handles before Python gets its turn


@contextmanager
def booster(
    bins: Bins, task: BoostingTask, n_threads: int, reduce: Reduce | None = None
) -> Iterator["CpuBooster"]:
    """With `reduce`, the task is a `share`, and the bins hold its rows in the whole table's layout."""
    team = new_team(n_threads)
    instance = CpuBooster(bins, task, team, reduce)
    with staffed(team):
        yield instance


class CpuBooster:
    def __init__(self, bins: Bins, task: BoostingTask, team: Team, reduce: Reduce | None = None) -> None:
        if reduce is not None and task.whole is None:
            raise ValueError("A booster with `reduce` needs a task that `BoostingTask.share` made.")
        self.team, self.task, self.reduce, loss = team, task, reduce, task.loss
        self.rows = RowArrays(task, min(team.size, -(-bins.n_rows // MIN_BLOCK_ROWS)) or 1)
        rules, panels = _rules(task, bins.n_columns), plan_panels(bins, task.limits.min_leaf_rows)
        self.class_trees: ClassTrees | None = None
        self.stepwise: StepwiseTrees | None = None
        if loss.has_vector_leaves:
            self.grower = new_grower(team, bins, panels, self.rows.new_sketch(), rules, task)
            self.stepwise = VectorTrees(self.grower, task, reduce, self.rows)
        elif reduce is not None or task.limits.monotone is not None:
            self.grower = new_grower(team, bins, panels, self.rows.parts[0], rules, task)
            self.stepwise = StepwiseTrees(self.grower, task, reduce)
        elif bins.n_rows * bins.n_features <= SMALL_TREE_CELLS and loss.n_trees > max(team.size, 2):
            self.class_trees = self._new_class_trees(bins, panels, rules)
        else:
            self.grower = new_grower(team, bins, panels, self.rows.parts[0], rules, task)

    def evaluate(self, parameter: ByOutput) -> tuple[float, float]:
        losses = self.rows.evaluate(self.team, parameter)
        if self.reduce is not None:
            losses = share_losses_and_peaks(losses, self.rows.block_peak, self.reduce)
        return losses[0] / self.rows.loss_unit, losses[1] / self.rows.loss_unit

    def set_gradients(self, gradients: NDArray[Any], hessians: NDArray[Any]) -> None:
        rows = self.rows
        out = rows.gradients[:, : rows.n_rows], rows.hessians[:, : rows.n_rows]
        rows.block_peak[:] = weigh_derivatives(self.task, gradients, hessians, out)[:, None]
        require_usable(share_peaks(rows.block_peak, self.reduce))

    def grow_round(self, key: int, next_keys: Iterable[int] = ()) -> list[NDArray[Any]]:
        if self.class_trees is not None:
            return self._grow_side_by_side(self.class_trees, key)
        self.grower.round_key = key
        return [self._grow_tree(output) for output in range(self.task.loss.n_trees)]

    def scores(self, rows: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        return self.rows.scores[:, : self.rows.n_rows][:, rows].copy()

    def residuals(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        residuals = self.rows.target[:, rows] - self.rows.scores[:, rows]
        return residuals.T if self.task.loss.has_vector_leaves else residuals[0]

    def _grow_tree(self, output: int) -> NDArray[Any]:
        grower = self.grower
        grower.output = output
        if self.stepwise is not None:
            return self.stepwise.grow()
        while not advance_tree(grower):
            pass
        return grower.tree.memory[: 2 * grower.n_splits + 1].copy()

    def _new_class_trees(self, bins: Bins, panels: state.Panels, rules: state.Rules) -> ClassTrees:
        n_threads, rows = self.team.size, self.rows.parts[0]
        growers = [
            new_grower(new_team(1), bins, panels, rows, rules, self.task, n_threads) for _ in range(n_threads)
        ]
        for grower in growers:
            grower.pause_after = 2**62
        tree_work = rules.max_leaves * panels.n_cells + bins.n_rows * bins.n_features
        at_once = min(max(CLASS_TREE_WORK // (tree_work + 1), 1) * n_threads, rows.n_outputs)
        capacity = len(growers[0].tree.memory)
        return ClassTrees(
            growers=Records.of(growers),
            advance_tree=advance_tree.address,
            capacity=capacity,
            trees=Records(GrownNode, capacity * at_once),
            sizes=np.zeros(at_once, np.int64),
        )

    def _grow_side_by_side(self, job: ClassTrees, key: int) -> list[NDArray[Any]]:
        job.round_key, trees, n_trees = key, [], self.task.loss.n_trees
        places = job.trees.memory.reshape(len(job.sizes), -1)
        for first in range(0, n_trees, len(places)):
            job.first_output, count = first, min(len(places), n_trees - first)
            lead_job(self.team, grow_class_tree.address, job.address, count)
            trees += [places[at, : job.sizes[at]].copy() for at in range(count)]
        return trees


def _rules(task: BoostingTask, n_columns: int) -> state.Rules:
    limits, loss, n_words = task.limits, task.loss, 1 + task.wide
    scales, possible_leaves = Scales.of(task), most_leaves(limits, task.totals.n_rows)
    draws_columns, sets = task.tree_columns < n_columns, task.sets_by_column()
    guess_cost = GUESS_COST if task.whole is None else SHARED_GUESS_COST
    measures = loss.searches_leaves or task.weights is not None
    return state.Rules(
        max_leaves=min(limits.max_leaves, possible_leaves),
        max_depth=limits.max_depth,
        min_split_rows=max(limits.min_split_rows, 2 * limits.min_leaf_rows),
        min_leaf_rows=limits.min_leaf_rows,
        min_hessian=task.min_hessian,
        min_gain=task.min_split_gain,
        n_columns=min(task.tree_columns, n_columns),
        max_features=limits.max_features,
        max_thresholds=task.max_thresholds,
        monotone=limits.monotone,
        sets=sets,
        n_set_words=0 if sets is None else len(sets),
        l1=task.l1,
        l2=task.l2,
        smoothing=task.smoothing,
        learning_rate=task.learning_rate,
        max_step=loss.max_step,
        subsample=task.subsample,
        word_bits=scales.word_bits,
        total_row_bits=scales.total_row_bits,
        weight_scale=scales.weight_scale,
        guess_cost=guess_cost if limits.max_leaves < possible_leaves else 0,
        ranks_guesses=task.whole is not None,
        draw_columns=draw_columns.address if draws_columns else 0,
        make_words=words_task(n_words).address,
        partition=partition_batch.address,
        build_histogram=histogram_task(n_words, task.tree_columns <= LISTED_SHARE * n_columns).address,
        scan_panel=scan_panel.address,
        scan_feature=feature_scanner(task.is_constrained).address,
        bound_children=0 if limits.monotone is None else bound_children.address,
        measure_leaf=leaf_task(loss.line_search).address if measures else 0,
        update_scores=update_scores.address,
    )


def new_grower(
    team: Team,
    bins: Bins,
    panels: state.Panels,
    rows: state.Rows,
    rules: state.Rules,
    task: BoostingTask,
    n_growers: int = 1,
) -> state.Grower:
    n_words, n_panels, n_blocks = 1 + task.wide, panels.count, rows.n_blocks
    histogram_cells = state.SUMS * max(panels.n_cells, 1)
    affordable = POOL_BYTES // (8 * histogram_cells * n_growers)
    # With two threads on a small table, wrong guesses cost more than the barriers that they save.
    is_narrow = team.size == 1 or (team.size == 2 and rows.n_rows <= state.MAX_BLOCK_ROWS)
    width = team.size if is_narrow else 2 * team.size
    if task.whole is not None:  # the same on every share, whatever its threads
        width = int(np.clip(rules.max_leaves // SHARED_BATCHES, *SHARED_WIDTHS))
    width = max(min(width, affordable // 4), 1)
    n_nodes = (3 + rules.ranks_guesses) * rules.max_leaves + 2 * width
    pool_size = max(min(n_nodes // 2 + 2 * width, affordable), 2 * width)
    n_partials = SHARES_PER_THREAD * team.size
    n_residuals = rows.n_rows if task.loss.searches_leaves else 0
    # The words of a round's only tree overwrite its gradients.
    words = rows.gradients[0].view(np.int64) if rows.spacing == 2 else allocate(n_words * rows.stride, "i8")
    return state.Grower(
        team=team,
        bins=bins,
        panels=panels,
        rows=rows,
        rules=rules,
        scratch=Records.of([_scratch(panels, n_words) for _ in range(team.size)]),
        shuffles=shuffle_table(),
        pause_after=PAUSE_AFTER * team.size,
        column=bins.column.copy(),
        words=words,
        order=allocate(rows.stride, np.uint16),
        spans=allocate((n_nodes, n_blocks, 2), np.int32),
        block_sums=allocate((n_blocks, state.SUMS), np.int64),
        residuals=allocate(n_residuals, np.uint32),
        residual_weights=allocate(n_residuals, np.int64),
        nodes=Records(state.Node, n_nodes),
        frontier=Heap(items=allocate(n_nodes, np.int64)),
        waiting=Heap(items=allocate(n_nodes, np.int64)),
        width=width,
        batch=allocate(width, np.int64),
        builds=Records(state.Build, 2 * width),
        shares=Records(state.Share, 2 * width * n_panels + n_partials),
        progress=allocate((2 * width, n_panels, state.COUNTERS), np.int64),
        found=Records(state.Split, 4 * width * n_panels),
        partials=allocate((n_partials, state.SUMS * panels.max_cells), np.float64, zeroed=False),
        pool=allocate((pool_size, histogram_cells), np.float64, zeroed=False),
        pool_size=pool_size,
        free=allocate(pool_size, np.int64),
        tree=Records(GrownNode, 2 * rules.max_leaves),
        node_at=allocate(2 * rules.max_leaves, np.int64),
    )


def _scratch(panels: state.Panels, n_words: int) -> state.Scratch:
    tally_cells = max(PANEL_FEATURES * MAX_BINS, panels.max_cells)
    listed_rows = state.CHUNK_ROWS + LOOK_AHEAD
    return state.Scratch(
        tally=allocate(n_words * tally_cells, np.int64),
        drained=allocate(tally_cells // state.LANES, np.uint8),
        chunk=state.Chunk(
            rows=allocate(listed_rows, np.int32),
            next_rows=allocate(listed_rows, np.int32),
            features=allocate(PANEL_FEATURES, np.uint8),
        ),
        near_bins=allocate((state.CHUNK_ROWS, PANEL_BYTES), np.uint8),
        near_words=allocate(n_words * state.CHUNK_ROWS, np.int64),
        spare_rows=allocate(state.MAX_BLOCK_ROWS, np.uint16),
        column=allocate(state.MAX_BLOCK_ROWS, np.uint8),
        leaf_sums=allocate(DIGITS, np.int64),
    )
