"""Deep trees on the GPU: many trees at once, a level at a time.

`fastensemble_kernels/cuda/forest/state.cuh` explains the words.
"""

from collections.abc import Generator, Sequence
from itertools import pairwise
from typing import Any

import cupy as cp
import numpy as np

from fastensemble.backends.arithmetic import most_leaves
from fastensemble.backends.cuda.bins import DeviceBins
from fastensemble.backends.cuda.memory import download, explained_shortage, free_bytes, upload
from fastensemble.backends.cuda.programs import processor_count, program
from fastensemble.backends.draws import draws_of
from fastensemble.backends.forest_task import ForestTask, Loads, TreeOrder
from fastensemble.backends.limits import NO_LIMIT
from fastensemble.data.features import starts_of
from fastensemble.model.trees import Trees
from fastensemble_kernels.layout import NODE_FIELDS

CRITERIA = {"squared_error": 0, "gini": 0, "entropy": 1, "poisson": 2}
# By queue: the most rows of its nodes, and the threads of its blocks. The first needs no histograms.
QUEUES = ((32, 32), (512, 32), (16_384, 128), (NO_LIMIT, 1024))
RUN_BYTES = 8 * 288
SHARED_BYTES = 2**15  # for a block's histogram; a larger one goes to global memory,
SPARE_CELL_BYTES = 2**30  # where they may take this much
MEMORY_SHARE = 1 / 2  # of what is free, for the trees that grow together
MOST_BATCH_ROWS, MOST_BATCH_TREES = 2**27, 2**15
ROW_BYTES, NODE_BYTES = 64, 300  # a node's bytes include room to grow, the queues and the output


def grow_forest(
    bins: DeviceBins, task: ForestTask, orders: Sequence[TreeOrder], n_threads: int
) -> Generator[Trees, None, None]:
    if task.criterion not in CRITERIA:
        raise ValueError(
            f"criterion={task.criterion!r} is not available with device='cuda'. "
            "Use another criterion, or device='cpu'."
        )
    n_leaves = most_leaves(task.limits, bins.n_rows)
    tree_bytes = bins.n_rows * ROW_BYTES + n_leaves * (2 * NODE_BYTES + 8 * task.width)
    tree_bytes += 8 * task.n_classes**2
    affordable = int(MEMORY_SHARE * free_bytes()) // tree_bytes
    at_most = max(min(affordable, MOST_BATCH_ROWS // bins.n_rows, MOST_BATCH_TREES), 1)
    n_batches = -(-len(orders) // at_most)
    for batch in range(n_batches):
        own = orders[batch * len(orders) // n_batches : (batch + 1) * len(orders) // n_batches]
        with explained_shortage(f"{len(own)} tree(s) on {bins.n_rows} rows", "Raise min_samples_leaf"):
            trees = Grove(bins, task, own, n_threads).grow()
        yield from trees


class Grove:
    """Trees that grow together."""

    def __init__(
        self, bins: DeviceBins, task: ForestTask, orders: Sequence[TreeOrder], n_threads: int
    ) -> None:
        self.bins, self.task, self.orders, self.n_threads = bins, task, orders, n_threads
        self.kernels, self.kept = program("forest"), list[Any]()
        n_trees, half = len(orders), len(orders) * bins.n_rows
        self.max_leaves = min(task.limits.max_leaves, bins.n_rows)
        self.trees = self.kernels.empty("Tree", n_trees)
        roots = np.zeros(n_trees, self.kernels.dtype("Node"))
        roots["key"], roots["tree"] = [order.key for order in orders], np.arange(n_trees)
        roots["start"] = np.arange(n_trees) * bins.n_rows
        self.nodes = cp.asarray(roots[:, None].view(np.uint8))
        self.forest = self.kernels.struct(
            "Forest",
            bins=bins.struct(),
            rules=self._rules(),
            n_trees=n_trees,
            trees=self.trees,
            half=half,
            rows=self._keep(cp.empty(2 * half, np.int32)),
            loads=self._keep(self.kernels.empty("Load", 2 * half)),
            nodes=self.nodes,
        )

    def grow(self) -> list[Trees]:
        self._plant()
        level_starts = self._grow_levels()
        if self.task.limits.max_leaves < NO_LIMIT:
            heaps = cp.empty((len(self.orders), self.max_leaves), np.int32)
            self.kernels.launch("prune_best_first", len(self.orders), 32, self.forest, heaps)
        else:
            levels = list(pairwise(level_starts))
            for kernel, in_turn in (("count_below", levels[::-1]), ("number_children", levels)):
                for first, stop in in_turn:
                    self.kernels.launch_for_each(kernel, stop - first, self.forest, first, stop)
        return self._harvest(level_starts[-1])

    def _keep(self, array: Any) -> Any:
        """For arrays that only the structs refer to."""
        self.kept.append(array)
        return array

    def _put(self, values: Any, dtype: Any = None) -> Any:
        return None if values is None else self._keep(upload(values, self.n_threads, dtype))

    def _rules(self) -> Any:
        task, limits = self.task, self.task.limits
        first_positions = positions = None
        if task.random_thresholds is not None:
            first_positions, positions = task.random_thresholds.bin_positions()
        return self.kernels.struct(
            "Rules",
            max_leaves=self.max_leaves,
            max_depth=min(limits.max_depth, limits.max_leaves),
            min_split_rows=max(limits.min_split_rows, 2 * limits.min_leaf_rows),
            min_leaf_rows=limits.min_leaf_rows,
            max_features=limits.max_features,
            min_leaf_weight_share=task.min_leaf_weight_share,
            n_classes=task.n_classes,
            n_outputs=task.n_outputs,
            criterion=CRITERIA[task.criterion],
            direction=self._put(limits.monotone, np.int32),
            target=None if task.n_classes else self._put(task.target, np.float64),
            bin_position=self._put(positions),
            first_position=self._put(first_positions),
        )

    def _put_loads(self, loads: Loads) -> dict[str, Any]:
        tables = {name: getattr(loads, name) for name in ("outputs", "output_centres", "output_units")}
        by_row = np.zeros((self.bins.n_rows, 2))
        by_row[:, 0] = loads.weights
        if loads.row_classes is not None:
            by_row[:, 1] = loads.row_classes * (1.0 if self.task.n_classes > 2 else loads.weights)
        elif loads.row_values is not None:
            by_row[:, 1] = loads.row_values
        return {name: self._put(table) for name, table in (tables | {"loads": by_row}).items()}

    def _plant(self) -> None:
        """Draws each tree's rows, and gives them to its root."""
        n_rows, loads_for = self.bins.n_rows, self.task.loads_for
        draws, trees = cp.zeros((len(self.orders), n_rows), np.int32), []
        shared_loads = self._put_loads(loads_for) if isinstance(loads_for, Loads) else None
        for index, order in enumerate(self.orders):
            draws_itself = shared_loads is not None and order.replace and order.draws is None
            own_draws = np.empty(0, np.int32) if draws_itself else draws_of(order, n_rows)
            if not draws_itself:
                upload(own_draws, self.n_threads, out=draws[index])
            loads = loads_for(own_draws)
            tree = self.kernels.struct(
                "Tree",
                bag_key=order.bag_key,
                n_draws=order.n_draws if draws_itself else 0,
                draws=None if draws_itself and order.n_draws == 0 else draws[index],
                **shared_loads or self._put_loads(loads),
                n_columns=self.bins.n_columns if order.columns is None else len(order.columns),
                columns=self._put(order.columns, np.int32),
                weight_unit=loads.weight_unit,
                value_unit=loads.value_unit,
                value_centre=loads.value_centre,
                gain_unit=loads.gain_unit,
            )
            trees.append(tree.view(np.uint8))
        self.trees.set(np.stack(trees))
        self.kernels.launch("draw_bootstraps", (-(-n_rows // 1024), len(trees)), 256, self.forest)
        self.kernels.launch("take_drawn_rows", (-(-n_rows // 512), len(trees)), 512, self.forest)

    def _grow_levels(self) -> list[int]:
        """Returns where each level's nodes start, and where the last one's end."""
        n_trees, n_queues = len(self.orders), len(QUEUES)
        most_rows = np.array([rows for rows, _ in QUEUES], np.int32)
        sizes = [0] * n_queues
        sizes[np.searchsorted(most_rows, self.bins.n_rows)] = n_trees
        members = cp.asarray(np.tile(np.arange(n_trees, dtype=np.int32), (n_queues, 1)))
        level_starts, limits, counts = [0, n_trees], cp.asarray(most_rows), cp.empty(n_queues + 1, np.int32)
        while capacity := 2 * sum(sizes):
            self._make_room(level_starts[-1] + capacity)
            counts.set(np.array([0] * n_queues + level_starts[-1:], np.int32))
            children = cp.empty((n_queues, capacity), np.int32)
            queues = self.kernels.struct(
                "Queues", counts=counts, most_rows=limits, members=children, capacity=capacity
            )
            for queue in reversed(range(n_queues)):
                if sizes[queue]:
                    self._split_queue(queue, members[queue], sizes[queue], len(level_starts) - 2, queues)
            *sizes, n_nodes = counts.get().tolist()
            members = children
            level_starts.append(n_nodes)
        return level_starts[:-1]

    def _make_room(self, n_nodes: int) -> None:
        if n_nodes > len(self.nodes):
            larger = self.kernels.empty("Node", 2 ** n_nodes.bit_length())
            larger[: len(self.nodes)] = self.nodes
            self.nodes, self.forest["nodes"] = larger, larger.data.ptr

    def _split_queue(self, queue: int, members: Any, size: int, depth: int, children: Any) -> None:
        task, threads = self.task, QUEUES[queue][1]
        cells = "classes" if task.n_classes > 2 else "outputs" if task.n_outputs > 1 else "sums"
        kernel, n_runs = f"split_by_{cells}", 2 + (1 if cells == "sums" else task.width)
        n_blocks, cell_bytes = min(size, 256 * processor_count()), n_runs * RUN_BYTES if queue else 0
        spare_cells = None
        if cell_bytes > SHARED_BYTES:
            n_blocks = min(n_blocks, 1024 // threads * processor_count(), SPARE_CELL_BYTES // cell_bytes + 1)
            spare_cells, cell_bytes = cp.empty((n_blocks, cell_bytes), np.uint8), 0
        arguments = self.forest, members, size, depth, children, spare_cells
        self.kernels.launch(kernel, n_blocks, threads, *arguments, shared_bytes=cell_bytes)

    def _harvest(self, n_nodes: int) -> list[Trees]:
        n_classes, width = self.task.n_classes, self.task.width
        trees = self.kernels.download("Tree", self.trees)
        node_starts, value_starts = starts_of(trees["n_nodes"]), starts_of(trees["n_values"] + n_classes)
        trees["first_node"], trees["first_value"] = node_starts[:-1], value_starts[:-1]
        self.trees.set(trees[:, None].view(np.uint8))
        arrays = {name: cp.zeros(int(node_starts[-1]), dtype) for name, dtype in NODE_FIELDS.items()}
        arrays["values"] = cp.zeros((int(value_starts[-1]), width))
        out = self.kernels.struct("Output", **arrays)
        self.kernels.launch_for_each("write_nodes", n_nodes, self.forest, out, n_nodes)
        if n_classes > 2:
            self.kernels.launch_for_each("write_class_shares", n_nodes, self.forest, out, n_nodes)
        elif self.task.n_outputs > 1:
            self.kernels.launch_for_each("write_output_means", n_nodes, self.forest, out, n_nodes)
        nodes = {name: download(array, self.n_threads) for name, array in arrays.items()}
        values, pure_classes = nodes.pop("values"), np.arange(n_classes)
        values[value_starts[:-1, None] + pure_classes, pure_classes] = 1
        return [
            Trees(
                start=np.array([0, stop - first]),
                output=np.zeros(1, np.int32),
                values=values[value_starts[index] : value_starts[index + 1]],
                n_shared=n_classes,
                **{name: array[first:stop] for name, array in nodes.items()},
            )
            for index, (first, stop) in enumerate(pairwise(node_starts))
        ]
