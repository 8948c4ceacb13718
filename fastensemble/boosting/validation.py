"""Choosing the rows that early stopping is judged on."""

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.training import TrainingSet
from fastensemble.parameters import count_of_rows
from fastensemble.randomness import key_for, uniforms


def hold_out(data: TrainingSet, fraction: float) -> NDArray[np.bool_]:
    """The same share of every class, drawn at random. Each class keeps at least one row to train on."""
    n_rows = len(data.examples)
    n_wanted = count_of_rows(fraction, n_rows)
    if n_wanted >= n_rows:
        raise ValueError(
            f"validation_fraction={fraction!r} leaves none of the {n_rows} sample(s) to train on. "
            "Lower it, or set early_stopping=False."
        )
    draws = uniforms(key_for(data.seed, "validation"), n_rows)
    strata = data.examples.target if data.n_classes else np.zeros(n_rows, np.int32)
    order = np.argsort(strata + draws.astype(np.float64), kind="stable")
    is_held_out = np.zeros(n_rows, bool)
    is_held_out[order[((np.arange(n_wanted) + 0.5) * (n_rows / n_wanted)).astype(np.intp)]] = True
    n_kept = np.bincount(strata, ~is_held_out)
    first_rows = order[np.searchsorted(strata[order], np.arange(len(n_kept)))]
    is_held_out[first_rows[n_kept == 0]] = False
    if not is_held_out.any():
        raise ValueError(
            "No class has a row to spare for validation. Pass X_val and y_val, or set early_stopping=False."
        )
    return is_held_out
