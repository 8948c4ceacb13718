"""What one pass learns about a column. A batch gives a `ColumnPart`, and a `ColumnSurvey` adds them up."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import (
    NOTHING,
    NUMBERS,
    TEXT,
    Column,
    ExactNumbers,
    exceeds_float_precision,
    extremes_of,
    factorized,
    has_huge_integers,
    with_indices,
)
from fastensemble.data.encoding import Encoding, OriginSample, learn_encoding, may_need_origin
from fastensemble.data.streaming.pieces import all_missing, joined, plain, rows_of

MAX_TALLIED = 2**16  # distinct values
PROBED_ROWS = 4096
VARIED_SHARE, VARIED_ROWS = 0.05, 256  # of the probed rows, apart from its commonest value


class Tally(NamedTuple):
    """The distinct values that are not missing, ascending, and the rows that hold each."""

    values: Column
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, column: Column, counts: NDArray[np.int64] | None = None) -> "Tally":
        """`counts` are the rows that each entry of the column stands for."""
        if (missing := column.missing_values()).any():
            column = rows_of(column, ~missing)
        keys = column.values if column.fraction is None else column.values + 1j * column.fraction
        if counts is None:
            keys = np.sort(keys)
        else:
            order = keys.argsort(kind="stable")  # which merges sorted runs quickly
            keys, counts = keys[order], counts[order]
        starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        counts = np.diff(starts, append=len(keys)) if counts is None else np.add.reduceat(counts, starts)
        if column.fraction is None:
            return cls(Column(column.kind, keys[starts]), counts)
        return cls(Column(column.kind, keys[starts].real.astype(np.int64), None, keys[starts].imag), counts)

    @classmethod
    def merged(cls, tallies: list["Tally"]) -> "Tally":
        counts = np.concatenate([each.counts for each in tallies])
        return cls.of(joined([each.values for each in tallies]), counts)


class ColumnPart(NamedTuple):
    """One batch of a column. A categorical one has `levels`, and any other has the rest.

    extremes : what `extremes_of` gives for integers, and otherwise any value. They carry kind and dtype.
    tally    : of the rows of positive weight, or None if they are too varied to need one.
    """

    n_rows: int
    kind: str
    origin: OriginSample | None = None
    levels: Column | None = None
    extremes: Column | None = None
    sample: Column | None = None
    tally: Tally | None = None


def column_part(
    column: Column,
    is_categorical: bool | None,
    first_row: int,
    present: NDArray[np.intp] | None,
    sampled: NDArray[np.intp],
    tallies: bool,
) -> ColumnPart:
    """If `is_categorical` is None, the column's own type decides. `present` is None for all the rows."""
    n_rows = column.n_rows
    if column.is_empty():
        return ColumnPart(n_rows, NOTHING, sample=all_missing(len(sampled)))
    if column.inferred:
        column = _as_integers_if_whole(column)
    origin = OriginSample.of(column, first_row) if may_need_origin(column) else None
    if column.kind == TEXT or is_categorical or (is_categorical is None and column.indices is not None):
        return ColumnPart(n_rows, column.kind, origin, levels=factorized(column)._replace(exact=column.exact))
    column, tally = plain(column), None
    sample = rows_of(column, sampled)
    if tallies and not _is_varied(column):
        tally = Tally.of(column if present is None else rows_of(column, present))
        tally = tally if len(tally.counts) <= MAX_TALLIED else None
    if column.values.dtype.kind == "f":
        extremes = np.zeros(1, column.values.dtype)
    else:
        extremes = extremes_of(column.present_values())
    return ColumnPart(n_rows, column.kind, origin, None, Column(column.kind, extremes), sample, tally)


def _as_integers_if_whole(column: Column) -> Column:
    """As floats, they would round the huge integers of another batch."""
    missing = column.missing_values()
    values = np.where(missing, 0, column.values)
    if exceeds_float_precision(values) or (values != np.floor(values)).any():
        return column
    return column._replace(values=values.astype(np.int64), missing=missing)


def _is_varied(column: Column) -> bool:
    """If so, the table's sample will nearly always do for the edges. Otherwise it takes one more pass."""
    sample = rows_of(column, np.arange(0, column.n_rows, 1 + column.n_rows // PROBED_ROWS))
    counts = Tally.of(sample).counts
    return bool(counts.sum() - counts.max(initial=0) > max(VARIED_SHARE * sample.n_rows, VARIED_ROWS))


@dataclass
class ColumnSurvey:
    """`codes` number the levels in the order of their arrival, until `encoding` has ordered them.

    `tallies` become None once the column has too many distinct values. `exact` has the levels of the batches
    with huge integers, which the type that holds all the batches may round.
    """

    subject: str
    kind: str = NOTHING
    origin: OriginSample | None = None
    extremes: Column | None = None
    sample: list[Column] = field(default_factory=list)
    tallies: list[Tally] | None = field(default_factory=lambda: [Tally.of(all_missing(0))])
    levels: list[Column] = field(default_factory=list)
    arrivals: dict[Any, int] = field(default_factory=dict)
    codes: list[NDArray[Any]] = field(default_factory=list)
    exact: set[Any] = field(default_factory=set)

    def add(self, part: ColumnPart) -> None:
        if part.kind != NOTHING:
            self._require_same_type(part)
            self.kind = part.kind
        if part.origin is not None:
            self.origin = part.origin if self.origin is None else self.origin.plus(part.origin)
        if part.levels is not None:
            self.codes.append(self._arrival_codes(part.levels))
            return
        assert part.sample is not None
        self.sample.append(part.sample)
        if part.extremes is None:  # it has no values, so it may yet turn out to be categorical
            self.codes.append(np.broadcast_to(np.int8(0), part.n_rows))
        else:
            ends = joined([self.extremes or part.extremes, part.extremes]).values
            self.extremes = Column(part.kind, extremes_of(ends))
            self.tallies = None if self.tallies is None or part.tally is None else [*self.tallies, part.tally]
            if self.tallies and sum(len(each.counts) for each in self.tallies) > 2 * MAX_TALLIED:
                self._merge_tallies()

    def compact(self, is_sampled: NDArray[np.bool_]) -> None:
        """Join what the batches gave, and keep only the marked rows of the sample."""
        self.sample = [] if self.levels else [rows_of(joined(self.sample), is_sampled)]
        self._merge_tallies()

    def encoding(self, earlier: Encoding | None, is_categorical: bool, extends: bool) -> Encoding:
        if earlier is None or (extends and earlier.kind == NOTHING):
            return learn_encoding(self._summary(), is_categorical, self.origin)
        return earlier.extended(self._summary(), self.subject) if extends else earlier

    def final_codes(self, encoding: Encoding) -> NDArray[Any]:
        """The code of every row, in the narrowest type."""
        dtype = _code_type(len(encoding.levels if encoding.levels is not None else ()))
        by_arrival = np.append(0, encoding.encode(self._summary(), self.subject)).astype(dtype)
        return np.concatenate([by_arrival.take(codes) for codes in self.codes])

    def _merge_tallies(self) -> None:
        if self.tallies is not None:
            total = Tally.merged(self.tallies)
            self.tallies = [total] if len(total.counts) <= MAX_TALLIED else None

    def _summary(self) -> Column:
        """A short column that gets the same encoding as the whole one."""
        if self.levels:
            levels = with_indices(joined(self.levels), np.arange(len(self.arrivals)))
            if levels.values.dtype.kind == "f" and self.exact:
                return levels._replace(exact=ExactNumbers(np.array(list(self.exact), object), self.subject))
            return levels
        return self.extremes or all_missing(1)

    def _arrival_codes(self, column: Column) -> NDArray[Any]:
        entries = np.flatnonzero(~column.missing_values())
        distinct = rows_of(column._replace(indices=None, slots=None), entries)
        keys = distinct.values.tolist()
        if column.kind not in (NUMBERS, TEXT):
            fraction = np.zeros(len(keys)) if distinct.fraction is None else distinct.fraction
            keys = list(zip(keys, fraction.tolist(), strict=True))
        elif column.exact is not None:
            self.exact.update(column.exact.values)
        elif has_huge_integers(distinct.values):
            self.exact.update(keys)
        new = {key: at for at, key in enumerate(keys) if key not in self.arrivals}
        if new:
            self.levels.append(rows_of(distinct, np.array(list(new.values()))))
            self.arrivals.update(zip(new, count(len(self.arrivals) + 1)))
        codes = np.zeros(len(column.values), _code_type(len(self.arrivals)))
        codes[entries] = list(map(self.arrivals.get, keys))
        return column.by_row(codes, 0)

    def _require_same_type(self, part: ColumnPart) -> None:
        if self.kind not in (NOTHING, part.kind):
            raise ValueError(
                f"{self.subject} holds {part.kind}, but held {self.kind} in the earlier batches. "
                "Give it one type throughout."
            )
        if self.kind != NOTHING and bool(self.levels) != (part.levels is not None):
            raise ValueError(
                f"{self.subject} has a category type in some batches and not in others. "
                "Give it one type throughout, or list it in categorical_features."
            )


def _code_type(n_levels: int) -> np.dtype[Any]:
    return np.min_scalar_type(-n_levels - 1)
