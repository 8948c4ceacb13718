"""Combining an array across workers, in place, so that each ends with the same result.

Workers pair up along each bit of their rank in turn. Partners divide a large array between them, each
combines one half with the later partners, and they swap the finished halves. So a worker sends less than
twice the array, in 2 log2(workers) - 1 messages. A small array is swapped whole, in log2(workers) messages.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastensemble.backends.dask.mesh import Mesh

Operation = Callable[..., Any]  # called as a ufunc is, with `out`
HALVED_FROM = 2**14  # values; for fewer, a further message costs more than the bytes that it saves


class Reducer:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        # A message is copied, since the array changes while it is on its way, and new memory would cost more
        # than the copy. Partners send in turn, so by the time of a third message the first has been used.
        self._outboxes: dict[int, list[NDArray[np.uint8]]] = defaultdict(lambda: [np.empty(0, np.uint8)] * 2)

    def __call__(self, values: NDArray[Any], operation: Operation) -> None:
        """`values` is flat, and `operation` must be exact in any order."""
        rank, n_paired = self.mesh.rank, 1 << (self.mesh.size.bit_length() - 1)
        if rank >= n_paired:  # beyond the power of two, a worker goes through a deputy
            self._send(rank - n_paired, values)
            self._receive(rank - n_paired, values)
            return
        is_deputy = rank + n_paired < self.mesh.size
        if is_deputy:
            self._receive(rank + n_paired, values, operation)
        self._reduce_along(n_paired // 2, values, operation)
        if is_deputy:
            self._send(rank + n_paired, values)

    def _reduce_along(self, bit: int, values: NDArray[Any], operation: Operation) -> None:
        if bit == 0:
            return
        partner, is_halved = self.mesh.rank ^ bit, bit > 1 and len(values) >= HALVED_FROM
        kept = given = values
        if is_halved:
            low, high = values[: len(values) // 2], values[len(values) // 2 :]
            kept, given = (high, low) if self.mesh.rank & bit else (low, high)
        self._send(partner, given)
        self._receive(partner, kept, operation)
        self._reduce_along(bit // 2, kept, operation)
        if is_halved:
            self._send(partner, kept)
            self._receive(partner, given)

    def _send(self, partner: int, values: NDArray[Any]) -> None:
        outboxes = self._outboxes[partner]
        outboxes.reverse()
        if len(outboxes[0]) < values.nbytes:
            outboxes[0] = np.empty(values.nbytes, np.uint8)
        copy = outboxes[0][: values.nbytes]
        copy[:] = values.view(np.uint8)
        self.mesh.send_bytes(partner, copy.data)

    def _receive(self, partner: int, values: NDArray[Any], operation: Operation | None = None) -> None:
        """Combine the partner's array with `values`, or without an operation replace them."""
        theirs = np.frombuffer(self.mesh.receive_bytes(partner), values.dtype)
        if operation is None:
            values[:] = theirs
        else:
            operation(values, theirs, out=values)
