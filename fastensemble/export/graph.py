"""A fitted model as an ONNX graph: columns, then features, trees and the link, all in float64."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.data.column import TEXT, TIME_KINDS
from fastensemble.data.matrices import kernel_ready
from fastensemble.explain.additive import Additive, additive_form
from fastensemble.explain.nodes import Splits, bins_by_code, split_rules
from fastensemble.explain.outputs import OutputAxis
from fastensemble.export.builder import Builder
from fastensemble.export.inputs import (
    MATRIX_INPUT,
    NANOSECONDS,
    NO_TIME,
    ColumnInput,
    column_inputs,
    offset_name,
    require_utf8,
    takes_matrix,
)
from fastensemble.model.ensemble import TreeEnsemble
from fastensemble.model.trees import Trees
from fastensemble.storage.container import replace_file
from fastensemble_kernels.cpu.links import (
    DOUBLE_LOGISTIC,
    EXP,
    IDENTITY,
    LOGISTIC,
    LOGISTIC_EACH,
    SOFTMAX,
    SORTED,
)
from fastensemble_kernels.layout import LEAF

BRANCH_LEQ = 0
# Protocol buffers end at 2 GiB. A split and its leaf take less than this, apart from the leaf's values.
MOST_BYTES, SPLIT_BYTES = 2**31, 44


def to_onnx(estimator: Any, path: str | os.PathLike[str] | None) -> Any:
    form = additive_form(estimator, "to_onnx")
    model, graph = form.at_unit_temperature(), Builder(form.name)
    if (size := len(model.trees.feature) // 2 * SPLIT_BYTES + model.trees.values.nbytes) >= MOST_BYTES:
        raise ValueError(
            f"This {form.name} would take about {size / 2**30:.1f} GiB, but an ONNX file holds at most 2. "
            "Fit fewer trees, or raise min_samples_leaf."
        )
    inputs = _add_inputs(graph, model)
    offset = _add_offset(graph, form) if form.has_offset else None
    scores = _add_trees(graph, model, *_add_features(graph, model, inputs))
    _add_outputs(graph, form, scores if offset is None else graph.op("Add", scores, offset))
    if path is not None:
        replace_file(path, [graph.model.SerializeToString()])
    return graph.model


def _add_inputs(graph: Builder, model: TreeEnsemble) -> dict[int, ColumnInput]:
    """By position, the columns that are inputs of their own."""
    if takes_matrix(model.schema):
        graph.input(MATRIX_INPUT, np.float64, [model.schema.n_columns], "NaN is missing.")
        return {}
    inputs = {column.position: column for column in column_inputs(model)}
    for column in inputs.values():
        graph.input(column.name, column.dtype, [], column.description)
    return inputs


def _add_offset(graph: Builder, form: Additive) -> str:
    name = offset_name([each.name for each in graph.graph.input])
    graph.input(name, np.float64, form.offset_shape, "Added to the raw scores, before the link.")
    return name if form.offset_shape else graph.op("Unsqueeze", name, [1])


def _add_features(
    graph: Builder, model: TreeEnsemble, inputs: dict[int, ColumnInput]
) -> tuple[str, NDArray[np.int64]]:
    """The matrix that the trees read, and by feature, its column there."""
    schema, features = model.schema, model.features
    if takes_matrix(schema):
        return MATRIX_INPUT, features.column
    binner, places = model.predictor.binner, np.zeros(len(features), np.int64)
    vectors: list[str] = []
    for position in np.unique(binner.column).tolist():
        value, own = _add_column(graph, inputs[position]), binner.chosen[binner.column == position]
        if inputs[position].levels is None:
            places[own] = len(vectors)
            vectors.append(value)
        else:
            places[own] = len(vectors) + np.arange(len(own))
            vectors += [graph.op("Gather", bins_by_code(schema, features, each), value) for each in own]
    if not vectors:  # trees without splits still need to know the number of rows
        vectors = [graph.op("Expand", 0.0, graph.op("Shape", graph.graph.input[0].name))]
    return graph.op("Concat", *(graph.op("Unsqueeze", vector, [1]) for vector in vectors), axis=1), places


def _add_column(graph: Builder, column: ColumnInput) -> str:
    """Its numbers from their origin, or the codes of its levels."""
    value = _add_seconds(graph, column) if column.kind in TIME_KINDS else column.name
    if column.levels is None:
        return value
    keys: dict[str, Any] = (
        {"keys_strings": list(column.levels)}
        if column.kind == TEXT
        else {"keys_tensor": np.asarray(column.levels, np.float64)}
    )
    codes = np.arange(1, len(column.levels) + 1, dtype=np.int64)
    return graph.ml_op(
        "LabelEncoder", value, {}, values_tensor=codes, default_tensor=np.zeros(1, np.int64), **keys
    )


def _add_seconds(graph: Builder, column: ColumnInput) -> str:
    """Whole seconds from the origin plus a fraction, so that it rounds as in `predict`."""
    toward_zero = graph.op("Div", column.name, NANOSECONDS)
    rest = graph.op("Sub", column.name, graph.op("Mul", toward_zero, NANOSECONDS))
    borrowed = graph.cast(graph.op("Less", rest, 0), np.int64)
    whole = graph.cast(graph.op("Sub", toward_zero, borrowed), np.float64)
    ticks = graph.cast(graph.op("Add", rest, graph.op("Mul", borrowed, NANOSECONDS)), np.float64)
    from_origin = graph.op("Sub", whole, float(column.origin))
    seconds = graph.op("Add", from_origin, graph.op("Div", ticks, float(NANOSECONDS)))
    return graph.op("Where", graph.op("Equal", column.name, NO_TIME), np.nan, seconds)


def _add_trees(graph: Builder, model: TreeEnsemble, matrix: str, places: NDArray[np.int64]) -> str:
    """The raw scores, as (rows, outputs)."""
    trees, splits = model.trees, split_rules(model)
    splits = splits._replace(feature=places[splits.feature])
    if trees.values.shape[1] == 1:
        weights, n_outputs = trees.values[:, 0], len(model.baseline)
        sums = _add_ensemble(graph, matrix, trees, splits, range(len(trees)), weights, n_outputs)
        total = graph.op("Add", sums, model.baseline)
    else:
        # An ONNX leaf holds one number, so each tree gives the row of its leaf's values. Adding those in the
        # order of `predict` also breaks ties between classes in the same way.
        values, rows = graph.op("Identity", trees.values), np.arange(len(trees.values), dtype=np.float64)
        total = graph.op("Identity", model.baseline)
        for tree in range(len(trees)):
            row = _add_ensemble(graph, matrix, trees, splits, range(tree, tree + 1), rows, 1)
            total = graph.op("Add", total, graph.op("GatherND", values, graph.cast(row, np.int64)))
    return graph.op("Div", total, float(len(trees))) if model.averages else total


def _add_ensemble(
    graph: Builder,
    matrix: str,
    trees: Trees,
    splits: Splits,
    chosen: range,
    weights: NDArray[np.float64],
    n_targets: int,
) -> str:
    """One TreeEnsemble operator. `weights` are by row of the trees' values."""
    starts = trees.start[chosen.start : chosen.stop + 1]
    first, sizes, roots = starts[0], np.diff(starts), starts[:-1] - starts[0]
    own = Splits._make(field[slice(*splits.node.searchsorted(starts[[0, -1]]))] for field in splits)
    is_leaf = trees.feature[first : starts[-1]] == LEAF
    # A lone leaf is written as a split whose branches both lead to it.
    is_branch = ~is_leaf
    is_branch[roots] = True
    branch_id, leaf_id = np.cumsum(is_branch) - 1, np.cumsum(is_leaf) - 1

    def by_branch(by_split: NDArray[Any], for_lone_leaves: Any) -> NDArray[Any]:
        values = np.zeros(len(is_leaf), by_split.dtype) + for_lone_leaves
        values[own.node - first] = by_split
        return values[is_branch]

    integers = {
        "tree_roots": branch_id[roots],
        "nodes_featureids": by_branch(own.feature, 0),
        "nodes_missing_value_tracks_true": by_branch(own.missing_is_yes, 0),
        "leaf_targetids": np.repeat(trees.output[chosen.start : chosen.stop], sizes)[is_leaf],
    }
    for answer, children in (("true", own.yes), ("false", own.no)):
        child = by_branch(children - first, np.arange(len(is_leaf)))
        integers[f"nodes_{answer}leafs"] = is_leaf[child]
        integers[f"nodes_{answer}nodeids"] = np.where(is_leaf[child], leaf_id[child], branch_id[child])
    return graph.ml_op(
        "TreeEnsemble",
        matrix,
        integers,
        n_targets=n_targets,
        nodes_modes=np.full(is_branch.sum(), BRANCH_LEQ, np.uint8),
        nodes_splits=by_branch(own.limit, 0.0),
        leaf_weights=weights[trees.child[first : starts[-1]][is_leaf]],
    )


def _add_outputs(graph: Builder, form: Additive, scores: str) -> None:
    axis = form.axis
    links = {
        IDENTITY: lambda: scores,
        EXP: lambda: graph.op("Exp", scores),
        SOFTMAX: lambda: graph.op("Softmax", scores, axis=1),
        # One minus a sigmoid would lose the digits of a small probability.
        LOGISTIC: lambda: graph.op("Softmax", graph.op("Mul", scores, [0.0, 1.0]), axis=1),
        DOUBLE_LOGISTIC: lambda: graph.op("Softmax", graph.op("Mul", scores, [0.0, 2.0]), axis=1),
        LOGISTIC_EACH: lambda: graph.op(
            "Div", 1.0, graph.op("Add", 1.0, graph.op("Exp", graph.op("Neg", scores)))
        ),
        SORTED: lambda: graph.op("TopK", scores, axis.shape, n_results=2, axis=1, largest=0, sorted=1),
    }
    linked = links[form.link]()
    if axis.label_pairs is not None:
        _add_labels(graph, axis, graph.cast(graph.op("Greater", linked, 0.5), np.int64))
    elif axis.classes is not None:
        classes, likeliest = _exportable(axis.classes, "y"), graph.op("ArgMax", linked, axis=1, keepdims=0)
        graph.output("label", graph.op("Gather", classes, likeliest), classes.dtype, ())
    else:
        prediction = linked if axis.shape else graph.op("Squeeze", linked, [1])
        graph.output("prediction", prediction, np.float64, axis.shape)
        return
    graph.output("probabilities", linked, np.float64, axis.shape)


def _add_labels(graph: Builder, axis: OutputAxis, is_second: str) -> None:
    """A tensor has one type, so labels of different types are outputs of their own."""
    named_pairs = zip(np.asarray(axis.names).tolist(), axis.label_pairs or (), strict=True)
    pairs = [_exportable(pair, f"y's column {name!r}") for name, pair in named_pairs]
    if len({pair.dtype.kind for pair in pairs}) == 1:
        labels = np.concatenate(pairs)
        likeliest = graph.op("Add", is_second, np.arange(0, len(labels), 2, dtype=np.int64))
        graph.output("label", graph.op("Gather", labels, likeliest), labels.dtype, axis.shape)
        return
    for position, pair in enumerate(pairs):
        likeliest = graph.op("Gather", is_second, position, axis=1)
        graph.output(f"label_{position}", graph.op("Gather", pair, likeliest), pair.dtype, ())


def _exportable(classes: NDArray[Any], owner: str) -> NDArray[Any]:
    """As numbers or booleans if they all are, and otherwise as text."""
    array = np.asarray(classes.tolist()) if classes.dtype == object else classes
    if array.dtype.kind not in "biuf":
        require_utf8(texts := list(map(str, classes)), f"A class of {owner}")
        return np.array(texts, object)
    return array if array.dtype == bool else kernel_ready(array)  # ONNX has the same numeric types
