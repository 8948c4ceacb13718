"""The buffers that one thread's deep trees grow in, and taking a finished tree out of them."""

import math
import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastensemble.model.trees import Trees
from fastensemble_kernels.cpu.forest.state import Grower
from fastensemble_kernels.layout import NODE_FIELDS, NodeArrays
from fastensemble_kernels.structs import CACHE_LINE

LEAST_SLAB_BYTES, FULL_SLAB_BYTES = 2**20, 2**22  # full slabs have large pages, for speed
MOST_SHARING_BYTES = FULL_SLAB_BYTES // 8  # of an array in a slab; the rest of a slab that it misses is lost
MOST_KEPT_BYTES = 2**21  # of one buffer's pages, between two trees


class TreeBuffers:
    """Sized for the worst tree. The system backs only the pages that a tree touches."""

    def __init__(self, most_leaves: int, n_classes: int, width: int) -> None:
        self.layout: dict[str, Any] = {
            name: ((2 * most_leaves,), dtype) for name, dtype in NODE_FIELDS.items()
        }
        self.layout["values"] = (n_classes + most_leaves, width), np.float64
        self.n_classes, self.buffers = n_classes, dict[str, NDArray[Any]]()
        self.slab: NDArray[np.uint8] = np.empty(0, np.uint8)  # what is left of it
        self.copied_bytes = 0

    def lend(self, grower: Grower) -> None:
        if taken := self.layout.keys() - self.buffers.keys():
            self.buffers |= {name: _mapped(*self.layout[name]) for name in taken}
            pure_classes, grower.values = np.split(self.buffers["values"], [self.n_classes])
            pure_classes[:] = np.eye(*pure_classes.shape)
            grower.nodes = NodeArrays(**{name: self.buffers[name] for name in NODE_FIELDS})

    def harvest(self, grower: Grower) -> Trees:
        """A large tree is never held twice: it keeps the buffers that it mostly fills, and frees the rest."""
        n_nodes, arrays = grower.n_nodes, {}
        for name in self.layout:
            buffer = self.buffers[name]
            used = buffer[: self.n_classes + grower.n_values if name == "values" else n_nodes]
            is_large = used.nbytes > MOST_KEPT_BYTES
            arrays[name] = used if is_large and 2 * len(used) > len(buffer) else self._copy_of(used)
            if is_large:
                del self.buffers[name]
                setattr(grower if name == "values" else grower.nodes, name, None)
        return Trees(np.array([0, n_nodes]), np.zeros(1, np.int32), n_shared=self.n_classes, **arrays)

    def _copy_of(self, array: NDArray[Any]) -> NDArray[Any]:
        """The first copies go to the heap, whose pages are ready. Small ones then share growing slabs."""
        self.copied_bytes += array.nbytes
        if self.copied_bytes < LEAST_SLAB_BYTES:
            return array.copy()
        if array.nbytes > MOST_SHARING_BYTES:
            copy = _mapped(array.shape, array.dtype, has_large_pages=True)
            copy[:] = array
            return copy
        if array.nbytes > len(self.slab):
            size = min(self.copied_bytes, FULL_SLAB_BYTES)
            self.slab = _mapped((size,), np.uint8, has_large_pages=size >= FULL_SLAB_BYTES)
        copy = self.slab[: array.nbytes].view(array.dtype).reshape(array.shape)
        copy[:], self.slab = array, self.slab[array.nbytes + -array.nbytes % CACHE_LINE :]
        return copy


def _mapped(shape: tuple[int, ...], dtype: DTypeLike, has_large_pages: bool = False) -> NDArray[Any]:
    """Memory that goes back to the system once it is freed. The heap would keep it while trees are joined."""
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    if sys.platform == "linux" and has_large_pages:
        with suppress(OSError):  # a kernel may be built without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, memory)
