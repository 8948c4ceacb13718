"""Fitted estimators as files that load without pickle. docs/model-format.md describes the format."""

import os
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastensemble.base import TreeEstimator
from fastensemble.meta.base import MetaEstimator
from fastensemble.storage.container import read_file, write_file
from fastensemble.storage.errors import ModelFileError, require
from fastensemble.storage.objects import decode, encode

__all__ = ["ModelFileError", "load", "save"]


def save(estimator: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one file. If that fails, an earlier file at `path` stays as it was."""
    check_is_fitted(estimator)
    try:
        manifest, blocks = encode(estimator)
    except ModelFileError as error:
        raise ValueError(f"This {type(estimator).__name__} cannot be saved: {error}. Fit it again.") from None
    write_file(path, manifest, blocks)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote. No code from the file is run.

    Raises `ModelFileError`, a `ValueError`, if the file is damaged or has a newer format.
    """
    try:
        estimator = decode(*read_file(path))
        require(isinstance(estimator, TreeEstimator | MetaEstimator), "it holds no estimator")
        require(estimator.__sklearn_is_fitted__(), "its estimator is not fitted")
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {os.fspath(path)!r}: {error}.") from error.__cause__
    return estimator
