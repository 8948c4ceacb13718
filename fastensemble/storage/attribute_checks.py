"""Checks of the fitted attributes that all the families of estimators have."""

from typing import Any

import numpy as np

from fastensemble.data.schema import Schema
from fastensemble.storage.errors import is_int_in, require, require_array


def require_count(estimator: Any, name: str, count: int) -> None:
    require(is_int_in(getattr(estimator, name), count, count), f"{name} is not the model's {count}")


def require_texts(name: str, value: Any, count: int | None = None) -> None:
    require(
        type(value) is list and all(isinstance(each, str) for each in value) and count in (None, len(value)),
        f"{name} is not a list of texts that fits the model",
    )


def check_seed(estimator: Any) -> None:
    require(is_int_in(estimator._seed, 0, 2**64), "the seed is out of range")


def check_columns(estimator: Any, schema: Schema) -> None:
    require_count(estimator, "n_features_in_", schema.n_columns)
    names = None
    if hasattr(estimator, "feature_names_in_"):
        require_array("feature_names_in_", estimator.feature_names_in_, object, schema.n_columns)
        names = tuple(estimator.feature_names_in_)
    require(names == schema.names, "feature_names_in_ differs from the model's columns")


def check_classes(estimator: Any, count: int) -> None:
    classes = estimator.classes_
    require(
        type(classes) is np.ndarray and classes.shape == (count,) == (len(set(classes.tolist())),),
        f"classes_ is not the model's {count} distinct classes",
    )
    require_count(estimator, "n_classes_", count)
