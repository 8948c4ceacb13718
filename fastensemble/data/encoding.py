"""How one column's values become what the kernels read: numbers, or the codes of levels."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import (
    LARGEST_EXACT_INTEGER,
    NOTHING,
    NUMBERS,
    TEXT,
    TIME_KINDS,
    Column,
    exceeds_float_precision,
    extremes_of,
    factorized,
    has_huge_integers,
)
from fastensemble.data.matrices import kernel_ready
from fastensemble.data.numpy_columns import exact_numbers
from fastensemble.data.table import RoundedIntegers
from fastensemble.randomness import key_for, uniforms

Levels = tuple[str, ...] | NDArray[Any]
_ORIGIN_SAMPLE_SIZE, _ORIGIN_KEY = 1000, key_for(0, "origin")
_NEAR = 2**32  # in whole numbers or seconds


@dataclass(frozen=True, eq=False)
class Encoding:
    """What a column held in training.

    origin : subtracted from numbers, or from times in seconds, before they are rounded to float64.
    levels : the values of a categorical column in the order of their codes, and None for any other column.
    """

    kind: str
    origin: int = 0
    levels: Levels | None = None

    def encode(self, column: Column, subject: str) -> NDArray[Any]:
        if column.kind != self.kind and (self.kind != NOTHING or column.kind != NUMBERS):
            self.require_same_kind(column, subject)  # so it is empty now, or was in fit
            if self.levels is None:
                return np.full(column.n_rows, np.nan)
            return np.zeros(column.n_rows, dtype=np.int32)
        if self.levels is None:
            return as_numbers(column, self.origin)
        column = self._level_values(column)
        self._require_exact_values(column, subject)
        return look_up(column, self._codes, default=0)

    def rounded_integers(self, column: Column, position: int, subject: str) -> tuple[RoundedIntegers, ...]:
        """For an encoding with an origin. Empty unless huge integers come as floats."""
        if self.kind != NUMBERS or column.values.dtype.kind != "f":
            return ()
        floats = kernel_ready(column.present_values())
        floats = np.unique(floats[(np.abs(floats) >= LARGEST_EXACT_INTEGER) & (np.abs(floats) <= 2.0**64)])
        if len(floats) == 0:
            return ()
        high, low = np.divmod(floats.astype(np.float64), 2.0**32)
        half_gaps = ((np.nextafter(floats, side) - floats) / 2 for side in (-np.inf, np.inf))
        lowest, highest = (_less_origin(high, low + half_gap, self.origin) for half_gap in half_gaps)
        return (RoundedIntegers(position, subject, floats, lowest, highest),)

    def extended(self, column: Column, subject: str) -> "Encoding":
        """This encoding with the column's new levels after the old ones."""
        if self.kind == NOTHING:
            return learn_encoding(column, is_categorical=self.levels is not None)
        self.require_same_kind(column, subject)
        if self.levels is None or column.is_empty():
            return self
        self._require_exact_values(column, subject)
        return self._with_levels_of(column)

    def _with_levels_of(self, column: Column) -> Self:
        unseen = set(self._level_values(column).present_values().tolist()).difference(self._codes)
        values = [*self._codes, *sorted(unseen)]
        return replace(self, levels=tuple(values) if self.kind == TEXT else _number_levels(values))

    @cached_property
    def _codes(self) -> dict[Any, int]:
        # Python compares integers and floats exactly, which is what matching by value needs.
        levels = self.levels.tolist() if isinstance(self.levels, np.ndarray) else self.levels or ()
        return dict(zip(levels, range(1, len(levels) + 1), strict=True))

    @cached_property
    def _has_huge_integer_levels(self) -> bool:
        return isinstance(self.levels, np.ndarray) and has_huge_integers(self.levels)

    @cached_property
    def _float32_levels(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """What float32 makes of the levels that it cannot hold; and the fractions that it holds."""
        levels = np.asarray(self.levels)
        narrow = _as_float32(levels)
        return narrow[narrow != levels], narrow[(narrow == levels) & (np.floor(narrow) != narrow)]

    def _level_values(self, column: Column) -> Column:
        if column.kind in TIME_KINDS:
            seconds = _as_floats(column, self.origin)
            column = Column(NUMBERS, seconds, indices=column.indices, slots=column.slots)
        return factorized(column)

    def require_same_kind(self, column: Column, subject: str) -> None:
        if self.kind not in (column.kind, NOTHING) and not column.is_empty():
            first = column.present_values().item(0)
            example = "" if column.kind in TIME_KINDS else f" (such as {first!r:.60})"
            raise ValueError(
                f"{subject} held {self.kind} in fit, but now holds {column.kind}{example}. "
                "Convert it to the type that it had in fit."
            )

    def _require_exact_values(self, column: Column, subject: str) -> None:
        """Levels are matched by value, which rounding on one side alone would defeat."""
        dtype = column.values.dtype
        if self.kind != NUMBERS or dtype.kind != "f":
            return
        if self._has_huge_integer_levels and exceeds_float_precision(column.present_values()):
            raise ValueError(
                f"{subject} has integer categories beyond 2**53, which {dtype} cannot "
                "tell apart. Pass it as an integer column (a nullable one if values are missing)."
            )
        rounded_now, rounded_in_fit = self._float32_levels
        if len(suspects := rounded_now if dtype == np.float32 else rounded_in_fit):
            matches = column.values[np.isin(_as_float32(column.values), suspects)].tolist()
            if blurred := [value for value in matches if dtype == np.float32 or value not in self._codes]:
                raise ValueError(
                    f"{subject} holds the {dtype} {blurred[0]!r}, which differs from one of its categories "
                    "only by the rounding of float32. Convert it to the type that it had in fit."
                )


PLAIN = Encoding(NUMBERS)


class OriginSample(NamedTuple):
    """The values of the rows with the lowest draws, which batches can find one by one."""

    draws: NDArray[np.float32]
    values: NDArray[Any]

    @classmethod
    def of(cls, column: Column, first_row: int = 0) -> "OriginSample":
        draws, values = uniforms(_ORIGIN_KEY, column.n_rows, first_row), column.by_row(column.values, 0)
        missing = column.by_row(column.missing_values(), True)
        return (cls(draws[~missing], values[~missing]) if missing.any() else cls(draws, values))._lowest()

    def plus(self, other: "OriginSample") -> "OriginSample":
        both = OriginSample(np.append(self.draws, other.draws), np.append(self.values, other.values))
        return both._lowest()

    def typical_value(self, column: Column) -> int:
        """The median of the values that have another near them, which are the ones that rounding may merge.

        A placeholder such as 2**63 - 1 or year 9999 has none, so it does not count even if it fills most
        rows. The result is rounded to a float64, so that it can be subtracted from floats exactly too.
        """
        values = sorted(self.values.tolist())
        distinct = sorted({*values, *extremes_of(column.present_values()).tolist()})
        close = {value for pair in pairwise(distinct) if pair[1] - pair[0] < _NEAR for value in pair}
        values = [value for value in values if value in close] or sorted(close) or [min(distinct, key=abs)]
        return int(float(values[len(values) // 2]))

    def _lowest(self) -> "OriginSample":
        last = min(_ORIGIN_SAMPLE_SIZE, len(self.draws)) - 1
        is_kept = self.draws <= np.partition(self.draws, last)[last]
        # As Python's integers, or joining signed and unsigned batches would round them.
        return OriginSample(self.draws[is_kept], self.values[is_kept].astype(object))


def learn_encoding(column: Column, is_categorical: bool, sample: OriginSample | None = None) -> Encoding:
    """The encoding of a training column. Text and dictionary columns are categorical in any case.

    If the column only stands in for a longer one, `sample` is of that one.
    """
    if column.is_empty():
        return Encoding(NOTHING, levels=() if is_categorical else None)
    is_categorical = is_categorical or column.kind == TEXT or column.indices is not None
    has_origin = column.kind in TIME_KINDS or (not is_categorical and _has_huge_integers(column))
    origin = (sample or OriginSample.of(column)).typical_value(column) if has_origin else 0
    if is_categorical:
        return Encoding(column.kind, origin)._with_levels_of(column)
    return Encoding(column.kind, origin) if origin or column.kind != NUMBERS else PLAIN


def may_need_origin(column: Column) -> bool:
    """Whether a column that starts like this one may be of times or of huge integers."""
    return column.values.dtype.kind in "biu"


def _has_huge_integers(column: Column) -> bool:
    dtype = column.values.dtype
    return dtype.kind in "iu" and dtype.itemsize == 8 and exceeds_float_precision(column.present_values())


def look_up(column: Column, codes: dict[Any, int], default: int) -> NDArray[np.int32]:
    """The code of each row's value, with `default` for a value that is missing or has no code."""
    values = column.values.tolist()
    found = np.fromiter(map(codes.get, values, repeat(default)), dtype=np.int32, count=len(values))
    if column.missing is not None:
        found[column.missing] = default
    return column.by_row(found, default)


def as_numbers(column: Column, origin: int = 0) -> NDArray[Any]:
    """One number per row with NaN for missing: the column's own array whenever that will do."""
    is_complete = column.missing is None or not column.missing.any()
    if is_complete and column.indices is None and column.fraction is None and not origin:
        return kernel_ready(column.values)
    return column.by_row(_as_floats(column, origin), np.nan)


def _as_floats(column: Column, origin: int) -> NDArray[np.float64]:
    values = column.values
    if origin and has_huge_integers(values):
        floats = _less_origin((values >> 32).astype(float), (values & 0xFFFFFFFF).astype(float), origin)
    else:
        floats = np.subtract(values, float(origin), dtype=np.float64, casting="unsafe")
    if column.fraction is not None:
        floats += column.fraction
    if column.missing is not None:
        floats[column.missing] = np.nan
    return floats


def _less_origin(high: NDArray[np.float64], low: NDArray[np.float64], origin: int) -> NDArray[np.float64]:
    """Of `high * 2**32 + low`. Each half is subtracted exactly, so the result is rounded only once."""
    origin_high, origin_low = divmod(origin, 2**32)
    return (high - origin_high) * 2.0**32 + (low - origin_low)


def _as_float32(numbers: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32)


def _number_levels(values: list[Any]) -> NDArray[Any]:
    # Huge floats stay floats, so that integer levels beyond 2**53 always stand for real integers.
    if any(isinstance(value, float) and abs(value) >= LARGEST_EXACT_INTEGER for value in values):
        return np.array(values, dtype=np.float64)
    return exact_numbers(values)
