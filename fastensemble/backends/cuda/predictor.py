"""Fitted trees on the GPU."""

from collections.abc import Iterable, Iterator
from typing import Any

import cupy as cp
import numpy as np

from fastensemble.backends.cuda.bins import DeviceBinner, place
from fastensemble.backends.cuda.memory import download, explained_shortage, upload
from fastensemble.backends.cuda.programs import program
from fastensemble.data.table import Table
from fastensemble.model.predictor import Predictor
from fastensemble.threads import map_in_threads, row_ranges
from fastensemble_kernels.cpu.links import link_rows

BATCH_CELLS = 2**28


class DeviceTrees:
    """A predictor's packed trees, uploaded once."""

    def __init__(self, host: Predictor, n_threads: int) -> None:
        names = "start", "output", "nodes", "values"
        with explained_shortage("the model", "Use fewer or smaller trees"):
            self.arrays = {name: upload(getattr(host.packed, name), n_threads) for name in names}
        cp.cuda.get_current_stream().synchronize()  # later calls may use other streams
        self.struct = program("tables").struct(
            "PackedTrees", n_trees=host.n_trees, width=host.width, n_outputs=host.n_outputs, **self.arrays
        )


class DevicePredictor:
    """Has the methods of `Predictor`. Results for the host get their link there, and equal the CPU's."""

    def __init__(self, host: Predictor, uploaded: dict[int, Any], stays_on_device: bool) -> None:
        self.host, self.uploaded, self.stays_on_device = host, uploaded, stays_on_device
        self.kernels = program("tables")

    def predict(self, table: Table, link: int, n_threads: int) -> Any:
        with explained_shortage(f"predicting {table.n_rows} rows", "Predict fewer rows at a time"):
            totals = self._baselines(table)
            for rows, batch, _ in self._batches(table, n_threads):
                self._run(batch, 0, self.host.n_trees, totals[rows], n_threads)
            return self._linked(totals, link, self.host.divisor, n_threads)

    def staged(self, table: Table, link: int, stage_ends: Iterable[int], n_threads: int) -> Iterator[Any]:
        with explained_shortage(f"predicting {table.n_rows} rows", "Predict fewer rows at a time"):
            totals, batches = self._baselines(table), list(self._batches(table, n_threads))
            for done, end, divisor in self.host.stages(stage_ends):
                for rows, batch, _ in batches:
                    self._run(batch, done, end, totals[rows], n_threads)
                yield self._linked(totals, link, divisor, n_threads)

    def leaves(self, table: Table, n_threads: int) -> Any:
        with explained_shortage(f"the leaves of {table.n_rows} rows", "Pass fewer rows at a time"):
            out, trees = cp.empty((table.n_rows, self.host.n_trees), np.int32), self._trees(n_threads)
            for rows, batch, _ in self._batches(table, n_threads):
                self.kernels.launch_for_each("find_leaves", rows.stop - rows.start, trees, batch, out[rows])
        return out if self.stays_on_device else download(out, n_threads)

    def _trees(self, n_threads: int) -> Any:
        device = cp.cuda.Device().id
        trees = self.uploaded.get(device) or self.uploaded.setdefault(
            device, DeviceTrees(self.host, n_threads)
        )
        return trees.struct

    def _baselines(self, table: Table) -> Any:
        totals = cp.empty((table.n_rows, self.host.n_outputs), np.float64)
        totals[:] = cp.asarray(self.host.baseline)
        return totals

    def _batches(self, table: Table, n_threads: int) -> Iterator[tuple[slice, Any, Any]]:
        """The rows, their `Batch`, and the bins that it points to."""
        used, n_used = self.host.binner, max(self.host.n_used, 1)
        binner = DeviceBinner(used.features, used.chosen, place(table, n_threads), used.tested)
        for rows in row_ranges(table.n_rows, 1, BATCH_CELLS // n_used + 1):
            count = rows.stop - rows.start
            bins = cp.empty((n_used, count), np.uint8)
            binner.bin_rows(rows, bins, n_threads)
            yield rows, self.kernels.struct("Batch", n_rows=count, stride=count, bins=bins), bins

    def _run(self, batch: Any, first_tree: int, stop_tree: int, totals: Any, n_threads: int) -> None:
        trees = self._trees(n_threads)
        self.kernels.launch_for_each("run_trees", len(totals), trees, batch, first_tree, stop_tree, totals)

    def _linked(self, totals: Any, link: int, divisor: float, n_threads: int) -> Any:
        n_rows, n_outputs = totals.shape
        shape = n_rows, self.host.out_width(link)
        if self.stays_on_device:
            out = cp.empty(shape, np.float64)
            self.kernels.launch_for_each(
                "link_rows", n_rows, link, totals, n_rows, n_outputs, float(divisor), out
            )
            return out
        sums, out = download(totals, n_threads), np.empty(shape)

        def link_range(rows: slice) -> None:
            link_rows(link, sums[rows], n_outputs, 1, len(out[rows]), n_outputs, divisor, out[rows], shape[1])

        map_in_threads(link_range, row_ranges(n_rows, n_threads, 2**18), n_threads)
        return out
