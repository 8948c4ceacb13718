"""Read and check class labels, numeric targets and weights."""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from fastensemble.data.chunks import cast, count_codes, in_chunks
from fastensemble.data.column import NUMBERS, TEXT, Column, factorized
from fastensemble.data.device import as_cupy, download_labels, is_on_device
from fastensemble.data.encoding import as_numbers, look_up
from fastensemble.data.frame_columns import read_series
from fastensemble.data.numpy_columns import read_array
from fastensemble.data.sources import as_array, open_frame
from fastensemble.parameters import listed

# The square of a larger target, summed over the rows, would overflow.
LARGEST_TARGET = 1e150
_MOST_NUMBERED_CLASSES = 2**14


def read_labels(
    y: Any, n_rows: int, n_threads: int = 1, may_be_narrow: bool = False
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sorted classes that occur in `y`, and the position among them of each row's label.

    Positions are int32, or if they `may_be_narrow`, of the smallest signed type that holds them.
    """
    if is_on_device(y):
        classes, codes = read_labels(download_labels(y, n_threads), n_rows, n_threads, may_be_narrow)
        return classes.astype(as_cupy(y).dtype), codes
    column = _read_target(y, n_rows)
    if numbered := _numbered_classes(column, n_threads, may_be_narrow):
        return numbered
    column = _checked_labels(column, "y", _dtype_kind(y))
    classes = classes_of(column, "y")
    if column.kind == TEXT and (isinstance(y, list | tuple) or _dtype_kind(y) == "U"):
        classes = classes.astype(y.dtype) if isinstance(y, np.ndarray) else fixed_width(classes)
    codes = look_up(column, _positions_of(classes), default=-1)
    return classes, codes.astype(_code_type(len(classes), may_be_narrow), copy=False)


def fixed_width(texts: NDArray[Any]) -> NDArray[Any]:
    """As NumPy's strings, unless those would lose something: they drop the NULs at the end of a text."""
    fixed = texts.astype(str)
    return fixed if fixed.tolist() == texts.tolist() else texts


def encode_labels(y: Any, classes: NDArray[Any], n_rows: int) -> NDArray[np.int32]:
    """The position in `classes` of each row's label."""
    return codes_of(_checked_labels(_read_target(y, n_rows), "y", _dtype_kind(y)), classes, "y")


def classes_of(column: Column, name: str) -> NDArray[Any]:
    column = _checked_labels(column, name)
    return np.array(sorted(set(column.present_values().tolist())), dtype=column.values.dtype)


def codes_of(column: Column, classes: NDArray[Any], name: str) -> NDArray[np.int32]:
    column = _checked_labels(column, name)
    codes = look_up(column, _positions_of(classes), default=-1)
    if codes.min(initial=0) < 0:
        problem = f"{name} has labels that are not among the training classes {listed(classes.tolist())}"
        refuse_rows(codes < 0, column.by_row(column.values, 0), problem)
    return codes


def read_numbers(y: Any, n_rows: int) -> NDArray[np.float64]:
    """A regression target, read-only."""
    return numbers_of(_read_target(y, n_rows), "y")


def numbers_of(column: Column, name: str) -> NDArray[np.float64]:
    numbers = _as_finite_numbers(column, name)
    refuse_rows(np.abs(numbers) > LARGEST_TARGET, numbers, f"{name} exceeds {LARGEST_TARGET:g} in magnitude")
    return numbers


def read_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64] | None:
    """Row weights, read-only."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _as_finite_numbers(read_vector(sample_weight, "sample_weight", n_rows), "sample_weight")
    refuse_rows(weights < 0, weights, "sample_weight is negative")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row. Give at least one row a positive weight.")
    return weights


def class_factors(
    class_weight: Any, classes: NDArray[Any], codes: NDArray[np.int32], weights: NDArray[np.float64] | None
) -> NDArray[np.float64]:
    """What to multiply the weight of each class's rows by."""
    factors = np.ones(len(classes))
    if class_weight is None:
        return factors
    totals = np.bincount(codes, None if weights is None else weights / weights.max(), minlength=len(classes))
    has_weight = totals > 0
    if isinstance(class_weight, str) and class_weight == "balanced":
        # A class without weight is absent, so it takes no share from the others.
        factors[has_weight] = totals[has_weight].mean() / totals[has_weight]
        return factors
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a dict from class to weight, but is {class_weight!r}."
        )
    positions = _positions_of(classes)
    for label, factor in class_weight.items():
        if label not in positions:
            raise ValueError(
                f"class_weight has the key {label!r}, which is not a class. "
                f"Use keys from {listed(positions)}."
            )
        if not (isinstance(factor, Real) and 0 <= float(factor) < np.inf):
            raise ValueError(
                f"class_weight gives class {label!r} the weight {factor!r}. Use a finite number >= 0."
            )
        factors[positions[label]] = factor
    if not factors[has_weight].any():
        raise ValueError("class_weight makes the weight of every row zero. Give a class a positive weight.")
    return factors


def refuse_rows(bad_mask: NDArray[np.bool_], values: NDArray[Any], problem: str) -> None:
    """Raise if any row is marked. `problem` starts the message, as in "y is negative"."""
    if bad_mask.any():
        first = int(bad_mask.argmax())
        if bad_mask.ndim == 2:
            output = first % bad_mask.shape[1]
            refuse_rows(bad_mask[:, output], values[:, output], f"{problem} in its column {output},")
        raise ValueError(
            f"{problem} in {np.count_nonzero(bad_mask)} of {len(bad_mask)} rows; the first is row {first}, "
            f"which holds {values.item(first)!r}. Correct these rows or leave them out."
        )


def require_rows(n_given: int, name: str, n_rows: int) -> None:
    if n_given != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, but {name} has {n_given}. "
            "Give one value for each row."
        )


def _positions_of(classes: NDArray[Any]) -> dict[Any, int]:
    return {label: position for position, label in enumerate(classes.tolist())}


def _dtype_kind(y: Any) -> str | None:
    return y.dtype.kind if isinstance(y, np.ndarray) else None


def _code_type(n_codes: int, may_be_narrow: bool) -> np.dtype[Any]:
    return np.min_scalar_type(-max(n_codes, 1)) if may_be_narrow else np.dtype(np.int32)


def _numbered_classes(
    column: Column, n_threads: int, may_be_narrow: bool
) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The short way for labels that are small whole numbers from 0 up. None for any others."""
    values = column.values
    is_plain = column.kind == NUMBERS and column.indices is None and column.missing is None
    if not is_plain or values.dtype.kind not in "biuf" or len(values) == 0:
        return None

    def largest(rows: slice) -> int:
        """Or too large a number, if there are other labels."""
        part = values[rows]
        is_natural = part.dtype.kind in "bu" or part.min() >= 0
        is_whole = is_natural and (part.dtype.kind != "f" or np.array_equal(np.floor(part), part))
        return int(min(part.max().item(), _MOST_NUMBERED_CLASSES)) if is_whole else _MOST_NUMBERED_CLASSES

    n_numbers = max(in_chunks(largest, len(values), n_threads if values.itemsize > 1 else 1)) + 1
    if n_numbers > _MOST_NUMBERED_CLASSES:
        return None
    codes = cast(values, _code_type(n_numbers, may_be_narrow), n_threads)
    is_present = count_codes(codes, n_numbers, n_threads) > 0
    if not is_present.all():
        positions = np.cumsum(is_present) - 1
        codes = positions.astype(_code_type(int(is_present.sum()), may_be_narrow))[codes]
    return np.flatnonzero(is_present).astype(values.dtype), codes


def _checked_labels(column: Column, name: str, dtype_kind: str | None = None) -> Column:
    column, n_rows = factorized(column), column.n_rows
    if column.kind not in (NUMBERS, TEXT) or dtype_kind == "S":
        held = "bytes" if column.kind == TEXT else column.kind
        raise ValueError(
            f"Unknown label type: {name} holds {held}. Convert the labels to strings or integers."
        )
    missing = column.by_row(column.missing_values(), True)
    refuse_rows(missing, np.broadcast_to(np.nan, n_rows), f"{name} has a missing label")
    values = column.values
    if values.dtype.kind == "f":
        if np.isinf(values).any():
            refuse_rows(column.by_row(np.isinf(values), False), as_numbers(column), f"{name} is infinite")
        present = column.present_values()
        if len(fractional := present[present != np.floor(present)]):
            raise ValueError(
                f"Unknown label type: continuous. {name} holds values such as {fractional[0]}, but a "
                "classifier needs discrete classes. Use a regressor, or convert the labels to strings or "
                "integers."
            )
    return column


def _as_finite_numbers(column: Column, name: str) -> NDArray[np.float64]:
    if column.kind != NUMBERS:
        raise ValueError(f"{name} must hold numbers, but holds {column.kind}. Convert it to numbers.")
    numbers = np.ascontiguousarray(as_numbers(column), np.float64).view()
    numbers.flags.writeable = False  # it may be the caller's own array
    refuse_rows(~np.isfinite(numbers), numbers, f"{name} is missing (NaN) or infinite")
    return numbers


def _read_target(y: Any, n_rows: int) -> Column:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    return read_vector(y, "y", n_rows)


def read_vector(values: Any, name: str, n_rows: int) -> Column:
    if sparse.issparse(values):
        raise TypeError(f"{name} is sparse, but must be dense. Pass {name}.toarray().ravel().")
    if isinstance(values, str):
        raise ValueError(
            f"{name} is {values!r:.60}, but needs a value for each row. Pass the column's values."
        )
    column = read_series(values, name)
    if column is None:
        if frame := open_frame(values):
            _require_one_column((frame.n_rows, frame.n_columns), name)
            column = frame.read(0, name)
        else:
            array = as_array(values, name)
            _require_one_column(array.shape, name)
            column = read_array(array.ravel(), name)
    require_rows(column.n_rows, name, n_rows)
    return column


def _require_one_column(shape: tuple[int, ...], name: str) -> None:
    if name == "y" and shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel() or a series instead.",
            DataConversionWarning,
            stacklevel=2,
        )
    elif len(shape) != 1:
        raise ValueError(f"{name} should be a 1d array with one value for each row, but has shape {shape}.")
