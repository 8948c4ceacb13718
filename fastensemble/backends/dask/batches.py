"""A Dask table as the leading worker sees it: batches that are visited where they lie."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastensemble.backends.dask.crew import Crew, Post
from fastensemble.backends.interface import Backend, Placed
from fastensemble.data.schema import Schema
from fastensemble.data.sources import open_frame
from fastensemble.data.streaming.batches import Batch, Batches, count_of, naming

R = TypeVar("R")


class Partition(NamedTuple):
    table: str  # the argument of `fit`
    position: int
    rank: int  # of the worker that holds it
    first_row: int
    n_rows: int
    needs_checksum: bool

    def batch(self, post: Post) -> Batch:
        rows = post.partitions[self.table][self.position]
        name = f"partition {self.position} of {self.table}"
        return Batch(rows, None, None, self.first_row, name, self.needs_checksum)


class Partitions(Batches, Placed):
    def __init__(self, backend: Backend, crew: Crew, table: str, has_checkpoint: bool) -> None:
        self.backend, self.crew, self.table = backend, crew, table
        found = crew.ask(describe_partitions, [(table,)] * crew.size)
        self.parts: list[Partition] = []
        first_row = 0
        for position, rank in sorted((position, rank) for rank, own in enumerate(found) for position in own):
            n_rows, layout = found[rank][position]
            if n_rows and self.layout is None:
                self.layout = layout
            self.parts.append(Partition(table, position, rank, first_row, n_rows, has_checkpoint))
            first_row += n_rows
        self.least_rows = first_row

    def map(self, function: Callable[[Batch], R]) -> Iterator[R]:
        """All the workers go through their partitions at once. The first partition's error is raised."""
        orders = [
            (function, [part for part in self.parts if part.rank == rank]) for rank in range(self.crew.size)
        ]
        results = self.crew.ask(read_partitions, orders)
        for part in self.parts:
            if isinstance(result := results[part.rank].pop(part.position), Exception):
                raise result
            yield result

    def __repr__(self) -> str:
        return f"Partitions({self.table!r})"


def describe_partitions(post: Post, table: str) -> Mapping[int, tuple[int, Schema]]:
    """By position: the number of rows, and the columns."""
    return {at: (count_of(rows), _layout_of(rows)) for at, rows in post.partitions[table].items()}


def _layout_of(rows: Any) -> Schema:
    frame = open_frame(rows)
    return Schema(np.shape(rows)[-1]) if frame is None else Schema(frame.n_columns, frame.labels)


def read_partitions(post: Post, function: Callable[[Batch], Any], parts: list[Partition]) -> dict[int, Any]:
    """By position, up to the first partition with a fault, which has the error in place of a result."""
    results = {}
    for part in parts:
        post.mesh.require_open()
        batch = part.batch(post)
        try:
            with naming(batch.name):
                results[part.position] = function(batch)
        except (ValueError, TypeError) as error:
            return results | {part.position: error}
    return results
