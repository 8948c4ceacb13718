"""The user's constraints, from names or positions to arrays by column."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series
from numpy.typing import NDArray

from fastensemble.data.schema import Schema
from fastensemble.parameters import is_integer

MOST_PAIRED_COLUMNS = 400  # "pairwise" lists every pair


def monotone_directions(constraint: Any, schema: Schema, n_classes: int) -> NDArray[np.int8] | None:
    """By column: 1 to rise, -1 to fall and 0 to be free. None if all are free."""
    if constraint is None:
        return None
    if isinstance(constraint, Mapping) or (is_pandas_series(constraint) and schema.labels is not None):
        given = [(_position("monotonic_cst", key, schema), value) for key, value in constraint.items()]
    elif _is_listing(constraint) and len(values := list(constraint)) == schema.n_columns:
        given = list(enumerate(values))
    else:
        raise ValueError(
            f"monotonic_cst must be a dict from columns to -1, 0 or 1, or a list with one of those for each "
            f"of the {schema.n_columns} columns. Got {constraint!r:.200} instead."
        )
    directions, level_counts = np.zeros(schema.n_columns, np.int8), schema.level_counts
    if len(dict(given)) < len(given):
        raise ValueError("monotonic_cst names a column twice. Give each column one direction.")
    for position, direction in given:
        name = position if schema.labels is None else schema.labels[position]
        if not (isinstance(direction, Real) and direction in (-1, 0, 1)):
            raise ValueError(f"monotonic_cst gives column {name!r} {direction!r}. Use -1, 0 or 1.")
        if direction and position in level_counts:
            raise ValueError(
                f"monotonic_cst constrains column {name!r}, which is categorical. If its levels have an "
                "order, convert it to numbers."
            )
        directions[position] = float(direction)
    if directions.any() and n_classes > 2:
        raise ValueError(
            f"monotonic_cst needs two classes, but y has {n_classes}: their probabilities cannot all rise."
        )
    return directions if directions.any() else None


def interaction_sets(constraint: Any, schema: Schema) -> NDArray[np.bool_] | None:
    """(sets, columns): a path from a root may use the columns of one set. Unlisted columns form a set."""
    if constraint is None:
        return None
    n_columns = schema.n_columns
    if isinstance(constraint, str) and constraint in ("no_interactions", "pairwise"):
        size = 1 if constraint == "no_interactions" else min(2, n_columns)
        most = MOST_PAIRED_COLUMNS if size == 2 else MOST_PAIRED_COLUMNS**1.5
        if n_columns > most:
            raise ValueError(
                f"interaction_cst={constraint!r} takes at most {most:.0f} columns, but X has {n_columns}."
            )
        groups = list(map(list, combinations(range(n_columns), size)))
    elif _is_listing(constraint) and all(_is_listing(group) and len(group) for group in constraint):
        groups = [[_position("interaction_cst", key, schema) for key in group] for group in constraint]
    else:
        raise ValueError(
            "interaction_cst must be 'pairwise', 'no_interactions', or a list of lists of columns. "
            f"Got {constraint!r:.200} instead."
        )
    sets = np.zeros((len(groups) + 1, n_columns), bool)
    for members, group in zip(sets, groups, strict=False):
        members[group] = True
    sets[-1] = ~sets.any(axis=0)
    return sets[sets.any(axis=1)]


def _is_listing(value: Any) -> bool:
    """An iterator is not one: a second fit would find it empty."""
    is_sized = isinstance(value, Iterable) and hasattr(value, "__len__")
    return is_sized and not isinstance(value, str | bytes | Mapping)


def _position(parameter: str, key: Any, schema: Schema) -> int:
    labels = schema.labels or ()
    is_name = (isinstance(key, str | tuple) or is_integer(key)) and key in labels
    is_position = is_integer(key) and 0 <= key < schema.n_columns
    if is_name and is_position and labels.index(key) != key:
        raise ValueError(
            f"In {parameter}, {key!r} is both the name of one column and the position of another. "
            "Give the columns of X names that are strings."
        )
    if is_name or is_position:
        return labels.index(key) if is_name else int(key)
    known = f"Its columns are {list(labels)!r:.300}" if labels else "It has no names"
    raise ValueError(
        f"{parameter} names the column {key!r}, which X does not have. {known}, "
        f"and its positions run from 0 to {schema.n_columns - 1}."
    )
