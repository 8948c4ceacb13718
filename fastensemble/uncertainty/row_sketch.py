"""Telling whether a model was fitted on some rows, from a summary of fixed size that holds none of them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.device import DeviceMatrix
from fastensemble.data.training import Examples
from fastensemble.model.ensemble import TreeEnsemble

N_COUNTERS, MOST_COLUMNS = 8192, 6
STANDARD_ERRORS, FEWEST_ROWS = 5, 3  # by which the matches must pass those that chance explains


@dataclass(frozen=True, eq=False)
class RowSketch:
    """A count sketch of the training rows that have no twin.

    columns  : those that are hashed, with the target.
    counters : each of those rows has added 1 or -1 to one of them, as its hash says.
    n_rows   : all the training rows, among which there are `n_pairs` of twins.
    """

    columns: NDArray[np.int64]
    counters: NDArray[np.int8]
    n_rows: int
    n_pairs: int

    @classmethod
    def of(cls, examples: Examples, model: TreeEnsemble) -> Self:
        """It hashes the columns that have the most bins, which tell the most rows apart."""
        n_bins = np.bincount(model.features.column, model.features.n_bins, model.schema.n_columns)
        columns = np.argsort(-n_bins, kind="stable")[:MOST_COLUMNS].astype(np.int64)
        hashes, repeats = np.unique(_row_hashes(examples, columns), return_counts=True)
        counters = np.bincount(*_counters_and_signs(hashes[repeats == 1]), N_COUNTERS)
        return cls(
            columns, counters.clip(-127, 127).astype(np.int8), len(examples), int((repeats == 2).sum())
        )

    def recognises(self, examples: Examples) -> bool:
        """Whether far more of these rows equal a training row than new rows would."""
        counters, signs = _counters_and_signs(np.unique(_row_hashes(examples, self.columns)))
        matches = (self.counters[counters] * signs).sum()
        # Good and Turing's estimate of the matches among new rows, with one more pair in case there is none.
        relative_size = len(examples) / self.n_rows
        by_chance = 2 * (self.n_pairs + 1) * relative_size
        collisions = len(signs) * np.square(self.counters, dtype=float).mean()
        variance = by_chance * (1 + 2 * relative_size) + collisions
        return bool(matches > by_chance + STANDARD_ERRORS * np.sqrt(variance) + FEWEST_ROWS)


def sketch_attribute(examples: Examples, model: TreeEnsemble) -> dict[str, Any]:
    """For a model of quantiles, which may be calibrated later. Rows that are not in memory give None."""
    table = examples.table
    if examples.target.ndim > 1 or table.is_streamed or isinstance(table.matrix, DeviceMatrix):
        return {"row_sketch_": None}
    return {"row_sketch_": RowSketch.of(examples, model)}


def _row_hashes(examples: Examples, columns: NDArray[np.int64]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(examples), np.uint64)
    for values in (examples.target, *map(examples.table.numbers, columns.tolist())):
        hashes ^= np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)  # one NaN, and no -0.0
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _counters_and_signs(hashes: NDArray[np.uint64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    high_bits = (hashes >> np.uint64(40)).astype(np.int64)
    return (high_bits >> 1) % N_COUNTERS, 2 * (high_bits & 1) - 1
