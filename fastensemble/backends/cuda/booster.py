"""Boosting on the GPU: the buffers of the kernels, and the graph of launches that makes a tree.

`fastensemble_kernels/cuda/boosting/state.cuh` explains the words.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales, most_leaves
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.cuda.bins import PANEL, DeviceBins
from fastensemble.backends.cuda.memory import explained_shortage, upload
from fastensemble.backends.cuda.programs import processor_count, program
from fastensemble.backends.derivatives import require_usable, weigh_derivatives
from fastensemble.losses import ByOutput
from fastensemble_kernels.layout import MAX_BINS

LOSSES = ["squared_error", "quantile", "huber", "poisson", "gamma", "tweedie"]
LOSSES += ["logistic", "exponential", "softmax", "custom"]
PADDING = 2
MAX_WIDTH, GROUP, DIGITS = 256, 4, 256
MAX_PACKED_ROWS = 2**25  # beyond which a histogram's hessian and count no longer fit one integer
MAX_SHARE_ROWS, DRAIN_COST, WIDE_TILE = 2**17, 2048, 8
LAST_TILE_COSTS = 0.4, 0.6, 1.0, 1.0  # with up to 8, 16, 24 and 32 features
MOVER_BLOCKS, ROW_BLOCKS = 2, 2  # that a processor holds at once
BATCH_ROWS = 4096  # as in partition.cu
MAX_LOSS_ROWS = 2**15  # of one block
NODE_IDS = np.uint8, np.uint16, np.uint32
POOL_BYTES = 2**30  # of histograms, unless the four that a step needs are larger
EXPANSIONS_PER_LEAF = 12
REPORT_BYTES = 2**25  # of trees that wait on the device
BATCH_CELLS = 3 * 10**10  # rows times features times trees: a fraction of a second, so that Ctrl-C is noticed
MOST_LAUNCHES, MOST_STEPS = 32, 64  # of the graph before the host looks again, and in one graph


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
        self.bins, self.task, self.scales, limits = bins, task, Scales.of(task), task.limits
        self.n_threads = n_threads
        self.is_wide = task.wide or bins.n_rows >= MAX_PACKED_ROWS
        possible_leaves = most_leaves(limits, bins.n_rows)
        self.max_leaves = min(limits.max_leaves, possible_leaves)
        n_expansions = min(EXPANSIONS_PER_LEAF * self.max_leaves, possible_leaves)
        n_nodes = 2 * n_expansions + 2
        self.node_id = next(np.dtype(kind) for kind in NODE_IDS if n_nodes - 1 <= np.iinfo(kind).max)
        is_constrained = task.is_constrained or task.min_split_gain > 0 or task.tree_columns < bins.n_columns
        self.kernels = program(
            "boosting",
            WIDE=int(self.is_wide),
            NODE_ID=f"u{8 * self.node_id.itemsize}",
            CONSTRAINED=int(is_constrained),
        )

        self.histogram_shape = bins.n_panels, MAX_BINS, 2 + self.is_wide, PANEL
        affordable = POOL_BYTES // (4 * 8 * int(np.prod(self.histogram_shape)))
        widest_level = 2 ** min(limits.max_depth, 31) // 4
        self.width = max(min(MAX_WIDTH, self.max_leaves - 2, widest_level, affordable), 1)
        round_bytes = task.loss.n_trees * 2 * self.max_leaves * self.kernels.dtype("GrownNode").itemsize
        round_cells = task.loss.n_trees * max(bins.n_rows, 10**6) * max(bins.n_features, PANEL)
        self.most_rounds = max(min(REPORT_BYTES // round_bytes, BATCH_CELLS // round_cells), 1)

        self.runs = cp.zeros((task.loss.n_outputs + task.loss.n_hessians, bins.stride), np.float32)
        self.rows, self.buffers = self._rows(n_threads), self._buffers(n_nodes)
        self.constraints = self._constraints(n_nodes)
        self.max_expansions = n_expansions if n_expansions < possible_leaves else 2**40
        self.grower = self._grower(self.rows, np.max(task.reported_delta), self.buffers["progress"])
        self.progress = self.kernels.struct("Progress")
        self.most_steps = max(min(limits.max_depth - 1, self.max_leaves - 2, MOST_STEPS), 0)
        self.n_steps, self.graphs = min(self.max_leaves.bit_length() + 5, self.most_steps), dict[int, Any]()
        self.grown: deque[tuple[list[NDArray[Any]], tuple[float, float]]] = (
            deque()
        )  # rounds not yet asked for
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
        peaks = weigh_derivatives(self.task, gradients, hessians, tuple(padded[..., : self.bins.n_rows]))
        require_usable(peaks)
        for name, values in zip(("gradients", "hessians"), padded, strict=True):
            upload(values, self.n_threads, out=self.rows[name])
        self.rows["peaks"].set(np.abs(peaks).view(np.uint32))

    def scores(self, rows: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        chosen = rows if isinstance(rows, slice) else cp.asarray(rows)
        return self.rows["scores"][:, : self.bins.n_rows][:, chosen].get()

    def grow_round(self, key: int, next_keys: Iterable[int] = ()) -> list[NDArray[Any]]:
        if not self.grown:
            self._grow_rounds([key, *islice(next_keys, self.most_rounds - 1)])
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
        n_places, dtype = 2 * self.max_leaves, self.kernels.dtype("GrownNode")
        stored = (
            self.buffers["trees"][first * n_places : stop * n_places].get().reshape(len(sizes), n_places, -1)
        )
        return [np.frombuffer(own[:size].tobytes(), dtype) for own, size in zip(stored, sizes, strict=True)]

    def _restart(self, n_wanted: int) -> None:
        self.progress["n_wanted"], self.progress["n_trees"], self.progress["n_steps"] = n_wanted, 0, 0
        self.buffers["progress"].set(self.progress.view(np.uint8)[None])
        self.rows["losses"].fill(0)
        self.n_steps_taken = 0

    def _losses(self, n_rounds: int) -> list[tuple[float, float]]:
        scale = self.scales.loss_scale * (self.task.loss.n_outputs // self.task.loss.n_trees)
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
        self._launch_splits()
        self._measure_leaves(self.grower)
        if self.task.loss.kernel in ("softmax", "custom"):
            self._over_rows("update_scores")
            self._evaluate(is_forced=False)
        else:
            self._over_rows("renew_rows")

    def _launch_splits(self) -> None:
        self._over_rows("make_words")
        self._step("sum_root", "search_root", "plan_first_step", 1)
        n_movers = min(self.bins.stride // BATCH_ROWS, MOVER_BLOCKS * processor_count())
        for _ in range(self.n_steps):
            self.kernels.launch("partition_rows", n_movers, 512, self.grower)
            self._step("sum_builds", "search_children", "plan_next_step", 2 * self.width)
        self.kernels.launch("finish_tree", 1, 512, self.grower)

    def _step(self, sum_rows: str, search: str, plan: str, n_new: int) -> None:
        n_features, processors = self.bins.n_features, processor_count()
        tally_bytes = MAX_BINS * (WIDE_TILE * 20 if self.is_wide else PANEL * 8)
        n_blocks, n_shares = self._histogram_blocks(self.bins.n_rows + n_new * DRAIN_COST)
        self.kernels.launch(sum_rows, n_blocks, 1024, self.grower, n_shares, shared_bytes=tally_bytes)
        self.kernels.launch(search, min(n_new * -(-n_features // GROUP), 8 * processors), 256, self.grower)
        self.kernels.launch(plan, 1, 512, self.grower)

    def _histogram_blocks(self, length: int) -> tuple[int, int]:
        """In all, and for each tile but the last. They fill the processors a whole number of times."""
        n_full, last = divmod(self.bins.n_features - 1, WIDE_TILE if self.is_wide else PANEL)
        last_cost = 1 if self.is_wide else LAST_TILE_COSTS[last // 8]
        processors = processor_count()
        n_shares = max(int(processors / (n_full + last_cost)), 1)
        n_blocks = max(processors, n_full * n_shares + 1)
        n_waves = -(-length // (MAX_SHARE_ROWS * n_shares))
        return n_waves * n_blocks, n_waves * n_shares

    def _measure_leaves(self, grower: NDArray[Any]) -> None:
        if not self.task.loss.searches_leaves and self.task.weights is None:
            return
        self._over_rows("weigh_leaves", grower=grower)
        if self.task.loss.searches_leaves:
            for shift in (24, 16, 8, 0):
                self._over_rows("weigh_digits", shift, grower=grower)
                n_blocks = min(2 * self.max_leaves, 8 * processor_count())
                self.kernels.launch("choose_digits", n_blocks, DIGITS, grower)
        if self.task.loss.kernel == "huber":
            self._over_rows("sum_pulls", grower=grower)
        self.kernels.launch("settle_tree", 1, 512, grower)

    def _evaluate(self, is_forced: bool) -> None:
        if self.task.loss.kernel != "custom":
            kind = "softmax" if self.task.loss.kernel == "softmax" else "pointwise"
            self._over_rows(f"evaluate_{kind}", int(is_forced))

    def _over_rows(self, kernel: str, *arguments: Any, grower: NDArray[Any] | None = None) -> None:
        self.kernels.launch(
            kernel, self._row_blocks(), 512, self.grower if grower is None else grower, *arguments
        )

    def _row_blocks(self) -> int:
        n_rows = self.bins.n_rows
        at_once = min(-(-n_rows // (4 * 512)), ROW_BLOCKS * processor_count())
        return at_once * -(-n_rows // (at_once * MAX_LOSS_ROWS))

    def _rows(self, n_threads: int) -> dict[str, Any]:
        task, n_rows, stride, n_outputs = (
            self.task,
            self.bins.n_rows,
            self.bins.stride,
            self.task.loss.n_outputs,
        )

        def padded(values: NDArray[Any], dtype: Any) -> Any:
            out = cp.zeros((*values.shape[:-1], stride), dtype)
            out[..., :n_rows] = upload(values, n_threads)
            return out

        role = (
            padded(task.is_validation, np.uint8) if task.n_training < n_rows else cp.zeros(stride, np.uint8)
        )
        role[n_rows:].fill(PADDING)
        scores = cp.zeros((n_outputs, stride), np.float32)
        scores[:, :n_rows] = upload(task.scores, n_threads)
        return {
            "role": role,
            "target": padded(np.atleast_2d(task.target.T), np.float32),
            "weight": None if task.weights is None else padded(task.weights, np.float32),
            "scores": scores,
            "gradients": self.runs[:n_outputs],
            "hessians": self.runs[n_outputs:],
            "losses": cp.empty((self.most_rounds + 1, 2, 2), np.int64),
            "peaks": cp.empty((n_outputs, 2), np.uint32),
        }

    def _buffers(self, n_nodes: int) -> dict[str, Any]:
        empty, stride, n_places = self.kernels.empty, self.bins.stride, 2 * self.max_leaves
        n_searches = 2 * self.width * -(-self.bins.n_features // GROUP)
        n_trees = self.most_rounds * self.task.loss.n_trees
        buffers = {
            "progress": empty("Progress", 1),
            "round_keys": cp.empty(self.most_rounds, np.int64),
            "words": cp.zeros((stride, 4 if self.is_wide else 1), np.int32),
            "node_of": cp.empty(stride, self.node_id),
            "listed": empty("Listed", stride),
            "nodes": empty("Node", n_nodes),
            "routes": empty("Route", n_nodes),
            "order": empty("Entry", self.max_leaves),
            "builds": empty("Build", 2 * self.width),
            "cursors": cp.empty(2 * self.width, np.int32),
            "pool": cp.empty((4 * self.width, *self.histogram_shape), np.int64),
            "found_merit": cp.empty(n_searches, np.uint64),
            "found": empty("Split", n_searches),
            "place_of": cp.zeros(n_nodes, np.int32),
            "forks": empty("Fork", n_places),
            "measures": empty("Measure", n_places),
            "digit_weights": cp.zeros((n_places if self.task.loss.searches_leaves else 0, DIGITS), np.int64),
            "trees": empty("GrownNode", n_trees * n_places),
            "tree_sizes": cp.empty(n_trees, np.int32),
        }
        buffers["node_of"].fill(n_nodes - 1)
        return buffers

    def _constraints(self, n_nodes: int) -> dict[str, Any]:
        task, monotone, sets = self.task, self.task.limits.monotone, self.task.sets_by_column()
        return {
            "n_columns": min(task.tree_columns, self.bins.n_columns),
            "bounds_search": task.is_constrained,
            "l1": task.l1,
            "min_gain": task.min_split_gain,
            "monotone": None if monotone is None else cp.asarray(monotone),
            "sets": None if sets is None else cp.asarray(sets),
            "n_set_words": 0 if sets is None else len(sets),
            "bounds": None if monotone is None else self.kernels.empty("Bounds", n_nodes),
        }

    def _grower(self, arrays: dict[str, Any], reported_delta: float, progress: Any) -> NDArray[Any]:
        task, limits, scales, struct = self.task, self.task.limits, self.scales, self.kernels.struct
        rows = struct(
            "Rows",
            n_outputs=task.loss.n_trees,
            loss=LOSSES.index(task.loss.kernel),
            reported_delta=reported_delta,
            loss_scale=scales.loss_scale,
            **arrays,
        )
        rules = struct(
            "Rules",
            max_leaves=self.max_leaves,
            max_depth=limits.max_depth,
            min_split_rows=max(limits.min_split_rows, 2 * limits.min_leaf_rows),
            min_leaf_rows=min(limits.min_leaf_rows, self.bins.n_rows),
            max_features=limits.max_features,
            min_hessian=task.min_hessian,
            l2=task.l2,
            learning_rate=task.learning_rate,
            max_step=task.loss.max_step,
            subsample=task.subsample,
            max_thresholds=task.max_thresholds,
            smoothing=task.smoothing,
            word_bits=scales.word_bits,
            total_row_bits=scales.total_row_bits,
            weight_scale=scales.weight_scale,
            width=self.width,
            max_expansions=self.max_expansions,
        )
        return struct(
            "Grower",
            bins=self.bins.struct(),
            rows=rows,
            rules=rules,
            parked=len(self.buffers["nodes"]) - 1,
            constraints=struct("Constraints", **self.constraints),
            **self.buffers | {"progress": progress},
        )
