"""A user's table once it has been read: numbers and level codes, copied as little as possible."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

if TYPE_CHECKING:
    from fastensemble.data.features import Features

BinKey = tuple[int, bytes]  # a numeric feature's column and edges
Rows = slice | NDArray[np.intp]
ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Sampling:
    """How to find edges: from about `n_rows` rows, drawn with `key`.

    shared_bins   : in place of `max_bins`, for a column in which the share of zeros exceeds `nearly_all`.
    fewest_values : besides its commonest one. If a column's sample has fewer, all its rows are read.
    """

    key: int
    n_rows: int
    max_bins: int
    shared_bins: int
    nearly_all: float
    fewest_values: int


class Resident(Protocol):
    """A table's matrix in the memory of a device that trains on it."""

    def sample_edges(
        self, table: "Table", positions: list[int], sampling: Sampling
    ) -> dict[int, NDArray[np.float64] | None]:
        """As `find_edges`, but without the columns whose sample has too few values."""


class LargeMatrix(ABC):
    """The numeric columns of a table that is not held in memory. Rows here are stored rows.

    directory : where bins go as mapped files, or None for memory.
    checksum  : tells this data from other data, in any process.
    """

    directory: str | None
    checksum: str

    def digest(self) -> str:
        return self.checksum

    @abstractmethod
    def __getitem__(self, index: tuple[Rows, int]) -> NDArray[Any]:
        """Some rows of one column, which may take a pass over the source."""

    @abstractmethod
    def edges(
        self, table: "Table", positions: list[int], sampling: Sampling, n_threads: int
    ) -> dict[int, NDArray[np.float64] | None]:
        """As `find_edges`."""

    @abstractmethod
    def values_at(self, rows: NDArray[np.intp], positions: list[int]) -> dict[int, NDArray[Any]]:
        """By column: the values of a sample of rows, or others that lie between the same edges."""

    @abstractmethod
    def bins_of(self, features: "Features", chosen: NDArray[np.intp]) -> list[NDArray[np.uint8]]:
        """The bins of all the rows, for each of some numeric features."""

    def move_bins(  # noqa: B027
        self, features: "Features", chosen: NDArray[np.intp], copies: list[NDArray[np.uint8]]
    ) -> None:
        """Offers copies of `bins_of`, to keep in place of its own."""


@dataclass(frozen=True)
class RoundedIntegers:
    """The floats in a column that held huge integers in fit. Each may stand for any integer in a range.

    floats          : distinct and ascending, as they were given.
    lowest, highest : the ends of their ranges, less the column's origin.
    """

    position: int
    subject: str
    floats: NDArray[Any]
    lowest: NDArray[np.float64]
    highest: NDArray[np.float64]

    def require_between(self, thresholds: NDArray[np.float64]) -> None:
        """No range may have integers on both sides of a threshold."""
        first_above = self.highest.searchsorted(thresholds, "right")
        is_cut = first_above < self.lowest.searchsorted(thresholds, "right")
        if is_cut.any():
            raise ValueError(
                f"{self.subject} held integers beyond 2**53 in fit, but now holds the {self.floats.dtype} "
                f"{self.floats.item(first_above[is_cut][0])!r}, which is too coarse for the model: integers "
                "that round to it fall in different bins. Read the column as integers from the start "
                "(nullable ones if values are missing)."
            )


@dataclass(frozen=True)
class Table:
    """Columns in the order of the schema that read them.

    matrix    : a 2-D array of any real dtype and strides, a CSR array with sorted indices and no
                duplicates, a DeviceMatrix, a LargeMatrix, or None. It holds what `columns` does not.
    columns   : 1-D arrays by position. Numbers have any real dtype, with NaN for missing. A categorical
                column holds integer codes: 0 for missing or unseen, and 1 + the level's position otherwise.
    selection : the stored rows that make up this table, or None for all of them.
    resident  : a copy of the matrix on a GPU, if it is trained on there.
    rounded   : those of `columns` whose bins have to be checked.
    """

    n_rows: int
    n_columns: int
    matrix: Any = None
    columns: dict[int, NDArray[Any]] = field(default_factory=dict)
    selection: NDArray[np.intp] | None = None
    resident: Resident | None = None
    rounded: tuple[RoundedIntegers, ...] = ()

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.matrix)

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.matrix, LargeMatrix)

    def take(self, rows: NDArray[np.intp]) -> Self:
        """Some of the rows, without copying them."""
        return replace(self, n_rows=len(rows), selection=np.asarray(self.stored_rows(rows)))

    def column(self, position: int, rows: Rows = ALL_ROWS) -> NDArray[Any]:
        """One column's numbers or codes. That of a sparse matrix is filled in."""
        if position in self.columns:
            return self.columns[position][self.stored_rows(rows)]
        if self.is_sparse:
            return self.sparse_columns(np.array([position]), rows).toarray()[:, 0]
        return self.matrix[self.stored_rows(rows), position]

    def numbers(self, position: int) -> NDArray[np.float64]:
        """A copy of a column, as floats."""
        return self.column(position).astype(np.float64)

    def with_column(self, position: int, values: NDArray[Any]) -> Self:
        """The table with other values in one column. A row that is selected twice keeps only one of them."""
        stored = np.zeros(self.n_rows if self.selection is None else self.selection.max() + 1, values.dtype)
        stored[self.stored_rows(ALL_ROWS)] = values
        return replace(self, columns=self.columns | {position: stored})

    def sparse_columns(self, positions: NDArray[np.int64], rows: Rows = ALL_ROWS) -> sparse.csc_array:
        """Some numeric columns, in the order given, as floats."""
        if self.is_sparse and self.columns.keys().isdisjoint(positions.tolist()):
            block = sparse.csc_array(self.matrix_rows(rows)[:, positions])
        else:
            parts = [
                self.matrix_rows(rows)[:, [position]]
                if self.is_sparse and position not in self.columns
                else self.column(position, rows)[:, None]
                for position in positions.tolist()
            ]
            block = sparse.hstack([sparse.csc_array(part, dtype=np.float64) for part in parts], format="csc")
        return block if block.dtype == np.float32 else block.astype(np.float64, copy=False)

    def matrix_rows(self, rows: Rows = ALL_ROWS) -> Any:
        return self.matrix[self.stored_rows(rows)]

    def stored_rows(self, rows: Any) -> Any:
        return rows if self.selection is None else self.selection[rows]
