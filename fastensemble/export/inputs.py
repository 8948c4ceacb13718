"""The inputs of an exported graph, and a table's values in that form."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import NUMBERS, TEXT, TIME_KINDS, Column, exceeds_float_precision
from fastensemble.data.encoding import Levels
from fastensemble.data.schema import Schema
from fastensemble.data.sources import open_table
from fastensemble.data.table import Table
from fastensemble.explain.additive import Additive, additive_form
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.tree.names import column_names

MATRIX_INPUT, OFFSET_INPUT = "X", "offset"
NANOSECONDS = 10**9
NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT
MOST_SECONDS = np.iinfo(np.int64).max // NANOSECONDS
LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class ColumnInput:
    name: str
    position: int
    kind: str = NUMBERS
    origin: int = 0
    levels: Levels | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.kind == TEXT else np.int64 if self.kind in TIME_KINDS else np.float64)

    @property
    def texts(self) -> tuple[str, ...]:
        return self.levels if isinstance(self.levels, tuple) else ()

    @property
    def missing_text(self) -> str:
        """ONNX has no null, but a string that is not a level counts as missing."""
        return unused_name("", set(self.texts))

    @property
    def description(self) -> str:
        if self.kind == TEXT:
            return f"Text. Pass {self.missing_text!r}, or any other unseen string, for a missing value."
        if self.kind in TIME_KINDS:
            return f"Nanoseconds of {self.kind}; dates count from 1970 (UTC). {NO_TIME} is missing."
        return "Numbers. NaN is missing."

    @property
    def has_huge_integers(self) -> bool:
        if self.kind != NUMBERS:
            return False
        if not isinstance(self.levels, np.ndarray):
            return self.origin != 0
        return self.levels.dtype.kind != "f" and exceeds_float_precision(self.levels)


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def require_utf8(texts: Iterable[str], subject: str) -> None:
    for text in filter(LONE_SURROGATE.search, texts):
        raise ValueError(
            f"{subject}, {text!r:.80}, holds a lone surrogate, which ONNX's UTF-8 cannot express. Decode the "
            "data in its right encoding, or replace the character, and fit again."
        )


def takes_matrix(schema: Schema) -> bool:
    return schema.labels is None and schema.is_plain


def column_inputs(model: TreeEnsemble) -> list[ColumnInput]:
    """One for each column, except those that cannot be exported and that no tree reads."""
    encodings = {position: encoding for position, *encoding in model.schema.encoded}
    names, used, inputs = column_names(model.schema), set(model.predictor.binner.column.tolist()), []
    reserved, taken = set(names), {""}  # ONNX reads an empty name as an absent input
    for position, name in enumerate(names):
        require_utf8([name], f"The name of column {position}")
        unique = unused_name(name, taken | reserved) if name in taken else name
        taken.add(unique)
        column = ColumnInput(unique, position, *encodings.get(position, ()))
        if column.kind == TEXT and position in used:
            require_utf8(column.texts, f"A level of column {name!r}")
        if not column.has_huge_integers:
            inputs.append(column)
        elif position in used or (position == len(names) - 1 and not inputs):  # a graph needs an input
            raise ValueError(
                f"Column {name!r} holds integers beyond 2**53. No ONNX type holds both those and missing "
                "values. Convert it to text, or subtract an offset, and fit again."
            )
    return inputs


def offset_name(column_inputs: Container[str]) -> str:
    return unused_name(OFFSET_INPUT, column_inputs)


def onnx_inputs(estimator: Any, X: Any, *, offset: Any = None) -> dict[str, NDArray[Any]]:
    """The arrays that the graph of `estimator.to_onnx` takes, from any table that `predict` takes."""
    form = additive_form(estimator, "onnx_inputs")
    table = form.read(X)
    arrays, offset = _column_arrays(form, X, table), form.read_offset(offset, table.n_rows)
    if offset is not None:
        arrays[offset_name(arrays)] = np.array(offset if form.offset_shape else offset[:, 0], order="C")
    return arrays


def _column_arrays(form: Additive, X: Any, table: Table) -> dict[str, NDArray[Any]]:
    schema = form.model.schema
    if takes_matrix(schema):
        return {MATRIX_INPUT: np.column_stack([table.numbers(at) for at in range(schema.n_columns)])}
    source = schema.aligned(open_table(X), form.name)
    arrays: dict[str, NDArray[Any]] = {}
    for column in column_inputs(form.model):
        if column.kind in TIME_KINDS:
            subject = f"Column {column.name!r}"
            arrays[column.name] = _nanoseconds(source.read(column.position, subject), subject)
        elif column.levels is None:
            arrays[column.name] = table.numbers(column.position)
        else:
            arrays[column.name] = _values_by_code(column, column.levels)[table.column(column.position)]
    return arrays


def _values_by_code(column: ColumnInput, levels: Levels) -> NDArray[Any]:
    if column.kind != TEXT:
        return np.array([np.nan, *levels], column.dtype)
    missing = column.missing_text  # also for what no runtime takes, in a column that no tree reads
    return np.array([missing, *(missing if LONE_SURROGATE.search(each) else each for each in levels)], object)


def _nanoseconds(column: Column, subject: str) -> NDArray[np.int64]:
    if column.is_empty():
        return np.full(column.n_rows, NO_TIME)
    missing = column.missing_values()
    seconds = np.where(missing, 0, column.values)
    fraction = np.where(missing, 0.0, 0.0 if column.fraction is None else column.fraction)
    ticks = np.rint(fraction * NANOSECONDS).astype(np.int64)
    if (np.abs(seconds) >= MOST_SECONDS).any() or (ticks / NANOSECONDS != fraction).any():
        raise ValueError(
            f"{subject} holds a time that 64-bit nanoseconds cannot express: they end 292 years from "
            "1970. Clip or round the column."
        )
    return column.by_row(np.where(missing, NO_TIME, seconds * NANOSECONDS + ticks), NO_TIME)
