"""Partial dependence on columns of any kind: text, integers and times too, with missing values."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.encoding import Encoding
from fastensemble.data.frame_columns import read_series
from fastensemble.data.numpy_columns import read_list
from fastensemble.data.targets import read_weights
from fastensemble.explain.additive import additive_form
from fastensemble.explain.columns import decoded, position_of
from fastensemble.explain.outputs import OutputAxis
from fastensemble.parameters import BOOLEAN, NONE, Accepted, check_argument, integer
from fastensemble.tree.names import column_names

TAIL = 0.02  # the share of a column's values that its grid leaves out at each end
GRIDS = Accepted("a dict from columns to lists of values", lambda value: isinstance(value, Mapping))


@dataclass(frozen=True, eq=False)
class PartialDependence:
    """The mean prediction when some columns are set to each point of a grid.

    columns, grids, are_categorical : for each of those columns.
    average    : has an axis for each grid, and a last one for the `outputs`, if there are several.
    individual : the same for each row, along a first axis, if it was asked for.
    """

    columns: list[str]
    grids: list[NDArray[Any]]
    are_categorical: list[bool]
    average: NDArray[np.float64]
    individual: NDArray[np.float64] | None
    axis: OutputAxis

    @property
    def outputs(self) -> NDArray[Any] | None:
        """The classes, the names or positions of y's columns, or the quantiles' levels."""
        return self.axis.names

    @property
    def classes(self) -> NDArray[Any] | None:
        return self.axis.classes


def partial_dependence(
    estimator: Any,
    X: Any,
    columns: Any,
    *,
    n_points: int = 30,
    grids: Mapping[Any, Any] | None = None,
    individual: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
) -> PartialDependence:
    """The mean of `predict` or `predict_proba` over the rows of X as a column, or a list of them, varies.

    A column's grid has up to `n_points` of its quantiles, or of its commonest categories, and then a missing
    value if X has one there. `grids` maps columns to values of your own. Of several labels, each gives the
    probability of its second class. The rows keep their `offset`.
    """
    check_argument("n_points", n_points, integer(2))
    check_argument("individual", individual, BOOLEAN)
    check_argument("grids", grids, GRIDS | NONE)
    form = additive_form(estimator, "partial_dependence")
    model, table = form.at_unit_temperature(), form.read(X)
    schema, weights = model.schema, read_weights(sample_weight, table.n_rows)
    offset = form.read_offset(offset, table.n_rows)
    positions = [position_of(schema, each) for each in (columns if np.ndim(columns) else [columns])]
    given = {position_of(schema, column): values for column, values in (grids or {}).items()}
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"columns must name one column or several different ones, but is {columns!r}.")
    if not given.keys() <= set(positions):
        raise ValueError(f"grids has {list(grids or ())}, but may only have the columns {columns!r}.")
    names, points, shown = column_names(schema), [], []
    for position in positions:
        encoding = schema.encoding(position)
        if position in given:
            points.append(_encoded_grid(encoding, given[position], f"The grid of {names[position]!r}"))
            shown.append(np.asarray(given[position]))
        else:
            values = table.numbers(position)
            points.append(_grid_for(encoding, values if weights is None else values[weights > 0], n_points))
            shown.append(decoded(encoding, points[-1]))

    averages, by_row = [], []
    for point in product(*points):
        for position, value in zip(positions, point, strict=True):
            table = table.with_column(position, np.full(table.n_rows, value))
        outputs = form.predict(model, table, offset)
        averages.append(np.average(outputs, axis=0, weights=weights))
        if individual:
            by_row.append(outputs)
    shape = (*map(len, points), *form.axis.shape)
    return PartialDependence(
        [names[position] for position in positions],
        shown,
        [position in schema.level_counts for position in positions],
        np.reshape(averages, shape),
        np.stack(by_row, axis=1).reshape(-1, *shape) if individual else None,
        form.axis,
    )


def _encoded_grid(encoding: Encoding, values: Any, subject: str) -> NDArray[Any]:
    if np.ndim(values) != 1 or len(values) == 0:
        raise ValueError(f"{subject} must be a list of one or more values, but is {values!r:.200}.")
    return encoding.encode(read_series(values, subject) or read_list(list(values), subject), subject)


def _grid_for(encoding: Encoding, values: NDArray[np.float64], n_points: int) -> NDArray[Any]:
    if encoding.levels is not None:
        counts = np.bincount(values.astype(np.intp))
        commonest = np.sort(1 + np.argsort(-counts[1:], kind="stable")[:n_points])
        codes = np.append(commonest, 0)
        return codes[counts[codes] > 0].astype(np.int32)
    finite = values[np.isfinite(values)]
    grid = np.unique(finite)
    if len(grid) > n_points:
        levels = np.linspace(TAIL, 1 - TAIL, n_points)
        quantiles = np.unique(np.quantile(finite, levels, method="nearest"))
        # In a column that is nearly all one value, the quantiles would miss the others.
        if len(quantiles) < n_points / 4:
            quantiles = np.union1d(quantiles, np.quantile(grid, levels[::2], method="nearest"))
        grid = quantiles
    return np.append(grid, np.nan) if np.isnan(values).any() or len(grid) == 0 else grid
