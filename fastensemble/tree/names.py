"""The user's names as plain text, for whatever shows a model."""

from collections.abc import Sequence
from typing import Any

from fastensemble.data.schema import Schema


def column_names(schema: Schema, feature_names: Sequence[str] | None = None) -> list[str]:
    names = schema.labels if feature_names is None else list(feature_names)
    if names is None:
        return [f"x{position}" for position in range(schema.n_columns)]
    if len(names) != schema.n_columns:
        raise ValueError(f"feature_names has {len(names)} names, but there are {schema.n_columns} columns.")
    return list(map(str, names))


def plain(text: Any) -> str:
    """On one line, without control characters."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))
