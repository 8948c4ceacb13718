"""The user's constraints, from names or positions to arrays by column."""

from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.schema import Schema
from fastensemble.parameters import is_listing

MOST_COLUMNS = {"no_interactions": 8000, "pairwise": 400}  # since every set is listed


def monotone_directions(constraint: Any, schema: Schema, n_classes: int) -> NDArray[np.int8] | None:
    """By column: 1 to rise, -1 to fall and 0 to be free. None if all are free."""
    if constraint is None:
        return None
    directions, level_counts = np.zeros(schema.n_columns, np.int8), schema.level_counts
    for position, direction in schema.by_column("monotonic_cst", constraint):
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
    if isinstance(constraint, str) and constraint in MOST_COLUMNS:
        size, most = min(2 if constraint == "pairwise" else 1, n_columns), MOST_COLUMNS[constraint]
        if n_columns > most:
            raise ValueError(
                f"interaction_cst={constraint!r} takes at most {most} columns, but X has {n_columns}."
            )
        groups = list(map(list, combinations(range(n_columns), size)))
    elif is_listing(constraint) and all(is_listing(group) and len(group) for group in constraint):
        groups = [[schema.position_of("interaction_cst", key) for key in group] for group in constraint]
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
