"""Trees that Python takes through their stages: those of shared rows, ordered leaves or vector leaves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import BoostingTask, Reduce
from fastensemble.backends.cpu.rows import RowArrays
from fastensemble.backends.leaf_values import LeafValues
from fastensemble_kernels.cpu.boosting.exchange import copy_batch
from fastensemble_kernels.cpu.boosting.grow import SCAN_HISTOGRAMS, advance_tree
from fastensemble_kernels.cpu.boosting.leaves import DIGITS, N_DIGITS, PASSES, sum_deferred_covers
from fastensemble_kernels.cpu.boosting.outputs import VectorTree, add_leaf_vectors, sketch_block, sum_leaves
from fastensemble_kernels.cpu.boosting.state import MAX_BLOCK_ROWS, SUMS, Grower
from fastensemble_kernels.cpu.team import lead_job
from fastensemble_kernels.jit import Kernel
from fastensemble_kernels.layout import LEAF
from fastensemble_kernels.structs import allocate


def share_peaks(block_peak: NDArray[np.float32], reduce: Reduce | None) -> NDArray[np.float32]:
    """Give each block the peaks of the whole table, and return them as (outputs, 2)."""
    peaks = block_peak.max(axis=1)
    if reduce is not None:
        reduce(peaks.reshape(-1), np.maximum)
        block_peak[:] = peaks[:, None]
    return peaks


def share_losses_and_peaks(losses: list[int], block_peak: NDArray[np.float32], reduce: Reduce) -> list[int]:
    """As one record, in one exchange. A loss travels in two parts, because a sum may pass 64 bits."""
    parts, peaks = np.array([divmod(loss, 2**48) for loss in losses], np.int64), block_peak.max(axis=1)
    record = np.array([(parts, peaks)], [("parts", "i8", parts.shape), ("peaks", "f4", peaks.shape)])
    reduce(record, _combine_records)
    block_peak[:] = record["peaks"][0, :, None]
    return [(high << 48) + low for high, low in record["parts"][0].tolist()]


def _combine_records(first: NDArray[Any], second: NDArray[Any], out: NDArray[Any]) -> None:
    np.add(first["parts"], second["parts"], out=out["parts"])
    np.maximum(first["peaks"], second["peaks"], out=out["peaks"])


class StepwiseTrees:
    """A small tree takes a fraction of a millisecond, so kernels are called without checks."""

    def __init__(self, grower: Grower, task: BoostingTask, reduce: Reduce | None) -> None:
        self.grower, self.task, self.reduce, capacity = grower, task, reduce, len(grower.tree.memory)
        self.leaves = LeafValues(task, grower.bins.column, capacity)
        grower.defers_leaves = True
        if reduce is not None:
            grower.defers_scans = True
            grower.leaf_sums = allocate((capacity, DIGITS), np.int64)
            most_words = SUMS * (1 + 2 * grower.width * grower.panels.n_cells)
            self.words = allocate(most_words, np.int64, zeroed=False)

    def grow(self) -> NDArray[Any]:
        tree = self._grow_splits()
        self._measure_leaves(tree)
        if self.task.limits.monotone is not None:
            self.leaves.take(tree)
            self.leaves.values[0, : len(tree)] = tree["value"]
            tree[:] = self.leaves.finished(tree)
        self._run(self.grower.rules.update_scores, self.grower.rows.n_blocks)
        return tree.copy()

    def _run(self, task: int, n_tasks: int) -> None:
        lead_job.unchecked(self.grower.team.address, task, self.grower.address, n_tasks)

    def _grow_splits(self) -> NDArray[Any]:
        """Returns the grower's own tree. No thread is at work during an exchange, so one may raise."""
        grower = self.grower
        while not advance_tree.unchecked(grower.address):
            if self.reduce is not None and grower.stage == SCAN_HISTOGRAMS and grower.n_builds:
                places = grower.address, self.words.ctypes.data
                self.reduce(self.words[: copy_batch.unchecked(*places, False)], np.add)
                copy_batch.unchecked(*places, True)
        return grower.tree.memory[: 2 * grower.n_splits + 1]

    def _measure_leaves(self, tree: NDArray[Any]) -> None:
        grower, loss = self.grower, self.task.loss
        if grower.rules.measure_leaf:
            for index in range(1 if self.reduce is None else PASSES[loss.line_search]):
                if index and self.reduce is not None:
                    leaves = np.flatnonzero(tree["feature"] == LEAF)
                    n_sums = DIGITS if loss.searches_leaves and index <= N_DIGITS else 1
                    sums = grower.leaf_sums[leaves, :n_sums].ravel()
                    self.reduce(sums, np.add)
                    grower.leaf_sums[leaves, :n_sums] = sums.reshape(len(leaves), n_sums)
                grower.leaf_pass = index
                self._run(grower.rules.measure_leaf, len(tree))
        sum_deferred_covers.unchecked(grower.address)


class VectorTrees(StepwiseTrees):
    """The grower's rows are a sketch of `rows`."""

    def __init__(self, grower: Grower, task: BoostingTask, reduce: Reduce | None, rows: RowArrays) -> None:
        super().__init__(grower, task, reduce)
        self.rows, self.sketch, n_runs, capacity = rows, grower.rows, len(rows.runs), len(grower.tree.memory)
        self.job = VectorTree(
            grower=grower,
            n_outputs=task.loss.n_outputs,
            n_runs=n_runs,
            runs=rows.runs,
            scores=rows.scores,
            blend=allocate(n_runs, np.float32),
            scales=allocate(n_runs, np.float32),
            capacity=capacity,
            sums=allocate((grower.team.size, n_runs, capacity), np.int64),
            values=self.leaves.values,
            places=allocate((grower.team.size, MAX_BLOCK_ROWS), np.int32),
        )

    def grow(self) -> NDArray[Any]:
        self.job.blend[:] = self.leaves.blend(self.grower.round_key)
        self._over_blocks(sketch_block)
        share_peaks(self.sketch.block_peak, self.reduce)
        tree = self._grow_splits()
        if self.task.loss.searches_leaves:
            self._search_leaves(tree)
        else:
            self._sum_leaves(tree)
        tree = self.leaves.finished(tree)
        self._over_blocks(add_leaf_vectors)
        return tree

    def _over_blocks(self, task: Kernel) -> None:
        lead_job.unchecked(self.grower.team.address, task.address, self.job.address, self.rows.n_blocks)

    def _search_leaves(self, tree: NDArray[Any]) -> None:
        for values, rows in zip(self.leaves.values, self.rows.parts.members, strict=True):
            self.grower.rows = rows
            self._measure_leaves(tree)
            values[: len(tree)] = tree["value"]
        self.grower.rows = self.sketch
        self.leaves.take(tree)

    def _sum_leaves(self, tree: NDArray[Any]) -> None:
        self._measure_leaves(tree)
        self.job.scales[:] = self.leaves.scales(self.rows.block_peak.max(axis=1))
        self.job.sums.fill(0)
        self._over_blocks(sum_leaves)
        sums = self.job.sums[..., : len(tree)].sum(axis=0)
        if self.reduce is not None:
            self.reduce(sums.reshape(-1), np.add)
        self.leaves.take(tree)
        self.leaves.set_from_sums(sums, self.job.scales)
