"""The rows that early stopping is judged on: drawn at random, whole groups, or the latest."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.chunks import count_codes
from fastensemble.data.column import NUMBERS, TIME_KINDS
from fastensemble.data.encoding import learn_encoding
from fastensemble.data.features import starts_of
from fastensemble.data.frame_columns import declared_ranks
from fastensemble.data.targets import read_vector, refuse_rows
from fastensemble.data.training import TrainingSet
from fastensemble.parameters import count_of_rows, listed
from fastensemble.randomness import key_for, uniforms

Mask = NDArray[np.bool_]
DRAW_BITS = 24
WAYS_OUT = "Pass X_val and y_val, or set early_stopping=False."


@dataclass(frozen=True)
class Order:
    """How the training rows hang together: for each, the number of its group, and its time."""

    groups: NDArray[np.intp] | None = None
    times: NDArray[Any] | None = None

    @classmethod
    def read(cls, data: TrainingSet, groups: Any, times: Any) -> Self:
        """Each is None, a value for each row, or the name of a column."""
        return cls(
            None if groups is None else np.unique(_values(data, "groups", groups), return_inverse=True)[1],
            None if times is None else _values(data, "times", times),
        )

    @property
    def names(self) -> str:
        """Of the arguments that were given."""
        return " and ".join(name for name, values in vars(self).items() if values is not None)


def _values(data: TrainingSet, name: str, given: Any) -> NDArray[Any]:
    """For the rows of positive weight: numbers that are equal, or ordered, as the user's values are."""
    read = _named_column if isinstance(given, str) else _own_vector
    values, are_codes = read(data, name, given)
    if are_codes and name == "times":
        raise ValueError(
            "times holds text or categories, which have no order. Convert it to dates or numbers, or pass an "
            "ordered categorical itself, not its name."
        )
    is_present = True if data.given.weights is None else data.given.weights > 0
    is_missing = values == 0 if are_codes else np.isnan(values)
    refuse_rows(is_missing & is_present, np.broadcast_to(np.nan, len(values)), f"{name} is missing")
    return values if len(data.examples) == len(values) else values[is_present]


def _named_column(data: TrainingSet, name: str, label: str) -> tuple[NDArray[Any], bool]:
    """Its values, and whether they are the codes of levels."""
    if label not in (labels := data.schema.labels or ()):
        raise ValueError(
            f"{name}={label!r} names no column of X, which has {listed(labels, like=label) or 'no names'}. "
            "Give a column's name, or a value for each row."
        )
    position = labels.index(label)
    return data.given.table.column(position), position in data.schema.level_counts


def _own_vector(data: TrainingSet, name: str, given: Any) -> tuple[NDArray[Any], bool]:
    """Its values, and whether they are the codes of levels."""
    column = read_vector(given, name, len(data.given))
    if name == "times" and (ranks := declared_ranks(given)) is not None:
        return ranks, False
    encoding = learn_encoding(column, is_categorical=name == "groups")
    values, are_codes = encoding.encode(column, name), encoding.levels is not None
    if name == "times" and are_codes and column.kind in (NUMBERS, *TIME_KINDS):
        return np.where(values > 0, values, np.nan), False  # such levels are sorted
    return values, are_codes


def hold_out(data: TrainingSet, fraction: float, n_members: int, order: Order) -> list[Mask]:
    """The held-out rows of each member."""
    n_rows = len(data.examples)
    n_wanted = count_of_rows(fraction, n_rows)
    if n_wanted >= n_rows:
        raise ValueError(
            f"validation_fraction={fraction!r} leaves none of the {n_rows} sample(s) to train on. "
            "Lower it, or set early_stopping=False."
        )
    if order.times is not None:
        parts = [_latest_varied_rows(data.examples.target, order.times, order.groups, n_wanted)]
    elif order.groups is not None:
        parts = _whole_groups(data, order.groups, n_wanted, n_members)
    else:
        return _random_rows(data, n_wanted, n_members)
    units = np.arange(n_rows) if order.groups is None else order.groups
    is_dominant = np.isin(units, units[_dominant_rows(data.examples.user_weights, n_wanted)])
    parts = [_sparing_every_class(data, _without_unless_all(part, is_dominant), units) for part in parts]
    if not (parts := [part for part in parts if part.any()]):
        raise ValueError(f"No class can spare any of the {order.names} for validation. {WAYS_OUT}")
    return [parts[member % len(parts)] for member in range(n_members)]


def unseen_rows(held_out: list[Mask], order: Order) -> Mask | None:
    """The rows whose targets the encoding of categories must not learn from.

    Members share one binned table, so these are the held-out rows of them all. That is too dear for rows
    drawn at random, whose levels also occur among the others, so that their own targets count for little.
    """
    if order.names:
        return np.logical_or.reduce(held_out)
    return held_out[0] if len(held_out) == 1 else None


def latest_rows(
    times: NDArray[Any], groups: NDArray[np.intp] | None, n_wanted: int, ways_out: str = WAYS_OUT
) -> Mask:
    """Rows of one time stay together. With groups, a row counts as old as the first one of its group."""
    if groups is not None:
        starts = np.full(groups.max() + 1, times.max())
        np.minimum.at(starts, groups, times)
        times = starts[groups]
    cut = np.partition(times, -n_wanted)[-n_wanted]
    choices = [rows for rows in (times >= cut, times > cut) if rows.any() and not rows.all()]
    if not choices:
        subject = "row" if groups is None else "group's first row"
        raise ValueError(f"times is the same for every {subject}, so none is the latest. {ways_out}")
    return min(choices, key=lambda rows: abs(np.log(np.count_nonzero(rows) / n_wanted)))


def _latest_varied_rows(
    target: NDArray[Any], times: NDArray[Any], groups: NDArray[np.intp] | None, n_wanted: int
) -> Mask:
    """Rows that all have one target cannot tell a good model from a biased one, so more are taken."""
    count = n_wanted
    while 2 * count <= len(times):
        rows = latest_rows(times, groups, count)
        if np.ptp(target[rows], axis=0).any():
            return rows
        count *= 2
    return latest_rows(times, groups, n_wanted)


def _whole_groups(data: TrainingSet, groups: NDArray[np.intp], n_wanted: int, n_parts: int) -> list[Mask]:
    """Up to `n_parts` sets of groups, drawn at random, as long as they hold at most half the rows in all."""
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise ValueError(f"groups has only one group, so none can be held out. {WAYS_OUT}")
    drawn = uniforms(key_for(data.seed, "groups"), len(sizes)).argsort(kind="stable")
    rows_as_drawn = np.argsort(drawn)[groups].argsort(kind="stable")
    is_eligible = _eligible_groups(data, groups, sizes, n_wanted)
    queue = drawn[is_eligible[drawn]][: len(sizes) - 1]  # one group is always trained on
    rows_before, first = starts_of(sizes[queue]), 0
    parts: list[Mask] = []
    while len(parts) < n_parts and first < len(queue):
        stop = min(int(np.searchsorted(rows_before, rows_before[first] + n_wanted)), len(queue))
        if parts and 2 * rows_before[stop] > len(groups):
            break
        is_held_out = np.isin(groups, queue[first:stop])
        rare_row = _rare_row(data.examples.target, is_held_out, rows_as_drawn, len(parts))
        with_rare = is_held_out | np.isin(groups, groups[rare_row])
        parts.append(with_rare if 2 * np.count_nonzero(with_rare) < len(groups) else is_held_out)
        first = stop
    return parts


def _eligible_groups(data: TrainingSet, groups: NDArray[np.intp], sizes: NDArray[Any], n_wanted: int) -> Mask:
    """Those that are neither far too large nor have a dominant row. If there is none, all."""
    is_unfit = sizes > max(2 * n_wanted, np.quantile(sizes, 0.5, method="lower"))
    is_unfit[groups[_dominant_rows(data.examples.user_weights, n_wanted)]] = True
    return _without_unless_all(np.ones(len(sizes), bool), is_unfit)


def _without_unless_all(is_chosen: Mask, is_unwanted: Mask) -> Mask:
    rest = is_chosen & ~is_unwanted
    return rest if rest.any() else is_chosen


def _sparing_every_class(data: TrainingSet, is_held_out: Mask, units: NDArray[np.intp]) -> Mask:
    """A class keeps a row to train on, with the other rows of that one's unit."""
    if not data.n_classes:
        return is_held_out
    classes, first_rows = np.unique(data.examples.target, return_index=True)
    is_emptied = ~np.isin(classes, data.examples.target[~is_held_out])
    return is_held_out & ~np.isin(units, units[first_rows[is_emptied]])


def _random_rows(data: TrainingSet, n_wanted: int, n_members: int) -> list[Mask]:
    """For each member other rows, as far as they last: the same share of every class."""
    n_rows = len(data.examples)
    draws = uniforms(key_for(data.seed, "validation"), n_rows)
    strata = data.examples.target if data.n_classes else np.zeros(n_rows, np.int32)
    order = _order_of(strata, draws)
    sizes = count_codes(strata, int(strata.max()) + 1, 1)
    first_rows = order[starts_of(sizes)[:-1]]
    places = np.arange(n_wanted) * n_rows // n_wanted
    shift = max(n_rows // n_wanted // n_members, 1)
    members, dominant = [], _dominant_rows(data.examples.user_weights, n_wanted)
    for member in range(n_members):
        is_held_out = np.zeros(n_rows, bool)
        is_held_out[order[(places + member * shift + shift // 2) % n_rows]] = True
        is_held_out[_rare_row(data.examples.target, is_held_out, order, member)] = True
        is_held_out[dominant] = False
        is_emptied = np.bincount(strata[is_held_out], minlength=len(sizes)) == sizes
        is_held_out[first_rows[is_emptied]] = False  # a class keeps a row to train on
        if not is_held_out.any():
            raise ValueError(f"No class can spare a row for validation. {WAYS_OUT}")
        members.append(is_held_out)
    return members


def _rare_row(
    target: NDArray[Any], is_held_out: NDArray[np.bool_], order: NDArray[np.int64], member: int
) -> NDArray[np.int64]:
    """If the held-out targets are all the same, a row with another: without it, the loss falls for ever."""
    held_out = target[is_held_out]
    if len(held_out) < 2 or (held_out != held_out[0]).any():
        return order[:0]
    others = order[(target[order] != held_out[0]).reshape(len(order), -1).any(axis=1)]
    return others[[member % len(others)]] if len(others) > 1 else order[:0]


def _order_of(strata: NDArray[np.int32], draws: NDArray[np.float32]) -> NDArray[np.int64]:
    """By stratum, draw and row. Sorting the three as one integer is many times faster than `argsort`."""
    keys, row_bits = strata.astype(np.int64) << DRAW_BITS, len(draws).bit_length()
    keys |= (draws * 2.0**DRAW_BITS).astype(np.int32)
    if int(keys.max()).bit_length() + row_bits > 63:
        return keys.argsort(kind="stable")
    keys <<= row_bits
    keys |= np.arange(len(keys))
    keys.sort()
    return keys & (1 << row_bits) - 1


def _dominant_rows(weights: NDArray[np.float64] | None, n_held_out: int) -> NDArray[np.intp]:
    """Rows so heavy that one would outweigh all the other held-out rows. They are always trained on."""
    if weights is None:
        return np.empty(0, np.intp)
    typical = np.quantile(weights, 0.98, method="lower")
    return np.flatnonzero(weights > typical * max(n_held_out, 10))
