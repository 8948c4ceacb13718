"""Shapley values together with the rows that they explain, ready to be plotted."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.explain.additive import additive_form
from fastensemble.explain.columns import decoded, in_words
from fastensemble.tree.names import column_names
from fastensemble_kernels.cpu.links import EXP, IDENTITY, TWO_COLUMN_LINKS


@dataclass(frozen=True, eq=False)
class Attributions:
    """The Shapley values of one output.

    values  : (rows, columns), which add to each row's `base_values`.
    numbers : (rows, columns), in the order of each column's values; NaN for missing values and categories.
    cells   : by column, its values as the user knows them.
    unit    : what the values add up to.
    """

    columns: list[str]
    values: NDArray[np.float64]
    base_values: NDArray[np.float64]
    numbers: NDArray[np.float64]
    cells: list[NDArray[Any]]
    unit: str

    @classmethod
    def of(cls, estimator: Any, X: Any, target: Any, offset: Any, purpose: str) -> Self:
        form = additive_form(estimator, purpose)
        schema, table, output = form.model.schema, form.read(X), form.axis.position_of(target)
        values = form.shapley_values(table, offset)
        if form.link in TWO_COLUMN_LINKS:
            values = np.concatenate([-values, values], axis=1)  # one score favours the second class
        numbers = np.column_stack([table.numbers(position) for position in range(schema.n_columns)])
        cells = [decoded(schema.encoding(at), column.copy()) for at, column in enumerate(numbers.T)]
        numbers[:, list(schema.level_counts)] = np.nan
        unit = form.axis.in_words(output, is_score=form.link != IDENTITY)
        if form.link == EXP:
            unit = f"log of the {unit}"
        return cls(column_names(schema), values[:, output, :-1], values[:, output, -1], numbers, cells, unit)


def shap_explanation(estimator: Any, X: Any, *, target: Any = None, offset: Any = None) -> Any:
    """A `shap.Explanation`, for that package's plots.

    `target` is a class, label, output or quantile level. The default is the second of two classes, or the
    level nearest to 0.5. A `ConformalRegressor` stands for its `estimator_`.
    """
    import shap

    found = Attributions.of(estimator, X, target, offset, "shap_explanation")
    data, words = found.numbers.copy(), np.empty(found.numbers.shape, object)
    for position, cells in enumerate(found.cells):
        if cells.dtype.kind == "f":
            words[:, position] = cells
        else:
            words[:, position] = list(map(in_words, cells))
        if cells.dtype == object:
            data[:, position] = np.unique(words[:, position], return_inverse=True)[1]
    return shap.Explanation(
        found.values,
        base_values=found.base_values,
        data=data,
        display_data=words,
        feature_names=found.columns,
    )
