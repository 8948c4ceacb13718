"""Where one bin ends and the next begins."""

import math
import sys

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.jit import inline, kernel

LARGEST = sys.float_info.max


@inline
def _between(low: float, high: float) -> float:
    """An edge with low <= edge < high. An infinite neighbour keeps its bin to itself."""
    middle = low if math.isinf(low) else min(low / 2 + high / 2, LARGEST)
    return middle if low <= middle < high else low


@kernel
def choose_edges(
    values: NDArray[np.float64],
    counts: NDArray[np.int64],
    n_values: int,
    max_bins: int,
    edges: NDArray[np.float64],
) -> int:
    """Bins of about equal counts over distinct, ascending values. Returns the number of edges.

    A value that would fill a bin gets one to itself, and the other values share the other bins.
    """
    n_rows = 0
    for at in range(n_values):
        n_rows += counts[at]
    light_rows, light_bins = n_rows, max_bins
    for at in range(n_values):
        if counts[at] * max_bins >= n_rows:
            light_rows, light_bins = light_rows - counts[at], light_bins - 1
    n_edges = filled = 0
    for at in range(n_values - 1):
        is_heavy = counts[at] * max_bins >= n_rows
        filled += 0 if is_heavy else counts[at]
        is_full = (2 * filled + counts[at + 1]) * light_bins > 2 * light_rows
        has_room_for_all = n_values - at <= max_bins - n_edges
        # A few stray values before a heavy one must not use up the bins of the values that follow.
        ends_run = counts[at + 1] * max_bins >= n_rows and (light_bins > 1 or filled == light_rows)
        if n_edges < max_bins - 1 and (is_heavy or is_full or has_room_for_all or ends_run):
            edges[n_edges] = _between(values[at], values[at + 1])
            n_edges, light_rows, light_bins, filled = (
                n_edges + 1,
                light_rows - filled,
                light_bins - (not is_heavy),
                0,
            )
    return n_edges
