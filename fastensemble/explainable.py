"""The estimators' methods for reading and exporting a fitted model. Their workers are imported on use."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.dask import partitionwise


class Explainable:
    @partitionwise
    def shap_values(self, X: Any, *, offset: Any = None) -> NDArray[np.float64]:
        """Each column's exact path-dependent Shapley value for each row, and then the base value.

        The shape is (rows, columns + 1), with the columns in the order of training. Several classes, labels,
        outputs or quantiles get an axis in the middle. The last axis adds up to `decision_function` if there
        is one, and otherwise to `predict_proba` or `predict`; with a log link, to the logarithm of `predict`,
        and for boosted labels to the log-odds. A booster that was fitted with an `offset` needs one here,
        which goes into the base value.
        """
        from fastensemble.explain.additive import additive_form

        form = additive_form(self, "shap_values")
        values = form.shapley_values(form.read(X), offset)
        return values if form.has_output_axis else values[:, 0]

    def trees_table(self) -> dict[str, NDArray[Any]]:
        """One row for each node of each tree, as a dict of columns that `pandas.DataFrame` takes."""
        from fastensemble.explain.additive import trees_of
        from fastensemble.explain.nodes import node_table
        from fastensemble.explain.outputs import OutputAxis

        return node_table(trees_of(self, "trees_table"), OutputAxis.of(self))

    def to_onnx(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Return the model as an `onnx.ModelProto`, and write it to `path` if one is given.

        `fastensemble.export.onnx_inputs` turns a table into the graph's inputs.
        """
        from fastensemble.export.graph import to_onnx

        return to_onnx(self, path)


class BoostedTrees:
    @property
    def estimators_(self: Any) -> Sequence[Any]:
        """The trees as regressors, in the shape (rounds, trees in a round). Each is made when it is read.

        The raw scores are `baseline_` plus their predictions, which include the learning rate. A tree
        may predict all the outputs at once. Several quantiles are these sums, sorted within each row.
        """
        from fastensemble.tree.views import boosted_trees

        return boosted_trees(self._model(), self.n_trees_per_iteration_, self._outputs, self.n_jobs)

    @property
    def baseline_(self: Any) -> NDArray[np.float64]:
        """The raw scores before the first tree."""
        return self._model().baseline.copy()
