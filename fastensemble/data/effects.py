"""What each level of a categorical column adds once the other columns have had their say.

A level's mean target can mislead: flawed diamonds sell for more on average, because they are larger. An
additive model of all the columns, fitted by backfitting on a sample, gives each level's own effect.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.edges import ByColumn, Edges
from fastensemble.data.table import Table

SAMPLE_ROWS, MAX_COLUMNS = 20_000, 200
STEPS = 32  # of a numeric column's function
SWEEPS = 6
# Rows that pull an effect toward 0. What a numeric column is denied would be put down to the levels.
LEVEL_PRIOR, STEP_PRIOR = 10.0, 0.1


def level_effects(
    table: Table,
    rows: NDArray[np.intp],
    level_counts: dict[int, int],
    edges: ByColumn,
    responses: NDArray[Any],
    weights: NDArray[Any],
) -> dict[int, NDArray[np.float64]]:
    """By categorical column: (responses, codes). `responses` and `weights` belong to `rows`."""
    numbers = zip(edges, _numbers(table, list(edges), rows), strict=True)
    groups = {position: _steps(values, edges[position]) for position, values in numbers}
    groups |= {position: table.column(position, rows).astype(np.intp) for position in level_counts}
    row_weight = weights.mean() or 1.0
    priors = {
        position: row_weight * (LEVEL_PRIOR if position in level_counts else STEP_PRIOR)
        for position in groups
    }
    masses = {
        position: np.bincount(group, weights, level_counts.get(position, 0) + 1) + priors[position]
        for position, group in groups.items()
    }
    effects = {position: np.zeros((len(responses), len(mass))) for position, mass in masses.items()}
    for index, response in enumerate(responses):
        residuals = response.copy()
        for _ in range(SWEEPS):
            for position, group in groups.items():
                effect = effects[position][index]
                pull = np.bincount(group, weights * residuals, len(effect)) - priors[position] * effect
                change = pull / masses[position]
                effect += change
                residuals -= change[group]
    return {position: effects[position] for position in level_counts}


def _numbers(table: Table, positions: list[int], rows: NDArray[np.intp]) -> Iterable[NDArray[Any]]:
    if table.is_streamed:  # in one pass
        return table.matrix.values_at(table.stored_rows(rows), positions).values()
    return (table.column(position, rows) for position in positions)


def _steps(values: NDArray[Any], edges: Edges | None) -> NDArray[np.intp]:
    """A numeric column in groups of about equal size, with NaN in the last.

    A bin is never divided, so a table of which only the bins are kept gets the same groups.
    """
    if edges is None:
        return np.zeros(len(values), np.intp)
    bins = np.searchsorted(edges, values) + np.isnan(values)
    rows_up_to = np.bincount(bins).cumsum()
    ends = np.searchsorted(rows_up_to, np.maximum(len(bins) * np.arange(1, STEPS + 1) // STEPS, 1))
    return np.searchsorted(np.unique(ends), np.arange(len(rows_up_to)))[bins]
