"""The rows that a deep tree is grown on, which are the same on every back end."""

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.forest_task import TreeOrder
from fastensemble.randomness import first_rows_drawn
from fastensemble_kernels.cpu.forest.grow import draw_bootstrap


def draws_of(order: TreeOrder, n_rows: int, out: NDArray[np.int32] | None = None) -> NDArray[np.int32]:
    """How often each row is in a tree's sample."""
    draws = np.empty(n_rows, np.int32) if out is None else out
    if order.draws is not None:
        draws[:] = order.draws(n_rows)
    elif order.n_draws == 0:
        draws[:] = 1
    elif not order.replace:
        draws[:] = first_rows_drawn(order.bag_key, n_rows, order.n_draws)
    else:
        draw_bootstrap(order.bag_key, order.n_draws, n_rows, draws)
    return draws
