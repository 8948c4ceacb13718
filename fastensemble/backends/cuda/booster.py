"""Boosting on the GPU: a tree is one graph of launches, and the host looks only once in many rounds."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.cuda.bins import DeviceBins
from fastensemble.backends.cuda.memory import explained_shortage, upload
from fastensemble.backends.cuda.stages import Stages
from fastensemble.backends.cuda.workspace import Workspace
from fastensemble.backends.derivatives import require_usable, weigh_derivatives
from fastensemble.losses import ByOutput

MOST_LAUNCHES, MOST_STEPS = 32, 64  # of the graph before the host looks again, and in one graph
Round = tuple[list[NDArray[Any]], tuple[float, float]]  # its trees, and the losses after them


@contextmanager
def booster(bins: DeviceBins, task: BoostingTask, n_threads: int) -> Iterator["CudaBooster"]:
    from fastensemble.backends.cuda.stepwise import StepwiseBooster, VectorBooster  # subclasses of ours

    kind = CudaBooster if task.limits.monotone is None else StepwiseBooster
    purpose = f"boosting {task.loss.n_outputs} output(s) on {bins.n_rows} rows"
    with explained_shortage(purpose, "Fit on fewer rows or columns, lower max_leaf_nodes"):
        instance = (VectorBooster if task.loss.has_vector_leaves else kind)(bins, task, n_threads)
    try:
        yield instance
    finally:
        cp.cuda.get_current_stream().synchronize()
        vars(instance).clear()


class CudaBooster:
    def __init__(self, bins: DeviceBins, task: BoostingTask, n_threads: int) -> None:
        self.task, self.n_threads = task, n_threads
        self.space = space = Workspace(bins, task, n_threads)
        self.rows, self.buffers, self.kernels = space.rows, space.buffers, space.kernels
        grower = space.grower(self.rows, np.max(task.reported_delta), self.buffers["progress"])
        self.stages = Stages(space, grower)
        self.progress = self.kernels.struct("Progress")
        self.most_steps = max(min(task.limits.max_depth - 1, space.max_leaves - 2, MOST_STEPS), 0)
        self.n_steps = min(space.max_leaves.bit_length() + 5, self.most_steps)
        self.graphs: dict[int, Any] = {}  # by their number of steps
        self.grown: deque[Round] = deque()  # not yet asked for
        self.parameter: ByOutput | None = None
        self.losses = 0.0, 0.0

    def evaluate(self, parameter: ByOutput) -> tuple[float, float]:
        """A round ends by taking the next gradients, so only a new parameter makes work."""
        if parameter != self.parameter:
            self.progress["parameter"], self.parameter = np.max(parameter), parameter
            self._restart(0)
            self.rows["peaks"].fill(0)
            self._evaluate(is_forced=True)
            self.losses = self._losses(0)[0]
        return self.losses

    def set_gradients(self, gradients: NDArray[Any], hessians: NDArray[Any]) -> None:
        padded = np.zeros((2, *self.rows["gradients"].shape), np.float32)
        peaks = weigh_derivatives(self.task, gradients, hessians, tuple(padded[..., : len(self.task.target)]))
        require_usable(peaks)
        for name, values in zip(("gradients", "hessians"), padded, strict=True):
            upload(values, self.n_threads, out=self.rows[name])
        self.rows["peaks"].set(np.abs(peaks).view(np.uint32))

    def scores(self, rows: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        chosen = rows if isinstance(rows, slice) else cp.asarray(rows)
        return self.rows["scores"][:, : len(self.task.target)][:, chosen].get()

    def grow_round(self, key: int, next_keys: Iterable[int] = ()) -> list[NDArray[Any]]:
        if not self.grown:
            self._grow_rounds([key, *islice(next_keys, self.space.most_rounds - 1)])
        trees, self.losses = self.grown.popleft()
        return trees

    def residuals(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        listed = cp.asarray(rows)
        residuals = self.rows["target"][:, listed].get() - self.rows["scores"][:, listed].get()
        return residuals.T if self.task.loss.has_vector_leaves else residuals[0]

    def _grow_rounds(self, keys: list[int]) -> None:
        per_round = self.task.loss.n_trees
        self.buffers["round_keys"][: len(keys)].set(np.array(keys, np.int64))
        self._restart(len(keys) * per_round)
        trees = self._finished_trees(len(keys) * per_round)
        for index, losses in enumerate(self._losses(len(keys))[1:]):
            self.grown.append((trees[index * per_round : (index + 1) * per_round], losses))

    def _finished_trees(self, n_trees: int) -> list[NDArray[Any]]:
        self._grow_trees(0, n_trees)
        return self._download_trees(0, n_trees)

    def _download_trees(self, first: int, stop: int) -> list[NDArray[Any]]:
        sizes = self.buffers["tree_sizes"][first:stop].get().tolist()
        n_places, dtype = self.space.n_places, self.kernels.dtype("GrownNode")
        stored = self.buffers["trees"][first * n_places : stop * n_places].get()
        trees = zip(stored.reshape(len(sizes), n_places, -1), sizes, strict=True)
        return [np.frombuffer(nodes[:size].tobytes(), dtype) for nodes, size in trees]

    def _restart(self, n_wanted: int) -> None:
        self.progress["n_wanted"], self.progress["n_trees"], self.progress["n_steps"] = n_wanted, 0, 0
        self.buffers["progress"].set(self.progress.view(np.uint8)[None])
        self.rows["losses"].fill(0)
        self.n_steps_taken = 0

    def _losses(self, n_rounds: int) -> list[tuple[float, float]]:
        scale = self.space.scales.loss_scale * (self.task.loss.n_outputs // self.task.loss.n_trees)
        return [
            (((training[0] << 32) + training[1]) / scale, ((validation[0] << 32) + validation[1]) / scale)
            for training, validation in self.rows["losses"][: n_rounds + 1].get().tolist()
        ]

    def _grow_trees(self, n_trees: int, n_wanted: int) -> None:
        """A tree that needs more steps than the graph has goes on in the next launch."""
        n_steps = self.n_steps_taken
        while n_trees < n_wanted:
            graph = self.graphs.get(self.n_steps) or self._record_graph()
            for _ in range(min(n_wanted - n_trees, MOST_LAUNCHES)):
                graph.launch()
            now = self.kernels.download("Progress", self.buffers["progress"])[0]
            typical = (int(now["n_steps"]) - n_steps) // max(int(now["n_trees"]) - n_trees, 1)
            if not typical < self.n_steps <= typical + 3:
                self.n_steps = min(typical + 2, self.most_steps)
            n_trees, n_steps = int(now["n_trees"]), int(now["n_steps"])
        self.n_steps_taken = n_steps

    def _record_graph(self) -> Any:
        with cp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            self._launch_tree()
            return self.graphs.setdefault(self.n_steps, stream.end_capture())

    def _launch_tree(self) -> None:
        self.stages.find_splits(self.n_steps)
        self.stages.measure_leaves()
        self.stages.renew_rows()

    def _evaluate(self, is_forced: bool) -> None:
        self.stages.evaluate(is_forced)
