"""Launching the stages of a boosted tree: which kernels, in which order, and with how many blocks."""

from typing import Any

from numpy.typing import NDArray

from fastensemble.backends.cuda.bins import PANEL
from fastensemble.backends.cuda.programs import processor_count
from fastensemble.backends.cuda.workspace import DIGITS, Workspace
from fastensemble_kernels.layout import MAX_BINS

MAX_SHARE_ROWS, DRAIN_COST, WIDE_TILE = 2**17, 2048, 8  # see histogram.cu
LAST_TILE_COSTS = 0.4, 0.6, 1.0, 1.0  # with up to 8, 16, 24 and 32 features
BATCH_ROWS = 4096  # as in partition.cu
SEARCHERS = 256  # as in split.cu
MOVER_BLOCKS, ROW_BLOCKS = 2, 2  # that a processor holds at once
MAX_LOSS_ROWS = 2**15  # of one block


class Stages:
    """For one grower of a workspace."""

    def __init__(self, space: Workspace, grower: NDArray[Any]) -> None:
        self.space, self.grower, self.launch = space, grower, space.kernels.launch
        self.processors = processor_count()
        at_once = min(-(-space.bins.n_rows // (4 * 512)), ROW_BLOCKS * self.processors)
        self.row_blocks = at_once * -(-space.bins.n_rows // (at_once * MAX_LOSS_ROWS))

    def over_rows(self, kernel: str, *arguments: Any, n_copies: int = 1) -> None:
        self.launch(kernel, (self.row_blocks, n_copies), 512, self.grower, *arguments)

    def find_splits(self, n_steps: int) -> None:
        self.over_rows("make_words")
        self._step("sum_root", "search_root", "plan_first_step", 1)
        n_movers = min(self.space.bins.stride // BATCH_ROWS, MOVER_BLOCKS * self.processors)
        for _ in range(n_steps):
            self.launch("partition_rows", n_movers, 512, self.grower)
            self._step("sum_builds", "search_children", "plan_next_step", 2 * self.space.width)
        self.launch("finish_tree", 1, 512, self.grower)

    def measure_leaves(self) -> None:
        loss = self.space.task.loss
        if not loss.searches_leaves and self.space.task.weights is None:
            return
        self.over_rows("weigh_leaves")
        if loss.searches_leaves:
            for shift in (24, 16, 8, 0):
                self.over_rows("weigh_digits", shift)
                self.launch(
                    "choose_digits", min(self.space.n_places, 8 * self.processors), DIGITS, self.grower
                )
        if loss.kernel == "huber":
            self.over_rows("sum_pulls")
        self.launch("settle_tree", 1, 512, self.grower)

    def renew_rows(self) -> None:
        """Add the new tree to the scores, and at the end of a round, take the next gradients."""
        if self.space.task.loss.kernel in ("softmax", "custom"):
            self.over_rows("update_scores")
            self.evaluate(is_forced=False)
        else:
            self.over_rows("renew_rows")

    def evaluate(self, is_forced: bool) -> None:
        kernel = self.space.task.loss.kernel
        if kernel != "custom":
            self.over_rows(
                "evaluate_softmax" if kernel == "softmax" else "evaluate_pointwise", int(is_forced)
            )

    def _step(self, sum_rows: str, search: str, plan: str, n_new: int) -> None:
        tally_bytes = MAX_BINS * (WIDE_TILE * 20 if self.space.is_wide else PANEL * 8)
        n_blocks, n_shares = self._histogram_blocks(self.space.bins.n_rows + n_new * DRAIN_COST)
        self.launch(sum_rows, n_blocks, 1024, self.grower, n_shares, shared_bytes=tally_bytes)
        self.launch(search, min(n_new * self.space.n_groups, 8 * self.processors), SEARCHERS, self.grower)
        self.launch(plan, 1, 512, self.grower)

    def _histogram_blocks(self, length: int) -> tuple[int, int]:
        """In all, and for each tile but the last. They fill the processors a whole number of times."""
        n_full, last = divmod(self.space.bins.n_features - 1, WIDE_TILE if self.space.is_wide else PANEL)
        last_cost = 1 if self.space.is_wide else LAST_TILE_COSTS[last // 8]
        n_shares = max(int(self.processors / (n_full + last_cost)), 1)
        n_blocks = max(self.processors, n_full * n_shares + 1)
        n_waves = -(-length // (MAX_SHARE_ROWS * n_shares))
        return n_waves * n_blocks, n_waves * n_shares
