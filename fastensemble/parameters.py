"""Declaring an estimator's parameters, with the values that each one accepts."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from difflib import SequenceMatcher
from numbers import Integral, Real
from typing import Any

import numpy as np

DEFAULT = object()
MOST_LISTED = 10  # names in an error
LEFT_OUT = "<a function that was not saved>"  # stands for a parameter that is code, in a loaded model
# Older spellings. By parameter: its other name, and what its other values mean.
VOCABULARY: dict[str, tuple[str | None, dict[str, Any]]] = {
    "estimator": ("base_estimator", {}),
    "max_features": (None, {"auto": DEFAULT}),
    "criterion": (None, {"mse": "squared_error", "friedman_mse": "squared_error", "mae": "absolute_error"}),
    "loss": (None, {"deviance": "log_loss", "ls": "squared_error", "lad": "absolute_error"}),
}


@dataclass(frozen=True)
class Accepted:
    description: str
    test: Callable[[Any], bool]

    def __or__(self, other: "Accepted") -> "Accepted":
        return Accepted(
            f"{self.description}, or {other.description}", lambda value: self.test(value) or other.test(value)
        )


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_listing(value: Any) -> bool:
    """An iterator is not one: a second fit would find it empty."""
    is_sized = isinstance(value, Iterable) and hasattr(value, "__len__")
    return is_sized and not isinstance(value, str | bytes | Mapping)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def integer(lowest: int, highest: int = 2**31 - 1) -> Accepted:
    description = (
        f"an integer from {lowest} to {highest}"
        if highest < 2**31 - 1
        else f"a 32-bit integer of at least {lowest}"
    )
    return Accepted(description, lambda value: is_integer(value) and lowest <= value <= highest)


def number(lowest: float, highest: float = math.inf, ends: str = "[)") -> Accepted:
    def test(value: Any) -> bool:
        allowed_ends = [end for end, bracket in zip((lowest, highest), ends, strict=True) if bracket in "[]"]
        return _is_number(value) and (lowest < value < highest or value in allowed_ends)

    return Accepted(f"a number in {ends[0]}{lowest:g}, {highest:g}{ends[1]}", test)


def one_of(*choices: str | None) -> Accepted:
    return Accepted(
        ", or ".join(map(repr, choices)), lambda value: isinstance(value, str | None) and value in choices
    )


AUTO, NONE = one_of("auto"), one_of(None)
BOOLEAN = Accepted("True or False", lambda value: isinstance(value, bool | np.bool_))
FRACTION = Accepted(
    "a float in (0, 1]", lambda value: _is_number(value) and not is_integer(value) and 0 < value <= 1
)
CALLABLE = Accepted("a function", callable)
CHECKED_LATER = Accepted("", lambda value: True)  # when the data is at hand
MAX_FEATURES = integer(1) | FRACTION | one_of("sqrt", "log2", "auto", None)
MAX_BINS = integer(2, 65_535)
N_JOBS = Accepted("a positive or negative integer", lambda value: is_integer(value) and value != 0) | NONE
RANDOM_STATE = (
    integer(0, 2**32 - 1)
    | Accepted(
        "a NumPy generator", lambda value: isinstance(value, np.random.RandomState | np.random.Generator)
    )
    | NONE
)


def parameter(default: Any, accepted: Accepted, positional: bool = False) -> Any:
    """A field of an estimator's dataclass."""
    return field(default=default, metadata={"accepted": accepted}, kw_only=not positional)


def resolved(estimator: Any, name: str) -> Any:
    """A parameter's value in today's spelling."""
    value, (other_name, meanings) = getattr(estimator, name), VOCABULARY.get(name, (None, {}))
    if other_name and (other_value := getattr(estimator, other_name, None)) is not None:
        if value is not None:
            raise ValueError(f"{other_name} is another name for {name}, and both are set. Set only {name}.")
        return other_value
    meaning = meanings.get(value, value) if isinstance(value, str) else value
    return getattr(type(estimator), name) if meaning is DEFAULT else meaning


def check_parameters(estimator: Any) -> None:
    for declared in fields(estimator):
        value, accepted = getattr(estimator, declared.name), declared.metadata["accepted"]
        if isinstance(value, str) and value == LEFT_OUT:
            raise ValueError(
                f"The {declared.name!r} parameter was a function, which a model file does not hold. "
                f"To fit again, pass it to set_params({declared.name}=...) first."
            )
        if not (accepted.test(value) or accepted.test(resolved(estimator, declared.name))):
            raise ValueError(
                f"The {declared.name!r} parameter of {type(estimator).__name__} must be "
                f"{accepted.description}. Got {value!r} instead."
            )


def without_code(estimator: Any) -> dict[str, Any]:
    """The estimator's state, with LEFT_OUT for each parameter that holds functions."""
    state = dict(estimator.__getstate__())
    return state | {each.name: LEFT_OUT for each in fields(estimator) if _holds_code(state.get(each.name))}


def _holds_code(value: Any) -> bool:
    return any(map(callable, value)) if isinstance(value, list | tuple) else callable(value)


def replace_fitted(estimator: Any, fitted: dict[str, Any]) -> None:
    """In one assignment, so that Ctrl-C cannot leave the attributes of two fits mixed."""
    kept = {name: value for name, value in vars(estimator).items() if not name.endswith("_")}
    estimator.__dict__ = kept | fitted


def check_argument(name: str, value: Any, accepted: Accepted) -> None:
    if not accepted.test(value):
        raise ValueError(f"{name} must be {accepted.description}. Got {value!r} instead.")


def is_set(estimator: Any, name: str) -> bool:
    """Whether a parameter has another value than its default, which is never a collection."""
    value = getattr(estimator, name)
    return np.ndim(value) > 0 or bool(value != getattr(type(estimator), name))


def refuse_unused(estimator: Any, name: str, reason: str) -> None:
    """A parameter that was set must have an effect."""
    if is_set(estimator, name):
        value = getattr(estimator, name)
        raise ValueError(f"{name}={value!r} has no effect, because {reason}. Leave {name} at its default.")


def count_of_rows(value: float, n_rows: int) -> int:
    """An integer as it is, or a fraction of the rows, rounded up."""
    return int(value) if is_integer(value) else math.ceil(value * n_rows)


def count_of_columns(max_features: Any, n_columns: int) -> int:
    if max_features is None:
        return n_columns
    if isinstance(max_features, str):
        return max(int({"sqrt": math.sqrt, "log2": math.log2}[max_features](n_columns)), 1)
    if is_integer(max_features):
        return min(int(max_features), n_columns)
    return max(int(max_features * n_columns), 1)


def listed(names: Iterable[Any], like: Any = None) -> str:
    """For an error. Of too many, it shows those that most resemble the user's mistaken text."""
    names = list(names)
    n_hidden = len(names) - MOST_LISTED
    if n_hidden > 0 and isinstance(like, str):
        names.sort(key=lambda name: -SequenceMatcher(None, like.lower(), str(name).lower()).quick_ratio())
    shown = ", ".join(f"{name!r:.80}" for name in names[:MOST_LISTED])
    return f"{shown} and {n_hidden} more" if n_hidden > 0 else shown
