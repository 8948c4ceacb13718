"""A booster's trees from a checkpoint become part of a model, so they are checked as a loaded one's are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.boosting_task import BoostingTask
from fastensemble.data.features import starts_of
from fastensemble.model.trees import Trees
from fastensemble.storage.errors import ModelFileError, refusing_malformed, require, require_array
from fastensemble.storage.model_checks import check_trees
from fastensemble_kernels.layout import LEAF, NODE_FIELDS, GrownNode


def check_saved_member(
    path: str, arrays: Sequence[Any], task: BoostingTask, n_features: int, most_rounds: int, n_sets: int
) -> None:
    """`arrays` are its nodes, the sizes of its trees, its losses and its scores."""
    (nodes, sizes, losses, scores), loss = arrays, task.loss
    try:
        with refusing_malformed("a member"):
            require_array("the sizes of the trees", sizes, np.int64, None, loss.n_trees)
            require(len(sizes) <= most_rounds, "it has too many rounds")
            n_verdicts = n_sets or int(task.is_validation.any())
            require_array("the losses", losses, np.float64, len(sizes) + 1, 2 + 2 * n_verdicts)
            require_array("the scores", scores, np.float32, loss.n_outputs, len(task.target))
            require(np.isfinite(scores).all(), "the scores are not finite")
            width = (loss.n_outputs,) * loss.has_vector_leaves
            dtype = np.dtype([*GrownNode.dtype.descr[:-1], ("value", np.float64, width)])
            require_array("the nodes", nodes, dtype, None)
            _check_nodes(nodes, sizes.ravel(), n_features)
    except ModelFileError as error:
        raise ModelFileError(
            f"Cannot resume from the checkpoint {path!r}: {error}. "
            "Delete the file or choose another path to start a new fit."
        ) from None


def _check_nodes(nodes: NDArray[Any], sizes: NDArray[np.int64], n_features: int) -> None:
    fields: dict[str, Any] = {name: nodes[name].astype(dtype) for name, dtype in NODE_FIELDS.items()}
    fields["child"][fields["feature"] == LEAF] = 0  # leaves get their rows of values later
    check_trees(Trees(starts_of(sizes), np.zeros(len(sizes), np.int32), values=np.zeros((1, 1)), **fields))
    require(fields["feature"].max() < n_features, "a split reads a feature that the model lacks")
