"""A forest's finished trees in a checkpoint. A tree depends on no other, so there is no other state."""

import numpy as np

from fastensemble.checkpoints import Checkpoint
from fastensemble.forest.grove import Grove
from fastensemble.model.trees import Trees
from fastensemble_kernels.layout import NODE_FIELDS

FIELDS = (*NODE_FIELDS, "values")


def save_trees(checkpoint: Checkpoint, trees: list[Trees]) -> None:
    """Each on its own, because joining them would hold the forest twice."""
    checkpoint.write(
        {f"{at} {name}": getattr(tree, name) for at, tree in enumerate(trees) for name in FIELDS}
    )


def saved_trees(checkpoint: Checkpoint, grove: Grove, n_wanted: int) -> list[Trees]:
    """Takes them out of the checkpoint's memory, and checks them as those of a loaded model are."""
    from fastensemble.storage.errors import refusing_malformed, require  # storage knows every estimator
    from fastensemble.storage.model_checks import check_ensemble, check_trees

    trees: list[Trees] = []
    data, source = grove.data, f"the checkpoint {checkpoint.path!r}"
    with refusing_malformed(source):
        while checkpoint.saved:
            arrays = {name: checkpoint.saved.pop(f"{len(trees)} {name}") for name in FIELDS}
            start, output = np.array([0, len(arrays["feature"])]), np.zeros(1, np.int32)
            trees.append(tree := Trees(start, output, n_shared=data.n_classes, **arrays))
            check_trees(tree)
            check_ensemble(grove.model(tree))
            fits = len(trees) <= n_wanted and tree.values.shape[1] == max(data.n_classes, data.n_outputs)
            require(fits, f"{source} does not hold trees of this forest")
    return trees
