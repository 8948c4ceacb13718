"""Boosters that stop after each tree's splits, so that the host can settle its ordered or vector leaves."""

from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.cuda.bins import DeviceBins
from fastensemble.backends.cuda.booster import CudaBooster
from fastensemble.backends.cuda.stages import Stages
from fastensemble.backends.leaf_values import LeafValues

RUNS_PER_BLOCK, MOST_RUN_BLOCKS = 8, 1024  # a block keeps the sums of its runs in shared memory


class StepwiseBooster(CudaBooster):
    def __init__(self, bins: DeviceBins, task: BoostingTask, n_threads: int) -> None:
        super().__init__(bins, task, n_threads)
        self.space.most_rounds = 1
        self.leaves = LeafValues(task, bins.column.get(), self.space.n_places)
        self.values = cp.empty(self.leaves.values.shape, np.float32)

    def _launch_tree(self) -> None:
        self.stages.find_splits(self.n_steps)

    def _finished_trees(self, n_trees: int) -> list[NDArray[Any]]:
        """Each `_grow_trees` ends with the launch that finishes its tree, which therefore counts as new."""
        trees = []
        for output in range(n_trees):
            self._grow_trees(output, output + 1)
            trees.append(self.leaves.finished(self._valued_tree(output)))
            self.values.set(self.leaves.values)
            self.stages.over_rows(
                "add_leaf_vectors", self.values, len(self.values), self.rows["scores"][output:]
            )
        self._evaluate(is_forced=False)
        return trees

    def _valued_tree(self, index: int) -> NDArray[Any]:
        """Returns the new tree, and leaves its values in `self.leaves`."""
        self.stages.measure_leaves()
        [tree] = self._download_trees(index, index + 1)
        self.leaves.take(tree)
        self.leaves.values[0, : len(tree)] = tree["value"]
        return tree


class VectorBooster(StepwiseBooster):
    """The grower's rows are a sketch. Each output has a grower too, which only evaluates and measures."""

    def __init__(self, bins: DeviceBins, task: BoostingTask, n_threads: int) -> None:
        super().__init__(bins, task, n_threads)
        space, n_outputs, n_runs = self.space, task.loss.n_outputs, len(self.space.runs)
        self.sketch = {name: cp.zeros(bins.stride, np.float32) for name in ("gradients", "hessians")}
        self.sketch["peaks"] = cp.zeros(2, np.uint32)
        self.stages = Stages(space, space.grower(self.rows | self.sketch, 0.0, self.buffers["progress"]))
        self.progresses = self.kernels.empty("Progress", n_outputs)
        deltas = np.broadcast_to(task.reported_delta, n_outputs).tolist()
        self.outputs = [
            Stages(space, space.grower(self._rows_of(output), deltas[output], self.progresses[output:]))
            for output in range(n_outputs)
        ]
        self.factors, self.sums = cp.empty(n_runs, np.float32), cp.empty((n_runs, space.n_places), np.int64)
        self.unmeasured = self.kernels.empty("Measure", space.n_places)

    def _rows_of(self, output: int) -> dict[str, Any]:
        by_output = ("target", "scores", "gradients", "hessians", "peaks")
        return self.rows | {name: self.rows[name][output % len(self.rows[name])] for name in by_output}

    def _inform_outputs(self) -> None:
        """Each output's progress is the tree's, but for its parameter."""
        progresses = self.kernels.download("Progress", self.buffers["progress"]).repeat(len(self.outputs))
        progresses["parameter"] = self.parameter
        self.progresses.set(progresses.view(np.uint8).reshape(self.progresses.shape))

    def _evaluate(self, is_forced: bool) -> None:
        if self.task.loss.kernel != "custom":
            self._inform_outputs()
            self.rows["peaks"].fill(0)
            for output in self.outputs:
                output.evaluate(is_forced)

    def _grow_rounds(self, keys: list[int]) -> None:
        self.factors.set(self.leaves.blend(keys[0]))
        runs = self.space.runs
        self.stages.over_rows("sketch_rows", runs, self.factors, len(self.outputs), len(runs))
        super()._grow_rounds(keys)

    def _valued_tree(self, index: int) -> NDArray[Any]:
        return self._searched_tree() if self.task.loss.searches_leaves else self._summed_tree()

    def _searched_tree(self) -> NDArray[Any]:
        self._inform_outputs()
        self.unmeasured[...] = self.buffers["measures"]
        for values, output in zip(self.leaves.values, self.outputs, strict=True):
            self.buffers["measures"][...] = self.unmeasured
            output.measure_leaves()
            [tree] = self._download_trees(0, 1)
            values[: len(tree)] = tree["value"]
        self.leaves.take(tree)
        return tree

    def _summed_tree(self) -> NDArray[Any]:
        self.stages.measure_leaves()
        runs, scales = self.space.runs, self.leaves.scales(self.rows["peaks"].get().view(np.float32))
        self.factors.set(scales)
        self.sums.fill(0)
        n_copies = min(-(-len(runs) // RUNS_PER_BLOCK), MOST_RUN_BLOCKS)
        self.stages.over_rows("sum_leaves", runs, self.factors, len(runs), self.sums, n_copies=n_copies)
        [tree] = self._download_trees(0, 1)
        self.leaves.take(tree)
        self.leaves.set_from_sums(self.sums.get(), scales)
        return tree
