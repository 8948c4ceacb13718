"""A priority queue of node numbers: the highest gain first, and among equals the highest key."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.jit import inline, inner
from fastensemble_kernels.structs import Struct


class Heap(Struct):
    size: int
    items: NDArray[np.int64]


@inline
def _precedes(first: Any, second: Any) -> bool:
    return first.gain > second.gain or (first.gain == second.gain and first.key > second.key)


@inner
def push(heap: Heap, nodes: Any, node: int) -> None:
    items, place = heap.items, heap.size
    heap.size += 1
    while place > 0 and _precedes(nodes[node], nodes[items[(place - 1) >> 1]]):
        items[place] = items[(place - 1) >> 1]
        place = (place - 1) >> 1
    items[place] = node


@inner
def pop(heap: Heap, nodes: Any) -> int:
    heap.size -= 1
    items, place = heap.items, 0
    top, last = items[0], items[heap.size]
    while 2 * place + 1 < heap.size:
        child = 2 * place + 1
        if child + 1 < heap.size and _precedes(nodes[items[child + 1]], nodes[items[child]]):
            child += 1
        if not _precedes(nodes[items[child]], nodes[last]):
            break
        items[place] = items[child]
        place = child
    items[place] = last
    return top
