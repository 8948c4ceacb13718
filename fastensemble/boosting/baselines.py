"""The best constant to start from, where an offset leaves it no simple formula."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import special

from fastensemble.losses import Loss
from fastensemble_kernels.cpu import links

Floats = NDArray[np.float64]


def baseline_given(
    loss: Loss, y: NDArray[Any], weights: Floats | None, offset: Floats, usual: Floats
) -> Floats:
    """The constant with the least loss when the offset is added to it. `usual` is the one for no offset."""
    shares, columns = weight_shares(weights, len(y)), y.reshape(len(y), -1)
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


def weight_shares(weights: Floats | None, n_rows: int) -> Floats:
    """(rows, 1), with the sum 1."""
    return np.full((n_rows, 1), 1 / n_rows) if weights is None else weights[:, None] / weights.sum()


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
