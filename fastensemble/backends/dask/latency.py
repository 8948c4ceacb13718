"""What a worker changes during a fit, and undoes after it, so that the others wait less at each exchange."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from distributed import Worker
from distributed.comm import get_address_host

ROOM_BYTES = 2**24
HEAP_BLOCK_BYTES = 100_000  # from 128 KiB on, malloc maps pages instead
_moving_loop = threading.Lock()  # held by one of the fits that overlap


@contextmanager
def unprofiled(worker: Worker) -> Iterator[None]:
    """For the task's thread, whose stack Dask would sample every 10 ms."""
    with worker.active_threads_lock:
        key = worker.active_threads.pop(threading.get_ident())
    try:
        yield
    finally:
        with worker.active_threads_lock:
            worker.active_threads[threading.get_ident()] = key


@contextmanager
def room_in_heap() -> Iterator[None]:
    """For the event loop's thread. One block keeps the free memory below it in the heap.

    Dask receives each message in a new buffer, and has malloc give the top of the heap back at once. Without
    this room, every page of every message would fault.
    """
    blocks = [np.empty(HEAP_BLOCK_BYTES, np.uint8) for _ in range(ROOM_BYTES // HEAP_BLOCK_BYTES)]
    blocks = [max(blocks, key=lambda block: block.ctypes.data)]
    yield


@contextmanager
def on_own_cores(addresses: Sequence[str], rank: int) -> Iterator[None]:
    """For the event loop's thread, if other workers share its machine. The threads that compute stay free.

    Otherwise Linux often wakes it on the core of the very worker that it is waiting for.
    """
    host = get_address_host(addresses[rank])
    neighbours = [at for at, address in enumerate(addresses) if get_address_host(address) == host]
    if sys.platform != "linux" or len(neighbours) == 1 or not _moving_loop.acquire(blocking=False):
        yield
        return
    cores, earlier_threads = sorted(os.sched_getaffinity(0)), set(threading.enumerate())
    own = set(cores[neighbours.index(rank) % len(cores) :: len(neighbours)])
    try:
        with suppress(PermissionError):  # in a sandbox
            os.sched_setaffinity(0, own)
        yield
    finally:
        # A new thread inherits the cores of the one that started it.
        for thread in {threading.current_thread(), *set(threading.enumerate()) - earlier_threads}:
            with suppress(PermissionError, ProcessLookupError):
                if thread.native_id and os.sched_getaffinity(thread.native_id) == own:
                    os.sched_setaffinity(thread.native_id, cores)
        _moving_loop.release()
