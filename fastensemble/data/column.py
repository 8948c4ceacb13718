"""One column of a user's data in a form that no longer depends on the library it came from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# What a column can hold. The words appear in error messages and in saved models.
NUMBERS = "numbers"
TEXT = "text"
DATETIMES = "dates or datetimes without a time zone"
ZONED_DATETIMES = "datetimes with a time zone"
DURATIONS = "durations"
TIMES_OF_DAY = "times of day"
NOTHING = "only missing values"
TIME_KINDS = frozenset({DATETIMES, ZONED_DATETIMES, DURATIONS, TIMES_OF_DAY})

LARGEST_EXACT_INTEGER = 2**53
# Up to this length, looking up every row costs less than finding the distinct values first.
SHORT_COLUMN = 64
_WIDEST_COUNTED_RANGE = 2**20


class ExactNumbers(NamedTuple):
    """Numbers that fit no 64-bit type, as they were given, and the words for their column in errors."""

    values: NDArray[Any]
    subject: str

    def require_apart_as_floats(self) -> None:
        distinct = set(self.values)
        if len(set(map(float, distinct))) < len(distinct):
            raise ValueError(
                f"{self.subject} holds huge numbers that no 64-bit type can tell apart, so they cannot be "
                "categories or labels. Convert them to text."
            )


class Column(NamedTuple):
    """Values by row or, when `indices` is set, a dictionary of the values that occur.

    values   : numbers, `str` objects, or the whole seconds of times.
    missing  : marks the entries of `values` to ignore. NaN is missing without being marked.
    fraction : the part of a second to add to each time.
    indices  : the slot of each row, or -1 for missing.
    slots    : the slot of each entry of `values`.
    exact    : the numbers that were rounded to give `values`, without the missing ones.
    inferred : whether floats came from objects or decimals, which are integers if a huge one is among them.
    """

    kind: str
    values: NDArray[Any]
    missing: NDArray[np.bool_] | None = None
    fraction: NDArray[np.float64] | None = None
    indices: NDArray[Any] | None = None
    slots: NDArray[Any] | None = None
    exact: ExactNumbers | None = None
    inferred: bool = False

    @property
    def n_rows(self) -> int:
        return len(self.values if self.indices is None else self.indices)

    def missing_values(self) -> NDArray[np.bool_]:
        """Which entries of `values` are missing, whether marked or NaN."""
        is_float = self.values.dtype.kind == "f"
        missing = np.isnan(self.values) if is_float else np.zeros(len(self.values), dtype=bool)
        return missing if self.missing is None else missing | self.missing

    def present_values(self) -> NDArray[Any]:
        missing = self.missing_values()
        return self.values[~missing] if missing.any() else self.values

    def is_empty(self) -> bool:
        first = Column(self.kind, self.values[:1], None if self.missing is None else self.missing[:1])
        return bool(first.missing_values().all() and self.missing_values().all())

    def by_row(self, by_value: NDArray[Any], fill: Any) -> NDArray[Any]:
        """Spread one result per entry of `values` over the rows, with `fill` where a row has no slot."""
        if self.indices is None or self.slots is None:
            return by_value
        by_slot = np.full(int(self.slots.max(initial=0)) + 2, fill, dtype=by_value.dtype)
        by_slot[self.slots] = by_value
        return by_slot.take(self.indices)


def with_indices(distinct: Column, indices: NDArray[Any]) -> Column:
    """A dictionary column straight from a factorisation, in which every slot is in use."""
    return distinct._replace(indices=indices, slots=np.arange(len(distinct.values)))


def dictionary_column(
    indices: NDArray[Any], n_slots: int, read_slots: Callable[[NDArray[np.intp]], Column]
) -> Column:
    """A dictionary column that reads only the slots in use, however many are declared."""
    in_use = np.zeros(n_slots + 1, dtype=bool)
    in_use[indices] = True
    slots = in_use[:-1].nonzero()[0]
    return read_slots(slots)._replace(indices=indices, slots=slots)


def factorized(column: Column) -> Column:
    """Categories or labels as a dictionary, so that later steps touch each distinct number only once."""
    if column.exact is not None:
        column.exact.require_apart_as_floats()
    if column.indices is not None or column.kind != NUMBERS or column.n_rows <= SHORT_COLUMN:
        return column
    present = column.present_values()
    if len(present) == 0:
        return column
    distinct, indices = _count_small_integers(present) or factorize_by_sorting(present)
    dictionary = dictionary_column(indices, len(distinct), lambda slots: Column(NUMBERS, distinct[slots]))
    return with_gaps(dictionary, column.missing_values())


def _count_small_integers(numbers: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]] | None:
    low, high = float(numbers.min()), float(numbers.max())
    if not (high - low < _WIDEST_COUNTED_RANGE and max(-low, high) < LARGEST_EXACT_INTEGER):
        return None
    integers = numbers.astype(np.intp)
    if numbers.dtype.kind == "f" and not np.array_equal(integers, numbers):
        return None
    integers -= int(low)
    return np.arange(int(low), int(high) + 1).astype(numbers.dtype), integers


def factorize_by_sorting(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Faster than `return_inverse`, which sorts the positions of all the values."""
    distinct = np.unique(values)
    return distinct, np.searchsorted(distinct, values)


def exceeds_float_precision(numbers: NDArray[Any]) -> bool:
    """Whether any magnitude is so large that float64 may merge neighbouring integers."""
    if numbers.size == 0:
        return False
    low, high = np.fmin.reduce(numbers, axis=None), np.fmax.reduce(numbers, axis=None)
    return max(-float(low), float(high)) >= LARGEST_EXACT_INTEGER


def has_huge_integers(values: Any) -> bool:
    """Whether an array or a series is of integers that float64 may round."""
    return values.dtype.kind in "iu" and exceeds_float_precision(np.asarray(values))


def extremes_of(numbers: NDArray[Any]) -> NDArray[Any]:
    """The lowest and highest: of the huge numbers and of the others, as either may be a placeholder."""
    ends = np.array([numbers.min(), numbers.max()])
    if not exceeds_float_precision(ends):
        return ends
    is_huge = np.abs(numbers.astype(np.float64)) >= LARGEST_EXACT_INTEGER
    parts = numbers[is_huge], numbers[~is_huge]
    return np.array([end for part in parts if len(part) for end in (part.min(), part.max())])


def with_gaps(column: Column, gaps: NDArray[np.bool_]) -> Column:
    """Put missing rows back between the rows of a column that was read without them."""
    if not gaps.any():
        return column

    def spread(present: NDArray[Any], fill: Any) -> NDArray[Any]:
        full = np.full(len(gaps), fill, dtype=present.dtype)
        full[~gaps] = present
        return full

    if column.indices is not None:
        return column._replace(indices=spread(column.indices, -1))
    fraction = None if column.fraction is None else spread(column.fraction, 0)
    values, missing = spread(column.values, 0), spread(column.missing_values(), True)
    return column._replace(values=values, missing=missing, fraction=fraction)
