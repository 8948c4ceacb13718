"""The parts of a booster's rows: the training rows and each validation set, with their offsets."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastensemble.boosting.offsets import check_size, read_offset
from fastensemble.data.large import LargeTable, Reading
from fastensemble.data.outputs import has_several_columns
from fastensemble.data.targets import read_weights
from fastensemble.data.training import Examples, TargetForm, TrainingSet, read_arguments
from fastensemble.losses import Loss

NEEDS_BOTH = "A validation set needs both X_val and y_val."


@dataclass(frozen=True)
class Part:
    """The training rows or a validation set. `examples` and `offset` lack the rows of weight zero."""

    X: Any
    given: Examples
    examples: Examples
    offset: NDArray[np.float64] | None

    @classmethod
    def of(
        cls, X: Any, given: Examples, examples: Examples, offset: Any, loss: Loss, form: TargetForm
    ) -> Self:
        if offset is not None:
            offset = read_offset(offset, len(given), loss.n_outputs, loss.link, form.names)
            check_size(offset, loss.link)
            offset = offset if len(examples) == len(given) else offset[np.asarray(given.weights) > 0]
        return cls(X, given, examples, offset)


def read_validation_sets(
    name: str, data: TrainingSet, loss: Loss, has_offset: bool, **given: Any
) -> list[Part]:
    """`given` has X_val and its companions: each for one set, or each a tuple with an item for each set."""
    if all(value is None for value in given.values()):
        return []
    if given["X_val"] is None:
        raise ValueError(NEEDS_BOTH)
    if not _holds_tables(given["X_val"]):
        return [_read_set("the validation set", name, data, loss, has_offset, **given)]
    n_sets = len(given["X_val"])
    for key, value in given.items():
        if value is not None and not (isinstance(value, list | tuple) and len(value) == n_sets):
            raise ValueError(
                f"X_val holds {n_sets} table(s), so {key} must be a tuple with an item for each."
            )
    sets = [
        {key: None if value is None else value[at] for key, value in given.items()} for at in range(n_sets)
    ]
    return [
        _read_set(f"validation set {at}", name, data, loss, has_offset, **own) for at, own in enumerate(sets)
    ]


def _holds_tables(X: Any) -> bool:
    """A list of rows does not."""
    if not isinstance(X, list | tuple) or len(X) == 0:
        return False
    if isinstance(X[0], list | tuple):
        return has_several_columns(X[0]) or all(isinstance(row, list | tuple) for row in X[0])
    return isinstance(X[0], LargeTable) or len(getattr(X[0], "shape", ())) == 2


def _read_set(
    subject: str,
    name: str,
    data: TrainingSet,
    loss: Loss,
    has_offset: bool,
    X_val: Any,
    y_val: Any,
    sample_weight_val: Any,
    offset_val: Any,
) -> Part:
    if has_offset != (offset_val is not None):
        raise ValueError(
            f"offset and offset_val go together, but {subject} has only one. Pass both or neither."
        )
    try:
        reading = Reading(name, data.schema, sample_weight=sample_weight_val)
        _, table, y_val, sample_weight_val = read_arguments(X_val, y_val, reading)
        if y_val is None:
            raise ValueError(NEEDS_BOTH)
        target = data.target_form.read(y_val, table.n_rows)
        loss.check(target)
        weights = read_weights(sample_weight_val, table.n_rows)
        given = Examples.weighted(table, target, weights, data.class_factors)
        part = Part.of(X_val, given, given.present(), offset_val, loss, data.target_form)
    except ValueError as error:
        raise ValueError(f"In {subject}: {error}") from None
    if len(part.examples) == 0:
        raise ValueError(f"class_weight gives every row of {subject} the weight 0.")
    return part
