"""Deep trees on the CPU: each thread grows whole trees in buffers of its own."""

import threading
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from fastensemble.backends.arithmetic import most_leaves
from fastensemble.backends.cpu.harvest import TreeBuffers
from fastensemble.backends.draws import draws_of
from fastensemble.backends.forest_task import ForestTask, TreeOrder
from fastensemble.backends.limits import NO_LIMIT
from fastensemble.model.trees import Trees
from fastensemble_kernels.cpu.forest import state
from fastensemble_kernels.cpu.forest.criteria import criterion_kernel
from fastensemble_kernels.cpu.forest.grow import grow_tree
from fastensemble_kernels.cpu.forest.medians import write_medians
from fastensemble_kernels.cpu.forest.outputs import write_means
from fastensemble_kernels.cpu.forest.random_cuts import SEARCH_LANES
from fastensemble_kernels.cpu.forest.tiny import TINY, TINY_ROOM
from fastensemble_kernels.cpu.heap import Heap
from fastensemble_kernels.layout import MAX_BINS, Bins
from fastensemble_kernels.pool import thread_pool
from fastensemble_kernels.structs import Records, allocate

SPARE_ROWS = 2**15


def grow_forest(
    bins: Bins, task: ForestTask, orders: Sequence[TreeOrder], n_threads: int
) -> Generator[Trees, None, None]:
    """The trees, in order. Closing the iterator stops the threads."""
    rules, own, unstarted = _rules(task, bins.n_columns), threading.local(), list(orders)
    grow_tree.address  # noqa: B018  (compiled here, where Ctrl-C can interrupt it)

    def grow(order: TreeOrder) -> Trees:
        unstarted.pop()
        bed = vars(own).pop("bed", None) or _Bed(bins, rules, task)
        tree = bed.grow(order)
        if unstarted:  # otherwise its memory makes room for the last trees
            own.bed = bed
        return tree

    with thread_pool(n_threads) as pool:
        try:
            yield from pool.map(grow, orders)
        finally:
            rules.stop[0] = 1


class _Bed:
    """Where one thread grows its trees."""

    def __init__(self, bins: Bins, rules: state.Rules, task: ForestTask) -> None:
        n_leaves = min(most_leaves(task.limits, bins.n_rows), task.limits.max_leaves)
        self.grower, self.loads_for = _grower(bins, rules, task, n_leaves), task.loads_for
        self.buffers = TreeBuffers(n_leaves, task.n_classes, task.width)
        self.every_column = np.arange(bins.n_columns, dtype=np.int32)
        # The kernel has read a row's draws before its list of drawn rows reaches them, if it takes them in
        # order. Otherwise the spare stretch has room for them all.
        first = self.grower.spare_rows if rules.row_order is None else 0
        self.draws = self.grower.rows[first : first + bins.n_rows]
        self.given: tuple[Any, Any] = None, None  # the loads and the columns that the grower has

    def grow(self, order: TreeOrder) -> Trees:
        grower, columns = self.grower, self.every_column if order.columns is None else order.columns
        loads = self.loads_for(draws_of(order, len(self.draws), self.draws))
        if loads is not self.given[0] or columns is not self.given[1]:
            for name, value in vars(loads).items():
                setattr(grower, name, value)
            grower.columns, grower.n_columns, self.given = columns, len(columns), (loads, columns)
        self.buffers.lend(grower)
        grow_tree(grower, order.key, self.draws)
        return self.buffers.harvest(grower)


def _rules(task: ForestTask, n_columns: int) -> state.Rules:
    limits, many_classes, takes_median = task.limits, task.n_classes > 2, task.criterion == "absolute_error"
    sorts_rows = takes_median and task.n_outputs == 1
    features = task.random_thresholds
    first_positions, positions = (None, None) if features is None else features.bin_positions()
    find_split = criterion_kernel(task.criterion, task.n_classes, task.n_outputs, positions is not None)
    write_leaf = write_medians if takes_median else write_means if task.n_outputs > 1 else None
    return state.Rules(
        max_leaves=limits.max_leaves if limits.max_leaves < NO_LIMIT else 0,
        max_depth=limits.max_depth,
        min_split_rows=max(limits.min_split_rows, 2 * limits.min_leaf_rows),
        min_leaf_rows=limits.min_leaf_rows,
        min_leaf_weight_share=task.min_leaf_weight_share,
        max_features=limits.max_features,
        n_classes=task.n_classes,
        class_lanes=-(-task.n_classes // state.LANES) * state.LANES if many_classes else 0,
        n_outputs=task.n_outputs,
        find_split=find_split.address,
        write_leaf=0 if write_leaf is None else write_leaf.address,
        direction=np.zeros(n_columns, np.int8) if limits.monotone is None else limits.monotone,
        bin_position=None if positions is None else np.pad(positions, (0, SEARCH_LANES)),
        first_position=first_positions,
        target=None if task.n_classes else task.target,
        row_order=np.argsort(task.target, kind="stable").astype(np.int32) if sorts_rows else None,
        stop=allocate(1, np.int64),
    )


def _grower(bins: Bins, rules: state.Rules, task: ForestTask, n_leaves: int) -> state.Grower:
    n_rows, capacity, takes_median = bins.n_rows, bins.stride, task.criterion == "absolute_error"
    has_lanes = task.n_classes > 2 or task.n_outputs > 1
    lanes = task.width + -task.width % state.LANES if has_lanes else state.LOAD
    spare_rows = capacity if takes_median else min(capacity, SPARE_ROWS)  # pieces would shuffle the rows
    return state.Grower(
        bins=bins,
        rules=rules,
        spare_rows=spare_rows,
        rows=allocate(capacity + spare_rows + TINY, np.int32),
        loads=allocate((capacity + spare_rows + 1, state.LOAD), np.float64, zeroed=False),
        pending=Records(state.Node, 2 * n_leaves, zeroed=False),
        queue=Heap(items=allocate(n_leaves if rules.max_leaves else 0, np.int64)),
        column_order=np.arange(bins.n_columns, dtype=np.int32),
        swapped=allocate(bins.n_columns, np.int32),
        visited=allocate(bins.n_features, np.int32),
        node_bins=allocate(capacity, np.uint8),
        position=allocate(n_rows if bins.n_dense < bins.n_features else 0, np.int32),
        offsets=allocate(2 * TINY_ROOM, np.int64),
        cells=allocate((MAX_BINS + 3 * state.LANES, lanes), np.float64),
        bin_weights=allocate(MAX_BINS, np.float64),
        seen=allocate(MAX_BINS, np.uint8),
        counts=allocate(MAX_BINS, np.int32),
        occupied=allocate(MAX_BINS, np.int32),
        left_sums=allocate(max(state.LOAD * MAX_BINS, state.LANES * lanes), np.float64),
        totals=allocate(lanes, np.float64),
        classes=_class_buffers(lanes) if task.n_classes > 2 else None,
        medians=_median_buffers(n_rows, task.n_outputs) if takes_median else None,
    )


def _class_buffers(lanes: int) -> state.Classes:
    return state.Classes(
        present=allocate(lanes, np.int32),
        places=allocate(lanes, np.int32),
        tiny_weights=allocate(TINY, np.float64),
        tiny_ends=allocate(TINY, np.int32),
    )


def _median_buffers(n_rows: int, n_outputs: int) -> state.Medians:
    return state.Medians(
        ranks=allocate((n_outputs, n_rows), np.int32),
        ranked_loads=allocate((n_rows, state.LOAD), np.float64),
        by_bin=allocate(n_rows, np.int32),
        partial_sums=allocate((2 * (n_rows + 1), state.LOAD), np.float64),
        gains=allocate(MAX_BINS, np.float64),
        entries=Records(state.Entry, n_rows),
        queue=Heap(items=allocate(n_rows, np.int64)),
    )
