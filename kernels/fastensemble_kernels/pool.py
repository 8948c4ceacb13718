"""A pool whose threads never outlive it."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

SECONDS_TO_START = 1.0  # a thread that has not begun by then was interrupted in its start, and never will

_pool_numbers = count()


@contextmanager
def thread_pool(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    name, begun = f"fastensemble-{next(_pool_numbers)}", set[threading.Thread]()
    pool = ThreadPoolExecutor(n_threads, name, lambda: begun.add(threading.current_thread()))
    try:
        with pool:
            yield pool
    except (KeyboardInterrupt, RuntimeError) as error:
        # Ctrl-C inside one of Python's waits can come out as "release unlocked lock".
        interrupt = error.__context__ if isinstance(error, RuntimeError) else error
        if not isinstance(interrupt, KeyboardInterrupt):
            raise
        pool.shutdown(wait=False, cancel_futures=True)
        _wait_until_gone(f"{name}_", begun)
        raise interrupt from None


def _wait_until_gone(prefix: str, begun: set[threading.Thread]) -> None:
    """A pool loses a thread if Ctrl-C lands in its `start`. In its `join`, Python takes it for ended."""
    latest_start = time.monotonic() + SECONDS_TO_START
    while any(
        thread.name.startswith(prefix) and (thread in begun or time.monotonic() < latest_start)
        for thread in threading.enumerate()
    ):
        time.sleep(0.001)
