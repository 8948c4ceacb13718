"""How many threads to use, and running coarse tasks on them."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from itertools import repeat
from typing import TypeVar

import joblib

from fastensemble_kernels.pool import thread_pool

T = TypeVar("T")
R = TypeVar("R")
THREADED_ROWS = 50_000


@cache
def _usable_cores(affinity: frozenset[int]) -> int:
    """Counted once for each affinity: reading the cgroup's files is slower than a small prediction."""
    return joblib.cpu_count()


def thread_count(n_jobs: int | None, n_cores: int | None = None) -> int:
    """None means all `n_cores`, which default to the usable ones; -1 does too, -2 one fewer, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    affinity = frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else ())
    return max((n_cores or _usable_cores(affinity)) + 1 + (n_jobs or -1), 1)


def threads_for(n_rows: int, n_threads: int) -> int:
    """For work on whole columns, which is not worth sharing if they are short."""
    return n_threads if n_rows >= THREADED_ROWS else 1


def map_in_threads(function: Callable[[T], R], items: Sequence[T], n_threads: int) -> list[R]:
    """The caller is one of the threads, so short work does not wait for the others to wake."""
    n_helpers = min(n_threads, len(items)) - 1
    if n_helpers < 1:
        return [function(item) for item in items]
    waiting = deque(enumerate(items))
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        with suppress(IndexError):  # nothing is waiting
            while not errors:
                index, item = waiting.popleft()
                try:
                    results[index] = function(item)
                except BaseException as error:
                    errors[index] = error

    with thread_pool(n_helpers) as pool:
        try:
            for _ in range(n_helpers):
                pool.submit(work)
            work()
        finally:
            waiting.clear()
    if errors:
        raise errors[min(errors)]  # the same one in any order of work
    return [results[index] for index in range(len(items))]


def map_interruptibly(
    function: Callable[[T, Callable[[], None]], R], items: Sequence[T], n_threads: int
) -> list[R]:
    """For long tasks. They call their second argument often; it raises once the caller has given up."""
    abandoned = threading.Event()

    def stop_if_abandoned() -> None:
        if abandoned.is_set():
            raise CancelledError

    if n_threads == 1:
        return [function(item, stop_if_abandoned) for item in items]
    with thread_pool(n_threads) as pool:
        try:
            return list(pool.map(function, items, repeat(stop_if_abandoned)))
        finally:
            abandoned.set()


def row_ranges(n_rows: int, n_threads: int, most_rows: int, multiple: int = 256) -> list[slice]:
    """Equal ranges of at most about `most_rows`, in a number that the threads can share evenly."""
    if n_rows == 0:
        return []
    count = -(-n_rows // (most_rows * n_threads)) * n_threads
    size = -(-n_rows // (count * multiple)) * multiple
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
