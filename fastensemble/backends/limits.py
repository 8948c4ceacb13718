"""What bounds the growth of a tree of any family."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class TreeLimits:
    """`monotone` has, by column, 1 if predictions may only rise with it, -1 if only fall, or else 0."""

    max_leaves: int
    max_depth: int
    min_split_rows: int
    min_leaf_rows: int
    max_features: int
    monotone: NDArray[np.int8] | None = None
