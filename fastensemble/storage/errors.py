"""How a model file is refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class ModelFileError(ValueError):
    """The file is not a whole, consistent model in a format that this version reads."""


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ModelFileError(problem)


def is_array(value: Any) -> bool:
    """A model that joblib loaded with `mmap_mode` holds mapped arrays."""
    return type(value) in (np.ndarray, np.memmap)


def require_array(name: str, value: Any, dtype: DTypeLike, *shape: int | None) -> None:
    """None in `shape` stands for any length."""
    require(
        is_array(value) and value.dtype == dtype and value.ndim == len(shape),
        f"{name} is not a {len(shape)}-D array of {np.dtype(dtype)}",
    )
    require(
        all(wanted in (None, length) for wanted, length in zip(shape, value.shape, strict=True)),
        f"{name} has the shape {value.shape}, which does not fit the rest of the model",
    )


def is_int_in(value: Any, lowest: int, highest: int) -> bool:
    is_integer = type(value) is int or isinstance(value, np.integer)
    return is_integer and lowest <= value <= highest


@contextmanager
def refusing_malformed(part: str) -> Iterator[None]:
    """Whatever Python raises over a missing entry, or over one of the wrong type, is a fault of the file."""
    try:
        yield
    except ModelFileError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ModelFileError(f"{part} is malformed ({error!r:.200})") from error
