"""Combining an array across workers, in place, so that each ends with the same result.

Workers pair up along each bit of their rank in turn. Partners divide a large array between them, each
combines one half with the later partners, and they swap the finished halves. So a worker sends less than
twice the array, in 2 log2(workers) - 1 messages. A small array is swapped whole, in log2(workers) messages.
"""

from typing import Any

import numpy as np
from distributed.protocol import to_serialize
from numpy.typing import NDArray

from fastensemble.backends.dask.mesh import Mesh

HALVED_FROM = 2**14  # values; for fewer, a further message costs more than the bytes that it saves
FRAMED_FROM = 2**17  # bytes; a frame of its own spares an array two copies, but takes 0.2 ms to set up


async def reduce(mesh: Mesh, values: NDArray[Any], operation: np.ufunc) -> None:
    """`values` is flat, and `operation` must be exact in any order."""
    n_paired = 1 << (mesh.size.bit_length() - 1)
    if mesh.rank >= n_paired:  # beyond the power of two, a worker goes through a deputy
        await mesh.send(mesh.rank - n_paired, _packed(values))
        values[:] = np.frombuffer(await mesh.receive(mesh.rank - n_paired), values.dtype)
        return
    is_deputy = mesh.rank + n_paired < mesh.size
    if is_deputy:
        operation(values, np.frombuffer(await mesh.receive(mesh.rank + n_paired), values.dtype), out=values)
    await _reduce_along(mesh, n_paired // 2, values, operation)
    if is_deputy:
        await mesh.send(mesh.rank + n_paired, _packed(values))


async def _reduce_along(mesh: Mesh, bit: int, values: NDArray[Any], operation: np.ufunc) -> None:
    if bit == 0:
        return
    partner, is_halved = mesh.rank ^ bit, bit > 1 and len(values) >= HALVED_FROM
    kept = given = values
    if is_halved:
        low, high = values[: len(values) // 2], values[len(values) // 2 :]
        kept, given = (high, low) if mesh.rank & bit else (low, high)
    operation(kept, await _swap(mesh, partner, given), out=kept)
    await _reduce_along(mesh, bit // 2, kept, operation)
    if is_halved:
        given[:] = await _swap(mesh, partner, kept)


async def _swap(mesh: Mesh, partner: int, values: NDArray[Any]) -> NDArray[Any]:
    await mesh.send(partner, _packed(values))
    return np.frombuffer(await mesh.receive(partner), values.dtype)


def _packed(values: NDArray[Any]) -> Any:
    """A copy, because the array changes while the message may still be on its way."""
    return to_serialize(values.copy()) if values.nbytes >= FRAMED_FROM else values.tobytes()
