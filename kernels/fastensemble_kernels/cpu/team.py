"""Threads that share short jobs from inside kernels.

A job is a kernel `task(context, index, worker)` and a number of tasks. Every thread, the leader included,
claims tasks with an atomic counter, so nobody waits for a thread that has no core.
"""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from fastensemble_kernels.intrinsics import atomic_add, atomic_load, call, compare_and_swap
from fastensemble_kernels.jit import inner, kernel
from fastensemble_kernels.pool import thread_pool
from fastensemble_kernels.structs import Struct, allocate

UNCLAIMED, FINISHED, DISMISSED = 0, 8, 16  # a cache line apart
POLLS_PER_YIELD = 2**17  # about a tenth of a millisecond
IDLE_POLLS = 64 * POLLS_PER_YIELD  # some milliseconds, after which a helper naps
NAP_SECONDS = 2e-4


class Team(Struct):
    size: int
    counters: NDArray[np.int64]
    yield_core: int  # address of the system call
    task: int
    context: int
    n_tasks: int
    n_jobs_run: int  # shared ones, each of which ends in a barrier; for benchmarks
    n_tasks_run: int


@inner
def _claim_task(team: Team, worker: int) -> bool:
    unclaimed = atomic_load(team.counters + UNCLAIMED)
    if unclaimed > 0 and compare_and_swap(team.counters + UNCLAIMED, unclaimed, unclaimed - 1):
        call(team.task, team.context, team.n_tasks - unclaimed, worker)
        atomic_add(team.counters + FINISHED, 1)
    return unclaimed > 0


@inner
def _work_or_wait(team: Team, worker: int, idle: int) -> int:
    """Returns the polls since the last task. Yields are rare: on a busy machine, one costs a time slice."""
    if _claim_task(team, worker):
        return 0
    if idle % POLLS_PER_YIELD == POLLS_PER_YIELD - 1:
        call(team.yield_core)
    return idle + 1


@inner
def run_job(team: Team, task: int, context: int, n_tasks: int) -> None:
    if team.size == 1 or n_tasks == 1:
        for index in range(n_tasks):
            call(task, context, index, 0)
        return
    team.task, team.context, team.n_tasks = task, context, n_tasks
    team.n_jobs_run, team.n_tasks_run = team.n_jobs_run + 1, team.n_tasks_run + n_tasks
    team.counters[FINISHED] = 0
    atomic_add(team.counters + UNCLAIMED, n_tasks)
    idle = 0
    while atomic_load(team.counters + FINISHED) < n_tasks:
        idle = _work_or_wait(team, 0, idle)


@kernel
def lead_job(team: Team, task: int, context: int, n_tasks: int) -> None:
    run_job(team, task, context, n_tasks)


@kernel
def help_until_idle(team: Team, worker: int) -> None:
    idle = 0
    while idle < IDLE_POLLS and atomic_load(team.counters + DISMISSED) == 0:
        idle = _work_or_wait(team, worker, idle)


def new_team(size: int) -> Team:
    """The leader does all the work, except while the team is `staffed`."""
    if sys.platform == "win32":
        system_call = ctypes.windll.kernel32.SwitchToThread
    else:
        system_call = ctypes.CDLL(None).sched_yield
    yield_core = ctypes.cast(system_call, ctypes.c_void_p).value
    return Team(size=size, counters=allocate(DISMISSED + 1, np.int64), yield_core=yield_core)


@contextmanager
def staffed(team: Team) -> Iterator[None]:
    dismissed = threading.Event()

    def help_out(worker: int) -> None:
        while not dismissed.is_set():
            help_until_idle(team, worker)
            dismissed.wait(NAP_SECONDS)

    with thread_pool(team.size) as pool:
        try:
            for worker in range(1, team.size):
                pool.submit(help_out, worker)
            yield
        finally:
            dismissed.set()
            team.counters[DISMISSED] = 1
