"""A tree as a diagram."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastensemble.drawing import PLAIN_TEXT, pyplot
from fastensemble.tree.outline import Node, Outline

LINE_LETTERS, MOST_OUTPUTS = 20, 4
FONT_SIZE = 9
LEAF_INCHES, LINE_INCHES, BRANCH_INCHES, MOST_INCHES = 1.6, 0.16, 0.6, 40
BRANCH_TEXT = {
    "ha": "center",
    "va": "center",
    "color": "0.3",
    "bbox": {"fc": "white", "ec": "none", "pad": 1},
}


def plot_tree(
    decision_tree: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_depth: int | None = 3,
    max_levels: int | None = 6,
    ax: Any = None,
) -> Any:
    """Draw the first `max_depth` splits of each branch, and return the axes.

    A box shows its question, its prediction and its share of the training weight. Its colour is that of the
    likeliest class, or darker for a higher value of the first output. A new figure is sized to fit.
    """
    outline = Outline(decision_tree, feature_names, class_names, max_depth, max_levels)
    nodes = {node.number: node for node in outline}
    across, n_levels = _positions(nodes), 1 + max(node.depth for node in nodes.values())
    n_ends = sum(node.conditions is None for node in nodes.values())
    labels = {number: _label(outline, node) for number, node in nodes.items()}
    n_lines = 1 + max(label.count("\n") for label in labels.values())
    wanted = np.array([LEAF_INCHES * n_ends, (BRANCH_INCHES + LINE_INCHES * n_lines) * n_levels])
    if ax is None:
        figure = pyplot().figure(figsize=tuple(np.minimum(wanted, MOST_INCHES)), layout="none")
        ax = figure.add_axes((0, 0, 1, 1))
    size = FONT_SIZE * min(1, *(ax.figure.get_size_inches() * ax.get_position().size / wanted))
    colours = _colours(nodes, bool(outline.classes))
    for node in nodes.values():
        x, y = across[node.number], node.depth
        box = {"boxstyle": "round,pad=0.4", "facecolor": colours[node.number], "edgecolor": "0.4"}
        ax.text(x, y, labels[node.number], ha="center", va="center", size=size, bbox=box, **PLAIN_TEXT)
        if node.depth:
            start = across[node.parent]
            answer = ("yes", "no")[node.side] + ", missing" * (nodes[node.parent].missing_side == node.side)
            ax.plot([start, x], [y - 1, y], color="0.6", linewidth=1)
            ax.text((start + x) / 2, y - 0.48, answer, size=size * 0.85, **BRANCH_TEXT)
    ax.set(xlim=(-0.5, n_ends - 0.5), ylim=(n_levels - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _positions(nodes: dict[int, Node]) -> dict[int, float]:
    """Ends stand side by side, and a parent halfway between its children."""
    across = dict.fromkeys(nodes, 0.0)
    ends = [node.number for node in nodes.values() if node.conditions is None]
    across.update(zip(ends, range(len(ends)), strict=True))
    for node in reversed(nodes.values()):
        if node.depth:
            across[node.parent] += across[node.number] / 2
    return across


def _label(outline: Outline, node: Node) -> str:
    question = [f"{node.conditions[0]}?"] if node.conditions else []
    hidden = [f"({node.n_leaves} leaves below)"] if node.n_leaves > 1 and not node.conditions else []
    answers = outline.answers(node)
    if len(answers) > MOST_OUTPUTS + 1:
        answers[MOST_OUTPUTS:] = [f"({len(answers) - MOST_OUTPUTS} more outputs)"]
    lines = [*question, *answers, f"{node.share:.1%} of the weight", *hidden]
    return "\n".join(textwrap.fill(line, LINE_LETTERS) for line in lines)


def _colours(nodes: dict[int, Node], has_classes: bool) -> dict[int, Any]:
    values, palette = np.array([node.value for node in nodes.values()]), pyplot().colormaps["tab10"]
    if has_classes:
        hues, strengths = values.argmax(axis=1) % palette.N, values.max(axis=1) ** 3
    else:
        first = values[:, 0]
        hues, strengths = np.zeros(len(values), int), (first - first.min()) / (np.ptp(first) or 1)
    return dict(zip(nodes, 1 - 0.6 * strengths[:, None] * (1 - palette(hues)[:, :3]), strict=True))
