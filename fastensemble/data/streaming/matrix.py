"""The numeric columns of a surveyed source, which are read again when their bins are needed."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastensemble.data import edges
from fastensemble.data.binner import Binner
from fastensemble.data.column import NUMBERS, Column
from fastensemble.data.encoding import PLAIN
from fastensemble.data.features import Features
from fastensemble.data.large import Reading
from fastensemble.data.schema import Schema, subject_of
from fastensemble.data.scratch import allocate_bins
from fastensemble.data.sources import open_table
from fastensemble.data.streaming.batch_reading import read_batch
from fastensemble.data.streaming.batches import Batch, Batches, count_of
from fastensemble.data.streaming.column_survey import Tally
from fastensemble.data.table import ALL_ROWS, BinKey, LargeMatrix, RoundedIntegers, Rows, Sampling, Table
from fastensemble.randomness import sample_rows
from fastensemble.threads import map_in_threads, row_ranges, threads_for

R = TypeVar("R")
SAME_BATCHES = "The source must give the same batches, in the same order, each time it is read."
TASK_ROWS = 2**16


class Numbers(NamedTuple):
    """What the survey kept of the numeric columns.

    `sample` has their values in the `sampled` rows. `tallies` have the distinct values and their counts in
    all but the `absent` rows, for the columns that have few.
    """

    sampled: NDArray[np.intp]
    sample: dict[int, NDArray[Any]]
    absent: NDArray[np.intp]
    tallies: dict[int, tuple[NDArray[Any], NDArray[np.int64]]]


@dataclass(frozen=True)
class BatchReader:
    """Gives the numeric columns of a batch, or None for an empty one. `checksums` are by first row."""

    schema: Schema
    checksums: dict[int, int]
    reading: Reading

    def __call__(self, batch: Batch) -> Table | None:
        if count_of(batch.X) == 0:
            return None
        schema = self.schema
        source = schema.aligned(open_table(batch.X), "the model")
        read = read_batch(batch, source, schema.labels, self.reading)
        if read.checksum != self.checksums.get(batch.first_row):
            raise ValueError(f"The rows have changed since the first pass. {SAME_BATCHES}")
        matrix = source.matrix if isinstance(source.matrix, np.ndarray) and not source.loose else None
        columns = {}
        rounded: tuple[RoundedIntegers, ...] = ()
        for position, column in enumerate(read.columns):
            encoding = schema.encoding(position)
            if encoding.levels is None and (matrix is None or encoding is not PLAIN):
                subject = subject_of(schema.labels, position)
                columns[position] = encoding.encode(column, subject)
                if encoding.origin:
                    rounded += encoding.rounded_integers(column, position, subject)
        return Table(source.n_rows, schema.n_columns, matrix, columns, rounded=rounded)


class StreamedMatrix(LargeMatrix):
    """`starts` has the first row of each batch that has rows, and the number of rows."""

    def __init__(
        self, source: Batches, starts: NDArray[np.int64], reader: BatchReader, numbers: Numbers
    ) -> None:
        self.source, self.starts, self.reader, self.numbers = source, starts, reader, numbers
        self.n_rows, self.directory = int(starts[-1]), source.directory
        self.checksum = hashlib.sha256(repr(reader.checksums).encode()).hexdigest()
        self.bins: dict[BinKey, NDArray[np.uint8]] = {}
        self._lock = threading.Lock()

    def __getitem__(self, index: tuple[Rows, int]) -> NDArray[Any]:
        rows, position = index
        stored = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        return self.values_at(stored, [position])[position]

    def edges(self, table: Table, positions: list[int], sampling: Sampling, n_threads: int) -> edges.ByColumn:
        rows = sample_rows(sampling.key, table.n_rows, sampling.n_rows)
        sample = Table(len(rows), table.n_columns, None, self.values_at(table.stored_rows(rows), positions))
        is_whole = table.n_rows <= sampling.n_rows
        rows_read = ALL_ROWS if is_whole else np.arange(len(rows))  # positions mark it as a sample
        found = edges.edges_of_rows(sample, positions, rows_read, sampling, n_threads)
        tallies = self._tallies(table, [at for at in positions if at not in found])
        for position, tally in tallies.items():
            found[position] = edges.edges_of_tally(*tally, table.n_rows, sampling)
        return found

    def values_at(self, rows: NDArray[np.intp], positions: list[int]) -> dict[int, NDArray[Any]]:
        sampled, sample = self.numbers.sampled, self.numbers.sample
        if sample.keys() >= set(positions) and (not positions or np.isin(rows, sampled).all()):
            places = np.searchsorted(sampled, rows)
            return {at: sample[at][places] for at in positions}
        distinct, places = np.unique(rows, return_inverse=True)
        parts = [part for _, part in self._pass(partial(_values_in, distinct, positions))]
        return {at: np.concatenate([part[at] for part in parts])[places] for at in positions}

    def bins_of(self, features: Features, chosen: NDArray[np.intp]) -> list[NDArray[np.uint8]]:
        keys = features.bin_keys(chosen)
        with self._lock:
            if not all(key in self.bins for key in keys):
                self._bin(features)
            return [self.bins[key] for key in keys]

    def move_bins(
        self, features: Features, chosen: NDArray[np.intp], copies: list[NDArray[np.uint8]]
    ) -> None:
        self.bins = dict(zip(features.bin_keys(chosen), copies, strict=True))

    def _bin(self, features: Features) -> None:
        """All the numeric features at once, which may save a pass later."""
        chosen = np.flatnonzero(~features.is_categorical)
        bins = allocate_bins((len(chosen), self.n_rows), self.directory)
        bin_batch = partial(binned_rows, Binner(features, chosen), self.reader.reading.n_threads)
        for first_row, part in self._pass(bin_batch):
            bins[:, first_row : first_row + part.shape[1]] = part
        self.bins |= zip(features.bin_keys(chosen), bins, strict=True)

    def _tallies(
        self, table: Table, positions: list[int]
    ) -> dict[int, tuple[NDArray[Any], NDArray[np.int64]]]:
        if not positions:
            return {}
        is_present = np.zeros(self.n_rows, bool)
        is_present[table.stored_rows(ALL_ROWS)] = True
        absent = np.flatnonzero(~is_present)
        known = self.numbers.tallies if np.array_equal(absent, self.numbers.absent) else {}
        totals: dict[int, Tally] = {}
        if rest := [at for at in positions if at not in known]:
            for _, part in self._pass(partial(_tallies_in, absent, rest)):
                for at, tally in part.items():
                    totals[at] = Tally.merged([totals[at], tally]) if at in totals else tally
        return {at: known.get(at) or (totals[at].values.values, totals[at].counts) for at in positions}

    def _pass(self, function: Callable[[Table, int], R]) -> Iterator[tuple[int, R]]:
        """The first row of each batch, and the function's result for its numeric columns and that row."""
        n_rows, name = 0, "its start"
        for result in self.source.map(partial(_on_numbers, self.reader, function)):
            if result is not None:
                name, count, value = result
                yield n_rows, value
                n_rows += count
        if n_rows != self.n_rows:
            raise ValueError(
                f"The source had {self.n_rows} rows in the first pass, but now ends after {name}, with "
                f"{n_rows}. {SAME_BATCHES}"
            )


def _on_numbers(
    reader: BatchReader, function: Callable[[Table, int], R], batch: Batch
) -> tuple[str, int, R] | None:
    table = reader(batch)
    return None if table is None else (batch.name, table.n_rows, function(table, batch.first_row))


def _within(rows: NDArray[np.intp], table: Table, first_row: int) -> NDArray[np.intp]:
    start, stop = np.searchsorted(rows, [first_row, first_row + table.n_rows])
    return rows[start:stop] - first_row


def _values_in(rows: NDArray[np.intp], positions: list[int], table: Table, first_row: int) -> dict[int, Any]:
    return {at: table.column(at, _within(rows, table, first_row)) for at in positions}


def _tallies_in(
    absent: NDArray[np.intp], positions: list[int], table: Table, first_row: int
) -> dict[int, Tally]:
    rows = np.delete(np.arange(table.n_rows), _within(absent, table, first_row))
    return {at: Tally.of(Column(NUMBERS, table.column(at, rows))) for at in positions}


def binned_rows(binner: Binner, n_threads: int, table: Table, first_row: int = 0) -> NDArray[np.uint8]:
    """(features, rows) of one batch."""
    bins = np.empty((len(binner.chosen), table.n_rows), np.uint8)
    n_threads = threads_for(table.n_rows, n_threads)
    ranges = row_ranges(table.n_rows, n_threads, TASK_ROWS)
    map_in_threads(lambda rows: binner.bin_rows(table, rows, bins, rows.start), ranges, n_threads)
    return bins
