"""Offsets: a known part of each row's raw score, which the trees add to."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import special

from fastensemble.data.device import import_cupy, is_on_device, to_host
from fastensemble.data.outputs import has_several_columns
from fastensemble.data.sources import as_array
from fastensemble.data.targets import numbers_of, read_vector, refuse_rows
from fastensemble.losses import Loss
from fastensemble_kernels.cpu import links

Floats = NDArray[np.float64]
LARGEST_LOGARITHM = 80.0  # whose exponential float32 holds


def read_offset(offset: Any, n_rows: int, n_outputs: int, link: int) -> Floats:
    """(rows, outputs), or (rows, 1) if all the outputs share it."""
    offset = to_host(offset)
    if np.isscalar(offset):
        return np.broadcast_to(numbers_of(read_vector([offset], "offset", 1), "offset"), (n_rows, 1))
    is_matrix = has_several_columns(offset) or len(getattr(offset, "shape", ())) == 2
    columns = list(as_array(offset, "offset").T) if is_matrix else [offset]
    n_outputs = 1 if link == links.SORTED else n_outputs  # quantiles move together
    if len(columns) != n_outputs and (len(columns) > 1 or link == links.SOFTMAX):
        raise ValueError(
            f"offset has {len(columns)} column(s), but the model needs {n_outputs}: one for each raw score."
        )
    return np.column_stack([numbers_of(read_vector(each, "offset", n_rows), "offset") for each in columns])


def check_size(offset: Floats, link: int) -> None:
    if link not in (links.IDENTITY, links.SORTED):
        refuse_rows(
            np.abs(offset) > LARGEST_LOGARITHM,
            offset,
            "offset is added before the link, so an exposure must be given as its logarithm. It exceeds "
            f"{LARGEST_LOGARITHM:g} in magnitude",
        )


def linked(raw: Any, offset: Floats | float, link: int) -> Any:
    """The predictions for raw scores (rows, outputs), on the device that those are on."""
    totals = np.ascontiguousarray(to_host(raw) + offset)
    n_rows, n_outputs = totals.shape
    out = np.empty((n_rows, n_outputs + (link in links.TWO_COLUMN_LINKS)))
    links.link_rows(link, totals, n_outputs, 1, n_rows, n_outputs, 1.0, out, out.shape[1])
    return import_cupy("An array on a GPU").asarray(out) if is_on_device(raw) else out


def residuals(y: Floats, offset: Floats | None) -> Floats:
    return y if offset is None else y - (offset if y.ndim == 2 else offset[:, 0])


def baseline_given(
    loss: Loss, y: NDArray[Any], weights: Floats | None, offset: Floats, usual: Floats
) -> Floats:
    """The constant with the least loss when the offset is added to it. `usual` is the one for no offset."""
    shares = np.full((len(y), 1), 1 / len(y)) if weights is None else weights[:, None] / weights.sum()
    columns = y.reshape(len(y), -1)
    if loss.link == links.EXP:
        observed = (shares * columns * np.exp((1 - loss.parameter) * offset)).sum(axis=0)
        return np.log(observed / (shares * np.exp((2 - loss.parameter) * offset)).sum(axis=0))
    if loss.link == links.DOUBLE_LOGISTIC:
        pulls = [(shares * np.exp(sign * offset))[columns == (sign < 0)].sum() for sign in (1, -1)]
        return np.diff(np.log(pulls)) / 2 if all(pulls) else usual
    if loss.link == links.SOFTMAX:
        return _softmax_baseline(special.softmax(usual), shares, offset, usual)
    offsets = np.broadcast_to(offset, (len(y), len(usual))).T
    return np.array([_logistic_baseline(shares[:, 0], *each) for each in zip(offsets, usual, strict=True)])


def _logistic_baseline(shares: Floats, offset: Floats, log_odds: float) -> float:
    def excess(baseline: float) -> float:
        return (shares * special.expit(baseline + offset)).sum() - special.expit(log_odds)

    return root_between(excess, log_odds - offset.max() - 1, log_odds - offset.min() + 1)


def root_between(function: Callable[[float], float], one: float, other: float, **options: Any) -> float:
    """SciPy keeps its first argument in a reference cycle, which must not keep arrays of all the rows."""
    return scipy.optimize.brentq(lambda x, passed: passed(x), one, other, args=(function,), **options)


def _softmax_baseline(class_shares: Floats, shares: Floats, offset: Floats, usual: Floats) -> Floats:
    def loss_and_slope(baseline: Floats) -> tuple[float, Floats]:
        totals = special.logsumexp(baseline + offset, axis=1, keepdims=True)
        predicted = (shares * np.exp(baseline + offset - totals)).sum(axis=0)
        return (shares * totals).sum() - (class_shares * baseline).sum(), predicted - class_shares

    start = usual - (shares * offset).sum(axis=0)
    return scipy.optimize.minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", tol=1e-12).x
