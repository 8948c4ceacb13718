"""One batch as columns, targets and weights, with a checksum that shows whether a later pass got the same."""

import zlib
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastensemble.data.column import Column
from fastensemble.data.large import Reading
from fastensemble.data.schema import Schema, subject_of
from fastensemble.data.sources import Label, Source
from fastensemble.data.streaming.batches import Batch
from fastensemble.data.streaming.pieces import checksum_of
from fastensemble.data.streaming.vectors import Vectors, read_batch_weights, read_vectors
from fastensemble.threads import map_in_threads, threads_for

MAX_SPARSE_COLUMNS = 4096


@dataclass(frozen=True)
class BatchColumns:
    columns: list[Column]
    y: Vectors | None
    weights: Vectors | None
    checksum: int


def read_batch(
    batch: Batch, source: Source, labels: tuple[Label, ...] | None, reading: Reading
) -> BatchColumns:
    """`source` is the batch's table, whose columns are in the order of `labels`."""
    if reading.own_targets == "ignored":
        batch = batch._replace(y=None, weights=None)
    elif reading.own_targets == "needed" and batch.y is None:
        raise ValueError(
            "This estimator requires y, but the batches bring none. Name its column, as in "
            "Batches(source, target='price'), or give tuples (X, y)."
        )
    if sparse.issparse(source.matrix) and source.n_columns > MAX_SPARSE_COLUMNS:
        raise ValueError(
            f"X is sparse with {source.n_columns} columns, but batches get a byte for every cell, so at most "
            f"{MAX_SPARSE_COLUMNS} are taken. Pass fit one sparse matrix, whose bins stay sparse."
        )

    is_one_block = isinstance(source.matrix, np.ndarray) and not source.loose  # whose columns may be strided
    block_sum = zlib.crc32(source.matrix.ravel("K").data) if is_one_block and batch.needs_checksum else 0

    def read(position: int) -> tuple[Column, int]:
        column = source.read(position, subject_of(labels, position))
        return column, checksum_of(column) if batch.needs_checksum and not is_one_block else 0

    results = map_in_threads(read, range(source.n_columns), threads_for(source.n_rows, reading.n_threads))
    y, weights = read_vectors(batch.y, "y", source.n_rows), read_batch_weights(batch.weights, source.n_rows)
    vector_sums = [checksum for each in (y, weights) if each is not None for checksum in each.checksums]
    sums = np.array([source.n_rows, *(checksum for _, checksum in results), *vector_sums], np.int64)
    return BatchColumns([column for column, _ in results], y, weights, zlib.crc32(sums.data, block_sum))


def in_order_of(layout: Schema, source: Source) -> Source:
    """The columns in the order of the first batch, which must have had the same ones."""
    if layout.labels is not None and source.labels is not None:
        before, now = set(layout.labels), set(source.labels)
        if before != now:
            lost, gained = (sorted(each, key=str) for each in (before - now, now - before))
            raise ValueError(
                f"The columns differ from those of the first batch: {lost!r:.200} are missing and "
                f"{gained!r:.200} are new. Give every batch the same ones, or choose some with `columns`."
            )
    elif source.n_columns != layout.n_columns:
        raise ValueError(f"X has {source.n_columns} columns, but the first batch had {layout.n_columns}.")
    return layout.aligned(source, "the model")
