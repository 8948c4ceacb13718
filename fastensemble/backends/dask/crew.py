"""How the leading worker has all the workers, itself included, take a step together.

A step is a function whose first argument is the worker's `Post`. Every worker takes its steps in the order in
which the leader gave them, so the messages within a step need no labels.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import Any

from fastensemble.backends.dask.mesh import BrokenMeshError, Mesh, Roster, joined

LEADER = 0
EVENT_TOPIC = "fastensemble"
Step = Callable[..., Any]


class Post:
    """What one worker holds during a fit.

    partitions : by the name of a table, and then by position, those that lie here.
    held       : what steps have made, by the number that the leader gave it, with what closes it.
    """

    def __init__(self, mesh: Mesh, partitions: Mapping[str, Mapping[int, Any]]) -> None:
        self.mesh, self.partitions, self.n_threads = mesh, partitions, mesh.roster.n_threads[mesh.rank]
        self.held: dict[int, tuple[Any, ExitStack]] = {}

    def hold(self, number: int, context: Any) -> None:
        stack = ExitStack()
        self.held[number] = stack.enter_context(context), stack

    def release(self, number: int) -> None:
        self.held.pop(number)[1].close()

    def __getitem__(self, number: int) -> Any:
        return self.held[number][0]

    def take(self, step: Step, arguments: Sequence[Any]) -> Any:
        self.mesh.purpose = step.__name__
        return step(self, *arguments)

    def follow(self) -> None:
        """Until the leader closes its link."""
        while True:
            self.take(*self.mesh.receive(LEADER))


@contextmanager
def posted(roster: Roster, rank: int, partitions: Mapping[str, Mapping[int, Any]]) -> Iterator[Post]:
    """Ends quietly if the mesh breaks."""
    with suppress(BrokenMeshError), joined(roster, rank) as mesh:
        post = Post(mesh, partitions)
        try:
            yield post
        finally:
            mesh.close()
            for number in list(post.held):
                post.release(number)
            sent = {"messages": dict(mesh.messages_sent), "bytes": dict(mesh.bytes_sent)}
            mesh.worker.log_event(EVENT_TOPIC, {"fit": roster.name, "rank": rank} | sent)


class Crew:
    """The leader's side. Its threads may share it, and then take turns."""

    def __init__(self, post: Post) -> None:
        self.post, self.mesh, self.size = post, post.mesh, post.mesh.size
        self.numbers, self.turn = count(), threading.RLock()
        self._failure: BaseException | None = None
        self._awaited: deque[tuple[int, list[Any]]] = deque()  # a rank, and the place for its next message

    def order(self, step: Step, arguments_by_rank: Sequence[Sequence[Any]]) -> Any:
        """The first workers take the step, one for each run of arguments. Returns the leader's result."""
        with self.turn:
            if self._failure is not None:  # in another thread, whose error the caller may never see
                raise self._failure
            try:
                while self._awaited:
                    self._receive_next()
                self.mesh.purpose = step.__name__
                for rank, arguments in enumerate(arguments_by_rank[1:], 1):
                    self.mesh.send(rank, (step, arguments))
                return self.post.take(step, arguments_by_rank[LEADER])
            except BaseException as error:
                self._failure = error
                self.mesh.close()  # the others are in the middle of the step, and could take no other
                raise

    def order_all(self, step: Step, *arguments: Any) -> Any:
        return self.order(step, [arguments] * self.size)

    def ask(self, step: Step, arguments_by_rank: Sequence[Sequence[Any]]) -> list[Any]:
        """As `order`, but returns the results of all."""
        with self.turn:
            own = self.order(answer, [(step, arguments) for arguments in arguments_by_rank])
            return [own, *self.expect(range(1, len(arguments_by_rank)))]

    def expect(self, ranks: Iterable[int]) -> Iterator[Any]:
        """A message of the last step from each of `ranks`. A new step first puts the unread ones aside."""
        places: deque[list[Any]] = deque()
        for rank in ranks:
            places.append([])
            self._awaited.append((rank, places[-1]))

        def messages() -> Iterator[Any]:
            while places:
                with self.turn:
                    if not places[0]:
                        self._receive_next()
                yield places.popleft()[0]

        return messages()

    def _receive_next(self) -> None:
        rank, place = self._awaited.popleft()
        place.append(self.mesh.receive(rank))


def answer(post: Post, step: Step, arguments: Sequence[Any]) -> Any:
    result = post.take(step, arguments)
    if post.mesh.rank != LEADER:
        post.mesh.send(LEADER, result)
    return result
