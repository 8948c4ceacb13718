"""The rows that intervals are calibrated on, and how much of them an interval must cover."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.boosting.holdout import Order, latest_rows
from fastensemble.boosting.offsets import read_offset
from fastensemble.data.schema import Schema, read_training_table
from fastensemble.data.training import TrainingSet
from fastensemble.meta.user_data import UserData, part_of
from fastensemble.parameters import count_of_rows, is_integer
from fastensemble.randomness import first_rows_drawn, key_for
from fastensemble_kernels.cpu.links import IDENTITY

Floats = NDArray[np.float64]
SLACK = 1 - 1e-12  # nine rows of ten must count as 0.9, however that is rounded
TAIL_STEPS, TAIL_PASSES = 16, 4


@dataclass(frozen=True)
class GivenRows(UserData):
    """The user's rows with their offset."""

    offset: Floats | None = None

    def with_offset(self, offset: Any) -> Self:
        if offset is None:
            return self
        return replace(self, offset=read_offset(offset, len(self.given), 1, IDENTITY)[:, 0])


@dataclass(frozen=True)
class Calibration:
    """Rows of positive weight, of which intervals must cover the weight `needed`."""

    X: Any
    offset: Floats | None
    target: Floats
    weights: Floats
    needed: float
    n_effective: float

    @classmethod
    def of(cls, data: GivenRows, rows: NDArray[np.intp], groups: Any, coverage: float, advice: str) -> Self:
        """The share that is needed allows for one more row, or group, which is missed.

        That one's weight is taken to be that of one drawn in proportion to weight. With equal weights, this
        is the exact rule of conformal prediction.
        """
        given = data.given.take(rows)
        weights = np.ones(len(rows)) if given.weights is None else given.weights / given.weights.max()
        units = weights if groups is None else np.bincount(groups, weights)
        n_effective = float(units.sum() ** 2 / (units**2).sum())
        share = coverage * (1 + 1 / n_effective) * SLACK
        if share > 1:
            noun, count = "row" if groups is None else "group", np.count_nonzero(units)
            uneven = f", which weigh so unevenly that they count as {n_effective:.3g}"
            fewest = math.ceil(coverage * SLACK / (1 - coverage * SLACK))
            raise ValueError(
                f"coverage={coverage!r} needs at least {fewest} calibration {noun}s, but there are "
                f"{count}{uneven if count >= fewest else ''}. {advice}, or lower coverage."
            )
        X, offset = part_of(data.X, rows), None if data.offset is None else data.offset[rows]
        return cls(X, offset, given.target, weights, share * weights.sum(), n_effective)

    def margin(self, low: Floats, high: Floats) -> float:
        """The least that the rows' intervals must grow at each end."""
        y = self.target
        misses = np.maximum(low - y, y - high)
        # A difference that was rounded down would not reach its target, nor the many that tie with it.
        misses = np.where((low - misses > y) | (high + misses < y), np.nextafter(misses, np.inf), misses)
        order = misses.argsort()
        return max(float(misses[order[np.cumsum(self.weights[order]).searchsorted(self.needed)]]), 0.0)

    def largest_tail(self, quantiles: Callable[[Floats], Floats]) -> float:
        """The largest level t whose quantiles t and 1 - t cover enough, or else 0. Each pass is finer."""
        tail, step, y = 0.0, 0.5, self.target[:, None]
        for _ in range(TAIL_PASSES):
            step /= TAIL_STEPS
            tails = tail + step * np.arange(1, TAIL_STEPS)
            lows, highs = np.hsplit(quantiles(np.concatenate([tails, 1 - tails])), 2)
            covered = np.where((lows <= y) & (y <= highs), self.weights[:, None], 0).sum(axis=0)
            tail = float(tails[covered >= self.needed].max(initial=tail))
        return tail


def read_order(data: UserData, groups: Any, times: Any) -> Order:
    """Of the rows of positive weight."""
    names_a_column = isinstance(groups, str) or isinstance(times, str)
    schema, table = read_training_table(data.X) if names_a_column else (Schema(0), data.given.table)
    given = replace(data.given, table=table)
    return Order.read(TrainingSet(schema, given, given.present(), None, None, 0), groups, times)


def calibration_mask(n_rows: int, fraction: float, order: Order, seed: int) -> NDArray[np.bool_]:
    """Unlike early stopping's, they are drawn with no regard for targets, weights or the sizes of groups."""
    n_wanted, key = count_of_rows(fraction, n_rows), key_for(seed, "calibration")
    if order.times is not None and n_wanted < n_rows:
        return latest_rows(order.times, order.groups, n_wanted, "Leave times out, or pass X_cal and y_cal.")
    units = np.arange(n_rows) if order.groups is None else order.groups
    n_units = int(units.max()) + 1
    n_drawn = -(-n_wanted * n_units // n_rows) if is_integer(fraction) else count_of_rows(fraction, n_units)
    if n_drawn >= n_units:
        raise ValueError(
            f"calibration_fraction={fraction!r} leaves none of the {n_units} "
            f"{'sample' if order.groups is None else 'group'}(s) to train on. Lower it, or add more."
        )
    return first_rows_drawn(key, n_units, n_drawn)[units]
