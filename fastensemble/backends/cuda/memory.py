"""Device memory: how much there is, running out of it, and moving large arrays in and out."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy as cp
import cupyx
import numpy as np
from numpy.typing import NDArray

from fastensemble.threads import map_in_threads

CHUNK_BYTES = 2**22
DIRECT_BYTES = 2**24  # up to which a copy ends before its threads would have started
MOST_COPIERS = 8  # threads; more than these cannot be fed by the bus


def free_bytes() -> int:
    return cp.cuda.runtime.memGetInfo()[0] + cp.get_default_memory_pool().free_bytes()


@contextmanager
def explained_shortage(purpose: str, advice: str) -> Iterator[None]:
    """Turns CuPy's error into one that says what was needed, and gives back what the failed calls held."""
    try:
        yield
    except MemoryError as error:
        if not isinstance(error, cp.cuda.memory.OutOfMemoryError) and "bad_alloc" not in str(error):
            raise
        traceback.clear_frames(error.__traceback__)
        cp.get_default_memory_pool().free_all_blocks()
        raise MemoryError(
            f"The GPU has too little memory for {purpose}: {error} {advice}, or use device='cpu'."
        ) from None


def upload(values: NDArray[Any], n_threads: int, dtype: Any = None, out: Any = None) -> Any:
    """A C-ordered copy on the device, made in `out` if that is given."""
    out = cp.empty(values.shape, dtype or values.dtype) if out is None else out
    if out.nbytes <= DIRECT_BYTES:
        out.set(np.ascontiguousarray(values, out.dtype))
        return out

    def copy(host: NDArray[Any], pinned: NDArray[Any], device: Any) -> None:
        np.copyto(pinned, host, "unsafe")
        device.set(pinned)

    _in_chunks(values, out, n_threads, copy)
    return out


def download(values: Any, n_threads: int) -> NDArray[Any]:
    if values.nbytes <= DIRECT_BYTES or not values.flags.c_contiguous:
        return values.get()

    def copy(host: NDArray[Any], pinned: NDArray[Any], device: Any) -> None:
        np.copyto(host, device.get(out=pinned))

    out = np.empty(values.shape, values.dtype)
    _in_chunks(out, values, n_threads, copy)
    return out


def _in_chunks(
    host: NDArray[Any], device: Any, n_threads: int, copy: Callable[[NDArray[Any], NDArray[Any], Any], None]
) -> None:
    """Pageable memory is slow to transfer, so each thread passes its chunks through a pinned buffer."""
    if host.flags.c_contiguous:
        host, device = host.reshape(-1), device.reshape(-1)
    step = max(CHUNK_BYTES * len(host) // device.nbytes, 1)
    n_threads = min(n_threads, MOST_COPIERS, -(-len(host) // step))
    cp.cuda.get_current_stream().synchronize()

    def copy_share(share: int) -> None:
        with cp.cuda.Device(device.device.id), cp.cuda.Stream(non_blocking=True) as stream:
            pinned = cupyx.empty_pinned((step, *host.shape[1:]), device.dtype)
            for first in range(share * step, len(host), n_threads * step):
                part = host[first : first + step]
                copy(part, pinned[: len(part)], device[first : first + step])
                stream.synchronize()

    map_in_threads(copy_share, range(n_threads), n_threads)
