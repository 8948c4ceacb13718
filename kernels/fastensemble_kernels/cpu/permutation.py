"""How much worse each tree predicts its out-of-bag rows when one column is shuffled among them.

A row's leaf can change only if the column is on its path, so a row is walked again just for those columns,
from the first node that reads them.
"""

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.cpu.hashing import below, mix
from fastensemble_kernels.cpu.packing import CHILD_SHIFT, bin_row_of
from fastensemble_kernels.cpu.walk import next_node
from fastensemble_kernels.jit import inline, kernel
from fastensemble_kernels.structs import Struct

NO_COLUMN = -1


class Trial(Struct):
    """Rows in a random order, and the trees to try on them."""

    n_used: int
    bins: NDArray[np.uint8]  # (rows, used features)
    n_outputs: int
    target: NDArray[np.float64]  # (rows, outputs)
    weights: NDArray[np.float64]
    column: NDArray[np.int64]  # by used feature
    start: NDArray[np.int64]  # by tree
    nodes: NDArray[np.int64]  # packed
    answers: NDArray[np.float64]  # by row of the leaves' values and output: a number, or the likeliest class
    counts_mistakes: int  # in place of the squared error


@inline
def _loss(trial: Trial, nodes: NDArray[np.int64], word: int, row: int, column: int, donor: int) -> float:
    """Walk `row` down from `word`, with the donor's value in `column`."""
    while word >= 0:
        feature = bin_row_of(word)
        source = donor if trial.column[feature] == column else row
        word = nodes[next_node(0, word, trial.bins[source * trial.n_used + feature])]
    n_outputs, error = trial.n_outputs, 0.0
    answers, target = trial.answers + ~(word >> CHILD_SHIFT) * n_outputs, trial.target + row * n_outputs
    for output in range(n_outputs):
        miss = answers[output] - target[output]
        error += 1.0 * (miss != 0) if trial.counts_mistakes else miss * miss
    return trial.weights[row] * error / n_outputs


@kernel
def add_permutation_losses(
    trial: Trial,
    tree: int,
    key: int,
    rows: NDArray[np.int64],
    count: int,
    last_visitor: NDArray[np.int64],
    rises: NDArray[np.float64],
) -> None:
    """`rows` are the tree's out-of-bag rows. The last two are by column; `last_visitor` starts at -1."""
    nodes = trial.nodes + trial.start[tree]
    for at in range(count):
        row, word = rows[at], nodes[0]
        unshuffled = _loss(trial, nodes, word, row, NO_COLUMN, row)
        while word >= 0:
            feature = bin_row_of(word)
            column = trial.column[feature]
            if last_visitor[column] != at:
                last_visitor[column] = at
                donor = rows[(at + 1 + below(mix(key, column), count - 1)) % count]
                rises[column] += _loss(trial, nodes, word, row, column, donor) - unshuffled
            word = nodes[next_node(0, word, trial.bins[row * trial.n_used + feature])]
