"""Combining an array across workers, in place, so that each ends with the same result.

Workers pair up along each bit of their rank in turn. Partners divide a large array between them, each
combines one half with the later partners, and they swap the finished halves. So a worker sends less than
twice the array, in 2 log2(workers) - 1 messages. A small array is swapped whole, in log2(workers) messages.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from distributed.protocol import Serialized
from numpy.typing import NDArray

from fastensemble.backends.dask.mesh import Mesh

HALVED_FROM = 2**14  # values; for fewer, a further message costs more than the bytes that it saves


class Reducer:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        # A message is copied, since the array changes while it is on its way, and new memory would cost more
        # than the copy. Partners send in turn, so by the time of a third message the first has been used.
        self._outboxes: dict[int, list[NDArray[np.uint8]]] = defaultdict(lambda: [np.empty(0, np.uint8)] * 2)

    def __call__(self, values: NDArray[Any], operation: np.ufunc) -> None:
        """`values` is flat, and `operation` must be exact in any order."""
        self.mesh.run(self._reduce(values, operation))

    async def _reduce(self, values: NDArray[Any], operation: np.ufunc) -> None:
        rank, n_paired = self.mesh.rank, 1 << (self.mesh.size.bit_length() - 1)
        if rank >= n_paired:  # beyond the power of two, a worker goes through a deputy
            values[:] = await self._swap(rank - n_paired, values)
            return
        is_deputy = rank + n_paired < self.mesh.size
        if is_deputy:
            operation(values, await self._receive(rank + n_paired, values.dtype), out=values)
        await self._reduce_along(n_paired // 2, values, operation)
        if is_deputy:
            await self._send(rank + n_paired, values)

    async def _reduce_along(self, bit: int, values: NDArray[Any], operation: np.ufunc) -> None:
        if bit == 0:
            return
        partner, is_halved = self.mesh.rank ^ bit, bit > 1 and len(values) >= HALVED_FROM
        kept = given = values
        if is_halved:
            low, high = values[: len(values) // 2], values[len(values) // 2 :]
            kept, given = (high, low) if self.mesh.rank & bit else (low, high)
        operation(kept, await self._swap(partner, given), out=kept)
        await self._reduce_along(bit // 2, kept, operation)
        if is_halved:
            given[:] = await self._swap(partner, kept)

    async def _swap(self, partner: int, values: NDArray[Any]) -> NDArray[Any]:
        await self._send(partner, values)
        return await self._receive(partner, values.dtype)

    async def _send(self, partner: int, values: NDArray[Any]) -> None:
        outboxes = self._outboxes[partner]
        outboxes.reverse()
        if len(outboxes[0]) < values.nbytes:
            outboxes[0] = np.empty(values.nbytes, np.uint8)
        frame = outboxes[0][: values.nbytes]
        frame[:] = values.view(np.uint8)
        await self.mesh.send(partner, Serialized({}, [frame.data]))  # Dask passes it on without a look at it

    async def _receive(self, partner: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.frombuffer((await self.mesh.receive(partner)).frames[0], dtype)
