"""Trees packed for prediction on the CPU."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.binner import Binner
from fastensemble.data.features import Features, starts_of
from fastensemble.data.table import Table
from fastensemble.model.packing import count_splits, packed, ranks_of
from fastensemble.model.trees import Trees
from fastensemble.threads import map_in_threads, row_ranges
from fastensemble_kernels.cpu import few_rows
from fastensemble_kernels.cpu.links import IDENTITY, TWO_COLUMN_LINKS, link_rows
from fastensemble_kernels.cpu.packing import MAX_NAMES
from fastensemble_kernels.cpu.predict import Batch, run_trees
from fastensemble_kernels.cpu.sweep import SET_BYTES, SWEEP_ROWS
from fastensemble_kernels.layout import padded_rows
from fastensemble_kernels.structs import allocate

MAX_USED_FEATURES = 2**32 // padded_rows(SWEEP_ROWS)  # a walk counts the bins of a batch in 32 bits
FEW_ROWS, FEW_CELLS = 32, 2**18
INDEX_DTYPES = np.dtype(np.int32), np.dtype(np.int64)
BATCH_BYTES, MAX_BATCH_ROWS = 2**22, 32768
THREADED_WORK = 600_000  # about 0.4 ms, in rows times trees or features
WALK_COST = 16  # of a large tree, in small ones


class Predictor:
    """`divisor` divides the sum of the trees."""

    def __init__(
        self, features: Features, trees: Trees, baseline: NDArray[np.float64], divisor: float
    ) -> None:
        is_used = np.zeros(len(features) + 1, bool)  # the spare place takes the leaves
        is_used[trees.feature] = True
        bin_row = (np.cumsum(is_used) - is_used).astype(np.int32)
        self.n_used, self.n_trees, self.n_outputs = int(bin_row[-1]), len(trees), len(baseline)
        if self.n_used > MAX_USED_FEATURES:
            raise ValueError(
                f"The trees use {self.n_used} features, but at most {MAX_USED_FEATURES} can be used."
            )
        self.baseline, self.divisor, self.width = baseline, divisor, trees.values.shape[1]
        self.row_cost = self.n_used + int(np.where(count_splits(trees.start) < MAX_NAMES, 1, WALK_COST).sum())
        self.packed, tested = packed(trees, self.n_outputs, bin_row)
        self._most_rules = int(np.diff(self.packed.crowns.rule_start).max(initial=0))
        self.binner = Binner(features, np.flatnonzero(is_used[:-1]), tested)
        self._row_models: dict[Any, few_rows.RowModel] = {}

    def predict(self, table: Table, link: int, n_threads: int) -> NDArray[np.float64]:
        """(rows, outputs), or two columns of probabilities for the logistic links."""
        is_few = table.n_rows <= FEW_ROWS and table.n_rows * table.n_columns <= FEW_CELLS
        if is_few and not table.columns and table.resident is None and not table.is_streamed:
            block = table.matrix if table.selection is None else table.matrix_rows()
            numbers = np.asarray(block.toarray() if table.is_sparse else block, np.float64)
            if (few := self.predict_few(numbers, link)) is not None:
                return few
        out = np.empty((table.n_rows, self.out_width(link)))

        def predict_range(rows: slice) -> None:
            batch = self._batch(table, rows)
            run_trees(self.packed, 0, self.n_trees, batch)
            self._link(batch, link, self.divisor, out[rows])

        self._over_ranges(predict_range, table, n_threads)
        return out

    def predict_few(self, rows: NDArray[Any], link: int) -> NDArray[np.float64] | None:
        """The short way for a few rows of plain floats, or None if they cannot take it."""
        model = self._row_models.get(rows.dtype) or self._row_model(rows.dtype)
        if model is None:
            return None
        out = np.empty((len(rows), self.out_width(link)))
        few_rows.dense_rows_kernel(rows.dtype).unchecked(model.address, link, id(rows), id(out))
        return out

    def predict_few_sparse(self, rows: Any, link: int) -> NDArray[np.float64] | None:
        """The same for a CSR matrix, unless its arrays are out of the ordinary."""
        data, indices, starts = rows.data, rows.indices, rows.indptr
        are_plain = type(data) is type(indices) is type(starts) is np.ndarray
        if not (are_plain and data.ndim == indices.ndim == starts.ndim == 1):
            return None
        model = self._row_models.get(data.dtype) or self._row_model(data.dtype)
        if model is None or indices.dtype != starts.dtype or indices.dtype not in INDEX_DTYPES:
            return None
        out = np.empty((rows.shape[0], self.out_width(link)))
        kernel = few_rows.sparse_rows_kernel(data.dtype, indices.dtype).unchecked
        is_sound = kernel(model.address, link, id(data), id(indices), id(starts), rows.shape[1], id(out))
        return out if is_sound else None

    def staged(
        self, table: Table, link: int, stage_ends: Iterable[int], n_threads: int
    ) -> Iterator[NDArray[np.float64]]:
        """The predictions of the first trees, for each number of them in `stage_ends`."""
        batches = self._over_ranges(lambda rows: (rows, self._batch(table, rows)), table, n_threads)
        for done, end, divisor in self.stages(stage_ends):
            out = np.empty((table.n_rows, self.out_width(link)))
            for rows, batch in batches:
                run_trees(self.packed, done, end, batch)
                self._link(batch, link, divisor, out[rows])
            yield out

    def stages(self, stage_ends: Iterable[int]) -> Iterator[tuple[int, int, float]]:
        """Each stage's first tree, the end of its trees, and what divides the sum so far."""
        for done, end in pairwise([0, *stage_ends]):
            if not done <= end <= self.n_trees:
                raise ValueError(f"A stage cannot end at tree {end} of {self.n_trees}, after tree {done}.")
            yield done, end, self.divisor * end / self.n_trees if self.divisor > 1 else 1

    def leaves(self, table: Table, n_threads: int) -> NDArray[np.int32]:
        """(rows, trees): the node that each row ends in, counted from its tree's root."""
        out = np.empty((table.n_rows, self.n_trees), np.int32)

        def apply_range(rows: slice) -> None:
            batch = self._batch(table, rows)
            batch.leaves = np.empty((self.n_trees, batch.n_rows), np.int32)
            run_trees(self.packed, 0, self.n_trees, batch)
            out[rows] = batch.leaves.T

        self._over_ranges(apply_range, table, n_threads)
        return out

    def out_of_bag_sums(self, table: Table, in_bag: NDArray[np.uint8], n_threads: int) -> NDArray[np.float64]:
        """Each row's sum over the trees whose bit for it is clear in `in_bag` (trees, bytes)."""
        out = np.empty((table.n_rows, self.n_outputs))

        def sum_range(rows: slice) -> None:
            batch = self._batch(table, rows)
            batch.in_bag, batch.bag_stride, batch.first_row = in_bag, in_bag.shape[1], rows.start
            run_trees(self.packed, 0, self.n_trees, batch)
            self._link(batch, IDENTITY, 1, out[rows])

        self._over_ranges(sum_range, table, n_threads)
        return out

    def out_width(self, link: int) -> int:
        return self.n_outputs + (link in TWO_COLUMN_LINKS)

    def _over_ranges(self, function: Callable[[slice], Any], table: Table, n_threads: int) -> list[Any]:
        self.binner.prepare(table)
        n_threads = min(n_threads, 1 + table.n_rows * self.row_cost // THREADED_WORK)
        most_rows = min(BATCH_BYTES // (self.n_used + 8 * self.n_outputs) + 1, MAX_BATCH_ROWS)
        return map_in_threads(function, row_ranges(table.n_rows, n_threads, most_rows, SWEEP_ROWS), n_threads)

    def _batch(self, table: Table, rows: slice) -> Batch:
        n_rows = rows.stop - rows.start
        stride = padded_rows(n_rows + -n_rows % SWEEP_ROWS)
        totals = np.repeat(self.baseline, stride) if self.width == 1 else np.tile(self.baseline, n_rows)
        bins = allocate((max(self.n_used, 1), stride), np.uint8, zeroed=False)
        self.binner.bin_rows(table, rows, bins)
        answers = allocate((self._most_rules, SET_BYTES), np.uint8, zeroed=False)
        return Batch(n_rows=n_rows, stride=stride, bins=bins, answers=answers, totals=totals)

    def _link(self, batch: Batch, link: int, divisor: float, out: NDArray[np.float64]) -> None:
        steps = (1, batch.stride) if self.width == 1 else (self.width, 1)
        link_rows(link, batch.totals, *steps, len(out), self.n_outputs, divisor, out, out.shape[1])

    def _row_model(self, dtype: np.dtype[Any]) -> few_rows.RowModel | None:
        is_small = self.n_used <= few_rows.MAX_FEATURES and len(self.packed.nodes) <= few_rows.MAX_NODES
        if dtype not in (np.float32, np.float64) or not is_small:
            return None
        columns = self.binner.column
        model = few_rows.RowModel(
            trees=self.packed,
            ranks=ranks_of(self.packed, self.n_used),
            n_trees=self.n_trees,
            n_features=self.n_used,
            column=columns,
            table_start=self.binner.table_start,
            tables=self.binner.search_tables(dtype).ctypes.data,
            baseline=self.baseline,
            divisor=self.divisor,
            zero_bins=self.binner.zero_bins,
            by_column=np.argsort(columns),
            column_start=starts_of(np.bincount(columns)),
            n_columns=int(columns.max(initial=-1)) + 1,
        )
        return self._row_models.setdefault(dtype, model)
