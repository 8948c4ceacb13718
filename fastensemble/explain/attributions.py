"""Shapley values together with the rows that they explain, ready to be plotted."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.explain.additive import additive_form
from fastensemble.explain.columns import decoded, encoding_of, in_words, numbers_of
from fastensemble.explain.shapley import shapley_values
from fastensemble.tree.outline import column_names, plain
from fastensemble_kernels.cpu.links import EXP, IDENTITY


def class_position(classes: NDArray[Any] | None, target: Any) -> int:
    """Which class a plot shows: `target`, or else the second of two. A regressor has one output."""
    if classes is None:
        if target is not None:
            raise ValueError(
                f"target={target!r} chooses a class, but the model is a regressor. Leave it out."
            )
        return 0
    labels = classes.tolist()
    if target is None and len(labels) <= 2:
        return len(labels) - 1
    if target not in labels:
        raise ValueError(f"target must be one of the classes {labels!r:.300}, but is {target!r}.")
    return labels.index(target)


@dataclass(frozen=True, eq=False)
class Attributions:
    """The Shapley values of one output.

    values  : (rows, columns).
    numbers : (rows, columns), in the order of each column's values; NaN for missing values and categories.
    cells   : by column, its values as the user knows them.
    unit    : what the values add up to.
    """

    columns: list[str]
    values: NDArray[np.float64]
    base_value: float
    numbers: NDArray[np.float64]
    cells: list[NDArray[Any]]
    unit: str

    @classmethod
    def of(cls, estimator: Any, X: Any, target: Any, purpose: str) -> Self:
        form = additive_form(estimator, purpose)
        schema, table, output = form.model.schema, form.read(X), class_position(form.classes, target)
        values = shapley_values(form.model, table, form.n_threads)
        if form.classes is not None and not form.has_output_axis:
            values = np.concatenate([-values, values], axis=1)  # one score favours the second class
        numbers = np.column_stack([numbers_of(table, position) for position in range(schema.n_columns)])
        cells = [decoded(encoding_of(schema, at), column.copy()) for at, column in enumerate(numbers.T)]
        numbers[:, list(schema.level_counts)] = np.nan
        if form.classes is None:
            unit = "log of the prediction" if form.link == EXP else "prediction"
        else:
            measure = "probability" if form.link == IDENTITY else "score"
            unit = f"{measure} of class {plain(form.classes[output])}"
        return cls(column_names(schema), values[:, output, :-1], values[0, output, -1], numbers, cells, unit)


def shap_explanation(estimator: Any, X: Any, *, target: Any = None) -> Any:
    """A `shap.Explanation`, for that package's plots. `target` is a class, by default the second of two."""
    import shap

    found = Attributions.of(estimator, X, target, "shap_explanation")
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
        base_values=np.full(len(data), found.base_value),
        data=data,
        display_data=words,
        feature_names=found.columns,
    )
