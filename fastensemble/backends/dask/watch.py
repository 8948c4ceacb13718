"""Waiting on the client, without waiting for ever.

Dask would keep a task that is tied to a dead worker until that worker comes back, and takes five minutes to
give up on one that has only fallen silent.
"""

import asyncio
import time
from collections.abc import Collection, Coroutine, Sequence
from typing import Any, TypeVar

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Future

from fastensemble.backends.dask.crew import LEADER
from fastensemble.backends.dask.mesh import Roster
from fastensemble.backends.dask.tasks import Outcome

R = TypeVar("R")
POLL_SECONDS, CHECK_SECONDS = 0.01, 1.0
ADVICE = "The estimator is unchanged. Fit again; with `checkpoint` set, the fit goes on from where it was."


class Watch:
    """The coroutines run on the client's event loop, and Ctrl-C cancels them."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.patience = parse_timedelta(dask.config.get("fastensemble.worker-timeout", "45s"))
        self.heartbeats: dict[str, tuple[float, float]] = {}  # by the scheduler's clock, and by ours

    def running_workers(self) -> dict[str, Any]:
        """Without those that are closing, or paused for lack of memory."""
        workers = self.client.sync(self._workers)
        if running := {address: each for address, each in workers.items() if each["status"] == "running"}:
            return running
        raise RuntimeError(
            "Every Dask worker is closing, or paused for lack of memory. Add workers or memory."
        )

    def wait_for_partitions(self, futures: Sequence[Future]) -> None:
        """Dask computes again what a dead worker held, as long as others are left."""
        self.client.sync(self._watching, _finished(futures), ())

    def wait_for_outcome(self, roster: Roster, tasks: Sequence[Future]) -> Outcome:
        return self.client.sync(self._watching, self._outcome(roster, tasks), roster.addresses)

    async def _outcome(self, roster: Roster, tasks: Sequence[Future]) -> Outcome:
        """When one task ends, they all do. The first to end need not be the one that knows why."""
        await _first_to_end(tasks)
        deadline = time.monotonic() + self.patience
        while time.monotonic() < deadline:
            have_ended = all(task.done() for task in tasks)
            if tasks[LEADER].status == "finished" and (outcome := await tasks[LEADER]) is not None:
                return outcome
            if failed := _failed(tasks):
                await self._check(roster.addresses)  # a task also fails if its worker dies
                await failed[0]
            if have_ended:
                break
            await asyncio.sleep(POLL_SECONDS)
        raise RuntimeError(f"The Dask workers could not reach each other, or one was restarted. {ADVICE}")

    async def _watching(self, coroutine: Coroutine[Any, Any, R], needed: Collection[str]) -> R:
        waiting = asyncio.ensure_future(coroutine)
        try:
            while not waiting.done():
                await self._check(needed)
                await asyncio.wait([waiting], timeout=CHECK_SECONDS)
            return waiting.result()
        finally:
            waiting.cancel()

    async def _check(self, needed: Collection[str]) -> None:
        workers, now = await self._workers(), time.monotonic()
        for address in needed:
            if address not in workers:
                raise _lost(address, "died or left the cluster")
        if not workers:
            raise RuntimeError("The Dask cluster has no workers. Add some, and call client.wait_for_workers.")
        for address in needed or workers:
            last_seen, since = self.heartbeats.get(address, (None, now))
            if last_seen != workers[address]["last_seen"]:
                self.heartbeats[address] = workers[address]["last_seen"], now
            elif now - since > self.patience:
                raise _lost(address, f"was silent for {self.patience:g} s (fastensemble.worker-timeout)")

    async def _workers(self) -> dict[str, Any]:
        return (await self.client.scheduler.identity(n_workers=-1))["workers"]


async def _first_to_end(futures: Sequence[Future]) -> None:
    endings = [asyncio.ensure_future(future.exception()) for future in futures]
    try:
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for ending in endings:
            ending.cancel()


async def _finished(futures: Sequence[Future]) -> None:
    while not (failed := _failed(futures)) and not all(future.done() for future in futures):
        await asyncio.sleep(POLL_SECONDS)
    if failed:
        await failed[0]


def _failed(futures: Sequence[Future]) -> list[Future]:
    """Awaiting one raises its error."""
    return [future for future in futures if future.status in ("error", "cancelled")]


def _lost(address: str, what_happened: str) -> RuntimeError:
    return RuntimeError(f"The Dask worker {address} {what_happened} during the fit. {ADVICE}")
