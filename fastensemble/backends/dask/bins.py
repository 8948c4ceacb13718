"""Binning each partition where it lies, and sending the bins to the workers that train on them."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.dask.batches import Partition, Partitions
from fastensemble.backends.dask.crew import LEADER, Crew, Post
from fastensemble.data.binner import Binner
from fastensemble.data.bins import count_rows, empty_bins
from fastensemble.data.features import Features, starts_of
from fastensemble.data.streaming.matrix import BatchReader, binned_rows
from fastensemble.data.table import Table
from fastensemble.threads import map_in_threads, row_ranges
from fastensemble_kernels.cpu.binning import fill_panels

PANEL_TASK_ROWS = 2**16


class Piece(NamedTuple):
    """Rows to bin, the first of which is row `first_row` of all the bins.

    With a `partition`, `table` has only the codes of categories, and `reader` adds the numbers.
    """

    first_row: int
    table: Table
    partition: Partition | None = None
    reader: BatchReader | None = None

    def read(self, post: Post) -> Table:
        if self.partition is None or self.reader is None:
            return self.table
        numbers = self.reader(self.partition.batch(post))
        assert numbers is not None  # a piece has rows
        columns = numbers.columns | self.table.columns
        return replace(self.table, matrix=numbers.matrix, columns=columns, rounded=numbers.rounded)


@dataclass
class ClusterBins:
    """The bins of some tables, one after another. They are made once it is known who needs which rows."""

    crew: Crew
    features: Features
    tables: Sequence[Table]

    def shares(self) -> tuple[int, list[range]]:
        """The number under which each worker holds its share, and their rows, in step with the threads."""
        with self.crew.turn:  # members may ask at once
            return self._shares

    @cached_property
    def _shares(self) -> tuple[int, list[range]]:
        threads = starts_of(self.crew.mesh.roster.n_threads)
        ends = (count_rows(self.tables) * threads // threads[-1]).tolist()
        rows = list(map(range, ends[:-1], ends[1:]))
        return self._spread(rows), rows

    def copies(self, n_workers: int) -> int:
        """The number under which the first workers hold all the rows, and the others none."""
        n_rows = count_rows(self.tables)
        return self._spread([range(n_rows * (rank < n_workers)) for rank in range(self.crew.size)])

    def _spread(self, rows_by_rank: list[range]) -> int:
        pieces: list[list[Piece]] = [[] for _ in rows_by_rank]
        first_rows = starts_of([table.n_rows for table in self.tables]).tolist()
        for table, first_row in zip(self.tables, first_rows, strict=False):
            for piece in _pieces_of(table, first_row):
                pieces[LEADER if piece.partition is None else piece.partition.rank].append(piece)
        number, n_columns = next(self.crew.numbers), self.tables[0].n_columns
        orders = [(number, self.features, n_columns, own, rows_by_rank) for own in pieces]
        self.crew.order(spread_bins, orders)
        return number


def _pieces_of(table: Table, first_row: int) -> Iterator[Piece]:
    source = getattr(table.matrix, "source", None)
    if not isinstance(source, Partitions):  # a validation set that was passed in memory
        yield Piece(first_row, table)
        return
    for part in source.parts:
        start, stop = stored = part.first_row, part.first_row + part.n_rows
        codes = {at: column[start:stop] for at, column in table.columns.items()}
        own = Table(part.n_rows, table.n_columns, None, codes)
        if table.selection is not None:  # which ascends
            start, stop = np.searchsorted(table.selection, stored).tolist()
            own = own.take(table.selection[start:stop] - part.first_row)
        if own.n_rows:
            yield Piece(first_row + start, own, part, table.matrix.reader)


def spread_bins(
    post: Post,
    number: int,
    features: Features,
    n_columns: int,
    pieces: list[Piece],
    rows_by_rank: list[range],
) -> None:
    mesh, binner = post.mesh, Binner(features, np.arange(len(features)))
    blocks = {}
    for piece in pieces:
        mesh.require_open()
        blocks[piece.first_row] = binned_rows(binner, post.n_threads, piece.read(post))
    others = [rank for rank in range(mesh.size) if rank != mesh.rank]
    for rank in others:
        mesh.send(rank, _within(blocks, rows_by_rank[rank]))
    rows = rows_by_rank[mesh.rank]
    bins = empty_bins(features, len(rows), n_columns)
    for rank in [mesh.rank, *others]:
        received = _within(blocks, rows) if rank == mesh.rank else mesh.receive(rank)
        for first, block in received.items():
            bins.by_column[:, first : first + block.shape[1]] = block
    del blocks, received  # before the panels take their memory
    ranges = row_ranges(len(rows), post.n_threads, PANEL_TASK_ROWS)
    map_in_threads(lambda some: fill_panels(bins, some.start, some.stop), ranges, post.n_threads)
    post.hold(number, nullcontext(bins))


def _within(blocks: dict[int, NDArray[np.uint8]], rows: range) -> dict[int, NDArray[np.uint8]]:
    """Blocks are (features, rows), by their first row. The result counts from the first of `rows`."""
    parts = {}
    for first, block in blocks.items():
        start, stop = max(first, rows.start), min(first + block.shape[1], rows.stop)
        if start < stop:
            parts[start - rows.start] = block[:, start - first : stop - first]
    return parts
