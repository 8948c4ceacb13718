"""A table that is binned once and fitted many times."""

import copy
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing  # which is in scikit-learn's API reference

from fastensemble.data import edges
from fastensemble.data.device import to_host
from fastensemble.data.features import Features, numeric_features
from fastensemble.data.large import Contents, LargeTable, Reading
from fastensemble.data.schema import Schema, requested_positions, subject_of
from fastensemble.data.scratch import Directory, allocate_bins, checked_directory
from fastensemble.data.streaming.batches import Batches, is_parquet
from fastensemble.data.streaming.vectors import own_copy
from fastensemble.data.table import ALL_ROWS, BinKey, LargeMatrix, Rows, Sampling, Table
from fastensemble.data.targets import read_weights
from fastensemble.parameters import MAX_BINS, N_JOBS, check_argument
from fastensemble.threads import thread_count

SLICE_CELLS = 2**23
OTHER_TABLE = (
    "A BinnedTable serves only the models that were fitted on it, or on rows of it. "
    "Pass the rows themselves, or Batches of them."
)


@dataclass(eq=False)
class BinnedMatrix(LargeMatrix):
    """Numeric columns of which only the edges and the bins are left."""

    schema: Schema
    max_bins: int
    column_edges: edges.ByColumn
    bins: dict[BinKey, NDArray[np.uint8]]
    directory: str | None
    checksum: str

    def __getitem__(self, index: tuple[Rows, int]) -> NoReturn:
        raise ValueError(
            f"{subject_of(self.schema.labels, index[1])} is needed as values, but a BinnedTable keeps only "
            "its bins. Pass the values themselves."
        )

    def edges(self, table: Table, positions: list[int], sampling: Sampling, n_threads: int) -> edges.ByColumn:
        if sampling.max_bins != self.max_bins:
            raise ValueError(
                f"max_bins={sampling.max_bins} differs from the max_bins={self.max_bins} that the "
                "BinnedTable was made with. Give both the same."
            )
        return self.column_edges

    def values_at(self, rows: NDArray[np.intp], positions: list[int]) -> dict[int, NDArray[Any]]:
        """The upper edge of each value's bin."""
        values = {}
        for position in positions:
            cuts = self.column_edges[position]
            features = Features.of(numeric_features(position, cuts))
            rank, is_missing = np.zeros(len(rows), np.intp), np.zeros(len(rows), bool)
            for bins in self.bins_of(features, np.arange(len(features))):
                rank, is_missing = rank + np.maximum(bins[rows], 1) - 1, bins[rows] == 0
            upper_edges = np.append([] if cuts is None else cuts, np.inf)
            values[position] = np.where(is_missing, np.nan, upper_edges[rank])
        return values

    def bins_of(self, features: Features, chosen: NDArray[np.intp]) -> list[NDArray[np.uint8]]:
        keys = features.bin_keys(chosen)
        if unknown := [key[0] for key in keys if key not in self.bins]:
            subject = subject_of(self.schema.labels, unknown[0])
            raise ValueError(f"{subject} has other bins in this table than in the model. {OTHER_TABLE}")
        return [self.bins[key] for key in keys]


class BinnedTable(LargeTable):
    """A table reduced to its bins, to be fitted many times. `table[rows]` shares them.

    Binning never looks at the target. Categories are kept as codes, and each fit encodes them anew.

    Parameters
    ----------
    X : Batches, or any table that `fit` takes
    y, sample_weight : array-like or None, default=None
        Kept with the table, in place of those that the batches bring.
    max_bins, categorical_features, n_jobs
        As in the estimators, which must not ask for other bins or categories than these.
    directory : path or None, default=None
        A folder in which to keep the bins as memory-mapped scratch files. None takes that of the batches.

    Attributes
    ----------
    y, sample_weight : ndarray or None
        Those of the table's rows. `fit` uses them unless it is given others.
    shape : (rows, columns)
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        directory: Directory = None,
        n_jobs: int | None = None,
    ) -> None:
        check_argument("max_bins", max_bins, MAX_BINS)
        check_argument("n_jobs", n_jobs, N_JOBS)
        source, n_threads = copy.copy(_as_batches(X)), thread_count(n_jobs)
        source.directory = checked_directory(directory) or source.directory
        reading = Reading(
            "BinnedTable",
            trains=True,
            categorical_features=categorical_features,
            sample_weight=sample_weight,
            n_threads=n_threads,
        )
        schema, table, own_y, weights = source._contents(reading).with_arguments(None, sample_weight)
        self.y = own_y if y is None else own_copy(y, table.n_rows)
        weights = read_weights(to_host(weights), table.n_rows)
        self.sample_weight = None if weights is None else weights.copy()
        present = table if weights is None or weights.all() else table.take(np.flatnonzero(weights))
        numeric = [at for at in range(table.n_columns) if at not in table.columns]
        found = edges.find_edges(present, numeric, max_bins, edges.SAMPLE_KEY, n_threads)
        by_column, streamed = dict(zip(numeric, found, strict=True)), table.matrix
        features = Features.of([each for at in numeric for each in numeric_features(at, by_column[at])])
        streamed.bins_of(features, np.arange(len(features)))  # which fills streamed.bins
        checksum = streamed.checksum
        if present is not table:  # the edges depend on which rows had weight
            checksum = hashlib.sha256(checksum.encode() + np.packbits(weights == 0).tobytes()).hexdigest()
        matrix = BinnedMatrix(schema, max_bins, by_column, streamed.bins, source.directory, checksum)
        self._schema, self._table = schema, replace(table, matrix=matrix)

    @property
    def shape(self) -> tuple[int, int]:
        return self._table.n_rows, self._table.n_columns

    def __len__(self) -> int:
        return self._table.n_rows

    def __getitem__(self, key: Any) -> Self:
        """Rows, by a slice, positions or a mask."""
        match key:
            case tuple((rows, EllipsisType() | slice(start=None, stop=None, step=None))):  # all the columns
                key = rows
        if isinstance(key, tuple | str) or (not isinstance(key, slice) and np.ndim(key) != 1):
            raise TypeError(
                f"A BinnedTable is indexed by rows alone: a slice, positions or a mask, not {key!r:.60}."
            )
        rows, part = np.arange(len(self))[key], copy.copy(self)
        part._table = _with_distinct_rows(self._table.take(rows))
        part.y = None if self.y is None else _safe_indexing(self.y, rows)
        part.sample_weight = None if self.sample_weight is None else self.sample_weight[rows]
        return part

    def __repr__(self) -> str:
        return f"<BinnedTable of {self.shape[0]} rows and {self.shape[1]} columns>"

    def _contents(self, reading: Reading) -> Contents:
        schema = self._schema
        if len(self) == 0:
            raise ValueError("The BinnedTable has 0 sample(s) while a minimum of 1 is required.")
        if reading.schema is None:
            requested = requested_positions(reading.categorical_features, schema)
            if numeric := sorted(requested - set(schema.level_counts)):
                raise ValueError(
                    f"{subject_of(schema.labels, numeric[0])} is in categorical_features, but was binned as "
                    "numbers. Pass categorical_features to BinnedTable too."
                )
        elif not schema.equals(reading.schema):
            raise ValueError(
                f"This table has other columns or levels than {reading.estimator_name}. {OTHER_TABLE}"
            )
        return Contents(schema, self._table, self.y, self.sample_weight)


def _with_distinct_rows(table: Table) -> Table:
    """Each repeat of a row gets its own fold when categories are encoded, so it needs its own storage."""
    rows, matrix = table.stored_rows(ALL_ROWS), table.matrix
    if np.bincount(rows).max(initial=0) <= 1:
        return table
    copies = allocate_bins((len(matrix.bins), len(rows)), matrix.directory)
    for bins, out in zip(matrix.bins.values(), copies, strict=True):
        out[:] = bins[rows]
    checksum = hashlib.sha256(matrix.checksum.encode() + rows.tobytes()).hexdigest()
    matrix = replace(matrix, bins=dict(zip(matrix.bins, copies, strict=True)), checksum=checksum)
    return Table(len(rows), table.n_columns, matrix, {at: table.column(at) for at in table.columns})


def _as_batches(X: Any) -> Batches:
    if isinstance(X, Batches):
        return X
    if is_parquet(X):
        return Batches(X)
    matrix = X.tocsr() if sparse.issparse(X) else X
    if not (sparse.issparse(X) or isinstance(X, np.ndarray)) or matrix.ndim != 2:
        return Batches([list(X) if isinstance(X, tuple) else X])

    def slices() -> Iterator[Any]:
        step = max(SLICE_CELLS // max(matrix.shape[1], 1), 1)
        return (matrix[first : first + step] for first in range(0, matrix.shape[0], step))

    return Batches(slices)
