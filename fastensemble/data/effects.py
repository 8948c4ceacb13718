"""What each level of a categorical column adds once the other columns have had their say.

A level's mean target can mislead: flawed diamonds sell for more on average, because they are larger. An
additive model of all the columns, fitted by backfitting on a sample, gives each level's own effect.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.table import Table

SAMPLE_ROWS, MAX_COLUMNS = 20_000, 200
STEPS = 32  # of a numeric column's function
SWEEPS = 3
PRIOR_ROWS = 10.0  # that pull each effect toward 0


def level_effects(
    table: Table,
    rows: NDArray[np.intp],
    level_counts: dict[int, int],
    responses: NDArray[Any],
    weights: NDArray[Any],
) -> dict[int, NDArray[np.float64]]:
    """By categorical column: (responses, codes). `responses` and `weights` belong to `rows`."""
    groups = {
        position: _steps(table, position, rows)
        for position in range(table.n_columns)
        if position not in level_counts
    }
    groups |= {position: table.column(position, rows).astype(np.intp) for position in level_counts}
    prior = PRIOR_ROWS * (weights.mean() or 1.0)
    masses = {
        position: np.bincount(group, weights, level_counts.get(position, 0) + 1) + prior
        for position, group in groups.items()
    }
    effects = {position: np.zeros((len(responses), len(mass))) for position, mass in masses.items()}
    for index, response in enumerate(responses):
        residuals = response.copy()
        for _ in range(SWEEPS):
            for position, group in groups.items():
                effect = effects[position][index]
                change = (np.bincount(group, weights * residuals, len(effect)) - prior * effect) / masses[
                    position
                ]
                effect += change
                residuals -= change[group]
    return {position: effects[position] for position in level_counts}


def _steps(table: Table, position: int, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """A numeric column in groups of about equal size. NaN sorts last, into a group of its own."""
    if table.is_sparse and position not in table.columns:
        values = table.sparse_columns(np.array([position]), rows).toarray()[:, 0]
    else:
        values = table.column(position, rows)
    ends = np.sort(values)[len(values) * np.arange(1, STEPS + 1) // STEPS - 1]
    return np.searchsorted(np.unique(ends), values)
