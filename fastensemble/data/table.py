"""A user's table once it has been read: numbers and level codes, copied as little as possible."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Rows = slice | NDArray[np.intp]
ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Table:
    """Columns in the order of the schema that read them.

    matrix    : a 2-D array of any real dtype and strides, a CSR array with sorted indices and no
                duplicates, or None. It holds every column that `columns` does not.
    columns   : 1-D arrays by position. Numbers have any real dtype, with NaN for missing. A categorical
                column holds int32 codes: 0 for missing or unseen, and 1 + the level's position otherwise.
    selection : the stored rows that make up this table, or None for all of them.
    """

    n_rows: int
    n_columns: int
    matrix: Any = None
    columns: dict[int, NDArray[Any]] = field(default_factory=dict)
    selection: NDArray[np.intp] | None = None

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.matrix)

    def take(self, rows: NDArray[np.intp]) -> Self:
        """Some of the rows, without copying them."""
        return replace(self, n_rows=len(rows), selection=np.asarray(self._stored(rows)))

    def column(self, position: int, rows: Rows = ALL_ROWS) -> NDArray[Any]:
        """One column that is not held in a sparse matrix."""
        values = self.columns[position] if position in self.columns else self.matrix[:, position]
        return values[self._stored(rows)]

    def matrix_rows(self, rows: Rows = ALL_ROWS) -> Any:
        return self.matrix[self._stored(rows)]

    def _stored(self, rows: Rows) -> Rows:
        return rows if self.selection is None else self.selection[rows]
