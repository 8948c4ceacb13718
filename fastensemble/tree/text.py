"""A tree as indented text."""

from collections.abc import Sequence
from typing import Any

from fastensemble.tree.outline import Node, Outline


def export_text(
    decision_tree: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_depth: int | None = 10,
    max_levels: int | None = None,
) -> str:
    """One line for each branch: its condition and, at a leaf, the prediction and share of the weight.

    Names default to those of the training table. `max_levels` shortens long lists of categories.
    """
    outline = Outline(decision_tree, feature_names, class_names, max_depth, max_levels)
    nodes: dict[int, Node] = {}
    lines = []
    for node in outline:
        nodes[node.number], words = node, []
        if node.depth and (parent := nodes[node.parent]).conditions:
            missing = " or missing" if parent.missing_side == node.side else ""
            words.append(f"{'|   ' * parent.depth}|-- {parent.conditions[node.side]}{missing}")
        if node.conditions is None:
            hidden = f", {node.n_leaves} leaves not shown" if node.n_leaves > 1 else ""
            words.append(f"{', '.join(outline.answers(node))}, {node.share:.1%} of the weight{hidden}")
        if words:
            lines.append(": ".join(words) + "\n")
    return "".join(lines)
