"""Boosting on the CPU: the buffers of the kernels, and the calls that make up a round."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales, most_leaves
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.cpu.panels import plan_panels
from fastensemble.backends.cpu.rows import evaluate_rows, new_rows
from fastensemble.backends.derivatives import require_usable, weigh_derivatives
from fastensemble.losses import ByOutput
from fastensemble_kernels.cpu.boosting import state
from fastensemble_kernels.cpu.boosting.grow import (
    SHARES_PER_THREAD,
    ClassTrees,
    advance_tree,
    grow_class_tree,
)
from fastensemble_kernels.cpu.boosting.histogram import LOOK_AHEAD, histogram_task
from fastensemble_kernels.cpu.boosting.leaves import DIGITS, leaf_task, update_scores
from fastensemble_kernels.cpu.boosting.partition import partition_batch, shuffle_table
from fastensemble_kernels.cpu.boosting.split import scan_panel
from fastensemble_kernels.cpu.boosting.words import words_task
from fastensemble_kernels.cpu.heap import Heap
from fastensemble_kernels.cpu.team import Team, lead_job, new_team, staffed
from fastensemble_kernels.layout import MAX_BINS, PANEL_BYTES, PANEL_FEATURES, Bins, GrownNode
from fastensemble_kernels.structs import Records, allocate

POOL_BYTES = 2**29  # of histograms; beyond it, some are built again instead of kept
MIN_BLOCK_ROWS = 2048
GUESS_COST = 3
PAUSE_AFTER = 10_000_000  # rows of one panel, about a tenth of a second, so that Python can notice Ctrl-C
SMALL_TREE_CELLS = 8_000_000  # rows times features, up to which the classes of a round grow side by side
CLASS_TREE_WORK = 50_000_000  # cells that one thread handles before Python gets its turn


@contextmanager
def booster(bins: Bins, task: BoostingTask, n_threads: int) -> Iterator["CpuBooster"]:
    team = new_team(n_threads)
    instance = CpuBooster(bins, task, team)
    with staffed(team):
        yield instance


class CpuBooster:
    def __init__(self, bins: Bins, task: BoostingTask, team: Team) -> None:
        self.team, self.n_outputs, scales = team, task.loss.n_outputs, Scales.of(task)
        self.task, self.kernel = task, task.loss.kernel
        self.rows = new_rows(task, scales, min(team.size, -(-bins.n_rows // MIN_BLOCK_ROWS)))
        rules, panels = _rules(task, scales), plan_panels(bins, task.limits.min_leaf_rows)
        is_small = bins.n_rows * bins.n_features <= SMALL_TREE_CELLS
        self.class_trees = None
        if is_small and self.n_outputs > max(team.size, 2):
            growers = [
                new_grower(new_team(1), bins, panels, self.rows, rules, task, team.size)
                for _ in range(team.size)
            ]
            tree_work = rules.max_leaves * panels.n_cells + bins.n_rows * bins.n_features
            at_once = min(max(CLASS_TREE_WORK // (tree_work + 1), 1) * team.size, self.n_outputs)
            capacity = len(growers[0].tree.memory)
            for grower in growers:
                grower.pause_after = 2**62
            self.class_trees = ClassTrees(
                growers=Records.of(growers),
                advance_tree=advance_tree.address,
                capacity=capacity,
                trees=Records(GrownNode, capacity * at_once),
                sizes=np.zeros(at_once, np.int64),
            )
        else:
            self.grower = new_grower(team, bins, panels, self.rows, rules, task)

    def evaluate(self, parameter: ByOutput) -> tuple[float, float]:
        return evaluate_rows(self.team, self.kernel, self.rows, parameter)

    def set_gradients(self, gradients: NDArray[Any], hessians: NDArray[Any]) -> None:
        rows = self.rows
        out = rows.gradients[:, : rows.n_rows], rows.hessians[:, : rows.n_rows]
        peaks = weigh_derivatives(self.task, gradients, hessians, out)
        require_usable(peaks)
        rows.block_peak[:] = peaks[:, None]

    def scores(self, rows: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        return self.rows.scores[:, : self.rows.n_rows][:, rows].copy()

    def grow_round(self, key: int, next_keys: Iterable[int] = ()) -> list[NDArray[Any]]:
        if self.class_trees is not None:
            return self._grow_side_by_side(self.class_trees, key)
        grower, trees = self.grower, []
        grower.round_key = key
        for output in range(self.n_outputs):
            grower.output = output
            while not advance_tree(grower):
                pass
            trees.append(grower.tree.memory[: 2 * grower.n_splits + 1].copy())
        return trees

    def residuals(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        return self.rows.target[rows] - self.rows.scores[0, rows]

    def _grow_side_by_side(self, job: ClassTrees, key: int) -> list[NDArray[Any]]:
        job.round_key, trees = key, []
        places = job.trees.memory.reshape(len(job.sizes), -1)
        for first in range(0, self.n_outputs, len(places)):
            job.first_output, count = first, min(len(places), self.n_outputs - first)
            lead_job(self.team, grow_class_tree.address, job.address, count)
            trees += [
                nodes[:size].copy() for nodes, size in zip(places, job.sizes[:count].tolist(), strict=False)
            ]
        return trees


def _rules(task: BoostingTask, scales: Scales) -> state.Rules:
    limits, loss, n_words = task.limits, task.loss, 1 + task.wide
    possible_leaves = most_leaves(limits, len(task.target))
    measures = loss.searches_leaves or task.weights is not None
    return state.Rules(
        max_leaves=min(limits.max_leaves, possible_leaves),
        max_depth=limits.max_depth,
        min_split_rows=max(limits.min_split_rows, 2 * limits.min_leaf_rows),
        min_leaf_rows=limits.min_leaf_rows,
        min_hessian=loss.min_hessian,
        max_features=limits.max_features,
        max_thresholds=task.max_thresholds,
        l2=task.l2,
        smoothing=task.smoothing,
        learning_rate=task.learning_rate,
        max_step=loss.max_step,
        subsample=task.subsample,
        word_bits=scales.word_bits,
        total_row_bits=scales.total_row_bits,
        weight_scale=scales.weight_scale,
        guess_cost=GUESS_COST if limits.max_leaves < possible_leaves else 0,
        make_words=words_task(n_words).address,
        partition=partition_batch.address,
        build_histogram=histogram_task(n_words).address,
        scan_panel=scan_panel.address,
        measure_leaf=leaf_task(loss.kernel if loss.searches_leaves else "").address if measures else 0,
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
    width = max(min(team.size if team.size <= 2 else 2 * team.size, affordable // 4), 1)
    n_nodes = 3 * rules.max_leaves + 2 * width
    pool_size = max(min(n_nodes // 2 + 2 * width, affordable), 2 * width)
    n_partials = SHARES_PER_THREAD * team.size
    n_residuals = rows.n_rows if task.loss.searches_leaves else 0
    return state.Grower(
        team=team,
        bins=bins,
        panels=panels,
        rows=rows,
        rules=rules,
        scratch=Records.of([_scratch(panels, n_words) for _ in range(team.size)]),
        shuffles=shuffle_table(),
        pause_after=PAUSE_AFTER * team.size,
        words=allocate(n_words * rows.stride, np.int64),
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
        arrived=allocate((2 * width, n_panels), np.int64),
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
        chunk=state.Chunk(rows=allocate(listed_rows, np.int32), next_rows=allocate(listed_rows, np.int32)),
        near_bins=allocate((state.CHUNK_ROWS, PANEL_BYTES), np.uint8),
        near_words=allocate(n_words * state.CHUNK_ROWS, np.int64),
        spare_rows=allocate(state.MAX_BLOCK_ROWS, np.uint16),
        column=allocate(state.MAX_BLOCK_ROWS, np.uint8),
        digit_weights=allocate(DIGITS, np.int64),
    )
