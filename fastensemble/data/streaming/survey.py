"""The first pass over batches: the schema, what edges are chosen from, and the narrow columns of every row.

Those are the targets, the weights and the codes of categories.
"""

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastensemble.data import edges
from fastensemble.data.device import to_host
from fastensemble.data.encoding import Encoding
from fastensemble.data.large import Contents, Reading
from fastensemble.data.schema import Schema, requested_positions, require_distinct, schema_of, subject_of
from fastensemble.data.sources import Source, open_table
from fastensemble.data.streaming.batch_reading import in_order_of, read_batch
from fastensemble.data.streaming.batches import Batch, Batches, count_of, naming, require_any_rows
from fastensemble.data.streaming.column_survey import ColumnPart, ColumnSurvey, column_part
from fastensemble.data.streaming.matrix import BatchReader, Numbers, StreamedMatrix
from fastensemble.data.streaming.pieces import joined
from fastensemble.data.streaming.vectors import JoinedVectors, Vectors
from fastensemble.data.table import Table
from fastensemble.data.targets import read_weights
from fastensemble.randomness import uniforms
from fastensemble.threads import map_in_threads, threads_for

COMPACTED_BATCHES = 64  # at a time


class BatchSurvey(NamedTuple):
    """`absent` and `sampled` are rows of the whole table, and `draws` belong to the latter."""

    name: str
    n_rows: int
    checksum: int
    layout: Schema
    requested: set[int]
    columns: list[ColumnPart]
    y: Vectors | None
    weights: Vectors | None
    absent: NDArray[np.intp]
    sampled: NDArray[np.intp]
    draws: NDArray[np.float32]


@dataclass
class Surveyor:
    """Surveys one batch, in any process.

    absent        : the rows of weight zero, if `fit` was given the weights.
    least_present : how many other rows are sure to come.

    The other fields are what the batches so far have shown. The result depends on them only if the batches
    bring their own weights.
    """

    reading: Reading
    absent: NDArray[np.intp] | None
    least_present: int
    layout: Schema | None = None
    n_absent: int = 0
    untallied: set[int] = field(default_factory=set)

    def __call__(self, batch: Batch) -> BatchSurvey | None:
        if (n_rows := count_of(batch.X)) == 0:
            return None
        reading = self.reading
        layout, source = self._arranged(open_table(batch.X))
        requested, undecided = self._categorical_columns(layout)
        read = read_batch(batch, source, layout.labels, reading)
        absent, n_absent_before = self._absent_rows(batch.first_row, n_rows, read.weights)
        present = np.delete(np.arange(n_rows), absent) if len(absent) else None
        drawn, draws = self._sample(batch.first_row - n_absent_before, n_rows - len(absent))
        sampled = drawn if present is None else present[drawn]

        def part(position: int) -> ColumnPart:
            column, subject = read.columns[position], subject_of(layout.labels, position)
            if reading.schema is not None:
                reading.schema.encoding(position).require_same_kind(column, subject)
            is_categorical = None if position in undecided else position in requested
            tallies = reading.trains and position not in self.untallied
            return column_part(column, is_categorical, batch.first_row, present, sampled, tallies)

        return BatchSurvey(
            name=batch.name,
            n_rows=n_rows,
            checksum=read.checksum,
            layout=layout,
            requested=requested,
            columns=map_in_threads(part, range(layout.n_columns), threads_for(n_rows, reading.n_threads)),
            y=read.y,
            weights=read.weights,
            absent=batch.first_row + absent,
            sampled=batch.first_row + sampled,
            draws=draws,
        )

    def _arranged(self, source: Source) -> tuple[Schema, Source]:
        """The columns of the fitted model or else of the first batch, and the source in their order."""
        if (schema := self.reading.schema) is not None:
            layout = Schema(schema.n_columns, schema.labels)
            return layout, layout.aligned(source, self.reading.estimator_name)
        require_distinct(source.labels)
        layout = self.layout or Schema(source.n_columns, source.labels)
        return layout, in_order_of(layout, source)

    def _categorical_columns(self, layout: Schema) -> tuple[set[int], set[int]]:
        """Those that must be categorical, and those whose values decide it."""
        if (schema := self.reading.schema) is not None:
            return set(schema.level_counts), set(schema.empty)
        requested = requested_positions(self.reading.categorical_features, layout)
        return requested, set(range(layout.n_columns)) - requested

    def _sample(self, n_before: int, n_present: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """Which of a batch's present rows may end in the sample, and their draws."""
        draws = uniforms(edges.SAMPLE_KEY, n_present, n_before)
        n_known = max(n_before + n_present, self.least_present)
        drawn = np.flatnonzero(_is_sampled(draws, n_known) & self.reading.trains)
        return drawn, draws[drawn]

    def _absent_rows(
        self, first_row: int, n_rows: int, weights: Vectors | None
    ) -> tuple[NDArray[np.intp], int]:
        """Those of a batch, and how many come before it."""
        if self.absent is not None:
            start, stop = np.searchsorted(self.absent, [first_row, first_row + n_rows]).tolist()
            return self.absent[start:stop] - first_row, start
        return np.flatnonzero([] if weights is None else weights.arrays[0] == 0), self.n_absent


class Survey:
    """The surveys of the batches, added up in their order."""

    def __init__(self, surveyor: Surveyor, first: BatchSurvey) -> None:
        self.surveyor, self.layout = surveyor, first.layout
        surveyor.layout = first.layout
        self.columns = [ColumnSurvey(subject_of(first.layout.labels, at)) for at in range(len(first.columns))]
        self.y, self.weights = JoinedVectors("y", first.y), JoinedVectors("sample_weight", first.weights)
        self.requested, self.n_rows = first.requested, 0
        self.checksums: dict[int, int] = {}  # by the first row of each batch
        self.absent, self.sampled, self.draws = [first.absent[:0]], first.sampled[:0], first.draws[:0]

    def add(self, batch: BatchSurvey) -> None:
        self.y.add(batch.y)
        self.weights.add(batch.weights)
        for position, (column, part) in enumerate(zip(self.columns, batch.columns, strict=True)):
            column.add(part)
            if column.tallies is None:
                self.surveyor.untallied.add(position)
        self.checksums[self.n_rows] = batch.checksum
        self.absent.append(batch.absent)
        self.n_rows += batch.n_rows
        self.surveyor.n_absent += len(batch.absent)
        self.sampled, self.draws = np.append(self.sampled, batch.sampled), np.append(self.draws, batch.draws)
        if len(self.draws) > 1.5 * edges.SAMPLE_ROWS or len(self.checksums) % COMPACTED_BATCHES == 0:
            self._compact()

    def contents(self, source: Batches) -> Contents:
        self._compact()
        reading, encodings, codes = self.surveyor.reading, {}, {}
        for position, column in enumerate(self.columns):
            earlier = None if reading.schema is None else reading.schema.encoding(position)
            encoding = column.encoding(earlier, position in self.requested, reading.trains)
            encodings[position] = encoding
            if encoding.levels is not None:
                codes[position] = column.final_codes(encoding)
        schema = schema_of(self.layout.n_columns, self.layout.labels, encodings)
        starts = np.array([*self.checksums, self.n_rows])
        reader = BatchReader(schema, self.checksums, reading)
        matrix = StreamedMatrix(source, starts, reader, self._numbers(encodings))
        table = Table(self.n_rows, schema.n_columns, matrix, codes)
        return Contents(schema, table, self.y.whole(), self.weights.whole())

    def _numbers(self, encodings: dict[int, Encoding]) -> Numbers:
        """What the edges of the numeric columns are chosen from."""
        sample, tallies = {}, {}
        for position, column in enumerate(self.columns):
            encoding = encodings[position]
            if encoding.levels is None and self.surveyor.reading.trains:
                sample[position] = encoding.encode(joined(column.sample), column.subject)
                for tally in column.tallies or ():
                    tallies[position] = encoding.encode(tally.values, column.subject), tally.counts
        return Numbers(self.sampled, sample, np.concatenate(self.absent), tallies)

    def _compact(self) -> None:
        is_kept = _is_sampled(self.draws, self.n_rows - self.surveyor.n_absent)
        self.sampled, self.draws = self.sampled[is_kept], self.draws[is_kept]
        for column in self.columns:
            column.compact(is_kept)


def survey(source: Batches, reading: Reading) -> Contents:
    weights, absent = to_host(reading.sample_weight), None
    if weights is not None:
        absent = np.flatnonzero([] if isinstance(weights, Real) else read_weights(weights, len(weights)) == 0)
    least_present = source.least_rows - (0 if absent is None else len(absent))
    surveyor = Surveyor(replace(reading, sample_weight=None), absent, least_present, source.layout)
    total = None
    for batch in source.map(surveyor):
        if batch is not None:
            total = total or Survey(surveyor, batch)
            with naming(batch.name):
                total.add(batch)
    require_any_rows(0 if total is None else total.n_rows)
    assert total is not None
    return total.contents(source)


def _is_sampled(draws: NDArray[np.float32], n_rows: int) -> NDArray[np.bool_]:
    """As in `sample_rows`. More rows lower the bar, so a row that is dropped is never missed later."""
    return draws < edges.SAMPLE_ROWS / max(n_rows, 1)
