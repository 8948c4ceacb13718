"""Direct links between the long tasks of one fit, one on each worker.

A link is a `distributed.comm` connection to the port that a worker listens on anyway, made with the worker's
own security settings. The worker's event loop reads and writes while the task's thread computes.
"""

import asyncio
import pickle
from collections import Counter
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from distributed import Worker, get_worker, secede
from distributed.comm import Comm, CommClosedError, connect
from distributed.core import Status
from distributed.protocol.serialize import Serialized, ToPickle

from fastensemble.backends.dask.latency import on_own_cores, room_in_heap, unprofiled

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


class Inbox:
    """Of one link. A message is a list of one value, and an empty list is the end."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._messages, self._may_read = loop, SimpleQueue[list[Any]](), asyncio.Event()
        self.put, self.resume = self._messages.put, self._may_read.set
        self.is_asked = False  # whether the event loop has been told to `fetch` the next message

    def get(self) -> list[Any]:
        """For the task's thread."""
        if not self.is_asked and self._messages.empty():
            self._loop.call_soon_threadsafe(self.fetch)
        self.is_asked = False
        if not (message := self._messages.get()):
            self.put(message)
        return message

    def fetch(self) -> None:
        if self._messages.empty():
            self.resume()

    async def fill_from(self, comm: Comm) -> None:
        """Pauses after raw bytes. Partners swap those, and one that is behind should send before it reads."""
        comm.deserialize = comm.allow_offload = False  # bytes arrive as they are, on this thread
        with suppress(CommClosedError):
            while True:
                self.put(message := await comm.read())
                pauses = isinstance(message[0], Serialized)
                del message
                if pauses:
                    self._may_read.clear()
                    await self._may_read.wait()
        self.put([])


class Mesh:
    """Messages on a link keep their order. Sending only queues one, so what was sent must not change.

    The public methods are for the task's thread, and the others run on the event loop. What is sent is
    counted under the `purpose` of the moment.
    """

    def __init__(self, worker: Worker, roster: Roster, rank: int) -> None:
        self.worker, self.roster, self.rank, self.size = worker, roster, rank, len(roster.addresses)
        self.purpose, self.messages_sent, self.bytes_sent = "", Counter[str](), Counter[str]()
        self._loop = worker.loop.asyncio_loop  # type: ignore[attr-defined]
        self._links: dict[int, Comm] = {}
        self._inboxes = [Inbox(self._loop) for _ in roster.addresses]
        self._outbox: asyncio.Queue[tuple[int, Any, str]] = asyncio.Queue()
        self._chores: list[asyncio.Future[None]] = []
        self._changes = ExitStack()  # to the event loop's thread
        self._is_closed = False
        self._failure: Exception | None = None  # of this worker's own making

    def open(self) -> None:
        """Waits until all the tasks have started."""
        self._loop.call_soon_threadsafe(self._start, self._open())
        self.receive(self.rank)

    def send(self, rank: int, value: Any) -> None:
        self.require_open()
        self._loop.call_soon_threadsafe(self._outbox.put_nowait, (rank, ToPickle(value), self.purpose))

    def send_bytes(self, rank: int, buffer: memoryview) -> None:
        """Dask passes them on without a look at them. The same call to the event loop asks for an answer."""
        self.require_open()
        self._inboxes[rank].is_asked = True
        self._loop.call_soon_threadsafe(self._queue_and_fetch, rank, Serialized({}, [buffer]), self.purpose)

    def receive(self, rank: int) -> Any:
        self.require_open()
        if message := self._inboxes[rank].get():
            return message[0]
        raise self._failure or BrokenMeshError()

    def receive_bytes(self, rank: int) -> memoryview:
        return self.receive(rank).frames[0]

    def require_open(self) -> None:
        """For long work that sends nothing."""
        if self._is_closed:
            raise self._failure or BrokenMeshError()

    def close(self) -> None:
        """The other tasks notice that their links have broken, and end too."""
        if not self._is_closed:  # or else the event loop may be gone
            asyncio.run_coroutine_threadsafe(self._close_after_writing(), self._loop).result()

    def _queue_and_fetch(self, rank: int, message: Any, purpose: str) -> None:
        self._outbox.put_nowait((rank, message, purpose))
        self._inboxes[rank].fetch()

    def _start(self, chore: Coroutine[Any, Any, None]) -> None:
        self._chores.append(asyncio.ensure_future(chore))
        self._chores[-1].add_done_callback(self._close_if_failed)

    def _close_if_failed(self, chore: asyncio.Future[None]) -> None:
        if chore.cancelled():  # as when the event loop ends
            self._close()
        elif isinstance(error := chore.exception(), Exception):
            if not isinstance(error, CommClosedError):
                self._failure = error
            self._close()

    async def _open(self) -> None:
        """Each task calls those of lower rank, and is called by the others."""
        self.worker.handlers[self.roster.name] = self._answer
        self._start(self._watch_task())
        self._start(self._write_all())
        for rank in range(self.rank):
            await self._call(rank)
        while len(self._links) < self.size - 1:
            await asyncio.sleep(POLL_SECONDS)
        self._changes.enter_context(room_in_heap())
        self._changes.enter_context(on_own_cores(self.roster.addresses, self.rank))
        self._inboxes[self.rank].put([None])

    async def _call(self, rank: int) -> None:
        """Asks until the other task has started: a worker logs a warning about a handler that it lacks."""
        address, name = self.roster.addresses[rank], self.roster.name
        comm = self._links[rank] = await connect(address, **self.worker.connection_args)
        question = {"op": "run", "function": pickle.dumps(_is_open), "args": pickle.dumps((name,))}
        pause = POLL_SECONDS
        while True:
            await comm.write(question)
            if (reply := await comm.read())["status"] != "OK":
                raise RuntimeError(f"The worker {address} refused: {reply['exception_text']}")
            if reply["result"]:
                break
            await asyncio.sleep(pause := min(2 * pause, WATCH_SECONDS))
        await comm.write({"op": name, "rank": self.rank, "reply": False, "close": True})
        self._start(self._inboxes[rank].fill_from(comm))

    async def _answer(self, comm: Comm, rank: int) -> None:
        """The worker reads nothing more from `comm` until this returns."""
        self._links[rank] = comm
        self._start(self._inboxes[rank].fill_from(comm))
        await asyncio.wait(self._chores[-1:])

    async def _write_all(self) -> None:
        """In a list, because a link within one process unwraps only a nested `ToPickle`."""
        while True:
            rank, message, purpose = await self._outbox.get()
            self.bytes_sent[purpose] += await self._links[rank].write([message], on_error="raise")
            self.messages_sent[purpose] += 1
            del message

    async def _watch_task(self) -> None:
        """Dask cannot stop a running task. It only marks it, after Ctrl-C or when the client has gone."""
        task = self.worker.state.tasks[self.roster.task_key(self.rank)]
        while task.state != "cancelled" and self.worker.status not in (Status.closing, Status.closed):
            await asyncio.sleep(WATCH_SECONDS)
            for inbox in self._inboxes:  # the system drops a link whose messages lie unread for long
                inbox.resume()
        self._close()

    async def _close_after_writing(self) -> None:
        while not (self._outbox.empty() or self._is_closed):
            await asyncio.sleep(0)
        self._close()

    def _close(self) -> None:
        self.worker.handlers.pop(self.roster.name, None)
        self._is_closed = True
        for comm in self._links.values():
            comm.abort()
        while self._chores:
            self._chores.pop().cancel()
        for inbox in self._inboxes:
            inbox.put([])
        self._changes.close()


def _is_open(name: str, dask_worker: Worker) -> bool:
    return name in dask_worker.handlers


@contextmanager
def joined(roster: Roster, rank: int) -> Iterator[Mesh]:
    """For the task whose key is `roster.task_key(rank)`."""
    secede()  # or two fits could each hold a thread that the other needs to start
    mesh = Mesh(get_worker(), roster, rank)
    try:
        mesh.open()
        with unprofiled(mesh.worker):
            yield mesh
    finally:
        mesh.close()
