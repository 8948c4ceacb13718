"""Each member's rise in error on its out-of-bag rows when one column is shuffled among them.

The error is the share of mistakes, or the mean squared error; with several outputs, the mean over them.
"""

from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastensemble.data.sources import as_array
from fastensemble.forest.out_of_bag import in_bag_bits, left_out_rows
from fastensemble.inspection.bags import MemberBags, TreeBags
from fastensemble.meta.learners import outputs_of
from fastensemble.meta.user_data import part_of
from fastensemble.randomness import key_for
from fastensemble.threads import map_in_threads
from fastensemble_kernels.cpu.permutation import Trial, add_permutation_losses
from fastensemble_kernels.layout import padded_rows
from fastensemble_kernels.structs import allocate

Floats = NDArray[np.float64]
BLOCK_CELLS, FEWEST_BLOCK_ROWS = 2**22, 512  # rows are shuffled within random blocks, which bounds the memory


def permutation_importances(
    bags: TreeBags | MemberBags, n_columns: int, classifies: bool, seed: int
) -> dict[str, Floats]:
    """By column: the mean rise over the members, and its standard error."""
    if isinstance(bags, TreeBags):
        rises = _tree_rises(bags, n_columns, classifies, seed)
    else:
        rises = _member_rises(bags, n_columns, seed)
    if len(rises) < 2:
        raise ValueError("Permutation importance needs two members with two out-of-bag rows each. Add some.")
    unit = np.abs(rises).max() or 1.0  # squares of squared errors could overflow
    standard_errors = (rises / unit).std(axis=0, ddof=1) * unit / np.sqrt(len(rises))
    return {"permutation": rises.mean(axis=0), "permutation_se": standard_errors}


def _tree_rises(bags: TreeBags, n_columns: int, classifies: bool, seed: int) -> Floats:
    """(members, columns), without the members that have fewer than two rows to shuffle."""
    n_rows, n_trees, n_used = len(bags.examples), len(bags.orders), bags.model.predictor.n_used
    in_bag = in_bag_bits(bags.orders, n_rows, bags.n_threads)
    rises, totals = np.zeros((n_trees, n_columns)), np.zeros(n_trees)

    def try_tree(trial: Trial, block: NDArray[np.intp], tree: int) -> None:
        rows = np.flatnonzero(in_bag[tree, block >> 3] >> (block & 7) & 1 == 0)
        if len(rows) > 1:
            key, visitors = key_for(seed, "donors", tree), np.full(n_columns, -1, np.int64)
            add_permutation_losses(trial, tree, key, rows, len(rows), visitors, rises[tree])
            totals[tree] += trial.weights[rows].sum()

    shuffled = np.random.default_rng(key_for(seed, "shuffle")).permutation(n_rows)
    n_blocks = -(-n_rows // max(BLOCK_CELLS // max(n_used, 1), FEWEST_BLOCK_ROWS))
    for block in np.array_split(shuffled, n_blocks):
        trial = _trial(bags, block, classifies)
        map_in_threads(partial(try_tree, trial, block), range(n_trees), bags.n_threads)
    return rises[totals > 0] / totals[totals > 0, None]


def _trial(bags: TreeBags, block: NDArray[np.intp], classifies: bool) -> Trial:
    predictor, trees, examples = bags.model.predictor, bags.model.trees, bags.examples
    by_feature = allocate((max(predictor.n_used, 1), padded_rows(len(block))), np.uint8)
    predictor.binner.bin_rows(bags.table.take(block), slice(0, len(block)), by_feature)
    weights = examples.user_weights
    answers: NDArray[Any] = trees.values
    if classifies:
        answers = answers > 0.5 if examples.target.ndim == 2 else answers.argmax(axis=1, keepdims=True)
    return Trial(
        n_used=len(by_feature),
        bins=np.ascontiguousarray(by_feature.T),
        target=np.ascontiguousarray(examples.target[block], np.float64),
        weights=np.ones(len(block)) if weights is None else weights[block] / weights.max(),
        column=predictor.binner.column,
        start=trees.start,
        nodes=predictor.packed.nodes,
        n_outputs=answers.shape[1],
        answers=np.ascontiguousarray(answers, np.float64),
        counts_mistakes=classifies,
    )


def _member_rises(bags: MemberBags, n_columns: int, seed: int) -> Floats:
    """The same for any learner, at the cost of one prediction for each member and column."""
    data, generator, rises = bags.data, np.random.default_rng(key_for(seed, "shuffle")), []

    def error(member: Any, X: Any, rows: NDArray[np.intp]) -> float:
        outputs, examples = outputs_of(member, X, "predict", data.classes), data.given.take(rows)
        if data.classes is None:
            return float(np.average((outputs[:, 0] - examples.target) ** 2, weights=examples.weights))
        return float(np.average(outputs.argmax(axis=1) != examples.target, weights=examples.weights))

    for member, order in zip(bags.members, bags.orders, strict=True):
        rows = data.present[left_out_rows(order, len(bags.examples))]
        if len(rows) < 2:
            continue
        X, rise = part_of(data.X, rows, order.columns), np.zeros(n_columns)
        unshuffled = error(member, X, rows)
        for place, column in enumerate(range(n_columns) if order.columns is None else order.columns.tolist()):
            shuffled = _shuffled(X, place, generator.permutation(len(rows)))
            rise[column] = error(member, shuffled, rows) - unshuffled
        rises.append(rise)
    return np.reshape(rises, (-1, n_columns))


def _shuffled(X: Any, column: int, order: NDArray[np.intp]) -> Any:
    if sparse.issparse(X):
        return sparse.hstack([X[:, :column], X[:, [column]][order], X[:, column + 1 :]], format="csr")
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame.with_columns(frame.get_column(frame.columns[column])[order]).to_native()
    array = as_array(X, "X").copy()
    array[:, column] = array[order, column]
    return array
