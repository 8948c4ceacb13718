"""Direct links between the long tasks of one fit, one on each worker.

A link is a `distributed.comm` connection to the port that a worker listens on anyway, made with the worker's
own security settings. Links live on the worker's event loop, and the task's thread hands coroutines to it.
"""

import asyncio
import pickle
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from distributed import Worker, get_worker, secede
from distributed.comm import Comm, connect
from distributed.core import Status
from distributed.protocol.serialize import ToPickle

R = TypeVar("R")
POLL_SECONDS = 0.005
WATCH_SECONDS = 0.2


class BrokenMeshError(Exception):
    """Another task has ended, or the client has given up. The client finds out why."""


@dataclass(frozen=True)
class Roster:
    """A worker's rank is its position here, and rank 0 leads. `name` is unique to the fit."""

    name: str
    addresses: Sequence[str]
    n_threads: Sequence[int]

    def task_key(self, rank: int) -> tuple[str, int]:
        return self.name, rank


class Mesh:
    """Messages on a link keep their order. Sending only queues one, so what was sent must not change."""

    def __init__(self, worker: Worker, roster: Roster, rank: int) -> None:
        self.worker, self.roster, self.rank, self.size = worker, roster, rank, len(roster.addresses)
        self.n_messages = self.n_bytes = 0  # sent
        self._loop = worker.loop.asyncio_loop  # type: ignore[attr-defined]
        self._links: dict[int, Comm] = {}
        self._running: set[asyncio.Future[Any]] = set()
        self._is_closed = asyncio.Event()

    async def send(self, rank: int, message: Any) -> None:
        """In a list, because a link within one process unwraps only a nested `ToPickle`."""
        n_bytes = await self._links[rank].write([message], on_error="raise")
        self.n_messages, self.n_bytes = self.n_messages + 1, self.n_bytes + n_bytes

    async def receive(self, rank: int) -> Any:
        return (await self._links[rank].read())[0]

    def run(self, coroutine: Coroutine[Any, Any, R]) -> R:
        """From the task's thread: wait for a coroutine that sends and receives."""
        try:
            return asyncio.run_coroutine_threadsafe(self._until_closed(coroutine), self._loop).result()
        except (CancelledError, OSError) as error:
            raise BrokenMeshError from error

    def send_objects(self, by_rank: Mapping[int, Any]) -> None:
        async def send_all() -> None:
            for rank, value in by_rank.items():
                await self.send(rank, ToPickle(value))

        if by_rank:
            self.run(send_all())

    def receive_object(self, rank: int) -> Any:
        return self.run(self.receive(rank))

    def require_open(self) -> None:
        """For long work that sends nothing."""
        if self._is_closed.is_set():
            raise BrokenMeshError

    def close(self) -> None:
        """The other tasks notice that their links have broken, and end too."""
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()

    async def open(self) -> None:
        """Each task calls those of lower rank, and is called by the others."""
        self.worker.handlers[self.roster.name] = self._answer
        self._running.add(asyncio.ensure_future(self._watch_task()))
        for rank in range(self.rank):
            await self._call(rank)
        while len(self._links) < self.size - 1:
            await asyncio.sleep(POLL_SECONDS)

    async def _call(self, rank: int) -> None:
        """Asks until the other task has started: a worker logs a warning about a handler that it lacks."""
        comm = self._links[rank] = await connect(self.roster.addresses[rank], **self.worker.connection_args)
        question = {
            "op": "run",
            "function": pickle.dumps(_is_open),
            "args": pickle.dumps((self.roster.name,)),
        }
        while True:
            await comm.write(question)
            if (await comm.read()).get("result"):
                break
            await asyncio.sleep(POLL_SECONDS)
        await comm.write({"op": self.roster.name, "rank": self.rank, "reply": False, "close": True})
        self._add_link(rank, comm)

    async def _answer(self, comm: Comm, rank: int) -> None:
        """The worker reads nothing more from `comm` until this returns."""
        self._add_link(rank, comm)
        await self._is_closed.wait()

    def _add_link(self, rank: int, comm: Comm) -> None:
        """`Serialized` frames arrive as they are, and no message is weighed for a trip to another thread."""
        comm.deserialize = comm.allow_offload = False
        self._links[rank] = comm

    async def _watch_task(self) -> None:
        """Dask cannot stop a running task. It only marks it, after Ctrl-C or when the client has gone."""
        task = self.worker.state.tasks[self.roster.task_key(self.rank)]
        while task.state != "cancelled" and self.worker.status not in (Status.closing, Status.closed):
            await asyncio.sleep(WATCH_SECONDS)
        await self._close()

    async def _until_closed(self, coroutine: Coroutine[Any, Any, R]) -> R:
        if self._is_closed.is_set():
            coroutine.close()
            raise BrokenMeshError
        task = asyncio.current_task()
        assert task is not None
        self._running.add(task)
        try:
            return await coroutine
        finally:
            self._running.discard(task)

    async def _close(self) -> None:
        self.worker.handlers.pop(self.roster.name, None)
        self._is_closed.set()
        for comm in self._links.values():
            comm.abort()
        while self._running:
            self._running.pop().cancel()


def _is_open(name: str, dask_worker: Worker) -> bool:
    return name in dask_worker.handlers


@contextmanager
def joined(roster: Roster, rank: int) -> Iterator[Mesh]:
    """For the task whose key is `roster.task_key(rank)`. Waits until all the tasks have started."""
    secede()  # or two fits could each hold a thread that the other needs to start
    mesh = Mesh(get_worker(), roster, rank)
    try:
        mesh.run(mesh.open())
        yield mesh
    finally:
        mesh.close()
