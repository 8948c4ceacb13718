"""The rows that a deep tree is grown on, which are the same on every back end."""

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.forest_task import TreeOrder
from fastensemble.randomness import first_rows_drawn
from fastensemble_kernels.cpu.forest.grow import draw_bootstrap


def draws_of(order: TreeOrder, n_rows: int) -> NDArray[np.int32]:
    """How often each row is in a tree's sample."""
    if order.draws is not None:
        return order.draws(n_rows)
    if order.n_draws == 0:
        return np.ones(n_rows, np.int32)
    if not order.replace:
        return first_rows_drawn(order.bag_key, n_rows, order.n_draws).astype(np.int32)
    draws = np.zeros(n_rows, np.int32)
    draw_bootstrap(order.bag_key, order.n_draws, n_rows, draws)
    return draws
