"""The device memory of one booster, and the structs that describe it to the kernels.

`fastensemble_kernels/cuda/boosting/state.cuh` explains the words.
"""

from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.arithmetic import Scales, most_leaves
from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.backends.cuda.bins import PANEL, DeviceBins
from fastensemble.backends.cuda.memory import upload
from fastensemble.backends.cuda.programs import program
from fastensemble_kernels.layout import MAX_BINS

LOSSES = ["squared_error", "quantile", "huber", "poisson", "gamma", "tweedie"]
LOSSES += ["logistic", "exponential", "softmax", "custom"]
PADDING = 2
MAX_WIDTH, GROUP, DIGITS = 256, 4, 256
MAX_PACKED_ROWS = 2**25  # beyond which a histogram's hessian and count no longer fit one integer
NODE_IDS = np.uint8, np.uint16, np.uint32
POOL_BYTES = 2**30  # of histograms, unless the four that a step needs are larger
EXPANSIONS_PER_LEAF = 12
REPORT_BYTES = 2**25  # of trees that wait on the device
BATCH_CELLS = 3 * 10**10  # rows times features times trees: a fraction of a second, so that Ctrl-C is noticed


class Workspace:
    """`rows`, `buffers` and `constraints` hold the fields of `Rows`, `Grower` and `Constraints` by name.

    runs        : the gradients of each output, and then the hessians.
    most_rounds : that are grown before the host takes their trees.
    """

    def __init__(self, bins: DeviceBins, task: BoostingTask, n_threads: int) -> None:
        self.bins, self.task, self.scales = bins, task, Scales.of(task)
        self.is_wide = task.wide or bins.n_rows >= MAX_PACKED_ROWS
        self.n_groups = -(-bins.n_features // GROUP)
        possible_leaves = most_leaves(task.limits, bins.n_rows)
        self.max_leaves = min(task.limits.max_leaves, possible_leaves)
        self.n_places = 2 * self.max_leaves
        n_expansions = min(EXPANSIONS_PER_LEAF * self.max_leaves, possible_leaves)
        self.max_expansions = n_expansions if n_expansions < possible_leaves else 2**40
        self.parked = 2 * n_expansions + 1  # the last node
        self.node_id = next(np.dtype(kind) for kind in NODE_IDS if self.parked <= np.iinfo(kind).max)
        is_constrained = task.is_constrained or task.min_split_gain > 0 or task.tree_columns < bins.n_columns
        self.kernels = program(
            "boosting",
            WIDE=int(self.is_wide),
            NODE_ID=f"u{8 * self.node_id.itemsize}",
            CONSTRAINED=int(is_constrained),
        )

        self.histogram_shape = bins.n_panels, MAX_BINS, 2 + self.is_wide, PANEL
        affordable = POOL_BYTES // (4 * 8 * int(np.prod(self.histogram_shape)))
        widest_level = 2 ** min(task.limits.max_depth, 31) // 4
        self.width = max(min(MAX_WIDTH, self.max_leaves - 2, widest_level, affordable), 1)
        round_bytes = task.loss.n_trees * self.n_places * self.kernels.dtype("GrownNode").itemsize
        round_cells = task.loss.n_trees * max(bins.n_rows, 10**6) * max(bins.n_features, PANEL)
        self.most_rounds = max(min(REPORT_BYTES // round_bytes, BATCH_CELLS // round_cells), 1)

        self.runs = cp.zeros((task.loss.n_outputs + task.loss.n_hessians, bins.stride), np.float32)
        self.rows = self._rows(n_threads)
        self.buffers = self._buffers()
        self.constraints = self._constraints()

    def grower(self, rows: dict[str, Any], reported_delta: float, progress: Any) -> NDArray[Any]:
        """The kernels' argument. Those of one workspace differ only in what is given here."""
        task, limits, scales, struct = self.task, self.task.limits, self.scales, self.kernels.struct
        loss = {"loss": LOSSES.index(task.loss.kernel), "loss_scale": scales.loss_scale}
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
            rows=struct("Rows", n_outputs=task.loss.n_trees, reported_delta=reported_delta, **loss, **rows),
            rules=rules,
            parked=self.parked,
            constraints=struct("Constraints", **self.constraints),
            **self.buffers | {"progress": progress},
        )

    def _rows(self, n_threads: int) -> dict[str, Any]:
        task, n_rows, stride = self.task, self.bins.n_rows, self.bins.stride
        n_outputs = task.loss.n_outputs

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

    def _buffers(self) -> dict[str, Any]:
        empty, stride = self.kernels.empty, self.bins.stride
        n_nodes, n_places = self.parked + 1, self.n_places
        n_searches = 2 * self.width * self.n_groups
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
        buffers["node_of"].fill(self.parked)
        return buffers

    def _constraints(self) -> dict[str, Any]:
        task, monotone, sets = self.task, self.task.limits.monotone, self.task.sets_by_column()
        return {
            "n_columns": min(task.tree_columns, self.bins.n_columns),
            "bounds_search": task.is_constrained,
            "l1": task.l1,
            "min_gain": task.min_split_gain,
            "monotone": None if monotone is None else cp.asarray(monotone),
            "sets": None if sets is None else cp.asarray(sets),
            "n_set_words": 0 if sets is None else len(sets),
            "bounds": None if monotone is None else self.kernels.empty("Bounds", self.parked + 1),
        }
