"""Moving a node's rows and loads to its children.

The buffers hold a spare stretch, and then a tree's rows. A subtree that fits the stretch, and grows
depth first, moves between that and its own place at each level. Other nodes pass through it in pieces.
"""

from fastensemble_kernels.cpu.forest.columns import is_between, note_positions, read_bins
from fastensemble_kernels.cpu.forest.state import LOAD, Grower, Node
from fastensemble_kernels.intrinsics import choose
from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.vectors import load, store


@inline
def _deal(grower: Grower, node: Node, first: int, count: int) -> int:
    """Left rows fill `node.spare` from its start and right rows from its end, so both stay monotonic."""
    rows, loads, node_bins, start = grower.rows, grower.loads, grower.node_bins + first, node.start + first
    low, high = node.missing_right, node.threshold
    left, right = node.spare, node.spare + count - 1
    for at in range(count):
        goes_left = is_between(node_bins[at], low, high)
        place = choose(goes_left, left, right - at)
        rows[place] = rows[start + at]
        store(loads + LOAD * place, load(loads + LOAD * (start + at), LOAD))
        left, right = left + goes_left, right + goes_left
    return left - node.spare


@inner
def _move(grower: Grower, source: int, destination: int, count: int) -> None:
    rows, loads = grower.rows, grower.loads
    for at in range(count):
        rows[destination + at] = rows[source + at]
        store(loads + LOAD * (destination + at), load(loads + LOAD * (source + at), LOAD))


@inline
def partition(grower: Grower, node: Node, in_place: bool) -> int:
    """Returns the number of left rows. They come first: at `node.start`, or else at `node.spare`."""
    note_positions(grower, node)
    read_bins(grower, node, node.feature)
    n_left = 0
    for first in range(0, node.count, grower.spare_rows):
        count = min(node.count - first, grower.spare_rows)
        n_new = _deal(grower, node, first, count)
        if in_place:
            boundary, end = node.start + n_left, node.start + first + n_new
            n_in_the_way = min(n_new, first - n_left)  # right rows of the earlier pieces
            _move(grower, boundary, end - n_in_the_way, n_in_the_way)
            _move(grower, node.spare, boundary, n_new)
            _move(grower, node.spare + n_new, end, count - n_new)
        n_left += n_new
    return n_left
